import os
import re
import shutil
import subprocess
import sys
import tempfile

import numpy as np
import pytest
import SimpleITK as sitk
from deformations import oblique_grid, pose_about, texture

from gpmm import InputError
from gpmm.evaluation.elastix import PRESETS, Elastix, ElastixError, find_elastix, presets, read_elastix_transform
from gpmm.evaluation.elastix.parameters import as_text, parameters
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import pair
from gpmm.geometry.procrustes import apply_pose
from gpmm.io.transforms.elastix import read_parameters
from gpmm.transforms import map_points, to_itk, warp_image

needs_elastix = pytest.mark.skipif(not shutil.which("elastix"), reason="elastix is not on PATH")
needs_shell = pytest.mark.skipif(sys.platform == "win32", reason="the stand-in is a shell script")
PLANE, VOLUME = oblique_grid((60, 70)), oblique_grid((20, 26, 24), 2, mirrored=True)


@pytest.fixture(autouse=True)
def leaves_nothing_behind(tmp_path, monkeypatch):
    folder = tmp_path / "Jörg 骨 $(x) 'temp'"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield
    assert not list(folder.iterdir())


def stage_file(path, transform, **changes):
    quick = parameters(
        Transform=transform, NumberOfResolutions=1, MaximumNumberOfIterations=5, NumberOfSpatialSamples=200
    )
    path.write_text(as_text(presets.preset("default", 8, True, False)[0] | quick | parameters(**changes)), "utf-8")
    return path


def stand_in(folder, script):
    program = folder / "elastix"
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    return program


def shifted(grid, offset):
    fixed = texture(grid)
    return fixed, warp_image(fixed, sitk.TranslationTransform(len(offset), [-x for x in offset]), grid)


def by_transformix(file, points):
    folder = file.parent
    (folder / "p.txt").write_text(f"point\n{len(points)}\n" + "\n".join(" ".join(map(str, p)) for p in points.tolist()))
    subprocess.run(
        ["transformix", "-def", "p.txt", "-out", ".", "-tp", file.name], cwd=folder, check=True, capture_output=True
    )
    found = re.findall(r"OutputPoint = \[(.*?)\]", (folder / "outputpoints.txt").read_text())
    return np.array([row.split() for row in found], float)


@needs_elastix
@pytest.mark.parametrize("grid", [PLANE, VOLUME])
def test_transform_files_read_as_transformix_applies_them(grid, tmp_path):
    kinds = ["TranslationTransform", "EulerTransform", "AffineTransform", "BSplineTransform"]
    stages = [
        stage_file(tmp_path / f"{k}.txt", kind, AutomaticScalesEstimation=True, ComputeZYX=True)
        for k, kind in enumerate(kinds)
    ]
    stages.append(stage_file(tmp_path / "last.txt", "RecursiveBSplineTransform", BSplineTransformSplineOrder=2))
    folder = tmp_path / "first"
    folder.mkdir()
    for name, image in zip("fm", shifted(grid, [1.5, -1, 1][: grid.dimension])):
        sitk.WriteImage(image, folder / f"{name}.mha")
    options = [word for stage in stages for word in ("-p", stage)]
    subprocess.run(
        ["elastix", "-f", "f.mha", "-m", "m.mha", "-out", ".", *options], cwd=folder, check=True, capture_output=True
    )
    points = grid.to_world(np.random.default_rng(0).uniform(-0.2, 1.2, (100, grid.dimension)) * grid.shape)
    expected = by_transformix(folder / "TransformParameters.4.txt", points)
    transform = read_elastix_transform(folder.rename(tmp_path / "moved") / "TransformParameters.4.txt")
    assert np.abs(expected - points).max() > 1
    np.testing.assert_allclose(map_points(transform, points), expected, atol=1e-4)


@needs_elastix
@pytest.mark.parametrize("name", PRESETS)
def test_presets_recover_a_shift_with_masks_and_landmarks(name, monkeypatch):
    monkeypatch.setattr(presets, "REQUIRED", presets.REQUIRED | parameters(MaximumNumberOfIterations=60))
    fixed, moving = shifted(PLANE, [2, -1.5])
    mask = PLANE.image(np.pad(np.full((40, 50), 7, np.int16), 10))
    points = PLANE.pad(-15).corners()
    result = Elastix(name).register(
        fixed, moving, landmarks=pair(points, points + np.array([2, -1.5])), fixed_mask=mask, moving_mask=mask
    )
    inner = PLANE.pad(-15).points()
    assert np.linalg.norm(map_points(result.transform, inner) - inner - [2, -1.5], axis=1).mean() < 0.4
    assert result.parameters > 100 and result.seconds > 0 and re.fullmatch(r"[\d.]+", result.version)


@needs_elastix
@pytest.mark.parametrize("grid", [PLANE, VOLUME])
def test_it_starts_from_a_given_pose(grid, tmp_path):
    pose = pose_about(grid.centre)
    pose[:-1, -1] += 500
    fixed = texture(grid)
    moving = warp_image(fixed, to_itk(np.linalg.inv(pose)), Grid.around(apply_pose(pose, grid.corners()), 1.0))
    still = stage_file(tmp_path / "a (b) 骨.txt", "BSplineTransform", MaximumStepLength=1e-9)
    result = Elastix(still).register(fixed, moving, pose=pose)
    np.testing.assert_allclose(
        map_points(result.transform, grid.corners()), apply_pose(pose, grid.corners()), atol=1e-6
    )


@needs_elastix
def test_landmarks_pull_the_fit(tmp_path):
    fixed, points = texture(PLANE), PLANE.pad(-15).corners()
    stage = stage_file(tmp_path / "p.txt", "TranslationTransform", Metric0Weight=0, MaximumNumberOfIterations=200)
    result = Elastix(stage).register(fixed, fixed, landmarks=pair(points, points + 3))
    np.testing.assert_allclose(map_points(result.transform, points), points + 3, atol=0.5)


@needs_elastix
def test_transforms_that_itk_lacks_come_back_as_fields(tmp_path):
    stage = stage_file(
        tmp_path / "p.txt", "TranslationTransform", MaximumNumberOfIterations=100, HowToCombineTransforms="Add"
    )
    result = Elastix([stage, stage]).register(*shifted(PLANE, [1, -1]))
    assert isinstance(result.transform, sitk.DisplacementFieldTransform)
    np.testing.assert_allclose(map_points(result.transform, PLANE.centre) - PLANE.centre, [1, -1], atol=0.2)


@needs_elastix
def test_failures_are_plain(tmp_path):
    fixed, far = texture(PLANE), texture(PLANE)
    far.SetOrigin([900, 900])
    with pytest.raises(ElastixError, match="overlap too little"):
        Elastix(stage_file(tmp_path / "p.txt", "BSplineTransform")).register(fixed, far)
    with pytest.raises(ElastixError, match="Nonesuch") as caught:
        Elastix(stage_file(tmp_path / "p.txt", "Nonesuch")).register(fixed, fixed)
    assert "\n" not in str(caught.value)


@needs_shell
def test_cancelling_ends_the_program(tmp_path):
    record = tmp_path / "pid"
    program = stand_in(tmp_path, f"echo $$ > '{record}'; exec sleep 60")

    def cancel(fraction, stage):
        if record.exists() and record.read_text():
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Elastix(program=program).register(texture(PLANE), texture(PLANE), progress=cancel)
    with pytest.raises(ProcessLookupError):
        os.kill(int(record.read_text()), 0)


@needs_shell
@pytest.mark.parametrize(("script", "message"), [("exit 7", "status 7"), ("exit 0", "wrote no transform")])
def test_a_program_that_does_not_deliver_is_named(tmp_path, script, message):
    with pytest.raises(ElastixError, match=message):
        Elastix(program=stand_in(tmp_path, script)).register(texture(PLANE), texture(PLANE))


@needs_shell
def test_finding_the_program(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("SLICER_HOME", str(tmp_path))
    with pytest.raises(InputError, match="apt install elastix"):
        find_elastix()
    with pytest.raises(InputError, match="is not the elastix program"):
        find_elastix(tmp_path)
    plain = stand_in(tmp_path, "")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert find_elastix() == plain
    folder = tmp_path / "slicer.org/Extensions-34045/SlicerElastix/lib/Slicer-5.10"
    folder.mkdir(parents=True)
    assert stand_in(folder, "") == find_elastix()
    assert find_elastix(plain) == find_elastix(tmp_path) == plain


def test_parameter_files_as_people_write_them(tmp_path):
    file = tmp_path / "p.txt"
    file.write_bytes(
        b'\xef\xbb\xbf// M\xfcller\r\n\r\n (Transform\t"A (b) // c") // note (x)\r\n(Schedule 4 2.0  -1e-3 )\r\n'
    )
    assert as_text(read_parameters(file)) == '(Transform "A (b) // c")\n(Schedule 4 2.0 -1e-3)\n'
    file.write_text('(Transform "EulerTransform")\n(Broken 1\n')
    with pytest.raises(InputError, match="line 2"):
        read_parameters(file)
    file.write_text('(Transform "EulerTransform")\n')
    with pytest.raises(InputError, match="FixedImageDimension"):
        read_elastix_transform(file)


def test_the_grid_is_scaled_to_small_objects():
    assert presets.grid_spacing(Grid((150, 200, 200), np.zeros(3), 2 * np.eye(3))) == 16
    assert presets.grid_spacing(Grid((80, 160, 90), np.zeros(3), 0.141 * np.eye(3))) == 1.4
