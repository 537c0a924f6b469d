"""The Laplace posterior of a surface fit, from an even subset of its matches."""

from __future__ import annotations

import numpy as np

from gpmm.geometry.mesh import Mesh
from gpmm.kernels import Kernel, Sum
from gpmm.parallel import chunks, parallel_map, single_threaded_blas
from gpmm.registration.surfaces.fitting import Fit
from gpmm.registration.surfaces.samples import Samples

OBSERVED, EVALUATED = 700, 2000
"""How many matches are used, and at how many vertices the variance is found. It is interpolated between them."""


@single_threaded_blas()
def vertex_sd(fit: Fit) -> np.ndarray:
    """The root of the trace of each vertex's covariance, in the target's millimetres."""
    from scipy.linalg import cho_factor, solve_triangular
    from scipy.spatial import KDTree

    mesh: Mesh = fit.matcher.reference
    kernel: Kernel = Sum((*(term.covariance for term in fit.model.terms), *filter(None, [fit.motions])))
    places, axes, noise = _observations(fit)
    distinct, which = np.unique(places, axis=0, return_inverse=True)

    def against(points: np.ndarray) -> np.ndarray:
        """The covariance (d, n, m) of the displacements at points with each observation."""
        return np.einsum("ijpm,mj->ipm", kernel.blocks(points[:, None], distinct[None])[..., which.ravel()], axes)

    seen = np.concatenate(parallel_map(lambda own: against(places[own]), chunks(len(places), 128)), axis=1)
    lower = cho_factor(np.einsum("ipm,pi->pm", seen, axes) + np.diag(noise), lower=True)[0]
    whitening = solve_triangular(lower, np.eye(len(lower)), lower=True).T
    points = mesh.points[Samples.of(mesh.points, mesh.vertex_areas, EVALUATED).rows]

    def variance(own: slice) -> np.ndarray:
        explained = np.square(against(points[own]) @ whitening).sum((0, 2))
        return np.einsum("pii->p", fit.model.kernel.diagonal(points[own]) + _pose(fit, points[own])) - explained

    sd = np.sqrt(np.maximum(np.concatenate(parallel_map(variance, chunks(len(points), 128))), 0))
    distances, nearest = KDTree(points).query(mesh.points, min(4, len(points)))
    weights = 1 / (distances**2 + 1e-12)
    return (weights * sd[nearest]).sum(1) / weights.sum(1) * fit.scale


def _pose(fit: Fit, points: np.ndarray) -> np.ndarray | float:
    return 0.0 if fit.motions is None else fit.motions.diagonal(points)


def _observations(fit: Fit) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Places (m, d), the direction (m, d) in which each was measured, and the variances (m,) of the measurements."""
    own, seen, d = fit.matcher.own, fit.matches, fit.model.domain.dimension
    points = fit.matcher.reference.points[own.rows]
    chosen = Samples.of(points, own.shares * seen.matched, OBSERVED // (d - fit.matcher.target.order or 1))
    weights, axes = np.linalg.eigh(seen.precision.T[chosen.rows])
    rows, columns = np.nonzero(weights > 0.5 * weights[:, -1:])
    # What a model cannot follow is correlated between neighbours, so a match is no better than the typical miss.
    noise = np.full(len(rows), max(2 * seen.distance, 1e-3 * fit.matcher.reference.size) ** 2)
    found = [(points[chosen.rows[rows]], axes[rows, :, columns], noise)]
    if (pairs := fit.model.landmarks) is not None:
        variances, axes = np.linalg.eigh(np.asarray(pairs.covariances)[:OBSERVED])
        found.append((np.repeat(pairs.fixed[:OBSERVED], d, 0), axes.mT.reshape(-1, d), variances.ravel()))
    places, axes, noise = map(np.concatenate, zip(*found))
    return places, axes, noise
