"""Every measure of one transform, computed by the same code for every method."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.evaluation.measures import LandmarkScore, RoundTrip, Similarity, landmark_scores, round_trip, similarity
from gpmm.evaluation.segments import SegmentPairs, SegmentScore
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import LandmarkPairs
from gpmm.registration.cuts import Cut
from gpmm.registration.scan import Source
from gpmm.transforms import JacobianRange, jacobian_range


@dataclass(frozen=True)
class Quality:
    landmarks: list[LandmarkScore]
    segments: list[SegmentScore]
    jacobian: JacobianRange
    round_trip: RoundTrip | None
    similarity: Similarity

    def errors(self, used_in_fit: bool = False) -> np.ndarray:
        """The errors of the landmarks that the fit did not see, or of those that it did."""
        return np.array([score.error_mm for score in self.landmarks if score.used_in_fit == used_in_fit])

    @property
    def landmark_error(self) -> float | None:
        """The mean error, in millimetres, of the landmarks that the fit did not see."""
        return _mean(self.errors().tolist())

    @property
    def dice(self) -> float | None:
        """The mean Dice of the segments that the fit did not see."""
        return _mean([score.dice for score in self.segments if not score.used_in_fit])

    def figures(self) -> dict[str, float | None]:
        """The headline numbers. Only those whose name starts with `fitted` rest on data that the fit saw."""
        errors, unseen = self.errors(), [score for score in self.segments if not score.used_in_fit]
        distances = ("surface_mean_mm", "surface_rms_mm", "surface_95_mm")
        return {
            "landmark_error_mm": self.landmark_error,
            "landmark_error_95_mm": float(np.percentile(errors, 95)) if len(errors) else None,
            "landmark_error_max_mm": float(errors.max()) if len(errors) else None,
            "dice": self.dice,
            **{name: _mean([getattr(score, name) for score in unseen]) for name in distances},
            "fitted_landmark_error_mm": _mean(self.errors(used_in_fit=True).tolist()),
            "fitted_dice": _mean([score.dice for score in self.segments if score.used_in_fit]),
            "jacobian_min": self.jacobian.minimum,
            "jacobian_max": self.jacobian.maximum,
            "folds": self.jacobian.folds,
            "round_trip_max_mm": self.round_trip.maximum_mm if self.round_trip else None,
            **asdict(self.similarity),
        }

    def summary(self) -> dict[str, Any]:
        """The headline numbers and all details, ready for JSON."""
        return self.figures() | asdict(self)


@dataclass(frozen=True, eq=False)
class Case:
    """A pair of scalar images, and the data on which transforms between them are scored."""

    fixed: sitk.Image
    moving: sitk.Image
    check_landmarks: LandmarkPairs | None = None
    fit_landmarks: LandmarkPairs | None = None
    segments: SegmentPairs | None = None
    fixed_mask: sitk.Image | None = None

    @property
    def identity(self) -> sitk.Transform:
        return sitk.Transform(self.fixed.GetDimension(), sitk.sitkIdentity)

    @cached_property
    def cuts(self) -> list[list[Cut]]:
        """Where each image was blanked. One that shows nothing has no cuts, and can still serve as a grid."""
        try:
            return [Source(image, "An image").cuts for image in (self.fixed, self.moving)]
        except InputError:
            return [[], []]

    def score(self, transform: sitk.Transform, inverse: sitk.Transform | None = None) -> Quality:
        return Quality(
            landmark_scores(transform, self.check_landmarks, self.fit_landmarks),
            self.segments.score(transform) if self.segments else [],
            jacobian_range(transform, Grid.of(self.fixed)),
            round_trip(transform, inverse, Grid.of(self.fixed), Grid.of(self.moving)),
            similarity(self.fixed, self.moving, transform, self.fixed_mask, self.cuts),
        )


def _mean(values: list[Any]) -> float | None:
    """None if there are no values or one is missing, since leaving out the worst would flatter the mean."""
    return float(np.mean(values)) if values and None not in values else None
