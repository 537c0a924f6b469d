"""Naming what cannot be right: landmarks that contradict each other, and fits that failed."""

import warnings

import numpy as np

from gpmm.errors import GPMMWarning, InputError, RegistrationError
from gpmm.geometry.labels import anonymous
from gpmm.geometry.landmarks import LandmarkPairs
from gpmm.geometry.procrustes import apply_pose
from gpmm.models.observations import displacements
from gpmm.parallel import chunks
from gpmm.registration.alignment.search import CHANCE, CONVINCING
from gpmm.registration.channels import Scans
from gpmm.registration.fitting import Fit
from gpmm.registration.start import Start, confirmed, likeness

LEAST_OVERLAP = 0.02
FAILED, DOUBTFUL = 0.3, 0.36
"""Of the patches' final agreement. Noise lowers it too, so it counts only against a pose that is not confirmed."""
UNRELATED = 0.15
"""Below this agreement, only a convincing pose counts as confirmed."""
_APART = "The images do not overlap in their starting pose. Use the automatic alignment."
_CURE = "Check that both show the same anatomy, add three or more landmarks, or try the multimodal similarity."


def check_order(pairs: LandmarkPairs, pose: np.ndarray) -> None:
    """Refuse two landmarks that swap places, which only a fold could honour."""
    fixed, moving = pairs.fixed, pairs.fixed + displacements(pairs, pose)
    variances = np.einsum("pii->p", np.asarray(pairs.covariances)) / fixed.shape[1]
    own = np.vecdot(fixed, moving)
    for rows in chunks(len(fixed), 256):
        # The product of each two landmarks' offsets in the two images is negative for very few.
        first, second = np.nonzero(own[rows, None] + own < fixed[rows] @ moving.T + moving[rows] @ fixed.T)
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


def missed_landmarks(pairs: LandmarkPairs, pose: np.ndarray, mapped: np.ndarray) -> list[str]:
    """A doubt about the landmarks that end far from their partners, given where the fit takes the fixed ones."""
    misses = (mapped - pairs.moving) @ np.linalg.inv(pose[:-1, :-1]).T
    scores = np.einsum("pi,pij,pj->p", misses, np.linalg.inv(np.asarray(pairs.covariances)), misses)
    lengths = np.linalg.norm(misses, axis=1)
    worst = [row for row in np.argsort(-scores) if scores[row] > 25 and lengths[row] > 0.05]
    labels = anonymous(pairs.labels)  # doubts reach the report
    listing = ", ".join(f"{labels[row]} ({lengths[row]:.1f} mm)" for row in worst[:10])
    return [f"These landmarks conflict with the images or with each other, and are missed: {listing}."] * bool(worst)


def check_overlap(scans: Scans, pose: np.ndarray) -> None:
    """Refuse a start in which the two anatomies' boxes do not meet, since nothing would pull them together."""
    fixed, moving = (scan.grid for scan in scans.overviews)
    index = moving.to_index(apply_pose(pose, fixed.corners()))
    if (index.max(0) < 0).any() or (index.min(0) > np.array(moving.shape) - 1).any():
        raise RegistrationError(_APART)


def judged(fit: Fit, start: Start, scans: Scans) -> list[str]:
    """Raise if the fit has clearly failed; otherwise return any doubts about it."""
    (fixed, moving), known = scans.sides, fit.comparison.known
    if not len(known):
        where, cure = ("within its mask", "Enlarge the mask") if fixed.masked else ("anywhere", "Try another detail")
        raise InputError(f"{fixed.name} has no contrast {where}, so there is nothing to match. {cure}.")
    if fit.overlap < LEAST_OVERLAP and not (fixed.masked or moving.masked):
        raise RegistrationError(_APART)
    if fit.overlap < LEAST_OVERLAP and known.max() < 0.25:  # A thin moving mask rightly leaves few patches.
        if fixed.masked and moving.masked:
            raise InputError("The masks do not overlap once the images are aligned. Mask the same anatomy in both.")
        raise InputError("The mask holds too little of what both images show. Enlarge it, or check the alignment.")
    # A small object finds a clear pose in any large scan, by chance.
    unrelated = fit.agreement < UNRELATED and likeness(start, scans) < CONVINCING
    if fit.agreement >= DOUBTFUL or (not unrelated and confirmed(start, scans)):
        return _ambiguity(start) or _coincidence(fit, start)
    if fit.agreement < FAILED:
        raise RegistrationError(f"The images do not match after the fit (agreement {fit.agreement:.2f}). {_CURE}")
    return [f"The images match poorly after the fit (agreement {fit.agreement:.2f}). {_CURE}"]


def judged_alignment(start: Start) -> list[str]:
    """The same for an alignment that is the only step."""
    if start.score is not None and start.score < CHANCE:
        raise RegistrationError(f"No pose was found in which the images match (score {start.score:.2f}). {_CURE}")
    return _ambiguity(start)


def _coincidence(fit: Fit, start: Start) -> list[str]:
    """Unrelated scans can have one pose that is clearly the best, in which a small part of them looks alike."""
    if start.score is None or start.score >= 0.4 or fit.agreement >= 0.5 or fit.overlap >= 0.5:
        return []
    return [f"Only {fit.overlap:.0%} of the fixed anatomy overlaps, and it matches poorly. {_CURE}"]


def _ambiguity(start: Start) -> list[str]:
    if not start.ambiguous:
        return []
    return [f"Several poses match about equally poorly (score {start.score:.2f}), so look at the result. {_CURE}"]


def voiced(doubts: list[str]) -> tuple[str, ...]:
    for doubt in doubts:
        warnings.warn(doubt, GPMMWarning, stacklevel=3)
    return tuple(doubts)
