"""Mesh files. They are LPS unless they say SPACE=RAS, as in Slicer."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from gpmm.errors import InputError
from gpmm.geometry.surface import NORMALS, Surface
from gpmm.io.files.atomic import writing
from gpmm.io.files.limits import check_bytes
from gpmm.io.files.paths import PathLike, check_written, expanded, reading, suffix_of
from gpmm.io.frames_of_reference import lps_signs
from gpmm.io.surfaces.ply import read_ply, write_ply
from gpmm.io.surfaces.vtk_formats import legacy_dataset, read_obj, read_with_vtk, write_obj, write_with_vtk

SurfaceLike: TypeAlias = Surface | PathLike
"""A mesh, or the path of its file."""

SURFACE_SUFFIXES = (".ply", ".obj", ".stl", ".vtk", ".vtp")
_READERS = {".ply": read_ply, ".obj": read_obj}
_WRITERS = {".ply": write_ply, ".obj": write_obj}
_STAMP = "GPMM output. SPACE=LPS"


def read_surface(path: PathLike, space: str | None = None) -> Surface:
    """Read a mesh, with its vertices in the file's order.

    Parameters
    ----------
    path
        PLY, OBJ, STL, VTK or VTP.
    space
        "LPS" (the default) or "RAS", for a file that does not say.

    Returns
    -------
    Surface
        In LPS millimetres.

    Examples
    --------
    >>> gpmm.io.read_surface("reference.ply")
    <Surface: ... vertices, ... triangles>
    """
    with reading(path, "a mesh") as file:
        if (suffix := suffix_of(file, SURFACE_SUFFIXES)) is None:
            raise InputError(f"{path} is not a mesh in a known format. Give one of {', '.join(SURFACE_SUFFIXES)}.")
        with file.open("rb") as stream:
            header = stream.read(1 << 16)
        check_bytes(file, "mesh")
        if suffix in _READERS:
            surface, stated = _READERS[suffix](file), None
        else:
            surface, stated = read_with_vtk(file, suffix)
        _check_content(surface)
    stamp = re.search(rb"(?:SPACE=|\nSPACE 1 1 string\s+)(RAS|LPS)", header)
    signs = lps_signs(stamp[1].decode() if stamp else stated, space)
    point_data, cell_data = _with_signs(surface.point_data, signs), _with_signs(surface.cell_data, signs)
    return replace(surface, points=surface.points * signs, point_data=point_data, cell_data=cell_data)


def _with_signs(arrays: Mapping[str, np.ndarray], signs: np.ndarray) -> dict[str, np.ndarray]:
    """A mesh's arrays, with its normals taken to LPS."""
    return {name: array * signs.astype(array.dtype) if name == NORMALS else array for name, array in arrays.items()}


def is_surface_file(path: PathLike) -> bool:
    """Whether a file has a mesh's ending, and is not one of the images that share .vtk with meshes."""
    if suffix_of(path, [".vtk"]) and expanded(path).is_file():
        with reading(path, "a mesh") as file:
            return legacy_dataset(file) != "STRUCTURED_POINTS"
    return suffix_of(path, SURFACE_SUFFIXES) is not None


def as_surface(surface: SurfaceLike, space: str | None = None) -> Surface:
    """Take a mesh or its path.

    Parameters
    ----------
    surface
        A `Surface`, which is returned as it is, or a file for `read_surface`.
    space
        As for `read_surface`. It applies only to a file.

    Returns
    -------
    Surface
        In LPS millimetres.

    Examples
    --------
    >>> bone = gpmm.io.as_surface("reference.ply")
    >>> gpmm.io.as_surface(bone) is bone
    True
    """
    if isinstance(surface, str | os.PathLike):
        return read_surface(surface, space)
    if not isinstance(surface, Surface):
        raise InputError(f"Expected a Surface or a path, not {type(surface).__name__}.")
    return surface


def write_surface(surface: SurfaceLike, path: PathLike) -> None:
    """Write a mesh in LPS, and say so in its header.

    Parameters
    ----------
    surface
        A mesh, or a file to convert.
    path
        .vtk and .vtp keep everything, .ply keeps faces and arrays, .obj keeps cells, and .stl keeps triangles alone.

    Examples
    --------
    >>> gpmm.io.write_surface("reference.ply", "bone.vtp")
    """
    check_written(surface, Surface, path, or_path=True)
    surface = as_surface(surface)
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
