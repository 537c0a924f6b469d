import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.segmentation import Segmentation
from gpmm.geometry.surface import Surface
from gpmm.geometry.voxelise import voxelised

RAYS = np.random.default_rng(0).normal(size=(400, 3))
HULL = ConvexHull(RAYS / np.linalg.norm(RAYS, axis=1, keepdims=True) * [20, 12, 8] + 3)
MESH = Surface(HULL.points, HULL.simplices)
GRID = Grid.around(1.3 * HULL.points, [1.5, 1, 0.8], -Rotation.random(random_state=0).as_matrix())


def blank(grid):
    return grid.image(np.zeros(grid.shape, np.uint8))


def inside(segmentation):
    return sitk.GetArrayFromImage(segmentation.mask()).ravel() > 0


def test_the_voxels_are_those_within_all_faces_of_a_convex_mesh():
    depth = (GRID.points() @ HULL.equations[:, :3].T + HULL.equations[:, 3]).max(1)
    soup = Surface(HULL.points[HULL.simplices].reshape(-1, 3), np.arange(HULL.simplices.size).reshape(-1, 3))
    for mesh in (MESH, soup):
        result = voxelised(mesh, blank(GRID), "femur")
        assert result.grid.matches(GRID) and result.segments[0].name == "femur"
        assert np.abs(depth[inside(result) != (depth < 0)]).max(initial=0) < 0.01


@pytest.mark.parametrize("axis", range(3))
def test_an_open_end_is_closed_straight_across(axis):
    kept = HULL.points[HULL.simplices, axis].min(1) > 3 - 0.5 * np.ptp(HULL.points[:, axis]) / 2
    expected = ConvexHull(HULL.points[np.unique(HULL.simplices[kept])]).volume
    volume = inside(voxelised(Surface(HULL.points, HULL.simplices[kept]), blank(GRID))).sum() * GRID.spacing.prod()
    assert volume == pytest.approx(expected, rel=0.1)


def test_a_cropped_segmentation_grows_and_a_scan_does_not():
    half = blank(GRID.crop(slice(GRID.shape[0] // 2)))
    grown, cut = (inside(voxelised(MESH, reference)).sum() for reference in (Segmentation.of(half), half))
    assert grown * GRID.spacing.prod() == pytest.approx(HULL.volume, rel=0.02) and cut < 0.7 * grown
    alone = voxelised(MESH)
    assert inside(alone).sum() * alone.grid.spacing.prod() == pytest.approx(HULL.volume, rel=0.01)
    with pytest.raises(InputError, match="no voxel"):
        voxelised(MESH.moved(MESH.points + 500), half)
