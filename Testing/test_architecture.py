"""Imports point one way, and stay within what Slicer bundles."""

import ast
import graphlib
import re
import sys
from collections import Counter
from functools import cache
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "gpmm"
LAYERS = [
    {"errors", "parallel", "progress"},
    {"pictures"},
    {"geometry"},
    {"mapping"},
    {"io"},
    {"transforms"},
    {"kernels"},
    {"models"},
    {"io.statismo"},
    {"io.models"},
    {"io.priors"},
    {"registration"},
    {"evaluation"},
    {"analysis"},
    {"workflows"},
    {"cli", "scene"},
    {"__init__", "__main__"},
]
HEIGHTS = {name: height for height, layer in enumerate(LAYERS) for name in layer}
BUNDLED = {"numpy", "scipy", "SimpleITK", "vtk", "vtkmodules", "PIL", "pydicom", "packaging"}
ONLY_IN = {
    "scene/": {"slicer", "qt", "ctk", "Elastix", "SampleData"},
    "analysis/": {"sklearn", "pywt"},
    "io/files/hdf.py": {"h5py"},
    "workflows/cohort/": {"dask", "distributed"},
}


@cache
def imports():
    return list(_imports())


def _imports():
    """Every (file, imported module), including imports inside functions."""
    for path in sorted(PACKAGE.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                modules = [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                modules = [f"{node.module}.{alias.name}" for alias in node.names]
            else:
                continue
            yield from ((path.relative_to(PACKAGE).as_posix(), module) for module in modules)


def layer_of(module):
    """The longest name in `LAYERS` that a dotted name within the package starts with, or None."""
    parts = module.split(".")
    return next((name for name in (".".join(parts[:2]), parts[0]) if name in HEIGHTS), None)


def test_no_folder_imports_from_a_later_one():
    wrong = []
    for file, module in imports():
        package, _, name = module.partition(".")
        importer, imported = layer_of(file.removesuffix(".py").replace("/", ".")), layer_of(name)
        if package != "gpmm" or imported == importer or name == "__version__":
            continue
        # A public name, such as gpmm.register, could come from any layer up to the workflows.
        if HEIGHTS[imported or "analysis"] >= max(HEIGHTS[importer], 1):
            wrong.append(f"{file} imports {module}")
    assert not wrong


def test_packages_that_slicer_lacks_stay_in_their_own_files():
    wrong = []
    for file, module in imports():
        allowed = BUNDLED.union({"gpmm"}, *(names for place, names in ONLY_IN.items() if file.startswith(place)))
        if module.split(".")[0] not in allowed | sys.stdlib_module_names:
            wrong.append(f"{file} imports {module}")
    assert not wrong


def test_no_modules_import_each_other_in_a_circle():
    """Not even within functions, or for types alone. `gpmm` and `gpmm.scene` load their names on first use."""
    modules = {file: f"gpmm.{file[:-3]}".replace("/", ".").removesuffix(".__init__") for file, _ in imports()}
    graph = {module: set() for module in modules.values()}
    for file, name in imports():
        imported = name if name in graph else name.rpartition(".")[0]
        if imported in graph and imported not in (modules[file], "gpmm", "gpmm.scene"):
            graph[modules[file]].add(imported)
    assert len(graph) > 100
    graphlib.TopologicalSorter(graph).prepare()


def test_a_class_name_has_one_meaning():
    sources = (path.read_text("utf-8") for path in PACKAGE.rglob("*.py"))
    counts = Counter(name for source in sources for name in re.findall(r"^class ([A-Z]\w*)", source, re.MULTILINE))
    assert len(counts) > 100
    assert [name for name, count in counts.items() if count > 1] == []
