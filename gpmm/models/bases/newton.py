"""A Newton basis on a lattice, without a table of its functions.

A field of the basis is the kernel's answer to forces at the pivots. Where a term of the kernel is `S S'` for a
structured basis S, that answer is S times `S(pivots)' forces`; for a Gaussian it is one bump a pivot. Both are fast on
a lattice, and the kernel's rules wrap them as they wrap any basis. Only the other terms are tabulated.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpmm.geometry.grid import Grid
from gpmm.geometry.sampling import along_axes, linear_weights
from gpmm.kernels import BSpline, Gaussian, Kernel, Named, Scaled, Sum, Symmetric, Transformed, Warped, Weighted
from gpmm.kernels.base import FiniteKernel
from gpmm.kernels.stationary import squared_distances
from gpmm.models.bases.base import Basis, BasisOperator, Places, SumBasis
from gpmm.models.bases.features import FeatureBasis, FeatureOperator
from gpmm.models.bases.radial import BumpBasis, Bumps
from gpmm.models.bases.separable import spline_basis
from gpmm.models.bases.tabulated import TabulatedBasis
from gpmm.models.bases.wrappers import MirroredBasis, TransformedBasis, WarpedBasis, WeightedBasis
from gpmm.models.low_rank.cholesky import Newton
from gpmm.transforms.spline import MAX_KNOTS

MOST_CANCELLATION = 3000
"""Forces that cancel by more than this factor lose too much in float32. Their fields are smooth, and tabulated."""
_CELLS = 2000


@dataclass(frozen=True, eq=False)
class NewtonBasis(FeatureBasis):
    kernel: Newton

    def at(self, places: Places, dtype: DTypeLike = np.float64, approximate: bool = False) -> BasisOperator:
        if not isinstance(places, Grid):
            return super().at(places, dtype)
        return _OnLattice(self, places, np.dtype(dtype))

    def parts(self, coefficients: np.ndarray) -> list[tuple[Basis, np.ndarray]]:
        """Other bases, with the coefficients for which they add up to the same field."""
        inner, lift, rest = self.split
        parts: list[tuple[Basis, np.ndarray]] = [] if rest is None else [(rest, coefficients)]
        if inner is not None:
            lifted = lift @ (coefficients.reshape(-1, self.count) @ self.kernel.weights.T).ravel()
            parts += [(term, lifted[own]) for term, own in zip(inner.terms, inner.slices)]
        return parts

    @cached_property
    def split(self) -> tuple[SumBasis | None, Any, FeatureBasis | None]:
        """The bases of the terms with structure, the matrix from the pivots' weights to their coefficients, and the
        basis of the other terms."""
        from scipy import sparse

        newton, d = self.kernel, self.domain.dimension
        points, rows = self.points
        if newton.scalar:
            rows = (rows + len(points) * np.arange(d)[:, None]).ravel()
        forces = sparse.csr_array((np.ones(len(rows)), (rows, np.arange(len(rows)))), (points.size, len(rows)))
        answers = [(term, _answer(term, points, forces, self.domain)) for term in newton.kernel.terms()]
        found = [answer for _, answer in answers if answer]
        if not found:
            return None, None, self.tabulated
        others = tuple(term for term, answer in answers if not answer)
        rest = TabulatedBasis(newton.share(Sum(others)), self.domain) if others else None
        return SumBasis(tuple(basis for basis, _ in found)), sparse.vstack([lift for _, lift in found], "csc"), rest

    @cached_property
    def tabulated(self) -> FeatureBasis:
        return TabulatedBasis(self.kernel, self.domain)

    @cached_property
    def points(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct pivots, and each pivot's row among their displacements."""
        points, which = np.unique(self.kernel.pivots, axis=0, return_inverse=True)
        return points, self.kernel.axes * len(points) + which.ravel()

    @cached_property
    def squares(self) -> np.ndarray:
        """The squared functions at the distinct pivots."""
        return np.square(FeatureOperator(self, self.points[0], np.dtype(np.float32)).table)

    @cached_property
    def single_weights(self) -> np.ndarray | None:
        """The weights in float32, if that is precise enough."""
        weights, sd = self.kernel.weights, self.kernel.kernel.diagonal(self.points[0]).max() ** 0.5
        if sd * np.linalg.norm(weights, axis=0).max() > MOST_CANCELLATION:
            return None
        return np.where(sd * np.abs(weights) > 1e-12, weights, 0).astype(np.float32)


class _OnLattice(FeatureOperator):
    """Only variances and projections need the table."""

    basis: NewtonBasis

    def __init__(self, basis: NewtonBasis, grid: Grid, dtype: np.dtype) -> None:
        super().__init__(basis, grid, dtype)
        self.grid, (inner, lift, rest) = grid, basis.split
        weights = basis.single_weights if dtype == np.float32 and inner else basis.kernel.weights
        self.rest = None if rest is None else rest.at(grid, dtype)
        self.inner = None
        if weights is None:
            self.rest = basis.tabulated.at(grid, dtype)
        elif inner is not None:
            self.inner, self.lift, self.weights = inner.at(grid, dtype), lift.astype(dtype), weights

    def apply(self, coefficients: np.ndarray) -> np.ndarray:
        fields = [] if self.rest is None else [self.rest.apply(coefficients)]
        if self.inner is not None:
            forces = self.weights @ coefficients.reshape(-1, self.basis.count).T.astype(self.dtype)
            fields.append(self.inner.apply(self.lift @ forces.T.ravel()))
        return sum(fields[1:], fields[0])

    def adjoint(self, displacements: np.ndarray) -> np.ndarray:
        sums = [] if self.rest is None else [self.rest.adjoint(displacements)]
        if self.inner is not None:
            seen = self.lift.T @ self.inner.adjoint(displacements)
            sums.append((seen.reshape(-1, len(self.weights)) @ self.weights).ravel())
        return sum(sums[1:], sums[0])

    def covariance(self) -> np.ndarray:
        if self.dtype != np.float32:
            return super().covariance()
        return self.basis.tabulated.at(self.grid, self.dtype).covariance()

    def matrix(self) -> np.ndarray:
        return np.column_stack([self.apply(unit).ravel() for unit in np.eye(self.basis.rank, dtype=self.dtype)])

    def hessian_diagonal(self, precision: np.ndarray) -> np.ndarray:
        """In float32, an estimate that is good enough to precondition: as if each place lay at the pivots near it."""
        if self.dtype != np.float32:
            return super().hessian_diagonal(precision)
        matrices, shares = self._cells
        cells = along_axes(np.einsum("iip->ip", precision).reshape(-1, *self.grid.shape), matrices)
        masses = cells.reshape(self.dimension, -1) @ shares
        return (self.basis.squares @ masses.reshape(-1, self.basis.squares.shape[1]).T).T.ravel()

    @cached_property
    def _cells(self) -> tuple[list[np.ndarray], np.ndarray]:
        """The matrices that gather the places into larger cells, and each pivot's share of each cell."""
        step = max(round((self.grid.count / _CELLS) ** (1 / self.dimension)), 1)
        cells = self.grid.crop(*[slice(None, None, step)] * self.dimension)
        matrices = [linear_weights(np.arange(n) / step, count).T for n, count in zip(self.grid.shape, cells.shape)]
        squares = squared_distances(cells.points()[:, None], self.basis.points[0][None]).astype(np.float32)
        squares += cells.spacing.max() ** 2 / 4
        shares = np.square(np.square(np.maximum(squares.min(1, keepdims=True) / squares, 1e-4)))
        return matrices, shares / shares.sum(1, keepdims=True)


def _answer(kernel: Kernel, points: np.ndarray, forces: Any, domain: Grid) -> tuple[Basis, Any] | None:
    """A basis and the matrix of its coefficients for `k(x, points) @ forces`; None if the term has no structure."""
    from scipy import sparse

    def turned(matrix: np.ndarray) -> Any:
        return sparse.kron(matrix.T, sparse.eye_array(len(points))) @ forces

    basis: Basis
    match kernel:
        case Gaussian():
            return BumpBasis(Bumps(kernel, points), domain), forces
        case BSpline() if np.prod(kernel.knots(points).shape, dtype=float) < MAX_KNOTS:
            basis = spline_basis(kernel.knots(points), kernel.sd)
            return basis, basis.at(points).matrix().T @ forces
        case FiniteKernel():
            basis = FeatureBasis(kernel, domain)
            return basis, sparse.csr_array(basis.at(points).matrix().T @ forces)
        case Named():
            return _answer(kernel.kernel, points, forces, domain)
        case Scaled():
            return _answer(kernel.kernel, points, kernel.factor * forces, domain)
        case Weighted():
            weights = sparse.diags_array(np.tile(kernel.region(points), points.shape[1]))
            if found := _answer(kernel.kernel, points, weights @ forces, domain):
                return WeightedBasis(found[0], kernel.region), found[1]
        case Transformed() if found := _answer(kernel.kernel, points, turned(kernel.output), domain):
            return TransformedBasis(found[0], kernel.output), found[1]
        case Warped() if found := _answer(kernel.kernel, kernel.move(points), forces, domain):
            return WarpedBasis(found[0], kernel), found[1]
        case Symmetric():
            n, d = points.shape
            both = sparse.vstack([forces, turned(kernel.reflection)], "csr")
            by_axis = np.arange(2 * d * n).reshape(2, d, n).swapaxes(0, 1).ravel()
            if found := _answer(kernel.kernel, np.vstack([points, kernel.move(points)]), both[by_axis] / 2, domain):
                return MirroredBasis(found[0], kernel), found[1]
    return None
