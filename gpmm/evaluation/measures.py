"""Measures of a transform that need no segments."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from gpmm.evaluation.coverage import within_cuts
from gpmm.geometry.grid import Grid
from gpmm.geometry.intensities import PADDING_BELOW
from gpmm.geometry.labels import anonymous
from gpmm.geometry.landmarks import LandmarkPairs
from gpmm.registration.images.cuts import Cut, Cylinder
from gpmm.transforms import map_points, probe, warp_labels
from gpmm.transforms.chain import Chain, thinning

_BINS = 32


@dataclass(frozen=True)
class LandmarkScore:
    label: str
    used_in_fit: bool
    error_mm: float
    """The distance from the mapped fixed point to the moving point."""


@dataclass(frozen=True)
class IntensityScore:
    """How alike the intensities are where both images hold data. A measure is None where it is not defined."""

    overlap: float
    """The share of the fixed image's data, within its mask, that meets data of the moving image."""
    correlation: float | None = None
    rms_difference: float | None = None
    mutual_information: float | None = None
    """Normalised: 1 for unrelated images, 2 if each determines the other."""


def landmark_scores(
    transform: sitk.Transform, check: LandmarkPairs | None, fitted: LandmarkPairs | None
) -> list[LandmarkScore]:
    """Scores for both lists. A pair to check that shares a point with the fit counts once, as used in the fit."""
    scores: list[LandmarkScore] = []
    seen, listed = (np.zeros(len(pairs.fixed) if pairs else 0, bool) for pairs in (check, fitted))
    if check and fitted:
        from scipy.spatial import KDTree

        for checked, used in ((check.fixed, fitted.fixed), (check.moving, fitted.moving)):
            # Saving in another format rounds coordinates.
            seen |= KDTree(used).query(checked, p=np.inf)[0] < 0.006
            listed |= KDTree(checked).query(used, p=np.inf)[0] < 0.006
    if check:
        scores += map(LandmarkScore, anonymous(check.labels), seen.tolist(), _errors(transform, check))
    if fitted:
        rows = zip(anonymous(fitted.labels), _errors(transform, fitted), listed)
        scores += [LandmarkScore(label, True, error) for label, error, repeated in rows if not repeated]
    return scores


def similarity(
    fixed: sitk.Image,
    moving: sitk.Image,
    transform: sitk.Transform,
    mask: sitk.Image | None = None,
    cuts: Sequence[Sequence[Cut | Cylinder]] = ((), ()),
) -> IntensityScore:
    """Similarity over the fixed voxels, of which a large image gives an even sample of half a million.

    Padding is left out, and so is what lies beyond the `cuts` of the fixed and of the moving image.
    """
    grid = Grid.of(fixed)
    box = thinning(grid, 500_000)
    sample = grid.crop(*box)
    first, second = sitk.GetArrayViewFromImage(fixed)[box].astype(float), probe(moving, transform, sample)
    known, both = ((values >= PADDING_BELOW) & np.isfinite(values) for values in (first, second))
    if cuts[0]:
        known &= within_cuts(sample.points(), cuts[0]).reshape(sample.shape)
    if cuts[1]:
        both &= within_cuts(Chain.of(transform, grid.dimension).on(sample).T, cuts[1]).reshape(sample.shape)
    if mask is not None:
        identity = sitk.Transform(grid.dimension, sitk.sitkIdentity)
        known &= sitk.GetArrayFromImage(warp_labels(mask, identity, sample)) != 0
    both &= known
    first, second, overlap = first[both], second[both], float(both.sum() / max(known.sum(), 1))
    if not len(first):
        return IntensityScore(overlap)
    difference = float(np.sqrt(np.mean((first - second) ** 2)))
    if not np.ptp(first) or not np.ptp(second):
        return IntensityScore(overlap, rms_difference=difference)
    joint = np.bincount(_binned(first) * _BINS + _binned(second), minlength=_BINS**2).reshape(_BINS, _BINS)
    information = (_entropy(joint.sum(0)) + _entropy(joint.sum(1))) / _entropy(joint)
    return IntensityScore(overlap, float(np.corrcoef(first, second)[0, 1]), difference, information)


def _errors(transform: sitk.Transform, pairs: LandmarkPairs) -> list[float]:
    return np.linalg.norm(map_points(transform, pairs.fixed) - pairs.moving, axis=1).tolist()


def _binned(values: np.ndarray) -> np.ndarray:
    """Equal bins over the range, which a few voxels of metal do not stretch."""
    low, high = np.percentile(values, [0.5, 99.5])
    low, high = (low, high) if high > low else (values.min(), values.max())
    return np.clip((values - low) * (_BINS / (high - low)), 0, _BINS - 1).astype(np.intp)


def _entropy(counts: np.ndarray) -> float:
    shares = counts[counts > 0] / counts.sum()
    return float(-shares @ np.log(shares))
