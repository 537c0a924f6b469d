"""The search for a pose: propose many, refine them coarse to fine, and keep the best."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from gpmm.geometry.procrustes import homogeneous
from gpmm.geometry.rotations import nearest_rotation
from gpmm.parallel import parallel_map, single_threaded_blas
from gpmm.registration.alignment.axes import principal_poses, reflections
from gpmm.registration.alignment.feature_image import feature_images
from gpmm.registration.alignment.matches import matched_poses
from gpmm.registration.alignment.patches import PosePatches
from gpmm.registration.alignment.poses import best_distinct
from gpmm.registration.alignment.refine import Kind, refine
from gpmm.registration.alignment.shifts import shifted_poses
from gpmm.registration.scan import Scan

STAGES = ((3, 100, 4, 8), (2, 200, 6, 4), (1, 300, 6, 4))
"""Coarse to fine: voxels between samples, patches, Gauss-Newton steps, and poses that may go on."""
SAMPLES_ACROSS = 14
"""A small crop is sampled more closely than that, to keep about this many."""
POLISH = (2.5, 3000, 10)
"""The extra stage of a precise pose: how many times finer its voxels are, patches, and steps."""
BLUR = 1.1
"""Of all but the finest stage, in voxels."""
MIN_SCORE_SHARE = 0.6
"""A pose drops out below this share of the best score."""
TURN_PENALTY = 0.12
"""The penalty on a pose turned away from the stored one: 7% of a score of 0.5, and 2% of a score of 0.95."""
SCALES = (0.76, 1.32)
"""The sizes that are also tried when the search is in doubt."""
TIED_SCORE = 0.995
DOUBTFUL_SCORE, DOUBTFUL_RIVAL = 0.3, 0.8
"""The search is repeated more densely below this score, or if a runner-up has this share of it."""
CHANCE_SCORE, CONVINCING_SCORE, PERFECT_SCORE = 0.15, 0.75, 0.95
"""Scores: above that of noise, above that of any unrelated anatomy, and about that of an image against itself."""
MIRROR_GAIN = 1.18
"""How many times higher a reflection must score to be named. Between different heads it gains up to 1.11."""
SMALL_MASK = 0.25
"""A mask that keeps less than this share of the anatomy is not searched with."""
TINY_MASK = 12
"""One with fewer voxels across than this is not refined with either."""


@dataclass(frozen=True, eq=False)
class Alignment:
    """A (d + 1, d + 1) matrix from fixed to moving world points, and how well the images agree under it, 0 to 1."""

    pose: np.ndarray
    score: float
    runners_up: tuple[Alignment, ...] = ()
    """Other poses that came close, the best first. There are none when the winner is clear."""
    mirrored: bool = False
    """Whether the opposite handedness fits clearly better, as for a left bone against a right one."""

    @property
    def clear(self) -> bool:
        """Whether a search found one pose that stands out, or a near perfect one. Unrelated images give neither."""
        rival = max((other.score for other in self.runners_up), default=0)
        return self.score > CONVINCING_SCORE or (self.score > CHANCE_SCORE and rival < DOUBTFUL_RIVAL * self.score)


def align(
    fixed: Scan,
    moving: Scan,
    kind: Kind = "affine",
    start: np.ndarray | None = None,
    multimodal: bool = False,
    mirror: bool = False,
    precise: bool = False,
) -> Alignment:
    """Find the pose that takes fixed points to moving ones.

    Parameters
    ----------
    fixed, moving
        From `Scan.of`.
    kind
        "rigid", "similarity" or "affine".
    start
        A (d + 1, d + 1) pose to refine, in place of a search.
    multimodal
        Whether to compare edges, and not intensities.
    mirror
        Whether the pose includes a reflection.
    precise
        Add a finer stage, for a pose that is the result itself and not the start of a deformable fit.

    Returns
    -------
    Alignment
        With the `pose`, its `score` from 0 to 1, its `runners_up`, whether it stands `clear` of them, and whether the
        scans look `mirrored`.

    Examples
    --------
    >>> fixed, moving = (Scan.of(gpmm.io.read_image(file)) for file in ("fixed.nrrd", "moving.nrrd"))
    >>> align(fixed, moving, "rigid").pose.shape
    (4, 4)
    """
    with single_threaded_blas():
        whole = [replace(scan, valid=None) if has_small_mask(scan) else scan for scan in (fixed, moving)]
        search = _Search(whole[0], whole[1], kind, multimodal)
        alignment = search.everywhere(mirror) if start is None else search.near(start)
        regions = [scan if _across(scan) >= TINY_MASK else other for scan, other in zip((fixed, moving), whole)]
        if regions != whole:
            within_masks = _Search(regions[0], regions[1], kind, multimodal).near(alignment.pose)
            alignment = replace(alignment, pose=within_masks.pose)
        if precise:
            alignment = replace(alignment, pose=_polished(regions[0], regions[1], alignment.pose, kind, multimodal))
        return alignment


def _polished(fixed: Scan, moving: Scan, pose: np.ndarray, kind: Kind, multimodal: bool) -> np.ndarray:
    zoom, count, steps = POLISH
    small, large, swapped = feature_images(fixed, moving, multimodal, zoom)
    poses, _ = refine(PosePatches(small, large, count), _inverted_if(pose[None], swapped), kind, steps)
    return _inverted_if(poses[0], swapped)


def has_small_mask(scan: Scan) -> bool:
    return scan.valid is not None and bool(np.vdot(scan.values, scan.valid) < SMALL_MASK * scan.values.sum())


def _across(scan: Scan) -> float:
    """The side of a cube of as many voxels as are valid."""
    return float(scan.grid.count if scan.valid is None else scan.valid.sum()) ** (1 / scan.grid.dimension)


class _Search:
    """Looks for the smaller anatomy within the larger. Its poses go that way, whichever of them is fixed."""

    def __init__(self, fixed: Scan, moving: Scan, kind: Kind, multimodal: bool) -> None:
        self.kind, self.dimension = kind, fixed.grid.dimension
        small, large, self.swapped = feature_images(fixed, moving, multimodal)
        self.small, self.large = parallel_map(lambda image: image.blurred(BLUR), (small, large))
        widest = max(1, round(small.valid.sum() ** (1 / self.dimension) / SAMPLES_ACROSS))
        *coarse_stages, (_, finest_count, _, _) = STAGES
        self.patches = [
            PosePatches(self.small.thinned(min(step, widest)), self.large, count) for step, count, _, _ in coarse_stages
        ]
        self.patches.append(PosePatches(small, large, finest_count))

    def near(self, start: np.ndarray) -> Alignment:
        start = _inverted_if(start, self.swapped)
        return self._result(*self._multi_start(start[None], start))

    def everywhere(self, mirror: bool) -> Alignment:
        stored = np.diag([-1.0 if mirror else 1.0] + [1.0] * self.dimension)
        proposals = [
            stored[None],
            self._shifts(stored),
            principal_poses(self.small, self.large, self.kind != "rigid", mirror),
            matched_poses(self.small, self.large, mirror, effort=1),
        ]
        poses, scores = self._multi_start(np.concatenate(proposals), stored)
        if scores[0] < DOUBTFUL_SCORE or DOUBTFUL_RIVAL * scores[0] < scores[1:].max(initial=0):
            proposals = [poses, matched_poses(self.small, self.large, mirror, effort=3)]
            if self.kind != "rigid" and scores[0] < CONVINCING_SCORE:
                proposals += [self._shifts(stored @ np.diag([scale] * self.dimension + [1])) for scale in SCALES]
            poses, scores = self._multi_start(np.concatenate(proposals), stored, breadth=2)
        poses[0] = self._unturned(poses[0], scores[0], stored)
        return replace(self._result(poses, scores), mirrored=self._reflection_wins(poses[0], scores[0], mirror))

    def _shifts(self, pose: np.ndarray) -> np.ndarray:
        return shifted_poses(self.small.thinned(3), self.large.thinned(3), pose)

    def _unturned(self, pose: np.ndarray, score: float, stored: np.ndarray) -> np.ndarray:
        """The pose in exactly the stored orientation, if that fits as well. Noise alone would spin a ball."""
        centre, linear = self.patches[-1].places.mean(0), pose[:-1, :-1]
        straight = stored[:-1, :-1] @ nearest_rotation(linear, reflections=True).T @ linear
        trial = homogeneous(straight, pose[:-1, -1] + (linear - straight) @ centre)
        poses, scores = refine(self.patches[-1], trial[None], "shift", 2)
        return poses[0] if scores[0] > TIED_SCORE * score else pose

    def _reflection_wins(self, pose: np.ndarray, score: float, mirror: bool) -> bool:
        """A quick try of the other handedness: the pose reflected in each principal plane, and the principal axes."""
        if MIRROR_GAIN * score > PERFECT_SCORE:
            return False
        along_axes = principal_poses(self.small, self.large, self.kind != "rigid", not mirror)
        _, scores = self._multi_start(np.concatenate([pose @ reflections(self.small), along_axes]), None)
        return bool(scores[0] > max(MIRROR_GAIN * score, DOUBTFUL_SCORE))

    def _multi_start(
        self, poses: np.ndarray, stored: np.ndarray | None, breadth: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        """Refine the poses stage by stage. Return the survivors and their scores, the best first."""
        for stage, (patches, (_, _, steps, survivors)) in enumerate(zip(self.patches, STAGES)):
            poses, scores = refine(patches, poses, self.kind if stage else "rigid", steps)
            merits = scores if stored is None else _with_rotation_prior(scores, poses, stored)
            close = scores >= MIN_SCORE_SHARE * scores[merits.argmax()]
            poses, scores, merits = poses[close], scores[close], merits[close]
            order = best_distinct(poses, merits, self.patches[0].places, 2 * self.small.voxel, breadth * survivors)
            poses, scores = poses[order], scores[order]
        return poses, scores

    def _result(self, poses: np.ndarray, scores: np.ndarray) -> Alignment:
        best, *others = map(Alignment, _inverted_if(poses, self.swapped), scores.tolist())
        return replace(best, runners_up=tuple(others))


def _inverted_if(poses: np.ndarray, swapped: bool) -> np.ndarray:
    """Poses from fixed to moving as poses from the small feature image to the large one, and the reverse."""
    return np.linalg.inv(poses) if swapped else poses


def _with_rotation_prior(scores: np.ndarray, poses: np.ndarray, stored: np.ndarray) -> np.ndarray:
    """Scores lowered by the turn away from the stored orientation, in full from 90 degrees, so that it wins ties."""
    turn = (
        np.linalg.norm(
            nearest_rotation(poses[:, :-1, :-1], reflections=True)
            - nearest_rotation(stored[:-1, :-1], reflections=True),
            axis=(1, 2),
        )
        / 2
    )
    return scores * (1 - TURN_PENALTY * (1.1 - scores) * np.minimum(turn, 1))
