"""GPMM beside Elastix, on the same inputs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gpmm.errors import InputError
from gpmm.evaluation.elastix import Elastix
from gpmm.evaluation.findings import Findings, Method
from gpmm.io.paths import PathLike
from gpmm.progress import Progress, part, silent
from gpmm.registration.register import register
from gpmm.registration.result import Registration
from gpmm.workflows.evaluate import Pair, assess

STARTS = ("own", "gpmm")


def compare(
    fixed: Any,
    moving: Any,
    *,
    check_landmarks: Pair | None = None,
    check_segments: Pair | None = None,
    landmark_space: str | None = None,
    elastix: PathLike | None = None,
    elastix_settings: PathLike | Sequence[PathLike] = "default",
    elastix_start: str = "own",
    progress: Progress = silent,
    **options: Any,
) -> Findings:
    """Register with both methods and score them. Further `options` are those of `register`.

    elastix: the executable or its folder; by default SlicerElastix's, or the one on PATH.
    elastix_settings: "default", "single-resolution", "ct", or one or more parameter files.
    elastix_start: "own", or "gpmm" for our alignment, whose time then counts for both.
    landmark_space: "LPS" or "RAS", for files of landmarks to check that state none.
    """
    if elastix_start not in STARTS:
        raise InputError(f"Elastix cannot start from {elastix_start!r}. Choose {' or '.join(STARTS)}.")
    if not options.get("deformable", True):
        raise InputError("An alignment alone cannot be compared with Elastix's deformable fit. Leave that option out.")
    peer = Elastix(elastix_settings, elastix)
    result = register(fixed, moving, progress=part(progress, 0, 0.1), **options)
    progress(0.1, "Scoring")
    ours = assess(result, check_landmarks=check_landmarks, check_segments=check_segments, landmark_space=landmark_space)
    return with_elastix(ours, result, peer, elastix_start == "gpmm", part(progress, 0.15, 1))


def with_elastix(ours: Findings, result: Registration, peer: Elastix, aligned: bool, progress: Progress) -> Findings:
    """The findings of `assess(result)`, with Elastix run on what that fit was given."""
    # A start that the user gave is an input like any other, and Elastix cannot find a mirroring one.
    aligned = aligned or result.settings["start"] == "given" or result.settings["mirror"]
    theirs = peer.register(
        result.fixed.image,
        result.moving.image,
        landmarks=result.landmarks,
        fixed_mask=result.fixed.matched,
        moving_mask=result.moving.matched,
        pose=result.pose if aligned else None,
        progress=part(progress, 0, 0.95),
    )
    progress(0.95, "Scoring")
    start = "GPMM's alignment" if aligned else "its own alignment"
    settings = {"version": theirs.version, "settings": peer.description, "start": start}
    settings |= {name: ours.methods[0].settings[name] for name in ("landmarks", "masks")}
    settings |= {f"stage_{number}": text for number, text in enumerate(theirs.stages, 1)}
    seconds = theirs.seconds + (result.alignment_seconds if aligned else 0)
    method = Method(
        "Elastix", theirs.transform, ours.case.score(theirs.transform), seconds, theirs.parameters, settings
    )
    timing = ", whose time counts for both" if aligned else ""
    conditions = [f"Elastix {theirs.version} ({peer.description}) started from {start}{timing}."]
    if result.fixed.segments:
        conditions.append("Segments drove only GPMM's fit, so the methods did not have the same inputs.")
    progress(1, "Compared")
    return replace(ours, methods=(*ours.methods, method), conditions=conditions)
