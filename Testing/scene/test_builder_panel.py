"""GPMM Model Builder, driven through its widgets."""

from pathlib import Path

import numpy as np
import pytest
import slicer
from slicer_host import cases
from slicer_host.user import User

import gpmm
from gpmm import kernels, scene
from gpmm.geometry.grid import Grid
from gpmm.models.priors.presets import kernel_of
from gpmm.models.template import Template
from gpmm.scene.calls.priors import read_terms
from gpmm.scene.nodes.convert import write_node
from gpmm.scene.views import layouts

pytestmark = pytest.mark.usefixtures("without_worker")


@pytest.fixture
def user(app):
    return User("GPMMModelBuilder")


@pytest.fixture
def arms(app):
    return scene.load_demo(slicer.mrmlScene, 4)


def rows(user):
    return [user["termList"].item(k).text() for k in range(user["termList"].count())]


def test_an_edited_preset_is_built_kept_and_used_for_registration(app, user, arms, tmp_path):
    user.choose(reference=arms[0].volume, preset="Lung")
    user.press("fromPresetButton")
    assert user["preset"].currentText() == "My own kernel terms"
    assert rows(user)[0].startswith("B-spline level") and rows(user)[-1].startswith("Affine")
    count = len(rows(user))
    user.choose(termList=count - 2)
    user.press("removeTermButton")
    user.press("addTermButton")
    user.choose(termKind="B-spline level", termSize=20, termSd=1.25, termRegion=arms[0].segmentation)
    user.choose(termRegionSegment="ulna", termSoftness=20)
    assert (len(rows(user)), rows(user)[-1]) == (count, "B-spline level 20 mm, moves 1.25 mm, in ulna")
    assert "rank" in user.press("buildButton")
    last = scene.read_node(user["model"].currentNode()).kernel.terms()[-1]
    assert isinstance(last, kernels.Weighted) and (last.kernel.spacing, last.kernel.sd) == (20, 1.25)

    before = rows(user)
    cases.reopen(slicer.mrmlScene, tmp_path)
    assert rows(user) == before
    user.press("errorButton")
    chart = slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLPlotViewNode").GetPlotChartNode()
    assert chart.GetTitle() == "Error against rank"
    other, find = User("GPMMRegistration"), slicer.mrmlScene.GetFirstNodeByName
    other.choose(fixedVolume=find("Fixed forearm"), movingVolume=find("Moving forearm"), detail=12)
    other.choose(model=user["model"].currentNode())
    assert other.press("registerButton").startswith("Registered")
    assert cases.error_under(find("Moving forearm transform"), find("Fixed landmarks"), find("Moving landmarks")) < 4


def test_the_terms_of_a_preset_keep_the_lungs_sliding(app, user, tmp_path):
    grid = Grid((30, 40, 40), np.array([-58.5, -58.5, -43.5]), 3 * np.eye(3)[::-1])
    radius = np.hypot(*grid.points().T[:2]).reshape(grid.shape)
    chest = grid.image(np.select([radius < 30, radius < 48], [-820, 50], -1000).astype(np.int16))
    user.choose(reference=write_node(slicer.mrmlScene.AddNewNodeByClass("vtkMRMLScalarVolumeNode"), chest))
    user.press("fromPresetButton")
    app.paths += [tmp_path / "chest.toml"] * 2
    user.press("savePriorButton")
    user.press("loadPriorButton")
    assert rows(user)[-2].endswith("in the lungs") and app.dialogs.pop()
    user.press("buildButton")
    model, points = scene.read_node(user["model"].currentNode()), grid.points()[::997]
    assert model.kernel(points, points) == pytest.approx(
        gpmm.build(gpmm.preset("general", chest), chest).kernel(points, points)
    )


def test_terms_go_to_a_prior_file_and_back(app, user, arms, tmp_path):
    file, add = tmp_path / 'Jörg "1".toml', slicer.mrmlScene.AddNewNodeByClass
    plane, points = add("vtkMRMLMarkupsPlaneNode"), scene.read_node(arms[0].landmarks).points
    plane.AddControlPoint(cases.points_of(arms[0].landmarks)[3])
    plane.SetNormalWorld(1, 2, 0.5)
    user.choose(reference=arms[0].volume, tolerance=7)
    user.press("addTermButton")
    user.choose(termSize=60, termPlane=plane, termShare=70, termAxis="The long axis", termFactor=1.5)
    user.press("addTermButton")
    user.choose(termKind="Wendland", termRegion=arms[0].segmentation, termRegionSegment="ulna", termSoftness=12)
    user.choose(termOutside=True, termAxis="Head to foot")
    image, terms = scene.read_node(arms[0].volume), next(s for s in user.panel.sections if s.tab == "terms")

    def covariance():
        return kernel_of(read_terms(terms.terms()), image)(points, points)

    edited = covariance()
    app.paths += [file, file]
    user.press("savePriorButton")
    prior = gpmm.read_prior(file, image)
    assert prior.kernel(points, points) == pytest.approx(edited) and prior.settings["tolerance"] == pytest.approx(0.07)
    user.choose(termSd=9, tolerance=1)
    user.press("loadPriorButton")
    assert "Replace" in app.dialogs.pop() and user["tolerance"].value() == pytest.approx(7)
    assert covariance() == pytest.approx(edited) and user["termPlane"].currentNode() not in (None, plane)


def test_what_the_form_cannot_show_survives_editing_and_a_saved_scene(app, user, tmp_path):
    text = 'rank = 9\n[[term]]\nkernel = "matern"\nlength = 30\nsd = {}\nnu = 0.5\nfactor = 4\n'
    text += 'region = {{ sphere = [0, 0, 9], radius = 9 }}\n[[term]]\nkernel = "constant"\nsd = 1\n'
    for name, sd in (("loaded", 2), ("expected", 3)):
        (tmp_path / f"{name}.toml").write_text(text.format(sd))
    user.choose(reference=cases.sphere(slicer.mrmlScene))
    ball = scene.read_node(user["reference"].currentNode())
    app.paths += [tmp_path / "loaded.toml", tmp_path / "saved.toml"]
    user.press("loadPriorButton")
    assert rows(user) == [
        f"{term} mm, with more from its file" for term in ("Matern 30 mm, moves 2", "Constant, moves 1")
    ]
    user.choose(termSd=3)
    cases.reopen(slicer.mrmlScene, tmp_path)
    user.press("savePriorButton")
    user.press("buildButton")
    model, points = scene.read_node(user["model"].currentNode()), ball.points[::40]
    expected, saved = (gpmm.read_prior(tmp_path / f"{name}.toml", ball).kernel for name in ("expected", "saved"))
    assert model.rank <= 9 and model.kernel(points, points) == pytest.approx(expected(points, points))
    assert saved(points, points) == pytest.approx(expected(points, points))


def test_a_learned_kernels_amplitudes_are_shown_on_its_template(app, user, arms):
    image = scene.read_node(arms[0].volume)
    grid = Grid.of(image)
    ramp = grid.image(np.broadcast_to(np.linspace(0.5, 1.5, grid.shape[0])[:, None, None], grid.shape).copy())
    model = gpmm.build(kernels.VaryingBSpline.of(40, 2, ramp) + kernels.Constant(9), image)
    user.choose(reference=arms[1].volume)  # It is not the model's, which holds its own anatomy.
    user.choose(model=scene.store_model(slicer.mrmlScene, model.with_template(Template(image)), "Learned"))
    user.press("exploreButton")
    user.choose(amplitudeList=1)
    layers = app.logics.slice("Red").GetSliceCompositeNode()
    assert layers.GetNodeReference("backgroundVolume").GetName() == "Learned template"
    sd = slicer.util.arrayFromVolume(layers.GetNodeReference("foregroundVolume"))
    assert (sd.min(), sd.max()) == pytest.approx((1, 3), rel=0.1)
    surface = slicer.util.getNode("Learned deformed surface")
    colours = slicer.util.arrayFromModelPointData(surface, surface.GetDisplayNode().GetActiveScalarName())
    assert np.corrcoef(colours, grid.to_index(scene.read_node(surface).points)[:, 0])[0, 1] > 0.99


def test_a_preset_asks_for_what_it_needs(app, user, arms, tmp_path):
    user.choose(reference=arms[0].segmentation, referenceSegment="ulna", preset="Symmetric")
    assert "markups plane" in user.press("buildButton") and app.dialogs.pop()
    user.choose(reference=arms[0].volume, preset="Rigid bones in soft tissue")
    user.press("fromPresetButton")
    assert rows(user)[-2].endswith("in Fixed forearm bones")
    app.paths += [tmp_path / "bones.toml"] * 2
    before = rows(user)
    user.press("savePriorButton")
    user.press("loadPriorButton")
    assert [row.partition(", in ")[0] for row in rows(user)] == [row.partition(", in ")[0] for row in before]
    user.choose(preset="Rigid bones in soft tissue", bones=arms[0].segmentation)
    user.press("buildButton")
    assert "rigid radius" in scene.read_node(user["model"].currentNode()).names
    user.press("fromPresetButton")
    assert rows(user)[-2].startswith("Rigid bones") and rows(user)[-2].endswith("in Fixed bones")
    terms = next(section for section in user.panel.sections if section.tab == "terms").terms()
    assert terms[-2].options == scene.preset_terms("bones-in-tissue", arms[0].volume)[-2].options
    assert all("Replace" in app.dialogs.pop() for _ in range(2))


def test_building_again_replaces_its_own_model_but_not_a_loaded_one(app, user, tmp_path):
    user.choose(reference=cases.sphere(slicer.mrmlScene), method="Newton (pivoted Cholesky)", tolerance=20)
    user.press("addTermButton")
    rough, built = user.press("buildButton"), user["model"].currentNode()
    user.choose(tolerance=2)
    assert user.press("refineButton") != rough
    app.paths += [tmp_path / "ball", tmp_path / "ball.gpmm"]
    user.press("buildButton")
    assert user["model"].currentNode() is built
    user.press("saveButton")
    user.press("loadButton")
    loaded = user["model"].currentNode()
    user.press("buildButton")
    assert len({built, loaded, user["model"].currentNode()}) == 3


def test_the_prior_is_shown_on_the_anatomy(app, user, arms):
    user.choose(reference=arms[0].volume)
    layouts.arrange(slicer.mrmlScene, layouts.WITH_PLOT_AND_TABLE)
    assert not user["mode1"].isEnabled()
    assert "prior's variance. The anatomy typically moves" in user.press("previewButton")
    assert app.logics.has_3d_view()
    find, point = slicer.mrmlScene.GetFirstNodeByName, cases.points_of(arms[0].landmarks)[0]
    transform, sd = find("Fixed forearm deformation"), find("Fixed forearm standard deviation")
    free = slicer.util.arrayFromVolume(sd).copy()
    assert app.logics.slice("Red").GetSliceCompositeNode().GetForegroundVolumeID() == sd.GetID()
    assert find("Fixed forearm deformed surface").GetPolyData().GetNumberOfPoints() > 500

    def shift():
        return np.linalg.norm(transform.GetTransformToParent().TransformPoint(point) - point)

    user.choose(mode1=2)
    assert shift() > 2
    user.press("meanButton")
    assert shift() < 1e-9 and user["mode1"].value == 0
    user.choose(landmarks=arms[0].landmarks, landmarkSd=0.1)
    user.press("exploreButton")
    assert (slicer.util.arrayFromVolume(sd) < free).all()
    assert user.press("sampleButton") == "Sample 1."
    assert 0 < shift() < 1
    shown = next(section.shown for section in user.panel.sections if section.tab == "see")
    assert shown.show_modes([400, -400, 400])
    assert all(app.logics.pixels(view).any() for view in layouts.MAIN)  # A fold must not flood the log.
    user.choose(preset="Lung")
    user.press("buildButton")
    assert not user["sampleButton"].isEnabled()


@pytest.mark.usefixtures("without_worker")
def test_only_the_last_prior_is_seen_in_3d(user, arms):
    """Slicer draws all legends in one place."""
    for arm, expected in ((0, ["Fixed"]), (1, ["Moving"]), (0, ["Fixed"])):
        user.choose(reference=arms[arm].volume)
        user.press("previewButton")
        surfaces = slicer.util.getNodes("* deformed surface").items()
        assert [name.split()[0] for name, node in surfaces if node.GetDisplayVisibility()] == expected


def test_an_extra_is_installed_on_request_under_the_bundled_versions(app, monkeypatch):
    from gpmm.scene.gui.extras import ensure_package

    seen = []
    monkeypatch.setattr(slicer.util, "pip_install", lambda words: seen.extend([words[0], Path(words[2]).read_text()]))
    assert ensure_package("numpy", "numpy") and not seen
    assert not ensure_package("an-extra", "an_extra")
    assert "an-extra" in app.dialogs.pop()
    assert seen[0] == "an-extra" and f"numpy=={np.__version__}\n" in seen[1]
