"""Correspondence of surfaces by a template: warped by landmarks, projected onto each surface, and pruned."""

import numpy as np

from gpmm.analysis.thin_plate import thin_plate
from gpmm.errors import RegistrationError
from gpmm.geometry.landmarks import LandmarkPairs
from gpmm.geometry.mesh import Mesh
from gpmm.geometry.surface import Surface

MAX_DISTANCE = 0.1
"""A vertex further than this share of the surface's size from it has no partner."""


def warped_template(template: Mesh, pairs: LandmarkPairs) -> Mesh:
    """The template under the thin-plate spline from its landmarks (`fixed`) to the target's (`moving`)."""
    return template.moved(thin_plate(pairs.fixed, pairs.moving, template.points))


def projected(points: np.ndarray, target: Mesh) -> tuple[np.ndarray, np.ndarray]:
    """The closest points of the target, and which of them are partners: near enough, and not on a rim."""
    closest = target.closest(points)
    is_past_rim = target.on_boundary(closest) & (closest.distances > 1e-6 * target.size)
    return closest.points, (closest.distances < MAX_DISTANCE * target.size) & ~is_past_rim


def pruned(template: Mesh, has_partner: np.ndarray) -> tuple[Surface, np.ndarray]:
    """The template's triangles whose vertices all have partners, and which vertices those are."""
    triangles = template.cells[has_partner[template.cells].all(axis=1)]
    if len(triangles) < len(template.cells) / 10:
        raise RegistrationError("Hardly any of the template lies on all surfaces. Check the landmarks and their space.")
    kept, corners = np.unique(triangles, return_inverse=True)
    return Surface(template.points[kept], corners.reshape(-1, 3)), kept
