"""Correcting an earlier registration by landmarks, and warping again only what that changes."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk

from gpmm.geometry.grid import Grid
from gpmm.geometry.intensities import bounding_box
from gpmm.mapping.chain import Chain
from gpmm.mapping.lattices import thinning
from gpmm.progress import Progress, part
from gpmm.registration.inputs import Side
from gpmm.registration.register import register
from gpmm.registration.result import Registration
from gpmm.scene.jobs.data import Keywords
from gpmm.transforms import warp_image

LANDMARK_OPTIONS = ("fixed_landmarks", "moving_landmarks", "landmark_sd", "landmark_covariance")
POSTERIOR_OUTPUTS = frozenset({"uncertainty", "suggested", "report"})
"""The outputs that need the posterior of the full fit, which no scene keeps."""
_PROBES = 300_000
"""The number of points at which two transforms are compared."""
_UNCHANGED = 1e-3
"""A point that moves by less than this many voxels has not moved."""


@dataclass(frozen=True)
class RefitStart:
    """What a refit starts from."""

    registration: Registration
    """The result to correct, from `without_images`."""
    first_landmarks: Keywords
    """The `LANDMARK_OPTIONS` of the full fit from which that result descends."""
    shown: sitk.Transform | None
    """The transform through which the scene's registered volume was warped, if that volume can be patched."""


class Patch(NamedTuple):
    """New voxels for a box of a volume."""

    box: tuple[slice, ...]
    image: sitk.Image


def refit(inputs: Keywords, start: RefitStart, needs_posterior: bool, progress: Progress) -> Registration:
    """Correct a result round the landmarks of `inputs`, which are the arguments of `gpmm.register`."""
    if needs_posterior:  # The same inputs give the same fit again.
        previous = register(**{**inputs, **start.first_landmarks}, progress=part(progress, 0, 0.7))
        progress = part(progress, 0.7, 1)
    else:
        fixed = replace(start.registration.fixed, image=inputs["fixed"])
        moving = replace(start.registration.moving, image=inputs["moving"])
        previous = replace(start.registration, fixed=fixed, moving=moving)
    return register(**{**inputs, "settings": previous.settings}, previous=previous, progress=progress)


def without_images(result: Registration) -> Registration:
    """As much of a result as a refit needs, which is small enough for the scene's process to keep."""
    placeholder = sitk.Image([1, 1, 1], sitk.sitkUInt8)
    kept = {field.name: getattr(result, field.name) for field in fields(Registration)}  # A `Refit` has more.
    fixed, moving = (
        Side(side.role, side.name, placeholder, None, None, None, None) for side in (result.fixed, result.moving)
    )
    return replace(Registration(**kept), fixed=fixed, moving=moving, fit=None)


def patch(result: Registration, shown: sitk.Transform) -> Patch:
    """What turns the moving image as warped through `shown` into the result's own warp."""
    grid = result.fixed.grid
    box = changed_box(shown, result.transform, grid)
    return Patch(box, warp_image(result.moving.image, result.transform, grid.crop(*box)))


def changed_box(before: sitk.Transform, after: sitk.Transform, grid: Grid) -> tuple[slice, ...]:
    """A box of a grid outside which two transforms agree. It has at least one voxel."""
    every = thinning(grid, _PROBES)
    probes = grid.crop(*every)
    shifts = Chain.of(after, 3).on(probes) - Chain.of(before, 3).on(probes)
    has_moved = np.abs(shifts).max(0).reshape(probes.shape) > _UNCHANGED * grid.spacing.min()
    if not has_moved.any():
        return (slice(0, 1),) * 3
    box = []
    for span, sampled, length in zip(bounding_box(has_moved), every, grid.shape):
        first, _, step = sampled.indices(length)
        box.append(slice(max(first + (span.start - 1) * step, 0), min(first + (span.stop + 1) * step, length)))
    return tuple(box)
