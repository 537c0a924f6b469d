"""Other programs' transforms are scored by `gpmm evaluate`, and start a registration as `--alignment`."""

import json

import numpy as np
import phantoms
import pytest
import SimpleITK as sitk
import treatments
from deformations import itk_points

from gpmm import InputError, io
from gpmm.cli.main import main
from gpmm.io import dicom_rt

GRID = phantoms.cube(voxel=5)
POSE = sitk.Euler3DTransform((1, 2, 3), 0.05, -0.03, 0.1, (4, -3, 2))
ELASTIX_POSE = """(Transform "EulerTransform")
(FixedImageDimension 3)
(TransformParameters 0.05 -0.03 0.1 4 -3 2)
(CenterOfRotationPoint 1 2 3)
(InitialTransformParametersFileName "NoInitialTransform")
"""
ELASTIX_SPLINE = """(Transform "BSplineTransform")
(FixedImageDimension 3)
(TransformParameters {})
(InitialTransformParametersFileName "C:\\runs\\TransformParameters.0.txt")
(HowToCombineTransforms "Compose")
(GridSize 7 7 7)
(GridIndex 0 0 0)
(GridSpacing 40 40 40)
(GridOrigin -120 -120 -120)
(GridDirection 1 0 0 0 1 0 0 0 1)
"""
LINEAR = ["TransformParameters.0.txt", "pose.tfm", "pose.mat", "pose.dcm"]
DEFORMABLE = ["TransformParameters.1.txt", "whole.h5", "field.nii.gz", "field.mha", "whole.dcm"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Two DICOM scans, one pose and one deformation in every format, and the points that each of the two pairs."""
    folder = tmp_path_factory.mktemp("foreign")
    spline = sitk.BSplineTransform(3)
    spline.SetFixedParameters([7] * 3 + [-120] * 3 + [40] * 3 + np.eye(3).ravel().tolist())
    spline.SetParameters(np.random.default_rng(0).normal(0, 2, 3 * 7**3).tolist())
    whole = sitk.CompositeTransform([spline, POSE])
    fixed = phantoms.scan(GRID, lambda points: itk_points(POSE, points))
    scans = (
        treatments.series(folder / "fixed", "fixed", fixed),
        treatments.series(folder / "moving", "moving", phantoms.scan(GRID)),
    )

    (folder / "TransformParameters.0.txt").write_text(ELASTIX_POSE)
    (folder / "TransformParameters.1.txt").write_text(ELASTIX_SPLINE.format(" ".join(map(str, spline.GetParameters()))))
    for name, transform in (("pose.tfm", POSE), ("pose.mat", POSE), ("whole.h5", whole)):
        sitk.WriteTransform(transform, folder / name)
    to_field = sitk.TransformToDisplacementFieldFilter()
    to_field.SetReferenceImage(fixed)
    for name in ("field.nii.gz", "field.mha"):
        sitk.WriteImage(to_field.Execute(whole), folder / name)
    dicom_rt.write_registration(POSE, folder / "pose.dcm", *scans)
    io.write_transform(folder / "whole.h5", folder / "whole.dcm", *scans)

    points = phantoms.inner(20)
    io.write_landmarks(points, folder / "fixed.csv")
    io.write_landmarks(itk_points(POSE, points), folder / "posed.csv")
    io.write_landmarks(itk_points(whole, points), folder / "deformed.csv")
    return folder


@pytest.mark.parametrize("name", LINEAR + DEFORMABLE)
def test_evaluate_finds_no_error_in_the_true_transform(files, name, monkeypatch, tmp_path):
    monkeypatch.chdir(files)
    partners, report = "posed.csv" if name in LINEAR else "deformed.csv", tmp_path / "report.json"
    words = ["evaluate", "fixed", "moving", "--transform", name, "--check-landmarks", "fixed.csv", partners]
    assert main([*words, "--report", str(report), "--quiet"]) == 0
    scores = json.loads(report.read_text())
    assert scores["before"]["landmark_error_mm"] > 5
    (result,) = scores["methods"]
    assert result["landmark_error_max_mm"] < 0.05 and result["folds"] == 0
    assert result["jacobian_min"] == pytest.approx(1 if name in LINEAR else 0.906, abs=0.02)


@pytest.mark.parametrize("name", LINEAR)
def test_a_linear_transform_is_taken_as_the_alignment(files, name, monkeypatch, tmp_path):
    monkeypatch.chdir(files)
    output = tmp_path / "T.h5"
    assert (
        main(["register", "fixed", "moving", "--alignment", name, "--alignment-only", "--transform", str(output)]) == 0
    )
    corners = GRID.corners()
    assert itk_points(sitk.ReadTransform(output), corners) == pytest.approx(itk_points(POSE, corners), abs=1e-4)


@pytest.mark.parametrize("name", DEFORMABLE)
def test_a_deformable_transform_is_refused_as_the_alignment(files, name, monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(files)
    assert main(["register", "fixed", "moving", "--alignment", name, "--transform", str(tmp_path / "T.h5")]) == 2
    assert "not linear" in capsys.readouterr().err


@pytest.mark.parametrize(
    "words",
    ["evaluate moving fixed --transform", "register moving fixed --alignment", "register moving fixed --previous"],
)
def test_a_dicom_registration_of_the_other_direction_is_refused(files, words, monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(files)
    assert main([*words.split(), "pose.dcm", "--report", str(tmp_path / "report.json")]) == 2
    assert "other way round" in capsys.readouterr().err


def test_a_dicom_registration_needs_its_two_series(tmp_path):
    with pytest.raises(InputError, match="folders of its fixed and moving series"):
        io.write_transform(POSE, tmp_path / "REG.dcm")
