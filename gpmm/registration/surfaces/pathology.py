"""A healthy model plus a regional kernel, whose parts of a fit are kept apart (the thesis's section 5.2)."""

from __future__ import annotations

from collections.abc import Callable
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
SIGMAS, SD = (0.25, 0.35, 0.5), 0.06
"""Of the kernels that are tried in a region, as shares of its width."""
FACTORS = 2.0 ** np.arange(-10, 5)
"""Among these, the factor on their variance is chosen."""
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


def candidates(source: Any, model: Model, reference: Surface) -> list[Kernel]:
    """On the model's surface: the one kernel that was given, or several for a region of the reference."""
    if is_path(source):
        source = read_prior(source, reference).kernel if suffix_of(source, PRIOR_SUFFIXES) else read_shape(source)
    kernels = [source] if isinstance(source, Kernel) else _regional(source, reference)
    if np.allclose(model.points, reference.points, atol=1e-3):
        return kernels
    pose = fit_pose(model.points, reference.points)
    return [kernel.warped(pose).transformed(pose[:-1, :-1].T) for kernel in kernels]


def with_pathology(model: Model, kernels: list[Kernel], trial: Callable[[Model], Fit]) -> Model:
    """The model plus the one kernel, or plus that of several, scaled, which best explains a trial fit."""
    healthy = healthy_model(model)

    def plus(kernel: Kernel) -> Model:
        return with_terms(healthy, build(kernel.named(NAME), healthy.surface))

    return plus(kernels[0] if len(kernels) == 1 else _most_probable(kernels, healthy, trial(plus(kernels[-1]))))


def _most_probable(kernels: list[Kernel], healthy: Model, trial: Fit) -> Kernel:
    """The kernel and factor with the largest marginal likelihood of the trial's deformation across the surface."""
    seen = Measurements.of(trial)
    field, mean = trial.model.displacement(trial.coefficients, seen.places), healthy.prior_mean(seen.places)
    usual = seen.covariance(Sum((healthy.kernel, *filter(None, [trial.motions])))) + np.diag(seen.noise)
    whitening = np.linalg.inv(np.linalg.cholesky(usual))
    white, costs = whitening @ dot(field if mean is None else field - mean, seen.axes), []
    for kernel in kernels:
        own = seen.covariance(kernel)
        inside = np.flatnonzero(own.diagonal())
        basis, upper = np.linalg.qr(whitening[:, inside])
        ratios, vectors = np.linalg.eigh(upper @ own[np.ix_(inside, inside)] @ upper.T)
        variances = 1 + FACTORS[:, None] * np.maximum(ratios, 0)
        costs.append(((white @ basis @ vectors) ** 2 * (1 / variances - 1) + np.log(variances)).sum(1))
    which, factor = divmod(int(np.argmin(costs)), len(FACTORS))
    return float(ROOM * FACTORS[factor]) * kernels[which]


def _regional(source: Any, reference: Surface) -> list[Kernel]:
    region = as_region(source)
    covered = reference.points[region(reference.points) > 0.5]
    if len(covered) < 2:
        raise InputError("The pathology's region misses the reference. Mark it on the reference, not on the target.")
    width = float(np.sqrt(12 * np.linalg.eigvalsh(np.cov(covered.T))[-1]))
    return [Gaussian(sigma * width, SD * width).within(region) for sigma in SIGMAS]
