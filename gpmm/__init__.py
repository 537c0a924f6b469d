"""Gaussian Process Morphable Models. All coordinates are world LPS millimetres.

    result = gpmm.register("fixed.nrrd", "moving.nrrd")
    gpmm.io.write_transform(result.transform, "T.h5")
    gpmm.io.write_image(result.warp(), "warped.nrrd")

`register` takes images and `fit` surfaces; `assess`, `evaluate` and `compare` score a registration. `build` makes a
model of a prior from `gpmm.kernels`, and `cohort`, `learn` and `analyze` work on many cases. `accumulate` sums the
doses of a treatment, and `segment` labels a scan from atlases. `gpmm.io` reads and writes files, and `gpmm.transforms`
applies any ITK transform. Failures that a user can act on are a `GPMMError`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # For editors and type checkers, which cannot follow `_HOMES`.
    from gpmm import io as io
    from gpmm import kernels as kernels
    from gpmm import scene as scene
    from gpmm import transforms as transforms
    from gpmm.analysis.result import Analysis as Analysis
    from gpmm.analysis.result import Sliders as Sliders
    from gpmm.errors import GPMMError as GPMMError
    from gpmm.errors import GPMMWarning as GPMMWarning
    from gpmm.errors import InputError as InputError
    from gpmm.errors import RegistrationError as RegistrationError
    from gpmm.evaluation.quality import Quality as Quality
    from gpmm.evaluation.report.saving import Report as Report
    from gpmm.evaluation.structures import StructureChange as StructureChange
    from gpmm.geometry.grid import Grid as Grid
    from gpmm.geometry.landmarks import LandmarkPairs as LandmarkPairs
    from gpmm.geometry.landmarks import Landmarks as Landmarks
    from gpmm.geometry.segmentation import Segment as Segment
    from gpmm.geometry.segmentation import Segmentation as Segmentation
    from gpmm.geometry.surface import Surface as Surface
    from gpmm.io.models import read_model as read_model
    from gpmm.io.models import write_model as write_model
    from gpmm.io.priors import Prior as Prior
    from gpmm.io.priors import read_prior as read_prior
    from gpmm.io.priors import write_prior as write_prior
    from gpmm.models.learning.tuning import tune as tune
    from gpmm.models.model import Model as Model
    from gpmm.models.priors.presets import kernel_of as kernel_of
    from gpmm.models.priors.presets import preset as preset
    from gpmm.models.priors.presets import preset_terms as preset_terms
    from gpmm.models.priors.terms import Term as Term
    from gpmm.models.spectrum import Modes as Modes
    from gpmm.models.template import Template as Template
    from gpmm.models.terms import Accuracy as Accuracy
    from gpmm.registration.diagnostics import Diagnostic as Diagnostic
    from gpmm.registration.register import register as register
    from gpmm.registration.result import Registration as Registration
    from gpmm.registration.settings import Settings as Settings
    from gpmm.registration.surfaces.fit import fit as fit
    from gpmm.registration.surfaces.result import SurfaceFit as SurfaceFit
    from gpmm.workflows.accumulate.fractions import Fraction as Fraction
    from gpmm.workflows.accumulate.histograms import Histogram as Histogram
    from gpmm.workflows.accumulate.result import Accumulation as Accumulation
    from gpmm.workflows.accumulate.run import accumulate as accumulate
    from gpmm.workflows.analyze import analyze as analyze
    from gpmm.workflows.build import build as build
    from gpmm.workflows.cohort.run import cohort as cohort
    from gpmm.workflows.cohort.table import Cohort as Cohort
    from gpmm.workflows.compare import compare as compare
    from gpmm.workflows.evaluate import assess as assess
    from gpmm.workflows.evaluate import evaluate as evaluate
    from gpmm.workflows.evaluate import structure_changes as structure_changes
    from gpmm.workflows.evaluate import subtract as subtract
    from gpmm.workflows.learn import learn as learn
    from gpmm.workflows.learned import Learned as Learned
    from gpmm.workflows.phases.result import Breathing as Breathing
    from gpmm.workflows.phases.run import register_phases as register_phases
    from gpmm.workflows.segment.atlases import Atlas as Atlas
    from gpmm.workflows.segment.meshes import voxelise as voxelise
    from gpmm.workflows.segment.result import Segmented as Segmented
    from gpmm.workflows.segment.run import segment as segment

__version__ = "0.4.0"

# Public names load on first use, so that each command pays only for what it needs.
_HOMES = {
    "GPMMError": "gpmm.errors",
    "GPMMWarning": "gpmm.errors",
    "InputError": "gpmm.errors",
    "RegistrationError": "gpmm.errors",
    "Grid": "gpmm.geometry.grid",
    "LandmarkPairs": "gpmm.geometry.landmarks",
    "Landmarks": "gpmm.geometry.landmarks",
    "Segment": "gpmm.geometry.segmentation",
    "Segmentation": "gpmm.geometry.segmentation",
    "Surface": "gpmm.geometry.surface",
    "read_model": "gpmm.io.models",
    "write_model": "gpmm.io.models",
    "Prior": "gpmm.io.priors",
    "read_prior": "gpmm.io.priors",
    "write_prior": "gpmm.io.priors",
    "build": "gpmm.workflows.build",
    "tune": "gpmm.models.learning.tuning",
    "Model": "gpmm.models.model",
    "kernel_of": "gpmm.models.priors.presets",
    "preset": "gpmm.models.priors.presets",
    "preset_terms": "gpmm.models.priors.presets",
    "Term": "gpmm.models.priors.terms",
    "Modes": "gpmm.models.spectrum",
    "Template": "gpmm.models.template",
    "Accuracy": "gpmm.models.terms",
    "Diagnostic": "gpmm.registration.diagnostics",
    "register": "gpmm.registration.register",
    "Registration": "gpmm.registration.result",
    "Settings": "gpmm.registration.settings",
    "fit": "gpmm.registration.surfaces.fit",
    "SurfaceFit": "gpmm.registration.surfaces.result",
    "Accumulation": "gpmm.workflows.accumulate.result",
    "Histogram": "gpmm.workflows.accumulate.histograms",
    "Fraction": "gpmm.workflows.accumulate.fractions",
    "accumulate": "gpmm.workflows.accumulate.run",
    "analyze": "gpmm.workflows.analyze",
    "Analysis": "gpmm.analysis.result",
    "Sliders": "gpmm.analysis.result",
    "cohort": "gpmm.workflows.cohort.run",
    "Cohort": "gpmm.workflows.cohort.table",
    "compare": "gpmm.workflows.compare",
    "Report": "gpmm.evaluation.report.saving",
    "Quality": "gpmm.evaluation.quality",
    "StructureChange": "gpmm.evaluation.structures",
    "assess": "gpmm.workflows.evaluate",
    "evaluate": "gpmm.workflows.evaluate",
    "structure_changes": "gpmm.workflows.evaluate",
    "subtract": "gpmm.workflows.evaluate",
    "learn": "gpmm.workflows.learn",
    "Learned": "gpmm.workflows.learned",
    "Breathing": "gpmm.workflows.phases.result",
    "register_phases": "gpmm.workflows.phases.run",
    "Atlas": "gpmm.workflows.segment.atlases",
    "voxelise": "gpmm.workflows.segment.meshes",
    "Segmented": "gpmm.workflows.segment.result",
    "segment": "gpmm.workflows.segment.run",
}
_SUBPACKAGES = ("io", "kernels", "scene", "transforms")

if not TYPE_CHECKING:  # A type checker would take this for an empty list.
    __all__ = [*_HOMES]


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"gpmm.{name}")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'gpmm' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*_HOMES, *_SUBPACKAGES, "__version__"]
