"""Bases that are plain tables of values: affine modes, examples and Newton functions."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from threading import Lock

import numpy as np
from numpy.typing import DTypeLike

from gpmm.geometry.bsplines import interpolation_matrix
from gpmm.geometry.grid import Grid
from gpmm.geometry.sampling import along_axes, reach
from gpmm.kernels.finite import FiniteKernel
from gpmm.models.bases.base import Basis, BasisOperator, Places, as_points, shape_of
from gpmm.models.bases.base import dense as dense
from gpmm.models.bases.interpolation import DENSITY, MIN_SAMPLES, InterpolatedOperator, coarser_lattice
from gpmm.models.memory import MEMORY, check_memory
from gpmm.parallel import chunks, parallel_map

MAX_SHARED_TABLE = 100_000_000
"""The most numbers in a table that a `TabulatedBasis` keeps."""

_CHUNK = 2**18
"""The numbers that are computed at once, so that they stay in the processor's cache."""
_FEW_FEATURES = 6
"""Up to so many features, as in affine and rigid modes, are cheaper to store than to interpolate."""
_TABLE_LOCK = Lock()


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
        if approximate and isinstance(places, Grid) and self.count > _FEW_FEATURES:
            coarse = coarser_lattice(places, self.scale)
            if coarse is not None:
                return InterpolatedOperator(FeatureOperator(self, coarse, dtype), coarse, places)
        return FeatureOperator(self, places, dtype)

    def field_at(self, points: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
        """The weighted sum of the features at points, without a table, in pieces (d, some points)."""
        return parallel_map(lambda rows: self.kernel.field(points[rows], weights), self.pieces(len(points)))

    def pieces(self, count: int) -> list[slice]:
        """Slices of `count` points, at each of which all features can be computed at once."""
        return chunks(count, max(_CHUNK // self.count, 256))


@dataclass(frozen=True, eq=False)
class TabulatedBasis(FeatureBasis):
    """Features that are costly to evaluate. One table over the whole box serves every resolution of a registration."""

    _tables: dict[bytes, FeatureOperator] = field(default_factory=dict, repr=False)
    """By the direction of their lattice's axes."""

    def at(self, places: Places, dtype: DTypeLike = np.float64, approximate: bool = False) -> BasisOperator:
        if not (approximate and isinstance(places, Grid)):
            return super().at(places, dtype, approximate)
        box = Grid.around(self.domain.pad(2).corners(), self.domain.spacing.min(), places.direction)
        spacing = box.extent / np.maximum(np.ceil(DENSITY * box.extent / self.scale), MIN_SAMPLES)
        lattice = Grid.around(box.corners(), spacing, places.direction)
        numbers = lattice.count * self.count * (1 if self.kernel.scalar else places.dimension)
        if numbers > MAX_SHARED_TABLE or not lattice.contains(places.corners(), margin=0).all():
            return super().at(places, dtype, approximate)
        with _TABLE_LOCK:
            key = (places.direction.round(6) + 0).tobytes()  # Adding 0 turns -0 into 0.
            table = self._tables.setdefault(key, FeatureOperator(self, lattice, np.float32)).table
        table = table.reshape(-1, *lattice.shape).astype(dtype, copy=False)
        axes = places.axes_in(lattice)
        assert axes is not None
        matrices = [interpolation_matrix(index, count) for index, count in zip(axes, lattice.shape)]
        rows = [reach(np.abs(matrix) > 1e-3) for matrix in matrices]
        nearby = lattice.crop(*rows)
        if places.count < nearby.count:
            return FeatureOperator(self, places, dtype, along_axes(table, matrices).reshape(self.count, -1))
        operator = FeatureOperator(self, nearby, dtype, table[:, *rows].reshape(self.count, -1))
        return InterpolatedOperator(operator, nearby, places)


class FeatureOperator(BasisOperator):
    """A table of features, made when it is first needed. A single `apply`, as for one picture, does without it."""

    def __init__(self, basis: FeatureBasis, places: Places, dtype: DTypeLike, table: np.ndarray | None = None) -> None:
        self.basis = basis
        self.places = places
        self.dtype = np.dtype(dtype)
        self.count, self.dimension = shape_of(places)
        self.scalar = basis.kernel.scalar
        self._table = table
        self._has_been_applied = False

    @property
    def table(self) -> np.ndarray:
        """One row for each feature: (m, n) if the kernel is scalar, otherwise (m, d * n)."""
        if self._table is None:
            shape = (self.basis.count, 1 if self.scalar else self.dimension, self.count)
            hint = "Use fewer points, or a model of lower rank, or Gaussian and B-spline kernels, which need no table."
            check_memory(np.prod(shape, dtype=float) * self.dtype.itemsize / 8, 2 * MEMORY, "The model's values", hint)
            self._table = self._tabulated(shape).reshape(self.basis.count, -1)
        return self._table

    def apply(self, coefficients: np.ndarray) -> np.ndarray:
        weights = coefficients.reshape(-1, self.basis.count) if self.scalar else coefficients
        if self._table is None and not self._has_been_applied and self.count:
            self._has_been_applied = True
            return self._field(self.basis.gain * weights)
        displacements = weights.astype(self.dtype, copy=False) @ self.table
        return displacements if self.scalar else displacements.reshape(self.dimension, -1)

    def adjoint(self, displacements: np.ndarray) -> np.ndarray:
        if self.scalar:
            return (self.table @ displacements.T).T.ravel()
        return self.table @ displacements.ravel()

    def covariance(self) -> np.ndarray:
        if self.scalar:
            variances = np.einsum("kp,kp->p", self.table, self.table)
            return np.multiply.outer(np.eye(self.dimension, dtype=self.dtype), variances)
        return np.einsum("kip,kjp->ijp", self._vectors, self._vectors)

    def hessian_diagonal(self, precision: np.ndarray) -> np.ndarray:
        pieces = chunks(len(self.table), max(_CHUNK // max(self.table.shape[1], 1), 1))
        if self.scalar:
            weights = np.einsum("iip->pi", precision)
            return np.concatenate([np.square(self.table[rows]) @ weights for rows in pieces]).T.ravel()
        total = np.zeros(len(self.table), self.dtype)
        for i, j in zip(*np.triu_indices(self.dimension)):
            copies = 1 if i == j else 2
            for rows in pieces:
                total[rows] += copies * ((self._vectors[rows, i] * self._vectors[rows, j]) @ precision[i, j])
        return total

    def matrix(self) -> np.ndarray:
        return np.kron(np.eye(self.dimension), self.table.T) if self.scalar else self.table.T.copy()

    @property
    def _vectors(self) -> np.ndarray:
        """A matrix-valued kernel's table as (m, d, n)."""
        return self.table.reshape(len(self.table), self.dimension, -1)

    def _field(self, weights: np.ndarray) -> np.ndarray:
        if isinstance(self.places, Grid):
            displacements = self.basis.kernel.field_on(self.places, weights)
            if displacements is not None:
                return displacements.astype(self.dtype, copy=False)
        return np.concatenate(self.basis.field_at(as_points(self.places), weights), axis=1, dtype=self.dtype)

    def _tabulated(self, shape: tuple[int, int, int]) -> np.ndarray:
        if isinstance(self.places, Grid):
            fields = self.basis.kernel.field_on(self.places)
            if fields is not None:
                return (self.basis.gain * fields).astype(self.dtype, copy=False)
        table, points = np.empty(shape, self.dtype), as_points(self.places)

        def fill(rows: slice) -> None:
            features = np.moveaxis(self.basis.kernel.features(points[rows]), -1, 0).reshape(*shape[:2], -1)
            # Tiny values would be subnormal in float32, and slow.
            table[..., rows] = np.where(np.abs(features) > 1e-15, self.basis.gain * features, 0)

        parallel_map(fill, self.basis.pieces(self.count))
        return table
