"""docs/slicer.md, as it is written: the tutorial's steps, the console's code, and the names in both."""

import re
import shutil
from functools import partial

import numpy as np
import pytest
import slicer
from PySide6 import QtWidgets
from slicer_host import cases, tutorial
from slicer_host.application import CHECKOUT
from slicer_host.user import User

import gpmm.scene

pytestmark = pytest.mark.usefixtures("without_worker")


@pytest.fixture
def coarse(app, monkeypatch):
    load = gpmm.scene.load_demo
    monkeypatch.setattr(gpmm.scene, "load_demo", lambda scene, voxel=1: load(scene, 5), raising=False)
    for name in ("register", "compare"):
        call = getattr(gpmm.scene, name)
        monkeypatch.setattr(call, "task", partial(lambda task, *a, **k: task(*a, **k | {"detail": 15}), call.task))


@pytest.mark.skipif(not shutil.which("elastix"), reason="needs elastix")
def test_the_tutorial(app, coarse, monkeypatch, tmp_path):
    cases.hurry_elastix(monkeypatch, tmp_path, 5)
    app.paths.append(tmp_path / "report.html")
    user, find, said = User("GPMMRegistration"), slicer.util.getNode, {}
    for place in tutorial.follow(app):
        said[place] = user.wait()
        if place == "Follow up a lesion":
            table = slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLTableViewNode").GetTableNode()
            assert {table.GetCellText(row, 1) for row in range(6)} == {"both", "fixed", "moving"}
    assert "Mean error on 10 landmarks not used in the fit" in said["Check the result"]
    assert "Fixed bones on Moving forearm" in said["Follow up a lesion"]
    assert "Used: Fixed landmarks, Moving landmarks" in said["Add landmarks"]
    assert "landmarks not used" not in said["Add landmarks"]
    assert "Elastix" in (tmp_path / "report.html").read_text("utf-8") and app.opened.pop()
    assert "Used: Fixed forearm model" in said["Design a prior"]
    assert cases.error_under(find("Moving forearm transform"), find("Fixed landmarks"), find("Moving landmarks")) < 3


def test_the_console_code(app, coarse):
    names = {"slicer": slicer}
    for code in re.findall(r"```python\n(.*?)```", tutorial.PAGE, re.DOTALL):
        exec(code, names)
    assert cases.error_under(names["result"].transform, names["fixed"].landmarks, names["moving"].landmarks) < 5
    assert np.isfinite(cases.points_of(names["shapes"].shape)).all()


def test_the_sample_data_need_no_restart_after_dragging_the_folder_in(app, monkeypatch):
    monkeypatch.setattr(app, "samples", {})
    module = app.modules["GPMMRegistration"]
    module.code["GPMMRegistration"](module)
    assert "GPMM Forearms" in app.samples


def test_every_name_exists(app):
    windows = [User(name).window for name in app.modules]
    shown = {tutorial.caption(own) for window in windows for own in window.findChildren(QtWidgets.QWidget)}
    tabs = [User(name).panel.tabs.qt for name in app.modules]
    shown |= {bar.tabText(k) for bar in tabs for k in range(bar.count())}
    shown |= {*app.samples, *(module.title for module in app.modules.values())}
    slicers = {"Add Python scripted modules to the application", "Registration"}
    pages = tutorial.PAGE + (CHECKOUT / "docs" / "reference" / "slicer.md").read_text("utf-8")
    assert set(re.findall(r"\*\*(.+?)\*\*", " ".join(pages.split()))) <= shown | slicers
    assert set(re.findall(r"gpmm\.scene\.(\w+)", pages)) <= set(gpmm.scene.__all__)
    for file in re.findall(r"[\w./]+/\w+\.(?:py|json)", pages):
        assert (CHECKOUT / file).is_file()
