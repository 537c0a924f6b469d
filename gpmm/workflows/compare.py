"""GPMM beside Elastix, on the same inputs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Unpack

import numpy as np

from gpmm.errors import InputError
from gpmm.evaluation.elastix import Elastix, ElastixError
from gpmm.evaluation.findings import Method
from gpmm.evaluation.report.saving import Report
from gpmm.io import ImageLike, LandmarksLike, PathLike, SegmentationLike
from gpmm.progress import Progress, part, silent
from gpmm.registration.register import register
from gpmm.registration.result import Registration
from gpmm.registration.settings import Settings
from gpmm.workflows.evaluate import assess, checked_tolerance
from gpmm.workflows.options import RegisterOptions

STARTS = ("own", "gpmm")


def compare(
    fixed: ImageLike,
    moving: ImageLike,
    *,
    check_landmarks: Sequence[LandmarksLike] | None = None,
    check_segments: Sequence[SegmentationLike] | None = None,
    fixed_structures: SegmentationLike | None = None,
    moving_structures: SegmentationLike | None = None,
    inverse: bool = True,
    tolerance: float | None = None,
    landmark_space: str | None = None,
    elastix: PathLike | None = None,
    elastix_settings: PathLike | Sequence[PathLike] = "default",
    elastix_start: str = "own",
    progress: Progress = silent,
    **options: Unpack[RegisterOptions],
) -> Report:
    """Register with GPMM and with Elastix, each way round, and score both.

    Elastix gets the fit's masks and landmarks, and its transform is resampled and scored by the same code.

    Parameters
    ----------
    fixed, moving
        The scans, or their paths.
    check_landmarks, check_segments, fixed_structures, moving_structures, tolerance, landmark_space
        As for `evaluate`.
    inverse
        False leaves out each method's second registration, and with it the inverse consistency.
    elastix
        The executable or its folder; by default SlicerElastix's, or the one on PATH.
    elastix_settings
        "default" (SlicerElastix's), "single-resolution", "ct", or one or more parameter files, which run in order.
    elastix_start
        "own", or "gpmm" for our alignment, whose time then counts for both.
    progress
        Called with the share that is done and the name of the stage.
    **options
        Those of `register`.

    Returns
    -------
    Report
        With GPMM as the first method and Elastix as the second.

    Examples
    --------
    >>> report = gpmm.compare("fixed.nrrd", "moving.nrrd", check_landmarks=("F.mrk.json", "M.mrk.json"), inverse=False)
    >>> [method.name for method in report.methods]
    ['GPMM', 'Elastix']
    >>> report.methods[0].quality.landmark_error < report.before.landmark_error
    True
    """
    if elastix_start not in STARTS:
        raise InputError(f"Elastix cannot start from {elastix_start!r}. Choose {' or '.join(STARTS)}.")
    settings = options.get("settings") or Settings()
    if not options.get("deformable", settings.deformable):
        raise InputError("An alignment alone cannot be compared with Elastix's deformable fit. Leave that option out.")
    checked_tolerance(tolerance)
    program = Elastix(elastix_settings, elastix)
    result = register(fixed, moving, progress=part(progress, 0, 0.05), **options)
    report = assess(
        result,
        check_landmarks=check_landmarks,
        check_segments=check_segments,
        fixed_structures=fixed_structures,
        moving_structures=moving_structures,
        inverse=inverse,
        tolerance=tolerance,
        landmark_space=landmark_space,
        progress=part(progress, 0.05, 0.15),
    )
    return with_elastix(report, result, program, elastix_start == "gpmm", part(progress, 0.15, 1))


def with_elastix(report: Report, result: Registration, peer: Elastix, aligned: bool, progress: Progress) -> Report:
    """The report of `assess(result)`, with Elastix run on what that fit was given, and both ways round if it was.

    If `aligned`, Elastix starts from GPMM's alignment.
    """
    gpmm_method = report.methods[0]
    recorded = result.summary()
    both_ways = gpmm_method.inverse is not None or bool(gpmm_method.inverse_failure)
    # A start that the user gave is an input like any other, and Elastix cannot find a mirroring one.
    aligned = aligned or recorded["start"] == "given" or recorded["mirror"]
    forward = peer.register(
        result.fixed.image,
        result.moving.image,
        landmarks=result.landmarks,
        fixed_mask=result.fixed.matched,
        moving_mask=result.moving.matched,
        pose=result.pose if aligned else None,
        progress=part(progress, 0, 0.5 if both_ways else 0.95),
    )
    backward, backward_failure = None, ""
    if both_ways:
        try:
            backward = peer.register(
                result.moving.image,
                result.fixed.image,
                landmarks=None if result.landmarks is None else result.landmarks.exchanged(result.pose),
                fixed_mask=result.moving.matched,
                moving_mask=result.fixed.matched,
                pose=np.linalg.inv(result.pose) if aligned else None,
                progress=part(progress, 0.5, 0.95),
            ).transform
        except ElastixError as error:
            backward_failure = str(error)

    progress(0.95, "Scoring")
    start = "GPMM's alignment" if aligned else "its own alignment"
    elastix_method = Method(
        "Elastix",
        forward.transform,
        report.case.score(forward.transform, backward),
        seconds=forward.seconds + (recorded["alignment_seconds"] if aligned else 0),
        parameters=forward.parameters,
        settings={
            "version": forward.version,
            "settings": peer.description,
            "start": start,
            "landmarks": gpmm_method.settings["landmarks"],
            "masks": gpmm_method.settings["masks"],
            **{f"stage_{number}": text for number, text in enumerate(forward.stages, 1)},
        },
        inverse=backward,
        inverse_failure=backward_failure,
    )
    timing = ", whose time counts for both" if aligned else ""
    conditions = [f"Elastix {forward.version} ({peer.description}) started from {start}{timing}.", *report.conditions]
    if result.fixed.segments:
        conditions.append("Segments drove only GPMM's fit, so the methods did not have the same inputs.")
    if result.fixed.surface is not None:
        conditions.append("Surfaces drove only GPMM's fit, so the methods did not have the same inputs.")
    progress(1, "Compared")
    return replace(report, methods=(*report.methods, elastix_method), conditions=conditions)
