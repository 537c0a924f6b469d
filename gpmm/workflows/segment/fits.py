"""Ranking and registering atlases, here or on workers, and the little that is kept of each."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from gpmm.errors import GPMMWarning, RegistrationError
from gpmm.geometry.grid import Grid
from gpmm.geometry.intensities import bounding_box
from gpmm.geometry.landmarks import listing
from gpmm.geometry.segmentation import Marker
from gpmm.io.files.paths import expanded
from gpmm.mapping.lattices import thinning
from gpmm.progress import Progress, part, silent
from gpmm.registration.inputs import Side
from gpmm.registration.register import register
from gpmm.registration.result import Registration
from gpmm.transforms import map_points, probe, to_itk
from gpmm.workflows.cohort.runners import Workers
from gpmm.workflows.cohort.worker import Result, Task
from gpmm.workflows.segment.fusion import local_correlation
from gpmm.workflows.segment.library import Entry, Library
from gpmm.workflows.segment.regions import Intensities, SegmentBox
from gpmm.workflows.segment.result import AtlasOutcome

UNCERTAINTY_SAMPLES = 200_000
OUTLINE_POINTS = 500
"""So many points of a segment's surface are carried, to find its box in the scan."""
RANKING_ACROSS = 16
"""Aligned atlases are compared with the scan as if the fit's finest scale were the labels' extent over this."""
FILE_OPTIONS = ("model", "fixed_mask", "fixed_exclude", "alignment")
"""The options of a registration that may name a file."""

Options = Mapping[str, Any]
"""Arguments for `register`."""


@dataclass(frozen=True, eq=False)
class AtlasFit:
    """A registered atlas, without any of its voxels."""

    index: int
    """In the library."""
    transform: sitk.Transform
    """From points of the scan to the atlas's."""
    multimodal: bool
    detail: float
    doubts: tuple[str, ...]
    uncertainty: sitk.Image
    """In millimetres, on a coarse grid over the scan."""
    outlines: dict[str, np.ndarray]
    """For each segment, points (n, d) of its surface in the scan's space."""
    landmarks: np.ndarray
    markers: tuple[Marker, ...]
    """These two are in the scan's space."""

    @classmethod
    def of(
        cls,
        index: int,
        entry: Entry,
        atlas: Side,
        result: Registration,
        transform: sitk.Transform,
        to_scan: Callable[[np.ndarray], np.ndarray],
        uncertainty: sitk.Image,
    ) -> AtlasFit:
        """From a registration in either direction. `to_scan` maps points (n, d) as the inverse of `transform` does."""
        assert result.settings.detail is not None
        landmarks = np.empty((0, entry.dimension))
        if entry.landmarks is not None:
            landmarks, placed = entry.landmarks.points.copy(), entry.landmarks.placed
            landmarks[placed] = to_scan(landmarks[placed])
        return cls(
            index,
            transform,
            result.settings.similarity == "multimodal",
            result.settings.detail,
            result.doubts,
            uncertainty,
            {key: to_scan(_surface(segment_mask(entry, atlas, key))) for key in entry.segments},
            landmarks,
            tuple(replace(marker, points=to_scan(marker.points)) for marker in entry.markers),
        )

    def uncertainty_on(self, grid: Grid) -> np.ndarray:
        return probe(self.uncertainty, to_itk(np.eye(grid.dimension + 1)), grid).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Fitter:
    """Registers the atlases of a library to one scan, which is the fixed image."""

    scan: Intensities
    library: Library
    options: Options
    workers: Workers | None = None
    """None works in this process."""

    def ranked(self, progress: Progress) -> list[int]:
        """The atlases' indices, the one most like the scan first."""
        tasks = [_RankTask(self.scan, *self._inputs(index)) for index in range(len(self.library.entries))]
        scores = self._run(tasks, ["Picking atlases"] * len(tasks), progress)
        return sorted(range(len(scores)), key=lambda index: -scores[index])

    def fit_best(
        self, order: Sequence[int], count: int, progress: Progress
    ) -> tuple[list[AtlasFit], tuple[AtlasOutcome, ...]]:
        """Go down the order until `count` atlases are fitted, and every segment and landmark is in one of them.

        Atlases that fail are named in a warning. If all do, that is a `RegistrationError`.
        """
        results: dict[int, AtlasFit | RegistrationError] = {}
        while batch := self._needed(order, count, results):
            tasks = [_FitTask(self.scan.image, index, *self._inputs(index)) for index in batch]
            stages = [f"Registering atlas {index + 1}" for index in batch]
            results |= zip(batch, self._run(tasks, stages, part(progress, 1, 1) if results else progress))
        outcomes = tuple(_outcome(entry, results.get(index)) for index, entry in enumerate(self.library.entries))
        fits = [result for result in map(results.get, order) if isinstance(result, AtlasFit)]
        if not fits:
            first, names = results[order[0]], listing([outcome.name for outcome in outcomes])
            assert isinstance(first, RegistrationError)
            raise RegistrationError(f"No atlas could be fitted ({names}). {first}", first.diagnostics)
        for outcome in outcomes:
            verdict = " is left out" if outcome.status == "failed" else ""
            for message in outcome.messages:
                warnings.warn(f"Atlas {outcome.name}{verdict}: {message}", GPMMWarning, stacklevel=3)
        return fits, outcomes

    def _needed(self, order: Sequence[int], count: int, results: Mapping[int, object]) -> list[int]:
        """The atlases that are still to be fitted, if none of them fails."""
        picked: list[int] = []
        covered: set[str | int] = set()
        for index in order:
            contents = self.library.contents(index)
            has_failed = isinstance(results.get(index), RegistrationError)
            if not has_failed and (len(picked) < count or not contents <= covered):
                picked.append(index)
                covered |= contents
        return [index for index in picked if index not in results]

    def _inputs(self, index: int) -> tuple[Entry, Options]:
        """One atlas and the options. A cluster's workers have other working folders, so paths are absolute for them."""
        entry = self.library.entries[index]
        if self.workers is None or not self.workers.scheduler:
            return entry, self.options
        files = {name: _absolute(getattr(entry.atlas, name)) for name in ("image", "labels", "landmarks")}
        options = {name: _absolute(value) if name in FILE_OPTIONS else value for name, value in self.options.items()}
        return replace(entry, atlas=replace(entry.atlas, **files)), options

    def _run(self, tasks: Sequence[Task[Result]], stages: Sequence[str], progress: Progress) -> list[Result]:
        count = len(tasks)
        if self.workers is not None:
            return self.workers.run(tasks, lambda done: progress(done / count, stages[min(done, count - 1)]))
        results = []
        for number, (task, stage) in enumerate(zip(tasks, stages)):
            progress(number / count, stage)
            results.append(task.run(staged(part(progress, number / count, (number + 1) / count), stage)))
        return results


@dataclass(frozen=True, eq=False)
class _FitTask:
    scan: sitk.Image
    index: int
    entry: Entry
    options: Options

    def run(self, progress: Progress = silent) -> AtlasFit | RegistrationError:
        atlas = self.entry.read()
        try:
            result = register_quietly(self.scan, atlas.image, {**self.options, "keep_failed": False}, progress)
        except RegistrationError as error:
            return RegistrationError(str(error), error.diagnostics)  # Its traceback would keep the images alive.
        uncertainty = coarse_uncertainty(result)
        return AtlasFit.of(self.index, self.entry, atlas, result, result.transform, result.to_fixed, uncertainty)

    def crashed(self, cause: str) -> RegistrationError:
        return RegistrationError(cause)


@dataclass(frozen=True, eq=False)
class _RankTask:
    scan: Intensities
    entry: Entry
    options: Options

    def run(self, progress: Progress = silent) -> float:
        """The mean local correlation round the atlas's labels and landmarks, once it is aligned. It may be -inf."""
        atlas, grid = self.entry.read(), Grid.of(self.scan.image)
        options = {**self.options, "deformable": False, "keep_failed": True}
        result = register_quietly(self.scan.image, atlas.image, options)
        points = [] if atlas.segments is None else [_surface(atlas.segments.mask())]
        if atlas.landmarks is not None:
            points.append(atlas.landmarks.points[atlas.landmarks.placed])
        carried = map_points(result.transform, np.vstack(points), inverse=True)
        carried = carried[grid.contains(carried)]
        if not len(carried):
            return -np.inf
        region = SegmentBox.around(carried, grid, float(np.ptp(carried, axis=0).max()) / RANKING_ACROSS)
        warped = Intensities.of(atlas.image, atlas.name).warped(result.transform, region.grid)
        multimodal = result.settings.similarity == "multimodal"
        correlation = local_correlation(region, self.scan.within(region.box), warped, multimodal)
        index = region.grid.to_index(carried).T
        return float(ndimage.map_coordinates(correlation, index, order=0, mode="nearest").mean())

    def crashed(self, cause: str) -> float:
        return -np.inf


def register_quietly(
    fixed: sitk.Image, moving: sitk.Image, options: Options, progress: Progress = silent
) -> Registration:
    """Register without warning of the doubts, so that they can be given with the atlas's name."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", GPMMWarning)
        result = register(fixed, moving, **options, progress=progress)
    for warning in caught:
        if str(warning.message) not in result.doubts:
            warnings.warn(warning.message, stacklevel=2)
    return result


def coarse_grid(grid: Grid) -> Grid:
    """The points over an image at which a fit's uncertainty is kept."""
    return grid.crop(*thinning(grid, UNCERTAINTY_SAMPLES)).pad(1)


def coarse_uncertainty(result: Registration) -> sitk.Image:
    """Over the fixed image, in millimetres. That of an alignment alone is taken to be the finest scale."""
    grid = coarse_grid(result.fixed.grid)
    if result.settings.deformable:
        return result.uncertainty(grid)
    return grid.image(np.full(grid.shape, result.settings.detail, np.float32))


def segment_mask(entry: Entry, atlas: Side, key: str) -> sitk.Image:
    """1 inside one segment of an atlas, in a box round it."""
    assert atlas.segments is not None
    inside = np.zeros(atlas.segments.grid.shape, bool)
    for segment in entry.segments[key]:
        inside |= sitk.GetArrayViewFromImage(atlas.segments.layers[segment.layer]) == segment.value
    box = bounding_box(inside, margin=0.01)
    return atlas.segments.grid.crop(*box).image(inside[box].astype(np.uint8))


def staged(progress: Progress, stage: str) -> Progress:
    """The same progress, under one name for all its stages."""
    return lambda fraction, _stage: progress(fraction, stage)


def _outcome(entry: Entry, result: AtlasFit | RegistrationError | None) -> AtlasOutcome:
    if result is None:
        return AtlasOutcome(entry.atlas.name, "not picked")
    if isinstance(result, RegistrationError):
        return AtlasOutcome(entry.atlas.name, "failed", (str(result),))
    return AtlasOutcome(entry.atlas.name, "used", result.doubts, result.transform)


def _surface(mask: sitk.Image) -> np.ndarray:
    """Some points (n, d) all over a mask's surface, with its outermost ones."""
    inside = sitk.GetArrayViewFromImage(mask) != 0
    index = np.argwhere(inside & ~ndimage.binary_erosion(inside))
    picked = np.random.default_rng(0).choice(len(index), min(len(index), OUTLINE_POINTS), replace=False)
    return Grid.of(mask).to_world(index[np.r_[picked, index.argmin(0), index.argmax(0)]])


def _absolute(source: Any) -> Any:
    """The full path, if this names a file or a folder."""
    if isinstance(source, str | os.PathLike) and expanded(source).exists():
        return expanded(source).resolve()
    return source
