"""Values that travel between the scene and the jobs, besides the core's own."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias, TypedDict, TypeVar

import SimpleITK as sitk

from gpmm.geometry.landmarks import Landmarks
from gpmm.geometry.metadata import QUANTITY_MODALITIES, set_frame_of_reference, set_modality, set_value_kind
from gpmm.geometry.segmentation import Segmentation
from gpmm.geometry.surface import Surface
from gpmm.io.models import read_model, write_model
from gpmm.models.model import Model
from gpmm.registration.prior import PriorLike
from gpmm.scene.worker.exchange import using_temporary_files

ReferenceData: TypeAlias = sitk.Image | Segmentation | Surface
"""What a model can be built on."""
SceneData: TypeAlias = sitk.Image | Segmentation | Surface | Landmarks
"""What a node that the views draw can hold, and so what can be carried to another scan."""
Keywords: TypeAlias = Mapping[str, Any]
"""Arguments on their way to a function of the core, which checks them."""
Summary: TypeAlias = dict[str, Any]
"""The `summary` of one of the core's results, which JSON can hold."""
AutomaticChoices: TypeAlias = dict[str, str | float]
"""The values that the images gave to the fields of `Settings` that were left open."""
Other = TypeVar("Other")
_DOSE_UNITS = "30040002"


class BuildSettings(TypedDict, total=False):
    """The accuracy of a model, as for `gpmm.build`."""

    tolerance: float | None
    rank: int | None
    method: str


@dataclass(frozen=True)
class DicomOrigin:
    """What is known of a node from DICOM."""

    frame: str | None = None
    """The digest of its frame of reference."""
    modality: str | None = None
    dose_header: str | None = None
    """Of an RTDOSE: its units, its type and its part of the plan, as DICOM JSON."""

    @property
    def is_dose(self) -> bool:
        return self.modality == "RTDOSE"

    @property
    def dose_title(self) -> str:
        """The title of a dose's legend."""
        units = json.loads(self.dose_header or "{}").get(_DOSE_UNITS, {}).get("Value")
        return "Dose (Gy)" if units == ["GY"] else "Dose"

    def describe(self, image: sitk.Image) -> sitk.Image:
        """Give an image what the core's readers would have given it."""
        if self.frame:
            set_frame_of_reference(image, self.frame)
        if self.modality:
            set_modality(image, self.modality)
        if self.modality in QUANTITY_MODALITIES:
            set_value_kind(image, "quantity")
        return image


@dataclass(frozen=True)
class PackedModel:
    """A model as the bytes of its .gpmm file, which is how it lives in the scene and travels to the worker."""

    content: bytes
    holds_anatomy: bool = False
    """Whether the model is known to hold its mesh or a template."""

    @classmethod
    def of(cls, model: Model) -> PackedModel:
        with temporary_folder() as folder:
            file = folder / "model.gpmm"
            write_model(model, file)
            return cls(file.read_bytes(), model.surface is not None or model.template is not None)

    def unpack(self) -> Model:
        with temporary_folder() as folder:
            file = folder / "model.gpmm"
            file.write_bytes(self.content)
            return read_model(file)


PriorData: TypeAlias = PackedModel | PriorLike | None
"""A prior as it travels to the worker. None is the default one."""


def unpacked(prior: PackedModel | Other) -> Model | Other:
    """A packed model as a `Model`, and any other prior as it is."""
    return prior.unpack() if isinstance(prior, PackedModel) else prior


@contextmanager
def temporary_folder() -> Iterator[Path]:
    with using_temporary_files(), tempfile.TemporaryDirectory(prefix="gpmm-") as folder:
        yield Path(folder)
