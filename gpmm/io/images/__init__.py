"""Image files. What is read keeps no field of its header, so no patient's details can reach an output."""

import os
from collections.abc import Mapping, Sequence
from itertools import chain, repeat
from pathlib import Path
from typing import TypeAlias

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.geometry import metadata
from gpmm.geometry.grid import Grid
from gpmm.geometry.metadata import KIND_KEY, copy_metadata, stated_kind
from gpmm.geometry.segmentation import Segmentation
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
GridLike: TypeAlias = Grid | Segmentation | ImageLike
"""A grid, an image or a segmentation of which only the geometry counts, or the path of one."""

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

    Parameters
    ----------
    path
        NRRD, NIfTI, MetaImage, a picture, any other format that SimpleITK reads, a DICOM folder or one of its files.
    series
        Picks among several DICOM series, by number, description or UID.
    channels
        Whether to keep several values a voxel. By default a colour picture becomes grey, and a volume of vectors is
        refused.

    Returns
    -------
    SimpleITK.Image
        Placed in LPS millimetres, with axes at right angles. Of its header it keeps only the kind of its values, its
        modality and a digest of its frame of reference.

    Examples
    --------
    >>> gpmm.io.read_image("fixed.nrrd").GetSpacing()
    (4.0, 4.0, 4.0)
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
    """Take an image or its path.

    Parameters
    ----------
    image
        An image, whose geometry is checked, or a path for `read_image`.
    series, channels
        As for `read_image`.

    Returns
    -------
    SimpleITK.Image
        In 2D or 3D.

    Examples
    --------
    >>> image = gpmm.io.as_image("fixed.nrrd")
    >>> gpmm.io.as_image(image) is image
    True
    """
    if isinstance(image, str | os.PathLike):
        return read_image(image, series, channels)
    if not isinstance(image, sitk.Image):
        raise InputError(f"Expected a SimpleITK image or a path, not {type(image).__name__}.")
    image = _spatial(image, "The image")
    return image if channels else _scalar(image, "The image")


def as_grid(grid: GridLike) -> Grid:
    """Take the geometry of an image or of its file.

    Parameters
    ----------
    grid
        An image, a segmentation, an image file, a DICOM folder, or a `Grid`, which is returned as it is.

    Returns
    -------
    Grid
        The voxel centres, in LPS millimetres.

    Examples
    --------
    >>> gpmm.io.as_grid("fixed.nrrd")
    <Grid: 26 x 26 x 26 points, 4 x 4 x 4 mm apart>
    """
    if isinstance(grid, Segmentation):
        return grid.grid
    return Grid.of(read_image(grid, channels=True) if isinstance(grid, str | os.PathLike) else grid)


def as_images(*images: ImageLike, series: Sequence[str | int | None] = ()) -> list[sitk.Image]:
    """Take several images or paths, and read the files at the same time.

    Parameters
    ----------
    *images
        Each as for `as_image`.
    series
        The DICOM series of the first images, as for `read_image`.

    Returns
    -------
    list of SimpleITK.Image
        In the same order.

    Examples
    --------
    >>> fixed, moving = gpmm.io.as_images("fixed.nrrd", "moving.nrrd")
    """
    return parallel_map(lambda item: as_image(*item), zip(images, chain(series, repeat(None))))


def grid_of(image: ImageLike) -> Grid:
    """The grid of an image, or of the one in a file."""
    return Grid.of(read_image(image, channels=True) if isinstance(image, str | os.PathLike) else image)


def write_image(image: ImageLike, path: PathLike, fields: Mapping[str, str] | None = None) -> None:
    """Write an image's voxels, its geometry and the stated kind of its values.

    Parameters
    ----------
    image
        An image, or a file to convert.
    path
        Its ending is one of `IMAGE_SUFFIXES`. NRRD and MetaImage are compressed when that shrinks them several times,
        as it does labels. On CT it would take ten times as long to save a third.
    fields
        Further fields for the header. The image's own are never written, since they may name a patient.

    Examples
    --------
    >>> gpmm.io.write_image("fixed.nrrd", "fixed.nii.gz")
    """
    check_written(image, sitk.Image, path, or_path=True)
    if not isinstance(image, sitk.Image):
        image = read_image(image, channels=True)
    kind = stated_kind(image)
    image = _with_only(image, dict(fields or {}) | ({KIND_KEY: kind} if kind else {}))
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


def _with_only(image: sitk.Image, fields: Mapping[str, str]) -> sitk.Image:
    """The image with these fields and no others. It is copied unless its only field is the kind of its values."""
    if {*image.GetMetaDataKeys(), *fields} <= {KIND_KEY}:
        return image
    image = sitk.Image(image)
    image.MakeUnique()  # Erasing from a shallow copy would erase from the original.
    for key in image.GetMetaDataKeys():
        image.EraseMetaData(key)
    for key, value in fields.items():
        image.SetMetaData(key, value)
    return image


def _read(file: Path, series: str | int | None) -> tuple[sitk.Image, dict[str, str]]:
    suffix = suffix_of(file, IMAGE_SUFFIXES)
    if suffix and not file.is_dir():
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
    kind = fields.get(KIND_KEY)
    voxels = sitk.GetArrayViewFromImage(image)
    if "Segment0_ID" in fields or (kind == "labels" and metadata.are_whole(voxels)):
        metadata.set_value_kind(image, "labels")
    elif kind in ("intensity", "quantity"):
        is_mask = voxels.flat[0] in (0, 1) and voxels.max() == 1 and metadata.are_whole(voxels)
        if not is_mask:
            metadata.set_value_kind(image, "intensity" if kind == "intensity" else "quantity")
    return image, fields


def _spatial(image: sitk.Image, name: str) -> sitk.Image:
    """The image without further axes of length 1. A series of volumes, or an invalid geometry, is refused."""
    if image.GetDimension() > 3:
        if max(image.GetSize()[3:]) > 1:
            raise InputError(f"{name} is a series of volumes, of size {image.GetSize()}. Save one volume a file.")
        image = copy_metadata(image, image[(slice(None),) * 3 + (0,) * (image.GetDimension() - 3)])
    grid = Grid.of(image)
    if not grid.count or not np.isfinite(grid.corners()).all() or not np.linalg.det(grid.steps):
        raise InputError(f"{name} has no voxels, or no valid origin and spacing. Correct its geometry.")
    return image


def _scalar(image: sitk.Image, name: str) -> sitk.Image:
    """The image with one value a voxel: a colour picture becomes grey, and other vectors are refused."""
    array = sitk.GetArrayViewFromImage(image)
    count = image.GetNumberOfComponentsPerPixel()
    is_picture = image.GetDepth() <= 1 and count <= 4 and array.dtype in (np.uint8, np.uint16)
    if array.dtype.kind == "c" or (count > 1 and not is_picture):
        raise InputError(f"{name} has several values a voxel. Save the one that you need as an image of its own.")
    if "vector" not in image.GetPixelIDTypeAsString():
        return image
    if count < 3:  # Grey, perhaps with transparency
        return sitk.VectorIndexSelectionCast(image, 0)
    return Grid.of(image).image(np.rint(array[..., :3] @ _LUMINANCE).astype(array.dtype))
