"""GPMM in a 3D Slicer scene: calls that take nodes and return nodes.

Every call works in its inputs' own scene, with or without the application. A long one runs in a worker process, takes
`progress`, a function of the fraction done and the stage, and changes the scene only once its whole result is there.
In the examples, `fixed` and `moving` are the two forearms from `load_demo`.

Each folder imports only from those before it: `worker`, `jobs`, `nodes`, `views`, `calls`, `gui`.
"""

from importlib import import_module
from typing import Any

# Names load on first use, so that the worker process can import this package without Slicer's libraries.
_MODULES = {
    "calls.analysis": "analyze",
    "calls.carrying": "carry",
    "calls.demo": "load_demo",
    "calls.exploring": "explore show_sample",
    "calls.live": "LiveLandmarks",
    "calls.models": "build_model load_model refine_model save_model",
    "calls.phases": "mid_position register_sequence",
    "calls.priors": "Term load_prior preset_terms save_prior",
    "calls.radiotherapy": "accumulate export_dicom load_rt",
    "calls.registration": "compare register save_report",
    "calls.segmenting": "fill_surface segment",
    "calls.shapes": "fit_surface learn_model register_cohort",
    "nodes.convert": "read_node",
    "nodes.models": "store_model",
    "nodes.segmentations": "Segments",
    "views.overlays": "overlay",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"gpmm.scene.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'gpmm.scene' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
