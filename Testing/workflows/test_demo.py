import json

import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

from gpmm import io
from gpmm.cli.main import main
from gpmm.geometry.procrustes import apply_pose, fit_pose
from gpmm.workflows.forearms import forearm, forearms


@pytest.mark.parametrize("seed", [0, 5])
def test_forearms_hold_ct_tissues_and_landmarks_on_their_bones(seed):
    arm = forearm(1.5, seed)
    values, labels = (sitk.GetArrayFromImage(image) for image in (arm.image, arm.segmentation.labels()))
    assert np.median(values[:, 0]) == pytest.approx(-1000, abs=5)
    assert np.percentile(values[labels > 0], 2) < 100 < 1000 < np.percentile(values[labels > 0], 95)
    bones = arm.segmentation.grid.to_world(np.argwhere(labels))
    assert np.linalg.norm(bones - arm.landmarks.points[:, None], axis=2).min(1).max() < 2.5


def test_forearms_differ_by_more_than_an_affine_map_and_only_by_their_seed():
    fixed, moving = (arm.landmarks.points for arm in forearms(6))
    assert np.linalg.norm(apply_pose(fit_pose(fixed, moving, "affine"), fixed) - moving, axis=1).mean() > 2
    assert np.array_equal(forearm(9).landmarks.points, fixed)
    assert sitk.Hash(forearm(4).image) == sitk.Hash(forearm(4).image)


def test_the_demo_reports_what_its_files_show(tmp_path, capsys):
    folder = tmp_path / "new" / "demo"
    assert main(["demo", "--output", str(folder)]) == 0
    report = json.loads((folder / "report.json").read_text())
    fixed, moving = (io.read_landmarks(folder / f"forearm_{side}.mrk.json").points for side in ("fixed", "moving"))
    transform = sitk.ReadTransform(folder / "forearm_transform.h5")
    error = np.linalg.norm([transform.TransformPoint(point) for point in fixed] - moving, axis=1).mean()
    assert report["landmark_error_before"] == pytest.approx(np.linalg.norm(fixed - moving, axis=1).mean())
    assert report["landmark_error_after"] == pytest.approx(error, abs=1e-3)
    assert error < 1.5
    assert min(report["dice_after"].values()) > 0.9
    assert f"{report['landmark_error_after']:.2f}" in capsys.readouterr().out
    with Image.open(folder / "before_after.png") as picture:
        assert np.std(picture) > 20
