"""An image prepared for matching: clean intensities, the part that holds data, and any resolution."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.sampling import along_axes


@dataclass(frozen=True, eq=False)
class Scan:
    """Intensities on a grid: 0 is the background and 1 the top of the anatomy's range."""

    values: np.ndarray
    grid: Grid
    valid: np.ndarray | None
    """The share of each voxel that holds data, or None if all do."""

    @classmethod
    def of(cls, image: sitk.Image, mask: sitk.Image | None = None, name: str = "the image") -> Scan:
        values = sitk.GetArrayFromImage(image).astype(np.float32)
        sample = values[::2, ::2, ::2].ravel()
        low = max(sample.min(), -1000) if sample.min() < -500 else sample.min()
        body = sample[sample > low + 0.1 * (np.percentile(sample, 99.9) - low)]
        if not len(body):
            raise InputError(f"{name} is constant")
        values = np.clip((values - low) / (np.percentile(body, 99) - low), 0, 1).astype(np.float32)
        return cls(values, Grid.of(image), None)

    def at(self, voxel: float) -> Scan:
        """This scan smoothed and resampled to cubic voxels of the given size, along its own axes."""
        grid = Grid.around(self.grid.corners(), voxel, self.grid.direction)
        weights = []
        for positions, length, spacing in zip(grid.axes_in(self.grid), self.grid.shape, self.grid.spacing):
            w = np.exp(-0.5 * ((positions[:, None] - np.arange(length)) / max(0.5 * voxel / spacing, 0.45)) ** 2)
            w[w < 1e-4 * w.max(1, keepdims=True)] = 0
            weights.append((w / w.sum(1, keepdims=True)).astype(np.float32))
        valid = None if self.valid is None else along_axes(self.valid, weights)
        return Scan(along_axes(self.values, weights), grid, valid)
