"""Letting the pair set how much each term of the prior varies, and where: MacKay's evidence update.

With `a ~ N(0, v)`, the marginal likelihood is highest at `v = sum(a^2) / sum(g)`, where `g` is the share of each
coefficient that the data determine (MacKay 1992, "Bayesian interpolation", section 4). Taking both sums over a
neighbourhood of knots gives a kernel that is stiff where nothing moves, and soft where organs slide.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, reduce

import numpy as np

from gpmm.geometry.sampling import smoothed
from gpmm.kernels import Sum
from gpmm.models.bases.base import Basis, SumBasis
from gpmm.models.bases.modulated import ModulatedBasis
from gpmm.models.bases.separable import SeparableBasis
from gpmm.models.bases.wrappers import TransformedBasis, WeightedBasis
from gpmm.models.low_rank.growth import structured_term
from gpmm.models.model import Model
from gpmm.models.posterior.solver import OVERLAP

RANGE = (0.02, 3.0)
"""Of a term's standard deviation, as a multiple of the prior's. One place may have three times the upper end."""
OUTLIER = 0.6
"""Where the data alone would move a coefficient this much further, and clearly so, the prior is made no stiffer than it
was given. Otherwise one small lesion could not move in a pair that is still."""
MIN_DETERMINED = 30
"""A term of which the data determine fewer coefficients keeps its amplitude."""
UNCONVERGED = 1.5
"""A fit under way has not yet reached its full energy, so that is taken this much larger."""
NEIGHBOURHOOD = 0.8
"""The standard deviation of the local sums, in knots."""
POOLING = 0.3
"""The term's overall variance counts as this many determined coefficients in each local estimate."""


class Amplitudes:
    """The prior's standard deviations, as multiples of those that it was given."""

    def __init__(self, basis: SumBasis) -> None:
        self.basis = basis
        self.of_terms = np.ones(len(basis.terms))
        self.precision = np.ones(basis.rank, np.float32)
        """Of each coefficient."""
        self._started: list[int] = []

    def start(self, terms: Sequence[int]) -> None:
        """Begin a level. Terms that join begin no softer than the finest so far, so that a still pair stays still."""
        if self._started:
            finest = max(self._started, key=lambda number: self.basis.terms[number].rank)
            for number in set(terms) - set(self._started):
                if _knots(self.basis.terms[number]):
                    self.of_terms[number] = min(self.of_terms[finest], 1)
                    self.precision[self.basis.slices[number]] = self.of_terms[number] ** -2
        self._started = list(terms)

    def update(self, coefficients: np.ndarray, information_vector: np.ndarray, hessian_diagonal: np.ndarray) -> None:
        """From the coefficients, and the data's information vector and Hessian, which are 0 for terms that wait."""
        for number in self._started:
            rows, knots = self.basis.slices[number], _knots(self.basis.terms[number])
            if not knots:
                continue
            values, hessian, precision = coefficients[rows], hessian_diagonal[rows], self.precision[rows]
            information = np.abs(information_vector[rows])  # From noise alone, its variance would be the Hessian.
            is_outlier = information > np.maximum(np.sqrt(hessian), OUTLIER * OVERLAP * hessian) + 1e-3
            determined = _determined(hessian / precision, len(knots))
            if determined.sum() >= MIN_DETERMINED:
                energy = UNCONVERGED * values**2
                variance = np.clip(energy.sum() / determined.sum(), *np.square(RANGE))
                self.of_terms[number] = np.sqrt(variance)
                sums = smoothed(np.reshape([energy, determined], (2, -1, *knots)), NEIGHBOURHOOD, len(knots))
                local = (sums[0] + POOLING * variance) / (sums[1] + POOLING)
                precision = 1 / np.clip(local, RANGE[0] ** 2, (3 * RANGE[1]) ** 2).ravel()
            self.precision[rows] = np.where(is_outlier, np.minimum(precision, 1), precision)


def rescaled(model: Model, amplitudes: np.ndarray) -> Model:
    """The model with each term's standard deviation multiplied. Its coefficients are divided by the same factors."""
    if (amplitudes == 1).all():
        return model
    terms = []
    for term, amplitude in zip(model.terms, amplitudes.tolist()):
        scaled = None
        if amplitude != 1:
            scaled = structured_term(term.name, amplitude**2 * term.kernel, model.reference, model.tolerance, np.inf)
        terms.append(scaled or term)
    return replace(model, kernel=Sum(tuple(term.kernel for term in terms)), terms=tuple(terms))


def _knots(term: Basis) -> tuple[int, ...]:
    """The shape of a term's lattice of functions, or () if they lie on none."""
    while isinstance(term, WeightedBasis | TransformedBasis | ModulatedBasis):
        term = term.inner
    return term.frame.shape if isinstance(term, SeparableBasis) and term.frame.count > 1 else ()


def _determined(ratios: np.ndarray, dimension: int) -> np.ndarray:
    """`g` from the ratio of each coefficient's data precision to its prior precision."""
    return np.interp(np.log(ratios + 1e-9), *_determined_curve(dimension)).astype(np.float32)


@cache
def _determined_curve(dimension: int) -> tuple[np.ndarray, np.ndarray]:
    """Neighbouring splines overlap, so `g` is the mean of `r s / (1 + r s)` over the spectrum `s` of their Gram matrix.

    Along one axis its rows are 1, 120, 1191, 2416, 1191, 120, 1, which are the samples of the B-spline of degree 7.
    """
    frequencies = (np.arange(8) + 0.5) * np.pi / 8
    along_axis = 1 + 2 * np.cos(np.outer(frequencies, [1, 2, 3])) @ [1191, 120, 1] / 2416
    spectrum = reduce(np.multiply.outer, [along_axis] * dimension, np.ones(1)).ravel()
    log_ratios = np.linspace(-12, 12, 97)
    return log_ratios, (1 - 1 / (1 + np.outer(np.exp(log_ratios), spectrum))).mean(1)
