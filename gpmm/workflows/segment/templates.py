"""A labelled template: making one from atlases, and segmenting a scan with it in one registration."""

from __future__ import annotations

import warnings
from dataclasses import replace

import numpy as np
import SimpleITK as sitk

from gpmm import transforms
from gpmm.errors import GPMMWarning, InputError, RegistrationError
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import Landmarks
from gpmm.geometry.metadata import copy_metadata
from gpmm.geometry.procrustes import apply_pose
from gpmm.io import as_image
from gpmm.kernels import VaryingBSpline
from gpmm.mapping.chain import Chain
from gpmm.models.model import Model
from gpmm.models.template import Template
from gpmm.progress import Progress, part
from gpmm.registration.images.channels import overlapping
from gpmm.registration.result import Registration
from gpmm.registration.start.choice import given_pose
from gpmm.workflows.cohort.runners import Workers
from gpmm.workflows.cohort.template import mean_image
from gpmm.workflows.segment.appearance import LandmarkFilters, patches
from gpmm.workflows.segment.atlases import Atlas
from gpmm.workflows.segment.consensus import fuse
from gpmm.workflows.segment.fits import AtlasFit, Fitter
from gpmm.workflows.segment.labels import stated_confidence, tags_with
from gpmm.workflows.segment.library import Library
from gpmm.workflows.segment.outlines import Outlines, outlines_of
from gpmm.workflows.segment.points import fused_landmarks
from gpmm.workflows.segment.regions import Intensities
from gpmm.workflows.segment.registering import (
    Options,
    coarse_grid,
    coarse_uncertainty,
    register_quietly,
    settings_of,
    staged,
)
from gpmm.workflows.segment.result import TEMPLATE, AtlasOutcome, Segmented

INVERSE_SPACING = 0.7
"""The knots of the mapping from a scan to the template are this share of the fit's finest scale apart."""
MAX_LABEL_VOXELS = 16_000_000
"""A template's labels have half its voxel size, which keeps where the vote put their outlines, up to so many voxels."""


def learning_fitter(
    image: sitk.Image, known: Outlines, library: Library, detail: float | None, workers: Workers | None
) -> Fitter:
    """For registering atlases to a template, whose segments may be `known`."""
    library.check_dimension(image.GetDimension(), "the template")
    options = {"subjects": "different", "detail": detail}
    return Fitter(Intensities.of(image, "The template"), library, options, workers, known)


def mean_of_atlases(library: Library, workers: Workers | None, progress: Progress) -> tuple[sitk.Image, Outlines]:
    """The atlases' mean intensity in their mean shape, and roughly where the segments lie in that.

    They are registered to the one with the most labels, by their segments as well as their images. Only what at least
    two scans show is kept, so that no part of the mean is one person's scan.
    """
    indices = range(len(library.entries))
    first = max(indices, key=lambda index: len(library.contents(index)))
    entry, others = library.entries[first], [index for index in indices if index != first]
    reference = entry.read()
    library.check_dimension(reference.grid.dimension, f"atlas {entry.atlas.name}")
    known = outlines_of(entry, reference)
    fitter = learning_fitter(reference.image, known, library, None, workers)
    with warnings.catch_warnings(action="ignore", category=GPMMWarning):  # The fits to the mean will have their say.
        if reference.segments is None:
            fits, _ = fitter.fit_best(others, len(others), progress)
        else:  # The poses come first, since segments would drag an atlas from the wrong neighbour.
            aligner = replace(fitter, options={**fitter.options, "deformable": False})
            fits, _ = aligner.fit_best(others, len(others), part(progress, 0, 0.3))
            fits = fitter.guided(fits, entry.keyed(reference.segments), part(progress, 0.3, 1))
    # The mean of a CT and an MR would be neither.
    mappings = {fit.index: fit.transform for fit in fits if not fit.multimodal}
    if not mappings:
        raise RegistrationError(
            f"No other atlas has the contrast of {entry.atlas.name}, so they have no mean. "
            "Give one of them as the reference, or leave that atlas out."
        )
    mappings[first] = transforms.to_itk(np.eye(reference.grid.dimension + 1))
    cases = ((as_image(library.entries[index].atlas.image), mapping) for index, mapping in mappings.items())
    image, to_mean = mean_image(reference.image, cases, min_scans=2)
    return image, {key: transforms.map_points(to_mean, points) for key, points in known.items()}


def example_fits(fitter: Fitter, fits: list[AtlasFit], template: Template, progress: Progress) -> list[AtlasFit]:
    """The fits to learn a prior from. Segments guide them, so that they also hold what the images do not show."""
    if template.segmentation is None or not template.segmentation.drawn():
        return fits
    (entry,) = library_of(template).entries
    with warnings.catch_warnings(action="ignore", category=GPMMWarning):  # The first fits have had their say.
        return fitter.guided(fits, entry.keyed(template.segmentation), progress)


def labelled(image: sitk.Image, library: Library, fits: list[AtlasFit], progress: Progress) -> Template:
    """An image with the segments and landmarks of the atlases that were registered to it."""
    scan = Intensities.of(image, "The template")
    landmarks = filters = None
    if library.landmark_labels:
        landmarks, filters = fused_landmarks(library, fits, Grid.of(image))
    segmentation = None
    if library.segments:
        finer = replace(scan, image=_finer_round_labels(image, fits))
        # A template stands for all its atlases, and not for those that happen to look most like their mean.
        segmentation = fuse(finer, library, fits, landmarks, False, progress, by_match=False).segmentation
    if filters is None:
        return Template(image, segmentation, landmarks)
    return Template(image, segmentation, landmarks, filters.values, float(np.linalg.norm(filters.steps[:, 0])))


def library_of(template: Template) -> Library:
    """The template as the only atlas."""
    if template.segmentation is None and template.landmarks is None:
        raise InputError("The model's template has neither labels nor landmarks. Learn it from labelled scans.")
    return Library.of([Atlas(template.image, template.segmentation, template.landmarks, TEMPLATE)])


def outlines_in(template: Template) -> Outlines:
    """Where a template's segments lie."""
    if template.segmentation is None:
        return {}
    (entry,) = library_of(template).entries
    return outlines_of(entry, entry.read())


def segment_with_model(
    scan: Intensities, model: Model, options: Options, refine: bool, progress: Progress
) -> Segmented:
    """Register a model's template to the scan, and carry its labels over. `options` take the scan for fixed."""
    template = model.template
    assert template is not None
    library = library_of(template)
    grid = Grid.of(scan.image)
    library.check_dimension(grid.dimension, "the scan")
    registering = staged(part(progress, 0, 0.85), "Registering the model")
    result = register_quietly(template.image, scan.image, _exchanged(options, model, scan.image), registering)
    to_template = _inverse(result)
    on_template, coarse = coarse_uncertainty(result), coarse_grid(grid)
    largest = sitk.GetArrayViewFromImage(on_template).max()
    uncertainty = coarse.image(np.nan_to_num(transforms.probe(on_template, to_template, coarse), nan=largest))
    entry = library.entries[0]
    fit = AtlasFit.of(0, entry, entry.read(), result, to_template, result.to_moving, uncertainty)
    for doubt in fit.doubts:
        warnings.warn(doubt, GPMMWarning, stacklevel=3)
    landmarks = None if template.landmarks is None else _landmarks(scan, template, result, refine)
    fused = fuse(scan, library, [fit], landmarks, refine, part(progress, 0.9, 1))
    outcome = AtlasOutcome(TEMPLATE, "used", fit.doubts, to_template)
    return replace(_within_agreement(fused, library), atlases=(outcome,))


def _inverse(result: Registration) -> sitk.Transform:
    """From the moving image to the fixed one: a spline through the exact inverse on a lattice over the fitted box.

    `transforms.invert` is true to a tenth of a voxel everywhere, which takes longer than the registration.
    """
    undo_pose = np.linalg.inv(result.pose)
    if result.fit is None:
        return transforms.to_itk(undo_pose)
    assert result.settings.detail is not None
    spacing = INVERSE_SPACING * result.settings.detail
    box = overlapping(result.moving.grid, result.fit.box, result.pose)
    lattice = Grid.around(box.corners(), spacing, box.direction).pad(1)
    points = lattice.points()
    preimages = Chain.of(result.transform, lattice.dimension).solve(points.T, tolerance=spacing / 100).T
    displacements = (apply_pose(result.pose, preimages) - points).T.reshape(-1, *lattice.shape)
    return transforms.to_itk(undo_pose, transforms.Spline.through(displacements, lattice))


def _exchanged(options: Options, model: Model, scan: sitk.Image) -> Options:
    """The options for a registration with the scan as the moving image, since the prior lies on the template."""
    settings = settings_of(options)
    pose = given_pose(settings.alignment, model.domain.dimension, scan)
    spacings = [node.spacing for node in model.kernel.walk() if isinstance(node, VaryingBSpline)]
    settings = replace(
        settings,
        subjects="different" if settings.subjects == "auto" else settings.subjects,
        directions="both" if settings.directions == "auto" else settings.directions,
        alignment=settings.alignment if pose is None else np.linalg.inv(pose),
        detail=min(spacings, default=None) if settings.detail is None else settings.detail,
        fixed_units=settings.moving_units,
        moving_units=settings.fixed_units,
        keep_failed=False,
    )
    masks = {"moving_mask": options.get("fixed_mask"), "moving_exclude": options.get("fixed_exclude")}
    return {"model": model, "settings": settings, **masks}


def _landmarks(scan: Intensities, template: Template, result: Registration, refine: bool) -> Landmarks:
    """The template's landmarks in the scan. Their covariances hold the atlases' scatter and the fit's uncertainty."""
    landmarks, d = template.landmarks, template.image.GetDimension()
    assert landmarks is not None
    points, placed = landmarks.points.copy(), landmarks.placed
    has_filters = template.landmark_filters is not None and template.landmark_filter_spacing is not None
    if refine and has_filters and result.settings.similarity != "multimodal":
        steps = template.landmark_filter_spacing * Grid.of(template.image).direction
        filters = LandmarkFilters(np.asarray(template.landmark_filters), steps)
        samples = filters.points(landmarks)
        in_scan = result.to_moving(samples.reshape(-1, d)).reshape(samples.shape)
        points = filters.corrected(landmarks, patches(scan, in_scan))
    covariances = np.zeros((len(points), d, d))
    if landmarks.covariances is not None:
        linear = result.pose[:-1, :-1]
        covariances += linear @ np.nan_to_num(landmarks.covariances) @ linear.T
    if result.settings.deformable and placed.any():
        covariances[placed] += result.covariance(points[placed])
    points[placed] = result.to_moving(points[placed])
    outside = ~Grid.of(scan.image).contains(points)
    points[outside] = covariances[outside] = np.nan
    return Landmarks(points, landmarks.labels, covariances if covariances.any() else None)


def _within_agreement(result: Segmented, library: Library) -> Segmented:
    """With no segment's confidence above that of the template, which says how well its atlases agreed."""
    if result.segmentation is None:
        return result
    limits = {segment.name: stated_confidence(segment) for segment in library.segments}
    confidence = {name: min(value, limits[name]) for name, value in result.confidence.items()}
    segments = [replace(each, tags=tags_with(each, confidence[each.name])) for each in result.segmentation.segments]
    return replace(result, confidence=confidence, segmentation=replace(result.segmentation, segments=tuple(segments)))


def _finer_round_labels(image: sitk.Image, fits: list[AtlasFit]) -> sitk.Image:
    """The part of an image that the atlases' segments reach, with half its voxel size if that is not too large."""
    grid = Grid.of(image)
    index = grid.to_index(np.vstack([points for fit in fits for points in fit.outlines.values()] or [grid.corners()]))
    margin = 0.05 * np.ptp(index, axis=0) + 4
    start = np.clip(np.floor(index.min(0) - margin), 0, np.array(grid.shape) - 2).astype(int)
    stop = np.clip(np.ceil(index.max(0) + margin) + 1, start + 2, grid.shape).astype(int)
    box = grid.crop(*map(slice, start, stop))
    if box.count * 2**box.dimension <= MAX_LABEL_VOXELS:
        box = Grid(tuple(2 * length for length in box.shape), box.to_world([-0.25] * box.dimension), box.steps / 2)
    identity = transforms.to_itk(np.eye(grid.dimension + 1))
    return copy_metadata(image, transforms.warp_image(image, identity, box))
