"""Building a model and measuring its error, and reading and writing its file."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from gpmm.io.files.paths import PathLike
from gpmm.io.models import read_model, write_model
from gpmm.io.priors import read_prior
from gpmm.kernels import Kernel
from gpmm.models.build import build
from gpmm.models.model import Model
from gpmm.models.priors.presets import kernel_of, preset
from gpmm.models.priors.terms import Term
from gpmm.pictures.charts import Chart, Series
from gpmm.pictures.tables import TextTable
from gpmm.progress import Progress, part
from gpmm.scene.jobs.data import BuildSettings, Keywords, PackedModel, ReferenceData
from gpmm.scene.jobs.priors import EditedTerm, whole_terms


@dataclass(frozen=True)
class BuildResult:
    model: PackedModel
    rank: int
    error: float
    table: TextTable
    plot: Chart


def build_prior(
    prior: Path | str | list[Term | EditedTerm] | Kernel,
    reference: ReferenceData,
    options: Keywords,
    settings: BuildSettings,
    progress: Progress,
) -> BuildResult:
    progress(0, "Building")
    if isinstance(prior, Path):
        kernel = read_prior(prior, reference).kernel
    elif isinstance(prior, str):
        kernel = preset(prior, reference, **options)
    elif isinstance(prior, list):
        kernel = kernel_of(whole_terms(prior, reference), reference)
    else:
        kernel = prior
    return _measured(build(kernel, reference, progress=part(progress, 0.05, 0.8), **settings), progress)


def build_on_image(prior: str | Kernel, image: sitk.Image, progress: Progress) -> PackedModel:
    progress(0, "Building")
    return PackedModel.of(build(preset(prior, image) if isinstance(prior, str) else prior, image))


def refine(model: PackedModel, settings: Keywords, progress: Progress) -> BuildResult:
    return _measured(model.unpack().refine(progress=part(progress, 0, 0.8), **settings), progress)


def load(path: PathLike, progress: Progress) -> PackedModel:
    progress(0, "Reading")
    return PackedModel.of(read_model(path))


def save(model: PackedModel, path: PathLike, progress: Progress) -> None:
    progress(0, "Writing")
    write_model(model.unpack(), path)


def _measured(model: Model, progress: Progress) -> BuildResult:
    progress(0.8, "Measuring the error")
    accuracy = model.accuracy
    rows = [
        [term.name, f"{term.rank:,}", f"{term.sd:.3g}", f"{term.error:.2%}", f"{term.error_elsewhere:.2%}"]
        for term in (*accuracy.terms, accuracy)
    ]
    table = TextTable(["Term", "Rank", "SD (mm)", "Error", "Error elsewhere"], rows)
    curve = model.error_curve()
    ranks = np.unique(np.geomspace(1, len(curve) - 1, 200).round().astype(int))
    errors = Series("Error", ranks, 100 * curve[ranks])
    plot = Chart([errors], "Rank", "Variance missed (%)", "Error against rank", logarithmic=True)
    return BuildResult(PackedModel.of(model), model.rank, max(accuracy.error, accuracy.error_elsewhere), table, plot)
