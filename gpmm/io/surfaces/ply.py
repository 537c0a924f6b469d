"""PLY meshes. VTK's reader crashes on a cut-off file, and drops vertex properties other than colours and normals."""

import math
import re
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpmm.geometry.surface import NORMALS, TEXTURE, Surface

_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"}
_TYPES |= {"float": "f4", "double": "f8"}
_ALIASES = _TYPES | {np.dtype(code).name: code for code in _TYPES.values()}
_GROUPS = {
    "RGBA": ("red", "green", "blue", "alpha"),
    "RGB": ("red", "green", "blue"),
    NORMALS: ("nx", "ny", "nz"),
    TEXTURE: ("u", "v"),
}


class _Property(NamedTuple):
    """One column of an element, such as the vertices' x or the faces' lists of corners."""

    name: str
    dtype: np.dtype
    length_type: np.dtype | None
    """For a list, the type of the length that comes before its values."""


class _Element(NamedTuple):
    """The content of an element, by the names of its properties."""

    values: dict[str, np.ndarray]
    """Those of a list are joined into one flat array."""
    lengths: dict[str, np.ndarray]
    """Of the properties that are lists."""

    def scalars(self) -> dict[str, np.ndarray]:
        return {name: array for name, array in self.values.items() if name not in self.lengths}


def read_ply(path: Path) -> Surface:
    """Read a text or binary file, with the properties of its vertices and faces."""
    elements = _read_elements(path.read_bytes())
    vertices = elements["vertex"].scalars()
    points = np.column_stack([vertices.pop(axis) for axis in "xyz"])
    faces = elements.get("face", _Element({}, {}))
    cells = {}
    if faces.values:
        key = "vertex_index" if "vertex_index" in faces.lengths else "vertex_indices"
        cells["Polys"] = np.append(0, np.cumsum(faces.lengths[key])), faces.values[key]
    return Surface.of_cells(points, cells, _grouped(vertices), _grouped(faces.scalars()))


def _read_elements(content: bytes) -> dict[str, _Element]:
    header_end = re.search(rb"end_header[ \t]*\r?\n", content)
    if not header_end:
        raise ValueError("it has no whole PLY header")
    lines = [line.split() for line in content[: header_end.start()].decode("latin-1").split("\n") if line.strip()]
    encoding = {words[0]: words[1:] for words in lines}["format"][0]
    byte_order = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}[encoding]
    declared: list[tuple[str, int, list[_Property]]] = []
    for key, *words in lines:
        if key == "element":
            declared.append((words[0], int(words[1]), []))
        elif key == "property":
            types = [np.dtype(byte_order + _ALIASES[name]) for name in words[:-1] if name != "list"]
            declared[-1][2].append(_Property(words[-1], types[-1], types[0] if words[0] == "list" else None))

    start = header_end.end()
    if encoding == "ascii":  # Text is read as a binary file of doubles.
        content, start = np.fromstring(content[start:], sep=" ").tobytes(), 0
    elements = {}
    for name, count, properties in declared:
        if not 0 <= count <= len(content) - start:
            raise EOFError("it ends early")
        stored = [*map(_as_doubles, properties)] if encoding == "ascii" else properties
        element, start = _even_rows(content, start, count, stored) or _uneven_rows(content, start, count, stored)
        values = {key: element.values[key].astype(dtype.newbyteorder("=")) for key, dtype, _ in properties}
        elements[name] = _Element(values, element.lengths)
    return elements


def _as_doubles(column: _Property) -> _Property:
    double = np.dtype(float)
    return _Property(column.name, double, None if column.length_type is None else double)


def _even_rows(content: bytes, start: int, count: int, properties: list[_Property]) -> tuple[_Element, int] | None:
    """An element and where it ends, if all its rows are as long as the first, as in most files."""
    row_bytes = _row_starts(content, start, min(count, 1), properties)[-1] - start
    if row_bytes * count > len(content) - start:
        return None
    table = np.frombuffer(content, np.uint8, row_bytes * count, start).reshape(count, row_bytes)
    element = _Element({}, {})
    column = 0
    for name, dtype, length_type in properties:
        size = 1
        if length_type is not None:
            lengths = table[:, column : column + length_type.itemsize].view(length_type).ravel().astype(int)
            size = int(lengths[0]) if count else 0
            if (lengths != size).any():
                return None
            element.lengths[name] = lengths
            column += length_type.itemsize
        element.values[name] = table[:, column : column + size * dtype.itemsize].view(dtype).ravel()
        column += size * dtype.itemsize
    return element, start + row_bytes * count


def _uneven_rows(content: bytes, start: int, count: int, properties: list[_Property]) -> tuple[_Element, int]:
    """An element and where it ends, whatever the lengths of its lists."""
    *starts, end = _row_starts(content, start, count, properties)
    places = np.array(starts, int)
    element = _Element({}, {})
    for name, dtype, length_type in properties:
        sizes = np.ones(count, int)
        if length_type is not None:
            sizes = element.lengths[name] = _at_every_byte(content, length_type)[places].astype(int)
            places += length_type.itemsize
        within = np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        element.values[name] = _at_every_byte(content, dtype)[np.repeat(places, sizes) + within * dtype.itemsize]
        places += sizes * dtype.itemsize
    return element, end


def write_ply(surface: Surface, path: Path, comment: str) -> None:
    """Write a binary file with the mesh's polygons, or its triangles if it has other cells too."""
    if not surface.cells.keys() <= {"Polys"}:
        surface = Surface(surface.points, surface.triangles, surface.point_data)
    offsets, corners = surface.all_cells["Polys"]
    lengths = np.diff(offsets)
    length_type = "uchar" if lengths.max(initial=0) < 256 else "int"
    vertex_lines, vertices = _columns(dict(zip("xyz", surface.in_space.astype("f4").T)) | _split(surface.point_data))
    face_lines, faces = _columns({"": lengths.astype(_TYPES[length_type])} | _split(surface.cell_data))
    # Each face is its length, its corners and its other properties.
    width = np.dtype(_TYPES[length_type]).itemsize
    places = np.column_stack([offsets[:-1]] * width + [offsets[1:]] * (faces.shape[1] - width))
    body = np.insert(corners.astype("<i4").view(np.uint8), 4 * places.ravel(), faces.ravel())
    header = [
        "ply",
        "format binary_little_endian 1.0",
        f"comment {comment}",
        f"element vertex {len(vertices)}",
        *vertex_lines,
        f"element face {len(faces)}",
        f"property list {length_type} int vertex_indices",
        *face_lines[1:],
        "end_header\n",
    ]
    path.write_bytes("\n".join(header).encode() + vertices.tobytes() + body.tobytes())


def _grouped(properties: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The properties, with those that belong together, such as red, green and blue, as one array."""
    for name, parts in _GROUPS.items():
        if properties.keys() >= set(parts):
            properties[name] = np.column_stack([properties.pop(part) for part in parts])
    return properties


def _split(data: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """One column a property, under names without spaces."""
    columns: dict[str, np.ndarray] = {}
    for name, array in data.items():
        plain = re.sub(r"[^!-~]", "_", name)
        parts = array.reshape(len(array), math.prod(array.shape[1:])).T
        names = [plain] if len(parts) == 1 else _GROUPS.get(name, [f"{plain}_{k}" for k in range(len(parts))])
        columns.update(zip(names, parts))
    return columns


def _columns(columns: dict[str, np.ndarray]) -> tuple[list[str], np.ndarray]:
    """The header lines of these properties, and their bytes with one row an element."""
    names = {code: name for name, code in _TYPES.items()}
    lines, parts = [], []
    for name, column in columns.items():
        kind = names.get(column.dtype.str[1:], "double")
        lines.append(f"property {kind} {name}")
        parts.append(column.astype(f"<{_TYPES[kind]}")[:, None].view(np.uint8))
    return lines, np.hstack(parts)


def _row_starts(content: bytes, start: int, count: int, properties: list[_Property]) -> list[int]:
    """Where each row starts, and the last one ends."""
    steps = [
        (dtype.itemsize, None if length is None else struct.Struct(length.byteorder.replace("|", "=") + length.char))
        for _, dtype, length in properties
    ]
    starts = [start]
    for _ in range(count):
        for size, length in steps:
            if length is None:
                start += size
            elif (items := int(length.unpack_from(content, start)[0])) >= 0:
                start += length.size + items * size
            else:
                raise ValueError("a list has a negative length")
        starts.append(start)
    if start > len(content):
        raise EOFError("it ends early")
    return starts


def _at_every_byte(content: bytes, dtype: np.dtype) -> np.ndarray:
    """A view whose item k is the number that starts at byte k."""
    return np.ndarray(max(len(content) - dtype.itemsize + 1, 0), dtype, content, strides=(1,))
