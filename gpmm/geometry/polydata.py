"""Meshes to and from VTK. Importing this loads VTK."""

from collections.abc import Mapping

import numpy as np
from vtkmodules.util.numpy_support import numpy_to_vtk, numpy_to_vtkIdTypeArray, vtk_to_numpy
from vtkmodules.vtkCommonCore import VTK_INT, VTK_LONG_LONG, VTK_UNSIGNED_INT, VTK_UNSIGNED_LONG_LONG, vtkPoints
from vtkmodules.vtkCommonDataModel import vtkCellArray, vtkDataSetAttributes, vtkPolyData

from gpmm.geometry.surface import NORMALS, TEXTURE, Surface

_INTEGERS = {"i4": VTK_INT, "u4": VTK_UNSIGNED_INT, "i8": VTK_LONG_LONG, "u8": VTK_UNSIGNED_LONG_LONG}
"""VTK would choose C's long for some of these, whose size in a file then depends on the system that wrote it."""


def to_polydata(surface: Surface) -> vtkPolyData:
    """A copy of the mesh for VTK."""
    mesh, points = vtkPolyData(), vtkPoints()
    points.SetData(numpy_to_vtk(surface.in_space, deep=True))
    mesh.SetPoints(points)
    for kind, arrays in surface.all_cells.items():
        array = vtkCellArray()
        array.SetData(*(numpy_to_vtkIdTypeArray(np.array(part, np.int64), deep=True) for part in arrays))
        getattr(mesh, f"Set{kind}")(array)
    _store(surface.point_data, mesh.GetPointData())
    _store(surface.cell_data, mesh.GetCellData())
    return mesh


def from_polydata(mesh: vtkPolyData) -> Surface:
    """A copy of VTK's mesh, with its vertices in order."""
    arrays = {kind: getattr(mesh, f"Get{kind}")() for kind in ("Verts", "Lines", "Polys", "Strips")}
    cells = {
        kind: (vtk_to_numpy(array.GetOffsetsArray()), vtk_to_numpy(array.GetConnectivityArray()))
        for kind, array in arrays.items()
        if array.GetNumberOfCells()
    }
    points = vtk_to_numpy(mesh.GetPoints().GetData()) if mesh.GetNumberOfPoints() else np.empty((0, 3))
    return Surface.of_cells(points, cells, _load(mesh.GetPointData()), _load(mesh.GetCellData()))


def _load(data: vtkDataSetAttributes) -> dict[str, np.ndarray]:
    """The numeric arrays of a mesh's point data or cell data, by name."""
    arrays = {}
    for index in range(data.GetNumberOfArrays()):
        if (array := data.GetArray(index)) is not None:
            role = {data.NORMALS: NORMALS, data.TCOORDS: TEXTURE}.get(data.IsArrayAnAttribute(index))
            arrays[role or array.GetName() or f"Array {index}"] = vtk_to_numpy(array).copy()
    return arrays


def _store(arrays: Mapping[str, np.ndarray], data: vtkDataSetAttributes) -> None:
    for name, values in arrays.items():
        array = numpy_to_vtk(np.ascontiguousarray(values), deep=True, array_type=_INTEGERS.get(values.dtype.str[1:]))
        array.SetName(name)
        if name == NORMALS:
            data.SetNormals(array)
        elif name == TEXTURE:
            data.SetTCoords(array)
        else:
            data.AddArray(array)
