"""Slicer's .seg.nrrd, DICOM's RTSTRUCT and SEG, and plain label images."""

import os
import re
import warnings
from pathlib import Path
from typing import TypeAlias

import numpy as np
import SimpleITK as sitk

from gpmm.errors import GPMMWarning, InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.metadata import frame_of_reference
from gpmm.geometry.segmentation import Segment, Segmentation
from gpmm.io.files.paths import PathLike, expanded, reading, suffix_of
from gpmm.io.frames_of_reference import DICOM_SUFFIX, check_frame
from gpmm.io.images import IMAGE_SUFFIXES, ImageLike, as_image, read_with_fields, write_image

SegmentationLike: TypeAlias = Segmentation | sitk.Image | PathLike
"""A segmentation, a label image, or the path of either."""

SEGMENTATION_SUFFIX = ".seg.nrrd"


def read_segmentation(path: PathLike, reference: ImageLike | None = None) -> Segmentation:
    """Read a .seg.nrrd, an RTSTRUCT or a DICOM SEG with its names and colours, or any label image.

    Parameters
    ----------
    path
        The file.
    reference
        The scan that it belongs to. Contours are drawn on that scan's grid, and otherwise on a fine one of their own.
        A file in another DICOM frame of reference is refused.

    Returns
    -------
    Segmentation
        Segments that overlap lie in different layers. An RTSTRUCT's points are its `markers`.

    Examples
    --------
    >>> gpmm.io.read_segmentation("RS.dcm", "planning_ct").select("PTV")
    [<Segment 'PTV': value 1 in layer 0>]
    """
    return as_segmentation(expanded(path), reference)


def as_segmentation(
    source: SegmentationLike, reference: ImageLike | None = None, *, fine: bool = False
) -> Segmentation:
    """Take a segmentation, a label image or a path.

    Parameters
    ----------
    source
        A `Segmentation`, which is returned as it is, a label image, or a file for `read_segmentation`.
    reference
        As for `read_segmentation`.
    fine
        Whether to draw contours on a part of the reference's pixel size where there is room, and also past its ends.

    Returns
    -------
    Segmentation
        The segments of a label image are named by their values.

    Examples
    --------
    >>> gpmm.io.as_segmentation(sitk.GetImageFromArray(np.array([[0, 3], [3, 7]], np.uint8)))
    <Segmentation: 2 segments (3, 7)>
    """
    if isinstance(reference, str | os.PathLike):
        reference = as_image(reference, channels=True)
    if isinstance(source, str | os.PathLike):
        name = str(source)
        segmentation = dicom_segmentation(source, None if reference is None else Grid.of(reference), fine)
        if segmentation is None:
            image, fields = read_with_fields(source)
            segmentation = segmentation_in(image, fields, source) or Segmentation.of(as_image(image), name)
    else:
        name = "The segmentation"
        segmentation = source if isinstance(source, Segmentation) else Segmentation.of(as_image(source))
    if reference is not None:
        check_frame(name, segmentation.frame_of_reference, frame_of_reference(reference))
    return segmentation


def dicom_segmentation(path: PathLike, grid: Grid | None = None, fine: bool = False) -> Segmentation | None:
    """The segmentation of an RTSTRUCT or a SEG, if the file is one. `grid` and `fine` are for drawing contours."""
    if suffix_of(path, IMAGE_SUFFIXES):
        return None
    from gpmm.io import dicom_rt

    modality = dicom_rt.dicom_header(path).get("Modality")
    if modality == "RTSTRUCT":
        return dicom_rt.read_structure_set(path, grid if grid and grid.dimension == 3 else None, fine)
    return dicom_rt.read_seg(path) if modality == "SEG" else None


def segmentation_in(image: sitk.Image, fields: dict[str, str], path: PathLike) -> Segmentation | None:
    """The segmentation that a header's fields describe, if they do."""
    numbers = sorted(int(match[1]) for key in fields if (match := re.fullmatch(r"Segment(\d+)_ID", key)))
    if not numbers:
        return None
    count = image.GetNumberOfComponentsPerPixel()
    layers = (image,) if count == 1 else tuple(sitk.VectorIndexSelectionCast(image, k) for k in range(count))
    segments = []
    with reading(path, "a segmentation"):
        for number in numbers:
            prefix = f"Segment{number}_"
            entries = {key.removeprefix(prefix): value for key, value in fields.items() if key.startswith(prefix)}
            # Before Slicer 4.11, each segment had a layer to itself.
            layer = int(entries.get("Layer", number))
            value = int(entries.get("LabelValue", 1))
            if not 0 <= layer < count:
                raise ValueError(f"segment {number} is in layer {layer}, which it lacks")
            colour = tuple(map(float, entries.get("Color", "0.5 0.5 0.5").split()))
            name = entries.get("Name", entries["ID"])
            segments.append(Segment(name, value, colour, layer, entries["ID"], entries.get("Tags", "")))
    return Segmentation(layers, tuple(segments))


def write_segmentation(segmentation: SegmentationLike, path: PathLike, reference: PathLike | None = None) -> None:
    """Write a segmentation in the format that the file's ending names.

    Parameters
    ----------
    segmentation
        A segmentation, a label image, or a file to convert.
    path
        .seg.nrrd keeps layers, names and colours; .dcm is an RTSTRUCT, which keeps markers too. Any other ending
        gives a plain label image.
    reference
        For an RTSTRUCT: the DICOM series that gives the slices, the patient, the study and the frame of reference.

    Examples
    --------
    >>> gpmm.io.write_segmentation("F.seg.nrrd", "labels.nii.gz")
    """
    segmentation = as_segmentation(segmentation)
    if suffix_of(path, [DICOM_SUFFIX]):
        from gpmm.io import dicom_rt

        if reference is None:
            raise InputError(f"{path} would be an RTSTRUCT, which lies on a DICOM series. Give one as the reference.")
        dicom_rt.write_structure_set(segmentation, path, reference)
        return
    if suffix_of(path, [SEGMENTATION_SUFFIX]):
        _write_seg_nrrd(segmentation, path)
    else:
        _write_labels(segmentation, path)
    if names := ", ".join(dict.fromkeys(marker.name for marker in segmentation.markers)):
        message = f"{Path(path).name} cannot hold points, so it lacks {names}. An RTSTRUCT or a .mrk.json holds them."
        warnings.warn(message, GPMMWarning, stacklevel=2)


def _write_labels(segmentation: Segmentation, path: PathLike) -> None:
    layers = segmentation.layers
    if len(layers) > 1 and np.sum([sitk.GetArrayViewFromImage(x) != 0 for x in layers], 0, np.uint8).max() > 1:
        raise InputError(f"{path} cannot hold segments that overlap. End its name with {SEGMENTATION_SUFFIX}.")
    write_image(segmentation.labels(), path)


def _write_seg_nrrd(segmentation: Segmentation, path: PathLike) -> None:
    layers = segmentation.layers
    extent = " ".join(f"0 {length - 1}" for length in (*layers[0].GetSize(), 1)[:3])
    fields = {
        "Segmentation_ContainedRepresentationNames": "Binary labelmap|",
        "Segmentation_MasterRepresentation": "Binary labelmap",
        "Segmentation_ReferenceImageExtentOffset": "0 0 0",
    }
    for number, segment in enumerate(segmentation.segments):
        entries = {
            "ID": segment.identifier or f"Segment_{number + 1}",
            "Name": " ".join(segment.name.splitlines()),
            "NameAutoGenerated": 0,
            "Color": " ".join(map(str, segment.colour)),
            "ColorAutoGenerated": 0,
            "LabelValue": segment.value,
            "Layer": segment.layer,
            "Extent": extent,
            "Tags": segment.tags,
        }
        fields |= {f"Segment{number}_{key}": str(value) for key, value in entries.items() if value != ""}
    write_image(layers[0] if len(layers) == 1 else sitk.Compose(layers), path, fields)
