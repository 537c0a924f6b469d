"""`gpmm.register` with what else the user knows: masks, landmarks, segments and priors."""

from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from deformations import itk_points
from phantoms import (
    AIR,
    SLICE,
    VOLUME,
    array,
    ball,
    bend,
    body,
    changed,
    cube,
    depth,
    inner,
    least_jacobian,
    misses,
    same,
    scan,
    texture,
)

import gpmm
from gpmm import kernels
from gpmm.geometry.landmarks import Landmarks
from gpmm.geometry.segmentation import Segment, Segmentation

pytestmark = pytest.mark.filterwarnings("error::gpmm.errors.GPMMWarning")
FIXED, MOVING = scan(SLICE, bend), scan(SLICE)
SPOT = np.array([8.0, 3])


def within(radius, centre=SPOT):
    points = inner(1000, len(centre))
    return points[np.linalg.norm(points - centre, axis=1) < radius]


def sliding(x):
    """The body, in which a tumour has slid by 3 mm."""
    return body(x + (np.linalg.norm(x - SPOT, axis=1, keepdims=True) < 12) * np.array([3, 0]))


@pytest.mark.parametrize("option", ["fixed_mask", "fixed_exclude", "moving_mask", "moving_exclude"])
def test_what_a_mask_leaves_out_does_not_pull(option):
    fixed, tumour = scan(SLICE, values=sliding), ball(SLICE, SPOT, 14)
    assert misses(gpmm.register(fixed, MOVING), same, within(8)).mean() > 2
    result = gpmm.register(fixed, MOVING, **{option: tumour if "exclude" in option else 1 - tumour})
    assert misses(result, same, within(8)).mean() < 0.5 and misses(result, same).mean() < 0.2


def test_a_mask_and_an_exclusion_combine():
    masks = {"fixed_mask": ball(SLICE, SPOT, 26), "fixed_exclude": ball(SLICE, SPOT, 14)}
    assert misses(gpmm.register(scan(SLICE, values=sliding), MOVING, **masks), same, within(20)).mean() < 0.4


def test_the_couch_can_be_excluded():
    def on_couch(height):
        return lambda x: np.where(np.abs(x[:, 1] - height) < 2.5, 800, body(x))

    below = scan(SLICE, values=lambda x: x[:, 1] > 35, dtype=np.uint8)
    fixed, moving = scan(SLICE, values=on_couch(39)), scan(SLICE, values=on_couch(46))
    assert misses(gpmm.register(fixed, moving, fixed_exclude=below, moving_exclude=below), same).max() < 0.3


MASKS = {
    "origin off by 1e-5": lambda mask: replace(SLICE, origin=SLICE.origin + 1e-5).image(array(mask)),
    "cropped": lambda mask: mask[30:85, 25:80],
    "flipped": lambda mask: mask[::-1, :],
    "255": lambda mask: mask * 255,
    "float": lambda mask: sitk.Cast(mask, sitk.sitkFloat32),
    "coarser": lambda mask: ball(cube(60, 1.7, 2), SPOT, 20),
}


@pytest.mark.parametrize("name", MASKS)
@pytest.mark.parametrize("option", ["fixed_mask", "moving_mask"])
def test_masks_as_people_save_them(name, option):
    result = gpmm.register(FIXED, MOVING, **{option: MASKS[name](ball(SLICE, SPOT, 20))})
    assert misses(result, points=within(12)).mean() < 0.3


@pytest.mark.parametrize("option", ["fixed_mask", "moving_mask"])
def test_a_five_voxel_mask_in_a_large_cube(option):
    grid, mask = cube(95.25, 0.75), np.zeros((128,) * 3, np.uint8)
    fixed, moving = (sitk.Resample(scan(mapping=own), grid.image(mask), outputPixelType=2) for own in (bend, same))
    mask[70:75, 70:75, 70:75] = 1
    centre = grid.to_world([[72, 72, 72]])
    result = gpmm.register(fixed, moving, **{option: grid.image(mask)})
    assert misses(result, points=centre if option == "fixed_mask" else centre - [4, -3, 1.5]).max() < 0.75


def test_a_small_region_of_a_large_scan_gets_native_resolution():
    def fine(x):
        return body(x) + 150 * texture(40 * x, seed=1) * (depth(x) > 0)

    def dent(x):
        return x + 1 + np.exp(-((x - SPOT) ** 2).sum(1, keepdims=True)) * [0.2, 0]

    middle = cube(8, 0.025, 2, SPOT)
    large = middle.pad(900)
    images = []
    for mapping in (dent, same):
        coarse = sitk.Resample(scan(SLICE, mapping), large.image(np.zeros(large.shape, np.uint8)), outputPixelType=2)
        coarse[900:-900, 900:-900] = scan(middle, mapping, fine)
        images.append(coarse)
    result = gpmm.register(*images, fixed_mask=ball(middle, SPOT, 2))
    assert result.summary()["detail_mm"] <= 4 * 0.025
    assert misses(result, dent, SPOT + inner(d=2) / 30).mean() < 0.03


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"fixed_mask": ball(SLICE, 0, -1)}, "fixed mask is empty"),
        ({"moving_mask": ball(cube(20, 1, 2, 300), 300, 5)}, "moving mask lies outside"),
        ({"fixed_mask": ball(SLICE, [-20, 0], 8), "moving_mask": ball(SLICE, [20, 0], 8)}, "masks do not overlap"),
        ({"fixed_mask": ball(SLICE, [-47, -47], 3)}, "no contrast|no anatomy"),
        ({"fixed_exclude": ball(SLICE, 0, 999)}, "no contrast|no anatomy"),
        ({"moving_exclude": ball(SLICE, 0, 999)}, "no contrast|no anatomy"),
        ({"moving_mask": ball(SLICE, 0, 0.1)}, "mask holds too little"),
        ({"fixed_mask": ball(VOLUME, 0, 9)}, "3D, but its image is 2D"),
        ({"fixed_landmarks": inner(4, 2)}, "no moving landmarks"),
        ({"fixed_landmarks": inner(4, 2), "moving_landmarks": inner(5, 2)}, "4 fixed and 5 moving"),
        ({"fixed_landmarks": inner(4, 2) + 500, "moving_landmarks": inner(4, 2)}, "no point lies"),
        ({"fixed_landmarks": inner(6, 2), "moving_landmarks": inner(6, 2)[:, ::-1]}, "mirror"),
        ({"fixed_segments": ball(SLICE, 0, 9)}, "no moving segments"),
    ],
)
def test_what_cannot_work_is_named(options, cause):
    with pytest.raises(gpmm.InputError, match=cause):
        gpmm.register(FIXED, MOVING, **options)


def test_an_empty_exclusion_excludes_nothing():
    assert misses(gpmm.register(FIXED, MOVING, fixed_exclude=ball(SLICE, 0, -1))).mean() < 0.2


@pytest.mark.parametrize(("grid", "count"), [(VOLUME, 1), (VOLUME, 2), (VOLUME, 3), (SLICE, 1), (SLICE, 2000)])
def test_any_number_of_landmarks(grid, count):
    points = inner(count, grid.dimension, seed=1)
    far = replace(grid, origin=grid.origin + 200).image(array(scan(grid)))
    result = gpmm.register(scan(grid, bend), far, fixed_landmarks=points, moving_landmarks=bend(points) + 200)
    assert result.summary()["landmarks"] == count
    assert misses(result, lambda x: bend(x) + 200).mean() < 0.15 * grid.spacing[0]


@pytest.mark.parametrize("count", [1, 2])
def test_one_or_two_landmarks_choose_between_twins(count):
    apart = np.array([100, 0])

    def twins(x):
        return np.maximum(body(x), body(x - apart))

    points = inner(count, 2)
    moving = scan(cube([200, 100], 1, 2, np.array([50, 0])), values=twins)
    result = gpmm.register(FIXED, moving, fixed_landmarks=points, moving_landmarks=bend(points) + apart)
    assert misses(result, lambda x: bend(x) + apart).mean() < 0.2


@pytest.mark.parametrize("grid", [VOLUME, SLICE], ids=["3D", "2D"])
def test_a_tight_landmark_wins_against_the_images_and_a_loose_one_yields(grid):
    d = grid.dimension
    points = np.array([[0, 0, 0], [-22, 0, 5], [22, 5, -5], [0, -18, 10], [0, 18, 20.0]])[:, :d]
    partners = bend(points) + np.outer([1, 0, 0, 0, 0], [1.5, 1.5, 0][:d])

    def miss(**uncertainty):
        images = scan(grid, bend), scan(grid)
        result = gpmm.register(*images, fixed_landmarks=points, moving_landmarks=partners, **uncertainty)
        assert least_jacobian(result.transform, images[0]) > 0
        return np.abs(itk_points(result.transform, points) - partners)[0, :2]

    assert miss(landmark_sd=0).max() < 0.02
    assert miss(landmark_sd=[5, 1, 1, 1, 1]).min() > 1.2
    along_x, along_y = miss(landmark_covariance=np.diag([0.01, 5, 5][:d]) ** 2)
    assert along_x < 0.05 and along_y > 0.9


def test_a_misplaced_landmark_is_named_and_folds_nothing():
    points = np.array([[-25, 0], [25, 5], [0, 0], [0, -20], [0, 20.0]])
    partners = bend(points) + np.outer(np.arange(5) == 2, [-9, 7])
    with pytest.warns(gpmm.GPMMWarning, match="point 3"):
        result = gpmm.register(FIXED, MOVING, fixed_landmarks=points, moving_landmarks=partners)
    assert least_jacobian(result.transform, FIXED) > 0


def test_landmarks_near_a_line_do_not_turn_the_start():
    points = np.array([[0, 0, -30], [1.5, 0, 0], [0, 0, 30.0]])
    partners = bend(points) + np.outer([0, 1, 0], [-4, 3, 0])  # On their own they ask for a quarter turn.
    images = scan(VOLUME, bend), scan(VOLUME)
    result = gpmm.register(*images, fixed_landmarks=points, moving_landmarks=partners, landmark_sd=2)
    assert misses(result).mean() < 0.4


def test_two_landmarks_that_swap_places_are_named():
    points = np.array([[-25, 0], [25, 5], [0, -20], [0, 20], [-5, 0], [5, 0.0]])
    fixed, moving = Landmarks(points, tuple("abcdef")), Landmarks(bend(points), tuple("abcdfe"))
    with pytest.raises(gpmm.InputError, match="e and f swap places"):
        gpmm.register(FIXED, MOVING, fixed_landmarks=fixed, moving_landmarks=moving)


def test_landmarks_pair_by_label_and_those_left_out_are_named():
    points = inner(6, 2)
    partners = bend(points)
    partners[1] = np.nan
    fixed, moving = Landmarks(points, tuple("abcdef")), Landmarks(partners[4::-1], tuple("edcba"))
    with pytest.warns(gpmm.GPMMWarning, match=r"b \(not placed.*f \(only in the fixed"):
        result = gpmm.register(FIXED, MOVING, fixed_landmarks=fixed, moving_landmarks=moving)
    assert result.landmarks.labels == tuple("acde") and misses(result).mean() < 0.2


def organs(grid, mapping, count):
    """Cells round `count` points, which fill the body."""
    seeds = inner(count, grid.dimension, seed=2)

    def labels(x):
        return (1 + np.linalg.norm(x[:, None] - seeds, axis=2).argmin(1)) * (depth(x) > 2)

    return scan(grid, mapping, labels, np.uint8)


def dice(first, second):
    a, b = array(first), array(second)
    return 2 * ((a == b) & (a > 0)).sum() / ((a > 0).sum() + (b > 0).sum())


@pytest.mark.parametrize(("grid", "count"), [(SLICE, 1), (SLICE, 3), (SLICE, 40), (VOLUME, 6)], ids=lambda _: "")
@pytest.mark.parametrize("similarity", ["none", "correlation"])
def test_segments_drive_the_fit_where_the_images_show_nothing(grid, count, similarity):
    fixed, moving = (scan(grid, own, lambda x: AIR * (depth(x) < 0)) for own in (bend, same))
    labels = {"fixed_segments": organs(grid, bend, count), "moving_segments": organs(grid, same, count)}
    result = gpmm.register(fixed, moving, similarity=similarity, **labels)
    assert dice(result.warp_labels(labels["moving_segments"]), labels["fixed_segments"]) > 0.95
    assert least_jacobian(result.transform, fixed) > 0


def test_label_maps_can_be_their_own_images():
    fixed, moving = organs(SLICE, bend, 40), organs(SLICE, same, 40)
    result = gpmm.register(fixed, moving, fixed_segments=fixed, moving_segments=moving, similarity="none")
    assert dice(result.warp_labels(moving), fixed) > 0.95
    assert np.array_equal(sitk.GetArrayFromImage(result.warp()), sitk.GetArrayFromImage(result.warp_labels(moving)))


def test_segments_pair_by_name_in_layered_files(tmp_path):
    def save(name, mapping, values, extra=()):
        layers = tuple(value * ball(SLICE, at, 14, mapping) for value, at in zip(values, ([-8, 0], [8, 0])))
        segments = [Segment(own, values[k], (1, 0, 0), k) for k, own in enumerate(("Liver", "tumour", *extra))]
        gpmm.io.write_segmentation(Segmentation(layers, tuple(segments)), tmp_path / name)
        return tmp_path / name

    files = {"fixed_segments": save("f.seg.nrrd", bend, (1, 2)), "moving_segments": save("m.seg.nrrd", same, (2, 1))}
    result = gpmm.register(FIXED, MOVING, similarity="none", **files)
    for at in ([-8, 0], [8, 0]):
        assert dice(result.warp_labels(ball(SLICE, at, 14)), ball(SLICE, at, 14, bend)) > 0.96


def test_segments_without_a_partner_are_named():
    fixed, moving = organs(SLICE, bend, 3), organs(SLICE, same, 3)
    with pytest.warns(gpmm.GPMMWarning, match="segments 3"):
        gpmm.register(FIXED, MOVING, fixed_segments=fixed, moving_segments=changed(moving, lambda a: a * (a < 3)))
    with pytest.raises(gpmm.InputError, match="share no name"):
        gpmm.register(FIXED, MOVING, fixed_segments=fixed, moving_segments=moving * 10)


def test_fine_levels_act_only_in_their_region():
    def dents(x):
        return x + sum(np.exp(-((x - [at, 0]) ** 2).sum(1, keepdims=True) / 7**2) for at in (-16, 16)) * [0, 2]

    region = kernels.Sphere([16, 0], 13, 3)
    prior = kernels.MultiScaleBSpline(32, 4, 2, 0.7, regions=[None, region, region, region])
    result = gpmm.register(scan(SLICE, dents), MOVING, model=prior, alignment="none")
    outside, inside = misses(result, dents, np.array([[-16.0, 0], [16, 0]]))
    assert inside < 0.4 and outside > 1
