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
from gpmm.io.images import IMAGE_SUFFIXES, as_image, read_with_fields, write_image

SegmentationLike: TypeAlias = Segmentation | sitk.Image | PathLike
"""A segmentation, a label image, or the path of either."""

SEGMENTATION_SUFFIX = ".seg.nrrd"


def read_segmentation(path: PathLike, reference: sitk.Image | None = None) -> Segmentation:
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
    >>> read_segmentation("RS.dcm", read_image("planning_ct")).mask("PTV")  # doctest: +SKIP
    """
    return as_segmentation(expanded(path), reference)


def as_segmentation(
    source: SegmentationLike, reference: sitk.Image | None = None, *, fine: bool = False
) -> Segmentation:
    """A segmentation as it is, from a label image, or from a file; `reference` is as for `read_segmentation`.

    With `fine`, contours are drawn on a part of the reference's pixel size where there is room, and also past its ends.
    """
    if isinstance(source, str | os.PathLike):
        name, grid = str(source), None if reference is None else Grid.of(reference)
        segmentation = dicom_segmentation(source, grid, fine)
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
    """That of an RTSTRUCT or a SEG, if the file is one. `grid` and `fine` are for drawing contours."""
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
            layer, value = int(entries.get("Layer", number)), int(entries.get("LabelValue", 1))
            if not 0 <= layer < count:
                raise ValueError(f"segment {number} is in layer {layer}, which it lacks")
            colour = tuple(map(float, entries.get("Color", "0.5 0.5 0.5").split()))
            segments.append(
                Segment(
                    entries.get("Name", entries["ID"]), value, colour, layer, entries["ID"], entries.get("Tags", "")
                )
            )
    return Segmentation(layers, tuple(segments))


def write_segmentation(
    segmentation: Segmentation | sitk.Image, path: PathLike, reference: PathLike | None = None
) -> None:
    """Write a segmentation in the format that the file's ending names.

    Parameters
    ----------
    segmentation
        Or a label image.
    path
        .seg.nrrd keeps layers, names and colours; .dcm is an RTSTRUCT, which keeps markers too. Any other ending
        gives a plain label image.
    reference
        For an RTSTRUCT: the DICOM series that gives the slices, the patient, the study and the frame of reference.

    Examples
    --------
    >>> write_segmentation(result.warp(structures), "OUT.dcm", reference="cbct")  # doctest: +SKIP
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
