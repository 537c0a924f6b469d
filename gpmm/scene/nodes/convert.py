"""Any node as the core's data, and any data into a node."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias, cast

import numpy as np
import SimpleITK as sitk
import slicer
import vtk

from gpmm.errors import InputError
from gpmm.geometry.landmarks import Landmarks
from gpmm.geometry.polydata import from_polydata, to_polydata
from gpmm.geometry.segmentation import Segmentation
from gpmm.geometry.surface import Surface
from gpmm.io.tables.delimited import harmless
from gpmm.models.model import Model
from gpmm.pictures.tables import TextTable
from gpmm.scene.jobs.data import SceneData
from gpmm.scene.nodes.models import packed_model, write_text
from gpmm.scene.nodes.placement import Placement
from gpmm.scene.nodes.segmentations import Segments, read_roi, read_segmentation, write_segmentation
from gpmm.scene.nodes.transforms import SIGNS, write_transform
from gpmm.scene.nodes.volumes import read_volume, write_volume
from gpmm.scene.worker.exchange import Deferred

NodeContent: TypeAlias = SceneData | Model
"""What can be read from a node."""
NodeData: TypeAlias = SceneData | sitk.Transform | TextTable | str
"""What can be written to a node."""


def read_node(
    source: slicer.vtkMRMLNode | Segments | None,
    without: slicer.vtkMRMLTransformNode | None = None,
    deferred: bool = False,
) -> NodeContent | None:
    """Copy what a node shows, under its parent transforms, as the rest of `gpmm` takes it: in world LPS millimetres.

    Parameters
    ----------
    source
        A node, or some `Segments` of one.
    without
        A transform above the node that is left out, with all transforms above it.
    deferred
        Leave the copying and resampling of voxels to the worker process. The value is then only good for a job.

    Returns
    -------
    SimpleITK.Image, Segmentation, Surface, Landmarks, Model or None
        An image for a volume; a `Segmentation` for a label map, segments or an ROI; a `Surface` for a model node;
        `Landmarks` for other markups; a `Model` for a stored GPMM model; and None for None.

    Examples
    --------
    >>> gpmm.scene.read_node(fixed.landmarks).points.shape
    (10, 3)
    """
    if source is None:
        return None
    if isinstance(source, Segments):
        node = checked(source.node, "vtkMRMLSegmentationNode", "The source of the segments", "a segmentation")
        return read_segmentation(node, Placement.of(node, without), deferred, source.names)
    if isinstance(source, slicer.vtkMRMLTextNode):
        return packed_model(source).unpack()
    node = checked(source, "vtkMRMLTransformableNode", "An input", "a volume, segmentation, model or markups")
    placement = Placement.of(node, without)
    if node.IsA("vtkMRMLLabelMapVolumeNode"):
        labels = read_volume(node, placement, deferred)
        if deferred:
            return cast(Segmentation, Deferred(Segmentation.of, labels, node.GetName()))
        return Segmentation.of(labels, node.GetName())
    if node.IsA("vtkMRMLVolumeNode"):
        return read_volume(node, placement, deferred)
    if node.IsA("vtkMRMLSegmentationNode"):
        return read_segmentation(node, placement, deferred)
    if node.IsA("vtkMRMLMarkupsROINode"):
        return read_roi(node, placement)
    if node.IsA("vtkMRMLMarkupsNode"):
        return read_points(node, without)
    if node.IsA("vtkMRMLModelNode"):
        return _read_mesh(node, placement)
    raise InputError(f"{node.GetName()} is no volume, segmentation, model or markups. Choose one of those.")


def write_node(node: slicer.vtkMRMLNode, data: NodeData) -> slicer.vtkMRMLNode:
    """Replace a node's content by world data, and return the node."""
    if node.IsA("vtkMRMLTransformableNode"):
        node.SetAndObserveTransformNodeID(None)
    if isinstance(data, Segmentation) and node.IsA("vtkMRMLVolumeNode"):
        data = data.labels()
    write = next(write for kind, (_class, write) in _KINDS.items() if isinstance(data, kind))
    write(node, data)
    return node


def add_node(scene: slicer.vtkMRMLScene, name: str, data: NodeData) -> slicer.vtkMRMLNode:
    """A new node that holds world data, and that the views can show."""
    node = write_node(scene.AddNewNodeByClass(class_for(data), scene.GenerateUniqueName(name)), data)
    if node.IsA("vtkMRMLDisplayableNode"):
        node.CreateDefaultDisplayNodes()
    return node


def class_for(data: NodeData) -> str:
    """The name of the class of node that holds such data."""
    return next(name for kind, (name, _write) in _KINDS.items() if isinstance(data, kind))


def checked(node: object, kind: str, role: str, expected: str) -> slicer.vtkMRMLNode:
    """The node, if it is of the class `kind`. Otherwise the error names its `role` and what is `expected`."""
    if not isinstance(node, slicer.vtkMRMLNode):
        given = "is missing" if node is None else f"cannot be a {type(node).__name__}"
        raise InputError(f"{role} {given}. Choose {expected} node.")
    if not node.IsA(kind):
        raise InputError(f"{role} must be {expected} node, and {node.GetName()} is a {node.GetClassName()}.")
    return node


def checked_volume(node: object, role: str) -> slicer.vtkMRMLScalarVolumeNode:
    return checked(node, "vtkMRMLScalarVolumeNode", role, "a volume")


def node_of(source: slicer.vtkMRMLNode | Segments) -> slicer.vtkMRMLNode:
    """The node itself, or the one that holds these segments."""
    return source.node if isinstance(source, Segments) else source


def read_points(node: slicer.vtkMRMLMarkupsNode, without: slicer.vtkMRMLTransformNode | None = None) -> Landmarks:
    """As `read_node`, for markups. A point that has not been placed is NaN."""
    placement = Placement.of(checked(node, "vtkMRMLMarkupsNode", "A list of points", "a markups"), without)
    rows = range(node.GetNumberOfControlPoints())
    points = placement.points(np.reshape([node.GetNthControlPointPosition(n) for n in rows], (-1, 3)) * SIGNS)
    points[[n for n in rows if node.GetNthControlPointPositionStatus(n) != node.PositionDefined]] = np.nan
    return Landmarks(points, tuple(node.GetNthControlPointLabel(n) for n in rows))


def _write_points(node: slicer.vtkMRMLMarkupsNode, landmarks: Landmarks) -> None:
    with slicer.util.NodeModify(node):
        node.RemoveAllControlPoints()
        for point, label, placed in zip(np.nan_to_num(landmarks.points) * SIGNS, landmarks.labels, landmarks.placed):
            row = node.AddControlPoint(point.tolist(), label)
            if not placed:
                node.UnsetNthControlPointPosition(row)


def _read_mesh(node: slicer.vtkMRMLModelNode, placement: Placement) -> Surface:
    mesh = node.GetMesh()
    if mesh is None or not mesh.GetNumberOfPoints() or not mesh.IsA("vtkPolyData"):
        raise InputError(f"{node.GetName()} holds no surface. Choose a model that does.")
    surface = from_polydata(mesh)
    surface = surface.moved(placement.points(surface.points * SIGNS))
    matrix = placement.matrix
    if matrix is not None and np.linalg.det(matrix) <= 0:  # A mirror would turn the triangles inside out.
        surface = replace(surface, triangles=surface.triangles[:, ::-1].copy())
    return surface


def _write_mesh(node: slicer.vtkMRMLModelNode, surface: Surface) -> None:
    normals = vtk.vtkPolyDataNormals()
    normals.SetInputData(to_polydata(surface.moved(surface.points * SIGNS)))
    normals.SplittingOff()
    normals.ConsistencyOff()
    normals.Update()
    node.SetAndObservePolyData(normals.GetOutput())


def _write_table(node: slicer.vtkMRMLTableNode, table: TextTable) -> None:
    """Fill a table. Its cells are made harmless, since Slicer saves them as they are for spreadsheets to open."""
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


_KINDS: dict[type, tuple[str, Callable[..., None]]] = {
    sitk.Image: ("vtkMRMLScalarVolumeNode", write_volume),
    sitk.Transform: ("vtkMRMLTransformNode", write_transform),
    Segmentation: ("vtkMRMLSegmentationNode", write_segmentation),
    Landmarks: ("vtkMRMLMarkupsFiducialNode", _write_points),
    Surface: ("vtkMRMLModelNode", _write_mesh),
    TextTable: ("vtkMRMLTableNode", _write_table),
    str: ("vtkMRMLTextNode", write_text),
}
"""For each kind of data, the class of its node and the function that fills one."""
