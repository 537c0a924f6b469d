"""The Analyze section, driven through its widgets."""

import numpy as np
import pytest
import slicer
from bones import bone
from slicer_host.user import User

from gpmm import io, scene
from gpmm.geometry.landmarks import Landmarks
from gpmm.scene.nodes.convert import class_for, write_node

pytestmark = pytest.mark.usefixtures("without_worker")


def node_of(name, data):
    return write_node(slicer.mrmlScene.AddNewNodeByClass(class_for(data), name), data)


def test_a_slider_moves_the_mean_model_by_standard_deviations(app, tmp_path):
    user, bones = User("GPMMModelBuilder"), [bone(k, 300) for k in range(4)]
    user.press("analyzeButton")
    assert "in one way" in app.dialogs.pop()
    user.choose(analyzeNodes=[node_of(f"b{k}", own) for k, own in enumerate(bones)], analyzeAlign="Nothing")
    assert "4 specimens" in user.press("analyzeButton")
    shown, points = slicer.mrmlScene.GetFirstNodeByName("PCA instance"), np.array([own.points for own in bones])
    assert scene.read_node(shown).points == pytest.approx(points.mean(0), abs=1e-3)
    user.choose(analyzeSlider1=1.25)
    assert app.logics.has_3d_view()
    sd = np.linalg.norm((points - points.mean(0)).reshape(4, -1), 2) / 3**0.5
    assert np.linalg.norm(scene.read_node(shown).points - points.mean(0)) == pytest.approx(1.25 * sd, rel=1e-3)
    assert user["analyzeSlider4"].isHidden() and user["analyzeOn"].isHidden()
    app.paths.append(tmp_path)
    user.press("analyzeSaveButton")
    assert app.opened == [str(tmp_path / "pca 1" / "report.html")]
    assert io.read_surface(tmp_path / "pca 1" / "mean.vtp").points == pytest.approx(points.mean(0), abs=1e-3)


def test_a_table_of_2d_landmarks_gives_plots_tables_and_points(app, tmp_path):
    rng, user = np.random.default_rng(0), User("GPMMModelBuilder")
    shapes = rng.normal(0, 9, 10) + rng.normal(size=(20, 10))
    np.savetxt(tmp_path / "a.csv", shapes, delimiter=",", header="x1,y1,x2,y2,x3,y3,x4,y4,x5,y5", comments="")
    app.paths.append(tmp_path / "a.csv")
    user.press("analyzeFileButton")
    user.choose(analyzeMethod="Two-block PLS")
    user.choose(analyzeBlock="1-2")
    assert "first pair" in user.press("analyzeButton")
    chart = slicer.mrmlScene.GetFirstNodeByName("TWO-BLOCK-PLS Scores plot")
    assert chart.GetNthPlotSeriesNode(0).GetTableNode().GetNumberOfRows() == 20
    assert slicer.mrmlScene.GetFirstNodeByName("TWO-BLOCK-PLS Pairs").GetNumberOfRows() == 4
    points = scene.read_node(slicer.mrmlScene.GetFirstNodeByName("TWO-BLOCK-PLS instance"))
    assert isinstance(points, Landmarks) and points.points.shape == (5, 3)
