"""A 4DCT or another sequence: its phases registered to one of them, its mid-position scan, and its envelopes."""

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
from gpmm.scene.jobs.data import DicomOrigin, Keywords
from gpmm.scene.jobs.phases import plan_on_phases, warp_phases
from gpmm.scene.nodes.convert import NodeData, checked, checked_volume, class_for, node_of, read_node, write_node
from gpmm.scene.nodes.looks import copy_look
from gpmm.scene.nodes.origins import carried_origin, check_belongs, set_origin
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
    arguments = _read_sequence(sequence, phase, options)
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
    sequence: slicer.vtkMRMLSequenceNode | Sequence[slicer.vtkMRMLScalarVolumeNode],
    phase: int = 0,
    structures: slicer.vtkMRMLSegmentationNode | Segments | None = None,
    **options: Unpack[FitOptions],
) -> SceneTask[BreathingNodes]:
    """Fit the phases of a 4DCT together, and make its mid-position scan and its structures' envelopes.

    Parameters
    ----------
    sequence
        The phases of one breathing cycle: a sequence node, or a list of volumes, as the DICOM module loads them. They
        are even steps in their order, unless each volume of a list has its percentage in its name.
    phase
        The number of the phase on which the structures are drawn, from 0.
    structures
        A tumour's envelope is its ITV, without any margin.
    **options
        As for `register_sequence`.

    Returns
    -------
    BreathingNodes
        The volume `mid_position`, and the segmentation `envelopes`, which is None without structures. Both are in the
        phases' frame of reference, for `export_dicom`.

    Examples
    --------
    >>> gpmm.scene.mid_position(sequence, 0, fixed.segmentation, detail=30).envelopes.GetName()
    '4DCT envelopes'
    """
    if isinstance(sequence, list | tuple):
        volumes = [checked_volume(volume, "A phase") for volume in sequence]
        arguments = _read_phases(volumes, [Placement.of(volume) for volume in volumes], phase, options)
        arguments["names"] = [volume.GetName() for volume in volumes]
        source = fixed = volumes[phase]
        if structures is not None:
            _check_drawn_on(node_of(structures), fixed, volumes)
    else:
        arguments = _read_sequence(sequence, phase, options)
        source, fixed = sequence, _proxy_of(sequence)
    arguments["structures"] = read_node(structures, deferred=True)
    name = source.GetName()
    results = OutputNodes("breathing", source, keep=nodes_in(structures), folder=f"{name} planning")

    def deliver(planning: tuple[sitk.Image, Segmentation | None]) -> BreathingNodes:
        scan, envelopes = planning
        volume = results.put("mid-position", f"{name} mid-position", scan)
        copy_look(fixed, volume)
        lies_on = fixed or volume
        origin = carried_origin(lies_on, lies_on)
        set_origin(volume, origin, lies_on)
        segmentation = None
        if envelopes is not None:
            segmentation = results.put("envelopes", f"{name} envelopes", envelopes)
            set_origin(segmentation, DicomOrigin(origin.frame), lies_on)
        results.mark_outdated()
        return BreathingNodes(volume, segmentation)

    return SceneTask(plan_on_phases, arguments, deliver)


def _read_sequence(sequence: slicer.vtkMRMLSequenceNode, phase: int, options: Keywords) -> dict[str, object]:
    checked(sequence, "vtkMRMLSequenceNode", "The input", "a sequence")
    items = [sequence.GetNthDataNode(n) for n in range(sequence.GetNumberOfDataNodes())]
    if len(items) < 2 or not all(item.IsA("vtkMRMLScalarVolumeNode") for item in items):
        raise InputError(f"{sequence.GetName()} does not hold two or more volumes. Choose a sequence that does.")
    return _read_phases(items, [_placement(sequence)] * len(items), phase, options)


def _read_phases(
    volumes: Sequence[slicer.vtkMRMLScalarVolumeNode], placements: Sequence[Placement], phase: int, options: Keywords
) -> dict[str, object]:
    """The arguments that both jobs take."""
    options = with_settings(options, Settings(subjects="same", alignment="none"))  # The phases share their frame.
    if phase not in range(len(volumes)):
        raise InputError(f"The phases have no item {phase}. Choose one from 0 to {len(volumes) - 1}.")
    for name in options:
        if name.startswith("moving_") or "landmark" in name or name in ("fixed_segments", "fixed_surface"):
            raise InputError(f"{name} belongs to one pair of phases. Leave it out, or register that pair alone.")
    phases = [read_volume(volume, placement, deferred=True) for volume, placement in zip(volumes, placements)]
    return {"phases": phases, "fixed": phase, "options": read_fit_options(options)}


def _check_drawn_on(
    structures: slicer.vtkMRMLNode,
    fixed: slicer.vtkMRMLScalarVolumeNode,
    phases: Sequence[slicer.vtkMRMLScalarVolumeNode],
) -> None:
    """Refuse structures of another phase than the fixed one, whose envelopes would be shifted."""
    check_belongs(structures, fixed)
    drawn_on = structures.GetNodeReference(slicer.vtkMRMLSegmentationNode.GetReferenceImageGeometryReferenceRole())
    if drawn_on in phases and drawn_on is not fixed:
        raise InputError(f"{structures.GetName()} was drawn on {drawn_on.GetName()}. Make that the fixed phase.")


def _placement(sequence: slicer.vtkMRMLSequenceNode) -> Placement:
    """Where the browser shows the sequence's volumes, leaving out the transforms of an earlier run."""
    if (proxy := _proxy_of(sequence)) is None:
        return Placement.under(None)
    earlier = _motion_of(sequence).find("transforms")
    return Placement.of(proxy, without=None if earlier is None else _proxy_of(earlier))


def _proxy_of(sequence: slicer.vtkMRMLSequenceNode) -> slicer.vtkMRMLNode | None:
    """The node in which a browser shows a sequence's current item."""
    browser = _browser_of(sequence)
    return None if browser is None else browser.GetProxyNode(sequence)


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
