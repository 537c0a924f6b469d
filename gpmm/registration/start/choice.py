"""The pose from which the deformable fit starts, and what the scans turn out to be to each other there."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from typing import Any, cast, get_args

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.geometry.landmarks import LandmarkPairs
from gpmm.geometry.procrustes import apply_pose, fit_pose
from gpmm.io import as_transform
from gpmm.models.posterior.observations import chosen_pose
from gpmm.registration.alignment import Alignment, align, landmarks_mirrored
from gpmm.registration.alignment.feature_image import moments
from gpmm.registration.alignment.refine import Kind
from gpmm.registration.alignment.search import CHANCE, CONVINCING
from gpmm.registration.diagnostics import Diagnostic
from gpmm.registration.images.channels import MIN_VOXELS, Scans
from gpmm.registration.start.candidates import MIN_OVERLAP, TRUSTED_SCORE, Candidate, Contest
from gpmm.registration.start.subjects import one_person
from gpmm.registration.start.survey import Survey, View
from gpmm.transforms import from_itk

KINDS = get_args(Kind)
ALIKE_AGREEMENT, ALIKE_STRAIN = 0.65, 0.2
"""Scans are alike if their survey agrees this well, with less strain than this."""
RIVAL = 0.85
"""Another pose with this share of the winner's merit makes it ambiguous."""
PLAUSIBLE = 0.7
"""A known pose with this share of the winner's merit vouches for it, if both end in one place."""
NO_MATCH, POOR_MATCH = 0.22, 0.28
"""A survey's agreement, for a pose that the scanner, the user or the landmarks vouch for."""
CHANCE_MATCH, CHANCE_STRAIN = 0.62, 0.25
"""Unrelated scans reach up to this agreement in some pose, though not with less strain than this."""
LONG = 3
"""A long bone spreads this many times further along its axis than across it."""
MIRROR_MISFIT = 0.8
"""Mirror images leave less than this share of the misfit when one is reflected."""


@dataclass(frozen=True, eq=False)
class Start:
    pose: np.ndarray
    origin: str
    """Where it came from: "stored", "centred", "images", "landmarks" or "given"."""
    kind: str
    """"rigid", "similarity" or "affine"."""
    subjects: str
    multimodal: bool
    alike: bool
    """Whether they match so well that the coarsest levels are not needed."""
    diagnostics: tuple[Diagnostic, ...]


def given_pose(alignment: Any, dimension: int) -> np.ndarray | None:
    """The pose that the user chose, or None if one is to be found."""
    if isinstance(alignment, str) and alignment in ("auto", *KINDS):
        return None
    if alignment is None or (isinstance(alignment, str) and alignment == "none"):
        return np.eye(dimension + 1)
    if isinstance(alignment, str) and "." not in alignment:
        raise InputError(f"Unknown alignment {alignment!r}. Choose auto, {', '.join(KINDS)}, none or a transform.")
    if isinstance(alignment, str | os.PathLike | sitk.Transform):
        transform = as_transform(alignment)
        if not transform.IsLinear():
            raise InputError("The initial transform is not linear. Warp the moving image with it first.")
        alignment = from_itk(transform)[0]
    return chosen_pose(alignment, None, dimension)


def find_start(
    scans: Scans, given: np.ndarray | None, kind: str, subjects: str, pairs: LandmarkPairs | None, mirror: bool
) -> Start:
    """The start in a given pose, or in the best of those that are known or can be found. `kind` may be "auto".

    The smaller anatomy is always sought within the larger, so exchanging the scans inverts the pose.
    """
    if given is None and pairs is not None and not mirror and landmarks_mirrored(pairs):
        raise InputError(
            "The two sets of landmarks are mirror images, as those of a left and a right bone are. "
            "To register them so, ask for mirroring; otherwise check their order."
        )
    if scans.moving_is_smaller:
        inverse = None if given is None else np.linalg.inv(given)
        start = _start(scans.exchanged(), inverse, kind, subjects, pairs and pairs.exchanged(), mirror)
        return replace(start, pose=np.linalg.inv(start.pose) if given is None else given)
    return _start(scans, given, kind, subjects, pairs, mirror)


def _start(
    scans: Scans, given: np.ndarray | None, kind: str, subjects: str, pairs: LandmarkPairs | None, mirror: bool
) -> Start:
    search_kind = cast(Kind, kind if kind != "auto" else "rigid" if subjects == "same" else "affine")
    contest = Contest(scans, search_kind, pairs, mirror)
    if given is None:
        found = contest.run()
        winner = contest.candidates[0]
        mirrored = not mirror and pairs is None and _is_mirrored(contest, found)
        diagnostics = (Diagnostic("mirrored"),) if mirrored else _verdict(contest)
        if winner.survey.support < 1 and found.score < CHANCE and min(scans.box().shape) >= MIN_VOXELS:
            diagnostics = (Diagnostic("no-match", {"agreement": 0.0}),)
    else:
        contest.candidates = [Candidate(contest, given, "stored")]
        contest.choose_similarity()
        winner = contest.candidates[0]
        diagnostics = _verdict(contest) if winner.overlap >= MIN_OVERLAP / 4 else (Diagnostic("no-overlap"),)

    survey = winner.survey
    lies_as_stored = contest.are_near(winner.landing, contest.anatomy) or (
        given is None and winner.source in ("stored", "frame")
    )
    same, rigid = (False, None) if subjects == "different" else one_person(survey, lies_as_stored)
    if subjects == "auto":
        subjects = "same" if same else "different"
    if kind == "auto":
        kind = "rigid" if subjects == "same" else "affine"
    if given is not None or (kind == search_kind and winner.score >= TRUSTED_SCORE and subjects != "same"):
        pose = winner.pose
    else:
        pose = rigid if kind == "rigid" and rigid is not None else survey.pose(kind)
    origin = "given" if given is not None else "stored" if winner.source == "frame" else winner.source
    alike = survey.agreement >= ALIKE_AGREEMENT and survey.strain < ALIKE_STRAIN
    contest.candidates.clear()  # They refer back to it, which would keep both scans in memory.
    return Start(pose, origin, kind, subjects, contest.multimodal, alike, diagnostics)


def _verdict(contest: Contest) -> tuple[Diagnostic, ...]:
    """Agreement alone says little: noise lowers it, and a search finds some between any two scans."""
    winner, *others = contest.candidates
    survey = winner.survey
    values = {"agreement": round(survey.agreement, 3)}
    rivals = [c for c in others if c.merit > RIVAL * winner.merit and not contest.are_near(c.landing, winner.landing)]
    known = [c for c in contest.candidates if c.source != "images" and c.merit > PLAUSIBLE * winner.merit]
    vouched_for = any(contest.are_near(c.landing, winner.landing) for c in known)
    if survey.support < 1:  # Too small to survey. The fit itself says if there is nothing to match.
        return ()
    if survey.coarse_agreement > CHANCE_MATCH and survey.strain < CHANCE_STRAIN:  # Only noise lowers the agreement.
        return _ambiguity(contest, rivals)
    if min(survey.agreement, survey.coarse_agreement) < NO_MATCH:
        return (Diagnostic("no-match", values),)
    could_be_chance = survey.agreement - 1 / np.sqrt(survey.support) < CHANCE_MATCH and survey.strain > CHANCE_STRAIN
    if could_be_chance and not vouched_for:
        is_contorted = survey.strain > 2 * CHANCE_STRAIN or any(candidate.turned for candidate in (winner, *rivals))
        if is_contorted and not known:
            return (Diagnostic("no-match", values),)
        return _ambiguity(contest, rivals) or (Diagnostic("poor-match", values),)
    if survey.agreement < POOR_MATCH:
        return (Diagnostic("poor-match", values),)
    return _ambiguity(contest, rivals)


def _ambiguity(contest: Contest, rivals: list[Candidate]) -> tuple[Diagnostic, ...]:
    if not rivals:
        return ()
    distance = contest.distance(rivals[0].landing, contest.candidates[0].landing)
    return (Diagnostic("ambiguous-pose", {"distance_mm": round(distance, 1)}),)


def _is_mirrored(contest: Contest, found: Alignment) -> bool:
    """A survey decides, if the search suspects it or cannot tell, as for long bones, whose twist varies."""
    if not found.mirrored and not (CHANCE < found.score < CONVINCING and _is_long(contest.scans)):
        return False
    other = contest.search(mirror=True, multimodal=contest.multimodal)
    reflected = Survey(View(contest.scans, other.pose), contest.multimodal).agreement
    return reflected > CHANCE_MATCH and 1 - reflected < MIRROR_MISFIT * (1 - contest.candidates[0].survey.agreement)


def _is_long(scans: Scans) -> bool:
    thinned = scans.overviews[0].crop((slice(None, None, 2),) * scans.box().dimension)
    *_, second, first = np.linalg.eigvalsh(moments(replace(thinned, values=(thinned.values > 0.5).astype("f4")))[1])
    return bool(first >= LONG**2 * second)


def polished(scans: Scans, start: Start) -> np.ndarray:
    """A pose that is the result itself, refined more finely if the images match well enough to tell."""
    if not start.alike or start.multimodal:
        return start.pose
    return align(*scans.overviews, cast(Kind, start.kind), start.pose, start.multimodal, precise=True).pose


def local_pose(scans: Scans, start: Start, points: np.ndarray) -> np.ndarray:
    """The pose moved rigidly to suit some fixed points, by a survey of the whole anatomy.

    A small region is fitted at a fine scale, which could not bridge what the pose of the whole leaves there.
    """
    survey = Survey(View(scans, start.pose), start.multimodal)
    return start.pose @ fit_pose(points, apply_pose(np.linalg.inv(start.pose), survey.mapped(points)), "rigid")
