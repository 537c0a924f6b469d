"""Segmentation nodes and markups ROIs as world segmentations, and back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
import slicer
import vtk

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.segmentation import Segment, Segmentation
from gpmm.scene.nodes.placement import Placement
from gpmm.scene.nodes.transforms import FLIP, to_array
from gpmm.scene.nodes.volumes import fill, voxels_of
from gpmm.transforms import warp_labels

_LABELMAP, _TERMINOLOGY = "Binary labelmap", "TerminologyEntry"
_ROI_CELLS = 64


@dataclass(frozen=True)
class Segments:
    """Some segments of a segmentation node. Every call that takes such a node also takes this.

    Parameters
    ----------
    node
        The segmentation.
    names
        The name or the ID of one segment, or of several. Letter case does not matter in a name.

    Examples
    --------
    >>> ulna = gpmm.scene.Segments(fixed.segmentation, "ulna")
    >>> [segment.name for segment in gpmm.scene.read_node(ulna).segments]
    ['ulna']
    """

    node: slicer.vtkMRMLSegmentationNode
    names: Sequence[str] | str


def read_segmentation(
    node: slicer.vtkMRMLSegmentationNode,
    placement: Placement,
    deferred: bool = False,
    names: Sequence[str] | str | None = None,
) -> Segmentation:
    """The named segments, or all, on the smallest grid that holds them."""
    source = node.GetSegmentation()
    if not source.ContainsRepresentation(_LABELMAP):
        source = slicer.vtkSegmentation()  # Converting the node's own would change it.
        source.DeepCopy(node.GetSegmentation())
        source.CreateRepresentation(_LABELMAP)
    identifiers = _identifiers(node, names)
    frame = _common_frame(source, identifiers)
    if frame is None:
        raise InputError(f"{node.GetName()} is empty. Paint a segment first, or choose another segmentation.")
    layer_indices = sorted({source.GetLayerIndex(identifier, _LABELMAP) for identifier in identifiers})
    segments = []
    for identifier in identifiers:
        segment = source.GetSegment(identifier)
        layer = layer_indices.index(source.GetLayerIndex(identifier, _LABELMAP))
        tags = f"{_TERMINOLOGY}:{segment.GetTerminology()}|" if segment.GetTerminology() else ""
        segments.append(
            Segment(segment.GetName(), segment.GetLabelValue(), segment.GetColor(), layer, identifier, tags)
        )
    layers = []
    for layer, index in enumerate(layer_indices):
        array, grid = _voxels_in(frame, source.GetLayerDataObject(index, _LABELMAP))
        values = [segment.value for segment in segments if segment.layer == layer]
        if len(values) < len(source.GetSegmentIDsForLayer(index, _LABELMAP)):
            array = array * np.isin(array, values)
        layers.append(placement.image(array, grid, warp_labels, deferred))
    return Segmentation(tuple(layers), tuple(segments))


def write_segmentation(node: slicer.vtkMRMLSegmentationNode, segmentation: Segmentation) -> None:
    layers = []
    for image in segmentation.layers:
        layer = slicer.vtkOrientedImageData()
        layer.SetImageToWorldMatrix(fill(layer, image))
        layers.append(layer)
    geometry = slicer.vtkSegmentationConverter.SerializeImageGeometry(layers[0])
    target = node.GetSegmentation()
    in_3d = target.ContainsRepresentation("Closed surface")
    target.RemoveAllSegments()  # Within the block, the Data module would not hear which, and would log errors for each.
    with slicer.util.NodeModify(node):
        target.SetSourceRepresentationName(_LABELMAP)
        target.SetConversionParameter(
            slicer.vtkSegmentationConverter.GetReferenceImageGeometryParameterName(), geometry
        )
        for segment in segmentation.segments:
            added = slicer.vtkSegment()
            added.SetName(segment.name)
            added.SetColor(segment.colour)
            added.SetLabelValue(segment.value)
            for tag in filter(None, segment.tags.split("|")):
                added.SetTag(*tag.split(":", 1))
            added.AddRepresentation(_LABELMAP, layers[segment.layer])
            target.AddSegment(added, segment.identifier)
        if in_3d:
            node.CreateClosedSurfaceRepresentation()


def read_roi(node: slicer.vtkMRMLMarkupsROINode, placement: Placement) -> Segmentation:
    """The box as one segment, on a grid of its own whose cells it fills exactly."""
    size = np.array(node.GetSize())
    if not (size > 0).all():
        raise InputError(f"{node.GetName()} has no volume. Drag it out in a view first.")
    frame = FLIP @ to_array(node.GetObjectToNodeMatrix())
    cell = size / _ROI_CELLS
    grid = Grid((_ROI_CELLS,) * 3, frame[:3] @ [*(cell - size) / 2, 1], (frame[:3, :3] * cell)[:, ::-1])
    image: sitk.Image = placement.image(np.pad(np.ones(grid.shape, np.uint8), 2), grid.pad(2), warp_labels)
    return Segmentation((image,), (Segment(node.GetName(), 1, (0.5, 0.5, 0.5)),))


def _identifiers(node: slicer.vtkMRMLSegmentationNode, names: Sequence[str] | str | None) -> list[str]:
    source = node.GetSegmentation()
    titles = {identifier: source.GetSegment(identifier).GetName() for identifier in source.GetSegmentIDs()}
    if names is None:
        return list(titles)
    identifiers = []
    for name in [names] if isinstance(names, str) else names:
        if name in titles:
            identifiers.append(name)
        elif matches := [identifier for identifier, title in titles.items() if title.casefold() == name.casefold()]:
            identifiers += matches
        else:
            raise InputError(f"{node.GetName()} has no segment {name!r}. Choose from: {', '.join(titles.values())}.")
    return list(dict.fromkeys(identifiers))


def _common_frame(source: slicer.vtkSegmentation, identifiers: list[str]) -> slicer.vtkOrientedImageData | None:
    """An image without voxels whose geometry holds all these segments, or None if they are empty."""
    if not identifiers:
        return None
    listed = vtk.vtkStringArray()
    for identifier in identifiers:
        listed.InsertNextValue(identifier)
    geometry = source.DetermineCommonLabelmapGeometry(source.EXTENT_UNION_OF_SEGMENTS_PADDED, listed)
    frame = slicer.vtkOrientedImageData()
    if geometry and slicer.vtkSegmentationConverter.DeserializeImageGeometry(geometry, frame, False):
        return frame
    return None


def _voxels_in(frame: slicer.vtkOrientedImageData, layer: slicer.vtkOrientedImageData) -> tuple[np.ndarray, Grid]:
    """A layer's labels in the geometry of `frame`."""
    data, resampling = slicer.vtkOrientedImageData(), slicer.vtkOrientedImageDataResample
    if layer.IsEmpty():
        data.CopyStructure(frame)
        data.AllocateScalars(vtk.VTK_UNSIGNED_CHAR, 1)
        data.GetPointData().GetScalars().Fill(0)
    elif resampling.DoGeometriesMatch(layer, frame) and resampling.DoExtentsMatch(layer, frame):
        data.DeepCopy(layer)  # Several times faster, and the window waits.
    else:
        resampling.ResampleOrientedImageToReferenceOrientedImage(layer, frame, data)
    matrix = vtk.vtkMatrix4x4()
    frame.GetImageToWorldMatrix(matrix)
    return voxels_of(data, matrix)
