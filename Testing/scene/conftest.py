"""These tests need slicer-core, and those of the panels PySide6 as well. `.ci/slicer` installs both and runs them."""

import sys
import tempfile
from importlib.util import find_spec

import pytest


class Unrunnable(pytest.Module):
    def collect(self):
        pytest.skip("needs slicer-core and PySide6: run .ci/slicer")


def pytest_pycollect_makemodule(module_path, parent):
    needed = ["slicer_core", *["PySide6"] * module_path.stem.endswith("panel")]
    return None if all(map(find_spec, needed)) else Unrunnable.from_parent(parent, path=module_path)


@pytest.fixture(autouse=True)
def temporary(tmp_path_factory, monkeypatch, capfd):
    """The folder for temporary files. A test must leave it empty, and cause no error in VTK, an observer or a slot."""
    folder, raised = tmp_path_factory.mktemp("Jörg 骨 temp"), []
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setattr(sys, "excepthook", lambda kind, error, trace: raised.append(error))
    yield folder
    if raised:
        raise raised[0]
    assert not [line for line in capfd.readouterr().err.splitlines() if "ERR|" in line]
    assert not list(folder.iterdir())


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
    yield _application
    _application.logics.scene.Clear()
    dialogs, _application.dialogs[:] = list(_application.dialogs), []
    assert not dialogs
