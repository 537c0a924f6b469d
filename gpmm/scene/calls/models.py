"""Building, refining, loading and saving the models of a scene."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import slicer

from gpmm.io.files.paths import PathLike
from gpmm.kernels import Kernel
from gpmm.models.priors.terms import Term
from gpmm.scene.calls.base import SceneCall, SceneTask
from gpmm.scene.calls.priors import preset_options, read_reference, read_terms
from gpmm.scene.jobs import models as jobs
from gpmm.scene.jobs.priors import EditedTerm
from gpmm.scene.nodes.convert import node_of
from gpmm.scene.nodes.models import REFERENCE, packed_model, store_model
from gpmm.scene.nodes.outputs import OutputNodes
from gpmm.scene.nodes.segmentations import Segments

BUILT = "GPMM.Built"
"""The attribute that marks a model which came from a prior alone, and so can be built again."""


@dataclass(frozen=True)
class ModelNodes:
    model: slicer.vtkMRMLTextNode
    table: slicer.vtkMRMLTableNode
    plot: slicer.vtkMRMLPlotChartNode
    rank: int
    error: float


@SceneCall
def build_model(
    reference: slicer.vtkMRMLNode | Segments,
    prior: str | Path | Kernel | Sequence[Term | EditedTerm] = "general",
    *,
    plane: slicer.vtkMRMLMarkupsPlaneNode | None = None,
    bones: slicer.vtkMRMLSegmentationNode | Segments | None = None,
    tolerance: float | None = None,
    rank: int | None = None,
    method: str = "auto",
    into: slicer.vtkMRMLTextNode | None = None,
) -> SceneTask[ModelNodes]:
    """Build a prior on a reference, as `gpmm.build` does.

    Parameters
    ----------
    reference
        A volume, a segmentation or a model node.
    prior
        A preset's name, the `Path` of a prior file, a kernel, or a list of `Term`.
    plane, bones
        What a preset needs, as for `preset_terms`.
    tolerance, rank, method
        As for `gpmm.build`.
    into
        A model's node to overwrite, in place of a new one.

    Returns
    -------
    ModelNodes
        The node `model`; its `rank`; its `error`, which is the share of the prior's variance that it misses; a `table`
        of both for each term; and a `plot` of the error against the rank.

    Examples
    --------
    >>> built = gpmm.scene.build_model(fixed.volume, "long-bone")
    >>> built.model.GetName(), bool(built.error < 0.01)
    ('Fixed forearm model', True)
    """
    arguments = {
        "reference": read_reference(reference),
        "prior": prior if isinstance(prior, str | Path | Kernel) else read_terms(prior),
        "options": preset_options(prior, plane, bones) if isinstance(prior, str) else {},
        "settings": {"tolerance": tolerance, "rank": rank, "method": method},
    }
    source = node_of(reference)
    if into is not None:
        packed_model(into)  # Any other text would be lost.

    def deliver(built: jobs.BuildResult) -> ModelNodes:
        node = store_model(source.GetScene(), built.model, f"{source.GetName()} model", source, into)
        node.SetAttribute(BUILT, "1")
        return _with_accuracy(node, built)

    return SceneTask(jobs.build_prior, arguments, deliver)


@SceneCall
def refine_model(
    model: slicer.vtkMRMLTextNode, *, tolerance: float | None = None, rank: int | None = None
) -> SceneTask[ModelNodes]:
    """Make a node's model more accurate, keeping the basis functions that it has.

    Parameters
    ----------
    model
        The model's node, which is overwritten.
    tolerance
        The share of the prior's variance that the model may miss.
    rank
        The most basis functions that it may have.

    Returns
    -------
    ModelNodes
        As from `build_model`.

    Examples
    --------
    >>> rough = gpmm.scene.build_model(bones[0], gpmm.kernels.Matern(60, 2), tolerance=0.2)
    >>> gpmm.scene.refine_model(rough.model, tolerance=0.05).rank > rough.rank
    True
    """

    def deliver(built: jobs.BuildResult) -> ModelNodes:
        return _with_accuracy(store_model(model.GetScene(), built.model, "", into=model), built)

    arguments = {"model": packed_model(model), "settings": {"tolerance": tolerance, "rank": rank}}
    return SceneTask(jobs.refine, arguments, deliver)


@SceneCall
def load_model(scene: slicer.vtkMRMLScene, path: PathLike) -> SceneTask[slicer.vtkMRMLTextNode]:
    """Open a model's file as a new node.

    Parameters
    ----------
    scene
        The MRML scene.
    path
        A `.gpmm` file, or Statismo's `.h5` or `.h5.json`.

    Returns
    -------
    slicer.vtkMRMLTextNode
        The model's node, which is named after the file.

    Examples
    --------
    >>> gpmm.scene.load_model(slicer.mrmlScene, "femur.gpmm").GetName()
    'femur'
    """
    name = Path(str(path).removesuffix(".json")).stem
    return SceneTask(jobs.load, {"path": path}, lambda packed: store_model(scene, packed, name))


@SceneCall
def save_model(node: slicer.vtkMRMLTextNode, path: PathLike) -> SceneTask[None]:
    """Write a node's model to a file.

    Parameters
    ----------
    node
        The model's node.
    path
        A `.gpmm` file, or Statismo's `.h5` or `.h5.json`.

    Returns
    -------
    None
        Once the file is written.

    Examples
    --------
    >>> gpmm.scene.save_model(gpmm.scene.build_model(fixed.volume).model, "forearm.gpmm")
    """
    return SceneTask(jobs.save, {"model": packed_model(node), "path": path})


def can_rebuild(model: slicer.vtkMRMLTextNode | None, reference: slicer.vtkMRMLNode) -> bool:
    """Whether building into this node loses nothing but an earlier build on the same reference."""
    return bool(model and model.GetAttribute(BUILT) and model.GetNodeReference(REFERENCE) is reference)


def accuracy_of(model: slicer.vtkMRMLTextNode) -> OutputNodes:
    """A model's "table" and "plot"."""
    return OutputNodes("accuracy", model, folder=f"{model.GetName()} accuracy")


def _with_accuracy(node: slicer.vtkMRMLTextNode, built: jobs.BuildResult) -> ModelNodes:
    results = accuracy_of(node)
    table = results.put("table", f"{node.GetName()} terms", built.table)
    plot = results.put_plot("plot", f"{node.GetName()} error", built.plot)
    return ModelNodes(node, table, plot, built.rank, built.error)
