"""How Slicer and its worker process talk: through files in a private folder that only they write."""

import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any, BinaryIO

import SimpleITK as sitk

from gpmm.geometry.grid import Grid
from gpmm.geometry.volumes import new_image, place
from gpmm.transforms.itk import compose, decompose

REQUEST, ANSWER, PROGRESS = "request", "answer", "progress"
NO_WINDOW = getattr(subprocess, "CREATE_NO_WINDOW", 0)


def send(value: Any, path: Path) -> None:
    """Write a value, whose file appears only when it is whole. Voxels go straight to a file beside it."""
    partial = path.with_suffix(".partial")
    with partial.open("wb") as stream, path.with_suffix(".voxels").open("wb") as voxels:
        _Pickler(stream, voxels).dump(value)
    partial.replace(path)


def receive(path: Path) -> Any:
    """Read a value, and delete its voxels."""
    with path.open("rb") as stream, path.with_suffix(".voxels").open("rb") as voxels:
        value = _Unpickler(stream, voxels).load()
    path.with_suffix(".voxels").unlink()
    return value


def kill_tree(leader: int) -> None:
    """End a process and all that it started. PythonSlicer is only a launcher, and the worker may run Elastix."""
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(leader)], capture_output=True, creationflags=NO_WINDOW)
    else:
        os.killpg(leader, signal.SIGKILL)


class _Pickler(pickle.Pickler):
    def __init__(self, stream: BinaryIO, voxels: BinaryIO) -> None:
        super().__init__(stream, pickle.HIGHEST_PROTOCOL)
        self.voxels = voxels

    def persistent_id(self, value: Any) -> Any:
        if not isinstance(value, sitk.Image):
            return None
        array = sitk.GetArrayViewFromImage(value)
        self.voxels.write(array.data)
        return Grid.of(value), array.dtype, value.GetNumberOfComponentsPerPixel()

    def reducer_override(self, value: Any) -> Any:
        # SimpleITK would turn every coefficient into a Python number.
        return (compose, (decompose(value),)) if isinstance(value, sitk.CompositeTransform) else NotImplemented


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: BinaryIO, voxels: Any) -> None:
        super().__init__(stream)
        self.voxels = voxels

    def persistent_load(self, description: Any) -> sitk.Image:
        grid, dtype, components = description
        image, array = new_image(grid.shape[::-1], dtype, components)
        self.voxels.readinto(array.data)
        return place(image, grid)
