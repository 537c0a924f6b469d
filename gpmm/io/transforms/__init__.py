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
from gpmm.io.frames_of_reference import DICOM_SUFFIX, SeriesIdentity, SeriesPair
from gpmm.io.images import VOLUME_SUFFIXES, ImageLike, as_image
from gpmm.io.transforms.compressed import compressed_file, is_spline_chain
from gpmm.io.transforms.elastix import is_elastix, read_elastix_transform
from gpmm.io.transforms.fields import read_field
from gpmm.io.transforms.itk import parts, read_itk_transform

TransformLike: TypeAlias = sitk.Transform | PathLike
"""A transform from fixed to moving points, or the path of its file."""

_HDF5_SUFFIXES = (".h5", ".hdf5")
TRANSFORM_SUFFIXES = (*_HDF5_SUFFIXES, ".tfm", ".txt")
_SCANS_MARK = "\n# gpmm scans:"
"""Starts a file's last line. ITK's text format takes that for a comment, and HDF5 does not read past its own end."""


def read_transform(path: PathLike, fixed: ImageLike | None = None, moving: ImageLike | None = None) -> sitk.Transform:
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
    >>> gpmm.io.read_transform("T.h5").GetDimension()
    3
    """
    given = _identities(fixed, moving)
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
        transform = read_elastix_transform(file) if is_elastix(file) else read_itk_transform(file)
        return transform, _noted_scans(file)


def as_transform(
    transform: TransformLike, fixed: ImageLike | None = None, moving: ImageLike | None = None
) -> sitk.Transform:
    """Take a transform or its path.

    Parameters
    ----------
    transform
        A transform, which is returned as it is, or a file for `read_transform`.
    fixed, moving
        As for `read_transform`.

    Returns
    -------
    SimpleITK.Transform
        From fixed to moving points, in LPS millimetres.

    Examples
    --------
    >>> transform = gpmm.io.as_transform("T.h5")
    >>> gpmm.io.as_transform(transform) is transform
    True
    """
    if isinstance(transform, str | os.PathLike):
        return read_transform(transform, fixed, moving)
    if not isinstance(transform, sitk.Transform):
        raise InputError(
            f"Expected a SimpleITK transform or a path, not {type(transform).__name__}. "
            "Of a result, give its .transform."
        )
    return transform


def write_transform(
    transform: TransformLike, path: PathLike, fixed: ImageLike | None = None, moving: ImageLike | None = None
) -> None:
    """Write a transform in the format that the file's ending names.

    Parameters
    ----------
    transform
        From fixed to moving points.
    path
        .h5 is ITK's compact format, which for an inverse is also compressed, and .tfm is its text. .dcm is a DICOM
        registration, for which `fixed` and `moving` must be the paths of DICOM series.
    fixed, moving
        The scans that it joins. If they were read from DICOM, ITK's file keeps digests by which `gpmm warp` refuses
        the structures and doses of other scans, and the wrong direction.

    Examples
    --------
    >>> gpmm.io.write_transform(sitk.TranslationTransform(3, (2, 0, 0)), "shift.h5")
    >>> sitk.ReadTransform("shift.h5").TransformPoint((0, 0, 0))
    (2.0, 0.0, 0.0)
    """
    check_written(transform, sitk.Transform, path, or_path=True)
    if suffix_of(path, [DICOM_SUFFIX]):
        from gpmm.io import dicom_rt

        if not isinstance(fixed, str | os.PathLike) or not isinstance(moving, str | os.PathLike):
            raise InputError(f"{path} would be a DICOM registration. Give the folders of its fixed and moving series.")
        dicom_rt.write_registration(as_transform(transform), path, fixed, moving)
        return
    scans = _identities(fixed, moving)
    if not isinstance(transform, sitk.Transform):
        transform, noted = read_with_scans(transform)
        scans = noted if fixed is None and moving is None else scans
    if isinstance(transform.Downcast(), sitk.CompositeTransform):  # ITK cannot write one inside another.
        transform = sitk.CompositeTransform(transform.Downcast())
        transform.FlattenTransform()
    with writing(path, TRANSFORM_SUFFIXES) as file:
        plain = file.with_suffix(file.suffix.lower())
        _write(transform, plain)
        digests = [*scans.fixed, *scans.moving]
        if any(digests):
            with plain.open("ab") as stream:
                stream.write(f"{_SCANS_MARK} {' '.join(digest or '-' for digest in digests)}\n".encode())
        plain.replace(file)


def _write(transform: sitk.Transform, file: Path) -> None:
    if file.suffix in _HDF5_SUFFIXES:
        steps = list(parts(transform))
        if is_spline_chain(steps):
            file.write_bytes(compressed_file(steps))
            return
        # HDF5 can crash once a write has failed.
        check_room(file, 16384 + sum(8 * step.GetNumberOfParameters() + 4096 for step in steps))
    with hushed():
        sitk.WriteTransform(transform, native_name(file))


def _identities(fixed: ImageLike | None, moving: ImageLike | None) -> SeriesPair:
    scans = (as_image(scan) if isinstance(scan, str | os.PathLike) else scan for scan in (fixed, moving))
    return SeriesPair(*map(SeriesIdentity.of, scans))


def _noted_scans(file: Path) -> SeriesPair:
    """The scans that `write_transform` noted at the end of a file."""
    with file.open("rb") as stream:
        stream.seek(max(file.stat().st_size - 256, 0))
        match = re.search(_SCANS_MARK + 4 * r" (?:(\w+)|-)" + r"\s*$", stream.read().decode("latin-1"))
    if match is None:
        return SeriesPair()
    return SeriesPair(SeriesIdentity(match[1], match[2]), SeriesIdentity(match[3], match[4]))
