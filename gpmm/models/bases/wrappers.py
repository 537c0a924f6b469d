"""Bases that apply one linear map to every function of another basis, which keeps its structure and so its speed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from gpmm.geometry.grid import Grid
from gpmm.kernels import Kernel, Region, Symmetric, Warped
from gpmm.models.bases.base import Basis, BasisOperator, Matrix, Places, as_points
from gpmm.models.bases.interpolation import OBLIQUE_SCALE, InterpolatedOperator, coarser_lattice

Selection = tuple[slice | np.ndarray, ...]
"""An index into an array of places: a box of a lattice, or some rows of points."""


@dataclass(frozen=True, eq=False)
class WrappedBasis(Basis):
    """A linear map of the fields of `inner`, with the same coefficients."""

    inner: Basis

    @property
    def rank(self) -> int:
        return self.inner.rank

    @property
    def scale(self) -> float:
        return self.inner.scale

    def has_same_map(self, other: Basis) -> bool:
        """Whether the other basis is known to apply the same map, so that both can share one evaluation."""
        return False


@dataclass(frozen=True, eq=False)
class WeightedBasis(WrappedBasis):
    """`w(x) u(x)`, with the weights of a region."""

    region: Region

    @property
    def scale(self) -> float:
        return min(self.inner.scale, self.region.scale)

    def has_same_map(self, other: Basis) -> bool:
        return isinstance(other, WeightedBasis) and other.region is self.region

    def at(self, places: Places, dtype: DTypeLike = np.float64, approximate: bool = False) -> BasisOperator:
        """The inner basis is evaluated only where the weight is not zero: at those points, or in their box."""
        used: Selection
        if isinstance(places, Grid):
            weights = self.region.on(places)
            used = box = _nonzero_box(weights)
            inner = self.inner.at(places.crop(*box), dtype, approximate)
        else:
            weights = self.region(places)
            used = (_nonzero_rows(weights),)
            inner = self.inner.at(places[used], dtype, approximate)
        return WeightedOperator(inner, weights[used].astype(dtype), weights.shape, used)


@dataclass(frozen=True, eq=False)
class WeightedOperator(BasisOperator):
    """An operator at the `used` part of an array of places of this `shape`, times the `weights` there."""

    inner: BasisOperator
    weights: np.ndarray
    shape: tuple[int, ...]
    used: Selection

    def apply(self, coefficients: np.ndarray) -> np.ndarray:
        return self._scatter(self.inner.apply(coefficients), self.weights)

    def adjoint(self, displacements: np.ndarray) -> np.ndarray:
        return self.inner.adjoint(self._gather(displacements, self.weights))

    def covariance(self) -> np.ndarray:
        return self._scatter(self.inner.covariance(), self.weights**2)

    def hessian_diagonal(self, precision: np.ndarray) -> np.ndarray:
        return self.inner.hessian_diagonal(self._gather(precision, self.weights**2))

    def matrix(self) -> Matrix:
        from scipy import sparse

        inner = self.inner.matrix()
        count = int(np.prod(self.shape))
        rows = np.arange(count).reshape(self.shape)[self.used].ravel()
        scatter = sparse.csr_array((self.weights.ravel(), (rows, np.arange(len(rows)))), (count, len(rows)))
        dimension = inner.shape[0] // len(rows)
        return sparse.csr_array(sparse.block_diag([scatter] * dimension)) @ inner

    def _scatter(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        values *= weights.ravel()
        if weights.shape == self.shape:
            return values
        leading = values.shape[:-1]
        everywhere = np.zeros((*leading, *self.shape), values.dtype)
        everywhere[..., *self.used] = values.reshape(*leading, *weights.shape)
        return everywhere.reshape(*leading, -1)

    def _gather(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        leading = values.shape[:-1]
        return (values.reshape(*leading, *self.shape)[..., *self.used] * weights).reshape(*leading, -1)


@dataclass(frozen=True, eq=False)
class TransformedBasis(WrappedBasis):
    """`M u(x)`, for the d x d matrix `output`."""

    output: np.ndarray

    def has_same_map(self, other: Basis) -> bool:
        return isinstance(other, TransformedBasis) and np.array_equal(other.output, self.output)

    def at(self, places: Places, dtype: DTypeLike = np.float64, approximate: bool = False) -> BasisOperator:
        return TransformedOperator(self.inner.at(places, dtype, approximate), self.output.astype(dtype))


@dataclass(frozen=True, eq=False)
class TransformedOperator(BasisOperator):
    """An operator whose displacements are multiplied by the matrix `output`."""

    inner: BasisOperator
    output: np.ndarray

    def apply(self, coefficients: np.ndarray) -> np.ndarray:
        return self.output @ self.inner.apply(coefficients)

    def adjoint(self, displacements: np.ndarray) -> np.ndarray:
        return self.inner.adjoint(self.output.T @ displacements)

    def covariance(self) -> np.ndarray:
        return _congruent(self.output, self.inner.covariance())

    def hessian_diagonal(self, precision: np.ndarray) -> np.ndarray:
        return self.inner.hessian_diagonal(_congruent(self.output.T, precision))

    def matrix(self) -> Matrix:
        from scipy import sparse

        inner = self.inner.matrix()
        count = inner.shape[0] // len(self.output)
        return sparse.csr_array(sparse.kron(self.output, sparse.eye_array(count))) @ inner


@dataclass(frozen=True, eq=False)
class WarpedBasis(WrappedBasis):
    """`u(f(x))`, for the mapping of the kernel `rule`."""

    rule: Warped

    @property
    def scale(self) -> float:
        return min(self.rule.scale, self.inner.scale / self.rule.stretch)

    def at(self, places: Places, dtype: DTypeLike = np.float64, approximate: bool = False) -> BasisOperator:
        if isinstance(places, Grid) and not callable(self.rule.mapping):
            linear, _ = self.rule.affine(places.dimension)
            moved = _moved_lattice(places, self.rule.move, linear)
            if moved.spacing.all() and moved.axes_in(places):
                return self.inner.at(moved, dtype, approximate)
        if approximate and isinstance(places, Grid):
            coarse = coarser_lattice(places, OBLIQUE_SCALE * self.scale)
            if coarse is not None:
                return InterpolatedOperator(self.at(coarse.points(), dtype), coarse, places)
        return self.inner.at(self.rule.move(as_points(places)), dtype, approximate)


@dataclass(frozen=True, eq=False)
class MirroredBasis(WrappedBasis):
    """`u(x) + M u(mirror(x))`, for the plane of the kernel `rule`, which is also its covariance."""

    rule: Symmetric

    def has_same_map(self, other: Basis) -> bool:
        if not isinstance(other, MirroredBasis):
            return False
        return np.array_equal(other.rule.point, self.rule.point) and np.array_equal(other.rule.normal, self.rule.normal)

    def at(self, places: Places, dtype: DTypeLike = np.float64, approximate: bool = False) -> BasisOperator:
        reflection = self.rule.reflection
        mirrored: Places
        if isinstance(places, Grid):
            mirrored = _moved_lattice(places, self.rule.move, reflection)
            is_oblique = mirrored.axes_in(places) is None
            coarse = coarser_lattice(places, OBLIQUE_SCALE * self.scale) if approximate and is_oblique else None
            if coarse is not None:  # Both halves are interpolated as one.
                return InterpolatedOperator(self.at(coarse, dtype, approximate), coarse, places)
        else:
            mirrored = self.rule.move(places)
        image = TransformedOperator(self.inner.at(mirrored, dtype, approximate), reflection.astype(dtype))
        return MirroredOperator(self.inner.at(places, dtype, approximate), image, self.rule, places)


@dataclass(frozen=True, eq=False)
class MirroredOperator(BasisOperator):
    """The sum of an operator and its mirror image, which has the covariance `kernel`."""

    direct: BasisOperator
    image: TransformedOperator
    kernel: Kernel
    places: Places

    def apply(self, coefficients: np.ndarray) -> np.ndarray:
        total = self.direct.apply(coefficients)
        total += self.image.apply(coefficients)
        return total

    def adjoint(self, displacements: np.ndarray) -> np.ndarray:
        return self.direct.adjoint(displacements) + self.image.adjoint(displacements)

    def covariance(self) -> np.ndarray:
        return self.kernel.diagonal(as_points(self.places)).transpose(1, 2, 0).astype(self.image.output.dtype)

    def hessian_diagonal(self, precision: np.ndarray) -> np.ndarray:
        """This leaves out the overlap of a function with its own mirror image, and is at least half the truth."""
        return self.direct.hessian_diagonal(precision) + self.image.hessian_diagonal(precision)

    def matrix(self) -> Matrix:
        return self.direct.matrix() + self.image.matrix()


def _moved_lattice(grid: Grid, move: Callable[[np.ndarray], np.ndarray], linear: np.ndarray) -> Grid:
    """A lattice under an affine map with this linear part."""
    return Grid(grid.shape, move(grid.origin), linear @ grid.steps)


def _nonzero_box(weights: np.ndarray) -> tuple[slice, ...]:
    """The smallest box that holds every weight that is not zero, and at least one weight."""
    box = []
    for axis in range(weights.ndim):
        others = tuple(other for other in range(weights.ndim) if other != axis)
        used = np.flatnonzero(weights.any(others))
        box.append(slice(used[0], used[-1] + 1) if len(used) else slice(1))
    return tuple(box)


def _nonzero_rows(weights: np.ndarray) -> slice | np.ndarray:
    """The rows whose weight is not zero, and at least one row."""
    if weights.all():
        return slice(None)
    return np.flatnonzero(weights) if weights.any() else slice(1)


def _congruent(matrix: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    """`M C M'` for each of the blocks (d, d, n)."""
    return (np.kron(matrix, matrix) @ blocks.reshape(matrix.size, -1)).reshape(blocks.shape)
