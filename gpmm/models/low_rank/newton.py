"""A Newton basis on a lattice, without a table of its functions.

A field of the basis is a kernel expansion, `k(x, pivots) @ weights`. Where a term of the kernel is `S S'` for a
structured basis S, its expansion is S with the coefficients `S(pivots)' weights`. For a Gaussian, a Wendland kernel or
localised examples it is one radial function a pivot. All are fast on a lattice, and the kernel's rules wrap them as
they wrap any basis. Only the other terms are tabulated.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from gpmm.geometry.grid import Grid
from gpmm.geometry.sampling import along_axes, linear_weights
from gpmm.kernels import BSpline, Gaussian, Kernel, Product, Sum, Wendland
from gpmm.kernels.finite import FiniteKernel
from gpmm.kernels.stationary import squared_distances
from gpmm.mapping.spline import MAX_KNOTS
from gpmm.models.bases.base import Basis, BasisOperator, Places, SparseMatrix, SumBasis
from gpmm.models.bases.features import FeatureBasis, FeatureOperator, TabulatedBasis
from gpmm.models.bases.radial import KernelColumns, LocalisedBasis, RadialBasis
from gpmm.models.bases.rules import unwrapped
from gpmm.models.bases.separable import spline_basis
from gpmm.models.low_rank.cholesky import Newton
from gpmm.models.low_rank.columns import columns
from gpmm.parallel import parallel_map

MAX_CANCELLATION = 3000
"""Weights that cancel by more than this factor lose too much in float32. Their fields are smooth, and tabulated."""
_CELLS = 2000
"""The Hessian's diagonal is estimated from the precision in about this many cells."""


@dataclass(frozen=True, eq=False)
class KernelExpansion:
    """`k(x, pivots) @ weights` as `basis` with the coefficients `matrix @ weights`."""

    basis: Basis
    matrix: SparseMatrix


@dataclass(frozen=True, eq=False)
class NewtonTable(TabulatedBasis):
    """Newton functions as plain features."""

    kernel: Newton

    def field_at(self, points: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
        newton = self.kernel
        pivot_weights = newton.weights @ weights.T

        def piece(rows: slice) -> np.ndarray:
            values = columns(newton.kernel, points[rows], newton.pivots, newton.axes) @ pivot_weights
            return values.T if newton.scalar else values

        return parallel_map(piece, self.pieces(len(points)))


@dataclass(frozen=True, eq=False)
class NewtonBasis(FeatureBasis):
    """Newton functions: a table at points, and kernel expansions on a lattice."""

    kernel: Newton

    def at(self, places: Places, dtype: DTypeLike = np.float64, approximate: bool = False) -> BasisOperator:
        if isinstance(places, Grid):
            return _ExpansionOperator(self, places, dtype, approximate)
        return self.tabulated.at(places, dtype)

    def parts(self, coefficients: np.ndarray) -> list[tuple[Basis, np.ndarray]]:
        """Other bases, with the coefficients for which they add up to the same field."""
        parts: list[tuple[Basis, np.ndarray]] = []
        if self.unexpanded is not None:
            parts.append((self.unexpanded, coefficients))
        pivot_weights = (coefficients.reshape(-1, self.count) @ self.kernel.weights.T).ravel()
        parts += [(expansion.basis, expansion.matrix @ pivot_weights) for expansion in self.expansions.values()]
        return parts

    @cached_property
    def expansions(self) -> dict[int, KernelExpansion]:
        """For each term of the kernel that has an expansion, by its number. They take the weights of the pivots."""
        from scipy import sparse

        points, rows = self.distinct_pivots
        if self.kernel.scalar:
            rows = (rows + len(points) * np.arange(self.domain.dimension)[:, None]).ravel()
        placement = sparse.csr_array((np.ones(len(rows)), (rows, np.arange(len(rows)))), (points.size, len(rows)))
        expansions = (kernel_expansion(term, points, placement, self.domain) for term in self.kernel.kernel.terms())
        return {number: expansion for number, expansion in enumerate(expansions) if expansion is not None}

    @cached_property
    def joint_expansion(self) -> KernelExpansion | None:
        """All of `expansions` as one, or None if there are none."""
        from scipy import sparse

        expansions = self.expansions.values()
        if not expansions:
            return None
        basis = SumBasis(tuple(expansion.basis for expansion in expansions))
        return KernelExpansion(basis, sparse.vstack([expansion.matrix for expansion in expansions], "csc"))

    @cached_property
    def unexpanded(self) -> NewtonTable | None:
        """The part of the functions that comes from the other terms, or None if there are none."""
        if not self.expansions:
            return self.tabulated
        others = tuple(term for number, term in enumerate(self.kernel.kernel.terms()) if number not in self.expansions)
        return NewtonTable(self.kernel.share(Sum(others)), self.domain) if others else None

    @cached_property
    def tabulated(self) -> NewtonTable:
        """The whole functions."""
        return NewtonTable(self.kernel, self.domain)

    @cached_property
    def distinct_pivots(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct points (n, d) among the pivots, and each pivot's row among their d * n displacements."""
        points, point_numbers = np.unique(self.kernel.pivots, axis=0, return_inverse=True)
        return points, self.kernel.axes * len(points) + point_numbers.ravel()

    @cached_property
    def squares_at_pivots(self) -> np.ndarray:
        """The squared functions at the distinct pivots."""
        return np.square(FeatureOperator(self, self.distinct_pivots[0], np.float32).table)

    @cached_property
    def float32_weights(self) -> np.ndarray | None:
        """The functions' weights in float32, or None if that is not precise enough."""
        weights = self.kernel.weights
        sd = self.kernel.kernel.diagonal(self.distinct_pivots[0]).max() ** 0.5
        if sd * np.linalg.norm(weights, axis=0).max() > MAX_CANCELLATION:
            return None
        return np.where(sd * np.abs(weights) > 1e-12, weights, 0).astype(np.float32)


def kernel_expansion(term: Kernel, points: np.ndarray, weights: SparseMatrix, domain: Grid) -> KernelExpansion | None:
    """`term(x, points) @ weights` for sparse weights (d * n, m), or None if the term has no quick expansion."""
    from scipy import sparse

    rules, kernel = unwrapped(term)
    for rule in rules:
        points, weights = rule.transposed(points, rule.variance_factor * weights)
    basis: Basis
    match kernel:
        case Gaussian() | Wendland():
            basis = RadialBasis(KernelColumns(kernel, points), domain)
        case (
            Product(first=FiniteKernel(scalar=False) as examples, second=Kernel(scalar=True) as scalar)
            | Product(first=Kernel(scalar=True) as scalar, second=FiniteKernel(scalar=False) as examples)
        ):
            basis = LocalisedBasis.of(examples, scalar, points, domain)
        case BSpline() if np.prod(kernel.knots(points).shape, dtype=float) < MAX_KNOTS:
            basis = spline_basis(kernel.knots(points), kernel.sd)
            weights = basis.at(points).matrix().T @ weights
        case FiniteKernel():
            basis = FeatureBasis(kernel, domain)
            weights = basis.at(points).matrix().T @ weights
        case _:
            return None
    for rule in reversed(rules):
        basis = rule.wrapped_basis(basis, rule.node)
    return KernelExpansion(basis, sparse.csr_array(weights))


class _ExpansionOperator(FeatureOperator):
    """A Newton basis on a lattice. Only exact variances need its table."""

    basis: NewtonBasis

    def __init__(self, basis: NewtonBasis, grid: Grid, dtype: DTypeLike, approximate: bool) -> None:
        super().__init__(basis, grid, dtype)
        self.grid, self.approximate = grid, approximate
        self.expanded: BasisOperator | None = None
        self.unexpanded: BasisOperator | None = None
        expansion, weights = basis.joint_expansion, basis.kernel.weights
        if expansion is not None and self.dtype == np.float32:
            if basis.float32_weights is None:
                expansion = None
            else:
                weights = basis.float32_weights
        if expansion is None:
            self.unexpanded = basis.tabulated.at(grid, dtype, approximate)
            return
        self.weights = weights
        self.to_coefficients = expansion.matrix.astype(dtype)
        self.expanded = expansion.basis.at(grid, dtype, approximate)
        if basis.unexpanded is not None:
            self.unexpanded = basis.unexpanded.at(grid, dtype, approximate)

    def apply(self, coefficients: np.ndarray) -> np.ndarray:
        fields = []
        if self.unexpanded is not None:
            fields.append(self.unexpanded.apply(coefficients))
        if self.expanded is not None:
            pivot_weights = self.weights @ coefficients.reshape(-1, self.basis.count).T.astype(self.dtype)
            fields.append(self.expanded.apply(self.to_coefficients @ pivot_weights.T.ravel()))
        return sum(fields[1:], fields[0])

    def adjoint(self, displacements: np.ndarray) -> np.ndarray:
        sums = []
        if self.unexpanded is not None:
            sums.append(self.unexpanded.adjoint(displacements))
        if self.expanded is not None:
            at_pivots = self.to_coefficients.T @ self.expanded.adjoint(displacements)
            sums.append((at_pivots.reshape(-1, len(self.weights)) @ self.weights).ravel())
        return sum(sums[1:], sums[0])

    def covariance(self) -> np.ndarray:
        if not self.approximate:
            return super().covariance()
        return self.basis.tabulated.at(self.grid, self.dtype, approximate=True).covariance()

    def matrix(self) -> np.ndarray:
        return np.column_stack([self.apply(unit).ravel() for unit in np.eye(self.basis.rank, dtype=self.dtype)])

    def hessian_diagonal(self, precision: np.ndarray) -> np.ndarray:
        """The estimate, which is good enough to precondition, takes each place to lie at the pivots near it."""
        if not self.approximate:
            return super().hessian_diagonal(precision)
        matrices, shares = self._cells
        in_cells = along_axes(np.einsum("iip->ip", precision).reshape(-1, *self.grid.shape), matrices)
        at_pivots = in_cells.reshape(self.dimension, -1) @ shares
        squares = self.basis.squares_at_pivots
        return (squares @ at_pivots.reshape(-1, squares.shape[1]).T).T.ravel()

    @cached_property
    def _cells(self) -> tuple[list[np.ndarray], np.ndarray]:
        """The matrices that gather the places into larger cells, and each pivot's share of each cell.

        The shares are Shepard's inverse-distance weights, with the power 8.
        """
        step = max(round((self.grid.count / _CELLS) ** (1 / self.dimension)), 1)
        cells = self.grid.crop(*[slice(None, None, step)] * self.dimension)
        matrices = [linear_weights(np.arange(n) / step, count).T for n, count in zip(self.grid.shape, cells.shape)]
        squares = squared_distances(cells.points()[:, None], self.basis.distinct_pivots[0][None]).astype(np.float32)
        squares += cells.spacing.max() ** 2 / 4
        shares = np.square(np.square(np.maximum(squares.min(1, keepdims=True) / squares, 1e-4)))
        return matrices, shares / shares.sum(1, keepdims=True)
