"""Registration of a sequence, such as a 4DCT, to one of its phases."""

from dataclasses import dataclass
from typing import Any

import slicer

from gpmm.errors import InputError
from gpmm.registration.settings import Settings
from gpmm.scene.jobs import SceneCall, SceneTask
from gpmm.scene.nodes import checked, class_for, read_node, write_node
from gpmm.scene.outputs import OutputNodes, copy_look
from gpmm.scene.registration import read_prior, with_settings
from gpmm.scene.space import Placement
from gpmm.scene.volumes import read_volume
from gpmm.scene.work.phases import register_items


@dataclass(frozen=True)
class SequenceNodes:
    """Two sequences with the input's index values, and the browser that plays all three."""

    transforms: Any
    warped: Any
    browser: Any


@SceneCall
def register_sequence(sequence: Any, phase: int = 0, **options: Any) -> SceneTask:
    """Fit the volumes of a sequence node together, to the one with this item number, and return `SequenceNodes`.

    `options` are those of `register` that need no moving node: the model, the fixed masks and the fit's settings.
    """
    checked(sequence, "vtkMRMLSequenceNode", "The input", "a sequence")
    options = with_settings(options, Settings(subjects="same", alignment="none"))  # The phases share their frame.
    items = [sequence.GetNthDataNode(n) for n in range(sequence.GetNumberOfDataNodes())]
    if len(items) < 2 or not all(item.IsA("vtkMRMLScalarVolumeNode") for item in items):
        raise InputError(f"{sequence.GetName()} does not hold two or more volumes. Choose a sequence that does.")
    if phase not in range(len(items)):
        raise InputError(f"{sequence.GetName()} has no item {phase}. Choose one from 0 to {len(items) - 1}.")
    if own := [name for name in options if name.startswith("moving_") or "landmark" in name or "segments" in name]:
        raise InputError(f"{own[0]} belongs to one pair of phases. Leave it out, or register that pair alone.")
    target, browser = OutputNodes("sequence", sequence, folder=f"{sequence.GetName()} motion"), _browser_of(sequence)
    proxy = None if browser is None else browser.GetProxyNode(sequence)
    earlier = target.find("transforms")
    earlier = browser.GetProxyNode(earlier) if browser and earlier else None
    placement = Placement.under(None) if proxy is None else Placement.of(proxy, earlier)
    masks = {name: read_node(options.get(name)) for name in ("fixed_mask", "fixed_exclude")}
    index = [sequence.GetNthIndexValue(n) for n in range(len(items))]

    def deliver(found: list[Any]) -> SequenceNodes:
        player = _browser_of(sequence) or target.node("vtkMRMLSequenceBrowserNode", "browser", sequence.GetName())
        if not player.IsSynchronizedSequenceNode(sequence, True):
            player.SetAndObserveMasterSequenceNodeID(sequence.GetID())
        made = []
        for role, ending, series in zip(("transforms", "warped"), ("transforms", "registered"), zip(*found)):
            made.append(target.node("vtkMRMLSequenceNode", role, f"{sequence.GetName()} {ending}"))
            _refill(made[-1], sequence, dict(zip(index, series)))
            if not player.IsSynchronizedSequenceNode(made[-1], True):
                player.AddSynchronizedSequenceNodeID(made[-1].GetID())
        if (shown := player.GetProxyNode(made[1])) is not None:
            shown.CreateDefaultDisplayNodes()
            copy_look(player.GetProxyNode(sequence), shown)
        return SequenceNodes(made[0], made[1], player)

    arguments = {
        "phases": [read_volume(item, placement, lend=True) for item in items],
        "fixed": phase,
        "options": options | masks | {"model": read_prior(options.get("model"))},
    }
    return SceneTask(register_items, arguments, deliver)


def _browser_of(sequence: Any) -> Any:
    browsers = (node for node in sequence.GetScene().GetNodes() if node.IsA("vtkMRMLSequenceBrowserNode"))
    return next((browser for browser in browsers if browser.IsSynchronizedSequenceNode(sequence, True)), None)


def _refill(sequence: Any, like: Any, items: dict[str, Any]) -> None:
    with slicer.util.NodeModify(sequence):
        sequence.RemoveAllDataNodes()
        sequence.SetIndexName(like.GetIndexName())
        sequence.SetIndexUnit(like.GetIndexUnit())
        sequence.SetIndexType(like.GetIndexType())
        for value, data in items.items():
            sequence.SetDataNodeAtValue(write_node(getattr(slicer, class_for(data))(), data), value)
