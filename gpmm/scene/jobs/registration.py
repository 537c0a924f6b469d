"""A registration, and what is made from it."""

import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import SimpleITK as sitk

from gpmm import transforms
from gpmm.errors import GPMMWarning
from gpmm.evaluation.findings import Findings
from gpmm.evaluation.report import tables
from gpmm.geometry.landmarks import Landmarks
from gpmm.pictures.charts import Chart, Series
from gpmm.pictures.tables import TextTable
from gpmm.progress import Progress, part
from gpmm.registration.register import register
from gpmm.registration.result import Registration
from gpmm.scene.jobs.carrying import Copies, SegmentVolumes, carry, carry_all
from gpmm.scene.jobs.data import AutomaticChoices, Keywords, SceneData, Summary, unpacked
from gpmm.scene.jobs.refitting import POSTERIOR_OUTPUTS, Patch, RefitStart, patch, refit, without_images

SUGGESTIONS = 5


@dataclass
class RegistrationData:
    summary: Summary
    registration: Registration
    """Without its images."""
    automatic: AutomaticChoices
    outputs: dict[str, sitk.Transform | sitk.Image | Landmarks | TextTable | str]
    """The data for each node, by its field of `RegistrationNodes`."""
    copies: Copies = field(default_factory=Copies)
    plot: Chart | None = None
    conclusions: list[str] = field(default_factory=list)
    patch: Patch | None = None
    """In place of the output "warped", the part of it that a refit has changed."""


def register_pair(
    inputs: Keywords,
    checks: Keywords,
    outputs: Collection[str],
    to_fixed: Sequence[SceneData],
    to_moving: Sequence[SceneData],
    progress: Progress,
    start: RefitStart | None = None,
    elastix: Keywords | None = None,
) -> RegistrationData:
    """Register, score on the `checks`, make the `outputs`, and carry data to either scan.

    `inputs` are arguments of `gpmm.register`. With a `start`, that result is only corrected. With `elastix`, which are
    arguments of `with_elastix`, that program runs too.
    """
    fit_share = 0.8 if elastix is None else 0.1
    inputs = {**inputs, "model": unpacked(inputs.get("model"))}
    if start is None:
        result = register(**inputs, progress=part(progress, 0, fit_share))
    else:
        result = refit(inputs, start, not POSTERIOR_OUTPUTS.isdisjoint(outputs), part(progress, 0, fit_share))
    data = RegistrationData(
        result.summary(), without_images(result), _automatic(result), {"transform": result.transform}
    )
    if (pairs := result.landmarks) is not None:
        misses = np.linalg.norm(result.to_moving(pairs.fixed) - pairs.moving, axis=1)
        data.summary["largest_landmark_miss_mm"] = float(misses.max())
    outlined = []
    if elastix is not None or "quality" in outputs or "report" in outputs:
        findings = _score(result, checks, "report" in outputs, elastix, part(progress, fit_share, 0.88))
        data.conclusions = findings.conclusions()
        data.outputs["quality"] = tables.overview(findings)
        for score in findings.after.segments:
            outlined.append(SegmentVolumes(score.name, "both", score.fixed_volume, score.moving_volume))
        if elastix is not None:
            by_elastix, grid = findings.methods[1].transform, result.fixed.grid
            data.outputs["elastix_transform"] = by_elastix
            data.outputs["elastix_warped"] = transforms.warp_image(result.moving.image, by_elastix, grid)
            data.copies.elastix_carried = [carry(original, by_elastix, grid, inverse=False)[0] for original in to_fixed]
            data.plot = _plot(findings)
        if "report" in outputs:
            from gpmm.evaluation.report.page import page  # Its pictures need a library that a plain run does not.

            progress(0.88, "Drawing the report")
            data.outputs["report"] = page(findings)
    progress(0.9, "Making the outputs")
    # Without a similarity, the image may hold labels, for which `warp` has another rule.
    if "warped" in outputs and start is not None and start.shown is not None and result.settings.similarity != "none":
        data.patch = patch(result, start.shown)
    elif "warped" in outputs:
        data.outputs["warped"] = result.warp()
    if "jacobian" in outputs:
        data.outputs["jacobian"] = result.jacobian()
    if "uncertainty" in outputs:
        data.outputs["uncertainty"] = result.uncertainty()
    if "suggested" in outputs:
        data.outputs["suggested"] = result.suggest_landmarks(SUGGESTIONS)
    grids = result.fixed.grid, result.moving.grid
    copies = carry_all(to_fixed, to_moving, result.transform, *grids, part(progress, 0.95, 1), outlined)
    data.copies = replace(copies, elastix_carried=data.copies.elastix_carried)
    return data


def _automatic(result: Registration) -> AutomaticChoices:
    requested, chosen = result.requested.summary(), result.settings.summary()
    left_open = [name for name, value in requested.items() if value in ("auto", None)]
    return {name: chosen[name] for name in left_open if chosen[name] != requested[name]}


def _score(
    result: Registration,
    checks: Keywords,
    for_report: bool,
    elastix: Keywords | None,
    progress: Progress,
) -> Findings:
    """The scores of the result and of any Elastix run. Whatever is doubtful about them is warned of."""
    from gpmm.workflows.compare import with_elastix
    from gpmm.workflows.evaluate import assess

    progress(0, "Scoring")
    findings = assess(result, inverse=for_report or elastix is not None, progress=part(progress, 0, 0.05), **checks)
    if elastix is not None:
        findings = with_elastix(findings, result, progress=part(progress, 0.05, 1), **elastix)
    gpmm_method, *others = findings.methods
    gpmm_method = replace(gpmm_method, doubts=())  # The registration has warned of its own diagnostics.
    for message in replace(findings, methods=(gpmm_method, *others)).warnings():
        warnings.warn(message, GPMMWarning, stacklevel=2)
    return findings


def _plot(findings: Findings) -> Chart:
    """A chart of the best evidence that the case has: landmarks, else segments, else similarity."""
    qualities = {"Before": findings.before} | {method.name: method.quality for method in findings.methods}
    series = []
    if count := len(findings.before.errors()):
        shares = 100 * np.arange(1, count + 1) / count
        for name, quality in qualities.items():
            series.append(Series(name, shares, np.sort(quality.errors()), line=count > 1))
        return Chart(series, "Landmarks, best first (%)", "Error (mm)", "Error at the check landmarks")
    if segments := [score.name for score in findings.before.segments if not score.used_in_fit]:
        for name, quality in qualities.items():
            dice = [score.dice for score in quality.segments if not score.used_in_fit]
            series.append(Series(name, np.arange(len(dice)), dice))
        return Chart(series, "Segment", "Dice", "Overlap of the check segments", categories=segments)
    for name, quality in qualities.items():
        series.append(Series(name, [0], [quality.similarity.correlation or 0]))
    return Chart(series, "Measure", "Correlation", "Similarity, not accuracy", categories=["Correlation"])
