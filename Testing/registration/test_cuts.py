"""Blanked slabs are found, in any direction, and natural surfaces are left alone."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from gpmm.geometry.grid import Grid
from gpmm.registration.images.cuts import Cut, Cylinder, continued, find_cuts, find_field_of_view

CUBE = Grid((90,) * 3, np.full(3, -89.0), 2 * np.eye(3))
TURNS = [np.eye(3), *Rotation.random(3, random_state=0).as_matrix()]


def cuts_of(shape, turn):
    return find_cuts(shape(*(CUBE.points() @ turn).T).reshape(CUBE.shape).astype(np.float32), CUBE)


def trunk(x, y, z):
    """An elliptic column of tissue round a bone."""
    return 0.5 * (np.hypot(x / 55, y / 42) < 1) + 0.5 * (np.hypot(x, y - 15) < 10)


@pytest.mark.parametrize("turn", TURNS)
def test_both_ends_of_a_slab_are_found_though_the_spine_sticks_out(turn):
    cuts = cuts_of(lambda x, y, z: trunk(x, y, z) * ((z > -30) & (z < 40) | (np.hypot(x, y - 15) < 7)), turn)
    lower, upper = sorted(cuts, key=lambda cut: cut.normal @ turn[:, 2])
    assert upper.normal == pytest.approx(turn[:, 2], abs=0.02) and lower.normal == pytest.approx(-turn[:, 2], abs=0.02)
    assert 37 < upper.offset <= 40.1 and 27 < lower.offset <= 30.1


@pytest.mark.parametrize("turn", TURNS)
def test_the_side_of_a_long_bone_is_no_cut(turn):
    def bone(x, y, z):
        radius = np.sqrt(x**2 + (y / 0.8) ** 2 + np.maximum(np.abs(z) - 60, 0) ** 2)
        return (radius < 16) - 0.6 * (radius < 11)

    assert not cuts_of(bone, turn)


@pytest.mark.parametrize("turn", TURNS)
def test_the_faces_of_a_uniform_block_are_no_cuts(turn):
    assert not cuts_of(lambda *x: 1.0 * (np.abs(x).max(0) < 40), turn)


def test_a_blanked_band_in_two_dimensions():
    grid = Grid((120, 120), np.full(2, -59.5), np.eye(2))
    x, y = grid.points().T
    values = (trunk(x, y, 0) * (x < 4)).reshape(grid.shape).astype(np.float32)
    (cut,) = find_cuts(values, grid)
    assert cut.normal == pytest.approx([1, 0]) and cut.offset == pytest.approx(4)


@pytest.mark.parametrize("axis", range(3))
def test_a_field_of_view_is_found_and_a_trunk_or_a_ball_is_none(axis):
    x, y, z = np.roll(CUBE.points(), axis, axis=1).T.reshape(3, *CUBE.shape)
    wide = trunk(x / 1.6, y / 1.6, z) + 0.2 * (np.sin(x / 4) > 0) * (trunk(x / 1.6, y / 1.6, z) > 0)

    def found(values):
        return find_field_of_view(values.astype(np.float32), CUBE)

    cylinder = found(wide * (np.hypot(x - 4, y) < 70))
    assert cylinder.radius == pytest.approx(67, abs=1.5) and abs(cylinder.axis[2 - axis]) == 1
    assert found(wide) is None and found(wide * (x**2 + y**2 + z**2 < 60**2)) is None


@pytest.mark.parametrize("share", [0.15, 0.3, 0.5, 0.8])
@pytest.mark.parametrize("filled", ["brightness", "area"])
def test_a_slice_that_resampling_blended_with_the_blank_is_left_out(share, filled):
    def slab(x, y, z):
        last = share if filled == "brightness" else y < np.quantile(y[trunk(x, y, z) > 0], share)
        return trunk(x, y, z) * np.where(z == 41, last, z < 41)

    (cut,) = cuts_of(slab, np.eye(3))
    assert cut.offset == pytest.approx(40)


def test_the_noise_of_the_air_shows_a_field_of_view_that_only_cuts_off_the_flanks():
    x, y, z = CUBE.points().T.reshape(3, *CUBE.shape)
    air = np.abs(np.random.default_rng(0).normal(0, 0.01, CUBE.shape))

    def field_of_view(width):
        body = trunk(x / width, y, z) * (1 + 0.3 * np.sin(y / 3))
        return find_field_of_view(((body + air) * (np.hypot(x, y) < 75)).astype(np.float32), CUBE)

    assert field_of_view(1.6).radius == pytest.approx(72, abs=1.5)
    assert field_of_view(1) is None


def test_beyond_a_cut_the_values_at_the_cut_go_on():
    x, y, z = CUBE.points().T.reshape(3, *CUBE.shape)
    radius = np.hypot(x, y)
    rim, plane = Cylinder(np.zeros(3), np.array([0, 0, 1.0]), 60), Cut(np.array([0.6, 0.8, 0]), 20)
    along_rim, along_plane = x / radius + z / 100, (0.8 * x - 0.6 * y + z) / 100
    assert np.abs(continued(along_rim * (radius < 63), CUBE, [rim]) - along_rim).max() < 0.03
    filled = continued(along_plane * (0.6 * x + 0.8 * y < 23), CUBE, [plane])
    assert np.abs(filled - along_plane)[radius < 80].max() < 0.03
