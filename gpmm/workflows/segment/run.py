"""Segmenting a scan from start to finish."""

from __future__ import annotations

import os
from dataclasses import fields, replace
from numbers import Integral
from typing import Unpack

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import Landmarks
from gpmm.io import ImageLike, SegmentationLike, as_image
from gpmm.io.files.paths import suffix_of
from gpmm.io.models import read_model
from gpmm.io.priors import PRIOR_SUFFIXES, is_model_file
from gpmm.models.model import Model
from gpmm.parallel import single_threaded_blas
from gpmm.progress import Progress, part, silent
from gpmm.registration.inputs import Side
from gpmm.registration.prior import PriorLike
from gpmm.registration.settings import Choices, Settings
from gpmm.workflows.cohort.runners import Workers
from gpmm.workflows.segment.appearance import patches
from gpmm.workflows.segment.atlases import Atlases
from gpmm.workflows.segment.consensus import fuse
from gpmm.workflows.segment.fits import AtlasFit, Fitter
from gpmm.workflows.segment.library import Library
from gpmm.workflows.segment.points import fused_landmarks
from gpmm.workflows.segment.regions import Intensities
from gpmm.workflows.segment.result import Segmented
from gpmm.workflows.segment.templates import segment_with_model

FUSED_ATLASES = 8


def segment(
    scan: ImageLike,
    atlases: Atlases | Library | None = None,
    *,
    model: PriorLike | None = None,
    best: int = FUSED_ATLASES,
    refine: bool = True,
    fixed_mask: SegmentationLike | None = None,
    fixed_exclude: SegmentationLike | None = None,
    settings: Settings | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress = silent,
    **choices: Unpack[Choices],
) -> Segmented:
    """Segment a scan, from atlases or with a model that was learned from atlases.

    Atlases are each registered to the scan, and their labels and landmarks are fused. A model needs one registration.

    Parameters
    ----------
    scan
        A SimpleITK image, a file or a DICOM folder.
    atlases
        A list of `Atlas` or of tuples (image, labels) or (image, labels, landmarks); a folder; or a table.
    model
        Without atlases, a model that `gpmm.learn` made of labelled scans, or its file. With atlases, the prior of each
        registration, as for `gpmm.register`.
    best
        Of more atlases than this, only so many are fused: those most like the scan once they are aligned. Another is
        added if it has a segment or a landmark that these lack.
    refine
        Let the scan's intensities move each outline and landmark, as far as the fits are uncertain. Turn it off for
        segments that do not follow what the scan shows, such as a margin round a target.
    fixed_mask, fixed_exclude
        Match only this part of the scan, or all but this part.
    settings
        How to register, with the scan as the fixed image.
    workers
        Register the atlases in so many local processes. By default they take turns in this one, on all cores.
    scheduler
        The address of a Dask scheduler to register them on. Its workers must see the atlases' files.
    progress
        A function of the fraction done and the stage. It cancels by raising.
    **choices
        Single fields of `Settings`, such as `detail=5`, which take precedence.

    Returns
    -------
    Segmented
        The segmentation, each segment's confidence, the landmarks, and what became of each atlas.

    Raises
    ------
    InputError
        For unusable input, before any registration.
    RegistrationError
        When the fit of the model or of every atlas has failed. An atlas that fails among others is named in a warning,
        and left out.

    Examples
    --------
    >>> result = gpmm.segment("fixed.nrrd", [("moving.nrrd", "M.seg.nrrd")])
    >>> result.confidence["ulna"] > 0.8
    True
    >>> gpmm.io.write_segmentation(result.segmentation, "ulna.seg.nrrd")
    """
    if unknown := sorted(choices.keys() - {field.name for field in fields(Settings)}):
        raise InputError(f"Segmenting has no option {', '.join(unknown)}.")
    if not isinstance(best, Integral) or best < 1:
        raise InputError(f"The number of atlases to fuse must be a whole number from 1, not {best!r}.")
    pool = Workers.if_given(workers, scheduler)
    options = {"fixed_mask": fixed_mask, "fixed_exclude": fixed_exclude, "settings": settings, **choices}
    progress(0, "Reading")
    side = Side.read("scanned", scan, as_image(scan))
    with single_threaded_blas():
        intensities = Intensities.of(side.image, side.name)
        if atlases is None:
            result = segment_with_model(intensities, labelled_model(model), options, refine, progress)
        else:
            library = Library.of(atlases, part(progress, 0, 0.03))
            library.check_dimension(side.grid.dimension, "the scan")
            fitter = Fitter(intensities, library, {**options, "model": model}, pool)
            result = _from_atlases(fitter, best, refine, part(progress, 0.03, 1))
    progress(1, "Segmented")
    return result


def labelled_model(source: PriorLike | None) -> Model:
    """A model that has a template, or the one in a file."""
    if source is None:
        raise InputError("There are no atlases. Give an image and its labels for each, or a model learned from such.")
    is_path = isinstance(source, str | os.PathLike)
    if isinstance(source, str | os.PathLike) and suffix_of(source, PRIOR_SUFFIXES):
        raise InputError(
            f"{source} is a prior, and holds no labelled template. Give atlases as well, or build it on a learned "
            "model: gpmm build PRIOR --reference MODEL.gpmm --output EDITED.gpmm"
        )
    model = read_model(source) if isinstance(source, str | os.PathLike) and is_model_file(source) else source
    if not isinstance(model, Model) or model.template is None:
        raise InputError(
            f"{source if is_path else 'The model'} holds no labelled template. "
            "Learn a model from atlases, as with gpmm learn --atlases FOLDER, or give atlases as well."
        )
    return model


def _from_atlases(fitter: Fitter, best: int, refine: bool, progress: Progress) -> Segmented:
    scan, library = fitter.scan, fitter.library
    order, ranked_at = list(range(len(library.entries))), 0.0
    if len(order) > best:
        ranked_at = 0.25
        order = fitter.ranked(part(progress, 0, ranked_at))
    fits, outcomes = fitter.fit_best(order, best, part(progress, ranked_at, 0.9))
    landmarks = _landmarks(scan, library, fits, refine) if library.landmark_labels else None
    return replace(fuse(scan, library, fits, landmarks, refine, part(progress, 0.9, 1)), atlases=outcomes)


def _landmarks(scan: Intensities, library: Library, fits: list[AtlasFit], refine: bool) -> Landmarks:
    landmarks, filters = fused_landmarks(library, fits, Grid.of(scan.image))
    if not refine:
        return landmarks
    return replace(landmarks, points=filters.corrected(landmarks, patches(scan, filters.points(landmarks))))
