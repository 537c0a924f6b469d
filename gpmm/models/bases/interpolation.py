"""Smooth fields on a fine lattice, from their values on a coarse one."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpmm.geometry.grid import Grid
from gpmm.geometry.sampling import along_axes, cubic_bspline, linear_weights
from gpmm.models.bases.base import BasisOperator, Places
from gpmm.transforms.spline import Spline

DENSITY = 1.5
"""Samples for each unit of a field's scale."""
ROUGHER = 0.7
"""Splines whose knots lie between a lattice's points need it this much finer than other fields of their scale do."""


def coarser(places: Places, dtype: DTypeLike, scale: float) -> Grid | None:
    """A much smaller lattice from which to interpolate fields of this scale, if float32 says that speed matters."""
    if not isinstance(places, Grid) or np.dtype(dtype) != np.float32:
        return None
    counts = np.minimum(np.maximum(np.ceil(DENSITY * places.extent / scale) + 1, 6), places.shape)
    steps = places.steps * np.maximum(np.array(places.shape) - 1, 1) / np.maximum(counts - 1, 1)
    coarse = Grid(tuple(int(n) for n in counts), places.origin, steps)
    return coarse if 2 * coarse.count < places.count else None


def spline_coefficients(samples: np.ndarray) -> np.ndarray:
    """Of the cubic splines through each column of evenly spaced samples. They have one more knot at each end."""
    return Spline.through(samples.T, Grid((len(samples),), np.zeros(1), np.eye(1))).coefficients.T


def cubic_weights(index: np.ndarray, count: int) -> np.ndarray:
    """The float32 matrix that interpolates `count` samples at continuous indices by a spline."""
    matrix = cubic_bspline(index[:, None] - np.arange(-1, count + 1)) @ spline_coefficients(np.eye(count))
    return np.where(np.abs(matrix) > 1e-7, matrix, 0).astype(np.float32)


class InterpolatedOperator(BasisOperator):
    """An operator on a coarse lattice, carried to a finer parallel one. It is good to about 1% of the displacement."""

    def __init__(self, inner: BasisOperator, coarse: Grid, fine: Any) -> None:
        self.inner, self.coarse, self.fine = inner, coarse, fine
        axes = list(zip(fine.axes_in(coarse), coarse.shape))
        self.up = [cubic_weights(x, n) for x, n in axes]
        # Linear weights are never negative, so variances and precisions stay positive.
        self.linear = [linear_weights(x, n) for x, n in axes]

    def apply(self, coefficients: np.ndarray) -> np.ndarray:
        return _carry(self.inner.apply(coefficients), self.coarse, self.up)

    def adjoint(self, displacements: np.ndarray) -> np.ndarray:
        return self.inner.adjoint(_carry(displacements, self.fine, [matrix.T for matrix in self.up]))

    def covariance(self) -> np.ndarray:
        return _carry(self.inner.covariance(), self.coarse, self.linear)

    def hessian_diagonal(self, precision: np.ndarray) -> np.ndarray:
        return self.inner.hessian_diagonal(_carry(precision, self.fine, [matrix.T for matrix in self.linear]))

    def matrix(self) -> np.ndarray:
        matrix = self.inner.matrix()
        columns = (matrix if isinstance(matrix, np.ndarray) else matrix.toarray()).T
        return (
            _carry(columns.reshape(len(columns), -1, self.coarse.count), self.coarse, self.up)
            .reshape(len(columns), -1)
            .T
        )


def _carry(values: np.ndarray, grid: Grid, matrices: list[np.ndarray]) -> np.ndarray:
    return along_axes(values.reshape(-1, *grid.shape), matrices).reshape(*values.shape[:-1], -1)
