"""Registering the atlases, here or on workers, and the little that is kept of each."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np
import SimpleITK as sitk

from gpmm.errors import GPMMWarning, RegistrationError
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import listing
from gpmm.geometry.sampling import along_axes, linear_weights
from gpmm.geometry.segmentation import Marker, Segmentation
from gpmm.io.files.paths import expanded
from gpmm.progress import Progress, part, silent
from gpmm.registration.inputs import Side
from gpmm.registration.result import Registration
from gpmm.registration.start.choice import given_pose
from gpmm.transforms import from_itk
from gpmm.workflows.cohort.runners import Workers
from gpmm.workflows.cohort.worker import Result, Task
from gpmm.workflows.segment.atlases import Atlas
from gpmm.workflows.segment.library import Entry, Library
from gpmm.workflows.segment.outlines import Outlines, outlines_of
from gpmm.workflows.segment.placement import lie_apart, most_agreed, pose_onto
from gpmm.workflows.segment.ranking import RankTask
from gpmm.workflows.segment.regions import Intensities
from gpmm.workflows.segment.registering import (
    Options,
    coarse_uncertainty,
    register_quietly,
    settings_of,
    staged,
    worded,
)
from gpmm.workflows.segment.result import AtlasOutcome

FILE_OPTIONS = ("model", "fixed_mask", "fixed_exclude", "alignment")
"""The options of a registration that may name a file."""

_MOVED = (
    "It first landed beside the others, and was fitted again in their place. "
    "If the scan shows several such structures, check that this is the right one, or crop it to that."
)
Source = TypeVar("Source")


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
            tuple(map(worded, result.diagnostics)),
            uncertainty,
            {key: to_scan(points) for key, points in outlines_of(entry, atlas).items()},
            landmarks,
            tuple(replace(marker, points=to_scan(marker.points)) for marker in entry.markers),
        )

    def uncertainty_on(self, grid: Grid) -> np.ndarray:
        """At the points of a box of the scan."""
        coarse = Grid.of(self.uncertainty)
        weights = list(map(linear_weights, grid.axes_in(coarse) or (), coarse.shape))
        return along_axes(sitk.GetArrayViewFromImage(self.uncertainty), weights).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Fitter:
    """Registers the atlases of a library to one scan, which is the fixed image."""

    scan: Intensities
    library: Library
    options: Options
    workers: Workers | None = None
    """None works in this process."""
    known: Outlines | None = None
    """Where the segments lie in the scan, if that is known, as it is in a template."""

    def ranked(self, progress: Progress) -> list[int]:
        """The atlases' indices, the one most like the scan first."""
        tasks = [RankTask(self.scan, *self._inputs(index)) for index in range(len(self.library.entries))]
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
        fits = [result for result in map(results.get, order) if isinstance(result, AtlasFit)]
        refits = {fit.index: fit for fit in self._refitted_strays(fits, part(progress, 1, 1))}
        fits, results = [refits.get(fit.index, fit) for fit in fits], results | refits
        outcomes = tuple(_outcome(entry, results.get(index)) for index, entry in enumerate(self.library.entries))
        if not fits:
            first, names = results[order[0]], listing([outcome.name for outcome in outcomes])
            assert isinstance(first, RegistrationError)
            raise RegistrationError(f"No atlas could be fitted ({names}). {first}", first.diagnostics)
        for outcome in outcomes:
            verdict = " is left out" if outcome.status == "failed" else ""
            for message in outcome.messages:
                warnings.warn(f"Atlas {outcome.name}{verdict}: {message}", GPMMWarning, stacklevel=3)
        return fits, outcomes

    def guided(self, fits: list[AtlasFit], guide: Segmentation, progress: Progress) -> list[AtlasFit]:
        """The fits made again from their poses, with each atlas's segments also drawn onto the scan's own.

        The names in `guide` are keys. Where such a fit fails, the earlier one stands.
        """
        tasks = []
        for fit in fits:
            entry, options = self._inputs(fit.index)
            options = {**options, "alignment": from_itk(fit.transform)[0], "deformable": True}
            tasks.append(_FitTask(self.scan.image, fit.index, entry, options, guide))
        results = self._run(tasks, [f"Matching the labels of atlas {fit.index + 1}" for fit in fits], progress)
        return [result if isinstance(result, AtlasFit) else fit for fit, result in zip(fits, results)]

    def _refitted_strays(self, fits: list[AtlasFit], progress: Progress) -> list[AtlasFit]:
        """New fits of the atlases whose segments landed apart from the others', started from where those lie.

        An atlas that goes astray from there too keeps its first fit. So does any under a pose that the user gave.
        """
        if not fits or given_pose(settings_of(self.options).alignment, self.scan.image.GetDimension()) is not None:
            return []
        detail = fits[0].detail
        wanted = self.known or most_agreed([fit.outlines for fit in fits if fit.outlines] or [{}], detail)
        tasks = []
        for fit in fits:
            if lie_apart(fit.outlines, wanted, detail):
                entry, options = self._inputs(fit.index)
                pose = pose_onto(fit.transform, fit.outlines, wanted)
                tasks.append(_FitTask(self.scan.image, fit.index, entry, {**options, "alignment": pose}))
        if not tasks:
            return []
        results = self._run(tasks, [f"Registering atlas {task.index + 1} again" for task in tasks], progress)
        refits = [fit for fit in results if isinstance(fit, AtlasFit) and not lie_apart(fit.outlines, wanted, detail)]
        return refits if self.known else [replace(fit, doubts=(*fit.doubts, _MOVED)) for fit in refits]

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
        given = entry.atlas
        atlas = Atlas(_absolute(given.image), _absolute(given.labels), _absolute(given.landmarks), given.name)
        options = {name: _absolute(value) if name in FILE_OPTIONS else value for name, value in self.options.items()}
        return replace(entry, atlas=atlas), options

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
    guide: Segmentation | None = None
    """The scan's own segments, named by their keys."""

    def run(self, progress: Progress = silent) -> AtlasFit | RegistrationError:
        atlas = self.entry.read()
        options = {**self.options, **self._shared_segments(atlas), "keep_failed": False}
        try:
            result = register_quietly(self.scan, atlas.image, options, progress)
        except RegistrationError as error:
            return RegistrationError(str(error), error.diagnostics)  # Its traceback would keep the images alive.
        uncertainty = coarse_uncertainty(result)
        return AtlasFit.of(self.index, self.entry, atlas, result, result.transform, result.to_fixed, uncertainty)

    def crashed(self, cause: str) -> RegistrationError:
        return RegistrationError(cause)

    def _shared_segments(self, atlas: Side) -> dict[str, Segmentation]:
        """Those that both the guide and the atlas have, as arguments for `register`."""
        if self.guide is None or atlas.segments is None:
            return {}
        fixed, moving = self.guide, self.entry.keyed(atlas.segments)
        shared = {segment.name for segment in fixed.segments} & self.entry.segments.keys()
        if not shared:
            return {}
        fixed, moving = (_only(side, sorted(shared)) for side in (fixed, moving))
        return {"fixed_segments": fixed, "moving_segments": moving}


def _outcome(entry: Entry, result: AtlasFit | RegistrationError | None) -> AtlasOutcome:
    if result is None:
        return AtlasOutcome(entry.atlas.name, "not picked")
    if isinstance(result, RegistrationError):
        return AtlasOutcome(entry.atlas.name, "failed", (str(result),))
    return AtlasOutcome(entry.atlas.name, "used", result.doubts, result.transform)


def _only(segmentation: Segmentation, names: list[str]) -> Segmentation:
    """Without the other segments. A registration takes a lone segment to be all that its layers hold."""
    if len(names) == 1:
        return Segmentation.of(segmentation.mask(names))
    return replace(segmentation, segments=tuple(segmentation.select(names)))


def _absolute(source: Source) -> Source | Path:
    """The full path, if this names a file or a folder."""
    if isinstance(source, str | os.PathLike) and expanded(source).exists():
        return expanded(source).resolve()
    return source
