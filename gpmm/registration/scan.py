"""An image prepared for matching: clean intensities, the part that holds data, and any resolution."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.geometry.bsplines import cubic_bspline
from gpmm.geometry.grid import Grid
from gpmm.geometry.intensities import BODY, Window, bounding_box
from gpmm.geometry.sampling import BandedAxes, interpolate, linear_weights, reach
from gpmm.parallel import chunks, parallel_map
from gpmm.registration.images.cuts import Cut, Cylinder, continued, find_cuts, find_field_of_view
from gpmm.transforms import to_itk, warp_labels

OVERVIEW_VOXELS = 12_000_000
"""Larger images are averaged down to this, unless a finer region is asked for."""
BLUR = 0.65
"""The standard deviation of the smoothing, in voxels of the result."""
REDUCE_BEYOND = 3.5
"""A view with voxels this many times larger than a scan's is made from its halved copy."""
SPLINE_SD = 3**-0.5
SHARPEN = 0.2


@dataclass(frozen=True, eq=False)
class Scan:
    """Intensities on a grid: 0 is the background and 1 the top of the anatomy's range."""

    values: np.ndarray
    grid: Grid
    valid: np.ndarray | None
    """The share of each voxel that holds data, or None if all do."""

    @classmethod
    def of(cls, image: sitk.Image, mask: sitk.Image | None = None, name: str = "the image") -> Scan:
        """The anatomy in an image, cropped with a margin of background.

        Parameters
        ----------
        image
            A 2D or 3D scan.
        mask
            Only where this is not zero is the scan valid. It may have any grid.
        name
            What messages call the image.

        Returns
        -------
        Scan
            Averaged down, if the image is very large.

        Examples
        --------
        >>> float(Scan.of(gpmm.io.read_image("fixed.nrrd")).values.max())
        1.0
        """
        return Source(image, name).overview.masked(mask)

    def masked(self, keep: sitk.Image | None, leave_out: sitk.Image | None = None) -> Scan:
        """This scan, valid only where `keep` is not zero and `leave_out` is zero or absent. They may have any grid."""
        valid = self.valid
        for mask, keeps_inside in ((keep, True), (leave_out, False)):
            if mask is not None:
                inside = (self.covered(mask) == keeps_inside).astype(np.float32)
                valid = inside if valid is None else inside * valid
        return Scan(self.values, self.grid, valid)

    def covered(self, mask: sitk.Image) -> np.ndarray:
        """Which of this scan's voxels lie where a mask is not zero."""
        labels = warp_labels(mask, to_itk(np.eye(self.grid.dimension + 1)), self.grid)
        return sitk.GetArrayViewFromImage(labels) != 0

    def crop(self, box: tuple[slice, ...]) -> Scan:
        return Scan(self.values[box], self.grid.crop(*box), None if self.valid is None else self.valid[box])

    def at(self, voxel: float) -> Scan:
        """This scan smoothed and resampled to cubic voxels of the given size, along its own axes."""
        return self.on(Grid.around(self.grid.corners(), voxel, self.grid.direction), voxel)

    def on(self, grid: Grid, voxel: float) -> Scan:
        """This scan as seen with voxels of the given size, on a grid parallel to its own."""
        source = self.reduced(voxel)
        return source._resampled(grid, source._weights(grid, voxel))

    def bytes_on(self, grid: Grid, voxel: float) -> np.ndarray:
        """The values of `on`, from 0 to 255. At a quarter of the size, a very fine grid still fits in the cache."""
        source = self.reduced(voxel)
        return _resampled(source.values, source._weights(grid, voxel), np.uint8)

    def read(self, points: np.ndarray, voxel: float) -> tuple[np.ndarray, np.ndarray]:
        """The values at points (n, d) as seen with voxels of the given size, and whether the scan has data there."""
        blurred = self.at(voxel)
        index = np.ascontiguousarray(blurred.grid.to_index(points).T, np.float32)
        has_data = self.grid.contains(points)
        if blurred.valid is not None:
            has_data &= interpolate(blurred.valid, index) > 0.9
        return interpolate(blurred.values, index), has_data

    def reduced(self, voxel: float) -> Scan:
        """The smallest of this scan's halved copies that still serves for voxels of the given size."""
        if voxel > REDUCE_BEYOND * self.grid.spacing.min() and min(self.grid.shape) >= 4:
            return self._halved.reduced(voxel)
        return self

    @cached_property
    def _halved(self) -> Scan:
        """With twice the spacing along the finest axes."""
        factors = np.where(self.grid.spacing < 1.5 * self.grid.spacing.min(), 2, 1)
        shape = tuple(int(n) for n in -(-np.array(self.grid.shape) // factors))
        grid = Grid(shape, self.grid.to_world((factors - 1) / 2), self.grid.steps * factors)
        return self._resampled(grid, list(map(linear_weights, grid.axes_in(self.grid) or (), self.grid.shape)))

    def _resampled(self, grid: Grid, weights: list[np.ndarray]) -> Scan:
        valid = None if self.valid is None else _resampled(self.valid, weights)
        return Scan(_resampled(self.values, weights), grid, valid)

    def _weights(self, grid: Grid, voxel: float) -> list[np.ndarray]:
        axes = grid.axes_in(self.grid)
        assert axes is not None
        return [_smoothing(x, n, BLUR * voxel / h) for x, n, h in zip(axes, self.grid.shape, self.grid.spacing)]


def _smoothing(positions: np.ndarray, length: int, sd: float) -> np.ndarray:
    """The matrix that blurs by `sd` samples and reads at the positions, holding the edge values."""
    offsets = np.clip(positions, 0, length - 1)[:, None] - np.arange(length)
    weights = cubic_bspline(offsets) if sd < SPLINE_SD else np.exp(-0.5 * (offsets / sd) ** 2)
    weights[weights < 1e-3] = 0
    weights /= weights.sum(1, keepdims=True)
    if sd < 1:  # Near the scan's own resolution, take back most of the blur that interpolation adds.
        weights -= SHARPEN * np.diff(np.pad(weights, [(0, 0), (1, 1)], mode="edge"), 2)
    return weights.astype(np.float32)


def _resampled(values: np.ndarray, weights: list[np.ndarray], dtype: type = np.float32) -> np.ndarray:
    result: np.ndarray = np.empty([len(matrix) for matrix in weights], dtype)
    top = 255 if dtype is np.uint8 else 1

    def fill(rows: slice) -> None:
        source = reach(weights[0][rows])
        block = BandedAxes([top * weights[0][rows, source], *weights[1:]])(values[source])
        result[rows] = np.clip(block, 0, top, out=block)

    parallel_map(fill, chunks(len(result), max(min(32, -(-len(result) // 2)), 2**21 // (values[0].size * 64))))
    return result


class Source:
    """An input image, read in place. It yields scans without ever copying all of a large volume."""

    def __init__(
        self, image: sitk.Image, name: str, window: Window | None = None, direction: np.ndarray | None = None
    ) -> None:
        """Its axes are reordered to follow `direction`, or the world's, so that the order of storage has no effect."""
        self.image = image  # It owns the voxels.
        self.voxels, self.grid = Grid.of(image).reoriented(sitk.GetArrayViewFromImage(image), direction)
        self.window = window or Window.of(self.voxels, name)
        voxel = (self.grid.spacing.prod() * self.grid.count / OVERVIEW_VOXELS) ** (1 / self.grid.dimension)
        factors = np.ones(self.grid.dimension, int)
        if self.grid.count > OVERVIEW_VOXELS:
            factors = self._factors(1.3 * voxel)
        values, grid = self._read(tuple(slice(0, n) for n in self.grid.shape), factors)
        body = values > BODY
        if not body.any():
            raise InputError(f"{name} shows too little to match. Check that it is the intended image.")
        whole = Scan(values, grid, None).crop(bounding_box(body, margin=0.05))
        self.cuts: list[Cut | Cylinder] = [*find_cuts(whole.values, whole.grid)]
        if field_of_view := find_field_of_view(values, grid):
            self.cuts.append(field_of_view)
        self.overview = self._within_cuts(whole.values, whole.grid)

    def slices(self, corners: np.ndarray) -> tuple[slice, ...]:
        """The voxels of the overview's box that lie in the box round these world points; at least one."""
        index, overview = self.grid.to_index(corners), self.grid.to_index(self.overview.grid.corners())
        ends = np.clip([index.min(0) + 1e-3, index.max(0) - 1e-3], overview.min(0) + 1e-3, overview.max(0) - 1e-3)
        return tuple(slice(max(int(np.floor(a)), 0), int(np.ceil(b)) + 1) for a, b in ends.T)

    def region(self, corners: np.ndarray, voxel: float) -> Scan:
        """The part of the overview that holds these world points, with at least the given resolution."""
        overview = self.overview
        if (overview.grid.spacing > np.maximum(1.3 * voxel, 1.001 * self.grid.spacing)).any():
            return self._within_cuts(*self._read(self.slices(corners), self._factors(voxel)))
        index = np.clip(overview.grid.to_index(corners), 0, np.array(overview.grid.shape) - 1)
        return overview.crop(tuple(slice(int(a), int(np.ceil(b)) + 1) for a, b in zip(index.min(0), index.max(0))))

    def _factors(self, voxel: float) -> np.ndarray:
        return np.maximum(voxel / self.grid.spacing + 1e-6, 1).astype(int)

    def _read(self, box: tuple[slice, ...], factors: np.ndarray) -> tuple[np.ndarray, Grid]:
        """Normalised intensities in a box, averaged over blocks of `factors` voxels."""
        array, grid = self.voxels[box], self.grid.crop(*box)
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
        values, grid = np.ascontiguousarray(values[box]), grid.crop(*box)
        if keeps[box].all():
            return Scan(values, grid, None)
        return Scan(continued(values, grid, self.cuts), grid, keeps[box].astype(np.float32))
