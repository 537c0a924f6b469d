"""Saving a fitted mesh as a segmentation."""

import numpy as np
import phantoms
import pytest
import treatments
from bones import ball

import gpmm
from gpmm import io
from gpmm.cli.main import main
from gpmm.geometry.segmentation import Segment, Segmentation

GRID = phantoms.cube(60, 2)
RADIUS = 20
VOLUME = 4 / 3 * np.pi * RADIUS**3


def volume(path, name):
    segmentation = io.read_segmentation(path)
    return np.count_nonzero(phantoms.array(segmentation.mask(name))) * segmentation.grid.spacing.prod()


@pytest.fixture(autouse=True)
def spheres(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    unit = ball(600)
    io.write_surface(unit.moved(RADIUS * unit.points), "reference.ply")
    io.write_surface(unit.moved(RADIUS * unit.points + [1, 0, 0]), "target.ply")


def test_a_completed_segment_keeps_its_name_and_gains_what_was_cut_off():
    cut = 3 * phantoms.ball(GRID, (0, 0, 0), RADIUS)[:, :, :18]
    io.write_segmentation(Segmentation((cut,), (Segment("head", 3, (1, 0, 0)),)), "cut.seg.nrrd")
    words = "fit reference.ply cut.seg.nrrd --alignment none --segmentation whole.seg.nrrd"
    assert main(words.split()) == 0
    assert volume("cut.seg.nrrd", "head") < 0.75 * VOLUME
    assert volume("whole.seg.nrrd", "head") == pytest.approx(VOLUME, rel=0.1)


def test_a_fit_to_a_mesh_lies_on_the_voxels_of_the_scan(tmp_path, capsys):
    treatments.series(tmp_path / "ct", "Plan", phantoms.scan(GRID))
    fit = "fit reference.ply target.ply --alignment none "
    for output in ("out.seg.nrrd", "out.dcm"):
        assert main(f"{fit} --scan ct --segmentation {output}".split()) == 0
        assert volume(output, "fit") == pytest.approx(VOLUME, rel=0.05)
    assert io.read_segmentation("out.seg.nrrd").grid.matches(gpmm.Grid.of(io.read_image("ct")))
    assert treatments.dice(gpmm.voxelise("target.ply", "ct").mask(), phantoms.ball(GRID, (1, 0, 0), RADIUS)) > 0.98
    for words, cause in [
        ("--segmentation x.dcm", "as --scan"),
        ("--scan target.ply --segmentation x.nrrd", "no voxels"),
        ("--scan ct -o x.ply", "Add --segmentation"),
        ("-o x.seg.nrrd", "as --segmentation"),
    ]:
        assert main((fit + words).split()) == 2 and cause in capsys.readouterr().err
