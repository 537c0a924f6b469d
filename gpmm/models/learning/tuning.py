"""Fitting a kernel's scales to data by the marginal likelihood."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from gpmm.errors import InputError
from gpmm.io import LandmarksLike, as_landmarks
from gpmm.kernels import Kernel
from gpmm.kernels.node import Node
from gpmm.models.posterior.conditioning import log_normal, seen_covariance
from gpmm.models.reference import checked_points, thinned
from gpmm.parallel import single_threaded_blas
from gpmm.progress import Progress, silent

MAX_POINTS = 300
"""Of more points, this many are used."""
_LOG_SD = np.log(10)
"""A scale that the data say nothing about stays put, as each is expected within a factor of ten of its start."""
_STEPS = 60


def log_marginal_likelihood(kernel: Kernel, points: ArrayLike, displacements: ArrayLike, sd: ArrayLike) -> float:
    """The log density, under the exact kernel, of one field (n, d) or of independent examples (count, n, d).

    `sd` is their noise: one number of millimetres, one for each point, or covariances (n, d, d).
    """
    return _evidence(kernel, *_data(points, displacements, sd))


@single_threaded_blas()
def tune(
    kernel: Kernel, points: LandmarksLike, displacements: ArrayLike, sd: ArrayLike, progress: Progress = silent
) -> Kernel:
    """Fit a kernel's standard deviations and lengths to displacements, by maximising their marginal likelihood.

    Knots and regions stay as they are. A scale that the data say nothing about stays too.

    Parameters
    ----------
    kernel
        The start. Multiply a part that has no scale by a factor, such as 1.0, to tune that.
    points
        (n, d) in LPS millimetres, landmarks or their file. Of more than 300, that many are used.
    displacements
        One field (n, d) or independent examples (count, n, d), in millimetres.
    sd
        Their noise: one number of millimetres, one for each point, or covariances (n, d, d) in square millimetres.
    progress
        A function of the fraction done and the stage. It cancels by raising.

    Returns
    -------
    Kernel
        The same expression, with other scales.

    Examples
    --------
    >>> points = np.random.default_rng(0).uniform(0, 100, (20, 2))
    >>> shifts = np.repeat([[[3, -3]], [[-3, 3]]], 20, axis=1)
    >>> round(gpmm.tune(gpmm.kernels.Constant(1), points, shifts, sd=0.1).sd)
    3
    """
    from scipy.optimize import minimize

    x, fields, noise = _data(points, displacements, sd)
    rows = thinned(np.arange(len(x)), MAX_POINTS)
    x, fields, noise = x[rows], fields[:, rows], noise[rows]
    count = sum(len(node.tunable) for node in kernel.walk() if isinstance(node, Kernel))
    if not count:
        raise InputError("This kernel has no scale to tune. Multiply it by a factor, such as 1.0, to tune that.")

    def rescaled(log_factors: np.ndarray) -> Kernel:
        factors = iter(np.exp(log_factors))

        def change(node: Node) -> Node:
            values = {name: getattr(node, name) * next(factors) for name in getattr(node, "tunable", ())}
            return replace(node, **values) if values else node

        return kernel.rewritten(change)

    def cost(log_factors: np.ndarray) -> float:
        """Minus the log posterior of the scales, per number in the data."""
        penalty = 0.5 * (log_factors @ log_factors) / _LOG_SD**2
        return (penalty - _evidence(rescaled(log_factors), x, fields, noise)) / fields.size

    steps = iter(range(1, _STEPS + 1))
    optimum = minimize(
        cost,
        np.zeros(count),
        method="L-BFGS-B",
        bounds=[(-3 * _LOG_SD, 3 * _LOG_SD)] * count,
        callback=lambda _: progress(next(steps) / _STEPS, "Tuning the kernel"),
        options={"maxiter": _STEPS, "eps": 1e-5, "ftol": 1e-7},
    )
    return rescaled(optimum.x)


def _data(points: LandmarksLike, displacements: ArrayLike, sd: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The points (n, d), the examples (count, n, d) and the noise (n, d, d), checked."""
    x = checked_points(as_landmarks(points).points, "The points")
    fields, noise = np.asarray(displacements, float), np.asarray(sd, float)
    n, d = x.shape
    if fields.shape[-2:] != (n, d) or not fields.size or not np.isfinite(fields).all():
        raise InputError(f"The displacements must be finite, and ({n}, {d}) or (count, {n}, {d}), not {fields.shape}.")
    if noise.shape != (n, d, d):
        if noise.shape not in ((), (n,)) or not (np.isfinite(noise) & (noise > 0)).all():
            raise InputError("sd must be a positive number of millimetres, one for each point, or covariances.")
        noise = np.multiply.outer(np.broadcast_to(noise**2, n), np.eye(d))
    return x, fields.reshape(-1, n, d), noise


def _evidence(kernel: Kernel, x: np.ndarray, fields: np.ndarray, noise: np.ndarray) -> float:
    """The log marginal likelihood (Rasmussen and Williams 2006, "Gaussian Processes for Machine Learning", 2.30)."""
    from scipy.linalg import solve_triangular

    mean, covariance = kernel.mean(x), seen_covariance(kernel, x, noise)
    deviations = (fields if mean is None else fields - mean).swapaxes(1, 2).reshape(-1, len(covariance))
    lower = np.linalg.cholesky(covariance)
    white = solve_triangular(lower, deviations.T, lower=True, check_finite=False)
    return float(
        log_normal(np.square(white).sum(), 2 * len(deviations) * np.log(lower.diagonal()).sum(), deviations.size)
    )
