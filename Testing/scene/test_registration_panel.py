"""GPMM Registration, driven through its widgets."""

import shutil
import sys
from types import SimpleNamespace

import pytest
import slicer
from PySide6 import QtWidgets
from slicer_host import cases
from slicer_host.user import User

from gpmm.scene import views


@pytest.fixture
def user(app):
    return User("GPMMRegistration")


@pytest.fixture
def arms(user):
    return user.widget.logic.loadDemo(voxel=4)


def layers(app, view):
    own = app.logics.slice(view).GetSliceCompositeNode()
    keys = own.GetBackgroundVolumeID(), own.GetForegroundVolumeID()
    return [key and slicer.mrmlScene.GetNodeByID(key).GetName() for key in keys]


def test_a_first_time_user_gets_the_overlay_from_one_button(app, user):
    assert not user["registerButton"].isEnabled()
    app.samples["GPMM Forearms"]()
    user.choose(detail=16)
    assert user.press("registerButton").startswith("Registered in")
    assert layers(app, "Red") == ["Fixed forearm", "Moving forearm registered"]
    user.choose(shown="Moving volume, before registration", blend=0.8)
    assert layers(app, "Green") == ["Fixed forearm", "Moving forearm"]
    assert app.logics.slice("Red").GetSliceCompositeNode().GetForegroundOpacity() == 0.8
    assert user.wait().startswith("Registered in")
    user.choose(shown="Jacobian map")
    assert "no such result" in user.wait()


def test_every_option_reaches_the_call(app, user, arms, tmp_path):
    fixed, moving = arms
    user.choose(fixedLandmarks=fixed.landmarks, movingLandmarks=moving.landmarks, landmarkSd=2, preset="Long bone")
    user.choose(fixedCheckSegments=fixed.segmentation, movingCheckSegments=moving.segmentation, alignment="Rigid")
    user.choose(fixedCheckSegmentsSegment="ulna", movingCheckSegmentsSegment="ulna", detail=12)
    user.choose(jacobian=True, uncertainty=True, suggested=True, report=True)
    user.choose(carry=[moving.segmentation], carryBack=[fixed.landmarks])
    options = user.panel.options()
    assert [options[name] for name in ("model", "alignment", "landmark_sd")] == ["long-bone", "rigid", 2]
    assert "Mean Dice on 1 segment not used in the fit" in user.press("registerButton")
    for name in ("Moving bones on Fixed forearm", "Fixed landmarks on Moving forearm"):
        assert slicer.mrmlScene.GetFirstNodeByName(name)
    table = slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLTableViewNode").GetTableNode()
    assert table.GetName() == "Moving forearm quality"
    user.choose(shown="Uncertainty map")
    assert layers(app, "Red")[1] == "Moving forearm uncertainty"
    app.paths.append(tmp_path / "Jörg")
    user.press("reportButton")
    assert app.opened.pop() == str(tmp_path / "Jörg.html")
    assert "<img" in (tmp_path / "Jörg.html").read_text("utf-8")


@pytest.mark.parametrize("similarity", ["Intensity difference", "Different modalities", "Structures only"])
def test_each_similarity_registers(user, arms, similarity):
    user.choose(
        similarity=similarity, detail=16, fixedSegments=arms[0].segmentation, movingSegments=arms[1].segmentation
    )
    assert user.press("registerButton").startswith("Registered in")


def test_choices_survive_a_bundle_and_go_with_the_scene(user, arms, tmp_path):
    user.choose(fixedMask=arms[0].segmentation, fixedMaskSegment="radius", carry=[arms[1].landmarks], mirror=True)
    cases.reopen(slicer.mrmlScene, tmp_path)
    assert user["movingVolume"].currentNode().GetName() == "Moving forearm"
    assert [node.GetName() for node in user["carry"].checkedNodes()] == ["Moving landmarks"]
    assert user["fixedMaskSegment"].currentText() == "radius" and user["mirror"].isChecked()
    slicer.mrmlScene.Clear()
    assert not user["mirror"].isChecked() and not user["registerButton"].isEnabled()


def test_a_deleted_input_is_not_replaced_by_its_neighbour(app, user, arms):
    user.choose(fixedMask=arms[0].segmentation, movingMask=arms[1].segmentation, movingMaskSegment="ulna")
    slicer.mrmlScene.RemoveNode(arms[0].segmentation)
    assert user["fixedMask"].currentNode() is None and user.panel.options()["fixed_mask"] is None
    ulna, radius = arms[1].segmentation.GetSegmentation().GetSegmentIDs()
    arms[1].segmentation.RemoveSegment(ulna)
    assert user["movingMaskSegment"].currentText() == "(deleted segment)"
    assert "has no segment" in user.press("registerButton") and app.dialogs.pop()
    user.choose(movingMaskSegment="Visible segments")
    assert user.panel.options()["moving_mask"].names == [radius]


@pytest.mark.parametrize("ending", ["cancel", "delete", "close", "crash"])
def test_a_stopped_job_leaves_the_scene_whole(app, user, arms, ending):
    user.click("registerButton")
    process = user.panel.job.worker.process
    assert not user["registerButton"].isEnabled() and not user["compareButton"].isEnabled()
    actions = {
        "cancel": (lambda: user.click("cancelButton"), "Cancelled"),
        "delete": (lambda: slicer.mrmlScene.RemoveNode(arms[1].volume), "Moving forearm was removed"),
        "close": (slicer.mrmlScene.Clear, ""),
        "crash": (process.kill, "worker process stopped"),
    }
    actions[ending][0]()
    assert actions[ending][1] in user.wait()
    assert process.poll() is not None
    assert not slicer.mrmlScene.GetFirstNodeByName("Moving forearm transform")
    assert user["registerButton"].isEnabled() == (ending in ("cancel", "crash"))
    assert ending != "crash" or app.dialogs.pop()


def test_dragging_a_point_moves_the_live_warp(app, user, arms):
    user.choose(live=True, landmarkSd=0.1)
    assert "Place a point" in user["liveNote"].text()
    assert layers(app, "Red") == ["Fixed forearm", "Moving forearm warped by landmarks"]
    assert layers(app, "Red+") == ["Moving forearm", None]
    lists = []
    for arm, side in zip(arms, ("Fixed", "Moving")):
        user.press(f"place{side}Button")
        lists.append(slicer.mrmlScene.GetNodeByID(app.applicationLogic().GetSelectionNode().GetActivePlaceNodeID()))
        for point in cases.points_of(arm.landmarks)[::3]:
            lists[-1].AddControlPoint(point)
            app.processEvents()
    lists[1].SetNthControlPointPosition(1, cases.points_of(lists[1])[1] + 4)
    app.processEvents()
    transform = slicer.mrmlScene.GetFirstNodeByName("Moving forearm landmark warp")
    assert cases.error_under(transform, *lists) < 0.2
    assert "Pairs: 4" in user["liveNote"].text()
    user.choose(live=False)
    assert transform.GetScene() is None


def test_a_sequence_is_registered(app, user, arms):
    sequence = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSequenceNode", "4DCT")
    for value, arm in zip("01", arms):
        sequence.SetDataNodeAtValue(arm.volume, value)
    user.choose(sequence=sequence, phase=1, alignment="Affine", alignOnly=True)
    assert "all phases" in user.press("sequenceButton")
    assert layers(app, "Red")[0].startswith("4DCT registered")


@pytest.mark.skipif(not shutil.which("elastix"), reason="needs elastix")
def test_elastix_is_offered_found_and_compared(app, user, arms, monkeypatch, tmp_path):
    program = shutil.which("elastix")
    monkeypatch.setenv("PATH", str(tmp_path))
    user.press("compareButton")
    user.press("installButton")
    assert app.installed == ["SlicerElastix"]
    app.paths.append(program)
    assert "ready" in user.press("browseButton")

    cases.hurry_elastix(monkeypatch, tmp_path, 30)
    user.choose(fixedCheckLandmarks=arms[0].landmarks, movingCheckLandmarks=arms[1].landmarks, detail=12)
    assert "with Elastix" in user.press("compareButton")
    assert layers(app, "GPMMCoronal") == ["Fixed forearm", "Moving forearm registered"]
    assert layers(app, "ElastixCoronal") == ["Fixed forearm", "Moving forearm registered by Elastix"]
    ours, theirs = (app.logics.slice(f"{method}Axial") for method in ("GPMM", "Elastix"))
    ours.StartSliceOffsetInteraction()
    ours.SetSliceOffset(ours.GetSliceOffset() + 20)
    ours.EndSliceOffsetInteraction()
    assert theirs.GetSliceOffset() == ours.GetSliceOffset()
    chart = slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLPlotViewNode").GetPlotChartNode()
    assert [chart.GetNthPlotSeriesNode(k).GetName() for k in range(3)] == ["Before", "GPMM", "Elastix"]
    transform = slicer.mrmlScene.GetFirstNodeByName("Moving forearm transform by Elastix")
    scored = slicer.util.arrayFromTableColumn(chart.GetPlotSeriesNode().GetTableNode(), "Elastix").mean()
    assert cases.error_under(transform, *(arm.landmarks for arm in arms)) == pytest.approx(scored, rel=0.2)
    assert user["comparisonReportButton"].isEnabled()
    user.choose(shown="Registered volume")
    assert app.logics.layout.GetLayoutNode().GetViewArrangement() == views.FOUR_UP


def test_slicerelastix_is_asked_for_its_program(app, user, arms, monkeypatch, tmp_path):
    import qt

    _, record = cases.slow_elastix(tmp_path)
    logic = SimpleNamespace(getElastixBinDir=lambda: str(tmp_path))
    qt.QSettings().setValue("GPMM/ElastixExecutable", str(tmp_path / "gone"))
    monkeypatch.setattr(slicer.modules, "elastix", None, raising=False)
    monkeypatch.setitem(sys.modules, "Elastix", SimpleNamespace(ElastixLogic=lambda: logic))
    user.choose(detail=16)
    user.click("compareButton")
    app.wait(lambda: record.exists() or user.panel.job is None)
    assert user.panel.job, user.wait()
    user.click("cancelButton")
    assert cases.ends(int(record.read_text()))


@pytest.mark.parametrize("name", ["GPMMRegistration", "GPMMModelBuilder"])
def test_conventions_and_the_self_test(app, name):
    user, module = User(name), app.modules[name]
    assert "not a medical device" in module.helpText
    assert all(section.widget.collapsed or section.order == 10 for section in user.panel.sections[1:])
    for section in user.panel.sections:
        for own, widget in vars(section.ui).items():
            if own[0].islower() and not own.startswith("qt_") and isinstance(widget.qt, QtWidgets.QWidget):
                assert widget.toolTip or widget.className() == "QLabel", own
    module.code[f"{name}Test"]().runTest()


def test_the_host_refuses_what_slicer_would_ignore_or_lack(user):
    ui = user.panel.sections[0].ui
    with pytest.raises(AttributeError):
        ui.registerButton.enabeld = True
    with pytest.raises(AttributeError):
        ui.fixedVolume.setNoneEnabled(True)
    with pytest.raises(TypeError):
        ui.registerButton.text()
    with pytest.raises(ValueError, match="no signal"):
        ui.registerButton.connect("klicked()", print)
