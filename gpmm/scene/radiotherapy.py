"""Radiotherapy in the scene: loading structures and doses, summing doses, and exporting to DICOM."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.geometry.landmarks import Landmarks
from gpmm.geometry.segmentation import Segmentation
from gpmm.io.files.paths import PathLike
from gpmm.scene.jobs import SceneCall, SceneTask, nodes_in
from gpmm.scene.nodes import checked, class_for, read_node, write_node
from gpmm.scene.origins import SCAN, check_belongs, dicom_file, origin_of, set_origin
from gpmm.scene.outputs import OutputNodes, false_colours
from gpmm.scene.registration import read_prior, with_settings
from gpmm.scene.space import Placement
from gpmm.scene.volumes import grid_of
from gpmm.scene.work import Origin
from gpmm.scene.work import radiotherapy as work


@dataclass(frozen=True)
class AccumulationNodes:
    dose: Any
    """The sum in Gy, on the planning scan."""
    table: Any
    """D98, the mean and D2 of each structure, with their 90% bands."""
    plot: Any


@SceneCall
def load_rt(path: PathLike, scan: Any) -> SceneTask:
    """Load an RTSTRUCT, a SEG or an RTDOSE, which Slicer itself can only with extensions.

    Parameters
    ----------
    path
        The DICOM file.
    scan
        The volume node on which it was made. A file in another frame of reference is refused.

    Returns
    -------
    node
        A segmentation, or a volume in Gy. The points of an RTSTRUCT become a further markups node.

    Examples
    --------
    >>> structures = gpmm.scene.load_rt("RS.dcm", planning_ct)  # doctest: +SKIP
    """
    scene = _scan(scan).GetScene()

    def add(data: Any, name: str) -> Any:
        node = write_node(scene.AddNewNodeByClass(class_for(data), scene.GenerateUniqueName(name)), data)
        node.CreateDefaultDisplayNodes()
        node.SetAndObserveTransformNodeID(scan.GetTransformNodeID())
        return node

    def deliver(loaded: tuple[Segmentation | sitk.Image, Origin]) -> Any:
        data, origin = loaded
        node = add(data, Path(path).stem)
        set_origin(node, origin, scan)
        if isinstance(data, sitk.Image):
            _show_as_dose(node, data)
            return node
        node.GetDisplayNode().SetOpacity2DFill(0)  # Outlines, so that the dose shows.
        if data.markers:
            labels = tuple(marker.name for marker in data.markers for _point in marker.points)
            add(Landmarks(np.vstack([marker.points for marker in data.markers]), labels), f"{node.GetName()} points")
        return node

    arguments = {"path": path, "grid": grid_of(scan, Placement.under(None)), "frame": origin_of(scan).frame}
    return SceneTask(work.load, arguments, deliver)


@SceneCall
def accumulate(planning: Any, structures: Any, fractions: Sequence[Sequence[Any]], **options: Any) -> SceneTask:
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
        The summed `dose`, a `table`, and a `plot` of the dose-volume histograms.

    Examples
    --------
    >>> gpmm.scene.accumulate(planning_ct, structures, [(cbct, dose, 1 / 25)]).table  # doctest: +SKIP
    """
    with_settings(options)  # Unknown ones are refused now.
    if structures is None or not fractions:
        raise InputError("Summing doses needs the planning scan's structures, and at least one fraction.")
    check_belongs(next(nodes_in(structures)), _scan(planning))
    rows = []
    for number, (scan, dose, *weight) in enumerate(fractions, 1):
        checked(scan, "vtkMRMLScalarVolumeNode", f"The scan of fraction {number}", "a volume")
        check_belongs(checked(dose, "vtkMRMLScalarVolumeNode", f"The dose of fraction {number}", "a volume"), scan)
        rows.append((read_node(scan, lend=True), read_node(dose, lend=True), *weight))
    name = planning.GetName()
    outputs = OutputNodes("accumulation", planning, keep=nodes_in(fractions), folder=f"{name} accumulation")

    def deliver(summed: work.Summed) -> AccumulationNodes:
        dose = outputs.put("dose", f"{name} summed dose", summed.dose)
        set_origin(dose, summed.origin, planning)
        _show_as_dose(dose, summed.dose)
        table = outputs.put("table", f"{name} doses", summed.table)
        plot = outputs.put_plot("plot", f"{name} histograms", summed.plot)
        for k, colour in enumerate(summed.colours):
            series = plot.GetNthPlotSeriesNode(k)
            series.SetColor(colour)
            is_band = series.GetName().endswith((", 5%", ", 95%"))
            series.SetLineStyle(series.LineStyleDot if is_band else series.LineStyleSolid)
        outputs.mark_others()
        return AccumulationNodes(dose, table, plot)

    arguments = {
        "planning": read_node(planning, lend=True),
        "structures": read_node(structures, lend=True),
        "fractions": rows,
        "origins": [origin_of(fraction[1]) for fraction in fractions],
        "options": options | {"model": read_prior(options.get("model"))},
    }
    return SceneTask(work.sum_doses, arguments, deliver)


@SceneCall
def export_dicom(node: Any, path: PathLike, scan: Any = None, series: PathLike | None = None) -> SceneTask:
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

    Examples
    --------
    >>> gpmm.scene.export_dicom(result.carried[0], "RS_day.dcm")  # doctest: +SKIP
    """
    checked(node, "vtkMRMLDisplayableNode", "What is exported", "a segmentation or a volume")
    if not node.IsA("vtkMRMLSegmentationNode"):
        checked(node, "vtkMRMLScalarVolumeNode", "What is exported", "a segmentation or a volume")
    scan = _scan(scan or node.GetNodeReference(SCAN))
    check_belongs(node, scan)
    if not (series := series or dicom_file(scan)):
        raise InputError(f"{scan.GetName()} is not in Slicer's DICOM database. Give the folder of its series.")
    arguments = {
        "data": read_node(node, lend=True),
        "origin": origin_of(node),
        "path": path,
        "series": series,
        "grid": grid_of(scan, Placement.of(scan)),
    }
    return SceneTask(work.export, arguments)


def _scan(node: Any) -> Any:
    return checked(node, "vtkMRMLScalarVolumeNode", "The scan", "a volume")


def _show_as_dose(node: Any, dose: sitk.Image) -> None:
    highest = float(sitk.GetArrayViewFromImage(dose).max())
    display = node.GetDisplayNode()
    display.SetAutoWindowLevel(False)
    display.SetWindowLevelMinMax(0, highest)
    false_colours(node, "Dose")
