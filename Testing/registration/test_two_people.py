"""Unlike scans: organs far apart, bones under other soft tissue, and another modality."""

import numpy as np
import pytest
from phantoms import array, changed, misses, scan
from trunk import PLANE, bone_distance, ct, trunk, within_trunk

import gpmm
from gpmm.geometry.grid import Grid
from gpmm.registration.images import channels
from gpmm.registration.images.contrast import ContrastCurve
from gpmm.registration.images.patches import Channel
from gpmm.registration.images.similarity import Correlation
from gpmm.registration.scan import Scan

pytestmark = pytest.mark.filterwarnings("error::gpmm.errors.GPMMWarning")
POINTS = within_trunk(2)


def wave(points):
    return points + 3 * np.sin(points[:, ::-1] / 25)


def resonance(points):
    """Bright fat, grey muscle, and dark bone and air."""
    return np.interp(trunk(points), [-1000, -100, 60, 300], [0, 900, 300, 50]) * (1 + points[:, 0] / 400)


def test_bones_are_also_matched_alone(monkeypatch):
    def overlap():
        result = gpmm.register(ct(), ct(person=2, seed=1))
        fixed, moving = bone_distance(PLANE.points()) < 0, bone_distance(result.to_moving(PLANE.points()), 2) < 0
        return 2 * (fixed & moving).sum() / (fixed.sum() + moving.sum())

    with_bones = overlap()
    monkeypatch.setattr(channels, "BONE_WINDOW", (5000, 6000))
    assert 1 - with_bones < 0.8 * (1 - overlap()) and with_bones > 0.85


def test_an_organ_is_found_two_centimetres_away():
    def person(number, centre):
        share = (1 - np.tanh(np.linalg.norm(PLANE.points() - centre, axis=1) - 13)).reshape(PLANE.shape) / 2
        return changed(ct(person=number), lambda values: values * (1 - share) - 500 * share)

    result = gpmm.register(person(0, [-10, -16]), person(1, [10, -16]))
    organ = PLANE.points()[np.linalg.norm(PLANE.points() - [-10, -16], axis=1) < 13]
    assert np.mean(np.linalg.norm(result.to_moving(organ) - [10, -16], axis=1) < 14) > 0.9


@pytest.mark.parametrize("exchanged", [False, True])
def test_another_modality_is_recognised_on_either_side(exchanged):
    values = (resonance, trunk) if exchanged else (trunk, resonance)
    result = gpmm.register(scan(PLANE, wave, values[0]), scan(PLANE, values=values[1]))
    assert result.settings.similarity == "multimodal" and misses(result, wave, POINTS).mean() < 0.6
    units = [result.settings.fixed_units, result.settings.moving_units]
    assert units == (["other", "hu"] if exchanged else ["hu", "other"])


def test_the_contrast_curve_is_the_one_that_made_the_other_scan():
    fixed = Scan.of(ct(noise=0))
    moving = Scan(np.interp(fixed.values, [0, 0.4, 1], [0, 1, 0.2]).astype(np.float32), fixed.grid, None)
    channel = Channel(fixed, moving, Correlation)
    curve = ContrastCurve.fitted(channel, fixed.grid, 1, Grid.points)
    assert curve.changes_fixed and curve.plain_correlation < 0
    assert np.corrcoef(curve.applied(channel, 1).fixed.values.ravel(), moving.values.ravel())[0, 1] > 0.98


@pytest.mark.parametrize("factor", [0.71, 1.4])
def test_sizes_may_differ_by_forty_percent(factor):
    grid = Grid(PLANE.shape, factor * PLANE.origin + 60, factor * PLANE.steps)
    result = gpmm.register(ct(mapping=wave), grid.image(array(ct(seed=1))))
    assert misses(result, lambda points: factor * wave(points) + 60, POINTS).mean() < 0.5
