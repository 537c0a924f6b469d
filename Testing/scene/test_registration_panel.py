"""GPMM Registration, driven through its widgets."""

import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import slicer
from slicer_host import cases
from slicer_host.rendering import Legends
from slicer_host.user import User

from gpmm import GPMMWarning, io
from gpmm.geometry.landmarks import pair
from gpmm.registration.settings import CHOICES
from gpmm.scene import read_node
from gpmm.scene.nodes.convert import write_node
from gpmm.scene.views import layouts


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


def centre(app, view):
    return [app.logics.slice(view).GetSliceNode().GetSliceToRAS().GetElement(axis, 3) for axis in range(3)]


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

    legends = Legends(app.logics, "Red")
    user.choose(shown="Jacobian map")
    user.wait()
    assert layers(app, "Red")[1] == "Moving forearm Jacobian" and legends.titles() == ["Jacobian"]
    user.choose(shown="Registered volume")
    assert not legends.titles()
    legends.close()

    tree = slicer.mrmlScene.GetSubjectHierarchyNode()
    outputs = [slicer.util.getNode(f"Moving forearm {role}") for role in ("transform", "registered", "Jacobian")]
    (folder,) = {tree.GetItemParent(tree.GetItemByDataNode(node)) for node in outputs}
    assert tree.GetItemName(folder) == "Moving forearm to Fixed forearm"
    user.choose(movingVolume=None)
    assert user.wait() == ""


@pytest.mark.usefixtures("without_worker")
def test_each_style_shows_where_two_volumes_differ_and_leaves_no_trace(app, user, arms, tmp_path):
    fixed, moving = (arm.volume for arm in arms)
    write_node(moving, read_node(fixed))
    slicer.util.arrayFromVolume(moving)[40:] = -1000
    user.choose(shown="Moving volume, before registration")
    alone = {}
    for volume, opacity in ((fixed, 0), (moving, 1)):
        user.choose(blend=opacity)
        alone[volume] = app.logics.pixels("Green")[..., 0].astype(int)
    count = slicer.mrmlScene.GetNumberOfNodesByClass("vtkMRMLVolumeNode")

    moving.GetDisplayNode().SetWindowLevel(4000, 0)
    user.choose(blend=0.25, style="Colour overlay")
    expected = np.stack([alone[fixed], alone[moving], alone[fixed]], -1)
    assert np.abs(app.logics.pixels("Green") - expected).max() <= 3
    assert user["fixedVolume"].nodes == [fixed, moving]

    user.choose(style="Checkerboard")
    board, differ = app.logics.pixels("Green")[..., 0], alone[fixed] - alone[moving] > 40
    shares = [np.mean(board[differ] == alone[volume][differ]) for volume in (fixed, moving)]
    assert shares == pytest.approx([0.5, 0.5], abs=0.15)

    user.choose(style="Flicker")
    opacity = app.logics.slice("Red").GetSliceCompositeNode().GetForegroundOpacity
    app.wait(lambda: opacity() in (0, 1))
    first = opacity()
    app.wait(lambda: opacity() == 1 - first)
    user.widget.exit()
    assert opacity() == 0.25 and user["style"].currentText() == "Blend"
    assert moving.GetDisplayNode().GetWindow() == 4000
    moving.GetDisplayNode().SetWindowLevelMinMax(-500, 1100)

    user.choose(style="Colour overlay")
    cases.reopen(slicer.mrmlScene, tmp_path)
    assert layers(app, "Red") == ["Fixed forearm", "Moving forearm"] and user["style"].currentText() == "Blend"
    assert slicer.mrmlScene.GetNumberOfNodesByClass("vtkMRMLVolumeNode") == count
    assert not np.ptp(app.logics.pixels("Green"), axis=2).any()


@pytest.mark.usefixtures("without_worker")
def test_two_clicks_correct_the_least_certain_place_and_undo_takes_them_back(app, user, arms):
    user.choose(detail=20, landmarkSd=0.05)
    user.press("registerButton")
    user.panel.sections[1].show_map(arms[0].volume, arms[1].volume)  # As a carried dose is shown.
    assert "place 1 of" in user.press("uncertainButton") and layers(app, "Red")[1] == "Moving forearm registered"
    place = cases.points_of(slicer.util.getNode("Moving forearm suggested landmarks"))[0]
    assert centre(app, "Yellow") == pytest.approx(place)
    transform = slicer.util.getNode("Moving forearm transform")

    def landing():
        return np.array(transform.GetTransformFromParent().TransformPoint(place))

    before = landing()
    user.press("correctButton")
    user.click_in("Red", place)
    assert centre(app, "Red+") == pytest.approx(before) and "where it truly is" in user.wait()
    user.right_click()
    assert not user["fixedLandmarks"].currentNode().GetNumberOfControlPoints() and user.wait().startswith("Updated")

    user.press("correctButton")
    user.click_in("Red", place)
    assert not app.logics.shows("Red", user["movingLandmarks"].currentNode())
    user.click_in("Red+", before + 3)
    assert "Used: Fixed points, Moving points" in user.wait()
    miss = np.linalg.norm(landing() - (before + 3))
    assert miss < 1 and f"met to within {miss:.1f} mm" in user.status()
    assert layers(app, "Red")[1] == "Moving forearm registered" and centre(app, "Red") == pytest.approx(place)
    corrected = landing()
    user.choose(shown="Jacobian map")
    assert user.wait().startswith("Updated") and landing() == pytest.approx(corrected, abs=1e-6)

    points = user["movingLandmarks"].currentNode()
    points.SetNthControlPointPosition(0, before - 3)
    points.InvokeEvent(points.PointEndInteractionEvent)
    assert user.wait().startswith("Corrected") and np.linalg.norm(landing() - (before - 3)) < 1
    user.press("undoButton")
    assert landing() == pytest.approx(before, abs=1e-6) and not user["undoButton"].isEnabled()

    user.press("correctButton")
    user.click_in("Red", place)
    user.click_in("Red+", before + 3)
    points.RemoveNthControlPoint(0)  # While the job runs.
    assert user.wait().startswith("Updated") and landing() == pytest.approx(before, abs=1e-6)
    assert not user["fixedLandmarks"].currentNode().GetNumberOfControlPoints()


def test_a_correction_joins_lists_that_pair_by_label(user, arms):
    from GPMMRegistrationLib.correct import _next_labels

    lists = [arm.landmarks for arm in arms]
    lists[0].RemoveNthControlPoint(0)
    for markups, label in zip(lists, _next_labels(*lists)):
        markups.AddControlPoint([1, 2, 3], label)
    with pytest.warns(GPMMWarning, match="olecranon"):
        assert len(pair(*map(read_node, lists)).labels) == 10


@pytest.mark.usefixtures("without_worker")
def test_the_panel_says_what_was_chosen_and_offers_every_choice(user, arms):
    offered = next(section for section in user.panel.sections if section.tab == "settings").choices()
    assert all(tuple(offered[name.replace("_u", "U")]) == words for name, words in CHOICES.items())
    user.choose(detail=20, bones="Free to deform")
    user.press("registerButton")
    note = user["choicesNote"].text()
    assert "Scans show: Different people" in note and "Fixed values: Hounsfield units" in note
    assert "Bones" not in note and "detail" not in note
    user.choose(subjects="One person", movingUnits="Other, as for MR")
    settings = user.panel.options()["settings"]
    assert (settings.subjects, settings.moving_units, settings.bones) == ("same", "other", "free")


@pytest.mark.usefixtures("without_worker")
def test_a_failure_is_advised_on_by_its_code(app, user, arms):
    arms[1].volume.SetOrigin(0, 0, 0)
    user.choose(alignment="None (aligned already)")
    assert "set Alignment to Automatic" in user.press("registerButton") and app.dialogs.pop()


def test_a_volume_is_segmented_from_a_folder_of_atlases(app, user, arms, tmp_path):
    io.write_image(read_node(arms[1].volume), tmp_path / "a.nrrd")
    io.write_segmentation(read_node(arms[1].segmentation), tmp_path / "a.seg.nrrd")
    user.choose(segmentedVolume=arms[0].volume)
    app.paths.append(tmp_path)
    assert user.press("segmentButton").startswith("Made: Fixed forearm segments.")
    nodes = slicer.util.getNode("Fixed forearm segments"), arms[0].segmentation
    made, truth = (cases.mask_of(node, "radius", arms[0].volume) for node in nodes)
    assert 2 * (made & truth).sum() / (made.sum() + truth.sum()) > 0.7
    assert slicer.util.getNode("Fixed forearm confidence").GetNumberOfRows() == 2
    segment_editors_source = nodes[0].GetNodeReference(nodes[0].GetReferenceImageGeometryReferenceRole())
    assert segment_editors_source is arms[0].volume


@pytest.mark.usefixtures("without_worker")
def test_no_structure_is_drawn_over_a_scan_on_which_it_does_not_lie(app, user, arms):
    def drawn(node):
        return [view for view in ("Red", "Red+") if app.logics.shows(view, node)]

    fixed, moving = arms
    fixed.segmentation.SetDisplayVisibility(True)
    user.choose(alignOnly=True, carry=[moving.segmentation], carryBack=[fixed.segmentation])
    user.press("registerButton")
    on_fixed, on_moving = map(slicer.util.getNode, ("Moving bones on Fixed forearm", "Fixed bones on Moving forearm"))
    assert on_fixed.GetDisplayVisibility() and not on_moving.GetDisplayVisibility()
    user.choose(shown="Both scans, in two rows")
    assert list(map(drawn, (fixed.segmentation, on_fixed, on_moving))) == [["Red"], ["Red"], ["Red+"]]
    on_moving.SetDisplayVisibility(False)  # What the user hides stays hidden.
    layouts.show_main(slicer.mrmlScene, moving.volume)
    assert not drawn(on_fixed) and not drawn(on_moving)
    user.choose(shown="Registered volume")
    assert "Red" in drawn(on_fixed)
    user.panel.form["carry"] = []
    user.press("registerButton")
    assert on_fixed.GetName().endswith("(outdated)") and not drawn(on_fixed)


@pytest.mark.usefixtures("without_worker")
def test_chosen_outputs_take_the_result_but_an_input_does_not(app, user, arms):
    transform, volume = (
        slicer.mrmlScene.AddNewNodeByClass(f"vtkMRML{kind}Node") for kind in ("Transform", "ScalarVolume")
    )
    user.choose(alignOnly=True, outputTransform=transform, outputVolume=arms[0].volume)
    assert "is an input" in user.press("registerButton") and app.dialogs.pop()
    user.choose(outputVolume=volume)
    assert user.wait() == ""
    user.press("registerButton")
    assert cases.error_under(transform, *(arm.landmarks for arm in arms)) < 6
    assert layers(app, "Red")[1] == volume.GetName() and not slicer.util.getNodes("Moving forearm *")


@pytest.mark.usefixtures("without_worker")
def test_a_scene_of_the_released_version_opens_whole(app, user, tmp_path):
    """The figures are those that commit 374671d gave when it wrote the bundle."""
    slicer.mrmlScene.GetCacheManager().SetRemoteCacheDirectory(str(tmp_path))
    assert slicer.mrmlScene.ReadFromMRB(str(Path(__file__).with_name("released.mrb")))
    builder, find = User("GPMMModelBuilder"), slicer.util.getNode
    assert builder["termList"].item(1).text() == "B-spline level 40 mm, moves 1.25 mm, in ulna"
    assert builder["model"].currentNode() is user["model"].currentNode() is find("Fixed forearm model")
    chosen = [user[name].currentText() for name in ("similarity", "alignment", "fixedCheckSegmentsSegment")]
    assert chosen == ["Intensity difference", "Rigid", "radius"]
    assert (user["detail"].value(), user["landmarkSd"].value(), builder["tolerance"].value()) == (21, 2, 5)
    assert user["carry"].checkedNodes() == [find("Moving bones")]
    lists, transform = [find(f"{side} landmarks") for side in ("Fixed", "Moving")], find("Moving forearm transform")
    variances = read_node(find("Fixed forearm model")).variance(read_node(lists[0]).points[:3])
    assert variances == pytest.approx([53.0316, 54.33355, 54.7648], rel=1e-5)
    assert cases.error_under(transform, *lists) == pytest.approx(2.477, abs=1e-3)
    assert "Used: Fixed forearm model" in user.press("registerButton")
    assert user.panel.sections[1].latest("transform") is transform and cases.error_under(transform, *lists) < 4


@pytest.mark.usefixtures("without_worker")
def test_every_option_reaches_the_call(app, user, arms, tmp_path):
    fixed, moving = arms
    user.choose(fixedLandmarks=fixed.landmarks, movingLandmarks=moving.landmarks, landmarkSd=2, preset="Long bone")
    user.choose(fixedCheckSegments=fixed.segmentation, movingCheckSegments=moving.segmentation, alignment="Rigid")
    user.choose(fixedCheckSegmentsSegment="ulna", movingCheckSegmentsSegment="ulna", detail=12)
    user.choose(jacobian=True, uncertainty=True, suggested=True, report=True)
    user.choose(carry=[moving.segmentation], carryBack=[fixed.landmarks])
    options = user.panel.options()
    assert [options["model"], options["settings"].alignment, options["landmark_sd"]] == ["long-bone", "rigid", 2]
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
@pytest.mark.usefixtures("without_worker")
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


@pytest.mark.usefixtures("without_worker")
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
    user.choose(landmarkSd=0.1, live=True)
    user.click("cancelButton")
    assert "Cancelled" in user.wait() and not user["live"].isChecked()
    user.choose(live=True)
    user.wait()
    assert "Place a point" in user["liveNote"].text()
    assert layers(app, "Red") == ["Fixed forearm", "Moving forearm warped by landmarks"]
    assert layers(app, "Red+") == ["Moving forearm", None]
    assert all(app.logics.pixels(view).max() > 100 for view in ("Red", "Red+", "Green+"))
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
    assert "Pairs: 4" in user["liveNote"].text() and "Click in" in user.wait()
    user.right_click()
    assert user.wait() == ""
    user.choose(fixedLandmarks=arms[0].landmarks, movingLandmarks=arms[1].landmarks)
    assert [app.logics.shows(view, arm.landmarks) for arm in arms for view in ("Red", "Red+")] == [1, 0, 0, 1]
    user.choose(live=False)
    assert transform.GetScene() is None
    user.choose(shown="Moving volume, before registration")
    assert app.logics.shows("Red", arms[1].landmarks)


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
    user.choose(carry=[arms[1].segmentation])
    arms[1].segmentation.SetDisplayVisibility(True)
    assert "with Elastix" in user.press("compareButton") and not arms[1].segmentation.GetDisplayVisibility()
    assert all(app.logics.pixels(f"{method}Axial").max() > 100 for method in ("GPMM", "Elastix"))
    copies = map(slicer.util.getNode, ("Moving bones on Fixed forearm", "Moving bones by Elastix"))
    assert [app.logics.shows(view, copy) for copy in copies for view in ("GPMMAxial", "ElastixAxial")] == [1, 0, 0, 1]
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
    assert app.logics.layout.GetLayoutNode().GetViewArrangement() == layouts.FOUR_UP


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
