"""Applying a saved transform to a file of any kind."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import numpy as np
import SimpleITK as sitk

from gpmm import io
from gpmm.errors import GPMMWarning, InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import Landmarks
from gpmm.geometry.metadata import ValueKind, frame_of_reference, modality, set_modality, value_kind
from gpmm.geometry.segmentation import Segmentation
from gpmm.io.files.paths import PathLike, expanded, naming, suffix_of
from gpmm.io.frames_of_reference import DICOM_SUFFIX, SeriesIdentity, SeriesPair, check_frame
from gpmm.io.images import read_with_fields
from gpmm.io.segmentations import SEGMENTATION_SUFFIX, dicom_segmentation, segmentation_in
from gpmm.io.surfaces import is_surface_file
from gpmm.io.transforms import read_with_scans
from gpmm.transforms import warp
from gpmm.transforms.data import NO_OVERLAP

if TYPE_CHECKING:
    from gpmm.io.dicom_rt import ReferenceSeries

_KINDS = {"intensity": "an image", "quantity": "a quantity", "labels": "labels"}


def warp_file(
    source: PathLike,
    transform: PathLike,
    output: PathLike,
    reference: PathLike | None = None,
    *,
    inverse: bool = False,
    scan: PathLike | None = None,
    values: ValueKind | None = None,
    interpolation: Literal["nearest", "linear"] | None = None,
    space: str | None = None,
    index_image: PathLike | None = None,
    series: Sequence[str | None] = (None, None),
) -> str:
    """Carry a moving file to the fixed side or, with `inverse`, the other way round, and say what it was taken for.

    Images land on the grid of `reference`; `values` and `interpolation` are those of `transforms.warp`. `scan` is the
    one that the source belongs to, for checking that. `series` picks DICOM series for the source and the reference.
    `index_image` places points that are given as voxel indices.
    """
    inputs = [source, transform, reference, index_image, scan]
    if is_surface_file(source):
        io.Outputs((output, io.SURFACE_SUFFIXES), inputs=inputs)  # Checks the path first.
        mapping, surface = io.read_transform(transform), io.read_surface(source, space)
        vertices = Landmarks.of(surface.points).in_dimension(mapping.GetDimension(), str(source))
        io.write_surface(warp(replace(surface, points=vertices.points), mapping, inverse=inverse), output)
        return f"a mesh of {len(vertices)} vertices"
    is_points = suffix_of(source, (*io.LANDMARK_SUFFIXES, ".tsv"))
    if is_points or (suffix_of(output, io.LANDMARK_SUFFIXES) and not suffix_of(source, io.IMAGE_SUFFIXES)):
        io.Outputs((output, io.LANDMARK_SUFFIXES), inputs=inputs)
        if is_points:
            mapping = io.read_transform(transform)
            points = io.read_landmarks(source, space, None if index_image is None else io.read_image(index_image))
        else:
            structures = io.read_segmentation(source)
            mapping, points = _mapping(source, structures, transform, None, inverse, scan), _markers(structures, source)
        points = warp(points.in_dimension(mapping.GetDimension(), str(source)), mapping, inverse=inverse)
        io.write_landmarks(points, output)
        return f"{points.placed.sum()} points"
    if not names_folder(output):
        io.Outputs((output, (*io.IMAGE_SUFFIXES, DICOM_SUFFIX)), inputs=inputs)
    if reference is None:
        raise InputError(
            f"{source} is an image or a segmentation, and needs a grid to land on. "
            f"Give the {'moving' if inverse else 'fixed'} image as the reference."
        )
    dicom_reference = dicom_reference_for(output, reference, series[1])
    target = io.read_image(reference, series[1], channels=True)
    data = _read(source, series[0], Grid.of(target), output, values)
    mapping = _mapping(source, data, transform, target, inverse, scan)
    source_grid = data.grid if isinstance(data, Segmentation) else Grid.of(data)
    for path, dimension in ((source, source_grid.dimension), (reference, target.GetDimension())):
        if dimension != mapping.GetDimension():
            raise InputError(f"{path} is {dimension}D, and {transform} is not. Give files of one registration.")
    with naming(source):
        warped = warp(data, mapping, target, inverse, values=values, interpolation=interpolation)
        if isinstance(data, Segmentation):
            _check_landed(data, warped)
    if dicom_reference is not None:
        write_dicom(warped, data, source, series[0], output, dicom_reference)
    elif isinstance(data, Segmentation):
        io.write_segmentation(warped, output)
    else:
        io.write_image(warped, output)
    if isinstance(data, Segmentation):
        return "labels (nearest neighbour)"
    kind = values or value_kind(data)
    is_nearest = interpolation == "nearest" if interpolation else kind == "labels"
    return f"{_KINDS[kind]} ({'nearest neighbour' if is_nearest else 'linear interpolation'})"


def names_folder(output: PathLike) -> bool:
    """Whether an image's output is a DICOM series: a folder, a name without an ending, or one with a slash."""
    path = expanded(output)
    if suffix_of(path, (*io.IMAGE_SUFFIXES, DICOM_SUFFIX)):
        return False
    return not path.suffix or path.is_dir() or os.fspath(output).endswith(("/", os.sep))


def dicom_reference_for(output: PathLike, reference: PathLike, series: str | None) -> "ReferenceSeries | None":
    """The reference's series, if the output is DICOM. What could not be written is refused now, before the work."""
    if not names_folder(output) and not suffix_of(output, [DICOM_SUFFIX]):
        return None
    from gpmm.io import dicom_rt

    if names_folder(output):
        dicom_rt.check_series_folder(output)
    return dicom_rt.read_reference_series(reference, series)


def write_dicom(
    warped: sitk.Image | Segmentation,
    original: sitk.Image | Segmentation,
    source: PathLike,
    series: str | None,
    output: PathLike,
    reference: "ReferenceSeries",
) -> None:
    """Write structures or a dose into a file, or a scan into a folder. `original` was read from `source`."""
    from gpmm.io import dicom_rt

    if isinstance(warped, Segmentation) or isinstance(original, Segmentation):
        if names_folder(output):
            raise InputError(f"{source} holds structures, which make one DICOM file. End the output's name with .dcm.")
        dicom_rt.write_structure_set(warped, output, reference)
    elif names_folder(output):
        if modality(original) == "RTDOSE":
            raise InputError(f"{source} is a dose, which makes one DICOM file. End the output's name with .dcm.")
        if kind := modality(original):
            set_modality(warped, kind)
        dicom_rt.write_series(warped, output, reference)
    elif modality(original) == "RTDOSE" or (modality(original) is None and value_kind(warped) == "quantity"):
        dicom_rt.write_dose(warped, output, reference, dicom_rt.image_header(source, series))
    else:
        raise InputError(
            f"{source} is taken for a scan, which DICOM holds as a series: give a folder as the output. "
            "If it is a dose in Gy, say that its values are a quantity."
        )


def _read(
    path: PathLike, series: str | None, grid: Grid, output: PathLike, values: ValueKind | None
) -> sitk.Image | Segmentation:
    if segmentation := dicom_segmentation(path, grid, fine=True):
        return segmentation
    image, fields = read_with_fields(path, series)
    if segmentation := segmentation_in(image, fields, path):
        return segmentation
    to_structures = suffix_of(output, [DICOM_SUFFIX]) and (values or value_kind(image)) == "labels"
    return Segmentation.of(image, str(path)) if to_structures or suffix_of(output, [SEGMENTATION_SUFFIX]) else image


def _mapping(
    source: PathLike,
    data: sitk.Image | Segmentation,
    transform: PathLike,
    target: sitk.Image | None,
    inverse: bool,
    scan: PathLike | None,
) -> sitk.Transform:
    """The transform, unless the frames of reference show that these files do not belong together."""
    frame = data.frame_of_reference if isinstance(data, Segmentation) else frame_of_reference(data)
    if scan is not None:
        scan_frame = frame_of_reference(io.read_image(scan))
        check_frame(source, frame, scan_frame)
        frame = frame or scan_frame
    origin, destination = SeriesIdentity(frame), SeriesIdentity.of(target)
    given = SeriesPair(origin, destination) if inverse else SeriesPair(destination, origin)
    mapping, joined = read_with_scans(transform, given.moving.frame)
    # Another series of a session, such as its PET, may have got a frame of its own from an anonymiser.
    if isinstance(data, sitk.Image) and modality(data) != "RTDOSE" and suffix_of(transform, io.TRANSFORM_SUFFIXES):
        return mapping
    start, end = ("fixed", "moving") if inverse else ("moving", "fixed")
    if joined.reversed_by(given):
        raise InputError(f"{transform} registers these scans the other way round. Carry {source} to the {start} side.")
    for name, side in ((source, start), ("The reference", end)):
        if not getattr(joined, side).may_share_frame(getattr(given, side)):
            raise InputError(
                f"{name} lies in another frame of reference than the {side} scan of {transform}. "
                "Give the files that belong together."
            )
    return mapping


def _markers(structures: Segmentation, source: PathLike) -> Landmarks:
    if not structures.markers:
        raise InputError(f"{source} holds no points. Write it as .dcm or .seg.nrrd.")
    labels = tuple(marker.name for marker in structures.markers for _ in marker.points)
    return Landmarks(np.vstack([marker.points for marker in structures.markers]), labels)


def _check_landed(before: Segmentation, after: Segmentation) -> None:
    landed = after.drawn()
    lost = [segment.name for segment in before.drawn() if segment not in landed]
    if lost and not landed:
        raise InputError(NO_OVERLAP)
    if lost:
        message = f"These segments miss the reference, or its voxels, and are empty now: {', '.join(lost)}."
        warnings.warn(message, GPMMWarning, stacklevel=3)
