"""Surface fits, cohorts and learning, as jobs for the worker."""

from dataclasses import dataclass
from typing import Any

import gpmm
from gpmm.evaluation.report.tables import TextTable
from gpmm.geometry.surface import Surface
from gpmm.io.priors import read_reference
from gpmm.progress import Progress, part
from gpmm.scene.work import Packed, Plot, unpacked
from gpmm.workflows.learn import CURVES


@dataclass(frozen=True)
class Fitted:
    surface: Surface
    healthy: Surface | None
    summary: dict[str, Any]


@dataclass(frozen=True)
class CohortResult:
    table: TextTable
    template: Any
    counts: dict[str, int]


@dataclass(frozen=True)
class LearningResult:
    model: Packed
    plots: dict[str, Plot]
    summary: dict[str, Any]


def fit(reference: Any, target: Any, model: Any, options: dict[str, Any], progress: Progress) -> Fitted:
    found = gpmm.fit(unpacked(reference), target, model=unpacked(model), **options, progress=part(progress, 0, 0.8))
    progress(0.8, "Finding the uncertainty")
    return Fitted(found.annotated(), None if options["pathology"] is None else found.healthy, found.summary())


def register_cohort(cases: Any, output: Any, model: Any, options: dict[str, Any], progress: Progress) -> CohortResult:
    found = gpmm.cohort(cases, output, model=unpacked(model), **options, progress=progress)
    header = ["name", "status", "notes", *(key for key in found.rows[0] if key not in ("name", "status", "notes"))]
    rows = [[_cell(row[key]) for key in header] for row in found.rows]
    counts = {status: len(found.named(status)) for status in ("ok", "doubtful", "failed")}
    return CohortResult(
        TextTable(header, rows, 3), read_reference(found.reference) if options["template"] else None, counts
    )


def learn(examples: Any, update: Any, options: dict[str, Any], progress: Progress) -> LearningResult:
    model = gpmm.learn(examples, update=unpacked(update), **options, progress=progress)
    plots = {
        name: Plot(name.capitalize(), "Modes", CURVES[name][0], range(1, len(values) + 1), {name: values.tolist()})
        for name, values in model.curves.items()
    }
    return LearningResult(Packed.of(model), plots, model.summary())


def _cell(value: Any) -> str:
    return "" if value is None else f"{value:.3g}" if isinstance(value, float) else str(value)
