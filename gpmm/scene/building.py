"""Building and refining models in the scene."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpmm.kernels import Kernel
from gpmm.scene.jobs import SceneCall, SceneTask, nodes_in
from gpmm.scene.models import REFERENCE, packed_model, store_model
from gpmm.scene.outputs import OutputNodes
from gpmm.scene.priors import Term, preset_options, read_reference, read_terms
from gpmm.scene.work.models import Built, build_prior, refine

BUILT = "GPMM.Built"
"""Marks a model that came from a prior alone, and so can be built again."""


@dataclass(frozen=True)
class ModelNodes:
    model: Any
    table: Any
    """The rank and the error of each term."""
    plot: Any
    """The error against the rank."""
    rank: int
    error: float
    """The share of the prior's variance that the model misses."""


@SceneCall
def build_model(
    reference: Any,
    prior: str | Path | Kernel | Sequence[Term] = "general",
    *,
    plane: Any = None,
    bones: Any = None,
    tolerance: float | None = None,
    rank: int | None = None,
    method: str = "auto",
    into: Any = None,
) -> SceneTask:
    """Build a prior on a volume, segmentation or model node, and return `ModelNodes`.

    The prior is a preset's name, the `Path` of a prior file, a kernel or a list of `Term`s.
    `plane` and `bones` are as for `preset_terms`, and the settings are those of `gpmm.build`.
    The model replaces that in the node `into`, or gets a new node.
    """
    arguments = {
        "reference": read_reference(reference),
        "prior": prior if isinstance(prior, str | Path | Kernel) else read_terms(list(prior)),
        "options": preset_options(prior, plane, bones) if isinstance(prior, str) else {},
        "settings": {"tolerance": tolerance, "rank": rank, "method": method},
    }
    source = next(nodes_in(reference))
    if into is not None:
        packed_model(into)

    def deliver(built: Built) -> ModelNodes:
        node = store_model(source.GetScene(), built.model, f"{source.GetName()} model", source, into)
        node.SetAttribute(BUILT, "1")
        return _described(node, built)

    return SceneTask(build_prior, arguments, deliver)


@SceneCall
def refine_model(model: Any, *, tolerance: float | None = None, rank: int | None = None) -> SceneTask:
    """Make a node's model more accurate, keeping what it has, and return `ModelNodes`."""

    def deliver(built: Built) -> ModelNodes:
        return _described(store_model(model.GetScene(), built.model, "", into=model), built)

    return SceneTask(
        refine, {"model": packed_model(model), "settings": {"tolerance": tolerance, "rank": rank}}, deliver
    )


def can_rebuild(model: Any, reference: Any) -> bool:
    """Whether building into this node loses nothing but an earlier build on the same reference."""
    return bool(model and model.GetAttribute(BUILT) and model.GetNodeReference(REFERENCE) is reference)


def accuracy_of(model: Any) -> OutputNodes:
    """A model node's "table" and "plot"."""
    return OutputNodes("accuracy", model, folder=f"{model.GetName()} accuracy")


def _described(node: Any, built: Built) -> ModelNodes:
    target = accuracy_of(node)
    table = target.put("table", f"{node.GetName()} terms", built.table)
    plot = target.put_plot("plot", f"{node.GetName()} error", built.plot)
    return ModelNodes(node, table, plot, built.rank, built.error)
