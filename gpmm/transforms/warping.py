"""Resampling moving images on a fixed grid, block by block on all cores."""

from collections.abc import Callable

import numpy as np
import SimpleITK as sitk
from numpy.typing import DTypeLike

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.sampling import interpolate
from gpmm.geometry.volumes import new_image
from gpmm.parallel import chunks, parallel_map
from gpmm.transforms.chain import Chain, blocks
from gpmm.transforms.inverse import preimages

_AIR = -500
"""Only CT has values below this, and they are air or padding."""


def warp_image(
    image: sitk.Image,
    transform: sitk.Transform,
    grid: Grid | sitk.Image,
    outside: float | None = None,
    inverse: bool = False,
) -> sitk.Image:
    """The moving image on the fixed grid, by linear interpolation and in its own pixel type.

    Places outside the image, and voxels that are not numbers, take the value `outside`: by default its `background`.
    With `inverse`, the image is on the fixed side and the grid on the moving one.
    """
    d, source = Grid.of(image).dimension, sitk.GetArrayViewFromImage(image)
    if source.dtype.kind == "c":
        raise InputError("The image has complex values. Warp its real and imaginary parts separately.")
    channels = [source] if source.ndim == d else np.moveaxis(source, -1, 0)
    fills = [background(channel) if outside is None else outside for channel in channels]
    channels = [finite(np.ascontiguousarray(channel), fill) for channel, fill in zip(channels, fills)]
    # Single precision places a point to 0.0001 voxel, and holds 16-bit values exactly.
    dtype = np.float32 if np.can_cast(source.dtype, np.float32) else np.float64

    def read(index: np.ndarray, out: np.ndarray) -> None:
        for k, channel in enumerate(channels):
            values = interpolate(channel, index)
            out[:, k] = values if source.dtype.kind == "f" else np.rint(values, out=values)

    return _resample(image, transform, Grid.of(grid), inverse, read, np.array(fills), dtype)


def warp_labels(
    labels: sitk.Image, transform: sitk.Transform, grid: Grid | sitk.Image, inverse: bool = False
) -> sitk.Image:
    """As `warp_image`, by nearest neighbour. Places outside the label map take the label 0."""
    shape = Grid.of(labels).shape
    rows = sitk.GetArrayViewFromImage(labels).reshape(np.prod(shape), -1)

    def read(index: np.ndarray, out: np.ndarray) -> None:
        nearest = np.ravel_multi_index(tuple((index + 0.5).astype(np.intp)), shape, mode="clip")
        out[:] = rows.take(nearest, axis=0, mode="clip")

    return _resample(labels, transform, Grid.of(grid), inverse, read, np.zeros(1), np.float64)


def probe(image: sitk.Image, transform: sitk.Transform, grid: Grid) -> np.ndarray:
    """A scalar moving image at the points of a small fixed grid, unrounded, with NaN outside it."""
    source, array = Grid.of(image), sitk.GetArrayViewFromImage(image)
    index = _indexer(transform, source, grid, False, np.float64)(())
    values = np.hstack([interpolate(array, index[:, part]) for part in chunks(grid.count, 2**15)])
    return np.where(_inside(index, source), values, np.nan).reshape(grid.shape)


def background(array: np.ndarray) -> float:
    """The value that surrounds the subject: air in CT, else that of an even border, else the border's darkest."""
    faces = [np.moveaxis(array, k, 0)[[0, -1]].ravel() for k in range(array.ndim)]
    border = np.concatenate([face[:: 1 + face.size // 20_000] for face in faces]).astype(float)
    border = np.sort(border[np.isfinite(border)])
    inner = array[(slice(None, None, 1 + int((array.size / 30_000) ** (1 / array.ndim))),) * array.ndim]
    inner = np.sort(inner[np.isfinite(inner)].astype(float))
    for values in (border, inner):
        air = np.searchsorted(values, _AIR)
        if air > len(values) / 100:
            return float(values[air // 2])
    if not len(border):
        return float(inner[0]) if len(inner) else 0.0
    darkest, low, middle, high = border[(len(border) * np.array([0.01, 0.25, 0.5, 0.75])).astype(int)]
    even = len(inner) and high - low <= 0.02 * np.ptp(inner)
    return float(middle if even else darkest)


def finite(array: np.ndarray, fill: float) -> np.ndarray:
    """The array itself, or a copy with `fill` in place of NaN and infinities."""
    if array.dtype.kind != "f" or np.isfinite([array.min(), array.max()]).all():
        return array
    return np.nan_to_num(array, nan=fill, posinf=fill, neginf=fill)


def _indexer(
    transform: sitk.Transform, source: Grid, grid: Grid, inverse: bool, dtype: DTypeLike
) -> Callable[[tuple[slice, ...]], np.ndarray]:
    """The function that gives, for a box of the grid, continuous indices (d, n) of the source."""
    if source.dimension != grid.dimension:
        raise InputError(f"The image is {source.dimension}D and the grid {grid.dimension}D. Give two of a kind.")
    to_index = np.eye(grid.dimension + 1)
    to_index[:-1] = np.column_stack([np.linalg.inv(source.steps), source.to_index(np.zeros(grid.dimension))])
    if inverse:
        return preimages(transform, source, grid, to_index, dtype)
    chain = Chain.of(transform, grid.dimension).then(to_index)
    return lambda box: chain.on(grid.crop(*box), dtype)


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
) -> sitk.Image:
    """Call `read(indices (d, n), out (n, components))` for the places inside the image, and fill the others."""
    source, components = Grid.of(image), image.GetNumberOfComponentsPerPixel()
    indices = _indexer(transform, source, grid, inverse, dtype)
    result, array = new_image(grid.shape[::-1], sitk.GetArrayViewFromImage(image).dtype, components)

    def fill(box: tuple[slice, ...]) -> None:
        index = indices(box)
        inside = _inside(index, source)
        values = np.empty((len(inside), components), array.dtype)
        for part in chunks(len(inside), 2**16):
            if inside[part].any():
                read(index[:, part], values[part])
        np.copyto(values, fills.astype(array.dtype), where=~inside[:, None])
        array[box] = values.reshape(array[box].shape)

    parallel_map(fill, blocks(grid.shape))
    return grid.place(result)
