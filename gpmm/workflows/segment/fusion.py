"""One segment's probability: a weighted vote of the atlases, which the scan's own intensities then correct."""

from __future__ import annotations

import numpy as np
from scipy import ndimage
from scipy.special import expit, logit

from gpmm.geometry.sampling import interpolate
from gpmm.workflows.segment.regions import SegmentBox

# Lengths are in a region's units. docs/benchmarks.md says on which cases the constants were chosen.
PATCH = 2.5
"""The standard deviation of the window in which an atlas is compared with the scan."""
FLAT_VARIANCE = 3e-4
"""A patch with less variance than this has nothing to correlate."""
MISMATCH_FLOOR, MISMATCH_POWER = 0.05, 2
"""A vote weighs `(MISMATCH_FLOOR + 1 - correlation) ** -MISMATCH_POWER / uncertainty`."""
SPREAD, MAX_SPREAD = 0.7, 3.0
"""The vote is blurred by this times the fits' uncertainty, up to a limit."""
SHARP_SHARE = 0.6
"""The share of the prior that is the vote as it is, so that thin parts outlast the blur."""
CELL, BINS = 4, 16
"""Histograms of the intensities inside and outside are taken in cells this far apart."""
EVIDENCE = 1.2
"""The power of the intensities' likelihood ratio."""
SMOOTHING = 0.25
"""The result is smoothed by this share of the vote's blur."""
SHARED_ERROR = 0.45
"""The vote of n atlases is taken to be off by this times their uncertainty over `sqrt(n)`, beyond their scatter."""
UNDECIDED = 0.01
"""The intensities have a say where the prior is no nearer than this to 0 or 1."""


def local_correlation(region: SegmentBox, scan: np.ndarray, atlas: np.ndarray, multimodal: bool) -> np.ndarray:
    """In a patch round each voxel, from -1 to 1. Between modalities either sign is a match."""
    has_data = ~np.isnan(scan + atlas)
    first, second = np.where(has_data, scan, 0), np.where(has_data, atlas, 0)
    blur = region.blur(PATCH * region.unit)
    weight = np.maximum(blur(has_data.astype(np.float32)), 1e-6)
    first_mean, second_mean = blur(first) / weight, blur(second) / weight
    covariance = blur(first * second) / weight - first_mean * second_mean
    first_variance = blur(first * first) / weight - first_mean**2 + FLAT_VARIANCE
    second_variance = blur(second * second) / weight - second_mean**2 + FLAT_VARIANCE
    correlation = np.clip(covariance / np.sqrt(first_variance * second_variance), -1, 1)
    return np.abs(correlation) if multimodal else correlation


class Vote:
    """Running sums over the atlases that have one segment, in that segment's region."""

    def __init__(self, region: SegmentBox, scan: np.ndarray, by_match: bool = True) -> None:
        """`scan` holds the intensities in the region. Unless `by_match`, it has no say in the atlases' weights."""
        self.region, self.scan, self.by_match = region, scan, by_match
        self.inside, self.total = np.zeros((2, *region.grid.shape), np.float32)
        self.uncertainties: list[float] = []
        """For each atlas, its mean on the outline, in millimetres."""

    def add(self, atlas: np.ndarray, inside: np.ndarray, uncertainty: np.ndarray, multimodal: bool) -> None:
        """Count one registered atlas: its intensities, its share inside the segment, and its expected error in mm.

        It abstains where it has no data.
        """
        weight = 1 / np.maximum(uncertainty, self.region.unit / 20)
        if self.by_match:
            correlation = local_correlation(self.region, self.scan, atlas, multimodal)
            weight *= (MISMATCH_FLOOR + 1 - correlation) ** -MISMATCH_POWER
        weight[np.isnan(atlas) & (inside == 0)] = 0
        self.inside += weight * inside
        self.total += weight
        outline = _outline(inside >= inside.max() / 2)
        if inside.any() and outline.any():
            self.uncertainties.append(float(uncertainty.mean(where=outline)))

    def decide(self, refine: bool) -> tuple[np.ndarray, float]:
        """The probability of the segment at each point of the region, and the Dice overlap that is to be expected."""
        vote = self.inside / np.maximum(self.total, 1e-20)
        if not self.uncertainties:
            return vote, 0.0
        uncertainty = float(np.mean(self.uncertainties))
        probability = vote
        if refine:
            spread = min(SPREAD * uncertainty, MAX_SPREAD * self.region.unit)
            prior = SHARP_SHARE * vote + (1 - SHARP_SHARE) * self.region.blur(spread)(vote)
            probability = self.region.blur(SMOOTHING * spread)(self._posterior(prior, vote))
        has_data = ~np.isnan(self.scan)
        expected = self.region.blur(SHARED_ERROR * uncertainty / len(self.uncertainties) ** 0.5)(vote) * has_data
        mask = has_data & (probability > 0.5)
        return probability, float(2 * expected.sum(where=mask) / max(mask.sum() + expected.sum(), 1e-6))

    def _posterior(self, prior: np.ndarray, vote: np.ndarray) -> np.ndarray:
        """Bayes's rule, with local histograms of the scan's intensities inside the vote and just outside it."""
        has_data = ~np.isnan(self.scan)
        near = has_data & (prior > UNDECIDED / 2)
        undecided = ((prior > UNDECIDED) & (prior < 1 - UNDECIDED))[near]
        if not undecided.any():
            return prior
        values, share = self.scan[near], vote[near]
        low, high = np.percentile(values[undecided], [0.5, 99.5])
        if high <= low:
            return prior
        cell = np.maximum(CELL * self.region.unit / self.region.grid.spacing, 1)
        levels = np.clip((values - low) / (high - low), 0, 1) * (BINS - 1)
        places = np.array([*(index / size for index, size in zip(np.nonzero(near), cell)), levels], np.float32)
        shape = (*(int(n) + 2 for n in np.array(prior.shape) / cell), BINS)
        bins = np.ravel_multi_index(tuple(np.rint(places).astype(np.intp)), shape)
        inside, outside = (_histograms(bins, weights, shape) for weights in (share, 1 - share))
        log_ratio = interpolate(np.log(inside / outside), places[:, undecided])
        posterior, updated = prior.copy(), prior[near]
        updated[undecided] = expit(logit(updated[undecided]) + EVIDENCE * log_ratio)
        posterior[near] = updated
        return posterior


def _histograms(bins: np.ndarray, weights: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """For each cell, the smoothed distribution along the last axis. No intensity is impossible."""
    counts = np.bincount(bins, weights, int(np.prod(shape))).reshape(shape).astype(np.float32)
    counts = ndimage.gaussian_filter(counts, [1] * (len(shape) - 1) + [0.7]) + 1e-6
    return counts / counts.sum(-1, keepdims=True) + 0.05 / BINS


def _outline(mask: np.ndarray) -> np.ndarray:
    """The voxels that differ from the next along some axis."""
    outline = np.zeros(mask.shape, bool)
    for axis in range(mask.ndim):
        outline[(slice(None),) * axis + (slice(-1),)] |= np.diff(mask, axis=axis)
    return outline
