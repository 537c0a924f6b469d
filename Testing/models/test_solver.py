import numpy as np
import pytest

from gpmm.geometry.grid import Grid
from gpmm.geometry.sampling import BandedAxes, along_axes, interpolate
from gpmm.models.bases.base import SumBasis
from gpmm.models.bases.separable import spline_basis
from gpmm.models.posterior.solver import Constraints, LandmarkTerm, Observations, posterior_step


def problem(d, seed=0):
    rng = np.random.default_rng(seed)
    levels = [spline_basis(Grid((n,) * d, np.full(d, -h), np.eye(d) * h), sd) for n, h, sd in [(4, 8, 2), (5, 4, 1)]]
    lattice = Grid((4,) * d, np.zeros(d), np.eye(d) * 2.5)
    roots = rng.normal(size=(d, d, lattice.count))
    return rng, SumBasis(tuple(levels)), lattice, np.einsum("ikp,jkp->ijp", roots, roots)


def blocks(precision):
    return np.block([[np.diag(entry) for entry in row] for row in precision])


@pytest.mark.parametrize("d", [2, 3])
def test_a_converged_step_is_the_dense_posterior_mean(d):
    rng, basis, lattice, precision = problem(d)
    start, pull = rng.normal(size=basis.rank), rng.normal(size=(d, lattice.count))
    places = rng.integers(lattice.count, size=(3, 5))
    constraints = Constraints(places, rng.normal(size=(d, 3, 5)), rng.normal(size=5))
    points, seen = rng.random((4, d)) * 7, rng.normal(size=(d, 4))
    noise = np.eye(d) * 0.01 + 0.005

    dense, at_points = (basis.at(where).matrix().toarray() for where in (lattice, points))
    rows = np.einsum("imk,imkr->kr", constraints.slopes, dense.reshape(d, lattice.count, -1)[:, places])
    held = np.kron(np.linalg.inv(noise), np.eye(4))
    system = np.eye(basis.rank) + dense.T @ blocks(precision) @ dense + rows.T @ rows + at_points.T @ held @ at_points
    target = dense.T @ pull.ravel() + rows.T @ constraints.residuals - start
    target += at_points.T @ held @ (seen.ravel() - at_points @ start)

    observed = Observations(basis.at(lattice), precision, pull, constraints)
    landmark_term = LandmarkTerm(basis, points, seen, np.array([noise] * 4))
    step = posterior_step([observed, *landmark_term.observe(start)], start, 500)
    assert np.allclose(step, np.linalg.solve(system, target), atol=1e-6)


def test_a_few_iterations_honour_tight_landmarks():
    rng, basis, lattice, precision = problem(3)
    points, seen = rng.random((5, 3)) * 7, rng.normal(size=(3, 5))
    landmark_term = LandmarkTerm(basis, points, seen, np.array([np.eye(3) * 1e-8] * 5))
    observed = Observations(basis.at(lattice), precision, 10 * rng.normal(size=(3, lattice.count)))
    start = np.zeros(basis.rank)
    step = posterior_step([observed, *landmark_term.observe(start)], start, 3)
    assert np.abs(landmark_term.operator.apply(step) - seen).max() < 1e-3


@pytest.mark.parametrize("seed", range(6))
def test_banded_products_equal_dense_ones(seed):
    rng = np.random.default_rng(seed)
    old, new = rng.integers(1, 80, size=(2, 2 + seed % 2))
    bands = [np.abs(np.linspace(-4, n, m)[:, None] - np.arange(n)) < 2.5 for n, m in zip(old, new)]
    matrices, array = [band * rng.random(band.shape) for band in bands], rng.random((2, *old))
    expected = array
    for matrix in matrices:
        expected = np.tensordot(expected, matrix, (1, 1))
    assert np.allclose(BandedAxes(matrices)(array), expected)
    assert np.allclose(along_axes(array, matrices), expected)


@pytest.mark.parametrize("shape", [(7, 5), (4, 1, 6), (5, 6, 7)])
def test_interpolation_agrees_with_scipy(shape):
    from scipy.ndimage import map_coordinates

    rng = np.random.default_rng(1)
    array, index = rng.random(shape), rng.uniform(-2, 9, (len(shape), 200))
    assert np.allclose(interpolate(array, index), map_coordinates(array, index, order=1, mode="nearest"))
