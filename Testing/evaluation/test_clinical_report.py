"""What a physicist signs for: the pose, each structure, the tolerances, and inverse consistency."""

import json
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
import treatments
from deformations import itk_points
from phantoms import SLICE, VOLUME, array, ball, bend, changed, inner, scan

import gpmm
from gpmm.cli.main import main
from gpmm.evaluation.motion import RigidPart
from gpmm.evaluation.places import least_sure_places
from gpmm.evaluation.report.figures import Figures
from gpmm.evaluation.report.page import page
from gpmm.geometry.grid import Grid
from gpmm.io import dicom_rt
from gpmm.transforms import from_itk, to_itk
from gpmm.workflows import exchange

PLAIN = scan()
IDENTITY = sitk.TranslationTransform(3)


def shift(x):
    return sitk.TranslationTransform(3, [x, 0, 0])


def dense(mapping):
    """A mapping as a displacement field."""
    field = (mapping(VOLUME.points()) - VOLUME.points()).reshape(*VOLUME.shape, 3)
    return sitk.DisplacementFieldTransform(VOLUME.image(field))


def bump(centre, height):
    return lambda points: points + height * np.exp(-((points - centre) ** 2).sum(1, keepdims=True) / 8**2)


def outcomes(findings):
    return {criterion.measure: criterion.within for criterion in findings.criteria(findings.methods[0])}


@pytest.fixture(scope="module")
def result():
    return gpmm.register(scan(SLICE, bend), scan(SLICE))


@pytest.mark.parametrize("seed", range(3))
def test_shifts_and_rotations_are_those_of_itks_euler_transform(seed):
    rng = np.random.default_rng(seed)
    angles, offset = rng.uniform(-1, 1, 3) * [80, 170, 170], rng.uniform(-9, 9, 3)
    transform = sitk.Euler3DTransform(rng.uniform(-9, 9, 3).tolist(), *np.radians(angles), offset.tolist())
    part = gpmm.evaluate(PLAIN, PLAIN, transform).after.rigid_part
    assert part.rotation_degrees == pytest.approx(angles, abs=1e-6) and not part.mirrored
    assert np.add(part.centre_mm, part.shift_mm) == pytest.approx(transform.TransformPoint(part.centre_mm))


def test_angles_rebuild_the_rotation_at_a_pitch_of_90_degrees_and_after_a_mirror():
    transform = sitk.Euler3DTransform([0, 0, 0], np.pi / 2, 0.3, 0.5)
    part = RigidPart.of(from_itk(transform)[0], np.zeros(3))
    rebuilt = sitk.Euler3DTransform([0, 0, 0], *np.radians(part.rotation_degrees))
    assert rebuilt.GetMatrix() == pytest.approx(transform.GetMatrix(), abs=1e-9)
    part = gpmm.evaluate(PLAIN, PLAIN, to_itk(np.diag([-1.0, 1, 1, 1]))).after.rigid_part
    assert part.mirrored and part.rotation_degrees == pytest.approx([0, 0, 0], abs=1e-6)


@pytest.mark.parametrize("drawn_on", ["fixed", "moving"])
def test_a_growing_lesion_has_the_volume_and_shift_of_the_closed_form(drawn_on):
    """Space swells round the lesion, so that a radius r becomes r (1 + 0.3 exp(-r^2 / 15^2)), and then shifts."""
    centre, offset, radius = np.array([5.0, -4, 3]), np.array([2.0, 0, -3]), 8
    growth = 1 + 0.3 * np.exp(-((radius / 15) ** 2))

    def swell(points):
        radial = points - centre
        return points + offset + 0.3 * radial * np.exp(-(radial**2).sum(1, keepdims=True) / 15**2)

    fine = Grid.around(centre + np.array([[-16], [16]]), 0.8)
    lesion = ball(fine, centre, radius) if drawn_on == "fixed" else ball(fine, centre + offset, radius * growth)
    (change,) = gpmm.structure_changes(PLAIN, PLAIN, dense(swell), **{f"{drawn_on}_structures": lesion})
    assert change.fixed_volume == pytest.approx(4 / 3 * np.pi * radius**3, rel=0.03)
    assert 1 + change.volume_change_percent / 100 == pytest.approx(growth**3, rel=0.02)
    assert change.jacobian_max == pytest.approx(1.3**3, rel=0.04) and change.share_in_both_scans == 1
    assert change.shift_mm == pytest.approx(offset, abs=0.05) and change.displacement_in_body_mm < 0.1


def with_lesion(radius, contrast, centre=(5, -4, 3), wall=False):
    """Noisy, even tissue that stays where it is, whatever the lesion does. A vessel of 4 mm runs through it."""
    grid = Grid.around(np.array([[-40.0] * 3, [40.0] * 3]), (2.5, 1.2, 1.2))
    share = (1 - np.tanh(np.linalg.norm(grid.points() - centre, axis=1) - radius)) / 2
    share = np.maximum(share, np.linalg.norm((grid.points() - centre)[:, :2], axis=1) < 2)
    if wall:
        share = np.maximum(share, grid.points()[:, 0] > centre[0] + radius / 2)
    noise = np.random.default_rng(radius).normal(0, 12, grid.count)
    return grid.image((100 + contrast * share + noise).reshape(grid.shape).astype(np.float32))


@pytest.mark.parametrize(
    ("drawn_on", "radii", "contrasts"), [("fixed", (15, 7), (-60, -60)), ("moving", (12, 8), (500, 90))]
)
def test_a_lesion_that_changes_in_still_tissue_is_measured_by_its_edge(drawn_on, radii, contrasts):
    centres = np.array([[5.0, -4, 3], [9, -4, 3]])
    side = ("fixed", "moving").index(drawn_on)
    outline = {f"{drawn_on}_structures": ball(VOLUME, centres[side], radii[side])}
    (change,) = gpmm.structure_changes(*map(with_lesion, radii, contrasts, centres), shift(4), **outline)
    assert change.volume_from == "edge"
    assert change.moving_volume / change.fixed_volume == pytest.approx((radii[1] / radii[0]) ** 3, rel=0.15)


@pytest.mark.parametrize(("contrast", "wall", "drawn_radius"), [(0, False, 10), (200, True, 10), (200, False, 15)])
def test_a_lesion_that_is_gone_attached_or_drawn_with_a_margin_is_left_to_the_jacobian(contrast, wall, drawn_radius):
    scans = with_lesion(10, 200), with_lesion(8, contrast, wall=wall)
    (change,) = gpmm.structure_changes(*scans, shift(0), fixed_structures=ball(VOLUME, [5, -4, 3], drawn_radius))
    assert (change.volume_from, change.volume_change_percent) == ("jacobian", pytest.approx(0))


def test_the_command_follows_lesions_and_subtracts(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    sitk.WriteImage(scan(mapping=lambda points: np.add(points, [5, 0, 0])), "f.nrrd")
    sitk.WriteImage(PLAIN + 20, "m.nrrd")
    sitk.WriteImage(ball(VOLUME, [10, 0, 0], 6) + 2 * ball(VOLUME, [-46, 0, 0], 4), "lesions.nrrd")
    sitk.WriteImage(0 * ball(VOLUME, [0, 0, 0], 6), "empty.nrrd")
    sitk.WriteTransform(shift(5), "t.h5")
    words = ["evaluate", "f.nrrd", "m.nrrd", "--transform", "t.h5", "--report", "r.json", "--difference", "d.nrrd"]
    for wrong, cause in ((["--moving-structures", "empty.nrrd"], "is empty"), (["--tolerance", "0"], "positive")):
        assert main([*words, *wrong]) == 2
        assert cause in capsys.readouterr().err and not list(tmp_path.glob("[rd].*"))
    assert main([*words, "--moving-structures", "lesions.nrrd"]) == 0
    first, second = json.loads((tmp_path / "r.json").read_text())["methods"][0]["structures"]
    assert first["shift_mm"] == pytest.approx([5, 0, 0]) and first["volume_change_percent"] == pytest.approx(0)
    assert first["share_in_both_scans"] == 1 and 0.2 < second["share_in_both_scans"] < 0.8
    assert "+5.0 +0.0 +0.0" in capsys.readouterr().out
    difference = array(sitk.ReadImage("d.nrrd"))
    assert np.abs(difference[..., :-2] - 20).max() < 0.1 and not difference[..., -2:].any()


def test_register_prints_what_became_of_each_lesion(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, image in {"f": scan(SLICE, bend), "m": scan(SLICE), "lesion": ball(SLICE, [4, 4], 4)}.items():
        sitk.WriteImage(image, f"{name}.nrrd")
    assert main(["register", "f.nrrd", "m.nrrd", "--fixed-structures", "lesion.nrrd"]) == 0
    printed = capsys.readouterr().out.split("Structure 1 moves ")[1]
    assert float(printed.split()[0]) == pytest.approx(5, abs=0.3) and "mm2 in the moving one" in printed


def test_each_tolerance_is_met_or_missed_on_its_own():
    points, segments = inner(5), (ball(VOLUME, [0, 0, 0], 15), ball(VOLUME, [0, 0, 0], 15))
    checks = {"check_landmarks": (points, points), "check_segments": segments}
    assert set(outcomes(gpmm.evaluate(PLAIN, PLAIN, shift(2), inverse=shift(0), **checks)).values()) == {True}
    assert list(outcomes(gpmm.evaluate(PLAIN, PLAIN, shift(5), inverse=shift(-5), **checks)).values()) == [
        False,  # 5 mm at the landmarks, against voxels of 2.5 mm
        True,  # The surfaces are about half the shift apart.
        False,  # Two balls a third of their radius apart have a Dice of 0.75.
        True,
        True,
    ]
    strict = gpmm.evaluate(PLAIN, PLAIN, shift(2), inverse=shift(0), tolerance=1.5, **checks)
    assert outcomes(strict)["Inverse consistency, 95th percentile (mm)"] is False
    assert strict.headlines()[-1].startswith("Tolerances of AAPM TG-132: 2 outside")
    assert outcomes(gpmm.evaluate(PLAIN, PLAIN, dense(bump(0, 12))))["Jacobian, smallest"] is False


def test_what_was_not_measured_or_was_fitted_meets_no_tolerance():
    points, segments = inner(5), (ball(VOLUME, [0, 0, 0], 15),) * 2
    findings = gpmm.evaluate(PLAIN, PLAIN, IDENTITY, fit_landmarks=(points, points), fit_segments=segments)
    assert list(outcomes(findings).values()) == [None, None, None, True, None]
    assert "1 within, 4 not measured" in str(findings) and "Inverse consistency, mean" not in str(findings)


def test_inverse_consistency_is_scored_over_the_body_and_its_worst_place_is_shown():
    in_air, in_body = bump([45, 45, 45], 3), bump([-10, 5, 12], 2)
    findings = gpmm.evaluate(PLAIN, PLAIN, IDENTITY, inverse=dense(lambda points: in_air(in_body(points))))
    assert findings.after.inverse_consistency.maximum_mm == pytest.approx(2 * 3**0.5, rel=0.06)
    place = least_sure_places(findings)[0]
    assert np.linalg.norm(place.point - [-10, 5, 12]) < 2.5
    for view in Figures(findings).close_up(place, "Place").views:
        assert Grid.of(view.reference).centre == pytest.approx(place.point)


def test_lungs_belong_to_the_body_and_a_couch_does_not():
    lung = array(ball(VOLUME, [0, 0, 0], 12)) > 0
    couch = np.arange(VOLUME.shape[1])[:, None] == VOLUME.shape[1] - 3
    image = changed(PLAIN, lambda values: np.where(lung, -950, np.where(couch, 100, values)).astype(np.int16))
    inside = gpmm.evaluate(image, image, IDENTITY).case.body.inside
    assert inside[lung].all() and not (inside & couch).any()


def test_inverse_consistency_comes_from_registering_the_exchanged_scans(result):
    findings = gpmm.assess(result)
    back = gpmm.register(scan(SLICE), scan(SLICE, bend)).transform
    points = findings.case.body.points
    errors = np.linalg.norm(itk_points(back, itk_points(result.transform, points)) - points, axis=1)
    assert findings.after.inverse_consistency.mean_mm == pytest.approx(errors.mean(), rel=0.1)
    assert gpmm.assess(result, inverse=False).after.inverse_consistency is None


def test_the_second_registration_gets_the_first_ones_inputs_exchanged():
    points, mask = inner(4, 2), ball(SLICE, [0, 0], 30)
    guidance = {"fixed_landmarks": points, "moving_landmarks": bend(points), "fixed_mask": mask}
    first = gpmm.register(scan(SLICE, bend), scan(SLICE), alignment="rigid", deformable=False, **guidance)
    second = exchange.register_exchanged(first)
    np.testing.assert_allclose(second.landmarks.fixed, bend(points))
    assert second.fixed.mask is None and second.moving.mask is not None and "parameters" not in second.summary()
    assert np.linalg.det(second.pose) == pytest.approx(1)


def test_a_second_registration_that_fails_misses_the_tolerance(result, monkeypatch):
    def refuse(*images, **options):
        raise gpmm.RegistrationError("Nothing matches.")

    monkeypatch.setattr(exchange, "register", refuse)
    findings = gpmm.assess(result)
    assert outcomes(findings)["Inverse consistency, 95th percentile (mm)"] is False
    assert "GPMM failed with the scans exchanged: Nothing matches." in findings.warnings()


def test_a_failed_fit_says_so_first_and_any_choices_are_listed(result):
    findings = gpmm.assess(result, inverse=False)
    choices = {"subjects": "same", "prior_amplitudes": {"fine_mm": np.float32(0.5), 2: [1.5, None]}, "rigid_bone": True}
    lost = sitk.TranslationTransform(2, [500, 0])
    method = replace(findings.methods[0], failed=True, doubts=["The scans <b> differ."], settings=choices)
    findings = replace(findings, methods=(replace(method, transform=lost, quality=findings.case.score(lost)),))
    html = page(findings)
    assert '<h1>Failed registration</h1><p class="note failure">GPMM failed' in html
    assert html.count("The scans &lt;b&gt; differ.") == 1 and "Tolerances of AAPM" not in html
    for name, value in {"prior amplitudes: fine mm": "0.5", "prior amplitudes: 2": "[1.5, none]"}.items():
        assert f'{name}</td><td class="text">{value}<' in html
    assert findings.conclusions()[0].endswith("differ.") and findings.summary()["methods"][0]["failed"]


def test_ct_is_shown_in_slicers_windows_and_other_scans_are_not():
    ct = changed(scan(SLICE), lambda values: np.where(values > -500, 40, -1000).astype(np.int16))
    other = scan(SLICE) + 5000
    figures = Figures(gpmm.evaluate(ct, other, sitk.TranslationTransform(2))).ct_windows()
    middles = {figure.title: figure.rows["Fixed"][0][200, 200, 0] for figure in figures}
    expected = {"Soft-tissue window": 0.5, "Lung window": 0.5 + 540 / 1400, "Bone window": 0.5 - 360 / 1000}
    assert middles == pytest.approx(expected, abs=0.005)
    np.testing.assert_array_equal(figures[0].rows["Result"][0], figures[2].rows["Result"][0])
    assert not Figures(gpmm.evaluate(other, other, sitk.TranslationTransform(2))).ct_windows()


def test_a_planning_systems_registration_and_structures_are_checked_against_their_scans(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    treatments.series("day", "Day"), treatments.series("plan", "Plan"), treatments.structures("RS.dcm", "Plan")
    dicom_rt.write_registration(shift(3), "REG.dcm", fixed="day", moving="plan")
    words = ["evaluate", "day", "plan", "--transform", "REG.dcm"]
    assert main([*words, "--moving-structures", "RS.dcm", "--report", "r.json"]) == 0
    text = (tmp_path / "r.json").read_text()
    target, wall = json.loads(text)["methods"][0]["structures"]
    assert (target["name"], wall["name"]) == ("PTV", "Wall") and "Zo" not in text
    assert target["shift_mm"] == pytest.approx([3, 0, 0], abs=1e-4)
    assert target["fixed_volume"] == pytest.approx(4 / 3 * np.pi * 17**3, rel=0.02)
    for wrong in (["--fixed-structures", "RS.dcm"], ["--check-segments", "RS.dcm", "RS.dcm"]):
        assert main([*words, *wrong]) == 2
        assert "frame of reference" in capsys.readouterr().err
