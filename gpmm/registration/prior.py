"""The model that a registration uses, and the box of the fixed image over which it is fitted."""

from __future__ import annotations

import os

import numpy as np

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.intensities import BODY
from gpmm.io import PathLike
from gpmm.kernels import Kernel
from gpmm.models.build import build
from gpmm.models.model import Model
from gpmm.models.priors.default import PATCH, default_detail, typical_size
from gpmm.registration.images.channels import ScanPair
from gpmm.registration.joints.prior import freed_kernel, with_free_bones

PriorLike = Model | Kernel | PathLike
"""A model, a kernel, a preset's name, or a prior or model file."""
MAX_SAMPLES = 200_000_000
"""At the finest level. They take about 6 GB."""


def read_if_saved(model: PriorLike | None) -> PriorLike | None:
    """The model in a model file; anything else as it is."""
    if isinstance(model, str | os.PathLike):
        from gpmm.io.models import read_model
        from gpmm.io.priors import is_model_file

        if is_model_file(model):
            return read_model(model)
    return model


def axes_of(model: PriorLike | None, dimension: int) -> np.ndarray | None:
    """The direction of the grid on which a model lies, along which the fixed scan is then read."""
    return model.domain.direction if isinstance(model, Model) and model.domain.dimension == dimension else None


def is_preset(model: PriorLike | None) -> bool:
    return _preset_name(model) is not None


def given_prior(model: PriorLike | None, scans: ScanPair, detail: float | None = None) -> Model | Kernel | None:
    """What the user gave as a model or a kernel, or None for the default. Presets follow the mask and the detail."""
    if model is None:
        return None
    if isinstance(model, Model | Kernel):
        return with_free_bones(model, typical_size(scans.box()))
    if not isinstance(model, str | os.PathLike):
        raise InputError(f"The model must be a Model, a kernel, a preset's name or a file, not {type(model).__name__}.")
    if _preset_name(model) == "general":
        return None
    from gpmm.io.priors import as_prior
    from gpmm.models.priors.anatomy import Anatomy

    box = fitted_box(None, scans)
    prior = as_prior(model, Anatomy(scans.sides[0].image, box, chosen_detail(detail, box)))
    kernel = freed_kernel(prior.kernel, typical_size(scans.box()))
    return build(kernel, scans.box(), **prior.settings) if prior.settings else kernel


def fitted_box(prior: Model | Kernel | None, scans: ScanPair) -> Grid:
    """The fixed anatomy, within the fixed mask and the model's domain."""
    fixed, box = scans.sides[0], scans.masked_box()
    if not isinstance(prior, Model):
        return box
    if prior.domain.dimension != box.dimension:
        raise InputError(f"The model is {prior.domain.dimension}D, and the images are {box.dimension}D.")
    overview = scans.overviews[0].crop((slice(None, None, 4),) * box.dimension)
    anatomy = overview.grid.points()[overview.values.ravel() > BODY]
    covers = prior.domain.contains(anatomy[box.contains(anatomy)], margin=1)
    within = fixed.grid.contains(prior.points, margin=1)
    if (~covers).sum() > 0.01 * len(covers) and within.mean() < (0.99 if prior.surface is None else 0.5):
        raise InputError(
            f"The model was built on another reference: it spans {_span(prior.domain)}, and the fixed image "
            f"{_span(fixed.grid)}. Build its prior on the fixed image."
        )
    index = box.to_index(prior.domain.corners())
    ends = np.clip([np.floor(index.min(0) + 1e-3), np.ceil(index.max(0) - 1e-3)], 0, np.array(box.shape) - 1)
    return scans.box(box.to_world(ends))


def chosen_detail(detail: float | None, box: Grid) -> float:
    """The size of the finest patches and knots, in millimetres."""
    if detail is None:
        return default_detail(box)
    finest = max(PATCH * (box.count * box.spacing.prod() / MAX_SAMPLES) ** (1 / box.dimension), box.spacing.min())
    if not finest <= detail < np.inf:
        raise InputError(
            f"A detail of {detail:g} mm is not possible here. Give {np.ceil(finest * 100) / 100:g} mm or more; "
            "a fixed mask round a smaller region allows finer detail, down to the voxel size."
        )
    return float(detail)


def _preset_name(model: PriorLike | None) -> str | None:
    if not isinstance(model, str):
        return None
    from gpmm.models.priors.presets import preset_name

    return preset_name(model)


def _span(grid: Grid) -> str:
    corners = grid.corners()
    return " by ".join(f"{low:.0f} to {high:.0f}" for low, high in zip(corners.min(0), corners.max(0))) + " mm"
