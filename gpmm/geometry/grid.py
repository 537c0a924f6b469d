"""A regular lattice of points in world space, and images and boxes on it."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations, product

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

from gpmm.errors import InputError

Box = tuple[slice, ...]
"""A box of an array, or of its grid: one slice for each axis."""


@dataclass(frozen=True, eq=False)
class Grid:
    """The points `origin + steps @ index`, in 2D or 3D: the geometry of an image without its voxels.

    Everything per axis is in numpy's array order; only `of` and `place` know that ITK counts the other way round.

    Attributes
    ----------
    shape : tuple of int
        The number of points along each array axis.
    origin : numpy.ndarray
        The first point, in LPS millimetres.
    steps : numpy.ndarray
        (d, d). Column k is the world displacement of one step along array axis k, in millimetres.

    Examples
    --------
    >>> grid = Grid.of(gpmm.io.read_image("fixed.nrrd"))
    >>> grid
    <Grid: 26 x 26 x 26 points, 4 x 4 x 4 mm apart>
    >>> grid.crop(slice(10, 12)).shape
    (2, 26, 26)
    >>> grid.contains([grid.centre, [0, 0, 500]]), grid.corners().shape
    (array([ True, False]), (8, 3))
    >>> grid.holding(grid.pad(2).corners()).matches(grid.pad(2))
    True
    """

    shape: tuple[int, ...]
    origin: np.ndarray
    steps: np.ndarray

    def __repr__(self) -> str:
        spacing = " x ".join(f"{step:.4g}" for step in self.spacing)
        return f"<Grid: {' x '.join(map(str, self.shape))} points, {spacing} mm apart>"

    @classmethod
    def of(cls, image: sitk.Image | Grid) -> Grid:
        """Take the geometry of an image.

        Parameters
        ----------
        image
            An image, or a grid, which is returned as it is. `gpmm.io.as_grid` also takes a file.

        Returns
        -------
        Grid
            The voxel centres.
        """
        if isinstance(image, Grid):
            return image
        if not isinstance(image, sitk.Image):
            raise InputError(f"Expected a SimpleITK image, not {type(image).__name__}. gpmm.io.as_grid takes files.")
        direction = np.reshape(image.GetDirection(), (image.GetDimension(), -1))
        steps = (direction * image.GetSpacing())[:, ::-1]
        return cls(tuple(image.GetSize()[::-1]), np.array(image.GetOrigin()), steps)

    @classmethod
    def around(cls, points: np.ndarray, spacing: ArrayLike, direction: np.ndarray | None = None) -> Grid:
        """Lay a grid round some points.

        Parameters
        ----------
        points
            (n, d), in millimetres.
        spacing
            In millimetres: one number, or one for each array axis.
        direction
            The world direction of each array axis, as columns. By default they are z, y and x.

        Returns
        -------
        Grid
            The smallest that holds the points, centred on them.
        """
        if direction is None:
            direction = _usual_direction(points.shape[1])
        steps = direction * np.asarray(spacing)
        index = points @ np.linalg.inv(steps).T
        low, high = index.min(0), index.max(0)
        intervals = np.ceil(high - low - 1e-6)
        return cls(tuple(int(n) + 1 for n in intervals), steps @ (low + high - intervals) / 2, steps)

    def image(self, array: np.ndarray) -> sitk.Image:
        """Make an image on this grid.

        Parameters
        ----------
        array
            Of the grid's shape. One further axis makes a vector image.

        Returns
        -------
        SimpleITK.Image
            With a copy of the array.

        Examples
        --------
        >>> grid = Grid((3, 4), np.zeros(2), 10 * np.eye(2))
        >>> grid.image(np.zeros(grid.shape)).GetSize()
        (4, 3)
        """
        return self.place(sitk.GetImageFromArray(array, isVector=array.ndim > self.dimension))

    def place(self, image: sitk.Image) -> sitk.Image:
        """Give this grid's geometry to an image.

        Parameters
        ----------
        image
            Of the grid's shape. It is changed in place.

        Returns
        -------
        SimpleITK.Image
            The same image.

        Examples
        --------
        >>> grid = Grid((3, 4), np.zeros(2), 10 * np.eye(2))
        >>> grid.place(sitk.Image([4, 3], sitk.sitkUInt8)).GetSpacing()
        (10.0, 10.0)
        """
        image.SetOrigin(self.origin.tolist())
        image.SetSpacing(self.spacing[::-1].tolist())
        image.SetDirection(self.direction[:, ::-1].ravel().tolist())
        return image

    @property
    def dimension(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def count(self) -> int:
        """The number of points."""
        return int(np.prod(self.shape, dtype=np.int64))

    @property
    def box(self) -> Box:
        """The slices that take the whole grid."""
        return tuple(slice(0, n) for n in self.shape)

    @property
    def spacing(self) -> np.ndarray:
        """The length of a step along each array axis, in millimetres."""
        return np.linalg.norm(self.steps, axis=0)

    @property
    def direction(self) -> np.ndarray:
        """The world direction of each array axis, as columns."""
        return self.steps / self.spacing

    @property
    def extent(self) -> np.ndarray:
        """The distance from the first point to the last along each array axis, in millimetres."""
        return (np.array(self.shape) - 1) * self.spacing

    @property
    def centre(self) -> np.ndarray:
        """The middle of the grid, in LPS millimetres."""
        return self.to_world((np.array(self.shape) - 1) / 2)

    def to_world(self, index: ArrayLike) -> np.ndarray:
        """Place array indices in the world.

        Parameters
        ----------
        index
            (..., d), not necessarily whole numbers.

        Returns
        -------
        numpy.ndarray
            Points (..., d), in LPS millimetres.

        Examples
        --------
        >>> grid = Grid((3, 4), np.zeros(2), 10 * np.eye(2))
        >>> grid.to_world([1, 2.5])
        array([10., 25.])
        """
        return np.asarray(index) @ self.steps.T + self.origin

    def to_index(self, points: ArrayLike) -> np.ndarray:
        """Find world points in the array.

        Parameters
        ----------
        points
            (..., d), in LPS millimetres.

        Returns
        -------
        numpy.ndarray
            Continuous indices (..., d).

        Examples
        --------
        >>> grid = Grid((3, 4), np.zeros(2), 10 * np.eye(2))
        >>> grid.to_index([10, 25])
        array([1. , 2.5])
        """
        return (np.asarray(points) - self.origin) @ np.linalg.inv(self.steps).T

    def points(self) -> np.ndarray:
        """List every point.

        Returns
        -------
        numpy.ndarray
            (count, d) in LPS millimetres, in the order of a flattened array.
        """
        return self.to_world(np.indices(self.shape).reshape(self.dimension, -1).T)

    def corners(self) -> np.ndarray:
        """List the points at the corners.

        Returns
        -------
        numpy.ndarray
            (4, 2) or (8, 3), in LPS millimetres.
        """
        return self.to_world(list(product(*[(0, n - 1) for n in self.shape])))

    def contains(self, points: ArrayLike, margin: float = 0.5) -> np.ndarray:
        """Tell which points lie in the grid's box.

        Parameters
        ----------
        points
            (..., d), in LPS millimetres.
        margin
            How many steps the box reaches past the outermost grid points.

        Returns
        -------
        numpy.ndarray
            One truth value a point.
        """
        index = self.to_index(points)
        return np.all((index >= -margin) & (index <= np.array(self.shape) - 1 + margin), axis=-1)

    def crop(self, *box: slice) -> Grid:
        """Take a part of the grid.

        Parameters
        ----------
        *box
            Slices of the first array axes, which may have steps.

        Returns
        -------
        Grid
            That of `array[box]`.
        """
        ranges = [range(n)[s] for n, s in zip(self.shape, box + (slice(None),) * self.dimension)]
        origin = self.to_world([r.start for r in ranges])
        return Grid(tuple(map(len, ranges)), origin, self.steps * [r.step for r in ranges])

    def reoriented(self, array: np.ndarray, direction: np.ndarray | None = None) -> tuple[np.ndarray, Grid]:
        """Reorder and reverse the axes, so that the same voxels give the same array however they were stored.

        Parameters
        ----------
        array
            Values on this grid.
        direction
            The world directions that the axes are to come nearest to, as columns. By default they are z, y and x.

        Returns
        -------
        view : numpy.ndarray
            Of the array.
        grid : Grid
            That of the view.

        Examples
        --------
        >>> grid = Grid((3, 4), np.zeros(2), 10 * np.eye(2))
        >>> grid.reoriented(np.zeros(grid.shape))[1].shape
        (4, 3)
        """
        d = self.dimension
        cosines = self.direction.T @ (_usual_direction(d) if direction is None else direction)
        order = list(max(permutations(range(d)), key=lambda order: np.abs(cosines[order, range(d)]).sum()))
        senses = [slice(None, None, -1 if cosine < 0 else 1) for cosine in cosines[order, range(d)]]
        transposed = Grid(tuple(self.shape[axis] for axis in order), self.origin, self.steps[:, order])
        return array.transpose(order)[*senses], transposed.crop(*senses)

    def holding(self, points: np.ndarray) -> Grid:
        """Grow the grid by whole steps.

        Parameters
        ----------
        points
            (n, d), in LPS millimetres.

        Returns
        -------
        Grid
            The smallest that holds this grid and the points.
        """
        index = self.to_index(np.vstack([self.corners(), points]))
        low, high = np.floor(index.min(0) + 1e-3), np.ceil(index.max(0) - 1e-3)
        return Grid(tuple(int(n) for n in high - low + 1), self.to_world(low), self.steps)

    def pad(self, count: int) -> Grid:
        """Add points on every side.

        Parameters
        ----------
        count
            How many. A negative number removes them.

        Returns
        -------
        Grid
            With the same centre.
        """
        return Grid(tuple(n + 2 * count for n in self.shape), self.to_world([-count] * self.dimension), self.steps)

    def matches(self, other: Grid, tolerance: float = 1e-3) -> bool:
        """Compare with another grid.

        Parameters
        ----------
        other
            Any grid.
        tolerance
            As a share of this grid's shortest step.

        Returns
        -------
        bool
            Whether both hold the same points in the same order.
        """
        if self.shape != other.shape:
            return False
        return bool(np.abs(self.corners() - other.corners()).max() <= tolerance * self.spacing.min())

    def axes_in(self, other: Grid) -> list[np.ndarray] | None:
        """Find this grid's points in a parallel one, axis by axis.

        Parameters
        ----------
        other
            Any grid.

        Returns
        -------
        list of numpy.ndarray or None
            For each axis, continuous indices of `other`. None unless the two grids' axes are parallel.

        Examples
        --------
        >>> grid = Grid((3, 4), np.zeros(2), 10 * np.eye(2))
        >>> grid.crop(slice(1, 3)).axes_in(grid)
        [array([1., 2.]), array([0., 1., 2., 3.])]
        """
        steps = np.linalg.solve(other.steps, self.steps)
        along = np.diag(steps)
        if np.abs((steps - np.diag(along)) * self.shape).max() > 1e-4:
            return None
        return [start + step * np.arange(n) for start, step, n in zip(other.to_index(self.origin), along, self.shape)]


def _usual_direction(dimension: int) -> np.ndarray:
    """The array axes z, y and x of an image with ITK's identity direction."""
    return np.eye(dimension)[:, ::-1]


def new_image(size: Sequence[int], dtype: np.dtype, components: int = 1) -> tuple[sitk.Image, np.ndarray]:
    """An image of zeros, and a writable view of its voxels. Filling that saves a copy of the whole volume."""
    pixel = sitk.GetImageFromArray(np.zeros((1, 1, 1), dtype), isVector=components > 1).GetPixelID()
    image = sitk.Image([int(length) for length in size], pixel, components)
    return image, writable(image)


def writable(image: sitk.Image) -> np.ndarray:
    """The voxels of an image that nothing else shares, in a view that lasts as long as it does."""
    view = sitk.GetArrayViewFromImage(image)
    memory = (ctypes.c_char * view.nbytes).from_address(view.ctypes.data)
    return np.frombuffer(memory, view.dtype).reshape(view.shape)


def bounding_box(inside: np.ndarray, margin: float = 0) -> Box:
    """The slices that hold every true voxel, grown by `margin` times their length and then by two voxels at least."""
    box = []
    for axis, length in enumerate(inside.shape):
        filled = np.flatnonzero(inside.any(tuple(k for k in range(inside.ndim) if k != axis)))
        first, last = int(filled[0]), int(filled[-1])
        extra = max(2, round(margin * (last - first))) if margin else 0
        box.append(slice(max(first - extra, 0), min(last + 1 + extra, length)))
    return tuple(box)
