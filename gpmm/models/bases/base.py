"""The operator `B` of a model `u(x) = mean(x) + B(x) a`, with `a ~ N(0, I)`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from gpmm.geometry.grid import Grid
from gpmm.kernels.base import Places as Places
from gpmm.kernels.base import as_points as as_points

if TYPE_CHECKING:
    from scipy.sparse import csr_array

SparseMatrix: TypeAlias = "csr_array"
Matrix: TypeAlias = "np.ndarray | csr_array"


class BasisOperator(ABC):
    """A basis evaluated at n places. Displacements are (d, n), along the world axes; methods return new arrays."""

    @abstractmethod
    def apply(self, coefficients: np.ndarray) -> np.ndarray:
        """`B a`."""

    @abstractmethod
    def adjoint(self, displacements: np.ndarray) -> np.ndarray:
        """`B' u`."""

    @abstractmethod
    def covariance(self) -> np.ndarray:
        """The diagonal blocks of `B B'`, as (d, d, n)."""

    @abstractmethod
    def hessian_diagonal(self, precision: np.ndarray) -> np.ndarray:
        """The diagonal of `B' W B`, for the blocks of `W` given as (d, d, n)."""

    @abstractmethod
    def matrix(self) -> Matrix:
        """`B` itself, (d * n, rank) with row `i * n + p` for axis i at place p."""


class Basis(ABC):
    """Finitely many vector fields, which can be evaluated anywhere."""

    @property
    @abstractmethod
    def rank(self) -> int:
        """The number of coefficients."""

    @property
    @abstractmethod
    def scale(self) -> float:
        """The size of the finest detail, in millimetres: cubic splines with knots this far apart can follow it."""

    @abstractmethod
    def at(self, places: Places, dtype: DTypeLike = np.float64, approximate: bool = False) -> BasisOperator:
        """Prepare for repeated use at these places, computing in `dtype`.

        With `approximate`, smooth fields may be interpolated from a coarser lattice, to about 1% of their size, and
        the Hessian's diagonal may be an estimate. `adjoint` stays the exact transpose of `apply`.
        """


@dataclass(frozen=True, eq=False)
class SumBasis(Basis):
    """Bases side by side, so that every coefficient belongs to one term."""

    terms: tuple[Basis, ...]

    @property
    def rank(self) -> int:
        return sum(term.rank for term in self.terms)

    @property
    def scale(self) -> float:
        return min(term.scale for term in self.terms)

    @cached_property
    def slices(self) -> list[slice]:
        """Where each term's coefficients are."""
        ends = accumulate((term.rank for term in self.terms), initial=0)
        return [slice(start, stop) for start, stop in pairwise(ends)]

    def at(self, places: Places, dtype: DTypeLike = np.float64, approximate: bool = False) -> BasisOperator:
        return SumOperator([term.at(places, dtype, approximate) for term in self.terms], self.slices)


@dataclass(eq=False)
class SumOperator(BasisOperator):
    """Operators side by side, each with its slice of the coefficients."""

    terms: Sequence[BasisOperator]
    slices: Sequence[slice]

    def apply(self, coefficients: np.ndarray) -> np.ndarray:
        total = self.terms[0].apply(coefficients[self.slices[0]])
        for term, rows in zip(self.terms[1:], self.slices[1:]):
            total += term.apply(coefficients[rows])
        return total

    def adjoint(self, displacements: np.ndarray) -> np.ndarray:
        return np.concatenate([term.adjoint(displacements) for term in self.terms])

    def covariance(self) -> np.ndarray:
        return sum((term.covariance() for term in self.terms[1:]), self.terms[0].covariance())

    def hessian_diagonal(self, precision: np.ndarray) -> np.ndarray:
        return np.concatenate([term.hessian_diagonal(precision) for term in self.terms])

    def matrix(self) -> Matrix:
        from scipy import sparse

        parts = [term.matrix() for term in self.terms]
        if any(map(sparse.issparse, parts)):
            return sparse.hstack([sparse.csr_array(part) for part in parts], format="csr")
        return np.hstack(parts)


def dense(matrix: Matrix) -> np.ndarray:
    """A numpy array as it is, or a scipy sparse array as a numpy array."""
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def shape_of(places: Places) -> tuple[int, int]:
    """The number of places and their dimension."""
    return (places.count, places.dimension) if isinstance(places, Grid) else places.shape


def unit_precision(count: int, dimension: int) -> np.ndarray:
    """The identity at each of `count` places, (d, d, n). With it, the Hessian's diagonal is each column's square."""
    return np.broadcast_to(np.eye(dimension)[..., None], (dimension, dimension, count))
