"""Radiotherapy in the scene: loading structures and doses, summing doses, and exporting to DICOM."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import numpy as np
import SimpleITK as sitk
import slicer

from gpmm.errors import InputError
from gpmm.geometry.landmarks import Landmarks
from gpmm.geometry.segmentation import Segmentation
from gpmm.io.files.paths import PathLike
from gpmm.scene.calls.base import SceneCall, SceneTask, nodes_in
from gpmm.scene.calls.options import FitOptions, read_fit_options, with_settings
from gpmm.scene.jobs import radiotherapy as jobs
from gpmm.scene.jobs.data import DicomOrigin
from gpmm.scene.nodes.convert import NodeData, add_node, checked, checked_volume, node_of, read_node
from gpmm.scene.nodes.looks import dose_wash, set_window
from gpmm.scene.nodes.origins import POINTS, SCAN, check_belongs, check_drawn_on, dicom_file, origin_of, set_origin
from gpmm.scene.nodes.outputs import OutputNodes
from gpmm.scene.nodes.placement import Placement
from gpmm.scene.nodes.segmentations import Segments
from gpmm.scene.nodes.volumes import grid_of


@dataclass(frozen=True)
class AccumulationNodes:
    dose: slicer.vtkMRMLScalarVolumeNode
    table: slicer.vtkMRMLTableNode
    plot: slicer.vtkMRMLPlotChartNode


@SceneCall
def load_rt(path: PathLike, scan: slicer.vtkMRMLScalarVolumeNode) -> SceneTask[slicer.vtkMRMLNode]:
    """Load an RTSTRUCT, a SEG or an RTDOSE, which Slicer itself can only with extensions.

    Parameters
    ----------
    path
        The DICOM file.
    scan
        The volume node on which it was made. A file in another frame of reference is refused, and so are structures
        that refer to the slices of another volume in the scene.

    Returns
    -------
    slicer.vtkMRMLNode
        A segmentation, or a volume in Gy. The points of an RTSTRUCT become a further markups node, which is
        exported with the structures, or with their copy if both are carried together.

    Examples
    --------
    >>> gpmm.scene.load_rt("RS.dcm", planning_ct).GetSegmentation().GetNthSegment(0).GetName()
    'PTV'
    """
    scene = checked_volume(scan, "The scan").GetScene()

    def add(data: NodeData, name: str) -> slicer.vtkMRMLNode:
        node = add_node(scene, name, data)
        node.SetAndObserveTransformNodeID(scan.GetTransformNodeID())
        return node

    def deliver(loaded: tuple[Segmentation | sitk.Image, DicomOrigin, set[str]]) -> slicer.vtkMRMLNode:
        data, origin, slices = loaded
        check_drawn_on(Path(path).name, slices, scan)
        node = add(data, Path(path).stem)
        set_origin(node, origin, scan)
        if isinstance(data, sitk.Image):
            _show_as_dose(node, data, origin)
            return node
        node.GetDisplayNode().SetOpacity2DFill(0)  # Outlines, so that the dose shows.
        if data.markers:
            labels = tuple(marker.name for marker in data.markers for _point in marker.points)
            points = Landmarks(np.vstack([marker.points for marker in data.markers]), labels)
            node.SetNodeReferenceID(POINTS, add(points, f"{node.GetName()} points").GetID())
        return node

    arguments = {"path": path, "grid": grid_of(scan, Placement.under(None)), "frame": origin_of(scan).frame}
    return SceneTask(jobs.load, arguments, deliver)


@SceneCall
def accumulate(
    planning: slicer.vtkMRMLScalarVolumeNode,
    structures: slicer.vtkMRMLSegmentationNode | Segments,
    fractions: Sequence[Sequence[slicer.vtkMRMLScalarVolumeNode | float]],
    **options: Unpack[FitOptions],
) -> SceneTask[AccumulationNodes]:
    """Register each fraction's scan to the planning scan, and sum the doses there, as `gpmm.accumulate` does.

    Parameters
    ----------
    planning
        The planning scan's volume node.
    structures
        Its segmentation node, or `Segments`.
    fractions
        For each, its scan's volume node, that of its dose in Gy, and optionally a weight for the dose.
    **options
        Those of `gpmm.register` that name no node of a fraction.

    Returns
    -------
    AccumulationNodes
        The summed `dose` on the planning scan, in Gy; a `table` of each structure's D98, mean and D2, with their 90%
        bands; and a `plot` of the dose-volume histograms.

    Examples
    --------
    >>> structures = gpmm.scene.load_rt("RS.dcm", planning_ct)
    >>> dose = gpmm.scene.load_rt("dose_1.dcm", cbct_1)
    >>> gpmm.scene.accumulate(planning_ct, structures, [(cbct_1, dose, 1 / 25)]).table.GetCellText(0, 0)
    'PTV'
    """
    with_settings(options)  # Unknown ones are refused now.
    if structures is None or not fractions:
        raise InputError("Summing doses needs the planning scan's structures, and at least one fraction.")
    check_belongs(node_of(structures), checked_volume(planning, "The scan"))
    rows = []
    for number, (scan, dose, *weight) in enumerate(fractions, 1):
        checked_volume(scan, f"The scan of fraction {number}")
        check_belongs(checked_volume(dose, f"The dose of fraction {number}"), scan)
        rows.append((read_node(scan, deferred=True), read_node(dose, deferred=True), *weight))
    name = planning.GetName()
    results = OutputNodes("accumulation", planning, keep=nodes_in(fractions), folder=f"{name} accumulation")

    def deliver(summed: jobs.DoseSum) -> AccumulationNodes:
        dose = results.put("dose", f"{name} summed dose", summed.dose)
        set_origin(dose, summed.origin, planning)
        _show_as_dose(dose, summed.dose, summed.origin)
        table = results.put("table", f"{name} doses", summed.table)
        plot = results.put_plot("plot", f"{name} histograms", summed.plot)
        results.mark_outdated()
        return AccumulationNodes(dose, table, plot)

    arguments = {
        "planning": read_node(planning, deferred=True),
        "structures": read_node(structures, deferred=True),
        "fractions": rows,
        "origins": [origin_of(fraction[1]) for fraction in fractions],
        "options": read_fit_options(options),
    }
    return SceneTask(jobs.sum_doses, arguments, deliver)


@SceneCall
def export_dicom(
    node: slicer.vtkMRMLSegmentationNode | slicer.vtkMRMLScalarVolumeNode,
    path: PathLike,
    scan: slicer.vtkMRMLScalarVolumeNode | None = None,
    series: PathLike | None = None,
) -> SceneTask[None]:
    """Write a segmentation as an RTSTRUCT, a dose as an RTDOSE, or another volume as a series.

    Parameters
    ----------
    node
        It is written as it is seen. A dose is a volume from `load_rt`, `accumulate` or SlicerRT, or a carried copy.
    path
        A new `.dcm` file or, for a series, a new or empty folder.
    scan
        The volume node that gives the patient, the study and the frame of reference. By default, the one onto which
        `node` was carried.
    series
        That scan's DICOM folder, if it was not loaded through Slicer's DICOM module.

    Returns
    -------
    None
        Once the file is written.

    Examples
    --------
    >>> structures = gpmm.scene.load_rt("RS.dcm", planning_ct)
    >>> gpmm.scene.export_dicom(structures, "RS_edited.dcm", series="planning_ct")
    """
    checked(node, "vtkMRMLDisplayableNode", "What is exported", "a segmentation or a volume")
    if not node.IsA("vtkMRMLSegmentationNode"):
        checked(node, "vtkMRMLScalarVolumeNode", "What is exported", "a segmentation or a volume")
    scan = checked_volume(scan or node.GetNodeReference(SCAN), "The scan")
    check_belongs(node, scan)
    if not (series := series or dicom_file(scan)):
        raise InputError(f"{scan.GetName()} is not in Slicer's DICOM database. Give the folder of its series.")
    arguments = {
        "data": read_node(node, deferred=True),
        "points": read_node(node.GetNodeReference(POINTS)),
        "origin": origin_of(node),
        "path": path,
        "series": series,
        "grid": grid_of(scan, Placement.of(scan)),
    }
    return SceneTask(jobs.export, arguments)


def _show_as_dose(node: slicer.vtkMRMLScalarVolumeNode, dose: sitk.Image, origin: DicomOrigin) -> None:
    set_window(node, 0, sitk.GetArrayViewFromImage(dose).max())
    dose_wash(node, origin.dose_title)
