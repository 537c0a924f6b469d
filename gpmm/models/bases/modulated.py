"""B-splines whose knots each have a covariance of their own: a small matrix on the coefficients of a plain level."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from gpmm.geometry.bsplines import bspline_matrix
from gpmm.geometry.grid import Grid
from gpmm.geometry.rotations import matrix_power
from gpmm.geometry.sampling import along_axes
from gpmm.kernels.varying import VaryingBSpline
from gpmm.models.bases.base import Basis, BasisOperator, Matrix, Places, SumOperator, as_points
from gpmm.models.bases.separable import SplineBasis


@dataclass(frozen=True, eq=False)
class ModulatedBasis(Basis):
    """`B L`, for a level `B` and the symmetric root `L[j]` of the covariance at each knot j."""

    inner: SplineBasis
    covariances: np.ndarray
    """(d, d, knots), as factors on the level's variance."""

    @classmethod
    def of(cls, level: SplineBasis, kernel: VaryingBSpline) -> ModulatedBasis:
        """From the basis of `kernel.uniform`."""
        return cls(level, kernel.map_at(level.frame.points()))

    @property
    def rank(self) -> int:
        return self.inner.rank

    @property
    def scale(self) -> float:
        return self.inner.scale

    def at(self, places: Places, dtype: DTypeLike = np.float64, approximate: bool = False) -> BasisOperator:
        return ModulatedOperator(self, self.inner.at(places, dtype, approximate), places, np.dtype(dtype))

    def modulated(self, coefficients: np.ndarray) -> np.ndarray:
        """`L a`: the coefficients of `inner` that give the same displacements. `L` is its own transpose."""
        roots = self.roots(coefficients.dtype)
        return np.einsum("ijk,jk->ik", roots, coefficients.reshape(len(roots), -1)).ravel()

    def roots(self, dtype: np.dtype) -> np.ndarray:
        """`L`, as (d, d, knots)."""
        return self._single_roots if dtype == np.float32 else self._double_roots

    @cached_property
    def _double_roots(self) -> np.ndarray:
        return np.ascontiguousarray(matrix_power(self.covariances.T, 0.5).T)

    @cached_property
    def _single_roots(self) -> np.ndarray:
        return self._double_roots.astype(np.float32)


@dataclass(frozen=True, eq=False)
class ModulatedOperator(BasisOperator):
    """A `ModulatedBasis` at some places."""

    basis: ModulatedBasis
    inner: BasisOperator
    places: Places
    dtype: np.dtype

    def apply(self, coefficients: np.ndarray) -> np.ndarray:
        return self.inner.apply(self.basis.modulated(coefficients))

    def adjoint(self, displacements: np.ndarray) -> np.ndarray:
        return self.basis.modulated(self.inner.adjoint(displacements))

    def covariance(self) -> np.ndarray:
        """Each knot's covariance, spread by its squared spline."""
        level, covariances = self.basis.inner, self.basis.covariances
        knots, d = level.frame, len(covariances)
        axes = self.places.axes_in(knots) if isinstance(self.places, Grid) else None
        if axes is None:
            spread = (level.rows(as_points(self.places)).power(2) @ covariances.reshape(d * d, -1).T).T
        else:
            squares = [bspline_matrix(index, count) ** 2 for index, count in zip(axes, knots.shape)]
            spread = level.weight**2 * along_axes(covariances.reshape(d * d, *knots.shape), squares)
        return spread.reshape(d, d, -1).astype(self.dtype)

    def hessian_diagonal(self, precision: np.ndarray) -> np.ndarray:
        """The diagonal of `L[j] H[j] L[j]`, where `H[j]` is the precision summed with knot j's squared spline.

        The inner operator takes that sum of a precision's diagonal. A second call gives it of the other entries.
        """
        d = len(precision)
        axes = np.arange(d)
        following = (axes + 1) % d
        moved = np.zeros_like(precision)
        moved[axes, axes] = precision[axes, following]
        on_diagonal = self.inner.hessian_diagonal(precision).reshape(d, 1, -1)
        off_diagonal = self.inner.hessian_diagonal(moved).reshape(d, 1, -1)
        roots = self.basis.roots(on_diagonal.dtype)
        copies = d - 1  # In 2D, (0, 1) and (1, 0) are both there. In 3D, each pair is there once and counts twice.
        return (roots * (roots * on_diagonal + copies * roots[following] * off_diagonal)).sum(0).ravel()

    def matrix(self) -> Matrix:
        from scipy import sparse

        roots = [[sparse.diags_array(entry) for entry in row] for row in self.basis.roots(self.dtype)]
        return self.inner.matrix() @ sparse.csr_array(sparse.block_array(roots))


class ModulatedSum(SumOperator):
    """Modulated levels, with an operator `plain` that evaluates all their inner levels at once."""

    def __init__(self, levels: Sequence[ModulatedOperator], plain: SumOperator) -> None:
        super().__init__(levels, plain.slices)
        self.bases, self.plain = [level.basis for level in levels], plain

    def apply(self, coefficients: np.ndarray) -> np.ndarray:
        return self.plain.apply(self._modulated(coefficients))

    def adjoint(self, displacements: np.ndarray) -> np.ndarray:
        return self._modulated(self.plain.adjoint(displacements))

    def _modulated(self, coefficients: np.ndarray) -> np.ndarray:
        return np.concatenate([basis.modulated(coefficients[rows]) for basis, rows in zip(self.bases, self.slices)])
