"""Surfaces brought into correspondence with a template, from a few landmarks on each."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from gpmm import io
from gpmm.analysis.markov import restored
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
from gpmm.models.learning.pca import principal_components
from gpmm.progress import Progress
from gpmm.workflows.analyze.shapes import add_modes, new_analysis

_TITLES = {"tps": "Thin-plate spline and projection", "mrf": "Markov random field", "gpmm": "GPMM fit"}


@dataclass(frozen=True, eq=False)
class _Projection:
    """The template's vertices on one surface. The scores are those of the part that has partners there."""

    points: np.ndarray
    has_partner: np.ndarray
    flipped_triangles: int
    surface_distance: float
    """The mean distance to it from the surface."""

    @classmethod
    def of(cls, nearby: np.ndarray, warped: Mesh, target: Mesh) -> "_Projection":
        """Project the vertices of the `warped` template, which a method has moved to `nearby`."""
        points, has_partner = projected(nearby, target)
        triangles = warped.cells[has_partner[warped.cells].all(axis=1)]
        if not len(triangles):
            return cls(points, has_partner, 0, np.nan)
        before, after = Mesh(warped.points, triangles, 2), Mesh(points, triangles, 2)
        closest = after.closest(target.points)
        distance = float(closest.distances[~after.on_boundary(closest)].mean())
        return cls(points, has_partner, int(before.flipped(after).sum()), distance)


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
    """Every surface with the template's mesh, and their modes. Plain projection is always scored beside the method."""
    files = files_of(source, io.SURFACE_SUFFIXES)
    names = [name_of(file) for file in files]
    if len({name.casefold() for name in names}) < max(len(names), 2):
        raise InputError("Give at least two surfaces, each with a name of its own.")
    if template is not None and name_of(template) not in names:
        raise InputError(f"The template {template} is not among the surfaces. Name one of them, such as {names[0]}.")
    template_index = names.index(name_of(template)) if template else 0
    landmark_files = files_named(names, landmarks or sorted({file.parent for file in files}), MARKUPS, TABLES)
    specimens = [_read(file, landmark_file, space) for file, landmark_file in zip(files, landmark_files)]
    template_mesh, template_landmarks = specimens[template_index]

    rivals = list(_TITLES) if compare else ["tps"]
    projections: dict[str, list[_Projection]] = {name: [] for name in (method, *rivals)}
    for index, (target, target_landmarks) in enumerate(specimens):
        progress(index / len(specimens), f"Surface {index + 1} of {len(specimens)}")
        pairs = pair(template_landmarks, target_landmarks)
        warped = warped_template(template_mesh, pairs)
        for name, results in projections.items():
            nearby = warped.points if index == template_index else _moved(name, template_mesh, warped, target, pairs)
            results.append(_Projection.of(nearby, warped, target))

    has_partners = np.all([projection.has_partner for projection in projections[method]], axis=0)
    mesh, kept = pruned(template_mesh, has_partners)
    spaces, scores = {}, {}
    for name, results in projections.items():
        points = np.array([projection.points[kept] for projection in results])
        spaces[name] = shape_space(Specimens(points, tuple(names), numbered(len(kept)), {}, mesh), mirror=mirror)
        fitted = results[:template_index] + results[template_index + 1 :]
        scores[name] = {
            "flipped_triangles": float(np.mean([projection.flipped_triangles for projection in fitted])),
            "surface_distance": float(np.mean([projection.surface_distance for projection in fitted])),
            "total_variance": principal_components(spaces[name].tangent, 1).total,
        }

    result = new_analysis(_TITLES[method], spaces[method])
    result.notes.append(f"Pruning kept {len(kept):,} of the template's {len(has_partners):,} vertices.")
    _add_comparison(result, scores)
    result.tables["Surfaces"] = {
        "specimen": names,
        "flipped_triangles": [projection.flipped_triangles for projection in projections[method]],
        "surface_distance": [projection.surface_distance for projection in projections[method]],
    }
    for name, projection in zip(names, projections[method]):
        result.files[f"surfaces/{name}"] = mesh.moved(projection.points[kept])
    add_modes(result, spaces[method])
    return result


tps = partial(_correspond, "tps")
mrf = partial(_correspond, "mrf")


def _add_comparison(result: Analysis, scores: dict[str, dict[str, float]]) -> None:
    for method, row in scores.items():
        result.notes.append(
            f"{_TITLES[method]}: {row['flipped_triangles']:.1f} flipped triangles and {row['surface_distance']:.3g} of "
            f"distance a surface; total variance {row['total_variance']:.4g}."
        )
    result.results["comparison"] = scores
    columns = {measure: [row[measure] for row in scores.values()] for measure in scores["tps"]}
    result.tables["Comparison"] = {"method": [_TITLES[method] for method in scores], **columns}


def _read(file: Path, landmark_file: Path, space: str | None) -> tuple[Mesh, Landmarks]:
    mesh = Mesh.of(io.read_surface(file, space))
    landmarks = io.read_landmarks(landmark_file, space)
    if mesh.order != 2:
        raise InputError(f"{file} has no triangles. For outlines, use the method mdl.")
    points = landmarks.in_dimension(3, str(landmark_file)).points
    check_space(points, Grid.around(mesh.points, mesh.size / 20), str(landmark_file))
    return mesh, landmarks


def _moved(method: str, template: Mesh, warped: Mesh, target: Mesh, pairs: LandmarkPairs) -> np.ndarray:
    """Where a method puts the template's vertices, before their projection."""
    if method == "tps":
        return warped.points
    if method == "mrf":
        return restored(template, warped, target, pairs)
    from gpmm.registration.surfaces.fit import fit  # Only a comparison pays for this import.

    fitted = fit(
        Surface(template.points, template.cells),
        Surface(target.points, target.cells),
        reference_landmarks=pairs.fixed,
        target_landmarks=pairs.moving,
        mirror="auto",
    )
    return fitted.surface.points
