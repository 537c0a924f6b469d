"""A second registration with the scans exchanged, against which the first is tested for inverse consistency."""

import warnings
from dataclasses import replace

import numpy as np

from gpmm.errors import GPMMWarning
from gpmm.geometry.mesh import Mesh
from gpmm.geometry.surface import Surface
from gpmm.progress import Progress, silent
from gpmm.registration.register import register
from gpmm.registration.result import Registration


def register_exchanged(result: Registration, progress: Progress = silent) -> Registration:
    """Register a result's moving scan as the fixed one, from the same masks, landmarks, segments, surfaces and choices.

    Nothing that the first registration found is passed on. A user's prior describes the first fixed scan, so the
    second registration has the default one.
    """
    fixed, moving = result.moving, result.fixed
    requested = result.requested
    pairs = None if result.landmarks is None else result.landmarks.exchanged(result.pose)
    settings = replace(
        requested,
        alignment=np.linalg.inv(result.pose) if result.start == "given" else requested.alignment,
        fixed_units=requested.moving_units,
        moving_units=requested.fixed_units,
        grow=0,
        keep_failed=False,
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", GPMMWarning)  # They would seem to be about the user's own registration.
        return register(
            fixed.image,
            moving.image,
            fixed_landmarks=None if pairs is None else pairs.fixed,
            moving_landmarks=None if pairs is None else pairs.moving,
            landmark_covariance=None if pairs is None else pairs.covariances,
            fixed_mask=fixed.mask,
            moving_mask=moving.mask,
            fixed_exclude=fixed.exclude,
            moving_exclude=moving.exclude,
            fixed_segments=fixed.segments,
            moving_segments=moving.segments,
            fixed_surface=_surface(fixed.surface),
            moving_surface=_surface(moving.surface),
            settings=settings,
            progress=progress,
        )


def _surface(mesh: Mesh | None) -> Surface | None:
    """The surface of which `Mesh.of` makes this mesh again: triangles, lines or points."""
    if mesh is None:
        return None
    if mesh.order == 1:
        offsets = 2 * np.arange(len(mesh.cells) + 1)
        return Surface.of_cells(mesh.points, {"Lines": (offsets, mesh.cells[:, :2].ravel())})
    return Surface(mesh.points, mesh.cells if mesh.order == 2 else np.empty((0, 3), int))
