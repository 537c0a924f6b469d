"""Reading arrays between their samples."""

from collections.abc import Sequence

import numpy as np


def along_axes(array: np.ndarray, matrices: Sequence[np.ndarray]) -> np.ndarray:
    """Multiply each of the array's last axes by its own (new length, old length) matrix."""
    first = array.ndim - len(matrices)
    for k in sorted(range(len(matrices)), key=lambda k: matrices[k].shape[0] / matrices[k].shape[1]):
        axis, matrix = first + k, matrices[k]
        before, length, after = array.shape[:axis], array.shape[axis], array.shape[axis + 1 :]
        if after:
            array = matrix @ array.reshape(*before, length, -1)
        else:
            array = array.reshape(-1, length) @ matrix.T
        array = array.reshape(*before, len(matrix), *after)
    return array


def interpolate(array: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Linear interpolation of a C-contiguous array at continuous indices (d, ...), holding the edge values.

    The result has the type of `index`. It is fastest with float32 and some 30,000 points a call, which stay in cache.
    """
    flat = array.reshape(-1)
    start = np.zeros(index.shape[1:], np.intp)
    offsets, fractions = [0], []
    for axis, length in enumerate(array.shape):
        position = np.clip(index[axis], 0, length - 1)
        below = np.minimum(np.floor(position), max(length - 2, 0))
        position -= below
        fractions.append(position)
        start *= length
        start += below.astype(np.intp)
        offsets = [offset * length + step for offset in offsets for step in (0, min(length - 1, 1))]
    values = [flat[offset:].take(start, mode="clip").astype(index.dtype, copy=False) for offset in offsets]
    for fraction in reversed(fractions):
        for low, high in zip(values[::2], values[1::2]):
            high -= low
            high *= fraction
            low += high
        values = values[::2]
    return values[0]


def cubic_bspline(t: np.ndarray) -> np.ndarray:
    """The centred cubic B-spline with knots at the integers."""
    t = np.abs(t)
    return (np.maximum(2 - t, 0) ** 3 - 4 * np.maximum(1 - t, 0) ** 3) / 6
