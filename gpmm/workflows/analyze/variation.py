"""How shapes vary: their alignment, and its principal modes."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gpmm.analysis.covariates import covariate, group_names, is_centroid_size
from gpmm.analysis.figures import Chart, shape_figure
from gpmm.analysis.pca import principal_components
from gpmm.analysis.result import Analysis, Slider, Sliders
from gpmm.analysis.shape_space import ShapeSpace, shape_space
from gpmm.errors import GPMMWarning, InputError
from gpmm.evaluation.report.plots import COLOURS, Series
from gpmm.geometry.landmarks import Landmarks
from gpmm.geometry.specimens import Specimens, chosen, in_common_unit, other_unit
from gpmm.geometry.surface import Surface
from gpmm.io.files.paths import PathLike
from gpmm.io.specimens import as_specimens, is_paths, of_meshes
from gpmm.io.specimens.tables import wide_columns
from gpmm.progress import Progress
from gpmm.workflows.cohort.folder import MANIFEST

SHOWN, SLIDERS = 3, 6
"""How many modes are drawn and written, and how many get a slider."""
SIDES = ("-2 sd", "Mean", "+2 sd")


def procrustes(source: Any, progress: Progress, group: str | None = None, **options: Any) -> Analysis:
    space = prepared(source, **options)
    result, distances = begun("Procrustes alignment", space), space.distances()
    names, furthest = space.specimens.names, int(distances.argmax())
    result.notes.append(
        f"The median distance to the mean is {np.median(distances):.4g}; "
        f"specimen {names[furthest]} is furthest, at {distances[furthest]:.4g}."
    )
    result.results |= {"centroid_sizes": space.sizes, "distances": distances}
    result.tables["Specimens"] = _by_specimen(space, {"distance": distances}, group)
    ranked = Series("", np.arange(1, len(names) + 1), np.sort(distances), line=False)
    result.figures["Distances"] = Chart([ranked], "Specimen, by rank", "Distance to the mean")
    if space.specimens.mesh is None:
        result.tables["Aligned"] = wide_columns(names, space.aligned)
        result.tables["Tangent coordinates"] = wide_columns(names, space.tangent.reshape(space.aligned.shape))
        scatter = {"": [space.aligned[:: -(-space.aligned.size // 1800)].reshape(-1, space.mean.shape[1])]}
        result.figures["Aligned landmarks"] = partial(shape_figure, scatter, [""], None)
    if group is not None:
        means = {name: space.aligned[own].mean(0) for name, own in _groups(space, group).items()}
        if space.scaled:  # An average of shapes of size 1 is a little smaller.
            means = {name: mean / np.linalg.norm(mean) for name, mean in means.items()}
        table = {name: [np.linalg.norm(mean - other) for other in means.values()] for name, mean in means.items()}
        result.tables["Distances between group means"] = {"group": list(means), **table}
        pairs = [f"{a} to {b} {table[a][j]:.4g}" for i, a in enumerate(means) for j, b in enumerate(means) if i < j]
        result.notes.append(f"Distances between the groups' means: {'; '.join(pairs) or 'there is only one group'}.")
    result.sliders = sliders_on(space, [])
    result.files["mean"] = result.sliders.at()
    return result


def pca(source: Any, progress: Progress, modes: int = 50, group: str | None = None, **options: Any) -> Analysis:
    space = prepared(source, **options)
    return with_modes(begun("Principal components of shape", space), space, modes, group)


def prepared(
    source: Any,
    space: str | None = None,
    covariates: PathLike | None = None,
    all_sizes: bool = False,
    terms: Sequence[str] = (),
    **options: Any,
) -> ShapeSpace:
    """`terms` are the covariates that will be used. If sizes will count, specimens in another unit are left out."""
    parts = source if isinstance(source, list | tuple) else [source]
    if is_paths(source) and any((Path(part).expanduser() / MANIFEST).is_file() for part in parts):
        source, options = _cohort_shapes(parts), {"mirror": True} | options  # It may have been fitted to either side.
    shapes = shape_space(as_specimens(source, space, covariates), **options)
    common = in_common_unit(shapes.sizes)
    if all_sizes or common.all() or not shapes.specimens.one_unit:
        return shapes
    names = chosen(shapes.specimens.names, ~common)
    if shapes.scaled and not any(is_centroid_size(shapes.specimens, term) for term in terms):
        warnings.warn(f"{other_unit(names)} Their shapes count all the same.", GPMMWarning, stacklevel=2)
        return shapes
    warnings.warn(f"{other_unit(names)} They are left out; --all-sizes keeps them.", GPMMWarning, stacklevel=2)
    return shape_space(shapes.specimens.take(common), **options)


def _cohort_shapes(folders: Sequence[PathLike]) -> Specimens:
    from gpmm.workflows.examples import Examples

    examples = Examples.of(folders, doubtful=False)
    if examples.are_transforms:
        raise InputError(
            "This cohort holds images, not shapes. Write its shapes first: "
            "gpmm learn RESULTS --segment NAME --shapes FOLDER"
        )
    return of_meshes(examples.names, map(examples.surface, range(len(examples.names))))


def begun(title: str, space: ShapeSpace) -> Analysis:
    """An analysis that so far describes its data."""
    count, n, d = space.aligned.shape
    note = f"{count} specimens of {n:,} points in {d}D, with size {'removed' if space.scaled else 'kept'}."
    results: dict[str, Any] = {"specimens": count, "points": n, "dimension": d, "size_removed": space.scaled}
    return Analysis(title, [note], results | ({"mean_shape": space.mean} if space.specimens.mesh is None else {}))


def with_modes(result: Analysis, space: ShapeSpace, modes: int = 50, group: str | None = None) -> Analysis:
    """Add the principal components of the shapes."""
    if modes < 1:
        raise InputError(f"Ask for at least one mode, not {modes}.")
    found = principal_components(space.tangent, modes)
    scores, ratios = found.scores(space.tangent), found.spectrum / found.total
    numbers, summed = np.arange(1, len(ratios) + 1), np.cumsum(ratios)
    result.results |= {
        "explained_variance_ratio": ratios,
        "explained_variance": found.spectrum,
        "total_variance": found.total,
    }
    result.notes.append(
        f"The first modes hold {', '.join(f'{ratio:.2%}' for ratio in ratios[:SHOWN])} of the variance; "
        f"{np.sum(summed < 0.95) + 1} of {len(ratios)} hold 95%."
    )
    result.tables["Variance"] = {"mode": numbers, "variance": found.spectrum, "ratio": ratios, "cumulative": summed}
    columns = {f"PC{k}": own for k, own in enumerate(scores.T, 1)}
    result.tables["Scores"] = _by_specimen(space, columns, group)
    curves = [Series(name, numbers[:50], 100 * own[:50]) for name, own in (("Each", ratios), ("Cumulative", summed))]
    result.figures["Variance"] = Chart(curves, "Mode", "Share of the variance (%)")
    if len(found.modes) > 1:
        groups = {"": slice(None)} if group is None else _groups(space, group)
        dots = [Series(name, scores[own, 0], scores[own, 1], line=False) for name, own in groups.items()]
        result.figures["Scores"] = Chart(dots, f"PC1 ({ratios[0]:.1%})", f"PC2 ({ratios[1]:.1%})")
    steps = found.modes[:SLIDERS] * found.variances[:SLIDERS, None] ** 0.5
    result.sliders = sliders_on(space, [Slider(f"Mode {k}", step) for k, step in enumerate(steps, 1)])
    result.files |= mode_files(result.sliders, "mode")
    result.figures["Modes"] = partial(slider_figure, result.sliders, [(-2, 0, 2)] * SHOWN, SIDES)
    return result


def sliders_on(space: ShapeSpace, sliders: Sequence[Slider]) -> Sliders:
    """Sliders given in tangent coordinates, on the mean shape at the specimens' mean size."""
    mean, mesh = space.mean * space.unit, space.specimens.mesh
    like = Landmarks(mean, space.specimens.labels) if mesh is None else Surface(mean, mesh.triangles, cells=mesh.cells)
    scaled = [replace(own, direction=own.direction.reshape(mean.shape) * space.unit) for own in sliders]
    return Sliders(mean, like, scaled)


def mode_files(sliders: Sliders, name: str) -> dict[str, Any]:
    return {"mean": sliders.at()} | {
        f"{name}_{k + 1}_{side}_2sd": sliders.along(k, amount)
        for k in range(len(sliders.sliders[:SHOWN]))
        for side, amount in (("minus", -2), ("plus", 2))
    }


def slider_figure(sliders: Sliders, values: Sequence[Sequence[float]], columns: Sequence[str]) -> str:
    """A row for each slider, with the shapes at its values."""
    rows = {own.name: [sliders.mean + own.change(v) for v in row] for own, row in zip(sliders.sliders, values)}
    return shape_figure(rows, columns, sliders.mean, sliders.like if isinstance(sliders.like, Surface) else None)


def _by_specimen(space: ShapeSpace, columns: dict[str, Any], group: str | None) -> dict[str, Any]:
    groups = {}
    if group is not None:
        values = covariate(space.specimens, group)
        if values.dtype.kind in "OUS":  # Each group as its first specimen spells it
            _, first, members = np.unique(group_names(values, group), return_index=True, return_inverse=True)
            values = values[first[members]]
        groups["group"] = values
    return {"specimen": space.specimens.names, "centroid_size": space.sizes, **columns, **groups}


def _groups(space: ShapeSpace, name: str) -> dict[str, np.ndarray]:
    texts = group_names(covariate(space.specimens, name), name)
    levels = dict.fromkeys(texts.tolist())
    if len(levels) > len(COLOURS):
        raise InputError(f"{name} has {len(levels)} different values; up to {len(COLOURS)} groups can be told apart.")
    return {level or "unknown": texts == level for level in levels}
