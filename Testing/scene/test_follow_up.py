"""Carrying a lesion between two scans, measuring it, and keeping the corrections made to its copy."""

import warnings

import numpy as np
import pytest
import SimpleITK as sitk
import slicer
from slicer_host import cases

import gpmm
from gpmm import GPMMWarning, InputError, scene
from gpmm.geometry.grid import Grid
from gpmm.geometry.segmentation import Segment, Segmentation
from gpmm.scene.calls.registration import OUTPUTS
from gpmm.scene.jobs.carrying import carry
from gpmm.scene.nodes.changes import is_edited
from gpmm.scene.nodes.convert import class_for, write_node
from gpmm.workflows.forearms import forearms

pytestmark = pytest.mark.usefixtures("without_worker")

GRID = Grid((40, 40, 40), np.full(3, -39.0), 2 * np.eye(3)[::-1])
ALIGNED = {"deformable": False}


def ball(centre, radius, name="nodule"):
    inside = np.linalg.norm(GRID.points() - centre, axis=1) < radius
    return Segmentation((GRID.image(inside.reshape(GRID.shape).astype(np.uint8)),), (Segment(name, 1, (1, 0, 0)),))


def node_of(mrml, name, data):
    return write_node(mrml.AddNewNodeByClass(class_for(data), name), data)


def texture(scale=1.0):
    return GRID.image(np.sin(GRID.points() / scale / [5, 6, 7]).prod(1).reshape(GRID.shape).astype(np.float32))


def rows(table):
    return [[table.GetCellText(row, k) for k in range(5)] for row in range(table.GetNumberOfRows())]


def test_scaling_by_1_1_changes_carried_volumes_by_33_percent_and_drawn_ones_as_drawn(logics):
    mrml = logics.scene
    fixed, moving = node_of(mrml, "before", texture()), node_of(mrml, "after", texture(1.1))
    first, second = (node_of(mrml, "s", ball(0, radius, "=1+1")) for radius in (10, 15))
    options = {"carry": [second], "carry_back": [first, node_of(mrml, "edge", ball([38, 0, 0], 5, "edge"))]}
    options |= {"check_segments": (first, second), "alignment": np.diag([1.1, 1.1, 1.1, 1]), **ALIGNED}
    with pytest.warns(GPMMWarning, match="of the segment edge was carried"):
        both, *carried = rows(scene.register(fixed, moving, **options).volumes)
    assert both[:2] == ["'=1+1", "both"]
    assert [float(cell) for cell in both[2:4]] == pytest.approx(4 / 3 * np.pi * np.array([1, 1.5]) ** 3, rel=0.06)
    assert [(row[1], row[4]) for row in carried] == [("moving", "33.1"), ("fixed", "33.1"), ("fixed", "33.1")]
    assert (carried[0][3], carried[1][2]) == (both[3], both[2])


@pytest.mark.filterwarnings("ignore::gpmm.GPMMWarning")
def test_warping_only_a_box_loses_nothing():
    result = gpmm.register(*(arm.image for arm in forearms(5)), detail=15)
    for back, grid in ((True, result.fixed.grid), (False, result.moving.grid)):
        for corner in np.random.default_rng(0).integers(0, grid.shape, (3, 3)):
            labels = np.zeros(grid.shape, np.uint8)
            labels[*(slice(k, k + 6) for k in corner)] = 2
            data = Segmentation.of(grid.image(labels))
            boxed, _ = carry(data, result.transform, (result.moving if back else result.fixed).grid, back)
            found, whole = (sitk.GetArrayFromImage(copy.layers[0]) for copy in (boxed, result.warp(data, back)))
            assert np.count_nonzero(found != whole) <= 0.02 * np.count_nonzero(whole)


def test_edited_outputs_are_kept_even_after_reopening(logics, tmp_path):
    mrml, find = logics.scene, logics.scene.GetFirstNodeByName
    moving = scene.load_demo(mrml, 5)[1]
    cases.sphere(mrml, cases.points_of(moving.landmarks)[2], 5)

    def run():
        originals = [find(name) for name in ("Moving bones", "Moving landmarks", "ball")]
        result = scene.register(find("Fixed forearm"), find("Moving forearm"), carry=originals, **ALIGNED)
        return [*result.carried, result.warped]

    names = [node.GetName() for node in run()]
    cases.reopen(mrml, tmp_path)
    bones, points, mesh, volume = made = [find(name) for name in names]
    assert not any(map(is_edited, made))
    labels = slicer.util.arrayFromSegmentInternalBinaryLabelmap(bones, bones.GetSegmentation().GetNthSegmentID(0))
    labels[*np.argwhere(labels)[0]] = 0
    points.SetNthControlPointPosition(0, cases.points_of(points)[0] + 0.1)
    slicer.util.arrayFromModelPoints(mesh)[3] += 0.1
    slicer.util.arrayFromVolume(volume)[3, 4, 5] += 1
    edited = cases.points_of(points)
    with pytest.warns(GPMMWarning, match="Your changes are kept"):
        assert not set(run()) & set(made)
    assert [node.GetName() for node in made] == [f"{name} (edited)" for name in names]
    assert np.array_equal(cases.points_of(points), edited)


def test_points_beside_a_moving_volume_under_the_result_are_ambiguous(bare):
    fixed, moving = scene.load_demo(bare, 5)
    cases.put_under(scene.register(fixed.volume, moving.volume, **ALIGNED).transform, moving.volume)
    with pytest.raises(InputError, match="Moving landmarks is not"):
        scene.register(fixed.volume, moving.volume, carry=[moving.landmarks])


@pytest.mark.parametrize("output", ["transform", *OUTPUTS])
def test_each_output_can_be_asked_for_alone(bare, output):
    arms = scene.load_demo(bare, 5)
    with warnings.catch_warnings(action="ignore"):
        result = scene.register(arms[0].volume, arms[1].volume, outputs=output, detail=20)
    made = {name for name in ("transform", *OUTPUTS) if getattr(result, name)}
    assert made == {"transform", output} | ({"quality"} if output == "report" else set())
