"""Restoration of a correspondence field as a Markov random field, after Paulsen and Hilger."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from gpmm.analysis.template import projected
from gpmm.geometry.landmarks import LandmarkPairs
from gpmm.geometry.mesh import Mesh, dot, unit

SMOOTHING = (0.1, 0.03, 0.01)
"""The lengths over which the field is smoothed in turn, as shares of the surface's size."""
ROUNDS, SWEEPS = 3, 5
"""At each length: searches for closest points, and solves against their tangent planes after each search."""
LANDMARK_SD = 0.02
"""As a share of the surface's size, for landmarks that state no uncertainty."""


def restored(template: Mesh, warped: Mesh, target: Mesh, pairs: LandmarkPairs) -> np.ndarray:
    """The vertices of a template that was warped by these landmarks, moved near the target by the simplest field.

    The prior makes neighbours in the unwarped template move alike, beyond an affine map. The observations hold each
    vertex to the target, along which it may slide, and each landmark in place as firmly as its uncertainty allows. The
    most probable field is approached by relaxing the prior step by step, not by sampling, so every run is the same.
    """
    n, size = len(warped.points), warped.size
    corners = warped.cells.ravel()
    edges = sparse.coo_array((np.full(len(corners), 0.5), (corners, warped.cells[:, [1, 2, 0]].ravel())), (n, n))
    edges = edges + edges.T
    prior = sparse.diags_array(edges.sum(1)) - edges
    sites = warped.closest(pairs.moving)
    variances = (LANDMARK_SD * size) ** 2 if pairs.covariances is None else np.einsum("kii->k", pairs.covariances) / 3
    confidence = np.broadcast_to(0.01 * size / np.sqrt(variances + (1e-5 * size) ** 2), len(pairs.moving))
    rows = np.repeat(np.arange(len(confidence)), 3)
    holds = sparse.coo_array(
        ((sites.weights * confidence[:, None]).ravel(), (rows, warped.cells[sites.cells].ravel())), (len(confidence), n)
    )
    areas = warped.vertex_areas + 1e-9 * size**2 / n
    affine = np.column_stack([template.points - template.points.mean(0), np.ones(n)])
    bending = prior @ (warped.points - affine @ np.linalg.lstsq(affine, warped.points)[0])
    field = np.zeros_like(warped.points)
    for length in SMOOTHING:
        system = sparse.diags_array(areas) + (length * size) ** 2 * (prior + holds.T @ holds)
        solve = splu(sparse.csc_array(system), "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True}).solve
        for _ in range(ROUNDS):
            feet, matched = projected(warped.points + field, target)
            normals = unit(feet - warped.points - field) * matched[:, None]
            for _ in range(SWEEPS):
                wanted = field + normals * dot(normals, feet - warped.points - field)[:, None]
                field = solve(areas[:, None] * wanted - (length * size) ** 2 * bending)
    return warped.points + field
