"""`gpmm.scene.register` and its kin, measured through Slicer's own transforms."""

import numpy as np
import pytest
import SimpleITK as sitk
import slicer
from slicer_host import cases

import gpmm
from gpmm import InputError, scene
from gpmm.geometry.grid import Grid
from gpmm.scene.calls.registration import OUTPUTS
from gpmm.scene.nodes.convert import write_node

QUICK = {"detail": 12.0}


def error(result, fixed, moving):
    return cases.error_under(result.transform, fixed.landmarks, moving.landmarks)


def dice(first, second, volume):
    a, b = (cases.mask_of(own, "ulna", volume) for own in (first, second))
    return 2 * (a & b).sum() / (a.sum() + b.sum())


def test_one_call_in_a_bare_scene_matches_simpleitk(bare, tmp_path):
    fixed, moving = scene.load_demo(bare, 3)
    result = gpmm.scene.register(fixed.volume, moving.volume)
    assert result.transform.GetScene() is bare
    assert error(result, fixed, moving) < 2
    images = [cases.through_file(arm.volume, tmp_path / "arm.nrrd") for arm in (moving, fixed)]
    transform = cases.through_file(result.transform, tmp_path / "result.h5")
    expected = sitk.GetArrayFromImage(sitk.Resample(*images, transform, outputPixelType=sitk.sitkFloat32))
    cases.put_under(result.transform, moving.volume)
    seen = cases.as_seen(moving.volume, fixed.volume)
    assert np.nanmax(np.abs(seen - expected)) < 0.1  # Hounsfield units, in single precision.
    assert np.nanmax(np.abs(seen - slicer.util.arrayFromVolume(result.warped))) < 1


@pytest.mark.usefixtures("without_worker")
def test_every_output_lands_together_and_is_reused(logics, tmp_path):
    mrml = logics.scene
    fixed, moving = scene.load_demo(mrml, 3)
    ball = cases.sphere(mrml, cases.points_of(moving.landmarks)[2], 2)
    inputs = [*vars(fixed).values(), *vars(moving).values(), ball]
    times = [node.GetMTime() for node in inputs]
    options = {
        "check_landmarks": (fixed.landmarks, moving.landmarks),
        "carry": [moving.segmentation, moving.landmarks, ball],
        "carry_back": [fixed.segmentation, fixed.volume],
        "outputs": OUTPUTS,
    }
    result = scene.register(fixed.volume, moving.volume, **options, **QUICK)
    assert [node.GetMTime() for node in inputs] == times
    bones, points, mesh = result.carried
    assert dice(bones, fixed.segmentation, fixed.volume) > 0.7
    assert dice(result.carried_back[0], moving.segmentation, moving.volume) > 0.7
    distances = np.linalg.norm(cases.points_of(points) - cases.points_of(fixed.landmarks), axis=1)
    assert distances.mean() == pytest.approx(error(result, fixed, moving), abs=0.01)
    assert slicer.util.arrayFromModelPoints(mesh).mean(0) == pytest.approx(cases.points_of(points)[2], abs=0.1)
    assert result.quality.GetCellText(1, 0) == "Landmark error, mean (mm)"
    assert float(result.quality.GetCellText(1, 2)) == pytest.approx(distances.mean(), abs=0.3)
    for node in (result.jacobian, result.uncertainty):
        assert slicer.util.arrayFromVolume(node).min() > 0
        assert slicer.vtkSlicerColorLogic.GetColorLegendDisplayNode(node).GetVisibility()
    assert result.suggested.GetNumberOfDefinedControlPoints() == 5
    scene.save_report(result.report, tmp_path / "report.html")
    assert "forearm" not in (tmp_path / "report.html").read_text("utf-8")

    count = mrml.GetNumberOfNodes()
    again = scene.register(fixed.volume, moving.volume, **options | {"outputs": ["warped"]}, **QUICK)
    assert (again.transform, again.warped, again.carried) == (result.transform, result.warped, result.carried)
    assert mrml.GetNumberOfNodes() == count
    assert result.jacobian.GetName() == "Moving forearm Jacobian (outdated)"

    cases.reopen(mrml, tmp_path)
    fixed, moving, back = (mrml.GetFirstNodeByName(f"{side} forearm") for side in ("Fixed", "Moving", "Fixed"))
    assert scene.register(fixed, moving, deformable=False).transform.GetName() == "Moving forearm transform"
    assert scene.register(moving, back, deformable=False).transform.GetName() == "Fixed forearm transform"


@pytest.mark.parametrize("bent_side", [0, 1])
@pytest.mark.usefixtures("without_worker")
def test_both_sides_may_lie_under_parents(bare, bent_side):
    arms = scene.load_demo(bare, 3)
    for side, arm in enumerate(arms):
        centre = cases.points_of(arm.landmarks).mean(0)
        parent = cases.bent(bare, centre) if side == bent_side else cases.linear(bare, shift=(300, -400, 15))
        cases.put_under(parent, *vars(arm).values())
    assert error(scene.register(*(arm.volume for arm in arms), **QUICK), *arms) < 3


@pytest.mark.usefixtures("without_worker")
def test_running_again_with_the_moving_side_under_the_result_keeps_it_aligned(bare):
    fixed, moving = scene.load_demo(bare, 4)
    options = {"fixed_landmarks": fixed.landmarks, "moving_landmarks": moving.landmarks, "deformable": False}
    first = scene.register(fixed.volume, moving.volume, **options)
    cases.put_under(first.transform, moving.volume, moving.landmarks)
    before = cases.points_of(moving.landmarks)
    assert scene.register(fixed.volume, moving.volume, **options).transform is first.transform
    assert cases.points_of(moving.landmarks) == pytest.approx(before, abs=1e-6)


@pytest.mark.usefixtures("without_worker")
def test_an_initial_transform_counts_once_and_is_kept(bare):
    fixed, moving = scene.load_demo(bare, 4)
    initial = scene.register(fixed.volume, moving.volume, deformable=False).transform
    start = cases.error_under(initial, fixed.landmarks, moving.landmarks)
    for _ in range(2):
        result = scene.register(fixed.volume, moving.volume, initial=initial, deformable=False)
        assert result.transform is not initial
        assert error(result, fixed, moving) == pytest.approx(start, abs=1e-6)
        cases.put_under(initial, moving.volume, moving.landmarks)


@pytest.mark.usefixtures("without_worker")
def test_an_roi_and_segments_steer_the_fit(logics):
    fixed, moving = scene.load_demo(logics.scene, 3)
    roi = logics.scene.AddNewNodeByClass("vtkMRMLMarkupsROINode")
    roi.SetCenter(cases.points_of(fixed.landmarks).mean(0))
    roi.SetSize(90, 90, 290)
    ulnas = [scene.Segments(arm.segmentation, "ulna") for arm in (fixed, moving)]
    options = {"fixed_mask": roi, "fixed_segments": ulnas[0], "moving_segments": ulnas[1], "outputs": "quality"}
    result = scene.register(fixed.volume, moving.volume, **options, **QUICK)
    assert error(result, fixed, moving) < 3
    assert result.warped is None
    assert "used in the fit" in result.conclusions[0]


@pytest.mark.usefixtures("without_worker")
@pytest.mark.filterwarnings("ignore::gpmm.GPMMWarning")
def test_a_refit_follows_its_pairs_and_patches_the_volume_to_what_a_whole_warp_gives(bare, tmp_path):
    arms = fixed, moving = scene.load_demo(bare, 4)
    lists = [bare.AddNewNodeByClass("vtkMRMLMarkupsFiducialNode") for _ in arms]
    results = [scene.register(fixed.volume, moving.volume, **QUICK)]
    first, voxels = slicer.util.arrayFromVolume(results[0].warped).copy(), results[0].warped.GetImageData()

    def refit(**options):
        if lists[0].GetNumberOfControlPoints():
            options |= {"fixed_landmarks": lists[0], "moving_landmarks": lists[1]}
        results.append(scene.register(fixed.volume, moving.volume, previous=results[-1], **QUICK | options))
        transform = cases.through_file(results[-1].transform, tmp_path / "result.h5")
        images = map(scene.read_node, (moving.volume, fixed.volume))
        expected = sitk.GetArrayFromImage(sitk.Resample(*images, transform, sitk.sitkLinear, np.nan, sitk.sitkFloat32))
        assert np.nanmax(np.abs(slicer.util.arrayFromVolume(results[-1].warped) - expected)) < 2
        return results[-1].summary["start"]

    for row in (0, 9):
        lists[0].AddControlPoint(cases.points_of(fixed.landmarks)[row])
        lists[1].AddControlPoint(cases.points_of(moving.landmarks)[row] + 3)
        assert refit() == "previous" and cases.error_under(results[-1].transform, *lists) < 1.5
    for _ in range(2):
        for markups in lists:
            markups.RemoveNthControlPoint(0)
        assert refit() == "previous"
    assert results[-1].warped.GetImageData() is voxels
    assert np.abs(slicer.util.arrayFromVolume(results[-1].warped) - first).max() <= 1
    cases.put_under(results[-1].transform, moving.volume)
    assert scene.register(fixed.volume, moving.volume, previous=results[-1], **QUICK).summary["start"] == "previous"
    cases.put_under(cases.linear(bare, 5), moving.volume)
    assert refit() != "previous" and refit() == "previous" and refit(detail=20) != "previous"


def test_bad_input_is_named_and_changes_nothing(bare):
    fixed, moving = scene.load_demo(bare, 5)
    blank = write_node(bare.AddNewNodeByClass("vtkMRMLScalarVolumeNode"), sitk.Image([9, 9, 9], sitk.sitkInt16))
    bent, foreign = cases.bent(bare, np.zeros(3)), slicer.vtkMRMLScene()
    count = bare.GetNumberOfNodes()
    faults = {
        "is missing": {"moving": None},
        "must be a volume": {"moving": moving.landmarks},
        "one scene": {"moving": scene.load_demo(foreign, 8)[0].volume},
        "no option 'modle'": {"modle": "lung"},
        "no output 'maps'": {"outputs": ["maps"]},
        "not linear": {"initial": bent},
        "both sides": {"check_landmarks": (fixed.landmarks, None)},
        "no GPMM model": {"model": bent},
        "moving landmarks": {"fixed_landmarks": fixed.landmarks},
        "function of your own": {"model": gpmm.kernels.Gaussian(30).within(lambda points: points[:, 0])},
        "constant": {"moving": blank},
    }
    for message, fault in faults.items():
        with pytest.raises(InputError, match=message):
            scene.register(**{"fixed": fixed.volume, "moving": moving.volume} | fault)
    assert bare.GetNumberOfNodes() == count


def test_a_sequence_stands_still_at_its_fixed_phase(logics):
    mrml, image = logics.scene, scene.read_node(scene.load_demo(logics.scene, 4)[0].volume)
    sequence, grid = mrml.AddNewNodeByClass("vtkMRMLSequenceNode", "4DCT"), Grid.of(image)
    for value, shift in (("0", 4.0), ("30", 0.0), ("60", -4.0)):
        phase = sitk.Resample(image, sitk.TranslationTransform(3, (shift, 0, 0)), defaultPixelValue=-1000)
        sequence.SetDataNodeAtValue(write_node(slicer.vtkMRMLScalarVolumeNode(), phase), value)
    browser = mrml.AddNewNodeByClass("vtkMRMLSequenceBrowserNode")
    browser.SetAndObserveMasterSequenceNodeID(sequence.GetID())
    result = scene.register_sequence(sequence, 1, **QUICK)
    assert result.browser is browser
    centre = grid.centre * [-1, -1, 1]
    for item, shift in enumerate((4, 0, -4)):
        result.browser.SetSelectedItemNumber(item)
        moved = result.browser.GetProxyNode(result.transforms).GetTransformFromParent().TransformPoint(centre)
        assert moved - centre == pytest.approx([shift, 0, 0], abs=1.5)
        warped = slicer.util.arrayFromVolume(result.browser.GetProxyNode(result.warped))
        assert np.corrcoef(warped.ravel(), sitk.GetArrayViewFromImage(image).ravel())[0, 1] > 0.99
    assert result.warped.GetNthIndexValue(2) == "60"
    count = mrml.GetNumberOfNodes()
    assert scene.register_sequence(sequence, 0, deformable=False) == result
    assert mrml.GetNumberOfNodes() == count
    with pytest.raises(InputError, match="no item 3"):
        scene.register_sequence(sequence, 3)


@pytest.mark.usefixtures("without_worker")
def test_the_live_warp_honours_the_points_and_tells_of_folds(bare):
    fixed, moving = scene.load_demo(bare, 3)
    count, live = bare.GetNumberOfNodes(), scene.LiveLandmarks(fixed.volume, moving.volume)
    assert not live.update(fixed.landmarks, moving.landmarks, sd=0.1).folded
    assert error(live, fixed, moving) < 0.2
    points = cases.points_of(moving.landmarks)
    moving.landmarks.SetNthControlPointPosition(3, points[4] + 2 * (points[4] - points[3]))
    assert live.update(fixed.landmarks, moving.landmarks, sd=0.1).folded
    live.close()
    assert bare.GetNumberOfNodes() == count
