"""What the analyses of shape share: reading and aligning the specimens, their principal modes, and sliders."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from gpmm.analysis.covariates import covariate, group_names, is_centroid_size, is_text
from gpmm.analysis.figures import shape_figure
from gpmm.analysis.result import Analysis, Columns, Instance, Slider, Sliders
from gpmm.analysis.shape_space import ShapeSpace, shape_space
from gpmm.errors import GPMMWarning, InputError
from gpmm.geometry.landmarks import Landmarks
from gpmm.geometry.specimens import Specimens, chosen, in_common_unit, other_unit
from gpmm.geometry.surface import Surface
from gpmm.io.files.paths import PathLike
from gpmm.io.specimens import as_specimens, of_meshes
from gpmm.models.learning.pca import principal_components
from gpmm.pictures.charts import Chart, Series
from gpmm.pictures.colours import PALETTE
from gpmm.workflows.analyze.options import SpecimensLike
from gpmm.workflows.cohort.folder import MANIFEST

DRAWN_MODES = 3
"""How many modes are drawn, and written as files."""
SLIDER_MODES = 6
CHARTED_MODES = 50
DEVIATIONS = (-2, 0, 2)
"""Where each mode is drawn, in standard deviations."""
DEVIATION_TITLES = ("-2 sd", "Mean", "+2 sd")


def read_shapes(
    source: SpecimensLike,
    space: str | None = None,
    covariates: PathLike | None = None,
    all_sizes: bool = False,
    terms: Sequence[str] = (),
    align: str = "similarity",
    missing: str = "refuse",
    mirror: bool | None = None,
    l1: bool = False,
) -> ShapeSpace:
    """Read and align specimens, as `shape_space` does.

    `terms` are the covariates that will be used. If sizes will count, specimens in another unit are left out.
    """
    paths = paths_in(source)
    if any((path / MANIFEST).is_file() for path in paths):
        source = _cohort_shapes(paths)
        if mirror is None:
            mirror = True  # A cohort may have been fitted to either side.
    aligned = partial(shape_space, align=align, missing=missing, mirror=bool(mirror), l1=l1)
    shapes = aligned(as_specimens(source, space, covariates))
    is_usual_size = in_common_unit(shapes.sizes)
    if all_sizes or is_usual_size.all() or not shapes.specimens.one_unit:
        return shapes
    problem = other_unit(chosen(shapes.specimens.names, ~is_usual_size))
    if shapes.scaled and not any(is_centroid_size(shapes.specimens, term) for term in terms):
        warnings.warn(f"{problem} Their shapes count all the same.", GPMMWarning, stacklevel=2)
        return shapes
    warnings.warn(f"{problem} They are left out; --all-sizes keeps them.", GPMMWarning, stacklevel=2)
    return aligned(shapes.specimens.take(is_usual_size))


def paths_in(source: object) -> list[Path]:
    """The files or folders of a source, or nothing if it is not made of paths."""
    parts = source if isinstance(source, list | tuple) else [source]
    paths = [Path(part).expanduser() for part in parts if isinstance(part, str | os.PathLike)]
    return paths if len(paths) == len(parts) else []


def _cohort_shapes(folders: Sequence[PathLike]) -> Specimens:
    from gpmm.workflows.examples import Examples

    examples = Examples.of(folders, doubtful=False)
    if examples.are_transforms:
        raise InputError(
            "This cohort holds images, not shapes. Write its shapes first: "
            "gpmm learn RESULTS --segment NAME --shapes FOLDER"
        )
    return of_meshes(examples.names, map(examples.surface, range(len(examples.names))))


def new_analysis(title: str, space: ShapeSpace) -> Analysis:
    """An analysis that so far describes its data."""
    count, n, d = space.aligned.shape
    note = f"{count} specimens of {n:,} points in {d}D, with size {'removed' if space.scaled else 'kept'}."
    results: dict[str, object] = {"specimens": count, "points": n, "dimension": d, "size_removed": space.scaled}
    if space.specimens.mesh is None:
        results["mean_shape"] = space.mean
    return Analysis(title, [note], results)


def add_modes(result: Analysis, space: ShapeSpace, modes: int = 50, group: str | None = None) -> None:
    """Add the principal components of the shapes to an analysis."""
    if modes < 1:
        raise InputError(f"Ask for at least one mode, not {modes}.")
    pca = principal_components(space.tangent, modes)
    scores = pca.scores(space.tangent)
    ratios = pca.spectrum / pca.total
    cumulative = np.cumsum(ratios)
    numbers = np.arange(1, len(ratios) + 1)
    result.results |= {
        "explained_variance_ratio": ratios,
        "explained_variance": pca.spectrum,
        "total_variance": pca.total,
    }
    result.notes.append(
        f"The first modes hold {', '.join(f'{ratio:.2%}' for ratio in ratios[:DRAWN_MODES])} of the variance; "
        f"{np.sum(cumulative < 0.95) + 1} of {len(ratios)} hold 95%."
    )
    result.tables["Variance"] = {"mode": numbers, "variance": pca.spectrum, "ratio": ratios, "cumulative": cumulative}
    result.tables["Scores"] = specimen_table(space, {f"PC{k}": column for k, column in enumerate(scores.T, 1)}, group)

    curves = [
        Series(name, numbers[:CHARTED_MODES], 100 * shares[:CHARTED_MODES])
        for name, shares in (("Each", ratios), ("Cumulative", cumulative))
    ]
    result.figures["Variance"] = Chart(curves, "Mode", "Share of the variance (%)")
    if len(pca.modes) > 1:
        groups = {"": np.ones(len(scores), bool)} if group is None else group_members(space, group)
        dots = [Series(name, scores[members, 0], scores[members, 1], line=False) for name, members in groups.items()]
        result.figures["Scores"] = Chart(dots, f"PC1 ({ratios[0]:.1%})", f"PC2 ({ratios[1]:.1%})")

    steps = pca.modes[:SLIDER_MODES] * pca.variances[:SLIDER_MODES, None] ** 0.5
    result.sliders = shape_sliders(space, [Slider(f"Mode {k}", step) for k, step in enumerate(steps, 1)])
    result.files |= mode_files(result.sliders, "mode")
    result.figures["Modes"] = partial(slider_figure, result.sliders, [DEVIATIONS] * DRAWN_MODES, DEVIATION_TITLES)


def shape_sliders(space: ShapeSpace, sliders: Sequence[Slider]) -> Sliders:
    """Sliders given in tangent coordinates, on the mean shape at the specimens' mean size."""
    mean = space.mean * space.unit
    mesh = space.specimens.mesh
    like = Landmarks(mean, space.specimens.labels) if mesh is None else Surface(mean, mesh.triangles, cells=mesh.cells)
    scaled = [replace(slider, direction=slider.direction.reshape(mean.shape) * space.unit) for slider in sliders]
    return Sliders(mean, like, scaled)


def mode_files(sliders: Sliders, name: str) -> dict[str, Instance]:
    """The mean, and the first modes at two standard deviations either way."""
    files = {"mean": sliders.at()}
    for index in range(min(len(sliders.sliders), DRAWN_MODES)):
        files[f"{name}_{index + 1}_minus_2sd"] = sliders.along(index, -2)
        files[f"{name}_{index + 1}_plus_2sd"] = sliders.along(index, 2)
    return files


def slider_figure(sliders: Sliders, values: Sequence[Sequence[float]], columns: Sequence[str]) -> str:
    """A row for each slider, with the shapes at its values."""
    rows = {}
    for slider, row in zip(sliders.sliders, values):
        rows[slider.name] = [sliders.mean + slider.change(value) for value in row]
    return shape_figure(rows, columns, sliders.mean, sliders.like if isinstance(sliders.like, Surface) else None)


def specimen_table(space: ShapeSpace, columns: Columns, group: str | None) -> Columns:
    """These columns after each specimen's name and size, and before its group."""
    table = {"specimen": space.specimens.names, "centroid_size": space.sizes, **columns}
    if group is not None:
        values = covariate(space.specimens, group)
        if is_text(values):  # Each group is spelt as by its first specimen.
            _, first_members, groups = np.unique(group_names(values, group), return_index=True, return_inverse=True)
            values = values[first_members[groups]]
        table["group"] = values
    return table


def group_members(space: ShapeSpace, column: str) -> dict[str, np.ndarray]:
    """For each value of a covariate, which specimens have it."""
    names = group_names(covariate(space.specimens, column), column)
    levels = dict.fromkeys(names.tolist())
    if len(levels) > len(PALETTE):
        raise InputError(f"{column} has {len(levels)} different values; up to {len(PALETTE)} groups can be told apart.")
    return {level or "unknown": names == level for level in levels}
