"""How shapes vary: their alignment, and its principal modes."""

from functools import partial
from itertools import combinations
from math import ceil
from typing import Unpack

import numpy as np

from gpmm.analysis.figures import shape_figure
from gpmm.analysis.result import Analysis
from gpmm.analysis.shape_space import ShapeSpace
from gpmm.io.specimens.tables import wide_columns
from gpmm.pictures.charts import Chart, Series
from gpmm.progress import Progress
from gpmm.workflows.analyze.options import ShapeOptions, SpecimensLike
from gpmm.workflows.analyze.shapes import (
    add_modes,
    group_members,
    new_analysis,
    read_shapes,
    shape_sliders,
    specimen_table,
)

_MAX_SCATTERED_COORDINATES = 1800


def procrustes(
    source: SpecimensLike, progress: Progress, group: str | None = None, **options: Unpack[ShapeOptions]
) -> Analysis:
    """The aligned shapes, their sizes, and their distances to the mean and between groups."""
    space = read_shapes(source, **options)
    result = new_analysis("Procrustes alignment", space)
    names = space.specimens.names
    distances = space.distances()
    furthest = int(distances.argmax())
    result.notes.append(
        f"The median distance to the mean is {np.median(distances):.4g}; "
        f"specimen {names[furthest]} is furthest, at {distances[furthest]:.4g}."
    )
    if not space.scaled:
        typical = np.median(distances) / np.sqrt(len(space.mean))
        result.notes.append(f"A distance sums over all points; the median is {typical:.3g} for each point (RMS).")
    result.results |= {"centroid_sizes": space.sizes, "distances": distances}
    result.tables["Specimens"] = specimen_table(space, {"distance": distances}, group)
    ranked = Series("", np.arange(1, len(names) + 1), np.sort(distances), line=False)
    result.figures["Distances"] = Chart([ranked], "Specimen, by rank", "Distance to the mean")
    if space.specimens.mesh is None:
        result.tables["Aligned"] = wide_columns(names, space.aligned)
        result.tables["Tangent coordinates"] = wide_columns(names, space.tangent.reshape(space.aligned.shape))
        stride = ceil(space.aligned.size / _MAX_SCATTERED_COORDINATES)
        scatter = np.vstack(list(space.aligned[::stride]))
        result.figures["Aligned landmarks"] = partial(shape_figure, {"": [scatter]}, [""], None)
    if group is not None:
        _add_group_distances(result, space, group)
    result.sliders = shape_sliders(space, [])
    result.files["mean"] = result.sliders.at()
    return result


def pca(
    source: SpecimensLike,
    progress: Progress,
    modes: int = 50,
    group: str | None = None,
    **options: Unpack[ShapeOptions],
) -> Analysis:
    """The principal modes of shape, and each specimen's scores."""
    space = read_shapes(source, **options)
    result = new_analysis("Principal components of shape", space)
    add_modes(result, space, modes, group)
    return result


def _add_group_distances(result: Analysis, space: ShapeSpace, group: str) -> None:
    means = {name: space.aligned[members].mean(axis=0) for name, members in group_members(space, group).items()}
    if space.scaled:  # An average of shapes of size 1 is a little smaller.
        means = {name: mean / np.linalg.norm(mean) for name, mean in means.items()}

    def distance(first: str, second: str) -> float:
        return float(np.linalg.norm(means[first] - means[second]))

    columns = {name: [distance(name, other) for other in means] for name in means}
    result.tables["Distances between group means"] = {"group": list(means), **columns}
    pairs = [f"{first} to {second} {distance(first, second):.4g}" for first, second in combinations(means, 2)]
    result.notes.append(f"Distances between the groups' means: {'; '.join(pairs) or 'there is only one group'}.")
