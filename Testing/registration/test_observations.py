"""Patches and the fold barrier, against known shifts and finite differences."""

import numpy as np
import pytest
from scipy.stats import special_ortho_group

import gpmm
from gpmm.geometry.grid import Grid
from gpmm.mapping.matrices import determinant
from gpmm.registration import folds
from gpmm.registration.images import patches
from gpmm.registration.images.similarity import BlurTolerantCorrelation, Correlation, SquaredDifference
from gpmm.registration.scan import Scan
from gpmm.transforms import Spline


def waves(grid, shift):
    rng = np.random.default_rng(0)
    phases = (grid.points() - shift) @ rng.normal(0, 0.3, (grid.dimension, 12)) + rng.random(12) * 6
    return Scan((0.5 + np.sin(phases).mean(1) * 0.6).reshape(grid.shape).astype(np.float32), grid, None)


@pytest.mark.parametrize("d", [2, 3])
@pytest.mark.parametrize("similarity", [Correlation, BlurTolerantCorrelation, SquaredDifference])
def test_patches_ask_for_the_true_shift(similarity, d):
    grid = Grid((40,) * d, np.zeros(d), special_ortho_group.rvs(d, random_state=1))
    shift = np.array([0.3, -0.2, 0.15])[:d]
    moving = waves(grid.pad(8), shift)
    centres = patches.cells(grid, 1)
    fixed = patches.Patches(waves(grid.pad(8), 0).on(patches.samples(centres), 1), similarity)
    corners = (patches.corners(centres).points() - centres.origin).T.astype(np.float32)
    seen = fixed.compare(patches.MovingSampler(moving, np.eye(d + 1), centres, 1), corners)
    assert np.allclose(np.linalg.solve(seen.precision.sum(-1), seen.information.sum(-1)), shift, atol=0.06)
    assert np.median(seen.agreement) > 0.85


@pytest.mark.parametrize("d", [2, 3])
def test_the_barrier_is_the_linearised_loss_of_volume(d):
    rng = np.random.default_rng(d)
    lattice = Grid((5,) * d, np.zeros(d), special_ortho_group.rvs(d, random_state=rng) * [-2, 3, 2.5][:d])
    field, change = rng.normal(0, 0.7, (2, d, lattice.count))
    before, after = folds.barrier(field, lattice), folds.barrier(field + 1e-5 * change, lattice)
    assert len(before.residuals) > 1
    assert np.allclose((before.residuals - after.residuals) / 1e-5, before.apply(change), atol=1e-2)
    assert folds.barrier(0.05 * field, lattice) is None


@pytest.mark.parametrize(("d", "seed"), [(2, 0), (2, 1), (3, 0), (3, 1)])
def test_unfolding_removes_folds_and_leaves_the_rest(d, seed):
    rng = np.random.default_rng(seed)
    knots = Grid((20,) * d, np.zeros(d), np.eye(d) * 4)
    coefficients = rng.normal(0, 0.3, (d, *knots.shape))
    coefficients[:, *[slice(4, 8)] * d] = rng.normal(0, 6, (d, *[4] * d))
    dense = Grid((64,) * d, np.zeros(d), np.eye(d) * 0.8)

    def least(spline):
        return determinant(spline.gradient_on(dense).reshape(d, d, -1) + np.eye(d)[..., None]).min()

    result = folds.unfolded(Spline(knots, coefficients))
    assert least(Spline(knots, coefficients)) < 0 < least(result)
    assert np.array_equal(result.coefficients[:, 14:], coefficients[:, 14:])


def test_the_ends_of_a_long_object_are_captured_without_an_alignment():
    grid = Grid((480, 60), np.zeros(2), np.eye(2)[::-1])
    x, y = grid.points().T

    def bone(half):
        inside = np.hypot(x - 30, np.maximum(np.abs(y - 240) - half, 0)) < 12
        return grid.image(1000.0 * inside.reshape(grid.shape))

    result = gpmm.register(bone(200), bone(175), alignment="none")
    assert np.allclose(result.to_moving([[30, 28], [30, 452]]), [[30, 53], [30, 427]], atol=1.5)
