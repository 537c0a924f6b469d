"""The checklist for the desktop application. From the root of a checkout:

Slicer --testing --python-script Testing/run_in_slicer.py --additional-module-paths GPMMRegistration GPMMModelBuilder

It drives both panels on generated scans. A step fails if its result is wrong, if a view is black, if the dock has
widened, or if Slicer's log has gained an error or a flood of warnings. GPMM_STEPS may name the steps to run, and
GPMM_PICTURES a folder for a picture of the window after each.
"""

# ruff: noqa: E402
import os
import sys
import tempfile
import traceback
from pathlib import Path
from types import ModuleType
from unittest import TestCase

import numpy as np
import SimpleITK as sitk
import slicer
from pydicom import dcmread
from pydicom.uid import generate_uid

sys.path.insert(0, str(Path(__file__).resolve().parent))
sys.path.append(str(Path(__file__).resolve().parents[1] / "benchmarks"))
sys.modules.setdefault("pytest", ModuleType("pytest"))  # Slicer lacks it, and these helpers do not call it.

import jointed
import phantoms
import treatments
from bones import bone
from slicer_host import cases
from slicer_host.desktop import User, answer_dialogs, settle

from gpmm import InputError, io, transforms
from gpmm.geometry.grid import Grid
from gpmm.scene import load_rt, read_node
from gpmm.scene.nodes.convert import add_node
from gpmm.scene.views import layouts

VOXEL, MOST_WARNINGS = 2, 10
SLICERS_OWN = "updateAllSegmentsFromMRML"
"""Slicer 5.12 logs this error whenever it closes a scene that holds two segmentations."""
find, paths = slicer.util.getNode, []


def error(arms, transform="Moving forearm transform"):
    return cases.error_under(find(transform), *(arm.landmarks for arm in arms))


def add(name, data):
    return add_node(slicer.mrmlScene, name, data)


def has_3d_view():
    return slicer.app.layoutManager().threeDWidget(0).visible


def self_tests(user, builder, arms, folder):
    for name in ("GPMMModelBuilder", "GPMMRegistration"):
        slicer.selfTests[name](msec=1)


def register_and_check(user, builder, arms, folder):
    user.choose(fixedCheckLandmarks=arms[0].landmarks, movingCheckLandmarks=arms[1].landmarks)
    user.choose(jacobian=True, uncertainty=True, suggested=True, carry=[arms[1].segmentation])
    assert "Mean error on 10 landmarks" in user.press("registerButton") and error(arms) < 2
    tree = slicer.mrmlScene.GetSubjectHierarchyNode()
    outputs = [find(f"Moving forearm {role}") for role in ("transform", "registered", "Jacobian", "quality")]
    (parent,) = {tree.GetItemParent(tree.GetItemByDataNode(node)) for node in outputs}
    assert tree.GetItemName(parent) == "Moving forearm to Fixed forearm"
    for shown in ("Jacobian map", "Uncertainty map", "Volume table", "Registered volume"):
        user.choose(shown=shown)
        yield shown
    for style in ("Flicker", "Checkerboard", "Colour overlay"):
        user.choose(style=style)
        yield style
    assert "place 1 of" in user.press("uncertainButton")
    paths.append(folder / "report.html")
    assert user.press("reportButton").startswith("Saved") and "<img" in (folder / "report.html").read_text("utf-8")


def moving_volume_under_a_transform(user, builder, arms, folder):
    cases.put_under(cases.linear(slicer.mrmlScene), arms[1].volume, arms[1].landmarks)
    user.press("registerButton")
    assert error(arms) < 2


def bent_elbow(user, builder, arms, folder):
    """Each bone gets its own motion, which must hold in the views and in the file that Slicer saves."""
    elbow = jointed.elbow(60, spacing=(VOXEL,) * 3)
    user.choose(fixedVolume=add("straight", elbow.fixed), movingVolume=add("bent", elbow.moving))
    user.press("registerButton")
    assert "Each bone moves by itself" in user["choicesNote"].text
    find("bent").SetAndObserveTransformNodeID(find("bent transform").GetID())
    user.choose(shown="Moving volume, before registration")
    assert slicer.util.saveNode(find("bent transform"), str(folder / "bend.h5"))
    saved = sitk.ReadTransform(folder / "bend.h5")
    for points, motion in zip(elbow.bone_points(), elbow.motions):
        misses = [saved.TransformPoint(point) - motion[:3] @ [*point, 1] for point in points[::50]]
        assert np.linalg.norm(misses, axis=1).mean() < VOXEL / 2


def correct(user, builder, arms, folder):
    user.press("registerButton")
    fixed, moving = (cases.points_of(arm.landmarks)[7] for arm in arms)
    user.press("correctButton")
    user.click_in("Red", fixed)
    assert "where it truly is" in user.wait()
    yield "first click"
    user.click_in("Red+", moving)
    assert "Used: Fixed points, Moving points" in user.wait()
    assert np.linalg.norm(cases.points_of(find("Moving points"))[0] - moving) < VOXEL
    yield "refit"
    user.choose(landmarkSd=0.1)  # The images contradict the dragged point.
    slicer.app.layoutManager().sliceWidget("Red+").mrmlSliceNode().JumpSliceByCentering(*moving)
    user.drag_in("Red+", moving, np.add(moving, [4, 0, 0]))
    assert user.wait().startswith("Corrected") and cases.points_of(find("Moving points"))[0, 0] > moving[0] + 2
    miss = cases.error_under(find("Moving forearm transform"), find("Fixed points"), find("Moving points"))
    assert miss < 1, user.status()
    yield "dragged"
    assert "Used" not in user.press("undoButton")


def live_warp(user, builder, arms, folder):
    user.choose(fixedLandmarks=arms[0].landmarks, movingLandmarks=arms[1].landmarks, landmarkSd=0.25, live=True)
    user.wait()
    arms[1].landmarks.SetNthControlPointPosition(3, cases.points_of(arms[1].landmarks)[3] + 3)
    settle(0.5)
    assert error(arms, "Moving forearm landmark warp") < 0.5 and arms[1].landmarks.GetDisplayVisibility()


def compare(user, builder, arms, folder):
    user.choose(carry=[arms[1].segmentation])
    user.press("compareButton")
    if user["elastixNote"].visible:
        print("Elastix is not installed, so only the offer to install it was seen.")
        return
    display = find("Moving bones by Elastix").GetDisplayNode()
    assert [display.GetVisibility(f"vtkMRMLSliceNode{row}Axial") for row in ("GPMM", "Elastix")] == [False, True]
    rows = [
        slicer.mrmlScene.GetSingletonNode(f"{row}Coronal", "vtkMRMLSliceCompositeNode") for row in ("GPMM", "Elastix")
    ]
    for style in ("Checkerboard", "Colour overlay", "Blend"):
        user.choose(style=style)
        yield style
        assert ["Elastix" in row.GetNodeReference("foregroundVolume").GetName() for row in rows] == [False, True]
    assert [row.GetForegroundOpacity() for row in rows] == [0.5, 0.5]


def cancel(user, builder, arms, folder):
    for stop in (lambda: user.click("cancelButton"), lambda: slicer.mrmlScene.RemoveNode(arms[1].volume)):
        user.click("registerButton")
        worker = user.panel.job.worker
        settle()
        stop()
        user.wait()
        assert worker.process.poll() is not None and not worker.folder.exists()
        assert not slicer.mrmlScene.GetFirstNodeByName("Moving forearm transform")


def sequence(user, builder, arms, folder):
    phases = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSequenceNode", "4DCT")
    for number in range(3):
        arms[0].volume.SetOrigin(np.add(arms[0].volume.GetOrigin(), [0, 0, 2 - 3 * (number == 2)]))
        phases.SetDataNodeAtValue(arms[0].volume, str(number))
    user.choose(sequence=phases)
    assert "all phases" in user.press("sequenceButton")
    yield "registered"
    user.choose(phase=0, tumour=arms[0].segmentation)
    assert "4DCT mid-position, 4DCT envelopes" in user.press("midPositionButton")


def segmenting(user, builder, arms, folder):
    def dice():
        nodes = find("Fixed forearm segments"), arms[0].segmentation
        result, truth = (cases.mask_of(node, "radius", arms[0].volume) for node in nodes)
        return 2 * (result & truth).sum() / (result.sum() + truth.sum())

    image, labels = read_node(arms[1].volume), read_node(arms[1].segmentation)
    grid = Grid.of(image)
    for number, scale in enumerate((1, 1.05, 0.95)):  # Three forearms of different widths.
        stretch = sitk.ScaleTransform(3, (scale, 1 / scale, 1))
        stretch.SetCenter(grid.centre.tolist())
        io.write_image(transforms.warp(image, stretch, grid), folder / f"{number}.nrrd")
        io.write_segmentation(transforms.warp(labels, stretch, grid), folder / f"{number}.seg.nrrd")
    paths.extend([folder, folder])
    user.choose(segmentedVolume=arms[0].volume)
    assert user.press("segmentButton").startswith("Made") and dice() > 0.8
    yield "atlases"
    assert builder.press("learnAtlasesButton").startswith("Learned")
    builder.press("exploreButton")
    builder.choose(amplitudeList=1)
    yield "amplitudes"
    user.choose(segmentModel=builder["model"].currentNode())
    assert user.press("segmentModelButton").startswith("Made") and dice() > 0.8
    yield "model"
    slicer.util.selectModule("SegmentEditor")
    editor = slicer.util.getModuleWidget("SegmentEditor").editor
    editor.setSegmentationNode(find("Fixed forearm segments"))
    assert editor.sourceVolumeNode() is arms[0].volume


def radiotherapy(user, builder, arms, folder):
    shift = np.array([4.0, -3, 2])
    treatments.series(folder / "day", "Treated", phantoms.scan(treatments.GRID, lambda points: points + shift))
    plan, day = add("plan", phantoms.scan(treatments.GRID)), add("day", io.read_image(folder / "day"))
    user.choose(fixedVolume=day, movingVolume=plan)
    user.press("registerButton")
    for file in (treatments.structures(folder / "RS.dcm", "Planned"), treatments.dose(folder / "RD.dcm", "Planned")):
        paths.append(file)
        user.press("loadRtButton")
    assert "Carried: RS on day, RS points on day, RD on day" in user.press("carryButton")
    yield "carried"
    paths.extend([folder / "day", folder / "RS_day.dcm"])
    assert user.press("exportButton").startswith("Saved")
    user.choose(planningScan=plan, planningStructures=find("RS"))
    user.press("addFractionButton")
    user.choose(fractionScan=day, fractionDose=find("RD on day"), fractionWeight=0.04)
    assert "Fractions summed: 1" in user.press("accumulateButton")
    assert abs(slicer.util.arrayFromVolume(find("plan summed dose")).max() - 0.08) < 0.005


def dicom_module(user, builder, arms, folder):
    """Scans from Slicer's own database: a 4DCT as four series, its ITV, and structures of another frame."""
    from DICOMLib import DICOMUtils

    (folder / "scans").mkdir()
    for percentage, drop in ((0, 0), (25, 4), (50, 8), (75, 4)):
        scan = phantoms.scan(treatments.GRID, lambda points, drop=drop: points + np.array([0, 0, drop]))
        tags = {"SeriesInstanceUID": generate_uid(), "SeriesDescription": f"{percentage}%", "SeriesNumber": 2}
        treatments.series(folder / "scans" / str(percentage), "Planned", scan, **tags)
    with DICOMUtils.TemporaryDICOMDatabase(str(folder / "database")) as database:
        DICOMUtils.importDicom(str(folder / "scans"), database)
        phases = [find(identifier) for identifier in DICOMUtils.loadPatientByUID(database.patients()[0])]
        user.choose(phases=phases, fixedPhase=find("2: 0%"))
        with TestCase().assertRaisesRegex(InputError, "frame of reference"):
            load_rt(treatments.structures(folder / "other.dcm", "Other"), phases[0])
        paths.extend([treatments.structures(folder / "RS.dcm", "Planned"), folder / "ITV.dcm"])
        user.press("loadTumourButton")
        assert user.press("midPositionButton").startswith("Made")
        yield "ITV"
        assert user.press("exportButton").startswith("Saved")
        assert dcmread(folder / "ITV.dcm").PatientID == "ID-Planned"


def design_a_prior(user, builder, arms, folder):
    builder.choose(reference=arms[0].volume)
    builder.press("fromPresetButton")
    builder.choose(termList=1, termSd=1.25, termRegion=arms[0].segmentation, termRegionSegment="ulna")
    assert builder["termList"].item(1).text().endswith("moves 1.25 mm, in ulna")
    paths.append(folder / "prior.toml")
    assert builder.press("savePriorButton").startswith("Saved")
    count = builder["termList"].count
    while builder["termList"].count:
        builder.press("removeTermButton")
    paths.append(folder / "prior.toml")
    builder.press("loadPriorButton")
    assert builder["termList"].count == count and "moves 1.25 mm, in" in builder["termList"].item(1).text()
    builder.press("buildButton")
    builder.press("errorButton")
    yield "error"
    builder.press("exploreButton")
    assert has_3d_view()
    builder.choose(mode1=1.25)
    yield "mode"
    builder.press("sampleButton")
    yield "sample"
    builder.choose(preset="Long bone")
    builder.press("previewButton")
    builder.press("sampleButton")


def shapes(user, builder, arms, folder):
    bones = [add(f"bone {k}", bone(k, 600)) for k in range(5)]
    builder.choose(analyzeNodes=bones)
    builder.press("analyzeButton")
    builder.choose(analyzeSlider1=1.25)
    assert builder["analyzeSlider1"].value == 1.25 and has_3d_view()
    yield "analysis"
    builder.choose(learnExamples=bones[1:])
    builder.press("learnButton")
    builder.press("exploreButton")
    assert has_3d_view()
    for node in slicer.util.getNodesByClass("vtkMRMLModelNode"):
        node.SetDisplayVisibility(False)
    region = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLMarkupsROINode")
    region.SetCenter(slicer.util.arrayFromModelPoints(bones[1])[0])
    region.SetSize(30, 30, 30)
    user.choose(targetSurface=bones[0], surfaceModel=builder["model"].currentNode(), pathologyRegion=region)
    assert "is matched" in user.press("fitSurfaceButton") and not find("bone 0 healthy part").GetDisplayVisibility()
    yield "fit"
    grid = Grid((80, 40, 40), np.array([-40.0, -40, -80]), 2 * np.eye(3)[::-1])
    user.choose(fitGrid=add("scan", grid.image(np.indices(grid.shape, np.int16)[0])))
    assert user.press("fitSegmentationButton").endswith("segmentation.")


def saved_scenes(user, builder, arms, folder):
    for file in (Path(__file__).resolve().parent / "scene" / "released.mrb", folder / "again.mrb"):
        slicer.mrmlScene.Clear()
        slicer.util.loadScene(str(file))
        assert user["similarity"].currentText == "Intensity difference" and builder["termList"].count == 2
        assert "Used: Fixed forearm model" in user.press("registerButton")
        user.choose(style="Checkerboard")
        assert slicer.util.saveScene(str(folder / "again.mrb"))


STEPS = (
    *(self_tests, register_and_check, moving_volume_under_a_transform, bent_elbow, correct, live_warp, compare, cancel),
    *(sequence, segmenting, radiotherapy, dicom_module, design_a_prior, shapes, saved_scenes),
)


def look(name, dock_width):
    """What must hold of the window at any time."""
    settle(0.5)
    if pictures := os.environ.get("GPMM_PICTURES"):
        slicer.util.mainWindow().grab().save(str(Path(pictures, f"{name}.png")))
    assert slicer.util.findChild(slicer.util.mainWindow(), "PanelDockWidget").width <= dock_width, "The dock widened."
    for view in slicer.app.layoutManager().sliceViewNames():
        widget = slicer.app.layoutManager().sliceWidget(view)
        if widget.visible and widget.sliceLogic().GetBackgroundLayer().GetVolumeNode():
            assert cases.pixels(widget.sliceLogic()).any(), f"The view {view} is black."


def run(step, user, builder, dock_width):
    logged = slicer.app.errorLogModel()
    first = logged.rowCount()
    slicer.mrmlScene.Clear()
    layouts.arrange(slicer.mrmlScene, layouts.FOUR_UP)
    paths.clear()
    with tempfile.TemporaryDirectory() as folder:
        for moment in step(user, builder, user.widget.logic.loadDemo(VOXEL), Path(folder)) or ():
            look(f"{step.__name__} {moment}", dock_width)
        look(step.__name__, dock_width)
    rows = range(first, logged.rowCount())
    entries = [(logged.data(logged.index(row, 2)), logged.data(logged.index(row, 4))) for row in rows]
    errors = [text for level, text in entries if level in ("Error", "Critical", "Fatal") and SLICERS_OWN not in text]
    warnings = [text for level, text in entries if level == "Warning"]
    assert not errors, errors[0]
    assert len(warnings) <= MOST_WARNINGS, f"{len(warnings)} warnings, such as: {warnings[0]}"


def main():
    answer_dialogs(paths)
    slicer.util.mainWindow().showMaximized()
    user, builder = User("GPMMRegistration"), User("GPMMModelBuilder")
    builder.reach("reference")
    user.reach("fixedVolume")
    settle()
    dock_width = slicer.util.findChild(slicer.util.mainWindow(), "PanelDockWidget").width
    chosen, failures = os.environ.get("GPMM_STEPS", "").split(), 0
    for step in [step for step in STEPS if step.__name__ in chosen or not chosen]:
        try:
            run(step, user, builder, dock_width)
            print(f"{step.__name__}: passed")
        except Exception:
            print(f"{step.__name__}: FAILED\n{traceback.format_exc()}")
            user.panel.cancel()
            builder.panel.cancel()
            failures += 1
    return min(failures, 1)


slicer.util.exit(main())
