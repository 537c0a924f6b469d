import numpy as np
import pytest
from scipy.linalg.lapack import dpstrf
from shapes_and_kernels import box, inside, ramp, sphere, structured, unstructured

import gpmm
from gpmm import kernels as k
from gpmm.geometry.grid import Grid
from gpmm.models.low_rank.columns import columns

POINTS = np.random.default_rng(0).uniform(-20, 20, (1200, 3))
MESH = sphere(500)
TWO = k.Gaussian(30, 5) + k.Gaussian(8, 1)


@pytest.mark.parametrize(
    ("kernel", "points"),
    [
        (k.Matern(15).within(ramp), POINTS),
        ((k.Matern(15).within(ramp) + k.Rigid(1, 3, [3, 4, 5])).transformed(np.tri(3)), POINTS[:400]),
    ],
)
def test_pivots_and_residual_traces_are_lapacks(kernel, points):
    model = gpmm.build(kernel, points, rank=600, method="newton")
    matrix = kernel(points, points)[..., 0, 0] if kernel.scalar else kernel.matrix(points, points)
    factor, order, *_ = dpstrf(matrix, lower=1)
    newton, copies = model.terms[0].newton, 3 if kernel.scalar else 1
    axes, rows = np.divmod(order[: 600 // copies] - 1, len(points))
    assert np.array_equal(newton.pivots, points[rows]) and np.array_equal(newton.axes, axes)
    left = 1 - np.cumsum((np.tril(factor) ** 2).sum(0)[: len(rows)]) / np.trace(matrix)
    assert np.allclose(model.error_curve()[copies::copies], left, atol=1e-10)
    assert model.accuracy.error == pytest.approx(left[-1])


def test_the_tolerance_is_met_with_the_smallest_rank_and_refining_keeps_the_basis():
    coarse, fine = (gpmm.build(TWO.within(ramp), POINTS, tolerance, method="newton") for tolerance in (0.05, 0.01))
    assert fine.accuracy.error <= 0.01 < fine.error_curve()[-4]
    refined, a = coarse.refine(0.01), coarse.draw()
    assert np.allclose(refined.terms[0].factor.table, fine.terms[0].factor.table)
    assert np.allclose(refined.displacement(refined.adopt(coarse, a), MESH), coarse.displacement(a, MESH))
    assert coarse.refine(rank=coarse.rank + 30).rank == coarse.rank + 30
    assert coarse.refine(0.5).rank == coarse.rank
    with pytest.raises(gpmm.InputError, match="did not grow"):
        fine.adopt(coarse, a)


def test_refining_evaluates_only_the_new_columns():
    entries = []

    def counted(x, y):
        entries.append(len(x) * len(y))
        return k.Matern(8).between(x[:, None], y[None])

    model = gpmm.build(k.Custom(counted), POINTS, rank=600)
    entries.clear()
    model.refine(rank=603)
    assert sum(entries) - 768**2 < 70 * len(POINTS)  # The candidates, then the diagonal and one column.


def test_the_newton_basis_is_the_kernels_interpolant_anywhere():
    model = gpmm.build(TWO, MESH, method="newton")
    pivots, x = model.terms[0].newton.pivots, POINTS[:40]
    matrix, cross = model.basis.at(x).matrix(), TWO.matrix(x, pivots)
    assert np.allclose(matrix @ matrix.T, cross @ np.linalg.solve(TWO.matrix(pivots, pivots), cross.T))
    assert np.allclose(model.sample(1), model.sample(1, MESH.points.copy()))


def test_the_eigenbasis_is_orthogonal_and_has_the_same_covariance():
    newton, eigen = (gpmm.build(TWO, MESH, 1e-4, method=method) for method in ("newton", "eigen"))
    table = eigen.terms[0].factor.table
    exact = np.linalg.eigvalsh(TWO(MESH.points, MESH.points)[..., 0, 0])[::-1]
    assert np.allclose((table @ table.T)[:20, :20], np.diag(exact[:20]), atol=1e-4 * exact[0])
    assert np.allclose(eigen.covariance(POINTS[:9]), newton.covariance(POINTS[:9]))
    assert eigen.refine(1e-5).accuracy.error <= 1e-5


def test_nystrom_on_all_points_is_the_truncated_eigendecomposition():
    model = gpmm.build(TWO, MESH, rank=75, method="nystrom")
    exact = np.linalg.eigvalsh(TWO(MESH.points, MESH.points)[..., 0, 0])[::-1]
    assert model.rank == 75 and model.accuracy.error == pytest.approx(exact[25:].sum() / exact.sum())
    assert model.refine(model.accuracy.error / 2).accuracy.error <= model.accuracy.error / 2


@pytest.mark.parametrize("wide", [k.Gaussian(30, 5), k.Gaussian(30, 5).along([1, 1, 0], 2)])
def test_a_fine_term_that_vanishes_under_the_trace_is_reported(wide):
    kernel, x = wide + k.Gaussian(4, 0.3).named("fine"), MESH.points[::3]
    model = gpmm.build(kernel, x, 0.02, method="newton")
    newton, report = model.terms[0].newton, model.accuracy
    rows = slice(None) if newton.scalar else newton.axes * len(newton.axes) + np.arange(len(newton.axes))
    weights = np.linalg.solve(kernel.matrix(*[newton.pivots] * 2)[rows][:, rows], kernel.matrix(newton.pivots, x)[rows])
    for term, row in zip(kernel.terms(), report.terms):
        own, cross = term.matrix(newton.pivots, newton.pivots)[rows][:, rows], term.matrix(newton.pivots, x)[rows]
        missed = np.trace(term.matrix(x, x) - 2 * weights.T @ cross + weights.T @ own @ weights)
        assert row.error == pytest.approx(missed / np.trace(term.matrix(x, x)), rel=1e-5)
    assert report.error <= 0.02 and report.terms[1].error > 0.5 and "fine" in str(report)
    assert np.allclose(sum(model.parts(model.draw()).values()), model.sample())
    assert max(row.error for row in gpmm.build(kernel, x, 0.02).accuracy.terms) <= 0.02


def test_the_error_between_the_points_shows_a_mesh_that_is_too_coarse():
    report = gpmm.build(k.Matern(3), sphere(100), 1e-6).accuracy
    assert report.error <= 1e-6 and report.error_elsewhere > 0.5


@pytest.mark.parametrize("kernel", [k.Gaussian(30, 5) + k.Gaussian(3, 1), k.Gaussian(3).along([0, 0, 1], 2)])
def test_adaptive_pivots_fit_two_bumps_that_plain_ones_miss(kernel):
    mesh = sphere(1500)
    bumps = (
        sum(np.exp(-((mesh.points - mesh.points[i]) ** 2).sum(1) / 9) for i in (333, 1111))[:, None] * mesh.points / 10
    )
    start = gpmm.build(kernel, mesh, rank=45, method="newton")
    a = start.project(bumps)
    grown = start.grow(mesh, bumps - start.displacement(a), 60)
    assert grown.rank == 105 and np.allclose(grown.displacement(grown.adopt(start, a)), start.displacement(a))
    adaptive, plain = (np.abs(m.displacement(m.project(bumps)) - bumps).max() for m in (grown, start.refine(rank=105)))
    assert adaptive < 0.2 and plain > 0.8
    assert grown.accuracy.error < start.accuracy.error


def test_growth_stops_where_no_variance_is_left():
    model = gpmm.build(k.Matern(10), POINTS[:20], rank=30)
    grown = model.grow(np.repeat(POINTS[:20], 2, 0), POINTS[:40], 300)
    assert grown.rank == 60 and np.allclose(grown.variance(), 3)
    assert grown.grow(None, POINTS[:20], 30).rank == 60
    with pytest.raises(gpmm.InputError, match="no Newton basis"):
        gpmm.build(TWO, MESH).grow(None, MESH.points, 9)


def test_a_rank_is_an_upper_limit_for_every_method():
    assert gpmm.build(TWO, MESH, rank=100).rank == 99
    assert gpmm.build(k.Affine(), MESH, rank=100).rank == 12
    assert gpmm.build(k.Affine(), MESH, rank=100, method="newton").rank == 12


@pytest.mark.parametrize("kernel", [k.Gaussian(0.05), k.Gaussian(0.5), k.Matern(0.1), k.BSpline(0.01, 1)])
def test_what_cannot_fit_in_memory_stops_before_any_work(kernel):
    cloud, steps = np.random.default_rng(0).uniform(0, 100, (60_000, 3)), []
    for domain in (cloud, Grid((500, 500, 500), np.zeros(3), np.eye(3) / 2)):
        with pytest.raises(gpmm.InputError, match=r"about [\d,.]+ GB of memory, above the limit of 2 GB\..*memory"):
            gpmm.build(kernel, domain, 1e-6, progress=lambda *step: steps.append(step))
    assert not steps


def test_the_estimate_sees_a_faint_fine_term_and_memory_is_watched_when_it_cannot():
    faint = k.Gaussian(500, 30) + k.Matern(1)
    for kernel, message in ((faint, "at about rank"), (faint * k.Constant(1), "short of its variance")):
        with pytest.raises(gpmm.InputError, match=message):
            gpmm.build(kernel, POINTS, 1e-6, method="newton", memory=0.002)


def test_columns_are_those_of_the_matrix():
    x, y, axes = inside(box(3), 9), inside(box(3), 3, 1)[[0, 1, 1, 2]], np.array([2, 0, 1, 1])
    for name, kernel in (structured(3) | unstructured(3)).items():
        for own in (kernel, (3 * kernel + k.Rigid()).within(ramp).named("wrapped")):
            wanted = own(x, y)[:, range(4), :, axes].transpose(2, 1, 0)
            assert np.allclose(columns(own, x, y, axes), own(x, y)[..., 0, 0] if own.scalar else wanted), name


def test_a_function_that_is_no_covariance_is_named():
    def parabola(x, y):
        return 1 - ((x[:, None] - y) ** 2).sum(2) / 100

    with pytest.raises(gpmm.InputError, match="parabola is no covariance"):
        gpmm.build(k.Custom(parabola), POINTS)
