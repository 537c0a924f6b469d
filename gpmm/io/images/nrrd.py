"""NRRD. ITK's reader stops before the checksum of compressed voxels, and so misses damage. It ignores units."""

import math
import re
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from gpmm.geometry.grid import Grid
from gpmm.io.files.limits import check_voxels
from gpmm.io.files.native import native_name
from gpmm.io.images.voxels import BLOCK, check_gzip, check_length, data_file, millimetres, warn_invented

TURNED_VECTORS = "gpmm_turned_vectors"
"""Marks an image whose vectors are not along the LPS axes. ITK reads them as if they were."""


def read_nrrd(path: Path) -> sitk.Image:
    """A .nrrd file, or a .nhdr with its data, in millimetres."""
    fields: dict[str, str] = {}
    with path.open("rb") as stream:
        if stream.readline(16)[:4] != b"NRRD":
            raise ValueError("it has no NRRD header")
        while line := stream.readline(BLOCK).rstrip(b"\r\n"):
            key, _, value = line.decode("utf-8", "replace").partition(": ")
            fields[key.replace(" ", "").lower()] = value.strip()
        start = stream.tell()
    size = [int(length) for length in fields["sizes"].split()]
    check_voxels(path, size)
    source: Path | None = path
    if "datafile" in fields:
        source, start = data_file(path, fields["datafile"]), 0
    packed = fields["encoding"].lower() in ("gz", "gzip")
    if source:
        check_length(source, start, math.prod(size), packed)
    image = sitk.ReadImage(native_name(path), imageIO="NrrdImageIO")
    if source and packed and not int(fields.get("lineskip", 0)):
        check_gzip(source, start, image)
    _to_millimetres(image, fields, path)
    if "measurementframe" in fields and not _is_lps(fields["measurementframe"], fields.get("space", "")):
        image.SetMetaData(TURNED_VECTORS, "true")
    return image


def _is_lps(frame: str, space: str) -> bool:
    """Whether a measurement frame, in a space such as "RAS" or "left-posterior-superior", has the axes of LPS."""
    axes = np.array([axis.split(",") for axis in re.findall(r"\(([^)]*)\)", frame)], float)
    sides = [word[0] for word in space.upper().split("-")] if "-" in space else list(space.upper())
    sides = sides[:3]
    lps_axes = np.eye(len(axes))
    if len(sides) == len(axes) and set(sides) <= set("LRAPS"):
        lps_axes = np.diag([-1 if side in "RA" else 1 for side in sides])
    return bool(np.allclose(axes, lps_axes, atol=1e-4))


def _to_millimetres(image: sitk.Image, fields: dict[str, str], path: Path) -> None:
    """Scale an image's geometry, in place, by the units of its header. Warn if that gives no spacing."""
    names = re.findall(r'"([^"]*)"', fields.get("spaceunits", fields.get("units", "")))
    units = np.ones(image.GetDimension())
    lengths = [length for name in names if (length := millimetres(name))][: len(units)]
    units[: len(lengths)] = lengths
    if (units != 1).any():
        grid = Grid.of(image)
        Grid(grid.shape, grid.origin * units, grid.steps * units[:, None]).place(image)
    steps = [step for step in fields.get("spacings", "").lower().split() if step != "nan"]
    if "spacedirections" not in fields and len(steps) < min(image.GetDimension(), 3):
        warn_invented(path, "spacing", image)
