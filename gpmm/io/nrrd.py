"""NRRD. ITK's reader stops before the checksum of compressed voxels, and so misses damage."""

import math
from pathlib import Path

import SimpleITK as sitk

from gpmm.io.native import native_name
from gpmm.io.voxels import BLOCK, check_gzip, check_length, check_voxels, data_file


def read_nrrd(path: Path) -> sitk.Image:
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
    source, start = (data_file(path, fields["datafile"]), 0) if "datafile" in fields else (path, start)
    packed = fields["encoding"].lower() in ("gz", "gzip")
    if source:
        check_length(source, start, math.prod(size), packed)
    image = sitk.ReadImage(native_name(path), imageIO="NrrdImageIO")
    if source and packed and not int(fields.get("lineskip", 0)):
        check_gzip(source, start, image)
    return image
