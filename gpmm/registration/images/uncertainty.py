"""How unsure a fit is: the Laplace posterior of its model, with each patch trusted as far as it matches."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, reduce

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid, new_image
from gpmm.geometry.intensities import BODY
from gpmm.geometry.sampling import along_axes, gaussian, interpolate, linear_weights
from gpmm.mapping.lattices import blocks
from gpmm.mapping.matrices import inverse, multiply
from gpmm.models.bases.base import Basis, SumBasis
from gpmm.models.model import fields_of
from gpmm.models.posterior.laplace import FittedModel, Laplace, Sampler, with_landmarks
from gpmm.parallel import parallel_map, single_threaded_blas
from gpmm.registration.images.fitting import ImageSolution

# The calibration, the same for all data. docs/benchmarks.md says how it was measured.
TRUST = 0.7
"""A patch counts `TRUST * agreement ** 3` times as much as it did in the fit."""
MISFIT = 8.0
"""The covariance is scaled by this times the mean of `1 - agreement`, as a regression's is by its residual variance."""
LOCAL = 0.6
"""The share of that scale that comes from the patches nearby, and not from all."""
STRAIN = 0.35
"""A patch sees only its mean shift. The true one is as uncertain as the shift changes over this share of a patch."""
DISAGREEMENT, AMBIGUITY = 0.6, 0.1
"""The shares that count of the squared offsets to the other direction's answer, and to the hypothesis that lost."""
DRIFT = 0.2
"""The standard deviation gained per millimetre outside the fitted box."""
REACH = 1.5
"""In patches: how far the help of a landmark reaches."""
OWN_PLACE_WEIGHT = 0.1
"""How much a landmark's own place counts, beside the help that it gives others."""
CANDIDATES = 2000
FLAT_SHARE = 0.25
"""So many of the patches are taken to show only an edge, along which a click could slide."""
DRAWS = 24
ITERATIONS = 12
POOLED_CELLS = 4000
"""The broad terms are sampled on a lattice of at most this many cells."""


class Uncertainty:
    """Covariances of the mapped point, at the centres of the finest patches and interpolated between them.

    The broad terms of the model couple distant places, so they are sampled, on a coarse lattice. The fine terms are
    local: from the finest up, each is integrated out in closed form, as noise on what the patches say.
    """

    def __init__(self, fit: ImageSolution) -> None:
        self.fit, self.centres = fit, fit.centres
        matches, d, pairs = fit.matches, fit.centres.dimension, fit.model.landmarks
        agreement = np.clip(matches.agreement, 0, 0.99)
        self.misfit = (1 - agreement) * matches.valid_fraction
        self.scale = float(MISFIT * (self.misfit.sum() + 1e-6) / (matches.valid_fraction.sum() + 1e-6))
        trusted = (matches.precision * TRUST * agreement**3).reshape(d * d, -1)
        self.precision = np.array([self._spread(entry) for entry in trusted]).reshape(d, d, -1)
        if pairs is not None:
            noise = np.asarray(pairs.covariances) / self.scale
            self.precision = with_landmarks(self.precision, fit.centres, pairs.fixed, noise)

    @cached_property
    @single_threaded_blas()
    def model(self) -> FittedModel:
        """With covariances of the displacement, in the fixed image's frame."""
        laplace = _covariance(list(self.fit.model.basis.terms), self.centres, self.precision)
        covariances = laplace * self._local_scale() + self._within_patches() + self._other_answers()
        # Draws spread as widely as the map says, on average over the patches.
        places = self.fit.matches.places
        scale = float(covariances.trace()[places].mean() / laplace.trace()[places].mean())
        approximation = Laplace(self.fit.coefficients, self.centres, self.precision, scale, covariances)
        return FittedModel(**fields_of(self.fit.model), laplace=approximation)

    def _local_scale(self) -> np.ndarray:
        blur = [np.linalg.matrix_power(_neighbours(n), 8) for n in self.centres.shape]
        misfit, support = (
            along_axes(self._spread(x), blur).ravel() for x in (self.misfit, self.fit.matches.valid_fraction)
        )
        nearby = (MISFIT * misfit + 1e-3 * self.scale) / (support + 1e-3)
        return self.scale + LOCAL * (nearby - self.scale)

    def _within_patches(self) -> np.ndarray:
        """The spread of the displacement within each patch, (d, d, n)."""
        d, grid = self.centres.dimension, self.centres
        field = self.fit.model.displacement(self.fit.coefficients, grid).T.reshape(d, *grid.shape).astype(np.float32)
        total = np.zeros((d, d, grid.count), np.float32)
        for axis in np.flatnonzero(np.array(grid.shape) > 1):
            change = STRAIN * np.gradient(field, axis=1 + axis).reshape(d, -1)
            total += change[:, None] * change
        return total

    def _other_answers(self) -> np.ndarray:
        """The spread that the other direction and the hypothesis of rest show, (d, d, n)."""
        d, grid = self.centres.dimension, self.centres
        total = np.zeros((d, d, *grid.shape), np.float32)
        for share, answer in ((DISAGREEMENT, self.fit.disagreement), (AMBIGUITY, self.fit.ambiguity)):
            if answer is not None:
                lattice, offsets = answer
                axes = zip(grid.axes_in(lattice) or (), lattice.shape)
                blur = [gaussian(np.clip(index, 0, n - 1), n, 0.8) for index, n in axes]
                total += share * along_axes((offsets[:, None] * offsets).reshape(d, d, *lattice.shape), blur)
        return total.reshape(d, d, -1)

    @cached_property
    def covariances(self) -> np.ndarray:
        """Of the mapped point, along the moving image's axes, (d, d, *centres.shape)."""
        d = self.centres.dimension
        turn = np.asarray(self.fit.model.pose, np.float32)[:d, :d]
        return (np.kron(turn, turn) @ self.model.laplace.covariances.reshape(d * d, -1)).reshape(
            d, d, *self.centres.shape
        )

    def covariance(self, points: np.ndarray) -> np.ndarray:
        """At fixed points (n, d), as (n, d, d)."""
        index, d = self.centres.to_index(points).T, self.centres.dimension
        entries = [interpolate(entry, index) for entry in self.covariances.reshape(d * d, *self.centres.shape)]
        return np.reshape(entries, (d, d, -1)).T + self._beyond(index)[:, None, None] * np.eye(d) / d

    def sd(self, grid: Grid) -> sitk.Image:
        """The root of the covariance's trace at each point of a grid."""
        image, array = new_image(grid.shape[::-1], np.dtype(np.float32))
        variance = np.ascontiguousarray(self.covariances.trace())

        def fill(box: tuple[slice, ...]) -> None:
            part = grid.crop(*box)
            axes = part.axes_in(self.centres)
            if axes is None:
                index = self.centres.to_index(part.points()).T.reshape(-1, *part.shape)
                array[box] = np.sqrt(interpolate(variance, index) + self._beyond(index))
            else:
                inside = along_axes(variance, [linear_weights(x, n) for x, n in zip(axes, variance.shape)])
                array[box] = np.sqrt(inside + self._beyond(np.ix_(*axes)))

        parallel_map(fill, blocks(grid.shape))
        return grid.place(image)

    def suggest(self, count: int, candidates: np.ndarray | None = None) -> np.ndarray:
        """The fixed points (count, d) at which landmarks, one after another, would remove the most variance.

        The error is counted over the candidates. By default they are the least certain places that can be clicked.
        """
        if candidates is None:
            candidates = self._clickable()
        if not 0 < count <= len(candidates) <= 5000:
            raise InputError(f"Ask for 1 to {len(candidates):,} landmarks, from at most 5,000 candidates.")
        variance = np.einsum("pii->p", self.covariance(candidates))
        points = (candidates - candidates.mean(0)) / (REACH * self.centres.spacing.mean())
        squares = (points**2).sum(1)
        shared = np.exp(-np.sqrt(np.maximum(squares[:, None] + squares - 2 * points @ points.T, 0)))
        noise, chosen = self.centres.spacing.mean() ** 2 / 64, list[int]()
        for _ in range(count):
            share = variance / (variance + noise)
            gain = share * (shared @ variance - (1 - OWN_PLACE_WEIGHT) * variance)
            gain[chosen] = -1
            chosen.append(int(gain.argmax()))
            variance = variance * (1 - share[chosen[-1]] * shared[chosen[-1]])
        return candidates[chosen]

    def _clickable(self) -> np.ndarray:
        """The least certain centres of patches that lie in the body in both scans, and have contrast every way."""
        matches = self.fit.matches
        in_both = (matches.brightness > BODY) & (matches.valid_fraction > 0.9)
        if not in_both.any():
            in_both = np.ones(len(matches.places), bool)
        eigenvalues = np.linalg.eigvalsh(matches.precision.T[in_both])
        roundness = eigenvalues[:, 0] / np.maximum(eigenvalues[:, -1], 1e-12)  # The patch's weight cancels.
        places = np.unique(matches.places[in_both][roundness >= np.quantile(roundness, FLAT_SHARE)])
        variances = self.covariances.trace().ravel()[places]
        return self.centres.points()[places[np.argsort(-variances, kind="stable")[:CANDIDATES]]]

    def _beyond(self, index: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
        """Outside the fitted box nothing was seen, so the variance grows with the distance from it."""
        parts = zip(index, self.centres.shape, DRIFT * self.centres.spacing)
        squares = [(np.maximum(np.abs(x - (n - 1) / 2) - n / 2, 0) * h).astype(np.float32) ** 2 for x, n, h in parts]
        return reduce(np.add, squares)

    def _spread(self, values: np.ndarray) -> np.ndarray:
        """One value for each patch, summed onto the lattice."""
        total = np.bincount(self.fit.matches.places, values, self.centres.count)
        return total.astype(np.float32).reshape(self.centres.shape)


def _covariance(terms: list[Basis], grid: Grid, precision: np.ndarray) -> np.ndarray:
    """Of the sum of the terms on a lattice, (d, d, n), given observations of it there."""
    d = grid.dimension
    if not terms:
        return np.zeros_like(precision)
    if grid.count <= POOLED_CELLS:
        sampler = Sampler(SumBasis(tuple(terms)), grid, precision)
        draws = parallel_map(lambda seed: sampler.draw(np.random.default_rng(seed), ITERATIONS), range(DRAWS))
        fields = np.array([sampler.operator.apply(draw) for draw in draws])
        return np.einsum("kip,kjp->ijp", fields, fields) / DRAWS
    # Splines reach over two knots, so a term is independent from cell to cell only if its knots are this close.
    fine = [term for term in terms if term.scale < 1.5 * grid.spacing.max() and term.rank > grid.count / 8]
    prior = (
        SumBasis(tuple(fine)).at(grid, np.float32, approximate=True).covariance() if fine else np.zeros_like(precision)
    )
    near = along_axes(precision.reshape(d, d, *grid.shape), [_neighbours(n) for n in grid.shape]).reshape(d, d, -1)
    gain = inverse(np.eye(d, dtype=np.float32)[..., None] + multiply(prior, near))
    coarse = Grid(tuple(n // 2 + 1 for n in grid.shape), grid.origin, 2 * grid.steps)
    up = [linear_weights(np.arange(n) / 2, m) for n, m in zip(grid.shape, coarse.shape)]
    pooled = along_axes(multiply(near, gain).reshape(d, d, *grid.shape), [matrix.T for matrix in up])
    broad = _covariance([term for term in terms if term not in fine], coarse, pooled.reshape(d, d, -1))
    broad = along_axes(broad.reshape(d, d, *coarse.shape), up).reshape(d, d, -1)
    return multiply(gain, prior + multiply(broad, gain.swapaxes(0, 1)))


def _neighbours(count: int) -> np.ndarray:
    """The matrix that takes the mean of each sample and the two beside it, weighted 1, 2, 1."""
    return (linear_weights(np.arange(count) - 0.5, count) + linear_weights(np.arange(count) + 0.5, count)) / 2
