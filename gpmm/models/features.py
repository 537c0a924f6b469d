"""Bases that are plain tables of values: affine modes, examples and Newton functions."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpmm.geometry.grid import Grid
from gpmm.geometry.sampling import along_axes, cubic_bspline, linear_weights
from gpmm.kernels.base import FiniteKernel
from gpmm.models.basis import Basis, Design, Places, as_points
from gpmm.models.memory import MEMORY, check_memory
from gpmm.parallel import chunks, parallel_map
from gpmm.transforms.spline import Spline


@dataclass(frozen=True, eq=False)
class FeatureBasis(Basis):
    """The features of a kernel, times `gain`. Coefficients are (d, m) if the kernel is scalar, otherwise (m,)."""

    kernel: FiniteKernel
    domain: Grid
    gain: float = 1.0

    @cached_property
    def count(self) -> int:
        """The number of features."""
        return self.kernel.features(self.domain.origin[None]).shape[-1]

    @property
    def rank(self) -> int:
        return self.count * (self.domain.dimension if self.kernel.scalar else 1)

    @property
    def scale(self) -> float:
        return min(self.kernel.scale, float(np.linalg.norm(self.domain.extent + self.domain.spacing)))

    def at(self, places: Places, dtype: DTypeLike = np.float64) -> Design:
        # Affine modes are cheaper to store than to interpolate.
        coarse = coarser(places, dtype, self.scale) if self.count > 6 else None
        design = FeatureDesign(self, as_points(places if coarse is None else coarse), np.dtype(dtype))
        return design if coarse is None else InterpolatedDesign(design, coarse, places)


class FeatureDesign(Design):
    """The table is made when it is first needed. A single `apply`, as for one picture, does without it."""

    def __init__(self, basis: FeatureBasis, points: np.ndarray, dtype: np.dtype, table: Any = None) -> None:
        self.basis, self.points, self.dtype, self._table = basis, points, dtype, table
        self.dimension, self.scalar, self.applied = points.shape[1], basis.kernel.scalar, False
        self.pieces = chunks(len(points), max(2**18 // basis.count, 256))

    @property
    def table(self) -> np.ndarray:
        """One row for each feature: (m, n) if the kernel is scalar, otherwise (m, d * n)."""
        if self._table is None:
            shape = (self.basis.count, *(() if self.scalar else (self.dimension,)), len(self.points))
            cure = "Use fewer points, or a model of lower rank, or Gaussian and B-spline kernels, which need no table."
            check_memory(np.prod(shape, dtype=float) * self.dtype.itemsize / 8, 2 * MEMORY, "The model's values", cure)
            table = np.empty(shape, self.dtype)

            def fill(own: slice) -> None:
                features = np.moveaxis(self.basis.kernel.features(self.points[own]), -1, 0)
                # Tiny values would be subnormal in float32, and slow.
                table[..., own] = np.where(np.abs(features) > 1e-15, self.basis.gain * features, 0)

            parallel_map(fill, self.pieces)
            self._table = table.reshape(len(table), -1)
        return self._table

    def apply(self, coefficients: np.ndarray) -> np.ndarray:
        own = coefficients.reshape(self.dimension, -1) if self.scalar else coefficients
        if self._table is None and not self.applied and self.pieces:
            self.applied, own = True, self.basis.gain * own
            fields = parallel_map(lambda piece: self.basis.kernel.field(self.points[piece], own), self.pieces)
            return np.concatenate(fields, axis=1, dtype=self.dtype)
        return (own.astype(self.dtype, copy=False) @ self.table).reshape(self.dimension, -1)

    def adjoint(self, displacements: np.ndarray) -> np.ndarray:
        if self.scalar:
            return (self.table @ displacements.T).T.ravel()
        return self.table @ displacements.ravel()

    def covariance(self) -> np.ndarray:
        if self.scalar:
            return np.multiply.outer(np.eye(self.dimension, dtype=self.dtype), np.einsum("kp,kp->p", *[self.table] * 2))
        return np.einsum("kip,kjp->ijp", *[self._vectors] * 2)

    def information(self, precision: np.ndarray) -> np.ndarray:
        weights = np.einsum("iip->ip", precision)
        rows = chunks(len(self.table), max(2**18 // max(self.table.shape[1], 1), 1))
        if self.scalar:
            return np.concatenate([np.square(self.table[own]) @ weights.T for own in rows]).T.ravel()
        total = np.zeros(len(self.table), self.dtype)
        for i, j in zip(*np.triu_indices(self.dimension)):
            for own in rows:
                total[own] += (1 + (i != j)) * ((self._vectors[own, i] * self._vectors[own, j]) @ precision[i, j])
        return total

    def matrix(self) -> np.ndarray:
        return np.kron(np.eye(self.dimension), self.table.T) if self.scalar else self.table.T.copy()

    @property
    def _vectors(self) -> np.ndarray:
        return self.table.reshape(len(self.table), self.dimension, -1)


def coarser(places: Places, dtype: DTypeLike, scale: float) -> Grid | None:
    """A much smaller lattice from which to interpolate fields of this scale, if float32 says that speed matters."""
    if not isinstance(places, Grid) or np.dtype(dtype) != np.float32:
        return None
    counts = np.minimum(np.maximum(np.ceil(1.5 * places.extent / scale) + 1, 6), places.shape)
    steps = places.steps * np.maximum(np.array(places.shape) - 1, 1) / np.maximum(counts - 1, 1)
    coarse = Grid(tuple(int(n) for n in counts), places.origin, steps)
    return coarse if 2 * coarse.count < places.count else None


def spline_coefficients(samples: np.ndarray) -> np.ndarray:
    """Of the cubic splines through each column of evenly spaced samples. They have one more knot at each end."""
    return Spline.through(samples.T, Grid((len(samples),), np.zeros(1), np.eye(1))).coefficients.T


class InterpolatedDesign(Design):
    """A design on a coarse lattice, carried to a finer parallel one. It is good to about 1% of the displacement."""

    def __init__(self, inner: Design, coarse: Grid, fine: Any) -> None:
        self.inner, self.coarse, self.fine = inner, coarse, fine
        axes = list(zip(fine.axes_in(coarse), coarse.shape))
        matrices = [cubic_bspline(x[:, None] - np.arange(-1, n + 1)) @ spline_coefficients(np.eye(n)) for x, n in axes]
        self.up = [np.where(np.abs(matrix) > 1e-7, matrix, 0).astype(np.float32) for matrix in matrices]
        # Linear weights are never negative, so variances and precisions stay positive.
        self.linear = [linear_weights(x, n) for x, n in axes]

    def apply(self, coefficients: np.ndarray) -> np.ndarray:
        return _carry(self.inner.apply(coefficients), self.coarse, self.up)

    def adjoint(self, displacements: np.ndarray) -> np.ndarray:
        return self.inner.adjoint(_carry(displacements, self.fine, [matrix.T for matrix in self.up]))

    def covariance(self) -> np.ndarray:
        return _carry(self.inner.covariance(), self.coarse, self.linear)

    def information(self, precision: np.ndarray) -> np.ndarray:
        return self.inner.information(_carry(precision, self.fine, [matrix.T for matrix in self.linear]))

    def matrix(self) -> np.ndarray:
        columns = dense(self.inner.matrix()).T
        return (
            _carry(columns.reshape(len(columns), -1, self.coarse.count), self.coarse, self.up)
            .reshape(len(columns), -1)
            .T
        )


def dense(matrix: Any) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def _carry(values: np.ndarray, grid: Grid, matrices: list[np.ndarray]) -> np.ndarray:
    return along_axes(values.reshape(-1, *grid.shape), matrices).reshape(*values.shape[:-1], -1)
