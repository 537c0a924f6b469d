"""B-splines and rotations, against scipy."""

import numpy as np
import pytest
from scipy.interpolate import BSpline, CubicSpline
from scipy.linalg import expm, polar
from scipy.spatial.transform import Rotation

from gpmm.geometry import bsplines, rotations


@pytest.mark.parametrize("derivative", [False, True])
def test_bspline_weights_are_scipys_also_past_the_ends(derivative):
    index = np.append(np.random.default_rng(0).uniform(-4, 10, 200), np.arange(-4, 10))
    element = BSpline.basis_element(np.arange(-2, 3), extrapolate=False)
    truth = np.nan_to_num(element(index[:, None] - np.arange(6), int(derivative)))
    assert np.allclose(bsplines.bspline_matrix(index, 6, derivative), truth)
    knots, weights = bsplines.nearby_knots(index, 6, derivative)
    assert np.allclose(np.einsum("kn,knm->nm", weights, np.eye(6)[knots]), truth)
    if not derivative:
        assert np.allclose(bsplines.cubic_bspline(index[:, None] - np.arange(6)), truth)
        halves = bsplines.cubic_bspline(2 * index[:, None] - np.arange(-2, 3))
        assert np.allclose(halves @ bsplines.TWO_SCALE_WEIGHTS, truth[:, 0])


@pytest.mark.parametrize("count", [2, 3, 4, 9])
def test_interpolation_is_the_not_a_knot_spline(count):
    samples, index = np.random.default_rng(count).normal(size=count), np.linspace(0, count - 1, 30)
    truth = CubicSpline(np.arange(count), samples)(index)
    assert np.allclose(bsplines.interpolation_matrix(index, count) @ samples, truth, atol=1e-5)


def test_rotation_vectors_go_there_and_back():
    vectors = np.vstack([Rotation.random(20, 0).as_rotvec(), [0, 0, 0], [1e-9, 0, 0], [0, np.pi - 1e-7, 0]])
    matrices = rotations.rotation_from_vector(vectors)
    assert np.allclose(matrices, Rotation.from_rotvec(vectors).as_matrix())
    assert np.allclose(rotations.rotation_to_vector(matrices), vectors)
    plane = rotations.rotation_from_vector([2.5])
    assert np.allclose(plane, expm(-2.5 * rotations.rotation_generators(2)[0]))
    assert np.allclose(rotations.rotation_to_vector(plane), [2.5])


def test_the_nearest_rotation_never_mirrors_unless_it_may():
    matrices = np.random.default_rng(0).normal(size=(20, 3, 3))
    assert np.allclose(rotations.nearest_rotation(matrices, reflections=True), [polar(m)[0] for m in matrices])
    truth = [Rotation.align_vectors(m.T, np.eye(3))[0].as_matrix() for m in matrices]
    assert np.allclose(rotations.nearest_rotation(matrices), truth)


def test_principal_axes_are_those_of_a_turned_cross():
    turn = Rotation.random(None, 1).as_matrix()
    points = np.vstack([np.diag([1.0, 3, 2]), -np.diag([1.0, 3, 2])]) @ turn.T + 50
    variances, axes = rotations.principal_axes(points)
    assert np.allclose(variances, np.array([9, 4, 1]) / 3)
    assert np.allclose(np.abs(axes.T @ turn[:, [1, 2, 0]]), np.eye(3))
