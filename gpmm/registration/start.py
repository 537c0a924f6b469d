"""The pose from which the deformable fit starts."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, get_args

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError, RegistrationError
from gpmm.geometry.landmarks import LandmarkPairs
from gpmm.geometry.procrustes import apply_pose, fit_pose
from gpmm.io import as_transform
from gpmm.models.build import build
from gpmm.models.default_prior import PATCH, default_detail, default_prior, typical_size
from gpmm.models.observations import chosen_pose
from gpmm.registration.alignment import Alignment, align, landmarks_mirrored, pose_from_landmarks
from gpmm.registration.alignment.refine import Kind
from gpmm.registration.alignment.search import CHANCE, CONVINCING, DOUBTFUL_RIVAL
from gpmm.registration.alignment.sketch import moments
from gpmm.registration.channels import Scans
from gpmm.registration.fitting import Fit, fit, pyramid
from gpmm.transforms import from_itk

KINDS = get_args(Kind)
AMBIGUOUS = 0.35
NEAR = 0.1
"""Two poses are alike within this share of the fixed anatomy's diagonal."""
LEEWAY = 0.05
"""How far landmarks may miss under a pose that the images prefer, as a share of the anatomy's size."""
LONG = 3
"""A long bone spreads this many times further along its axis than across it."""
LEVEL = 0.9
"""The reflection of a bone from the other side has at least this share of the score."""
_MIRRORED = "as a left and a right bone are. To register them so, ask for mirroring (--mirror)"


@dataclass(frozen=True, eq=False)
class Start:
    pose: np.ndarray
    origin: str
    """Where it came from: "images", "landmarks" or "given"."""
    score: float | None = None
    """How well the images agree under it, from 0 to 1, if they were searched."""
    clear: bool = False
    """Whether that search had a clear winner."""

    @property
    def ambiguous(self) -> bool:
        """Whether several poses matched about equally, and none of them well."""
        return self.score is not None and self.score < AMBIGUOUS and not self.clear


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


def find_start(scans: Scans, kind: Kind, pairs: LandmarkPairs | None, mirror: bool, precise: bool) -> Start:
    """A pose from the landmarks, refined on the images, or from the images alone if the landmarks fix none."""
    if pairs is not None and not mirror and landmarks_mirrored(pairs):
        raise InputError(f"The two sets of landmarks are mirror images, {_MIRRORED}; otherwise check their order.")
    rigid = None if pairs is None else pose_from_landmarks(pairs, mirror)
    search = partial(align, *scans.overviews, kind, multimodal=scans.multimodal, mirror=mirror, precise=precise)
    if pairs is not None and rigid is not None:
        return Start(_near_landmarks(search, pairs, rigid, typical_size(scans.overviews[0].grid)), "landmarks")
    found = search()
    if not mirror and (found.mirrored or _bends_better_mirrored(scans, kind, found)):
        raise RegistrationError(f"The two images are mirror images, {_MIRRORED}.")
    start = Start(found.pose, "images", found.score, found.clear)
    return replace(start, pose=_best_after_fit(scans, found)) if start.ambiguous and not precise else start


def _near_landmarks(
    search: Callable[..., Alignment], pairs: LandmarkPairs, rigid: np.ndarray, size: float
) -> np.ndarray:
    """The pose in which the images match best, of those that the landmarks allow; failing any, the landmarks' own.

    A few landmarks that lie close together or near a line leave the turn open, and one misplaced pair tilts it.
    """

    def miss(pose: np.ndarray) -> float:
        return float(np.median(np.linalg.norm(apply_pose(pose, pairs.fixed) - pairs.moving, axis=1)))

    found = [search(start=rigid)]
    if found[0].score < CONVINCING:
        found.append(search())
    allowed = [own for own in found if miss(own.pose) <= 1.5 * miss(rigid) + LEEWAY * size]
    return max(allowed, key=lambda own: own.score).pose if allowed else rigid


def _bends_better_mirrored(scans: Scans, kind: Kind, found: Alignment) -> bool:
    """A long bone's twist differs so much between people that a linear fit may not tell its side. A coarse fit does."""
    if not CHANCE < found.score < CONVINCING:
        return False
    thinned = scans.overviews[0].crop((slice(None, None, 2),) * (len(found.pose) - 1))
    *_, second, first = np.linalg.eigvalsh(moments(replace(thinned, values=(thinned.values > 0.5).astype("f4")))[1])
    if first < LONG**2 * second:
        return False
    other = align(*scans.overviews, kind, multimodal=scans.multimodal, mirror=True)
    if other.score < LEVEL * found.score:
        return False
    plain, mirrored = (1 - coarse_fit(scans, own.pose).agreement for own in (found, other))
    return mirrored < DOUBTFUL_RIVAL * plain


def _best_after_fit(scans: Scans, found: Alignment) -> np.ndarray:
    """Of the closest rivals, the pose that also deforms best. A bent neck can hide the right one from a linear fit."""
    rivals = [own for own in (found, *found.runners_up[:2]) if own.score >= DOUBTFUL_RIVAL * found.score]
    if len(rivals) == 1 or found.score < CHANCE:
        return found.pose

    def merit(rival: Alignment) -> float:
        rough = coarse_fit(scans, rival.pose)
        return rival.score * rough.agreement * rough.overlap**0.3

    return max(rivals, key=merit).pose


def confirmed(start: Start, scans: Scans) -> bool:
    """Whether the images clearly ask for this pose. Unless it came from a search, that takes one."""
    if start.score is not None:
        return start.clear
    found = align(*scans.overviews, multimodal=scans.multimodal, mirror=bool(np.linalg.det(start.pose) < 0))
    corners = scans.overviews[0].grid.corners()
    apart = np.linalg.norm(apply_pose(found.pose, corners) - apply_pose(start.pose, corners), axis=1).mean()
    return found.clear and bool(apart < NEAR * np.linalg.norm(np.ptp(corners, axis=0)))


def likeness(start: Start, scans: Scans) -> float:
    """How well the images agree near the pose, from 0 to 1, wherever it came from."""
    return start.score or align(*scans.overviews, start=start.pose, multimodal=scans.multimodal).score


def local_pose(scans: Scans, pose: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The pose moved rigidly to suit some fixed points, by a coarse deformable fit of the whole anatomy.

    A small region is fitted at a fine scale, which could not bridge what the pose of the whole leaves there.
    """
    rough = coarse_fit(scans, pose)
    return pose @ fit_pose(points, points + rough.model.displacement(rough.coefficients, points), "rigid")


def coarse_fit(scans: Scans, pose: np.ndarray) -> Fit:
    """The first three levels of the default fit of the whole anatomy."""
    box = scans.box(None)
    schedule = pyramid(box, default_detail(box))[:3]
    voxel = schedule[-1][0]
    model = build(default_prior(box, PATCH * voxel), box).with_pose(pose)
    return fit(model, scans.channels(box, pose, voxel, masked=False), box, schedule)
