"""Reading and writing that can take seconds."""

from typing import Any

import gpmm
from gpmm.io.files.paths import PathLike
from gpmm.progress import Progress
from gpmm.scene.work import Packed


def load_model(path: PathLike, progress: Progress) -> Packed:
    progress(0, "Reading")
    return Packed.of(gpmm.read_model(path))


def save_model(model: Packed, path: PathLike, progress: Progress) -> None:
    progress(0, "Writing")
    gpmm.write_model(model.unpack(), path)


def save_analysis(analysis: Any, folder: PathLike, progress: Progress) -> None:
    progress(0, "Writing")
    analysis.save(folder=folder)
