"""What people do by accident."""

import sys
import tempfile

import pytest
import slicer
from PySide6 import QtCore, QtWidgets
from slicer_host import cases
from slicer_host.user import User

from gpmm import scene
from gpmm.scene.worker.process import cool_down

NAME = "<b>x</b> Jörg 骨 {0}"


@pytest.fixture
def user(app):
    return User("GPMMRegistration")


@pytest.fixture
def arms(user):
    arms = user.widget.logic.loadDemo(voxel=5)
    user.choose(alignOnly=True)
    return arms


def test_two_dicom_series_are_listed_for_the_user_to_pick(user):
    """Slicer's DICOM module loads each series as a volume, with its identifiers as attributes."""
    series = [arm.volume for arm in scene.load_demo(slicer.mrmlScene, 5)]
    for node in series:
        node.SetAttribute("DICOM.instanceUIDs", "1.2.3")
    assert user["fixedVolume"].nodes == series and user["fixedVolume"].currentNode() is None
    user.choose(fixedVolume=series[0], movingVolume=series[1], alignOnly=True)
    user.press("registerButton")
    assert slicer.util.getNode("Moving forearm registered").GetAttribute("DICOM.instanceUIDs") is None


def test_the_same_volume_twice_is_refused(app, user, arms):
    user.choose(movingVolume=arms[0].volume)
    assert "are the same" in user.press("registerButton") and app.dialogs.pop()


def test_a_second_press_starts_nothing_and_an_edit_during_the_run_is_named(user, arms):
    user.choose(fixedLandmarks=arms[0].landmarks, movingLandmarks=arms[1].landmarks, fixedMask=arms[0].segmentation)
    user.click("registerButton")
    job = user.panel.job
    user["registerButton"].click()
    assert user.panel.job is job
    arms[1].landmarks.SetNthControlPointPosition(0, 1, 2, 3)
    cases.put_under(cases.linear(slicer.mrmlScene), arms[0].volume)
    arms[1].volume.SetName("renamed")
    arms[1].volume.GetDisplayNode().SetWindow(10)
    user.choose(movingVolume=None)
    assert "Changed while the job ran: Fixed forearm, Moving landmarks." in user.wait()


def test_points_are_not_placed_on_the_registered_overlay(app, user, arms):
    parent = cases.linear(slicer.mrmlScene)
    cases.put_under(parent, arms[1].volume)
    assert "bottom row" in user.press("placeMovingButton")
    shown = [app.logics.slice(view).GetSliceCompositeNode() for view in ("Red", "Red+")]
    assert [own.GetBackgroundVolumeID() for own in shown] == [arm.volume.GetID() for arm in arms]
    assert not any(own.GetForegroundVolumeID() for own in shown)
    assert user["movingLandmarks"].currentNode().GetParentTransformNode() is parent


def test_names_stay_text(app, user, arms, tmp_path):
    arms[1].segmentation.SetName(NAME)
    user.choose(carry=[arms[1].segmentation], report=True)
    assert f"Carried: {NAME} on Fixed forearm" in user.press("registerButton")
    (taken := tmp_path / "<b>骨.html").write_text("old")
    app.paths.append(taken.with_suffix(""))
    user.press("reportButton")
    assert "<b>" in app.dialogs.pop() and app.opened.pop()
    arms[1].segmentation.GetSegmentation().RemoveAllSegments()
    assert NAME in user.press("registerButton") and NAME in app.dialogs.pop()
    labels = [own for own in user.window.findChildren(QtWidgets.QLabel) if NAME in own.text()]
    labels.append(User("GPMMModelBuilder")["analyzeSlider1Label"])
    assert {own.textFormat() for own in labels} == {QtCore.Qt.PlainText}


def test_a_temporary_folder_that_cannot_be_written_is_named(app, user, arms, monkeypatch, tmp_path):
    cool_down()
    with monkeypatch.context() as patch:
        patch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
        user.widget.enter()
        assert f"Free space in {tmp_path / 'gone'}" in user.press("registerButton") and app.dialogs.pop()
    assert user.press("registerButton").startswith("Registered")


@pytest.mark.skipif(sys.platform != "linux", reason="limits another process's files")
def test_a_disk_that_fills_before_the_answer_is_named(app, user, arms, temporary):
    import resource

    user.click("registerButton")
    resource.prlimit(user.panel.job.worker.process.pid, resource.RLIMIT_FSIZE, (8000, 8000))
    assert f"Free space in {temporary}," in user.wait() and app.dialogs.pop()
    assert not slicer.mrmlScene.GetFirstNodeByName("Moving forearm transform")
