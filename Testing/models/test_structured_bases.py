import numpy as np
import pytest
from shapes_and_kernels import box, inside, sphere, structured, unstructured

import gpmm
from gpmm import kernels as k
from gpmm.geometry.grid import Grid
from gpmm.models.bases.base import as_points, dense
from gpmm.models.bases.nested import NestedOperator, nested_operator
from gpmm.models.bases.separable import SplineBasis

CASES = [(d, name) for d in (2, 3) for name in structured(2)] + [(2, name) for name in unstructured(2)]


@pytest.mark.parametrize(("d", "name"), CASES)
def test_a_basis_is_its_kernel_and_its_operators_are_its_matrix(d, name):
    grid, rng = box(d), np.random.default_rng(0)
    model = gpmm.build((structured(d) | unstructured(d))[name], grid, tolerance=1e-3)
    assert model.can_grow == (name in unstructured(d))
    for places in (inside(grid, 30), grid.crop(*[slice(1, None, 3)] * d)):
        x, operator = as_points(places), model.basis.at(places)
        matrix, wanted = dense(operator.matrix()), model.kernel.matrix(x, x)
        held = matrix @ matrix.T
        assert np.abs(held - wanted).max() < (1e-10 if model.accuracy.error == 0 else 5e-3) * wanted.max()
        a, u, roots = rng.normal(size=model.rank), rng.normal(size=x.T.shape), rng.normal(size=(d, d, len(x)))
        assert np.allclose(model.basis.at(places).apply(a).ravel(), matrix @ a)
        assert np.allclose(operator.apply(a).ravel(), matrix @ a)
        assert np.allclose(operator.adjoint(u), u.ravel() @ matrix)
        assert np.allclose(operator.covariance(), np.einsum("ipjp->ijp", held.reshape(d, len(x), d, -1)))
        precision, parts = np.einsum("ikp,jkp->ijp", roots, roots), matrix.reshape(d, len(x), -1)
        information = np.einsum("ipk,ijp,jpk->k", parts, precision, parts)
        if name == "symmetric":
            assert (operator.hessian_diagonal(precision) >= information / 2 - 1e-12).all()
        else:
            assert np.allclose(operator.hessian_diagonal(precision), information)
    assert model.accuracy.error <= 1e-3


@pytest.mark.parametrize("name", [*structured(2), *unstructured(2)])
def test_the_approximation_on_a_fine_lattice_stays_close_and_keeps_its_type(name):
    grid, rng = box(2), np.random.default_rng(0)
    model = gpmm.build((structured(2) | unstructured(2))[name], grid)
    lattice = Grid((73, 65), grid.origin, grid.steps / 8)
    a, u = rng.standard_normal(model.rank, np.float32), rng.standard_normal((2, lattice.count), np.float32)
    operator = model.basis.at(lattice, np.float32, approximate=True)
    exact = model.basis.at(lattice).apply(a.astype(float))
    assert np.linalg.norm(model.basis.at(lattice, np.float32).apply(a) - exact) < 1e-4 * np.linalg.norm(exact)
    assert np.linalg.norm(model.basis.at(lattice, approximate=True).apply(a) - exact) < 0.012 * np.linalg.norm(exact)
    precision = np.eye(2, dtype=np.float32)[..., None] * u[0] ** 2
    results = operator.apply(a), operator.adjoint(u), operator.hessian_diagonal(precision), operator.covariance()
    assert {result.dtype for result in results} == {np.dtype(np.float32)}
    assert np.linalg.norm(results[0] - exact) < 0.012 * np.linalg.norm(exact)
    assert np.vdot(results[0], u) == pytest.approx(a @ results[1], abs=1e-4 * np.linalg.norm(exact))
    assert np.allclose(dense(operator.matrix()) @ a, results[0].ravel(), atol=1e-3)


@pytest.mark.parametrize("d", [2, 3])
def test_levels_under_the_same_rules_are_evaluated_as_one(d):
    grid, rng, one = box(d), np.random.default_rng(0), np.ones(d)
    levels = k.MultiScaleBSpline(40, 3, 2).within(k.Sphere(5 * one, 6, 10)).along(one, 2)
    kernel = levels.symmetric(2 * one, np.arange(1, d + 1)) + k.BSpline(5, 1).along(one, 3)
    basis = gpmm.build(kernel, grid).basis
    for places in (grid, inside(grid, 40)):
        nested, plain = nested_operator(basis.terms, [term.at(places) for term in basis.terms]), basis.at(places)
        assert [isinstance(term, NestedOperator) for term in nested.terms] == [True, True, False]
        a, u = rng.normal(size=basis.rank), rng.normal(size=as_points(places).T.shape)
        assert np.allclose(nested.apply(a), plain.apply(a)) and np.allclose(nested.adjoint(u), plain.adjoint(u))


def test_a_map_that_flattens_space_has_a_basis():
    grid = box(2)
    model = gpmm.build(k.Gaussian(20).warped([[1, 0], [0, 0]]), grid)
    assert np.allclose(model.sample(0, grid), model.sample(0, grid.points() * [1, 0]))


def test_a_gaussian_at_many_points_goes_through_splines():
    mesh, rng = sphere(400), np.random.default_rng(0)
    basis = gpmm.build(k.Gaussian(7, 2), mesh).basis.terms[0]
    operator, rows = basis.at(mesh.points), basis.rows(mesh.points)
    a, u = rng.normal(size=(3, rows.shape[1])), rng.normal(size=(3, 400))
    assert hasattr(operator, "splines")
    assert np.allclose(operator.apply(a.ravel()), a @ rows.T) and np.allclose(operator.adjoint(u), (u @ rows).ravel())
    assert np.allclose(operator.covariance()[1, 1], (rows**2).sum(1))
    assert np.allclose(operator.hessian_diagonal(np.eye(3)[..., None] * u**2), (u**2 @ rows**2).ravel())


@pytest.mark.parametrize("tolerance", [0.2, 0.01, 1e-4, 1e-7])
@pytest.mark.parametrize("sigma", [6, 25, 400])
def test_a_gaussian_meets_its_tolerance_at_every_point(tolerance, sigma):
    model, x = gpmm.build(k.Gaussian(sigma), box(3), tolerance), np.vstack([inside(box(3), 60), box(3).corners()])
    assert np.abs(model.variance(x) / 3 - 1).max() <= tolerance


def test_levels_are_plain_splines_on_one_dyadic_lattice_from_the_origin():
    grid = box(3)
    model = gpmm.build(k.MultiScaleBSpline(32, 3, 1) + k.Affine(), grid)
    assert [term.scale for term in model.basis.terms[:3]] == pytest.approx([32, 16, 8])
    for level in model.basis.terms[:3]:
        assert type(level) is SplineBasis and np.allclose(level.frame.direction, grid.direction)
        assert np.allclose(level.frame.to_index(grid.origin), 1)
    assert model.basis.terms[3].scale > grid.extent.max()


def test_a_region_lowers_the_rank_and_a_single_slice_is_a_domain():
    grid = Grid((100, 100, 100), np.zeros(3), np.eye(3))
    everywhere, spot = k.BSpline(4, 1), k.BSpline(4, 1).within(k.Sphere([50, 50, 50], 8))
    assert gpmm.build(spot, grid).rank < gpmm.build(everywhere, grid).rank / 10
    flat = gpmm.build(everywhere + k.Gaussian(20) + k.Matern(200), grid.crop(slice(1)))
    assert flat.accuracy.error_elsewhere < 0.01
