"""Resampling moving images on a fixed grid, block by block on all cores."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk
from numpy.typing import DTypeLike

from gpmm.errors import InputError
from gpmm.geometry.grid import Box, Grid, bounding_box, new_image
from gpmm.geometry.metadata import set_value_kind, stated_kind
from gpmm.geometry.procrustes import homogeneous
from gpmm.geometry.sampling import interpolate
from gpmm.mapping.chain import Chain, inverted
from gpmm.mapping.inversion import BoxMapper, preimages
from gpmm.mapping.lattices import BLOCK_VOXELS, blocks, blocks_in, lattice
from gpmm.mapping.outside import channels_of, outside_values
from gpmm.parallel import chunks, parallel_map

_PROBE_STRIDE = 6


def warp_image(
    image: sitk.Image,
    transform: sitk.Transform,
    grid: Grid | sitk.Image,
    outside: float | None = None,
    inverse: bool = False,
) -> sitk.Image:
    """The moving image on the fixed grid, by linear interpolation and in its own pixel type.

    Places outside the image, and voxels that are not numbers, take the value `outside`: by default a scan's
    background, and 0 for a quantity. With `inverse`, the image is on the fixed side and the grid on the moving one.
    """
    fills = outside_values(image) if outside is None else [outside] * len(channels_of(image))
    warped = resample_linear(image, transform, Grid.of(grid), fills, inverse).image
    kind = stated_kind(image)
    return set_value_kind(warped, kind) if kind and kind != "labels" else warped


def warp_labels(
    labels: sitk.Image, transform: sitk.Transform, grid: Grid | sitk.Image, inverse: bool = False
) -> sitk.Image:
    """As `warp_image`, by nearest neighbour. Places outside the label map take the label 0."""
    return resample_nearest(labels, transform, Grid.of(grid), [0], inverse).image


def displacement_field(transform: sitk.Transform, grid: Grid | sitk.Image) -> sitk.Image:
    """The displacement `T(x) - x` at each point of a fixed grid, pose included, as vectors of 32-bit floats."""
    grid = Grid.of(grid)
    chain = Chain.of(transform, grid.dimension)
    field, vectors = new_image(grid.shape[::-1], np.dtype(np.float32), grid.dimension)

    def fill(box: Box) -> None:
        block = grid.crop(*box)
        vectors[box] = (chain.on(block) - lattice(block, np.float64)).T.reshape(*block.shape, -1)

    parallel_map(fill, blocks(grid.shape))
    return grid.place(field)


class Resampled(NamedTuple):
    """An image on a new grid."""

    image: sitk.Image
    overlaps: bool
    """Whether any point of the grid lay inside the source."""


def resample_linear(
    image: sitk.Image, transform: sitk.Transform, grid: Grid, fills: list[float], inverse: bool
) -> Resampled:
    """Resample by linear interpolation. Each channel has its value in `fills` outside the image."""
    channels = [finite(np.ascontiguousarray(channel), fill) for channel, fill in zip(channels_of(image), fills)]
    # Single precision places a point to 0.0001 voxel, and holds 16-bit values exactly.
    dtype = np.float32 if np.can_cast(channels[0].dtype, np.float32) else np.float64

    def read(index: np.ndarray, out: np.ndarray) -> None:
        for k, channel in enumerate(channels):
            values = interpolate(channel, index)
            out[:, k] = values if channel.dtype.kind == "f" else np.rint(values, out=values)

    return _resample(image, transform, grid, inverse, read, np.array(fills), dtype)


def resample_nearest(
    image: sitk.Image, transform: sitk.Transform, grid: Grid, fills: list[float], inverse: bool
) -> Resampled:
    """As `resample_linear`, by nearest neighbour."""
    shape = Grid.of(image).shape
    rows = sitk.GetArrayViewFromImage(image).reshape(np.prod(shape), -1)

    def read(index: np.ndarray, out: np.ndarray) -> None:
        nearest = np.ravel_multi_index(tuple((index + 0.5).astype(np.intp)), shape, mode="clip")
        out[:] = rows.take(nearest, axis=0, mode="clip")

    return _resample(image, transform, grid, inverse, read, np.array(fills), np.float64)


def probe(image: sitk.Image, transform: sitk.Transform, grid: Grid) -> np.ndarray:
    """A scalar moving image at the points of a small fixed grid, unrounded, with NaN outside it."""
    index = Chain.of(transform, grid.dimension).then(_to_index(Grid.of(image), grid)).on(grid)
    return _values_at_index(image, index).reshape(grid.shape)


def values_at(image: sitk.Image, points: np.ndarray) -> np.ndarray:
    """A scalar image at world points (..., d), unrounded, with NaN outside it."""
    grid = Grid.of(image)
    index = np.linalg.inv(grid.steps) @ (points.reshape(-1, grid.dimension).T - grid.origin[:, None])
    return _values_at_index(image, index).reshape(points.shape[:-1])


def _values_at_index(image: sitk.Image, index: np.ndarray) -> np.ndarray:
    array = sitk.GetArrayViewFromImage(image)
    values = np.hstack([interpolate(array, index[:, part]) for part in chunks(index.shape[1], 2**15)])
    return np.where(_inside(index, Grid.of(image)), values, np.nan)


def finite(array: np.ndarray, fill: float) -> np.ndarray:
    """The array itself, or a copy with `fill` in place of NaN and infinities."""
    if array.dtype.kind != "f" or np.isfinite([array.min(), array.max()]).all():
        return array
    return np.nan_to_num(array, nan=fill, posinf=fill, neginf=fill)


def _to_index(source: Grid, grid: Grid) -> np.ndarray:
    """The affine from world points to continuous indices of the source, which is to be resampled on the grid."""
    if source.dimension != grid.dimension:
        raise InputError(f"The image is {source.dimension}D and the grid {grid.dimension}D. Give two of a kind.")
    return homogeneous(np.linalg.inv(source.steps), source.to_index(np.zeros(grid.dimension)))


def _plan(
    transform: sitk.Transform, source: Grid, grid: Grid, inverse: bool, dtype: DTypeLike
) -> tuple[list[Box], BoxMapper]:
    """The boxes of the grid that may land in the source, one for each task, and their mapper to its indices."""
    to_index = _to_index(source, grid)
    chain = Chain.of(transform, grid.dimension)
    if inverse:
        if chain.affine is None:
            # Up to eight blocks share their lattices, as long as there are tasks enough for many cores.
            voxels = min(max(grid.count // 32, BLOCK_VOXELS), 8 * BLOCK_VOXELS)
            return blocks(grid.shape, voxels), preimages(chain, source, grid, to_index, dtype)
        chain = Chain([inverted(chain.affine)])
    chain = chain.then(to_index)
    overlap = _overlap(chain, source, grid, dtype)
    boxes = [] if overlap is None else blocks_in(overlap)
    return boxes, lambda box: [(box, chain.on(grid.crop(*box), dtype))]


def _overlap(to_source: Chain, source: Grid, grid: Grid, dtype: DTypeLike) -> Box | None:
    """A box of the grid outside which no point lands in the source, if any does. A dose fills little of a CT."""
    if min(grid.shape) <= 4 * _PROBE_STRIDE:
        return grid.box
    probes = grid.crop(*[slice(None, None, _PROBE_STRIDE)] * grid.dimension)
    near = np.ones(probes.shape, bool)
    for index, length in zip(to_source.on(probes, dtype).reshape(-1, *probes.shape), source.shape):
        # A point lands no further from the probe beside it than the probes do from each other, along all axes.
        margin = 1 + sum(np.abs(np.diff(index, axis=axis)).max() for axis in range(grid.dimension))
        near &= (index > -margin) & (index < length - 1 + margin)
    if not near.any():
        return None
    return tuple(
        slice(max(part.start - 1, 0) * _PROBE_STRIDE, min(part.stop * _PROBE_STRIDE, length))
        for part, length in zip(bounding_box(near), grid.shape)
    )


def _inside(index: np.ndarray, source: Grid) -> np.ndarray:
    """As in ITK, an image reaches half a voxel past its outermost centres."""
    ends = (np.array(source.shape)[:, None] - 0.5).astype(index.dtype)
    return np.all((index >= -0.5) & (index < ends), axis=0)


def _resample(
    image: sitk.Image,
    transform: sitk.Transform,
    grid: Grid,
    inverse: bool,
    read: Callable[[np.ndarray, np.ndarray], None],
    fills: np.ndarray,
    dtype: DTypeLike,
) -> Resampled:
    """Call `read(indices (d, n), out (n, components))` for the places inside the image, and fill the others."""
    source = Grid.of(image)
    components = image.GetNumberOfComponentsPerPixel()
    boxes, to_indices = _plan(transform, source, grid, inverse, dtype)
    result, array = new_image(grid.shape[::-1], sitk.GetArrayViewFromImage(image).dtype, components)
    if fills.any() and sum(array[box].size for box in boxes) < array.size:
        array[...] = fills.astype(array.dtype)

    def fill(box: Box) -> bool:
        overlaps = False
        for block, index in to_indices(box):
            inside = _inside(index, source)
            values = np.empty((len(inside), components), array.dtype)
            for part in chunks(len(inside), 2**16):
                if inside[part].any():
                    read(index[:, part], values[part])
                    overlaps = True
            np.copyto(values, fills.astype(array.dtype), where=~inside[:, None])
            array[block] = values.reshape(array[block].shape)
        return overlaps

    return Resampled(grid.place(result), any(parallel_map(fill, boxes)))
