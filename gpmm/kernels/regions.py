"""Smooth weights over space, which say where a kernel acts."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from itertools import product
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import SimpleITK as sitk

from gpmm.geometry.grid import Grid
from gpmm.geometry.sampling import along_axes, cubic_bspline, interpolate, linear_weights
from gpmm.kernels.node import Node, node

_ON_GRIDS: WeakKeyDictionary[Grid, WeakKeyDictionary[Region, np.ndarray]] = WeakKeyDictionary()


@node
class Region(Node, ABC):
    """A weight at every point. A shape weighs 1 inside, and falls smoothly to 0 at `softness` millimetres outside."""

    @abstractmethod
    def weights(self, points: np.ndarray) -> np.ndarray:
        """The weights (n,) at points (n, d)."""

    @property
    @abstractmethod
    def scale(self) -> float:
        """The knot spacing of cubic splines that can follow the weights."""

    @property
    def hull(self) -> np.ndarray | None:
        """Points outside whose convex hull the weight is zero, or None if there are none."""
        return None

    def on(self, grid: Grid) -> np.ndarray:
        """The weights on a lattice, in its shape and read-only. Terms that share a region compute them once."""
        if (weights := _ON_GRIDS.setdefault(grid, WeakKeyDictionary()).get(self)) is None:
            weights = _ON_GRIDS[grid][self] = self._on(grid)
            weights.flags.writeable = False
        return weights

    def _on(self, grid: Grid) -> np.ndarray:
        return self.weights(grid.points()).reshape(grid.shape)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        points = np.asarray(points, float)
        return self.weights(points.reshape(-1, points.shape[-1])).reshape(points.shape[:-1])

    def __invert__(self) -> Region:
        return Outside(self)


@node
class Sphere(Region):
    """A ball, or in 2D a disc. Its softness is half the radius unless given."""

    centre: np.ndarray
    radius: float
    softness: float = 0

    def __post_init__(self) -> None:
        self._point("centre")
        self._positive("radius")
        self._set("softness", self.softness or self.radius / 2)
        self._positive("softness")

    @property
    def dimension(self) -> int:
        return len(self.centre)

    @property
    def scale(self) -> float:
        return self.softness / 2

    @property
    def hull(self) -> np.ndarray:
        return self.centre + _signs(self.dimension) * (self.radius + self.softness)

    def weights(self, points: np.ndarray) -> np.ndarray:
        return fade((np.linalg.norm(points - self.centre, axis=1) - self.radius) / self.softness)


@node
class Box(Region):
    """A box with sides `size` along the rows of `axes`. Its softness is a quarter of the shortest side unless given."""

    centre: np.ndarray
    size: np.ndarray
    softness: float = 0
    axes: np.ndarray | None = None

    def __post_init__(self) -> None:
        d = self._point("centre")
        self._require((self._freeze("size", (d,)) > 0).all(), "every side must be positive")
        self._set("softness", self.softness or self.size.min() / 4)
        self._positive("softness")
        if self.axes is not None:
            axes = self._freeze("axes", (d, d))
            self._require(np.allclose(axes @ axes.T, np.eye(d), atol=1e-3), "the axes must be orthogonal unit vectors")

    @property
    def dimension(self) -> int:
        return len(self.centre)

    @property
    def scale(self) -> float:
        return self.softness / 2

    @property
    def hull(self) -> np.ndarray:
        return self.centre + _signs(self.dimension) * (self.size / 2 + self.softness) @ self._axes

    @property
    def _axes(self) -> np.ndarray:
        return np.eye(self.dimension) if self.axes is None else self.axes

    def weights(self, points: np.ndarray) -> np.ndarray:
        beyond = np.abs((points - self.centre) @ self._axes.T) - self.size / 2
        return fade(beyond / self.softness).prod(1)


@node
class WeightMap(Region):
    """Weights on a grid, linear between its points or, if `smooth`, the coefficients of a cubic B-spline.

    Beyond the grid the edge values hold.
    """

    grid: Grid
    values: np.ndarray
    smooth: bool = False

    def __post_init__(self) -> None:
        self._require(isinstance(self.grid, Grid), "it takes a grid and its values")
        self._require(self._freeze("values", self.grid.shape, np.float32).any(), "every weight is zero")

    @classmethod
    def of(cls, image: sitk.Image, smooth: bool = False) -> WeightMap:
        """The values of an image, as they are."""
        return cls(Grid.of(image), sitk.GetArrayFromImage(image), smooth)

    @property
    def dimension(self) -> int:
        return self.grid.dimension

    @cached_property
    def steepest_slope(self) -> float:
        """The largest change of the values along an axis of the grid, per millimetre."""
        steps = [np.abs(np.diff(self.values, axis=axis)).max(initial=0) for axis in range(self.dimension)]
        return float(max(steps / self.grid.spacing))

    @cached_property
    def scale(self) -> float:
        if not self.steepest_slope:
            return np.inf
        # `fade` has a slope of 1.5 / softness, and knots softness / 2 apart follow it.
        return 0.75 * float(np.abs(self.values).max()) / self.steepest_slope

    @cached_property
    def hull(self) -> np.ndarray | None:
        axes = range(self.dimension)
        used = [np.flatnonzero(self.values.any(tuple(set(axes) - {k}))) for k in axes]
        if any(own[0] == 0 or own[-1] == n - 1 for own, n in zip(used, self.grid.shape)):
            return None
        return self.grid.crop(*(slice(own[0], own[-1] + 1) for own in used)).pad(1 + self.smooth).corners()

    def weights(self, points: np.ndarray) -> np.ndarray:
        index = np.ascontiguousarray(self.grid.to_index(points).T)
        if not self.smooth:
            return interpolate(self.values, index)
        from scipy.ndimage import map_coordinates

        index = np.clip(index, 0, np.array(self.grid.shape)[:, None] - 1)
        return map_coordinates(self.values, index, float, order=3, mode="mirror", prefilter=False)

    def _on(self, grid: Grid) -> np.ndarray:
        axes = grid.axes_in(self.grid)
        if axes is None:
            return super()._on(grid)
        weights = _mirrored_splines if self.smooth else linear_weights
        return along_axes(self.values, [weights(x, n).astype(float) for x, n in zip(axes, self.grid.shape)])


@node
class WeightFunction(Region):
    """A user's function from points (n, d) to weights (n,), which varies over `detail` millimetres or more."""

    function: Callable[[np.ndarray], np.ndarray]
    detail: float = 4.0

    def __post_init__(self) -> None:
        self._require(callable(self.function), "it takes a function")
        self._positive("detail")

    @property
    def scale(self) -> float:
        return self.detail

    def weights(self, points: np.ndarray) -> np.ndarray:
        weights = np.asarray(self.function(points), float)
        valid = weights.shape == (len(points),) and np.isfinite(weights).all()
        self._require(valid, "the function must return one finite weight for each point")
        return weights


@node
class Outside(Region):
    """One minus a region."""

    region: Region

    def __post_init__(self) -> None:
        self._require(isinstance(self.region, Region), "it takes a region")

    @property
    def scale(self) -> float:
        return self.region.scale

    def weights(self, points: np.ndarray) -> np.ndarray:
        return 1 - self.region.weights(points)

    def _on(self, grid: Grid) -> np.ndarray:
        return 1 - self.region.on(grid)


def as_region(source: Any, softness: float | None = None) -> Region:
    """A region as it is, a function or a floating-point image as weights, and any other shape with a soft edge."""
    if isinstance(source, Region):
        return source
    if callable(source):
        return WeightFunction(source)
    if holds_weights(source):
        return WeightMap.of(source)
    from gpmm.kernels.shapes import region

    return region(source, softness=softness)


def holds_weights(source: object) -> bool:
    """Whether this is a floating-point image, and no mask that was stored as one."""
    if not isinstance(source, sitk.Image) or source.GetPixelID() not in (sitk.sitkFloat32, sitk.sitkFloat64):
        return False
    values = sitk.GetArrayViewFromImage(source)
    return bool(((values != 0) & (values != 1)).any())


def fade(t: np.ndarray) -> np.ndarray:
    """1 up to t = 0 and 0 from t = 1, with a level start and end."""
    t = np.clip(t, 0, 1)
    return 1 - t * t * (3 - 2 * t)


def _mirrored_splines(index: np.ndarray, count: int) -> np.ndarray:
    """As `linear_weights`, for the coefficients of cubic B-splines that are mirrored at both ends."""
    wide = cubic_bspline(np.clip(index, 0, count - 1)[:, None] - np.arange(-1, count + 1))
    return wide @ np.eye(count)[np.pad(np.arange(count), 1, "reflect")]


def _signs(dimension: int) -> np.ndarray:
    return np.array(list(product((-1, 1), repeat=dimension)))
