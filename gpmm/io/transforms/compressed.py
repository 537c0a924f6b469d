"""Writing a chain of B-splines as a compressed ITK transform file.

An inverse is mostly zeros, and deflating shrinks it some fifteen times. ITK and Slicer read compressed HDF5, but
SimpleITK cannot write it, and Slicer has no h5py. So the few structures that it takes are written here, in their
oldest versions. The numbers in brackets are sections of the HDF5 File Format Specification, version 3.0.
"""

import struct
import zlib
from collections.abc import Mapping, Sequence

import numpy as np
import SimpleITK as sitk

from gpmm.parallel import parallel_map

_UNDEFINED = 2**64 - 1
_SUPERBLOCK_BYTES = 96
_TREE_ENTRIES = 64
"""The chunks that one node of a B-tree holds, which is all that a dataset here has."""
_MIN_CHUNK = 2**18
_HEAP_BYTES = 4096
"""The smallest size of a heap of strings."""

# The types of messages (IV.A.2)
_DATASPACE, _LINK_INFO, _DATATYPE, _LINK, _LAYOUT, _GROUP_INFO, _FILTERS = 1, 2, 3, 6, 8, 10, 11
_DEFLATE, _SHUFFLE = 1, 2

# Datatypes (IV.A.2.d). Little-endian IEEE floats by their size: class and version, flags, the sign's bit, size, the
# number's first bit and length, the same of the exponent and of the mantissa, and the exponent's bias.
_FLOATS = {
    4: struct.pack("<BBBxIHHBBBBI", 0x11, 0x20, 31, 4, 0, 32, 23, 8, 0, 23, 127),
    8: struct.pack("<BBBxIHHBBBBI", 0x11, 0x20, 63, 8, 0, 64, 52, 11, 0, 52, 1023),
}
_STRING = struct.pack("<BBxxI", 0x19, 1, 16) + struct.pack("<BxxxIHH", 0x10, 1, 0, 8)
"""A string of variable length, whose base type is one byte."""


def is_spline_chain(parts: Sequence[sitk.Transform]) -> bool:
    """Whether these are several cubic B-splines, and otherwise only affines."""
    splines = sum(isinstance(part, sitk.BSplineTransform) and part.GetOrder() == 3 for part in parts)
    affines = sum(isinstance(part, sitk.AffineTransform) for part in parts)
    return splines > 1 and splines + affines == len(parts)


def compressed_file(parts: Sequence[sitk.Transform]) -> bytearray:
    """The content of an .h5 file for the composite of parts that are a spline chain. No digit is lost."""
    file = _Hdf5()
    suffix = f"_double_{parts[0].GetDimension()}_{parts[0].GetDimension()}"
    groups = [file.group({"TransformType": file.string("CompositeTransform" + suffix)})]
    for part in parts:
        if isinstance(part, sitk.BSplineTransform):
            kind, images = "BSplineTransform", part.GetCoefficientImages()
            parameters = np.concatenate([sitk.GetArrayViewFromImage(image).ravel() for image in images])
        else:
            kind, parameters = "AffineTransform", np.array(part.GetParameters())
        single = parameters.astype("<f4")
        members = {
            "TransformType": file.string(kind + suffix),
            "TransformFixedParameters": file.numbers(np.array(part.GetFixedParameters(), "<f8")),
            "TransformParameters": file.numbers(single if np.array_equal(single, parameters) else parameters),
        }
        groups.append(file.group(members))
    transforms = file.group({str(number): group for number, group in enumerate(groups)})
    return file.finish(root=file.group({"TransformGroup": transforms}))


class _Hdf5:
    """An HDF5 file in memory, built from its leaves to its root. Each method adds an object and returns its address."""

    def __init__(self) -> None:
        self.content = bytearray(_SUPERBLOCK_BYTES)

    def group(self, members: Mapping[str, int]) -> int:
        """A group that lists its members in its own header (IV.A.2.c, g and k)."""
        links = [
            (_LINK, struct.pack("<BxB", 1, len(name)) + name.encode() + struct.pack("<Q", address))
            for name, address in members.items()
        ]
        return self._object((_LINK_INFO, struct.pack("<xxQQ", _UNDEFINED, _UNDEFINED)), (_GROUP_INFO, bytes(2)), *links)

    def string(self, text: str) -> int:
        """A dataset of one string, whose characters are the only object of a global heap (III.E)."""
        heap = (
            struct.pack("<4sB3xQ", b"GCOL", 1, _HEAP_BYTES)
            + struct.pack("<H6xQ", 1, len(text))
            + _padded(text.encode())
        )
        free_space = struct.pack("<8xQ", _HEAP_BYTES - len(heap))
        reference = struct.pack("<IQI", len(text), self._add((heap + free_space).ljust(_HEAP_BYTES, b"\0")), 1)
        contiguous = struct.pack("<BBQQ", 3, 1, self._add(reference), len(reference))
        return self._object(_dataspace(1), (_DATATYPE, _STRING), (_LAYOUT, contiguous))

    def numbers(self, values: np.ndarray) -> int:
        """A dataset of floats, in chunks whose bytes are shuffled and deflated (III.A.1, IV.A.2.i and l)."""
        length = min(max(_MIN_CHUNK, -(-len(values) // _TREE_ENTRIES)), len(values))
        starts = range(0, len(values), length)

        def packed(start: int) -> bytes:
            chunk = np.pad(values[start : start + length], (0, max(start + length - len(values), 0)))
            return zlib.compress(chunk.view(np.uint8).reshape(length, -1).T.tobytes(), 1)

        # A key is a chunk's size, its filter mask, and its offsets in the dataset and in an element.
        tree = struct.pack("<4sBBHQQ", b"TREE", 1, 0, len(starts), _UNDEFINED, _UNDEFINED)
        for start, chunk in zip(starts, parallel_map(packed, starts)):
            tree += struct.pack("<IIQQ", len(chunk), 0, start, 0) + struct.pack("<Q", self._add(chunk))
        tree += struct.pack("<IIQQ", 0, 0, len(starts) * length, 0) + bytes(32 * (_TREE_ENTRIES - len(starts)))
        chunked = struct.pack("<BBBQII", 3, 2, 2, self._add(tree), length, values.itemsize)
        filters = struct.pack("<BB6x", 1, 2)
        for identifier, setting in ((_SHUFFLE, values.itemsize), (_DEFLATE, 1)):
            filters += struct.pack("<H4xHI4x", identifier, 1, setting)
        return self._object(
            _dataspace(len(values)), (_DATATYPE, _FLOATS[values.itemsize]), (_FILTERS, filters), (_LAYOUT, chunked)
        )

    def finish(self, root: int) -> bytearray:
        """The whole file, with its superblock (II.A): addresses and lengths of 8 bytes, and the usual tree sizes."""
        superblock = struct.pack("<8s5xBBxHH4x", b"\x89HDF\r\n\x1a\n", 8, 8, 4, 16)
        superblock += struct.pack("<QQQQ", 0, _UNDEFINED, len(self.content), _UNDEFINED)
        self.content[:_SUPERBLOCK_BYTES] = superblock + struct.pack("<8xQ24x", root)
        return self.content

    def _object(self, *messages: tuple[int, bytes]) -> int:
        """An object header (IV.A.1.a)."""
        body = b"".join(struct.pack("<HH4x", kind, len(_padded(data))) + _padded(data) for kind, data in messages)
        return self._add(struct.pack("<BxHII4x", 1, len(messages), 1, len(body)) + body)

    def _add(self, data: bytes) -> int:
        address = len(self.content)
        self.content += _padded(data)
        return address


def _dataspace(length: int) -> tuple[int, bytes]:
    """The message of a dataset with one axis (IV.A.2.b)."""
    return _DATASPACE, struct.pack("<BB6xQ", 1, 1, length)


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 8)
