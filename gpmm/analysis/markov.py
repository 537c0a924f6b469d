"""Restoration of a correspondence field as a Markov random field (Paulsen and Hilger, IPMI 2003)."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from gpmm.analysis.template import projected
from gpmm.geometry.landmarks import LandmarkPairs
from gpmm.geometry.mesh import Mesh, dot, unit

SMOOTHING_LENGTHS = (0.1, 0.03, 0.01)
"""The lengths over which the field is smoothed in turn, as shares of the surface's size."""
SEARCHES = 3
"""How often closest points are searched for at each length."""
SOLVES = 5
"""How often the field is solved for against their tangent planes after each search."""
LANDMARK_SD = 0.02
"""As a share of the surface's size, for landmarks that state no uncertainty."""


def restored(template: Mesh, warped: Mesh, target: Mesh, pairs: LandmarkPairs) -> np.ndarray:
    """The vertices of a template that was warped by these landmarks, moved near the target by the simplest field.

    The prior makes neighbours in the unwarped template move alike, beyond an affine map. The observations hold each
    vertex to the target, along which it may slide, and each landmark in place as firmly as its uncertainty allows. The
    most probable field is approached by relaxing the prior step by step, not by sampling, so every run is the same.

    With vertex areas `A`, the Laplacian `L`, the landmarks' rows `H` and the spline's part `s` that is not affine,
    each solve minimises `(u - g)' A (u - g) + length^2 ((s + u)' L (s + u) + |H u|^2)` over the field `u`. There `g`
    is the last field, moved along the normals onto the target's tangent planes.
    """
    count = len(warped.points)
    laplacian = _laplacian(warped)
    landmark_rows = _landmark_rows(warped, pairs)
    stiffness = laplacian + landmark_rows.T @ landmark_rows
    areas = warped.vertex_areas + 1e-9 * warped.size**2 / count
    affine_basis = np.column_stack([template.points - template.points.mean(axis=0), np.ones(count)])
    not_affine = warped.points - affine_basis @ np.linalg.lstsq(affine_basis, warped.points)[0]
    roughness_gradient = laplacian @ not_affine

    field = np.zeros_like(warped.points)
    for length in SMOOTHING_LENGTHS:
        weight = (length * warped.size) ** 2
        system = sparse.csc_array(sparse.diags_array(areas) + weight * stiffness)
        factors = splu(system, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
        for _ in range(SEARCHES):
            closest, has_partner = projected(warped.points + field, target)
            normals = unit(closest - warped.points - field) * has_partner[:, None]
            for _ in range(SOLVES):
                on_planes = field + normals * dot(normals, closest - warped.points - field)[:, None]
                field = factors.solve(areas[:, None] * on_planes - weight * roughness_gradient)
    return warped.points + field


def _laplacian(mesh: Mesh) -> sparse.sparray:
    """The graph Laplacian, in which an edge between two triangles has the weight 1."""
    count = len(mesh.points)
    starts, ends = mesh.cells.ravel(), mesh.cells[:, [1, 2, 0]].ravel()
    directed = sparse.coo_array((np.full(len(starts), 0.5), (starts, ends)), (count, count))
    adjacency = directed + directed.T
    return sparse.diags_array(adjacency.sum(axis=1)) - adjacency


def _landmark_rows(warped: Mesh, pairs: LandmarkPairs) -> sparse.sparray:
    """The rows (landmarks, vertices) that read a field at each landmark, weighted by the inverse of its deviation."""
    size, count = warped.size, len(pairs.moving)
    if pairs.covariances is None:
        variances = np.full(count, (LANDMARK_SD * size) ** 2)
    else:
        variances = np.einsum("kii->k", pairs.covariances) / 3
    weights = 0.01 * size / np.sqrt(variances + (1e-5 * size) ** 2)
    sites = warped.closest(pairs.moving)
    entries = (sites.weights * weights[:, None]).ravel()
    rows, columns = np.repeat(np.arange(count), 3), warped.cells[sites.cells].ravel()
    return sparse.coo_array((entries, (rows, columns)), (count, len(warped.points)))
