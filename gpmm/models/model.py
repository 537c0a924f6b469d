"""A kernel made finite: `u(x) = mean(x) + B(x) a` with `a ~ N(0, I)`, and the map `T(x) = pose(x + u(x))`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import LandmarkPairs
from gpmm.geometry.procrustes import apply_pose
from gpmm.geometry.surface import Surface
from gpmm.kernels import Kernel, Sum
from gpmm.models.bases.base import Places, SumBasis, SumOperator, as_points
from gpmm.models.bases.nested import nested_operator
from gpmm.models.export import as_spline
from gpmm.models.learning.tuning import tune
from gpmm.models.low_rank import growth
from gpmm.models.memory import MEMORY
from gpmm.models.posterior import observations
from gpmm.models.posterior.conditioning import Conditioning, log_normal, positive_part
from gpmm.models.reference import Reference, checked_field, shape_of
from gpmm.models.spectrum import Modes, principal_modes, projection
from gpmm.models.template import Template
from gpmm.models.terms import Accuracy, ModelTerm, accuracy, error_curve
from gpmm.parallel import chunks, parallel_map
from gpmm.progress import Progress, silent
from gpmm.transforms import to_itk

Seed = int | np.random.Generator


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Made by `gpmm.build`. A posterior keeps the prior's basis and coefficients, and adds landmarks and a pose.

    `places` are points (n, d), a surface, a grid or an image; by default they are the reference's `points`.
    """

    kernel: Kernel
    reference: Reference
    terms: tuple[ModelTerm, ...]
    method: str
    tolerance: float
    pairs: LandmarkPairs | None = None
    """The landmarks as they were given, each with its covariance."""
    pose: np.ndarray | None = None
    template: Template | None = None

    @property
    def domain(self) -> Grid:
        """The box over which the model is defined."""
        return self.reference.grid

    @property
    def surface(self) -> Surface | None:
        return self.reference.surface

    @property
    def points(self) -> np.ndarray:
        """The reference's vertices, or a lattice of about 20,000 points over its image."""
        return self.reference.points

    @cached_property
    def basis(self) -> SumBasis:
        return SumBasis(tuple(term.basis for term in self.terms))

    @property
    def names(self) -> tuple[str, ...]:
        """One for each term of the basis."""
        return tuple(term.name for term in self.terms)

    @property
    def rank(self) -> int:
        return self.basis.rank

    @cached_property
    def accuracy(self) -> Accuracy:
        """The share of the prior's variance that the basis misses, overall and for each term. It prints as a table."""
        return accuracy(self.terms)

    def error_curve(self) -> np.ndarray:
        """Entry m is the error with m coefficients: the first of a single Newton basis, otherwise the largest."""
        return error_curve(self.terms)

    def __repr__(self) -> str:
        landmarks = "" if self.pairs is None else f", given {len(self.pairs.fixed)} landmarks"
        return f"<Model of rank {self.rank:,}{landmarks}: {self.kernel!r}>"

    # Fields

    def prior_mean(self, places: Any = None) -> np.ndarray | None:
        """The displacements (n, d) when all coefficients are zero, or None if those are zero everywhere."""
        return self.kernel.mean(self.reference.checked_places(places))

    def displacement(self, coefficients: ArrayLike, places: Any = None) -> np.ndarray:
        """`u` for these coefficients, (n, d). The pose is not part of it."""
        coefficients, places = self._checked(coefficients), self.reference.checked_places(places)
        if isinstance(places, np.ndarray) and places is not self.reference.places and len(places) > 2**16:
            return np.vstack([self.displacement(coefficients, places[own]) for own in chunks(len(places), 2**16)])
        operator, mean = self._operator(places), self.prior_mean(places)
        fields = parallel_map(lambda own: own[0].apply(coefficients[own[1]]), zip(operator.terms, operator.slices))
        field = reduce(np.add, fields).T
        return field if mean is None else field + mean

    def instance(self, coefficients: ArrayLike, places: Any = None) -> np.ndarray:
        """Where these coefficients and the pose take the places, (n, d)."""
        places = self.reference.checked_places(places)
        moved = as_points(places) + self.displacement(coefficients, places)
        return moved if self.pose is None else apply_pose(self.pose, moved)

    def transform(self, coefficients: ArrayLike) -> sitk.Transform:
        """`T` for these coefficients as a SimpleITK transform, good to a twentieth of a voxel where it is smooth."""
        voxel = self.domain.spacing.min()
        spline = as_spline(self.basis, self._checked(coefficients), self.prior_mean, self.domain, voxel, voxel / 20)
        return to_itk(np.eye(self.domain.dimension + 1) if self.pose is None else self.pose, spline)

    def mean(self, places: Any = None) -> np.ndarray:
        """The mean displacement, (n, d), given the landmarks if there are any."""
        return self.displacement(self.mean_coefficients, places)

    def sample(self, seed: Seed = 0, places: Any = None) -> np.ndarray:
        """A random displacement field, (n, d)."""
        return self.displacement(self.draw(seed), places)

    def parts(self, coefficients: ArrayLike, places: Any = None) -> dict[str, np.ndarray]:
        """The displacements (n, d) that each term explains. With the prior mean they add up to `displacement`."""
        coefficients, places = self._checked(coefficients), self.reference.checked_places(places)
        return {
            share.name: (share.operator if places is self.reference.places else share.basis.at(places))
            .apply(coefficients[own])
            .T
            for term, own in zip(self.terms, self.basis.slices)
            for share in term.shares
        }

    def covariance(self, places: Any = None) -> np.ndarray:
        """The marginal covariance of `u` at each place, (n, d, d)."""
        places = self.reference.checked_places(places)
        operator = self._operator(places)
        prior = operator.covariance().transpose(2, 0, 1)
        return prior if self._given is None else prior - self._given.explained(places, operator)

    def variance(self, places: Any = None) -> np.ndarray:
        """The expected squared length of `u` about its mean, (n,)."""
        return np.maximum(np.einsum("pii->p", self.covariance(places)), 0)

    # Coefficients

    @property
    def mean_coefficients(self) -> np.ndarray:
        return np.zeros(self.rank) if self._given is None else self._given.mean

    def draw(self, seed: Seed = 0) -> np.ndarray:
        """Random coefficients. A number always gives the same ones; a generator gives new ones each time."""
        rng = np.random.default_rng(seed)
        prior = rng.standard_normal(self.rank)
        return prior if self._given is None else self._given.draw(prior, rng)

    def modes(self, count: int = 10, places: Any = None) -> Modes:
        """The principal components over the places: `count` of them, or fewer if no variance is left."""
        if count < 1:
            raise InputError(f"Ask for at least one mode, not {count}.")
        places = self.reference.checked_places(places)
        return principal_modes(
            self._operator(places), self._covariance_product, shape_of(places)[::-1], self.rank, count
        )

    def project(self, displacements: ArrayLike, places: Any = None, sd: float = 0.01) -> np.ndarray:
        """The prior's most probable coefficients for displacements (n, d) that are known to `sd` millimetres."""
        places = self.reference.checked_places(places)
        field = checked_field(displacements, places)
        mean = self.prior_mean(places)
        return projection(
            self._operator(places), (field if mean is None else field - mean).T, max(sd, observations.EXACT)
        )

    def log_probability(self, coefficients: ArrayLike) -> float:
        """The log density of these coefficients, given the landmarks if there are any."""
        coefficients = self._checked(coefficients)
        prior = float(log_normal(coefficients @ coefficients, 0, self.rank))
        return prior + self._given.log_likelihood(coefficients) - self._given.log_evidence if self._given else prior

    # Landmarks

    def posterior(
        self, fixed: Any, moving: Any = None, sd: Any = None, covariance: Any = None, pose: Any = "auto"
    ) -> Model:
        """The model given that `T` takes fixed points to moving ones, or given a `LandmarkPairs`.

        `sd` or `covariance` is the uncertainty of all pairs or of each. `pose` is a matrix, None, or "rigid",
        "similarity" or "affine" to fit one; "auto" keeps the model's, or fits a rigid one if the pairs determine it.
        Earlier landmarks stay.
        """
        pairs = observations.observed(fixed, moving, sd, covariance, self.domain)
        pairs = pairs if self.pairs is None else observations.joined(self.pairs, pairs)
        keep = isinstance(pose, str) and pose == "auto" and self.pose is not None
        return replace(self, pairs=pairs).with_pose(self.pose if keep else pose)

    def with_pose(self, pose: Any) -> Model:
        """The same prior and landmarks under another pose."""
        return replace(self, pose=observations.chosen_pose(pose, self.pairs, self.domain.dimension))

    def with_template(self, template: Template | None) -> Model:
        """The same model with another template, or with none."""
        if template is not None and template.image.GetDimension() != self.domain.dimension:
            raise InputError(f"The model is {self.domain.dimension}D, and its template is not.")
        return replace(self, template=template)

    @property
    def prior(self) -> Model:
        """The model without landmarks or pose."""
        return replace(self, pairs=None, pose=None)

    @cached_property
    def landmarks(self) -> LandmarkPairs | None:
        """The pairs as a fit must use them: their covariances include the variance that the basis misses there."""
        if self.pairs is None:
            return None
        missing = self.kernel.diagonal(self.pairs.fixed) - self._held.diagonal(self.pairs.fixed)
        return replace(self.pairs, covariances=positive_part(missing) + self.pairs.covariances)

    def log_marginal_likelihood(self) -> float:
        """The log density of a posterior's landmarks under its prior: higher for a kernel that suits them better."""
        if self._given is None:
            raise InputError("A marginal likelihood needs landmarks. Call posterior first.")
        return self._given.log_evidence

    def tuned_kernel(self, progress: Progress = silent) -> Kernel:
        """The kernel with the standard deviations and lengths that best explain a posterior's landmarks."""
        if self.pairs is None:
            raise InputError("Tuning needs landmarks. Call posterior first.")
        seen = observations.displacements(self.pairs, self.pose)
        return tune(self.kernel, self.pairs.fixed, seen, np.asarray(self.pairs.covariances), progress)

    # Growth

    def refine(
        self,
        tolerance: float | None = None,
        rank: int | None = None,
        memory: float = MEMORY,
        progress: Progress = silent,
    ) -> Model:
        """A more accurate model. A Newton basis keeps its functions and gains more."""
        tolerance = growth.checked_target(tolerance, rank)
        tolerance = min(tolerance, self.tolerance or 1) if self.method == "auto" else tolerance
        terms = growth.refined(self.terms, self.method, tolerance, rank, memory, progress)
        return replace(self, terms=terms, tolerance=tolerance)

    @property
    def can_grow(self) -> bool:
        """Whether some term has a Newton basis, which `grow` needs."""
        return any(term.newton for term in self.terms)

    def grow(self, places: Any, residuals: ArrayLike, count: int) -> Model:
        """The model with up to `count` more coefficients, where the residuals (n, d) are largest (Algorithm 3)."""
        points = as_points(self.reference.checked_places(places))
        return replace(self, terms=growth.grown(self.terms, points, checked_field(residuals, points), count))

    def adopt(self, earlier: Model, coefficients: ArrayLike) -> np.ndarray:
        """The coefficients of a model from which this one grew, as this one's: the displacement stays the same."""
        return growth.adopted(earlier.terms, self.terms, earlier._checked(coefficients))

    def _covariance_product(self, coefficients: np.ndarray) -> np.ndarray:
        """The covariance of the coefficients, times a vector."""
        return coefficients if self._given is None else self._given.shrink(coefficients)

    @cached_property
    def _held(self) -> Kernel:
        return Sum(tuple(term.covariance for term in self.terms))

    @cached_property
    def _given(self) -> Conditioning | None:
        pairs = self.landmarks
        if pairs is None:
            return None
        seen, mean = observations.displacements(pairs, self.pose), self.prior_mean(pairs.fixed)
        seen = seen if mean is None else seen - mean
        return Conditioning(self.basis, self._held, pairs.fixed, seen.T, np.asarray(pairs.covariances))

    def _operator(self, places: Places) -> SumOperator:
        if places is not self.reference.places:
            return SumOperator([term.basis.at(places) for term in self.terms], self.basis.slices)
        operators = [term.operator for term in self.terms]
        return (
            nested_operator(self.basis.terms, operators) if self.surface else SumOperator(operators, self.basis.slices)
        )

    def _checked(self, coefficients: ArrayLike) -> np.ndarray:
        array = np.asarray(coefficients, float)
        if array.shape != (self.rank,) or not np.isfinite(array).all():
            raise InputError(f"The model takes {self.rank:,} finite coefficients, not an array of shape {array.shape}.")
        return array
