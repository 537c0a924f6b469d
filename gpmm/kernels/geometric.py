"""Kernels changed by geometry: maps of the displacements or of the points (rules 5 and 6), and mirror symmetry."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpmm.errors import InputError
from gpmm.kernels.base import Kernel, Places, as_points
from gpmm.kernels.node import node
from gpmm.kernels.rules import Wrapper


@node
class Transformed(Wrapper):
    """`M k(x, y) M'`: every displacement is multiplied by `M`."""

    output: np.ndarray

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(self._freeze("output").shape in ((2, 2), (3, 3)), "the matrix must be 2 x 2 or 3 x 3")

    @property
    def dimension(self) -> int:
        return len(self.output)

    @property
    def scalar(self) -> bool:
        return False

    def between(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return _sandwich(self.output, self.kernel, x, y, self.output)

    def mean(self, places: Places) -> np.ndarray | None:
        mean = self.kernel.mean(places)
        return None if mean is None else mean @ self.output.T


@node
class Warped(Wrapper):
    """`k(f(x), f(y))`, for a matrix `f` or a function from points (n, d) to points (n, d)."""

    mapping: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.mapping):
            shapes = ((2, 2), (3, 3), (4, 4), (2, 3), (3, 4))
            self._require(self._freeze("mapping").shape in shapes, "the matrix must be linear or homogeneous")

    @property
    def scale(self) -> float:
        return self.kernel.scale / self.stretch

    @property
    def stretch(self) -> float:
        """At most how much the mapping lengthens a step. Nothing is known of a function, so it is allowed twofold."""
        if callable(self.mapping):
            return 2
        rows, columns = self.mapping.shape
        d = 2 if rows == 2 or (rows == columns == 3 and self.mapping[2].tolist() == [0, 0, 1]) else 3
        return max(float(np.linalg.norm(self.mapping[:d, :d], 2)), 1 if d < rows else 1e-12)

    def affine(self, dimension: int) -> tuple[np.ndarray, np.ndarray]:
        """The linear part and the shift of a matrix."""
        rows, columns = self.mapping.shape
        fits = rows >= dimension and columns in (dimension, dimension + 1)
        self._require(fits, f"a {rows} x {columns} matrix cannot map points in {dimension}D")
        return self.mapping[:dimension, :dimension], self.mapping[:dimension, dimension:].sum(1)

    def move(self, points: np.ndarray) -> np.ndarray:
        if not callable(self.mapping):
            linear, shift = self.affine(points.shape[-1])
            return points @ linear.T + shift
        flat = points.reshape(-1, points.shape[-1])
        moved = np.asarray(self.mapping(flat), float)
        self._require(moved.shape == flat.shape, f"the function must return the shape {flat.shape}, not {moved.shape}")
        return moved.reshape(points.shape)

    def between(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self.kernel.between(self.move(x), self.move(y))

    def mean(self, places: Places) -> np.ndarray | None:
        return self.kernel.mean(self.move(as_points(places)))


@node
class Symmetric(Wrapper):
    """`share` times the covariance of `(u(x) + M u(mirror(x))) / sqrt(2)`, plus the rest times the kernel.

    Unlike the usual `k(x, y) + M k(mirror(x), y)`, this is valid for kernels that the mirror changes. The mean stays.
    """

    point: np.ndarray
    normal: np.ndarray
    share: float = 0.8

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(self._freeze("normal", (self._point("point"),)).any(), "the normal must not be zero")
        self._positive("share")
        self._require(self.share <= 1, f"share must be at most 1, not {self.share:g}")

    @property
    def dimension(self) -> int:
        return len(self.point)

    @property
    def scalar(self) -> bool:
        return False

    @property
    def label(self) -> str:
        return f"symmetric {self.kernel.label}"

    @property
    def reflection(self) -> np.ndarray:
        return stretch(self.normal, -1)

    def move(self, points: np.ndarray) -> np.ndarray:
        """The mirror images of points."""
        return (points - self.point) @ self.reflection + self.point

    def terms(self) -> tuple[Kernel, ...]:
        mirrored = tuple(replace(self, kernel=term, share=1) for term in self.kernel.terms())
        if self.share == 1:
            return mirrored
        return (*(self.share * term for term in mirrored), *((1 - self.share) * self.kernel).terms())

    def between(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        same, flip, x2, y2 = np.eye(self.dimension), self.reflection, self.move(x), self.move(y)
        total = (2 / self.share - 1) * self.kernel.blocks(x, y)
        for left, p, q, right in ((same, x, y2, flip), (flip, x2, y, same), (flip, x2, y2, flip)):
            total += _sandwich(left, self.kernel, p, q, right)
        return self.share / 2 * total


def stretch(axes: ArrayLike, factors: ArrayLike) -> np.ndarray:
    """The matrix that multiplies lengths along orthogonal directions (rows), and leaves the other directions alone."""
    axes, factors = np.atleast_2d(np.asarray(axes, float)), np.atleast_1d(np.asarray(factors, float))
    lengths = np.linalg.norm(axes, axis=1, keepdims=True)
    if factors.shape != (len(axes),) or not lengths.all():
        raise InputError(f"give one factor for each direction, none of them zero; got {len(axes)} and {factors.size}")
    axes = axes / lengths
    if not np.allclose(axes @ axes.T, np.eye(len(axes)), atol=1e-3):
        raise InputError("the directions must be orthogonal")
    return np.eye(axes.shape[1]) + axes.T * (factors - 1) @ axes


def _sandwich(left: np.ndarray, kernel: Kernel, x: np.ndarray, y: np.ndarray, right: np.ndarray) -> np.ndarray:
    values = kernel.between(x, y)
    if kernel.scalar:
        return np.multiply.outer(left @ right.T, values)
    return (np.kron(left, right) @ values.reshape(left.size, -1)).reshape(values.shape)
