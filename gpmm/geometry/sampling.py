"""Interpolating and smoothing arrays, mostly as one matrix for each axis."""

from collections.abc import Sequence
from math import ceil, prod

import numpy as np

from gpmm.geometry.bsplines import cubic_bspline as cubic_bspline
from gpmm.geometry.grid import Grid
from gpmm.parallel import chunks

SMOOTHING = 0.6
"""The blur of a scan's coarse views, in their own voxels. Sharper views show more of what differs between patients."""


def along_axes(array: np.ndarray, matrices: Sequence[np.ndarray]) -> np.ndarray:
    """Multiply each of the array's last axes by its own (new length, old length) matrix."""
    first = array.ndim - len(matrices)
    for k in sorted(range(len(matrices)), key=lambda k: matrices[k].shape[0] / matrices[k].shape[1]):
        axis, matrix = first + k, matrices[k]  # Those that shrink the array most come first.
        before, length, after = array.shape[:axis], array.shape[axis], array.shape[axis + 1 :]
        if after:
            array = matrix @ array.reshape(*before, length, -1)
        else:
            array = array.reshape(-1, length) @ matrix.T
        array = array.reshape(*before, len(matrix), *after)
    return array


class BandedAxes:
    """`along_axes` for matrices that are used often or are large. It skips the zeros away from their bands."""

    ROWS = 24
    """Fewer rows a block would skip more zeros, and lose more than that in calls."""

    def __init__(self, matrices: Sequence[np.ndarray]) -> None:
        d = len(matrices)
        # Shrink first and grow last. The first axis has the fastest products, so it takes the largest arrays.
        growing = prod(len(matrix) for matrix in matrices) > prod(matrix.shape[1] for matrix in matrices)
        self.steps = []
        """For each axis in turn: its number from the end, its new length, and the blocks of its matrix."""
        for axis in reversed(range(d)) if growing else range(d):
            matrix, blocks = matrices[axis], []
            pieces = min(matrix.shape) // self.ROWS
            for rows in chunks(len(matrix), ceil(len(matrix) / max(pieces, 1))):
                columns = reach(matrix[rows])
                block = matrix[rows, columns]
                blocks.append((rows, columns, np.ascontiguousarray(block.T if axis == d - 1 else block)))
            self.steps.append((axis - d, len(matrix), blocks))

    def __call__(self, array: np.ndarray) -> np.ndarray:
        for axis, length, blocks in self.steps:
            shape = list(array.shape)
            old = shape[axis]
            shape[axis] = length
            result = np.empty(shape, np.result_type(array.dtype, blocks[0][2].dtype))
            if axis == -1:
                lines, results = array.reshape(-1, old), result.reshape(-1, length)
                for rows, columns, block in blocks:
                    np.matmul(lines[:, columns], block, out=results[:, rows])
            else:
                after = prod(shape[axis + 1 :])
                source, target = array.reshape(-1, old, after), result.reshape(-1, length, after)
                for rows, columns, block in blocks:
                    np.matmul(block, source[:, columns], out=target[:, rows])
            array = result
        return array


def reach(matrix: np.ndarray) -> slice:
    """The columns from the first to the last that is not all zero; at least one."""
    used = np.flatnonzero(matrix.any(0))
    return slice(int(used[0]), int(used[-1]) + 1) if len(used) else slice(0, 1)


def interpolate(array: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Linear interpolation of a C-contiguous array at continuous indices (d, ...), holding the edge values.

    The result has the type of `index`. It is fastest with float32 and some 30,000 points a call, which stay in cache.
    """
    flat = array.reshape(-1)
    start = np.zeros(index.shape[1:], np.intp)
    offsets = [0]  # From the first corner of a cell to each of its corners, in the flat array
    fractions = []
    for axis, length in enumerate(array.shape):
        position = np.clip(index[axis], 0, length - 1)
        below = np.minimum(np.floor(position), max(length - 2, 0))
        position -= below
        fractions.append(position)
        start *= length
        start += below.astype(np.intp)
        offsets = [offset * length + step for offset in offsets for step in (0, min(length - 1, 1))]
    values = [flat[offset:].take(start, mode="clip").astype(index.dtype, copy=False) for offset in offsets]
    for fraction in reversed(fractions):  # Blend pairs of corners in place, one axis at a time.
        for low, high in zip(values[::2], values[1::2]):
            high -= low
            high *= fraction
            low += high
        values = values[::2]
    return values[0]


def linear_weights(index: np.ndarray, count: int) -> np.ndarray:
    """The float32 matrix that interpolates `count` samples linearly at continuous indices, holding the edge values."""
    return np.maximum(1 - np.abs(np.clip(index, 0, count - 1)[:, None] - np.arange(count)), 0).astype(np.float32)


def blurs(source: Grid, target: Grid) -> list[np.ndarray]:
    """The matrices that take an array to a coarser, parallel grid."""
    axes = zip(target.axes_in(source) or [], source.shape, target.spacing / source.spacing)
    return [gaussian(np.clip(x, 0, n - 1), n, SMOOTHING * max(ratio, 1)) for x, n, ratio in axes]


def gaussian(positions: np.ndarray, length: int, sd: float) -> np.ndarray:
    """The matrix that averages samples around each position. Its tails stop falling before they turn subnormal."""
    weights = np.exp(-0.5 * np.minimum(np.abs(positions[:, None] - np.arange(length)) / sd, 6) ** 2)
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def smoothed(array: np.ndarray, sd: float, dimension: int) -> np.ndarray:
    """An array blurred along its last `dimension` axes, by `sd` samples."""
    return along_axes(array, [gaussian(np.arange(n), n, sd) for n in array.shape[-dimension:]])
