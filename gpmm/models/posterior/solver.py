"""One Gauss-Newton step towards the most probable coefficients, given what the data say at the current fit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Protocol

import numpy as np

from gpmm.models.bases.base import Basis, BasisOperator, SumBasis
from gpmm.models.bases.features import dense
from gpmm.models.model import Model
from gpmm.models.posterior.conditioning import DENSE_POINTS, LinearMap, conjugate_gradients, with_noise
from gpmm.models.posterior.observations import displacements
from gpmm.parallel import parallel_map

OVERLAP = 4
"""Neighbouring basis functions overlap, so the data hold each one this much harder than the diagonal says."""


class Linearised(Protocol):
    """A data term to second order about the current coefficients."""

    def linearised(self) -> tuple[np.ndarray, np.ndarray]:
        """Its information vector, which is minus its gradient, and the diagonal of its Hessian."""

    def hessian_product(self, direction: np.ndarray) -> np.ndarray:
        """Its Hessian times a change of coefficients."""


@dataclass(frozen=True, eq=False)
class Constraints:
    """k observations of the form `sum over m of slopes[:, m, k] . change[:, places[m, k]] = wanted[k]`, with sd 1."""

    places: np.ndarray
    slopes: np.ndarray
    wanted: np.ndarray

    def seen(self, change: np.ndarray) -> np.ndarray:
        return np.einsum("imk,imk->k", self.slopes, change.take(self.places, axis=1))

    def spread(self, amounts: np.ndarray, into: np.ndarray) -> np.ndarray:
        """Add the amounts (d, m, k) to their places in a field (d, n)."""
        for row, own in zip(into, amounts):
            np.add.at(row, self.places.ravel(), own.ravel())
        return into


@dataclass(frozen=True, eq=False)
class Observations:
    """What the data say at the places of an operator."""

    operator: BasisOperator
    precision: np.ndarray
    """(d, d, n); zero where nothing is known."""
    information: np.ndarray
    """(d, n): the precision times the change of displacement that the data ask for."""
    constraints: Constraints | None = None

    def linearised(self) -> tuple[np.ndarray, np.ndarray]:
        """`B' information` and the diagonal of `B' W B`."""
        information, precision, constraints = self.information, self.precision, self.constraints
        if constraints is not None:
            information, precision = (
                constraints.spread(constraints.slopes * constraints.wanted, information.copy()),
                precision.copy(),
            )
            constraints.spread(constraints.slopes**2 / OVERLAP, np.einsum("iip->ip", precision))
        return self.operator.adjoint(information), self.operator.hessian_diagonal(precision)

    def hessian_product(self, direction: np.ndarray) -> np.ndarray:
        """`B' W B` times a change of coefficients."""
        change = self.operator.apply(direction)
        force = np.einsum("ijp,jp->ip", self.precision, change)
        if self.constraints is not None:
            self.constraints.spread(self.constraints.slopes * self.constraints.seen(change), force)
        return self.operator.adjoint(force)


class LandmarkTerm:
    """Landmarks, which take part in every step. A few plain steps would not honour a tight one, so their own small
    system is solved exactly inside the preconditioner."""

    def __init__(self, basis: Basis, points: np.ndarray, seen: np.ndarray, noise: np.ndarray) -> None:
        """The basis should give the displacements `seen` (d, n) at the points, up to the covariances (n, d, d)."""
        self.operator, self.seen, self.noise = basis.at(points), seen, noise
        self.precision = np.linalg.inv(noise).transpose(1, 2, 0)
        self._preconditioner: LinearMap | None = None
        self._diagonal = np.ones(1)

    @classmethod
    def of(cls, model: Model, basis: SumBasis) -> LandmarkTerm | None:
        """A model's landmarks, for some of its terms. The variance of the other terms adds to their noise."""
        pairs = model.landmarks
        if pairs is None:
            return None
        seen, mean = displacements(pairs, model.pose), model.prior_mean(pairs.fixed)
        waiting = [term.at(pairs.fixed).covariance().T for term in model.basis.terms if term not in basis.terms]
        noise = sum(waiting, np.asarray(pairs.covariances))
        return cls(basis, pairs.fixed, (seen if mean is None else seen - mean).T, noise)

    def force(self, displacements: np.ndarray) -> np.ndarray:
        return self.operator.adjoint(np.einsum("ijp,jp->ip", self.precision, displacements))

    def preconditioner(self, diagonal: np.ndarray) -> LinearMap:
        """It is costly and changes little from step to step, so it is kept until the diagonal has changed twofold."""
        if self._preconditioner is None or np.abs(np.log2(diagonal / self._diagonal)).mean() > 1:
            self._preconditioner, self._diagonal = self._inverse(diagonal), diagonal
        return self._preconditioner

    def _inverse(self, diagonal: np.ndarray) -> LinearMap:
        """The inverse of the diagonal plus these landmarks' information, by Woodbury's identity."""
        if len(self.noise) > DENSE_POINTS:
            scale = 1 / (diagonal + OVERLAP * self.operator.hessian_diagonal(self.precision))
            return lambda residual: scale * residual
        scale, matrix = 1 / diagonal.astype(float), self.operator.matrix()
        inverse = np.linalg.inv(with_noise(np.ascontiguousarray(dense((matrix * scale) @ matrix.T)), self.noise))
        return lambda residual: scale * (residual - matrix.T @ (inverse @ (matrix @ (scale * residual))))


def posterior_step(
    observations: Sequence[Linearised],
    coefficients: np.ndarray,
    iterations: int,
    landmark_term: LandmarkTerm | None = None,
    prior_precision: np.ndarray | int = 1,
) -> np.ndarray:
    """The change of coefficients after some conjugate-gradient iterations. Observations are handled in parallel.

    It solves `(P + B' W B) change = B' information - P coefficients`, where `P` is the diagonal `prior_precision`.
    """
    dtype = coefficients.dtype
    informations, diagonals = zip(*parallel_map(lambda part: part.linearised(), observations))
    target = reduce(np.add, informations) - prior_precision * coefficients
    diagonal = prior_precision + OVERLAP * reduce(np.add, diagonals)
    if landmark_term is not None:
        target = target + landmark_term.force(
            landmark_term.seen - landmark_term.operator.apply(coefficients.astype(float))
        )
    preconditioner = (
        partial(np.multiply, 1 / diagonal) if landmark_term is None else landmark_term.preconditioner(diagonal)
    )

    def system(direction: np.ndarray) -> np.ndarray:
        narrow = direction.astype(dtype, copy=False)
        total, *others = parallel_map(lambda part: part.hessian_product(narrow), observations)
        for other in (*others, prior_precision * narrow):
            total += other
        return total if landmark_term is None else total + landmark_term.force(landmark_term.operator.apply(direction))

    return conjugate_gradients(system, target, preconditioner, 1e-12, iterations)[0].astype(dtype, copy=False)
