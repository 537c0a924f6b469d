"""OBJ meshes. VTK's reader splits and reorders vertices that have several normals, which loses correspondence."""

import re
import tempfile
from codecs import BOM_UTF8
from dataclasses import replace
from pathlib import Path

from gpmm.geometry.surface import Surface
from gpmm.io.files.atomic import check_room
from gpmm.io.surfaces.vtk_formats import read_with_vtk, write_with_vtk


def read_obj(path: Path) -> Surface:
    """VTK reads a copy whose faces name their vertices alone."""
    text = path.read_bytes().removeprefix(BOM_UTF8)
    for mark, pattern in ((b"#", rb"#.*"), (b"/", rb"/[^\s\\]*"), (b"mtl", rb"(?:usemtl|mtllib).*")):
        if mark in text:
            text = re.sub(pattern, b"", text)
    with tempfile.TemporaryDirectory() as folder:
        (bare := Path(folder, "mesh.obj")).write_bytes(text + b"\n")
        surface = read_with_vtk(bare, ".obj")[0]
    return replace(surface, point_data={}, cell_data={})


def write_obj(surface: Surface, path: Path, comment: str) -> None:
    """VTK's writer takes no comment, so that is put before what it wrote."""
    write_with_vtk(replace(surface, point_data={}, cell_data={}), path, ".obj", comment)
    check_room(path)
    path.write_bytes(f"# {comment}\n".encode() + path.read_bytes())
