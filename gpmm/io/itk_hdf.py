"""What an ITK transform in HDF5 holds, found without HDF5: ITK does not tell, and Slicer has no h5py."""

import mmap
import struct
from collections.abc import Iterator
from pathlib import Path

_DATASPACE, _DATATYPE, _LAYOUT = 1, 3, 8


def parameters_in(path: Path, most: int) -> tuple[int, list[tuple[float, ...]]]:
    """The number of parameters, counted until it passes `most`, and the fixed ones of each transform.

    Files older than HDF5 1.8's layout, which ITK 5 writes, count for none.
    """
    with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as file:
        # The superblock records the file's length, at a place that depends on its version.
        if len(file) < struct.unpack_from("<Q", file, {0: 40, 1: 44}.get(file[8], 28))[0]:
            raise EOFError("it ends early")
        count, fixed = 0, []
        for size, _ in _datasets(file, b"TransformParameters"):
            if (count := count + size) > most:
                return count, []
        for size, messages in _datasets(file, b"TransformFixedParameters"):
            layout, kind = messages.get(_LAYOUT, b""), "f" if messages.get(_DATATYPE, b"")[4:5] == b"\4" else "d"
            if layout[1:2] == b"\1" and 0 < size < 100:  # Stored in one piece
                fixed.append(struct.unpack_from(f"<{size}{kind}", file, int.from_bytes(layout[2:10], "little")))
        for start in _places(file, b"GCOL\1\0\0\0"):
            _check_heap(file, start)
        return count, fixed


def _places(file: mmap.mmap, mark: bytes) -> Iterator[int]:
    """Where each occurrence of a mark ends."""
    start = 0
    while (start := file.find(mark, start)) >= 0:
        start += len(mark)
        yield start


def _datasets(file: mmap.mmap, name: bytes) -> Iterator[tuple[int, dict[int, bytes]]]:
    """The length and the header's messages of each list with this name. A link is its name and then its address."""
    for link in _places(file, bytes([len(name)]) + name):
        at = int.from_bytes(file[link : link + 8], "little")
        if file[at : at + 5] != b"OHDR\2":
            continue
        flags, messages = file[at + 5], {}
        at, width = at + 6 + 16 * (flags >> 5 & 1) + 4 * (flags >> 4 & 1), 1 << (flags & 3)
        at, end = at + width, at + width + min(int.from_bytes(file[at : at + width], "little"), 4096)
        while at + 4 <= end:
            kind, size = struct.unpack_from("<BH", file, at)
            at += 4 + 2 * (flags >> 2 & 1) + size
            messages[kind] = file[at - size : at]
        yield int.from_bytes(messages.get(_DATASPACE, b"")[4:12], "little"), messages


def _check_heap(file: mmap.mmap, start: int) -> None:
    """The heap of strings has no checksum, and HDF5 crashes or hangs unless its objects fill it exactly."""
    at, end = start + 8, start - 8 + struct.unpack_from("<Q", file, start)[0]
    while at + 16 <= end:
        index, size = struct.unpack_from("<H6xQ", file, at)
        at += 16 + -(-size // 8) * 8 if index else size
        if at > end or (not index and at != end):
            raise ValueError("its names are malformed")
