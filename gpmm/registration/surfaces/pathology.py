"""A healthy model plus a regional kernel, whose parts of a fit are kept apart (the thesis's section 5.2)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpmm.errors import InputError
from gpmm.geometry.mesh import Mesh
from gpmm.geometry.procrustes import fit_pose
from gpmm.geometry.surface import Surface
from gpmm.io.files.paths import suffix_of
from gpmm.io.priors import PRIOR_SUFFIXES, read_prior, read_shape
from gpmm.kernels import Gaussian, Kernel, PrincipalComponents, Region, SampleCovariance, Sphere, Sum
from gpmm.kernels.regions import as_region
from gpmm.models.build import build
from gpmm.models.learning.components import analytic_weight
from gpmm.models.model import Model
from gpmm.models.priors.presets import preset
from gpmm.parallel import chunks, parallel_map, single_threaded_blas
from gpmm.registration.surfaces.fitting import SurfaceSolution
from gpmm.registration.surfaces.inputs import ShapeLike, is_path, surface_of, with_terms
from gpmm.registration.surfaces.uncertainty import Measurements

NAME = "pathology"
LEVEL_SIGMAS, PEAKED_SIGMAS, SD = (0.4, 0.25), (1.0, 0.5), 0.06
"""Of the kernels that are tried in a region, as shares of its width: level ones, and ones that fade from its middle."""
LOCAL_SIGMA = 0.25
"""The sigma within which the examples' modes may be mixed anew, as a share of the reference's size."""
FACTORS = 2.0 ** np.arange(-10, 5)
"""Among these, the factor on their variance is chosen."""
FACTOR_MARGIN = 4
"""The most probable factor leaves part of a pathology to the healthy model, so it is raised by this."""


def is_pathology(name: str) -> bool:
    """Whether this names one of the terms that explain it."""
    return name.split(":")[0] == NAME


def _healthy(model: Model) -> Model:
    """Examples never span a new case, and what they miss would pass for pathology.

    They miss most where they vary most, so a weak, localised copy of them takes that, and a weaker prior the rest.
    """
    examples = next((term for term in model.kernel.terms() if isinstance(term, SampleCovariance)), None)
    if examples is None:
        return model
    surface, fields = surface_of(model), examples.displacements
    weight = analytic_weight(getattr(examples, "count", None) or len(fields))
    if examples is model.kernel:
        model = with_terms(model, build(weight / 4 * preset("general", surface).named("analytic"), surface))
    if isinstance(examples, PrincipalComponents):  # Its first field is the mean.
        centred = np.vstack([np.zeros_like(fields[:1]), fields[1:]])
    else:
        centred = fields - fields.mean(0)
    local = replace(examples, displacements=centred) * Gaussian(LOCAL_SIGMA * Mesh.of(surface).size, weight**0.5)
    return with_terms(model, build(local.named("localised examples"), surface, tolerance=0.03))


def candidates(source: ShapeLike | Region | Kernel, model: Model, reference: Surface) -> list[Kernel]:
    """On the model's surface: the one kernel that was given, or several for a region of the reference."""
    if is_path(source):
        source = read_prior(source, reference).kernel if suffix_of(source, PRIOR_SUFFIXES) else read_shape(source)
    kernels = [source] if isinstance(source, Kernel) else _regional(source, reference)
    if np.allclose(model.points, reference.points, atol=1e-3):
        return kernels
    pose = fit_pose(model.points, reference.points)
    return [kernel.warped(pose).transformed(pose[:-1, :-1].T) for kernel in kernels]


def with_pathology(model: Model, kernels: list[Kernel], trial: Callable[[Model], SurfaceSolution]) -> Model:
    """The model plus the one kernel, or plus that of several, scaled, which best explains a trial fit."""
    healthy = _healthy(model)

    def plus(kernel: Kernel) -> Model:
        return with_terms(healthy, build(kernel.named(NAME), healthy.surface))

    if len(kernels) == 1:
        return plus(kernels[0])
    return plus(_most_probable(kernels, healthy, trial(plus(kernels[0]))))


@single_threaded_blas()
def separated(fit: SurfaceSolution) -> np.ndarray:
    """The pathology's displacements (n, d) of the vertices, before the pose, given the fit's across the surface.

    The fit's own coefficients also hold how it slid along the surface, which says nothing about the anatomy.
    """
    model = fit.model
    kernel = Sum(tuple(term.kernel for term in model.terms if is_pathology(term.name)))
    measurements = Measurements.of(fit, kernel).with_landmarks(model.landmarks)
    covariance = measurements.covariance(fit.with_motions(model.kernel)) + np.diag(measurements.noise)
    weights, field = np.linalg.solve(covariance, measurements.taken_from(fit)), np.zeros(model.points.shape)
    rows = np.flatnonzero(kernel.diagonal(model.points).any((1, 2)))
    parts = parallel_map(
        lambda at: measurements.cross_covariance(kernel, model.points[rows[at]]) @ weights, chunks(len(rows), 256)
    )
    if parts:
        field[rows] = np.hstack(parts).T
    return field


def _most_probable(kernels: list[Kernel], healthy: Model, trial: SurfaceSolution) -> Kernel:
    """The kernel and factor with the largest marginal likelihood of the trial's deformation across the surface."""
    measurements = Measurements.of(trial, kernels[0])
    usual = measurements.covariance(trial.with_motions(healthy.kernel)) + np.diag(measurements.noise)
    whitening = np.linalg.inv(np.linalg.cholesky(usual))
    white, costs = whitening @ measurements.taken_from(trial), []
    for kernel in kernels:
        # With `K` whitened by the usual covariance, `-2 log p = sum of y^2 / v + log v` for `v = 1 + factor eig(K)`.
        covariance = measurements.covariance(kernel)
        inside = np.flatnonzero(covariance.diagonal())
        basis, upper = np.linalg.qr(whitening[:, inside])
        ratios, vectors = np.linalg.eigh(upper @ covariance[np.ix_(inside, inside)] @ upper.T)
        variances = 1 + FACTORS[:, None] * np.maximum(ratios, 0)
        costs.append(((white @ basis @ vectors) ** 2 * (1 / variances - 1) + np.log(variances)).sum(1))
    which, factor = divmod(int(np.argmin(costs)), len(FACTORS))
    return float(FACTOR_MARGIN * FACTORS[factor]) * kernels[which]


def _regional(source: ShapeLike | Region, reference: Surface) -> list[Kernel]:
    region = as_region(source)
    covered = reference.points[region(reference.points) > 0.5]
    if len(covered) < 2:
        raise InputError("The pathology's region misses the reference. Mark it on the reference, not on the target.")
    width = float(np.sqrt(12 * np.linalg.eigvalsh(np.cov(covered.T))[-1]))
    peak = Sphere(covered.mean(0), width / 100, 0.8 * width)
    level = [Gaussian(sigma * width, SD * width) for sigma in LEVEL_SIGMAS]
    peaked = [Gaussian(sigma * width, SD * width).within(peak) for sigma in PEAKED_SIGMAS]
    return [kernel.within(region) for kernel in level + peaked]
