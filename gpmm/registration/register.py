"""Image registration from start to finish."""

from __future__ import annotations

import time
from typing import Any

from gpmm.io import as_images
from gpmm.parallel import single_threaded_blas
from gpmm.progress import Progress, part, silent
from gpmm.registration import checks
from gpmm.registration.channels import Scans
from gpmm.registration.inputs import Side, check_both, check_dimensions
from gpmm.registration.prior import chosen_detail, given_prior
from gpmm.registration.result import Registration
from gpmm.registration.task import Task
from gpmm.transforms import to_itk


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
    similarity: str = "correlation",
    alignment: Any = "auto",
    deformable: bool = True,
    mirror: bool = False,
    detail: float | None = None,
    grow: int = 0,
    progress: Progress = silent,
) -> Registration:
    """Find the mapping from the fixed image to the moving one. Every input is an object or a path.

    model: the prior, as a `Model`, a kernel, a preset's name or a file; by default, multi-scale B-splines.
    landmark_sd, landmark_covariance: the uncertainty of all pairs or of each, in millimetres or as (d, d) matrices.
    fixed_mask, moving_mask: match only this. fixed_exclude, moving_exclude: match everything else.
    fixed_segments, moving_segments: segments of the same name are brought to overlap.
    similarity: "correlation", "difference", "multimodal", or "none" to match the segments alone.
    alignment: "auto", "rigid", "similarity", "affine", "none", or a linear transform to start from.
    deformable: False makes the alignment the only step.
    mirror: register a left side to a right one.
    detail: the finest scale in millimetres; by default it follows the data.
    grow: the number of functions that a Newton basis may gain where the images ask for them.

    Raises `InputError` for unusable input, and `RegistrationError` when the fit has clearly failed.
    """
    progress(0, "Reading")
    check_both("landmarks", fixed_landmarks, moving_landmarks)
    check_both("segments", fixed_segments, moving_segments)
    images = as_images(fixed, moving)
    first = Side.read("fixed", fixed, images[0], fixed_landmarks, fixed_mask, fixed_exclude, fixed_segments)
    second = Side.read("moving", moving, images[1], moving_landmarks, moving_mask, moving_exclude, moving_segments)
    check_dimensions(first, second)
    began = time.perf_counter()
    with single_threaded_blas():
        progress(0.05, "Aligning")
        scans = Scans(first, second, similarity)
        task = Task.of(scans, given_prior(model, scans, detail), landmark_sd, landmark_covariance)
        start, pairs = task.align(alignment, mirror, final=not deformable), task.pairs
        aligned = time.perf_counter()
        settings = {"start": start.origin, "landmarks": 0 if pairs is None else len(pairs.fixed), "mirror": mirror}
        if deformable:
            task = task.narrowed(start.pose)
            detail = chosen_detail(detail, task.domain)
            found, transform, doubts = task.deform(start, detail, grow, part(progress, 0.2, 0.95))
            settings |= {"similarity": similarity, "detail_mm": detail, "prior": repr(found.model.kernel)}
        else:
            found, transform, doubts = None, to_itk(start.pose), checks.judged_alignment(start)
    progress(1, "Registered")
    seconds = (time.perf_counter() - began, aligned - began)
    return Registration(transform, start.pose, first, second, pairs, found, settings, *seconds, checks.voiced(doubts))
