"""What goes with what: landmarks with each other, and shape with covariates."""

import re
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Unpack

import numpy as np

from gpmm.analysis.canonical import Dendrogram, canonical_correlations, chance_level
from gpmm.analysis.covariates import design_matrix, subject_note, subjects
from gpmm.analysis.figures import correlation_figure
from gpmm.analysis.pls import TwoBlocks, pls_regression, two_blocks
from gpmm.analysis.result import Analysis, Slider
from gpmm.analysis.shape_space import ShapeSpace
from gpmm.errors import GPMMWarning, InputError
from gpmm.geometry.landmarks import listing
from gpmm.geometry.specimens import chosen
from gpmm.io.tables import key_of
from gpmm.pictures.charts import Chart, Series
from gpmm.progress import Progress
from gpmm.workflows.analyze.options import ShapeOptions, SpecimensLike
from gpmm.workflows.analyze.shapes import (
    DEVIATION_TITLES,
    DEVIATIONS,
    DRAWN_MODES,
    new_analysis,
    read_shapes,
    shape_sliders,
    slider_figure,
)


def cca(source: SpecimensLike, progress: Progress, clusters: int = 3, **options: Unpack[ShapeOptions]) -> Analysis:
    """The canonical correlation between each two landmarks, and the clusters that they form."""
    space = read_shapes(source, **options)
    labels = space.specimens.labels
    correlations = canonical_correlations(space.aligned)
    tree = Dendrogram.of(correlations)
    members = tree.clusters(clusters)
    chance = chance_level(len(space.aligned), space.mean.shape[1])

    result = new_analysis("Canonical correlations between landmarks", space)
    result.notes += [f"Cluster {k}: {listing(chosen(labels, members == k))}." for k in np.unique(members)]
    result.notes.append(f"With this many specimens, one in twenty unrelated pairs would exceed {chance:.2f}.")
    result.results |= {"correlations": correlations, "linkage": tree.linkage, "clusters": members, "chance": chance}
    result.tables["Correlations"] = {"landmark": labels, **dict(zip(labels, correlations))}
    result.tables["Clusters"] = {"landmark": labels, "cluster": members, "place_in_tree": np.argsort(tree.order) + 1}
    result.figures["Heat map"] = partial(correlation_figure, correlations, labels, tree.order, tree.line)
    line = Series("", tree.line[:, 0] + 1, 1 - tree.line[:, 1])
    result.figures["Dendrogram"] = Chart([line], "Landmark's place in the tree", "1 - canonical correlation")
    return result


def pls(
    source: SpecimensLike,
    progress: Progress,
    on: str | Sequence[str] = ("size",),
    subject: str | None = None,
    components: int | None = None,
    **options: Unpack[ShapeOptions],
) -> Analysis:
    """The regression of covariates on shape, cross-validated, and the shape that each covariate predicts."""
    if components is not None and components < 1:
        raise InputError(f"Ask for at least one component, not {components}.")
    space, terms = _shapes_and_terms(source, on, subject, options)
    result = new_analysis("Partial least squares regression", space)
    names, values, is_complete = _covariates(space, terms)
    subject_numbers = _add_subjects(result, space, subject, terms, is_complete)
    fit = pls_regression(space.tangent[is_complete], values, subject_numbers, components)

    count = fit.scores.shape[1]
    correlations = np.corrcoef(fit.scores[:, 0], values.T)[0, 1:]
    result.results |= {
        "covariates": names,
        "components": count,
        "first_score_correlation": correlations,
        "cross_validated_r2": fit.r2[count - 1],
    }
    result.notes += [
        f"{name}: correlation {r:.3f} with the first score; cross-validated R2 {r2:.3f} with {count} component(s)."
        for name, r, r2 in zip(names, correlations, fit.r2[count - 1])
    ]
    if unpredicted := chosen(tuple(names), fit.r2[count - 1] <= 0):
        result.notes.append(
            f"For subjects left out, shape predicts {listing(unpredicted)} no better than the mean does."
        )
    tried = np.arange(1, len(fit.r2) + 1)
    r2_columns = {f"R2 {name}": r2 for name, r2 in zip(names, fit.r2.T)}
    result.tables["Cross-validation"] = {"components": tried, **r2_columns}
    result.tables["Scores"] = {
        "specimen": chosen(space.specimens.names, is_complete),
        **dict(zip(names, values.T)),
        **{f"predicted {name}": column for name, column in zip(names, fit.predicted.T)},
        **{f"PLS{k}": column for k, column in enumerate(fit.scores.T, 1)},
    }
    result.figures["Scores"] = Chart([Series("", values[:, 0], fit.scores[:, 0], line=False)], names[0], "PLS1")
    curves = [Series(name, tried, r2) for name, r2 in zip(names, fit.r2.T)]
    result.figures["Cross-validation"] = Chart(curves, "Components", "R2 for subjects left out")

    sliders = [_covariate_slider(name, slope, column) for name, slope, column in zip(names, fit.slopes, values.T)]
    result.sliders = shape_sliders(space, sliders)
    spans = [(slider.low, slider.centre, slider.high) for slider in sliders]
    result.figures["Predicted shapes"] = partial(slider_figure, result.sliders, spans, ("Lowest", "Mean", "Highest"))
    for index, slider in enumerate(sliders):
        result.files[f"covariate_{index + 1}_lowest"] = result.sliders.along(index, slider.low)
        result.files[f"covariate_{index + 1}_highest"] = result.sliders.along(index, slider.high)
    return result


def two_block_pls(
    source: SpecimensLike,
    progress: Progress,
    block: str | None = None,
    against: str | None = None,
    on: str | Sequence[str] = (),
    subject: str | None = None,
    **options: Unpack[ShapeOptions],
) -> Analysis:
    """How a block of landmarks varies with another, or with standardised covariates."""
    if (on and against) or not (on or block):
        raise InputError("Choose the blocks: --block 1-4, perhaps --against 5-8, or else covariates with --on.")
    space, terms = _shapes_and_terms(source, on, subject, options)
    result = new_analysis("Two-block partial least squares", space)
    shapes, labels = space.full_fits, space.specimens.labels
    in_first = _block(block, labels) if block else np.ones(len(labels), bool)
    landmark_blocks = [in_first]
    if terms:
        names, values, is_complete = _covariates(space, terms)
        second = values / values.std(axis=0)
    else:
        in_second = _block(against, labels) if against else ~in_first
        if (in_first & in_second).any() or not in_second.any():
            raise InputError("The two blocks must each have landmarks of their own, and share none.")
        landmark_blocks.append(in_second)
        is_complete = np.ones(len(shapes), bool)
        second = shapes[:, in_second].reshape(len(shapes), -1)
    first = shapes[:, in_first].reshape(len(shapes), -1)[is_complete]
    pairs = two_blocks(first, second, _add_subjects(result, space, subject, terms, is_complete))

    _add_pairs(result, pairs, chosen(space.specimens.names, is_complete))
    if terms:
        weights = {f"pair_{k}": vector for k, vector in enumerate(pairs.vectors[1][:DRAWN_MODES], 1)}
        result.tables["Covariate weights"] = {"covariate": names, **weights}
    # A pair's slider moves each block of landmarks by one standard deviation of its scores.
    steps = np.zeros((len(pairs.singular_values), *space.mean.shape))
    for in_block, vectors, scores in zip(landmark_blocks, pairs.vectors, pairs.scores):
        steps[:, in_block] = (vectors * scores.std(axis=0, ddof=1)[:, None]).reshape(len(steps), in_block.sum(), -1)
    sliders = [Slider(f"Pair {k}", step) for k, step in enumerate(steps[:DRAWN_MODES], 1)]
    result.sliders = shape_sliders(space, sliders)
    result.figures["Pairs"] = partial(slider_figure, result.sliders, [DEVIATIONS] * DRAWN_MODES, DEVIATION_TITLES)
    return result


def _add_pairs(result: Analysis, pairs: TwoBlocks, specimens: Sequence[str]) -> None:
    """Add the strength of each pair of directions, and the specimens' scores along the first few."""
    first, second = pairs.scores
    shares = pairs.singular_values**2 / np.sum(pairs.singular_values**2)
    correlations = np.sum(first * second, axis=0) / np.linalg.norm(first, axis=0) / np.linalg.norm(second, axis=0)
    result.results |= {
        "singular_values": pairs.singular_values,
        "correlations": correlations,
        "cross_validated_correlation": pairs.validated_correlation,
    }
    result.notes.append(
        f"The first pair holds {shares[0]:.1%} of the squared covariance. Its scores correlate {correlations[0]:.3f}, "
        f"and {pairs.validated_correlation:.3f} for subjects left out."
    )
    result.tables["Pairs"] = {
        "pair": np.arange(1, len(shares) + 1),
        "singular_value": pairs.singular_values,
        "share": shares,
        "correlation": correlations,
    }
    columns = {}
    for index in range(min(len(shares), DRAWN_MODES)):
        columns[f"first_{index + 1}"] = first[:, index]
        columns[f"second_{index + 1}"] = second[:, index]
    result.tables["Scores"] = {"specimen": specimens, **columns}
    result.figures["Scores"] = Chart([Series("", first[:, 0], second[:, 0], line=False)], "First block", "Second block")


def _covariate_slider(term: str, slope: np.ndarray, values: np.ndarray) -> Slider:
    """A slider over a covariate's range, in its own unit even if the regression is on its logarithm."""
    is_log = term.startswith("log:")
    marks = np.array([values.min(), values.max(), values.mean()])
    low, high, centre = (np.exp(marks) if is_log else marks).tolist()
    return Slider(term.removeprefix("log:"), slope, low, high, centre, is_log)


def _shapes_and_terms(
    source: SpecimensLike, on: str | Sequence[str], subject: str | None, options: ShapeOptions
) -> tuple[ShapeSpace, list[str]]:
    """The aligned shapes, and the covariates asked for.

    "all" is every column of numbers that tells neither the specimen nor the subject.
    """
    terms = [on] if isinstance(on, str) else list(on)
    space = read_shapes(source, terms=terms, **options)
    columns = space.specimens.covariates
    if [key_of(term) for term in terms] != ["all"] or "all" in map(key_of, columns):
        return space, terms
    skipped = {"id", "specimen", "subject", key_of(subject or "")}
    numeric = [name for name, values in columns.items() if values.dtype.kind in "fiu" and key_of(name) not in skipped]
    if not numeric:
        raise InputError("There are no covariates that are numbers. Add a table of them with --covariates.")
    return space, numeric


def _covariates(space: ShapeSpace, terms: Sequence[str]) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The covariates' names, their values in the specimens that have them all, and which specimens those are."""
    names, values = design_matrix(space.specimens, terms, space.sizes)
    is_complete = np.isfinite(values).all(axis=1)
    if not is_complete.all():
        left_out = listing(chosen(space.specimens.names, ~is_complete), 5)
        warnings.warn(f"Left out, as a covariate is unknown: {left_out}.", GPMMWarning, stacklevel=2)
    values = values[is_complete]
    if len(values) < 2 or not np.ptp(values, axis=0).all():
        raise InputError(f"Among the specimens that have them all, each of {listing(names)} must vary. Choose others.")
    return names, values, is_complete


def _add_subjects(
    result: Analysis, space: ShapeSpace, subject: str | None, terms: Sequence[str], is_used: np.ndarray
) -> np.ndarray:
    """Say how cross-validation tells the subjects apart, and return each used specimen's subject as a number."""
    column, numbers = subjects(space.specimens, subject, terms)
    _, numbers = np.unique(numbers[is_used], return_inverse=True)
    result.results |= {"subject_column": column, "subjects": int(numbers.max()) + 1}
    result.notes.append(subject_note(column, numbers))
    return numbers


def _block(text: str, labels: Sequence[str]) -> np.ndarray:
    """Which landmarks a list like "1-4,7,nasion" names. Numbers are labels if there are such, and otherwise places."""
    keys = [label.casefold() for label in labels]
    numbers = keys if all(map(str.isdecimal, keys)) else [str(k + 1) for k in range(len(keys))]
    inside = np.zeros(len(keys), bool)
    for part in text.split(","):
        word = part.strip().casefold()
        ends = re.split(r"\s*[-:]\s*", word)
        if word in keys:
            inside[keys.index(word)] = True
        elif len(ends) <= 2 and set(ends) <= set(numbers):
            places = sorted(map(numbers.index, ends))
            inside[places[0] : places[-1] + 1] = True
        else:
            raise InputError(f"{word!r} names no landmarks. Give numbers or labels like 1-4,7 from: {listing(labels)}.")
    return inside
