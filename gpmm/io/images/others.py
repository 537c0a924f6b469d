"""Any other format that SimpleITK reads, such as MINC, MRC, VTK and GIPL."""

import gzip
import os
import re
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.io.files.native import hushed, native_name
from gpmm.io.images.voxels import read_with_itk, warn_invented


def read_other(path: Path) -> sitk.Image:
    """An image by whichever of ITK's readers knows the file."""
    with hushed():
        image_io = sitk.ImageFileReader.GetImageIOFromFileName(native_name(path))
    if not image_io:
        raise InputError(
            f"{path} is not an image in a known format. Give NRRD, NIfTI, MetaImage, a picture or a DICOM folder; "
            "Slicer converts other formats."
        )
    image = read_with_itk(path, image_io)
    _check_length(path, image_io, sitk.GetArrayViewFromImage(image))
    if set(image.GetSpacing()) == {1}:  # ITK does not tell a stated spacing from its default.
        warn_invented(path, "spacing, or states 1 mm", image)
    return image


def _check_length(path: Path, image_io: str, voxels: np.ndarray) -> None:
    """Refuse a cut-off file of the formats that ITK would fill up with noise."""
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
        header = stream.read(4096)
        if image_io == "MRCImageIO":  # Its header gives the length of an extension, in either byte order.
            start = 1024 + min(int.from_bytes(header[92:96], "little"), int.from_bytes(header[92:96], "big"))
        elif image_io == "GiplImageIO":
            start = 256
        elif image_io == "VTKImageIO" and (end := re.search(rb"(?i)POINT_DATA.*\s+.*\n(LOOKUP_TABLE.*\n)?", header)):
            start = end.end()
            if re.search(rb"(?im)^ASCII\s*$", header):
                if len(path.read_bytes()[start:].split()) < voxels.size:
                    raise EOFError("the voxels end early")
                return
        else:
            return
        if stream.seek(0, os.SEEK_END) < start + voxels.nbytes:
            raise EOFError("the voxels end early")
