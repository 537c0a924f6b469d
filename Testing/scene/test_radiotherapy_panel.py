"""From a planning system's files to DICOM again, driven through the Carry tab."""

from types import SimpleNamespace

import numpy as np
import phantoms
import pydicom
import pytest
import SimpleITK as sitk
import slicer
import treatments
from slicer_host import cases
from slicer_host.user import User

from gpmm import InputError, io, scene
from gpmm.geometry.grid import Grid
from gpmm.geometry.metadata import frame_digest, frame_of_reference
from gpmm.geometry.segmentation import Segmentation
from gpmm.scene.nodes.convert import write_node
from gpmm.scene.nodes.origins import check_belongs, origin_of
from gpmm.scene.views import layouts

SHIFT = np.array([4.0, -3, 2])
"""From a point of the day's scan to the same anatomy in the plan."""


@pytest.fixture
def user(app):
    return User("GPMMRegistration")


@pytest.fixture
def database(monkeypatch):
    """The files of Slicer's DICOM database, by their instance UIDs."""
    files = {}

    def value(uid, tag):
        return str(getattr(pydicom.dcmread(files[uid]).get(tuple(tag.split(","))), "value", ""))

    fake = SimpleNamespace(isOpen=True, fileForInstance=lambda uid: str(files.get(uid, "")), instanceValue=value)
    monkeypatch.setattr(slicer, "dicomDatabase", fake, raising=False)
    return files


def imported(database, folder, name):
    """A series as the DICOM module's scalar volume plugin leaves it."""
    node = write_node(slicer.mrmlScene.AddNewNodeByClass("vtkMRMLScalarVolumeNode", name), io.read_image(folder))
    node.CreateDefaultDisplayNodes()
    headers = [pydicom.dcmread(file) for file in sorted(folder.iterdir())]
    database.update({header.SOPInstanceUID: header.filename for header in headers})
    node.SetAttribute("DICOM.instanceUIDs", " ".join(header.SOPInstanceUID for header in headers))
    tree, names = slicer.mrmlScene.GetSubjectHierarchyNode(), slicer.vtkMRMLSubjectHierarchyConstants
    item = tree.CreateItem(tree.GetSceneItemID(), node)
    tree.SetItemAttribute(item, names.GetDICOMSeriesModalityAttributeName(), headers[0].Modality)
    tree.SetItemAttribute(item, names.GetDICOMFrameOfReferenceUIDAttributeName(), headers[0].FrameOfReferenceUID)
    return node


@pytest.fixture
def scans(app, database, tmp_path):
    plan = treatments.series(tmp_path / "plan", "Planned")
    day = treatments.series(tmp_path / "day", "Treated", phantoms.scan(treatments.GRID, lambda points: points + SHIFT))
    return imported(database, plan, "plan"), imported(database, day, "day")


def test_structures_and_dose_go_from_the_plan_to_the_day_and_to_dicom(app, user, scans, tmp_path):
    plan, day = scans
    assert frame_of_reference(scene.read_node(day)) == frame_digest(
        treatments.identity("Treated")["FrameOfReferenceUID"]
    )
    user.choose(fixedVolume=day, movingVolume=plan, detail=24)
    user.press("registerButton")
    cases.reopen(slicer.mrmlScene, tmp_path)
    treatments.structures(tmp_path / "RS.dcm", "Planned")
    treatments.dose(tmp_path / "RD.dcm", "Planned", DoseType="EFFECTIVE")
    for name in ("RS", "RD"):
        app.paths.append(tmp_path / f"{name}.dcm")
        assert user.press("loadRtButton") == f"Loaded {name}."
    assert "Carried: RS on day, RS points on day, RD on day." in user.press("carryButton")
    assert [app.logics.shows("Red", slicer.util.getNode(name)) for name in ("RS", "RS on day")] == [False, True]
    legend = slicer.vtkSlicerColorLogic.GetColorLegendDisplayNode(slicer.util.getNode("RD on day"))
    assert legend.GetTitleText() == "Dose (Gy)"
    wash = slicer.util.getNode("RD on day").GetDisplayNode()
    assert wash.GetApplyThreshold() and 0 < wash.GetLowerThreshold() < 0.1 and wash.GetUpperThreshold() > 2
    for name in ("RS", "RD"):
        user.choose(exported=slicer.util.getNode(f"{name} on day"))
        app.paths.append(tmp_path / f"{name}_day.dcm")
        assert user.press("exportButton").startswith("Saved")
        assert b"Planned" not in (tmp_path / f"{name}_day.dcm").read_bytes()
    written = pydicom.dcmread(tmp_path / "RD_day.dcm")
    assert (written.PatientID, written.DoseType) == ("ID-Treated", "EFFECTIVE")
    truth = treatments.beam(treatments.GRID.points() + SHIFT).reshape(treatments.GRID.shape)
    assert np.percentile(np.abs(written.pixel_array * written.DoseGridScaling - truth), 99) < 0.05
    contours = pydicom.dcmread(tmp_path / "RS_day.dcm").ROIContourSequence[0].ContourSequence
    point = pydicom.dcmread(tmp_path / "RS_day.dcm").ROIContourSequence[-1].ContourSequence[0]
    assert point.ContourGeometricType == "POINT"
    assert list(point.ContourData) == pytest.approx([3.3, 2.1, 1.5] - SHIFT, abs=0.5)
    outline = np.vstack([np.reshape(contour.ContourData, (-1, 3)) for contour in contours]).astype(float)
    assert (outline.min(0) + outline.max(0)) / 2 == pytest.approx([3.3, 2.1, 0] - SHIFT, abs=2)

    with pytest.raises(InputError, match="another frame of reference"):
        scene.carry(*map(slicer.util.getNode, ("day", "plan")), carry_back=[slicer.util.getNode("RD")])
    slicer.util.getNode("day").SetOrigin(np.add(slicer.util.getNode("day").GetOrigin(), 20))
    app.paths.append(tmp_path / "moved.dcm")
    assert "has been moved" in user.press("exportButton") and app.dialogs.pop()


def test_weighted_fractions_are_summed_on_the_plan(app, user, scans, tmp_path):
    plan, day = scans
    structures = scene.read_node(scene.load_rt(treatments.structures(tmp_path / "RS.dcm", "Planned"), plan))
    ptv = write_node(slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode"), structures)
    user.choose(planningScan=plan, planningStructures=ptv)
    user.press("addFractionButton")
    user.choose(fractionScan=day, fractionWeight=0.25)
    app.paths.append(treatments.dose(tmp_path / "RD.dcm", "Treated", lambda points: treatments.beam(points + SHIFT)))
    user.press("loadDoseButton")
    assert user["fractionList"].item(0).text() == "day: RD, times 0.25"
    assert "Fractions summed: 1." in user.press("accumulateButton")
    summed = scene.read_node(user["exported"].currentNode())
    truth = 0.25 * treatments.beam(Grid.of(summed).points())
    assert np.percentile(np.abs(sitk.GetArrayFromImage(summed).ravel() - truth), 99) < 0.02
    table = slicer.util.getNode("plan doses")
    inside = np.linalg.norm(Grid.of(summed).points() - [3.3, 2.1, 0], axis=1) < 17
    assert float(table.GetCellText(0, 3).split()[0]) == pytest.approx(truth[inside].mean(), abs=0.02)


def test_a_4dct_gives_its_mid_position_and_an_itv(app, user):
    grid, sequence = treatments.GRID, slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSequenceNode", "4DCT")
    for number, drop in enumerate((0, 4, 8, 4)):
        scan = phantoms.scan(grid, lambda points, drop=drop: points + np.array([0, 0, drop]))
        sequence.SetDataNodeAtValue(write_node(slicer.vtkMRMLScalarVolumeNode(), scan), str(number))
    ball = (np.linalg.norm(grid.points(), axis=1) < 10).reshape(grid.shape)
    tumour = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode")
    write_node(tumour, Segmentation.of(grid.image(ball.astype(np.uint8))))
    user.choose(sequence=sequence, tumour=tumour, detail=24)
    assert "4DCT mid-position, 4DCT envelopes" in user.press("midPositionButton")
    itv = scene.read_node(slicer.util.getNode("4DCT envelopes"))
    heights = itv.grid.to_world(np.argwhere(sitk.GetArrayFromImage(itv.layers[0])))[:, 2]
    assert heights.mean() == pytest.approx(-4, abs=1) and np.ptp(heights) == pytest.approx(24, abs=2)
    middle = phantoms.scan(grid, lambda points: points + np.array([0, 0, 4]))
    made = slicer.util.arrayFromVolume(slicer.util.getNode("4DCT mid-position"))
    assert np.corrcoef(made.ravel(), sitk.GetArrayFromImage(middle).ravel())[0, 1] > 0.99


@pytest.mark.usefixtures("without_worker")
def test_a_4dct_from_the_dicom_module_is_ordered_by_its_names_and_exported(app, user, database, tmp_path):
    phases = {}
    for name, drop in {"3: 0%": 0, "4: 50%": 8, "5: 75%": 4, "6: 25%": 4, "7: MIP": 0}.items():
        scan = phantoms.scan(treatments.GRID, lambda points, drop=drop: points + np.array([0, 0, drop]))
        phases[name] = imported(database, treatments.series(tmp_path / name[0], "Planned", scan), name)
    *cycle, projection = phases.values()
    with pytest.raises(InputError, match="7: MIP has no percentage"):
        scene.mid_position([*cycle, projection])
    user.choose(phases=cycle, fixedPhase=phases["4: 50%"], detail=24)
    app.paths.append(treatments.structures(tmp_path / "RS.dcm", "Planned", {"GTV": treatments.sphere((0, 0, -8), 10)}))
    user.press("loadTumourButton")
    user.choose(fixedPhase=phases["3: 0%"])
    assert "RS was drawn on 4: 50%" in user.press("midPositionButton") and app.dialogs.pop()
    user.choose(fixedPhase=phases["4: 50%"])
    assert user.press("midPositionButton").startswith("Made: 4: 50% mid-position")
    assert app.logics.shows("Red", slicer.util.getNode("4: 50% envelopes"))
    assert not app.logics.shows("Red", slicer.util.getNode("RS"))
    app.paths.append(tmp_path / "ITV.dcm")
    assert user.press("exportButton").startswith("Saved")
    written = pydicom.dcmread(tmp_path / "ITV.dcm")
    contours = written.ROIContourSequence[0].ContourSequence
    heights = [float(contour.ContourData[2]) for contour in contours]
    assert (min(heights), max(heights)) == pytest.approx((-16, 8), abs=1)
    referenced = contours[0].ContourImageSequence[0].ReferencedSOPInstanceUID
    assert referenced in phases["4: 50%"].GetAttribute("DICOM.instanceUIDs").split()


@pytest.mark.usefixtures("without_worker")
def test_structures_of_another_scan_in_the_same_frame_are_refused(app, database, tmp_path):
    plan, cone_beam = (imported(database, treatments.series(tmp_path / name, "Planned"), name) for name in "AB")
    drawn = pydicom.dcmread(treatments.structures(tmp_path / "RS.dcm", "Planned"))
    first_slice = treatments.item(ReferencedSOPInstanceUID=cone_beam.GetAttribute("DICOM.instanceUIDs").split()[0])
    drawn.ROIContourSequence[0].ContourSequence[0].ContourImageSequence = [first_slice]
    drawn.save_as(tmp_path / "RS.dcm")
    with pytest.raises(InputError, match="drawn on B, not on A"):
        scene.load_rt(tmp_path / "RS.dcm", plan)
    assert not slicer.util.getNodesByClass("vtkMRMLSegmentationNode")
    assert scene.load_rt(tmp_path / "RS.dcm", cone_beam).GetName() == "RS"
    slicer.mrmlScene.RemoveNode(cone_beam)
    assert scene.load_rt(tmp_path / "RS.dcm", plan)  # Nothing here is a better home for them.


@pytest.mark.usefixtures("without_worker")
def test_a_carried_label_map_is_seen_and_its_table_goes_with_its_result(app, user, scans):
    plan, day = scans
    ball = (np.linalg.norm(treatments.GRID.points(), axis=1) < 10).reshape(treatments.GRID.shape)
    labels = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLabelMapVolumeNode", "ball")
    write_node(labels, treatments.GRID.image(ball.astype(np.uint8)))
    user.choose(fixedVolume=day, movingVolume=plan, detail=30)
    user.press("registerButton")
    user.choose(carry=[labels])
    user.press("carryButton")
    assert app.logics.slice("Red").GetLabelLayer().GetVolumeNode().GetName() == "ball on day"
    assert layouts.arrangement(slicer.mrmlScene) == layouts.WITH_TABLE
    user.choose(shown="Moving volume, before registration")
    assert layouts.arrangement(slicer.mrmlScene) == layouts.FOUR_UP
    layouts.show_figures(slicer.mrmlScene, slicer.mrmlScene.AddNewNodeByClass("vtkMRMLTableNode", "The user's own"))
    user.choose(shown="Registered volume")
    assert layouts.arrangement(slicer.mrmlScene) == layouts.WITH_TABLE


def test_slicerrts_nodes_bring_their_frames_and_a_plain_rtdose_is_refused(scans, database, tmp_path):
    """The attributes are those that SlicerRT's importer sets."""
    plan, day = scans
    file = treatments.dose(tmp_path / "RD.dcm", "Planned", DoseType="EFFECTIVE")
    tree, names = slicer.mrmlScene.GetSubjectHierarchyNode(), slicer.vtkMRMLSubjectHierarchyConstants
    dose, structures = (
        slicer.mrmlScene.AddNewNodeByClass(f"vtkMRML{kind}Node") for kind in ("ScalarVolume", "Segmentation")
    )
    items = [tree.CreateItem(tree.GetSceneItemID(), node) for node in (dose, structures)]
    database["1.2.3"] = file
    tree.SetItemUID(items[0], names.GetDICOMInstanceUIDName(), "1.2.3")
    tree.SetItemAttribute(items[0], names.GetDICOMSeriesModalityAttributeName(), "RTDOSE")
    referenced = names.GetDICOMReferencedInstanceUIDsAttributeName()
    tree.SetItemAttribute(items[1], referenced, plan.GetAttribute("DICOM.instanceUIDs"))
    with pytest.raises(InputError, match="plain image"):
        check_belongs(dose, plan)
    dose.SetAttribute("DicomRtImport.DoseVolume", "1")
    assert "EFFECTIVE" in origin_of(dose).dose_header
    for node in (dose, structures):
        check_belongs(node, plan)
        with pytest.raises(InputError, match="another frame"):
            check_belongs(node, day)
