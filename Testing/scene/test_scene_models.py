"""Models in the scene, against the same kernels written by hand."""

import numpy as np
import pytest
import slicer
from slicer_host import cases

import gpmm
from gpmm import InputError, kernels, scene
from gpmm.models.priors.presets import PRESETS, kernel_of
from gpmm.scene.calls.priors import preset_options, read_terms

pytestmark = pytest.mark.usefixtures("without_worker")

RAS = np.array([-1, -1, 1])


def plane_at(mrml, origin, normal):
    plane = mrml.AddNewNodeByClass("vtkMRMLMarkupsPlaneNode")
    plane.AddControlPoint(origin)
    plane.SetNormalWorld(normal)
    return plane


def covariances(kernel, image, points):
    return gpmm.build(kernel, image).kernel(points, points)


@pytest.mark.parametrize("name", PRESETS)
def test_a_presets_terms_are_the_preset(logics, name):
    arm = scene.load_demo(logics.scene, 4)[0]
    plane = plane_at(logics.scene, cases.points_of(arm.landmarks)[0], (0.6, 0.8, 0))
    terms = scene.preset_terms(name, arm.volume, plane=plane, bones=arm.segmentation)
    image = scene.read_node(arm.volume)
    preset, points = (
        gpmm.preset(name, image, **cases.sent(preset_options(name, plane, arm.segmentation))),
        scene.read_node(arm.landmarks).points,
    )
    assert covariances(kernel_of(read_terms(terms), image), image, points) == pytest.approx(
        covariances(preset, image, points)
    )


def test_terms_take_regions_planes_and_axes_from_nodes(logics):
    arm = scene.load_demo(logics.scene, 4)[0]
    line, origin = logics.scene.AddNewNodeByClass("vtkMRMLMarkupsLineNode"), cases.points_of(arm.landmarks)[0]
    line.AddControlPoint([0, 0, 0])
    line.AddControlPoint([1, 2, 3])
    terms = [
        scene.Term("gaussian", 60, 3, axis=line, factor=3, plane=plane_at(logics.scene, origin, (0.6, 0, 0.8))),
        scene.Term("bspline", 20, 2, scene.Segments(arm.segmentation, "ulna"), outside=True, softness=12),
    ]
    model = scene.read_node(scene.build_model(arm.volume, terms).model)
    ulna = kernels.region(scene.read_node(arm.segmentation), "ulna", 12)
    expected = kernels.Gaussian(60, 3).along((-1, -2, 3), 3).symmetric(origin * RAS, (-0.6, 0, 0.8))
    expected += kernels.BSpline(20, 2).outside(ulna)
    points = model.points[::500]
    assert model.kernel(points, points) == pytest.approx(covariances(expected, scene.read_node(arm.volume), points))


def test_a_model_is_refined_saved_and_reopened(logics, tmp_path):
    mrml, ball = logics.scene, cases.sphere(logics.scene, (10, 20, 30))
    rough = scene.build_model(ball, kernels.Matern(25, 2), tolerance=0.1)
    fine = scene.refine_model(rough.model, tolerance=0.02)
    assert (fine.model, fine.plot) == (rough.model, rough.plot)
    assert fine.rank > rough.rank and fine.error < 0.025 < rough.error
    curve = slicer.util.arrayFromTableColumn(fine.plot.GetPlotSeriesNode().GetTableNode(), "Error")
    assert (np.diff(curve) <= 0).all() and curve[-1] == pytest.approx(100 * fine.error, rel=0.2)
    sample = scene.read_node(fine.model).sample(1)
    scene.save_model(fine.model, tmp_path / "Jörg.gpmm")
    cases.reopen(mrml, tmp_path)
    for node in (mrml.GetFirstNodeByName("ball model"), scene.load_model(mrml, tmp_path / "Jörg.gpmm")):
        assert np.array_equal(scene.read_node(node).sample(1), sample)
    scene.save_model(node, tmp_path / "ball.h5.json")
    exchanged = scene.read_node(scene.load_model(mrml, tmp_path / "ball.h5.json"))
    assert exchanged.variance() == pytest.approx(scene.read_node(node).variance(), rel=0.01)
    (tmp_path / "bad.gpmm").write_text("text")
    with pytest.raises(InputError, match=r"bad\.gpmm"):
        scene.load_model(mrml, tmp_path / "bad.gpmm")


def test_the_reference_moves_as_the_model_says(logics):
    ball = cases.sphere(logics.scene, (10, 20, 30))
    model = gpmm.build(kernels.Gaussian(25, 2).along((1, 2, 0), 2), scene.read_node(ball))
    node, held = (
        scene.store_model(logics.scene, model, "prior"),
        logics.scene.AddNewNodeByClass("vtkMRMLMarkupsFiducialNode"),
    )
    held.AddControlPoint(model.points[0] * RAS)
    shown, given = (
        scene.explore(node, landmarks=held, landmark_sd=0.1),
        model.posterior(*[model.points[:1]] * 2, sd=0.1),
    )

    def moved():
        return np.array([shown.transform.GetTransformToParent().TransformPoint(p) for p in model.points * RAS]) * RAS

    assert shown.surface.GetParentTransformNode() is shown.transform
    sd = slicer.util.arrayFromModelPointData(shown.surface, "Standard deviation")
    assert sd[0] < 0.5 and sd.max() == pytest.approx(2 * 6**0.5, rel=0.02)
    assert not shown.show_modes([0, 1.5])
    assert moved() == pytest.approx(given.instance(1.5 * given.modes(5).coefficients[1]), abs=0.02)
    assert shown.show_modes([100])
    scene.show_sample(shown, seed=3)
    assert moved() == pytest.approx(given.instance(given.draw(3)), abs=0.02)
    with pytest.raises(InputError, match="not the reference"):
        scene.explore(node, cases.sphere(logics.scene))
