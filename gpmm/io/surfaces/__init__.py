"""Mesh files. They are LPS unless they say SPACE=RAS, as in Slicer."""

import os
import re
from dataclasses import replace
from typing import TypeAlias

from gpmm.errors import InputError
from gpmm.geometry.surface import NORMALS, Surface
from gpmm.io.files.atomic import writing
from gpmm.io.files.limits import check_bytes
from gpmm.io.files.paths import PathLike, check_written, expanded, reading, suffix_of
from gpmm.io.space import lps_signs
from gpmm.io.surfaces.obj import read_obj, write_obj
from gpmm.io.surfaces.ply import read_ply, write_ply
from gpmm.io.surfaces.vtk_formats import legacy_dataset, read_with_vtk, write_with_vtk

SurfaceLike: TypeAlias = Surface | PathLike
"""A mesh, or the path of its file."""

SURFACE_SUFFIXES = (".ply", ".obj", ".stl", ".vtk", ".vtp")
_READERS = {".ply": read_ply, ".obj": read_obj}
_WRITERS = {".ply": write_ply, ".obj": write_obj}
_STAMP = "GPMM output. SPACE=LPS"


def read_surface(path: PathLike, space: str | None = None) -> Surface:
    """Read a mesh. `space` is "LPS" (the default) or "RAS", for a file that does not say."""
    with reading(path, "a mesh") as file:
        if (suffix := suffix_of(file, SURFACE_SUFFIXES)) is None:
            raise InputError(f"{path} is not a mesh in a known format. Give one of {', '.join(SURFACE_SUFFIXES)}.")
        with file.open("rb") as stream:
            header = stream.read(1 << 16)
        check_bytes(file, "mesh")
        surface, stated = (_READERS[suffix](file), None) if suffix in _READERS else read_with_vtk(file, suffix)
        _check_content(surface)
    stamp = re.search(rb"(?:SPACE=|\nSPACE 1 1 string\s+)(RAS|LPS)", header)
    signs = lps_signs(stamp[1].decode() if stamp else stated, space)
    point_data, cell_data = (
        {name: array * signs.astype(array.dtype) if name == NORMALS else array for name, array in data.items()}
        for data in (surface.point_data, surface.cell_data)
    )
    return replace(surface, points=surface.points * signs, point_data=point_data, cell_data=cell_data)


def is_surface_file(path: PathLike) -> bool:
    """Whether a file has a mesh's ending, and is not one of the images that share .vtk with meshes."""
    if suffix_of(path, [".vtk"]) and expanded(path).is_file():
        with reading(path, "a mesh") as file:
            return legacy_dataset(file) != "STRUCTURED_POINTS"
    return suffix_of(path, SURFACE_SUFFIXES) is not None


def as_surface(surface: SurfaceLike, space: str | None = None) -> Surface:
    """A mesh as it is, or from a file."""
    if isinstance(surface, str | os.PathLike):
        return read_surface(surface, space)
    if not isinstance(surface, Surface):
        raise InputError(f"Expected a Surface or a path, not {type(surface).__name__}.")
    return surface


def write_surface(surface: Surface, path: PathLike) -> None:
    """Write a mesh in LPS, and say so in its header. STL keeps triangles alone; VTK and VTP keep everything."""
    check_written(surface, Surface, path)
    with writing(path, SURFACE_SUFFIXES) as file:
        suffix = suffix_of(file, SURFACE_SUFFIXES) or ""
        if not len(surface.triangles) and (suffix == ".stl" or (suffix == ".ply" and "Lines" in surface.cells)):
            raise InputError(f"{path}: this format holds faces, and the mesh has none. End the name with .vtp.")
        if suffix in _WRITERS:
            _WRITERS[suffix](surface, file, _STAMP)
        else:
            write_with_vtk(surface, file, suffix, _STAMP)


def _check_content(surface: Surface) -> None:
    cells = sum(len(offsets) - 1 for offsets, _ in surface.all_cells.values())
    for data, rows in ((surface.point_data, len(surface.points)), (surface.cell_data, cells)):
        for name, array in data.items():
            if len(array) != rows or (name == NORMALS and array.shape[1:] != (3,)):
                raise ValueError(f"its array {name!r} does not fit the mesh")
