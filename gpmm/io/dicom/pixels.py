"""DICOM pixels. pydicom reads plain grey ones and GDCM all others, and neither is left to rescale or invert them."""

import tempfile
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom import uid

from gpmm.errors import InputError
from gpmm.io.dicom.frames import PIXEL_TAGS, File, Frame, damaged
from gpmm.io.files.native import native_name
from gpmm.io.files.paths import check_memory

_IMAGE_TAGS = (
    *("SamplesPerPixel", "PhotometricInterpretation", "PlanarConfiguration", "NumberOfFrames", "Rows", "Columns"),
    *("BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation"),
)
_PALETTE_TAGS = (*range(0x00281101, 0x00281104), *range(0x00281201, 0x00281204), *range(0x00281221, 0x00281224))
_TAGS = [*map(pydicom.tag.Tag, (*_IMAGE_TAGS, *_PALETTE_TAGS, *PIXEL_TAGS))]
_PLAIN = (
    *(uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian),
    *(uid.DeflatedExplicitVRLittleEndian, uid.ExplicitVRBigEndian),
)


def pixels_of(frames: list[Frame]) -> list[np.ndarray]:
    """The pixels of some frames of one file, in the scanner's units."""
    file = frames[0].file
    try:
        stored = _stored(file)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # pydicom raises many kinds
        check_memory(error)
        raise damaged(file.path, error) from error
    return [_rescaled(stored[frame.index], *frame.rescale) for frame in frames]


def _stored(file: File) -> np.ndarray:
    """The stored values, as (frames, rows, columns), and then colours if there are any."""
    header = file.header
    # Without a preamble there is no stated syntax, and the pixels are plain.
    syntax = header.file_meta.setdefault("TransferSyntaxUID", uid.ImplicitVRLittleEndian).value
    is_grey = header.PhotometricInterpretation.startswith("MONOCHROME")
    if is_grey and syntax in _PLAIN:
        values = header.pixel_array.reshape(file.shape)
        if "PixelData" in header:
            del header.PixelData  # A second copy of every slice would double the memory.
        values = values.astype(values.dtype.newbyteorder("="), copy=False)
        if values.dtype.kind == "f" or header.BitsStored == 8 * values.itemsize:
            return values
        spare_bits = 8 * values.itemsize - header.BitsStored  # They may hold an overlay, or no sign.
        return values << spare_bits >> spare_bits
    if "MPEG" in syntax.name or "HEVC" in syntax.name or "XL" in syntax.name or syntax.is_private:
        raise InputError(f"{file.path} is compressed as {syntax.name}, which GDCM cannot read. Export it uncompressed.")
    image = pydicom.dcmread(file.path, specific_tags=_TAGS, force=True)
    if is_grey:  # MONOCHROME1 says only how to show the values.
        image.PhotometricInterpretation = "MONOCHROME2"
    image.SOPClassUID = image.file_meta.MediaStorageSOPClassUID = uid.SecondaryCaptureImageStorage
    with tempfile.TemporaryDirectory() as folder:
        bare = Path(folder, "pixels.dcm")
        image.save_as(bare)
        values = sitk.GetArrayFromImage(sitk.ReadImage(native_name(bare), imageIO="GDCMImageIO"))
    return values.reshape(file.shape + values.shape[3:])


def _rescaled(values: np.ndarray, slope: float, intercept: float) -> np.ndarray:
    """`slope * values + intercept`, in the smallest usual type that holds them."""
    if slope % 1 or intercept % 1 or values.dtype.kind == "f":
        return values.astype(np.float32) * np.float32(slope) + np.float32(intercept)
    if (slope, intercept) == (1, 0) and values.itemsize <= 2:
        return values
    ends = [abs(int(end) * slope + intercept) for end in (values.min(), values.max())]
    if max(*ends, abs(slope), abs(intercept)) < 2**15:
        dtype = "i2"
    elif max(ends) < 2**31:
        dtype = "i4"
    else:
        dtype = "f4"
    return values.astype(dtype) * np.array(slope).astype(dtype) + np.array(intercept).astype(dtype)
