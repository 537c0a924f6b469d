"""NIfTI-1 and Analyze voxels. ITK's reader turns NaN into 0, which is water in CT, and accepts cut-off files."""

import gzip
import math
import os
import re
import struct
import tempfile
import warnings
import zlib
from contextlib import AbstractContextManager, nullcontext, suppress
from io import BufferedIOBase
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from gpmm.errors import GPMMWarning, InputError
from gpmm.geometry.grid import Grid, new_image, writable
from gpmm.geometry.metadata import KIND_KEY, VALUE_KINDS, ValueKind
from gpmm.io.files.limits import check_voxels
from gpmm.io.files.native import native_name, plainly_named
from gpmm.io.files.paths import suffix_of
from gpmm.io.frames_of_reference import lps_signs
from gpmm.io.images.voxels import BLOCK, check_gzip, check_length, rectangular, warn_invented
from gpmm.parallel import cores, parallel_map

_FIELDS = {
    "size": ("<i4", 0),
    "dim": ("(8,)<i2", 40),
    "intent_code": ("<i2", 68),
    "datatype": ("<i2", 70),
    "bits": ("<i2", 72),
    "spacing": ("(3,)<f4", 80),
    "offset": ("<f4", 108),
    "slope": ("<f4", 112),
    "intercept": ("<f4", 116),
    "units": ("u1", 123),
    "qform_code": ("<i2", 252),
    "sform_code": ("<i2", 254),
    "sform": ("(3,4)<f4", 280),
    "intent_name": ("S16", 328),
    "magic": ("S4", 344),
}
_HEADER = np.dtype(_FIELDS)  # type: ignore[call-overload]
_LABEL_INTENTS = (1002, 1003)
_SCALARS = {2: "u1", 4: "i2", 8: "i4", 16: "f4", 64: "f8", 256: "i1", 512: "u2", 768: "u4", 1024: "i8", 1280: "u8"}
_MILLIMETRES = {1: 1000.0, 3: 0.001}


def read_nifti(path: Path) -> sitk.Image:
    """A .nii file, or a pair of .hdr and .img, placed as ITK and Slicer place it."""
    header_file, source = _pair(path)
    with _opened(header_file) as stream:
        header, swapped = _header(stream.read(_HEADER.itemsize), path)
    size = [int(length) for length in header["dim"][1 : header["dim"][0] + 1]]
    check_voxels(path, size)
    dtype = np.dtype(_SCALARS.get(header["datatype"], f"V{max(header['bits'] // 8, 1)}"))
    start = max(int(header["offset"]), _HEADER.itemsize if source == header_file else 0)
    packed = source.suffix.lower() == ".gz"
    check_length(source, 0, start + math.prod(size) * dtype.itemsize, packed)
    with _opened(source) as stream:
        before = stream.read(start)
        if dtype.kind == "V" or max(size[3:], default=1) > 1:  # Colours, vectors or a time series
            if stream.seek(0, os.SEEK_END) < start + math.prod(size) * dtype.itemsize:
                raise EOFError("the voxels end early")
            with _named(header_file) as name:
                return sitk.ReadImage(name, imageIO="NiftiImageIO")
        image = _inflated(source, start, size[:3], dtype) if packed else None
        if image is None:
            image = _streamed(stream, size[:3], dtype)
        else:
            check_gzip(source, 0, image, before)
    if swapped:
        writable(image).byteswap(inplace=True)
    slope, intercept = np.nan_to_num([header["slope"], header["intercept"]], posinf=0, neginf=0).tolist()
    image = _scaled(image, slope, intercept)
    if header["intent_code"] in _LABEL_INTENTS:
        image.SetMetaData(KIND_KEY, "labels")
    elif (name := header["intent_name"].decode("latin-1")) in VALUE_KINDS:
        image.SetMetaData(KIND_KEY, name)
    _place(image, header_file, header)
    return image


def write_intent(path: Path, kind: ValueKind) -> None:
    """State the kind of values in a .nii file that has no intent yet. ITK writes none for scalars."""
    with path.open("r+b") as stream:
        raw = bytearray(stream.read(_HEADER.itemsize))
        header = np.frombuffer(raw, _HEADER)
        if not header["intent_code"][0]:
            header["intent_code"] = _LABEL_INTENTS[0] if kind == "labels" else 0
            header["intent_name"] = kind
            stream.seek(0)
            stream.write(raw)


def gzip_file(source: Path, target: Path) -> None:
    """Compress on all cores. Blocks deflated apart and flushed to whole bytes join into one ordinary gzip stream."""

    def deflate(block: bytes) -> bytes:
        compressor = zlib.compressobj(1, wbits=-zlib.MAX_WBITS)
        return compressor.compress(block) + compressor.flush(zlib.Z_SYNC_FLUSH)

    checksum = 0
    size = BLOCK // 4
    with source.open("rb") as plain, target.open("wb") as packed:
        packed.write(gzip.compress(b"", mtime=0)[:10])  # The header of RFC 1952
        while batch := plain.read(size * 16 * cores()):
            checksum = zlib.crc32(batch, checksum)
            packed.writelines(parallel_map(deflate, [batch[at : at + size] for at in range(0, len(batch), size)]))
        packed.write(zlib.compress(b"", wbits=-zlib.MAX_WBITS) + struct.pack("<II", checksum, plain.tell() % 2**32))


def _pair(path: Path) -> tuple[Path, Path]:
    """The files of the header and of the voxels."""
    if not (match := re.fullmatch(r"(?i)(.*)\.(hdr|img)(\.gz)?", path.name)):
        return path, path

    def beside(ending: str) -> Path:
        for suffix in (ending, ending.upper(), f"{ending}.gz", f"{ending}.gz".upper()):
            file = path.with_name(match[1] + suffix)
            if file.is_file():
                return file
        raise InputError(f"{path} has no {ending} file beside it. Keep the two files of the pair together.")

    return (path, beside(".img")) if match[2].lower() == "hdr" else (beside(".hdr"), path)


def _opened(path: Path) -> BufferedIOBase:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def _named(path: Path) -> AbstractContextManager[str]:
    """A name by which ITK reads this header."""
    suffix = suffix_of(path, (".nii", ".nii.gz"))
    return plainly_named(path, suffix) if suffix else nullcontext(native_name(path))


def _scaled(image: sitk.Image, slope: float, intercept: float) -> sitk.Image:
    """The values that the stored ones stand for. A slope of 0 means that they are not scaled."""
    if slope == 0 or (slope, intercept) == (1, 0):
        return image
    stored = sitk.GetArrayViewFromImage(image)
    scaled, values = new_image(image.GetSize(), np.dtype(np.float32))
    np.multiply(stored, slope, out=values, dtype=np.float32)
    values += intercept
    # Writers spread whole numbers, such as labels, over the range of the stored type, which leaves them a little off.
    samples = (stored.ravel()[:: stored.size // 10_000 | 1], stored)
    if stored.dtype.kind != "f" and abs(slope) < 0.5 and all(_were_whole(part, slope, intercept) for part in samples):
        np.rint(values, out=values)
    return scaled


def _were_whole(stored: np.ndarray, slope: float, intercept: float) -> bool:
    """Whether each stored value stands for a whole number of its own, as nearly as the slope allows."""
    values = np.unique(stored) * slope + intercept
    whole = np.rint(values)
    return bool(np.abs(values - whole).max() <= 0.6 * abs(slope)) and len(np.unique(whole)) == len(values)


def _inflated(path: Path, start: int, size: list[int], dtype: np.dtype) -> sitk.Image | None:
    """The voxels as stored, if ITK's NRRD reader can get them: it takes a quarter less time than Python's zlib."""
    kind = {"float32": "float", "float64": "double"}.get(dtype.name, dtype.name)
    header = (
        f"NRRD0004\ntype: {kind}\ndimension: {len(size)}\nsizes: {' '.join(map(str, size))}\nendian: little\n"
        f"encoding: gzip\nbyte skip: {start}\ndata file: {path.resolve().as_posix()}\n"
    )
    with suppress(OSError, UnicodeError, RuntimeError), tempfile.TemporaryDirectory() as folder:
        if header.count("\n") == 8 and "%" not in header:  # NRRD gives these a meaning.
            file = Path(folder, "voxels.nhdr")
            file.write_bytes(header.encode())
            return sitk.ReadImage(file, imageIO="NrrdImageIO")
    return None


def _streamed(stream: BufferedIOBase, size: list[int], dtype: np.dtype) -> sitk.Image:
    """The voxels as stored, read straight into the image."""
    image, voxels = new_image(size, dtype)
    memory = voxels.reshape(-1).view(np.uint8)
    for block in np.split(memory, range(BLOCK, len(memory), BLOCK)):
        if stream.readinto(block.data) < len(block):
            raise EOFError("the voxels end early")
    stream.read(1)  # At its end, gzip verifies the checksum.
    return image


def _header(raw: bytes, path: Path) -> tuple[np.void, bool]:
    """The header's fields, and whether the file is big-endian."""
    if raw[4:7] in (b"n+2", b"ni2"):
        raise InputError(f"{path} is NIfTI-2, which ITK and Slicer do not read. Save it as NIfTI-1.")
    if raw[344:347] not in (b"n+1", b"ni1"):  # Analyze uses the bytes of NIfTI's further fields for other things.
        raw = raw[:56] + bytes(14) + raw[70:112] + bytes(max(len(raw) - 112, 0))
    for swapped, layout in ((False, _HEADER), (True, _HEADER.newbyteorder())):
        header = np.frombuffer(raw, layout)[0] if len(raw) == layout.itemsize else None
        if header is not None and header["size"] == layout.itemsize:
            dimension = header["dim"][0]
            if not 2 <= dimension <= 7 or header["dim"][1 : dimension + 1].min() < 1:
                raise ValueError("its header gives no valid size")
            return header, swapped
    raise ValueError("it has no NIfTI-1 header")


def _sheared_sform(header: np.void, shape: tuple[int, ...]) -> Grid | None:
    """The grid that the sform states, if it is valid and its axes are not at right angles."""
    sform = header["sform"] * lps_signs("RAS", None)[:, None] * _MILLIMETRES.get(header["units"] & 7, 1.0)
    if header["sform_code"] <= 0 or len(shape) != 3 or not np.isfinite(sform).all() or not np.linalg.det(sform[:, :3]):
        return None
    grid = Grid(shape, sform[:, 3], sform[:, 2::-1])
    return None if np.allclose(rectangular(grid).direction, grid.direction, atol=5e-5) else grid


def _place(image: sitk.Image, path: Path, header: np.void) -> None:
    """Give an image its geometry, as ITK does. But ITK refuses a sheared sform unless there is a qform to use."""
    shape, dimension = image.GetSize()[::-1], image.GetDimension()
    sheared = _sheared_sform(header, shape)
    if sheared and header["qform_code"] <= 0:
        sheared.place(image)
        return
    reader = sitk.ImageFileReader()
    reader.SetImageIO("NiftiImageIO")
    with _named(path) as name:
        reader.SetFileName(name)
        reader.ReadImageInformation()
    steps = np.reshape(reader.GetDirection(), (reader.GetDimension(), -1)) * reader.GetSpacing()
    grid = Grid(shape, np.array(reader.GetOrigin()[:dimension]), steps[:dimension, :dimension][:, ::-1])
    grid.place(image)
    if sheared and not sheared.matches(grid, 0.5):
        warnings.warn(
            f"{path.name} is placed by its qform, as in Slicer. Its sform is sheared, and puts it up to "
            f"{np.linalg.norm(sheared.corners() - grid.corners(), axis=1).max():.3g} mm away.",
            GPMMWarning,
            stacklevel=2,
        )
    if not (np.abs(header["spacing"][:dimension]) > 0).all():
        warn_invented(path, "spacing", image)
    elif header["magic"] and header["qform_code"] <= 0 and header["sform_code"] <= 0:
        warn_invented(path, "orientation or position", image)
