"""ITK transform files, which SimpleITK and Slicer both open. They map fixed points to moving points, in LPS."""

import math
import os
import re
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.io.atomic import check_room, writing
from gpmm.io.images import VOLUME_SUFFIXES, read_image
from gpmm.io.itk_hdf import parameters_in
from gpmm.io.native import hush_at_exit, hushed, native_name, plainly_named
from gpmm.io.paths import PathLike, check_limit, check_written, reading, suffix_of

_HDF5_SUFFIXES = (".h5", ".hdf5")
TRANSFORM_SUFFIXES = (*_HDF5_SUFFIXES, ".tfm", ".txt")
MAX_PARAMETERS = 1_000_000_000
MAX_TEXT_TRANSFORM = 2_000_000_000
_CURE = "Save it on a coarser grid."


def read_transform(path: PathLike) -> sitk.Transform:
    """Read an ITK transform, or an image of displacements."""
    if suffix_of(path, VOLUME_SUFFIXES):
        field = read_image(path, channels=True)
        if field.GetNumberOfComponentsPerPixel() != field.GetDimension():
            raise InputError(f"{path} is an image, not a transform or a displacement field. Check the files' order.")
        if not np.isfinite(sitk.GetArrayViewFromImage(field)).all():
            raise InputError(f"{path} has displacements that are not finite. Set them to 0, or save it again.")
        return sitk.DisplacementFieldTransform(sitk.Cast(field, sitk.sitkVectorFloat64))
    with reading(path, "a transform") as file:
        suffix = suffix_of(file, (*TRANSFORM_SUFFIXES, ".mat")) or ""
        _check_whole(file, suffix)
        with plainly_named(file, suffix) as name, hushed():  # ITK's HDF5 also wants one thread at a time.
            try:
                transform = sitk.ReadTransform(name).Downcast()
            except RuntimeError:
                if suffix in _HDF5_SUFFIXES:  # HDF5 would complain again as it closes.
                    hush_at_exit()
                raise
            if not all(map(_is_finite, _parts(transform))):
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
    check_written(transform, sitk.Transform, path)
    if isinstance(transform.Downcast(), sitk.CompositeTransform):  # ITK cannot write one inside another.
        transform = sitk.CompositeTransform(transform.Downcast())
        transform.FlattenTransform()
    with writing(path, TRANSFORM_SUFFIXES) as file:
        plain = file.with_suffix(file.suffix.lower())
        if plain.suffix in _HDF5_SUFFIXES:  # HDF5 can crash once a write has failed.
            check_room(plain, 16384 + sum(8 * part.GetNumberOfParameters() + 4096 for part in _parts(transform)))
        with hushed():
            sitk.WriteTransform(transform, native_name(plain))
        plain.replace(file)


def _check_whole(path: Path, suffix: str) -> None:
    """Refuse what ITK would read in part, crash on, or fill the memory with."""
    with path.open("rb") as stream:
        start = stream.read(64)
    if suffix in _HDF5_SUFFIXES and start.startswith(b"\x89HDF\r\n\x1a\n"):
        check_limit(path, path.stat().st_size, 9 * MAX_PARAMETERS, "bytes", _CURE)
        count, grids = parameters_in(path, MAX_PARAMETERS)
    elif suffix in (".tfm", ".txt") and start.startswith(b"#Insight Transform File"):
        check_limit(path, path.stat().st_size, MAX_TEXT_TRANSFORM, "bytes", "Save it as .h5.")
        count, grids = _parameters_in_text(path)
    elif suffix == ".mat":
        count, grids = _parameters_in_mat(path)
    else:
        raise InputError(f"{path} is not an ITK transform. Give a .h5 or .tfm file, as gpmm and Slicer write them.")
    needed = sum(map(_grid_parameters, grids))
    check_limit(path, max(count, needed), MAX_PARAMETERS, "parameters", _CURE)
    if needed > count:
        raise ValueError("its grid is larger than its parameters")


def _parameters_in_text(path: Path) -> tuple[int, list[tuple[float, ...]]]:
    """The most parameters that the file can hold, and the fixed ones of each transform."""
    text = path.read_bytes()
    if not text.endswith(b"\n") or text.rfind(b"FixedParameters:") < text.rfind(b"\nTransform:"):
        raise EOFError("its last line is missing or unfinished")
    if re.search(rb"\n[ \t]*+(?!(Transform|Parameters|FixedParameters|ComponentTransformFile)\s*:|#)\S", text):
        raise ValueError("it has a line of no known kind")
    first, *others = re.findall(rb"\nTransform:\s*(\w*)", text)
    if others and not first.startswith(b"Composite"):
        raise InputError(f"{path} lists several transforms, and not how they combine. Save it again in Slicer, as .h5.")
    return len(text) // 2, [tuple(map(float, line.split())) for line in re.findall(rb"\nFixedParameters:(.*)", text)]


def _parameters_in_mat(path: Path) -> tuple[int, list[tuple[float, ...]]]:
    """MATLAB's version 4, as ANTs writes it: named columns of doubles or floats."""
    count, grids, size = 0, [], path.stat().st_size
    with path.open("rb") as stream:
        while header := stream.read(20):
            kind, rows, columns, _, letters = struct.unpack("<5I", header)
            name, width = stream.read(min(letters, 256)), {0: 8, 10: 4}.get(kind, 0)
            if not width or columns != 1 or not name.endswith(b"\0") or stream.tell() + rows * width > size:
                raise ValueError("a column is malformed or cut off")
            if name == b"fixed\0" and rows < 100:
                grids.append(tuple(np.frombuffer(stream.read(rows * width), f"<f{width}")))
            else:
                count += rows
                stream.seek(rows * width, os.SEEK_CUR)
    return count, grids


def _grid_parameters(fixed: Sequence[float]) -> int:
    """How many parameters a B-spline or a field with these fixed ones has: they are size, origin, spacing and axes."""
    if (dimension := {10: 2, 18: 3}.get(len(fixed))) is None:
        return 0
    if not (min(fixed[:dimension]) >= 1 and np.abs(fixed).max() < 1e15):
        raise ValueError("its grid is malformed")
    return dimension * math.prod(map(int, fixed[:dimension]))


def _parts(transform: sitk.Transform) -> Iterator[sitk.Transform]:
    if isinstance(transform := transform.Downcast(), sitk.CompositeTransform):
        for index in range(transform.GetNumberOfTransforms()):
            yield from _parts(transform.GetNthTransform(index))
    else:
        yield transform


def _is_finite(transform: sitk.Transform) -> bool:
    if isinstance(transform, sitk.BSplineTransform):
        images = transform.GetCoefficientImages()
    elif isinstance(transform, sitk.DisplacementFieldTransform):
        images = [transform.GetDisplacementField()]
    else:
        return bool(np.isfinite(transform.TransformPoint([0.0] * transform.GetDimension())).all())
    return all(np.isfinite(sitk.GetArrayViewFromImage(image)).all() for image in images)
