"""Segmenting a scan from start to finish."""

from __future__ import annotations

import warnings
from dataclasses import fields, replace
from numbers import Integral
from typing import Any

import SimpleITK as sitk

from gpmm.errors import GPMMWarning, InputError, RegistrationError
from gpmm.geometry.grid import Grid
from gpmm.geometry.labels import label_key
from gpmm.geometry.landmarks import listing
from gpmm.io import as_image
from gpmm.io.files.paths import PathLike
from gpmm.parallel import single_threaded_blas
from gpmm.progress import Progress, part, silent
from gpmm.registration.inputs import Side
from gpmm.registration.settings import Settings
from gpmm.workflows.segment.atlases import Atlases
from gpmm.workflows.segment.fits import AtlasFit, fit_atlas, likeness
from gpmm.workflows.segment.labels import fused_labels
from gpmm.workflows.segment.library import Library
from gpmm.workflows.segment.points import fused_landmarks, fused_markers
from gpmm.workflows.segment.regions import Intensities
from gpmm.workflows.segment.result import AtlasOutcome, Segmented

BEST = 8
_OPTIONS = {"model", "fixed_mask", "fixed_exclude", "settings", *(field.name for field in fields(Settings))}


def segment(
    scan: sitk.Image | PathLike,
    atlases: Atlases | Library,
    *,
    best: int = BEST,
    refine: bool = True,
    progress: Progress = silent,
    **options: Any,
) -> Segmented:
    """Segment a scan, by registering atlases to it and fusing their labels and landmarks.

    Parameters
    ----------
    scan
        A SimpleITK image, a file or a DICOM folder.
    atlases
        A list of `Atlas` or of tuples (image, labels) or (image, labels, landmarks); a folder; or a table.
    best
        Of more atlases than this, only so many are fused: those most like the scan once they are aligned. Another is
        added if it has a segment or a landmark that these lack.
    refine
        Let the scan's intensities move each outline, as far as the fits are uncertain.
    progress
        A function of the fraction done and the stage. It cancels by raising.
    **options
        For each registration, in which the scan is fixed: `model`, `fixed_mask`, `fixed_exclude`, `settings`, or
        single fields of `Settings`.

    Returns
    -------
    Segmented
        The segmentation, each segment's confidence, the landmarks, and what became of each atlas.

    Raises
    ------
    InputError
        For unusable input, before any registration.
    RegistrationError
        When the fit of every atlas has failed. One that fails among others is named in a warning, and left out.

    Examples
    --------
    >>> result = segment("new.nii.gz", [("a.nii.gz", "a.seg.nrrd"), ("b.nii.gz", "b.seg.nrrd")])  # doctest: +SKIP
    >>> result.confidence["liver"]  # doctest: +SKIP
    """
    if unknown := sorted(options.keys() - _OPTIONS):
        raise InputError(f"Segmenting has no option {', '.join(unknown)}.")
    if not isinstance(best, Integral) or best < 1:
        raise InputError(f"The number of atlases to fuse must be a whole number from 1, not {best!r}.")
    progress(0, "Reading")
    side = Side.read("scanned", scan, as_image(scan), None, None, None, None)
    library = Library.of(atlases, part(progress, 0, 0.03))
    for entry in library.entries:
        if entry.dimension != side.grid.dimension:
            raise InputError(
                f"Atlas {entry.atlas.name} is {entry.dimension}D, but the scan is {side.grid.dimension}D. "
                "Give volumes or slices throughout."
            )
    with single_threaded_blas():
        intensities = Intensities.of(side.image, side.name)
        order, ranked_at = list(range(len(library.entries))), 0.03
        if len(order) > best:
            ranked_at = 0.25
            order = _ranked(intensities, library, options, part(progress, 0.03, ranked_at))
        fits, outcomes = _fit_best(side.image, library, order, best, options, part(progress, ranked_at, 0.9))
        result = fuse(intensities, library, fits, refine, part(progress, 0.9, 1))
    progress(1, "Segmented")
    return replace(result, atlases=outcomes)


def fuse(
    scan: Intensities, library: Library, fits: list[AtlasFit], refine: bool = True, progress: Progress = silent
) -> Segmented:
    """The result of atlases that are registered."""
    grid, used = Grid.of(scan.image), tuple(AtlasOutcome(fit.entry.atlas.name, "used", fit.doubts) for fit in fits)
    landmarks = fused_landmarks(library, fits, grid)
    if not library.segments:
        return Segmented(None, {}, {}, (), landmarks, used)
    carried = {key for fit in fits for key in fit.outlines}
    if lost := [segment.name for segment in library.segments if label_key(segment.name) not in carried]:
        message = f"These segments are left out, as no atlas that has them could be fitted: {listing(lost)}."
        warnings.warn(message, GPMMWarning, stacklevel=3)
    fused = fused_labels(scan, library.segments, fits, refine, progress)
    if not fused.confidence and (landmarks is None or not landmarks.placed.any()):
        raise InputError("None of the atlases' segments lies in the scan. Check that it shows the labelled anatomy.")
    segmentation = replace(fused.segmentation, markers=fused_markers(fits, grid))
    return Segmented(segmentation, fused.confidence, fused.volumes, fused.outside, landmarks, used)


def _ranked(scan: Intensities, library: Library, options: dict[str, Any], progress: Progress) -> list[int]:
    """The atlases' indices, the one most like the scan first."""
    scores = []
    for number, entry in enumerate(library.entries):
        progress(number / len(library.entries), "Picking atlases")
        scores.append(likeness(scan, entry, options))
    return sorted(range(len(scores)), key=lambda index: -scores[index])


def _fit_best(
    scan: sitk.Image, library: Library, order: list[int], best: int, options: dict[str, Any], progress: Progress
) -> tuple[list[AtlasFit], tuple[AtlasOutcome, ...]]:
    """Go down the order until `best` atlases are fitted, and every segment and landmark is in one of them."""
    outcomes = [AtlasOutcome(entry.atlas.name, "not picked") for entry in library.entries]
    fits, covered, failures, wanted = list[AtlasFit](), set[str | int](), [], min(best, len(order))
    tried = 0
    for index in order:
        if len(fits) >= best and library.contents(index) <= covered:
            continue
        name = library.entries[index].atlas.name
        share = part(progress, min(tried / wanted, 1), min((tried + 1) / wanted, 1))
        tried += 1
        try:
            fit = fit_atlas(scan, library.entries[index], options, _staged(share, f"Registering atlas {index + 1}"))
        except RegistrationError as error:
            failures.append(error)
            outcomes[index] = AtlasOutcome(name, "failed", (str(error),))
            continue
        fits.append(fit)
        covered |= library.contents(index)
        outcomes[index] = AtlasOutcome(name, "used", fit.doubts, fit.transform)
    if not fits:
        names = listing([outcome.name for outcome in outcomes])
        raise RegistrationError(f"No atlas could be fitted ({names}). {failures[0]}", failures[0].diagnostics)
    for outcome in outcomes:
        for message in outcome.messages:
            verdict = " is left out" if outcome.status == "failed" else ""
            warnings.warn(f"Atlas {outcome.name}{verdict}: {message}", GPMMWarning, stacklevel=3)
    return fits, tuple(outcomes)


def _staged(progress: Progress, stage: str) -> Progress:
    return lambda fraction, _stage: progress(fraction, stage)
