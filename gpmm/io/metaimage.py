"""MetaImage voxels. ITK's reader returns noise for damaged compressed data, and misnames the cause for short files."""

import zlib
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from gpmm.geometry.volumes import new_image
from gpmm.io.voxels import BLOCK, fill

_TYPES = {"CHAR": "i1", "UCHAR": "u1", "SHORT": "i2", "USHORT": "u2", "INT": "i4", "UINT": "u4", "FLOAT": "f4"}
_TYPES |= {"DOUBLE": "f8", "LONG_LONG": "i8", "ULONG_LONG": "u8"}


def read_metaimage(path: Path, reader: sitk.ImageFileReader) -> sitk.Image:
    """The image whose header `reader` has read. Rare layouts, such as a file for each slice, are left to ITK."""
    fields: dict[str, str] = {}
    with path.open("rb") as stream:
        while "ElementDataFile" not in fields and (line := stream.readline(BLOCK)):
            key, _, value = line.decode("utf-8", "replace").partition("=")
            fields[key.strip()] = value.strip()
        start = stream.tell()
    true = {key for key, value in fields.items() if value[:1] in ("T", "t", "1")}
    name, dtype = fields["ElementDataFile"], _TYPES.get(fields["ElementType"].removeprefix("MET_"))
    text = "BinaryData" in fields.keys() - true
    if dtype is None or text or name.startswith("LIST") or "%" in name or fields.get("HeaderSize", "0") != "0":
        return reader.Execute()
    source, start = (path, start) if name.upper() == "LOCAL" else (path.parent / name, 0)
    if not source.is_file():
        raise ValueError(f"its data file {name} is missing")
    image, voxels = new_image(reader.GetSize(), np.dtype(dtype), reader.GetNumberOfComponents())
    with source.open("rb") as stream:
        stream.seek(start)
        if "CompressedData" in true:
            inflate, free = zlib.decompressobj(32 + zlib.MAX_WBITS), voxels.reshape(-1).view(np.uint8)
            while not inflate.eof and (block := inflate.unconsumed_tail or stream.read(BLOCK)):
                plain = np.frombuffer(inflate.decompress(block, BLOCK), np.uint8)
                if len(plain) > len(free):
                    raise ValueError("it has more voxels than its header says")
                free[: len(plain)], free = plain, free[len(plain) :]
            if len(free) or not inflate.eof:
                raise EOFError("the voxels end early")
        else:
            fill(voxels, stream)
    if true & {"BinaryDataByteOrderMSB", "ElementByteOrderMSB"}:
        voxels.byteswap(inplace=True)
    image.SetOrigin(reader.GetOrigin())
    image.SetSpacing(reader.GetSpacing())
    image.SetDirection(reader.GetDirection())
    return image
