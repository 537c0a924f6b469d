"""Small copies of two scans, at one resolution, that keep what tells a pose."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from gpmm.geometry.grid import Grid
from gpmm.geometry.sampling import along_axes, blurs, gaussian
from gpmm.parallel import parallel_map
from gpmm.registration.scan import Scan

ACROSS = {2: 60, 3: 30}
"""Voxels across the smaller anatomy, by dimension."""
MAX_VOXELS = 600_000
BONE_POWER = 2.5
"""Bone tells a pose better than skin does, so intensities are raised to this power."""
EDGE_POWER = 0.7
"""Modalities share their edges but not the strength of them, which this power evens out."""
CAP = 1.3
"""Values are capped at this multiple of the bright tissue's, so that metal counts as bone."""


@dataclass(frozen=True, eq=False)
class FeatureImage:
    """A small copy of a scan, with cubic voxels, about 1 in bright tissue."""

    values: np.ndarray
    valid: np.ndarray
    grid: Grid
    is_open: np.ndarray
    """(d, 2): whether each face of the grid shows only background, which is then taken to go on beyond it."""

    @classmethod
    def of(cls, scan: Scan, voxel: float, multimodal: bool) -> FeatureImage:
        grid = Grid.around(scan.grid.corners(), voxel, scan.grid.direction)
        matrices = blurs(scan.grid, grid)
        values = along_axes(scan.values, matrices)
        valid = np.ones_like(values) if scan.valid is None else along_axes(scan.valid, matrices) ** 2
        anatomy = 0.25 * _bright(values, valid)
        is_open = [[np.mean(values.take(end, k) > anatomy) < 0.002 for end in (0, -1)] for k in range(values.ndim)]
        if multimodal:
            values = np.linalg.norm(gradient(values), axis=0)
        values = np.minimum(values / _bright(values, valid), CAP) ** (EDGE_POWER if multimodal else BONE_POWER)
        return cls(values, valid, grid, np.array(is_open))

    @property
    def voxel(self) -> float:
        return float(self.grid.spacing[0])

    def blurred(self, sd: float) -> FeatureImage:
        """A Gaussian average of the valid voxels, with `sd` in voxels. It reaches some way into the invalid ones."""
        matrices = [gaussian(np.arange(n), n, sd) for n in self.grid.shape]
        weight = along_axes(self.valid, matrices) + 1e-30
        return replace(self, values=along_axes(self.values * self.valid, matrices) / weight)

    def thinned(self, step: int) -> FeatureImage:
        """Every `step`-th voxel along each axis."""
        box = tuple(slice((n - 1) % step // 2, None, step) for n in self.grid.shape)
        return FeatureImage(self.values[box].copy(), self.valid[box].copy(), self.grid.crop(*box), self.is_open)

    def nearest(self, array: np.ndarray, index: np.ndarray) -> np.ndarray:
        """An array on this grid at the voxels nearest to the indices (d, ...); 0 beyond a face that is not open."""
        flat = np.zeros(index.shape[1:], np.int32)
        for position, length, (low, high) in zip(index, array.shape, self.is_open.tolist()):
            flat *= length + 2
            flat += np.clip(position + 1.5, int(low), length + 1 - high).astype(np.int32)
        return np.pad(array, 1).take(flat)

    def inside(self, index: np.ndarray) -> np.ndarray:
        """1 at indices (d, ...) within the grid or beyond an open face, fading to 0 one voxel beyond the others."""
        share = np.ones_like(index[0])
        for position, length, (low, high) in zip(index, self.grid.shape, self.is_open):
            if not low:
                share *= np.clip(position + 1, 0, 1)
            if not high:
                share *= np.clip(length - position, 0, 1)
        return share


def feature_images(
    fixed: Scan, moving: Scan, multimodal: bool, zoom: float = 1
) -> tuple[FeatureImage, FeatureImage, bool]:
    """The feature image of the smaller anatomy, that of the larger, and whether the smaller is the moving one.

    They are `zoom` times finer than usual, as far as the scans' own voxels allow.
    """
    d = fixed.grid.dimension
    # The side of a cube as large as the box that has the anatomy's second moments.
    sizes = [np.sqrt(12) * np.linalg.det(moments(scan)[1]) ** (0.5 / d) for scan in (fixed, moving)]
    volume = max(scan.grid.spacing.prod() * scan.grid.count for scan in (fixed, moving))
    voxel = max(min(sizes) / ACROSS[d], (volume / MAX_VOXELS) ** (1 / d))
    voxel = np.clip(max(fixed.grid.spacing.min(), moving.grid.spacing.min()), voxel / zoom, voxel)
    swapped = bool(sizes[1] < 0.999 * sizes[0])
    scans = (moving, fixed) if swapped else (fixed, moving)
    small, large = parallel_map(lambda scan: FeatureImage.of(scan, voxel, multimodal), scans)
    return small, large, swapped


def moments(image: Scan | FeatureImage) -> tuple[np.ndarray, np.ndarray]:
    """The centre and the covariance of the valid intensities, in world space."""
    mass = image.values if image.valid is None else image.values * image.valid
    d = mass.ndim
    powers = along_axes(mass, [np.vander(np.arange(n), 3, True).T.astype(np.float32) for n in mass.shape])
    powers = powers.astype(float) / (powers.flat[0] + 1e-20)
    unit = np.eye(d, dtype=int)
    centre = powers[tuple(unit)]
    covariance = powers[tuple(unit[:, None] + unit[:, :, None])] - np.outer(centre, centre) + np.eye(d) / 12
    return image.grid.to_world(centre), image.grid.steps @ covariance @ image.grid.steps.T


def gradient(values: np.ndarray) -> np.ndarray:
    """The change per voxel along each array axis, (d, *shape)."""
    return np.stack([np.gradient(values, axis=k) if n > 1 else 0 * values for k, n in enumerate(values.shape)])


def _bright(values: np.ndarray, valid: np.ndarray) -> float:
    """A high percentile of the valid foreground."""
    sample = values[valid >= 0.5 * valid.max()]
    sample = sample[:: len(sample) // 20_000 + 1]
    return float(np.percentile(sample[sample >= np.clip(sample.mean(), 0.1 * sample.max(), sample.max())], 95)) + 1e-6
