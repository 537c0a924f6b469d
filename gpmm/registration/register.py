"""Image registration from start to finish."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import Any

import numpy as np

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import LandmarkPairs, pair
from gpmm.io import as_images
from gpmm.kernels import Kernel, Rigid
from gpmm.models.default_prior import PATCH, typical_size
from gpmm.models.model import Model
from gpmm.models.observations import default_sd, joined, observed
from gpmm.parallel import single_threaded_blas
from gpmm.progress import Progress, part, silent
from gpmm.registration import checks
from gpmm.registration.channels import Scans
from gpmm.registration.export import to_spline
from gpmm.registration.fitting import fit, pyramid
from gpmm.registration.inputs import Side, check_pair
from gpmm.registration.prior import built, chosen_detail, fitted_box, given_prior
from gpmm.registration.result import Registration
from gpmm.registration.start import Start, find_start, given_pose, local_pose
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
    images = as_images(fixed, moving)
    first = Side.read("fixed", fixed, images[0], fixed_landmarks, fixed_mask, fixed_exclude, fixed_segments)
    second = Side.read("moving", moving, images[1], moving_landmarks, moving_mask, moving_exclude, moving_segments)
    check_pair(first, second)
    began = time.perf_counter()
    with single_threaded_blas():
        progress(0.05, "Aligning")
        scans = Scans(first, second, similarity)
        prior = given_prior(model, scans, detail)
        box = fitted_box(prior, scans)
        pairs = _pairs(first, second, landmark_sd, landmark_covariance, prior, scans.box(None))
        domain = box if pairs is None else _enclosing(box, pairs.fixed, first.grid)
        scale = chosen_detail(detail, domain)
        start = _start(scans, prior, pairs, alignment, mirror, box, deformable)
        aligned = time.perf_counter()
        settings = {"start": start.origin, "landmarks": 0 if pairs is None else len(pairs.fixed), "mirror": mirror}
        if deformable:
            posed = built(prior, domain, scale).prior.with_pose(start.pose)
            if pairs is not None:
                checks.check_order(pairs, start.pose)
                posed = posed.posterior(pairs)
            if grow < 0 or (grow and not posed.can_grow):
                raise InputError('Only a Newton basis can grow, by a positive count. Build it with method="newton".')
            channels = scans.channels(box, start.pose, scale / PATCH)
            found = fit(posed, channels, box, pyramid(box, scale), grow, part(progress, 0.2, 0.95))
            doubts = checks.judged(found, first.masked or second.masked, start, scans)
            transform = to_itk(start.pose, to_spline(found.model, found.coefficients, domain, scale))
            if pairs is not None:
                doubts += checks.missed_landmarks(pairs, start.pose, map_points(transform, pairs.fixed))
            settings |= {"similarity": similarity, "detail_mm": scale, "prior": repr(found.model.kernel)}
        else:
            found, transform, doubts = None, to_itk(start.pose), checks.judged_alignment(start)
    progress(1, "Registered")
    seconds = (time.perf_counter() - began, aligned - began)
    return Registration(transform, start.pose, first, second, pairs, found, settings, *seconds, checks.voiced(doubts))


def _pairs(
    fixed: Side, moving: Side, sd: Any, covariance: Any, prior: Model | Kernel | None, anatomy: Grid
) -> LandmarkPairs | None:
    """The model's landmarks and those given with the images, each with its covariance."""
    own = prior.pairs if isinstance(prior, Model) else None
    if fixed.landmarks is None or moving.landmarks is None:
        if sd is not None or covariance is not None:
            raise InputError("A landmark uncertainty was given without landmarks. Add them, or leave it out.")
        return own
    given = pair(fixed.landmarks, moving.landmarks)
    if sd is None and covariance is None and given.covariances is None:
        sd = default_sd(anatomy)
    given = observed(given, None, sd, covariance, fixed.grid)
    return given if own is None else joined(own, given)


def _enclosing(box: Grid, points: np.ndarray, image: Grid) -> Grid:
    """The box, grown by whole voxels to hold the points that lie on or near the image."""
    index = box.to_index(np.vstack([box.corners(), points[image.contains(points, margin=min(image.shape) / 4)]]))
    low, high = np.floor(index.min(0) + 1e-3), np.ceil(index.max(0) - 1e-3)
    return Grid(tuple(int(n) for n in high - low + 1), box.to_world(low), box.steps)


def _start(
    scans: Scans,
    prior: Model | Kernel | None,
    pairs: LandmarkPairs | None,
    alignment: Any,
    mirror: bool,
    box: Grid,
    deformable: bool,
) -> Start:
    pose = given_pose(alignment, box.dimension)
    if pose is None and alignment == "auto" and isinstance(prior, Model):
        pose = prior.pose
    if pose is not None:
        if mirror and np.linalg.det(pose) > 0:
            raise InputError("Mirroring is part of the alignment. Leave the alignment on, or give a mirroring pose.")
        return Start(pose, "given")
    if alignment == "auto":  # An affine pose would stretch what the prior says is rigid.
        kernel = prior.kernel if isinstance(prior, Model) else prior
        alignment = "rigid" if kernel and any(isinstance(term, Rigid) for term in kernel.terms()) else "affine"
    start = find_start(scans, alignment, pairs, mirror, precise=not deformable)
    if deformable and pairs is None and typical_size(box) < 0.5 * typical_size(scans.box(None)):
        points = box.crop(*(slice(None, None, max(n // 6, 1)) for n in box.shape)).points()
        return replace(start, pose=local_pose(scans, start.pose, points))
    return start
