"""MetaImage. ITK's reader can crash on a damaged header, and returns noise for damaged compressed voxels."""

import math
from pathlib import Path

import SimpleITK as sitk

from gpmm.io.files.limits import check_voxels
from gpmm.io.files.native import native_name
from gpmm.io.images.voxels import BLOCK, check_length, data_file, ends_in_checksum, warn_invented

_BYTES = {"CHAR": 1, "SHORT": 2, "INT": 4, "LONG": 4, "LONG_LONG": 8, "FLOAT": 4, "DOUBLE": 8}


def read_metaimage(path: Path) -> sitk.Image:
    """A .mha file, or a .mhd with its data."""
    fields: dict[str, str] = {}
    with path.open("rb") as stream:
        while "ElementDataFile" not in fields and stream.tell() < BLOCK and (line := stream.readline(BLOCK)):
            key, _, value = line.decode("utf-8", "replace").partition("=")
            fields.setdefault(key.strip(), value.strip())
        start = stream.tell()
    image = _read_checked(path, fields, start)
    if not {"ElementSpacing", "ElementSize"} & fields.keys():
        warn_invented(path, "spacing", image)
    return image


def _read_checked(path: Path, fields: dict[str, str], start: int) -> sitk.Image:
    """The image by ITK, with checks before and after. The header has these fields, and ends at `start`."""
    size = [int(length) for length in (*fields["DimSize"].split(), fields.get("ElementNumberOfChannels", 1))]
    if not 2 <= int(fields["NDims"]) == len(size) - 1 <= 5 or min(size) < 1:
        raise ValueError("its header gives no valid size")
    axes = " ".join(fields.get(key, "") for key in ("TransformMatrix", "Rotation", "Orientation"))
    if not all(abs(float(number)) < 1e15 for number in axes.split()):  # ITK would never finish inverting them.
        raise ValueError("its axes are malformed")
    check_voxels(path, size)
    kind = fields["ElementType"].removeprefix("MET_").removesuffix("_ARRAY").removeprefix("U")
    voxel_bytes = math.prod(size) * _BYTES[kind]
    is_packed = fields.get("CompressedData", "F")[:1] in "Tt1"
    is_binary = fields.get("BinaryData", "T")[:1] in "Tt1"
    source: Path | None = path
    if fields["ElementDataFile"].upper() != "LOCAL":
        source, start = data_file(path, fields["ElementDataFile"]), 0
    if source is None or not is_binary:
        return sitk.ReadImage(native_name(path), imageIO="MetaImageIO")

    start = max(int(fields.get("HeaderSize", 0)), start)
    length = source.stat().st_size
    end = start + (int(fields.get("CompressedDataSize", 0)) or length - start)
    check_length(source, start, voxel_bytes, is_packed)
    if is_packed and not start <= end <= length:
        raise EOFError("the voxels end early")
    image = sitk.ReadImage(native_name(path), imageIO="MetaImageIO")
    voxels = sitk.GetArrayViewFromImage(image)
    if is_packed and not ends_in_checksum(source, start, end, voxels):
        is_big_endian = ends_in_checksum(source, start, end, voxels.byteswap())
        if not is_big_endian:
            raise ValueError("its voxels do not match their checksum")
    return image
