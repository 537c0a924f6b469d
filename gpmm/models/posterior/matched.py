"""A model given a surface: the Laplace approximation about a fit, whose data lie at scattered points."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from gpmm.geometry.landmarks import LandmarkPairs
from gpmm.io import LandmarksLike
from gpmm.models.model import Model, Seed
from gpmm.models.posterior.conditioning import Conditioning
from gpmm.models.posterior.laplace import ModelGivenData
from gpmm.models.posterior.observations import PoseLike, displacements, joined, observed
from gpmm.models.reference import PlacesLike


@dataclass(frozen=True, eq=False)
class PointLaplace:
    """`a ~ N(mode, inverse(I + B' inverse(noise) B))`, where `B` is the basis at some points (m, d)."""

    mode: np.ndarray
    points: np.ndarray
    noise: np.ndarray
    """(m, d, d), in square millimetres."""


@dataclass(frozen=True, eq=False, repr=False)
class MatchedModel(ModelGivenData):
    """The posterior of a surface fit. The distance from the mode is the prior, given that it is 0 at the matches."""

    matches: PointLaplace = field(kw_only=True)

    def __repr__(self) -> str:
        return f"<Model of rank {self.rank:,}, given a surface: {self.kernel!r}>"

    @property
    def mean_coefficients(self) -> np.ndarray:
        return self.matches.mode

    def draw(self, seed: Seed = 0) -> np.ndarray:
        rng = np.random.default_rng(seed)
        return self.matches.mode + self._about_mode.draw(rng.standard_normal(self.rank), rng)

    def covariance(self, places: PlacesLike | None = None) -> np.ndarray:
        places = self.reference.checked_places(places)
        return self.prior.covariance(places) - self._about_mode.covariance_reduction(places, self._operator(places))

    def posterior(
        self,
        fixed: LandmarksLike | LandmarkPairs,
        moving: LandmarksLike | None = None,
        sd: ArrayLike | None = None,
        covariance: ArrayLike | None = None,
        pose: PoseLike = "auto",
    ) -> Model:
        """The model given further landmarks too. It keeps its pose, and changes where the surface holds it least."""
        matches, pairs = self.matches, observed(fixed, moving, sd, covariance, self.domain)
        points = np.vstack([matches.points, pairs.fixed])
        noise = np.vstack([matches.noise, np.asarray(pairs.covariances)])
        misses = np.vstack([np.zeros_like(matches.points), displacements(pairs, self.pose) - self.mean(pairs.fixed)])
        change = Conditioning(self.basis, self._basis_covariance, points, misses.T, noise).mean
        pairs = pairs if self.pairs is None else joined(self.pairs, pairs)
        return replace(self, pairs=pairs, matches=PointLaplace(matches.mode + change, points, noise))

    def _covariance_product(self, coefficients: np.ndarray) -> np.ndarray:
        return self._about_mode.covariance_product(coefficients)

    @cached_property
    def _about_mode(self) -> Conditioning:
        points = self.matches.points
        return Conditioning(self.basis, self._basis_covariance, points, np.zeros_like(points.T), self.matches.noise)
