"""Kernels of cubic B-splines with independent coefficients (the thesis's section 3.3)."""

from __future__ import annotations

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from gpmm.geometry.grid import Grid
from gpmm.geometry.sampling import cubic_bspline
from gpmm.kernels.base import Kernel, dot
from gpmm.kernels.node import node
from gpmm.kernels.regions import as_region
from gpmm.kernels.rules import Sum

SPLINE_VARIANCE = 151 / 315
"""The mean of the sum of the squared splines along one axis."""


class _Framed(Kernel):
    """Knots lie at whole multiples of the spacing from `origin`, along the columns of `direction`."""

    origin: np.ndarray | None
    direction: np.ndarray | None

    def _check_frame(self) -> None:
        if self.origin is not None:
            self._point("origin")
        if self.direction is not None:
            d = self.dimension or len(self._freeze("direction"))
            usable = d in (2, 3) and abs(np.linalg.det(self._freeze("direction", (d, d)))) > 1e-3
            self._require(usable, "direction must hold independent unit vectors as columns")

    @property
    def dimension(self) -> int | None:
        return None if self.origin is None else len(self.origin)

    def placed(self, domain: Grid) -> Kernel:
        frame: Any = {"origin": domain.origin, "direction": domain.direction}
        missing = {name: value for name, value in frame.items() if getattr(self, name) is None}
        return replace(self, **missing) if missing else self


@node
class BSpline(_Framed):
    """One level, with knots `spacing` apart and displacements of root-mean-square `sd` along each axis."""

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
        """The knots whose splines reach the box around these points."""
        lattice = self._lattice(points.shape[1])
        index = lattice.to_index(points)
        # ITK's B-spline holds from its second knot to just before its last but one, so the upper end gets a spare.
        low, high = np.floor(index.min(0) + 1e-9) - 1, np.floor(index.max(0) + 1e-9) + 2
        return Grid(tuple(int(n) for n in high - low + 1), lattice.to_world(low), lattice.steps)

    def between(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        d = x.shape[-1]
        lattice = self._lattice(d)
        total = np.array(self.sd**2 / SPLINE_VARIANCE**d)
        for s, t in zip(lattice.to_index(x.reshape(-1, d)).T, lattice.to_index(y.reshape(-1, d)).T):
            if x.ndim == 3:
                knots = np.unique(np.floor(t)[:, None] + np.arange(-1, 3))
                total = total * dot(_splines(s, knots), _splines(t, knots), all_pairs=True)
            else:
                knots = np.floor(t) + np.arange(-1, 3)[:, None]
                total = total * (cubic_bspline(s - knots) * cubic_bspline(t - knots)).sum(0)
        return total

    def _lattice(self, d: int) -> Grid:
        origin = np.zeros(d) if self.origin is None else self.origin
        return Grid((1,) * d, origin, self.spacing * (np.eye(d) if self.direction is None else self.direction))


@node
class MultiScaleBSpline(_Framed):
    """Levels whose knot spacing halves from `coarsest`, and whose `sd` is multiplied by `decay` each time.

    `regions` has one entry for each level, coarsest first: where that level acts, or None for everywhere.
    """

    coarsest: float
    levels: int
    sd: float
    decay: float = 0.5
    regions: tuple[Any, ...] | None = None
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
        """One level without its region. The coarsest is 0."""
        return BSpline(self.coarsest / 2**number, self.sd * self.decay**number, self.origin, self.direction)

    def terms(self) -> tuple[Kernel, ...]:
        terms = []
        for j, region in enumerate(self.regions or (None,) * self.levels):
            level = self.level(j)
            terms.append(level if region is None else level.within(region))
        return tuple(terms)

    def between(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return Sum(self.terms()).between(x, y)


def _splines(index: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """The splines on these sorted whole knots at continuous indices, (n, knots), from the four that reach each."""
    own = np.floor(index) + np.arange(-1, 3)[:, None]
    columns = np.searchsorted(knots, own)
    columns[knots.take(columns, mode="clip") != own] = len(knots)
    values = np.zeros((len(index), len(knots) + 1))
    values[np.arange(len(index)), columns] = cubic_bspline(index - own)
    return values[:, :-1]
