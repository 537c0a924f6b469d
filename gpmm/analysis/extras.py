"""The packages that only some methods need."""

from importlib import import_module
from types import ModuleType

from gpmm.errors import InputError

PACKAGES = {"sklearn": "scikit-learn", "pywt": "PyWavelets"}


def extra(module: str) -> ModuleType:
    """Import a module of the `analysis` extra, or say how to get it."""
    try:
        return import_module(module)
    except ImportError as error:
        package = PACKAGES[module.split(".")[0]]
        raise InputError(f"This method needs {package}. Install it with: pip install {package}") from error
