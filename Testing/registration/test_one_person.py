"""What the fit does for one person's scans, each beside what happens without it."""

import numpy as np
import pytest
from phantoms import array, changed, cube, misses, same, scan, texture
from scipy import ndimage
from trunk import BLOCK, PLANE, bone_distance, ct, trunk, within_trunk

import gpmm
from gpmm.registration import problem
from gpmm.registration.images.similarity import BlurTolerantCorrelation
from gpmm.workflows.forearms import forearms

pytestmark = pytest.mark.filterwarnings("error::gpmm.errors.GPMMWarning")
POINTS = within_trunk(2)


def swell(points):
    """Soft tissue moves by up to 4 mm, and the bones stay."""
    softness = np.clip(bone_distance(points) / 14, 0, 1)
    return points + (softness**2 * (3 - 2 * softness))[:, None] * 4 * np.sin(points[:, ::-1] / 25)


def volume_change(result, where):
    return np.percentile(np.abs(array(result.jacobian()).ravel()[where] - 1), 95)


IN_BONE, IN_BODY = bone_distance(PLANE.points()) < -1, trunk(PLANE.points()) > -300


def test_one_person_is_told_from_two_and_the_user_can_overrule_that():
    fixed = ct(mapping=swell)
    one, two = (gpmm.register(fixed, ct(person=person, seed=1)) for person in (0, 1))
    assert (one.settings.subjects, one.settings.alignment, one.settings.bones) == ("same", "rigid", "rigid")
    assert one.pose[:2, :2] @ one.pose[:2, :2].T == pytest.approx(np.eye(2))
    assert (two.settings.subjects, two.settings.alignment, two.settings.bones) == ("different", "affine", "free")
    assert gpmm.register(fixed, ct(seed=1), subjects="different").settings.bones == "free"


def test_bones_keep_their_volume_while_the_tissue_moves():
    images = ct(mapping=swell, noise=20), ct(noise=20, seed=1)
    rigid, free = gpmm.register(*images), gpmm.register(*images, bones="free")
    assert volume_change(rigid, IN_BONE) < min(0.02, 0.5 * volume_change(free, IN_BONE))
    assert misses(rigid, swell, POINTS).mean() < misses(free, swell, POINTS).mean() + 0.15


def test_bones_that_have_really_deformed_are_let_go():
    def stretch(points):
        return points + 2.5 * np.sin(points / 12)

    result = gpmm.register(ct(mapping=stretch), ct(seed=1), subjects="same")
    assert result.settings.bones == "free" and misses(result, stretch, POINTS).mean() < 0.3


def test_two_people_whose_bones_differ_mostly_at_their_ends_are_not_held_rigid():
    fixed, moving = forearms(voxel=2, seed=4)
    result = gpmm.register(fixed.image, moving.image, subjects="same")
    errors = np.linalg.norm(result.to_moving(fixed.landmarks.points) - moving.landmarks.points, axis=1)
    assert result.settings.bones == "free" and errors.mean() < 1


def test_a_still_pair_stays_still_and_reports_small_amplitudes():
    images = ct(noise=20), ct(noise=20, seed=1)
    learned, given = (gpmm.register(*images, amplitudes=word, bones="free") for word in ("auto", "given"))
    assert volume_change(learned, IN_BODY) < 0.4 * volume_change(given, IN_BODY)
    assert max(list(learned.summary()["term_amplitudes"].values())[:-1]) < 0.4
    assert set(given.summary()["term_amplitudes"].values()) == {1}


def test_one_lesion_that_moved_is_followed_in_a_still_pair():
    def with_lesion(centre, seed):
        share = (1 - np.tanh(np.linalg.norm(PLANE.points() - centre, axis=1) - 5)).reshape(PLANE.shape) / 2
        return changed(ct(seed=seed), lambda values: values * (1 - share) - 400 * share)

    result = gpmm.register(with_lesion([0, -15], 0), with_lesion([3, -15], 1))
    assert result.to_moving([[-5, -15], [5, -15]])[:, 0] == pytest.approx([-2, 8], abs=0.6)


def test_a_softer_scan_does_not_change_volumes(monkeypatch):
    images = ct(noise=0), changed(ct(noise=0), lambda values: ndimage.gaussian_filter(values, 1))
    tolerant = gpmm.register(*images, bones="free")
    monkeypatch.setattr(BlurTolerantCorrelation, "ignores_sharpness", False)
    assert volume_change(tolerant, IN_BONE) < 0.5 * volume_change(gpmm.register(*images, bones="free"), IN_BONE)


def test_a_wall_stays_while_an_organ_slides_along_it(monkeypatch):
    def breath(points):
        return points + np.outer(np.abs(points[:, 0]) < 45, [0, 14])

    def resonance(points):
        organ, wall = 500 + 300 * np.tanh(texture(points / 2.5)), 400 + 150 * texture(2 * points, 1)
        return np.select([np.abs(points[:, 0]) < 45, np.abs(points[:, 0]) < 58], [organ, wall], 0)

    def wall_error():
        grid = cube(150, 0.7, 2)
        result = gpmm.register(scan(grid, breath, resonance), scan(grid, values=resonance), subjects="same")
        assert misses(result, breath, POINTS * 0.6).mean() < 0.5
        return misses(result, same, np.c_[np.repeat([-54, 54], 21), np.tile(np.linspace(-50, 50, 21), 2)]).mean()

    with_rest, fit = wall_error(), problem.fit
    monkeypatch.setattr(problem, "fit", lambda forward, backward, levels, *_: fit(forward, backward, levels))
    assert with_rest < min(1.5, 0.3 * wall_error())


def test_outside_a_cone_beams_cylinder_is_unknown():
    def setup(points):
        return points + np.array([3, -2, 1])

    points = within_trunk(3)
    grid = cube([130, 110, 60], [3, 1.2, 1.2])
    outside = (np.hypot(*grid.points()[:, :2].T) > 38).reshape(grid.shape)
    cone_beam = changed(ct(grid, setup), lambda values: np.where(outside, -1000, values))
    result = gpmm.register(cone_beam, ct(BLOCK, seed=1))
    seen = (np.hypot(*points[:, :2].T) < 36) & (np.abs(points[:, 2]) < 28)
    assert result.start == "stored" and misses(result, setup, points[seen]).max() < 1.5
