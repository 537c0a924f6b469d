"""What runs in the worker process: plain functions of the core's data. Nothing here imports Slicer."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpmm.models.model import Model


@dataclass(frozen=True)
class Plot:
    """Lines over numbers, or bars over labels."""

    title: str
    x_title: str
    y_title: str
    x: Sequence[Any]
    series: Mapping[str, Sequence[float]]
    logarithmic: bool = False
    """Whether the x axis is."""


@dataclass(frozen=True)
class Packed:
    """A model as the bytes of its .gpmm file, which is how it lives in the scene and travels to the worker."""

    content: bytes

    @classmethod
    def of(cls, model: Model) -> Packed:
        from gpmm.io.models import write_model

        with tempfile.TemporaryDirectory(prefix="gpmm-") as folder:
            write_model(model, file := Path(folder, "model.gpmm"))
            return cls(file.read_bytes())

    def unpack(self) -> Model:
        from gpmm.io.models import read_model

        with tempfile.TemporaryDirectory(prefix="gpmm-") as folder:
            (file := Path(folder, "model.gpmm")).write_bytes(self.content)
            return read_model(file)


def unpacked(prior: Any) -> Any:
    """A packed model as a `Model`, and any other prior as it is."""
    return prior.unpack() if isinstance(prior, Packed) else prior
