"""Bases whose functions are products of one function per axis: a few small matrix products on a lattice."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from math import prod

import numpy as np
from numpy.typing import DTypeLike

from gpmm.geometry.bsplines import bspline_matrix, nearby_knots
from gpmm.geometry.grid import Grid
from gpmm.geometry.sampling import BandedAxes, reach
from gpmm.kernels.base import Kernel
from gpmm.kernels.bspline import SPLINE_VARIANCE
from gpmm.kernels.finite import dot
from gpmm.kernels.node import node
from gpmm.mapping.spline import Spline
from gpmm.models.bases.base import Basis, BasisOperator, Matrix, Places, SparseMatrix
from gpmm.models.bases.interpolation import OBLIQUE_SCALE, InterpolatedOperator, coarser_lattice
from gpmm.parallel import chunks


@dataclass(frozen=True, eq=False)
class SeparableBasis(Basis):
    """`weight * f[i](x0) * g[j](x1) * h[k](x2)`, once for each world axis. Coefficients are (d, *frame.shape)."""

    frame: Grid
    """Its axes and indices are the functions' coordinates, and its shape is their number per axis."""
    factors: tuple[Callable[[np.ndarray], np.ndarray], ...]
    """Per axis: n continuous indices to the (n, functions) values there."""
    weight: float
    detail: float
    """The basis's `scale`."""

    @property
    def rank(self) -> int:
        return self.frame.dimension * self.frame.count

    @property
    def scale(self) -> float:
        return self.detail

    def at(self, places: Places, dtype: DTypeLike = np.float64, approximate: bool = False) -> BasisOperator:
        if not isinstance(places, Grid):
            return IsotropicOperator(self, places, dtype)
        axes = places.axes_in(self.frame)
        if axes is not None:
            matrices = [factor(axis) for factor, axis in zip(self.factors, axes)]
            matrices[0] = matrices[0] * self.weight
            return LatticeOperator([matrix.astype(dtype) for matrix in matrices])
        coarse = coarser_lattice(places, OBLIQUE_SCALE * self.scale) if approximate else None
        if coarse is None:
            return IsotropicOperator(self, places.points(), dtype)
        return InterpolatedOperator(self.at(coarse.points(), dtype), coarse, places)

    def rows(self, points: np.ndarray, dtype: DTypeLike = np.float64) -> Matrix:
        """The scalar functions at points, (n, frame.count)."""
        index = self.frame.to_index(points)
        first, *others = (factor(x) for factor, x in zip(self.factors, index.T))
        return reduce(row_products, others, self.weight * first).astype(dtype, copy=False)

    def variances(self, points: np.ndarray) -> np.ndarray:
        """The sum of the squared functions at each point."""
        index = self.frame.to_index(points)
        total = np.full(len(points), self.weight**2)
        for rows in chunks(len(points), 8192):
            for factor, x in zip(self.factors, index[rows].T):
                total[rows] *= np.square(factor(x)).sum(1)
        return total


class SplineBasis(SeparableBasis):
    """One level of cubic B-splines, centred on the points of `frame`. Few of them reach any one point."""

    def rows(self, points: np.ndarray, dtype: DTypeLike = np.float64) -> SparseMatrix:
        from scipy import sparse

        n = len(points)
        knots_per_point = 4**self.frame.dimension
        integer = np.int32 if max(n * knots_per_point, self.frame.count) < 2**31 else np.int64
        # The points run along the last axis, which keeps numpy's inner loops long.
        values = np.full((1, n), self.weight, dtype)
        columns = np.zeros((1, n), integer)
        for index, count in zip(self.frame.to_index(points).T, self.frame.shape):
            knots, weights = nearby_knots(index, count)
            values = (values[:, None] * weights.astype(dtype)).reshape(4 * len(values), n)
            columns = (columns[:, None] * count + knots.astype(integer)).reshape(values.shape)
        starts = np.arange(n + 1, dtype=integer) * knots_per_point
        return sparse.csr_array((values.T.ravel(), columns.T.ravel(), starts), (n, self.frame.count))

    def variances(self, points: np.ndarray) -> np.ndarray:
        total = np.full(len(points), self.weight**2)
        for index, count in zip(self.frame.to_index(points).T, self.frame.shape):
            _, weights = nearby_knots(index, count)
            total *= np.square(weights).sum(0)
        return total


@node
class SeparableCovariance(Kernel):
    """The covariance of a separable basis: the product over the axes of `f(x) . f(y)`."""

    basis: SeparableBasis

    @property
    def scale(self) -> float:
        return self.basis.scale

    def between(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        x_index, y_index = (self.basis.frame.to_index(points.reshape(-1, x.shape[-1])).T for points in (x, y))
        total = np.array(self.basis.weight**2)
        for factor, s, t in zip(self.basis.factors, x_index, y_index):
            at_x = factor(s)
            at_y = at_x if np.array_equal(s, t) else factor(t)
            total = total * dot(at_x, at_y, all_pairs=x.ndim == 3)
        return total


def spline_basis(knots: Grid, sd: float) -> SplineBasis:
    """Cubic B-splines on these knots, whose displacements have a root-mean-square of `sd` along each axis."""
    return weighted_splines(knots, sd / SPLINE_VARIANCE ** (knots.dimension / 2))


def weighted_splines(knots: Grid, weight: float = 1.0) -> SplineBasis:
    """Cubic B-splines on these knots, times a weight. With a weight of 1, their coefficients are a `Spline`'s."""
    factors = tuple(partial(bspline_matrix, count=count) for count in knots.shape)
    return SplineBasis(knots, factors, weight, float(knots.spacing.min()))


def row_products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The Kronecker product of each row of (n, a) with the same row of (n, b), as (n, a * b)."""
    return (first[:, :, None] * second[:, None, :]).reshape(len(first), first.shape[1] * second.shape[1])


class LatticeOperator(BasisOperator):
    """The Kronecker product of one matrix per axis, acting alike on every world axis."""

    def __init__(self, matrices: Sequence[np.ndarray]) -> None:
        self.dimension = len(matrices)
        self.counts = tuple(matrix.shape[1] for matrix in matrices)
        self.shape = tuple(len(matrix) for matrix in matrices)
        self.whole_matrices = matrices
        # Splines that miss the lattice, as most do when it is a slab, cost nothing.
        self.box = (slice(None), *map(reach, matrices))
        self.matrices = [matrix[:, columns] for matrix, columns in zip(matrices, self.box[1:])]

    @cached_property
    def _forward(self) -> BandedAxes:
        return BandedAxes(self.matrices)

    @cached_property
    def _backward(self) -> BandedAxes:
        return BandedAxes([matrix.T for matrix in self.matrices])

    @cached_property
    def _squares(self) -> BandedAxes:
        return BandedAxes([matrix.T**2 for matrix in self.matrices])

    def apply(self, coefficients: np.ndarray) -> np.ndarray:
        reached = coefficients.reshape(self.dimension, *self.counts)[self.box]
        return self._forward(reached).reshape(self.dimension, -1)

    def adjoint(self, displacements: np.ndarray) -> np.ndarray:
        return self._gather(displacements, self._backward)

    def covariance(self) -> np.ndarray:
        variance = reduce(np.multiply.outer, [(matrix**2).sum(1) for matrix in self.matrices]).ravel()
        return np.eye(self.dimension, dtype=variance.dtype)[..., None] * variance

    def hessian_diagonal(self, precision: np.ndarray) -> np.ndarray:
        return self._gather(np.einsum("iip->ip", precision), self._squares)

    def matrix(self) -> Matrix:
        from scipy import sparse

        factors = [sparse.csr_array(matrix) for matrix in (np.eye(self.dimension), *self.whole_matrices)]
        return sparse.csr_array(reduce(sparse.kron, factors))

    def _gather(self, values: np.ndarray, product: BandedAxes) -> np.ndarray:
        reached = product(values.reshape(self.dimension, *self.shape))
        if reached.size == self.dimension * prod(self.counts):
            return reached.ravel()
        coefficients = np.zeros((self.dimension, *self.counts), reached.dtype)
        coefficients[self.box] = reached
        return coefficients.ravel()


class IsotropicOperator(BasisOperator):
    """The scalar functions at points, acting alike on every world axis. Coefficients are (d, m)."""

    def __init__(self, basis: SeparableBasis, points: np.ndarray, dtype: DTypeLike) -> None:
        self.basis = basis
        self.points = points
        self.dtype = dtype
        self.dimension = basis.frame.dimension
        self._has_been_applied = False

    @cached_property
    def rows(self) -> Matrix:
        return self.basis.rows(self.points, self.dtype)

    @cached_property
    def _columns(self) -> Matrix:
        return self.rows.T

    @cached_property
    def _squares(self) -> Matrix:
        if isinstance(self.rows, np.ndarray):
            return self.rows**2
        return type(self.rows)((self.rows.data**2, self.rows.indices, self.rows.indptr), self.rows.shape)

    def apply(self, coefficients: np.ndarray) -> np.ndarray:
        by_axis = coefficients.reshape(self.dimension, -1)
        many_points = len(self.points) > coefficients.size / 16
        if isinstance(self.basis, SplineBasis) and many_points and not self._has_been_applied:
            self._has_been_applied = True  # A single field, as for an export, is cheaper than the rows.
            spline = Spline(self.basis.frame, self.basis.weight * by_axis.reshape(-1, *self.basis.frame.shape))
            return np.ascontiguousarray(spline.at(self.points).T, self.dtype)
        return _times_each(self.rows, by_axis)

    def adjoint(self, displacements: np.ndarray) -> np.ndarray:
        return _times_each(self._columns, displacements).ravel()

    def covariance(self) -> np.ndarray:
        return np.multiply.outer(np.eye(self.dimension), self.basis.variances(self.points)).astype(self.dtype)

    def hessian_diagonal(self, precision: np.ndarray) -> np.ndarray:
        return _times_each(self._squares.T, np.einsum("iip->ip", precision)).ravel()

    def matrix(self) -> Matrix:
        if isinstance(self.rows, np.ndarray):
            return np.kron(np.eye(self.dimension), self.rows)
        from scipy import sparse

        return sparse.csr_array(sparse.block_diag([self.rows] * self.dimension))


def _times_each(matrix: Matrix, vectors: np.ndarray) -> np.ndarray:
    """The matrix times each row. scipy is faster with one vector at a time."""
    if isinstance(matrix, np.ndarray):
        return vectors @ matrix.T
    return np.array([matrix @ vector for vector in vectors])
