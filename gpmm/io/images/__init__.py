"""Image files. What is read keeps no field of its header, so no patient's details can reach an output."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.geometry import metadata
from gpmm.geometry.grid import Grid
from gpmm.geometry.metadata import KIND_KEY, copy_metadata, stated_kind
from gpmm.io.files.atomic import check_room, writing
from gpmm.io.files.native import hushed, native_name
from gpmm.io.files.paths import PathLike, check_written, reading, suffix_of
from gpmm.io.images.metaimage import read_metaimage
from gpmm.io.images.nifti import gzip_file, read_nifti, write_intent
from gpmm.io.images.nrrd import read_nrrd
from gpmm.io.images.others import read_other
from gpmm.io.images.pictures import PICTURES, check_picture, read_picture
from gpmm.io.images.voxels import compressible, unsheared
from gpmm.parallel import parallel_map

ImageLike: TypeAlias = sitk.Image | PathLike
"""An image, or the path of an image file or a DICOM folder."""

_VOLUMES = {".nrrd": read_nrrd, ".nhdr": read_nrrd, ".nii": read_nifti, ".nii.gz": read_nifti}
_VOLUMES |= {".mha": read_metaimage, ".mhd": read_metaimage}
_READERS = _VOLUMES | dict.fromkeys(PICTURES, read_picture)
_PAIR_SUFFIXES = (".hdr", ".img", ".hdr.gz", ".img.gz")
VOLUME_SUFFIXES = tuple(_VOLUMES)
IMAGE_SUFFIXES = tuple(_READERS)
"""Those that are written. Any other format that SimpleITK knows is read."""
_LUMINANCE = np.array([0.299, 0.587, 0.114], np.float32)


def read_image(path: PathLike, series: str | int | None = None, channels: bool = False) -> sitk.Image:
    """Read a 2D or 3D image from a file or a DICOM folder.

    `series` picks among several DICOM series, by number, description or UID. Colour becomes grey unless `channels`.
    """
    image = read_with_fields(path, series)[0]
    return image if channels else _scalar(image, str(path))


def read_with_fields(path: PathLike, series: str | int | None = None) -> tuple[sitk.Image, dict[str, str]]:
    """An image with all its channels, and apart from it the fields of its header."""
    with reading(path, "an image") as file:
        image, fields = _read(file, series)
        image = _spatial(image, str(path))
        return copy_metadata(image, unsheared(image, file)), fields


def as_image(image: ImageLike, series: str | int | None = None, channels: bool = False) -> sitk.Image:
    """An image as it is, or from a file or a DICOM folder."""
    if isinstance(image, str | os.PathLike):
        return read_image(image, series, channels)
    if not isinstance(image, sitk.Image):
        raise InputError(f"Expected a SimpleITK image or a path, not {type(image).__name__}.")
    image = _spatial(image, "The image")
    return image if channels else _scalar(image, "The image")


def as_images(*images: ImageLike, series: Sequence[str | int | None] = ()) -> list[sitk.Image]:
    """Several images, read at the same time. `series` has one choice for each."""
    return parallel_map(lambda item: as_image(*item), zip(images, [*series, *[None] * len(images)]))


def write_image(image: sitk.Image, path: PathLike, fields: Mapping[str, str] | None = None) -> None:
    """Write voxels, geometry and the stated kind of values, and of other header fields only those given.

    NRRD and MetaImage are compressed when that shrinks them several times, as it does labels. On CT it would take
    ten times as long to save a third.
    """
    check_written(image, sitk.Image, path)
    kind = stated_kind(image)
    fields = {**(fields or {}), KIND_KEY: kind} if kind else fields or {}
    if {*image.GetMetaDataKeys(), *fields} - {KIND_KEY}:
        image = sitk.Image(image)
        image.MakeUnique()  # Erasing from a shallow copy would erase from the original.
        for key in image.GetMetaDataKeys():
            image.EraseMetaData(key)
        for key, value in fields.items():
            image.SetMetaData(key, value)
    with writing(path, IMAGE_SUFFIXES) as file:
        suffix = suffix_of(file, IMAGE_SUFFIXES) or ""
        # ITK knows endings in lower case only.
        plain = file.with_name(file.name[: -len(suffix)] + suffix.removesuffix(".gz"))
        if picture := PICTURES.get(suffix):
            check_picture(image, path, picture)
            if picture == "JPEG":  # Its library ends the program when a write fails.
                check_room(plain, 2 * sitk.GetArrayViewFromImage(image).nbytes + 4096)
            with hushed():
                sitk.WriteImage(image, native_name(plain))
        else:
            compress = not suffix.startswith(".nii") and compressible(sitk.GetArrayViewFromImage(image))
            sitk.WriteImage(image, native_name(plain), compress, 1)
        if kind and suffix.startswith(".nii"):
            write_intent(plain, kind)
        if suffix == ".nii.gz":
            check_room(plain)
            gzip_file(plain, file)
            plain.unlink()
        else:
            plain.replace(file)


def _read(file: Path, series: str | int | None) -> tuple[sitk.Image, dict[str, str]]:
    if suffix := None if file.is_dir() else suffix_of(file, tuple(_READERS)):
        return _without_header(_READERS[suffix](file))
    from gpmm.io.dicom import is_dicom, read_dicom

    if file.is_dir() or is_dicom(file) or file.suffix.lower() == ".dcm":
        return read_dicom(file, series), {}
    if suffix_of(file, _PAIR_SUFFIXES):  # Some scanners end their DICOM files with .img.
        return _without_header(read_nifti(file))
    return _without_header(read_other(file))


def _without_header(image: sitk.Image) -> tuple[sitk.Image, dict[str, str]]:
    """Take the fields off an image, but for what they say of its values. They may have been copied from another."""
    keys = image.GetMetaDataKeys()
    fields = {key: image.GetMetaData(key).encode(errors="replace").decode() for key in keys}
    for key in keys:
        image.EraseMetaData(key)
    if modality := fields.get("0008|0060", fields.get("DICOM_0008_0060_Modality", "")).strip():
        metadata.set_modality(image, modality)
    kind, voxels = fields.get(KIND_KEY), sitk.GetArrayViewFromImage(image)
    if "Segment0_ID" in fields or (kind == "labels" and metadata.are_whole(voxels)):
        metadata.set_value_kind(image, "labels")
    elif kind in ("intensity", "quantity"):
        is_mask = voxels.flat[0] in (0, 1) and voxels.max() == 1 and metadata.are_whole(voxels)
        if not is_mask:
            metadata.set_value_kind(image, "intensity" if kind == "intensity" else "quantity")
    return image, fields


def _spatial(image: sitk.Image, name: str) -> sitk.Image:
    if image.GetDimension() > 3:
        if max(image.GetSize()[3:]) > 1:
            raise InputError(f"{name} is a series of volumes, of size {image.GetSize()}. Save one volume a file.")
        image = copy_metadata(image, image[(slice(None),) * 3 + (0,) * (image.GetDimension() - 3)])
    grid = Grid.of(image)
    if not grid.count or not np.isfinite(grid.corners()).all() or not np.linalg.det(grid.steps):
        raise InputError(f"{name} has no voxels, or no valid origin and spacing. Correct its geometry.")
    return image


def _scalar(image: sitk.Image, name: str) -> sitk.Image:
    array, count = sitk.GetArrayViewFromImage(image), image.GetNumberOfComponentsPerPixel()
    is_picture = image.GetDepth() <= 1 and count <= 4 and array.dtype in (np.uint8, np.uint16)
    if array.dtype.kind == "c" or (count > 1 and not is_picture):
        raise InputError(f"{name} has several values a voxel. Save the one that you need as an image of its own.")
    if "vector" not in image.GetPixelIDTypeAsString():
        return image
    if count < 3:  # Grey, perhaps with transparency
        return sitk.VectorIndexSelectionCast(image, 0)
    return Grid.of(image).image(np.rint(array[..., :3] @ _LUMINANCE).astype(array.dtype))
