"""Kernels that depend on distance alone, and a user's own function."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gpmm.kernels.base import Kernel
from gpmm.kernels.node import function_name, node
from gpmm.parallel import chunks

_MIN_EXPONENT = -100
"""Without a floor, far pairs give subnormal numbers, which slow every product that they enter."""


@node
class Gaussian(Kernel):
    """`sd^2 exp(-r^2 / sigma^2)` at the distance `r`. As in the thesis, Scalismo and Statismo, there is no factor 2.

    Parameters
    ----------
    sigma
        The distance at which the correlation has fallen to 0.37, in millimetres.
    sd
        The standard deviation along each axis, in millimetres.

    Examples
    --------
    >>> gpmm.kernels.Gaussian(sigma=20, sd=2)([0, 0], [[0, 0], [20, 0]])[0, :, 0, 0].round(2)
    array([4.  , 1.47])
    """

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
        return np.exp(np.maximum(exponent, _MIN_EXPONENT, out=exponent), out=exponent)


@node
class Matern(Kernel):
    """A kernel whose fields are rougher than a Gaussian's (Rasmussen and Williams 2006, section 4.2.1).

    With `t = sqrt(2 nu) r / length` at the distance `r`::

        nu = 0.5:  sd^2 exp(-t)
        nu = 1.5:  sd^2 exp(-t) (1 + t)
        nu = 2.5:  sd^2 exp(-t) (1 + t + t^2 / 3)

    Parameters
    ----------
    length
        About the distance at which the correlation has fallen to a half, in millimetres.
    sd
        The standard deviation along each axis, in millimetres.
    nu
        The smoothness: 0.5, 1.5 or 2.5. Its fields have no derivative, one or two.

    Examples
    --------
    >>> gpmm.kernels.Matern(length=20)([0, 0], [[0, 0], [20, 0]])[0, :, 0, 0].round(2)
    array([1.  , 0.52])
    """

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
        # The arrays are large, so each step works in place.
        exponent = squared_distances(x, y)
        np.sqrt(exponent, out=exponent)
        exponent *= -((2 * self.nu) ** 0.5) / self.length
        np.maximum(exponent, _MIN_EXPONENT, out=exponent)
        polynomial: np.ndarray | float = 1
        if self.nu == 1.5:
            polynomial = 1 - exponent
        elif self.nu == 2.5:
            polynomial = (exponent * (1 / 3) - 1) * exponent + 1
        exponent += 2 * np.log(self.sd)
        values = np.exp(exponent, out=exponent)
        values *= polynomial
        return values


@node
class Wendland(Kernel):
    """`sd^2 (1 - t)^4 (1 + 4 t)` for `t = r / radius` at the distance `r`, and 0 beyond the radius (Wendland 1995).

    Parameters
    ----------
    radius
        Points further apart than this are independent, in millimetres.
    sd
        The standard deviation along each axis, in millimetres.

    Examples
    --------
    >>> gpmm.kernels.Wendland(radius=20)([0, 0], [[0, 0], [10, 0], [25, 0]])[0, :, 0, 0].round(4)
    array([1.    , 0.1875, 0.    ])
    """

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
        # With gap = radius - r, the formula is sd^2 (5 / radius^4 - 4 gap / radius^5) gap^4. Each step works in place.
        gap = squared_distances(x, y)
        np.subtract(self.radius, np.sqrt(gap, out=gap), out=gap)
        np.maximum(gap, 0, out=gap)
        values = gap * (-4 * self.sd**2 / self.radius**5)
        values += 5 * self.sd**2 / self.radius**4
        values *= np.square(np.square(gap, out=gap), out=gap)
        return values


@node
class Custom(Kernel):
    """A covariance function of your own. A model file holds only its name.

    Parameters
    ----------
    function
        From points (n, d) and (m, d) in LPS millimetres to covariances in square millimetres. It must be positive
        semi-definite, and may be called from several threads at once.
    detail
        The size of its finest variation, in millimetres.
    matrix_valued
        Whether it returns (n, m, d, d). Otherwise it returns (n, m), which holds for each axis alike.

    Examples
    --------
    >>> def cauchy(x, y):
    ...     return 1 / (1 + ((x[:, None] - y) ** 2).sum(2) / 30**2)
    >>> gpmm.kernels.Custom(cauchy, detail=10)([0, 0], [30, 0])[0, 0]
    array([[0.5, 0. ],
           [0. , 0.5]])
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
        # The function gives all pairs, so matching points are the diagonals of small blocks.
        return np.concatenate([self._pairs(x[rows], y[rows]).diagonal(0, -2, -1) for rows in chunks(len(x), 64)], -1)

    def _pairs(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        values = np.asarray(self.function(x, y), float)
        d = x.shape[1]
        shape = (len(x), len(y)) if self.scalar else (len(x), len(y), d, d)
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
