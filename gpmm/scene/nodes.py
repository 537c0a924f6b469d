"""Any node as the core's data, and any data into a node."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import SimpleITK as sitk
import slicer
import vtk

from gpmm.errors import InputError
from gpmm.evaluation.report.tables import TextTable
from gpmm.geometry.landmarks import Landmarks
from gpmm.geometry.polydata import from_polydata, to_polydata
from gpmm.geometry.segmentation import Segmentation
from gpmm.geometry.surface import Surface
from gpmm.io.tables.delimited import harmless
from gpmm.scene.exchange import Later
from gpmm.scene.segmentations import Segments, read_roi, read_segmentation, write_segmentation
from gpmm.scene.space import Placement
from gpmm.scene.transforms import SIGNS, write_transform
from gpmm.scene.volumes import read_volume, write_volume


def read_node(source: Any, below: Any = None, lend: bool = False) -> Any:
    """A copy of what a node shows, in world LPS millimetres. None stays None.

    A volume gives an image; a label map, a segmentation, `Segments` or an ROI a `Segmentation`; a model a `Surface`;
    other markups `Landmarks`; and a stored GPMM model a `Model`. `below` is as in `Placement.of`, and `lend` as in
    `Placement.image`.
    """
    if source is None:
        return None
    if isinstance(source, Segments):
        node = checked(source.node, "vtkMRMLSegmentationNode", "The source of the segments", "a segmentation")
        return read_segmentation(node, Placement.of(node, below), lend, source.names)
    if isinstance(source, slicer.vtkMRMLTextNode):
        from gpmm.scene.models import packed_model

        return packed_model(source).unpack()
    node = checked(source, "vtkMRMLTransformableNode", "An input", "a volume, segmentation, model or markups")
    placement = Placement.of(node, below)
    if node.IsA("vtkMRMLLabelMapVolumeNode"):
        labels = read_volume(node, placement, lend), node.GetName()
        return Later(Segmentation.of, *labels) if lend else Segmentation.of(*labels)
    readers: dict[str, Any] = {
        "vtkMRMLVolumeNode": partial(read_volume, lend=lend),
        "vtkMRMLSegmentationNode": partial(read_segmentation, lend=lend),
        "vtkMRMLMarkupsROINode": read_roi,
        "vtkMRMLMarkupsNode": _read_points,
        "vtkMRMLModelNode": _read_mesh,
    }
    for kind, read in readers.items():
        if node.IsA(kind):
            return read(node, placement)
    raise InputError(f"{node.GetName()} is no volume, segmentation, model or markups. Choose one of those.")


def write_node(node: Any, data: Any) -> Any:
    """Replace a node's content by world data, and return the node."""
    if node.IsA("vtkMRMLTransformableNode"):
        node.SetAndObserveTransformNodeID(None)
    if isinstance(data, Segmentation) and node.IsA("vtkMRMLVolumeNode"):
        data = data.labels()
    writers: dict[type, Any] = {
        sitk.Image: write_volume,
        sitk.Transform: write_transform,
        Segmentation: write_segmentation,
        Landmarks: _write_points,
        Surface: _write_mesh,
        TextTable: _write_table,
        str: _write_text,
    }
    next(write for kind, write in writers.items() if isinstance(data, kind))(node, data)
    return node


def class_for(data: Any) -> str:
    """The kind of node that holds such data."""
    classes: dict[type, str] = {
        sitk.Image: "vtkMRMLScalarVolumeNode",
        sitk.Transform: "vtkMRMLTransformNode",
        Segmentation: "vtkMRMLSegmentationNode",
        Landmarks: "vtkMRMLMarkupsFiducialNode",
        Surface: "vtkMRMLModelNode",
        TextTable: "vtkMRMLTableNode",
        str: "vtkMRMLTextNode",
    }
    return next(name for kind, name in classes.items() if isinstance(data, kind))


def checked(node: Any, kind: str, role: str, wanted: str) -> Any:
    """The node, if it is of that class."""
    if not isinstance(node, slicer.vtkMRMLNode):
        given = "is missing" if node is None else f"cannot be a {type(node).__name__}"
        raise InputError(f"{role} {given}. Choose {wanted} node.")
    if not node.IsA(kind):
        raise InputError(f"{role} must be {wanted} node, and {node.GetName()} is a {node.GetClassName()}.")
    return node


def _read_points(node: Any, placement: Placement) -> Landmarks:
    rows = range(node.GetNumberOfControlPoints())
    points = placement.points(np.reshape([node.GetNthControlPointPosition(n) for n in rows], (-1, 3)) * SIGNS)
    points[[n for n in rows if node.GetNthControlPointPositionStatus(n) != node.PositionDefined]] = np.nan
    return Landmarks(points, tuple(node.GetNthControlPointLabel(n) for n in rows))


def _write_points(node: Any, landmarks: Landmarks) -> None:
    with slicer.util.NodeModify(node):
        node.RemoveAllControlPoints()
        for point, label, placed in zip(np.nan_to_num(landmarks.points) * SIGNS, landmarks.labels, landmarks.placed):
            row = node.AddControlPoint(point.tolist(), label)
            if not placed:
                node.UnsetNthControlPointPosition(row)


def _read_mesh(node: Any, placement: Placement) -> Surface:
    mesh = node.GetMesh()
    if mesh is None or not mesh.GetNumberOfPoints() or not mesh.IsA("vtkPolyData"):
        raise InputError(f"{node.GetName()} holds no surface. Choose a model that does.")
    surface = from_polydata(mesh)
    return _handed(surface.moved(placement.points(surface.points * SIGNS)), placement)


def _handed(surface: Surface, placement: Placement) -> Surface:
    """A mirroring placement would turn the triangles inside out."""
    matrix = placement.matrix
    if matrix is None or np.linalg.det(matrix) > 0:
        return surface
    return replace(surface, triangles=surface.triangles[:, ::-1].copy())


def _write_mesh(node: Any, surface: Surface) -> None:
    normals = vtk.vtkPolyDataNormals()
    normals.SetInputData(to_polydata(surface.moved(surface.points * SIGNS)))
    normals.SplittingOff()
    normals.ConsistencyOff()
    normals.Update()
    node.SetAndObservePolyData(normals.GetOutput())


def _write_table(node: Any, table: TextTable) -> None:
    """Slicer saves the cells as they are, for spreadsheets to open."""
    content = vtk.vtkTable()
    for k, title in enumerate(table.header):
        column = vtk.vtkStringArray()
        column.SetName(harmless(title) or "Measure")
        for row in table.rows:
            column.InsertNextValue(harmless(row[k]) if k < len(row) else "")
        content.AddColumn(column)
    node.SetAndObserveTable(content)
    node.SetUseColumnTitleAsColumnHeader(True)
    node.SetLocked(True)


def _write_text(node: Any, text: str) -> None:
    node.SetForceCreateStorageNode(True)
    node.SetText(text, vtk.VTK_ENCODING_UTF_8)
