"""Bases whose functions are products of one function per axis: a few small matrix products on a lattice."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpmm.geometry.grid import Grid
from gpmm.geometry.sampling import BandedAxes, cubic_bspline, reach
from gpmm.kernels.bspline import SPLINE_VARIANCE
from gpmm.models.bases.base import Basis, BasisOperator, Places, as_points
from gpmm.models.bases.interpolation import ROUGHER, InterpolatedOperator, coarser
from gpmm.parallel import chunks
from gpmm.transforms.spline import Spline


@dataclass(frozen=True, eq=False)
class SeparableBasis(Basis):
    """`weight * f[i](x0) * g[j](x1) * h[k](x2)`, once for each world axis. Coefficients are (d, *frame.shape)."""

    frame: Grid
    """Its axes and indices are the functions' coordinates, and its shape is their number per axis."""
    factors: tuple[Callable[[np.ndarray], np.ndarray], ...]
    """Per axis: n continuous indices to the (n, functions) values there."""
    weight: float
    detail: float

    @property
    def rank(self) -> int:
        return self.frame.dimension * self.frame.count

    @property
    def scale(self) -> float:
        return self.detail

    def at(self, places: Places, dtype: DTypeLike = np.float64, approximate: bool = False) -> BasisOperator:
        axes = places.axes_in(self.frame) if isinstance(places, Grid) else None
        if axes is None and (coarse := coarser(places, dtype, ROUGHER * self.scale)):
            return InterpolatedOperator(self.at(coarse.points(), dtype), coarse, places)
        if axes is None:
            return IsotropicOperator(self, as_points(places), dtype)
        matrices = [factor(axis) for factor, axis in zip(self.factors, axes)]
        matrices[0] = matrices[0] * self.weight
        return LatticeOperator([matrix.astype(dtype) for matrix in matrices])

    def rows(self, points: np.ndarray, dtype: DTypeLike = np.float64) -> Any:
        """The scalar functions at points, (n, frame.count)."""
        index = self.frame.to_index(points)
        first, *others = (factor(x) for factor, x in zip(self.factors, index.T))
        return reduce(_row_products, others, self.weight * first).astype(dtype, copy=False)

    def variances(self, points: np.ndarray) -> np.ndarray:
        """The sum of the squared functions at each point."""
        index, total = self.frame.to_index(points), np.full(len(points), self.weight**2)
        for own in chunks(len(points), 8192):
            total[own] *= prod(np.square(factor(x)).sum(1) for factor, x in zip(self.factors, index[own].T))
        return total


class SplineBasis(SeparableBasis):
    """One level of cubic B-splines, centred on the points of `frame`. Few of them reach any one point."""

    def rows(self, points: np.ndarray, dtype: DTypeLike = np.float64) -> Any:
        from scipy import sparse

        n, reaching = len(points), 4**self.frame.dimension
        whole = np.int32 if max(n * reaching, self.frame.count) < 2**31 else np.int64
        # The points run along the last axis, which keeps numpy's inner loops long.
        values, columns = np.full((1, n), self.weight, dtype), np.zeros((1, n), whole)
        for (knots, splines), count in zip(self._reaching(points), self.frame.shape):
            values = np.concatenate(values[:, None] * splines.astype(dtype))
            columns = np.concatenate(columns[:, None] * count + knots.astype(whole))
        starts = np.arange(n + 1, dtype=whole) * reaching
        return sparse.csr_array((values.T.ravel(), columns.T.ravel(), starts), (n, self.frame.count))

    def variances(self, points: np.ndarray) -> np.ndarray:
        return self.weight**2 * np.prod([np.square(splines).sum(0) for _, splines in self._reaching(points)], axis=0)

    def _reaching(self, points: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Per axis, the four knots round each point and the values of their splines, both (4, n)."""
        for x, count in zip(self.frame.to_index(points).T, self.frame.shape):
            knots = np.floor(x) + np.arange(-1, 3)[:, None]
            kept = np.clip(knots, 0, count - 1)
            yield kept, cubic_bspline(x - knots) * (kept == knots)


def spline_basis(knots: Grid, sd: float) -> SplineBasis:
    """Cubic B-splines on these knots, whose displacements have a root-mean-square of `sd` along each axis."""
    factors = tuple(partial(_splines, count) for count in knots.shape)
    return SplineBasis(knots, factors, sd / SPLINE_VARIANCE ** (knots.dimension / 2), float(knots.spacing.min()))


def _splines(count: int, index: np.ndarray) -> np.ndarray:
    return cubic_bspline(index[:, None] - np.arange(count))


def _row_products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first[:, :, None] * second[:, None, :]).reshape(len(first), first.shape[1] * second.shape[1])


class LatticeOperator(BasisOperator):
    """The Kronecker product of one matrix per axis, acting alike on every world axis."""

    def __init__(self, matrices: Sequence[np.ndarray]) -> None:
        self.dimension = len(matrices)
        self.counts = tuple(matrix.shape[1] for matrix in matrices)
        self.shape = tuple(len(matrix) for matrix in matrices)
        self.full = matrices
        # Splines that miss the lattice, as most do when it is a slab, cost nothing.
        self.box = (slice(None), *map(reach, matrices))
        self.matrices = [matrix[:, own] for matrix, own in zip(matrices, self.box[1:])]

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

    def matrix(self) -> Any:
        from scipy import sparse

        return sparse.csr_array(reduce(sparse.kron, map(sparse.csr_array, [np.eye(self.dimension), *self.full])))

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
        self.basis, self.points, self.dtype, self.dimension = basis, points, dtype, basis.frame.dimension
        self.applied = False

    @cached_property
    def rows(self) -> Any:
        return self.basis.rows(self.points, self.dtype)

    @cached_property
    def _columns(self) -> Any:
        return self.rows.T

    @cached_property
    def _squares(self) -> Any:
        if isinstance(self.rows, np.ndarray):
            return self.rows**2
        return type(self.rows)((self.rows.data**2, self.rows.indices, self.rows.indptr), self.rows.shape)

    def apply(self, coefficients: np.ndarray) -> np.ndarray:
        own = coefficients.reshape(self.dimension, -1)
        if isinstance(self.basis, SplineBasis) and not self.applied and len(self.points) > own.size / 16:
            self.applied = True  # A single field, as for an export, is cheaper than the rows.
            spline = Spline(self.basis.frame, self.basis.weight * own.reshape(-1, *self.basis.frame.shape))
            return np.ascontiguousarray(spline.at(self.points).T, self.dtype)
        return _each(self.rows, own)

    def adjoint(self, displacements: np.ndarray) -> np.ndarray:
        return _each(self._columns, displacements).ravel()

    def covariance(self) -> np.ndarray:
        return np.multiply.outer(np.eye(self.dimension), self.basis.variances(self.points)).astype(self.dtype)

    def hessian_diagonal(self, precision: np.ndarray) -> np.ndarray:
        return _each(self._squares.T, np.einsum("iip->ip", precision)).ravel()

    def matrix(self) -> Any:
        if isinstance(self.rows, np.ndarray):
            return np.kron(np.eye(self.dimension), self.rows)
        from scipy import sparse

        return sparse.csr_array(sparse.block_diag([self.rows] * self.dimension))


def _each(matrix: Any, vectors: np.ndarray) -> np.ndarray:
    """The matrix times each row. scipy is faster with one vector at a time."""
    return vectors @ matrix.T if isinstance(matrix, np.ndarray) else np.array([matrix @ vector for vector in vectors])
