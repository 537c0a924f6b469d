import numpy as np
import pytest
from shapes_and_kernels import ball, box, inside, sphere

import gpmm
from gpmm import kernels as k
from gpmm.geometry.grid import Grid
from gpmm.geometry.segmentation import Segmentation
from gpmm.geometry.surface import Surface

GRID = Grid((50, 60, 70), np.array([-35.0, -30, -25]), np.eye(3)[:, ::-1])
DIRECTIONS = sphere(100, 1).points


def test_spheres_and_boxes_are_one_inside_and_fade_over_their_softness():
    steps = np.array([0, 10, 12, 14, 20])[:, None]
    assert np.allclose(k.Sphere([1, 2, 3], 10, 4)([1, 2, 3] + steps * [0, 0.6, 0.8]), [1, 1, 0.5, 0, 0])
    turned = k.Box([1, 2], [20, 2], 4, axes=[[0.6, 0.8], [-0.8, 0.6]])
    assert np.allclose((~turned)([1, 2] + steps * [0.6, 0.8]), [0, 0, 0.5, 1, 1])


@pytest.mark.parametrize("kind", ["label map", "float mask", "segment", "mesh"])
def test_a_shape_fades_with_distance(kind):
    labels = (7 * ball(GRID, 0, 10) + 3 * ball(GRID, [25, 20, 15], 3)).astype(np.int16)
    region = {
        "label map": lambda: k.region(GRID.image(labels), 7, softness=8),
        "float mask": lambda: k.region(GRID.image((labels == 7).astype(np.float32)), softness=8),
        "segment": lambda: k.region(Segmentation.of(GRID.image(labels)), ["7"], softness=8),
        "mesh": lambda: k.region(sphere(60, 10), softness=8),
    }[kind]()
    assert region(0 * DIRECTIONS).min() > 0.9999 and region(9 * DIRECTIONS).min() > 0.95
    assert 0.3 < region(14 * DIRECTIONS).min() < region(14 * DIRECTIONS).max() < 0.85
    assert region(22 * DIRECTIONS).max() < 1e-3 and region(np.array([25.0, 20, 15])) == 0
    assert 3 < region.scale < 5


def test_an_open_patch_and_a_thin_structure_are_not_lost():
    patch = Surface(np.array([[0.0, 0, 0], [40, 0, 0], [0, 40, 0]]), np.array([[0, 1, 2]]))
    assert np.allclose(k.region(patch, softness=5)([[10, 10, 0], [10, 10, 9], [30, 30, 0]]), [1, 0, 0], atol=0.05)
    speck = GRID.image(ball(GRID, 0, 0.5).astype(np.uint8))
    assert k.region(speck, softness=40)(np.zeros(3)) > 0.95


def test_a_weight_image_is_used_as_it_is():
    grid = box(3)
    region = k.Gaussian(5).within(grid.image((1 + grid.points()[:, 0] / 50).reshape(grid.shape))).region
    x, finer = inside(grid, 20), Grid((5, 6, 7), grid.origin, grid.steps * 0.7)
    assert np.allclose(region(x), 1 + x[:, 0] / 50)
    assert np.allclose(region.on(finer).ravel(), region(finer.points()))
    smooth, around = k.WeightMap(grid, region.values**3, smooth=True), finer.pad(4)
    assert np.allclose(smooth.on(around).ravel(), smooth(around.points()))


def test_principal_axes_of_a_segment_and_a_mesh():
    axis = np.array([2, 1, 2]) / 3
    along = GRID.points() @ axis
    rod = (np.abs(along) < 22) & (np.linalg.norm(GRID.points() - np.outer(along, axis), axis=1) < 4)
    mesh = sphere().moved(sphere().points @ (np.eye(3) + 3 * np.outer(axis, axis)))
    for source in (GRID.image(rod.reshape(GRID.shape).astype(np.uint8)), mesh):
        assert k.principal_axes(source)[0] @ axis > 0.999


def test_neighbouring_bones_are_each_rigid_while_the_tissue_is_not():
    bones = [ball(GRID, [-10, 0, 0], 8), ball(GRID, [9, 0, 0], 8)]
    kernel = k.rigid_segments(k.BSpline(10, 1), GRID.image((bones[0] + 2 * bones[1]).astype(np.uint8)))
    model = gpmm.build(kernel, GRID)
    assert model.names[1:] == ("rigid 1", "rigid 2")
    field = model.sample(3, GRID)

    def stretch(mask):
        x, u = GRID.points()[mask.ravel()], field[mask.ravel()]
        return np.abs(np.einsum("pi,pi->p", x - x[::-1], u - u[::-1]) / (1 + np.linalg.norm(x - x[::-1], axis=1))).max()

    assert max(map(stretch, bones)) < 0.01
    assert stretch(bones[0] | bones[1]) > 1 and stretch(ball(GRID, [0, 22, 0], 7)) > 0.3


def test_a_limit_on_the_edge_strain_holds_for_every_term_and_spares_what_meets_it():
    grid = Grid((120, 160), np.zeros(2), np.eye(2)[:, ::-1])
    labels = np.zeros(grid.shape, np.uint8)
    labels[50:70, 30:80], labels[50:70, 80:130] = 1, 2
    shifts = k.Constant(0.2) + k.Constant(4)
    x, step = grid.points(), np.array([0.5, 0])

    def strains(kernel):
        """The largest standard deviation of each term's stretch along x."""
        a, b = x - step, x + step
        variances = [(t.blocks(a, a) + t.blocks(b, b) - 2 * t.blocks(a, b))[0, 0] for t in kernel.terms()]
        return np.sqrt(np.max(variances, 1))

    free = strains(k.rigid_segments(shifts, grid.image(labels)))
    limited = strains(k.rigid_segments(shifts, grid.image(labels), edge_strain=0.1))
    assert free[1:].min() > 0.5 and limited[0] == pytest.approx(free[0])
    assert limited[1:].min() > 0.03 and limited.max() < 0.11


def test_empty_and_misplaced_regions_are_named():
    with pytest.raises(gpmm.InputError, match="empty"):
        k.region(GRID.image(np.zeros(GRID.shape, np.uint8)))
    with pytest.raises(gpmm.InputError, match="lies outside the reference"):
        gpmm.build(k.Gaussian(9).within(k.Sphere([500, 0, 0], 9)), GRID)
    with pytest.raises(gpmm.InputError, match="no variance on the reference"):
        gpmm.build(k.Matern(9).within(k.Sphere([0, 0, 0], 2)), sphere())
    with pytest.raises(gpmm.InputError, match="Sphere is 2D, but the reference is 3D"):
        gpmm.build(k.Gaussian(9).within(k.Sphere([0, 0], 9)), GRID)
