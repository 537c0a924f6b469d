"""Kernels of cubic B-splines with independent coefficients (the thesis's section 3.3)."""

from __future__ import annotations

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from gpmm.geometry.bsplines import cubic_bspline, knot_weights
from gpmm.geometry.grid import Grid
from gpmm.kernels.base import Kernel, Sum
from gpmm.kernels.finite import dot
from gpmm.kernels.node import node
from gpmm.kernels.regions import Region, as_region

SPLINE_VARIANCE = 151 / 315
"""The mean of the sum of the squared splines along one axis: the integral of a squared cubic B-spline."""


class _Framed(Kernel):
    """Knots lie at whole multiples of the spacing from `origin`, along the columns of `direction`."""

    origin: np.ndarray | None
    direction: np.ndarray | None

    def _check_frame(self) -> None:
        if self.origin is not None:
            self._point("origin")
        if self.direction is not None:
            d = self.dimension or len(self._freeze("direction"))
            independent = d in (2, 3) and abs(np.linalg.det(self._freeze("direction", (d, d)))) > 1e-3
            self._require(independent, "direction must hold independent unit vectors as columns")

    @property
    def dimension(self) -> int | None:
        return None if self.origin is None else len(self.origin)

    def placed(self, domain: Grid) -> Kernel:
        frame: dict[str, Any] = {"origin": domain.origin, "direction": domain.direction}
        missing = {name: value for name, value in frame.items() if getattr(self, name) is None}
        return replace(self, **missing) if missing else self


@node
class BSpline(_Framed):
    """One level of cubic B-splines `b[j]` with independent coefficients::

        k(x, y) = sd^2 / (151 / 315)^d * sum over j of b[j](x) b[j](y)

    The variance ripples a little between the knots, and the factor makes its mean `sd^2`.

    Parameters
    ----------
    spacing
        Between the knots, in millimetres.
    sd
        The standard deviation along each axis, in millimetres.
    origin, direction
        The knots lie at whole multiples of the spacing from this point, along these columns. By default, building takes
        both from the domain.

    Examples
    --------
    >>> level = gpmm.kernels.BSpline(spacing=10, sd=2)
    >>> level.diagonal([[0, 0], [2.5, 2.5], [5, 5]])[:, 0, 0].round(1)
    array([4.4, 4. , 3.7])
    """

    spacing: float
    sd: float
    origin: np.ndarray | None = None
    direction: np.ndarray | None = None
    tunable = ("sd",)

    def __post_init__(self) -> None:
        self._positive("spacing", "sd")
        self._check_frame()

    @property
    def scale(self) -> float:
        return self.spacing

    @property
    def label(self) -> str:
        return f"B-spline {self.spacing:.3g} mm"

    def knots(self, points: np.ndarray) -> Grid:
        """The knots whose splines reach the box round some points.

        Parameters
        ----------
        points
            (n, d), in millimetres.

        Returns
        -------
        gpmm.Grid

        Examples
        --------
        >>> gpmm.kernels.BSpline(spacing=10, sd=1).knots(np.array([[0, 0], [25, 5]]))
        <Grid: 6 x 4 points, 10 x 10 mm apart>
        """
        lattice = self._lattice(points.shape[1])
        index = lattice.to_index(points)
        # ITK's B-spline holds from its second knot to just before its last but one, so the upper end gets a spare.
        low, high = np.floor(index.min(0) + 1e-9) - 1, np.floor(index.max(0) + 1e-9) + 2
        return Grid(tuple(int(n) for n in high - low + 1), lattice.to_world(low), lattice.steps)

    def between(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        d = x.shape[-1]
        lattice = self._lattice(d)
        total = np.array(self.sd**2 / SPLINE_VARIANCE**d)
        x_index, y_index = lattice.to_index(x.reshape(-1, d)), lattice.to_index(y.reshape(-1, d))
        # The sum over all knots is a product of sums along the axes, in which only the knots that reach y count.
        for x_along, y_along in zip(x_index.T, y_index.T):
            knots = _four_knots(y_along)
            if x.ndim == 3:
                knots = np.unique(knots)
                total = total * dot(_splines(x_along, knots), _splines(y_along, knots), all_pairs=True)
            else:
                total = total * (cubic_bspline(x_along - knots) * cubic_bspline(y_along - knots)).sum(0)
        return total

    def _lattice(self, d: int) -> Grid:
        origin = np.zeros(d) if self.origin is None else self.origin
        return Grid((1,) * d, origin, self.spacing * (np.eye(d) if self.direction is None else self.direction))


@node
class MultiScaleBSpline(_Framed):
    """Independent `BSpline` levels whose spacing halves (the thesis's section 3.3)::

        k = sum over j from 0 to levels - 1 of BSpline(coarsest / 2^j, sd * decay^j)

    Parameters
    ----------
    coarsest
        The knot spacing of the first level, in millimetres.
    levels
        How many there are, from 1 to 16.
    sd
        The standard deviation of the first level along each axis, in millimetres.
    decay
        Each level's sd over that of the level before. At 0.5, as in Scalismo, all levels make the same strain.
    regions
        For each level, coarsest first, where it acts (as for `Kernel.within`), or None for everywhere.
    origin, direction
        The knots lie at whole multiples of the spacing from this point, along these columns. By default, building takes
        both from the domain.

    Examples
    --------
    >>> gpmm.kernels.MultiScaleBSpline(coarsest=64, levels=3, sd=4).terms()
    (BSpline(spacing=64, sd=4), BSpline(spacing=32, sd=2), BSpline(spacing=16, sd=1))
    """

    coarsest: float
    levels: int
    sd: float
    decay: float = 0.5
    regions: tuple[Region | None, ...] | None = None
    origin: np.ndarray | None = None
    direction: np.ndarray | None = None
    tunable = ("sd", "decay")

    def __post_init__(self) -> None:
        self._positive("coarsest", "sd", "decay")
        whole = isinstance(self.levels, Integral) and not isinstance(self.levels, bool)
        self._require(
            whole and 1 <= self.levels <= 16, f"levels must be a whole number from 1 to 16, not {self.levels!r}"
        )
        self._set("levels", int(self.levels))
        if self.regions is not None:
            listed = isinstance(self.regions, list | tuple) and len(self.regions) == self.levels
            self._require(listed, f"regions must list one region, or None, for each of the {self.levels} levels")
            self._set("regions", tuple(None if region is None else as_region(region) for region in self.regions))
        self._check_frame()

    @property
    def scale(self) -> float:
        return Sum(self.terms()).scale

    @property
    def label(self) -> str:
        return f"{self.levels} B-spline levels"

    def level(self, number: int) -> BSpline:
        """One level, without its region.

        Parameters
        ----------
        number
            0 for the coarsest.

        Returns
        -------
        BSpline

        Examples
        --------
        >>> gpmm.kernels.MultiScaleBSpline(coarsest=64, levels=3, sd=4).level(2)
        BSpline(spacing=16, sd=1)
        """
        return BSpline(self.coarsest / 2**number, self.sd * self.decay**number, self.origin, self.direction)

    def terms(self) -> tuple[Kernel, ...]:
        terms = []
        for number, region in enumerate(self.regions or (None,) * self.levels):
            level = self.level(number)
            terms.append(level if region is None else level.within(region))
        return tuple(terms)

    def between(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return Sum(self.terms()).between(x, y)


def _four_knots(index: np.ndarray) -> np.ndarray:
    """The knots (4, n) whose splines reach continuous indices (n,)."""
    return np.floor(index) + np.arange(-1, 3)[:, None]


def _splines(index: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """As `bspline_matrix`, for sorted whole knots that may have gaps between them: (n, knots)."""
    reaching = _four_knots(index)
    columns = np.searchsorted(knots, reaching)
    columns[knots.take(columns, mode="clip") != reaching] = len(knots)  # A spare column takes the others.
    values = np.zeros((len(index), len(knots) + 1))
    values[np.arange(len(index)), columns] = knot_weights(index - np.floor(index))
    return values[:, :-1]
