"""Segments, label maps and meshes as sets of voxels, from which regions and axes are made."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.geometry import rotations
from gpmm.geometry.grid import Grid
from gpmm.geometry.segmentation import Segmentation
from gpmm.geometry.surface import Surface
from gpmm.io.references import read_shape

ShapeData: TypeAlias = Segmentation | sitk.Image | Surface
ShapeLike: TypeAlias = ShapeData | str | os.PathLike[str]
Segments = Iterable[str | int] | str | int | None
"""Names in any letter case or label values; None stands for all."""

MAX_CELLS = 2_000_000
"""A region's weights are kept on a grid of about this many points at most."""
_MESH_CELLS = 200_000
"""About this many voxels fill the box of a mesh."""


def as_shape_data(source: ShapeLike) -> ShapeData:
    """An object as it is, or the mesh or segmentation in a file."""
    return read_shape(source) if isinstance(source, str | os.PathLike) else source


@dataclass(frozen=True, eq=False)
class Shape:
    """A set of voxels, cropped to their box."""

    inside: np.ndarray
    grid: Grid
    name: str

    @classmethod
    def all_of(cls, source: ShapeLike, segments: Segments = None) -> list[Shape]:
        """Each chosen segment of a segmentation or label map, or a mesh with what it encloses."""
        source = as_shape_data(source)
        if isinstance(source, Surface):
            return [cls._filled(source)]
        segmentation, shapes = _as_segmentation(source), []
        for segment in segmentation.select(segments):
            inside = sitk.GetArrayViewFromImage(segmentation.layers[segment.layer]) == segment.value
            if inside.any() or segments is not None:
                shapes.append(cls.cropped(inside, segmentation.grid, segment.name))
        if not shapes:
            raise InputError("The region is empty. Paint a segment first.")
        return shapes

    @classmethod
    def of(cls, source: ShapeLike, segments: Segments = None) -> Shape:
        """The chosen segments as one."""
        source = as_shape_data(source)
        if isinstance(source, Surface):
            return cls._filled(source)
        is_mask = isinstance(source, sitk.Image) and segments is None and source.GetNumberOfComponentsPerPixel() == 1
        mask = source if is_mask else _as_segmentation(source).mask(segments)
        return cls.cropped(sitk.GetArrayViewFromImage(mask) != 0, Grid.of(mask), "the region")

    @classmethod
    def cropped(cls, inside: np.ndarray, grid: Grid, name: str) -> Shape:
        """The voxels of a grid that are marked."""
        if (box := occupied_box(inside)) is None:
            raise InputError(f"{name!r} is empty. Paint it first, or choose another segment.")
        return cls(inside[box], grid.crop(*box), name)

    @classmethod
    def _filled(cls, surface: Surface) -> Shape:
        """The voxels that a mesh touches or encloses."""
        points = np.asarray(surface.points, float)
        if not len(points) or not np.ptp(points, axis=0).any():
            raise InputError("The region's mesh is empty.")
        sides = np.ptp(points, axis=0)
        sides = np.maximum(sides, sides.max() / 50)
        grid = Grid.around(points, (sides.prod() / _MESH_CELLS) ** (1 / len(sides))).pad(1)
        shell, vertices = np.zeros(grid.shape, np.uint8), grid.to_index(points)
        shell[*np.round(vertices).astype(int).T] = 1
        # Each triangle is sampled on a barycentric lattice. Samples half a cell apart leave no gap in the shell.
        corners = vertices[surface.triangles]
        longest_edges = np.linalg.norm(corners - np.roll(corners, 1, 1), axis=2).max(1, initial=0.5)
        divisions = np.ceil(2 * longest_edges).astype(int)
        for count in np.unique(divisions):
            i, j = np.triu_indices(count + 1)
            samples = np.column_stack([i, j - i, count - j]) / count @ corners[divisions == count]
            shell[*np.round(samples).astype(int).reshape(-1, grid.dimension).T] = 1
        return cls.cropped(sitk.GetArrayFromImage(sitk.BinaryFillhole(grid.image(shell))) > 0, grid, "mesh")

    def points(self) -> np.ndarray:
        """The voxel centres, or of a large shape some 100,000 of them."""
        voxels = np.flatnonzero(self.inside)
        step = len(voxels) // 100_000 | 1  # An odd step does not keep to a few columns of an even box.
        return self.grid.to_world(np.transpose(np.unravel_index(voxels[::step], self.grid.shape)))

    @property
    def softness(self) -> float:
        """The default width of its edge: a quarter of the side of a cube as large, and at least three voxels."""
        side = (self.inside.sum() * self.grid.spacing.prod()) ** (1 / self.grid.dimension)
        return float(max(side / 4, 3 * self.grid.spacing.min()))

    def distances(self, grid: Grid) -> np.ndarray:
        """From each point of a parallel grid to the nearest of its cells that holds some of the shape; 0 in those."""
        voxels_in_cells, cells_in_voxels = self.grid.axes_in(grid), grid.axes_in(self.grid)
        assert voxels_in_cells is not None and cells_in_voxels is not None
        inside = self.inside
        for axis, (voxels, cells) in enumerate(zip(voxels_in_cells, cells_in_voxels)):
            # A cell takes the voxels nearest to it, and also the voxel that it lies in.
            members = np.round(voxels) == np.arange(len(cells))[:, None]
            members |= np.round(cells)[:, None] == np.arange(len(voxels))
            inside = np.stack([inside.compress(row, axis).any(axis) for row in members], axis)
        image = grid.image(inside.view(np.uint8))
        distances = sitk.SignedMaurerDistanceMap(image, squaredDistance=False, useImageSpacing=True)
        return np.where(inside, 0, np.abs(sitk.GetArrayFromImage(distances)))

    def margin(self, softness: float, cell: float) -> int:
        """How many cells of this size beyond its box its weights can reach, with room for interpolating them."""
        return int((softness + self.grid.spacing.max() / 2) / cell) + 4


def principal_axes(source: ShapeLike | np.ndarray, segments: Segments = None) -> np.ndarray:
    """The eigenvectors of the covariance of a shape's voxels or vertices, for `Kernel.along`.

    Parameters
    ----------
    source
        A segmentation, a label map, a mesh, a path, or points (n, d).
    segments
        The names or label values of the segments that count. By default, all.

    Returns
    -------
    numpy.ndarray
        Unit vectors as rows, (d, d), the longest axis first. Each has its largest component positive.

    Examples
    --------
    >>> axes = gpmm.kernels.principal_axes("F.seg.nrrd", "ulna")
    >>> kernel = gpmm.kernels.Gaussian(40, sd=2).along(axes, [3, 1, 1])
    """
    data = source if isinstance(source, np.ndarray) else as_shape_data(source)
    if isinstance(data, Surface):
        points = data.points
    elif isinstance(data, np.ndarray):
        points = data
    else:
        points = Shape.of(data, segments).points()
    axes = rotations.principal_axes(points)[1].T
    largest_components = np.take_along_axis(axes, np.abs(axes).argmax(1, keepdims=True), 1)
    return axes * np.sign(largest_components)


def only_segments(source: ShapeLike, segments: Segments) -> ShapeData:
    """A shape with the voxels of all but the chosen segments erased. A mesh has no segments, and stays."""
    source = as_shape_data(source)
    if segments is None or isinstance(source, Surface):
        return source
    segmentation = _as_segmentation(source)
    chosen = tuple(dict.fromkeys(segmentation.select(segments)))
    layers = []
    for number, layer in enumerate(segmentation.layers):
        labels = sitk.GetArrayViewFromImage(layer)
        kept = np.zeros_like(labels)
        for segment in chosen:
            if segment.layer == number:
                kept[labels == segment.value] = segment.value
        layers.append(segmentation.grid.image(kept))
    return Segmentation(tuple(layers), chosen)


def occupied_box(values: np.ndarray) -> tuple[slice, ...] | None:
    """The smallest box that holds every value other than zero, or None if there is none."""
    box = []
    for axis in range(values.ndim):
        occupied = np.flatnonzero(values.any(tuple(other for other in range(values.ndim) if other != axis)))
        if not len(occupied):
            return None
        box.append(slice(occupied[0], occupied[-1] + 1))
    return tuple(box)


def checked_softness(softness: float | None, shapes: Sequence[Shape]) -> float:
    """The given width of an edge, or else the median of the shapes' defaults."""
    if softness is None:
        return float(np.median([shape.softness for shape in shapes]))
    if not 0 < softness < np.inf:
        raise InputError(f"softness must be a positive number of millimetres, not {softness!r}.")
    return softness


def grid_round(shapes: Sequence[Shape], softness: float, cell: float) -> Grid:
    """A grid along the shapes' axes that ends beyond the reach of all. Its cells grow if there would be too many."""
    corners, direction = np.vstack([shape.grid.corners() for shape in shapes]), shapes[0].grid.direction
    extent = Grid.around(corners, cell, direction).extent + 2 * softness
    cell = max(cell, (extent.prod() / MAX_CELLS) ** (1 / len(extent)))
    return Grid.around(corners, cell, direction).pad(shapes[0].margin(softness, cell))


def _as_segmentation(source: Segmentation | sitk.Image) -> Segmentation:
    if isinstance(source, sitk.Image):
        return Segmentation.of(source)
    if not isinstance(source, Segmentation):
        raise InputError(f"A region cannot be a {type(source).__name__}. Give a segment, a label map or a mesh.")
    return source
