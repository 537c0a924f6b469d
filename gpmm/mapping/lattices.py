"""The points of a grid as an array (d, n), and the boxes in which a large grid is worked through."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from numpy.typing import DTypeLike

from gpmm.geometry.grid import Box, Grid
from gpmm.geometry.procrustes import apply_pose
from gpmm.parallel import chunks

BLOCK_VOXELS = 2**18
"""The points of so many voxels stay in a processor's cache."""
_MAX_ROW = 200


def blocks(shape: Sequence[int], voxels: int = BLOCK_VOXELS) -> list[Box]:
    """Cut an array into boxes of at most so many voxels. They are compact, to touch few knots, but have long rows."""
    row = min(shape[-1], _MAX_ROW)
    layers = min(shape[0], round((voxels / row) ** 0.5)) if len(shape) == 3 else 1
    sizes = (layers, voxels // (row * layers), row)[-len(shape) :]
    return list(product(*map(chunks, shape, sizes)))


def blocks_in(box: Box, voxels: int = BLOCK_VOXELS) -> list[Box]:
    """The `blocks` of a box, as slices of the whole array."""
    return [
        tuple(slice(outer.start + inner.start, outer.start + inner.stop) for outer, inner in zip(box, block))
        for block in blocks([part.stop - part.start for part in box], voxels)
    ]


def thinning(grid: Grid, most: int) -> Box:
    """The slices that take every k-th voxel along each axis, and at most `most` in all."""
    step = 1
    while np.prod([-(-n // step) for n in grid.shape]) > most:
        step += 1
    return tuple(slice((n - 1) % step // 2, None, step) for n in grid.shape)


def lattice(grid: Grid, dtype: DTypeLike, plus: np.ndarray | None = None) -> np.ndarray:
    """The grid's points as (d, count), added in place to `plus` if that is given."""
    d = grid.dimension
    row_starts = grid.crop(*[slice(None)] * (d - 1), slice(1)).points().T.astype(dtype)[:, :, None]
    along_row = (grid.steps[:, -1:] * np.arange(grid.shape[-1])).astype(dtype)[:, None, :]
    if plus is None:
        return (row_starts + along_row).reshape(d, -1)
    plus = plus.reshape(d, -1, grid.shape[-1])
    plus += along_row
    plus += row_starts
    return plus.reshape(d, -1)


def lattice_at(grid: Grid, index: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """The points (d, n) at continuous indices (d, n) of the grid."""
    return (grid.steps @ index + grid.origin[:, None]).astype(dtype)


def moved(grid: Grid, affine: np.ndarray) -> Grid:
    """The grid's points under an affine."""
    return Grid(grid.shape, apply_pose(affine, grid.origin), affine[:-1, :-1] @ grid.steps)


def displaced(grid: Grid, shifts: np.ndarray, affine: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """The grid's points plus shifts (d, *grid.shape), under an affine, as (d, count)."""
    return lattice(moved(grid, affine), dtype, affine[:-1, :-1].astype(dtype) @ shifts.reshape(grid.dimension, -1))


def precision_for(grid: Grid, tolerance: float) -> DTypeLike:
    """Single precision, which is twice as fast, if it places the grid's points well within the tolerance."""
    return np.float32 if np.abs(grid.corners()).max() < 2e5 * tolerance else np.float64


def near(grid: Grid, points: np.ndarray, reach: float) -> np.ndarray:
    """Which points (d, n) lie within `reach` millimetres of the grid's box."""
    to_index = np.linalg.inv(grid.steps).astype(points.dtype)
    half_lengths = (np.array(grid.shape) - 1) / 2 + reach / grid.spacing
    offsets = to_index @ (points - grid.centre.astype(points.dtype)[:, None])
    return np.all(np.abs(offsets) <= half_lengths[:, None].astype(points.dtype), axis=0)
