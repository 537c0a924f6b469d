import numpy as np
import pytest
import SimpleITK as sitk
from deformations import itk_points, oblique_grid, pose_about, random_spline, random_transform

from gpmm import GPMMWarning, io
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import Landmarks
from gpmm.geometry.segmentation import Segmentation
from gpmm.geometry.surface import Surface
from gpmm.mapping.itk import compose
from gpmm.transforms import Spline, displacement_field, invert, jacobian_range, map_points, to_itk, warp, warp_image

pytestmark = pytest.mark.filterwarnings("error")
GRIDS = [oblique_grid((90, 120)), oblique_grid((30, 44, 38), 2, mirrored=True)]


def trip(first, second, points):
    return np.linalg.norm(map_points(second, map_points(first, points)) - points, axis=1).max()


def harsh_transform(grid, seed):
    """The strongest deformation of a family whose smallest Jacobian determinant stays above 0.15."""
    spline, pose = random_spline(grid, 3.0, 1, seed), pose_about(grid.centre, seed, 0.15)
    for scale in 1.6 * 0.9 ** np.arange(20):
        scaled = Spline(spline.knots, scale * spline.coefficients)
        if jacobian_range(to_itk(np.eye(len(pose)), scaled), grid.pad(4)).minimum > 0.15:
            return to_itk(pose, scaled)


@pytest.mark.parametrize("grid", GRIDS)
@pytest.mark.parametrize("seed", range(3))
def test_every_voxel_returns_within_a_tenth_of_a_voxel(grid, seed, tmp_path):
    transform, moving = harsh_transform(grid, seed), Grid.around(grid.corners(), 1.3)
    inverse = invert(transform, grid, moving)
    sitk.WriteTransform(inverse.transform, tmp_path / "inverse.h5")
    back = sitk.ReadTransform(tmp_path / "inverse.h5")
    longest = max(trip(transform, back, grid.points()), trip(back, transform, moving.points()))
    assert longest < 0.1 and inverse.residual == pytest.approx(longest, rel=0.25)
    points = grid.points()[::97]
    assert np.linalg.norm(itk_points(back, itk_points(transform, points)) - points, axis=1).max() < 0.1


@pytest.mark.parametrize("grid", GRIDS)
@pytest.mark.parametrize("kind", ["affine", "elastix", "field"])
def test_other_transforms_invert_over_the_fixed_grid(grid, kind):
    transform = random_transform(grid, kind)
    inverse = invert(transform, grid)
    assert trip(transform, inverse.transform, grid.points()[::7]) < min(inverse.residual + 1e-9, 0.1)


def assert_warps_back(transform, fixed, moving, exact=None):
    """An image of the fixed coordinates shows where each moving voxel was read."""
    coordinates = fixed.image(fixed.points().reshape(*fixed.shape, -1))
    found = sitk.GetArrayFromImage(warp_image(coordinates, transform, moving, np.nan, inverse=True))
    chosen = slice(None, None, 1 + moving.count // 20_000)
    found = found.reshape(moving.count, -1)[chosen]
    truth = map_points(exact or transform, moving.points()[chosen], inverse=True)
    inside = fixed.contains(truth, margin=-1)
    assert inside.mean() > 0.05 and np.isnan(found[~fixed.contains(truth, margin=1)]).all()
    assert np.linalg.norm(found - truth, axis=1)[inside].max() < 0.1 * min(1, moving.spacing.min())


@pytest.mark.parametrize(
    ("grid", "spacing"),
    [(GRIDS[0], 1.3), (GRIDS[0], 0.06), (GRIDS[0], [0.2, 4]), (GRIDS[1], 1.3), (GRIDS[1], [5, 0.4, 0.4])],
)
def test_warping_the_other_way_reads_each_voxel_within_a_tenth_of_a_voxel(grid, spacing):
    assert_warps_back(harsh_transform(grid, 0), grid, Grid.around(grid.corners(), spacing))


@pytest.mark.parametrize("origin", [0, 1e7])
def test_a_small_dent_in_a_large_image_is_not_missed(origin):
    grid = Grid((2100, 2100), np.full(2, origin), np.eye(2))
    dent = Spline(Grid((1, 1), grid.to_world([1000, 1000]), 2.5 * np.eye(2)), np.full((2, 1, 1), 2.0))
    transform, box = to_itk(np.eye(3), dent), (slice(990, 1010),) * 2
    rows = grid.image(np.indices(grid.shape, np.float32)[0])
    found = sitk.GetArrayFromImage(warp(rows, transform, grid, inverse=True, values="intensity"))[box].ravel()
    assert found == pytest.approx(map_points(transform, grid.crop(*box).points(), True)[:, 0] - origin, abs=0.1)


@pytest.mark.parametrize("kind", ["affine", "elastix"])
def test_other_transforms_warp_the_other_way(kind):
    assert_warps_back(random_transform(GRIDS[1], kind), GRIDS[1], GRIDS[1])


def test_a_transform_that_does_not_touch_the_grids():
    grid = GRIDS[1]
    far = Grid(grid.shape, grid.origin + 500, grid.steps)
    assert invert(random_transform(grid), far, far).residual == 0
    zero = Spline(grid, np.zeros((3, *grid.shape)))
    assert invert(to_itk(np.eye(4), zero), grid).residual < 1e-4


@pytest.mark.parametrize("grid", GRIDS)
def test_a_folded_transform_is_named(grid):
    with pytest.warns(GPMMWarning, match="folds"):
        assert invert(random_transform(grid, slope=2.5), grid).residual > 0.5
    with pytest.warns(GPMMWarning, match="folds"):
        warp(grid.image(np.zeros(grid.shape)), random_transform(grid, slope=2.5), grid, inverse=True)


@pytest.mark.parametrize("inverse", [False, True])
def test_image_segmentation_mesh_and_landmark_land_together(inverse):
    grid = GRIDS[1]
    pose = np.eye(4)
    pose[0, 3] = 10
    transform = to_itk(pose, random_spline(grid, 12, 0.15))
    ends = [grid.centre - [4, 0, 0], np.array(transform.TransformPoint(grid.centre - [4, 0, 0]))]
    target, source = ends[::-1] if inverse else ends
    blob = grid.image(np.exp(-np.sum((grid.points() - source) ** 2, 1) / 8).reshape(grid.shape))

    def centre(image):
        return np.average(grid.points(), 0, sitk.GetArrayFromImage(image).ravel())

    def warped(data):
        return warp(data, transform, grid, inverse)

    assert centre(warped(blob)) == pytest.approx(target, abs=0.2)
    assert centre(warped(Segmentation.of(blob > 0.1)).mask()) == pytest.approx(target, abs=0.5)
    assert warped(Surface(source + np.zeros((3, 3)), np.array([[0, 1, 2]]))).points[0] == pytest.approx(target)
    assert warped(Landmarks(source[None], ("a",))).points[0] == pytest.approx(target)
    assert warped([source])[0] == pytest.approx(target)


def test_landmark_covariances_turn_and_stretch_with_the_points():
    transform = to_itk(np.array([[0, -2.0, 0], [1, 0, 0], [0, 0, 1]]))
    fixed = Landmarks(np.ones((1, 2)), ("a",), np.diag([1.0, 9])[None])
    moving = warp(fixed, transform, inverse=True)
    np.testing.assert_allclose(moving.covariances[0], np.diag([36, 1]))
    np.testing.assert_allclose(warp(moving, transform).covariances, fixed.covariances, atol=1e-12)


def hinge(steps=4):
    """A 2D limb whose upper half turns by 60 degrees, in steps that fade out far beyond it."""
    knots, splines = Grid.around(np.array([[-200, -200], [200, 200]]), 4), []
    x, y = knots.points().T
    radius = np.hypot(x, y)
    for step in range(steps):
        bisector = np.radians(30) * (step + 0.5) / steps
        share = 1 / (1 + np.exp(-(x * np.sin(bisector) + y * np.cos(bisector)) / (2 + radius / 8)))
        angle = np.radians(60) / steps * share * np.clip((196 - radius) / 100, 0, 1) ** 0.8
        shifts = [x * np.cos(angle) + y * np.sin(angle) - x, y * np.cos(angle) - x * np.sin(angle) - y]
        splines.append(Spline(knots, np.reshape(shifts, (2, *knots.shape))))
    return compose([*splines, pose_about(np.zeros(2), size=0.02)])


@pytest.mark.parametrize("as_field", [False, True])
def test_a_limb_bent_by_sixty_degrees_is_inverted(as_field):
    transform, fixed = hinge(), Grid.around(np.array([[-25, -85], [25, 85]]), 0.7)
    moving = Grid.around(map_points(transform, fixed.points()[::11]), 0.7)
    lower, upper = (np.subtract(*map_points(transform, [[0, y + 20], [0, y]])) for y in (-80, 60))
    assert np.degrees(np.arctan2(*upper) - np.arctan2(*lower)) == pytest.approx(60, abs=5)
    field = sitk.Cast(displacement_field(transform, fixed), sitk.sitkVectorFloat64)
    given = sitk.DisplacementFieldTransform(field) if as_field else transform
    inverse = invert(given, fixed, moving)
    assert trip(transform, inverse.transform, fixed.points()) < 0.07
    if not as_field:
        assert trip(inverse.transform, transform, moving.points()[::3]) < 0.07
    assert_warps_back(given, fixed, moving, transform)


@pytest.mark.parametrize("grid", GRIDS)
def test_the_file_of_an_inverse_is_small_and_loses_no_digit(grid, tmp_path):
    transform = harsh_transform(grid, 0)
    inverse = invert(transform, grid, grid).transform
    io.write_transform(inverse, tmp_path / "inverse.h5")
    saved, points = sitk.ReadTransform(tmp_path / "inverse.h5"), grid.points()[::97]
    assert np.array_equal(itk_points(saved, points), itk_points(inverse, points))
    if grid.dimension == 3:
        sitk.WriteTransform(inverse, tmp_path / "plain.h5")
        assert (tmp_path / "inverse.h5").stat().st_size < (tmp_path / "plain.h5").stat().st_size / 8


def test_a_long_chain_of_splines_in_double_precision_is_written_whole(tmp_path):
    rng, sizes = np.random.default_rng(0), [400, *[3] * 11]
    chain = compose([Spline(Grid((n, n), np.zeros(2), np.eye(2)), rng.normal(size=(2, n, n))) for n in sizes])
    io.write_transform(chain, tmp_path / "chain.h5")
    saved = sitk.ReadTransform(tmp_path / "chain.h5").Downcast()
    for k in range(len(sizes)):
        assert saved.GetNthTransform(k).GetParameters() == chain.GetNthTransform(k).GetParameters()


def test_a_fold_on_the_way_does_not_keep_a_point_from_returning():
    """The map is continuous, so some point lands on every target. Newton's method alone ends at the fold."""
    knots = Grid.around(np.array([[-100, -40], [100, 40]]), 2)
    x = knots.points()[:, 0].reshape(knots.shape)
    shifts = np.interp(x, [-10, 4, 10, 14], [0, 8, 0, 0])
    transform = compose([Spline(knots, np.stack([shifts, 0 * shifts]))])
    targets = np.column_stack([np.linspace(-20, 40, 121), np.zeros(121)])
    assert np.abs(map_points(transform, map_points(transform, targets, inverse=True)) - targets).max() < 1e-6
