"""The pose from which the deformable fit starts, and what the scans turn out to be to each other there."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from typing import cast, get_args

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.geometry.landmarks import LandmarkPairs
from gpmm.geometry.procrustes import apply_pose, fit_pose
from gpmm.io import TransformLike, as_transform
from gpmm.models.posterior.observations import chosen_pose
from gpmm.registration.alignment import Alignment, align, landmarks_mirrored
from gpmm.registration.alignment.feature_image import moments
from gpmm.registration.alignment.refine import Kind
from gpmm.registration.alignment.search import CHANCE_SCORE, CONVINCING_SCORE
from gpmm.registration.diagnostics import Diagnostic
from gpmm.registration.images.channels import MIN_VOXELS, ScanPair
from gpmm.registration.start.candidates import MIN_OVERLAP, TRUSTED_SCORE, Candidate, MultiStart
from gpmm.registration.start.coarse_fit import CoarseFit, SharedView
from gpmm.registration.start.subjects import one_person
from gpmm.transforms import from_itk

KINDS = get_args(Kind)
SIMILAR_AGREEMENT, SIMILAR_STRAIN = 0.65, 0.2
"""Scans are similar if their coarse fit agrees this well, with less strain than this."""
RIVAL_MERIT = 0.85
"""Another pose with this share of the winner's merit makes it ambiguous."""
PLAUSIBLE_MERIT = 0.7
"""A known pose with this share of the winner's merit vouches for it, if both end in one place."""
NO_MATCH, POOR_MATCH = 0.22, 0.28
"""A coarse fit's agreement, for a pose that the scanner, the user or the landmarks vouch for."""
CHANCE_MATCH, CHANCE_STRAIN = 0.62, 0.25
"""Unrelated scans reach up to this agreement in some pose, though not with less strain than this."""
LONG_BONE_RATIO = 3
"""A long bone spreads this many times further along its axis than across it."""
MIRROR_MISFIT = 0.8
"""Mirror images leave less than this share of the misfit when one is reflected."""


@dataclass(frozen=True, eq=False)
class Start:
    """The pose of a pair, and what its scans are to each other."""

    pose: np.ndarray
    origin: str
    """Where it came from: "stored", "centred", "images", "landmarks" or "given"."""
    kind: str
    """"rigid", "similarity" or "affine"."""
    subjects: str
    multimodal: bool
    similar: bool
    """Whether they match so well that the coarsest levels are not needed."""
    diagnostics: tuple[Diagnostic, ...]


def given_pose(
    alignment: TransformLike | np.ndarray | None,
    dimension: int,
    fixed: sitk.Image | None = None,
    moving: sitk.Image | None = None,
) -> np.ndarray | None:
    """The pose that the user chose, or None if one is to be found. A file for other DICOM scans is refused."""
    if isinstance(alignment, str) and alignment in ("auto", *KINDS):
        return None
    if alignment is None or (isinstance(alignment, str) and alignment == "none"):
        return np.eye(dimension + 1)
    if isinstance(alignment, str) and "." not in alignment:
        raise InputError(f"Unknown alignment {alignment!r}. Choose auto, {', '.join(KINDS)}, none or a transform.")
    if isinstance(alignment, str | os.PathLike | sitk.Transform):
        transform = as_transform(alignment, fixed, moving)
        if not transform.IsLinear():
            raise InputError("The initial transform is not linear. Warp the moving image with it first.")
        alignment = from_itk(transform)[0]
    return chosen_pose(alignment, None, dimension)


def find_start(
    scans: ScanPair, given: np.ndarray | None, kind: str, subjects: str, pairs: LandmarkPairs | None, mirror: bool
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
        exchanged_pairs = None if pairs is None else pairs.exchanged()
        start = _start(scans.exchanged(), inverse, kind, subjects, exchanged_pairs, mirror)
        return replace(start, pose=np.linalg.inv(start.pose) if given is None else given)
    return _start(scans, given, kind, subjects, pairs, mirror)


def _start(
    scans: ScanPair, given: np.ndarray | None, kind: str, subjects: str, pairs: LandmarkPairs | None, mirror: bool
) -> Start:
    search_kind = _kind_for(kind, subjects)
    multi_start = MultiStart(scans, search_kind, pairs, mirror)
    if given is None:
        alignment = multi_start.run()
        winner = multi_start.candidates[0]
        mirrored = not mirror and pairs is None and _is_mirrored(multi_start, alignment)
        diagnostics = (Diagnostic("mirrored"),) if mirrored else _verdict(multi_start)
        if winner.coarse_fit.support < 1 and alignment.score < CHANCE_SCORE and min(scans.box().shape) >= MIN_VOXELS:
            diagnostics = (Diagnostic("no-match", {"agreement": 0.0}),)
    else:
        multi_start.candidates = [Candidate(multi_start, given, "stored")]
        multi_start.choose_similarity()
        winner = multi_start.candidates[0]
        diagnostics = _verdict(multi_start) if winner.overlap >= MIN_OVERLAP / 4 else (Diagnostic("no-overlap"),)

    coarse_fit = winner.coarse_fit
    started_as_stored = given is None and winner.source in ("stored", "frame")
    lies_as_stored = started_as_stored or multi_start.are_near(winner.mapped_anatomy, multi_start.anatomy)
    same, rigid = False, None
    if subjects != "different":
        same, rigid = one_person(coarse_fit, lies_as_stored)
    if subjects == "auto":
        subjects = "same" if same else "different"
    kind = _kind_for(kind, subjects)
    if given is not None or (kind == search_kind and winner.score >= TRUSTED_SCORE and subjects != "same"):
        pose = winner.pose
    elif kind == "rigid" and rigid is not None:
        pose = rigid
    else:
        pose = coarse_fit.pose(kind)
    origin = "stored" if winner.source == "frame" else winner.source
    if given is not None:
        origin = "given"
    similar = coarse_fit.agreement >= SIMILAR_AGREEMENT and coarse_fit.strain < SIMILAR_STRAIN
    multi_start.candidates.clear()  # They refer back to it, which would keep both scans in memory.
    return Start(pose, origin, kind, subjects, multi_start.multimodal, similar, diagnostics)


def _kind_for(kind: str, subjects: str) -> Kind:
    """The kind of pose. For one person it is rigid, since an affine one that follows an organ drags the body wall."""
    if kind == "auto":
        return "rigid" if subjects == "same" else "affine"
    return cast(Kind, kind)


def _verdict(multi_start: MultiStart) -> tuple[Diagnostic, ...]:
    """Agreement alone says little: noise lowers it, and a search finds some between any two scans."""
    winner, *others = multi_start.candidates
    coarse_fit = winner.coarse_fit
    values = {"agreement": round(coarse_fit.agreement, 3)}
    rivals = [
        other
        for other in others
        if other.merit > RIVAL_MERIT * winner.merit
        and not multi_start.are_near(other.mapped_anatomy, winner.mapped_anatomy)
    ]
    plausible = [
        other
        for other in multi_start.candidates
        if other.source != "images" and other.merit > PLAUSIBLE_MERIT * winner.merit
    ]
    vouched_for = any(multi_start.are_near(other.mapped_anatomy, winner.mapped_anatomy) for other in plausible)
    if coarse_fit.support < 1:  # Too small for a coarse fit. The fit itself says if there is nothing to match.
        return ()
    if (
        coarse_fit.coarse_agreement > CHANCE_MATCH and coarse_fit.strain < CHANCE_STRAIN
    ):  # Only noise lowers the agreement.
        return _ambiguity(multi_start, rivals)
    if min(coarse_fit.agreement, coarse_fit.coarse_agreement) < NO_MATCH:
        return (Diagnostic("no-match", values),)
    could_be_chance = (
        coarse_fit.agreement - 1 / np.sqrt(coarse_fit.support) < CHANCE_MATCH and coarse_fit.strain > CHANCE_STRAIN
    )
    if could_be_chance and not vouched_for:
        is_contorted = coarse_fit.strain > 2 * CHANCE_STRAIN or any(candidate.turned for candidate in (winner, *rivals))
        if is_contorted and not plausible:
            return (Diagnostic("no-match", values),)
        return _ambiguity(multi_start, rivals) or (Diagnostic("poor-match", values),)
    if coarse_fit.agreement < POOR_MATCH:
        return (Diagnostic("poor-match", values),)
    return _ambiguity(multi_start, rivals)


def _ambiguity(multi_start: MultiStart, rivals: list[Candidate]) -> tuple[Diagnostic, ...]:
    if not rivals:
        return ()
    distance = multi_start.distance(rivals[0].mapped_anatomy, multi_start.candidates[0].mapped_anatomy)
    return (Diagnostic("ambiguous-pose", {"distance_mm": round(distance, 1)}),)


def _is_mirrored(multi_start: MultiStart, alignment: Alignment) -> bool:
    """A coarse fit decides, if the search suspects it or cannot tell, as for long bones, whose twist varies."""
    if not alignment.mirrored and not (
        CHANCE_SCORE < alignment.score < CONVINCING_SCORE and _is_long(multi_start.scans)
    ):
        return False
    other = multi_start.search(mirror=True, multimodal=multi_start.multimodal)
    reflected = CoarseFit(SharedView(multi_start.scans, other.pose), multi_start.multimodal).agreement
    return reflected > CHANCE_MATCH and 1 - reflected < MIRROR_MISFIT * (
        1 - multi_start.candidates[0].coarse_fit.agreement
    )


def _is_long(scans: ScanPair) -> bool:
    thinned = scans.overviews[0].crop((slice(None, None, 2),) * scans.box().dimension)
    *_, second, first = np.linalg.eigvalsh(moments(replace(thinned, values=(thinned.values > 0.5).astype("f4")))[1])
    return bool(first >= LONG_BONE_RATIO**2 * second)


def polished(scans: ScanPair, start: Start) -> np.ndarray:
    """A pose that is the result itself, refined more finely if the images match well enough to tell."""
    if not start.similar or start.multimodal:
        return start.pose
    return align(*scans.overviews, cast(Kind, start.kind), start.pose, start.multimodal, precise=True).pose


def local_pose(scans: ScanPair, start: Start, points: np.ndarray) -> np.ndarray:
    """The pose moved rigidly to suit some fixed points, by a coarse fit of the whole anatomy.

    A small region is fitted at a fine scale, which could not bridge what the pose of the whole leaves there.
    """
    coarse_fit = CoarseFit(SharedView(scans, start.pose), start.multimodal)
    return start.pose @ fit_pose(points, apply_pose(np.linalg.inv(start.pose), coarse_fit.mapped(points)), "rigid")
