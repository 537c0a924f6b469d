"""A healthy model plus a regional kernel, whose parts of a fit are kept apart (the thesis's section 5.2)."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpmm.errors import InputError
from gpmm.geometry.mesh import dot
from gpmm.geometry.procrustes import fit_pose
from gpmm.geometry.surface import Surface
from gpmm.io.paths import suffix_of
from gpmm.io.priors import PRIOR_SUFFIXES, read_prior, read_shape
from gpmm.kernels import Gaussian, Kernel, SampleCovariance, Sum
from gpmm.kernels.regions import as_region
from gpmm.models.build import build
from gpmm.models.learning import analytic_part
from gpmm.models.model import Model
from gpmm.models.presets import preset
from gpmm.registration.surfaces.fitting import Fit
from gpmm.registration.surfaces.inputs import is_path, with_terms
from gpmm.registration.surfaces.uncertainty import Measurements

NAME = "pathology"
SIGMA, SD = 0.5, 0.06
"""Of the default kernel, as shares of the width of its region."""
FACTORS = 2.0 ** np.arange(-10, 5)
"""Among these, the factor on its variance is chosen."""
ROOM = 4
"""The most probable factor leaves part of a pathology to the healthy model, so it is raised by this."""


def is_pathology(name: str) -> bool:
    """Whether this names one of the terms that explain it."""
    return name.split(":")[0] == NAME


def healthy_model(model: Model) -> Model:
    """Examples alone never span a new case, and what they miss would pass for pathology. A weak prior takes it."""
    if not isinstance(model.kernel, SampleCovariance):
        return model
    count = getattr(model.kernel, "count", None) or model.rank
    return with_terms(model, build(analytic_part(preset("general", model.surface), count), model.surface))


def pathology_kernel(source: Any, model: Model, reference: Surface) -> tuple[Kernel, bool]:
    """The kernel on the model's surface, for a kernel or a region on the reference; and whether it is the default."""
    if is_path(source):
        source = read_prior(source, reference).kernel if suffix_of(source, PRIOR_SUFFIXES) else read_shape(source)
    kernel = source if isinstance(source, Kernel) else _regional(source, reference)
    if not np.allclose(model.points, reference.points, atol=1e-3):
        pose = fit_pose(model.points, reference.points)
        kernel = kernel.warped(pose).transformed(pose[:-1, :-1].T)
    return kernel, not isinstance(source, Kernel)


def with_pathology(healthy: Model, kernel: Kernel) -> Model:
    return with_terms(healthy, build(kernel.named(NAME), healthy.surface))


def best_factor(trial: Fit, healthy: Model, kernel: Kernel) -> float:
    """The factor on the pathology's variance under which a trial fit's deformation is most probable."""
    from scipy.linalg import eigh

    seen, mean = Measurements.of(trial), trial.model.prior_mean
    field = trial.model.displacement(trial.coefficients, seen.places)
    measured = dot(field if (own := mean(seen.places)) is None else field - own, seen.axes)
    usual = seen.covariance(Sum((healthy.kernel, *filter(None, [trial.motions])))) + np.diag(seen.noise)
    ratios, vectors = eigh(seen.covariance(kernel), usual)
    variances = 1 + FACTORS[:, None] * np.maximum(ratios, 0)
    costs = ((measured @ vectors) ** 2 / variances + np.log(variances)).sum(1) / 2
    return float(ROOM * FACTORS[costs.argmin()])


def _regional(source: Any, reference: Surface) -> Kernel:
    region = as_region(source)
    covered = reference.points[region(reference.points) > 0.5]
    if len(covered) < 2:
        raise InputError("The pathology's region misses the reference. Mark it on the reference, not on the target.")
    width = float(np.sqrt(12 * np.linalg.eigvalsh(np.cov(covered.T))[-1]))
    return Gaussian(SIGMA * width, SD * width).within(region)
