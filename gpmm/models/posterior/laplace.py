"""A model given images: the Laplace approximation about the most probable coefficients."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import LandmarkPairs
from gpmm.geometry.procrustes import apply_pose
from gpmm.geometry.sampling import interpolate
from gpmm.io import LandmarksLike
from gpmm.mapping.chain import Chain
from gpmm.mapping.itk import compose, decompose
from gpmm.mapping.spline import Spline
from gpmm.models.bases.base import Basis, as_points
from gpmm.models.memory import MEMORY
from gpmm.models.model import Model, Seed, fields_of
from gpmm.models.posterior.observations import PoseLike, displacements, joined, observed
from gpmm.models.posterior.solver import LandmarkTerm, Observations, posterior_step
from gpmm.models.reference import PlacesLike
from gpmm.parallel import single_threaded_blas
from gpmm.progress import Progress, silent

ITERATIONS = 48
"""Of conjugate gradients, for a draw or a product with the covariance."""


@dataclass(frozen=True, eq=False)
class Laplace:
    """`a ~ N(mode, scale * inverse(I + B' W B))`, where `W` is the precision of displacements on a lattice."""

    mode: np.ndarray
    lattice: Grid
    precision: np.ndarray
    """(d, d, n)."""
    scale: float
    covariances: np.ndarray
    """Of the displacement at each point of the lattice, (d, d, n), with what the approximation leaves out added."""


class Sampler:
    """Draws from `N(0, inverse(I + B' W B))`, each as the fit to a perturbed prior and perturbed data."""

    def __init__(self, basis: Basis, lattice: Grid, precision: np.ndarray) -> None:
        self.rank = basis.rank
        self.precision = precision
        self.operator = basis.at(lattice, np.float32, approximate=True)

    @cached_property
    def _root(self) -> np.ndarray:
        blocks = self.precision.T.astype(float)
        blocks = (blocks + blocks.swapaxes(1, 2)) / 2
        floor = 1e-5 * np.einsum("pii->p", blocks) + 1e-12
        return np.linalg.cholesky(blocks + np.multiply.outer(floor, np.eye(len(self.precision)))).astype(np.float32)

    def draw(self, rng: np.random.Generator, iterations: int = ITERATIONS) -> np.ndarray:
        information = np.einsum("pij,jp->ip", self._root, rng.standard_normal(self.precision.shape[1:], np.float32))
        return posterior_step([self.observing(information)], rng.standard_normal(self.rank, np.float32), iterations)

    def observing(self, information: np.ndarray | None = None) -> Observations:
        """The lattice's observations, which ask for no change unless an information vector is given."""
        return Observations(
            self.operator, self.precision, np.zeros_like(self.precision[0]) if information is None else information
        )


@dataclass(frozen=True, eq=False, repr=False)
class ModelGivenData(Model):
    """The posterior of a fit. Its mean is the fit, and its samples are other plausible fits.

    `prior`, `refine`, `grow` and the log densities belong to the prior and the landmarks, without the other data.
    """

    @property
    def prior(self) -> Model:
        return self._without_data.prior

    def refine(
        self,
        tolerance: float | None = None,
        rank: int | None = None,
        memory: float = MEMORY,
        progress: Progress = silent,
    ) -> Model:
        return self._without_data.refine(tolerance, rank, memory, progress)

    def grow(self, places: PlacesLike | None, residuals: ArrayLike, count: int) -> Model:
        return self._without_data.grow(places, residuals, count)

    @property
    def _without_data(self) -> Model:
        return Model(**fields_of(self))


@dataclass(frozen=True, eq=False, repr=False)
class FittedModel(ModelGivenData):
    """The posterior of a registration of images."""

    laplace: Laplace = field(kw_only=True)
    bend: tuple[Spline, ...] = field(default=(), kw_only=True)
    """Where joints have bent, these carry the bones between the displacement and the pose, one after another."""

    def __repr__(self) -> str:
        return f"<Model of rank {self.rank:,}, given images: {self.kernel!r}>"

    @property
    def mean_coefficients(self) -> np.ndarray:
        return self.laplace.mode

    def instance(self, coefficients: ArrayLike, places: PlacesLike | None = None) -> np.ndarray:
        places = self.reference.checked_places(places)
        moved = Chain(self.bend).apply((as_points(places) + self.displacement(coefficients, places)).T).T
        return moved if self.pose is None else apply_pose(self.pose, moved)

    def transform(self, coefficients: ArrayLike) -> sitk.Transform:
        *displacement, pose = decompose(super().transform(coefficients))
        return compose([*displacement, *self.bend, pose])

    @single_threaded_blas()
    def draw(self, seed: Seed = 0) -> np.ndarray:
        return self.laplace.mode + self.laplace.scale**0.5 * self._sampler.draw(np.random.default_rng(seed))

    def covariance(self, places: PlacesLike | None = None) -> np.ndarray:
        lattice, d = self.laplace.lattice, self.domain.dimension
        index = lattice.to_index(as_points(self.reference.checked_places(places))).T
        entries = [interpolate(entry, index) for entry in self.laplace.covariances.reshape(d * d, *lattice.shape)]
        return np.reshape(entries, (d, d, -1)).T

    @single_threaded_blas()
    def posterior(
        self,
        fixed: LandmarksLike | LandmarkPairs,
        moving: LandmarksLike | None = None,
        sd: ArrayLike | None = None,
        covariance: ArrayLike | None = None,
        pose: PoseLike = "auto",
    ) -> Model:
        """The model given further landmarks too. It keeps its pose, and changes where the images hold it least."""
        laplace, pairs = self.laplace, observed(fixed, moving, sd, covariance, self.domain)
        noise = np.asarray(pairs.covariances)
        targets = Chain(self.bend).solve((pairs.fixed + displacements(pairs, self.pose)).T).T
        misses = targets - pairs.fixed - self.mean(pairs.fixed)
        landmark_term = LandmarkTerm(self.basis, pairs.fixed, misses.T, noise / laplace.scale)
        no_change = np.zeros(self.rank, np.float32)
        change = posterior_step([self._sampler.observing(), *landmark_term.observe(no_change)], no_change, ITERATIONS)
        precision = with_landmarks(laplace.precision, laplace.lattice, pairs.fixed, noise / laplace.scale)
        added = (precision - laplace.precision).T / laplace.scale
        covariances = np.linalg.solve(np.eye(len(misses.T)) + laplace.covariances.T @ added, laplace.covariances.T).T
        laplace = replace(laplace, mode=laplace.mode + change, precision=precision, covariances=covariances)
        return replace(self, pairs=pairs if self.pairs is None else joined(self.pairs, pairs), laplace=laplace)

    def _covariance_product(self, coefficients: np.ndarray) -> np.ndarray:
        # With no information, a step from -v solves (I + B' W B) change = v.
        return self.laplace.scale * posterior_step([self._sampler.observing()], -coefficients.astype("f4"), ITERATIONS)

    @cached_property
    def _sampler(self) -> Sampler:
        return Sampler(self.basis, self.laplace.lattice, self.laplace.precision)


def with_landmarks(precision: np.ndarray, lattice: Grid, points: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """A lattice's precision (d, d, n), with that of each landmark within it added at its nearest point."""
    inside, total = lattice.contains(points), precision.copy()
    nearest = np.ravel_multi_index(
        tuple(np.rint(lattice.to_index(points[inside])).astype(int).T), lattice.shape, "clip"
    )
    np.add.at(total.T, nearest, np.linalg.inv(covariances[inside]))
    return total
