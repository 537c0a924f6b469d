"""One resolution of the image fit, as a data term: what the patches observe, given the coefficients."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from gpmm.geometry.grid import Grid
from gpmm.geometry.sampling import smoothed
from gpmm.mapping.lattices import lattice
from gpmm.mapping.matrices import lengths
from gpmm.models.bases.base import Basis, BasisOperator, SumBasis
from gpmm.models.model import Model
from gpmm.models.posterior.solver import LandmarkTerm, Observations
from gpmm.models.priors.default import PATCH
from gpmm.parallel import cores, parallel_map
from gpmm.registration.driver import ActiveTerms, fitting_operator
from gpmm.registration.folds import barrier
from gpmm.registration.images import patches
from gpmm.registration.images.patches import HALO, Channel, MovingSampler, Patches, PatchMatches
from gpmm.registration.scan import Scan

RELAXATION = 1.4
"""Patches overstate their precision while they do not match yet, so the steps are made this much longer."""
DAMPING = 0.1
"""Added to each patch's precision, per squared sample, so that a step along an edge stays short."""
MIN_SLAB_PATCHES = 6000
"""A level is shared among the cores in slabs of at least this many patches."""


class Level:
    """The channels at samples `voxel` millimetres apart, with the terms of the model that those can determine.

    Coefficients here are those of `terms.basis`.
    """

    def __init__(
        self,
        model: Model,
        channels: Sequence[Channel],
        box: Grid,
        voxel: float,
        complete: bool,
        threads: int | None = None,
    ) -> None:
        """A `complete` level has all terms. Its patches are shared among so many `threads`, by default all cores."""
        self.model, self.voxel = model, voxel
        self.centres = centres = patches.cells(box, voxel)
        broadest = sorted(model.basis.terms, key=lambda term: -term.scale)[:2]

        def takes_part(term: Basis) -> bool:
            is_resolved = term.scale > 0.99 * PATCH * voxel
            is_determined = term.rank < box.dimension * centres.count / 2
            return complete or term in broadest or is_resolved or is_determined

        self.terms = ActiveTerms(model.basis, takes_part)
        self.landmark_term = LandmarkTerm.of(model, self.terms.basis)
        self.samplers = self._samplers(channels)
        scans = [_sampled(channel.fixed, patches.samples(centres), voxel) for channel in channels]
        self.slabs = parallel_map(
            lambda rows: _Slab(model, self.terms.basis, centres, rows, scans, channels),
            _balanced_slabs(centres, scans, threads or cores()),
        )

    def against(self, model: Model, channels: Sequence[Channel]) -> Level:
        """The same fixed patches against the moving scans of other channels, for the same basis in another pose."""
        level = copy(self)
        level.model, level.slabs = model, [copy(slab) for slab in self.slabs]
        level.samplers = level._samplers(channels)
        return level

    @property
    def informative(self) -> bool:
        """Whether any patch has contrast."""
        return any(len(channel.used) for slab in self.slabs for channel in slab.patches)

    @cached_property
    def operator(self) -> BasisOperator:
        """The basis at the centres of all patches."""
        if len(self.slabs) == 1:
            return self.slabs[0].operator
        return fitting_operator(self.terms.basis, self.centres)

    def displacement(self, coefficients: np.ndarray) -> np.ndarray:
        """At the centres of all patches, (d, n)."""
        field = self.operator.apply(coefficients)
        return field if self._mean is None else field + self._mean

    def observe(self, coefficients: np.ndarray, exact: bool = False) -> list[Observations]:
        """Compare the patches where the coefficients take them. `exact` interpolates the moving image."""
        return parallel_map(lambda slab: slab.observe(coefficients, self.samplers, exact), self.slabs)

    def observe_exactly(self, coefficients: np.ndarray) -> list[Observations]:
        return self.observe(coefficients, exact=True)

    def movement(self, change: np.ndarray) -> float:
        """How far a change of coefficients moves the informative patches on average, in samples."""
        total, count = np.sum(parallel_map(lambda slab: slab.movement(change), self.slabs), axis=0)
        return float(total / max(count, 1e-6) / self.voxel)

    def matches(self, channels: slice = slice(None)) -> PatchMatches:
        """All that the last `observe` saw in some channels, with places counted on the whole lattice."""
        parts = []
        for slab in self.slabs:
            parts += [replace(matches, places=matches.places + slab.first_place) for matches in slab.matches[channels]]
        return PatchMatches.joined(parts)

    def local_match(self, sd: float) -> tuple[np.ndarray, np.ndarray]:
        """The mean squared agreement within `sd` patches of each centre, and the number of patches behind it."""
        matches, grid = self.matches(), self.centres
        sums = [matches.valid_fraction * np.clip(matches.agreement, 0, 1) ** 2, matches.valid_fraction]
        fields = np.array([np.bincount(matches.places, values, grid.count) for values in sums], np.float32)
        match, support = smoothed(fields.reshape(2, *grid.shape), sd, grid.dimension).reshape(2, -1)
        return match / (support + 0.05), support

    @cached_property
    def _mean(self) -> np.ndarray | None:
        mean = self.model.prior_mean(self.centres)
        return None if mean is None else mean.T.astype(np.float32)

    def _samplers(self, channels: Sequence[Channel]) -> list[MovingSampler]:
        pose = np.eye(self.centres.dimension + 1) if self.model.pose is None else self.model.pose
        return [MovingSampler(channel.moving, pose, self.centres, self.voxel) for channel in channels]


class _Slab:
    """Some rows of a level's patches, which one core handles alone."""

    def __init__(
        self,
        model: Model,
        basis: SumBasis,
        centres: Grid,
        rows: slice,
        scans: Sequence[Scan],
        channels: Sequence[Channel],
    ) -> None:
        self.first_place = rows.start * centres.count // centres.shape[0]
        self.matches: list[PatchMatches] = []
        # One more row lets the barrier see the cells between this slab and the next.
        self.centres = centres.crop(slice(rows.start, rows.stop + 1))
        self.operator = fitting_operator(basis, self.centres)
        self.mean = model.prior_mean(self.centres)

        corners = patches.corners(centres.crop(rows))
        self.corner_operator = fitting_operator(basis, corners)
        self.corners = lattice(replace(corners, origin=corners.origin - centres.origin), np.float32)
        corner_mean = model.prior_mean(corners)
        if corner_mean is not None:
            self.corners += corner_mean.T

        samples = (slice(rows.start * PATCH, rows.stop * PATCH + 2 * HALO),)
        self.patches = [
            Patches(scan.crop(samples), channel.similarity, channel.weight) for scan, channel in zip(scans, channels)
        ]
        self.damping = np.float32(DAMPING * (PATCH / centres.spacing.max()) ** 2)

    def observe(self, coefficients: np.ndarray, samplers: Sequence[MovingSampler], exact: bool) -> Observations:
        d, count = self.centres.dimension, self.centres.count
        corners = self.corner_operator.apply(coefficients) + self.corners
        self.matches = [channel.compare(sampler, corners, exact) for channel, sampler in zip(self.patches, samplers)]
        information, precision = np.zeros((d, count), np.float32), np.zeros((d, d, count), np.float32)
        for matches in self.matches:
            damped = matches.precision / np.float32(RELAXATION)
            np.einsum("iip->ip", damped)[:] += self.damping * matches.valid_fraction
            # One entry at a time, for which `add.at` has a fast path.
            for total, part in zip(information, matches.information):
                np.add.at(total, matches.places, part)
            for total, part in zip(precision.reshape(d * d, -1), damped.reshape(d * d, -1)):
                np.add.at(total, matches.places, part)
        field = self.operator.apply(coefficients)
        if self.mean is not None:
            field += self.mean.T
        return Observations(self.operator, precision, information, barrier(field, self.centres))

    def movement(self, change: np.ndarray) -> tuple[float, float]:
        """The summed length of the change at the informative patches, and their number."""
        distances = lengths(self.operator.apply(change))
        total = sum(float(distances[matches.places] @ matches.valid_fraction) for matches in self.matches)
        return total, sum(float(matches.valid_fraction.sum()) for matches in self.matches)


def _sampled(scan: Scan, grid: Grid, voxel: float) -> Scan:
    """The fixed scan at the patches' samples, each of which counts or does not."""
    scan = scan.on(grid, voxel)
    if scan.valid is None:
        return scan
    return replace(scan, valid=(scan.valid > 0.7 * scan.valid.max()).astype(np.float32))


def _balanced_slabs(centres: Grid, scans: Sequence[Scan], threads: int) -> list[slice]:
    """Slabs of rows that take about equally long. A row costs a fixed amount, and more for each patch with contrast."""
    rows = centres.shape[0]
    count = min(max(centres.count // MIN_SLAB_PATCHES, 1), rows, threads)
    if count == 1:
        return [slice(0, rows)]
    middles = (slice(HALO + PATCH // 2, -HALO, PATCH),) * centres.dimension
    costs = np.full(rows, 0.6)
    for scan in scans:
        has_contrast = np.abs(np.diff(scan.values[middles])) > 0.02
        costs += has_contrast.reshape(rows, -1).sum(1) / (centres.count / rows)
    work = np.cumsum(costs)
    ends = np.searchsorted(work, work[-1] * np.arange(1, count) / count + work[-1] / rows / 2)
    return [slice(start, stop) for start, stop in pairwise(np.unique([0, *ends, rows]).tolist())]
