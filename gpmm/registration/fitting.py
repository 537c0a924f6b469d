"""The deformable fit: observe at the current fit, step towards the posterior, and repeat, coarse to fine."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from gpmm.geometry.grid import Grid
from gpmm.models.basis import SumBasis
from gpmm.models.default_prior import PATCH, typical_size
from gpmm.models.model import Model
from gpmm.models.solver import Anchors, Observations, posterior_step
from gpmm.parallel import cores, parallel_map, single_threaded_blas
from gpmm.progress import Progress, silent
from gpmm.registration import patches
from gpmm.registration.folds import barrier
from gpmm.registration.patches import HALO, Channel, Comparison, Patches, Target
from gpmm.registration.scan import Scan
from gpmm.transforms.chain import lattice

RATIO = 2**0.5
"""Of the voxel sizes of successive levels."""
COARSEST = 55
"""The coarsest level has about this many samples across."""
STEPS = (5, 6, 8, 10)
"""Gauss-Newton steps on the finest levels, the finest first. Coarser ones take as many as the last."""
ITERATIONS = 5
"""Of conjugate gradients, in each step."""
RELAXATION = 1.4
"""Patches overstate their precision while they do not match yet, so the steps are made this much longer."""
DAMPING = 0.1
"""Added to each patch's precision, per squared sample, so that a step along an edge stays short."""
MOMENTUM = 0.3
"""The share of each step that is added to the next."""
SETTLING = 2
"""The very last steps interpolate the moving image, where all others read its nearest sample."""
SLAB = 6000
"""A level is shared among the cores in slabs of at least this many patches."""


@dataclass(frozen=True, eq=False)
class Fit:
    """A model's most probable coefficients, and what the patches of the last level said about them."""

    model: Model
    coefficients: np.ndarray
    box: Grid
    centres: Grid
    comparison: Comparison

    @property
    def overlap(self) -> float:
        """The share of the fixed anatomy for which the moving image has data."""
        return float(self.comparison.known.mean()) if len(self.comparison.known) else 0.0

    @property
    def agreement(self) -> float:
        """How well the patches match there: 1 is perfect."""
        known = self.comparison.known
        return float(known @ self.comparison.agreement / known.sum()) if self.overlap else 0.0


def pyramid(box: Grid, detail: float) -> list[tuple[float, int]]:
    """The voxel size and the number of steps of each level, the coarsest first."""
    size = max(typical_size(box), box.extent.max() / 1.4)  # The ends of a long bone can lie far from their partners.
    count = 1 + max(round(np.log(PATCH * size / (COARSEST * detail)) / np.log(RATIO)), 2)
    return [(detail / PATCH * RATIO**k, STEPS[min(k, len(STEPS) - 1)]) for k in reversed(range(count))]


def fit(
    model: Model,
    channels: Sequence[Channel],
    box: Grid,
    levels: Sequence[tuple[float, int]],
    growth: int = 0,
    progress: Progress = silent,
) -> Fit:
    """Fit a model, under its pose and landmarks, to what the channels show within a box of the fixed image.

    With `growth`, a Newton basis gains up to that many functions where the images ask for them (Algorithm 4).
    """
    coefficients = model.mean_coefficients.astype(np.float32)
    work = np.cumsum([0, *(steps / voxel**2 for voxel, steps in levels)])
    result = None
    with single_threaded_blas():
        for number, (voxel, steps) in enumerate(levels):
            remaining = len(levels) - 1 - number
            level = _Level(model, channels, box, voxel, complete=not remaining)
            if result is not None and result.overlap and not level.informative:
                break  # The images hold no finer detail.
            own, change = coefficients[level.active], np.float32(0)
            for step in range(steps):
                progress(float(np.interp(number + step / steps, range(len(work)), work / work[-1])), "Fitting")
                # The last steps settle: momentum would carry the fit past its landmarks.
                settling = not remaining and step >= steps - SETTLING
                seen = level.observe(own, exact=settling)
                change = posterior_step(seen, own, ITERATIONS, level.anchors) + (0 if settling else MOMENTUM) * change
                own += change
            coefficients[:] = 0
            coefficients[level.active] = own
            result = Fit(model, coefficients.astype(float), box, level.centres, level.comparison())
            if remaining and (share := growth // remaining):
                model = _grown(result, share)
                coefficients, growth = model.adopt(result.model, coefficients).astype(np.float32), growth - share
    assert result is not None
    return result


def _grown(fit: Fit, count: int) -> Model:
    """The model with more functions where the patches still ask for a shift."""
    said, d = fit.comparison, fit.centres.dimension
    precision = said.precision.transpose(2, 0, 1) + np.eye(d) * np.median(said.precision.trace()) / d
    shifts = np.linalg.solve(precision, said.pull.T[..., None])[..., 0]
    return fit.model.grow(fit.centres.points()[said.places], shifts, count)


class _Level:
    """One resolution of the images, with the terms of the model that it can determine."""

    def __init__(self, model: Model, channels: Sequence[Channel], box: Grid, voxel: float, complete: bool) -> None:
        self.centres = centres = patches.cells(box, voxel)
        terms, d = model.basis.terms, box.dimension
        broadest = sorted(terms, key=lambda term: -term.scale)[:2]
        wanted = [
            complete or term in broadest or term.scale > 0.99 * PATCH * voxel or term.rank < d * centres.count / 2
            for term in terms
        ]
        self.active = np.repeat(wanted, [term.rank for term in terms])
        basis = SumBasis(tuple(term for term, used in zip(terms, wanted) if used))
        self.anchors = Anchors.of(model, basis)
        pose = np.eye(d + 1) if model.pose is None else model.pose
        self.targets = [Target(channel.moving, pose, centres, voxel) for channel in channels]
        scans = [_sampled(channel.fixed, patches.samples(centres), voxel) for channel in channels]
        self.slabs = parallel_map(
            lambda rows: _Slab(model, basis, centres, rows, scans, channels), _balanced(centres, scans)
        )

    @property
    def informative(self) -> bool:
        return any(len(own.used) for slab in self.slabs for own in slab.patches)

    def observe(self, coefficients: np.ndarray, exact: bool) -> list[Observations]:
        return parallel_map(lambda slab: slab.observe(coefficients, self.targets, exact), self.slabs)

    def comparison(self) -> Comparison:
        """All that the last step saw, with places counted on the whole lattice."""
        parts = [replace(seen, places=seen.places + slab.first) for slab in self.slabs for seen in slab.seen]
        return Comparison(*(np.concatenate(field, axis=-1) for field in zip(*(vars(part).values() for part in parts))))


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
        self.design, self.corner_design = basis.at(self.centres, np.float32), basis.at(corners, np.float32)
        self.corners = lattice(replace(corners, origin=corners.origin - centres.origin), np.float32)
        self.mean, at_corners = model.prior_mean(self.centres), model.prior_mean(corners)
        if at_corners is not None:
            self.corners += at_corners.T
        own = (slice(rows.start * PATCH, rows.stop * PATCH + 2 * HALO),)
        self.patches = [Patches(scan.crop(own), c.similarity, c.weight) for scan, c in zip(scans, channels)]
        self.damping = np.float32(DAMPING * (PATCH / centres.spacing.max()) ** 2)

    def observe(self, coefficients: np.ndarray, targets: Sequence[Target], exact: bool) -> Observations:
        d, count = self.centres.dimension, self.centres.count
        moved = self.corner_design.apply(coefficients) + self.corners
        self.seen = [own.compare(target, moved, exact) for own, target in zip(self.patches, targets)]
        pull, precision = np.zeros((d, count), np.float32), np.zeros((d, d, count), np.float32)
        for seen in self.seen:
            damped = seen.precision / np.float32(RELAXATION)
            np.einsum("iip->ip", damped)[:] += self.damping * seen.known
            for total, part in zip((*pull, *precision.reshape(d * d, -1)), (*seen.pull, *damped.reshape(d * d, -1))):
                np.add.at(total, seen.places, part)
        field = self.design.apply(coefficients)
        if self.mean is not None:
            field += self.mean.T
        return Observations(self.design, precision, pull, barrier(field, self.centres))


def _sampled(scan: Scan, grid: Grid, voxel: float) -> Scan:
    """The fixed scan at the patches' samples, each of which counts or does not."""
    scan = scan.on(grid, voxel)
    if scan.valid is None:
        return scan
    return replace(scan, valid=(scan.valid > 0.7 * scan.valid.max()).astype(np.float32))


def _balanced(centres: Grid, scans: Sequence[Scan]) -> list[slice]:
    """Slabs of rows that take about equally long."""
    rows, count = centres.shape[0], min(max(centres.count // SLAB, 1), centres.shape[0], cores())
    thinned = (slice(HALO + PATCH // 2, -HALO, PATCH),) * centres.dimension
    busy = sum(
        (np.abs(np.diff(scan.values[thinned])) > 0.02).reshape(rows, -1).sum(1) / (centres.count / rows)
        for scan in scans
    )
    work = np.cumsum(0.6 + busy)
    ends = np.searchsorted(work, work[-1] * np.arange(1, count) / count + work[-1] / rows / 2)
    return [slice(a, b) for a, b in pairwise(np.unique([0, *ends, rows]).tolist())]
