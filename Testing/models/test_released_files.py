"""Saved models keep their meaning for ever.

The folder `released` holds a file of every kind of basis, as commit 374671d wrote it in version 1, and the posterior of
a registration in version 2. `values.json` has what that same code computed from them. Never write them again.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from shapes_and_kernels import FUNCTIONS, box, structured

import gpmm
from gpmm import kernels as k
from gpmm.models.low_rank import growth

FOLDER = Path(__file__).with_name("released")
VALUES = json.loads((FOLDER / "values.json").read_text())
ROUNDING = {"version_1_meshes.gpmm": 1e-3, "version_1_components.gpmm": 1e-3}
"""A mesh's examples extend into space through ill-conditioned equations. With them, the code that wrote these files
itself gives values that differ by up to 3e-4 between one processor's BLAS and another's."""


def assert_values(model, name):
    saved = VALUES[name]
    assert (list(model.names), model.rank) == (saved["names"], saved["rank"])
    points = np.array(saved["points"])
    computed = {
        "displacement": model.displacement(np.cos(np.arange(model.rank) ** 2.0), points),
        "covariance": model.covariance(points),
        "mean": model.instance(model.mean_coefficients, points),
    }
    for key, values in computed.items():
        assert np.allclose(values.ravel(), saved[key], rtol=1e-6, atol=ROUNDING.get(name, 1e-6)), f"{name}: {key}"


@pytest.mark.parametrize("name", VALUES)
def test_a_released_file_has_its_values(name):
    assert_values(gpmm.read_model(FOLDER / name, FUNCTIONS), name)


def change_every_constant(monkeypatch):
    """Those of the kernels and models, in every module that has imported them. One is a part of a formula."""
    modules = [module for name, module in sys.modules.items() if name.startswith(("gpmm.models", "gpmm.kernels"))]
    for module in modules:
        for name, value in list(vars(module).items()):
            if name.isupper() and name != "SPLINE_VARIANCE" and type(value) in (int, float):
                monkeypatch.setattr(module, name, value + 1 if isinstance(value, int) else 3 * value)
    choices = growth.DISCRETISATION
    changed = replace(choices, max_step=0.2, step_error=2, truncation_share=0.1, margin=3, warp_bulge=1.6, max_sigmas=9)
    monkeypatch.setattr(growth, "DISCRETISATION", changed)
    monkeypatch.setitem(k.PrincipalComponents.__init__.__kwdefaults__, "centres", 50)


def test_changing_the_constants_changes_no_saved_model(tmp_path, monkeypatch):
    for name in VALUES:
        gpmm.write_model(gpmm.read_model(FOLDER / name, FUNCTIONS), tmp_path / name)
    kernels = [structured(2)[name] for name in ("gaussian", "bent")]
    ranks = [gpmm.build(kernel, box(2), 0.01).rank for kernel in kernels]
    change_every_constant(monkeypatch)
    assert all(gpmm.build(kernel, box(2), 0.01).rank != rank for kernel, rank in zip(kernels, ranks))
    for name in VALUES:
        for folder in (FOLDER, tmp_path):
            assert_values(gpmm.read_model(folder / name, FUNCTIONS), name)


def test_a_file_of_today_does_not_choose_its_layout_again(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        change_every_constant(patch)
        model = gpmm.build(structured(2)["bent"] + structured(2)["symmetric"], box(2))
        gpmm.write_model(model, tmp_path / "m.gpmm")
    points = box(2).corners()
    assert np.array_equal(gpmm.read_model(tmp_path / "m.gpmm", FUNCTIONS).sample(1, points), model.sample(1, points))
