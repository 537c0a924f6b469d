"""Regions and principal axes from segments, label maps and meshes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.segmentation import Segmentation
from gpmm.geometry.surface import Surface
from gpmm.kernels.base import Kernel
from gpmm.kernels.linear import Rigid
from gpmm.kernels.regions import Region, WeightMap, fade
from gpmm.kernels.rules import Sum

MAX_CELLS = 2_000_000
"""A region's weights are kept on a grid of about this many points at most."""


@dataclass(frozen=True, eq=False)
class Shape:
    """A set of voxels, cropped to their box."""

    inside: np.ndarray
    grid: Grid
    name: str

    @classmethod
    def all_of(cls, source: Any, segments: Any = None) -> list[Shape]:
        """Each chosen segment of a segmentation or label map, or a mesh with what it encloses."""
        if isinstance(source, Surface):
            return [cls._filled(source)]
        if isinstance(source, sitk.Image):
            source = Segmentation.of(source)
        if not isinstance(source, Segmentation):
            raise InputError(f"A region cannot be a {type(source).__name__}. Give a segment, a label map or a mesh.")
        shapes = []
        for segment in source.select(segments):
            inside = sitk.GetArrayViewFromImage(source.layers[segment.layer]) == segment.value
            if inside.any() or segments is not None:
                shapes.append(cls.cropped(inside, source.grid, segment.name))
        if not shapes:
            raise InputError("The region is empty. Paint a segment first.")
        return shapes

    @classmethod
    def of(cls, source: Any, segments: Any = None) -> Shape:
        """The chosen segments as one."""
        if isinstance(source, sitk.Image) and segments is None and source.GetNumberOfComponentsPerPixel() == 1:
            return cls.cropped(sitk.GetArrayViewFromImage(source) != 0, Grid.of(source), "the region")
        source = Segmentation.of(source) if isinstance(source, sitk.Image) else source
        return cls.of(source.mask(segments)) if isinstance(source, Segmentation) else cls.all_of(source)[0]

    @classmethod
    def cropped(cls, inside: np.ndarray, grid: Grid, name: str) -> Shape:
        axes = set(range(inside.ndim))
        ends = [np.flatnonzero(inside.any(tuple(axes - {axis}))) for axis in sorted(axes)]
        if not len(ends[0]):
            raise InputError(f"{name!r} is empty. Paint it first, or choose another segment.")
        box = tuple(slice(end[0], end[-1] + 1) for end in ends)
        return cls(inside[box], grid.crop(*box), name)

    @classmethod
    def _filled(cls, surface: Surface) -> Shape:
        points = np.asarray(surface.points, float)
        if not len(points) or not np.ptp(points, axis=0).any():
            raise InputError("The region's mesh is empty.")
        extent = np.maximum(np.ptp(points, axis=0), np.ptp(points, axis=0).max() / 50)
        cell = (extent.prod() / 200_000) ** (1 / len(extent))
        grid = Grid.around(points, cell).pad(1)
        inside = np.zeros(grid.shape, np.uint8)
        corners = grid.to_index(points)[surface.triangles]
        inside[*np.round(grid.to_index(points)).astype(int).T] = 1
        # Samples half a cell apart leave no gap in the shell.
        cuts = np.ceil(2 * np.linalg.norm(corners - np.roll(corners, 1, 1), axis=2).max(1, initial=0.5)).astype(int)
        for cut in np.unique(cuts):
            i, j = np.triu_indices(cut + 1)
            samples = np.column_stack([i, j - i, cut - j]) / cut @ corners[cuts == cut]
            inside[*np.round(samples).astype(int).reshape(-1, grid.dimension).T] = 1
        return cls.cropped(sitk.GetArrayFromImage(sitk.BinaryFillhole(grid.image(inside))) > 0, grid, "mesh")

    def points(self) -> np.ndarray:
        """The voxel centres, or of a large shape some 100,000 of them."""
        index = np.flatnonzero(self.inside)
        return self.grid.to_world(np.transpose(np.unravel_index(index[:: len(index) // 100_000 | 1], self.grid.shape)))

    @property
    def softness(self) -> float:
        """The default width of its edge: a quarter of the side of a cube as large, and at least three voxels."""
        side = (self.inside.sum() * self.grid.spacing.prod()) ** (1 / self.grid.dimension)
        return float(max(side / 4, 3 * self.grid.spacing.min()))

    def distances(self, grid: Grid) -> np.ndarray:
        """From each point of a parallel grid to the nearest of its cells that holds some of the shape; 0 in those."""
        inside = self.inside
        for axis, (own, theirs) in enumerate(zip(self.grid.axes_in(grid) or (), grid.axes_in(self.grid) or ())):
            # A cell takes the voxels nearest to it, and also the voxel that it lies in.
            member = np.round(own) == np.arange(len(theirs))[:, None]
            member |= np.round(theirs)[:, None] == np.arange(len(own))
            inside = np.stack([inside.compress(row, axis).any(axis) for row in member], axis)
        image = grid.image(inside.view(np.uint8))
        distances = sitk.SignedMaurerDistanceMap(image, squaredDistance=False, useImageSpacing=True)
        return np.where(inside, 0, np.abs(sitk.GetArrayFromImage(distances)))


def only_segments(source: Any, segments: Any) -> Any:
    """A shape with the voxels of all but the chosen segments erased. A mesh has no segments, and stays."""
    if segments is None or isinstance(source, Surface):
        return source
    segmentation = Segmentation.of(source) if isinstance(source, sitk.Image) else source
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


def region(source: Any, segments: Any = None, softness: float | None = None) -> Region:
    """1 in the chosen segments (by default, all) of a segmentation or label map, or on and in a mesh, then fading."""
    shape = Shape.of(source, segments)
    softness = _checked(softness, [shape])
    grid = _grid([shape], softness, softness / 6)
    # The spline blurs the weights by about a cell, so their ramp is that much shorter.
    cell = min(grid.spacing.max(), softness / 6)
    return WeightMap(grid, fade((shape.distances(grid) - cell / 2) / (softness - cell)), smooth=True)


def principal_axes(source: Any, segments: Any = None) -> np.ndarray:
    """The axes of a segment, a mesh or points (n, d), as rows, the longest first."""
    points = source.points if isinstance(source, Surface) else source
    points = points if isinstance(points, np.ndarray) else Shape.of(source, segments).points()
    axes = np.linalg.eigh(np.cov(points.T, bias=True))[1].T[::-1]
    return axes * np.sign(np.take_along_axis(axes, np.abs(axes).argmax(1, keepdims=True), 1))


def rigid_segments(
    soft: Kernel, bones: Any, segments: Any = None, sd: float = 5, degrees: float = 5, softness: float | None = None
) -> Sum:
    """Rigid here, soft elsewhere: each segment moves on its own as a `Rigid`, and `soft` acts only outside them all.

    A bone carries the tissue within `softness` along, and shares it with its neighbours by distance.
    """
    shapes = bones if isinstance(bones, list) else Shape.all_of(bones, segments)
    softness = _checked(softness, shapes)
    grid = _grid(shapes, softness, max(softness / 8, shapes[0].grid.spacing.min()))
    boxes = [_box(grid, shape, softness) for shape in shapes]
    # Interpolation blurs a weight by one cell, so a bone's plateau is one cell wider than the bone.
    cell = float(grid.spacing.max())
    distances = [shape.distances(grid.crop(*box)) for shape, box in zip(shapes, boxes)]
    reaches = [fade((distance - cell) / softness) for distance in distances]
    pulls = [reach / np.maximum(distance, cell / 100) ** 4 for reach, distance in zip(reaches, distances)]
    reach, pull = np.zeros((2, *grid.shape), np.float32)
    for box, own_reach, own_pull in zip(boxes, reaches, pulls):
        reach[box] = np.maximum(reach[box], own_reach)
        pull[box] += own_pull
    parts = [soft.outside(WeightMap(grid, reach))]
    for shape, box, own in zip(shapes, boxes, pulls):
        weights = WeightMap(grid.crop(*box), reach[box] * own / np.maximum(pull[box], 1e-30))
        name = " ".join("".join(c if c.isprintable() else " " for c in shape.name).split())
        parts.append(Rigid(sd, degrees, shape.points().mean(0)).within(weights).named(f"rigid {name}"))
    return Sum(tuple(parts))


def _checked(softness: float | None, shapes: Sequence[Shape]) -> float:
    if softness is None:
        return float(np.median([shape.softness for shape in shapes]))
    if not 0 < softness < np.inf:
        raise InputError(f"softness must be a positive number of millimetres, not {softness!r}.")
    return softness


def _grid(shapes: Sequence[Shape], softness: float, cell: float) -> Grid:
    """A grid along the shapes' axes that ends beyond the reach of all."""
    corners, direction = np.vstack([shape.grid.corners() for shape in shapes]), shapes[0].grid.direction
    extent = Grid.around(corners, cell, direction).extent + 2 * softness
    cell = max(cell, (extent.prod() / MAX_CELLS) ** (1 / len(extent)))
    return Grid.around(corners, cell, direction).pad(_reach(shapes[0], softness, cell))


def _box(grid: Grid, shape: Shape, softness: float) -> tuple[slice, ...]:
    index, reach = np.round(grid.to_index(shape.grid.corners())).astype(int), _reach(shape, softness, grid.spacing[0])
    return tuple(slice(max(low - reach, 0), high + reach + 1) for low, high in zip(index.min(0), index.max(0)))


def _reach(shape: Shape, softness: float, cell: float) -> int:
    return int((softness + shape.grid.spacing.max() / 2) / cell) + 4
