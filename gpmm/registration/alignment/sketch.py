"""Small copies of two scans, at one resolution, that keep what tells a pose."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpmm.geometry.grid import Grid
from gpmm.geometry.sampling import along_axes
from gpmm.parallel import parallel_map
from gpmm.registration.scan import Scan

ACROSS = 30
"""Voxels across the smaller anatomy."""
MAX_VOXELS = 600_000
POWER = 2.5
MP = 0.5
PCT = 95
CAP = 1.3


@dataclass(frozen=True, eq=False)
class Sketch:
    """A feature image with cubic voxels. Where `valid` is 0, the values continue those next to them."""

    values: np.ndarray
    valid: np.ndarray
    grid: Grid

    @classmethod
    def of(cls, scan: Scan, voxel: float, multimodal: bool) -> Sketch:
        """Squared intensities, which favour bone, or edge strength, which all modalities share."""
        scan = scan.at(voxel)
        values, valid = scan.values, np.ones_like(scan.values) if scan.valid is None else scan.valid**2
        if multimodal:
            values = np.linalg.norm(cls(values, valid, scan.grid).gradient(), axis=0)
        sample = values[valid >= 0.5 * valid.max()]
        sample = sample[:: len(sample) // 20_000 + 1]
        bright = np.percentile(sample[sample >= min(sample.mean(), sample.max())], PCT) + 1e-6
        values = np.minimum(values / np.float32(bright), CAP) ** (MP if multimodal else POWER)
        return cls(values, valid, scan.grid)

    @property
    def voxel(self) -> float:
        return float(self.grid.spacing[0])

    def blurred(self, sd: float) -> Sketch:
        """A Gaussian average of the valid voxels, with `sd` in voxels."""
        distances = [
            np.abs(np.arange(n, dtype=np.float32)[:, None] - np.arange(n, dtype=np.float32)) for n in self.grid.shape
        ]
        blurs = [np.exp(-0.5 * np.minimum(distance / sd, 6) ** 2) for distance in distances]
        values = along_axes(self.values * self.valid, blurs) / (along_axes(self.valid, blurs) + np.float32(1e-30))
        return Sketch(values, self.valid, self.grid)

    def thinned(self, step: int) -> Sketch:
        """Every `step`-th voxel along each axis."""
        box = tuple(slice((n - 1) % step // 2, None, step) for n in self.grid.shape)
        return Sketch(self.values[box].copy(), self.valid[box].copy(), self.grid.crop(*box))

    def gradient(self) -> np.ndarray:
        """The change per voxel along each array axis, (d, *shape)."""
        return np.stack(
            [np.gradient(self.values, axis=k) if n > 1 else 0 * self.values for k, n in enumerate(self.grid.shape)]
        )

    def nearest(self, array: np.ndarray, index: np.ndarray) -> np.ndarray:
        """An array on this grid at the voxels nearest to the indices (d, ...), and 0 outside."""
        flat = np.zeros(index.shape[1:], np.int32)
        for position, length in zip(index, array.shape):
            flat *= length + 2
            flat += np.clip(position + np.float32(1.5), 0, length + 1).astype(np.int32)
        return np.pad(array, 1).take(flat)


def sketches(fixed: Scan, moving: Scan, multimodal: bool) -> tuple[Sketch, Sketch, bool]:
    """The sketch of the smaller anatomy, that of the larger, and whether the smaller is the moving one."""
    d = fixed.grid.dimension
    sizes = [_size(scan) for scan in (fixed, moving)]
    box = max(np.prod(scan.grid.spacing) * scan.grid.count for scan in (fixed, moving))
    voxel = max(min(sizes) / (ACROSS if d == 3 else 2 * ACROSS), (box / MAX_VOXELS) ** (1 / d))
    swapped = sizes[1] < sizes[0]
    small, large = parallel_map(
        lambda scan: Sketch.of(scan, voxel, multimodal), (moving, fixed) if swapped else (fixed, moving)
    )
    return small, large, swapped


def _size(scan: Scan) -> float:
    """The side of a cube as large as the box that has the anatomy's second moments."""
    every = tuple(slice(None, None, max(n // 24, 1)) for n in scan.grid.shape)
    mass = np.abs(scan.values[every]) * (1 if scan.valid is None else scan.valid[every])
    grid = scan.grid.crop(*every)
    covariance = np.cov(grid.points().T, aweights=mass.ravel() + 1e-9, ddof=0) + grid.steps @ grid.steps.T / 12
    return float(np.sqrt(12) * np.linalg.det(covariance) ** (0.5 / grid.dimension))
