"""Imports point one way, and stay within what Slicer bundles."""

import ast
import sys
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "gpmm"
LAYERS = [
    {"errors", "parallel", "progress"},
    {"pictures"},
    {"geometry"},
    {"transforms"},
    {"kernels"},
    {"models"},
    {"io"},
    {"registration"},
    {"evaluation"},
    {"analysis"},
    {"workflows"},
    {"cli", "scene"},
    {"__init__", "__main__"},
]
BUNDLED = {"numpy", "scipy", "SimpleITK", "vtk", "vtkmodules", "PIL", "pydicom", "packaging"}
ONLY_IN = {
    "scene/": {"slicer", "qt", "ctk", "Elastix", "SampleData"},
    "analysis/": {"sklearn", "pywt"},
    "io/files/hdf.py": {"h5py"},
    "workflows/cohort/": {"dask", "distributed"},
}


def imports():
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


def test_no_folder_imports_from_a_later_one():
    height = {name: k for k, layer in enumerate(LAYERS) for name in layer}
    wrong = []
    for file, module in imports():
        own, (package, *parts) = file.split("/")[0].removesuffix(".py"), module.split(".")
        if package != "gpmm" or parts[:1] in ([own], ["__version__"]):
            continue
        # A public name, such as gpmm.register, could come from any layer up to the workflows.
        if height.get("".join(parts[:1]), height["analysis"]) >= max(height[own], 1):
            wrong.append(f"{file} imports {module}")
    assert not wrong


def test_packages_that_slicer_lacks_stay_in_their_own_files():
    wrong = []
    for file, module in imports():
        allowed = BUNDLED.union({"gpmm"}, *(names for place, names in ONLY_IN.items() if file.startswith(place)))
        if module.split(".")[0] not in allowed | sys.stdlib_module_names:
            wrong.append(f"{file} imports {module}")
    assert not wrong
