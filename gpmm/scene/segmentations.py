"""Segmentation nodes and markups ROIs as world segmentations, and back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import SimpleITK as sitk
import slicer
import vtk

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.segmentation import Segment, Segmentation
from gpmm.scene.space import Placement
from gpmm.scene.transforms import FLIP, to_array
from gpmm.scene.volumes import fill, voxels_of
from gpmm.transforms import warp_labels

_LABELMAP, _TERMINOLOGY = "Binary labelmap", "TerminologyEntry"
_ROI_CELLS = 64


@dataclass(frozen=True)
class Segments:
    """Some segments of a segmentation node, by name or by ID."""

    node: Any
    names: Sequence[str] | str


def read_segmentation(
    node: Any, placement: Placement, lend: bool = False, names: Sequence[str] | str | None = None
) -> Segmentation:
    source, chosen = node.GetSegmentation(), _identifiers(node, names)
    if not source.ContainsRepresentation(_LABELMAP):
        source = slicer.vtkSegmentation()  # Converting the node's own would change it.
        source.DeepCopy(node.GetSegmentation())
        source.CreateRepresentation(_LABELMAP)
    identifiers = vtk.vtkStringArray()
    for identifier in chosen:
        identifiers.InsertNextValue(identifier)
    geometry = chosen and source.DetermineCommonLabelmapGeometry(source.EXTENT_UNION_OF_SEGMENTS_PADDED, identifiers)
    frame, matrix = slicer.vtkOrientedImageData(), vtk.vtkMatrix4x4()
    if not geometry or not slicer.vtkSegmentationConverter.DeserializeImageGeometry(geometry, frame, False):
        raise InputError(f"{node.GetName()} is empty. Paint a segment first, or choose another segmentation.")
    frame.GetImageToWorldMatrix(matrix)
    used = sorted({source.GetLayerIndex(identifier, _LABELMAP) for identifier in chosen})
    segments = []
    for identifier in chosen:
        own, layer = source.GetSegment(identifier), used.index(source.GetLayerIndex(identifier, _LABELMAP))
        tags = f"{_TERMINOLOGY}:{own.GetTerminology()}|" if own.GetTerminology() else ""
        segments.append(Segment(own.GetName(), own.GetLabelValue(), own.GetColor(), layer, identifier, tags))
    layers = []
    for layer, index in enumerate(used):
        data, own = slicer.vtkOrientedImageData(), source.GetLayerDataObject(index, _LABELMAP)
        if own.IsEmpty():
            data.CopyStructure(frame)
            data.AllocateScalars(vtk.VTK_UNSIGNED_CHAR, 1)
            data.GetPointData().GetScalars().Fill(0)
        else:
            slicer.vtkOrientedImageDataResample.ResampleOrientedImageToReferenceOrientedImage(own, frame, data)
        array, grid = voxels_of(data, matrix)
        values = [segment.value for segment in segments if segment.layer == layer]
        if len(values) < len(source.GetSegmentIDsForLayer(index, _LABELMAP)):
            array = array * np.isin(array, values)
        layers.append(placement.image(array, grid, warp_labels, lend))
    return Segmentation(tuple(layers), tuple(segments))


def write_segmentation(node: Any, segmentation: Segmentation) -> None:
    target, layers = node.GetSegmentation(), []
    for image in segmentation.layers:
        layers.append(slicer.vtkOrientedImageData())
        layers[-1].SetImageToWorldMatrix(fill(layers[-1], image))
    geometry = slicer.vtkSegmentationConverter.SerializeImageGeometry(layers[0])
    in_3d = target.ContainsRepresentation("Closed surface")
    with slicer.util.NodeModify(node):
        target.RemoveAllSegments()
        target.SetSourceRepresentationName(_LABELMAP)
        target.SetConversionParameter(
            slicer.vtkSegmentationConverter.GetReferenceImageGeometryParameterName(), geometry
        )
        for own in segmentation.segments:
            segment = slicer.vtkSegment()
            segment.SetName(own.name)
            segment.SetColor(own.colour)
            segment.SetLabelValue(own.value)
            for tag in filter(None, own.tags.split("|")):
                segment.SetTag(*tag.split(":", 1))
            segment.AddRepresentation(_LABELMAP, layers[own.layer])
            target.AddSegment(segment, own.identifier)
        if in_3d:
            node.CreateClosedSurfaceRepresentation()


def read_roi(node: Any, placement: Placement) -> Segmentation:
    """The box as one segment, on a grid of its own whose cells it fills exactly."""
    size = np.array(node.GetSize())
    if not (size > 0).all():
        raise InputError(f"{node.GetName()} has no volume. Drag it out in a view first.")
    frame, cell = FLIP @ to_array(node.GetObjectToNodeMatrix()), size / _ROI_CELLS
    grid = Grid((_ROI_CELLS,) * 3, frame[:3] @ [*(cell - size) / 2, 1], (frame[:3, :3] * cell)[:, ::-1])
    image: sitk.Image = placement.image(np.pad(np.ones(grid.shape, np.uint8), 2), grid.pad(2), warp_labels)
    return Segmentation((image,), (Segment(node.GetName(), 1, (0.5, 0.5, 0.5)),))


def _identifiers(node: Any, names: Sequence[str] | str | None) -> list[str]:
    source = node.GetSegmentation()
    known = {identifier: source.GetSegment(identifier).GetName() for identifier in source.GetSegmentIDs()}
    if names is None:
        return list(known)
    chosen = []
    for name in [names] if isinstance(names, str) else names:
        found = [name] if name in known else [key for key, own in known.items() if own.casefold() == name.casefold()]
        if not found:
            raise InputError(f"{node.GetName()} has no segment {name!r}. Choose from: {', '.join(known.values())}.")
        chosen += found
    return list(dict.fromkeys(chosen))
