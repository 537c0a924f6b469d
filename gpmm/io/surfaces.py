"""Mesh files. They are LPS unless they say SPACE=RAS, as in Slicer. VTK is imported only when one is used."""

import os
import re
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from gpmm.errors import InputError
from gpmm.geometry.surface import NORMALS, Surface
from gpmm.io.atomic import writing
from gpmm.io.paths import PathLike, check_limit, reading, suffix_of
from gpmm.io.space import lps_signs

_FORMATS = {
    ".ply": ("vtkIOPLY", "vtkPLY"),
    ".stl": ("vtkIOGeometry", "vtkSTL"),
    ".obj": ("vtkIOGeometry", "vtkOBJ"),
    ".vtk": ("vtkIOLegacy", "vtkPolyData"),
    ".vtp": ("vtkIOXML", "vtkXMLPolyData"),
}
SURFACE_SUFFIXES = tuple(_FORMATS)
MAX_VERTICES = 20_000_000
_STAMP = "GPMM output. SPACE=LPS"


def read_surface(path: PathLike, space: str | None = None) -> Surface:
    """Read a mesh. `space` is "LPS" (the default) or "RAS", for a file that does not say."""
    from gpmm.geometry.polydata import from_polydata

    with reading(path, "a mesh") as file:
        if (suffix := suffix_of(file, SURFACE_SUFFIXES)) is None:
            raise InputError(f"{path} is not a mesh in a known format. Give one of {', '.join(SURFACE_SUFFIXES)}.")
        with file.open("rb") as stream:
            header = stream.read(1 << 16)
        _check_header(file, suffix, header)
        mesh = _read_obj(file) if suffix == ".obj" else _read(file, suffix)
        field = mesh.GetFieldData().GetAbstractArray("SPACE")
        found = re.search(rb"SPACE=(RAS|LPS)", header)
        stated = field.GetValue(0) if field else found[1].decode() if found else None
        surface = from_polydata(mesh)
    signs = lps_signs(stated, space)
    point_data, cell_data = (
        {name: array * signs.astype(array.dtype) if name == NORMALS else array for name, array in data.items()}
        for data in (surface.point_data, surface.cell_data)
    )
    return replace(surface, points=surface.points * signs, point_data=point_data, cell_data=cell_data)


def as_surface(surface: Surface | PathLike, space: str | None = None) -> Surface:
    """A mesh as it is, or from a file."""
    if isinstance(surface, str | os.PathLike):
        return read_surface(surface, space)
    if not isinstance(surface, Surface):
        raise InputError(f"Expected a Surface or a path, not {type(surface).__name__}.")
    return surface


def write_surface(surface: Surface, path: PathLike) -> None:
    """Write a mesh in LPS, and say so in its header. STL keeps triangles alone; VTK and VTP keep everything."""
    from vtkmodules.vtkCommonCore import vtkStringArray

    from gpmm.geometry.polydata import to_polydata

    with writing(path, SURFACE_SUFFIXES) as file:
        suffix = suffix_of(file, SURFACE_SUFFIXES) or ""
        if suffix == ".stl" and not len(surface.triangles):
            raise InputError(f"{path}: STL holds triangles, and this mesh has none. End the name with .vtp.")
        if suffix == ".stl" or (suffix == ".ply" and "Strips" in surface.cells):
            surface = replace(surface, cells={}, cell_data={})
        if suffix == ".ply" and "Lines" in surface.cells:
            raise InputError(f"{path}: PLY cannot hold this mesh's lines. End the name with .vtp.")
        mesh = to_polydata(surface)
        writer = _vtk(suffix, "Writer", file)
        if suffix == ".ply":
            writer.AddComment(_STAMP)
            writer.SetArrayName("RGBA" if "RGBA" in surface.point_data else "RGB")
            writer.SetEnableAlpha("RGBA" in surface.point_data)
        elif suffix == ".vtp":
            field = vtkStringArray()
            field.SetName("SPACE")
            field.InsertNextValue("LPS")
            mesh.GetFieldData().AddArray(field)
        elif suffix != ".obj":
            writer.SetHeader(_STAMP)
            writer.SetFileTypeToBinary()
        if suffix == ".vtk":
            writer.SetFileVersion(42)  # Programs built on VTK 8 cannot read the newer layout.
        writer.SetInputData(mesh)
        _run(writer)
        if suffix == ".obj":
            file.write_bytes(f"# {_STAMP}\n".encode() + file.read_bytes())


def _vtk(suffix: str, role: str, path: Path) -> Any:
    module, prefix = _FORMATS[suffix]
    algorithm = getattr(import_module(f"vtkmodules.{module}"), prefix + role)()
    algorithm.SetFileName(str(path))
    return algorithm


def _run(algorithm: Any) -> None:
    """Run a reader or writer, and raise what VTK would only print."""
    from vtkmodules.vtkCommonCore import vtkLogger, vtkOutputWindow, vtkStringOutputWindow

    window, messages = vtkOutputWindow.GetInstance(), vtkStringOutputWindow()
    verbosity = vtkLogger.GetCurrentVerbosityCutoff()
    vtkOutputWindow.SetInstance(messages)
    vtkLogger.SetStderrVerbosity(vtkLogger.VERBOSITY_OFF)
    try:
        algorithm.Write() if hasattr(algorithm, "Write") else algorithm.Update()
    finally:
        vtkOutputWindow.SetInstance(window)
        vtkLogger.SetStderrVerbosity(verbosity)
    if algorithm.GetErrorCode() or re.search("error|EOF|end of file", messages.GetOutput(), re.IGNORECASE):
        raise RuntimeError("".join(messages.GetOutput().strip().splitlines()[1:2]) or "VTK failed")


def _read(path: Path, suffix: str) -> Any:
    reader = _vtk(suffix, "Reader", path)
    if suffix == ".ply":
        reader.SetDuplicatePointsForFaceTexture(False)
    elif suffix == ".vtk":
        for kind in ("Scalars", "Vectors", "Normals", "Tensors", "ColorScalars", "TCoords", "Fields"):
            getattr(reader, f"ReadAll{kind}On")()
    _run(reader)
    return reader.GetOutput()


def _read_obj(path: Path) -> Any:
    """VTK's reader splits and reorders vertices that have several normals, which would lose correspondence."""
    from gpmm.geometry.polydata import to_polydata

    points: list[list[bytes]] = []
    cells: dict[str, tuple[list[int], list[int]]] = {}
    with path.open("rb") as stream:
        for line in stream:
            key, *words = line.partition(b"#")[0].split() or [b""]
            if key == b"v":
                points.append(words[:3])
            elif kind := {b"f": "Polys", b"l": "Lines", b"p": "Verts"}.get(key):
                offsets, vertices = cells.setdefault(kind, ([0], []))
                numbers = [int(word.partition(b"/")[0]) for word in words]
                vertices += [number - 1 if number >= 0 else len(points) + number for number in numbers]
                offsets.append(len(vertices))
    arrays = {kind: (np.array(offsets), np.array(vertices)) for kind, (offsets, vertices) in cells.items()}
    return to_polydata(Surface(np.array(points, float).reshape(len(points), 3), np.empty((0, 3), int), cells=arrays))


def _check_header(path: Path, suffix: str, header: bytes) -> None:
    """Refuse a mesh that is too large, or shorter than its header says, before VTK allocates for it."""
    size = path.stat().st_size
    if suffix == ".obj" or (suffix == ".stl" and re.match(rb"\s*solid.*\s+facet\s", header, re.IGNORECASE)):
        check_limit(path, size, 100 * MAX_VERTICES, "bytes", "Decimate it.")
        return
    if suffix == ".stl":
        triangles = int.from_bytes(header[80:84], "little")
        vertices, least = triangles // 2, 84 + 50 * triangles
    else:
        counts = re.findall(rb'(?:element vertex\s+|\nPOINTS\s+|NumberOfPoints=")(\d+)', header, re.IGNORECASE)
        vertices = sum(map(int, counts))
        faces = sum(map(int, re.findall(rb"element face\s+(\d+)", header)))
        least = 0 if suffix == ".vtp" else 5 * vertices + 4 * faces
    check_limit(path, vertices, MAX_VERTICES, "vertices", "Decimate it.")
    if size < least:
        raise EOFError("it ends early")
