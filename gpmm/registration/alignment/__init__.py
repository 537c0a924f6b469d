"""Poses found from the images or from landmarks, among which `start` chooses. See docs/method.md."""

from gpmm.registration.alignment.landmarks import landmarks_mirrored, pose_from_landmarks
from gpmm.registration.alignment.search import Alignment, align

__all__ = ["Alignment", "align", "landmarks_mirrored", "pose_from_landmarks"]
