"""Outlines brought into correspondence."""

from functools import partial
from typing import Any

import numpy as np

from gpmm.analysis.figures import shape_figure
from gpmm.analysis.mdl import CURVATURE, description_length, landmark_errors, mdl_places, outlines_of
from gpmm.analysis.pca import principal_components
from gpmm.analysis.result import Analysis
from gpmm.analysis.shape_space import shape_space
from gpmm.errors import InputError
from gpmm.geometry.specimens import Specimens, numbered
from gpmm.geometry.surface import Surface
from gpmm.io.specimens import as_specimens, is_paths
from gpmm.io.specimens.outlines import read_outlines
from gpmm.io.specimens.tables import wide_columns
from gpmm.progress import Progress
from gpmm.workflows.analyze.variation import begun, with_modes


def mdl(
    source: Any,
    progress: Progress,
    marks: int = 64,
    curvature: float = CURVATURE,
    closed: bool | None = None,
    check_landmarks: Any = None,
) -> Analysis:
    names, curves = read_outlines(source) if is_paths(source) else (list(numbered(len(source))), source)
    outlines = outlines_of(curves, closed)
    landmarks = None if check_landmarks is None else _in_order(as_specimens(check_landmarks), names)
    found = mdl_places(outlines, marks, curvature, progress)
    path = np.arange(marks + outlines.closed) % marks
    line = Surface.of_cells(outlines.at(found)[0], {"Lines": (np.array([0, len(path)]), path)})
    rows = {}
    for name, places in {"Equal spacing": outlines.equally_spaced(marks), "Description length": found}.items():
        space = shape_space(Specimens(outlines.at(places), tuple(names), numbered(marks), mesh=line))
        variances = principal_components(space.tangent).spectrum
        rows[name] = {"total_variance": variances.sum(), "description_length": description_length(variances)}
        if landmarks is not None:
            rows[name]["landmark_error"] = np.nanmean(landmark_errors(outlines, places, landmarks))
    result, (before, after) = begun("Correspondence by minimum description length", space), rows.values()
    result.results |= {"closed": outlines.closed, **after, "equal_spacing": before}
    changes = "; ".join(f"{key.replace('_', ' ')} {before[key]:.4g} to {after[key]:.4g}" for key in after)
    result.notes.append(f"The outlines are {'closed' if outlines.closed else 'open'}. From equal spacing: {changes}.")
    result.tables["Comparison"] = {"marks": list(rows), **{key: [before[key], after[key]] for key in after}}
    result.tables["Marks"] = wide_columns(names, space.specimens.points)
    shown = partial(shape_figure, {"": list(space.aligned[:4])}, names[:4], None, line, max(marks // 8, 1))
    result.figures["Corresponding marks"] = shown
    return with_modes(result, space)


def _in_order(landmarks: Specimens, names: list[str]) -> np.ndarray:
    if landmarks.points.shape[2] != 2 or not set(names) <= set(landmarks.names):
        raise InputError(f"The landmarks to check must be 2D, and named like their outlines, such as {names[0]}.")
    return landmarks.points[[landmarks.names.index(name) for name in names]]
