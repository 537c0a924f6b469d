"""The draws of a registration's error, from which the band of an accumulated dose comes."""

import numpy as np
import phantoms
import pytest
from scipy.spatial.transform import Rotation

import gpmm
from gpmm.transforms import map_points
from gpmm.workflows.accumulate.draws import error_draws

GRID = phantoms.cube(voxel=4)
POINTS = phantoms.inner()


def rms(vectors):
    return np.sqrt(np.mean(np.sum(vectors**2, axis=-1)))


def test_draws_lean_towards_the_truth_where_bone_is_wrongly_held_rigid():
    fixed, moving = phantoms.scan(GRID, phantoms.bend), phantoms.scan(GRID)
    result = gpmm.register(fixed, moving, alignment="none", bones="rigid", joints="locked", keep_failed=True)
    error = phantoms.bend(POINTS) - result.to_moving(POINTS)
    mean_draw = np.mean(list(error_draws(result, POINTS, 12, seed=0)), axis=0)
    assert rms(error) > 0.5
    assert rms(error - mean_draw) < 0.6 * rms(error)


@pytest.mark.parametrize("joints", ["locked", "free"])
def test_draws_differ_as_alternative_transforms_do_under_a_turned_pose(joints):
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_euler("z", 50, degrees=True).as_matrix()
    fixed = phantoms.scan(GRID, lambda points: phantoms.bend(points) @ pose[:3, :3].T)
    result = gpmm.register(fixed, phantoms.scan(GRID), alignment=pose, joints=joints, detail=16)
    first, second = error_draws(result, POINTS, 2, seed=3)
    one, other = (map_points(transform, POINTS) for transform in result.alternatives(2, seed=3))
    assert rms((first - second) - (one - other)) < 0.01 * rms(one - other)
