"""Noticing that the user has changed a node: an input while its job ran, or an output since it was made."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator

import numpy as np
import slicer
import vtk
from numpy.typing import ArrayLike
from vtkmodules.util.numpy_support import vtk_to_numpy

from gpmm.scene.nodes.placement import Placement, ancestors
from gpmm.scene.nodes.transforms import to_array

_CONTENT = "GPMM.Content"


def version(node: slicer.vtkMRMLNode) -> list[object]:
    """A value that differs once the node shows something else. It is quick, and holds only within one run of Slicer."""
    content = content_version(node)
    if node.IsA("vtkMRMLTransformableNode"):
        placement = Placement.under(node) if node.IsA("vtkMRMLTransformNode") else Placement.of(node)
        matrix = placement.matrix
        content.append(list(ancestors(node)) if matrix is None else matrix.tolist())
    return content


def content_version(node: slicer.vtkMRMLNode) -> list[object]:
    """As `version`, whatever transforms the node is under."""
    return list(_content(node, lambda data: data.GetMTime()))


def stamp(node: slicer.vtkMRMLNode) -> slicer.vtkMRMLNode:
    """Record the node's content for `is_edited`, which also knows it after saving and reopening. Returns the node."""
    node.SetAttribute(_CONTENT, _checksum(node))
    return node


def is_edited(node: slicer.vtkMRMLNode) -> bool:
    """Whether a volume, segmentation, model or markups node differs from what was stamped."""
    return node.GetAttribute(_CONTENT) != _checksum(node)


def _checksum(node: slicer.vtkMRMLNode) -> str | None:
    content = list(_content(node, _digest))
    return str(zlib.crc32(repr(content).encode())) if content else None


def _content(node: slicer.vtkMRMLNode, digest: Callable[[vtk.vtkDataSet], int]) -> Iterator[object]:
    """What a node holds, with `digest` in place of its voxels and meshes."""
    matrix = vtk.vtkMatrix4x4()
    if node.IsA("vtkMRMLVolumeNode"):
        node.GetIJKToRASMatrix(matrix)
        yield _rounded(to_array(matrix)), None if node.GetImageData() is None else digest(node.GetImageData())
    elif node.IsA("vtkMRMLModelNode"):
        yield None if node.GetMesh() is None else digest(node.GetMesh())
    elif node.IsA("vtkMRMLMarkupsNode"):
        rows = range(node.GetNumberOfControlPoints())
        yield [(node.GetNthControlPointLabel(n), _rounded(node.GetNthControlPointPosition(n))) for n in rows]
        if node.IsA("vtkMRMLMarkupsROINode"):
            yield _rounded(node.GetSize()), _rounded(to_array(node.GetObjectToNodeMatrix()))
    elif node.IsA("vtkMRMLSegmentationNode"):
        source = node.GetSegmentation()
        yield [source.GetNthSegment(n).GetName() for n in range(source.GetNumberOfSegments())]
        for layer in map(source.GetLayerDataObject, range(source.GetNumberOfLayers())):
            if layer.IsA("vtkOrientedImageData"):
                layer.GetImageToWorldMatrix(matrix)
            yield _rounded(to_array(matrix)), digest(layer)


def _digest(data: vtk.vtkDataSet) -> int:
    """A checksum of the points, or of the voxels' row sums. Empty rows are skipped, as saving crops segmentations."""
    if not data.GetNumberOfPoints():
        return 0
    if not data.IsA("vtkImageData"):
        return zlib.crc32(vtk_to_numpy(data.GetPoints().GetData()).astype(np.float32))
    voxels = vtk_to_numpy(data.GetPointData().GetScalars())
    rows = voxels.view(f"u{voxels.itemsize}").reshape(np.prod(data.GetDimensions()[1:]), -1)
    sums = rows.sum(1, rows.dtype)
    return zlib.crc32(sums[sums != 0])


def _rounded(values: ArrayLike) -> list[str]:
    """The values to two decimals, since files keep fewer digits than the scene."""
    return [f"{value + 0.0:.2f}" for value in np.round(np.ravel(values), 2)]
