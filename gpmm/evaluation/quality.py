"""Every measure of one transform, computed by the same code for every method."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import SimpleITK as sitk

from gpmm.evaluation.coverage import Body, Coverage, identity
from gpmm.evaluation.measures import IntensityScore, LandmarkScore, landmark_scores, similarity
from gpmm.evaluation.motion import InverseConsistency, RigidPart, closest_rigid_pose
from gpmm.evaluation.segments import SegmentPairs, SegmentScore
from gpmm.evaluation.structures import Structure, StructureChange, sample_structures, structure_change
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import LandmarkPairs
from gpmm.transforms import JacobianRange, jacobian_range, map_points

_MIN_POSE_POINTS = 100


@dataclass(frozen=True, repr=False)
class Quality:
    """Every measure of one transform.

    Attributes
    ----------
    landmarks
        For each pair: its `label`, its `error_mm`, and whether it was `used_in_fit`.
    segments
        For each pair: its `name`, `used_in_fit`, `dice`, `surface_mean_mm`, `surface_rms_mm`, `surface_95_mm`,
        `fixed_volume`, `moving_volume` and `warped_volume` in cubic millimetres, and `volume_change_percent`.
    jacobian
        The `minimum` and `maximum` of the determinant over the fixed voxels, and the number of `folds`.
    similarity
        The `overlap`, `correlation`, `rms_difference` and `mutual_information` of the intensities.
    rigid_part
        The `shift_mm` and `rotation_degrees` about `centre_mm` that come closest to the transform, in LPS.
    structures
        A `StructureChange` for each structure that is drawn on one scan, and then for each pair of segments.
    inverse_consistency
        The `mean_mm`, `percentile_95_mm` and `maximum_mm` over the body, or None without a second registration.

    Examples
    --------
    >>> points = np.array([[0, 0, 0], [10, 5, 0]])
    >>> quality = gpmm.evaluate("fixed.nrrd", "moving.nrrd", "T.h5", check_landmarks=(points, points)).after
    >>> quality
    <Quality: landmark error 2.00 mm, 0 folds>
    >>> quality.errors().round(2), quality.figures()["dice"]
    (array([2., 2.]), None)
    >>> round(quality.summary()["rigid_part"]["shift_mm"][0])
    2
    """

    landmarks: list[LandmarkScore]
    segments: list[SegmentScore]
    jacobian: JacobianRange
    similarity: IntensityScore
    rigid_part: RigidPart
    structures: list[StructureChange]
    inverse_consistency: InverseConsistency | None

    def __repr__(self) -> str:
        parts = []
        if self.landmark_error is not None:
            parts.append(f"landmark error {self.landmark_error:.2f} mm")
        if self.dice is not None:
            parts.append(f"Dice {self.dice:.3f}")
        parts.append(f"{self.jacobian.folds:,} folds")
        return f"<Quality: {', '.join(parts)}>"

    def _repr_html_(self) -> str:
        from gpmm.pictures import notebook

        return notebook.summary("Quality", self.figures())

    def errors(self, used_in_fit: bool = False) -> np.ndarray:
        """The errors at the landmarks.

        Parameters
        ----------
        used_in_fit
            Whether to take the landmarks that the fit saw, in place of those that it did not.

        Returns
        -------
        numpy.ndarray
            One distance for each pair, in millimetres.
        """
        return np.array([score.error_mm for score in self.landmarks if score.used_in_fit == used_in_fit])

    @property
    def check_segments(self) -> list[SegmentScore]:
        """The scores of the segments that the fit did not see."""
        return [score for score in self.segments if not score.used_in_fit]

    @property
    def landmark_error(self) -> float | None:
        """The mean error, in millimetres, of the landmarks that the fit did not see."""
        return _mean(self.errors().tolist())

    @property
    def dice(self) -> float | None:
        """The mean Dice of the segments that the fit did not see."""
        return _mean([score.dice for score in self.check_segments])

    def figures(self) -> dict[str, float | None]:
        """The headline numbers.

        Returns
        -------
        dict
            By the names of the table's columns, with None for what was not measured. Only those whose name starts
            with `fitted` rest on data that the fit saw.
        """
        errors, consistency = self.errors(), self.inverse_consistency
        return {
            "landmark_error_mm": self.landmark_error,
            "landmark_error_95_mm": float(np.percentile(errors, 95)) if len(errors) else None,
            "landmark_error_max_mm": float(errors.max()) if len(errors) else None,
            "dice": self.dice,
            "surface_mean_mm": _mean([score.surface_mean_mm for score in self.check_segments]),
            "surface_rms_mm": _mean([score.surface_rms_mm for score in self.check_segments]),
            "surface_95_mm": _mean([score.surface_95_mm for score in self.check_segments]),
            "fitted_landmark_error_mm": _mean(self.errors(used_in_fit=True).tolist()),
            "fitted_dice": _mean([score.dice for score in self.segments if score.used_in_fit]),
            "jacobian_min": self.jacobian.minimum,
            "jacobian_max": self.jacobian.maximum,
            "folds": self.jacobian.folds,
            "inverse_consistency_mm": consistency.mean_mm if consistency else None,
            "inverse_consistency_95_mm": consistency.percentile_95_mm if consistency else None,
            "inverse_consistency_max_mm": consistency.maximum_mm if consistency else None,
            **asdict(self.similarity),
        }

    def summary(self) -> dict[str, Any]:
        """The headline numbers and all details.

        Returns
        -------
        dict
            Plain values, ready for JSON.
        """
        return self.figures() | asdict(self)


@dataclass(frozen=True, eq=False)
class EvaluationCase:
    """A pair of scalar images, and the data on which transforms between them are scored."""

    fixed: sitk.Image
    moving: sitk.Image
    check_landmarks: LandmarkPairs | None = None
    fit_landmarks: LandmarkPairs | None = None
    segments: SegmentPairs | None = None
    fixed_mask: sitk.Image | None = None
    structures: Sequence[Structure] = ()
    """The structures that are drawn on one scan only."""
    tolerance: float | None = None
    """The tolerance that the user gave, in millimetres."""

    @property
    def identity(self) -> sitk.Transform:
        return identity(self.fixed.GetDimension())

    @property
    def tolerance_mm(self) -> float:
        """What distances are held to: by default, the largest voxel dimension of either image."""
        if self.tolerance is not None:
            return self.tolerance
        return max(*self.fixed.GetSpacing(), *self.moving.GetSpacing())

    @cached_property
    def fixed_coverage(self) -> Coverage:
        return Coverage.of(self.fixed)

    @cached_property
    def moving_coverage(self) -> Coverage:
        return Coverage.of(self.moving)

    @cached_property
    def body(self) -> Body:
        return Body.of(self.fixed, self.fixed_coverage, self.fixed_mask)

    def score(self, transform: sitk.Transform, inverse: sitk.Transform | None = None) -> Quality:
        """Every measure of a transform. `inverse` comes from a second registration, with the scans exchanged."""
        pose = self.rigid_pose(transform)
        consistency = None
        if inverse is not None:
            consistency = InverseConsistency.of(self.consistency_errors(transform, inverse, self.body.points))
        cuts = self.fixed_coverage.cuts, self.moving_coverage.cuts
        return Quality(
            landmark_scores(transform, self.check_landmarks, self.fit_landmarks),
            self.segments.score(transform, self.fixed_coverage.cuts) if self.segments else [],
            jacobian_range(transform, Grid.of(self.fixed)),
            similarity(self.fixed, self.moving, transform, self.fixed_mask, *cuts),
            RigidPart.of(pose, self.body.points.mean(axis=0)),
            self.structure_changes(transform, pose),
            consistency,
        )

    def in_both_scans(self, transform: sitk.Transform, points: np.ndarray) -> np.ndarray:
        """Which fixed points (n, d) lie where both scans hold data."""
        return self.fixed_coverage.contains(points) & self.moving_coverage.contains(map_points(transform, points))

    def rigid_pose(self, transform: sitk.Transform) -> np.ndarray:
        """The rigid pose that is closest to a transform, over the part of the body that both scans show."""
        points = self.body.points
        in_both = self.in_both_scans(transform, points)
        if in_both.sum() >= _MIN_POSE_POINTS:
            points = points[in_both]
        return closest_rigid_pose(transform, points)

    def structure_changes(self, transform: sitk.Transform, rigid_pose: np.ndarray) -> list[StructureChange]:
        """The changes of the structures that one scan has, and then of the fixed segments that have a partner."""
        images, coverages = (self.fixed, self.moving), (self.fixed_coverage, self.moving_coverage)
        return [
            structure_change(structure, transform, rigid_pose, images, coverages)
            for structure in (*self.structures, *self._paired_structures)
        ]

    def consistency_errors(self, transform: sitk.Transform, inverse: sitk.Transform, points: np.ndarray) -> np.ndarray:
        """How far from fixed points (n, d) the way there and back ends; NaN for those that the moving scan lacks."""
        mapped = map_points(transform, points)
        mapped[~self.moving_coverage.contains(mapped)] = np.nan
        return np.linalg.norm(map_points(inverse, mapped) - points, axis=1)

    @cached_property
    def _paired_structures(self) -> list[Structure]:
        if self.segments is None:
            return []
        return sample_structures(self.segments.fixed_regions, [segment for segment, _ in self.segments.pairs], "fixed")


def _mean(values: Sequence[float | None]) -> float | None:
    """The mean, or None if there are no values or one is missing, since leaving out the worst would flatter it."""
    if not values or None in values:
        return None
    return float(np.array(values, float).mean())
