"""Segmenting a volume node from atlases, with a model that was learned from them, or by a surface."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass

import slicer

from gpmm.geometry.segmentation import Segmentation
from gpmm.io.files.paths import PathLike
from gpmm.pictures.tables import TextTable
from gpmm.scene.calls.base import SceneCall, SceneTask, nodes_in
from gpmm.scene.calls.options import Option
from gpmm.scene.jobs.data import DicomOrigin
from gpmm.scene.jobs.shapes import fill, segment_scan
from gpmm.scene.nodes.convert import NodeContent, checked, checked_volume, read_node
from gpmm.scene.nodes.models import pack_prior
from gpmm.scene.nodes.origins import carried_origin, set_origin
from gpmm.scene.nodes.outputs import OutputNodes
from gpmm.scene.nodes.placement import Placement
from gpmm.scene.nodes.volumes import grid_of
from gpmm.workflows.segment.result import Segmented


@dataclass(frozen=True)
class SegmentationNodes:
    segmentation: slicer.vtkMRMLSegmentationNode | None
    table: slicer.vtkMRMLTableNode | None
    landmarks: slicer.vtkMRMLMarkupsFiducialNode | None


@SceneCall
def segment(
    scan: slicer.vtkMRMLScalarVolumeNode,
    atlases: PathLike | Sequence[Sequence[slicer.vtkMRMLNode]] | None = None,
    *,
    model: slicer.vtkMRMLTextNode | None = None,
    **options: Option,
) -> SceneTask[SegmentationNodes]:
    """Segment a volume from atlases or with a learned model, as `gpmm.segment` does, ready for Segment Editor.

    Parameters
    ----------
    scan
        The volume to segment.
    atlases
        A folder or a table of atlases; or, for each, its volume, its segmentation and optionally its points.
    model
        The node of a model that `learn_model` has learned from labelled scans. It needs no atlases.
    **options
        Those of `gpmm.segment`, which take no nodes.

    Returns
    -------
    SegmentationNodes
        The `segmentation`, on the volume's grid; a `table` of each segment's volume and confidence; and the
        `landmarks`. Each is None if the atlases have nothing of its kind. Once edited, they are never overwritten.

    Examples
    --------
    >>> gpmm.scene.segment(fixed.volume, [(moving.volume, moving.segmentation)]).segmentation.GetName()
    'Fixed forearm segments'
    """
    name = checked_volume(scan, "The scan").GetName()
    results = OutputNodes("segmenting", scan, keep=nodes_in(atlases), folder=f"{name} from atlases")

    def deliver(result: Segmented) -> SegmentationNodes:
        segmentation = table = landmarks = None
        if result.segmentation is not None:
            segmentation = results.put("segmentation", f"{name} segments", result.segmentation)
            _place_on(scan, segmentation)
            table = results.put("table", f"{name} confidence", _confidence_table(result))
        if result.landmarks is not None:
            landmarks = results.put("landmarks", f"{name} landmarks", result.landmarks)
        results.mark_outdated()
        return SegmentationNodes(segmentation, table, landmarks)

    arguments = {
        "scan": read_node(scan, deferred=True),
        "atlases": read_atlases(atlases),
        "model": pack_prior(model),
        "options": options,
    }
    return SceneTask(segment_scan, arguments, deliver)


@SceneCall
def fill_surface(
    surface: slicer.vtkMRMLModelNode, scan: slicer.vtkMRMLScalarVolumeNode
) -> SceneTask[slicer.vtkMRMLSegmentationNode]:
    """Make a segmentation of a closed surface, such as a fitted one, on the voxels of a scan.

    Parameters
    ----------
    surface
        The model node, as it is seen.
    scan
        The volume whose grid and frame of reference the segmentation gets.

    Returns
    -------
    slicer.vtkMRMLSegmentationNode
        One segment, named after the surface, which Segment Editor and `export_dicom` take.

    Examples
    --------
    >>> gpmm.scene.fill_surface(bones[0], planning_ct).GetName()
    'bone 0 segmentation'
    """
    name = checked(surface, "vtkMRMLModelNode", "The surface", "a model").GetName()
    results = OutputNodes("filled surface", surface, checked_volume(scan, "The scan"))

    def deliver(segmentation: Segmentation) -> slicer.vtkMRMLSegmentationNode:
        node = results.put("segmentation", f"{name} segmentation", segmentation)
        _place_on(scan, node)
        return node

    arguments = {"surface": read_node(surface), "name": name, "grid": grid_of(scan, Placement.of(scan))}
    return SceneTask(fill, arguments, deliver)


def read_atlases(
    atlases: PathLike | Sequence[Sequence[slicer.vtkMRMLNode]] | None,
) -> PathLike | list[tuple[NodeContent | None, ...]] | None:
    """Atlases as the worker takes them. A path stays as it is."""
    if atlases is None or isinstance(atlases, str | os.PathLike):
        return atlases
    return [tuple(read_node(node, deferred=True) for node in atlas) for atlas in atlases]


def _place_on(scan: slicer.vtkMRMLScalarVolumeNode, segmentation: slicer.vtkMRMLSegmentationNode) -> None:
    """Give a new segmentation the scan's frame of reference, so that it can be exported with it."""
    set_origin(segmentation, DicomOrigin(carried_origin(scan, scan).frame), scan)


def _confidence_table(result: Segmented) -> TextTable:
    rows = [[name, f"{result.volumes[name] / 1000:.4g}", f"{score:.2f}"] for name, score in result.confidence.items()]
    return TextTable(["Segment", "Volume (mL)", "Confidence"], rows)
