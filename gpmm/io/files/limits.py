"""The largest input of each kind, which is refused from a header or a file's length before memory is set aside."""

import math
from collections.abc import Sequence
from pathlib import Path

from gpmm.io.files.paths import PathLike, check_limit

MAX_VOXELS = 2_000_000_000
MAX_CELLS = 20_000_000
MAX_DICOM_FILES = 50_000
MAX_BYTES = {"text": 100_000_000, "mesh": 2_000_000_000, "transform": 8_000_000_000, "model": 4_000_000_000}
_HINTS = {
    "text": "Check that this is the right file.",
    "mesh": "Decimate the mesh.",
    "transform": "Save it on a coarser grid.",
    "model": "Save it with fewer modes or vertices.",
}


def check_voxels(path: Path, size: Sequence[int]) -> None:
    """Refuse an image of this size if it has too many voxels."""
    check_limit(path, math.prod(map(int, size)), MAX_VOXELS, "voxels", "Crop it, or resample it more coarsely.")


def check_cells(path: Path, count: int) -> None:
    """Refuse a table with too many cells."""
    check_limit(path, count, MAX_CELLS, "cells", "Split it.")


def check_bytes(path: PathLike, kind: str, unpacked: int | None = None) -> None:
    """Refuse a file that is too long for its kind or, if that is known, would be once unpacked."""
    count = Path(path).stat().st_size if unpacked is None else unpacked
    check_limit(path, count, MAX_BYTES[kind], "bytes" if unpacked is None else "bytes when unpacked", _HINTS[kind])
