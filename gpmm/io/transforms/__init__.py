"""Transform files. They map fixed points to moving points, in LPS."""

import os
import re
from pathlib import Path
from typing import TypeAlias

import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.io.files.atomic import check_room, writing
from gpmm.io.files.native import hushed, native_name
from gpmm.io.files.paths import PathLike, check_written, reading, suffix_of
from gpmm.io.frames_of_reference import SeriesIdentity, SeriesPair
from gpmm.io.images import VOLUME_SUFFIXES
from gpmm.io.transforms.elastix import is_elastix, read_elastix_transform
from gpmm.io.transforms.fields import read_field
from gpmm.io.transforms.itk import parts, read_itk_transform

TransformLike: TypeAlias = sitk.Transform | PathLike
"""A transform from fixed to moving points, or the path of its file."""

_HDF5_SUFFIXES = (".h5", ".hdf5")
TRANSFORM_SUFFIXES = (*_HDF5_SUFFIXES, ".tfm", ".txt")
_SCANS_MARK = "\n# gpmm scans:"
"""Starts a file's last line. ITK's text format takes that for a comment, and HDF5 does not read past its own end."""


def read_transform(path: PathLike, fixed: sitk.Image | None = None, moving: sitk.Image | None = None) -> sitk.Transform:
    """Read a transform of ITK, Slicer, ANTs, c3d or Elastix, a DICOM registration, or an image of displacements.

    Parameters
    ----------
    path
        For Elastix, the last `TransformParameters` file; those that it starts from are read with it.
    fixed, moving
        The scans that it is to join. A file that names other DICOM frames of reference than theirs is refused.

    Returns
    -------
    SimpleITK.Transform
        From fixed to moving points, in LPS millimetres.

    Examples
    --------
    >>> transform = read_transform("TransformParameters.1.txt")  # doctest: +SKIP
    """
    given = SeriesPair(SeriesIdentity.of(fixed), SeriesIdentity.of(moving))
    transform, joined = read_with_scans(path, given.moving.frame)
    if joined.reversed_by(given):
        raise InputError(f"{path} registers these scans the other way round. Swap the fixed and the moving one.")
    if not joined.may_share_frames(given):
        raise InputError(f"{path} joins other frames of reference than those of these scans. Give their own transform.")
    return transform


def read_with_scans(path: PathLike, moving_frame: str | None = None) -> tuple[sitk.Transform, SeriesPair]:
    """A transform, and what its file tells of the scans that it joins. `moving_frame` chooses among several."""
    if suffix_of(path, VOLUME_SUFFIXES):
        return read_field(path), SeriesPair()
    if not suffix_of(path, (*TRANSFORM_SUFFIXES, ".mat")):
        from gpmm.io import dicom_rt

        if dicom_rt.dicom_header(path).get("Modality"):
            return dicom_rt.read_registration(path, moving_frame)
    with reading(path, "a transform") as file:
        return read_elastix_transform(file) if is_elastix(file) else read_itk_transform(file), _noted_scans(file)


def as_transform(
    transform: TransformLike, fixed: sitk.Image | None = None, moving: sitk.Image | None = None
) -> sitk.Transform:
    """A transform as it is, or from a file as by `read_transform`."""
    if isinstance(transform, str | os.PathLike):
        return read_transform(transform, fixed, moving)
    if not isinstance(transform, sitk.Transform):
        raise InputError(f"Expected a SimpleITK transform or a path, not {type(transform).__name__}.")
    return transform


def write_transform(
    transform: sitk.Transform, path: PathLike, fixed: sitk.Image | None = None, moving: sitk.Image | None = None
) -> None:
    """Write an ITK transform. `gpmm.io.dicom_rt.write_registration` writes a DICOM one.

    Parameters
    ----------
    transform
        From fixed to moving points.
    path
        .h5 is compact, and .tfm is text.
    fixed, moving
        The scans that it joins. If they were read from DICOM, the file keeps digests by which `gpmm warp` refuses
        the structures and doses of other scans, and the wrong direction.

    Examples
    --------
    >>> write_transform(result.transform, "T.h5")  # doctest: +SKIP
    """
    check_written(transform, sitk.Transform, path)
    if isinstance(transform.Downcast(), sitk.CompositeTransform):  # ITK cannot write one inside another.
        transform = sitk.CompositeTransform(transform.Downcast())
        transform.FlattenTransform()
    with writing(path, TRANSFORM_SUFFIXES) as file:
        plain = file.with_suffix(file.suffix.lower())
        if plain.suffix in _HDF5_SUFFIXES:  # HDF5 can crash once a write has failed.
            check_room(plain, 16384 + sum(8 * part.GetNumberOfParameters() + 4096 for part in parts(transform)))
        with hushed():
            sitk.WriteTransform(transform, native_name(plain))
        digests = [*SeriesIdentity.of(fixed), *SeriesIdentity.of(moving)]
        if any(digests):
            with plain.open("ab") as stream:
                stream.write(f"{_SCANS_MARK} {' '.join(digest or '-' for digest in digests)}\n".encode())
        plain.replace(file)


def _noted_scans(file: Path) -> SeriesPair:
    with file.open("rb") as stream:
        stream.seek(max(file.stat().st_size - 256, 0))
        match = re.search(_SCANS_MARK + 4 * r" (?:(\w+)|-)" + r"\s*$", stream.read().decode("latin-1"))
    return SeriesPair(SeriesIdentity(match[1], match[2]), SeriesIdentity(match[3], match[4])) if match else SeriesPair()
