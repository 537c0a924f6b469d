"""Scoring a transform, whatever made it."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import TypeVar

import SimpleITK as sitk

from gpmm import io
from gpmm.errors import GPMMError, InputError
from gpmm.evaluation.findings import Method
from gpmm.evaluation.quality import EvaluationCase
from gpmm.evaluation.report.saving import Report
from gpmm.evaluation.segments import Regions, SegmentPairs
from gpmm.evaluation.structures import Role, Structure, StructureChange, sample_structures
from gpmm.evaluation.subtraction import subtraction_image
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import LandmarkPairs, check_space, pair
from gpmm.geometry.segmentation import Segmentation
from gpmm.io import ImageLike, LandmarksLike, SegmentationLike, TransformLike
from gpmm.progress import Progress, silent
from gpmm.registration.result import Registration
from gpmm.workflows.exchange import register_exchanged

_Source = TypeVar("_Source")
_Images = tuple[sitk.Image, sitk.Image]

_GIVEN_INVERSE = (
    "Inverse consistency is measured against the transform that was given. It shows something only if that comes from "
    "a second registration, and nothing if it was computed by inverting the first."
)


def evaluate(
    fixed: ImageLike,
    moving: ImageLike,
    transform: TransformLike,
    *,
    check_landmarks: Sequence[LandmarksLike] | None = None,
    check_segments: Sequence[SegmentationLike] | None = None,
    fixed_structures: SegmentationLike | None = None,
    moving_structures: SegmentationLike | None = None,
    fit_landmarks: Sequence[LandmarksLike] | None = None,
    fit_segments: Sequence[SegmentationLike] | None = None,
    fixed_mask: SegmentationLike | None = None,
    inverse: TransformLike | None = None,
    tolerance: float | None = None,
    landmark_space: str | None = None,
) -> Report:
    """Score any transform, beside the scans as they are stored.

    Accuracy comes only from landmarks and segments that the fit did not see. Without any, it is reported as unknown.

    Parameters
    ----------
    fixed, moving
        The scans. These and all other inputs are objects or paths.
    transform
        From fixed to moving points: an ITK transform, a displacement field, Elastix's result or a DICOM registration.
    check_landmarks
        The fixed scan's points and the moving scan's, which pair by label or by order.
    check_segments
        The fixed scan's segmentation and the moving scan's. Segments pair by name, or by value in a label map.
    fixed_structures, moving_structures
        Lesions or organs that are drawn on that scan only. Each gets its displacement and change of volume.
    fit_landmarks, fit_segments
        The pairs that the fit saw. They are scored apart, and so is anything to check that repeats them.
    fixed_mask
        The mask that the fit saw. Similarity and the body lie within it.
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
    >>> points = np.array([[0, 0, 0], [10, 5, 0], [0, 10, 10]])
    >>> report = gpmm.evaluate("fixed.nrrd", "moving.nrrd", "T.h5", check_landmarks=(points, points + [2, 0, 0]))
    >>> report.conclusions()
    ['Mean error on 3 landmarks not used in the fit: 2.00 mm before, 0.00 mm after.']
    """
    images = _images(fixed, moving)
    forward = io.as_transform(transform, *images)
    masks = [] if fixed_mask is None else [io.as_segmentation(fixed_mask, images[0])]
    case = EvaluationCase(
        *images,
        check_landmarks=_landmark_pairs(check_landmarks, images, landmark_space),
        fit_landmarks=_landmark_pairs(fit_landmarks, images, landmark_space),
        segments=_segment_pairs(check_segments, images, _segmentations(fit_segments, images), masks),
        fixed_mask=masks[0].mask() if masks else None,
        structures=_structures(fixed_structures, moving_structures, images),
        tolerance=checked_tolerance(tolerance),
    )
    return _report(case, "Result", forward, inverse)


def assess(
    result: Registration,
    *,
    check_landmarks: Sequence[LandmarksLike] | None = None,
    check_segments: Sequence[SegmentationLike] | None = None,
    fixed_structures: SegmentationLike | None = None,
    moving_structures: SegmentationLike | None = None,
    inverse: bool | TransformLike = True,
    tolerance: float | None = None,
    landmark_space: str | None = None,
    progress: Progress = silent,
) -> Report:
    """Score a result of `register`, which knows its scans, its settings, its uncertainty and what its fit saw.

    Parameters
    ----------
    result
        The registration. If it failed, the report says so first.
    check_landmarks, check_segments, fixed_structures, moving_structures, tolerance, landmark_space
        As for `evaluate`.
    inverse
        True registers the scans once more, exchanged, for the inverse consistency, and False leaves that out. That
        registration gets the first one's masks, landmarks, segments and settings, but the default prior. To choose
        otherwise, run it yourself and pass its transform here.
    progress
        Called with the share that is done and the name of the stage.

    Returns
    -------
    Report
        The scores, which can be printed, or saved as a page, JSON or CSV.

    Examples
    --------
    >>> result = gpmm.register("fixed.nrrd", "moving.nrrd")
    >>> report = gpmm.assess(result, check_landmarks=("F.mrk.json", "M.mrk.json"), inverse=False)
    >>> report.after.landmark_error < report.before.landmark_error / 2
    True
    """
    sides = result.fixed, result.moving
    images = result.fixed.image, result.moving.image
    masks = [Segmentation.of(mask) for side in sides for mask in (side.mask, side.exclude) if mask is not None]
    case = EvaluationCase(
        *images,
        check_landmarks=_landmark_pairs(check_landmarks, images, landmark_space),
        fit_landmarks=result.landmarks,
        segments=_segment_pairs(check_segments, images, [side.segments for side in sides if side.segments], masks),
        fixed_mask=result.fixed.matched,
        structures=_structures(fixed_structures, moving_structures, images),
        tolerance=checked_tolerance(tolerance),
    )
    backward, backward_failure = None, ""
    if not isinstance(inverse, bool):
        backward = inverse
    elif inverse and not result.failed:
        try:
            backward = register_exchanged(result, lambda done, _: progress(0.8 * done, "Registering back")).transform
        except GPMMError as error:
            backward_failure = str(error)
    progress(0.8, "Scoring")
    report = _report(case, "GPMM", result.transform, backward, inverse_is_given=not isinstance(inverse, bool))
    return replace(report, methods=(_with_record(report.methods[0], result, backward_failure),))


def structure_changes(
    fixed: ImageLike,
    moving: ImageLike,
    transform: TransformLike,
    *,
    fixed_structures: SegmentationLike | None = None,
    moving_structures: SegmentationLike | None = None,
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
    >>> growth = sitk.ScaleTransform(3, [1.1, 1.1, 1.1])
    >>> (ulna,) = gpmm.structure_changes("fixed.nrrd", "moving.nrrd", growth, fixed_structures="F.seg.nrrd")
    >>> round(ulna.volume_change_percent)
    33
    """
    images = _images(fixed, moving)
    forward = io.as_transform(transform, *images)
    case = EvaluationCase(*images, structures=_structures(fixed_structures, moving_structures, images))
    return case.structure_changes(forward, case.rigid_pose(forward))


def subtract(fixed: ImageLike, moving: ImageLike, transform: TransformLike) -> sitk.Image:
    """The subtraction image: the warped moving scan minus the fixed one. With the plain scan fixed, uptake is positive.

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
    >>> plain = gpmm.io.read_image("fixed.nrrd")
    >>> uptake = gpmm.subtract(plain, plain + 10, sitk.TranslationTransform(3))
    >>> round(uptake[13, 13, 13])
    10
    """
    images = _images(fixed, moving)
    return subtraction_image(*images, io.as_transform(transform, *images))


def checked_tolerance(tolerance: float | None) -> float | None:
    if tolerance is not None and not (isinstance(tolerance, Real) and 0 < tolerance < math.inf):
        raise InputError(f"The tolerance is {tolerance!r}. Give a positive number of millimetres.")
    return tolerance


def _report(
    case: EvaluationCase,
    name: str,
    transform: sitk.Transform,
    inverse: TransformLike | None,
    inverse_is_given: bool = True,
) -> Report:
    """The scores of one method, and those of the scans as they are stored."""
    backward = None if inverse is None else io.as_transform(inverse, case.moving, case.fixed)
    conditions = [_GIVEN_INVERSE] if backward is not None and inverse_is_given else []
    method = Method(name, transform, case.score(transform, backward), inverse=backward)
    return Report(case, case.score(case.identity), (method,), conditions)


def _with_record(method: Method, result: Registration, inverse_failure: str) -> Method:
    """The method with what its registration recorded of itself."""
    settings = result.summary()
    seconds = settings.pop("seconds")
    parameters = settings.pop("parameters", None)
    del settings["doubts"], settings["failed"], settings["keep_failed"]
    has_posterior = parameters is not None or result.start == "previous"
    masked = [side.role for side in (result.fixed, result.moving) if side.matched is not None]
    settings["masks"] = " and ".join(masked) if masked else None
    return replace(
        method,
        seconds=seconds,
        parameters=parameters,
        settings=settings,
        uncertainty=result.uncertainty if has_posterior else None,
        doubts=result.doubts,
        failed=result.failed,
        inverse_failure=inverse_failure,
    )


def _images(fixed: ImageLike, moving: ImageLike) -> _Images:
    fixed_image, moving_image = io.as_images(fixed, moving)
    if fixed_image.GetDimension() != moving_image.GetDimension():
        raise InputError("One image is 2D and the other 3D. Give two volumes or two slices.")
    return fixed_image, moving_image


def _landmark_pairs(
    sources: Sequence[LandmarksLike] | None, images: _Images, space: str | None
) -> LandmarkPairs | None:
    if sources is None:
        return None
    both = []
    for source, image, name in _sides(sources, images, "landmarks"):
        landmarks = io.as_landmarks(source, space, image)
        check_space(landmarks.points, Grid.of(image), name)
        both.append(landmarks)
    return pair(*both)


def _segment_pairs(
    sources: Sequence[SegmentationLike] | None, images: _Images, fitted: list[Segmentation], masks: list[Segmentation]
) -> SegmentPairs | None:
    """The segments to check or, without any, those that drove the fit."""
    scored = fitted if sources is None else _segmentations(sources, images)
    if not scored:
        return None
    return SegmentPairs(scored[0], scored[1], Grid.of(images[0]), fitted + masks)


def _segmentations(sources: Sequence[SegmentationLike] | None, images: _Images) -> list[Segmentation]:
    if sources is None:
        return []
    hint = "Give the fixed image's first, then the moving one's."
    return [_segmentation(source, image, name, hint) for source, image, name in _sides(sources, images, "segmentation")]


def _structures(fixed: SegmentationLike | None, moving: SegmentationLike | None, images: _Images) -> list[Structure]:
    sources: dict[Role, SegmentationLike | None] = {"fixed": fixed, "moving": moving}
    structures: list[Structure] = []
    for (role, source), image in zip(sources.items(), images):
        if source is None:
            continue
        name = _name(source, f"The segmentation of {role} structures")
        regions = Regions(_segmentation(source, image, name, f"Check that it was drawn on the {role} scan.", fine=True))
        segments = regions.present()
        if not segments:
            raise InputError(f"{name} is empty. Mark each structure with a value other than 0.")
        structures += sample_structures(regions, segments, role)
    return structures


def _segmentation(
    source: SegmentationLike, image: sitk.Image, name: str, hint: str, fine: bool = False
) -> Segmentation:
    segmentation = io.as_segmentation(source, image, fine=fine)
    if not _boxes_meet(segmentation.grid, Grid.of(image)):
        raise InputError(f"{name} does not lie on its image. {hint}")
    return segmentation


def _boxes_meet(grid: Grid, other: Grid) -> bool:
    if grid.dimension != other.dimension:
        return False
    corners = other.to_index(grid.corners())
    return bool((corners.max(axis=0) >= -0.5).all() and (corners.min(axis=0) + 0.5 <= other.shape).all())


def _sides(sources: Sequence[_Source], images: _Images, kind: str) -> list[tuple[_Source, sitk.Image, str]]:
    """The fixed and the moving one of a pair of inputs, each with its image and with its name for messages."""
    if isinstance(sources, str | os.PathLike) or not hasattr(sources, "__len__") or len(sources) != 2:
        raise InputError(f"Give the {kind} for scoring as a pair: (fixed, moving).")
    names = [_name(source, f"The {role} {kind}") for source, role in zip(sources, ("fixed", "moving"))]
    return list(zip(sources, images, names))


def _name(source: object, otherwise: str) -> str:
    return str(source) if isinstance(source, str | os.PathLike) else otherwise
