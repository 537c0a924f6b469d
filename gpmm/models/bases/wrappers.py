"""Thin bases round another one, which keep its structure and so its speed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpmm.geometry.grid import Grid
from gpmm.kernels.base import Kernel
from gpmm.kernels.geometric import Symmetric, Warped
from gpmm.kernels.regions import Region
from gpmm.models.bases.base import Basis, BasisOperator, Places, as_points
from gpmm.models.bases.interpolation import ROUGHER, InterpolatedOperator, coarser


@dataclass(frozen=True, eq=False)
class _Wrapper(Basis):
    inner: Basis

    @property
    def rank(self) -> int:
        return self.inner.rank

    @property
    def scale(self) -> float:
        return self.inner.scale


@dataclass(frozen=True, eq=False)
class WeightedBasis(_Wrapper):
    region: Region

    @property
    def scale(self) -> float:
        return min(self.inner.scale, self.region.scale)

    def at(self, places: Places, dtype: DTypeLike = np.float64, approximate: bool = False) -> BasisOperator:
        """The inner basis is evaluated only where the weight is not zero: at those points, or in their box."""
        used: tuple[Any, ...]
        if isinstance(places, Grid):
            weights, axes = self.region.on(places), set(range(places.dimension))
            ends = [np.flatnonzero(weights.any(tuple(axes - {axis}))) for axis in sorted(axes)]
            used = tuple(slice(end[0], end[-1] + 1) if len(end) else slice(1) for end in ends)
            inner = self.inner.at(places.crop(*used), dtype)
        else:
            weights = self.region(places)
            used = (slice(None) if weights.all() else np.flatnonzero(weights) if weights.any() else slice(1),)
            inner = self.inner.at(places[used], dtype)
        return WeightedOperator(inner, weights[used].astype(dtype), weights.shape, used)


@dataclass(frozen=True, eq=False)
class WeightedOperator(BasisOperator):
    inner: BasisOperator
    weights: np.ndarray
    shape: tuple[int, ...]
    used: tuple[Any, ...]

    def apply(self, coefficients: np.ndarray) -> np.ndarray:
        return self._scatter(self.inner.apply(coefficients), self.weights)

    def adjoint(self, displacements: np.ndarray) -> np.ndarray:
        return self.inner.adjoint(self._gather(displacements, self.weights))

    def covariance(self) -> np.ndarray:
        return self._scatter(self.inner.covariance(), self.weights**2)

    def hessian_diagonal(self, precision: np.ndarray) -> np.ndarray:
        return self.inner.hessian_diagonal(self._gather(precision, self.weights**2))

    def matrix(self) -> Any:
        from scipy import sparse

        inner, count = self.inner.matrix(), int(np.prod(self.shape))
        rows = np.arange(count).reshape(self.shape)[self.used].ravel()
        spread = sparse.csr_array((self.weights.ravel(), (rows, np.arange(len(rows)))), (count, len(rows)))
        return sparse.csr_array(sparse.block_diag([spread] * (inner.shape[0] // len(rows)))) @ inner

    def _scatter(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        values *= weights.ravel()
        if weights.shape == self.shape:
            return values
        lead = values.shape[:-1]
        full = np.zeros((*lead, *self.shape), values.dtype)
        full[..., *self.used] = values.reshape(*lead, *weights.shape)
        return full.reshape(*lead, -1)

    def _gather(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        lead = values.shape[:-1]
        return (values.reshape(*lead, *self.shape)[..., *self.used] * weights).reshape(*lead, -1)


@dataclass(frozen=True, eq=False)
class TransformedBasis(_Wrapper):
    output: np.ndarray

    def at(self, places: Places, dtype: DTypeLike = np.float64, approximate: bool = False) -> BasisOperator:
        return TransformedOperator(self.inner.at(places, dtype), self.output.astype(dtype))


@dataclass(frozen=True, eq=False)
class TransformedOperator(BasisOperator):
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

    def matrix(self) -> Any:
        from scipy import sparse

        inner = self.inner.matrix()
        return sparse.csr_array(sparse.kron(self.output, sparse.eye_array(inner.shape[0] // len(self.output)))) @ inner


@dataclass(frozen=True, eq=False)
class WarpedBasis(_Wrapper):
    rule: Warped

    @property
    def scale(self) -> float:
        return min(self.rule.scale, self.inner.scale / self.rule.stretch)

    def at(self, places: Places, dtype: DTypeLike = np.float64, approximate: bool = False) -> BasisOperator:
        linear = None if callable(self.rule.mapping) else self.rule.affine(_dimension(places))[0]
        return _moved(self.inner, self.rule.move, linear, places, dtype, self.scale)


@dataclass(frozen=True, eq=False)
class MirroredBasis(_Wrapper):
    """`u(x) + M u(mirror(x))`, for the plane of `rule`, which is also its covariance."""

    rule: Symmetric

    def at(self, places: Places, dtype: DTypeLike = np.float64, approximate: bool = False) -> BasisOperator:
        flip, coarse = self.rule.reflection, coarser(places, dtype, ROUGHER * self.scale)
        if coarse is not None and Grid(coarse.shape, coarse.origin, flip @ coarse.steps).axes_in(coarse) is None:
            return InterpolatedOperator(self.at(coarse, dtype), coarse, places)  # Both halves are carried up as one.
        image = _moved(self.inner, self.rule.move, flip, places, dtype, self.scale)
        return MirroredOperator(
            self.inner.at(places, dtype), TransformedOperator(image, flip.astype(dtype)), self.rule, places
        )


@dataclass(frozen=True, eq=False)
class MirroredOperator(BasisOperator):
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

    def matrix(self) -> Any:
        return self.direct.matrix() + self.image.matrix()


def _moved(
    basis: Basis,
    move: Callable[[np.ndarray], np.ndarray],
    linear: np.ndarray | None,
    places: Places,
    dtype: DTypeLike,
    scale: float,
) -> BasisOperator:
    """The basis at the moved places. A lattice stays one if it keeps its axes, and is otherwise thinned if allowed."""
    if isinstance(places, Grid) and linear is not None:
        moved = Grid(places.shape, move(places.origin), linear @ places.steps)
        if moved.spacing.all() and moved.axes_in(places) is not None:
            return basis.at(moved, dtype)
    if (coarse := coarser(places, dtype, ROUGHER * scale)) is not None:
        return InterpolatedOperator(basis.at(move(coarse.points()), dtype), coarse, places)
    return basis.at(move(as_points(places)), dtype)


def _dimension(places: Places) -> int:
    return places.dimension if isinstance(places, Grid) else places.shape[1]


def _congruent(matrix: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    return (np.kron(matrix, matrix) @ blocks.reshape(matrix.size, -1)).reshape(blocks.shape)
