"""OBJ meshes. VTK's reader splits and reorders vertices that have several normals, which loses correspondence."""

from itertools import pairwise
from pathlib import Path

import numpy as np

from gpmm.geometry.surface import Surface

_KINDS = {"f": "Polys", "l": "Lines", "p": "Verts"}


def read_obj(path: Path) -> Surface:
    points: list[list[str]] = []
    cells: dict[str, tuple[list[int], list[int]]] = {}
    with path.open(encoding="utf-8-sig", errors="replace") as stream:
        for line in stream:
            key, *words = line.partition("#")[0].split() or [""]
            if key == "v":
                points.append(words[:3])
            elif key in _KINDS:
                if key == "f" and len(words) < 3:
                    raise ValueError("a face has fewer than three corners")
                offsets, vertices = cells.setdefault(_KINDS[key], ([0], []))
                numbers = [int(word.partition("/")[0]) for word in words]
                vertices += [number - 1 if number >= 0 else len(points) + number for number in numbers]
                offsets.append(len(vertices))
    arrays = {kind: (np.array(offsets), np.array(vertices)) for kind, (offsets, vertices) in cells.items()}
    return Surface.of_cells(np.array(points, float).reshape(len(points), 3), arrays)


def write_obj(surface: Surface, path: Path, comment: str) -> None:
    cells = (Surface(surface.points, surface.triangles) if "Strips" in surface.cells else surface).all_cells
    with path.open("w", encoding="utf-8", newline="\n") as stream:
        stream.write(f"# {comment}\n")
        stream.writelines(f"v {x:.9g} {y:.9g} {z:.9g}\n" for x, y, z in surface.in_space.tolist())
        for key, kind in _KINDS.items():
            if kind in cells:
                offsets, words = cells[kind][0].tolist(), [*map(str, (cells[kind][1] + 1).tolist())]
                stream.writelines(f"{key} {' '.join(words[start:stop])}\n" for start, stop in pairwise(offsets))
