"""Nodes as the core's data and back, against Slicer's own resampling, files and conversions."""

import numpy as np
import pytest
import SimpleITK as sitk
import vtk
from scipy.spatial.transform import Rotation
from slicer_host import cases

from gpmm import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.segmentation import Segment, Segmentation
from gpmm.pictures.charts import Chart, Series
from gpmm.scene import Segments, fill_surface, read_node
from gpmm.scene.nodes.convert import class_for, write_node
from gpmm.scene.nodes.outputs import OutputNodes
from gpmm.scene.nodes.transforms import read_steps
from gpmm.transforms import Spline, to_itk

RAS = np.array([-1, -1, 1])


def oblique(seed, handed=1):
    turn = Rotation.random(random_state=seed).as_matrix()
    return Grid((20, 24, 28), np.array([40.0, -25, 10]), turn * [2.5, 1.5, 2 * handed])


def smooth(grid):
    return grid.image((100 * np.sin(grid.points() / 17).prod(1)).reshape(grid.shape).astype(np.float32))


def node_of(scene, data):
    return write_node(scene.AddNewNodeByClass(class_for(data)), data)


def wavy(grid, seed):
    knots = Grid((6, 6, 6), grid.origin, grid.direction * 12)
    pose = np.eye(4)
    pose[:3] += np.random.default_rng(seed).normal(0, [0.01, 0.01, 0.01, 1], (3, 4))
    return to_itk(pose, Spline(knots, np.random.default_rng(seed).normal(0, 2, (3, 6, 6, 6))))


@pytest.mark.parametrize("handed", [1, -1])
def test_a_volume_is_the_same_in_slicers_file(bare, tmp_path, handed):
    image = smooth(oblique(0, handed))
    node = node_of(bare, image)
    for found in (cases.through_file(node, tmp_path / "volume.nrrd"), read_node(node)):
        assert Grid.of(found).matches(Grid.of(image))
        assert np.array_equal(sitk.GetArrayViewFromImage(found), sitk.GetArrayViewFromImage(image))


@pytest.mark.parametrize(("seed", "handed"), [(1, 1), (2, -1), (3, 1)])
def test_a_volume_under_our_transform_matches_simpleitk(bare, tmp_path, seed, handed):
    grid = oblique(seed, handed)
    image, transform = smooth(Grid.around(grid.corners(), 2.0)), wavy(grid, seed)
    fixed, moving, node = (node_of(bare, data) for data in (smooth(grid), image, transform))
    cases.put_under(node, moving)
    seen, expected = cases.as_seen(moving, fixed), sitk.Resample(image, smooth(grid), transform)
    assert np.isfinite(seen).mean() > 0.9
    assert np.nanmax(np.abs(seen - sitk.GetArrayViewFromImage(expected))) < 1e-3
    saved = cases.through_file(node, tmp_path / "transform.h5")
    for point in np.random.default_rng(0).normal(grid.centre, 30, (200, 3)):
        assert saved.TransformPoint(point) == pytest.approx(transform.TransformPoint(point), abs=1e-6)


def test_a_displacement_field_becomes_a_grid_transform(bare):
    grid = oblique(4, -1)
    field = grid.image(np.sin(grid.points() / 20).reshape(*grid.shape, 3))
    transform = sitk.DisplacementFieldTransform(field)
    mapping = node_of(bare, transform).GetTransformFromParent()
    for point in grid.to_world(np.random.default_rng(0).uniform(0, 19, (50, 3))):
        assert RAS * mapping.TransformPoint(point * RAS) == pytest.approx(transform.TransformPoint(point), abs=1e-4)


@pytest.mark.parametrize("parents", ["rigid", "mirror", "shear", "bent", "bent rigid", "result rigid", "inverse"])
def test_inputs_under_parents_are_read_as_they_are_seen(bare, parents):
    grid = oblique(5)
    labels = np.zeros(grid.shape, np.uint8)
    labels[6:14, 8:16, 10:20] = 3
    middle = grid.to_world([9.5, 11.5, 14.5])
    volume, segments = node_of(bare, smooth(grid)), node_of(bare, Segmentation.of(grid.image(labels)))
    points, ball = bare.AddNewNodeByClass("vtkMRMLMarkupsFiducialNode"), cases.sphere(bare, middle * RAS, 3)
    points.AddControlPoint(middle * RAS)
    scales = {"rigid": (1, 1, 1), "mirror": (-1, 1, 1), "shear": (1.3, 1, 0.8)}
    children = [volume, segments, points, ball]
    for kind in parents.split():
        if kind in ("result", "inverse"):
            parent = node_of(bare, wavy(grid, 1))
            if kind == "inverse":
                parent.Inverse()
            assert bool(read_steps(parent.GetTransformFromParent())) == (kind == "result")
        else:
            parent = cases.bent(bare, middle * RAS) if kind == "bent" else cases.linear(bare, scale=scales[kind])
        cases.put_under(parent, *children)
        children = [parent]
    image = read_node(volume)
    seen = cases.as_seen(volume, node_of(bare, image))
    assert np.isfinite(seen).mean() > 0.4
    assert np.nanpercentile(np.abs(seen - sitk.GetArrayViewFromImage(image)), 99.9) < 1
    place, found = cases.points_of(points)[0] * RAS, read_node(segments)
    inside = found.grid.to_world(np.argwhere(sitk.GetArrayViewFromImage(found.layers[0]) == 3))
    assert read_node(points).points[0] == pytest.approx(place, abs=1e-3)
    assert read_node(ball).points.mean(0) == pytest.approx(place, abs=0.3)
    # A gentle warp moves all of a small segment's voxels alike, so their rounding does not average out.
    assert inside.mean(0) == pytest.approx(place, abs=1.25 if parents in ("result rigid", "inverse") else 0.7)


def test_overlapping_segments_keep_their_names_voxels_and_terminology(logics):
    grid, masks = oblique(6), np.zeros((3, 20, 24, 28), np.uint8)
    masks[0, 2:9, 3:9, 4:9], masks[1, 12:15, 3:9, 4:9], masks[2, 5:14, 5:12, 6:20] = 1, 1, 1
    segments = (
        Segment("Jörg", 1, (1, 0, 0), tags="TerminologyEntry:a~b^c|"),
        Segment("b", 7, (0, 1, 0)),
        Segment("c", 1, (0, 0, 1), layer=1),
        Segment("unpainted", 9, (0, 0, 1)),
    )
    volume = node_of(logics.scene, smooth(grid))
    node = node_of(logics.scene, Segmentation((grid.image(masks[0] + 7 * masks[1]), grid.image(masks[2])), segments))
    for mask, segment in zip(masks, segments):
        assert np.array_equal(cases.mask_of(node, segment.name, volume), mask)
    found = read_node(node)
    assert [(own.name, own.colour) for own in found.segments] == [(own.name, own.colour) for own in segments]
    assert found.segments[0].tags == segments[0].tags
    for names, mask in (("JÖRG", masks[0]), (["b", "c"], masks[1] | masks[2])):
        chosen = sitk.Resample(read_node(Segments(node, names)).mask(), smooth(grid), interpolator=1)
        assert np.array_equal(sitk.GetArrayViewFromImage(chosen), mask)
    with pytest.raises(InputError, match="no segment 'd'"):
        read_node(Segments(node, "d"))


def test_a_segmentation_of_surfaces_is_read_without_changing_it(logics):
    node = logics.scene.AddNewNodeByClass("vtkMRMLSegmentationNode")
    node.SetSourceRepresentationToClosedSurface()
    node.AddSegmentFromClosedSurfaceRepresentation(cases.sphere(logics.scene).GetPolyData(), "ball")
    found = read_node(node)
    volume = sitk.GetArrayFromImage(found.mask()).sum() * found.grid.spacing.prod()
    assert volume == pytest.approx(4 / 3 * np.pi * 20**3, rel=0.05)
    assert not node.GetSegmentation().ContainsRepresentation("Binary labelmap")


def test_a_turned_roi_covers_what_slicer_says_it_covers(logics):
    roi = logics.scene.AddNewNodeByClass("vtkMRMLMarkupsROINode")
    roi.SetCenter(10, 20, 30)
    roi.SetSize(20, 30, 50)
    roi.ApplyTransform(cases.linear(logics.scene, 40).GetTransformToParent())
    cases.put_under(cases.linear(logics.scene), roi)
    mask, points = read_node(roi).mask(), np.random.default_rng(0).normal(roi.GetCenterWorld(), 12, (500, 3))
    index = np.round(Grid.of(mask).to_index(points * RAS)).astype(int).clip(0, 67)
    assert sitk.GetArrayViewFromImage(mask)[*index.T].tolist() == [roi.IsPointInROIWorld(point) for point in points]


def test_unplaced_points_stay_unplaced(bare):
    node = bare.AddNewNodeByClass("vtkMRMLMarkupsFiducialNode")
    for label in "abc":
        node.AddControlPoint([1, 2, 3], label)
    node.SetNthControlPointPositionMissing(1)
    found = read_node(node_of(bare, read_node(node)))
    assert (found.labels, found.placed.tolist()) == (("a", "b", "c"), [True, False, True])
    assert found.points[0].tolist() == [-1, -2, 3]


@pytest.mark.parametrize("kind", ["ScalarVolume", "Segmentation", "Model", "MarkupsROI", "Text", "Transform"])
def test_an_empty_node_is_named(logics, kind):
    with pytest.raises(InputError, match="my node"):
        read_node(logics.scene.AddNewNodeByClass(f"vtkMRML{kind}Node", "my node"))


def test_an_extent_need_not_start_at_zero(bare):
    node = node_of(bare, smooth(oblique(7)))
    crop = vtk.vtkExtractVOI()
    crop.SetInputData(node.GetImageData())
    crop.SetVOI(3, 9, 4, 9, 5, 9)
    crop.Update()
    node.SetAndObserveImageData(crop.GetOutput())
    assert Grid.of(read_node(node)).matches(oblique(7).crop(slice(5, 10), slice(4, 10), slice(3, 10)))


def test_bars_are_named_and_whole(logics):
    bars = [Series("Before", [0, 1], [0.1, 0.2]), Series("GPMM", [0, 1], [0.9, 0.8])]
    chart = Chart(bars, "Segment", "Dice", categories=["ulna", "radius"])
    node = OutputNodes("bars", cases.sphere(logics.scene)).put_plot("plot", "bars", chart)
    assert node.GetXAxisTitle() == "0: ulna, 1: radius"
    assert not node.GetXAxisRangeAuto() and node.GetXAxisRange() == (-0.5, 2.7)  # With room for the legend.


@pytest.mark.usefixtures("without_worker")
def test_a_surface_is_filled_on_an_oblique_scan(logics):
    grid = oblique(8, -1)
    volume, ball = node_of(logics.scene, smooth(grid)), cases.sphere(logics.scene, (grid.centre + 3) * RAS, 12)
    inside = cases.mask_of(fill_surface(ball, volume), "ball", volume).ravel()
    radii = np.linalg.norm(grid.points() - grid.centre - 3, axis=1)
    assert inside[radii < 11.8].all() and not inside[radii > 12].any()
    with pytest.raises(InputError, match="outside the volume"):
        fill_surface(cases.sphere(logics.scene, (900, 0, 0)), volume)
