"""Smooth weights over space, which say where a kernel acts."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from itertools import product
from typing import TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

from gpmm.geometry.bsplines import bspline_matrix
from gpmm.geometry.grid import Grid
from gpmm.geometry.sampling import along_axes, interpolate, linear_weights
from gpmm.io.images import read_image
from gpmm.io.references import read_reference
from gpmm.kernels.node import Node, node
from gpmm.kernels.shapes import Segments, Shape, ShapeLike, checked_softness, grid_round, occupied_box

FADE_SLOPE = 1.5
"""The steepest slope of `fade`. Cubic splines follow it with two knots to its width."""

_ON_GRIDS: WeakKeyDictionary[Grid, WeakKeyDictionary[Region, np.ndarray]] = WeakKeyDictionary()


@node
class Region(Node, ABC):
    """A weight `w(x)` at every point, for `Kernel.within` and `Kernel.outside`.

    A shape weighs 1 inside. At a distance `t * softness` outside it weighs `1 - 3 t^2 + 2 t^3`, and beyond `softness`
    0. A sharp edge makes an exported transform large, since its knots must follow the edge.

    - `region(points)` gives the weights of points (..., d).
    - `~region` is one minus the region.

    Examples
    --------
    >>> ball = gpmm.kernels.Sphere([0, 0, 0], radius=10, softness=4)
    >>> (~ball)([[5, 0, 0], [12, 0, 0], [20, 0, 0]])
    array([0. , 0.5, 1. ])
    """

    @abstractmethod
    def weights(self, points: np.ndarray) -> np.ndarray:
        """The region's formula, which each kind of region states.

        Parameters
        ----------
        points
            (n, d), in millimetres.

        Returns
        -------
        numpy.ndarray
            (n,).

        Examples
        --------
        >>> gpmm.kernels.Sphere([0, 0], radius=10).weights(np.array([[12.5, 0]]))
        array([0.5])
        """

    @property
    @abstractmethod
    def scale(self) -> float:
        """The knot spacing of cubic splines that can follow the weights, in millimetres."""

    @property
    def hull(self) -> np.ndarray | None:
        """Points outside whose convex hull the weight is zero, or None if there are none."""
        return None

    def on(self, grid: Grid) -> np.ndarray:
        """The weights on a lattice. Terms that share a region compute them once.

        Parameters
        ----------
        grid
            Such as `gpmm.Grid.of(image)`.

        Returns
        -------
        numpy.ndarray
            In the grid's shape, and read-only.

        Examples
        --------
        >>> gpmm.kernels.Sphere([0, 0, 0], radius=10).on(gpmm.io.as_grid("fixed.nrrd")).shape
        (26, 26, 26)
        """
        cached = _ON_GRIDS.setdefault(grid, WeakKeyDictionary())
        if (weights := cached.get(self)) is None:
            weights = cached[self] = self._on(grid)
            weights.flags.writeable = False
        return weights

    def _on(self, grid: Grid) -> np.ndarray:
        return self.weights(grid.points()).reshape(grid.shape)

    def __call__(self, points: ArrayLike) -> np.ndarray:
        points = np.asarray(points, float)
        return self.weights(points.reshape(-1, points.shape[-1])).reshape(points.shape[:-1])

    def __invert__(self) -> Region:
        return Outside(self)


RegionLike: TypeAlias = Region | ShapeLike | Callable[[np.ndarray], np.ndarray]


@node
class Sphere(Region):
    """A ball, or in 2D a disc, that fades with the distance from its surface.

    Parameters
    ----------
    centre, radius
        In LPS millimetres.
    softness
        How far outside the weight reaches 0, in millimetres. By default, half the radius.

    Examples
    --------
    >>> gpmm.kernels.Sphere([0, 0], radius=10)([[10, 0], [12.5, 0], [15, 0]])
    array([1. , 0.5, 0. ])
    """

    centre: np.ndarray
    radius: float
    softness: float = 0

    def __post_init__(self) -> None:
        self._point("centre")
        self._positive("radius")
        if not self.softness:
            self._set("softness", self.radius / 2)
        self._positive("softness")

    @property
    def dimension(self) -> int:
        return len(self.centre)

    @property
    def scale(self) -> float:
        return self.softness / 2

    @property
    def hull(self) -> np.ndarray:
        return self.centre + _cube_corners(self.dimension) * (self.radius + self.softness)

    def weights(self, points: np.ndarray) -> np.ndarray:
        return fade((np.linalg.norm(points - self.centre, axis=1) - self.radius) / self.softness)


@node
class Box(Region):
    """A box, whose weight is the product of a fade along each of its axes.

    Parameters
    ----------
    centre, size
        Its middle in LPS millimetres, and the lengths of its sides.
    softness
        How far outside the weight reaches 0, in millimetres. By default, a quarter of the shortest side.
    axes
        The directions of the sides, as orthogonal unit rows. By default, the world's.

    Examples
    --------
    >>> gpmm.kernels.Box([0, 0], size=[40, 16])([[20, 8], [22, 0], [0, 12]])
    array([1. , 0.5, 0. ])
    """

    centre: np.ndarray
    size: np.ndarray
    softness: float = 0
    axes: np.ndarray | None = None

    def __post_init__(self) -> None:
        d = self._point("centre")
        self._require((self._freeze("size", (d,)) > 0).all(), "every side must be positive")
        if not self.softness:
            self._set("softness", self.size.min() / 4)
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
        return self.centre + _cube_corners(self.dimension) * (self.size / 2 + self.softness) @ self._axes

    @property
    def _axes(self) -> np.ndarray:
        return np.eye(self.dimension) if self.axes is None else self.axes

    def weights(self, points: np.ndarray) -> np.ndarray:
        beyond = np.abs((points - self.centre) @ self._axes.T) - self.size / 2
        return fade(beyond / self.softness).prod(1)


@node
class WeightMap(Region):
    """Weights on a grid, used as they are. Beyond the grid the edge values hold.

    Parameters
    ----------
    grid
        Where the values lie.
    values
        In the grid's shape. They multiply the standard deviation, and may exceed 1.
    smooth
        Take the values as the coefficients of a cubic B-spline. Otherwise the weights are linear between them.

    Examples
    --------
    >>> ramp = gpmm.kernels.WeightMap.of(sitk.GetImageFromArray(np.array([[0.0, 2.0], [0.0, 2.0]])))
    >>> ramp([[0.25, 0], [7, 0]]).tolist()
    [0.5, 2.0]
    """

    grid: Grid
    values: np.ndarray
    smooth: bool = False

    def __post_init__(self) -> None:
        self._require(isinstance(self.grid, Grid), "it takes a grid and its values")
        self._require(self._freeze("values", self.grid.shape, np.float32).any(), "every weight is zero")

    @classmethod
    def of(cls, image: sitk.Image | str | os.PathLike[str], smooth: bool = False) -> WeightMap:
        """The values of an image as weights.

        Parameters
        ----------
        image
            With one value a voxel, or its path.
        smooth
            As for the class.

        Returns
        -------
        WeightMap
        """
        if isinstance(image, str | os.PathLike):
            image = read_image(image)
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
        # Half the width of a `fade` that is as high and as steep.
        return FADE_SLOPE / 2 * float(np.abs(self.values).max()) / self.steepest_slope

    @cached_property
    def hull(self) -> np.ndarray | None:
        box = occupied_box(self.values)
        if box is None or any(span.start == 0 or span.stop == count for span, count in zip(box, self.grid.shape)):
            return None  # Values at the edge hold for ever.
        return self.grid.crop(*box).pad(2 if self.smooth else 1).corners()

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
        matrix = _mirrored_spline_matrix if self.smooth else linear_weights
        return along_axes(self.values, [matrix(index, n).astype(float) for index, n in zip(axes, self.grid.shape)])


@node
class WeightFunction(Region):
    """Weights that a function of your own gives, used as they are.

    Parameters
    ----------
    function
        From points (n, d) in LPS millimetres to finite weights (n,). A model file holds only its name.
    detail
        The size of its finest variation, in millimetres.

    Examples
    --------
    >>> def upwards(points):
    ...     return np.clip(points[:, 2] / 100, 0, 1)
    >>> gpmm.kernels.WeightFunction(upwards, detail=25)([[0, 0, 50]])
    array([0.5])
    """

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
    """`1 - w(x)`. `~region` makes one.

    Parameters
    ----------
    region
        Its weights are `w`.

    Examples
    --------
    >>> ~gpmm.kernels.Sphere([0, 0], 10)
    Outside(region=Sphere(centre=[0.0, 0.0], radius=10, softness=5))
    """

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


def region(source: ShapeLike, segments: Segments = None, softness: float | None = None) -> Region:
    """The region of some segments or of a mesh: 1 inside, and fading with the distance outside as `Region` states.

    Parameters
    ----------
    source
        A segmentation, a label map, a mesh or a path. A mesh includes what it encloses.
    segments
        The names or label values of the segments that count. By default, all.
    softness
        How far outside the weight reaches 0, in millimetres. By default, a quarter of the side of a cube of the same
        volume, and at least three voxels.

    Returns
    -------
    Region

    Examples
    --------
    >>> near_ulna = gpmm.kernels.region("F.seg.nrrd", "ulna", softness=10)
    >>> kernel = gpmm.kernels.Gaussian(sigma=8, sd=2).within(near_ulna)
    """
    shape = Shape.of(source, segments)
    softness = checked_softness(softness, [shape])
    grid = grid_round([shape], softness, softness / 6)
    # The spline blurs the weights by about a cell, so their ramp is that much shorter.
    cell = min(grid.spacing.max(), softness / 6)
    return WeightMap(grid, fade((shape.distances(grid) - cell / 2) / (softness - cell)), smooth=True)


def as_region(source: RegionLike, softness: float | None = None) -> Region:
    """A region as it is, a function or a floating-point image as weights, and any other shape with a soft edge."""
    if isinstance(source, Region):
        return source
    if callable(source):
        return WeightFunction(source)
    if isinstance(source, str | os.PathLike):
        source = read_reference(source)
    if holds_weights(source):
        return WeightMap.of(source)
    return region(source, softness=softness)


def holds_weights(source: object) -> bool:
    """Whether this is a floating-point image, and no mask that was stored as one."""
    if not isinstance(source, sitk.Image) or source.GetPixelID() not in (sitk.sitkFloat32, sitk.sitkFloat64):
        return False
    values = sitk.GetArrayViewFromImage(source)
    return bool(((values != 0) & (values != 1)).any())


def fade(t: np.ndarray) -> np.ndarray:
    """1 up to t = 0 and 0 from t = 1, with a level start and end: one minus the smoothstep function."""
    t = np.clip(t, 0, 1)
    return 1 - t * t * (3 - 2 * t)


def _mirrored_spline_matrix(index: np.ndarray, count: int) -> np.ndarray:
    """As `linear_weights`, for the coefficients of cubic B-splines that are mirrored at both ends."""
    with_outer_knots = bspline_matrix(np.clip(index, 0, count - 1) + 1.0, count + 2)
    mirroring = np.eye(count)[np.pad(np.arange(count), 1, "reflect")]
    return with_outer_knots @ mirroring


def _cube_corners(dimension: int) -> np.ndarray:
    return np.array(list(product((-1, 1), repeat=dimension)))
