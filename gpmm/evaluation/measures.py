"""Measures of a transform that need no segments: landmark errors and the similarity of intensities."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from gpmm.evaluation.coverage import Cuts, mask_on, within_cuts
from gpmm.geometry.grid import Grid
from gpmm.geometry.intensities import PADDING_BELOW
from gpmm.geometry.labels import anonymous
from gpmm.geometry.landmarks import LandmarkPairs
from gpmm.mapping.chain import Chain
from gpmm.mapping.lattices import thinning
from gpmm.transforms import map_points, probe

_BINS = 32
_SAMPLED_VOXELS = 500_000
_SAME_POINT_MM = 0.006
"""Points this close along every axis are the same, since saving in another format rounds coordinates."""


@dataclass(frozen=True)
class LandmarkScore:
    """The error at one pair of landmarks.

    Attributes
    ----------
    label
        The pair's label. Slicer's automatic labels, which may name the patient, become "point 1", "point 2".
    used_in_fit
        Whether the fit saw it, so that it does not show accuracy.
    error_mm
        The distance from the mapped fixed point to the moving point.
    """

    label: str
    used_in_fit: bool
    error_mm: float


@dataclass(frozen=True)
class IntensityScore:
    """How alike the intensities are where both images hold data. A measure is None where it is not defined.

    Attributes
    ----------
    overlap
        The share of the fixed image's data, within its mask, that meets data of the moving image.
    correlation
        Pearson's correlation of the intensities.
    rms_difference
        In the images' units.
    mutual_information
        `(H(F) + H(M)) / H(F, M)`, with 32 bins: 1 for unrelated images, and 2 if each determines the other
        (Studholme, Hill and Hawkes, Pattern Recognition 32(1), 1999).
    """

    overlap: float
    correlation: float | None = None
    rms_difference: float | None = None
    mutual_information: float | None = None


def landmark_scores(
    transform: sitk.Transform, check: LandmarkPairs | None, fitted: LandmarkPairs | None
) -> list[LandmarkScore]:
    """Scores for both lists. A pair to check that shares a point with the fit counts once, as used in the fit."""
    scores = []
    if check:
        for label, error, used in zip(anonymous(check.labels), _errors(transform, check), _repeats(check, fitted)):
            scores.append(LandmarkScore(label, used, error))
    if fitted:
        for label, error, listed in zip(anonymous(fitted.labels), _errors(transform, fitted), _repeats(fitted, check)):
            if not listed:
                scores.append(LandmarkScore(label, True, error))
    return scores


def similarity(
    fixed: sitk.Image,
    moving: sitk.Image,
    transform: sitk.Transform,
    mask: sitk.Image | None = None,
    fixed_cuts: Cuts = (),
    moving_cuts: Cuts = (),
) -> IntensityScore:
    """Similarity over the fixed voxels, or an even sample of them, without padding and what lies beyond the cuts."""
    box = thinning(Grid.of(fixed), _SAMPLED_VOXELS)
    sample = Grid.of(fixed).crop(*box)
    fixed_values = sitk.GetArrayViewFromImage(fixed)[box].astype(float)
    moving_values = probe(moving, transform, sample)

    in_fixed = (fixed_values >= PADDING_BELOW) & np.isfinite(fixed_values)
    in_moving = (moving_values >= PADDING_BELOW) & np.isfinite(moving_values)
    if mask is not None:
        in_fixed &= mask_on(mask, sample)
    if fixed_cuts:
        in_fixed &= within_cuts(sample.points(), fixed_cuts).reshape(sample.shape)
    if moving_cuts:
        mapped = Chain.of(transform, sample.dimension).on(sample).T
        in_moving &= within_cuts(mapped, moving_cuts).reshape(sample.shape)
    in_both = in_fixed & in_moving
    overlap = float(in_both.sum() / max(in_fixed.sum(), 1))
    if not in_both.any():
        return IntensityScore(overlap)

    fixed_values, moving_values = fixed_values[in_both], moving_values[in_both]
    rms_difference = float(np.sqrt(np.mean((fixed_values - moving_values) ** 2)))
    if np.ptp(fixed_values) == 0 or np.ptp(moving_values) == 0:
        return IntensityScore(overlap, rms_difference=rms_difference)
    correlation = float(np.corrcoef(fixed_values, moving_values)[0, 1])
    joint_bins = _binned(fixed_values) * _BINS + _binned(moving_values)
    joint = np.bincount(joint_bins, minlength=_BINS**2).reshape(_BINS, _BINS)
    mutual_information = (_entropy(joint.sum(axis=0)) + _entropy(joint.sum(axis=1))) / _entropy(joint)
    return IntensityScore(overlap, correlation, rms_difference, mutual_information)


def _errors(transform: sitk.Transform, pairs: LandmarkPairs) -> list[float]:
    return np.linalg.norm(map_points(transform, pairs.fixed) - pairs.moving, axis=1).tolist()


def _repeats(pairs: LandmarkPairs, others: LandmarkPairs | None) -> list[bool]:
    """Which pairs share their fixed or their moving point with one of the others."""
    if not others:
        return [False] * len(pairs.fixed)
    from scipy.spatial import KDTree

    fixed_gaps, _ = KDTree(others.fixed).query(pairs.fixed, p=np.inf)
    moving_gaps, _ = KDTree(others.moving).query(pairs.moving, p=np.inf)
    return (np.minimum(fixed_gaps, moving_gaps) < _SAME_POINT_MM).tolist()


def _binned(values: np.ndarray) -> np.ndarray:
    """Each value's bin, of equal bins over a range that a few voxels of metal do not stretch."""
    low, high = np.percentile(values, [0.5, 99.5])
    if high <= low:
        low, high = values.min(), values.max()
    return np.clip((values - low) * (_BINS / (high - low)), 0, _BINS - 1).astype(np.intp)


def _entropy(counts: np.ndarray) -> float:
    shares = counts[counts > 0] / counts.sum()
    return float(-shares @ np.log(shares))
