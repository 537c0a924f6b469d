"""The Examples of every docstring in `gpmm` run as doctests. Those of `gpmm.scene` run in Testing/scene.

Each docstring runs in an empty folder that gets the files of `doc_examples` that it names. It sees `gpmm`, `np`, `sitk`
and the names of its own module. To run those of one module:

    pytest Testing/test_docstrings.py -k gpmm.transforms
"""

import ast
import doctest
import importlib
from pathlib import Path

import doc_examples
import numpy as np
import pytest
import SimpleITK as sitk

import gpmm

ROOT = Path(__file__).parents[1]


def docstrings(node, name):
    """The dotted name, first line and text of each docstring in a module or class."""
    if text := ast.get_docstring(node, clean=False):
        yield name, node.body[0].lineno, text
    for child in node.body:
        if isinstance(child, ast.ClassDef | ast.FunctionDef):
            yield from docstrings(child, f"{name}.{child.name}")


def examples():
    """Read from the source, so that collecting the tests imports nothing."""
    for path in sorted(ROOT.glob("gpmm/**/*.py")):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        source = path.read_text("utf-8")
        if ">>>" not in source or module.startswith("gpmm.scene"):
            continue
        for name, line, text in docstrings(ast.parse(source), module):
            if ">>>" in text:
                yield pytest.param(module, name, line, text, id=name)


@pytest.mark.parametrize(("module", "name", "line", "text"), list(examples()))
def test_examples_run(module, name, line, text, tmp_path, monkeypatch):
    module = importlib.import_module(module)
    names = vars(module) | {"gpmm": gpmm, "np": np, "sitk": sitk}
    test = doctest.DocTestParser().get_doctest(text, names, name, module.__file__, line - 1)
    monkeypatch.chdir(tmp_path)
    doc_examples.write_files("".join(example.source for example in test.examples))

    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    if runner.run(test, out=report.append).failed:
        pytest.fail("".join(report), pytrace=False)
