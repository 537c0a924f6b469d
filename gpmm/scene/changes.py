"""Noticing that the user has changed a node: an input while its job ran, or an output since it was made."""

import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import vtk
from vtkmodules.util.numpy_support import vtk_to_numpy

from gpmm.scene.space import Placement, ancestors
from gpmm.scene.transforms import to_array

_CONTENT = "GPMM.Content"


def version(node: Any) -> list[Any]:
    """Differs once the node shows something else. It is quick, and holds only within one run of Slicer."""
    found = list(_content(node, lambda data: data.GetMTime()))
    if node.IsA("vtkMRMLTransformableNode"):
        matrix = (Placement.under(node) if node.IsA("vtkMRMLTransformNode") else Placement.of(node)).matrix
        found.append(list(ancestors(node)) if matrix is None else matrix.tolist())
    return found


def stamp(node: Any) -> Any:
    """Record the node's content for `is_edited`, which also knows it after saving and reopening. Returns the node."""
    node.SetAttribute(_CONTENT, _checksum(node))
    return node


def is_edited(node: Any) -> bool:
    """Whether a volume, segmentation, model or markups node differs from what was stamped."""
    return node.GetAttribute(_CONTENT) != _checksum(node)


def _checksum(node: Any) -> str | None:
    found = list(_content(node, _digest))
    return str(zlib.crc32(repr(found).encode())) if found else None


def _content(node: Any, digest: Callable[[Any], Any]) -> Iterator[Any]:
    matrix = vtk.vtkMatrix4x4()
    if node.IsA("vtkMRMLVolumeNode"):
        node.GetIJKToRASMatrix(matrix)
        yield _rounded(to_array(matrix)), node.GetImageData() and digest(node.GetImageData())
    elif node.IsA("vtkMRMLModelNode"):
        yield node.GetMesh() and digest(node.GetMesh())
    elif node.IsA("vtkMRMLMarkupsNode"):
        rows = range(node.GetNumberOfControlPoints())
        yield [(node.GetNthControlPointLabel(n), _rounded(node.GetNthControlPointPosition(n))) for n in rows]
    elif node.IsA("vtkMRMLSegmentationNode"):
        source = node.GetSegmentation()
        yield [source.GetNthSegment(n).GetName() for n in range(source.GetNumberOfSegments())]
        for layer in map(source.GetLayerDataObject, range(source.GetNumberOfLayers())):
            if layer.IsA("vtkOrientedImageData"):
                layer.GetImageToWorldMatrix(matrix)
            yield _rounded(to_array(matrix)), digest(layer)


def _digest(data: Any) -> int:
    """Of the points, or of the sums along rows of voxels. Empty rows do not count, since saving crops segmentations."""
    if not data.GetNumberOfPoints():
        return 0
    if not data.IsA("vtkImageData"):
        return zlib.crc32(vtk_to_numpy(data.GetPoints().GetData()).astype(np.float32))
    voxels = vtk_to_numpy(data.GetPointData().GetScalars())
    rows = voxels.view(f"u{voxels.itemsize}").reshape(np.prod(data.GetDimensions()[1:]), -1)
    sums = rows.sum(1, rows.dtype)
    return zlib.crc32(sums[sums != 0])


def _rounded(values: Any) -> list[str]:
    """Files keep fewer digits than the scene."""
    return [f"{value + 0.0:.2f}" for value in np.round(np.ravel(values), 2)]
