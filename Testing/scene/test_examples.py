"""The Examples in the docstrings of `gpmm.scene` run, in a scene that holds the nodes which they name."""

import doctest
import re
import shutil

import doc_examples
import numpy as np
import pytest
import slicer
from bones import bone
from slicer_host import cases

import gpmm
from gpmm.scene.nodes.convert import add_node

pytestmark = [pytest.mark.usefixtures("without_worker"), pytest.mark.filterwarnings("ignore::gpmm.GPMMWarning")]


@pytest.fixture(scope="module", autouse=True)
def _files_outlive_each_test():
    doc_examples._store()


def nodes_for(code, scene):
    names = {}
    if re.search(r"\b(fixed|moving)\.|sequence", code):
        names["fixed"], names["moving"] = gpmm.scene.load_demo(scene, 5)
    if re.search(r"\bbones[\[)]", code):
        names["bones"] = [add_node(scene, f"bone {seed}", bone(seed, 200)) for seed in range(4)]
    for folder in re.findall(r"planning_ct|cbct_1", code):
        names[folder] = add_node(scene, folder, gpmm.io.read_image(folder))
    if "sequence" in code:
        names["sequence"], volume = scene.AddNewNodeByClass("vtkMRMLSequenceNode", "4DCT"), names["fixed"].volume
        for number in range(3):
            names["sequence"].SetDataNodeAtValue(volume, str(number))
            volume.SetOrigin(np.add(volume.GetOrigin(), 1))
    return names


@pytest.mark.parametrize("name", sorted(set(gpmm.scene.__all__) - {"Term"}))  # That class is the core's.
def test_the_examples_run(name, logics, tmp_path, monkeypatch):
    if name == "compare":
        if not shutil.which("elastix"):
            pytest.skip("needs elastix")
        cases.hurry_elastix(monkeypatch, tmp_path, 5)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(slicer, "mrmlScene", logics.scene, raising=False)
    test = doctest.DocTestParser().get_doctest(getattr(gpmm.scene, name).__doc__, {}, name, None, 0)
    code = "".join(example.source for example in test.examples)
    assert code
    doc_examples.write_files(code)
    test.globs.update(nodes_for(code, logics.scene), gpmm=gpmm, slicer=slicer)
    report = []
    assert not doctest.DocTestRunner().run(test, out=report.append).failed, "".join(report)
