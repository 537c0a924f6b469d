"""How Slicer and its worker process talk: through files in a private folder that only they write."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import SimpleITK as sitk

from gpmm.errors import GPMMError, GPMMWarning
from gpmm.geometry.grid import Grid, new_image
from gpmm.io.files.paths import cause_of
from gpmm.mapping.itk import compose, decompose
from gpmm.parallel import parallel_map

REQUEST, ANSWER, PROGRESS = "request", "answer", "progress"
NO_WINDOW = getattr(subprocess, "CREATE_NO_WINDOW", 0)


class ImageView(NamedTuple):
    """Voxels that arrive as an image, without being copied into one first. The array keeps them alive until then."""

    array: np.ndarray
    grid: Grid


class Answer(NamedTuple):
    """How a job has ended."""

    value: object
    error: GPMMError | None
    warnings: list[str]


class Deferred:
    """A call that arrives as its value, so that the worker spends the time and not Slicer's window."""

    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        return self._call


@contextmanager
def using_temporary_files() -> Iterator[None]:
    """Turn a failure to write in the block into an error that says how to make room."""
    try:
        yield
    except OSError as error:
        raise GPMMError(
            f"Temporary files cannot be written ({cause_of(error)}). Free space in {tempfile.tempdir}, "
            "or name another folder in TMPDIR and start Slicer again."
        ) from error


def send(value: object, path: Path) -> None:
    """Write a value, whose file appears only when it is whole. Each image's voxels get a file beside it."""
    partial = path.with_suffix(".partial")
    with partial.open("wb") as stream:
        pickler = _Pickler(stream, path)
        pickler.dump(value)
    parallel_map(lambda file: _write_image(file, pickler.images[file]), pickler.images)
    partial.replace(path)


def receive(path: Path) -> Any:
    """Read a value, and delete its voxels' files."""
    files = list(path.parent.glob(f"{path.name}.*.voxels"))
    images = dict(zip((file.name for file in files), parallel_map(_read_image, files)))
    with path.open("rb") as stream:
        return _Unpickler(stream, images).load()


def warning_messages(caught: Iterable[warnings.WarningMessage]) -> list[str]:
    """The texts of the warnings that are meant for the user, each once."""
    messages = [str(warning.message) for warning in caught if issubclass(warning.category, GPMMWarning)]
    return list(dict.fromkeys(messages))


def kill_tree(leader: int) -> None:
    """End a process and all that it started. PythonSlicer is only a launcher, and the worker may run Elastix."""
    if sys.platform == "win32":
        subprocess.run(
            ["taskkill", "/F", "/T", "/PID", str(leader)], capture_output=True, creationflags=NO_WINDOW, timeout=5
        )
    else:
        os.killpg(leader, signal.SIGKILL)


def _write_image(file: Path, view: ImageView) -> None:
    with file.open("wb") as stream:
        pickle.dump((view.grid, view.array.dtype, view.array.size // view.grid.count), stream)
        stream.write(np.ascontiguousarray(view.array).data)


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
        self.images: dict[Path, ImageView] = {}
        self._owners: list[sitk.Image | ImageView] = []

    def persistent_id(self, value: object) -> str | None:
        if not isinstance(value, sitk.Image | ImageView):
            return None
        file = self.path.with_suffix(f".{len(self.images)}.voxels")
        self._owners.append(value)  # A view does not keep its image alive.
        if isinstance(value, sitk.Image):
            value = ImageView(sitk.GetArrayViewFromImage(value), Grid.of(value))
        self.images[file] = value
        return file.name

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, sitk.CompositeTransform):  # SimpleITK would turn every coefficient into a Python number.
            return compose, (decompose(value),)
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: BinaryIO, images: dict[str, sitk.Image]) -> None:
        super().__init__(stream)
        self.images = images

    def persistent_load(self, name: str) -> sitk.Image:
        return self.images[name]
