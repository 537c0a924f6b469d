"""The Laplace posterior of a surface fit, from an even subset of its matches."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpmm.geometry.landmarks import LandmarkPairs
from gpmm.geometry.mesh import dot
from gpmm.kernels import Kernel
from gpmm.models.model import fields_of
from gpmm.models.posterior.conditioning import DENSE_POINTS
from gpmm.models.posterior.matched import MatchedModel, PointLaplace
from gpmm.parallel import chunks, parallel_map, single_threaded_blas
from gpmm.registration.surfaces.fitting import SurfaceSolution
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
    def of(cls, fit: SurfaceSolution, focus: Kernel | None = None, count: int = OBSERVED) -> Measurements:
        """Across the surface, evenly over the part that is matched, and more densely where `focus` has variance."""
        samples, matches, mesh = fit.matcher.samples, fit.matches, fit.matcher.reference
        points, areas = mesh.points[samples.rows], samples.shares * matches.matched
        across = mesh.points.shape[1] - max(mesh.order, fit.matcher.target.order)  # The number of normals.
        chosen = Samples.of(points, areas, count // across).rows
        if focus is not None:
            variances = focus.diagonal(points).trace(axis1=1, axis2=2)
            areas_in_focus = areas * (variances > 0.01 * variances.max())
            if areas_in_focus.any():
                chosen = np.union1d(chosen, Samples.of(points, areas_in_focus, FOCUSED // across).rows)
        axes = np.linalg.eigh(matches.precision.T[chosen])[1].mT[:, -across:].reshape(-1, points.shape[1])
        # What a model cannot follow is alike for neighbours, so a match is no better than the typical miss.
        sd = max(2 * matches.distance, 1e-3 * mesh.size)
        return cls(np.repeat(points[chosen], across, 0), axes, np.full(len(axes), sd**2))

    def with_landmarks(self, pairs: LandmarkPairs | None) -> Measurements:
        if pairs is None:
            return self
        points, (variances, axes) = pairs.fixed[:OBSERVED], np.linalg.eigh(np.asarray(pairs.covariances)[:OBSERVED])
        d = points.shape[1]
        return Measurements(
            np.concatenate([self.places, np.repeat(points, d, 0)]),
            np.concatenate([self.axes, axes.mT.reshape(-1, d)]),
            np.concatenate([self.noise, variances.ravel()]),
        )

    def taken_from(self, fit: SurfaceSolution) -> np.ndarray:
        """The values (m,) that a fit has, less its prior's mean."""
        field, mean = fit.model.displacement(fit.coefficients, self.places), fit.model.prior_mean(self.places)
        return dot(field if mean is None else field - mean, self.axes)

    def cross_covariance(self, kernel: Kernel, points: np.ndarray) -> np.ndarray:
        """The covariance (d, n, m) of the displacements at points with each measurement."""
        total = np.zeros((points.shape[1], len(points), len(self.axes)))
        for term in kernel.terms():
            values = term.between(points[:, None], self.places[None])
            total += values * self.axes.T[:, None] if term.scalar else np.einsum("ijpm,mj->ipm", values, self.axes)
        return total

    def covariance(self, kernel: Kernel) -> np.ndarray:
        """Of the measurements, without their noise."""
        parts = parallel_map(
            lambda piece: self.cross_covariance(kernel, self.places[piece]), chunks(len(self.places), 256)
        )
        return np.einsum("ipm,pi->pm", np.concatenate(parts, axis=1), self.axes)


def posterior(fit: SurfaceSolution) -> MatchedModel:
    """The fit's model under its pose, given the landmarks and as many matches as can be solved for directly."""
    pairs, d = fit.model.landmarks, fit.model.domain.dimension
    landmark_count = 0 if pairs is None else len(pairs.fixed)
    measurements = Measurements.of(fit, count=max(DENSE_POINTS - landmark_count, DENSE_POINTS // 2))
    # A match says nothing along its other axes, so there its noise is as large as the whole shape.
    across = measurements.axes[:, :, None] * measurements.axes[:, None]
    noise = measurements.noise[:, None, None] * across + fit.matcher.reference.size**2 * (np.eye(d) - across)
    points = measurements.places
    if pairs is not None:
        points, noise = np.vstack([points, pairs.fixed]), np.vstack([noise, np.asarray(pairs.covariances)])
    return MatchedModel(**fields_of(fit.model), matches=PointLaplace(fit.coefficients, points, noise))


@single_threaded_blas()
def vertex_sd(fit: SurfaceSolution) -> np.ndarray:
    """The root of the trace of each vertex's covariance, in the target's millimetres."""
    from scipy.spatial import KDTree

    mesh, measurements = fit.matcher.reference, Measurements.of(fit).with_landmarks(fit.model.landmarks)
    # The kernel itself, not its basis: what a truncated basis leaves out is uncertain too.
    kernel = fit.with_motions(fit.model.kernel)
    whitening = np.linalg.inv(np.linalg.cholesky(measurements.covariance(kernel) + np.diag(measurements.noise))).T
    points = mesh.points[Samples.of(mesh.points, mesh.vertex_areas, EVALUATED).rows]
    explained = parallel_map(
        lambda piece: np.square(measurements.cross_covariance(kernel, points[piece]) @ whitening).sum((0, 2)),
        chunks(len(points), 256),
    )
    sd = np.sqrt(np.maximum(np.einsum("pii->p", kernel.diagonal(points)) - np.concatenate(explained), 0))
    distances, nearest = KDTree(points).query(mesh.points, range(1, min(4, len(points)) + 1))
    weights = 1 / (distances**2 + 1e-12)
    observed = np.vstack([mesh.points[fit.matches.matched[fit.matcher.samples.owners]], measurements.places])
    drift = DRIFT * KDTree(observed).query(mesh.points)[0]
    return np.hypot((weights * sd[nearest]).sum(1) / weights.sum(1), drift) * fit.scale
