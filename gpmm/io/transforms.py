"""ITK transform files, which SimpleITK and Slicer both open. They map fixed points to moving points, in LPS."""

import os
import struct
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.io.atomic import writing
from gpmm.io.images import VOLUME_SUFFIXES, read_image
from gpmm.io.paths import PathLike, reading, suffix_of

TRANSFORM_SUFFIXES = (".h5", ".hdf5", ".tfm", ".txt")
_HDF5 = b"\x89HDF\r\n\x1a\n"


def read_transform(path: PathLike) -> sitk.Transform:
    """Read an ITK transform, or an image of displacements."""
    if suffix_of(path, VOLUME_SUFFIXES):
        field = read_image(path, channels=True)
        if field.GetNumberOfComponentsPerPixel() != field.GetDimension():
            raise InputError(f"{path} is an image, not a transform or a displacement field. Check the files' order.")
        return sitk.DisplacementFieldTransform(sitk.Cast(field, sitk.sitkVectorFloat64))
    with reading(path, "a transform") as file:
        _check_whole(file)
        transform = sitk.ReadTransform(str(file)).Downcast()
        if not np.isfinite(transform.TransformPoint([0.0] * transform.GetDimension())).all():
            raise ValueError("its parameters are not finite")
        return transform


def as_transform(transform: sitk.Transform | PathLike) -> sitk.Transform:
    """A transform as it is, or from a file."""
    if isinstance(transform, str | os.PathLike):
        return read_transform(transform)
    if not isinstance(transform, sitk.Transform):
        raise InputError(f"Expected a SimpleITK transform or a path, not {type(transform).__name__}.")
    return transform


def write_transform(transform: sitk.Transform, path: PathLike) -> None:
    """Write .h5, which is compact, or .tfm, which is text."""
    if isinstance(transform.Downcast(), sitk.CompositeTransform):  # ITK cannot write one inside another.
        transform = sitk.CompositeTransform(transform.Downcast())
        transform.FlattenTransform()
    with writing(path, TRANSFORM_SUFFIXES) as file:
        plain = file.with_suffix(file.suffix.lower())
        sitk.WriteTransform(transform, str(plain))
        plain.replace(file)


def _check_whole(path: Path) -> None:
    """Refuse what ITK would read in part, or answer with pages of HDF5 diagnostics."""
    size = path.stat().st_size
    with path.open("rb") as stream:
        start = stream.read(64)
        stream.seek(-1, os.SEEK_END)
        last = stream.read()
    suffix = suffix_of(path, (*TRANSFORM_SUFFIXES, ".mat"))
    if suffix in (".h5", ".hdf5") and start.startswith(_HDF5):
        # The superblock records the file's length, at a place that depends on its version.
        if size < 64 or size < struct.unpack_from("<Q", start, {0: 40, 1: 44}.get(start[8], 28))[0]:
            raise EOFError("it ends early")
    elif suffix in (".tfm", ".txt") and start.startswith(b"#Insight Transform File"):
        if last != b"\n" or b"FixedParameters:" not in path.read_bytes().rpartition(b"\nTransform:")[2]:
            raise EOFError("its last line is missing or unfinished")
    elif suffix != ".mat":
        raise InputError(f"{path} is not an ITK transform. Give a .h5 or .tfm file, as gpmm and Slicer write them.")
