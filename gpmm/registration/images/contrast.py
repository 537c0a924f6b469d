"""Across modalities: the curve that gives one scan the other's contrast, so that plain correlation serves."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from gpmm.geometry.grid import Grid
from gpmm.models.priors.default import PATCH
from gpmm.registration.images import patches
from gpmm.registration.images.patches import Channel
from gpmm.registration.images.similarity.correlation import NOISE
from gpmm.registration.scan import Scan

KNOTS = 16
SAMPLES = 40_000
"""At most about this many are compared."""
SMOOTHNESS = 1e-3
"""The weight of the curve's squared steps, which carries it across values that do not occur."""


@dataclass(frozen=True, eq=False)
class ContrastCurve:
    """A piecewise linear function of one scan's intensities, with both ends of its range at 0 and 1."""

    values: np.ndarray
    changes_fixed: bool
    correlation: float
    """The patches' mean correlation with the curve."""
    plain_correlation: float
    """And without it."""

    @classmethod
    def fitted(cls, channel: Channel, box: Grid, voxel: float, mapping: Callable[[Grid], np.ndarray]) -> ContrastCurve:
        """For the scan that better predicts the other, where `mapping` gives the moving points (n, d) of a grid."""
        voxel = max(voxel, (box.count * box.spacing.prod() / SAMPLES) ** (1 / box.dimension))
        grid = patches.samples(patches.cells(box, voxel)).pad(-patches.HALO)
        sampled = channel.fixed.on(grid, voxel)
        warped, has_data = channel.moving.read(mapping(grid), voxel)
        if sampled.valid is not None:
            has_data &= sampled.valid.ravel() > 0.9
        fixed, moving, has_data = (_as_patches(array, grid) for array in (sampled.values, warped, has_data))
        usable = has_data.all(1) & (fixed.std(1) > NOISE / 5) & (moving.std(1) > NOISE / 5)
        if usable.sum() < 4:
            return cls(np.linspace(0, 1, KNOTS), True, 0.0, 0.0)
        fixed, moving = fixed[usable], moving[usable]
        plain = _mean_correlation(fixed, moving)
        curves = []
        for source, target in ((fixed, moving), (moving, fixed)):
            values = _regression(source, target)
            curves.append(cls(values, source is fixed, _mean_correlation(_looked_up(source, values), target), plain))
        return max(curves, key=lambda curve: curve.correlation)

    def applied(self, channel: Channel, voxel: float) -> Channel:
        """The channel with the curve applied, for samples `voxel` millimetres apart."""

        def changed(scan: Scan) -> Scan:
            scan = scan.reduced(voxel / 1.5)
            return replace(scan, values=_looked_up(scan.values, self.values))

        if self.changes_fixed:
            return replace(channel, fixed=changed(channel.fixed))
        return replace(channel, moving=changed(channel.moving))


def _as_patches(array: np.ndarray, grid: Grid) -> np.ndarray:
    """Values on a grid of samples, as (patches, samples of one)."""
    d = grid.dimension
    split = array.reshape([count for n in grid.shape for count in (n // PATCH, PATCH)])
    return split.transpose(*range(0, 2 * d, 2), *range(1, 2 * d, 2)).reshape(-1, PATCH**d)


def _regression(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The curve of the source that best predicts the target up to each patch's mean, so that shading has no say."""
    weights = 1 / np.sqrt(target.var(1, keepdims=True) + np.float32(2 * NOISE) ** 2)
    hats = np.maximum(1 - np.abs(source * (KNOTS - 1) - np.arange(KNOTS, dtype=np.float32)[:, None, None]), 0)
    design = (_centred(hats) * weights).reshape(KNOTS, -1)
    normal, steps = (design @ design.T).astype(float), np.diff(np.eye(KNOTS), axis=0)
    normal += normal.trace() / KNOTS * (SMOOTHNESS * steps.T @ steps + 1e-6)  # The constant fixes the curve's mean.
    values = np.linalg.solve(normal, design @ (_centred(target) * weights).ravel())
    low, high = np.percentile(np.interp(source.ravel()[::7], np.linspace(0, 1, KNOTS), values), [0.5, 99.5])
    return np.clip((values - low) / max(high - low, 1e-6), 0, 1)


def _looked_up(intensities: np.ndarray, values: np.ndarray) -> np.ndarray:
    table = np.interp(np.linspace(0, 1, 1024), np.linspace(0, 1, KNOTS), values).astype(np.float32)
    return table.take((intensities * np.float32(1023) + np.float32(0.5)).astype(np.int16))


def _centred(samples: np.ndarray) -> np.ndarray:
    return samples - samples.mean(-1, keepdims=True)


def _mean_correlation(first: np.ndarray, second: np.ndarray) -> float:
    covariance = (_centred(first) * _centred(second)).mean(1)
    return float(np.mean(covariance / np.sqrt((first.var(1) + NOISE**2) * (second.var(1) + NOISE**2))))
