import numpy as np
import pytest
import SimpleITK as sitk
from deformations import itk_points, oblique_grid, random_transform, texture

from gpmm import InputError
from gpmm.geometry.grid import Grid
from gpmm.transforms import background, invert, jacobian, jacobian_range, to_itk, warp, warp_image, warp_labels

GRIDS = [oblique_grid((30, 41)), oblique_grid((20, 31, 24), 2, mirrored=True)]
KINDS = ["affine", "ours", "elastix", "field"]
array = sitk.GetArrayFromImage


def shift(*offset):
    return sitk.TranslationTransform(len(offset), offset)


@pytest.mark.parametrize("grid", GRIDS)
@pytest.mark.parametrize("kind", KINDS)
def test_images_and_labels_agree_with_itk(grid, kind):
    moving = texture(Grid.around(grid.pad(-3).corners(), 0.9))
    transform, reference = random_transform(grid, kind), texture(grid)
    warped = warp_image(moving, transform, grid, outside=-7)
    assert Grid.of(warped).matches(grid)
    expected = sitk.Resample(moving, reference, transform, sitk.sitkLinear, -7)
    np.testing.assert_allclose(array(warped), array(expected), atol=0.01)
    labels = sitk.Cast(moving > 110, sitk.sitkUInt16) * 15666 + sitk.Cast(moving > 140, sitk.sitkUInt16) * 581
    expected = sitk.Resample(labels, reference, transform, sitk.sitkNearestNeighbor)
    np.testing.assert_array_equal(array(warp_labels(labels, transform, grid)), array(expected))
    assert set(np.unique(array(expected))) == {0, 15666, 16247}


def test_an_image_serves_as_its_grid():
    image, transform = texture(GRIDS[0]), random_transform(GRIDS[0])
    assert sitk.Hash(warp(image, transform, image)) == sitk.Hash(warp(image, transform, GRIDS[0]))
    assert sitk.Hash(jacobian(transform, image)) == sitk.Hash(jacobian(transform, Grid.of(image)))
    assert invert(transform, image, image).residual < 0.1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"data": {}}, "not dict"),
        ({"data": np.zeros((30, 41))}, r"not an array of shape \(30, 41\)"),
        ({"transform": np.eye(3)}, "transform or a path, not ndarray"),
        ({"grid": (30, 41)}, "image, not tuple"),
    ],
)
def test_arguments_of_the_wrong_type_are_named(arguments, cause):
    with pytest.raises(InputError, match=cause):
        warp(**{"data": texture(GRIDS[0]), "transform": shift(1, 0), "grid": GRIDS[0]} | arguments)


def test_many_blocks_join_up():
    grid = oblique_grid((70, 90, 100))
    moving, transform = texture(grid, np.int16), random_transform(grid)
    expected = sitk.Resample(moving, moving, transform, sitk.sitkLinear, 0, sitk.sitkFloat32)
    misses = np.abs(array(warp_image(moving, transform, grid, outside=0)) - array(expected))
    assert np.count_nonzero(misses > 0.51) <= 2  # A point may lie on the very edge.


def test_an_edge_shifted_half_a_voxel_rounds_and_does_not_wrap():
    image = sitk.GetImageFromArray(np.tile(np.array([0, 0, 255, 255, 0, 0], np.uint8), (4, 1)))
    warped = array(warp_image(image, shift(0.5, 0), Grid.of(image)))
    assert warped.dtype == np.uint8 and warped[1].tolist() == [0, 128, 255, 128, 0, 0]


@pytest.mark.parametrize(("air", "padding"), [(-1000, -1000), (24, 24), (-1000, np.nan)])
def test_the_outside_is_the_images_own_background(air, padding):
    values = np.full((20, 30, 30), air, np.float32)
    values[:, 10:20, 10:20] += 1040
    values[:, :3] = padding
    image = sitk.GetImageFromArray(values)
    warped = array(warp_image(image, shift(20.5, 0, 0), Grid.of(image)))
    assert (warped == air).all()


def test_background_of_other_images():
    rng = np.random.default_rng(0)
    chest = rng.normal(40, 10, (20, 20, 20))
    chest[5:15, 5:15, 5:15] = -900
    assert background(chest) == -900
    assert background(np.pad(rng.uniform(0, 200, (20, 20)), 3, constant_values=255)) == 255
    assert background(np.full((3, 3), np.nan)) == 0


def test_colour_images_warp_by_channel():
    grid = GRIDS[0]
    channels, transform = [texture(grid, np.uint8, seed) for seed in range(3)], random_transform(grid)
    expected = np.stack([array(warp_image(channel, transform, grid)) for channel in channels], -1)
    np.testing.assert_array_equal(array(warp_image(sitk.Compose(channels), transform, grid)), expected)


@pytest.mark.parametrize("mirror", [1, -1])
def test_scaling_gives_moving_volume_over_fixed_volume(mirror):
    transform = to_itk(np.diag([1.1 * mirror, 1.1, 1.1, 1]))
    np.testing.assert_allclose(array(jacobian(transform, GRIDS[1])), 1.331, rtol=1e-6)
    assert jacobian_range(transform, GRIDS[1]).folds == 0


@pytest.mark.parametrize("grid", GRIDS)
@pytest.mark.parametrize("kind", ["ours", "elastix"])
def test_jacobian_agrees_with_differences_of_itk(grid, kind):
    transform, points = random_transform(grid, kind, slope=8 if kind == "elastix" else 3), grid.points()
    steps = 1e-5 * np.eye(grid.dimension)
    slopes = [(itk_points(transform, points + e) - itk_points(transform, points - e)) / 2e-5 for e in steps]
    expected = np.linalg.det(np.stack(slopes, -1))
    np.testing.assert_allclose(array(jacobian(transform, grid)).ravel(), expected, atol=1e-3)
    found = jacobian_range(transform, grid)
    assert found.folds == np.count_nonzero(expected <= 0) > 0
    assert (found.minimum, found.maximum) == pytest.approx((expected.min(), expected.max()), abs=1e-3)


@pytest.mark.parametrize("grid", [*GRIDS, oblique_grid((60, 60, 50))])
def test_jacobian_of_a_dense_field_holds_to_its_border(grid):
    exact = array(jacobian(random_transform(grid, "ours", slope=0.2), grid))
    np.testing.assert_allclose(array(jacobian(random_transform(grid, "field", slope=0.2), grid)), exact, atol=0.06)


@pytest.mark.parametrize("seed", range(6))
def test_a_small_source_fills_just_the_voxels_that_simpleitk_gives_it(seed):
    rng = np.random.default_rng(seed)
    grid = Grid((40, 45, 50), np.zeros(3), np.eye(3)[:, ::-1])
    source = Grid((3, 5, 4), rng.uniform(-2, 42, 3), np.eye(3)[:, ::-1]).image(np.ones((3, 5, 4), np.float32))
    spline = sitk.BSplineTransformInitializer(grid.pad(5).image(np.zeros(grid.pad(5).shape, np.uint8)), [6, 6, 6])
    spline.SetParameters(rng.normal(0, 5, spline.GetNumberOfParameters()).tolist())
    expected = sitk.Resample(source, grid.image(np.zeros(grid.shape, np.uint8)), spline, defaultPixelValue=-7)
    warped = warp_image(source, spline, grid, outside=-7)
    assert np.allclose(sitk.GetArrayFromImage(warped), sitk.GetArrayFromImage(expected))
