"""One Gauss-Newton step towards the most probable coefficients, given what the data say at the current fit.

With the prior `a ~ N(0, inverse(P))`, and data that ask for changes `r` of the displacement `B a` with precisions `W`,
the step solves `(P + B' W B) change = B' W r - P a`. `W r` is the information vector, and `B' W B` the Hessian.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from gpmm.models.bases.base import Basis, BasisOperator, SumBasis
from gpmm.models.bases.features import dense
from gpmm.models.model import Model
from gpmm.models.posterior.conditioning import DENSE_POINTS, LinearMap, conjugate_gradients, with_noise
from gpmm.models.posterior.observations import displacements
from gpmm.parallel import parallel_map

OVERLAP = 4
"""Neighbouring basis functions overlap, so the data hold each one this much harder than the diagonal says."""


class Linearised(ABC):
    """A data term to second order about the current coefficients."""

    @abstractmethod
    def information_and_diagonal(self) -> tuple[np.ndarray, np.ndarray]:
        """Its information vector, which is minus its gradient, and the diagonal of its Hessian."""

    @abstractmethod
    def hessian_product(self, change: np.ndarray) -> np.ndarray:
        """Its Hessian times a change of coefficients."""

    def preconditioner(self, diagonal: np.ndarray) -> LinearMap | None:
        """The inverse of a diagonal plus its Hessian, if its own diagonal would be a poor guide; otherwise None."""
        return None


@dataclass(frozen=True, eq=False)
class Constraints:
    """k observations with sd 1, each of a change of the displacement at m places.

    Observation k is `sum over m of slopes[:, m, k] . change[:, places[m, k]] = residuals[k]`.
    """

    places: np.ndarray
    slopes: np.ndarray
    residuals: np.ndarray

    def apply(self, change: np.ndarray) -> np.ndarray:
        """The left sides (k,) for a change (d, n)."""
        return np.einsum("imk,imk->k", self.slopes, change.take(self.places, axis=1))

    def scatter(self, amounts: np.ndarray, field: np.ndarray) -> None:
        """Add the amounts (d, m, k) to their places in a field (d, n)."""
        for component, along_axis in zip(field, amounts):
            np.add.at(component, self.places.ravel(), along_axis.ravel())


@dataclass(frozen=True, eq=False)
class Observations(Linearised):
    """What the data say at the places of a basis operator."""

    operator: BasisOperator
    precision: np.ndarray
    """(d, d, n); zero where nothing is known."""
    information: np.ndarray
    """(d, n): the precision times the change of displacement that the data ask for."""
    constraints: Constraints | None = None

    def information_and_diagonal(self) -> tuple[np.ndarray, np.ndarray]:
        information, precision, constraints = self.information, self.precision, self.constraints
        if constraints is not None:
            information, precision = information.copy(), precision.copy()
            constraints.scatter(constraints.slopes * constraints.residuals, information)
            constraints.scatter(constraints.slopes**2 / OVERLAP, np.einsum("iip->ip", precision))
        return self.operator.adjoint(information), self.operator.hessian_diagonal(precision)

    def hessian_product(self, change: np.ndarray) -> np.ndarray:
        field = self.operator.apply(change.astype(self.precision.dtype, copy=False))
        weighted = np.einsum("ijp,jp->ip", self.precision, field)
        if self.constraints is not None:
            self.constraints.scatter(self.constraints.slopes * self.constraints.apply(field), weighted)
        return self.operator.adjoint(weighted)


class LandmarkTerm:
    """Landmarks as a data term.

    A few plain iterations would not honour a tight landmark, so their small system is solved in the preconditioner.
    """

    def __init__(self, basis: Basis, points: np.ndarray, targets: np.ndarray, noise: np.ndarray) -> None:
        """The basis should give the displacements `targets` (d, n) at the points, up to the covariances (n, d, d)."""
        self.operator, self.targets, self.noise = basis.at(points), targets, noise
        self.precision = np.linalg.inv(noise).transpose(1, 2, 0)
        self._preconditioner: LinearMap | None = None
        self._diagonal = np.ones(1)

    @classmethod
    def of(cls, model: Model, basis: SumBasis) -> LandmarkTerm | None:
        """A model's landmarks, for some of its terms. The variance of the other terms adds to their noise."""
        pairs = model.landmarks
        if pairs is None:
            return None
        targets, mean = displacements(pairs, model.pose), model.prior_mean(pairs.fixed)
        if mean is not None:
            targets = targets - mean
        noise = np.asarray(pairs.covariances)
        for term in model.basis.terms:
            if term not in basis.terms:
                noise = noise + term.at(pairs.fixed).covariance().T
        return cls(basis, pairs.fixed, targets.T, noise)

    def observe(self, coefficients: np.ndarray) -> list[Linearised]:
        return [_LandmarkResiduals(self, self.targets - self.operator.apply(coefficients.astype(float)))]

    def weighted_adjoint(self, displacements: np.ndarray) -> np.ndarray:
        """`B' W` times displacements (d, n) at the landmarks."""
        return self.operator.adjoint(np.einsum("ijp,jp->ip", self.precision, displacements))

    def preconditioner(self, diagonal: np.ndarray) -> LinearMap:
        """It is costly and changes little from step to step, so it is kept until the diagonal has changed twofold."""
        if self._preconditioner is None or np.abs(np.log2(diagonal / self._diagonal)).mean() > 1:
            self._preconditioner, self._diagonal = self._inverse(diagonal), diagonal
        return self._preconditioner

    def _inverse(self, diagonal: np.ndarray) -> LinearMap:
        """Of `D + B' W B`, by Woodbury's identity: `S - S B' inverse(inverse(W) + B S B') B S`, with `S = 1 / D`."""
        if len(self.noise) > DENSE_POINTS:
            return partial(np.multiply, 1 / (diagonal + OVERLAP * self.operator.hessian_diagonal(self.precision)))
        scale, matrix = 1 / diagonal.astype(float), self.operator.matrix()
        inverse = np.linalg.inv(with_noise(np.ascontiguousarray(dense((matrix * scale) @ matrix.T)), self.noise))
        return lambda residual: scale * (residual - matrix.T @ (inverse @ (matrix @ (scale * residual))))


@dataclass(frozen=True, eq=False)
class _LandmarkResiduals(Linearised):
    term: LandmarkTerm
    residuals: np.ndarray

    def information_and_diagonal(self) -> tuple[np.ndarray, np.ndarray]:
        return self.term.weighted_adjoint(self.residuals), np.zeros(1, np.float32)  # The preconditioner has it all.

    def hessian_product(self, change: np.ndarray) -> np.ndarray:
        return self.term.weighted_adjoint(self.term.operator.apply(change))

    def preconditioner(self, diagonal: np.ndarray) -> LinearMap:
        return self.term.preconditioner(diagonal)


def posterior_step(
    observations: Sequence[Linearised],
    coefficients: np.ndarray,
    iterations: int,
    prior_precision: np.ndarray | float = 1,
) -> np.ndarray:
    """The change of coefficients after some conjugate-gradient iterations, for the diagonal `prior_precision`.

    The observations are handled in parallel.
    """
    informations, diagonals = zip(*parallel_map(lambda part: part.information_and_diagonal(), observations))
    right_side = reduce(np.add, informations) - prior_precision * coefficients
    diagonal = prior_precision + OVERLAP * reduce(np.add, diagonals)
    preconditioner: LinearMap = partial(np.multiply, 1 / diagonal)
    for part in observations:
        preconditioner = part.preconditioner(diagonal) or preconditioner

    def system(change: np.ndarray) -> np.ndarray:
        products = parallel_map(lambda part: part.hessian_product(change), observations)
        return reduce(np.add, [*products, prior_precision * change])

    change, _ = conjugate_gradients(system, right_side, preconditioner, 1e-12, iterations)
    return change.astype(coefficients.dtype, copy=False)
