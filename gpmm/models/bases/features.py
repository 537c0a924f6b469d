"""Bases that are plain tables of values: affine modes, examples and Newton functions."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpmm.geometry.grid import Grid
from gpmm.kernels.base import FiniteKernel
from gpmm.models.bases.base import Basis, BasisOperator, Places, as_points
from gpmm.models.bases.interpolation import InterpolatedOperator, coarser
from gpmm.models.memory import MEMORY, check_memory
from gpmm.parallel import chunks, parallel_map


@dataclass(frozen=True, eq=False)
class FeatureBasis(Basis):
    """The features of a kernel, times `gain`. Coefficients are (d, m) if the kernel is scalar, otherwise (m,)."""

    kernel: FiniteKernel
    domain: Grid
    gain: float = 1.0

    @cached_property
    def count(self) -> int:
        """The number of features."""
        return self.kernel.feature_count(self.domain.dimension)

    @property
    def rank(self) -> int:
        return self.count * (self.domain.dimension if self.kernel.scalar else 1)

    @property
    def scale(self) -> float:
        return min(self.kernel.scale, float(np.linalg.norm(self.domain.extent + self.domain.spacing)))

    def at(self, places: Places, dtype: DTypeLike = np.float64, approximate: bool = False) -> BasisOperator:
        # Affine modes are cheaper to store than to interpolate.
        coarse = coarser(places, dtype, self.scale) if self.count > 6 else None
        operator = FeatureOperator(self, places if coarse is None else coarse, np.dtype(dtype))
        return operator if coarse is None else InterpolatedOperator(operator, coarse, places)


class FeatureOperator(BasisOperator):
    """The table is made when it is first needed. A single `apply`, as for one picture, does without it."""

    def __init__(self, basis: FeatureBasis, places: Places, dtype: np.dtype, table: Any = None) -> None:
        self.basis, self.places, self.dtype, self._table = basis, places, dtype, table
        self.dimension, self.scalar, self.applied = basis.domain.dimension, basis.kernel.scalar, False
        self.count = places.count if isinstance(places, Grid) else len(places)
        self.pieces = chunks(self.count, max(2**18 // basis.count, 256))

    @cached_property
    def points(self) -> np.ndarray:
        return as_points(self.places)

    @property
    def table(self) -> np.ndarray:
        """One row for each feature: (m, n) if the kernel is scalar, otherwise (m, d * n)."""
        if self._table is None:
            shape = (self.basis.count, *(() if self.scalar else (self.dimension,)), self.count)
            cure = "Use fewer points, or a model of lower rank, or Gaussian and B-spline kernels, which need no table."
            check_memory(np.prod(shape, dtype=float) * self.dtype.itemsize / 8, 2 * MEMORY, "The model's values", cure)
            self._table = self._tabulated(shape).reshape(self.basis.count, -1)
        return self._table

    def _tabulated(self, shape: tuple[int, ...]) -> np.ndarray:
        if (fields := self._on_lattice()) is not None:
            return (self.basis.gain * fields).astype(self.dtype, copy=False)
        table, points = np.empty(shape, self.dtype), self.points

        def fill(own: slice) -> None:
            features = np.moveaxis(self.basis.kernel.features(points[own]), -1, 0)
            # Tiny values would be subnormal in float32, and slow.
            table[..., own] = np.where(np.abs(features) > 1e-15, self.basis.gain * features, 0)

        parallel_map(fill, self.pieces)
        return table

    def _on_lattice(self, coefficients: np.ndarray | None = None) -> np.ndarray | None:
        return self.basis.kernel.field_on(self.places, coefficients) if isinstance(self.places, Grid) else None

    def apply(self, coefficients: np.ndarray) -> np.ndarray:
        own = coefficients.reshape(self.dimension, -1) if self.scalar else coefficients
        if self._table is None and not self.applied and self.pieces:
            self.applied, own = True, self.basis.gain * own
            if (field := self._on_lattice(own)) is not None:
                return field.astype(self.dtype, copy=False)
            points = self.points
            fields = parallel_map(lambda piece: self.basis.kernel.field(points[piece], own), self.pieces)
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

    def hessian_diagonal(self, precision: np.ndarray) -> np.ndarray:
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


def dense(matrix: Any) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
