"""Learning from a few example deformations how much each place varies, at each scale and in which direction.

The examples `y`, on a lattice and without their mean, are taken to be Gaussian with the covariance `K + w S`. `S` is
their sample covariance, which holds the modes, and `K = sum over levels of B C B' + noise`, where `B` holds a level's
B-splines and `C` a d x d covariance for each of its knots (the thesis's sections 7.1.1 and 7.2).

`C` and `w` maximise the marginal likelihood of each example given the others; the coefficients are integrated out.
Its gradient for one knot is `(g g' - H) / 2`, with `g = B' inverse(K) y` and `H = B' inverse(K) B`. It vanishes at the
fixed point of MacKay's update (MacKay 1992, "Bayesian interpolation", section 4), `variance = c^2 / gamma`, where
`c = C g` is the posterior mean of the coefficient and `gamma = C H` the share of it that the data determine. A few
examples say little about one knot, so both sides are summed over its neighbours: fewer, the more examples there are.

`H` is the expectation of `g g'`, so it is estimated from fields drawn from `K`. They go through the same few steps of
conjugate gradients as the examples, and what those leave unsolved cancels.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from gpmm.geometry.bsplines import bspline_matrix
from gpmm.geometry.grid import Grid
from gpmm.geometry.rotations import matrix_power
from gpmm.geometry.sampling import along_axes, smoothed
from gpmm.kernels import BSpline, Kernel, PrincipalComponents, Sum, VaryingBSpline
from gpmm.kernels.bspline import SPLINE_VARIANCE
from gpmm.models.learning.components import leading
from gpmm.models.posterior.conditioning import conjugate_gradients
from gpmm.models.priors.default import default_prior
from gpmm.progress import Progress, silent

UPDATES = 8
SOLVER_STEPS = 8
MAX_FIELDS = 48
"""Of more examples, this many random combinations are used, which bounds the time and the memory."""
MIN_DRAWS = 8
NEIGHBOURS = 150
"""A knot's sums take in this many knots, times the number of examples to the power -2/3."""
POOLING = 6.0
"""In a knot's estimate, the level's overall covariance counts as this many determined coefficients."""
NOISE = 0.02
"""What no level explains: this share of the examples' root mean square displacement."""
MODE_WEIGHTS = np.geomspace(1e-4, 1, 25)
"""The candidates for `w`."""
UNSEEN_SHARE = 0.3


@dataclass(frozen=True, eq=False)
class LearnedAmplitudes:
    """The covariance of a new example is that of the levels, plus `mode_weight` times the sample covariance."""

    levels: tuple[VaryingBSpline, ...]
    mode_weight: float


def learned_prior(
    components: PrincipalComponents, box: Grid, max_modes: int | None = None, progress: Progress = silent
) -> Kernel:
    """The prior for registering an image's box: the mean and modes, and the default prior with learned levels.

    The examples are registrations, and those are smooth wherever the images did not show the truth. A level that kept
    to them would be too stiff there, so each also has `UNSEEN_SHARE` of the default's variance.
    """
    assert isinstance(components.places, Grid)
    default = default_prior(box, float(components.places.spacing[0])).terms()
    plain_levels = [term for term in default if isinstance(term, BSpline)]
    learned = learn_amplitudes(components, [level.spacing for level in plain_levels], progress)
    levels = []
    for level, plain in zip(learned.levels, plain_levels):
        unseen = UNSEEN_SHARE * plain.sd**2 * np.eye(box.dimension)
        levels.append(_normalised(level.spacing, level.grid, level.sd**2 * level.covariances + unseen))
    others = [term for term in default if not isinstance(term, BSpline)]
    return Sum((learned.mode_weight * leading(components, max_modes), *levels, *others))


def learn_amplitudes(
    components: PrincipalComponents, spacings: Sequence[float], progress: Progress = silent
) -> LearnedAmplitudes:
    """One varying level for each knot spacing, in millimetres, from all principal components of fields on a lattice."""
    lattice = components.places
    assert isinstance(lattice, Grid)
    rng = np.random.default_rng(0)
    examples = _independent_fields(components.displacements[1:], lattice, rng)
    count = len(examples)
    unit = float(np.sqrt(np.mean(np.square(examples), dtype=float)))
    examples /= unit
    # They start as a Brownian field would have them, with variances in proportion to the spacings.
    levels = [_LevelEstimate.of(lattice, spacing, spacing / sum(spacings)) for spacing in spacings]
    neighbourhood = (NEIGHBOURS * count ** (-2 / 3)) ** (1 / lattice.dimension) / (2 * np.sqrt(np.pi))
    for update in range(UPDATES):
        progress(update / UPDATES, "Learning the kernel")
        draws = _drawn(levels, max(count, MIN_DRAWS), examples.shape[1:], rng)
        solved_examples, solved_draws = np.split(_solved(levels, np.concatenate([examples, draws])), [count])
        mode_weight, to_residuals = _leave_one_out(examples.reshape(count, -1) @ solved_examples.reshape(count, -1).T)
        solved_examples = np.tensordot(to_residuals.astype(np.float32), solved_examples, 1)
        levels = [level.updated(solved_examples, solved_draws, neighbourhood) for level in levels]
    # A new example also differs from the sample's mean by that mean's own error.
    variance = unit**2 * (1 + 1 / (components.count or count + 1))
    kernels = [_normalised(spacing, each.knots, variance * each.covariances) for spacing, each in zip(spacings, levels)]
    return LearnedAmplitudes(tuple(kernels), mode_weight)


@dataclass(frozen=True, eq=False)
class _LevelEstimate:
    """One level of B-splines on the examples' lattice. Fields are (count, d, *lattice.shape)."""

    knots: Grid
    splines: list[np.ndarray]
    """For each axis, (lattice points, knots); scaled so that coefficients of variance 1 give a field of variance 1."""
    covariances: np.ndarray
    """(*knots.shape, d, d)."""

    @classmethod
    def of(cls, lattice: Grid, spacing: float, variance: float) -> _LevelEstimate:
        knots, d = BSpline(spacing, 1, lattice.origin, lattice.direction).knots(lattice.corners()), lattice.dimension
        axes = zip(lattice.axes_in(knots) or (), knots.shape)
        splines = [(bspline_matrix(index, count) / SPLINE_VARIANCE**0.5).astype(np.float32) for index, count in axes]
        return cls(knots, splines, np.tile(variance * np.eye(d), (*knots.shape, 1, 1)))

    def fields(self, coefficients: np.ndarray) -> np.ndarray:
        """`B c`."""
        return along_axes(coefficients, self.splines)

    def adjoint(self, fields: np.ndarray) -> np.ndarray:
        """`B' y`."""
        return along_axes(fields, [matrix.T for matrix in self.splines])

    def updated(self, solved_examples: np.ndarray, solved_draws: np.ndarray, neighbourhood: float) -> _LevelEstimate:
        """MacKay's update, from `inverse(K) y` of the examples and of fields drawn from `K`.

        `neighbourhood` is the standard deviation of the local sums, in knots.
        """
        d, count = self.knots.dimension, len(solved_examples)
        roots = matrix_power(self.covariances, 0.5)
        energy = _outer_sum(_multiplied(self.covariances, self.adjoint(solved_examples)))
        determined = _outer_sum(_multiplied(roots, self.adjoint(solved_draws))) * count / len(solved_draws)
        total_energy, total_determined = (sums.reshape(d, d, -1).sum(-1, float) for sums in (energy, determined))
        isotropic = np.eye(d) * max(np.trace(total_energy) / np.trace(total_determined), (NOISE / 100) ** 2)
        overall = _pooled_quotient(total_energy, total_determined, isotropic)
        # The sum over a neighbourhood is its mean times the effective number of knots in it.
        size = np.minimum(2 * np.sqrt(np.pi) * neighbourhood, self.knots.shape).prod()
        energy, determined = (_matrices_last(size * smoothed(sums, neighbourhood, d)) for sums in (energy, determined))
        return replace(self, covariances=_pooled_quotient(energy, determined, overall))


def _normalised(spacing: float, knots: Grid, covariances: np.ndarray) -> VaryingBSpline:
    """The level with these covariances in square millimetres. Its `sd` is their root mean square."""
    variance = float(np.einsum("...ii", covariances).mean()) / knots.dimension
    return VaryingBSpline(spacing, variance**0.5, knots, covariances / variance)


def _independent_fields(modes: np.ndarray, lattice: Grid, rng: np.random.Generator) -> np.ndarray:
    """Fields (count, d, *lattice.shape) that stand for the examples: with mean zero and the same covariance.

    A rotation among independent Gaussian examples gives such examples again, so a random rotation of the modes will
    do. Thus a model can be updated without its earlier examples.
    """
    rotation = np.linalg.qr(rng.standard_normal((len(modes), min(len(modes), MAX_FIELDS))))[0].T
    fields = np.tensordot((rotation * len(modes) ** 0.5).astype(np.float32), modes, 1).astype(np.float32, copy=False)
    return np.ascontiguousarray(fields.swapaxes(1, 2)).reshape(len(fields), -1, *lattice.shape)


def _drawn(
    levels: Sequence[_LevelEstimate], count: int, shape: tuple[int, ...], rng: np.random.Generator
) -> np.ndarray:
    """Fields drawn from `K`."""
    fields = NOISE * rng.standard_normal((count, *shape), np.float32)
    for level in levels:
        white = rng.standard_normal((count, shape[0], *level.knots.shape), np.float32)
        fields += level.fields(_multiplied(np.linalg.cholesky(level.covariances), white))
    return fields


def _solved(levels: Sequence[_LevelEstimate], fields: np.ndarray) -> np.ndarray:
    """`inverse(K) y`, roughly, by the same linear map for all fields.

    The preconditioner is `K` with each level's mean variances, which the cosine transform makes nearly diagonal.
    """
    from scipy.fft import dct

    d, shape = fields.shape[1], fields.shape[2:]
    cosines = [dct(np.eye(length, dtype=np.float32), axis=0, norm="ortho") for length in shape]
    spectrum = np.full((d, *shape), NOISE**2, np.float32)
    for level in levels:
        powers = [np.square(cosine @ splines).sum(1) for cosine, splines in zip(cosines, level.splines)]
        variances = level.covariances.reshape(-1, d, d).mean(0).diagonal()
        spectrum += reduce(np.multiply.outer, powers, variances)
    covariances = [_matrices_first(level.covariances) for level in levels]

    def covariance_product(direction: np.ndarray) -> np.ndarray:
        total = np.float32(NOISE**2) * direction
        for level, matrices in zip(levels, covariances):
            total += level.fields(np.einsum("ij...,nj...->ni...", matrices, level.adjoint(direction)))
        return total

    def preconditioner(residual: np.ndarray) -> np.ndarray:
        return along_axes(along_axes(residual, cosines) / spectrum, [cosine.T for cosine in cosines])

    return conjugate_gradients(covariance_product, fields, preconditioner, 0.01, SOLVER_STEPS)[0]


def _leave_one_out(gram: np.ndarray) -> tuple[float, np.ndarray]:
    """The best `w`, and the matrix that takes the examples to what the modes of the others leave of each.

    `gram` is `Y' inverse(K) Y` for n examples. With `r = (n - 1) / w` and `P = inverse(gram + r I)`, Woodbury's
    identity gives minus twice the log density of example i, under `K + Y Y' / r` of the others and up to a constant:
    `1 / P[i, i] - r + log(P[i, i] det(gram + r I) / r^(n - 1))`. Its residual is `Y P[:, i] / P[i, i]`.
    """
    count = len(gram)
    if count == 1:
        return float(MODE_WEIGHTS[0]), np.eye(1)
    values, vectors = np.linalg.eigh((gram + gram.T).astype(float) / 2)
    ridges = (count - 1) / MODE_WEIGHTS
    shifted = np.maximum(values, 0) + ridges[:, None]
    diagonals = (1 / shifted) @ np.square(vectors).T
    log_determinants = np.log(shifted).sum(1) - (count - 1) * np.log(ridges)
    best = int(np.argmin((1 / diagonals + np.log(diagonals)).mean(1) - ridges + log_determinants))
    precision = (vectors / shifted[best]) @ vectors.T
    return float(MODE_WEIGHTS[best]), precision / precision.diagonal()[:, None]


def _pooled_quotient(energy: np.ndarray, determined: np.ndarray, pooled: np.ndarray) -> np.ndarray:
    """`energy / determined` for symmetric matrices (..., d, d), drawn towards `pooled` where little is determined."""
    scale = matrix_power(determined + POOLING * np.eye(len(pooled)), -0.5)
    quotient = scale @ (energy + POOLING * pooled) @ scale
    return (quotient + quotient.swapaxes(-1, -2)) / 2


def _multiplied(matrices: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Each knot's matrix (*shape, d, d) times its coefficients (count, d, *shape)."""
    return np.einsum("ij...,nj...->ni...", _matrices_first(matrices), coefficients)


def _outer_sum(coefficients: np.ndarray) -> np.ndarray:
    """The sum of `c c'` over coefficients (count, d, *shape), as (d, d, *shape)."""
    return np.einsum("ni...,nj...->ij...", coefficients, coefficients)


def _matrices_first(matrices: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.moveaxis(matrices, (-2, -1), (0, 1)), np.float32)


def _matrices_last(matrices: np.ndarray) -> np.ndarray:
    return np.moveaxis(matrices, (0, 1), (-2, -1)).astype(float)
