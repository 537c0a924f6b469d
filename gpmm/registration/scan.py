"""An image prepared for matching: clean intensities, the part that holds data, and any resolution."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.sampling import along_axes
from gpmm.parallel import chunks, parallel_map
from gpmm.registration.cuts import BODY, Cut, find_cuts
from gpmm.registration.intensities import Window

OVERVIEW_VOXELS = 12_000_000
"""Larger images are averaged down to this, unless a finer region is asked for."""


@dataclass(frozen=True, eq=False)
class Scan:
    """Intensities on a grid: 0 is the background and 1 the top of the anatomy's range."""

    values: np.ndarray
    grid: Grid
    valid: np.ndarray | None
    """The share of each voxel that holds data, or None if all do. Beyond the grid nothing is known."""

    @classmethod
    def of(cls, image: sitk.Image, mask: sitk.Image | None = None, name: str = "the image") -> Scan:
        """The anatomy in an image, cropped with a margin of background."""
        return Source(image, name).overview.masked(mask)

    def masked(self, mask: sitk.Image | None) -> Scan:
        """This scan without the voxels where a mask, on any grid, is zero or absent."""
        if mask is None:
            return self
        reference = self.grid.image(np.zeros(self.grid.shape, np.uint8))
        inside = sitk.GetArrayFromImage(sitk.Resample(mask != 0, reference, interpolator=sitk.sitkNearestNeighbor))
        return Scan(self.values, self.grid, inside.astype(np.float32) if self.valid is None else inside * self.valid)

    def crop(self, box: tuple[slice, ...]) -> Scan:
        return Scan(self.values[box], self.grid.crop(*box), None if self.valid is None else self.valid[box])

    def at(self, voxel: float) -> Scan:
        """This scan smoothed and resampled to cubic voxels of the given size, along its own axes."""
        return self.on(Grid.around(self.grid.corners(), voxel, self.grid.direction), voxel)

    def on(self, grid: Grid, voxel: float) -> Scan:
        """This scan as seen with voxels of the given size, on a grid parallel to its own."""
        axes = grid.axes_in(self.grid)
        assert axes is not None
        weights = [_smoothing(x, n, 0.5 * voxel / h) for x, n, h in zip(axes, self.grid.shape, self.grid.spacing)]
        valid = None if self.valid is None else along_axes(self.valid, weights)
        return Scan(along_axes(self.values, weights), grid, valid)


def _smoothing(positions: np.ndarray, length: int, sd: float) -> np.ndarray:
    offsets = np.clip(positions, 0, length - 1)[:, None] - np.arange(length)
    weights = np.exp(-0.5 * (offsets / max(sd, 0.45)) ** 2)
    weights[weights < 1e-4] = 0
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


class Source:
    """An input image, read in place. It yields scans without ever copying all of a large volume."""

    def __init__(self, image: sitk.Image, name: str) -> None:
        self.image, self.grid = image, Grid.of(image)
        self.window = Window.of(sitk.GetArrayViewFromImage(image), name)
        voxel = (self.grid.spacing.prod() * self.grid.count / OVERVIEW_VOXELS) ** (1 / self.grid.dimension)
        factors = np.ones(self.grid.dimension, int) if self.grid.count <= OVERVIEW_VOXELS else self._factors(1.3 * voxel)
        values, grid = self._read(tuple(slice(0, n) for n in self.grid.shape), factors)
        body = values > BODY
        if not body.any():
            raise InputError(f"{name} shows too little to match. Check that it is the intended image.")
        whole = Scan(values, grid, None).crop(bounding_box(body, margin=0.05))
        self.cuts: list[Cut] = find_cuts(whole.values, whole.grid)
        self.overview = self._within_cuts(whole.values, whole.grid)

    def region(self, corners: np.ndarray, voxel: float) -> Scan:
        """The part of the overview that holds these world points, with at least the given resolution."""
        index, overview = self.grid.to_index(corners), self.grid.to_index(self.overview.grid.corners())
        low = np.floor(np.maximum(index.min(0), overview.min(0)) + 1e-3).astype(int)
        high = np.ceil(np.minimum(index.max(0), overview.max(0)) - 1e-3).astype(int) + 1
        box = tuple(slice(min(a, n - 1), max(b, min(a, n - 1) + 1)) for a, b, n in zip(low, high, self.grid.shape))
        return self._within_cuts(*self._read(box, self._factors(voxel)))

    def _factors(self, voxel: float) -> np.ndarray:
        return np.maximum(voxel / self.grid.spacing + 1e-6, 1).astype(int)

    def _read(self, box: tuple[slice, ...], factors: np.ndarray) -> tuple[np.ndarray, Grid]:
        """Normalised intensities in a box, averaged over blocks of `factors` voxels."""
        array, grid = sitk.GetArrayViewFromImage(self.image)[box], self.grid.crop(*box)
        factors = np.minimum(factors, array.shape)
        shape = tuple(int(n) for n in array.shape // factors)
        values = np.empty(shape, np.float32)

        def read(rows: slice) -> None:
            block = self.window.apply(array[rows.start * factors[0] : rows.stop * factors[0]])
            for axis, (count, factor) in enumerate(zip(values[rows].shape, factors)):
                parts = [block[(slice(None),) * axis + (slice(k, count * factor, factor),)] for k in range(factor)]
                block = reduce(np.add, parts)
            np.multiply(block, np.float32(1 / factors.prod()), out=values[rows])

        parallel_map(read, chunks(shape[0], 2**18 // (array[0].size * factors[0])))
        return values, Grid(shape, grid.to_world((factors - 1) / 2), grid.steps * factors)

    def _within_cuts(self, values: np.ndarray, grid: Grid) -> Scan:
        keeps = reduce(np.logical_and, [cut.keeps(grid) for cut in self.cuts], np.ones(grid.shape, bool))
        body = keeps & (values > BODY)
        if not self.cuts or not body.any():
            return Scan(np.ascontiguousarray(values), grid, None)
        box = tuple(
            slice(max(a.start, b.start), min(a.stop, b.stop))
            for a, b in zip(bounding_box(keeps), bounding_box(body, margin=0.05))
        )
        valid = None if keeps[box].all() else keeps[box].astype(np.float32)
        return Scan(np.ascontiguousarray(values[box]), grid.crop(*box), valid)


def bounding_box(inside: np.ndarray, margin: float = 0) -> tuple[slice, ...]:
    """The slices that hold every true voxel, grown by `margin` times their length and then by two voxels at least."""
    box = []
    for axis in range(inside.ndim):
        found = np.flatnonzero(inside.any(tuple(k for k in range(inside.ndim) if k != axis)))
        extra = max(2, round(margin * (found[-1] - found[0]))) if margin else 0
        box.append(slice(max(int(found[0]) - extra, 0), min(int(found[-1]) + 1 + extra, inside.shape[axis])))
    return tuple(box)
