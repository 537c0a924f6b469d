"""The keywords of `register`, for jobs that pass them on."""

from numpy.typing import ArrayLike

from gpmm.io import LandmarksLike, SegmentationLike, SurfaceLike, TransformLike
from gpmm.registration.prior import PriorLike
from gpmm.registration.result import Registration
from gpmm.registration.settings import Choices, Settings


class RegisterOptions(Choices, total=False):
    """All but the two scans and the progress."""

    model: PriorLike | None
    fixed_landmarks: LandmarksLike | None
    moving_landmarks: LandmarksLike | None
    landmark_sd: ArrayLike | None
    landmark_covariance: ArrayLike | None
    fixed_mask: SegmentationLike | None
    moving_mask: SegmentationLike | None
    fixed_exclude: SegmentationLike | None
    moving_exclude: SegmentationLike | None
    fixed_segments: SegmentationLike | None
    moving_segments: SegmentationLike | None
    fixed_surface: SurfaceLike | None
    moving_surface: SurfaceLike | None
    previous: Registration | TransformLike | None
    settings: Settings | None
