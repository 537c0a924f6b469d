import tracemalloc

import numpy as np
import pytest
from scipy.linalg import block_diag
from scipy.spatial.transform import Rotation
from scipy.stats import multivariate_normal
from shapes_and_kernels import box, inside, sphere, structured

import gpmm
from gpmm import kernels as k
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import LandmarkPairs
from gpmm.io import write_image, write_landmarks, write_surface
from gpmm.models.bases.base import dense

GRID, RNG = box(3), np.random.default_rng(0)
FIXED, X = inside(GRID, 6, 1), inside(GRID, 8, 2)
MOVING = FIXED + RNG.normal(size=(6, 3))
ROOTS = RNG.normal(size=(6, 3, 3))
NOISE = ROOTS @ ROOTS.swapaxes(1, 2) / 9
KERNEL = k.BSpline(30, 2).along([1, 2, 0], 2) + k.SampleCovariance(GRID, RNG.normal(1, 1, (3, GRID.count, 3)))


def by_point(blocks):
    return blocks.transpose(0, 2, 1, 3).reshape(3 * len(blocks), -1)


@pytest.fixture(scope="module")
def posterior():
    return gpmm.build(KERNEL, GRID).posterior(FIXED, MOVING, covariance=NOISE, pose=None)


def regression(kernel, x):
    """The textbook mean and covariance."""
    system, cross = by_point(kernel(FIXED, FIXED)) + block_diag(*NOISE), by_point(kernel(x, FIXED))
    mean = kernel.mean(x).ravel() + cross @ np.linalg.solve(system, (MOVING - FIXED - kernel.mean(FIXED)).ravel())
    return mean.reshape(-1, 3), by_point(kernel(x, x)) - cross @ np.linalg.solve(system, cross.T)


def test_the_posterior_is_gaussian_process_regression(posterior):
    lattice = GRID.crop(*[slice(0, None, 4)] * 3)
    for places, x in ((X, X), (lattice, lattice.points())):
        mean, covariance = regression(posterior.kernel, x)
        assert np.allclose(posterior.mean(places), mean)
        assert np.allclose(posterior.covariance(places), np.einsum("pipj->pij", covariance.reshape(len(x), 3, -1, 3)))
    stepwise = posterior.prior.posterior(FIXED[:2], MOVING[:2], covariance=NOISE[:2], pose=None)
    rest = LandmarkPairs(FIXED[2:], MOVING[2:], ("a", "b", "c", "d"), NOISE[2:])
    assert np.allclose(stepwise.posterior(rest, pose=None).mean(X), posterior.mean(X))


def test_samples_have_the_posteriors_moments(posterior):
    x, rng = np.vstack([X[:1], FIXED[:1]]), np.random.default_rng(1)
    operator, (mean, covariance) = posterior.basis.at(x), regression(posterior.kernel, x)
    samples = [(operator.apply(posterior.draw(rng)).T + posterior.prior_mean(x) - mean).ravel() for _ in range(1500)]
    white = np.linalg.solve(np.linalg.cholesky(covariance), np.transpose(samples))
    assert np.allclose(white @ white.T / 1500, np.eye(6), atol=0.12)
    assert np.array_equal(posterior.sample(4, X), posterior.sample(4, X))


def test_densities_are_scipys(posterior):
    system = by_point(posterior.kernel(FIXED, FIXED)) + block_diag(*NOISE)
    evidence = multivariate_normal(KERNEL.mean(FIXED).ravel(), system).logpdf((MOVING - FIXED).ravel())
    assert posterior.log_marginal_likelihood() == pytest.approx(evidence)
    small = gpmm.build(k.Affine(), GRID).posterior(FIXED, MOVING, sd=2, pose=None)
    matrix, a = small.basis.at(FIXED).matrix(), small.draw()
    covariance = np.linalg.inv(np.eye(12) + matrix.T @ matrix / 4)
    assert small.log_probability(a) == pytest.approx(multivariate_normal(small.mean_coefficients, covariance).logpdf(a))
    assert small.prior.log_probability(a) == pytest.approx(multivariate_normal(np.zeros(12)).logpdf(a))


def test_modes_are_the_eigenvectors_of_the_covariance(posterior):
    x = inside(GRID, 60, 3)
    isotropic = gpmm.build(k.BSpline(30, 2), GRID)
    for model, covariance in (
        (posterior, regression(posterior.kernel, x)[1]),
        (isotropic, by_point(isotropic.kernel(x, x))),
    ):
        modes = model.modes(6, x)
        assert np.allclose(modes.variances, np.linalg.eigvalsh(covariance)[::-1][:6], rtol=1e-5)
        for variance, direction in zip(modes.variances, modes.coefficients):
            field = (model.displacement(model.mean_coefficients + direction, x) - model.mean(x)).ravel()
            assert field @ field == pytest.approx(variance, rel=1e-3)
            assert np.allclose(covariance @ field, variance * field, atol=0.01 * variance)


def test_modes_of_examples_are_their_principal_components():
    mesh, examples = sphere(), np.random.default_rng(0).normal(size=(5, 300, 3))
    modes = gpmm.build(k.SampleCovariance(mesh.points, examples), mesh).modes(10)
    centred = (examples - examples.mean(0)).reshape(5, -1)
    assert np.allclose(modes.variances, np.linalg.svd(centred, compute_uv=False)[:4] ** 2 / 4)


@pytest.mark.parametrize("method", ["auto", "newton"])
def test_projection_is_ridge_regression(method):
    model, x = gpmm.build(KERNEL, inside(GRID, 90, 4), method=method), inside(GRID, 90, 4)
    field, matrix = np.sin(x / 9), dense(model.basis.at(x).matrix())
    wanted = np.linalg.solve(matrix.T @ matrix + 0.25 * np.eye(model.rank), (field - KERNEL.mean(x)).T.ravel() @ matrix)
    assert np.allclose(model.project(field, sd=0.5), wanted, atol=1e-3)
    assert np.allclose(model.displacement(model.project(model.sample())), model.sample(), atol=0.02)


@pytest.mark.parametrize("kernel", [k.Gaussian(15, 2), k.Gaussian(15, 2).along([1, 2, 0], 2)])
def test_many_modes_are_those_of_the_dense_covariance(kernel):
    model = gpmm.build(kernel, inside(GRID, 120, 3))
    matrix = dense(model.basis.at(model.points).matrix())
    modes = model.modes(70)
    assert np.allclose(modes.variances, np.linalg.svd(matrix, compute_uv=False)[:70] ** 2, rtol=1e-5)
    fields = modes.coefficients @ matrix.T
    assert np.allclose(fields @ fields.T, np.diag(modes.variances), atol=1e-4 * modes.variances[0])


def test_every_copy_of_a_repeated_variance_is_found():
    far_apart = Grid((6, 5), np.zeros(2), 40 * np.eye(2)).points()
    model = gpmm.build(k.BSpline(10, 1, origin=[0, 0], direction=np.eye(2)).along([1, 0], 2), far_apart)
    variances = model.modes(40).variances
    assert np.allclose(variances, np.repeat([4, 1], [30, 10]) * model.variance()[0] / 5)


@pytest.mark.parametrize("noise", [0, 0.3])
def test_a_large_projection_is_near_the_most_probable_coefficients(noise):
    """On a surface, many coefficients fit equally well, and most of them split the field wrongly."""
    kernel = k.Gaussian(40, 3).along([0, 0, 1], 3) + k.Gaussian(12, 1)
    model = gpmm.build(kernel, sphere(800))
    field = model.sample(1) + noise * np.random.default_rng(0).normal(size=(800, 3))
    sd, matrix = max(noise, 0.05), dense(model.basis.at(model.points).matrix())
    exact = np.linalg.solve(matrix.T @ matrix + sd**2 * np.eye(model.rank), field.T.ravel() @ matrix)
    projected = model.project(field, sd=sd)
    assert np.linalg.norm(projected - exact) < 0.1 * np.linalg.norm(exact)
    assert np.abs(matrix @ (projected - exact)).max() < sd / 2


def test_whatever_takes_an_object_takes_its_file(tmp_path):
    mesh, image = sphere(50), GRID.image(np.zeros(GRID.shape, np.uint8))
    write_surface(mesh, tmp_path / "m.ply")
    write_image(image, tmp_path / "i.nrrd")
    write_landmarks(FIXED, tmp_path / "f.csv")
    write_landmarks(MOVING, tmp_path / "m.csv")
    model = gpmm.build(k.Gaussian(20), tmp_path / "i.nrrd")
    assert model.domain.matches(GRID)
    assert np.allclose(model.sample(0, str(tmp_path / "m.ply")), model.sample(0, mesh), atol=1e-4)
    from_files = model.posterior(tmp_path / "f.csv", tmp_path / "m.csv")
    assert np.allclose(from_files.mean(X), model.posterior(FIXED, MOVING).mean(X), atol=1e-4)


@pytest.mark.parametrize("domain", [box(2), GRID, sphere(50), X], ids=["2D", "3D", "mesh", "points"])
def test_a_notebook_shows_the_terms_and_a_picture(domain):
    model = gpmm.build(k.Gaussian(20).named("<b>wide"), domain)
    html = model._repr_html_()
    assert "&lt;b&gt;wide" in html and "<b>wide" not in html + model.accuracy._repr_html_()
    assert "<img" in html and f"{model.rank:,}" in html and "<figure" in model.modes(4)._repr_html_()


def test_a_fit_splits_into_its_terms():
    spot = k.Sphere([0, 0, 20], 4)
    model = gpmm.build(k.Affine(2, 0.1).named("healthy") + k.Gaussian(8, 3).within(spot).named("lesion"), sphere(900))
    lesion = spot(model.points)[:, None] * [0, 0, 2.0]
    parts = model.parts(model.project(0.1 * model.points + lesion))
    assert np.allclose(parts["lesion"], lesion, atol=0.05) and np.allclose(
        parts["healthy"], 0.1 * model.points, atol=0.01
    )
    assert gpmm.build(k.Constant(1) + k.Constant(2), GRID).names == ("constant", "constant (2)")


def test_a_pose_is_fitted_when_the_pairs_determine_one():
    model, turn = gpmm.build(k.Gaussian(30, 2), GRID), Rotation.from_rotvec([2, 0.3, -1])
    moving = turn.apply(MOVING) + 500
    posterior = model.posterior(FIXED, moving, sd=0.01)
    assert np.allclose(posterior.pose[:3, :3], turn.as_matrix(), atol=0.15)
    assert np.abs(posterior.instance(posterior.mean_coefficients, FIXED) - moving).max() < 0.2
    assert np.array_equal(posterior.posterior(X[:1], turn.apply(X[:1]) + 500).pose, posterior.pose)
    line = np.outer([0, 1, 2], [3, 2, 1])
    assert model.posterior(FIXED[:2], MOVING[:2]).pose is None and model.posterior(line, line + 1).pose is None
    assert model.posterior(FIXED[:1], MOVING[:1], pose="rigid").pose[:3, 3] == pytest.approx(MOVING[0] - FIXED[0])


def test_a_truncated_basis_adds_its_missing_variance_to_the_landmarks():
    model = gpmm.build(k.Matern(20, 3), GRID, rank=30)
    posterior = model.posterior(FIXED, MOVING, sd=0.5)
    assert np.allclose(posterior.landmarks.covariances + model.covariance(FIXED), 9.25 * np.eye(3))
    assert np.allclose(posterior.pairs.covariances, 0.25 * np.eye(3))


def test_exact_and_repeated_landmarks_are_interpolated():
    posterior = gpmm.build(k.BSpline(10, 2) + k.Affine(), GRID).posterior(FIXED[[0, 0, 1]], MOVING[[0, 0, 1]], sd=0)
    assert np.allclose(posterior.instance(posterior.draw(), FIXED[:2]), MOVING[:2], atol=1e-3)


def test_the_mean_for_2000_observations_needs_no_dense_covariance():
    model, x = gpmm.build(k.MultiScaleBSpline(32, 3, 2) + k.Affine(), GRID), inside(GRID, 2000)
    seen = model.sample(1, x)
    tracemalloc.start()
    a = model.posterior(x, x + seen, sd=0.3, pose=None).mean_coefficients
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.25 * 8 * 6000**2
    operator = model.basis.at(x)
    assert np.allclose(a, operator.adjoint(seen.T - operator.apply(a)) / 0.09, atol=1e-3)  # The gradient is zero.


@pytest.mark.parametrize("name", ["spline", "linear", "gaussian", "levels by region", "symmetric"])
@pytest.mark.parametrize("d", [2, 3])
def test_the_transform_is_the_instance(name, d):
    grid = box(d)
    x = inside(grid, 30)
    model = gpmm.build(structured(d)[name], grid).posterior(x[:4], x[:4] @ np.eye(d)[::-1] * [-1, 1, 1][:d] + 9, sd=1)
    a = model.draw()
    transform = model.transform(a)
    assert np.allclose(
        [transform.TransformPoint(p) for p in x], model.instance(a, x), atol=1e-6 if name == "spline" else 0.2
    )


def test_a_sum_of_structured_and_factored_terms_refines_and_has_an_error_curve():
    model = gpmm.build(k.BSpline(20, 1) + k.Gaussian(15) + k.Matern(30), sphere(), 0.1)
    finer = model.refine(0.001)
    assert max(row.error for row in finer.accuracy.terms) <= 0.001 < model.accuracy.error
    curve = model.error_curve()
    assert len(curve) == model.rank + 1 and (np.diff(curve) <= 0).all()
    assert curve[0] == 1 and curve[-1] == pytest.approx(model.accuracy.error)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.posterior(FIXED, MOVING[:5]), "6 fixed and 5 moving"),
        (lambda m: m.posterior(FIXED), "fixed and moving points"),
        (lambda m: m.posterior(FIXED[:, :2], MOVING[:, :2]), r"shape \(n, 3\)"),
        (lambda m: m.posterior(FIXED + 900, MOVING), "no point lies on the anatomy"),
        (lambda m: m.posterior(FIXED, MOVING, sd=-1), "not negative"),
        (lambda m: m.posterior(FIXED, MOVING, covariance=-np.eye(3)), "positive semi-definite"),
        (lambda m: m.posterior(FIXED, MOVING, pose=np.zeros((4, 4))), "invertible"),
        (lambda m: m.displacement(np.zeros(3)), "12 finite coefficients"),
        (lambda m: m.project(X), "8 displacements"),
        (lambda m: m.log_marginal_likelihood(), "needs landmarks"),
        (lambda m: m.with_pose("rigid"), "fitted to landmarks"),
        (lambda m: m.mean(box(2)), "model is 3D"),
        (lambda m: gpmm.build(m.kernel, GRID, tolerance=99), "For 99% accuracy give 0.01"),
        (lambda m: gpmm.build(m.kernel, GRID, rank=0), "positive whole number"),
        (lambda m: gpmm.build(m.kernel, GRID, method="svd"), "Unknown method"),
        (lambda m: gpmm.build(m.kernel, "scan.nrrd"), "does not exist"),
        (lambda m: gpmm.build(m.kernel, np.zeros((5, 3))), "two different points"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(gpmm.InputError, match=message):
        call(gpmm.build(k.Affine(), GRID))


def test_a_scalar_kernel_with_round_landmarks_needs_one_small_system():
    model = gpmm.build(k.MultiScaleBSpline(32, 2, 2) + k.Affine(), GRID)
    round_, oval = (
        model.posterior(FIXED, MOVING, covariance=np.diag([1, 1, 1 + excess]), pose=None) for excess in (0, 1e-9)
    )
    assert round_._conditioning.whitening.shape == (len(FIXED),) * 2 and len(oval._conditioning.whitening) == FIXED.size
    for places in (X, GRID):
        assert np.allclose(round_.mean(places), oval.mean(places))
        assert np.allclose(round_.covariance(places), oval.covariance(places))
    assert round_.log_marginal_likelihood() == pytest.approx(oval.log_marginal_likelihood())


def test_nested_levels_on_a_mesh_act_as_each_alone():
    model = gpmm.build(k.MultiScaleBSpline(40, 3, 2) + k.Gaussian(30) + k.MultiScaleBSpline(25, 2, 1), sphere(300))
    a, apart = model.draw(0), model.points.copy()
    assert np.allclose(model.displacement(a), model.displacement(a, apart))
    assert np.allclose(model.modes(3).variances, model.modes(3, apart).variances)


def test_too_many_modes_and_too_many_fine_terms_are_refused():
    image = Grid((400, 400, 400), np.zeros(3), np.eye(3))
    with pytest.raises(gpmm.InputError, match="10 modes would need"):
        gpmm.build(k.BSpline(8, 1), image).modes(10, image)
    with pytest.raises(gpmm.InputError, match="All terms"):
        gpmm.build(k.Sum((k.BSpline(2, 1),) * 5), image)
