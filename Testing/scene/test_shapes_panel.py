"""Surface fits, cohorts and learning, driven through the two modules' widgets."""

import numpy as np
import pytest
import slicer
from bones import bone, errors, posed
from slicer_host.user import User

from gpmm import io, scene
from gpmm.scene.nodes.convert import write_node


def model_node(name, surface):
    node = write_node(slicer.mrmlScene.AddNewNodeByClass("vtkMRMLModelNode", name), surface)
    node.CreateDefaultDisplayNodes()
    return node


def test_a_model_is_learned_exported_imported_and_splits_off_a_pathology(app, tmp_path):
    builder, user, mean = User("GPMMModelBuilder"), User("GPMMRegistration"), bone(count=300)
    builder.choose(learnExamples=[model_node(f"b{k}", bone(k, 300)) for k in range(6)], learnModes=4)
    assert builder.press("learnButton") == "Learned from 6 examples. Modes: 4."
    builder.press("generalisationButton")
    assert slicer.mrmlScene.GetFirstNodeByName("Learned from 6 generalisation").GetNumberOfPlotSeriesNodes() == 1
    learned = scene.read_node(builder["model"].currentNode())
    app.paths += [tmp_path / "bones.h5.json"] * 2
    builder.press("exportStatismoButton")
    builder.press("importStatismoButton")
    imported = builder["model"].currentNode()
    assert scene.read_node(imported).kernel.variances == pytest.approx(learned.kernel.variances, rel=1e-5)

    centre, healthy = mean.points[np.argmin(mean.points[:, 1])], bone(9, 300)
    lesion = np.exp(-np.sum((mean.points - centre) ** 2, 1, keepdims=True) / 12**2) * [0, -6, 0]
    truth = posed(healthy.moved(healthy.points + lesion), 0, mirrored=True)
    region = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLMarkupsROINode")
    region.SetCenter(*centre * [-1, -1, 1])
    region.SetSize(32, 16, 32)
    user.choose(targetSurface=model_node("patient", truth), surfaceModel=imported, pathologyRegion=region)
    user.choose(surfaceSide="Other side (mirror)")
    assert "of the reference is matched" in user.press("fitSurfaceButton")
    fitted, rest = map(slicer.mrmlScene.GetFirstNodeByName, ("bones on patient", "patient healthy part"))
    assert errors(scene.read_node(fitted), truth).mean() < 1
    assert errors(scene.read_node(rest), posed(healthy, 0, mirrored=True)).max() < 3
    assert fitted.GetDisplayNode().GetActiveScalarName() == "Pathology" and not rest.GetDisplayVisibility()
    user.press("showUncertaintyButton")
    assert fitted.GetDisplayNode().GetActiveScalarName() == "Uncertainty"


def test_a_folder_is_registered_and_learned_from(app, tmp_path):
    builder, user = User("GPMMModelBuilder"), User("GPMMRegistration")
    for name, seed in (("a1", 1), ("a2", 2), ("other", 3)):
        io.write_surface(posed(bone(seed, 200), seed), tmp_path / f"{name}.ply")
    user.choose(cohortReference=model_node("reference", bone(count=200)))
    user["cohortPattern"].setText("a*")
    app.paths += [tmp_path, tmp_path / "out", tmp_path / "out"]
    assert user.press("cohortFolderButton").startswith("2 cases are fine, 0 doubtful and 0 failed.")
    assert slicer.mrmlScene.GetFirstNodeByName("reference cohort").GetCellText(1, 0) == "a2"
    assert builder.press("learnFolderButton") == "Learned from 2 examples. Modes: 1."
