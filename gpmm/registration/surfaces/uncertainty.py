"""The Laplace posterior of a surface fit, from an even subset of its matches."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpmm.geometry.landmarks import LandmarkPairs
from gpmm.geometry.mesh import dot
from gpmm.kernels import Kernel
from gpmm.parallel import chunks, parallel_map, single_threaded_blas
from gpmm.registration.surfaces.fitting import Fit
from gpmm.registration.surfaces.samples import Samples

OBSERVED, FOCUSED, EVALUATED = 700, 200, 1500
"""How many matches are used in all and in a region, and at how many vertices the variance is found."""
DRIFT = 0.15
"""Added for each millimetre from the nearest match or landmark. The posterior trusts the prior, and alone it is about
three times too sure of a femur's missing end."""


@dataclass(frozen=True, eq=False)
class Measurements:
    """Displacements at places (m, d), each measured along one axis (m, d) with a variance (m,)."""

    places: np.ndarray
    axes: np.ndarray
    noise: np.ndarray

    @classmethod
    def of(cls, fit: Fit, focus: Kernel | None = None) -> Measurements:
        """Across the surface, evenly over the part that is matched, and more densely where `focus` has variance."""
        own, seen, mesh = fit.matcher.own, fit.matches, fit.matcher.reference
        points, across = mesh.points[own.rows], mesh.points.shape[1] - max(mesh.order, fit.matcher.target.order)
        chosen = Samples.of(points, own.shares * seen.matched, OBSERVED // across).rows
        if focus is not None:
            variances = focus.diagonal(points).trace(axis1=1, axis2=2)
            if (shares := own.shares * seen.matched * (variances > 0.01 * variances.max())).any():
                chosen = np.union1d(chosen, Samples.of(points, shares, FOCUSED // across).rows)
        axes = np.linalg.eigh(seen.precision.T[chosen])[1].mT[:, -across:].reshape(-1, points.shape[1])
        # What a model cannot follow is alike for neighbours, so a match is no better than the typical miss.
        sd = max(2 * seen.distance, 1e-3 * mesh.size)
        return cls(np.repeat(points[chosen], across, 0), axes, np.full(len(axes), sd**2))

    def with_landmarks(self, pairs: LandmarkPairs | None) -> Measurements:
        if pairs is None:
            return self
        points, (variances, axes) = pairs.fixed[:OBSERVED], np.linalg.eigh(np.asarray(pairs.covariances)[:OBSERVED])
        d = points.shape[1]
        more = np.repeat(points, d, 0), axes.mT.reshape(-1, d), variances.ravel()
        return Measurements(*map(np.concatenate, zip(vars(self).values(), more)))

    def taken_from(self, fit: Fit) -> np.ndarray:
        """The values (m,) that a fit has, less its prior's mean."""
        field, mean = fit.model.displacement(fit.coefficients, self.places), fit.model.prior_mean(self.places)
        return dot(field if mean is None else field - mean, self.axes)

    def against(self, kernel: Kernel, points: np.ndarray) -> np.ndarray:
        """The covariance (d, n, m) of the displacements at points with each measurement."""
        total = np.zeros((points.shape[1], len(points), len(self.axes)))
        for term in kernel.terms():
            values = term.between(points[:, None], self.places[None])
            total += values * self.axes.T[:, None] if term.scalar else np.einsum("ijpm,mj->ipm", values, self.axes)
        return total

    def covariance(self, kernel: Kernel) -> np.ndarray:
        """Of the measurements, without their noise."""
        parts = parallel_map(lambda own: self.against(kernel, self.places[own]), chunks(len(self.places), 256))
        return np.einsum("ipm,pi->pm", np.concatenate(parts, axis=1), self.axes)


@single_threaded_blas()
def vertex_sd(fit: Fit) -> np.ndarray:
    """The root of the trace of each vertex's covariance, in the target's millimetres."""
    from scipy.spatial import KDTree

    mesh, seen = fit.matcher.reference, Measurements.of(fit).with_landmarks(fit.model.landmarks)
    # The kernel itself, not its basis: what a truncated basis leaves out is uncertain too.
    kernel = fit.with_motions(fit.model.kernel)
    whitening = np.linalg.inv(np.linalg.cholesky(seen.covariance(kernel) + np.diag(seen.noise))).T
    points = mesh.points[Samples.of(mesh.points, mesh.vertex_areas, EVALUATED).rows]
    explained = parallel_map(
        lambda own: np.square(seen.against(kernel, points[own]) @ whitening).sum((0, 2)), chunks(len(points), 256)
    )
    sd = np.sqrt(np.maximum(np.einsum("pii->p", kernel.diagonal(points)) - np.concatenate(explained), 0))
    distances, nearest = KDTree(points).query(mesh.points, range(1, min(4, len(points)) + 1))
    weights = 1 / (distances**2 + 1e-12)
    known = np.vstack([mesh.points[fit.matches.matched[fit.matcher.own.owners]], seen.places])
    drift = DRIFT * KDTree(known).query(mesh.points)[0]
    return np.hypot((weights * sd[nearest]).sum(1) / weights.sum(1), drift) * fit.scale
