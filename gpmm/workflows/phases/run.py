"""A cycle's registration from start to finish."""

from __future__ import annotations

import time
import warnings
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Unpack

import numpy as np
import SimpleITK as sitk

from gpmm import io
from gpmm.errors import GPMMWarning, InputError, RegistrationError
from gpmm.io.files.paths import PathLike
from gpmm.parallel import parallel_map, single_threaded_blas
from gpmm.progress import Progress, part, silent
from gpmm.registration.images.channels import ScanPair
from gpmm.registration.images.fitting import COARSEST_ACROSS, pyramid, span
from gpmm.registration.images.one_way import OneWayFit
from gpmm.registration.images.periodic import Cycle, PeriodicFit
from gpmm.registration.inputs import Side, check_dimensions
from gpmm.registration.prior import PriorLike, axes_of, read_if_saved
from gpmm.registration.problem import Problem
from gpmm.registration.scan import Source
from gpmm.registration.settings import Choices, Settings
from gpmm.registration.start.choice import Start
from gpmm.workflows.phases.inputs import Phase, Structures, choose_reference, list_phases
from gpmm.workflows.phases.result import Breathing, Deformation


def register_phases(
    phases: PathLike | Sequence[sitk.Image | PathLike],
    reference: float | None = None,
    *,
    percentages: Sequence[float] | None = None,
    series: Sequence[str | int] = (),
    model: PriorLike | None = None,
    fixed_mask: Structures | None = None,
    fixed_exclude: Structures | None = None,
    settings: Settings | None = None,
    progress: Progress = silent,
    **choices: Unpack[Choices],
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
    >>> gpmm.register_phases("4dct")
    <Breathing of ... phases, from that at 0%>
    """
    listed, settings = list_phases(phases, percentages, series), replace(settings or Settings(), **choices)
    return fit_phases(listed, choose_reference(listed, reference), settings, model, fixed_mask, fixed_exclude, progress)


@single_threaded_blas()
def fit_phases(
    phases: Sequence[Phase],
    reference: int,
    settings: Settings,
    model: PriorLike | None,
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
        _side(phase, image, fixed_mask, fixed_exclude) if number == reference else _side(phase, image, None, None)
        for number, (phase, image) in enumerate(zip(phases, images))
    ]
    fixed = sides.pop(reference)
    pairs = _pairs(fixed, sides, settings, model)
    first = Problem.of(pairs[0], model, settings)
    problems = [replace(first, scans=scans) for scans in pairs]

    progress(0.05, "Aligning")
    hardest = _least_similar(pairs)
    start = _checked_start(problems[hardest])
    poses = [start.pose] * len(problems)
    if start.origin != "given":
        poses = [start.pose if problem is problems[hardest] else _checked_start(problem).pose for problem in problems]
    problem, deformation = problems[hardest].resolved(start), None

    times = np.array([phase.percentage - phases[reference].percentage for phase in phases]) / 100
    cycle = Cycle(np.delete(times, reference))
    if settings.deformable:
        deformation = _deform(problem, start, pairs, poses, cycle, part(progress, 0.1, 1))
    progress(1, "Registered")
    seconds = time.perf_counter() - began
    return Breathing(
        tuple(phases), tuple(images), reference, cycle, np.array(poses), deformation, problem.settings, seconds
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
    side = Side.read("fixed", phase.source, image, mask=mask, exclude=exclude)
    return replace(side, name=f"The phase at {phase.percentage:.3g}%")


def _pairs(fixed: Side, others: Sequence[Side], settings: Settings, model: PriorLike | None) -> list[ScanPair]:
    """The reference with each other phase. It is prepared once, and the others share one intensity window."""
    for side in others:
        check_dimensions(fixed, side)
    first = ScanPair(fixed, others[0], settings, axes_of(model, fixed.grid.dimension))

    def paired(side: Side) -> ScanPair:
        scans = copy(first)
        scans.sides = (fixed, side)
        scans.sources = [first.sources[0], Source(side.image, side.name, first.sources[1].window)]
        return scans

    return [first, *parallel_map(paired, others[1:])]


def _least_similar(pairs: Sequence[ScanPair]) -> int:
    """The pair that differs most as stored. If that one matches, the others need no coarse fit."""
    fixed = pairs[0].sources[0].overview
    voxel = span(fixed.grid) / COARSEST_ACROSS
    coarse = fixed.at(voxel)
    points = coarse.grid.points()

    def difference(scans: ScanPair) -> float:
        values, has_data = scans.sources[1].overview.read(points, voxel)
        return float(np.abs(values * has_data - coarse.values.ravel()).mean())

    return int(np.argmax(parallel_map(difference, pairs)))


def _checked_start(problem: Problem) -> Start:
    start = problem.align()
    for finding in start.diagnostics:
        fixed, moving = problem.scans.sides
        message = f"{moving.name} against {fixed.name.lower()}: {finding.message}"
        if finding.failed and not problem.settings.keep_failed:
            raise RegistrationError(message, diagnostics=start.diagnostics)
        warnings.warn(message, GPMMWarning, stacklevel=2)
    return start


def _deform(
    problem: Problem,
    start: Start,
    pairs: Sequence[ScanPair],
    poses: Sequence[np.ndarray],
    cycle: Cycle,
    progress: Progress,
) -> Deformation:
    """`problem` and `start` are those of the pair that differs most."""
    settings, box = problem.settings, problem.boxes(start.pose)[0]
    model, size = problem.model(0, box, problem.prior, start.pose, None), span(box)
    if problem.pairs is not None or model.prior_mean(box.corners()) is not None:
        raise InputError("The model has landmarks or a mean, which belong to one pair of scans. Give a plain prior.")
    fits = []
    for scans, pose in zip(pairs, poses):
        data = replace(problem, scans=scans).image_data(box, pose, size, start.similar)
        fits.append(OneWayFit(model.with_pose(pose), data, box, settings.amplitudes == "learned"))
    coefficients = PeriodicFit(fits, cycle).run(pyramid(size, problem.detail, start.similar), progress)
    if not fits[0].level.informative:
        raise InputError("The reference has no contrast where it is matched. Enlarge its mask, or try another detail.")
    _check_order(fits, cycle)
    return Deformation(model, coefficients, box, problem.detail)


def _check_order(fits: Sequence[OneWayFit], cycle: Cycle) -> None:
    """Warn if the anatomy goes to and fro more than once. Once round a circle is pi times its width."""
    level = fits[0].level
    fields = np.array([level.displacement(fit.active) for fit in fits])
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
