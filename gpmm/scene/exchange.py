"""How Slicer and its worker process talk: through files in a private folder that only they write."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import SimpleITK as sitk

from gpmm.errors import GPMMError
from gpmm.geometry.grid import Grid
from gpmm.geometry.volumes import new_image
from gpmm.io.files.paths import cause_of
from gpmm.parallel import parallel_map
from gpmm.transforms.itk import compose, decompose

REQUEST, ANSWER, PROGRESS = "request", "answer", "progress"
NO_WINDOW = getattr(subprocess, "CREATE_NO_WINDOW", 0)


class Lent(NamedTuple):
    """Voxels that arrive as an image, without being copied into one first. The array keeps them alive until then."""

    array: np.ndarray
    grid: Grid


class Later:
    """Arrives as the value of a function, so that the worker spends the time and not Slicer's window."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> Any:
        return self._call


@contextmanager
def using_temporary_files() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise GPMMError(
            f"Temporary files cannot be written ({cause_of(error)}). Free space in {tempfile.tempdir}, "
            "or name another folder in TMPDIR and start Slicer again."
        ) from error


def send(value: Any, path: Path) -> None:
    """Write a value, whose file appears only when it is whole. Each image's voxels get a file beside it."""
    partial = path.with_suffix(".partial")
    with partial.open("wb") as stream:
        pickler = _Pickler(stream, path)
        pickler.dump(value)
    parallel_map(lambda own: _write_image(*own), pickler.images.items())
    partial.replace(path)


def receive(path: Path) -> Any:
    """Read a value, and delete its voxels' files."""
    files = list(path.parent.glob(f"{path.name}.*.voxels"))
    images = dict(zip((file.name for file in files), parallel_map(_read_image, files)))
    with path.open("rb") as stream:
        return _Unpickler(stream, images).load()


def kill_tree(leader: int) -> None:
    """End a process and all that it started. PythonSlicer is only a launcher, and the worker may run Elastix."""
    if sys.platform == "win32":
        subprocess.run(
            ["taskkill", "/F", "/T", "/PID", str(leader)], capture_output=True, creationflags=NO_WINDOW, timeout=5
        )
    else:
        os.killpg(leader, signal.SIGKILL)


def _write_image(file: Path, lent: Lent) -> None:
    with file.open("wb") as stream:
        pickle.dump((lent.grid, lent.array.dtype, lent.array.size // lent.grid.count), stream)
        stream.write(np.ascontiguousarray(lent.array).data)


def _read_image(file: Path) -> sitk.Image:
    with file.open("rb") as stream:
        grid, dtype, components = pickle.load(stream)
        image, array = new_image(grid.shape[::-1], dtype, components)
        stream.readinto(array.data)
    file.unlink()
    return grid.place(image)


class _Pickler(pickle.Pickler):
    def __init__(self, stream: BinaryIO, path: Path) -> None:
        super().__init__(stream, pickle.HIGHEST_PROTOCOL)
        self.path = path
        self.images: dict[Path, Lent] = {}
        self._owners: list[Any] = []

    def persistent_id(self, value: Any) -> str | None:
        if not isinstance(value, sitk.Image | Lent):
            return None
        file = self.path.with_suffix(f".{len(self.images)}.voxels")
        self._owners.append(value)  # A view does not keep its image alive.
        self.images[file] = (
            value if isinstance(value, Lent) else Lent(sitk.GetArrayViewFromImage(value), Grid.of(value))
        )
        return file.name

    def reducer_override(self, value: Any) -> Any:
        # SimpleITK would turn every coefficient into a Python number.
        return (compose, (decompose(value),)) if isinstance(value, sitk.CompositeTransform) else NotImplemented


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: BinaryIO, images: dict[str, sitk.Image]) -> None:
        super().__init__(stream)
        self.images = images

    def persistent_load(self, name: str) -> sitk.Image:
        return self.images[name]
