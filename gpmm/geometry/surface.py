"""Meshes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from gpmm.errors import InputError

NORMALS = "Normals"


@dataclass(frozen=True, eq=False)
class Surface:
    """Vertices (n, d) and triangles (m, 3), with what else a mesh file held."""

    points: np.ndarray
    triangles: np.ndarray
    point_data: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Named arrays with one row a vertex."""
    cells: Mapping[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    """If not all are triangles, the file's own cells: offsets and vertices for "Verts", "Lines", "Polys", "Strips"."""
    cell_data: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Named arrays with one row for each of `cells`, or without those for each triangle."""

    def moved(self, points: ArrayLike) -> Surface:
        """The same mesh with its vertices at new places. Stored normals no longer hold, and are dropped."""
        points = np.asarray(points, float)
        if len(points) != len(self.points):
            raise InputError(f"The mesh has {len(self.points)} vertices, but {len(points)} new places were given.")
        point_data, cell_data = (
            {name: array for name, array in data.items() if name != NORMALS}
            for data in (self.point_data, self.cell_data)
        )
        return replace(self, points=points, point_data=point_data, cell_data=cell_data)
