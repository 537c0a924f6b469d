"""What the image formats share: units, checks for damage, and grids made rectangular."""

import gzip
import os
import re
import unicodedata
import warnings
import zlib
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from gpmm.errors import GPMMWarning
from gpmm.geometry.grid import Grid
from gpmm.geometry.metadata import value_kind
from gpmm.io.files.limits import check_voxels
from gpmm.io.files.native import hushed, plainly_named

BLOCK = 1 << 20
"""The bytes read or compressed at a time."""
_UNITS = {
    "nm|nanomet(er|re)s?": 1e-6,
    r"(u|\u03bc|\\u00b5|\W)m|microns?|micromet(er|re)s?": 1e-3,
    "mm|millimet(er|re)s?": 1.0,
    "cm|centimet(er|re)s?": 10.0,
    "m|met(er|re)s?": 1000.0,
    "in|inch(es)?": 25.4,
}


def millimetres(unit: str) -> float | None:
    """The length of a unit that a header names, if it is one of length."""
    unit = unicodedata.normalize("NFKC", unit).strip().lower()
    return next((length for names, length in _UNITS.items() if re.fullmatch(names, unit)), None)


def warn_invented(path: Path, what: str, image: sitk.Image) -> None:
    """Warn that a file does not state `what` of its geometry."""
    spacing = " x ".join(f"{step:.4g}" for step in image.GetSpacing())
    warnings.warn(
        f"{path.absolute().name} does not state its {what}, and is read with voxels of {spacing} mm. "
        "If that is wrong, correct it in Slicer's Volumes module and save the image as .nrrd.",
        GPMMWarning,
        stacklevel=2,
    )


def read_with_itk(path: Path, image_io: str) -> sitk.Image:
    """An image as one of ITK's readers gives it, once its header has passed the size limit."""
    reader = sitk.ImageFileReader()
    reader.SetImageIO(image_io)
    with plainly_named(path, path.suffix) as name, hushed():
        reader.SetFileName(name)
        reader.ReadImageInformation()
        check_voxels(path, (*reader.GetSize(), reader.GetNumberOfComponents()))
        return reader.Execute()


def data_file(header: Path, name: str) -> Path | None:
    """The file that a detached header names; None if it names one for each slice."""
    if re.match(r"LIST(\s|$)|.*%\d*d.*\s\d", name):
        return None
    if not (header.parent / name).is_file():
        raise ValueError(f"its data file {name} is missing")
    return header.parent / name


def check_length(path: Path, start: int, needed: int, packed: bool) -> None:
    """Refuse a file too short for the bytes that its header promises, before memory is set aside for them."""
    if (path.stat().st_size - start) * (1032 if packed else 1) < needed:  # Deflate packs no tighter.
        raise EOFError("the voxels end early")


def ends_in_checksum(path: Path, start: int, end: int, voxels: np.ndarray, before: bytes = b"") -> bool:
    """Whether the gzip or zlib stream in this part of a file was made of `before` and then these voxels."""
    with path.open("rb") as stream:
        stream.seek(start)
        is_gzip = stream.read(1) == b"\x1f"
        stream.seek(end - 8)
        trailer = stream.read(8)
    if is_gzip:
        return zlib.crc32(voxels.data, zlib.crc32(before)) == int.from_bytes(trailer[:4], "little")
    return zlib.adler32(voxels.data, zlib.adler32(before)) == int.from_bytes(trailer[4:], "big")


def check_gzip(path: Path, start: int, image: sitk.Image, before: bytes = b"") -> None:
    """Verify the stream from which ITK's NRRD reader, which stops short of the checksum, has read an image."""
    if not ends_in_checksum(path, start, path.stat().st_size, sitk.GetArrayViewFromImage(image), before):
        # Swapped bytes and joined streams differ too. Only unpacking tells them from damage.
        with path.open("rb") as stream:
            stream.seek(start)
            with gzip.open(stream) as plain:
                plain.seek(0, os.SEEK_END)


def compressible(array: np.ndarray) -> bool:
    """Whether deflating shrinks an array several times, as it does labels. Measured values lose a third at most."""
    flat = array.reshape(-1)
    stride = flat.size // 50 | 501  # About fifty runs, which neither overlap nor keep to one column
    sample = b"".join(flat[start : start + 500].tobytes() for start in range(0, flat.size, stride))
    return len(zlib.compress(sample, 1)) < len(sample) / 5


def rectangular(grid: Grid) -> Grid:
    """The grid itself, if its axes are at right angles to a tenth of a voxel; or else one round it in its slices."""
    axes, triangle = np.linalg.qr(grid.steps[:, ::-1])
    square = Grid(grid.shape, grid.origin, (axes * np.diag(triangle))[:, ::-1])
    return square if square.matches(grid, 0.1) else Grid.around(grid.corners(), square.spacing, square.direction)


def unsheared(image: sitk.Image, path: Path) -> sitk.Image:
    """An image whose axes are not at right angles, as from a tilted gantry, resampled so that they are."""
    grid = Grid.of(image)
    if np.allclose(grid.direction.T @ grid.direction, np.eye(grid.dimension), atol=1e-5):
        return image
    target = rectangular(grid)
    if target.matches(grid, 0.1):
        return target.place(image)
    check_voxels(path, target.shape)
    resample = sitk.ResampleImageFilter()
    resample.SetReferenceImage(target.image(np.zeros((1,) * grid.dimension, np.uint8)))
    resample.SetSize(target.shape[::-1])
    kind = value_kind(image)
    if kind == "labels":
        resample.SetInterpolator(sitk.sitkNearestNeighbor)
    elif kind == "intensity":
        resample.SetDefaultPixelValue(float(np.nanmin(sitk.GetArrayViewFromImage(image))))
    return resample.Execute(image)
