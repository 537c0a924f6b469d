"""What a surface fit is given, read and checked: the two shapes, the model and the landmarks."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from typing import TypeGuard

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.geometry.contours import bone_mask, contour
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import LandmarkPairs, Landmarks, check_space, pair
from gpmm.geometry.mesh import Mesh
from gpmm.geometry.procrustes import fit_pose
from gpmm.geometry.segmentation import Segmentation, is_label_map
from gpmm.geometry.surface import Surface
from gpmm.io import LandmarksLike, PathLike, SegmentationLike, SurfaceLike, as_image, as_landmarks, as_segmentation
from gpmm.io.models import as_model
from gpmm.io.priors import as_prior, is_model_file, read_reference
from gpmm.kernels import Kernel
from gpmm.models.build import build
from gpmm.models.model import Model, fields_of
from gpmm.models.reference import checked_points
from gpmm.registration.prior import PriorLike

ShapeLike = SurfaceLike | SegmentationLike | np.ndarray
"""A mesh, points (n, d), a segmentation or a scan, or a file of one."""
MAX_LANDMARK_DISTANCE = 2
"""Landmarks may lie on a missing part, but not further from a surface than this many times its size."""


def is_path(source: object) -> TypeGuard[PathLike]:
    return isinstance(source, str | os.PathLike)


def as_shape(source: ShapeLike, segment: str | int | None, role: str, closed: bool = True) -> Surface:
    """A mesh, points (n, d), or the surface of a segment: as an object or from a file.

    The segment of a scan is "bone" or a threshold.
    """
    name = str(source) if is_path(source) else f"The {role}"
    shape = read_reference(source) if is_path(source) else source
    if isinstance(shape, sitk.Image) and not is_label_map(shape := as_image(shape)):
        return contour(bone_mask(shape, name, _threshold(segment, name, role)), name, closed)
    if isinstance(shape, Segmentation | sitk.Image):
        shape = shape if isinstance(shape, Segmentation) else as_segmentation(source)  # Its header may name them.
        if segment is None and len(shape.segments) > 1:
            names = ", ".join(segment.name for segment in shape.segments[:50])
            raise InputError(f"{name} holds several segments: {names}. Name the {role} segment.")
        return contour(shape.mask(segment), name, closed)
    if segment is not None:
        raise InputError(f"{name} is a mesh, and has no segments. Leave the segment's name out.")
    if not isinstance(shape, Surface):
        shape = Surface(checked_points(shape, name), np.zeros((0, 3), np.int64))
    mesh = Mesh.of(shape) if len(checked_points(shape.points, name)) > 2 else None
    if mesh is None or not mesh.areas.any() or not np.ptp(mesh.points, axis=0).any():
        raise InputError(f"{name} has no extent. Give a mesh with at least three different vertices.")
    return shape


def _threshold(segment: str | int | None, name: str, role: str) -> float | None:
    if not re.fullmatch(r"(?i)bone|-?\d+(\.\d*)?", str(segment)):
        raise InputError(f"{name} holds intensities, not segments. Give bone, or a threshold, as the {role} segment.")
    return None if str(segment).isalpha() else float(str(segment))


def given_model(model: PriorLike | None, reference: Surface) -> Model:
    """A model over the reference, or over a mesh that is in correspondence with it."""
    if is_path(model) and not is_model_file(model):
        prior = as_prior(model, reference)
        return build(prior.kernel, reference, **prior.settings)
    if model is None or isinstance(model, Kernel):
        return build("general" if model is None else model, reference)
    model = as_model(model)
    surface = surface_of(model)
    corners = [np.sort(mesh.triangles, axis=1) for mesh in (surface, reference)]
    triangles_differ = all(map(len, corners)) and not np.array_equal(corners[0], corners[1])
    if surface.points.shape != reference.points.shape or triangles_differ:
        raise InputError(
            f"The model was built on another mesh ({len(surface.points):,} vertices) than the reference "
            f"({len(reference.points):,}). Give the model's own mesh, or the model itself, as the reference."
        )
    return Model(**fields_of(model))  # The posterior of an earlier fit leaves that fit's target behind.


def surface_of(model: Model) -> Surface:
    if model.surface is None:
        raise InputError(
            "The model was built on an image. Build its prior on the reference surface, or learn a segment's shape."
        )
    return model.surface


def with_terms(model: Model, more: Model) -> Model:
    """The sum of two models over one reference."""
    return replace(model, kernel=model.kernel + more.kernel, terms=model.terms + more.terms)


def landmark_pairs(
    landmarks: tuple[LandmarksLike | None, LandmarksLike | None], reference: Mesh, target: Mesh
) -> LandmarkPairs | None:
    if all(side is None for side in landmarks):
        return None
    if landmarks[0] is None or landmarks[1] is None:
        raise InputError("Landmarks were given for one surface only. Give them for both, or for neither.")
    first, second = (
        checked_landmarks(as_landmarks(source), mesh, str(source) if is_path(source) else f"The {role} landmarks", role)
        for source, mesh, role in ((landmarks[0], reference, "reference"), (landmarks[1], target, "target"))
    )
    return pair(first, second)


def checked_landmarks(landmarks: Landmarks, mesh: Mesh, name: str, role: str) -> Landmarks:
    """Refuse points that are in another space than their surface."""
    landmarks = landmarks.in_dimension(mesh.points.shape[1], name)
    points = landmarks.points[landmarks.placed]
    if len(points):
        flip = np.array([-1, -1, 1])[: points.shape[1]]
        stated, flipped = (np.median(mesh.closest(side).distances) / mesh.size for side in (points, points * flip))
        if stated > 0.02 and flipped < min(stated / 5, 0.01):
            raise InputError(
                f"{name}: the points miss the {role} as LPS coordinates, and lie on it as RAS. "
                "Name their columns x_ras, y_ras and z_ras, or give their space as RAS (--landmark-space RAS)."
            )
        if stated > MAX_LANDMARK_DISTANCE:
            check_space(points, Grid.around(mesh.points, mesh.size / 20), name)
    return landmarks


def carried(points: np.ndarray, source: Mesh, destination: np.ndarray) -> np.ndarray:
    """Points near a mesh, taken along to a copy of it with its vertices at `destination`."""
    closest = source.closest(points)
    turn = fit_pose(source.points, destination, "similarity")[:-1, :-1]
    feet = np.einsum("pk,pki->pi", closest.weights, destination[source.cells[closest.cells]])
    return feet + (points - closest.points) @ turn.T
