"""One resolution of the image fit: what the patches observe, given the coefficients."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from gpmm.geometry.grid import Grid
from gpmm.geometry.smoothing import smoothed
from gpmm.models.bases.base import BasisOperator, SumBasis
from gpmm.models.bases.nested import nested_operator
from gpmm.models.model import Model
from gpmm.models.posterior.solver import LandmarkTerm, Observations
from gpmm.models.priors.default import PATCH
from gpmm.parallel import cores, parallel_map
from gpmm.registration.folds import barrier
from gpmm.registration.images import patches
from gpmm.registration.images.patches import HALO, Channel, Comparison, Patches, Target
from gpmm.registration.scan import Scan
from gpmm.transforms.chain import lattice
from gpmm.transforms.matrices import lengths

RELAXATION = 1.4
"""Patches overstate their precision while they do not match yet, so the steps are made this much longer."""
DAMPING = 0.1
"""Added to each patch's precision, per squared sample, so that a step along an edge stays short."""
SLAB = 6000
"""A level is shared among the cores in slabs of at least this many patches."""


class Level:
    """The channels at samples `voxel` millimetres apart, with the terms of the model that those can determine.

    Coefficients here are those of `basis`; `active` says where they are among the model's.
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
        terms, d = model.basis.terms, box.dimension
        broadest = sorted(terms, key=lambda term: -term.scale)[:2]
        wanted = [
            complete or term in broadest or term.scale > 0.99 * PATCH * voxel or term.rank < d * centres.count / 2
            for term in terms
        ]
        self.term_numbers = np.flatnonzero(wanted).tolist()
        self.active = np.repeat(wanted, [term.rank for term in terms])
        self.basis = SumBasis(tuple(terms[number] for number in self.term_numbers))
        self.landmark_term = LandmarkTerm.of(model, self.basis)
        pose = np.eye(d + 1) if model.pose is None else model.pose
        self.targets = [Target(channel.moving, pose, centres, voxel) for channel in channels]
        scans = [_sampled(channel.fixed, patches.samples(centres), voxel) for channel in channels]
        self.slabs = parallel_map(
            lambda rows: _Slab(model, self.basis, centres, rows, scans, channels),
            _balanced(centres, scans, threads or cores()),
        )

    @property
    def informative(self) -> bool:
        """Whether any patch has contrast."""
        return any(len(channel.used) for slab in self.slabs for channel in slab.patches)

    @cached_property
    def operator(self) -> BasisOperator:
        """The basis at the centres of all patches."""
        return self.slabs[0].operator if len(self.slabs) == 1 else _operator(self.basis, self.centres)

    def displacement(self, coefficients: np.ndarray) -> np.ndarray:
        """At the centres of all patches, (d, n)."""
        mean = self.model.prior_mean(self.centres)
        field = self.operator.apply(coefficients)
        return field if mean is None else field + mean.T.astype(np.float32)

    def observe(self, coefficients: np.ndarray, exact: bool = False) -> list[Observations]:
        """Compare the patches where the coefficients take them. `exact` interpolates the moving image."""
        return parallel_map(lambda slab: slab.observe(coefficients, self.targets, exact), self.slabs)

    def movement(self, change: np.ndarray) -> float:
        """How far a change of coefficients moves the informative patches on average, in samples."""
        total, count = np.sum(parallel_map(lambda slab: slab.movement(change), self.slabs), axis=0)
        return float(total / max(count, 1e-6) / self.voxel)

    def comparison(self, channels: slice = slice(None)) -> Comparison:
        """All that the last `observe` saw in some channels, with places counted on the whole lattice."""
        parts = [replace(seen, places=seen.places + slab.first) for slab in self.slabs for seen in slab.seen[channels]]
        return Comparison(*(np.concatenate(field, axis=-1) for field in zip(*(vars(part).values() for part in parts))))

    def local_match(self, sd: float) -> tuple[np.ndarray, np.ndarray]:
        """The mean squared agreement within `sd` patches of each centre, and the number of patches behind it."""
        seen, grid = self.comparison(), self.centres
        sums = [seen.known * np.clip(seen.agreement, 0, 1) ** 2, seen.known]
        fields = np.array([np.bincount(seen.places, values, grid.count) for values in sums], np.float32)
        match, support = smoothed(fields.reshape(2, *grid.shape), sd, grid.dimension).reshape(2, -1)
        return match / (support + 0.05), support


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
        self.first, self.seen = rows.start * centres.count // centres.shape[0], list[Comparison]()
        # One more row lets the barrier see the cells between this slab and the next.
        self.centres, corners = centres.crop(slice(rows.start, rows.stop + 1)), patches.corners(centres.crop(rows))
        self.operator, self.corner_operator = _operator(basis, self.centres), _operator(basis, corners)
        self.corners = lattice(replace(corners, origin=corners.origin - centres.origin), np.float32)
        self.mean, at_corners = model.prior_mean(self.centres), model.prior_mean(corners)
        if at_corners is not None:
            self.corners += at_corners.T
        samples = (slice(rows.start * PATCH, rows.stop * PATCH + 2 * HALO),)
        self.patches = [Patches(scan.crop(samples), c.similarity, c.weight) for scan, c in zip(scans, channels)]
        self.damping = np.float32(DAMPING * (PATCH / centres.spacing.max()) ** 2)

    def observe(self, coefficients: np.ndarray, targets: Sequence[Target], exact: bool) -> Observations:
        d, count = self.centres.dimension, self.centres.count
        moved = self.corner_operator.apply(coefficients) + self.corners
        self.seen = [channel.compare(target, moved, exact) for channel, target in zip(self.patches, targets)]
        information, precision = np.zeros((d, count), np.float32), np.zeros((d, d, count), np.float32)
        for seen in self.seen:
            damped = seen.precision / np.float32(RELAXATION)
            np.einsum("iip->ip", damped)[:] += self.damping * seen.known
            for total, part in zip(
                (*information, *precision.reshape(d * d, -1)), (*seen.information, *damped.reshape(d * d, -1))
            ):
                np.add.at(total, seen.places, part)
        field = self.operator.apply(coefficients)
        if self.mean is not None:
            field += self.mean.T
        return Observations(self.operator, precision, information, barrier(field, self.centres))

    def movement(self, change: np.ndarray) -> tuple[float, float]:
        """The summed length of the change at the informative patches, and their number."""
        distances = lengths(self.operator.apply(change))
        return (
            sum(float(distances[seen.places] @ seen.known) for seen in self.seen),
            sum(float(seen.known.sum()) for seen in self.seen),
        )


def _operator(basis: SumBasis, grid: Grid) -> BasisOperator:
    return nested_operator(basis.terms, [term.at(grid, np.float32) for term in basis.terms], np.float32)


def _sampled(scan: Scan, grid: Grid, voxel: float) -> Scan:
    """The fixed scan at the patches' samples, each of which counts or does not."""
    scan = scan.on(grid, voxel)
    if scan.valid is None:
        return scan
    return replace(scan, valid=(scan.valid > 0.7 * scan.valid.max()).astype(np.float32))


def _balanced(centres: Grid, scans: Sequence[Scan], threads: int) -> list[slice]:
    """Slabs of rows that take about equally long."""
    rows, count = centres.shape[0], min(max(centres.count // SLAB, 1), centres.shape[0], threads)
    if count == 1:
        return [slice(0, rows)]
    thinned = (slice(HALO + PATCH // 2, -HALO, PATCH),) * centres.dimension
    busy = sum(
        (np.abs(np.diff(scan.values[thinned])) > 0.02).reshape(rows, -1).sum(1) / (centres.count / rows)
        for scan in scans
    )
    work = np.cumsum(0.6 + busy)
    ends = np.searchsorted(work, work[-1] * np.arange(1, count) / count + work[-1] / rows / 2)
    return [slice(a, b) for a, b in pairwise(np.unique([0, *ends, rows]).tolist())]
