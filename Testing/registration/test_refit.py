"""Correcting a result by landmarks, and fitting surfaces together with images."""

import numpy as np
import pytest
import SimpleITK as sitk
from deformations import itk_points
from phantoms import AIR, ball, bend, cube, depth, inner, least_jacobian, misses, same, scan

import gpmm
from gpmm.cli.main import main
from gpmm.geometry.contours import contour

pytestmark = pytest.mark.filterwarnings("error::gpmm.errors.GPMMWarning")
GRID = cube(110, 0.5, 2)
POINTS = inner(400, d=2)
PLACE = np.array([-14.0, 6.0])
DISTANCES = np.linalg.norm(POINTS - PLACE, axis=1)


def dent(points):
    """What a fit that was caught on the wrong structure adds round `PLACE`."""
    return np.exp(-((points - PLACE) ** 2).sum(1, keepdims=True) / 8**2) * [4.5, -2]


@pytest.fixture(scope="module")
def images():
    return scan(GRID, bend), scan(GRID)


@pytest.fixture(scope="module")
def right(images):
    return gpmm.register(*images, detail=3)


@pytest.fixture(scope="module")
def wrong():
    knots = cube(130, 3, 2)
    shifts = bend(knots.points()) - knots.points() + dent(knots.points())
    return gpmm.transforms.to_itk(np.eye(3), gpmm.transforms.Spline.through(shifts.T.reshape(2, *knots.shape), knots))


def clicked(*points):
    return {"fixed_landmarks": np.array(points), "moving_landmarks": bend(np.array(points))}


def as_field(transform):
    sampler = sitk.TransformToDisplacementFieldFilter()
    sampler.SetReferenceImage(scan(GRID))
    return sitk.DisplacementFieldTransform(sampler.Execute(transform))


@pytest.mark.parametrize("form", [lambda transform: transform, as_field], ids=["spline", "field"])
def test_one_landmark_mends_its_surroundings_and_nothing_else(images, right, wrong, form):
    previous = form(wrong)
    result = gpmm.register(*images, previous=previous, settings=right.settings, **clicked(PLACE))
    assert np.linalg.norm(dent(POINTS[DISTANCES < 10]), axis=1).mean() > 2
    assert misses(result, points=POINTS[DISTANCES < 10]).mean() < 0.3
    far = POINTS[DISTANCES > 32]
    assert len(far) > 50 and itk_points(result.transform, far) == pytest.approx(itk_points(previous, far), abs=0.005)
    assert least_jacobian(result.transform, images[0]) > 0.5
    assert result.start == "previous" and len(result.summary()["corrections"]) == 1


def test_landmarks_that_are_met_change_nothing(images, right):
    result = gpmm.register(*images, previous=right, **clicked(PLACE, -PLACE))
    assert result.summary()["corrections"] == [] and result.settings.detail == 3
    assert result.to_moving(POINTS) == pytest.approx(right.to_moving(POINTS), abs=1e-9)


def test_a_moved_landmark_is_followed_and_the_others_stay(images, right):
    pairs = clicked(PLACE, -PLACE)
    pairs["moving_landmarks"][0] += [2, 0]
    result = gpmm.register(*images, previous=right, landmark_sd=0, **pairs)
    assert result.to_moving(pairs["fixed_landmarks"]) == pytest.approx(pairs["moving_landmarks"], abs=0.1)


def test_a_refit_has_a_posterior_about_its_own_transform(images, right, wrong):
    result = gpmm.register(*images, previous=wrong, settings=right.settings, **clicked(PLACE))
    assert np.abs(result.model.instance(result.coefficients, POINTS) - result.to_moving(POINTS)).mean() < 0.05
    assert 0 < np.median(np.einsum("pii->p", result.covariance(POINTS))) < 0.5**2


def test_the_command_corrects_a_saved_transform(images, wrong, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for image, name in zip(images, "FM"):
        sitk.WriteImage(image, f"{name}.nrrd")
    for points, name in zip(clicked(PLACE).values(), "FM"):
        np.savetxt(f"{name}.csv", points, delimiter=",", header="x,y", comments="")
    sitk.WriteTransform(wrong, "old.tfm")
    words = "register F.nrrd M.nrrd --fixed-landmarks F.csv --moving-landmarks M.csv --detail 3 --previous old.tfm"
    assert main([*words.split(), "--transform", "old.tfm"]) == 2
    assert main([*words.split(), "--transform", "new.tfm"]) == 0
    assert "corrected at 1 of" in capsys.readouterr().out
    near = POINTS[DISTANCES < 10]
    assert np.linalg.norm(itk_points(sitk.ReadTransform("new.tfm"), near) - bend(near), axis=1).mean() < 0.3


def test_a_result_of_other_images_is_refused(images, right):
    with pytest.raises(gpmm.InputError, match="other images"):
        gpmm.register(images[0][4:, :], images[1], previous=right, **clicked(PLACE))
    with pytest.raises(gpmm.InputError, match="3D"):
        gpmm.register(*images, previous=sitk.Transform(), **clicked(PLACE))


def test_a_transform_of_the_other_direction_is_refused(images, wrong):
    with pytest.raises(gpmm.InputError, match="other way round"):
        gpmm.register(*images[::-1], previous=wrong, **clicked(PLACE))


def test_a_transform_of_other_images_is_doubted(images, right):
    turn = sitk.Euler2DTransform((0, 0), 2.0, (9, -7))
    with pytest.warns(gpmm.GPMMWarning, match="previous transform"):
        result = gpmm.register(*images, previous=turn, settings=right.settings)
    assert [finding.code for finding in result.diagnostics] == ["previous-unsuited"]


def test_surfaces_move_what_the_images_do_not_show():
    def plain(points):
        return AIR + 1050 * (depth(points) > 0)

    grid = cube(100, 4)
    image, centres = scan(grid, same, plain), np.array([[-4.0, 0, 0], [2, 2, 0]])
    fixed, moving = (contour(ball(cube(50, 1.5), centre, 12), "ball") for centre in centres)
    result = gpmm.register(image, image, alignment="none", fixed_surface=fixed, moving_surface=moving)
    assert np.abs(np.linalg.norm(result.to_moving(fixed.points) - centres[1], axis=1) - 12).mean() < 0.5
    skin = grid.points()[np.abs(depth(grid.points())) < 1]
    assert np.abs(depth(result.to_moving(skin)) - depth(skin)).mean() < 0.5


def test_landmarks_that_the_last_result_already_had_ask_for_no_refit(images):
    points = {"fixed_landmarks": [PLACE], "moving_landmarks": bend(PLACE[None]) + np.array([1.0, 0])}
    first = gpmm.register(*images, detail=3, landmark_sd=0.5, **points)
    assert np.linalg.norm(first.to_moving([PLACE]) - points["moving_landmarks"]) > 0.5
    assert gpmm.register(*images, previous=first, landmark_sd=0.5, **points).summary()["corrections"] == []


def test_a_stated_uncertainty_is_kept_in_a_refit(images, right):
    points = {"fixed_landmarks": [PLACE], "moving_landmarks": bend(PLACE[None]) + np.array([1.5, 0])}
    clicked_only = gpmm.register(*images, previous=right, **points)
    (covariance,) = clicked_only.landmarks.covariances
    stated = gpmm.register(*images, previous=right, landmark_covariance=covariance, **points)
    clicked_miss, stated_miss = (
        np.linalg.norm(result.to_moving([PLACE]) - points["moving_landmarks"]) for result in (clicked_only, stated)
    )
    assert stated_miss > 2 * clicked_miss
