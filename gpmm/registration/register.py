"""Image registration from start to finish."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import Unpack

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

from gpmm.errors import InputError, RegistrationError
from gpmm.geometry.landmarks import pair
from gpmm.io import ImageLike, LandmarksLike, SegmentationLike, SurfaceLike, TransformLike, as_images, as_transform
from gpmm.models.priors.default import SLIDING
from gpmm.parallel import single_threaded_blas
from gpmm.progress import Progress, part, silent
from gpmm.registration import landmarks, refit
from gpmm.registration.diagnostics import Diagnostic, warn
from gpmm.registration.export import to_spline
from gpmm.registration.images.channels import ScanPair
from gpmm.registration.inputs import Side, check_both, check_dimensions
from gpmm.registration.joints.bend import Bend, kept_pairs
from gpmm.registration.joints.choice import asks_for_joints, with_joints
from gpmm.registration.prior import PriorLike, axes_of, read_if_saved
from gpmm.registration.problem import Problem
from gpmm.registration.result import Refit, Registration
from gpmm.registration.settings import Choices, Settings, with_choices
from gpmm.registration.start.choice import Start
from gpmm.transforms import map_points, to_itk


def register(
    fixed: ImageLike,
    moving: ImageLike,
    *,
    model: PriorLike | None = None,
    fixed_landmarks: LandmarksLike | None = None,
    moving_landmarks: LandmarksLike | None = None,
    landmark_sd: ArrayLike | None = None,
    landmark_covariance: ArrayLike | None = None,
    fixed_mask: SegmentationLike | None = None,
    moving_mask: SegmentationLike | None = None,
    fixed_exclude: SegmentationLike | None = None,
    moving_exclude: SegmentationLike | None = None,
    fixed_segments: SegmentationLike | None = None,
    moving_segments: SegmentationLike | None = None,
    fixed_surface: SurfaceLike | None = None,
    moving_surface: SurfaceLike | None = None,
    previous: Registration | TransformLike | None = None,
    settings: Settings | None = None,
    progress: Progress = silent,
    **choices: Unpack[Choices],
) -> Registration:
    """Find the mapping from the fixed image to the moving one. Every input is an object or a path.

    Parameters
    ----------
    fixed, moving
        SimpleITK images, files or DICOM folders; both 3D or both 2D.
    model
        The prior, as a `Model`, a kernel, a preset's name or a file. By default, multi-scale B-splines.
    fixed_landmarks, moving_landmarks
        Corresponding points in LPS millimetres, paired by label, or by order if they share no label. They also propose
        a pose. A pair that would tear apart what the images match well is left out, and named in a warning.
    landmark_sd, landmark_covariance
        The uncertainty of all pairs or of each: in millimetres, or as (d, d) matrices in square millimetres along the
        fixed image's world axes. By default it is what the files state, or else a 250th of the anatomy's longest side.
        0 makes the pairs exact.
    fixed_mask, moving_mask
        Match only this: any value but 0, on any grid. A small mask gives its region finer detail, and the result then
        holds only within it.
    fixed_exclude, moving_exclude
        Match everything but this, such as a tumour or a resection. The prior carries the deformation across it.
    fixed_segments, moving_segments
        Segments of the same name, or label value, are brought to overlap.
    fixed_surface, moving_surface
        Two meshes of one structure, which are brought onto each other. Either may be partial.
    previous
        A last result, or any transform between these images, to correct. It is fitted again only round the landmarks
        that it misses by more than their uncertainty, freely whatever the `model`, and stays the same elsewhere. Give
        all landmarks, the earlier ones too. A `Registration` also brings its settings.
    settings
        How to register. By default the images decide.
    progress
        A function of the fraction done and the stage. It cancels by raising.
    **choices
        Single fields of `Settings`, such as `subjects="same"` or `detail=5`, which take precedence.

    Returns
    -------
    Registration
        The transform, the posterior, the choices that were made, and any diagnostics.

    Raises
    ------
    InputError
        For unusable input.
    RegistrationError
        When the fit has failed, unless `keep_failed` is set. Its `diagnostics` say why.

    Examples
    --------
    >>> result = gpmm.register("fixed.nrrd", "moving.nrrd")
    >>> gpmm.io.write_image(result.warp(), "warped.nrrd")
    >>> points = {"fixed_landmarks": "F.mrk.json", "moving_landmarks": "M.mrk.json"}
    >>> gpmm.register("fixed.nrrd", "moving.nrrd", previous=result, **points).start
    'previous'
    """
    progress(0, "Reading")
    if settings is None:
        settings = previous.settings if isinstance(previous, Registration) else Settings()
    requested = with_choices(settings, choices)
    check_both("landmarks", fixed_landmarks, moving_landmarks)
    check_both("segments", fixed_segments, moving_segments)
    check_both("surfaces", fixed_surface, moving_surface)
    fixed_image, moving_image = as_images(fixed, moving)
    fixed_side = Side.read(
        "fixed", fixed, fixed_image, fixed_landmarks, fixed_mask, fixed_exclude, fixed_segments, fixed_surface
    )
    moving_side = Side.read(
        "moving", moving, moving_image, moving_landmarks, moving_mask, moving_exclude, moving_segments, moving_surface
    )
    check_dimensions(fixed_side, moving_side)
    model = read_if_saved(model)
    began = time.perf_counter()
    with single_threaded_blas():
        progress(0.05, "Aligning")
        scans = ScanPair(fixed_side, moving_side, requested, axes_of(model, fixed_side.grid.dimension))
        problem = Problem.of(scans, model, requested, landmark_sd, landmark_covariance)
        if previous is None:
            result = _registered(problem, began, progress)
        else:
            sd_is_stated = landmark_sd is not None or landmark_covariance is not None
            result = _refitted(problem, previous, sd_is_stated, began, progress)
    _raise_if_failed(result.diagnostics, requested)
    warn(result.diagnostics)
    progress(1, "Registered")
    return result


def _registered(problem: Problem, began: float, progress: Progress) -> Registration:
    """`began` is the time from which the result's seconds count."""
    start = problem.align()
    result = _fitted(problem, start, began, progress)
    # Another person's bones match when they are cut into rigid pieces, but the fit then finds that those deform.
    is_bend_doubtful = result.bend is not None and result.settings.bones == "free" and not asks_for_joints(problem)
    if not is_bend_doubtful or start.diagnostics:
        return result
    locked = replace(problem, settings=replace(problem.settings, joints="locked"))
    unbent = replace(_fitted(locked, start, began, part(progress, 0.95, 1)), requested=problem.settings)
    return replace(max(result, unbent, key=_matched_share), seconds=unbent.seconds)


def _matched_share(result: Registration) -> float:
    return 0 if result.fit is None else result.fit.matches.mean_agreement * result.fit.overlap


def _fitted(problem: Problem, start: Start, began: float, progress: Progress) -> Registration:
    requested, (fixed, moving) = problem.settings, problem.scans.sides
    given_pairs = problem.pairs
    problem, start, bend = with_joints(problem, start)
    problem, alignment_seconds = problem.resolved(start), time.perf_counter() - began
    settings, diagnostics, solution, transform = problem.settings, start.diagnostics, None, to_itk(start.pose)
    if not fixed.masked and not moving.masked:  # Masks at fault are named by the fit.
        _raise_if_failed(diagnostics, requested)
    is_hopeless = any(finding.failed and finding.code != "no-match" for finding in diagnostics)
    if requested.deformable and not is_hopeless:
        problem, contradicted = problem.screened(start)
        solution = problem.deform(start, requested.bones == "auto", part(progress, 0.2, 0.95))
        diagnostics = (problem.check_overlap(solution) or diagnostics) + contradicted
        spline = to_spline(solution.model, solution.coefficients, solution.domain, problem.detail, fixed.grid)
        if bend is None:
            transform = to_itk(start.pose, spline)
        else:
            bend = bend.eased(spline, fixed.grid)
            transform, problem = bend.transform(spline), replace(problem, pairs=kept_pairs(given_pairs, problem.pairs))
        diagnostics += _missed_landmarks(problem, start.pose, transform)
        lungs = "sliding" if SLIDING in solution.model.names else "attached"
        settings = replace(settings, bones="rigid" if solution.rigid_bones else "free", lungs=lungs)
    return Registration(
        transform=transform,
        pose=start.pose,
        fixed=fixed,
        moving=moving,
        landmarks=problem.pairs,
        fit=solution,
        settings=replace(settings, joints="locked" if bend is None else "free"),
        bend=bend,
        requested=requested,
        start=start.origin,
        seconds=time.perf_counter() - began,
        alignment_seconds=alignment_seconds,
        diagnostics=diagnostics,
    )


def _refitted(
    problem: Problem, previous: Registration | TransformLike, sd_is_stated: bool, began: float, progress: Progress
) -> Refit:
    """`sd_is_stated` says whether the call gave the landmarks' uncertainty. Their files may give it too."""
    requested, (fixed, moving) = problem.settings, problem.scans.sides
    if not requested.deformable:
        raise InputError("An alignment alone cannot be corrected locally. Leave the previous result out.")
    diagnostics: tuple[Diagnostic, ...] = ()
    earlier_solution, earlier_pairs, earlier_corrections = None, None, tuple[refit.Correction, ...]()
    if isinstance(previous, Registration):
        if not (previous.fixed.grid.matches(fixed.grid) and previous.moving.grid.matches(moving.grid)):
            raise InputError("The previous result is of other images, or of these exchanged. Register without it.")
        last, earlier_solution, earlier_pairs = previous.transform, previous.fit, previous.landmarks
        diagnostics = tuple(finding for finding in previous.diagnostics if not finding.code.startswith("landmarks"))
        if isinstance(previous, Refit):
            earlier_solution, earlier_corrections = previous.earlier, previous.corrections
    else:
        last = as_transform(previous, fixed.image, moving.image)
        diagnostics = refit.checked(problem.scans, last)
    start = refit.previous_start(problem, last)
    problem, alignment_seconds = problem.resolved(start), time.perf_counter() - began
    if problem.pairs is not None:
        landmarks.check_order(problem.pairs, start.pose)
    if fixed.landmarks is not None and moving.landmarks is not None:
        sd_is_stated |= pair(fixed.landmarks, moving.landmarks).covariances is not None
    transform, corrections = refit.corrected(
        problem, start, last, earlier_pairs, sd_is_stated, part(progress, 0.2, 0.95)
    )
    return Refit(
        transform=transform,
        pose=start.pose,
        fixed=fixed,
        moving=moving,
        landmarks=problem.pairs,
        fit=None,
        bend=previous.bend if isinstance(previous, Registration) else Bend.of(last),
        settings=problem.settings,
        requested=requested,
        start=start.origin,
        seconds=time.perf_counter() - began,
        alignment_seconds=alignment_seconds,
        diagnostics=diagnostics + _missed_landmarks(problem, start.pose, transform),
        corrections=earlier_corrections + corrections,
        prior=problem.prior,
        earlier=earlier_solution,
    )


def _missed_landmarks(problem: Problem, pose: np.ndarray, transform: sitk.Transform) -> tuple[Diagnostic, ...]:
    if problem.pairs is None:
        return ()
    return landmarks.missed(problem.pairs, pose, map_points(transform, problem.pairs.fixed))


def _raise_if_failed(diagnostics: tuple[Diagnostic, ...], settings: Settings) -> None:
    failures = [finding for finding in diagnostics if finding.failed]
    if failures and not settings.keep_failed:
        raise RegistrationError(failures[0].message, diagnostics=diagnostics)
