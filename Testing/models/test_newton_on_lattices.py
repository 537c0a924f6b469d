"""A Newton basis on a lattice gives what its functions give point by point."""

import numpy as np
import pytest
from shapes_and_kernels import box, structured, unstructured

import gpmm
from gpmm import kernels as k
from gpmm.geometry.grid import Grid
from gpmm.models import export
from gpmm.models.bases import radial
from gpmm.models.low_rank.newton import NewtonTable
from gpmm.transforms import map_points

CASES = [(2, name) for name in structured(2)] + [(3, "symmetric")]


def finer(grid, times):
    return Grid(tuple(times * (n - 1) + 1 for n in grid.shape), grid.origin, grid.steps / times)


def agrees(model, lattice):
    rng = np.random.default_rng(0)
    a, u = rng.standard_normal(model.rank), rng.standard_normal((lattice.dimension, lattice.count))
    exact = model.basis.at(lattice.points())
    for dtype, bound in ((np.float64, 1e-7), (np.float32, 0.02)):
        operator = model.basis.at(lattice, dtype, approximate=dtype == np.float32)
        field, back = operator.apply(a.astype(dtype)), operator.adjoint(u.astype(dtype))
        assert field.dtype == back.dtype == dtype
        assert np.linalg.norm(field - exact.apply(a)) < bound * np.linalg.norm(exact.apply(a))
        assert np.vdot(field, u) == pytest.approx(a @ back, abs=1e-3 * float(np.linalg.norm(field)))


@pytest.mark.parametrize(("d", "name"), CASES)
def test_every_rule_carries_the_weights_of_the_pivots(d, name):
    agrees(gpmm.build(structured(d)[name], box(d), rank=30, method="newton"), finer(box(d), 6 // d))


@pytest.mark.parametrize("name", unstructured(2))
@pytest.mark.parametrize("method", ["eigen", "nystrom"])
def test_terms_without_structure_mix_with_the_others(name, method):
    kernel = unstructured(2)[name] + k.Gaussian(30, 2).along([1, 2], 3) + k.Gaussian(9)
    agrees(gpmm.build(kernel, box(2), rank=30, method=method), finer(box(2), 3))


@pytest.mark.parametrize("tolerance", [1e-3, 1e-6, 1e-9])
def test_weights_that_cancel_stay_accurate_in_float32(tolerance):
    agrees(gpmm.build(k.Gaussian(25, 2), box(2), tolerance, method="newton"), finer(box(2), 8))


@pytest.mark.parametrize("scalar", [k.Wendland(25), k.Gaussian(15), k.Matern(40)])
def test_localised_examples_expand_in_pieces_as_they_do_whole(scalar, monkeypatch):
    examples = unstructured(3)["localised"].first
    model = gpmm.build((scalar * examples).within(k.Sphere([0, 0, 0], 15)), box(3), rank=40)
    agrees(model, finer(box(3), 2))
    monkeypatch.setattr(radial, "_MAX_KEPT_BYTES", 100_000)
    agrees(model, finer(box(3), 2))


def test_the_transform_of_localised_examples_takes_their_weights_from_a_coarse_lattice(monkeypatch):
    grid, knots = Grid((121, 101), np.zeros(2), np.eye(2)), Grid((41, 34), np.zeros(2), 3 * np.eye(2))
    rng = np.random.default_rng(0)
    examples = np.stack([2 * np.sin(knots.points() @ rng.normal(0, 0.2, (2, 2))) for _ in range(4)])
    model = gpmm.build(k.SampleCovariance(knots, examples).localised(120).transformed(np.diag([1, 0.5])), grid)
    a, sizes, tiled = model.draw(0), [], radial._TiledOperator
    monkeypatch.setattr(radial, "_TiledOperator", lambda *given: sizes.append(given[1].count) or tiled(*given))
    moved = map_points(model.transform(a), grid.points())
    assert max(sizes) < grid.count / 2
    monkeypatch.setattr(export, "_with_interpolated_weights", lambda term: term)
    assert np.abs(moved - map_points(model.transform(a), grid.points())).max() < 0.01
    assert np.abs(moved - model.instance(a, grid.points())).mean() < 0.02  # The examples' kinks are not followed.


def test_a_sheared_lattice_is_no_product_of_axes():
    grid = box(2)
    sheared = Grid(grid.shape, grid.origin, grid.steps @ [[1, 0.3], [0, 1]])
    agrees(gpmm.build(k.Gaussian(12), grid, method="newton"), sheared)


def test_fields_and_transforms_evaluate_no_columns(monkeypatch):
    grid = Grid((60, 50), np.zeros(2), np.eye(2))
    kernel = k.Gaussian(60, 3).along([1, 1], 2) + k.Gaussian(8) + k.BSpline(16, 1) + k.Affine(1, 0.01)
    kernel += k.Wendland(40) + k.Rigid(1, 1) * k.Matern(50)
    model = gpmm.build(kernel, grid, method="newton")
    a = model.draw(0)
    wanted = model.displacement(a, grid.points())
    monkeypatch.setattr(NewtonTable, "field_at", None)
    assert np.allclose(model.displacement(a, grid), wanted)
    assert np.abs(map_points(model.transform(a), grid.points()) - grid.points() - wanted).max() < 0.05


def test_the_estimated_information_is_near_the_true_one():
    grid = Grid((90, 80), np.zeros(2), np.eye(2))
    model = gpmm.build(k.Gaussian(50, 3).along([1, 0], 2) + k.Gaussian(15), grid, method="newton")
    precision = np.diag([1.0, 4])[..., None] * (1 + grid.points()[:, 0])
    estimate = model.basis.at(grid, np.float32, approximate=True).hessian_diagonal(precision.astype(np.float32))
    ratios = estimate / model.basis.at(grid.points()).hessian_diagonal(precision)
    assert ratios.min() > 0.5 and np.median(ratios) < 2


def test_a_rank_bounds_the_points_that_are_factored():
    image = Grid((200, 200, 200), np.zeros(3), np.eye(3))
    model = gpmm.build(k.Gaussian(80, 5) + k.Gaussian(4, 0.1), image, rank=300, memory=0.01)
    assert model.rank == 300 and model.accuracy.error_elsewhere < 0.02


@pytest.mark.parametrize("on_mesh", [False, True])
def test_examples_on_a_fine_lattice_are_those_at_its_points(on_mesh):
    rng, own = np.random.default_rng(0), Grid((9, 8), np.zeros(2), 5 * np.eye(2))
    places = rng.uniform(0, 35, (60, 2)) if on_mesh else own
    x = places if on_mesh else own.points()
    examples = np.stack([1 + np.sin(x @ rng.normal(0, 0.15, (2, 2))) for _ in range(4)])
    model, lattice = gpmm.build(k.SampleCovariance(places, examples), own), finer(own, 30)
    for call in (lambda at: model.sample(0, at), model.mean, model.variance):
        exact = call(lattice.points())
        assert np.abs(call(lattice) - exact).max() < 1e-3 * np.abs(exact).max()
