"""Fitting surfaces, registering cohorts and learning models in the scene."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass

import slicer

from gpmm.errors import InputError
from gpmm.geometry.segmentation import Segmentation
from gpmm.io.files.paths import PathLike
from gpmm.kernels import Kernel
from gpmm.scene.calls.base import SceneCall, SceneTask, nodes_in
from gpmm.scene.calls.options import Option
from gpmm.scene.calls.segmenting import read_atlases
from gpmm.scene.jobs import shapes as jobs
from gpmm.scene.jobs.data import Summary
from gpmm.scene.nodes.convert import node_of, read_node
from gpmm.scene.nodes.looks import colour_by
from gpmm.scene.nodes.models import packed_model, store_model
from gpmm.scene.nodes.outputs import OutputNodes
from gpmm.scene.nodes.segmentations import Segments

TITLES = {"Distance": "Distance (mm)", "Uncertainty": "Uncertainty (mm)", "Pathology": "Pathology (mm)"}
"""The arrays by which a fitted surface can be coloured."""
_FITTED_COLOUR = (0.35, 0.65, 0.85)
_HEALTHY_COLOUR = (0.45, 0.75, 0.45)
_WHOLE_MATCH = 0.95
"""With a smaller share of the reference matched, the target is taken for a part."""


@dataclass(frozen=True)
class FitNodes:
    surface: slicer.vtkMRMLModelNode
    healthy: slicer.vtkMRMLModelNode | None
    summary: Summary


@dataclass(frozen=True)
class CohortNodes:
    table: slicer.vtkMRMLTableNode
    template: slicer.vtkMRMLDisplayableNode | None
    counts: dict[str, int]


@dataclass(frozen=True)
class LearnedNodes:
    model: slicer.vtkMRMLTextNode
    plots: dict[str, slicer.vtkMRMLPlotChartNode]
    summary: Summary


@SceneCall
def fit_surface(
    reference: slicer.vtkMRMLNode | Segments,
    target: slicer.vtkMRMLNode | Segments,
    *,
    model: slicer.vtkMRMLTextNode | Kernel | str | None = None,
    reference_landmarks: slicer.vtkMRMLMarkupsNode | None = None,
    target_landmarks: slicer.vtkMRMLMarkupsNode | None = None,
    pathology: slicer.vtkMRMLNode | Segments | None = None,
    **options: Option,
) -> SceneTask[FitNodes]:
    """Fit a reference surface or a shape model to a target surface, as `gpmm.fit` does.

    Parameters
    ----------
    reference
        A model node, segments, or the node of a shape model.
    target
        A model node or segments. It may be a part of the anatomy.
    model
        The prior: a model's node, a kernel or a preset's name.
    reference_landmarks, target_landmarks
        Corresponding points.
    pathology
        A region on the reference that may deform freely: segments, a model node or an ROI.
    **options
        Those of `gpmm.fit`.

    Returns
    -------
    FitNodes
        The fitted `surface`, whose points hold their distance and uncertainty in millimetres; with a pathology, the
        `healthy` surface without it; and the fit's `summary`.

    Examples
    --------
    >>> fit = gpmm.scene.fit_surface(bones[0], bones[1])
    >>> fit.summary["distance_mm"] < 1
    True
    """
    if reference is None or target is None:
        raise InputError("A surface fit needs a reference and a target. Choose both.")
    nodes = {"reference_landmarks": reference_landmarks, "target_landmarks": target_landmarks, "pathology": pathology}
    arguments = {
        "reference": _for_worker(reference),
        "target": _for_worker(target),
        "model": _for_worker(model),
        "options": options | {name: _for_worker(node) for name, node in nodes.items()},
    }
    source, goal = node_of(reference), node_of(target)

    def deliver(result: jobs.FittedSurfaces) -> FitNodes:
        results = OutputNodes("surface fit", source, goal, folder=f"{source.GetName()} to {goal.GetName()}")
        healthy = None
        surface = results.put("fitted", f"{source.GetName()} on {goal.GetName()}", result.surface)
        surface.GetDisplayNode().SetColor(_FITTED_COLOUR)
        if result.healthy is not None:
            healthy = results.put("healthy", f"{goal.GetName()} healthy part", result.healthy)
            healthy.GetDisplayNode().SetColor(_HEALTHY_COLOUR)
            healthy.GetDisplayNode().SetVisibility(False)  # It lies where the fit does, and would hide its colours.
        results.mark_outdated()
        if healthy is not None:
            colour_fit(surface, "Pathology")
        elif result.summary["reference_matched"] < _WHOLE_MATCH:
            colour_fit(surface, "Uncertainty")
        else:
            colour_fit(surface, "Distance")
        return FitNodes(surface, healthy, result.summary)

    return SceneTask(jobs.fit, arguments, deliver)


def colour_fit(surface: slicer.vtkMRMLModelNode, array: str) -> None:
    """Colour a fitted surface by one of `TITLES`, from zero to its largest value."""
    values = surface.GetPolyData().GetPointData().GetArray(array)
    if values is None:
        raise InputError(f"{surface.GetName()} has no {array.lower()}. Fit again, with a pathology region.")
    colour_by(surface, array, values.GetRange()[1], TITLES[array])


@SceneCall
def register_cohort(
    cases: PathLike,
    output: PathLike,
    reference: slicer.vtkMRMLNode | Segments,
    *,
    model: slicer.vtkMRMLTextNode | Kernel | str | None = None,
    reference_landmarks: slicer.vtkMRMLMarkupsNode | None = None,
    template: bool = False,
    **options: Option,
) -> SceneTask[CohortNodes]:
    """Register a folder or a table of cases to a node, as `gpmm.cohort` does.

    Parameters
    ----------
    cases
        A folder of scans or meshes, or a table that lists them.
    output
        An empty folder for the results, or that of an earlier run to resume it.
    reference
        A volume, a model node or a segment.
    model
        The prior: a model's node, a kernel or a preset's name.
    reference_landmarks
        The points that correspond to the cases' own.
    template
        Move the reference to the cohort's mean shape.
    **options
        Those of `gpmm.cohort`.

    Returns
    -------
    CohortNodes
        A `table` with a row for each case; the `template`, if one was asked for; and the `counts` of the cases that
        are "ok", "doubtful" and "failed".

    Examples
    --------
    >>> gpmm.scene.register_cohort("femurs", "results", bones[0], pattern="a*").counts["failed"]
    0
    """
    if reference is None:
        raise InputError("A cohort needs a reference. Choose a volume, a model or a segment.")
    data = _for_worker(reference)
    source = node_of(reference)
    keywords = options | {
        "reference": data,
        "reference_landmarks": _for_worker(reference_landmarks),
        "template": template,
    }
    if isinstance(data, Segmentation) and len(data.segments) == 1:
        keywords.setdefault("segment", data.segments[0].name)

    def deliver(result: jobs.CohortResult) -> CohortNodes:
        name = source.GetName()
        results = OutputNodes("cohort", source, folder=f"{name} cohort")
        table = results.put("table", f"{name} cohort", result.table)
        mean = None if result.template is None else results.put("template", f"{name} template", result.template)
        results.mark_outdated()
        return CohortNodes(table, mean, result.counts)

    arguments = {"cases": cases, "output": output, "model": _for_worker(model), "options": keywords}
    return SceneTask(jobs.register_cohort, arguments, deliver)


@SceneCall
def learn_model(
    scene: slicer.vtkMRMLScene,
    examples: PathLike | Sequence[slicer.vtkMRMLModelNode] | None = None,
    *,
    atlases: PathLike | Sequence[Sequence[slicer.vtkMRMLNode]] | None = None,
    reference: slicer.vtkMRMLNode | None = None,
    update: slicer.vtkMRMLTextNode | None = None,
    **options: Option,
) -> SceneTask[LearnedNodes]:
    """Learn a model from examples, as `gpmm.learn` does, and put it in a new node.

    Parameters
    ----------
    scene
        The MRML scene.
    examples
        Model nodes in correspondence; or a folder of such meshes, or of a cohort's results.
    atlases
        Labelled scans in place of examples, as for `segment`. The model then holds their template, and can segment.
    reference
        The node on which the model is defined. By default it is the examples' mean.
    update
        The node of a learned model to which these examples are added. It stays as it is.
    **options
        Those of `gpmm.learn`.

    Returns
    -------
    LearnedNodes
        The node `model`; its `summary`; and the `plots` "compactness" and, unless this was an update,
        "generalisation" and "specificity".

    Examples
    --------
    >>> gpmm.scene.learn_model(slicer.mrmlScene, bones).model.GetName()
    'Learned from 4'
    """
    if examples is not None and not isinstance(examples, str | os.PathLike):
        examples = [_for_worker(example) for example in examples]
    arguments = {
        "examples": examples,
        "update": _for_worker(update),
        "options": options | {"atlases": read_atlases(atlases), "reference": _for_worker(reference)},
    }

    def deliver(result: jobs.LearningResult) -> LearnedNodes:
        node = store_model(
            scene, result.model, f"Learned from {result.summary['examples']}", next(nodes_in(reference), None)
        )
        results = curves_of(node)
        plots = {name: results.put_plot(name, f"{node.GetName()} {name}", plot) for name, plot in result.plots.items()}
        return LearnedNodes(node, plots, result.summary)

    return SceneTask(jobs.learn, arguments, deliver)


def curves_of(model: slicer.vtkMRMLTextNode) -> OutputNodes:
    """A learned model's charts, by their names."""
    return OutputNodes("learning", model, folder=f"{model.GetName()} curves")


def _for_worker(source: object) -> object:
    """What the worker gets for a node. Anything else, such as a kernel or a path, goes as it is."""
    if isinstance(source, slicer.vtkMRMLTextNode):
        return packed_model(source)
    return read_node(source) if any(nodes_in(source)) else source
