"""What a model is built on."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.segmentation import Segmentation
from gpmm.geometry.surface import Surface
from gpmm.io.files.paths import PathLike
from gpmm.io.landmarks import read_landmarks
from gpmm.io.references import read_reference
from gpmm.io.warpable import is_point_file
from gpmm.kernels.shapes import principal_axes
from gpmm.models.bases.base import Places, as_points, shape_of

PlacesLike: TypeAlias = sitk.Image | Segmentation | Grid | Surface | ArrayLike | PathLike
"""The voxels of an image, a segmentation or a grid, the vertices of a surface, points (n, d), or the file of one."""

LATTICE_POINTS = 20_000
"""An image stands for a lattice of about this many points, unless other places are asked for."""


@dataclass(frozen=True, eq=False)
class Reference:
    """A box, and in it either every point or the vertices of a surface. A point cloud has no triangles."""

    grid: Grid
    surface: Surface | None = None

    @classmethod
    def of(cls, domain: PlacesLike) -> Reference:
        """From an image, a segmentation, a grid, a surface or points (n, d). Only the geometry is kept."""
        domain = read_if_path(domain)
        if isinstance(domain, sitk.Image):
            if domain.GetDimension() not in (2, 3):
                raise InputError(f"The reference is a {domain.GetDimension()}D image. Give one 2D or 3D volume.")
            return cls(Grid.of(domain))
        if isinstance(domain, Grid):
            return cls(domain)
        if isinstance(domain, Segmentation):
            return cls(domain.grid)
        if isinstance(domain, Surface):
            return cls._of_mesh(domain.points, domain.triangles)
        return cls._of_mesh(domain, np.zeros((0, 3)))

    @classmethod
    def _of_mesh(cls, vertices: object, faces: np.ndarray) -> Reference:
        points = checked_points(vertices, "The reference").copy()
        size = np.ptp(points, axis=0).max() if len(points) else 0
        if not size:
            raise InputError("The reference needs at least two different points.")
        triangles = np.array(faces, np.int64)
        points.flags.writeable = triangles.flags.writeable = False
        # A long bone that lies aslant fits a much smaller box along its own axes, and so needs fewer coefficients.
        upright = Grid.around(points, size / 64).pad(2)
        aligned = Grid.around(points, size / 64, principal_axes(points).T).pad(2)
        return cls(aligned if 2 * aligned.count < upright.count else upright, Surface(points, triangles))

    def check_same(self, domain: PlacesLike, name: str) -> None:
        """Refuse an image or a mesh with another geometry."""
        other = Reference.of(domain)
        if not (self.grid.matches(other.grid) and self.points.shape == other.points.shape):
            raise InputError(f"{name} is not the reference on which the model was built. Build its prior on this one.")

    @property
    def description(self) -> str:
        """A few words for a summary."""
        if self.surface is not None:
            return f"surface of {len(self.points):,} vertices"
        return f"image of {' x '.join(map(str, self.grid.shape[::-1]))} voxels"

    @cached_property
    def places(self) -> Places:
        """The vertices, or a lattice that spans the box."""
        return self.lattice(LATTICE_POINTS) if self.surface is None else self.surface.points

    @cached_property
    def points(self) -> np.ndarray:
        """The `places` as (n, d)."""
        return as_points(self.places)

    def checked_places(self, places: PlacesLike | None) -> Places:
        """Points, a surface, a grid or an image as places; None stands for the reference's own."""
        if places is None or places is self.places:
            return self.places
        places = read_if_path(places)
        if isinstance(places, sitk.Image):
            places = Grid.of(places)
        elif isinstance(places, Segmentation):
            places = places.grid
        if not isinstance(places, Grid):
            return checked_points(getattr(places, "points", places), "The places", self.grid.dimension)
        if places.dimension != self.grid.dimension:
            raise InputError(f"The model is {self.grid.dimension}D, and the image is {places.dimension}D.")
        return places

    def lattice(self, count: int) -> Grid:
        """About `count` evenly spaced points from corner to corner of the box, or all of the grid's if it has fewer."""
        grid = self.grid
        if grid.count <= count:
            return grid
        extent = grid.extent[grid.extent > 0]
        spacing = (extent.prod() / count) ** (1 / len(extent))
        intervals = np.minimum(np.maximum(np.round(grid.extent / spacing) - 1, 1), np.array(grid.shape) - 1)
        steps = grid.direction * np.where(intervals, grid.extent / np.maximum(intervals, 1), grid.spacing)
        return Grid(tuple(int(n) + 1 for n in intervals), grid.origin, steps)

    def support(self, scale: float, count: int | None = None) -> np.ndarray:
        """The points at which to factor a kernel with detail of this size, into at most `count` functions."""
        if self.surface is not None:
            return self.surface.points
        needed = min(np.prod(1.5 * self.grid.extent / scale + 1), 8 * count if count else np.inf)
        return self.lattice(int(np.clip(needed, LATTICE_POINTS / 4, LATTICE_POINTS * 5))).points()

    @cached_property
    def other_points(self) -> np.ndarray:
        """Points that are never factored: anywhere in an image, or between the vertices of a surface."""
        count = 3000
        if self.surface is None:
            fractions = np.random.default_rng(0).random((count, self.grid.dimension))
            return self.grid.to_world(fractions * (np.array(self.grid.shape) - 1))
        points, triangles = self.surface.points, self.surface.triangles
        if len(triangles):
            return points[thinned(triangles, count)].mean(1)
        from scipy.spatial import KDTree

        distinct = np.unique(points, axis=0)
        _, nearest_two = KDTree(distinct).query(thinned(distinct, count), 2)
        return distinct[nearest_two].mean(1)


def read_if_path(source: PlacesLike) -> PlacesLike:
    """The image, segmentation, surface or points in a file, and anything else as it is."""
    if not isinstance(source, str | os.PathLike):
        return source
    return read_landmarks(source).points if is_point_file(source) else read_reference(source)


def thinned(rows: np.ndarray, count: int) -> np.ndarray:
    """At most `count` rows, picked at random but the same on every run."""
    if len(rows) <= count:
        return rows
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), count, replace=False))]


def checked_field(displacements: ArrayLike, places: Places) -> np.ndarray:
    """Finite displacements as (n, d), one for each place."""
    count, dimension = shape_of(places)
    field = checked_points(displacements, "The displacements", dimension)
    if len(field) != count:
        raise InputError(f"There are {len(field):,} displacements for {count:,} places. Give one for each.")
    return field


def checked_points(points: object, name: str, dimension: int | None = None) -> np.ndarray:
    """Finite points as (n, d)."""
    try:
        array = np.asarray(points, float)
    except (TypeError, ValueError):
        raise InputError(f"{name} cannot be a {type(points).__name__}. Give an image, a surface or points.") from None
    if array.ndim != 2 or array.shape[1] not in ((2, 3) if dimension is None else (dimension,)):
        raise InputError(f"{name} must have the shape (n, {dimension or '2 or 3'}), not {array.shape}.")
    if not np.isfinite(array).all():
        raise InputError(f"{name} has coordinates that are not finite. Leave those points out.")
    return array
