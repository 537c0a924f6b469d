"""Correcting a transform by landmarks: the images are fitted again, but only round those that it misses.

The last result becomes the mean of a prior whose variance fades to zero with the distance from those landmarks. So
nothing changes further away, and only a small box of the images is compared.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import LandmarkPairs
from gpmm.geometry.procrustes import apply_pose, fit_pose, homogeneous
from gpmm.geometry.sampling import smoothed
from gpmm.kernels import BSpline, WeightMap
from gpmm.mapping.itk import compose, decompose
from gpmm.models.bases.base import as_points
from gpmm.models.build import build
from gpmm.models.model import Model, fields_of
from gpmm.models.priors.default import default_prior
from gpmm.models.reference import PlacesLike
from gpmm.parallel import parallel_map
from gpmm.progress import Progress, silent
from gpmm.registration.diagnostics import Diagnostic
from gpmm.registration.folds import unfolded
from gpmm.registration.images.channels import ScanPair
from gpmm.registration.images.contrast import ContrastCurve
from gpmm.registration.images.fitting import ImageSolution, Offsets, fit, pyramid, span
from gpmm.registration.images.one_way import OneWayFit
from gpmm.registration.images.patches import Channel
from gpmm.registration.images.similarity import Correlation
from gpmm.registration.images.symmetry import PRECISION
from gpmm.registration.problem import Problem
from gpmm.registration.start.choice import Start
from gpmm.registration.start.coarse_fit import ACROSS
from gpmm.transforms import Spline, map_points

REACH_IN_MISSES, REACH_IN_PATCHES = 2.5, 4
"""A correction reaches from its landmark so many times the miss, and so many patches further."""
FADE = 0.6
"""The outer share of that reach, over which the prior fades."""
MISS_SD = 0.3
"""The standard deviation of a wide term that carries the miss, as a share of it."""
CLICK_SD = 0.2
"""A landmark that states no uncertainty is to overrule images that misled, so its default one is cut to this share."""
FORGETTING = 0.5
"""The last result's detail was fitted to the wrong anatomy, so it is blurred by this share of the miss."""
CHANCE_CORRELATION = 0.3
"""The patches reach up to this mean correlation under the transform of another pair."""
CLEARLY_BETTER = 0.8
"""Exchanged scans suit a transform clearly better if they leave under this share of its misfit."""


@dataclass(frozen=True, eq=False)
class Correction:
    """A refit round one group of landmarks."""

    region: WeightMap
    """From 1 near the landmarks to 0 where nothing changed."""
    landmark_count: int
    solution: ImageSolution


@dataclass(frozen=True, eq=False, repr=False)
class _LocalModel(Model):
    """A prior about the last result."""

    last: Spline = field(kw_only=True)

    def prior_mean(self, places: PlacesLike | None = None) -> np.ndarray:
        if isinstance(places, Grid):
            return self.last.on(places).reshape(places.dimension, -1).T
        return self.last.at(as_points(self.reference.checked_places(places)))


@dataclass(frozen=True, eq=False)
class Editable:
    """Any transform as `outer(x + u(x))`, with a spline `u` that is fine enough to take corrections."""

    spline: Spline
    outer: sitk.Transform

    @classmethod
    def of(cls, transform: sitk.Transform, box: Grid, detail: float) -> Editable:
        first, *others = decompose(transform)
        if isinstance(first, Spline) and not first.clipped and first.knots.spacing.max() < 1.5 * detail:
            return cls(first, compose(others or [np.eye(box.dimension + 1)]))
        knots = Grid.around(box.centre[None], detail, box.direction)
        return cls(Spline(knots, np.zeros((box.dimension, *knots.shape))), transform)

    @cached_property
    def transform(self) -> sitk.Transform:
        return compose([self.spline, *decompose(self.outer)])

    def mapped(self, points: np.ndarray) -> np.ndarray:
        return map_points(self.outer, points + self.spline.at(points))

    def mapped_lattice(self, lattice: Grid) -> np.ndarray:
        return map_points(self.outer, lattice.points() + self.spline.on(lattice).reshape(lattice.dimension, -1).T)

    def changed(self, lattice: Grid, before: np.ndarray, after: np.ndarray) -> Editable:
        """So that the points of a part of the knots' lattice go to `after` (n, d), where they went to `before`."""
        shifts, moves = np.zeros_like(before), np.abs(after - before).max(1) > 1e-4
        starts, ends = (map_points(self.outer, points[moves], inverse=True) for points in (before, after))
        shifts[moves] = ends - starts
        through = Spline.through(shifts.T.reshape(-1, *lattice.shape), lattice)
        inner = [slice(2, -2)] * lattice.dimension  # The outer coefficients hold only the interpolation's ringing.
        change = Spline(through.knots.crop(*inner), through.coefficients[:, *inner])
        surroundings = change.knots.pad(3)
        knots = self.spline.knots.holding(surroundings.corners())
        coefficients = np.zeros((knots.dimension, *knots.shape))
        for spline in (self.spline, change):
            coefficients[:, *_slices(spline.knots, knots)] += spline.coefficients
        mended = unfolded(Spline(surroundings, coefficients[:, *_slices(surroundings, knots)]).faded())
        coefficients[:, *_slices(change.knots, knots)] = mended.coefficients[:, *_slices(change.knots, mended.knots)]
        return Editable(Spline(knots, coefficients), self.outer)


def checked(scans: ScanPair, previous: sitk.Transform) -> tuple[Diagnostic, ...]:
    """Few files state their scans. So refuse a transform that suits these exchanged, and doubt one of others."""
    dimension = scans.box().dimension
    if previous.GetDimension() != dimension:
        raise InputError(f"The previous transform is {previous.GetDimension()}D, and the images are {dimension}D.")
    forward = Channel(*scans.overviews, Correlation)

    def correlation(side: int) -> float:
        box, channel = scans.masked_box(side), forward.exchanged() if side else forward
        voxel = max(span(box) / ACROSS[-1], box.spacing.min())
        return ContrastCurve.fitted(channel, box, voxel, lambda grid: map_points(previous, grid.points())).correlation

    as_given, exchanged = parallel_map(correlation, range(2))
    if exchanged > CHANCE_CORRELATION and 1 - exchanged < CLEARLY_BETTER * (1 - as_given):
        raise InputError("The previous transform suits these images the other way round. Exchange fixed and moving.")
    if as_given < CHANCE_CORRELATION:
        return (Diagnostic("previous-unsuited", {"agreement": round(as_given, 3)}),)
    return ()


def previous_start(problem: Problem, previous: sitk.Transform) -> Start:
    """The start that a last result gives. A coarse fit is needed only if the settings leave open what the scans are."""
    settings, box = problem.settings, problem.scans.box()
    *_, pose = decompose(previous)
    if not isinstance(pose, np.ndarray):
        points = box.crop(*(slice(None, None, max(n // 6, 1)) for n in box.shape)).points()
        pose = fit_pose(points, map_points(previous, points), "affine")
    subjects, multimodal = settings.subjects, settings.similarity == "multimodal"
    if "auto" in (settings.subjects, settings.similarity):
        start = replace(problem, settings=replace(settings, alignment=pose)).align()
        subjects, multimodal = start.subjects, start.multimodal
    return Start(pose, "previous", "affine", subjects, multimodal, similar=subjects == "same", diagnostics=())


def corrected(
    problem: Problem,
    start: Start,
    previous: sitk.Transform,
    earlier_pairs: LandmarkPairs | None,
    sd_is_stated: bool,
    progress: Progress,
) -> tuple[sitk.Transform, tuple[Correction, ...]]:
    """The previous transform, refitted round each group of a resolved problem's landmarks that it misses.

    The `earlier_pairs`, which it was fitted to, ask for no refit.
    """
    if problem.pairs is None:
        return previous, ()
    pairs, mapping = problem.pairs, Editable.of(previous, problem.scans.box(), problem.detail)
    misses = np.linalg.norm(mapping.mapped(pairs.fixed) - pairs.moving, axis=1)
    sds = np.sqrt(np.einsum("pii->p", np.asarray(pairs.covariances)) / pairs.fixed.shape[1])
    is_missed = misses > np.clip(sds, problem.detail / 200, None)
    if earlier_pairs is not None:
        ends, earlier_ends = (np.hstack([some.fixed, some.moving]) for some in (pairs, earlier_pairs))
        is_missed &= ~np.isclose(ends[:, None], earlier_ends, atol=1e-3).all(2).any(1)
    if not sd_is_stated:
        pairs = replace(pairs, covariances=CLICK_SD**2 * np.asarray(pairs.covariances))
    reaches = REACH_IN_MISSES * misses + REACH_IN_PATCHES * problem.detail
    groups = _touching(pairs.fixed, reaches, np.flatnonzero(is_missed).tolist())

    def refit(rows: list[int]) -> Correction:
        region = _region(mapping.spline.knots, pairs.fixed[rows], reaches[rows])
        group_progress = progress if len(groups) == 1 else silent
        solution = _refitted(problem, start, mapping, region, pairs, misses[rows].max(), group_progress)
        return Correction(region, len(rows), solution)

    progress(0, "Fitting")
    corrections, result = parallel_map(refit, groups), mapping
    for correction in corrections:
        lattice, solution = correction.region.grid, correction.solution
        after = solution.model.instance(solution.coefficients, lattice)
        result = result.changed(lattice, mapping.mapped_lattice(lattice), after)
    return (result.transform if corrections else previous), tuple(corrections)


def whole_solution(
    problem: Problem,
    pose: np.ndarray,
    transform: sitk.Transform,
    corrections: tuple[Correction, ...],
    earlier: ImageSolution | None,
) -> ImageSolution:
    """A corrected transform in the model of the whole box, with what the patches say about it: for the uncertainty.

    The doubts of an `earlier` solution stay, outside the corrected regions.
    """
    box, _ = problem.boxes(pose)
    model = problem.model(0, box, problem.prior if earlier is None else earlier.model, pose, problem.pairs)
    one_way = OneWayFit(model, problem.image_data(box, pose, span(box), similar=True), box, learns_amplitudes=False)
    for resolution in pyramid(span(box), problem.detail, similar=True)[-5::2]:
        one_way.enter(one_way.prepared(resolution.voxel, resolution.is_final))
        points = one_way.level.centres.points()
        displacements = apply_pose(np.linalg.inv(pose), map_points(transform, points)) - points
        one_way.follow(displacements.T, np.full(len(points), 10 * PRECISION), steps=3)
    one_way.level.observe_exactly(one_way.active)
    if earlier is None:
        return ImageSolution.of(one_way)

    def outside_corrections(doubt: Offsets | None) -> Offsets | None:
        if doubt is None:
            return None
        lattice, offsets = doubt
        for correction in corrections:
            offsets = offsets * (1 - correction.region.on(lattice).ravel())
        return lattice, offsets

    return ImageSolution.of(one_way, outside_corrections(earlier.disagreement), outside_corrections(earlier.ambiguity))


def _slices(part: Grid, whole: Grid) -> list[slice]:
    """Where a part of a lattice lies in it."""
    first = np.rint(whole.to_index(part.origin)).astype(int)
    return list(map(slice, first, first + part.shape))


def _touching(points: np.ndarray, reaches: np.ndarray, rows: list[int]) -> list[list[int]]:
    """These rows in groups, such that the balls round the points of different groups do not meet."""
    groups: list[list[int]] = []
    for row in rows:
        meets = np.linalg.norm(points - points[row], axis=1) < reaches + reaches[row]
        joined = [other for group in groups if meets[group].any() for other in group]
        groups = [*(group for group in groups if not meets[group].any()), [*joined, row]]
    return groups


def _region(knots: Grid, points: np.ndarray, reaches: np.ndarray) -> WeightMap:
    """Balls round the points with soft edges, on the part of the knots' lattice that holds them."""
    index = knots.to_index(points)
    low = np.floor((index - reaches[:, None] / knots.spacing).min(0))
    high = np.ceil((index + reaches[:, None] / knots.spacing).max(0))
    lattice = Grid(tuple(int(n) for n in high - low + 1), knots.to_world(low), knots.steps).pad(2)
    places, depth = lattice.points(), np.zeros(lattice.count)
    for point, reach in zip(points, reaches):
        depth = np.maximum(depth, (1 - np.linalg.norm(places - point, axis=1) / reach) / FADE)
    depth = np.minimum(depth, 1).reshape(lattice.shape)
    return WeightMap(lattice, depth**2 * (3 - 2 * depth))  # The smoothstep


def _refitted(
    problem: Problem,
    start: Start,
    mapping: Editable,
    region: WeightMap,
    pairs: LandmarkPairs,
    miss: float,
    progress: Progress,
) -> ImageSolution:
    """A fit within a region, whose worst landmark the mapping misses by `miss` millimetres."""
    lattice, weights, d = region.grid, region.values, region.grid.dimension
    points, before = lattice.points(), mapping.mapped_lattice(lattice)
    linear = start.pose[:-1, :-1]
    pose = homogeneous(linear, np.average(before - points @ linear.T, 0, weights.ravel()))
    last = (apply_pose(np.linalg.inv(pose), before) - points).T.reshape(d, *lattice.shape)
    last += weights * (smoothed(last, FORGETTING * miss / lattice.spacing.mean(), d) - last)

    box = problem.scans.box(lattice.pad(-2).corners())
    wide = BSpline(REACH_IN_MISSES * miss / 2 + 2 * problem.detail, MISS_SD * miss)
    prior = build((wide + default_prior(lattice, problem.detail)).within(region), lattice)
    model: Model = _LocalModel(**fields_of(prior), last=Spline.through(last, lattice))
    model = model.with_pose(pose).posterior(pairs.selected(np.flatnonzero(region(pairs.fixed) > 0.2)))

    size = span(box)
    data = problem.image_data(box, pose, size, start.similar)
    one_way = OneWayFit(model, data, box, learns_amplitudes=False)
    return fit(one_way, None, pyramid(size, problem.detail, start.similar), progress=progress)
