"""A sequence, such as a 4DCT: its phases registered to one of them, its mid-position scan, and its envelopes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Unpack

import SimpleITK as sitk
import slicer

from gpmm.errors import InputError
from gpmm.geometry.segmentation import Segmentation
from gpmm.registration.settings import Settings
from gpmm.scene.calls.base import SceneCall, SceneTask, nodes_in
from gpmm.scene.calls.options import FitOptions, read_fit_options, with_settings
from gpmm.scene.jobs.data import (
    Keywords,
)
from gpmm.scene.jobs.phases import plan_on_phases, warp_phases
from gpmm.scene.nodes.convert import NodeData, checked, class_for, read_node, write_node
from gpmm.scene.nodes.looks import copy_look
from gpmm.scene.nodes.outputs import OutputNodes
from gpmm.scene.nodes.placement import Placement
from gpmm.scene.nodes.segmentations import Segments
from gpmm.scene.nodes.volumes import read_volume


@dataclass(frozen=True)
class SequenceNodes:
    transforms: slicer.vtkMRMLSequenceNode
    warped: slicer.vtkMRMLSequenceNode
    browser: slicer.vtkMRMLSequenceBrowserNode


@dataclass(frozen=True)
class BreathingNodes:
    mid_position: slicer.vtkMRMLScalarVolumeNode
    envelopes: slicer.vtkMRMLSegmentationNode | None


@SceneCall
def register_sequence(
    sequence: slicer.vtkMRMLSequenceNode, phase: int = 0, **options: Unpack[FitOptions]
) -> SceneTask[SequenceNodes]:
    """Fit the volumes of a sequence together, to one of them.

    Parameters
    ----------
    sequence
        Two or more volumes of one person, as even steps through one cycle.
    phase
        The item number of the fixed volume, from 0.
    **options
        Those of `register` that need no moving node: the model, the fixed masks and the fit's settings.

    Returns
    -------
    SequenceNodes
        The sequences `transforms` and `warped`, with the input's index values, and the `browser` that plays all three.

    Examples
    --------
    >>> gpmm.scene.register_sequence(sequence, phase=0, detail=30).transforms.GetNumberOfDataNodes()
    3
    """
    arguments = _read_phases(sequence, phase, options)
    results = _motion_of(sequence)
    index = [sequence.GetNthIndexValue(n) for n in range(sequence.GetNumberOfDataNodes())]

    def deliver(series: tuple[list[sitk.Transform], list[sitk.Image]]) -> SequenceNodes:
        name = sequence.GetName()
        browser = _browser_of(sequence) or results.node("vtkMRMLSequenceBrowserNode", "browser", name)
        if not browser.IsSynchronizedSequenceNode(sequence, True):
            browser.SetAndObserveMasterSequenceNodeID(sequence.GetID())
        transforms = results.node("vtkMRMLSequenceNode", "transforms", f"{name} transforms")
        warped = results.node("vtkMRMLSequenceNode", "warped", f"{name} registered")
        for node, items in ((transforms, series[0]), (warped, series[1])):
            _refill(node, sequence, index, items)
            if not browser.IsSynchronizedSequenceNode(node, True):
                browser.AddSynchronizedSequenceNodeID(node.GetID())
        if (proxy := browser.GetProxyNode(warped)) is not None:
            proxy.CreateDefaultDisplayNodes()
            copy_look(browser.GetProxyNode(sequence), proxy)
        return SequenceNodes(transforms, warped, browser)

    return SceneTask(warp_phases, arguments, deliver)


@SceneCall
def mid_position(
    sequence: slicer.vtkMRMLSequenceNode,
    phase: int = 0,
    structures: slicer.vtkMRMLSegmentationNode | Segments | None = None,
    **options: Unpack[FitOptions],
) -> SceneTask[BreathingNodes]:
    """Fit the phases of a 4DCT together, and make its mid-position scan and its structures' envelopes.

    Parameters
    ----------
    sequence
        Volumes that are even steps through one breathing cycle.
    phase
        The item number of the phase on which the structures are drawn, from 0.
    structures
        A tumour's envelope is its ITV, without any margin.
    **options
        As for `register_sequence`.

    Returns
    -------
    BreathingNodes
        The volume `mid_position`, and the segmentation `envelopes`, which is None without structures.

    Examples
    --------
    >>> gpmm.scene.mid_position(sequence, 0, fixed.segmentation, detail=30).envelopes.GetName()
    '4DCT envelopes'
    """
    arguments = _read_phases(sequence, phase, options) | {"structures": read_node(structures, deferred=True)}
    name = sequence.GetName()
    results = OutputNodes("breathing", sequence, keep=nodes_in(structures), folder=f"{name} planning")

    def deliver(planning: tuple[sitk.Image, Segmentation | None]) -> BreathingNodes:
        scan, envelopes = planning
        volume = results.put("mid-position", f"{name} mid-position", scan)
        segmentation = None if envelopes is None else results.put("envelopes", f"{name} envelopes", envelopes)
        results.mark_outdated()
        return BreathingNodes(volume, segmentation)

    return SceneTask(plan_on_phases, arguments, deliver)


def _read_phases(sequence: slicer.vtkMRMLSequenceNode, phase: int, options: Keywords) -> dict[str, object]:
    """The arguments that both jobs take."""
    checked(sequence, "vtkMRMLSequenceNode", "The input", "a sequence")
    options = with_settings(options, Settings(subjects="same", alignment="none"))  # The phases share their frame.
    items = [sequence.GetNthDataNode(n) for n in range(sequence.GetNumberOfDataNodes())]
    if len(items) < 2 or not all(item.IsA("vtkMRMLScalarVolumeNode") for item in items):
        raise InputError(f"{sequence.GetName()} does not hold two or more volumes. Choose a sequence that does.")
    if phase not in range(len(items)):
        raise InputError(f"{sequence.GetName()} has no item {phase}. Choose one from 0 to {len(items) - 1}.")
    for name in options:
        if name.startswith("moving_") or "landmark" in name or name in ("fixed_segments", "fixed_surface"):
            raise InputError(f"{name} belongs to one pair of phases. Leave it out, or register that pair alone.")
    placement = _placement(sequence)
    phases = [read_volume(item, placement, deferred=True) for item in items]
    return {"phases": phases, "fixed": phase, "options": read_fit_options(options)}


def _placement(sequence: slicer.vtkMRMLSequenceNode) -> Placement:
    """Where the browser shows the sequence's volumes, leaving out the transforms of an earlier run."""
    browser = _browser_of(sequence)
    if browser is None or (proxy := browser.GetProxyNode(sequence)) is None:
        return Placement.under(None)
    earlier = _motion_of(sequence).find("transforms")
    return Placement.of(proxy, without=None if earlier is None else browser.GetProxyNode(earlier))


def _motion_of(sequence: slicer.vtkMRMLSequenceNode) -> OutputNodes:
    return OutputNodes("sequence", sequence, folder=f"{sequence.GetName()} motion")


def _browser_of(sequence: slicer.vtkMRMLSequenceNode) -> slicer.vtkMRMLSequenceBrowserNode | None:
    browsers = (node for node in sequence.GetScene().GetNodes() if node.IsA("vtkMRMLSequenceBrowserNode"))
    return next((browser for browser in browsers if browser.IsSynchronizedSequenceNode(sequence, True)), None)


def _refill(
    sequence: slicer.vtkMRMLSequenceNode, like: slicer.vtkMRMLSequenceNode, index: list[str], items: Sequence[NodeData]
) -> None:
    with slicer.util.NodeModify(sequence):
        sequence.RemoveAllDataNodes()
        sequence.SetIndexName(like.GetIndexName())
        sequence.SetIndexUnit(like.GetIndexUnit())
        sequence.SetIndexType(like.GetIndexType())
        for value, data in zip(index, items):
            sequence.SetDataNodeAtValue(write_node(getattr(slicer, class_for(data))(), data), value)
