"""The choices of a registration, its two directions, and the model that it returns."""

import gc
import json
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from phantoms import SLICE, bend, changed, inner, misses, scan
from trunk import ct, within_trunk

import gpmm
from gpmm.cli.main import main
from gpmm.geometry.grid import Grid
from gpmm.models.bases.separable import spline_basis
from gpmm.registration import amplitudes
from gpmm.registration.driver import GaussNewton
from gpmm.registration.images import one_way, uncertainty
from gpmm.registration.scan import Source

POINTS = inner(d=2)


@pytest.fixture(scope="module")
def bent():
    return gpmm.register(scan(SLICE, bend), scan(SLICE))


def test_the_recorded_settings_leave_nothing_open_and_can_be_given_again(bent):
    assert "auto" not in bent.settings.summary().values() and bent.requested.subjects == "auto"
    again = gpmm.register(
        scan(SLICE, bend), scan(SLICE), settings=replace(bent.settings, detail=6), directions="forward"
    )
    assert (again.settings.detail, again.settings.directions) == (6, "forward") and misses(again).mean() < 0.3


def test_a_users_prior_is_used_as_given():
    prior = gpmm.kernels.Gaussian(30, 3)
    result = gpmm.register(scan(SLICE, bend), scan(SLICE), model=prior)
    assert (result.settings.amplitudes, result.settings.bones) == ("given", "free")
    assert repr(result.model.kernel) == repr(prior)


def test_the_command_passes_its_settings_and_reports_the_units(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    sitk.WriteImage(changed(ct(), lambda values: values / 1000), "a.mha")
    sitk.WriteImage(ct(seed=1) + 1024, "b.mha")
    assert main(["register", "a.mha", "b.mha", "--report", "R.json", "--subjects", "Different"]) == 0
    assert "two subjects" in capsys.readouterr().out
    report = json.loads((tmp_path / "R.json").read_text())
    assert (report["subjects"], report["fixed_units"], report["moving_units"]) == ("different", "hu/1000", "hu+1024")
    assert gpmm.register(ct(), ct(seed=1), fixed_units="other").settings.fixed_units == "other"


def test_exchanging_the_scans_inverts_the_mapping():
    images, points = (ct(), ct(person=1, seed=1)), within_trunk(2)

    def round_trip(**choices):
        there, back = gpmm.register(*images, **choices), gpmm.register(*images[::-1], **choices)
        return np.percentile(np.linalg.norm(back.to_moving(there.to_moving(points)) - points, axis=1), 95)

    assert round_trip() < 1 < 3 < round_trip(directions="forward")


def test_the_order_of_the_voxels_changes_nothing(bent):
    result = gpmm.register(sitk.PermuteAxes(scan(SLICE, bend), [1, 0])[::-1, :], scan(SLICE)[:, ::-1])
    assert result.to_moving(POINTS) == pytest.approx(bent.to_moving(POINTS), abs=1e-4)
    assert result.fixed.grid.axes_in(gpmm.transforms.from_itk(result.transform)[1].knots) is not None


def test_the_fit_stops_when_it_has_converged(monkeypatch):
    steps, step = [], GaussNewton.step
    monkeypatch.setattr(GaussNewton, "step", lambda *given: steps.append(1) or step(*given))
    assert gpmm.register(scan(SLICE), scan(SLICE)).summary()["converged"]
    needed = len(steps)
    steps.clear()
    monkeypatch.setattr(one_way, "CONVERGED", 0)
    assert not gpmm.register(scan(SLICE), scan(SLICE)).summary()["converged"]
    assert len(steps) > needed


@pytest.mark.parametrize("precision", [0.1, 3, 100])
def test_the_share_that_the_data_determine_is_that_of_dense_algebra(precision):
    basis = spline_basis(Grid((24, 24), np.zeros(2), np.eye(2)), 1)
    rows = basis.rows(Grid((70, 70), np.zeros(2), np.eye(2) / 3).points()).toarray()
    hessian, middle = precision / 9 * rows.T @ rows, 12 * 24 + 12
    exact = 1 - np.linalg.inv(np.eye(len(hessian)) + hessian)[middle, middle]
    assert amplitudes._determined(hessian[middle, [middle]], 2)[0] == pytest.approx(exact, rel=0.02)


def test_the_model_is_the_posterior_and_stays_so_in_a_file(bent, tmp_path):
    gpmm.write_model(bent.model, tmp_path / "fit.gpmm")
    for model in (bent.model, gpmm.read_model(tmp_path / "fit.gpmm")):
        assert model.instance(model.mean_coefficients, POINTS) == pytest.approx(bent.to_moving(POINTS), abs=0.02)
        variance = model.variance(POINTS)
        assert variance == pytest.approx(np.einsum("pii->p", bent.covariance(POINTS)), rel=1e-3)
        assert variance.mean() < 0.05 * model.prior.variance(POINTS).mean()
    spread = np.var([bent.model.sample(seed, POINTS) for seed in range(12)], axis=0).sum(1)
    assert 0.4 < spread.mean() / variance.mean() < 2.5


def test_a_further_landmark_changes_the_posterior_nearby(bent):
    point = np.array([[20.0, 0]])
    target = bent.to_moving(point) + np.array([0, 1])
    corrected = bent.model.posterior(point, target, sd=0.001)
    assert corrected.instance(corrected.mean_coefficients, point) == pytest.approx(target, abs=0.05)
    far = POINTS[POINTS[:, 0] < 0]
    assert np.abs(corrected.mean(far) - bent.model.mean(far)).max() < 0.05


def test_the_uncertainty_shows_where_the_directions_disagree(monkeypatch):
    images, points = (ct(), ct(person=1, seed=1)), within_trunk(2)
    result = gpmm.register(*images)
    with_disagreement = np.einsum("pii->p", result.covariance(points))
    monkeypatch.setattr(uncertainty, "DISAGREEMENT", 0)
    added = with_disagreement - np.einsum("pii->p", uncertainty.Uncertainty(result.fit).covariance(points))
    assert added.min() > -1e-5 and added.max() > 0.1 * result.summary()["disagreement_mm"] ** 2 > 0


def test_the_uncertainty_is_calibrated_under_noise():
    def wave(points):
        return points + 2 * np.sin(points[:, ::-1] / 15)

    points = within_trunk(2)
    result = gpmm.register(ct(mapping=wave, noise=40), ct(noise=40, seed=1), bones="free")
    expected = np.einsum("pii->p", result.covariance(points)).mean() ** 0.5
    assert 0.7 < expected / np.sqrt(np.mean(misses(result, wave, points) ** 2)) < 2.5


def test_no_scan_outlives_its_result():
    gc.collect()
    gc.disable()
    try:
        before = sum(isinstance(thing, Source) for thing in gc.get_objects())
        gpmm.register(scan(SLICE, bend), scan(SLICE))
        assert sum(isinstance(thing, Source) for thing in gc.get_objects()) == before
    finally:
        gc.enable()


def test_a_misspelt_keyword_is_named_with_the_right_one():
    with pytest.raises(TypeError, match=r"no argument or setting subject\. Did you mean subjects"):
        gpmm.register("fixed.nrrd", "moving.nrrd", subject="same")
