"""Landmarks as evidence: those that the images or the other landmarks contradict are named."""

import numpy as np

from gpmm.errors import InputError
from gpmm.geometry.labels import anonymous
from gpmm.geometry.landmarks import LandmarkPairs
from gpmm.models.posterior.observations import displacements
from gpmm.models.priors.default import PATCH
from gpmm.parallel import chunks
from gpmm.registration.diagnostics import Diagnostic
from gpmm.registration.start.coarse_fit import CoarseFit, SharedView

MAX_SQUARED_MISS = 25
"""A squared miss of this many variances is no error of placement."""
SURE_MATCH = 0.55
"""The images can contradict a landmark only where their own fit reaches this squared agreement."""
KEPT_SHARE = 0.65
"""They do if following the landmark keeps less than this share of it."""


def screened(
    pairs: LandmarkPairs, view: SharedView, multimodal: bool
) -> tuple[LandmarkPairs | None, tuple[Diagnostic, ...]]:
    """The pairs without those that would tear apart what the images match well, and the finding about those.

    A landmark that corrects the images is told from one that is wrong by a coarse fit with it and one without:
    round a right one, the images match about as well as before.
    """
    free = CoarseFit(view, multimodal)
    scores, lengths = _misses(pairs, view.pose, free.mapped(pairs.fixed))
    match = free.match_at(pairs.fixed)
    suspect = (scores > MAX_SQUARED_MISS) & (lengths > PATCH * free.level.voxel / 2) & (match > SURE_MATCH)
    suspect &= view.box.contains(pairs.fixed)
    if suspect.any():
        suspect &= CoarseFit(view, multimodal, pairs).match_at(pairs.fixed) < KEPT_SHARE * match
    if not suspect.any():
        return pairs, ()
    kept = None if suspect.all() else pairs.selected(np.flatnonzero(~suspect))
    return kept, (_named("landmarks-contradicted", pairs, lengths, suspect),)


def missed(pairs: LandmarkPairs, pose: np.ndarray, mapped: np.ndarray) -> tuple[Diagnostic, ...]:
    """The finding about landmarks that end far from their partners, given where the fit takes the fixed ones."""
    scores, lengths = _misses(pairs, pose, mapped)
    far = (scores > MAX_SQUARED_MISS) & (lengths > 0.05)
    return (_named("landmarks-missed", pairs, lengths, far),) if far.any() else ()


def check_order(pairs: LandmarkPairs, pose: np.ndarray) -> None:
    """Refuse two landmarks that swap places, which only a fold could honour."""
    fixed, moving = pairs.fixed, pairs.fixed + displacements(pairs, pose)
    variances = np.einsum("pii->p", np.asarray(pairs.covariances)) / fixed.shape[1]
    products = np.vecdot(fixed, moving)
    for rows in chunks(len(fixed), 256):
        # The product of each two landmarks' offsets in the two images is negative for very few.
        first, second = np.nonzero(products[rows, None] + products < fixed[rows] @ moving.T + moving[rows] @ fixed.T)
        first += rows.start
        before, after = fixed[first] - fixed[second], moving[first] - moving[second]
        along, lengths = np.vecdot(before, after), np.linalg.norm(before, axis=1) * np.linalg.norm(after, axis=1)
        clearness = np.where(along < -0.7 * lengths, -along / (variances[first] + variances[second]), 0)
        if clearness.max(initial=0) > 4:
            i, j = first[clearness.argmax()], second[clearness.argmax()]
            raise InputError(
                f"The landmarks {pairs.labels[i]} and {pairs.labels[j]} swap places between the images, "
                "which would fold the anatomy. Correct one of the two pairs, or remove it."
            )


def _misses(pairs: LandmarkPairs, pose: np.ndarray, mapped: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pair's squared Mahalanobis distance, and its distance in millimetres."""
    misses = (mapped - pairs.moving) @ np.linalg.inv(pose[:-1, :-1]).T
    scores = np.einsum("pi,pij,pj->p", misses, np.linalg.inv(np.asarray(pairs.covariances)), misses)
    return scores, np.linalg.norm(misses, axis=1)


def _named(code: str, pairs: LandmarkPairs, lengths: np.ndarray, chosen: np.ndarray) -> Diagnostic:
    rows, labels = [row for row in np.argsort(-lengths) if chosen[row]], anonymous(pairs.labels)  # They reach reports.
    return Diagnostic(code, {"labels": [labels[row] for row in rows], "misses_mm": lengths[rows].round(2).tolist()})
