"""Legacy .vtk meshes, as text or binary. VTK's own reader crashes on damaged cells, and pads a cut-off file."""

import os
import re
from io import BufferedReader
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from gpmm.errors import InputError
from gpmm.geometry.surface import NORMALS, TEXTURE, Surface
from gpmm.io.rows import read_rows

_CELLS = {"VERTICES": "Verts", "LINES": "Lines", "POLYGONS": "Polys", "TRIANGLE_STRIPS": "Strips"}
_WIDTHS = {"VECTORS": 3, "NORMALS": 3, "TENSORS": 9, "TENSORS6": 6, "GLOBAL_IDS": 1, "PEDIGREE_IDS": 1, "EDGE_FLAGS": 1}
_INTEGERS = {"char": 1, "short": 2, "int": 4, "long": 8}
_TYPES = {"float": "f4", "double": "f8", "signed_char": "i1", "vtkidtype": "i4", "bit": "u1"}
_TYPES |= {name: f"i{size}" for name, size in _INTEGERS.items()}
_TYPES |= {f"unsigned_{name}": f"u{size}" for name, size in _INTEGERS.items()}
_TYPES |= {f"vtktype{np.dtype(code).name}": code for code in _TYPES.values()}


def read_vtk(path: Path) -> Surface:
    points, cells, rows = np.empty((0, 3)), {}, 0
    data: dict[str, dict[str, np.ndarray]] = {"POINT_DATA": {}, "CELL_DATA": {}}
    arrays: dict[str, np.ndarray] = {}
    with path.open("rb") as stream:
        file = _File(stream)
        if (kind := [file.key(), file.key()]) != ["DATASET", "POLYDATA"]:
            raise InputError(f"{path} holds a {kind[1]}, and no surface. Extract its surface, and save it as POLYDATA.")
        while key := file.key():
            if key == "POINTS":
                points = file.array(file.count(), 3, file.word())
            elif key in _CELLS:
                cells[_CELLS[key]] = file.cells()
            elif key in data:
                arrays, rows = data[key], file.count()
            else:
                for name, array in file.attributes(key, rows):
                    role = {"NORMALS": NORMALS, "TEXTURE_COORDINATES": TEXTURE}.get(key, name)
                    if array.size:
                        arrays[name if role in arrays else role] = array[:, 0] if array.shape[1] == 1 else array
    return Surface.of_cells(points, {kind: cells[kind] for kind in _CELLS.values() if kind in cells}, *data.values())


class _File:
    def __init__(self, stream: BufferedReader) -> None:
        self.stream, self.size = stream, os.fstat(stream.fileno()).st_size
        if not (version := re.search(rb"(?i)# vtk DataFile Version\s*(\d+)", stream.readline(256))):
            raise ValueError("it has no VTK header")
        stream.readline(4096)  # The title
        self.has_offsets, self.text = int(version[1]) >= 5, {"ASCII": True, "BINARY": False}[self.key()]

    def word(self) -> str:
        """The next word, or nothing at the end."""
        word = bytearray()
        while (letter := self.stream.peek(1)[:1]) and not (word and letter.isspace()) and len(word) < 1024:
            word += self.stream.read(1).strip()
        return word.decode("utf-8", "replace")

    def key(self) -> str:
        return self.word().upper()

    def count(self) -> int:
        if (count := int(self.word())) < 0:
            raise ValueError("it has a negative count")
        return count

    def array(self, rows: int, width: int, kind: str) -> np.ndarray:
        """Numbers as (rows, width). Strings are passed over, and give an empty array."""
        count, kind = rows * width, kind.lower()
        if max(count, width) > self.size * (8 if kind == "bit" else 1):
            raise EOFError("it ends early")
        if not self.text or kind.endswith("string"):
            self.stream.readline()
        values: np.ndarray
        if kind.endswith("string"):
            for _ in range(count):
                self._skip_string()
            values, rows = np.empty(0), 0
        elif self.text:
            values = np.fromfile(self.stream, float, count, sep=" ").astype(_TYPES[kind])
        elif kind == "bit":
            values = np.unpackbits(np.fromfile(self.stream, "u1", -(-count // 8)))[:count]
        else:
            values = np.fromfile(self.stream, f">{_TYPES[kind]}", count).astype(_TYPES[kind])
        if len(values) < rows * width:
            raise EOFError("it ends early")
        self._skip_metadata(width)
        return values.reshape(rows, width)

    def cells(self) -> tuple[np.ndarray, np.ndarray]:
        count, size = self.count(), self.count()
        if not self.has_offsets:
            body, number = self.array(size, 1, "int").tobytes(), np.dtype("i4")
            values, lengths, end = read_rows(body, 0, count, [("cell", number, number)])
            offsets, corners, whole = np.append(0, np.cumsum(lengths["cell"])), values["cell"], end == len(body)
        elif count:
            offsets, corners = self._list("OFFSETS", count), self._list("CONNECTIVITY", size)
            whole = bool(offsets[0] == 0 and (offsets[1:] >= offsets[:-1]).all())
        else:
            offsets, corners, whole = np.zeros(1), np.zeros(0), True
        if not whole:
            raise ValueError("its cells are malformed")
        return offsets, corners

    def attributes(self, key: str, rows: int) -> list[tuple[str, np.ndarray]]:
        """The named arrays of one section of point, cell or field data."""
        name = unquote(self.word())
        if key == "FIELD":
            found = []
            for _ in range(self.count()):
                if (name := unquote(self.word())) != "NULL_ARRAY":
                    width = self.count()
                    found.append((name, self.array(self.count(), width, self.word())))
            return found
        if key in ("COLOR_SCALARS", "LOOKUP_TABLE"):
            shape = (rows, self.count()) if key == "COLOR_SCALARS" else (self.count(), 4)
            colours = self.array(*shape, "float") * 255 + 0.5 if self.text else self.array(*shape, "unsigned_char")
            return [(name, colours.astype(np.uint8))] if key == "COLOR_SCALARS" else []
        if key == "SCALARS":
            kind, width = self.word(), 1
            if (word := self.key()) != "LOOKUP_TABLE":
                width, _ = int(word), self.key()
            self.word()  # The table's name
        elif key in _WIDTHS or key == "TEXTURE_COORDINATES":
            width, kind = _WIDTHS.get(key) or self.count(), self.word()
        else:
            raise ValueError(f"it has an unknown section, {key[:20]!r}")
        return [(name, self.array(rows, max(width, 1), kind))]

    def _list(self, key: str, count: int) -> np.ndarray:
        if self.key() != key:
            raise KeyError(key)
        return self.array(count, 1, self.word()).ravel()

    def _skip_string(self) -> None:
        if self.text:
            self.stream.readline()
            return
        first = self.stream.read(1)[0]  # Its two highest bits tell how many bytes hold the length.
        length = bytes([first & 63]) + self.stream.read((7, 3, 1, 0)[first >> 6])
        self.stream.seek(int.from_bytes(length), os.SEEK_CUR)

    def _skip_metadata(self, width: int) -> None:
        start = self.stream.tell()
        if self.key() != "METADATA":
            self.stream.seek(start)
            return
        self.stream.readline()
        while line := self.stream.readline().strip():
            for _ in range(width if line == b"COMPONENT_NAMES" else 0):
                self.stream.readline()
