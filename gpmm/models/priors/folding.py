"""Standard deviations at which a prior's samples hardly ever fold.

`x + u(x)` folds where the gradient of `u` has a real eigenvalue below -1. For independent terms, the entries of that
gradient are normal, with a variance `s^2` that is the sum of the terms'. Rice's formula for the high peaks of a smooth
Gaussian field (Adler and Taylor 2007, "Random Fields and Geometry", chapter 11), applied over places and directions,
gives the expected number of folds in a box of `N` knot cells as

    C N z^(2d - 2) exp(-z^2 / 2),  with z = 1 / s.

So a larger reference, or finer detail, allows a little less strain. `C` was measured on simulated splines;
Gaussian kernels fold about half as often as this says.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpmm.geometry.grid import Grid
from gpmm.kernels.bspline import SPLINE_VARIANCE
from gpmm.models.priors.anatomy import Anatomy
from gpmm.models.priors.terms import BONES, Term, split_levels

MAX_FOLDS = 0.003
"""The expected number of folds in one sample."""
EDGE_STRAIN = 0.1
"""The standard deviation of the strain that a term may add where its region ends. Few coefficients act there, so it
needs less of a margin than the levels do."""

_RICE_CONSTANT = {2: 0.27, 3: 0.09}
_SPLINE_SLOPE = (2 / 3 / SPLINE_VARIANCE) ** 0.5
"""The root-mean-square slope of a level with unit sd and spacing, since a spline's squared slope integrates to 2/3."""


def without_folds(terms: Sequence[Term], anatomy: Anatomy) -> list[Term]:
    """A preset's terms, with the sd of the steepest lowered until its samples fold no more than `MAX_FOLDS` times.

    Wide terms make little strain, so they keep their sd. Terms that need no change are returned as they are.
    """
    levels = [_limited_at_edge(term, anatomy) for term in split_levels(terms)]
    smooth = {number: term for number, term in enumerate(levels) if term.kind in ("bspline", "gaussian")}
    spacings = np.array([_knot_spacing(term) for term in smooth.values()])
    strains = _SPLINE_SLOPE * np.array([_largest_sd(term) for term in smooth.values()]) / spacings
    affine_variance = sum(term.arguments["strain"] ** 2 for term in levels if term.kind == "affine")
    ceiling = strains.max()
    while expected_folds(np.minimum(strains, ceiling), spacings, affine_variance, anatomy.reference.grid) > MAX_FOLDS:
        ceiling *= 0.99
    if ceiling == strains.max() and all(term.region is None for term in levels):
        return list(terms)
    for (number, term), strain in zip(smooth.items(), strains):
        levels[number] = replace(term, sd=term.arguments["sd"] * float(min(ceiling / strain, 1)))
    return levels


def expected_folds(strains: np.ndarray, spacings: np.ndarray, affine_variance: float, box: Grid) -> float:
    """The module's formula, for levels with these standard deviations of strain and knot spacings."""
    d, variance = box.dimension, float((strains**2).sum() + affine_variance)
    cell = np.sqrt(variance / ((strains / spacings) ** 2).sum())  # Rice: the sum's curvature, over its variance.
    cells = np.prod(box.extent / cell + 1)
    z = max(variance**-0.5, 2)  # Below its peak the formula no longer holds.
    return float(_RICE_CONSTANT[d] * cells * z ** (2 * d - 2) * np.exp(-(z**2) / 2))


def _knot_spacing(term: Term) -> float:
    """A Gaussian's slope is `sqrt(2) sd / sigma`, which is that of a level whose knots are 0.83 sigma apart."""
    if term.kind == "gaussian":
        return term.arguments["sigma"] * _SPLINE_SLOPE / 2**0.5
    return term.arguments["spacing"]


def _largest_sd(term: Term) -> float:
    """Along the direction, and at the place, where it is largest: on a plane of symmetry, both sides add up."""
    lengthwise = 1 if term.axis is None else np.max(term.factor)
    mirrored = 1 if term.plane is None else (1 + term.share) ** 0.5
    return float(term.arguments["sd"] * lengthwise * mirrored)


def _limited_at_edge(term: Term, anatomy: Anatomy) -> Term:
    if term.kind == BONES:
        return replace(term, options={"edge_strain": EDGE_STRAIN} | term.options)
    if not term.in_lungs or anatomy.lungs is None:
        return term
    return replace(term, sd=min(term.arguments["sd"], EDGE_STRAIN / anatomy.lungs.steepest_slope))
