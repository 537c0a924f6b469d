"""GPMM beside Elastix, on the same inputs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.evaluation.elastix import Elastix, ElastixError
from gpmm.evaluation.report.findings import Method
from gpmm.evaluation.report.saving import Report
from gpmm.io.files.paths import PathLike
from gpmm.progress import Progress, part, silent
from gpmm.registration.register import register
from gpmm.registration.result import Registration
from gpmm.registration.settings import Settings
from gpmm.workflows.evaluate import Pair, Segments, assess, checked_tolerance

STARTS = ("own", "gpmm")


def compare(
    fixed: sitk.Image | PathLike,
    moving: sitk.Image | PathLike,
    *,
    check_landmarks: Pair | None = None,
    check_segments: Pair | None = None,
    fixed_structures: Segments | None = None,
    moving_structures: Segments | None = None,
    inverse: bool = True,
    tolerance: float | None = None,
    landmark_space: str | None = None,
    elastix: PathLike | None = None,
    elastix_settings: PathLike | Sequence[PathLike] = "default",
    elastix_start: str = "own",
    progress: Progress = silent,
    **options: Any,
) -> Report:
    """Register with GPMM and with Elastix, each way round, and score both.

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
        "default", "single-resolution", "ct", or one or more parameter files.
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
    >>> compare("fixed.nrrd", "moving.nrrd").save("report.html")  # doctest: +SKIP
    """
    if elastix_start not in STARTS:
        raise InputError(f"Elastix cannot start from {elastix_start!r}. Choose {' or '.join(STARTS)}.")
    if not options.get("deformable", options.get("settings", Settings()).deformable):
        raise InputError("An alignment alone cannot be compared with Elastix's deformable fit. Leave that option out.")
    checked_tolerance(tolerance)
    peer = Elastix(elastix_settings, elastix)
    result = register(fixed, moving, progress=part(progress, 0, 0.05), **options)
    ours = assess(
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
    return with_elastix(ours, result, peer, elastix_start == "gpmm", part(progress, 0.15, 1))


def with_elastix(ours: Report, result: Registration, peer: Elastix, aligned: bool, progress: Progress) -> Report:
    """The findings of `assess(result)`, with Elastix run on what that fit was given, and both ways round if it was."""
    gpmm_method, choices = ours.methods[0], result.summary()
    both_ways = gpmm_method.inverse is not None or bool(gpmm_method.inverse_failure)
    # A start that the user gave is an input like any other, and Elastix cannot find a mirroring one.
    aligned = aligned or choices["start"] == "given" or choices["mirror"]
    theirs = peer.register(
        result.fixed.image,
        result.moving.image,
        landmarks=result.landmarks,
        fixed_mask=result.fixed.matched,
        moving_mask=result.moving.matched,
        pose=result.pose if aligned else None,
        progress=part(progress, 0, 0.5 if both_ways else 0.95),
    )
    inverse, failure = None, ""
    if both_ways:
        try:
            inverse = peer.register(
                result.moving.image,
                result.fixed.image,
                landmarks=result.landmarks and result.landmarks.exchanged(result.pose),
                fixed_mask=result.moving.matched,
                moving_mask=result.fixed.matched,
                pose=np.linalg.inv(result.pose) if aligned else None,
                progress=part(progress, 0.5, 0.95),
            ).transform
        except ElastixError as error:
            failure = str(error)
    progress(0.95, "Scoring")
    start = "GPMM's alignment" if aligned else "its own alignment"
    settings = {"version": theirs.version, "settings": peer.description, "start": start}
    settings |= {name: gpmm_method.settings[name] for name in ("landmarks", "masks")}
    settings |= {f"stage_{number}": text for number, text in enumerate(theirs.stages, 1)}
    method = Method(
        "Elastix",
        theirs.transform,
        ours.case.score(theirs.transform, inverse),
        theirs.seconds + (choices["alignment_seconds"] if aligned else 0),
        theirs.parameters,
        settings,
        inverse=inverse,
        inverse_failure=failure,
    )
    timing = ", whose time counts for both" if aligned else ""
    conditions = [f"Elastix {theirs.version} ({peer.description}) started from {start}{timing}.", *ours.conditions]
    if result.fixed.segments:
        conditions.append("Segments drove only GPMM's fit, so the methods did not have the same inputs.")
    progress(1, "Compared")
    return replace(ours, methods=(*ours.methods, method), conditions=conditions)
