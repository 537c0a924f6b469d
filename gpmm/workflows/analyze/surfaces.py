"""Surfaces brought into correspondence with a template, from a few landmarks on each."""

from functools import partial
from typing import Any

import numpy as np

import gpmm
from gpmm import io
from gpmm.analysis.markov import restored
from gpmm.analysis.pca import principal_components
from gpmm.analysis.result import Analysis
from gpmm.analysis.shape_space import shape_space
from gpmm.analysis.template import projected, pruned, warped_template
from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import LandmarkPairs, Landmarks, check_space, pair
from gpmm.geometry.mesh import Mesh
from gpmm.geometry.specimens import Specimens, numbered
from gpmm.geometry.surface import Surface
from gpmm.io.specimens import MARKUPS, TABLES, Paths, files_named, files_of, name_of
from gpmm.progress import Progress
from gpmm.workflows.analyze.variation import begun, with_modes

_NAMES = {"tps": "Thin-plate spline and projection", "mrf": "Markov random field", "gpmm": "GPMM fit"}


def _correspond(
    method: str,
    source: Paths,
    progress: Progress,
    landmarks: Paths | None = None,
    template: str | None = None,
    space: str | None = None,
    mirror: bool = False,
    compare: bool = False,
) -> Analysis:
    files = files_of(source, io.SURFACE_SUFFIXES)
    names = [name_of(file) for file in files]
    if len({name.casefold() for name in names}) < max(len(names), 2):
        raise InputError("Give at least two surfaces, each with a name of its own.")
    if template is not None and name_of(template) not in names:
        raise InputError(f"The template {template} is not among the surfaces. Name one of them, such as {names[0]}.")
    first = names.index(name_of(template)) if template else 0
    marked = files_named(names, landmarks or sorted({file.parent for file in files}), MARKUPS, TABLES)
    meshes, points = zip(*(_read(*own, space) for own in zip(files, marked)))
    methods = [method, *(other for other in _NAMES if other != method and (compare or other == "tps"))]
    shapes: dict[str, list[np.ndarray]] = {own: [] for own in methods}
    scores: dict[str, list[tuple[int, float]]] = {own: [] for own in methods}
    matched = np.ones(len(meshes[first].points), bool)
    for index, target in enumerate(meshes):
        progress(index / len(meshes), f"Surface {index + 1} of {len(meshes)}")
        pairs = pair(points[first], points[index])
        warped = warped_template(meshes[first], pairs)
        for own in methods:
            near = warped.points if index == first else _moved(own, meshes[first], warped, target, pairs)
            feet, partners = projected(near, target)
            matched &= partners | (own != method)
            shapes[own].append(feet)
            scores[own].append(_scores(warped, feet, partners, target))
    surface, kept = pruned(meshes[first], matched)
    spaces = {
        own: shape_space(
            Specimens(np.array(found)[:, kept], tuple(names), numbered(len(kept)), {}, surface), mirror=mirror
        )
        for own, found in shapes.items()
    }
    result = begun(_NAMES[method], spaces[method])
    result.notes.append(f"Pruning kept {len(kept):,} of the template's {len(matched):,} vertices.")
    rows = {}
    for own in methods:
        flipped, distance = np.delete(scores[own], first, 0).mean(0)
        variance = principal_components(spaces[own].tangent, 1).total
        rows[own] = {"flipped_triangles": flipped, "surface_distance": distance, "total_variance": variance}
        result.notes.append(
            f"{_NAMES[own]}: {flipped:.1f} flipped triangles and {distance:.3g} of distance a surface; "
            f"total variance {variance:.4g}."
        )
    result.results["comparison"] = rows
    columns = {key: [row[key] for row in rows.values()] for key in rows[method]}
    result.tables["Comparison"] = {"method": [_NAMES[own] for own in methods], **columns}
    flips, distances = zip(*scores[method])
    result.tables["Surfaces"] = {"specimen": names, "flipped_triangles": flips, "surface_distance": distances}
    result.files = {f"surfaces/{name}": surface.moved(own[kept]) for name, own in zip(names, shapes[method])}
    return with_modes(result, spaces[method])


tps, mrf = partial(_correspond, "tps"), partial(_correspond, "mrf")


def _read(file: Any, marked: Any, space: str | None) -> tuple[Mesh, Landmarks]:
    mesh, landmarks = Mesh.of(io.read_surface(file, space)), io.read_landmarks(marked, space)
    if mesh.order != 2:
        raise InputError(f"{file} has no triangles. For outlines, use the method mdl.")
    check_space(landmarks.in_dimension(3, str(marked)).points, Grid.around(mesh.points, mesh.size / 20), str(marked))
    return mesh, landmarks


def _moved(method: str, template: Mesh, warped: Mesh, target: Mesh, pairs: LandmarkPairs) -> np.ndarray:
    """The template's vertices before their projection."""
    if method == "gpmm":
        reference, other = (Surface(own.points, own.cells) for own in (template, target))
        found = gpmm.fit(
            reference, other, reference_landmarks=pairs.fixed, target_landmarks=pairs.moving, mirror="auto"
        )
        return found.surface.points
    return restored(template, warped, target, pairs) if method == "mrf" else warped.points


def _scores(warped: Mesh, feet: np.ndarray, partners: np.ndarray, target: Mesh) -> tuple[int, float]:
    """Of the part that has partners: its flipped triangles, and the mean distance to it from the target."""
    cells = warped.cells[partners[warped.cells].all(1)]
    if not len(cells):
        return 0, np.nan
    before, after = Mesh(warped.points, cells, 2), Mesh(feet, cells, 2)
    back = after.closest(target.points)
    return int(before.flipped(after).sum()), float(back.distances[~after.on_boundary(back)].mean())
