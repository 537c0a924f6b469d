"""What a 4DCT gives for planning: its mid-position scan, and the space that a structure moves through."""

from dataclasses import dataclass
from typing import Any

from gpmm.scene.jobs import SceneCall, SceneTask, nodes_in
from gpmm.scene.nodes import read_node
from gpmm.scene.outputs import OutputNodes
from gpmm.scene.sequences import register_sequence
from gpmm.scene.work.breathing import summarise


@dataclass(frozen=True)
class BreathingNodes:
    mid_position: Any
    envelopes: Any
    """A segmentation, or None if no structures were given."""


@SceneCall
def mid_position(sequence: Any, phase: int = 0, structures: Any = None, **options: Any) -> SceneTask:
    """Fit the phases of a 4DCT together, and make its mid-position scan and its structures' envelopes.

    Parameters
    ----------
    sequence
        A sequence node whose volumes are even steps through one breathing cycle.
    phase
        The item number of the phase on which the structures are drawn.
    structures
        A segmentation node, or `Segments`. A tumour's envelope is its ITV, without any margin.
    **options
        As for `register_sequence`.

    Returns
    -------
    BreathingNodes
        The volume `mid_position`, and the segmentation `envelopes`.

    Examples
    --------
    >>> itv = gpmm.scene.mid_position(sequence, 5, tumour).envelopes  # doctest: +SKIP
    """
    arguments = register_sequence.task(sequence, phase, **options).arguments
    name = sequence.GetName()
    outputs = OutputNodes("breathing", sequence, keep=nodes_in(structures), folder=f"{name} planning")

    def deliver(made: tuple[Any, Any]) -> BreathingNodes:
        scan, envelopes = made
        volume = outputs.put("mid-position", f"{name} mid-position", scan)
        segmentation = None if envelopes is None else outputs.put("envelopes", f"{name} envelopes", envelopes)
        outputs.mark_others()
        return BreathingNodes(volume, segmentation)

    return SceneTask(summarise, {**arguments, "structures": read_node(structures, lend=True)}, deliver)
