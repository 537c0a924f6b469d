"""Meshes to and from VTK. Importing this loads VTK."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from vtkmodules.util.numpy_support import numpy_to_vtk, numpy_to_vtkIdTypeArray, vtk_to_numpy
from vtkmodules.vtkCommonCore import vtkPoints
from vtkmodules.vtkCommonDataModel import vtkCellArray, vtkPolyData

from gpmm.geometry.surface import NORMALS, Surface

_TEXTURE = "TCoords"


def to_polydata(surface: Surface) -> vtkPolyData:
    """A copy of the mesh. A 2D one lies in the plane z = 0."""
    mesh, points = vtkPolyData(), vtkPoints()
    coordinates = np.pad(np.asarray(surface.points, float), ((0, 0), (0, 3 - surface.points.shape[1])))
    points.SetData(numpy_to_vtk(coordinates, deep=True))
    mesh.SetPoints(points)
    cells = surface.cells or {"Polys": (3 * np.arange(len(surface.triangles) + 1), surface.triangles.ravel())}
    for kind, arrays in cells.items():
        array = vtkCellArray()
        array.SetData(*(numpy_to_vtkIdTypeArray(np.array(part, np.int64), deep=True) for part in arrays))
        getattr(mesh, f"Set{kind}")(array)
    _store(surface.point_data, mesh.GetPointData())
    _store(surface.cell_data, mesh.GetCellData())
    return mesh


def from_polydata(mesh: vtkPolyData) -> Surface:
    """A copy of the mesh, with its vertices in order. Polygons are cut into fans for `triangles`."""
    if not mesh.GetNumberOfPoints():
        raise ValueError("it has no vertices")
    points = vtk_to_numpy(mesh.GetPoints().GetData()).astype(float)
    if not np.isfinite(points).all():
        raise ValueError("some vertices are not finite")
    cells, triangles = {}, [np.empty((0, 3), np.int64)]
    for kind in ("Verts", "Lines", "Polys", "Strips"):
        array = getattr(mesh, f"Get{kind}")()
        if not array.GetNumberOfCells():
            continue
        offsets, vertices = (
            vtk_to_numpy(part).astype(np.int64) for part in (array.GetOffsetsArray(), array.GetConnectivityArray())
        )
        if vertices.min() < 0 or vertices.max() >= len(points):
            raise ValueError("its cells name vertices that it lacks")
        cells[kind] = offsets, vertices
        if kind in ("Polys", "Strips"):
            triangles.append(vertices[_corners(offsets, strips=kind == "Strips")])
    if cells.keys() == {"Polys"} and (np.diff(cells["Polys"][0]) == 3).all():
        cells = {}
    return Surface(points, np.vstack(triangles), _load(mesh.GetPointData()), cells, _load(mesh.GetCellData()))


def _corners(offsets: np.ndarray, strips: bool) -> np.ndarray:
    """For each triangle of these polygons or strips, the places of its corners in their list of vertices."""
    counts = np.maximum(np.diff(offsets) - 2, 0)
    start = np.repeat(offsets[:-1], counts)
    step = np.arange(len(start)) - np.repeat(np.cumsum(counts) - counts, counts)
    at = start + step
    return np.column_stack([at + step % 2, at + 1 - step % 2, at + 2] if strips else [start, at + 1, at + 2])


def _load(data: Any) -> dict[str, np.ndarray]:
    arrays = {}
    for index in range(data.GetNumberOfArrays()):
        if (array := data.GetArray(index)) is not None:
            role = {data.NORMALS: NORMALS, data.TCOORDS: _TEXTURE}.get(data.IsArrayAnAttribute(index))
            arrays[role or array.GetName() or f"Array {index}"] = vtk_to_numpy(array).copy()
    return arrays


def _store(arrays: Mapping[str, np.ndarray], data: Any) -> None:
    for name, values in arrays.items():
        array = numpy_to_vtk(np.ascontiguousarray(values), deep=True)
        array.SetName(name)
        {NORMALS: data.SetNormals, _TEXTURE: data.SetTCoords}.get(name, data.AddArray)(array)
