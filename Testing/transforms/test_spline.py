import numpy as np
import pytest
import SimpleITK as sitk
from deformations import itk_points, oblique_grid, pose_about, random_spline, random_transform

from gpmm import InputError
from gpmm.geometry.grid import Grid
from gpmm.mapping import spline as spline_module
from gpmm.transforms import Spline, from_itk, map_points, to_itk

GRIDS = [oblique_grid((30, 41)), oblique_grid((20, 31, 24), 1), oblique_grid((20, 31, 24), 2, mirrored=True)]
KINDS = ["affine", "ours", "elastix", "field"]


def scattered(grid, count=300, beyond=0.5):
    return grid.to_world(np.random.default_rng(1).uniform(-beyond, 1 + beyond, (count, grid.dimension)) * grid.shape)


@pytest.mark.parametrize("grid", GRIDS)
def test_itk_agrees_everywhere_even_with_large_border_knots(grid):
    knots = random_spline(grid).knots
    spline = Spline(knots, np.random.default_rng(0).normal(size=(grid.dimension, *knots.shape)))
    pose, points = pose_about(grid.centre), scattered(grid, 2000)
    expected = (points + spline.at(points)) @ pose[:-1, :-1].T + pose[:-1, -1]
    np.testing.assert_allclose(itk_points(to_itk(pose, spline), points), expected, atol=1e-9)


@pytest.mark.parametrize("grid", GRIDS)
def test_lattices_and_derivatives_agree_with_points(grid):
    spline, d = random_spline(grid), grid.dimension
    for lattice in (grid.pad(9).crop(*[slice(None, None, -3)] * d), Grid.around(grid.corners(), 5.0)):
        points = lattice.points()
        np.testing.assert_allclose(spline.on(lattice).reshape(d, -1).T, spline.at(points), atol=1e-9)
        differences = np.stack([spline.at(points + e) - spline.at(points - e) for e in 1e-5 * np.eye(d)], -1) / 2e-5
        slopes = spline.sample(points.T, gradient=True)[:, 1:].transpose(2, 0, 1)
        np.testing.assert_allclose(slopes, differences, atol=1e-6)
        np.testing.assert_allclose(
            np.moveaxis(spline.gradient_on(lattice).reshape(d, d, -1), 2, 0), differences, atol=1e-6
        )


@pytest.mark.parametrize("grid", GRIDS)
@pytest.mark.parametrize("suffix", [".h5", ".tfm"])
def test_pose_and_spline_come_back_from_a_file(grid, suffix, tmp_path):
    pose, spline = pose_about(grid.centre), random_spline(grid)
    sitk.WriteTransform(to_itk(pose, spline), tmp_path / f"t{suffix}")
    read_pose, read_spline = from_itk(sitk.ReadTransform(tmp_path / f"t{suffix}"))
    np.testing.assert_allclose(read_pose, pose, atol=1e-10)
    np.testing.assert_allclose(read_spline.coefficients, spline.coefficients, atol=1e-10)
    assert read_spline.knots.matches(spline.knots) and not read_spline.clipped
    assert from_itk(to_itk(pose))[1] is None


def test_fit_refines_to_the_tolerance_or_reports_the_miss(monkeypatch):
    grid = GRIDS[1]
    points = scattered(grid, beyond=-0.05)
    spline, error = Spline.fit(lambda lattice: np.sin(lattice.points() / 3).T, grid, 10, 0.01)
    assert np.linalg.norm(spline.at(points) - np.sin(points / 3), axis=1).max() < 1.2 * error < 0.012
    monkeypatch.setattr(spline_module, "MAX_KNOTS", 1000)
    assert Spline.fit(lambda lattice: np.sin(lattice.points() / 3).T, grid, 10, 0.01)[1] > 0.1


@pytest.mark.parametrize("shape", [(1, 2, 3), (4, 5, 6)])
def test_a_spline_passes_through_few_samples(shape):
    grid, samples = oblique_grid(shape), np.random.default_rng(0).normal(size=(3, *shape))
    np.testing.assert_allclose(Spline.through(samples, grid).on(grid), samples, atol=1e-9)


@pytest.mark.parametrize("grid", GRIDS)
@pytest.mark.parametrize("kind", KINDS)
def test_points_map_as_in_itk_and_back(grid, kind):
    transform, points = random_transform(grid, kind), scattered(grid)
    np.testing.assert_allclose(map_points(transform, points), itk_points(transform, points), atol=1e-9)
    points = scattered(grid, beyond=-0.15)
    np.testing.assert_allclose(map_points(transform, itk_points(transform, points), inverse=True), points, atol=1e-7)


@pytest.mark.parametrize("inverse", [False, True])
def test_unplaced_and_absent_points(inverse):
    transform = random_transform(GRIDS[1])
    mapped = map_points(transform, [[np.nan] * 3, GRIDS[1].centre], inverse)
    assert np.isnan(mapped[0]).all() and np.isfinite(mapped[1]).all()
    assert map_points(transform, np.empty((0, 3)), inverse).shape == (0, 3)


def test_unusable_transforms_are_named():
    with pytest.raises(InputError, match="is 2D"):
        map_points(sitk.AffineTransform(2), np.zeros((1, 3)))
    with pytest.raises(InputError, match="no inverse"):
        map_points(to_itk(np.diag([1.0, 0, 1])), np.zeros((1, 2)), inverse=True)
    with pytest.raises(InputError, match="not numbers"):
        map_points(to_itk(np.diag([1.0, np.nan, 1])), np.zeros((1, 2)))
    with pytest.raises(InputError, match="not a cubic B-spline"):
        from_itk(random_transform(GRIDS[0], "field"))
