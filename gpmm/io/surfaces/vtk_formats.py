"""STL, OBJ, VTK and VTP, through VTK's readers and writers. VTK is imported only when it is needed."""

import re
import tempfile
import threading
from codecs import BOM_UTF8
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from gpmm.errors import InputError
from gpmm.geometry.surface import Surface
from gpmm.io.files.atomic import check_room
from gpmm.io.files.native import native_name

if TYPE_CHECKING:
    from vtkmodules.vtkCommonExecutionModel import vtkAlgorithm

_CLASSES = {
    ".stl": ("vtkIOGeometry", "vtkSTL"),
    ".vtk": ("vtkIOLegacy", "vtkPolyData"),
    ".vtp": ("vtkIOXML", "vtkXMLPolyData"),
    ".obj": ("vtkIOGeometry", "vtkOBJ"),
}
_MESSAGES = threading.Lock()


def read_with_vtk(path: Path, suffix: str) -> tuple[Surface, str | None]:
    """The mesh, and the space that its field data states."""
    from gpmm.geometry.polydata import from_polydata

    reader = _algorithm(suffix, "Reader", path)
    if suffix == ".stl":
        _check_stl(path)
    if suffix == ".vtk":
        _prepare_legacy(reader, path)
    _run(reader)
    mesh = reader.GetOutput()
    field = mesh.GetFieldData().GetAbstractArray("SPACE")
    return from_polydata(mesh), field.GetValue(0) if field else None


def write_with_vtk(surface: Surface, path: Path, suffix: str, comment: str) -> None:
    """Write a mesh, with the comment in its header or, in VTP, its space as field data."""
    from vtkmodules.vtkCommonCore import vtkStringArray

    from gpmm.geometry.polydata import to_polydata

    mesh = to_polydata(Surface(surface.points, surface.triangles) if suffix == ".stl" else surface)
    writer = _algorithm(suffix, "Writer", path)
    if suffix == ".vtp":
        field = vtkStringArray()
        field.SetName("SPACE")
        field.InsertNextValue("LPS")
        mesh.GetFieldData().AddArray(field)
        writer.SetCompressionLevel(1)
    elif suffix != ".obj":
        writer.SetHeader(comment)
        writer.SetFileTypeToBinary()
    if suffix == ".vtk":
        writer.SetFileVersion(42)  # Programs built on VTK 8 cannot read the newer layout.
    writer.SetInputData(mesh)
    _run(writer)


def legacy_dataset(path: Path) -> str:
    """What a .vtk file says that it holds, such as POLYDATA or STRUCTURED_POINTS."""
    with path.open("rb") as stream:
        dataset = re.search(rb"(?i)\n\s*DATASET\s+(\w+)\s", stream.read(1024))
    return dataset[1].decode().upper() if dataset else ""


def _algorithm(suffix: str, role: str, path: Path) -> "vtkAlgorithm":
    """VTK's "Reader" or "Writer" for a file."""
    module, prefix = _CLASSES[suffix]
    algorithm = getattr(import_module(f"vtkmodules.{module}"), prefix + role)()
    algorithm.SetFileName(native_name(path))
    return algorithm


def _run(algorithm: "vtkAlgorithm") -> None:
    """Run a reader or writer, and raise what VTK would only print, as it does for a file that ends early."""
    from vtkmodules.vtkCommonCore import vtkLogger, vtkOutputWindow, vtkStringOutputWindow

    with _MESSAGES:  # All threads share one window.
        window, messages = vtkOutputWindow.GetInstance(), vtkStringOutputWindow()
        verbosity = vtkLogger.GetCurrentVerbosityCutoff()
        vtkOutputWindow.SetInstance(messages)
        vtkLogger.SetStderrVerbosity(vtkLogger.VERBOSITY_OFF)
        try:
            if hasattr(algorithm, "Write"):
                algorithm.Write()
            else:
                algorithm.Update()
        finally:
            vtkOutputWindow.SetInstance(window)
            vtkLogger.SetStderrVerbosity(verbosity)
    if algorithm.GetErrorCode() or re.search("error|EOF|end of file", messages.GetOutput(), re.IGNORECASE):
        raise RuntimeError("".join(messages.GetOutput().strip().splitlines()[1:2]) or "VTK failed")


def _prepare_legacy(reader: "vtkAlgorithm", path: Path) -> None:
    """Set the reader of a .vtk file to read every array, and to notice a file that is cut off."""
    if (dataset := legacy_dataset(path)) not in ("POLYDATA", ""):
        raise InputError(f"{path} holds a {dataset}, and no surface. Extract its surface, and save it as POLYDATA.")
    for kind in ("Scalars", "ColorScalars", "Vectors", "Normals", "Tensors", "TCoords", "Fields"):
        getattr(reader, f"ReadAll{kind}On")()
    with path.open("rb") as stream:
        start = stream.read(1024)
        if re.search(rb"(?im)^\s*ASCII\s+DATASET", start):
            # VTK fills up a list that the file's end cuts short, but refuses one that a further section does.
            text = start + stream.read() + b"\n\nFIELD end 0\n"
            reader.SetBinaryInputString(text, len(text))
            reader.ReadFromInputStringOn()


def _check_stl(path: Path) -> None:
    """Refuse a text or binary STL that is cut off, which VTK would read in part."""
    size = path.stat().st_size
    with path.open("rb") as stream:
        header = stream.read(1024)
        stream.seek(max(size - 1000, 0))
        end = stream.read()
    if re.match(rb"\s*solid.*\s+facet\s", header, re.IGNORECASE):
        whole = b"endsolid" in end.lower()
    else:
        whole = size >= 84 + 50 * int.from_bytes(header[80:84], "little")
    if not whole:
        raise EOFError("it ends early")


def read_obj(path: Path) -> Surface:
    """Read an OBJ through a copy whose faces name their vertices alone.

    VTK would otherwise split and reorder vertices that have several normals, which loses correspondence.
    """
    text = path.read_bytes().removeprefix(BOM_UTF8)
    for mark, pattern in ((b"#", rb"#.*"), (b"/", rb"/[^\s\\]*"), (b"mtl", rb"(?:usemtl|mtllib).*")):
        if mark in text:
            text = re.sub(pattern, b"", text)
    with tempfile.TemporaryDirectory() as folder:
        bare = Path(folder, "mesh.obj")
        bare.write_bytes(text + b"\n")
        surface = read_with_vtk(bare, ".obj")[0]
    return replace(surface, point_data={}, cell_data={})


def write_obj(surface: Surface, path: Path, comment: str) -> None:
    """Write an OBJ. VTK's writer takes no comment, so that is put before what it wrote."""
    write_with_vtk(replace(surface, point_data={}, cell_data={}), path, ".obj", comment)
    check_room(path)
    path.write_bytes(f"# {comment}\n".encode() + path.read_bytes())
