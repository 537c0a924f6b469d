"""Cubic B-splines on evenly spaced knots, along one axis. A spline of several axes is a product of these.

Places are continuous indices: knot k lies at k. The formulas are those of Unser, "Splines: a perfect fit for signal
and image processing", IEEE Signal Processing Magazine 16(6), 1999.
"""

from functools import lru_cache

import numpy as np

TWO_SCALE_WEIGHTS = np.array([1, 4, 6, 4, 1]) / 8
"""A cubic B-spline is the sum of five of half its width, with these weights."""

# Row i is the weight of knot i of the four round a place, by powers of the place's distance past knot 1.
_WEIGHTS = np.array([[1, -3, 3, -1], [4, 0, -6, 3], [1, 3, 3, -3], [0, 0, 0, 1]]) / 6
_DERIVATIVES = _WEIGHTS[:, 1:] * [1, 2, 3]


def cubic_bspline(t: np.ndarray) -> np.ndarray:
    """The cubic B-spline centred on 0: `(max(2 - |t|, 0)^3 - 4 max(1 - |t|, 0)^3) / 6`."""
    t = np.abs(t)
    outer, inner = np.maximum(2 - t, 0), np.maximum(1 - t, 0)
    return (outer * outer * outer - 4 * inner * inner * inner) / 6  # A power takes three times as long.


def knot_weights(fraction: np.ndarray, derivative: bool = False) -> np.ndarray:
    """The weights (..., 4, n), or their derivatives, of the four knots round places (..., n).

    Each place lies `fraction`, from 0 to 1, of a step past the second of its knots.
    """
    square = fraction * fraction
    powers = [np.ones_like(fraction), fraction, square]
    if derivative:
        return _DERIVATIVES.astype(fraction.dtype) @ np.stack(powers, axis=-2)
    return _WEIGHTS.astype(fraction.dtype) @ np.stack([*powers, square * fraction], axis=-2)


def nearby_knots(index: np.ndarray, count: int, derivative: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """The four knots that reach each of n places and their weights, or the weights' derivatives, both as (4, n).

    There are `count` knots. One beyond them has the weight 0 and the number of the nearest that exists.
    """
    below = np.floor(index)
    knots = below.astype(np.intp) + np.arange(-1, 3)[:, None]
    existing = np.clip(knots, 0, count - 1)
    return existing, knot_weights(index - below, derivative) * (existing == knots)


def bspline_matrix(index: np.ndarray, count: int, derivative: bool = False) -> np.ndarray:
    """The matrix (n, count) from the coefficients of `count` knots to their spline, or its derivative, at n places."""
    below = np.floor(index)
    # The first and the last column collect the knots that do not exist.
    columns = np.clip(below + np.arange(4)[:, None], 0, count + 1).astype(np.intp)
    weights = knot_weights(index - below, derivative)
    matrix = np.zeros((len(index), count + 2), weights.dtype)
    matrix[np.arange(len(index)), columns] = weights
    return matrix[:, 1:-1]


@lru_cache(256)
def coefficient_matrix(count: int) -> np.ndarray:
    """The matrix (count + 2, count) from samples to the coefficients of the spline through them. Do not change it.

    The spline has a knot at every sample and one more at each end. Its ends are "not a knot" (de Boor, A Practical
    Guide to Splines, chapter IV): the third derivative does not jump at the second and the last but one sample.
    """
    at_samples = bspline_matrix(np.arange(1.0, count + 1), count + 2)
    at_ends = np.diff(np.eye(count + 2), min(count, 4), axis=0)[[0, -1]]
    matrix = np.linalg.inv(np.vstack([at_samples, at_ends]))[:, :count]
    return np.where(np.abs(matrix) < 1e-14, 0, matrix)  # Subnormal products are very slow.


def interpolation_matrix(index: np.ndarray, count: int) -> np.ndarray:
    """The float32 matrix (n, count) that interpolates `count` samples at n places, by the spline through them."""
    matrix = bspline_matrix(index + 1.0, count + 2) @ coefficient_matrix(count)
    return np.where(np.abs(matrix) > 1e-7, matrix, 0).astype(np.float32)
