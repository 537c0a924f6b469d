"""Building a model, and measuring its error."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gpmm.evaluation.report.tables import TextTable
from gpmm.io.priors import read_prior
from gpmm.models.build import build
from gpmm.models.model import Model
from gpmm.models.priors.presets import preset
from gpmm.progress import Progress, part
from gpmm.scene.work import Packed, Plot
from gpmm.scene.work.priors import kernel_of


@dataclass(frozen=True)
class Built:
    model: Packed
    rank: int
    error: float
    table: TextTable
    plot: Plot


def build_prior(
    prior: Any, reference: Any, options: dict[str, Any], settings: dict[str, Any], progress: Progress
) -> Built:
    progress(0, "Building")
    prior = read_prior(prior, reference).kernel if isinstance(prior, Path) else prior
    prior = preset(prior, reference, **options) if isinstance(prior, str) else prior
    kernel = kernel_of(prior, reference) if isinstance(prior, list) else prior
    return _measured(build(kernel, reference, progress=part(progress, 0.05, 0.8), **settings), progress)


def refine(model: Packed, settings: dict[str, Any], progress: Progress) -> Built:
    return _measured(model.unpack().refine(progress=part(progress, 0, 0.8), **settings), progress)


def _measured(model: Model, progress: Progress) -> Built:
    progress(0.8, "Measuring the error")
    accuracy, curve = model.accuracy, model.error_curve()
    rows = [
        [own.name, f"{own.rank:,}", f"{own.sd:.3g}", f"{own.error:.2%}", f"{own.error_elsewhere:.2%}"]
        for own in (*accuracy.terms, accuracy)
    ]
    table = TextTable(["Term", "Rank", "SD (mm)", "Error", "Error elsewhere"], rows)
    ranks = np.unique(np.geomspace(1, len(curve) - 1, 200).round().astype(int))
    errors = {"Error": (100 * curve[ranks]).tolist()}
    plot = Plot("Error against rank", "Rank", "Variance missed (%)", ranks.tolist(), errors, logarithmic=True)
    return Built(Packed.of(model), model.rank, max(accuracy.error, accuracy.error_elsewhere), table, plot)
