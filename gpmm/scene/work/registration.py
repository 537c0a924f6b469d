"""A registration, and what is made from it."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpmm import transforms
from gpmm.errors import GPMMWarning
from gpmm.progress import Progress, part
from gpmm.registration.register import register
from gpmm.registration.result import Registration
from gpmm.scene.work import Plot, unpacked
from gpmm.scene.work.carrying import carry, carry_all

SUGGESTIONS = 5


def register_pair(
    inputs: Mapping[str, Any],
    checks: Mapping[str, Any],
    wanted: Collection[str],
    cargo: Sequence[tuple[Any, bool]],
    elastix: Mapping[str, Any] | None,
    progress: Progress,
) -> dict[str, Any]:
    """The transform and the wanted outputs, by name. `cargo` lists data to carry, and whether to carry each back."""
    fitting = part(progress, 0, 0.8 if elastix is None else 0.1)
    result = register(**{**inputs, "model": unpacked(inputs.get("model"))}, progress=fitting)
    made: dict[str, Any] = {"transform": result.transform, "summary": result.summary()}
    made |= {"settings": result.settings, "diagnostics": result.diagnostics, "automatic": _automatic(result)}
    if elastix is not None or {"quality", "report"} & set(wanted):
        made |= _scored(result, checks, wanted, elastix, part(progress, 0.8 if elastix is None else 0.1, 0.9))
    makers: dict[str, Any] = {
        "warped": lambda: result.warp(),
        "jacobian": lambda: result.jacobian(),
        "uncertainty": lambda: result.uncertainty(),
        "suggested": lambda: result.suggest_landmarks(SUGGESTIONS),
    }
    progress(0.9, "Making the outputs")
    made |= {name: make() for name, make in makers.items() if name in wanted}
    fixed, moving = result.fixed.grid, result.moving.grid
    if elastix is not None:
        theirs = made["elastix_transform"]
        made["elastix_carried"] = [carry(data, theirs, fixed, False)[0] for data, back in cargo if not back]
    drawn = made.pop("drawn", ())
    return made | carry_all(cargo, result.transform, fixed, moving, part(progress, 0.95, 1), drawn)


def _automatic(result: Registration) -> dict[str, Any]:
    """What became of the settings that were left open."""
    requested, chosen = result.requested.summary(), result.settings.summary()
    return {
        name: chosen[name] for name, value in requested.items() if value in ("auto", None) and chosen[name] != value
    }


def _scored(
    result: Registration,
    checks: Mapping[str, Any],
    wanted: Collection[str],
    elastix: Mapping[str, Any] | None,
    progress: Progress,
) -> dict[str, Any]:
    from gpmm.evaluation.report import tables
    from gpmm.evaluation.report.page import page
    from gpmm.workflows.compare import with_elastix
    from gpmm.workflows.evaluate import assess

    progress(0, "Scoring")
    both_ways = elastix is not None or "report" in wanted
    findings, made = assess(result, inverse=both_ways, progress=part(progress, 0, 0.05), **checks), {}
    if elastix is not None:
        findings = with_elastix(findings, result, progress=part(progress, 0.05, 0.95), **elastix)
        theirs = findings.methods[1].transform
        made["elastix_transform"], made["plot"] = theirs, _plot(findings)
        made["elastix_warped"] = transforms.warp_image(result.moving.image, theirs, result.fixed.grid)
    if "report" in wanted:
        progress(0.95, "Drawing the report")
        made["report"] = page(findings)
    made["drawn"] = [(own.name, "both", own.fixed_volume, own.moving_volume) for own in findings.after.segments]
    ours, *others = findings.methods  # The registration has warned of its own diagnostics.
    for doubt in replace(findings, methods=(replace(ours, doubts=()), *others)).warnings():
        warnings.warn(doubt, GPMMWarning, stacklevel=2)
    return made | {"quality": tables.overview(findings), "conclusions": findings.conclusions()}


def _plot(findings: Any) -> Plot:
    """The best evidence that the case has: landmarks, else segments, else similarity."""
    qualities = {"Before": findings.before} | {method.name: method.quality for method in findings.methods}
    if count := len(findings.before.errors()):
        errors = {name: np.sort(quality.errors()).tolist() for name, quality in qualities.items()}
        shares = (100 * np.arange(1, count + 1) / count).tolist()
        x: Sequence[Any] = shares if count > 1 else ["1"]
        return Plot("Error at the check landmarks", "Landmarks, best first (%)", "Error (mm)", x, errors)
    if names := [score.name for score in findings.before.segments if not score.used_in_fit]:
        dice = {name: [s.dice for s in own.segments if not s.used_in_fit] for name, own in qualities.items()}
        return Plot("Overlap of the check segments", "Segment", "Dice", names, dice)
    similarity = {name: [quality.similarity.correlation or 0] for name, quality in qualities.items()}
    return Plot("Similarity, not accuracy", "Measure", "Correlation", ["Correlation"], similarity)
