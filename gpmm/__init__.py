"""Gaussian Process Morphable Models. All coordinates are world LPS millimetres."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Public names load on first use, so that each command pays only for what it needs.
_HOMES = {
    "GPMMError": "gpmm.errors",
    "GPMMWarning": "gpmm.errors",
    "InputError": "gpmm.errors",
    "RegistrationError": "gpmm.errors",
    "analyze": "gpmm.workflows.analyze",
    "assess": "gpmm.workflows.evaluate",
    "compare": "gpmm.workflows.compare",
    "evaluate": "gpmm.workflows.evaluate",
    "register": "gpmm.registration.register",
    "Registration": "gpmm.registration.result",
    "fit": "gpmm.registration.surfaces.fit",
    "cohort": "gpmm.workflows.cohort.run",
    "learn": "gpmm.workflows.learn",
    "Model": "gpmm.models.model",
    "build": "gpmm.models.build",
    "preset": "gpmm.models.presets",
    "read_model": "gpmm.io.models",
    "read_prior": "gpmm.io.priors",
    "write_model": "gpmm.io.models",
    "tune": "gpmm.models.tuning",
}
_SUBPACKAGES = ("io", "kernels", "scene")

__all__ = [*_HOMES]


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"gpmm.{name}")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'gpmm' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*_HOMES, *_SUBPACKAGES]
