import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial import ConvexHull
from scipy.special import ndtr

import gpmm
from benchmarks.simulated_ct import simulated_ct
from gpmm.geometry.grid import Grid
from gpmm.geometry.surface import Surface
from gpmm.io import read_surface

RADIUS, CENTRE = 20, np.array([100.3, -40.6, 7.1])


@pytest.fixture(scope="module")
def ball():
    directions = np.random.default_rng(0).normal(size=(4000, 3))
    points = CENTRE + RADIUS * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    return Surface(points, ConvexHull(points).simplices)


def test_a_ball_has_the_stated_profile_and_noise(ball):
    image = simulated_ct(ball, seed=0)
    assert np.allclose(image.GetSpacing(), 1)
    assert np.linalg.det(np.reshape(image.GetDirection(), (3, 3))) == pytest.approx(1)
    depth = RADIUS - np.linalg.norm(Grid.of(image).points() - CENTRE, axis=1)
    width = np.sqrt(0.6**2 + 1 / 12)  # The blur, and the voxel's own width.
    residuals = sitk.GetArrayFromImage(image).ravel() - (
        40 + (1200 - 40) * ndtr(depth / width) + (100 - 1200) * ndtr((depth - 3) / width)
    )
    for tissue in (depth < -3, depth > 6):
        assert residuals[tissue].mean() == pytest.approx(0, abs=1)
        assert residuals[tissue].std() == pytest.approx(25, abs=0.5)
    # At an interface, 40 HU is a shift of 0.06 mm.
    for shell in np.arange(-3, 6, 0.5):
        assert abs(residuals[np.abs(depth - shell) < 0.25].mean()) < 40


def test_the_seed_decides_the_noise(ball):
    first, again, other = (sitk.GetArrayFromImage(simulated_ct(ball, seed)) for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert (first - other).std() == pytest.approx(25 * 2**0.5, rel=0.02)


def test_a_left_femur_is_told_from_a_twisted_right_one(data):
    """A linear fit scores these two alike with and without a reflection."""
    right, left = (simulated_ct(read_surface(data / "femur" / f"{name}.ply"), 0) for name in ("z062_R", "z001_L"))
    with pytest.raises(gpmm.RegistrationError, match="mirror"):
        gpmm.register(right, left)
