"""Meshes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from gpmm.errors import InputError
from gpmm.geometry.labels import counted

NORMALS, TEXTURE = "Normals", "TCoords"
Cells = Mapping[str, tuple[np.ndarray, np.ndarray]]
"""For "Verts", "Lines", "Polys" or "Strips", as in VTK: the cells' offsets in a list of vertices, and that list."""


@dataclass(frozen=True, eq=False)
class Surface:
    """A mesh, with what else its file held.

    Attributes
    ----------
    points : numpy.ndarray
        The vertices (n, d), in LPS millimetres.
    triangles : numpy.ndarray
        (m, 3) vertex numbers. An outline or a point cloud has none.
    point_data : mapping of str to numpy.ndarray
        Named arrays with one row a vertex.
    cells : mapping
        The file's own cells, unless they are just the triangles. For "Verts", "Lines", "Polys" or "Strips", as in VTK,
        it holds the cells' offsets in a list of vertex numbers, and that list.
    cell_data : mapping of str to numpy.ndarray
        Named arrays with one row for each of `cells`, or without those for each triangle.

    Examples
    --------
    >>> triangle = Surface(np.eye(3), np.array([[0, 1, 2]]))
    >>> triangle.moved(10 * triangle.points)
    <Surface: 3 vertices, 1 triangle>
    """

    points: np.ndarray
    triangles: np.ndarray
    point_data: Mapping[str, np.ndarray] = field(default_factory=dict)
    cells: Cells = field(default_factory=dict)
    cell_data: Mapping[str, np.ndarray] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<Surface: {len(self.points):,} vertices, {counted(len(self.triangles), 'triangle')}>"

    def _repr_html_(self) -> str:
        from gpmm.pictures import notebook

        cells = self.triangles if len(self.triangles) else self.line_segments
        facts = {"Arrays": ", ".join([*self.point_data, *self.cell_data]) or None}
        picture = notebook.shape_picture(notebook.Drawn(self.points, cells if len(cells) else None))
        return notebook.summary(repr(self)[1:-1], facts, picture)

    @classmethod
    def of_cells(
        cls,
        points: np.ndarray,
        cells: Cells,
        point_data: Mapping[str, np.ndarray] | None = None,
        cell_data: Mapping[str, np.ndarray] | None = None,
    ) -> Surface:
        """Make a mesh of any cells.

        Parameters
        ----------
        points, cells, point_data, cell_data
            As the attributes. Cells that do not fit the points raise a ValueError.

        Returns
        -------
        Surface
            Its `triangles` are those of the strips, and of the polygons cut into fans.

        Examples
        --------
        >>> corners = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]])
        >>> Surface.of_cells(corners, {"Polys": (np.array([0, 4]), np.arange(4))})
        <Surface: 4 vertices, 2 triangles>
        """
        if not len(points) or not np.isfinite(points).all():
            raise ValueError("it has no vertices, or some that are not finite")
        cells = {
            kind: (offsets.astype(np.int64), vertices.astype(np.int64))
            for kind, (offsets, vertices) in cells.items()
            if len(vertices)
        }
        triangles = [np.empty((0, 3), np.int64)]
        for kind, (offsets, vertices) in cells.items():
            if offsets[0] != 0 or (np.diff(offsets) < 0).any():
                raise ValueError("its cells are out of order")
            if vertices.min() < 0 or vertices.max() >= len(points) or offsets[-1] != len(vertices):
                raise ValueError("its cells name vertices that it lacks")
            if cells.keys() == {"Polys"} and (np.diff(offsets) == 3).all():
                return cls(points.astype(float), vertices.reshape(-1, 3), point_data or {}, {}, cell_data or {})
            if kind in ("Polys", "Strips"):
                triangles.append(vertices[_corners(offsets, strips=kind == "Strips")])
        return cls(points.astype(float), np.vstack(triangles), point_data or {}, cells, cell_data or {})

    @property
    def all_cells(self) -> Cells:
        """The `cells` or, without any, the triangles in that form."""
        return self.cells or {"Polys": (3 * np.arange(len(self.triangles) + 1), self.triangles.ravel())}

    @property
    def line_segments(self) -> np.ndarray:
        """The two vertex numbers of each straight piece of the lines, (m, 2)."""
        if "Lines" not in self.cells:
            return np.empty((0, 2), np.int64)
        offsets, vertices = self.cells["Lines"]
        starts = np.delete(np.arange(len(vertices)), offsets[1:] - 1)
        return np.column_stack([vertices[starts], vertices[starts + 1]])

    @property
    def in_space(self) -> np.ndarray:
        """The vertices as (n, 3). A 2D mesh lies in the plane z = 0."""
        return np.pad(np.asarray(self.points, float), ((0, 0), (0, 3 - self.points.shape[1])))

    def moved(self, points: ArrayLike) -> Surface:
        """Move the vertices.

        Parameters
        ----------
        points
            Their new places (n, d), in LPS millimetres.

        Returns
        -------
        Surface
            With the same cells and arrays. Stored normals no longer hold, and are dropped.
        """
        points = np.asarray(points, float)
        if len(points) != len(self.points):
            raise InputError(f"The mesh has {len(self.points)} vertices, but {len(points)} new places were given.")
        point_data = {name: array for name, array in self.point_data.items() if name != NORMALS}
        cell_data = {name: array for name, array in self.cell_data.items() if name != NORMALS}
        return replace(self, points=points, point_data=point_data, cell_data=cell_data)


def _corners(offsets: np.ndarray, strips: bool) -> np.ndarray:
    """For each triangle of these polygons or strips, the places of its corners in their list of vertices."""
    counts = np.maximum(np.diff(offsets) - 2, 0)
    start = np.repeat(offsets[:-1], counts)
    step = np.arange(len(start)) - np.repeat(np.cumsum(counts) - counts, counts)
    at = start + step
    if strips:  # Every second triangle of a strip is wound the other way.
        return np.column_stack([at + step % 2, at + 1 - step % 2, at + 2])
    return np.column_stack([start, at + 1, at + 2])
