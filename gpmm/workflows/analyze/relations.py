"""What goes with what: landmarks with each other, and shape with covariates."""

import re
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from gpmm.analysis import canonical
from gpmm.analysis.covariates import design, subject_note, subjects
from gpmm.analysis.figures import Chart, correlation_figure
from gpmm.analysis.pls import pls_regression, two_blocks
from gpmm.analysis.result import Analysis, Slider
from gpmm.analysis.shape_space import ShapeSpace
from gpmm.errors import GPMMWarning, InputError
from gpmm.evaluation.report.plots import Series
from gpmm.geometry.landmarks import listing
from gpmm.geometry.specimens import chosen
from gpmm.io.tables import key_of
from gpmm.progress import Progress
from gpmm.workflows.analyze.variation import SHOWN, SIDES, begun, prepared, slider_figure, sliders_on


def cca(source: Any, progress: Progress, clusters: int = 3, **options: Any) -> Analysis:
    space = prepared(source, **options)
    labels, result = space.specimens.labels, begun("Canonical correlations between landmarks", space)
    correlations = canonical.canonical_correlations(space.aligned)
    tree = canonical.Tree.of(correlations)
    members, chance = tree.clusters(clusters), canonical.chance_level(len(space.aligned), space.mean.shape[1])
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
    source: Any,
    progress: Progress,
    on: Sequence[str] = ("size",),
    subject: str | None = None,
    components: int | None = None,
    **options: Any,
) -> Analysis:
    if components is not None and components < 1:
        raise InputError(f"Ask for at least one component, not {components}.")
    space = prepared(source, terms=[on] if isinstance(on, str) else on, **options)
    result = begun("Partial least squares regression", space)
    on = _terms(space, on, subject)
    names, values, known = _covariates(space, on)
    values, people = values[known], _subjects(result, space, subject, on)[known]
    fit = pls_regression(space.tangent[known], values, people, components)
    count, correlations = fit.scores.shape[1], np.corrcoef(fit.scores[:, 0], values.T)[0, 1:]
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
    tried = np.arange(1, len(fit.r2) + 1)
    result.tables["Cross-validation"] = {"components": tried, **{f"R2 {n}": r2 for n, r2 in zip(names, fit.r2.T)}}
    result.tables["Scores"] = {
        "specimen": chosen(space.specimens.names, known),
        **dict(zip(names, values.T)),
        **{f"predicted {name}": own for name, own in zip(names, fit.predicted.T)},
        **{f"PLS{k}": own for k, own in enumerate(fit.scores.T, 1)},
    }
    result.figures["Scores"] = Chart([Series("", values[:, 0], fit.scores[:, 0], line=False)], names[0], "PLS1")
    curves = [Series(name, tried, r2) for name, r2 in zip(names, fit.r2.T)]
    result.figures["Cross-validation"] = Chart(curves, "Components", "R2 for subjects left out")
    sliders = []
    for name, slope, own in zip(names, fit.slopes, values.T):
        log, span = name.startswith("log:"), np.array([own.min(), own.max(), own.mean()])
        low, high, centre = (np.exp(span) if log else span).tolist()
        sliders.append(Slider(name.removeprefix("log:"), slope, low, high, centre, log))
    result.sliders = sliders_on(space, sliders)
    spans = [(own.low, own.centre, own.high) for own in sliders]
    result.figures["Predicted shapes"] = partial(slider_figure, result.sliders, spans, ("Lowest", "Mean", "Highest"))
    for k, (low, _, high) in enumerate(spans):
        result.files[f"covariate_{k + 1}_lowest"] = result.sliders.along(k, low)
        result.files[f"covariate_{k + 1}_highest"] = result.sliders.along(k, high)
    return result


def two_block_pls(
    source: Any,
    progress: Progress,
    block: str | None = None,
    against: str | None = None,
    on: Sequence[str] = (),
    subject: str | None = None,
    **options: Any,
) -> Analysis:
    if (on and against) or not (on or block):
        raise InputError("Choose the blocks: --block 1-4, perhaps --against 5-8, or else covariates with --on.")
    space = prepared(source, terms=[on] if isinstance(on, str) else on, **options)
    result, fits, labels = begun("Two-block partial least squares", space), space.full_fits, space.specimens.labels
    first = _block(block, labels) if block else np.ones(len(labels), bool)
    second = _block(against, labels) if against else ~first & (not on)
    if on := _terms(space, on, subject):
        names, other, known = _covariates(space, on)
        other = other / other[known].std(0)
    elif (first & second).any() or not second.any():
        raise InputError("The two blocks must each have landmarks of their own, and share none.")
    else:
        other, known = fits[:, second].reshape(len(fits), -1), np.ones(len(fits), bool)
    people = _subjects(result, space, subject, on)[known]
    found = two_blocks(fits[:, first].reshape(len(fits), -1)[known], other[known], people)
    (x, y), shares = found.scores, found.singular_values**2 / np.sum(found.singular_values**2)
    correlations = np.sum(x * y, 0) / np.linalg.norm(x, axis=0) / np.linalg.norm(y, axis=0)
    result.results |= {"singular_values": found.singular_values, "correlations": correlations}
    result.results["cross_validated_correlation"] = found.validated
    result.notes.append(
        f"The first pair holds {shares[0]:.1%} of the squared covariance. Its scores correlate {correlations[0]:.3f}, "
        f"and {found.validated:.3f} for subjects left out."
    )
    pairs = {"singular_value": found.singular_values, "share": shares, "correlation": correlations}
    result.tables["Pairs"] = {"pair": np.arange(1, len(shares) + 1), **pairs}
    result.tables["Scores"] = {"specimen": chosen(space.specimens.names, known)} | {
        f"{side}_{k + 1}": own[:, k] for k in range(len(shares[:SHOWN])) for side, own in (("first", x), ("second", y))
    }
    if on:
        weights = {f"pair_{k}": own for k, own in enumerate(found.vectors[1][:SHOWN], 1)}
        result.tables["Covariate weights"] = {"covariate": names, **weights}
    result.figures["Scores"] = Chart([Series("", x[:, 0], y[:, 0], line=False)], "First block", "Second block")
    steps = np.zeros((len(shares), *space.mean.shape))
    for own, vectors, scores in list(zip((first, second), found.vectors, found.scores))[: 1 if on else 2]:
        steps[:, own] = (vectors * scores.std(0, ddof=1)[:, None]).reshape(len(steps), own.sum(), -1)
    result.sliders = sliders_on(space, [Slider(f"Pair {k}", step) for k, step in enumerate(steps[:SHOWN], 1)])
    result.figures["Pairs"] = partial(slider_figure, result.sliders, [(-2, 0, 2)] * SHOWN, SIDES)
    return result


def _terms(space: ShapeSpace, on: Sequence[str], subject: str | None) -> list[str]:
    """The covariates asked for. "all" is every column of numbers that tells neither the specimen nor the subject."""
    on, columns = [on] if isinstance(on, str) else list(on), space.specimens.covariates
    if [*map(key_of, on)] != ["all"] or "all" in map(key_of, columns):
        return on
    skipped = {"id", "specimen", "subject", key_of(subject or "")}
    found = [name for name, values in columns.items() if values.dtype.kind in "fiu" and key_of(name) not in skipped]
    if not found:
        raise InputError("There are no covariates that are numbers. Add a table of them with --covariates.")
    return found


def _covariates(space: ShapeSpace, on: Sequence[str]) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Their names and values, and which specimens have them all."""
    names, values = design(space.specimens, on, space.sizes)
    if not (known := np.isfinite(values).all(1)).all():
        unknown = listing(chosen(space.specimens.names, ~known), 5)
        warnings.warn(f"Left out, as a covariate is unknown: {unknown}.", GPMMWarning, stacklevel=2)
    if known.sum() < 2 or not np.ptp(values[known], axis=0).all():
        raise InputError(f"Among the specimens that have them all, each of {listing(names)} must vary. Choose others.")
    return names, values, known


def _subjects(result: Analysis, space: ShapeSpace, subject: str | None, on: Sequence[str]) -> np.ndarray:
    column, numbers = subjects(space.specimens, subject, on)
    result.results |= {"subject_column": column, "subjects": int(numbers.max()) + 1}
    result.notes.append(subject_note(column, numbers))
    return numbers


def _block(text: str, labels: Sequence[str]) -> np.ndarray:
    """Which landmarks a list like "1-4,7,nasion" names. Numbers are labels if there are such, and otherwise places."""
    keys = [label.casefold() for label in labels]
    numbers = keys if all(map(str.isdecimal, keys)) else [str(k + 1) for k in range(len(keys))]
    inside = np.zeros(len(keys), bool)
    for word in (own.strip().casefold() for own in text.split(",")):
        ends = re.split(r"\s*[-:]\s*", word)
        if word in keys:
            inside[keys.index(word)] = True
        elif len(ends) <= 2 and set(ends) <= set(numbers):
            places = sorted(map(numbers.index, ends))
            inside[places[0] : places[-1] + 1] = True
        else:
            raise InputError(f"{word!r} names no landmarks. Give numbers or labels like 1-4,7 from: {listing(labels)}.")
    return inside
