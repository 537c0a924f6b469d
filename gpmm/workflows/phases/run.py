"""A cycle's registration from start to finish."""

from __future__ import annotations

import time
import warnings
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import SimpleITK as sitk

from gpmm import io
from gpmm.errors import GPMMWarning, InputError, RegistrationError
from gpmm.io.files.paths import PathLike
from gpmm.kernels import Kernel
from gpmm.models.model import Model
from gpmm.models.priors.default import PATCH
from gpmm.parallel import parallel_map, single_threaded_blas
from gpmm.progress import Progress, part, silent
from gpmm.registration.images.channels import Scans
from gpmm.registration.images.direction import Direction
from gpmm.registration.images.fitting import COARSEST, COARSEST_ALIKE, pyramid, span
from gpmm.registration.images.periodic import Cycle, PeriodicFit
from gpmm.registration.inputs import Side, check_dimensions
from gpmm.registration.prior import given_prior, read_if_saved
from gpmm.registration.scan import Source
from gpmm.registration.settings import Settings
from gpmm.registration.start.choice import Start
from gpmm.registration.task import Task
from gpmm.workflows.phases.inputs import Phase, Structures, choose_reference, list_phases
from gpmm.workflows.phases.result import Breathing, Deformation


def register_phases(
    phases: PathLike | Sequence[sitk.Image | PathLike],
    reference: float | None = None,
    *,
    percentages: Sequence[float] | None = None,
    series: Sequence[str | int] = (),
    model: Model | Kernel | PathLike | None = None,
    fixed_mask: Structures | None = None,
    fixed_exclude: Structures | None = None,
    settings: Settings | None = None,
    progress: Progress = silent,
    **choices: Any,
) -> Breathing:
    """Fit all phases of a cycle, such as a 4DCT, together.

    Parameters
    ----------
    phases
        Images, files or DICOM folders in the order of time, or one folder that holds them all.
    reference
        The phase that is the fixed image, in percent of the cycle. By default, the first.
    percentages
        When each phase was. By default, as the DICOM series' descriptions say, or else at even steps from 0.
    series
        The phases among the series of one DICOM folder, in order, each by its number, description or UID.
    model
        The prior in space, as for `gpmm.register`.
    fixed_mask, fixed_exclude
        Match only this part of the reference, or all but this.
    settings, **choices
        As for `gpmm.register`. Phases keep their stored pose unless an alignment is named.
    progress
        Called with the fraction of the work that is done, and the stage.

    Returns
    -------
    Breathing
        The transform at any phase, the mid-position scan, structures' paths and envelopes, and the ventilation.

    Raises
    ------
    InputError
        For unusable input.
    RegistrationError
        If a phase does not match the reference.

    Examples
    --------
    >>> breathing = register_phases("4dct", reference=50)  # doctest: +SKIP
    >>> breathing.envelope("tumour.seg.nrrd")  # doctest: +SKIP
    """
    listed, settings = list_phases(phases, percentages, series), replace(settings or Settings(), **choices)
    return fit_phases(listed, choose_reference(listed, reference), settings, model, fixed_mask, fixed_exclude, progress)


@single_threaded_blas()
def fit_phases(
    phases: Sequence[Phase],
    reference: int,
    settings: Settings,
    model: Model | Kernel | PathLike | None,
    fixed_mask: Structures | None,
    fixed_exclude: Structures | None,
    progress: Progress,
) -> Breathing:
    """`register_phases` for phases that are listed, and the number of the reference among them."""
    progress(0, "Reading")
    settings = _for_phases(settings)
    images = io.as_images(*(phase.source for phase in phases), series=[phase.series for phase in phases])
    began, model = time.perf_counter(), read_if_saved(model)
    sides = [
        _side(phase, image, *((fixed_mask, fixed_exclude) if number == reference else (None, None)))
        for number, (phase, image) in enumerate(zip(phases, images))
    ]
    fixed = sides.pop(reference)
    pairs = _pairs(fixed, sides, settings, model)
    prior = given_prior(model, pairs[0], settings.detail)
    tasks = [Task.of(scans, prior, settings, None, None) for scans in pairs]

    progress(0.05, "Aligning")
    hardest = _least_alike(pairs)
    start = _checked_start(tasks[hardest])
    poses = [start.pose] * len(tasks)
    if start.origin != "given":
        poses = [start.pose if task is tasks[hardest] else _checked_start(task).pose for task in tasks]
    task, deformation = tasks[hardest].resolved(start), None

    times = np.array([phase.percentage - phases[reference].percentage for phase in phases]) / 100
    cycle = Cycle(np.delete(times, reference))
    if settings.deformable:
        deformation = _deform(task, start, pairs, poses, cycle, part(progress, 0.1, 1))
    progress(1, "Registered")
    seconds = time.perf_counter() - began
    return Breathing(
        tuple(phases), tuple(images), reference, cycle, np.array(poses), deformation, task.settings, seconds
    )


def _for_phases(settings: Settings) -> Settings:
    """Phases show one person in one frame."""
    if settings.directions == "both" or settings.grow or settings.mirror:
        raise InputError("Phases are fitted forward only, without mirroring or growth. Leave that setting out.")
    if isinstance(settings.alignment, str) and settings.alignment == "auto":
        settings = replace(settings, alignment="none")
    subjects = "same" if settings.subjects == "auto" else settings.subjects
    return replace(settings, subjects=subjects, directions="forward")


def _side(phase: Phase, image: sitk.Image, mask: Structures | None, exclude: Structures | None) -> Side:
    side = Side.read("fixed", phase.source, image, None, mask, exclude, None)
    return replace(side, name=f"The phase at {phase.percentage:.3g}%")


def _pairs(fixed: Side, others: Sequence[Side], settings: Settings, model: object) -> list[Scans]:
    """The reference with each other phase. It is prepared once, and the others share one intensity window."""
    for side in others:
        check_dimensions(fixed, side)
    fits_grid = isinstance(model, Model) and model.domain.dimension == fixed.grid.dimension
    first = Scans(
        fixed, others[0], settings, model.domain.direction if isinstance(model, Model) and fits_grid else None
    )

    def paired(side: Side) -> Scans:
        scans = copy(first)
        scans.sides = (fixed, side)
        scans.sources = [first.sources[0], Source(side.image, side.name, first.sources[1].window)]
        return scans

    return [first, *parallel_map(paired, others[1:])]


def _least_alike(pairs: Sequence[Scans]) -> int:
    """The pair that differs most as stored. If that one matches, the others need no survey."""
    fixed = pairs[0].sources[0].overview
    voxel = span(fixed.grid) / COARSEST
    coarse = fixed.at(voxel)
    points = coarse.grid.points()

    def difference(scans: Scans) -> float:
        values, has_data = scans.sources[1].overview.read(points, voxel)
        return float(np.abs(values * has_data - coarse.values.ravel()).mean())

    return int(np.argmax(parallel_map(difference, pairs)))


def _checked_start(task: Task) -> Start:
    start = task.align()
    for finding in start.diagnostics:
        fixed, moving = task.scans.sides
        message = f"{moving.name} against {fixed.name.lower()}: {finding.message}"
        if finding.failed and not task.settings.keep_failed:
            raise RegistrationError(message, diagnostics=start.diagnostics)
        warnings.warn(message, GPMMWarning, stacklevel=2)
    return start


def _deform(
    task: Task, start: Start, pairs: Sequence[Scans], poses: Sequence[np.ndarray], cycle: Cycle, progress: Progress
) -> Deformation:
    """`task` and `start` are those of the pair that differs most."""
    settings, box = task.settings, task.boxes(start.pose)[0]
    assert settings.detail is not None
    model, size, voxel = task._model(0, box, task.prior, start.pose, None), span(box), settings.detail / PATCH
    if task.pairs is not None or model.prior_mean(box.corners()) is not None:
        raise InputError("The model has landmarks or a mean, which belong to one pair of scans. Give a plain prior.")
    directions = []
    for scans, pose in zip(pairs, poses):
        evidence = scans.evidence(scans.regions(box, pose, voxel), size, settings, start.alike)
        directions.append(Direction(model.with_pose(pose), evidence, box, settings.amplitudes == "learned"))
    schedule = pyramid(size, settings.detail, COARSEST_ALIKE if start.alike else COARSEST)
    coefficients = PeriodicFit(directions, cycle).run(schedule, size, progress)
    if not directions[0].level.informative:
        raise InputError("The reference has no contrast where it is matched. Enlarge its mask, or try another detail.")
    _check_order(directions, cycle)
    return Deformation(model, coefficients, box, settings.detail)


def _check_order(directions: Sequence[Direction], cycle: Cycle) -> None:
    """Warn if the anatomy goes to and fro more than once. Once round a circle is pi times its width."""
    level = directions[0].level
    fields = np.array([level.displacement(direction.active) for direction in directions])
    reach = np.linalg.norm(fields, axis=1).max(0)
    moving = fields[np.argsort(cycle.times % 1)][..., reach >= np.quantile(reach, 0.9)]
    tour = np.pad(moving, [(1, 1), (0, 0), (0, 0)])
    distances = np.array([np.linalg.norm(tour - field, axis=1).mean(1) for field in tour])
    if distances.max() > 2 * level.voxel and np.trace(distances, 1) > 1.15 * np.pi * distances.max():
        warnings.warn(
            "The anatomy goes to and fro more than once, so transforms between phases may be wrong. "
            "Check that the phases are in the order of one cycle.",
            GPMMWarning,
            stacklevel=2,
        )
