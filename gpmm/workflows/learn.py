"""From examples in correspondence to a statistical shape or deformation model."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from gpmm.errors import GPMMWarning, InputError
from gpmm.geometry.generalised_procrustes import generalised_procrustes
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import listing
from gpmm.geometry.procrustes import POSES, apply_pose, fit_pose
from gpmm.geometry.sizes import centroid_size, in_common_unit
from gpmm.geometry.specimens import chosen
from gpmm.geometry.surface import Surface
from gpmm.io import SURFACE_SUFFIXES, as_image, as_surface
from gpmm.io.files.paths import suffix_of
from gpmm.io.models import as_model
from gpmm.io.priors import as_prior, is_model_file, read_reference
from gpmm.kernels import Kernel, PrincipalComponents
from gpmm.models.build import build
from gpmm.models.learning.components import (
    ANALYTIC,
    ModelQuality,
    analytic_weight,
    principal_components,
    updated,
    with_components,
)
from gpmm.models.model import Model
from gpmm.models.priors.anatomy import Anatomy
from gpmm.models.priors.default import default_detail
from gpmm.progress import Progress, part, silent
from gpmm.registration.surfaces.inputs import is_path
from gpmm.workflows.examples import Examples, Gathered, unposed

CURVES = {
    "compactness": ("Share of the variance", "How much of the examples' variance the first modes hold."),
    "generalisation": ("Error (mm RMS)", "How far an example lies from the best fit of a model of the others."),
    "specificity": ("Distance (mm RMS)", "How far a random sample lies from the nearest example."),
}
_KEEPING_SIZE = ("none", "rigid")
_RECOGNITION_TOLERANCE = 0.1
"""Relative. An update aligns an example to the mean, which is not quite how it was first aligned."""


@dataclass(frozen=True, eq=False, repr=False)
class Learned(Model):
    """A model that still has the examples from which it was learned. Those are not saved with it."""

    examples: np.ndarray | None = None
    """The displacements (count, n, d) without their poses. None after an update."""
    example_names: tuple[str, ...] = ()
    """Their names, in the same order."""

    @property
    def components(self) -> PrincipalComponents:
        return _components(self)

    @property
    def variances(self) -> np.ndarray:
        """Of the learned modes, summed over the vertices or the lattice, in square millimetres."""
        return self.components.variances

    @cached_property
    def curves(self) -> dict[str, np.ndarray]:
        """Compactness and, with the examples at hand, generalisation and specificity, for 1, 2, ... modes."""
        if self.examples is None:
            return {"compactness": self.variances.cumsum() / self.variances.sum()}
        return vars(ModelQuality.of(self.examples))

    def shape(self, number: int) -> Surface:
        """An example without its pose, on the reference's side."""
        if self.examples is None or self.surface is None:
            raise InputError("Only a model that was just learned from shapes has them.")
        return self.surface.moved(self.points + self.examples[number])

    def summary(self) -> dict[str, Any]:
        """Ready for JSON."""
        known = {"examples": self.components.count, "pose": self.components.pose, "rank": self.rank}
        return known | {"variances": self.variances, **self.curves}

    def page(self) -> str:
        """The curves as one HTML page."""
        from gpmm.evaluation.report.page import document
        from gpmm.evaluation.report.plots import Series, plot

        body = f"<p>{self.components.count} examples, {len(self.variances)} learned modes.</p>"
        for name, values in self.curves.items():
            label, meaning = CURVES[name]
            series = [Series("", range(1, len(values) + 1), values, line, "#0072b2") for line in (True, False)]
            body += f"<h2>{name.capitalize()}</h2><p>{meaning}</p>{plot(series, 'Number of modes', label)}"
        return document("Learned model", body)


def learn(
    examples: Any,
    *,
    reference: Any = None,
    segment: str | None = None,
    pose: str | None = None,
    modes: int | None = None,
    augment: Any = None,
    weight: float | None = None,
    localise: float | None = None,
    update: Any = None,
    doubtful: bool = False,
    progress: Progress = silent,
) -> Learned:
    """The principal components of a cohort's results, of shapes in correspondence, or of transforms.

    reference: what the model is built on. By default it is the cohort's reference, or else the mean shape.
        With transforms, a mesh in their reference image gives a shape model of that mesh.
    segment: with transforms, learn the shape of this segment of the reference: for a scan, "bone" or a threshold.
    pose: what is removed: "rigid" (the default for shapes), "similarity", "affine" (for transforms) or "none".
    modes: the most modes to keep.
    augment: an analytic prior to add, as a kernel, a preset's name or a prior file.
    weight: the factor on its variance. By default it is 2 / (2 + the number of examples), and for images 1.
    localise: points that are further apart than this many millimetres become independent.
    update: a learned model, or its file, to which the examples that it lacks are added. It keeps its other settings.
    doubtful: also use a cohort's doubtful cases, and shapes whose size suggests another unit.
    """
    if pose not in (None, "none", *POSES):
        raise InputError(f"Unknown pose {pose!r}. Choose one of none, {', '.join(POSES)}.")
    if any(value is not None and not 0 < value < np.inf for value in (modes, weight, localise)):
        raise InputError("The number of modes, the weight and the radius of localisation must be positive.")
    if weight is not None and augment is None:
        raise InputError("A weight belongs to an analytic prior. Give one to augment the model with.")
    progress(0, "Reading")
    given = Examples.of(examples, doubtful)
    meshed = isinstance(reference, Surface) or (is_path(reference) and suffix_of(reference, SURFACE_SUFFIXES))
    if segment is not None or (meshed and given.are_transforms):
        given, reference = given.carrying(reference, segment), None
    reading = part(progress, 0, 0.5)
    if update is not None:
        if any(value is not None for value in (reference, pose, augment, localise)):
            raise InputError("An update keeps the model's reference, pose and analytic kernels. Leave those out.")
        kernel, domain = _updated(as_model(update), given, modes, doubtful, reading)
        displacements, names = None, tuple[str, ...]()
    else:
        reference = given.reference if reference is None else reference
        pose = pose or ("affine" if given.are_transforms else "rigid")
        if given.are_transforms:
            source, domain, places, gathered = _deformations(given, reference, pose, reading)
        else:
            source, domain, places, gathered = _shapes(given, reference, pose, doubtful, reading)
        progress(0.5, "Learning")
        displacements, names = gathered.values, gathered.names
        kernel = replace(principal_components(places, displacements, pose, modes), fingerprints=gathered.fingerprints)
        kernel = kernel if localise is None else kernel.localised(localise)
        if augment is not None:
            kernel += (weight or analytic_weight(len(names), places)) * _analytic(augment, source).named(ANALYTIC)
    model = build(kernel, domain, progress=part(progress, 0.6, 1))
    parts = {field.name: getattr(model, field.name) for field in fields(model)}
    return Learned(**parts, examples=displacements, example_names=names)


def _shapes(
    given: Examples, reference: Any, pose: str, all_sizes: bool, progress: Progress
) -> tuple[Any, Any, Any, Gathered]:
    """What presets are sized by, the model's domain, the places, and the displacements there."""
    surface = given.surface(0) if reference is None else as_surface(reference)
    gathered = given.shapes(surface, surface.points, "none" if pose == "none" else "rigid", progress)
    if pose in _KEEPING_SIZE and not all_sizes:
        gathered = gathered.in_one_unit()
    shapes = gathered.values
    if pose != "none":
        found = generalised_procrustes(shapes, scaling=pose != "rigid")
        size = 1 if pose == "rigid" else found.sizes[in_common_unit(found.sizes)].mean()
        back = fit_pose(size * found.mean, surface.points)
        for row, shape in enumerate(found.shapes):
            shapes[row] = apply_pose(back, size * (unposed(shape, found.mean, pose) if pose == "affine" else shape))
    surface = Surface(shapes.mean(0) if reference is None else surface.points, surface.triangles)
    shapes -= surface.points
    return surface, surface, surface.points, gathered


def _deformations(given: Examples, reference: Any, pose: str, progress: Progress) -> tuple[Any, Any, Any, Gathered]:
    if reference is None:
        raise InputError("Transforms need the image on which they are defined. Give the fixed image as the reference.")
    anatomy = Anatomy(as_image(read_reference(reference) if is_path(reference) else reference))
    lattice = Grid.around(anatomy.box.corners(), default_detail(anatomy.box), anatomy.box.direction)
    return anatomy, anatomy.box, lattice, given.fields(lattice, pose, progress)


def _analytic(augment: Any, reference: Any) -> Kernel:
    if isinstance(augment, Kernel):
        return augment
    if is_path(augment) and not is_model_file(augment):
        return as_prior(augment, reference).kernel
    return as_model(augment).kernel


def _updated(
    model: Model, given: Examples, modes: int | None, all_sizes: bool, progress: Progress
) -> tuple[Kernel, Any]:
    known = _components(model)
    if given.are_transforms != isinstance(known.places, Grid):
        raise InputError(
            "The model and the examples must both be of shapes, or both of deformations of an image. "
            "To add registered scans to a shape model, give the segment or the mesh from which it was learned."
        )
    if model.surface is None:
        if given.reference is not None and not Anatomy(as_image(given.reference)).box.matches(model.domain):
            raise InputError(
                "The examples were registered to another reference than the model's. Register them to that."
            )
        gathered = given.fields(known.places, known.pose, progress)
    else:
        mean = known.places + known.displacements[0]
        gathered = given.shapes(model.surface, mean, known.pose, progress)
        gathered.values[:] -= known.places
        if known.pose in _KEEPING_SIZE and not all_sizes:  # The model's unit stands, however many differ from it.
            gathered = gathered.in_one_unit([centroid_size(mean)] * len(gathered.names))
    earlier = np.zeros(0, np.int64) if known.fingerprints is None else known.fingerprints
    repeated = np.isin(gathered.fingerprints, earlier)
    if known.count is not None and len(earlier) < known.count:
        repeated |= _recognised(known, gathered.values)
    if repeated.any():
        names = listing(chosen(gathered.names, repeated))
        warnings.warn(f"The model has these examples already, and they count once: {names}.", GPMMWarning, stacklevel=2)
    grown = known if repeated.all() and known.count else updated(known, gathered.take(~repeated).values, modes)
    fingerprints = np.concatenate([earlier, gathered.fingerprints[~np.isin(gathered.fingerprints, earlier)]])
    kernel = with_components(model.kernel, known, replace(grown, fingerprints=fingerprints))
    return kernel, model.surface or model.domain


def _recognised(known: PrincipalComponents, examples: np.ndarray) -> np.ndarray:
    """Which examples a model without their fingerprints was learned from, such as one from a Statismo file.

    The n examples of a model with n - 1 modes are the corners of a regular simplex in its whitened coordinates: each
    lies in the span of the modes, at a squared Mahalanobis distance of (n - 1)^2 / n from the mean.
    """
    count, modes = known.count or 0, known.displacements[1:].reshape(len(known.variances), -1)
    if len(modes) < count - 1:
        warnings.warn(
            "The model does not record which examples it has. Give only new ones, or the others count twice.",
            GPMMWarning,
            stacklevel=2,
        )
        return np.zeros(len(examples), bool)
    deviations = (examples - known.displacements[0]).reshape(len(examples), modes.shape[1])
    scores = deviations @ modes.T / known.variances
    residuals = np.linalg.norm(deviations - scores @ modes, axis=1)
    in_span = residuals < _RECOGNITION_TOLERANCE * np.linalg.norm(deviations, axis=1)
    return in_span & np.isclose(np.square(scores).sum(1), (count - 1) ** 2 / count, rtol=_RECOGNITION_TOLERANCE)


def _components(model: Model) -> PrincipalComponents:
    for node in model.kernel.walk():
        if isinstance(node, PrincipalComponents):
            return node
    raise InputError("The model has no learned part to update. Make one with gpmm learn.")
