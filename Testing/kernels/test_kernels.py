import dataclasses

import numpy as np
import pytest
from scipy.interpolate import BSpline
from scipy.special import gamma, kv
from shapes_and_kernels import bend, box, curl_free, inside, ramp, sphere, structured, unstructured

from gpmm import InputError
from gpmm import kernels as k
from gpmm.geometry.grid import Grid

X, Y = inside(box(3), 7), inside(box(3), 5, 1)
R = np.linalg.norm(X[:, None] - Y, axis=2)


def scalar(values):
    return values[..., None, None] * np.eye(3)


@pytest.mark.parametrize("d", [2, 3])
def test_every_kernel_is_a_covariance_and_the_sum_of_its_terms(d):
    x = inside(box(d), 25)
    for name, kernel in (structured(d) | unstructured(d)).items():
        matrix = kernel.matrix(x, x)
        assert np.allclose(matrix, matrix.T), name
        assert np.linalg.eigvalsh(matrix)[0] > -1e-9 * matrix.max() and matrix.max() > 0, name
        assert np.allclose(sum(term.matrix(x, x) for term in kernel.terms()), matrix), name
        assert np.allclose(kernel.diagonal(x), np.einsum("ppij->pij", kernel(x, x))), name
        assert np.allclose(kernel(x[:1], x[1:4]), kernel(x, x)[:1, 1:4]), name
        assert " at 0x" not in repr(kernel) and len(repr(kernel)) < 1500, name


def test_stationary_kernels_match_their_closed_forms():
    assert np.allclose(k.Gaussian(20, 3)(X, Y), scalar(9 * np.exp(-(R**2) / 400)))
    for nu in (0.5, 1.5, 2.5):
        t = np.sqrt(2 * nu) * R / 20
        assert np.allclose(k.Matern(20, 3, nu)(X, Y), scalar(9 * 2 ** (1 - nu) / gamma(nu) * t**nu * kv(nu, t)))
    assert np.allclose(k.Wendland(25, 3)(X, Y), scalar(9 * np.where(R < 25, (1 - R / 25) ** 4 * (1 + 4 * R / 25), 0)))
    assert np.allclose(k.Gaussian(20)(X + 1e6, Y + 1e6), k.Gaussian(20)(X, Y))


def test_the_spline_kernel_is_equation_3_1_scaled_to_its_sd():
    spline = BSpline.basis_element(np.arange(-2, 3), extrapolate=False)
    fx, fy = (np.nan_to_num(spline(points[..., None] / 12 - np.arange(-9, 9))) for points in (X, Y))
    ratio = k.BSpline(12, 2)(X, Y)[..., 0, 0] / (np.einsum("pik,qik->pqi", fx, fy).prod(2) + 1e-300)
    assert np.allclose(ratio[R < 25], ratio[R < 25][0])
    cell = Grid((8, 8, 8), np.zeros(3), 1.5 * np.eye(3)).points()
    assert k.BSpline(12, 2).diagonal(cell)[:, 0, 0].mean() == pytest.approx(4, rel=1e-4)
    levels = k.BSpline(24, 2) + k.BSpline(12, 1.5)
    assert np.allclose(k.MultiScaleBSpline(24, 2, 2, decay=0.75)(X, Y), levels(X, Y))


def test_the_six_rules():
    g, h, matrix = k.Gaussian(20, 2), k.Custom(curl_free, matrix_valued=True), np.arange(9.0).reshape(3, 3)
    assert np.allclose((g + h)(X, Y), g(X, Y) + curl_free(X, Y))
    assert np.allclose((np.float32(3) * g)(X, Y), 3 * g(X, Y))
    assert np.allclose((g * h)(X, Y), g(X, Y)[..., :1, :1] * curl_free(X, Y))
    assert np.allclose((h * h)(X, Y), curl_free(X, Y) ** 2)
    assert np.allclose(k.Constant(1).within(ramp)(X, Y), scalar(np.outer(ramp(X), ramp(Y))))
    assert np.allclose(h.transformed(matrix)(X, Y), matrix @ curl_free(X, Y) @ matrix.T)
    assert np.allclose(g.warped(bend)(X, Y), g(bend(X), bend(Y)))
    assert np.allclose(g.warped(matrix / 9)(X, Y), g(X @ matrix.T / 9, Y @ matrix.T / 9))
    assert np.allclose(sum([g, h, g])(X, Y), 2 * g(X, Y) + h(X, Y))


def test_along_multiplies_the_sd_in_one_direction():
    axis = np.array([1, 2, 2]) / 3
    variances, vectors = np.linalg.eigh(k.Gaussian(9, 2).along(6 * axis, 3).diagonal(X)[0])
    assert np.allclose(variances, [4, 4, 36]) and abs(vectors[:, 2] @ axis) == pytest.approx(1)


def test_symmetry_is_the_usual_formula_for_a_stationary_kernel_and_holds_for_any():
    g, flip = k.Gaussian(20), np.diag([-1.0, 1, 1])
    usual = g(X, Y) + flip @ g(X @ flip, Y)
    assert np.allclose(g.symmetric([0, 0, 0], [2, 0, 0])(X, Y), 0.8 * usual + 0.2 * g(X, Y))
    lopsided = k.BSpline(13, 1, origin=[1, 2, 3]).within(ramp).symmetric([0, 0, 0], [1, 0, 0], share=1)
    assert np.allclose(lopsided(X @ flip, Y), flip @ lopsided(X, Y))


def test_rigid_modes_keep_distances_to_first_order():
    modes = k.Rigid(centre=[1, 2, 3]).features(X)
    assert modes.shape == (3, 7, 6) and np.linalg.matrix_rank(modes.reshape(21, 6)) == 6
    assert np.allclose(np.einsum("pi,ipk->pk", X - X[0], modes - modes[:, :1]), 0)


def test_sample_covariance_is_numpys_with_its_mean():
    mesh, rng = sphere(600), np.random.default_rng(0)
    shapes = mesh.points + rng.normal(size=(5, 600, 3))
    kernel, seen = k.SampleCovariance.of_meshes(mesh, shapes), shapes - mesh.points
    assert np.allclose(
        kernel.matrix(mesh.points[:9], mesh.points[:9]), np.cov(seen[:, :9].transpose(2, 1, 0).reshape(27, 5))
    )
    mixed = np.vstack([mesh.points[:9], [[0, 0, 0]]])
    assert np.allclose(kernel.mean(mixed)[:9], seen.mean(0)[:9])
    assert np.allclose(kernel.mean(mesh.points + 1e-4), seen.mean(0), atol=1e-3)
    for derived in (kernel + k.Gaussian(5), 4 * kernel, kernel.localised(9), kernel.localised_by_level([4, 12])):
        assert np.allclose(derived.mean(mesh.points), seen.mean(0))


def test_examples_on_a_mesh_extend_smoothly_into_space():
    mesh = sphere(600)
    kernel = k.SampleCovariance.of_meshes(mesh, [1.1 * mesh.points + 1, 1.3 * mesh.points + 1])
    for radius in (0.5, 0.9, 1.1):
        assert np.abs(kernel.mean(radius * mesh.points) - (0.2 * radius * mesh.points + 1)).max() < 0.6
    assert np.abs(kernel.mean(20 * mesh.points)).max() < 1e-6


def test_example_fields_are_interpolated_linearly():
    grid, slopes = box(3), np.random.default_rng(0).normal(size=(3, 3, 3))
    fields = [grid.image((grid.points() @ slope).reshape(*grid.shape, 3)) for slope in slopes]
    kernel = k.SampleCovariance.of_fields(fields)
    assert np.allclose(kernel.mean(X), X @ slopes.mean(0))
    assert np.allclose(kernel.matrix(X, X), np.cov((X @ slopes).transpose(2, 1, 0).reshape(21, 3)))
    assert np.allclose(kernel.localised_by_level([10]).mean(X), kernel.mean(X))


def test_localising_by_level_keeps_coarse_correlation_and_cuts_the_fine():
    points, rng = sphere(600).points, np.random.default_rng(0)
    ripple = np.sin(points[:, :1]) * np.ones(3)
    examples = rng.normal(size=(40, 1, 1)) * np.ones(3) + rng.normal(size=(40, 1, 1)) * ripple
    kernel = k.SampleCovariance(points, examples)
    coarse, fine = kernel.localised_by_level([8], reach=2).terms()
    far = np.linalg.norm(points - points[0], axis=1) > 16
    assert not fine(points[:1], points[far]).any() and not kernel.localised(16)(points[:1], points[far]).any()
    assert coarse(points[:1], points[far]).min() > 0.4
    assert np.allclose(kernel.localised(16).diagonal(points), kernel.diagonal(points))


def test_kernels_are_immutable_and_print_as_they_were_written():
    centre = np.zeros(3)
    kernel = k.Gaussian(8, 2).within(k.Sphere(centre, 5))
    centre += 1
    assert not kernel.region.centre.any() and not kernel.region.centre.flags.writeable
    with pytest.raises(dataclasses.FrozenInstanceError):
        kernel.kernel.sd = 3
    assert repr(k.Gaussian(8, 2) + k.BSpline(4, 1)) == "Gaussian(sigma=8, sd=2) + BSpline(spacing=4, sd=1)"
    assert np.allclose(eval(repr(kernel), vars(k))(X, Y), kernel(X, Y))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: k.Gaussian(0), "sigma must be a positive number"),
        (lambda: k.Gaussian(1, np.nan), "sd must be a positive number"),
        (lambda: k.Gaussian("5"), "sigma must be a positive number"),
        (lambda: -1 * k.Gaussian(1), "factor must be a positive number"),
        (lambda: k.Matern(1, nu=2), "nu must be"),
        (lambda: k.MultiScaleBSpline(8, 2.5, 1), "whole number"),
        (lambda: k.MultiScaleBSpline(8, 2, 1, regions=[None]), "each of the 2 levels"),
        (lambda: k.Gaussian(1).symmetric([0, 0, 0], [0, 0, 0]), "must not be zero"),
        (lambda: k.Gaussian(1).along([[1, 0, 0], [1, 1, 0]], [2, 3]), "orthogonal"),
        (lambda: k.Custom(lambda x, y: x)(X, Y), "returned the shape"),
        (lambda: k.SampleCovariance.of_meshes(X, [X]), "at least two examples"),
        (lambda: k.SampleCovariance.of_meshes(X, [X, Y]), "Example 2 has 5 vertices"),
    ],
)
def test_bad_values_are_named(make, message):
    with pytest.raises(InputError, match=message):
        make()
