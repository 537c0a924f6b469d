"""The spatially varying kernel against dense algebra, and its learning on fields drawn from a known kernel."""

from functools import cache

import numpy as np
import pytest
import SimpleITK as sitk
from scipy.linalg import solve_triangular

from gpmm.errors import InputError
from gpmm.geometry.bsplines import cubic_bspline
from gpmm.geometry.grid import Grid
from gpmm.kernels import BSpline, Sum
from gpmm.kernels.varying import VaryingBSpline, amplitude_maps
from gpmm.models.bases.modulated import ModulatedBasis
from gpmm.models.bases.separable import spline_basis
from gpmm.models.learning.amplitudes import _leave_one_out, learn_amplitudes
from gpmm.models.learning.components import sample_components

LATTICE = Grid((21, 21), np.zeros(2), 4 * np.eye(2)[:, ::-1])
SPACINGS = (16.0, 8.0, 4.0)
SLANT = np.array([0.6, 0.8])


def random_level(d):
    rng = np.random.default_rng(d)
    grid = Grid((3, 4, 2)[:d], rng.normal(size=d), 7 * np.linalg.qr(rng.normal(size=(d, d)))[0])
    factors = rng.normal(size=(*grid.shape, d, d))
    return VaryingBSpline(7, 1.5, grid, factors @ factors.swapaxes(-1, -2))


@pytest.mark.parametrize("d", [2, 3])
def test_the_kernel_is_its_formula(d):
    level, rng = random_level(d), np.random.default_rng(0)
    x, y = rng.normal(size=(5, d)) * 6, rng.normal(size=(4, d)) * 6
    knots = np.indices((15,) * d).reshape(d, -1).T - 7
    matrices = level.covariances[*np.clip(knots, 0, np.array(level.grid.shape) - 1).T]
    at_x, at_y = (cubic_bspline(level.grid.to_index(points)[:, None] - knots).prod(2) for points in (x, y))
    expected = 1.5**2 / (151 / 315) ** d * np.einsum("pk,qk,kij->pqij", at_x, at_y, matrices)
    assert np.allclose(level(x, y), expected, atol=1e-6)
    assert np.allclose(level.diagonal(x), np.einsum("ppij->pij", level(x, x)))
    plain = VaryingBSpline.of(7, 1.5, level.grid.image(np.ones(level.grid.shape)))
    assert np.allclose(plain(x, y), level.uniform(x, y))


@pytest.mark.parametrize("d", [2, 3])
@pytest.mark.parametrize("on_lattice", [True, False])
def test_the_basis_is_the_kernel(d, on_lattice):
    level, rng = random_level(d), np.random.default_rng(0)
    lattice = Grid((3, 4, 2)[:d], level.grid.origin + 1, 0.6 * level.grid.steps)
    points = lattice.points()
    basis = ModulatedBasis.of(spline_basis(level.uniform.knots(points), level.sd), level)
    operator = basis.at(lattice if on_lattice else points)
    matrix = operator.matrix().toarray()
    assert np.allclose(matrix @ matrix.T, level.matrix(points, points))
    coefficients, field = rng.normal(size=basis.rank), rng.normal(size=(d, len(points)))
    assert np.allclose(operator.apply(coefficients).ravel(), matrix @ coefficients)
    assert np.allclose(operator.adjoint(field), matrix.T @ field.ravel())
    assert np.allclose(operator.covariance(), level.diagonal(points).T)
    precision, rows = np.einsum("ip,jp->ijp", field, field), matrix.reshape(d, len(points), -1)
    assert np.allclose(operator.hessian_diagonal(precision), np.einsum("ipk,ijp,jpk->k", rows, precision, rows))


@pytest.mark.parametrize("d", [2, 3])
def test_maps_go_to_images_and_back(d, tmp_path):
    level = random_level(d)
    sitk.WriteImage(level.amplitudes(), tmp_path / "map.nrrd")
    assert np.allclose(VaryingBSpline.of(7, 1.5, tmp_path / "map.nrrd").covariances, level.covariances, atol=1e-4)
    along_y = VaryingBSpline.of(7, 2, level.grid.image(np.tile([1.0, 3.0, 1.0][:d], (*level.grid.shape, 1))))
    assert np.allclose(np.abs(sitk.GetArrayFromImage(along_y.direction())), [0, 6, 0][:d])
    (image,) = amplitude_maps(9 * along_y + BSpline(3, 1)).values()
    assert np.allclose(sitk.GetArrayFromImage(image), 6 * np.sqrt((8 + d) / d))


def test_maps_that_are_no_amplitudes_are_refused():
    for values, cause in [((3, 3), "0 or more"), ((3, 3, 4), "components")]:
        with pytest.raises(InputError, match=cause):
            VaryingBSpline.of(5, 1, LATTICE.crop(slice(3), slice(3)).image(-np.ones(values)))
    with pytest.raises(InputError, match="covariance matrices"):
        VaryingBSpline(5, 1, LATTICE, np.tile([[1, 2], [2, 1]], (*LATTICE.shape, 1, 1)))


def test_leaving_one_out_agrees_with_dense_algebra():
    rng = np.random.default_rng(0)
    examples = rng.normal(size=(6, 40)) + 0.6 * rng.normal(size=(6, 1)) * rng.normal(size=40)

    def cost(weight):
        total, residuals = 0, []
        for row, example in enumerate(examples):
            others = np.delete(examples, row, 0)
            covariance = np.eye(40) + weight * others.T @ others / 5
            residuals.append(np.linalg.solve(covariance, example))
            total += example @ residuals[-1] + np.linalg.slogdet(covariance)[1]
        return total, residuals

    weight, to_residuals = _leave_one_out(examples @ examples.T)
    assert cost(weight)[0] < min(cost(weight * 1.47)[0], cost(weight / 1.47)[0])
    assert np.allclose(to_residuals @ examples, cost(weight)[1])


@cache
def truth():
    """Coarse motion along one slanted direction, and fine motion that is four times as large on one side."""
    x = LATTICE.points()[:, 0].reshape(*LATTICE.shape, 1, 1)
    coarse = np.tile(np.outer(SLANT, SLANT) + 0.04 * np.eye(2), (*LATTICE.shape, 1, 1))
    fine = np.where(x < 40, 1, 16) * np.eye(2)
    return VaryingBSpline(16, 3, LATTICE, coarse) + BSpline(8, 0.4) + VaryingBSpline(4, 0.25, LATTICE, fine)


def factor(kernel):
    points = LATTICE.points()
    return np.linalg.cholesky(kernel.matrix(points, points) + 0.05**2 * np.eye(points.size))


@cache
def drawn():
    """Fields (count, n, d): the first for learning, and the last 30 held out."""
    fields = factor(truth()) @ np.random.default_rng(1).normal(size=(2 * LATTICE.count, 70))
    return fields.T.reshape(70, 2, -1).swapaxes(1, 2)


@cache
def learned(count):
    return learn_amplitudes(sample_components(LATTICE, drawn()[:count], "none"), SPACINGS)


def held_out_log_likelihood(kernel):
    """Per number."""
    lower = factor(kernel)
    white = solve_triangular(lower, drawn()[-30:].swapaxes(1, 2).reshape(30, -1).T, lower=True)
    return -0.5 * np.mean(white**2) - np.log(lower.diagonal()).mean()


def test_the_learned_kernel_nears_the_true_one_as_examples_are_added():
    best = held_out_log_likelihood(truth())
    gaps = [best - held_out_log_likelihood(Sum(learned(count).levels)) for count in (3, 10, 40)]
    uniform = best - held_out_log_likelihood(Sum(tuple(level.uniform for level in learned(40).levels)))
    assert uniform > gaps[0] > gaps[1] > gaps[2] > 0
    assert gaps[2] < 0.1 * uniform


def test_amplitudes_and_directions_are_recovered():
    coarse, _, fine = learned(40).levels
    amplitude = sitk.GetArrayFromImage(fine.amplitude())
    assert amplitude[3:-3, 3:8].mean() == pytest.approx(0.25, rel=0.2)
    assert amplitude[3:-3, -8:-3].mean() == pytest.approx(1, rel=0.1)
    directions = sitk.GetArrayFromImage(coarse.direction())[2:-2, 2:-2]
    assert np.abs(directions @ SLANT).mean() == pytest.approx(3 * 1.04**0.5, rel=0.15)
    assert np.abs(directions @ [0.8, -0.6]).mean() < 0.3
    assert learned(40).mode_weight < 0.05


def test_a_shared_mode_goes_to_the_modes_and_not_to_the_levels():
    mode = 3 * np.sin(LATTICE.points()[:, ::-1] / 3)
    examples = drawn()[:12] + np.random.default_rng(2).normal(size=(12, 1, 1)) * mode
    result = learn_amplitudes(sample_components(LATTICE, examples, "none"), SPACINGS)
    assert result.mode_weight > 0.05
    assert result.levels[-1].sd == pytest.approx(learned(40).levels[-1].sd, rel=0.25)
