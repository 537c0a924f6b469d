import bones
import numpy as np
import pytest
import SimpleITK as sitk
from deformations import oblique_grid
from vtkmodules.vtkFiltersCore import vtkImplicitPolyDataDistance

import gpmm
from gpmm import kernels
from gpmm.geometry.contours import contour
from gpmm.geometry.mesh import Mesh
from gpmm.geometry.polydata import to_polydata
from gpmm.geometry.surface import Surface
from gpmm.models.bases.nested import nested_operator


def volume(surface):
    return np.linalg.det(surface.points[surface.triangles]).sum() / 6


@pytest.mark.parametrize("surface", [bones.bone(), bones.bone(1, 12)], ids=["fine", "long triangles"])
def test_closest_points_are_those_of_vtk(surface):
    points = np.random.default_rng(0).normal(0, 3, (600, 3)) + bones.bone().points
    peer = vtkImplicitPolyDataDistance()
    peer.SetInput(to_polydata(surface))
    found = Mesh.of(surface).closest(points)
    assert found.distances == pytest.approx([abs(peer.EvaluateFunction(point)) for point in points], abs=0.02)
    corners = surface.points[surface.triangles[found.cells]]
    assert np.einsum("pk,pki->pi", found.weights, corners) == pytest.approx(found.points)


def test_the_boundary_is_the_rim_even_if_no_vertex_is_shared():
    cap = bones.part(bones.ball(), bones.ball().points[:, 2] > 0)
    soup = Mesh.of(Surface(cap.points[cap.triangles.ravel()], np.arange(cap.triangles.size).reshape(-1, 3)))
    assert soup.boundary.any() and soup.points[soup.boundary, 2].max() < 0.2 and soup.oriented
    assert soup.on_boundary(soup.closest(np.array([[1.0, 0, -1], [0, 0, 2]]))).tolist() == [True, False]


def test_a_segment_gives_its_surface_wound_outwards_and_open_where_it_is_cut():
    for mirrored in (False, True):
        grid = oblique_grid((40, 40, 40), mirrored=mirrored)
        radius = grid.extent.min() / 2.5
        mask = grid.image((np.linalg.norm(grid.points() - grid.centre, axis=1) < radius).reshape(grid.shape).view("u1"))
        surface = contour(mask, "ball")
        assert volume(surface) == pytest.approx(4 / 3 * np.pi * radius**3, rel=0.03)
        assert surface.points.mean(0) == pytest.approx(grid.centre, abs=0.05)
    half = sitk.RegionOfInterest(mask, (40, 40, 20))
    assert [Mesh.of(contour(half, "half", closed)).boundary.any() for closed in (True, False)] == [False, True]


def test_nested_levels_equal_the_plain_basis():
    prior = kernels.MultiScaleBSpline(40, 3, 2) + kernels.Affine() + kernels.BSpline(25, 1)
    model, rng = gpmm.build(prior, bones.posed(bones.bone(), 0)), np.random.default_rng(0)
    terms, plain = model.basis.terms, model.basis.at(model.points)
    nested = nested_operator(terms, [term.at(model.points, np.float32) for term in terms], np.float32, approximate=True)
    coefficients, field = rng.standard_normal(model.rank).astype("f4"), rng.standard_normal((3, 600)).astype("f4")
    assert nested.apply(coefficients) == pytest.approx(plain.apply(coefficients), abs=1e-4)
    assert nested.adjoint(field) == pytest.approx(plain.adjoint(field), abs=1e-3)
    precision = np.broadcast_to(np.eye(3, dtype="f4")[..., None], (3, 3, 600))
    assert nested.hessian_diagonal(precision).sum() == pytest.approx(plain.hessian_diagonal(precision).sum(), rel=0.02)
