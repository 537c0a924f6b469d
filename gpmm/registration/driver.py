"""The one loop of every fit: ask the data terms what they see, step towards the posterior, and repeat.

Image patches, segments, closest surface points, landmarks and rigid bones are all a `DataTerm`, so any of them can be
fitted together. This is Algorithm 1 of the thesis, with a Gauss-Newton step in place of its closed form.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Protocol

import numpy as np

from gpmm.models.bases.base import Basis, BasisOperator, Places, SumBasis
from gpmm.models.bases.nested import nested_operator
from gpmm.models.posterior.solver import Linearised, posterior_step


class DataTerm(Protocol):
    """A negative log likelihood of the coefficients."""

    def observe(self, coefficients: np.ndarray) -> Sequence[Linearised]:
        """The term to second order about these coefficients, in parts that separate cores can handle."""


class GaussNewton:
    """The search for the most probable coefficients under some data terms.

    Parameters
    ----------
    terms
        The data terms. Those that are None are left out.
    coefficients
        Where the search starts.
    iterations
        Of conjugate gradients, in each step.
    prior_precision
        Of all coefficients or of each. It may be changed between steps.
    momentum
        The share of each step that is added to the next.
    """

    def __init__(
        self,
        terms: Iterable[DataTerm | None],
        coefficients: np.ndarray,
        iterations: int,
        prior_precision: np.ndarray | float = 1,
        momentum: float = 0,
    ) -> None:
        self.terms = [term for term in terms if term is not None]
        self.coefficients = coefficients
        self.iterations, self.prior_precision, self.momentum = iterations, prior_precision, momentum
        self.change = np.zeros_like(coefficients)
        """Of the coefficients, in the last step."""
        self.observations: list[Sequence[Linearised]] = []
        """What each term saw before the last step."""

    def step(self) -> None:
        self.observations = [term.observe(self.coefficients) for term in self.terms]
        parts = [part for of_term in self.observations for part in of_term]
        newton = posterior_step(parts, self.coefficients, self.iterations, self.prior_precision)
        self.change = newton + self.momentum * self.change
        self.coefficients = self.coefficients + self.change

    def run(self, steps: int) -> np.ndarray:
        """The coefficients after so many steps."""
        for _ in range(steps):
            self.step()
        return self.coefficients


class ActiveTerms:
    """Those terms of a model's basis that a stage of a fit can determine. The finer ones wait."""

    def __init__(self, basis: SumBasis, takes_part: Callable[[Basis], bool]) -> None:
        chosen = [takes_part(term) for term in basis.terms]
        self.basis = SumBasis(tuple(compress(basis.terms, chosen)))
        self.numbers: list[int] = np.flatnonzero(chosen).tolist()
        """Their places among the model's terms."""
        self.columns = np.repeat(chosen, [term.rank for term in basis.terms])
        """Which of the model's coefficients are theirs."""


@dataclass(frozen=True, eq=False)
class CallableTerm:
    """A data term that is given as its `observe` function."""

    observe: Callable[[np.ndarray], Sequence[Linearised]]


def fitting_operator(basis: SumBasis, places: Places) -> BasisOperator:
    """The basis as fits evaluate it: in single precision, and with nested spline levels for the price of the finest."""
    operators = [term.at(places, np.float32, approximate=True) for term in basis.terms]
    return nested_operator(basis.terms, operators, np.float32, approximate=True)
