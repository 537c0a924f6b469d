"""OBJ meshes. VTK's reader splits and reorders vertices that have several normals, which loses correspondence."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from gpmm.geometry.surface import Surface
from gpmm.parallel import chunks

_KINDS = {"f": "Polys", "l": "Lines", "p": "Verts"}
_BLOCK = 1 << 20


def read_obj(path: Path) -> Surface:
    points, count = [np.empty((0, 3))], 0
    corners: dict[str, list[np.ndarray]] = defaultdict(list)
    lengths: dict[str, list[np.ndarray]] = defaultdict(lambda: [np.zeros(1, int)])
    with path.open(encoding="utf-8-sig", errors="replace") as stream:
        while text := stream.read(_BLOCK) + stream.readline():
            while text.endswith("\\\n") and (line := stream.readline()):
                text += line
            text = re.sub(r"\n[ \t]+", "\n", "\n" + re.sub("#.*", "", text).replace("\\\n", " "))
            for key, kind in _KINDS.items():
                if lines := re.findall(rf"\n{key}[ \t](.*)", text):
                    numbers, own = _cells(lines)
                    if key == "f" and own.min() < 3:
                        raise ValueError("a face has fewer than three corners")
                    if (back := numbers < 0).any():  # These count back from the latest vertex.
                        is_vertex = np.array(re.findall(rf"\n([v{key}])[ \t]", text)) == "v"
                        numbers += back * np.repeat(count + np.cumsum(is_vertex)[~is_vertex] + 1, own)
                    corners[kind].append(numbers - 1)
                    lengths[kind].append(own)
            if lines := re.findall(r"\nv[ \t](.*)", text):
                points.append(np.loadtxt(lines, usecols=(0, 1, 2), ndmin=2).reshape(len(lines), 3))
                count += len(lines)
    cells = {kind: (np.cumsum(np.concatenate(lengths[kind])), np.concatenate(corners[kind])) for kind in corners}
    return Surface.of_cells(np.vstack(points), cells)


def write_obj(surface: Surface, path: Path, comment: str) -> None:
    cells = (Surface(surface.points, surface.triangles) if "Strips" in surface.cells else surface).all_cells
    points = surface.in_space
    with path.open("w", encoding="utf-8", newline="\n") as stream:
        stream.write(f"# {comment}\n")
        for rows in chunks(len(points), 10_000):
            stream.write("v %.9g %.9g %.9g\n" * len(points[rows]) % tuple(points[rows].ravel().tolist()))
        for key, kind in _KINDS.items():
            offsets, corners = cells.get(kind, (np.zeros(1, int), np.zeros(0, int)))
            lengths = np.diff(offsets)
            layouts = {length: f"{key}{' %d' * length}\n" for length in np.unique(lengths).tolist()}
            for rows in chunks(len(lengths), 10_000):
                layout = "".join(map(layouts.__getitem__, lengths[rows].tolist()))
                stream.write(layout % tuple((corners[offsets[rows.start] : offsets[rows.stop]] + 1).tolist()))


def _cells(lines: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The vertex numbers in these lines, and how many each has. No vertex is number 0, so that marks a line's end."""
    numbers = np.fromstring(re.sub(r"/\S*", "", " 0 ".join(lines)) + " 0", np.int64, sep=" ")
    ends = np.flatnonzero(numbers == 0)
    if len(ends) != len(lines):
        raise ValueError("its cells name vertices that it lacks")
    return numbers[numbers != 0], np.diff(ends, prepend=-1) - 1
