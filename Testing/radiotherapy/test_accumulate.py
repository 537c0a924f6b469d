import csv
import shutil
from dataclasses import astuple
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import phantoms
import pydicom
import pytest
import SimpleITK as sitk
import treatments
from phantoms import array
from scipy import optimize, special

import gpmm
from gpmm import Fraction, InputError, io
from gpmm.geometry.segmentation import Segment
from gpmm.workflows.accumulate import histograms
from gpmm.workflows.accumulate.fractions import as_fractions

GRID = phantoms.cube(voxel=4)
BALL = phantoms.ball(phantoms.cube(44, 0.5), (0, 0, 0), 20)


def image(values, grid=GRID):
    return phantoms.scan(grid, values=values, dtype=np.float32)


def shift(*offset):
    return sitk.TranslationTransform(3, offset)


def rows(path):
    with Path(path).open(encoding="utf-8-sig") as stream:
        return list(csv.DictReader(stream))


def test_histograms_match_the_closed_form_of_a_ball_in_a_gradient():
    scan, dose = phantoms.scan(GRID), image(lambda points: 10 + points[:, 2] / 10)
    fractions = [Fraction(scan, dose, 2, shift(0, 0, 5)), Fraction(scan, dose, 1, shift(1, 0, -4))]
    result = gpmm.accumulate(scan, BALL, fractions)
    (curve,) = result.histograms

    def share_above(level):
        height = np.clip((level - 30.6) / 0.3 / 20, -1, 1)
        return (2 - 3 * height + height**3) / 4

    assert curve.percent == pytest.approx(100 * share_above(curve.doses), abs=0.3)
    for estimate, share in ((curve.d98, 0.98), (curve.mean, 0.5), (curve.d2, 0.02)):
        assert estimate.value == pytest.approx(optimize.brentq(lambda d: share_above(d) - share, 20, 40), abs=0.02)  # noqa: B023
        assert np.isnan(estimate.low)
    assert curve.volume_cc == pytest.approx(4 / 3 * np.pi * 8, rel=0.005)
    expected = 30.6 + 0.3 * GRID.points()[:, 2].reshape(GRID.shape)
    assert array(result.dose)[2:-2, :, :-1] == pytest.approx(expected[2:-2, :, :-1], abs=1e-4)


def test_the_band_holds_a_further_draw_nine_times_in_ten():
    structure = histograms.StructureSamples(Segment("a", 1, (1, 0, 0)), 1, np.empty(0))
    rng, doses, held = np.random.default_rng(0), np.linspace(20, 30, 64), []
    for _ in range(200):
        draws = doses[:: histograms.BAND_STRIDE] + rng.normal(size=(39, 1))
        mean = histograms.histogram(structure, doses, draws, np.arange(3), np.ones(2)).mean
        held.append(np.diff(special.ndtr([mean.low - 25, mean.high - 25])))
    assert np.mean(held) == pytest.approx(0.9, abs=0.01)


def test_a_structure_beyond_the_dose_is_named():
    scan, half = phantoms.scan(GRID), image(lambda points: 2 + 0 * points[:, 0], GRID.crop(slice(13)))
    with pytest.warns(gpmm.GPMMWarning, match=r"count as 0 Gy: 1 \(50%\)"):
        (curve,) = gpmm.accumulate(scan, BALL, [Fraction(scan, half, transform=shift(0, 0, 0))]).histograms
    assert (curve.mean.value, curve.in_dose_percent, curve.in_scans_percent) == pytest.approx((1, 50, 100), rel=0.01)


def test_a_course_goes_from_dicom_to_dicom_and_resumes(exports, here, capsys, monkeypatch):
    treatments.dose("day.dcm", "Treated")
    treatments.structures("RS.dcm", "Planned", {"=PTV": treatments.REGIONS["PTV"]})
    command = "accumulate @plan RS.dcm -o course --alignment none --detail 16 --fraction @day day.dcm"
    assert here(f"{command} --fraction @day absent") == 2
    assert not Path("course").exists()
    assert here(f"{command} --fraction @day @RD.dcm") == 2
    assert "Fraction 2: " in (message := capsys.readouterr().err)
    assert "RD.dcm lies in another frame of reference" in message
    assert not Path("course/dvh.csv").exists()

    monkeypatch.setattr("gpmm.workflows.accumulate.registering.register", None)  # The first fraction was kept.
    assert here(command) == 0
    assert "1 registered in an earlier run" in capsys.readouterr().out
    (once,) = rows("course/dvh.csv")
    assert once["structure"] == "'=PTV"
    # The day's scan shows at x what the plan has at bend(x), so the plan's point y lies at the inverse there.
    day = phantoms.cube(60, 1).points()
    inside = day[np.linalg.norm(phantoms.bend(day) - (3.3, 2.1, 0), axis=1) < 17]
    assert float(once["mean_gy"]) == pytest.approx(treatments.beam(inside).mean(), abs=0.02)
    assert 0 < float(once["d98_high_gy"]) - float(once["d98_low_gy"]) < 0.2
    assert pydicom.dcmread("course/dose.dcm").PatientID == "ID-Planned"
    assert len(ElementTree.parse("course/dvh.svg").findall("{*}polygon")) == 1
    assert Path("course", rows("course/fractions.csv")[0]["transform"]).is_file()
    for file in Path("course").rglob("*.*"):
        assert b"Treated" not in file.read_bytes()
        assert file.name == "dose.dcm" or b"Planned" not in file.read_bytes()

    shutil.copytree(exports / "day", "moved")
    Path("table.csv").write_text("Course 1\n\nDose;Scan;Weight\nday.dcm;moved;1,5\n\nday.dcm;moved;0,5\n")
    assert (
        here("accumulate @plan RS.dcm -o course --alignment none --detail 16 --fractions table.csv --weight 6/3") == 0
    )
    (more,) = rows("course/dvh.csv")
    for column in ("d98_gy", "d98_low_gy", "mean_high_gy"):  # One scan errs alike each time.
        assert float(more[column]) == pytest.approx(4 * float(once[column]), rel=1e-3)
    assert here(f"{command} --fraction @plan course/dose.dcm") == 2
    assert "would overwrite the input" in capsys.readouterr().err
    assert here(command.replace("16", "20")) == 2
    assert "other settings (options)" in capsys.readouterr().err
    treatments.check_conformance("course/dose.dcm", "RTDose")


def test_plain_files_give_a_plain_dose_and_a_table_may_name_transforms(exports, here):
    io.write_image(phantoms.scan(GRID), "scan.nrrd")
    io.write_image(image(treatments.beam), "dose.nrrd")
    Path("table.csv").write_text(f"name,scan,dose,transform\nMonday,scan.nrrd,dose.nrrd,{exports}/identity.tfm\n")
    result = gpmm.accumulate("scan.nrrd", exports / "RS.dcm", "table.csv", "course")
    assert array(io.read_image("course/dose.nrrd")) == pytest.approx(array(image(treatments.beam)), abs=1e-5)
    assert [curve.name for curve in result.histograms] == ["PTV", "Wall"]
    target, wall = (line.get("stroke") for line in ElementTree.parse("course/dvh.svg").findall("{*}polyline"))
    assert target == "#ff0000" and not wall.startswith("#ff")  # Its own colour is nearly the target's.
    assert rows("course/fractions.csv")[0]["name"] == "Monday"
    table = rows("course/dvh.csv")[1]
    assert (float(table["d2_gy"]), table["d2_low_gy"]) == (pytest.approx(astuple(result.histograms[1].d2)[0], 1e-4), "")


def test_bad_fractions_are_refused(exports, tmp_path):
    plan, structures, dose = exports / "plan", exports / "RS.dcm", exports / "RD.dcm"
    effective = treatments.dose(tmp_path / "a.dcm", "Planned", DoseType="EFFECTIVE")
    relative = treatments.dose(tmp_path / "b.dcm", "Planned", DoseUnits="RELATIVE")
    for fractions, cause in [
        ([], "no fractions"),
        ([plan, dose], "not a scan and a dose"),
        ([Fraction(plan, dose, -1)], "weight -1"),
        ([(plan, dose), (plan, effective)], "EFFECTIVE in GY and PHYSICAL in GY"),
        ([(plan, relative)], "RELATIVE"),
        ([(dose, plan)], "Give the scan first"),
    ]:
        with pytest.raises(InputError, match=cause):
            gpmm.accumulate(plan, BALL, fractions)
    with pytest.raises(InputError, match="another frame of reference"):
        gpmm.accumulate(exports / "day", structures, [(plan, dose)])


def test_an_alignment_alone_gives_no_band_and_resumes_with_equal_settings(tmp_path):
    scan, dose = phantoms.scan(GRID), image(treatments.beam)
    for resumed in (False, True):
        settings = gpmm.Settings(alignment=shift(0, 0, 0), deformable=False)
        result = gpmm.accumulate(scan, BALL, [(scan, dose)], tmp_path, settings=settings)
        assert result.fractions[0].resumed == resumed
        assert np.isnan(result.histograms[0].mean.low)


def test_an_edited_table_is_never_replaced(tmp_path):
    scan = phantoms.scan(GRID)
    day = Fraction(scan, image(treatments.beam), transform=shift(0, 0, 0))
    gpmm.accumulate(scan, BALL, [day], tmp_path)
    gpmm.accumulate(scan, BALL, [day, day], tmp_path)
    with (tmp_path / "fractions.csv").open("a") as stream:
        stream.write("bladder was empty")
    with pytest.raises(InputError, match=r"edited.*fractions\.csv"):
        gpmm.accumulate(scan, BALL, [day], tmp_path)
    assert (tmp_path / "fractions.csv").read_text().endswith("bladder was empty")
    assert (tmp_path / "dose.nrrd").exists()


def test_a_course_of_a_version_that_kept_no_record_is_resumed_and_loses_nothing(tmp_path):
    scan = phantoms.scan(GRID)
    day = Fraction(scan, image(treatments.beam), transform=shift(0, 0, 0))
    gpmm.accumulate(scan, BALL, [day], tmp_path)
    (tmp_path / ".gpmm-results.json").unlink()
    (tmp_path / "fractions.csv").write_text("bladder was empty")
    gpmm.accumulate(scan, BALL, [day, day], tmp_path)
    assert (tmp_path / "earlier/fractions.csv").read_text() == "bladder was empty"
    assert len((tmp_path / "fractions.csv").read_text().splitlines()) == 3


def test_a_band_reaches_its_value_when_every_draw_is_lower():
    structure = histograms.StructureSamples(Segment("a", 1, (1, 0, 0)), 1, np.empty(0))
    doses = np.full(64, 20.0)
    draws = doses[:: histograms.BAND_STRIDE] - np.linspace(1, 2, histograms.DRAWS)[:, None]
    d98 = histograms.histogram(structure, doses, draws, np.arange(3), np.ones(2)).d98
    assert (d98.low, d98.value, d98.high) == pytest.approx((18, 20, 20), abs=0.05)


def test_the_blank_round_a_days_scan_does_not_count_as_scanned():
    grid = phantoms.cube(voxel=2)
    day = phantoms.scan(grid, values=lambda points: np.where(points[:, 2] < 0, phantoms.body(points), -1000))
    fraction = Fraction(day, image(treatments.beam), transform=shift(0, 0, 0))
    (curve,) = gpmm.accumulate(phantoms.scan(grid), BALL, [fraction]).histograms
    assert curve.in_scans_percent == pytest.approx(50, abs=8)


def test_weights_under_another_heading_are_not_ignored_silently(tmp_path):
    (table := tmp_path / "table.csv").write_text("Scan,Dose,Scale factor,\ncbct_1,dose_1.dcm,0.04,\n")
    with pytest.warns(gpmm.GPMMWarning, match=r"no column called weight\. Not read: Scale factor\.$"):
        as_fractions(table)
