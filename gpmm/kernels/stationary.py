"""Kernels that depend on distance alone, and a user's own function."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gpmm.kernels.base import Kernel
from gpmm.kernels.node import function_name, node
from gpmm.parallel import chunks


@node
class Gaussian(Kernel):
    """`sd**2 * exp(-r**2 / sigma**2)`. As in the thesis, Scalismo and Statismo, there is no factor 2."""

    sigma: float
    sd: float = 1.0
    tunable = ("sigma", "sd")

    def __post_init__(self) -> None:
        self._positive("sigma", "sd")

    @property
    def scale(self) -> float:
        return self.sigma / 2

    @property
    def label(self) -> str:
        return f"Gaussian {self.sigma:.3g} mm"

    def between(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        exponent = squared_distances(x, y)
        exponent *= -(self.sigma**-2)
        exponent += 2 * np.log(self.sd)
        # Without a floor, far pairs give subnormal numbers, which slow every product they enter.
        return np.exp(np.maximum(exponent, -100, out=exponent), out=exponent)


@node
class Matern(Kernel):
    """The Matern kernel of smoothness `nu` (0.5, 1.5 or 2.5), in `sqrt(2 nu) r / length`: rougher than a Gaussian."""

    length: float
    sd: float = 1.0
    nu: float = 2.5
    tunable = ("length", "sd")

    def __post_init__(self) -> None:
        self._positive("length", "sd", "nu")
        self._require(self.nu in (0.5, 1.5, 2.5), f"nu must be 0.5, 1.5 or 2.5, not {self.nu:g}")

    @property
    def scale(self) -> float:
        return self.length / {0.5: 16, 1.5: 6, 2.5: 4}[self.nu]

    @property
    def label(self) -> str:
        return f"Matern {self.length:.3g} mm"

    def between(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        t = squared_distances(x, y)
        np.sqrt(t, out=t)
        t *= -((2 * self.nu) ** 0.5) / self.length
        np.maximum(t, -100, out=t)
        polynomial = 1 if self.nu == 0.5 else 1 - t if self.nu == 1.5 else (t * (1 / 3) - 1) * t + 1
        t += 2 * np.log(self.sd)
        return np.multiply(np.exp(t, out=t), polynomial, out=t)


@node
class Wendland(Kernel):
    """`sd**2 * (1 - t)**4 * (1 + 4 t)` in `t = r / radius`: points further apart than `radius` are independent."""

    radius: float
    sd: float = 1.0
    tunable = ("radius", "sd")

    def __post_init__(self) -> None:
        self._positive("radius", "sd")

    @property
    def scale(self) -> float:
        return self.radius / 8

    @property
    def label(self) -> str:
        return f"Wendland {self.radius:.3g} mm"

    def between(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        rest = squared_distances(x, y)
        np.subtract(self.radius, np.sqrt(rest, out=rest), out=rest)
        np.maximum(rest, 0, out=rest)
        slope = rest * (-4 * self.sd**2 / self.radius**5)
        slope += 5 * self.sd**2 / self.radius**4
        slope *= np.square(np.square(rest, out=rest), out=rest)
        return slope


@node
class Custom(Kernel):
    """A user's positive semi-definite function of points (n, d) and (m, d), varying over `detail` mm or more.

    It returns (n, m), or (n, m, d, d) if it is `matrix_valued`. It may be called from several threads at once.
    """

    function: Callable[[np.ndarray, np.ndarray], np.ndarray]
    detail: float = 4.0
    matrix_valued: bool = False

    def __post_init__(self) -> None:
        self._require(callable(self.function), "it takes a function")
        self._positive("detail")

    @property
    def scale(self) -> float:
        return self.detail

    @property
    def scalar(self) -> bool:
        return not self.matrix_valued

    @property
    def label(self) -> str:
        return function_name(self.function)

    def between(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        if x.ndim == 3:
            return self._pairs(x[:, 0], y[0])
        return np.concatenate([self._pairs(x[own], y[own]).diagonal(0, -2, -1) for own in chunks(len(x), 64)], -1)

    def _pairs(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        values = np.asarray(self.function(x, y), float)
        shape = (len(x), len(y)) + (x.shape[1],) * (0 if self.scalar else 2)
        self._require(values.shape == shape, f"{self.label} returned the shape {values.shape} instead of {shape}")
        self._require(np.isfinite(values).all(), f"{self.label} returned values that are not finite")
        return values if self.scalar else values.transpose(2, 3, 0, 1)


def squared_distances(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Between points shaped as for `Kernel.between`."""
    if x.ndim == 2:
        return np.einsum("ij,ij->i", x - y, x - y)
    # One matrix product gives |x|^2 - 2 x.y + |y|^2. Centring keeps its rounding error small.
    centre = y[0, :1]
    p, q = x[:, 0] - centre, y[0] - centre
    left = np.column_stack([p, np.einsum("ij,ij->i", p, p), np.ones(len(p))])
    right = np.column_stack([-2 * q, np.ones(len(q)), np.einsum("ij,ij->i", q, q)])
    squares = left @ right.T
    return np.maximum(squares, 0, out=squares)
