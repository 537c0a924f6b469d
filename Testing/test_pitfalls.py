"""Faults that users know from other registration tools, from files to result. Most others are tested in their areas."""

import json
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from bones import LANDMARKS, bone, posed
from deformations import rotation
from phantoms import SLICE, array, ball, bend, cube, inner, misses, scan

import gpmm
from gpmm import io
from gpmm.cli.main import main
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import Landmarks
from gpmm.transforms import to_itk

GRID = cube(voxel=3)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def plain():
    return gpmm.register(scan(GRID, bend), scan(GRID))


def test_thin_slices_against_thick_ones_land_on_the_fixed_grid():
    thin, thick = cube([80, 66, 40], 1), cube([80, 66, 48], [3, 0.7, 0.7])
    result = gpmm.register(scan(thin, bend), scan(thick), detail=8)
    points = inner()
    assert misses(result, points=points[np.abs(points[:, 2]) < 15]).mean() < 0.3
    assert Grid.of(result.warp()).matches(thin) and Grid.of(result.warp(inverse=True)).matches(thick)


@pytest.mark.parametrize("storage", ["raw units", "sagittal", "oblique"])
def test_how_a_volume_is_stored_changes_the_error_by_under_a_tenth_of_a_millimetre(plain, storage):
    moving, turn = scan(GRID), rotation(3, 4) if storage == "oblique" else np.eye(3)
    stored = {
        "raw units": sitk.Cast(moving + 1024, sitk.sitkUInt16),
        "sagittal": sitk.DICOMOrient(moving, "PIL"),
        "oblique": Grid(GRID.shape, turn @ GRID.origin, turn @ GRID.steps).image(array(moving)),
    }
    sitk.WriteImage(stored[storage], "moving.nii.gz")
    result = gpmm.register(scan(GRID, bend), "moving.nii.gz")
    assert misses(result, lambda x: bend(x) @ turn.T).mean() == pytest.approx(misses(plain).mean(), abs=0.1)


def test_left_handed_axes_and_a_slope_give_the_plain_result(plain):
    stored = scan(GRID)[::-1] * 2
    assert np.linalg.det(np.reshape(stored.GetDirection(), (3, 3))) == pytest.approx(-1)
    sitk.WriteImage(stored, "moving.nii")
    with Path("moving.nii").open("r+b") as file:
        file.seek(112)  # scl_slope
        file.write(np.float32(0.5).tobytes())
    result = gpmm.register(scan(GRID, bend), "moving.nii")
    assert misses(result, plain.to_moving).mean() < 0.1
    assert np.abs(array(result.warp()) - array(plain.warp())).mean() < 5


def test_every_kind_of_file_passes_through_a_folder_with_spaces_and_accents(tmp_path):
    folder = tmp_path / "Jörg 骨" / "a b"
    folder.mkdir(parents=True)
    for name, image in {"f.nii.gz": scan(SLICE, bend), "m.mhd": scan(SLICE), "m.seg.nrrd": ball(SLICE, 0, 9)}.items():
        (io.write_segmentation if ".seg" in name else io.write_image)(image, folder / name)
    io.write_surface(bone(), folder / "a.vtp")
    io.write_surface(bone(1), folder / "b.stl")
    io.write_transform(to_itk(np.eye(4)), folder / "T3.tfm")
    for line in [
        "register f.nii.gz m.mhd --transform T.h5 --report R.html",
        "warp m.seg.nrrd --transform T.h5 --reference f.nii.gz --output w.seg.nrrd",
        "build general --reference a.vtp --output a.gpmm",
        "sample a.gpmm --output s.ply",
        "warp b.stl --transform T3.tfm --output w.vtk",
    ]:
        words = [str(folder / word) if "." in word else word for word in line.split()]
        assert main(words) == 0 and Path(words[-1]).stat().st_size
    warped = array(io.read_segmentation(folder / "w.seg.nrrd").mask())
    assert np.mean(warped != array(ball(SLICE, 0, 9, bend))) < 0.002


def test_the_report_states_which_way_the_jacobian_goes():
    io.write_image(scan(GRID), "fixed.nrrd")
    io.write_image(scan(GRID, lambda x: x / 1.1), "larger.nrrd")
    io.write_transform(to_itk(np.diag([1.1, 1.1, 1.1, 1])), "T.h5")
    for report in ("R.json", "R.html"):
        assert main(["evaluate", "fixed.nrrd", "larger.nrrd", "--transform", "T.h5", "--report", report]) == 0
    figures = json.loads(Path("R.json").read_text())["methods"][0]
    assert (figures["jacobian_min"], figures["jacobian_max"]) == pytest.approx((1.331, 1.331))
    assert "moving / fixed volume" in Path("R.html").read_text("utf-8")


@pytest.mark.parametrize("side", ["reference", "target"])
@pytest.mark.parametrize("seed", [None, 2], ids=["at the origin", "far from it"])
def test_unmarked_ras_landmarks_on_an_lps_mesh_are_named(side, seed):
    mesh = bone() if seed is None else posed(bone(), seed)
    points = mesh.points[LANDMARKS]
    np.savetxt("unmarked.csv", points * [-1, -1, 1], delimiter=",")
    landmarks = {"reference_landmarks": points, "target_landmarks": points, f"{side}_landmarks": "unmarked.csv"}
    with pytest.raises(gpmm.InputError, match=r"unmarked\.csv.*RAS"):
        gpmm.fit(mesh, mesh, **landmarks)


def test_the_stale_coordinates_of_a_skipped_fcsv_point_do_not_pull():
    points, labels = inner(5), tuple("abcde")
    header = "# Markups fiducial file version = 5.6\n# CoordinateSystem = LPS\n"
    header += "# columns = id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID\n"
    stale, states = bend(points) + np.outer([0, 20, 0, 20, 0], [1, 0, 0]), [2, 3, 2, 0, 2]
    rows = [
        f"1,{x},{y},{z},0,0,0,1,1,1,0,{label},,,{state},0\n" for (x, y, z), label, state in zip(stale, labels, states)
    ]
    Path("moving.fcsv").write_text(header + "".join(rows))
    landmarks = {"fixed_landmarks": Landmarks(points, labels), "moving_landmarks": "moving.fcsv"}
    with pytest.warns(gpmm.GPMMWarning, match=r"b, d \(not placed"):
        result = gpmm.register(scan(GRID, bend), scan(GRID), **landmarks)
    assert result.landmarks.labels == tuple("ace") and misses(result, points=points).max() < 1
