"""Packages that Slicer does not bundle, installed only when a button needs them."""

import importlib
import tempfile
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import slicer
from slicer.i18n import tr as _

from gpmm.scene.worker.process import cool_down


def ensure_package(requirement: str, module: str) -> bool:
    """Whether the module can be imported, after offering to install it. No installed package changes its version."""
    question = _("This needs the Python package {name}. Download and install it now?").format(name=requirement)
    if find_spec(module) is None and slicer.util.confirmOkCancelDisplay(question):
        versions = {package.name: package.version for package in reversed([*metadata.distributions()]) if package.name}
        with tempfile.TemporaryDirectory() as folder:
            constraints = Path(folder, "constraints.txt")
            constraints.write_text("".join(f"{name}=={version}\n" for name, version in versions.items()))
            slicer.util.pip_install([requirement, "--constraint", str(constraints)])
        importlib.invalidate_caches()
        cool_down()
    return find_spec(module) is not None
