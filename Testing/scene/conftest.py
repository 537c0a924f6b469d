"""These tests need slicer-core, and those of the panels PySide6 as well. `.ci/slicer` installs both and runs them."""

import re
import sys
import tempfile
from importlib.util import find_spec

import pytest

_HOSTS_OWN_WARNINGS = "ColorFiles|sentinel file"


class Unrunnable(pytest.Module):
    def collect(self):
        pytest.skip("needs slicer-core and PySide6: run .ci/slicer")


def pytest_pycollect_makemodule(module_path, parent):
    needed = ["slicer_core", "PySide6"] if module_path.stem.endswith("panel") else ["slicer_core"]
    return None if all(map(find_spec, needed)) else Unrunnable.from_parent(parent, path=module_path)


@pytest.fixture(autouse=True)
def temporary(tmp_path_factory, monkeypatch, capfd):
    """The folder for temporary files. A test must leave it empty, and log nothing but a fold or two."""
    folder, raised = tmp_path_factory.mktemp("Jörg 骨 temp"), []
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setattr(sys, "excepthook", lambda kind, error, trace: raised.append(error))
    yield folder
    if raised:
        raise raised[0]
    log = capfd.readouterr().err.splitlines()
    assert not [line for line in log if "ERR|" in line]
    warned = [line for line in log if "WARN|" in line and not re.search(_HOSTS_OWN_WARNINGS, line)]
    assert len(warned) <= 5 and all("no convergence" in line for line in warned), warned[:3]
    assert not list(folder.iterdir())


@pytest.fixture
def without_worker(monkeypatch):
    """Jobs run in this process. Their arguments and values still go through the worker's files."""
    from slicer_host.cases import WithoutProcess

    from gpmm.scene.calls import base
    from gpmm.scene.worker import process

    monkeypatch.setattr(base, "take_worker", WithoutProcess)
    monkeypatch.setattr(process, "_spare", [WithoutProcess()])  # So that a panel starts none either.


@pytest.fixture
def bare():
    """A scene without the application or any logic."""
    import slicer

    return slicer.vtkMRMLScene()


@pytest.fixture
def logics():
    from slicer_host.logics import Logics

    return Logics()


@pytest.fixture(scope="session")
def _application(tmp_path_factory):
    from slicer_host.application import Application

    application = Application(tmp_path_factory.mktemp("slicer"))
    application.load()
    return application


@pytest.fixture
def app(_application):
    """The application with both modules and an empty scene. A test must take up the dialogs that it causes."""
    _application.logics.scene.Clear()
    _application.logics.forget_extra_views()
    _application.paths.clear()
    yield _application
    _application.logics.scene.Clear()
    dialogs, _application.dialogs[:] = list(_application.dialogs), []
    assert not dialogs
