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
from gpmm.geometry.metadata import ValueKind, modality, set_modality, value_kind
from gpmm.geometry.segmentation import Segmentation
from gpmm.io.files.paths import PathLike, expanded, naming, suffix_of
from gpmm.io.frames_of_reference import DICOM_SUFFIX
from gpmm.io.segmentations import SEGMENTATION_SUFFIX
from gpmm.io.surfaces import is_surface_file
from gpmm.io.warpable import is_point_file, read_voxels, transform_for
from gpmm.mapping.carrying import NO_OVERLAP
from gpmm.transforms import warp

if TYPE_CHECKING:
    from gpmm.io.dicom_rt import ReferenceSeries

_KIND_NAMES = {"intensity": "an image", "quantity": "a quantity", "labels": "labels"}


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
        return _warp_mesh(source, transform, output, inverse, space)
    wants_points = suffix_of(output, io.LANDMARK_SUFFIXES) and not suffix_of(source, io.IMAGE_SUFFIXES)
    if is_point_file(source) or wants_points:
        io.Outputs((output, io.LANDMARK_SUFFIXES), inputs=inputs)
        return _warp_points(source, transform, output, inverse, scan, space, index_image)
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
    mapping = transform_for(data, transform, target, inverse, source, None if scan is None else io.read_image(scan))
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
    return f"{_KIND_NAMES[kind]} ({'nearest neighbour' if is_nearest else 'linear interpolation'})"


def _warp_mesh(source: PathLike, transform: PathLike, output: PathLike, inverse: bool, space: str | None) -> str:
    mapping = io.read_transform(transform)
    surface = io.read_surface(source, space)
    vertices = Landmarks.of(surface.points).in_dimension(mapping.GetDimension(), str(source))
    io.write_surface(warp(replace(surface, points=vertices.points), mapping, inverse=inverse), output)
    return f"a mesh of {len(vertices)} vertices"


def _warp_points(
    source: PathLike,
    transform: PathLike,
    output: PathLike,
    inverse: bool,
    scan: PathLike | None,
    space: str | None,
    index_image: PathLike | None,
) -> str:
    """Carry a point list, or the points of an RTSTRUCT."""
    if is_point_file(source):
        mapping = io.read_transform(transform)
        points = io.read_landmarks(source, space, index_image)
    else:
        structures = io.read_segmentation(source)
        scan_image = None if scan is None else io.read_image(scan)
        mapping = transform_for(structures, transform, None, inverse, source, scan_image)
        points = _markers(structures, source)
    points = warp(points.in_dimension(mapping.GetDimension(), str(source)), mapping, inverse=inverse)
    io.write_landmarks(points, output)
    return f"{points.placed.sum()} points"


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
    """An image or a segmentation. A label image counts as a segmentation if the output is one."""
    data = read_voxels(path, grid, series)
    if isinstance(data, Segmentation):
        return data
    to_structures = suffix_of(output, [DICOM_SUFFIX]) and (values or value_kind(data)) == "labels"
    if to_structures or suffix_of(output, [SEGMENTATION_SUFFIX]):
        return Segmentation.of(data, str(path))
    return data


def _markers(structures: Segmentation, source: PathLike) -> Landmarks:
    if not structures.markers:
        raise InputError(f"{source} holds no points. Write it as .dcm or .seg.nrrd.")
    labels = tuple(marker.name for marker in structures.markers for _ in marker.points)
    return Landmarks(np.vstack([marker.points for marker in structures.markers]), labels)


def _check_landed(before: Segmentation, after: Segmentation) -> None:
    """Refuse a segmentation of which nothing has landed, and warn of the segments that are lost."""
    landed = after.drawn()
    lost = [segment.name for segment in before.drawn() if segment not in landed]
    if lost and not landed:
        raise InputError(NO_OVERLAP)
    if lost:
        message = f"These segments miss the reference, or its voxels, and are empty now: {', '.join(lost)}."
        warnings.warn(message, GPMMWarning, stacklevel=3)
