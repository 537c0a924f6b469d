"""From examples in correspondence, or from labelled scans, to a statistical model of shapes or of deformations."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from dataclasses import fields, replace
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk

from gpmm.errors import GPMMWarning, InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import listing
from gpmm.geometry.procrustes import POSES, apply_pose, fit_pose, generalised_procrustes
from gpmm.geometry.segmentation import Segmentation
from gpmm.geometry.specimens import centroid_size, chosen, in_common_unit
from gpmm.geometry.surface import Surface
from gpmm.io import SURFACE_SUFFIXES, PathLike, as_image, as_surface
from gpmm.io.files.paths import suffix_of
from gpmm.io.models import as_model
from gpmm.io.priors import as_prior, is_model_file, read_reference
from gpmm.kernels import Kernel, PrincipalComponents, VaryingBSpline
from gpmm.kernels.base import Places
from gpmm.models.build import build
from gpmm.models.learning.amplitudes import learned_prior
from gpmm.models.learning.components import (
    ANALYTIC,
    analytic_weight,
    leading,
    sample_components,
    updated,
    with_components,
)
from gpmm.models.model import Model
from gpmm.models.priors.anatomy import Anatomy
from gpmm.models.priors.default import default_detail
from gpmm.models.template import Template
from gpmm.parallel import single_threaded_blas
from gpmm.progress import Progress, part, silent
from gpmm.registration.surfaces.inputs import is_path
from gpmm.workflows.cohort.runners import Workers
from gpmm.workflows.examples import Example, Examples, Gathered, ReferenceLike, unposed
from gpmm.workflows.learned import CURVES as CURVES
from gpmm.workflows.learned import Learned, components_of
from gpmm.workflows.segment.atlases import Atlases
from gpmm.workflows.segment.library import Library
from gpmm.workflows.segment.templates import example_fits, labelled, learning_fitter, mean_of_atlases, outlines_in

_KEEPING_SIZE = ("none", "rigid")
_RECOGNITION_TOLERANCE = 0.1
"""Relative. An update aligns an example to the mean, which is not quite how it was first aligned."""


class _Sample(NamedTuple):
    """Examples as displacements from one reference."""

    reference: Surface | Anatomy
    """What presets are sized by."""
    domain: Surface | Grid
    places: Places
    displacements: Gathered


def learn(
    examples: Example | Iterable[Example] | Examples | None = None,
    *,
    atlases: Atlases | Library | None = None,
    reference: ReferenceLike | None = None,
    segment: str | None = None,
    pose: str | None = None,
    modes: int | None = None,
    augment: Model | Kernel | PathLike | None = None,
    weight: float | None = None,
    localise: float | None = None,
    update: Model | PathLike | None = None,
    doubtful: bool = False,
    detail: float | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress = silent,
) -> Learned:
    """Learn a model of shapes, or of an image's deformations, from examples or from labelled scans.

    A model of shapes holds their mean and principal components. A model of deformations also holds a learned kernel:
    levels of `gpmm.kernels.VaryingBSpline`, which say how much each place varies, at each scale and in which direction.
    Their amplitudes and the weight of the modes are found by marginal likelihood.

    Parameters
    ----------
    examples
        A cohort or its folder; meshes in correspondence, as objects, arrays, files, a folder or a table; transforms;
        or results of `gpmm.fit` or `gpmm.register`.
    atlases
        In place of examples, labelled scans as for `gpmm.segment`. They are registered to their mean image, which
        takes three registrations each. The model keeps that image with their fused labels and landmarks as its
        `template`, so that `gpmm.segment(scan, model=model)` needs one registration.
    reference
        What the model is built on: by default the cohort's reference, or else the mean shape or image. Transforms need
        their fixed image, or a mesh or segmentation in it, which gives a model of that shape. With atlases, an image
        becomes the template as it is, and is saved in the model.
    segment
        With transforms or atlases, learn the shape of this segment. Of a scan, that is "bone" or a threshold.
    pose
        What is removed from each example: "rigid" (the default for shapes), "similarity", "affine" (the default for
        deformations) or "none". Unless it is "none", examples of the other side are mirrored.
    modes
        The most modes to keep.
    augment
        An analytic prior to add to the modes, as a kernel, a preset's name or a file. For deformations, it takes the
        place of the learned kernel, and "none" leaves the modes alone.
    weight
        The factor on that prior's variance: by default 2 / (2 + the number of examples), and 1 for deformations.
    localise
        Make points that are more than this many millimetres apart independent. It too replaces the learned kernel.
    update
        A learned model, or its file, to which the examples that it lacks are added. Its earlier ones are not needed.
        It keeps its other settings and its template. Modes that were dropped earlier stay lost, and earlier examples
        are not aligned again; otherwise the result is that of learning from all at once.
    doubtful
        Also use a cohort's doubtful cases, and shapes whose size suggests another unit.
    detail
        For deformations, the finest scale in millimetres. By default it is that of a registration to the reference.
    workers, scheduler
        Register the atlases in so many local processes, or on the Dask cluster at this address.
    progress
        A function of the fraction done and the stage. It cancels by raising.

    Returns
    -------
    Learned
        A `Model`, which also has its examples and the curves of its quality until it is saved.

    Examples
    --------
    >>> bone = gpmm.io.read_surface("reference.ply")
    >>> model = gpmm.learn([bone.moved(bone.points * [1, 1, length]) for length in (0.9, 1.0, 1.2)])
    >>> print(f"{model.variances[0] / model.variances.sum():.0%} in the first mode")
    100% in the first mode
    >>> gpmm.write_model(model, "bones.gpmm")
    """
    _check_options(pose, modes, augment, weight, localise, detail)
    if (examples is None) == (atlases is None):
        raise InputError("Give either examples in correspondence, or labelled scans as atlases.")
    earlier = None if update is None else as_model(update)
    if earlier is not None and any(value is not None for value in (pose, augment, localise, detail)):
        raise InputError("An update keeps the model's pose, detail and analytic kernels. Leave those out.")
    pool = Workers.if_given(workers, scheduler)
    progress(0, "Reading")
    template = None if earlier is None else earlier.template
    if atlases is not None:
        registering, progress = part(progress, 0, 0.85), part(progress, 0.85, 1)
        given, template = _registered(Library.of(atlases), reference, segment, earlier, detail, pool, registering)
    else:
        given = Examples.of(examples, doubtful)
        is_mesh = isinstance(reference, Surface) or (is_path(reference) and suffix_of(reference, SURFACE_SUFFIXES))
        if segment is not None or (is_mesh and given.are_transforms):
            given = given.carrying(reference, segment)
        elif reference is not None and earlier is not None:
            raise InputError("An update keeps the model's reference. Leave that out.")
        elif reference is not None:
            given = replace(given, reference=reference)

    reading, learning = part(progress, 0, 0.3), part(progress, 0.3, 0.8)
    gathered = None
    if earlier is not None:
        domain = earlier.surface or earlier.domain
        kernel = _updated_kernel(earlier, _updated(earlier, given, doubtful, reading), modes, learning)
    else:
        if given.are_transforms:
            pose = pose or "affine"
            sample = _deformations(given, pose, detail, reading)
        else:
            pose = pose or "rigid"
            sample = _shapes(given, pose, doubtful, reading)
        domain, gathered = sample.domain, sample.displacements
        learning(0, "Learning")
        components = sample_components(sample.places, gathered.values, pose)
        components = replace(components, fingerprints=gathered.fingerprints)
        if isinstance(domain, Grid) and augment is None and localise is None:
            kernel = learned_prior(components, domain, modes, learning)
        else:
            kernel = _augmented(leading(components, modes), sample.reference, augment, weight, localise)
    model = replace(build(kernel, domain, progress=part(progress, 0.8, 1)), template=template)
    parts = {field.name: getattr(model, field.name) for field in fields(model)}
    if gathered is None:
        return Learned(**parts)
    return Learned(**parts, examples=gathered.values, example_names=gathered.names)


def _check_options(
    pose: str | None,
    modes: int | None,
    augment: object,
    weight: float | None,
    localise: float | None,
    detail: float | None,
) -> None:
    if pose not in (None, "none", *POSES):
        raise InputError(f"Unknown pose {pose!r}. Choose one of none, {', '.join(POSES)}.")
    if any(value is not None and not 0 < value < np.inf for value in (modes, weight, localise, detail)):
        raise InputError("The number of modes, the weight, the radius of localisation and the detail must be positive.")
    if weight is not None and _is_none(augment):
        raise InputError("A weight belongs to an analytic prior. Give one to augment the model with.")


def _is_none(augment: object) -> bool:
    return augment is None or (isinstance(augment, str) and augment.casefold() == "none")


@single_threaded_blas()
def _registered(
    library: Library,
    reference: ReferenceLike | None,
    segment: str | None,
    earlier: Model | None,
    detail: float | None,
    workers: Workers | None,
    progress: Progress,
) -> tuple[Examples, Template | None]:
    """The transforms from a template to labelled scans, and the template; or the shapes of one of its segments."""
    if earlier is not None:
        if earlier.template is None or reference is not None or segment is not None:
            raise InputError("Atlases can only update a model with a template, and without a reference or a segment.")
        image, known = earlier.template.image, outlines_in(earlier.template)
    elif len(library.entries) < 2:
        raise InputError("Learning takes at least two atlases. Give a single one to gpmm segment as it is.")
    else:
        if segment is not None:
            library.check_segment(segment)
        if reference is None:
            image, known = mean_of_atlases(library, workers, part(progress, 0, 0.35))
            progress = part(progress, 0.35, 1)
        else:
            image, known = _as_scan(reference), {}
    fitter, count = learning_fitter(image, known, library, detail, workers), len(library.entries)
    fits, _ = fitter.fit_best(range(count), count, part(progress, 0, 0.45))
    # The template's labels come from fits of the images alone, as a new scan's will, so that its confidences are true.
    template = earlier.template if earlier else None
    template = template or labelled(image, library, fits, part(progress, 0.45, 0.55))
    fits = example_fits(fitter, fits, template, part(progress, 0.55, 1))
    given = Examples([atlas_name(fit.index) for fit in fits], [fit.transform for fit in fits], image)
    if segment is not None:
        return given.carrying(template.segmentation, segment), None
    return given, template


def atlas_name(index: int) -> str:
    """An atlas's name as an example. That of its file may be a patient's."""
    return f"atlas-{index + 1}"


def _as_scan(reference: object) -> sitk.Image:
    scan = read_reference(reference) if is_path(reference) else reference
    if not isinstance(scan, sitk.Image):
        raise InputError("The reference of deformations must be an image. For a shape, name its segment.")
    return as_image(scan)


def _shapes(given: Examples, pose: str, all_sizes: bool, progress: Progress) -> _Sample:
    """Shapes after generalised Procrustes analysis, as displacements from the reference or else from their mean."""
    if isinstance(given.reference, Segmentation | sitk.Image):
        raise InputError("The reference of shapes must be a mesh with their vertices. Give one, or leave it out.")
    surface = given.surface(0) if given.reference is None else as_surface(given.reference)
    gathered = given.shapes(surface, surface.points, "none" if pose == "none" else "rigid", progress)
    if pose in _KEEPING_SIZE and not all_sizes:
        gathered = gathered.in_one_unit()
    shapes = gathered.values
    if pose != "none":
        aligned = generalised_procrustes(shapes, scaling=pose != "rigid")
        size = 1 if pose == "rigid" else aligned.sizes[in_common_unit(aligned.sizes)].mean()
        onto_reference = fit_pose(size * aligned.mean, surface.points)
        for row, shape in enumerate(aligned.shapes):
            unit_shape = unposed(shape, aligned.mean, pose) if pose == "affine" else shape
            shapes[row] = apply_pose(onto_reference, size * unit_shape)
    surface = Surface(shapes.mean(0) if given.reference is None else surface.points, surface.triangles)
    shapes -= surface.points
    return _Sample(surface, surface, surface.points, gathered)


def _deformations(given: Examples, pose: str, detail: float | None, progress: Progress) -> _Sample:
    """Transforms as displacements on a lattice over the reference's anatomy."""
    if given.reference is None:
        raise InputError(
            "Transforms need the image on which they are defined. Give the fixed image as the reference. "
            "If these are labelled scans, give them as atlases: gpmm learn --atlases FOLDER."
        )
    anatomy = Anatomy(_as_scan(given.reference))
    box = anatomy.box
    lattice = Grid.around(box.corners(), detail or default_detail(box), box.direction)
    return _Sample(anatomy, box, lattice, given.fields(lattice, pose, progress))


def _augmented(
    components: PrincipalComponents,
    reference: Surface | Anatomy,
    augment: Model | Kernel | PathLike | None,
    weight: float | None,
    localise: float | None,
) -> Kernel:
    kernel = components if localise is None else components.localised(localise)
    if augment is None or _is_none(augment):
        return kernel
    if isinstance(augment, Kernel):
        analytic = augment
    elif isinstance(augment, Model) or is_model_file(augment):
        analytic = as_model(augment).kernel
    else:
        analytic = as_prior(augment, reference).kernel
    assert components.count is not None
    return kernel + (weight or analytic_weight(components.count, components.places)) * analytic.named(ANALYTIC)


def _updated_kernel(model: Model, components: PrincipalComponents, modes: int | None, progress: Progress) -> Kernel:
    """The model's kernel with new components. A learned kernel is learned again from them."""
    terms = model.kernel.terms()
    if isinstance(components.places, Grid) and any(isinstance(term, VaryingBSpline) for term in terms):
        return learned_prior(components, model.domain, modes, progress)
    return with_components(model.kernel, components_of(model), leading(components, modes))


def _updated(model: Model, given: Examples, all_sizes: bool, progress: Progress) -> PrincipalComponents:
    """The model's components with those of the examples that it lacks."""
    earlier = components_of(model)
    gathered = _gathered_like(model, given, all_sizes, progress)
    fingerprints = np.zeros(0, np.int64) if earlier.fingerprints is None else earlier.fingerprints
    recorded = np.isin(gathered.fingerprints, fingerprints)
    repeated = recorded
    if earlier.count is not None and len(fingerprints) < earlier.count:
        repeated = recorded | _recognised(earlier, gathered.values)
    if repeated.any():
        names = listing(chosen(gathered.names, repeated))
        warnings.warn(f"The model has these examples already, and they count once: {names}.", GPMMWarning, stacklevel=2)
    grown = earlier if repeated.all() and earlier.count else updated(earlier, gathered.take(~repeated).values)
    return replace(grown, fingerprints=np.concatenate([fingerprints, gathered.fingerprints[~recorded]]))


def _gathered_like(model: Model, given: Examples, all_sizes: bool, progress: Progress) -> Gathered:
    """New examples as displacements at a model's places, without the kind of pose that its own examples lack."""
    earlier = components_of(model)
    if given.are_transforms != isinstance(earlier.places, Grid):
        raise InputError(
            "The model and the examples must both be of shapes, or both of deformations of an image. "
            "To add registered scans to a shape model, give the segment or the mesh from which it was learned."
        )
    if isinstance(earlier.places, Grid):
        if given.reference is not None and not Anatomy(_as_scan(given.reference)).box.matches(model.domain):
            raise InputError(
                "The examples were registered to another reference than the model's. Register them to that."
            )
        return given.fields(earlier.places, earlier.pose, progress)
    assert model.surface is not None
    mean = earlier.places + earlier.displacements[0]
    gathered = given.shapes(model.surface, mean, earlier.pose, progress)
    gathered.values[:] -= earlier.places
    if earlier.pose in _KEEPING_SIZE and not all_sizes:  # The model's unit stands, however many differ from it.
        return gathered.in_one_unit([centroid_size(mean)] * len(gathered.names))
    return gathered


def _recognised(components: PrincipalComponents, examples: np.ndarray) -> np.ndarray:
    """Which examples a model without their fingerprints was learned from, such as one from a Statismo file.

    The n examples of a model with n - 1 modes are the corners of a regular simplex in its whitened coordinates: each
    lies in the span of the modes, at a squared Mahalanobis distance of (n - 1)^2 / n from the mean.
    """
    count = components.count or 0
    modes = components.displacements[1:].reshape(len(components.variances), -1)
    if len(modes) < count - 1:
        warnings.warn(
            "The model does not record which examples it has. Give only new ones, or the others count twice.",
            GPMMWarning,
            stacklevel=2,
        )
        return np.zeros(len(examples), bool)
    deviations = (examples - components.displacements[0]).reshape(len(examples), modes.shape[1])
    scores = deviations @ modes.T / components.variances
    residuals = np.linalg.norm(deviations - scores @ modes, axis=1)
    in_span = residuals < _RECOGNITION_TOLERANCE * np.linalg.norm(deviations, axis=1)
    return in_span & np.isclose(np.square(scores).sum(1), (count - 1) ** 2 / count, rtol=_RECOGNITION_TOLERANCE)
