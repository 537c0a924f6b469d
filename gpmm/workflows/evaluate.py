"""Scoring a transform, whatever made it."""

import math
import os
from collections.abc import Sequence
from numbers import Real
from typing import Any, TypeAlias

import SimpleITK as sitk

from gpmm import io
from gpmm.errors import GPMMError, InputError
from gpmm.evaluation.quality import EvaluationCase
from gpmm.evaluation.report.findings import Method
from gpmm.evaluation.report.saving import Report
from gpmm.evaluation.segments import Regions, SegmentPairs
from gpmm.evaluation.structures import Role, Structure, StructureChange, sample_structures
from gpmm.evaluation.subtraction import subtraction_image
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import LandmarkPairs, check_space, pair
from gpmm.geometry.segmentation import Segmentation
from gpmm.io.files.paths import PathLike
from gpmm.progress import Progress, silent
from gpmm.registration.result import Registration
from gpmm.workflows.exchange import register_exchanged

Pair = Sequence[Any]
"""Something for the fixed image and its like for the moving one, each an object or a path."""
Segments: TypeAlias = Segmentation | sitk.Image | PathLike

_GIVEN_INVERSE = (
    "Inverse consistency is measured against the transform that was given. It shows something only if that comes from "
    "a second registration, and nothing if it was computed by inverting the first."
)


def evaluate(
    fixed: sitk.Image | PathLike,
    moving: sitk.Image | PathLike,
    transform: sitk.Transform | PathLike,
    *,
    check_landmarks: Pair | None = None,
    check_segments: Pair | None = None,
    fixed_structures: Segments | None = None,
    moving_structures: Segments | None = None,
    fit_landmarks: Pair | None = None,
    fit_segments: Pair | None = None,
    fixed_mask: Segments | None = None,
    inverse: sitk.Transform | PathLike | None = None,
    tolerance: float | None = None,
    landmark_space: str | None = None,
) -> Report:
    """Score a transform, beside the images as they are stored.

    Parameters
    ----------
    fixed, moving, transform
        The scans, and the mapping from fixed to moving points. These and all other inputs are objects or paths.
    check_landmarks, check_segments
        Pairs, the fixed scan's first, from which the accuracy comes.
    fixed_structures, moving_structures
        Lesions or organs that are drawn on one scan only. Each gets its displacement and change of volume.
    fit_landmarks, fit_segments, fixed_mask
        What the fit saw. It is scored apart, and so is anything to check that repeats it.
    inverse
        The transform of a second registration with the scans exchanged, for the inverse consistency.
    tolerance
        What distances are held to, in millimetres; by default, the largest voxel dimension.
    landmark_space
        "LPS" or "RAS", for landmark files that state none.

    Returns
    -------
    Report
        The scores, which can be printed, or saved as a page, JSON or CSV.

    Examples
    --------
    >>> scan = sitk.GaussianSource(sitk.sitkFloat32, [32, 32], [6, 6], [16, 16], 100)
    >>> findings = evaluate(scan, scan, sitk.TranslationTransform(2, [3, 4]), fixed_structures=scan > 50)
    >>> round(findings.after.structures[0].displacement_mm)
    5
    """
    images = _images(fixed, moving)
    forward = io.as_transform(transform, *images)
    back = None if inverse is None else io.as_transform(inverse, *images[::-1])
    masks = [] if fixed_mask is None else [io.as_segmentation(fixed_mask, images[0])]
    case = EvaluationCase(
        *images,
        _pairs(check_landmarks, images, landmark_space),
        _pairs(fit_landmarks, images, landmark_space),
        _segment_pairs(check_segments, images, _segmentations(fit_segments, images), masks),
        masks[0].mask() if masks else None,
        _structures(fixed_structures, moving_structures, images),
        checked_tolerance(tolerance),
    )
    method = Method("Result", forward, case.score(forward, back), inverse=back)
    return Report(case, case.score(case.identity), (method,), [] if back is None else [_GIVEN_INVERSE])


def assess(
    result: Registration,
    *,
    check_landmarks: Pair | None = None,
    check_segments: Pair | None = None,
    fixed_structures: Segments | None = None,
    moving_structures: Segments | None = None,
    inverse: bool | sitk.Transform | PathLike = True,
    tolerance: float | None = None,
    landmark_space: str | None = None,
    progress: Progress = silent,
) -> Report:
    """Score a result of `register`, which knows its images, its settings and what its fit saw.

    Parameters
    ----------
    result
        The registration. If it failed, the findings say so first.
    inverse
        True registers the scans once more, exchanged, for the inverse consistency, and False leaves that out.
        It may also be the transform of such a registration.
    check_landmarks, check_segments, fixed_structures, moving_structures, tolerance, landmark_space
        As for `evaluate`.
    progress
        Called with the share that is done and the name of the stage.

    Returns
    -------
    Report
        The scores, which can be printed, or saved as a page, JSON or CSV.

    Examples
    --------
    >>> assess(gpmm.register("fixed.nrrd", "moving.nrrd")).save("report.html")  # doctest: +SKIP
    """
    sides = result.fixed, result.moving
    images = result.fixed.image, result.moving.image
    masks = [Segmentation.of(mask) for side in sides for mask in (side.mask, side.exclude) if mask is not None]
    case = EvaluationCase(
        *images,
        _pairs(check_landmarks, images, landmark_space),
        result.landmarks,
        _segment_pairs(check_segments, images, [side.segments for side in sides if side.segments], masks),
        result.fixed.matched,
        _structures(fixed_structures, moving_structures, images),
        checked_tolerance(tolerance),
    )
    settings = result.summary()
    seconds, parameters = settings.pop("seconds"), settings.pop("parameters", None)
    del settings["doubts"], settings["failed"], settings["keep_failed"]
    settings["masks"] = " and ".join(side.role for side in sides if side.matched is not None) or None
    failed, back, failure, conditions = result.failed, None, "", []
    if not isinstance(inverse, bool):
        back, conditions = io.as_transform(inverse, *images[::-1]), [_GIVEN_INVERSE]
    elif inverse and not failed:
        try:
            back = register_exchanged(result, lambda done, _: progress(0.8 * done, "Registering back")).transform
        except GPMMError as error:
            failure = str(error)
    progress(0.8, "Scoring")
    method = Method(
        "GPMM",
        result.transform,
        case.score(result.transform, back),
        seconds,
        parameters,
        settings,
        uncertainty=None if parameters is None else result.uncertainty,
        doubts=result.doubts,
        failed=failed,
        inverse=back,
        inverse_failure=failure,
    )
    return Report(case, case.score(case.identity), (method,), conditions)


def structure_changes(
    fixed: sitk.Image | PathLike,
    moving: sitk.Image | PathLike,
    transform: sitk.Transform | PathLike,
    *,
    fixed_structures: Segments | None = None,
    moving_structures: Segments | None = None,
) -> list[StructureChange]:
    """The displacement and change of volume of each lesion or organ, from the fixed scan to the moving one.

    Parameters
    ----------
    fixed, moving, transform
        The scans, and the mapping from fixed to moving points, as objects or paths.
    fixed_structures, moving_structures
        Segmentations or label maps, or their paths, that are drawn on that scan.

    Returns
    -------
    list of StructureChange
        One for each segment, with distances in millimetres and volumes in cubic millimetres.

    Examples
    --------
    >>> scan = sitk.GaussianSource(sitk.sitkFloat32, [32, 32], [6, 6], [16, 16], 100)
    >>> growth = sitk.Similarity2DTransform(1.1, 0, [0, 0], [16, 16])
    >>> round(structure_changes(scan, scan, growth, fixed_structures=scan > 50)[0].volume_change_percent)
    21
    """
    images = _images(fixed, moving)
    forward = io.as_transform(transform, *images)
    case = EvaluationCase(*images, structures=_structures(fixed_structures, moving_structures, images))
    return case.structure_changes(forward, case.rigid_pose(forward))


def subtract(
    fixed: sitk.Image | PathLike, moving: sitk.Image | PathLike, transform: sitk.Transform | PathLike
) -> sitk.Image:
    """The subtraction image: the warped moving scan minus the fixed one.

    Parameters
    ----------
    fixed, moving
        The scans, or their paths.
    transform
        From fixed to moving points, or its path.

    Returns
    -------
    SimpleITK.Image
        A quantity on the fixed grid, in 32-bit floats and the scans' units. It is 0 where either scan has no data:
        outside it, in padding or a blanked slab, and where its voxels are not numbers.

    Examples
    --------
    >>> plain = sitk.GaussianSource(sitk.sitkFloat32, [32, 32], [6, 6], [16, 16], 100)
    >>> round(subtract(plain, plain + 10, sitk.TranslationTransform(2))[16, 16])
    10
    """
    images = _images(fixed, moving)
    return subtraction_image(*images, io.as_transform(transform, *images))


def checked_tolerance(tolerance: float | None) -> float | None:
    if tolerance is not None and not (isinstance(tolerance, Real) and 0 < tolerance < math.inf):
        raise InputError(f"The tolerance is {tolerance!r}. Give a positive number of millimetres.")
    return tolerance


def _images(fixed: sitk.Image | PathLike, moving: sitk.Image | PathLike) -> tuple[sitk.Image, sitk.Image]:
    fixed_image, moving_image = io.as_images(fixed, moving)
    if fixed_image.GetDimension() != moving_image.GetDimension():
        raise InputError("One image is 2D and the other 3D. Give two volumes or two slices.")
    return fixed_image, moving_image


def _segment_pairs(
    sources: Pair | None, images: Sequence[sitk.Image], fitted: list[Segmentation], masks: list[Segmentation]
) -> SegmentPairs | None:
    """The segments to check or, without any, those that drove the fit."""
    scored = _segmentations(sources, images) or fitted
    return SegmentPairs(scored[0], scored[1], Grid.of(images[0]), fitted + masks) if scored else None


def _pairs(sources: Pair | None, images: Sequence[sitk.Image], space: str | None) -> LandmarkPairs | None:
    if sources is None:
        return None
    lists = []
    for source, image, name in zip(sources, images, _names(sources, "landmarks")):
        lists.append(io.as_landmarks(source, space, image))
        check_space(lists[-1].points, Grid.of(image), name)
    return pair(*lists)


def _segmentations(sources: Pair | None, images: Sequence[sitk.Image]) -> list[Segmentation]:
    if sources is None:
        return []
    names, hint = _names(sources, "segmentation"), "Give the fixed image's first, then the moving one's."
    return [_segmentation(source, image, name, hint) for source, image, name in zip(sources, images, names)]


def _structures(fixed: Segments | None, moving: Segments | None, images: Sequence[sitk.Image]) -> list[Structure]:
    sources: dict[Role, Segments | None] = {"fixed": fixed, "moving": moving}
    structures: list[Structure] = []
    for (role, source), image in zip(sources.items(), images):
        if source is None:
            continue
        name = _name(source, f"The segmentation of {role} structures")
        regions = Regions(_segmentation(source, image, name, f"Check that it was drawn on the {role} scan.", fine=True))
        if not (segments := regions.present()):
            raise InputError(f"{name} is empty. Mark each structure with a value other than 0.")
        structures += sample_structures(regions, segments, role)
    return structures


def _segmentation(source: Segments, image: sitk.Image, name: str, hint: str, fine: bool = False) -> Segmentation:
    segmentation, grid = io.as_segmentation(source, image, fine=fine), Grid.of(image)
    index = grid.to_index(segmentation.grid.corners()) if segmentation.grid.dimension == grid.dimension else None
    if index is None or (index.max(0) < -0.5).any() or (index.min(0) + 0.5 > grid.shape).any():
        raise InputError(f"{name} does not lie on its image. {hint}")
    return segmentation


def _names(sources: Pair, kind: str) -> list[str]:
    if isinstance(sources, str | os.PathLike) or not hasattr(sources, "__len__") or len(sources) != 2:
        raise InputError(f"Give the {kind} for scoring as a pair: (fixed, moving).")
    return [_name(source, f"The {side} {kind}") for source, side in zip(sources, ("fixed", "moving"))]


def _name(source: object, otherwise: str) -> str:
    return str(source) if isinstance(source, str | os.PathLike) else otherwise
