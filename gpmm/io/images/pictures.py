"""PNG, JPEG, BMP and TIFF. ITK pads a cut-off picture, and does not know where ImageJ and OME keep their spacing."""

import re
from pathlib import Path

import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.io.files.paths import PathLike
from gpmm.io.images.voxels import millimetres, read_with_itk, warn_invented

PICTURES = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".bmp": "BMP", ".tif": "TIFF", ".tiff": "TIFF"}
_RESOLUTIONS = (282, 283)
"""TIFF's tags for the pixels in a unit of length, along x and y."""


def read_picture(path: Path) -> sitk.Image:
    """A picture, or a TIFF stack. Pillow first tries the formats in which ITK overlooks a missing end."""
    from PIL import Image

    kind = PICTURES[path.suffix.lower()]
    if kind in ("JPEG", "BMP"):
        try:
            with Image.open(path) as picture:
                picture.load()
        except Image.DecompressionBombError as error:
            limit = 2 * (Image.MAX_IMAGE_PIXELS or 0)
            raise InputError(f"{path} has more pixels than the limit of {limit:,}. Save it as PNG or TIFF.") from error
    image = read_with_itk(path, f"{kind}ImageIO")
    if kind == "TIFF":
        _calibrate(image, path)
    return image


def check_picture(image: sitk.Image, path: PathLike, kind: str) -> None:
    """Refuse to write what a picture cannot hold."""
    dtype = sitk.GetArrayViewFromImage(image).dtype
    wider = {"PNG": ["uint16"], "TIFF": ["uint16", "int16", "float32"]}.get(kind, [])
    if image.GetDimension() != 2 or dtype.name not in ("uint8", *wider):
        raise InputError(
            f"{path}: a {kind} picture cannot hold a {image.GetDimension()}D image of {dtype} with its geometry. "
            "End the name with .nrrd or .nii.gz."
        )


def _calibrate(image: sitk.Image, path: Path) -> None:
    """Take the spacing from the description that ImageJ or OME wrote."""
    from PIL.TiffImagePlugin import ImageFileDirectory_v2

    text = image.GetMetaData("ImageDescription") if image.HasMetaDataKey("ImageDescription") else ""
    fields = dict(re.findall(r'(?m)(?:^|\s)(\w+)="?([^"\n]*)', text))
    if any(fields.get(key, "1") != "1" for key in ("channels", "SizeC", "SizeT")) and image.GetDepth() > 1:
        raise InputError(f"{path} is a stack of several channels or times. Save one volume a file.")
    if {"slices", "frames"} <= fields.keys():
        raise InputError(f"{path} is a series of volumes. Save one volume a file.")
    steps: list[float | None] = [None] * 3
    if text.startswith("ImageJ") and (unit := millimetres(fields.get("unit", ""))):
        with path.open("rb") as stream:
            start = stream.read(16)
            tags = ImageFileDirectory_v2(start if b"+" in start[2:4] else start[:8])  # BigTIFF's header is longer.
            stream.seek(tags.next)
            tags.load(stream)
            resolutions = [float(tags.get(tag, 1)) for tag in _RESOLUTIONS]  # Pillow may read a value only now.
        units = [millimetres(fields.get(key, "")) or unit for key in ("unit", "yunit", "zunit")]
        steps[:2] = [length / resolution for length, resolution in zip(units, resolutions)]
        steps[2] = units[2] * abs(float(fields.get("spacing", 1)))  # ImageJ leaves out a spacing of 1.
    for axis, name in enumerate(("PhysicalSizeX", "PhysicalSizeY", "PhysicalSizeZ")):
        if name in fields and (unit := millimetres(fields.get(f"{name}Unit", "um"))):
            steps[axis] = unit * float(fields[name])
    image.SetSpacing([step or default for step, default in zip(steps, image.GetSpacing())])
    if image.GetDepth() > 1 and not all(steps):
        warn_invented(path, "slice spacing" if steps[0] else "spacing", image)
