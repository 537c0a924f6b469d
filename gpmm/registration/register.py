"""Image registration from start to finish."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import Any

from gpmm.errors import RegistrationError
from gpmm.io import as_images
from gpmm.models.model import Model
from gpmm.models.priors.default import SLIDING
from gpmm.parallel import single_threaded_blas
from gpmm.progress import Progress, part, silent
from gpmm.registration import landmarks
from gpmm.registration.diagnostics import Diagnostic, warn
from gpmm.registration.export import to_spline
from gpmm.registration.images.channels import Scans
from gpmm.registration.inputs import Side, check_both, check_dimensions
from gpmm.registration.prior import given_prior, read_if_saved
from gpmm.registration.result import Registration
from gpmm.registration.settings import Settings
from gpmm.registration.task import Task
from gpmm.transforms import map_points, to_itk


def register(
    fixed: Any,
    moving: Any,
    *,
    model: Any = None,
    fixed_landmarks: Any = None,
    moving_landmarks: Any = None,
    landmark_sd: Any = None,
    landmark_covariance: Any = None,
    fixed_mask: Any = None,
    moving_mask: Any = None,
    fixed_exclude: Any = None,
    moving_exclude: Any = None,
    fixed_segments: Any = None,
    moving_segments: Any = None,
    settings: Settings | None = None,
    progress: Progress = silent,
    **choices: Any,
) -> Registration:
    """Find the mapping from the fixed image to the moving one. Every input is an object or a path.

    Parameters
    ----------
    fixed, moving
        SimpleITK images, files or DICOM folders; both 3D or both 2D.
    model
        The prior, as a `Model`, a kernel, a preset's name or a file. By default, multi-scale B-splines.
    fixed_landmarks, moving_landmarks
        Corresponding points, in LPS millimetres.
    landmark_sd, landmark_covariance
        The uncertainty of all pairs or of each: in millimetres, or as (d, d) matrices in square millimetres.
    fixed_mask, moving_mask
        Match only this.
    fixed_exclude, moving_exclude
        Match everything but this.
    fixed_segments, moving_segments
        Segments of the same name are brought to overlap.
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
    >>> result = register("inhale.nii.gz", "exhale.nii.gz", subjects="same")  # doctest: +SKIP
    """
    progress(0, "Reading")
    requested = replace(settings or Settings(), **choices)
    check_both("landmarks", fixed_landmarks, moving_landmarks)
    check_both("segments", fixed_segments, moving_segments)
    images = as_images(fixed, moving)
    first = Side.read("fixed", fixed, images[0], fixed_landmarks, fixed_mask, fixed_exclude, fixed_segments)
    second = Side.read("moving", moving, images[1], moving_landmarks, moving_mask, moving_exclude, moving_segments)
    check_dimensions(first, second)
    model = read_if_saved(model)
    began = time.perf_counter()
    with single_threaded_blas():
        progress(0.05, "Aligning")
        fits_grid = isinstance(model, Model) and model.domain.dimension == first.grid.dimension
        scans = Scans(first, second, requested, model.domain.direction if fits_grid else None)
        task = Task.of(scans, given_prior(model, scans, requested.detail), requested, landmark_sd, landmark_covariance)
        start = task.align()
        task, aligned = task.resolved(start), time.perf_counter()
        chosen, diagnostics, fit, transform = task.settings, start.diagnostics, None, to_itk(start.pose)
        hopeless = any(finding.failed and finding.code != "no-match" for finding in diagnostics)
        if not scans.sides[0].masked and not scans.sides[1].masked:  # Masks at fault are named by the fit.
            _raise_if_failed(diagnostics, requested)
        if requested.deformable and not hopeless:
            task, contradicted = task.screened(start)
            fit = task.deform(start, requested.bones == "auto", part(progress, 0.2, 0.95))
            diagnostics = (task.check(fit) or diagnostics) + contradicted
            assert chosen.detail is not None
            transform = to_itk(
                start.pose, to_spline(fit.model, fit.coefficients, fit.domain, chosen.detail, first.grid)
            )
            if task.pairs is not None:
                diagnostics += landmarks.missed(task.pairs, start.pose, map_points(transform, task.pairs.fixed))
            lungs = "sliding" if SLIDING in fit.model.names else "attached"
            chosen = replace(chosen, bones="rigid" if fit.rigid_bones else "free", lungs=lungs)
    _raise_if_failed(diagnostics, requested)
    warn(diagnostics)
    progress(1, "Registered")
    seconds = (time.perf_counter() - began, aligned - began)
    return Registration(
        transform, start.pose, first, second, task.pairs, fit, chosen, requested, start.origin, *seconds, diagnostics
    )


def _raise_if_failed(diagnostics: tuple[Diagnostic, ...], settings: Settings) -> None:
    failures = [finding for finding in diagnostics if finding.failed]
    if failures and not settings.keep_failed:
        raise RegistrationError(failures[0].message, diagnostics=diagnostics)
