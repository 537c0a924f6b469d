"""Outlines: ordered 2D points along a curve, of any number."""

from pathlib import Path

import numpy as np

from gpmm.errors import InputError
from gpmm.geometry.surface import Surface
from gpmm.io.files.paths import reading, suffix_of
from gpmm.io.landmarks import read_landmarks
from gpmm.io.specimens import MARKUPS, TABLES, Paths, files_of, flattened, name_of
from gpmm.io.specimens.tables import read_specimen_table
from gpmm.io.specimens.tps import read_tps
from gpmm.io.surfaces import SURFACE_SUFFIXES, read_surface


def read_outlines(source: Paths) -> tuple[list[str], list[np.ndarray]]:
    """Names and outlines: from a table, the first curves of a TPS file, or one polyline or point list a file."""
    files = files_of(source, SURFACE_SUFFIXES, MARKUPS, (".tps",), TABLES)
    curves: list[tuple[str, np.ndarray]] = []
    for file in files:
        if suffix_of(file, SURFACE_SUFFIXES):
            curves.append((name_of(file), _polyline(read_surface(file), file)))
        elif suffix_of(file, (".tps",)):
            with reading(file, "TPS"):
                for specimen in read_tps(file):
                    points = specimen.blocks[1] if len(specimen.blocks) > 1 else specimen.blocks[0]
                    curves.append((specimen.name or str(len(curves) + 1), points))
        elif len(files) > 1 or suffix_of(file, MARKUPS):
            curves.append((name_of(file), read_landmarks(file).points))
        else:
            table = read_specimen_table(file, None, outlines=True)
            curves += zip(table.names, table.points)
    outlines = [flattened(points[np.isfinite(points).all(1)]) if len(points) else points for _, points in curves]
    return [name for name, _ in curves], outlines


def _polyline(mesh: Surface, path: Path) -> np.ndarray:
    """The points of a mesh's lines from end to end. A closed line repeats its first point."""
    offsets, vertices = mesh.cells.get("Lines", (np.zeros(1, int), np.zeros(0, int)))
    points, merged = np.unique(mesh.points, axis=0, return_inverse=True)
    neighbours: dict[int, set[int]] = {}
    for line in np.split(merged.ravel()[vertices], offsets[1:-1]):
        for a, b in zip(line[:-1].tolist(), line[1:].tolist()):
            if a != b:
                neighbours.setdefault(a, set()).add(b)
                neighbours.setdefault(b, set()).add(a)
    if not neighbours or max(map(len, neighbours.values())) > 2:
        raise InputError(f"{path} holds no line, or one that branches. Give one outline a file.")
    order = [min(neighbours, key=lambda vertex: len(neighbours[vertex]))]
    while neighbours[order[-1]]:
        order.append(neighbours[order[-1]].pop())
        neighbours[order[-1]].remove(order[-2])
    if any(neighbours.values()):
        raise InputError(f"{path} holds several separate lines. Give one outline a file.")
    return points[order]
