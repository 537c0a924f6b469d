"""The covariance of a random displacement field."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from gpmm.geometry.grid import Grid
from gpmm.kernels.node import Node, node
from gpmm.kernels.regions import as_region
from gpmm.parallel import chunks

Places = Grid | np.ndarray
"""A lattice, or points as (n, d)."""


def as_points(places: Places) -> np.ndarray:
    return places.points() if isinstance(places, Grid) else places


@node
class Kernel(Node, ABC):
    """`k(x, y)`, the d x d covariance of the displacements at two points, in square millimetres."""

    tunable: ClassVar[tuple[str, ...]] = ()
    """The positive fields that `tune` may change."""

    __array_ufunc__ = None  # So that a numpy number times a kernel reaches __rmul__.

    @abstractmethod
    def between(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """`k` for matching points, both (n, d), or for all pairs, (n, 1, d) and (1, m, d).

        The result is (n,) or (n, m) if the kernel is scalar, and otherwise has two more axes of length d in front.
        """

    @property
    @abstractmethod
    def scale(self) -> float:
        """The size of the finest detail, in millimetres: cubic splines with knots this far apart can follow it."""

    @property
    def scalar(self) -> bool:
        """Whether this is one number times the identity."""
        return True

    @property
    def label(self) -> str:
        """A short name for tables."""
        return type(self).__name__.lower()

    def terms(self) -> tuple[Kernel, ...]:
        """Kernels that add up to this covariance, with every sum opened."""
        return (self,)

    def mean(self, places: Places) -> np.ndarray | None:
        """The mean displacement (n, d), or None for zero. Only examples bring one."""
        return None

    def placed(self, domain: Grid) -> Kernel:
        """This node with any frame or centre that was left open taken from the domain."""
        return self

    def __call__(self, x: ArrayLike, y: ArrayLike) -> np.ndarray:
        """The covariances of all pairs, (n, m, d, d)."""
        x, y = np.atleast_2d(np.asarray(x, float), np.asarray(y, float))
        return self.blocks(x[:, None], y[None]).transpose(2, 3, 0, 1)

    def diagonal(self, points: ArrayLike) -> np.ndarray:
        """The covariance at each point, (n, d, d)."""
        x = np.atleast_2d(np.asarray(points, float))
        result = np.empty((*x.shape, x.shape[1]))
        for own in chunks(len(x), 8192):
            result[own] = self.blocks(x[own], x[own]).transpose(2, 0, 1)
        return result

    def matrix(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The covariances of all pairs as (d * n, d * m), with row `i * n + p` for axis i at point p."""
        return self.blocks(x[:, None], y[None]).transpose(0, 2, 1, 3).reshape(x.size, y.size)

    def blocks(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """As `between`, always with the two matrix axes."""
        values = self.between(x, y)
        return np.multiply.outer(np.eye(x.shape[-1]), values) if self.scalar else values

    def __add__(self, other: Kernel) -> Kernel:
        if not isinstance(other, Kernel):
            return NotImplemented
        parts = [kernel.parts if isinstance(kernel, rules.Sum) else (kernel,) for kernel in (self, other)]
        return rules.Sum(parts[0] + parts[1])

    def __radd__(self, other: Any) -> Kernel:
        return self if isinstance(other, int) and other == 0 else NotImplemented  # For the built-in sum.

    def __mul__(self, other: Kernel | float) -> Kernel:
        if isinstance(other, Kernel):
            return rules.Product(self, other)
        return rules.Scaled(self, float(other)) if isinstance(other, Real) else NotImplemented

    __rmul__ = __mul__

    def within(self, region: Any) -> Kernel:
        """Act only in a region: a `Region`, a segment, label map or mesh, a weight image, or a function of points."""
        return rules.Weighted(self, as_region(region))

    def outside(self, region: Any) -> Kernel:
        """Act everywhere but in a region."""
        return rules.Weighted(self, ~as_region(region))

    def transformed(self, matrix: ArrayLike) -> Kernel:
        """Multiply every displacement by a d x d matrix."""
        return geometric.Transformed(self, np.asarray(matrix))

    def along(self, axes: ArrayLike, factors: ArrayLike) -> Kernel:
        """Multiply the standard deviation along one direction, or along each of several orthogonal ones (rows)."""
        return geometric.Transformed(self, geometric.stretch(axes, factors))

    def warped(self, mapping: ArrayLike | Callable[[np.ndarray], np.ndarray]) -> Kernel:
        """Measure closeness after mapping the points, by a linear or homogeneous matrix or by a function."""
        return geometric.Warped(self, mapping)

    def symmetric(self, point: ArrayLike, normal: ArrayLike, share: float = 0.8) -> Kernel:
        """Make this share of the variance mirror-symmetric about a plane, and leave the rest free."""
        return geometric.Symmetric(self, np.asarray(point), np.asarray(normal), share)

    def named(self, name: str) -> Kernel:
        """Give this part a name in error reports and in the parts of a fit."""
        return rules.Named(self, name)


class FiniteKernel(Kernel):
    """`F(x) F(y)'` for finitely many features, which are its exact basis."""

    @abstractmethod
    def features(self, points: np.ndarray) -> np.ndarray:
        """At points (n, d): (n, m) if the kernel is scalar, otherwise (d, n, m)."""

    def feature_count(self, dimension: int) -> int:
        return self.features(np.zeros((1, dimension))).shape[-1]

    def field_on(self, grid: Grid, coefficients: np.ndarray | None = None) -> np.ndarray | None:
        """`field` on a lattice or, without coefficients, that of every feature; None if points are just as fast."""
        return None

    def field(self, points: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """The displacements (d, n) for coefficients that are (d, m) if the kernel is scalar, otherwise (m,)."""
        features = self.features(points)
        return coefficients @ features.T if self.scalar else features @ coefficients

    def between(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        p, q = x.reshape(-1, x.shape[-1]), y.reshape(-1, y.shape[-1])
        first = self.features(p)
        second = first if np.array_equal(p, q) else self.features(q)
        if not self.scalar:
            first, second = first[:, None], second[None]
        return dot(first, second, all_pairs=x.ndim == 3)


def dot(first: np.ndarray, second: np.ndarray, all_pairs: bool) -> np.ndarray:
    """The inner products of feature rows (..., n, m): of all pairs, or of matching rows."""
    return first @ second.swapaxes(-1, -2) if all_pairs else np.einsum("...k,...k->...", first, second)


from gpmm.kernels import geometric, rules  # noqa: E402  The rules are kernels themselves.
