"""MetaImage. ITK's reader can crash on a damaged header, and returns noise for damaged compressed voxels."""

import math
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from gpmm.io.files.limits import check_voxels
from gpmm.io.files.native import native_name
from gpmm.io.images.voxels import BLOCK, check_length, data_file, ends_in_checksum, warn_invented

_BYTES = {"CHAR": 1, "SHORT": 2, "INT": 4, "LONG": 4, "LONG_LONG": 8, "FLOAT": 4, "DOUBLE": 8}


def read_metaimage(path: Path) -> sitk.Image:
    fields: dict[str, str] = {}
    with path.open("rb") as stream:
        while "ElementDataFile" not in fields and stream.tell() < BLOCK and (line := stream.readline(BLOCK)):
            key, _, value = line.decode("utf-8", "replace").partition("=")
            fields.setdefault(key.strip(), value.strip())
        start = stream.tell()
    image = _checked(path, fields, start)
    if not {"ElementSpacing", "ElementSize"} & fields.keys():
        warn_invented(path, "spacing", image)
    return image


def _checked(path: Path, fields: dict[str, str], start: int) -> sitk.Image:
    size = [int(length) for length in (*fields["DimSize"].split(), fields.get("ElementNumberOfChannels", 1))]
    if not 2 <= int(fields["NDims"]) == len(size) - 1 <= 5 or min(size) < 1:
        raise ValueError("its header gives no valid size")
    axes = " ".join(fields.get(key, "") for key in ("TransformMatrix", "Rotation", "Orientation"))
    if not all(abs(float(number)) < 1e15 for number in axes.split()):  # ITK would never finish inverting them.
        raise ValueError("its axes are malformed")
    check_voxels(path, size)
    name, kind = fields["ElementDataFile"], fields["ElementType"].removeprefix("MET_").removesuffix("_ARRAY")
    needed = math.prod(size) * _BYTES[kind.removeprefix("U")]
    packed, text = fields.get("CompressedData", "F")[:1] in "Tt1", fields.get("BinaryData", "T")[:1] not in "Tt1"
    source, start = (path, start) if name.upper() == "LOCAL" else (data_file(path, name), 0)
    if source is None or text:
        return sitk.ReadImage(native_name(path), imageIO="MetaImageIO")
    start, length = max(int(fields.get("HeaderSize", 0)), start), source.stat().st_size
    end = start + int(fields.get("CompressedDataSize", 0))
    check_length(source, start, needed, packed)
    if packed and not start <= end <= length:
        raise EOFError("the voxels end early")
    image = sitk.ReadImage(native_name(path), imageIO="MetaImageIO")
    voxels, end = sitk.GetArrayViewFromImage(image), end if end > start else length
    if packed and not any(
        ends_in_checksum(source, start, end, order(voxels)) for order in (np.asarray, np.ndarray.byteswap)
    ):
        raise ValueError("its voxels do not match their checksum")
    return image
