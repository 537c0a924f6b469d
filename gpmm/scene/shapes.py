"""Fitting surfaces, registering cohorts and learning models in the scene."""

import os
from dataclasses import dataclass
from typing import Any

import slicer

from gpmm.errors import InputError
from gpmm.geometry.segmentation import Segmentation
from gpmm.io.files.paths import PathLike
from gpmm.scene.jobs import SceneCall, SceneTask, nodes_in
from gpmm.scene.models import packed_model, store_model
from gpmm.scene.nodes import read_node
from gpmm.scene.outputs import OutputNodes, false_colours
from gpmm.scene.work import shapes as work

TITLES = {"Distance": "Distance (mm)", "Uncertainty": "Uncertainty (mm)", "Pathology": "Pathology (mm)"}
"""The arrays by which a fitted surface can be coloured."""
_FITTED, _HEALTHY = (0.35, 0.65, 0.85), (0.45, 0.75, 0.45)


@dataclass(frozen=True)
class FitNodes:
    surface: Any
    healthy: Any
    """The fit without its pathology, or None."""
    summary: dict[str, Any]


@dataclass(frozen=True)
class CohortNodes:
    table: Any
    template: Any
    counts: dict[str, int]
    """Of the cases that are "ok", "doubtful" and "failed"."""


@dataclass(frozen=True)
class LearnedNodes:
    model: Any
    plots: dict[str, Any]
    """The charts of "compactness" and, unless this was an update, "generalisation" and "specificity"."""
    summary: dict[str, Any]


@SceneCall
def fit_surface(
    reference: Any,
    target: Any,
    *,
    model: Any = None,
    reference_landmarks: Any = None,
    target_landmarks: Any = None,
    pathology: Any = None,
    **options: Any,
) -> SceneTask:
    """`gpmm.fit` for model nodes or segments; the reference may be a stored model. Returns `FitNodes`.

    `pathology` is a region on the reference: segments, a model or an ROI.
    """
    if reference is None or target is None:
        raise InputError("A surface fit needs a reference and a target. Choose both.")
    nodes = {"reference_landmarks": reference_landmarks, "target_landmarks": target_landmarks, "pathology": pathology}
    arguments = {
        "reference": _data(reference),
        "target": _data(target),
        "model": _data(model),
        "options": options | {name: _data(node) for name, node in nodes.items()},
    }
    first, second = (next(nodes_in(side)) for side in (reference, target))

    def deliver(found: work.Fitted) -> FitNodes:
        outputs = OutputNodes("surface fit", first, second, folder=f"{first.GetName()} to {second.GetName()}")
        healthy = None
        surface = outputs.put("fitted", f"{first.GetName()} on {second.GetName()}", found.surface)
        surface.GetDisplayNode().SetColor(_FITTED)
        if found.healthy is not None:
            healthy = outputs.put("healthy", f"{second.GetName()} healthy part", found.healthy)
            healthy.GetDisplayNode().SetColor(_HEALTHY)
            healthy.GetDisplayNode().SetVisibility(False)  # It lies where the fit does, and would hide its colours.
        outputs.mark_others()
        partial = found.summary["reference_matched"] < 0.95
        colour_fit(surface, "Pathology" if healthy else "Uncertainty" if partial else "Distance")
        return FitNodes(surface, healthy, found.summary)

    return SceneTask(work.fit, arguments, deliver)


def colour_fit(surface: Any, array: str) -> None:
    """Colour a fitted surface by one of `TITLES`, from zero to its largest value."""
    values, display = surface.GetPolyData().GetPointData().GetArray(array), surface.GetDisplayNode()
    if values is None:
        raise InputError(f"{surface.GetName()} has no {array.lower()}. Fit again, with a pathology region.")
    display.SetActiveScalarName(array)
    display.SetScalarRangeFlag(display.UseManualScalarRange)
    display.SetScalarRange(0, values.GetRange()[1])
    display.SetScalarVisibility(True)
    false_colours(surface, TITLES[array])


@SceneCall
def register_cohort(
    cases: Any,
    output: PathLike,
    reference: Any,
    *,
    model: Any = None,
    reference_landmarks: Any = None,
    template: bool = False,
    **options: Any,
) -> SceneTask:
    """`gpmm.cohort` for files, with a node as the reference or as the start of a template. Returns `CohortNodes`."""
    if reference is None:
        raise InputError("A cohort needs a reference. Choose a volume, a model or a segment.")
    data, source = _data(reference), next(nodes_in(reference))
    options |= {"reference": data, "reference_landmarks": _data(reference_landmarks), "template": template}
    if isinstance(data, Segmentation) and len(data.segments) == 1:
        options.setdefault("segment", data.segments[0].name)

    def deliver(found: work.CohortResult) -> CohortNodes:
        outputs, name = OutputNodes("cohort", source, folder=f"{source.GetName()} cohort"), source.GetName()
        table = outputs.put("table", f"{name} cohort", found.table)
        mean = None if found.template is None else outputs.put("template", f"{name} template", found.template)
        outputs.mark_others()
        return CohortNodes(table, mean, found.counts)

    arguments = {"cases": cases, "output": output, "model": _data(model), "options": options}
    return SceneTask(work.register_cohort, arguments, deliver)


@SceneCall
def learn_model(scene: Any, examples: Any, *, reference: Any = None, update: Any = None, **options: Any) -> SceneTask:
    """`gpmm.learn` for model nodes in correspondence, or for a folder. Returns `LearnedNodes`, with a new model."""
    if not isinstance(examples, str | os.PathLike):
        examples = [_data(example) for example in examples]
    arguments = {"examples": examples, "update": _data(update), "options": options | {"reference": _data(reference)}}

    def deliver(found: work.LearningResult) -> LearnedNodes:
        node = store_model(
            scene, found.model, f"Learned from {found.summary['examples']}", next(nodes_in(reference), None)
        )
        outputs = curves_of(node)
        plots = {name: outputs.put_plot(name, f"{node.GetName()} {name}", plot) for name, plot in found.plots.items()}
        return LearnedNodes(node, plots, found.summary)

    return SceneTask(work.learn, arguments, deliver)


def curves_of(model: Any) -> OutputNodes:
    """A learned model's charts, by their names."""
    return OutputNodes("learning", model, folder=f"{model.GetName()} curves")


def _data(source: Any) -> Any:
    """What the worker gets for a node. Anything else, such as a kernel or a path, goes as it is."""
    if isinstance(source, slicer.vtkMRMLTextNode):
        return packed_model(source)
    return read_node(source) if any(nodes_in(source)) else source
