"""Smooth fields on a fine lattice, from their values on a coarse one."""

from __future__ import annotations

import numpy as np

from gpmm.geometry.bsplines import interpolation_matrix
from gpmm.geometry.grid import Grid
from gpmm.geometry.sampling import along_axes, linear_weights
from gpmm.models.bases.base import BasisOperator, dense

DENSITY = 1.5
"""The samples that a field needs for each unit of its scale."""
MIN_SAMPLES = 6
"""The fewest samples along an axis of a coarse lattice."""
OBLIQUE_SCALE = 0.7
"""Splines whose knots lie between a lattice's points are sampled as if their scale were this much smaller."""


def coarser_lattice(grid: Grid, scale: float, density: float = DENSITY) -> Grid | None:
    """A lattice over the same box that resolves fields of this scale, or None unless it has under half the points."""
    shape = np.array(grid.shape)
    counts = np.minimum(np.maximum(np.ceil(density * grid.extent / scale) + 1, MIN_SAMPLES), shape)
    steps = grid.steps * np.maximum(shape - 1, 1) / np.maximum(counts - 1, 1)
    coarse = Grid(tuple(int(n) for n in counts), grid.origin, steps)
    return coarse if 2 * coarse.count < grid.count else None


class InterpolatedOperator(BasisOperator):
    """An operator on a coarse lattice, carried to a finer parallel one. It is good to about 1% of the displacement."""

    def __init__(self, inner: BasisOperator, coarse: Grid, fine: Grid) -> None:
        self.inner, self.coarse, self.fine = inner, coarse, fine
        axes = fine.axes_in(coarse)
        assert axes is not None
        self.cubic = [interpolation_matrix(index, count) for index, count in zip(axes, coarse.shape)]
        # Linear weights are never negative, so variances and precisions stay positive.
        self.linear = [linear_weights(index, count) for index, count in zip(axes, coarse.shape)]

    def apply(self, coefficients: np.ndarray) -> np.ndarray:
        return self._to_fine(self.inner.apply(coefficients), self.cubic)

    def adjoint(self, displacements: np.ndarray) -> np.ndarray:
        return self.inner.adjoint(self._to_coarse(displacements, self.cubic))

    def covariance(self) -> np.ndarray:
        return self._to_fine(self.inner.covariance(), self.linear)

    def hessian_diagonal(self, precision: np.ndarray) -> np.ndarray:
        return self.inner.hessian_diagonal(self._to_coarse(precision, self.linear))

    def matrix(self) -> np.ndarray:
        columns = dense(self.inner.matrix()).T
        fields = self._to_fine(columns.reshape(len(columns), -1, self.coarse.count), self.cubic)
        return fields.reshape(len(columns), -1).T

    def _to_fine(self, values: np.ndarray, matrices: list[np.ndarray]) -> np.ndarray:
        return along_axes(values.reshape(-1, *self.coarse.shape), matrices).reshape(*values.shape[:-1], -1)

    def _to_coarse(self, values: np.ndarray, matrices: list[np.ndarray]) -> np.ndarray:
        transposed = [matrix.T for matrix in matrices]
        return along_axes(values.reshape(-1, *self.fine.shape), transposed).reshape(*values.shape[:-1], -1)
