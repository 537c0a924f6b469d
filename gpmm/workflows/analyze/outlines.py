"""Outlines brought into correspondence."""

from collections.abc import Sequence
from functools import partial
from typing import cast

import numpy as np

from gpmm.analysis.figures import shape_figure
from gpmm.analysis.mdl import CURVATURE_WEIGHT, description_length, landmark_errors, mdl_positions, outlines_of
from gpmm.analysis.result import Analysis
from gpmm.analysis.shape_space import ShapeSpace, shape_space
from gpmm.errors import InputError
from gpmm.geometry.specimens import Specimens, numbered
from gpmm.geometry.surface import Surface
from gpmm.io.specimens import Paths, as_specimens
from gpmm.io.specimens.outlines import read_outlines
from gpmm.io.specimens.tables import wide_columns
from gpmm.models.learning.pca import principal_components
from gpmm.progress import Progress
from gpmm.workflows.analyze.options import SpecimensLike
from gpmm.workflows.analyze.shapes import add_modes, new_analysis, paths_in

_DRAWN_OUTLINES = 4


def mdl(
    source: Paths | Sequence[np.ndarray],
    progress: Progress,
    marks: int = 64,
    curvature: float = CURVATURE_WEIGHT,
    closed: bool | None = None,
    check_landmarks: SpecimensLike | None = None,
) -> Analysis:
    """Corresponding marks by minimum description length, held against evenly spaced ones, and their modes."""
    names, curves = _named_curves(source)
    outlines = outlines_of(curves, closed)
    landmarks = None if check_landmarks is None else _in_order(as_specimens(check_landmarks), names)
    optimised = mdl_positions(outlines, marks, curvature, progress)
    line = _polyline(outlines.at(optimised)[0], outlines.closed)

    def score(positions: np.ndarray) -> tuple[ShapeSpace, dict[str, float]]:
        space = shape_space(Specimens(outlines.at(positions), tuple(names), numbered(marks), mesh=line))
        variances = principal_components(space.tangent).spectrum
        scores = {"total_variance": variances.sum(), "description_length": description_length(variances)}
        if landmarks is not None:
            scores["landmark_error"] = np.nanmean(landmark_errors(outlines, positions, landmarks))
        return space, scores

    _, before = score(outlines.equally_spaced(marks))
    space, after = score(optimised)
    result = new_analysis("Correspondence by minimum description length", space)
    result.results |= {"closed": outlines.closed, **after, "equal_spacing": before}
    changes = "; ".join(f"{key.replace('_', ' ')} {before[key]:.4g} to {after[key]:.4g}" for key in after)
    result.notes.append(f"The outlines are {'closed' if outlines.closed else 'open'}. From equal spacing: {changes}.")
    columns = {key: [before[key], after[key]] for key in after}
    result.tables["Comparison"] = {"marks": ["Equal spacing", "Description length"], **columns}
    result.tables["Marks"] = wide_columns(names, space.specimens.points)
    drawn = {"": space.aligned[:_DRAWN_OUTLINES]}
    figure = partial(shape_figure, drawn, names[:_DRAWN_OUTLINES], None, line, every=max(marks // 8, 1))
    result.figures["Corresponding marks"] = figure
    add_modes(result, space)
    return result


def _named_curves(source: Paths | Sequence[np.ndarray]) -> tuple[list[str], Sequence[np.ndarray]]:
    if paths := paths_in(source):
        return read_outlines(paths)
    curves = [np.asarray(curve) for curve in cast(Sequence[np.ndarray], source)]
    return list(numbered(len(curves))), curves


def _polyline(points: np.ndarray, closed: bool) -> Surface:
    path = np.arange(len(points))
    if closed:
        path = np.append(path, 0)
    return Surface.of_cells(points, {"Lines": (np.array([0, len(path)]), path)})


def _in_order(landmarks: Specimens, names: list[str]) -> np.ndarray:
    """The landmarks (count, m, 2) of the outlines of these names."""
    if landmarks.points.shape[2] != 2 or not set(names) <= set(landmarks.names):
        raise InputError(f"The landmarks to check must be 2D, and named like their outlines, such as {names[0]}.")
    return landmarks.points[[landmarks.names.index(name) for name in names]]
