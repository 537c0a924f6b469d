"""The start of a registration: a pose found from the images or from landmarks. See docs/alignment.md."""

from gpmm.registration.alignment.landmarks import landmarks_mirrored, pose_from_landmarks
from gpmm.registration.alignment.search import Alignment, align

__all__ = ["Alignment", "align", "landmarks_mirrored", "pose_from_landmarks"]
