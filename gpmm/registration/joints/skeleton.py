"""The motions of all bones, placed one after another from joint to joint."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gpmm.geometry.procrustes import apply_pose, fit_pose
from gpmm.geometry.rotations import principal_axes
from gpmm.registration.joints.cells import MATCH, MIN_CELLS, Cells, Neighbours, cost
from gpmm.registration.joints.search import (
    CLEAR_MATCH,
    TIGHT,
    Anchor,
    find_motion,
    flipped_poses,
    is_as_good,
    nearest_motion,
    polished,
    steadied,
    turn_angles,
    untwisted,
)

SURE_CELLS = 60
"""So many cells do not match by chance, so they may have left their joint, as in a dislocation."""
SMALL_CELLS = 100
"""A body with fewer cells may leave its rotation open."""
JOINT_RADIUS = 3
"""In cells. The surfaces of a joint slide by up to this for each radian of its turn."""
TAKEN_WITHIN = 0.75
"""In cells: what lands this near a placed cell lies on the same bone."""
MIN_MATCHING = 0.3
"""A bone is placed if this share of its cells match."""
FIRST_SHARE = 0.25
"""A first motion that suits this share of all cells needs no rival."""
DOMINANT = 0.6
"""The halves of a bone with this share of all cells are sought too, in place of the second largest bone."""
FLIPPED_COST = 0.6
"""A pose that is end for end must lower the cost to this share."""

# Dividing a segment that joins several bones
POOR_FACTOR = 3.0
"""Cells fit their motion poorly beyond this multiple of the misfit of the best quarter of all."""
POOR_FLOOR = 0.03
"""A smaller misfit is never poor."""
MAX_DIVISIONS = 24
MAX_FAILURES = 2
"""A bone is no longer divided after so many attempts that found no further motion."""
SEEDS, SEED_CELLS = 4, 24
"""A further motion is also sought for so many balls of so many poor cells."""
FAR_OFF = 0.25
"""Cells with this misfit get a wide search."""
MISFIT_OF_TRAVEL = (1, 2.5), (0.04, 0.25)
"""A part that has moved by so many voxels had at least this misfit. A smooth shell gains a little anywhere."""
MIN_GAIN = 0.4
"""A further body must lower the sum of its cells' costs by this much."""
MAX_LEFT = 0.6
"""It must also leave no more than this share of that sum."""


class Skeleton:
    """Gives each cell the motion of a body: a bone, a part of fused ones, or several that move alike."""

    def __init__(self, cells: Cells) -> None:
        self.cells = cells
        self.motions: list[np.ndarray] = []
        self.bodies = np.full(len(cells), -1)
        """The number of each cell's motion, or -1 while it has none."""
        self.misfits = np.ones(len(cells))
        """Of each cell under that motion; NaN where the moving scan has no data."""
        self._rng = np.random.default_rng(0)

    @property
    def matching(self) -> np.ndarray:
        return self.misfits < MATCH

    def place_first(self, poses: Sequence[np.ndarray]) -> bool:
        """Seek one of the largest bones round poses of the whole, of which the first is the most likely."""
        bones = self._unplaced()
        tries = [(rows, rows) for rows in bones[:2]]
        if bones and len(bones[0]) > max(DOMINANT * len(self.cells), 4 * MIN_CELLS):
            # It may be several bones, and then the search settles between their motions.
            centres = self.cells.centres[bones[0]]
            along = bones[0][np.argsort(centres @ principal_axes(centres)[1][:, 0])]
            tries[1:] = [(bones[0], half) for half in np.array_split(along, 2)]
        options = []
        for rows, seed in tries:
            motion, anchors = self._first_motion(self.cells[seed], poses)
            share = np.mean(self.cells.misfits(motion) < MATCH)
            if share >= FIRST_SHARE and self._place(rows, motion, anchors):
                return True
            options.append((share, rows, motion, anchors))
        options.sort(key=lambda option: -option[0])
        return any(self._place(rows, motion, anchors) for _, rows, motion, anchors in options)

    def _first_motion(self, cells: Cells, poses: Sequence[np.ndarray]) -> tuple[np.ndarray, list[Anchor]]:
        """With the anchors that led to it. A bent limb's pose can be end for end, so its half turns are tried too."""
        anchors = [Anchor(cells.middle, pose, firmness=0) for pose in poses]
        motion = find_motion(cells, anchors)
        mean_cost = cost(cells.misfits(motion)).mean()
        if mean_cost < CLEAR_MATCH:
            return motion, anchors
        flipped = [Anchor(cells.middle, pose, firmness=0) for pose in flipped_poses(self.cells, poses[-1])]
        rival = find_motion(cells, flipped)
        is_better = cost(cells.misfits(rival)).mean() < FLIPPED_COST * mean_cost
        return (rival, flipped) if is_better else (motion, anchors)

    def place_others(self) -> None:
        """Place each remaining bone, those beside a placed one first, and divide any that fits no single motion."""
        self._divide(np.flatnonzero(self.bodies >= 0))
        waiting = self._unplaced()
        while waiting:
            gaps = [self._gaps(rows, self.matching).min() for rows in waiting]
            rows = waiting.pop(int(np.argmin(np.maximum(gaps, 1.5 * self.cells.side))))
            anchors = self.anchors(rows)
            if self._place(rows, find_motion(self.cells[rows], anchors), anchors):
                self._divide(rows)
        self._merge()
        self._steady_small_bodies()
        for bone in np.unique(self.cells.bones[self.bodies < 0]):  # One beyond the moving scan is no mismatch.
            rows = np.flatnonzero(self.cells.bones == bone)
            is_unseen = np.isnan(self.cells[rows].misfits(self.anchors(rows)[0].motion))
            self.misfits[rows[is_unseen]] = np.nan

    def follow(self, motion: np.ndarray) -> None:
        """Give all cells this one motion."""
        self.motions, self.misfits = [motion], self.cells.misfits(motion)
        self.bodies[:] = 0

    def _unplaced(self) -> list[np.ndarray]:
        """The cells of each bone without a motion, the largest first."""
        bones = [np.flatnonzero(self.cells.bones == bone) for bone in np.unique(self.cells.bones[self.bodies < 0])]
        return sorted((rows for rows in bones if len(rows) >= MIN_CELLS), key=len, reverse=True)

    def _place(self, rows: np.ndarray, motion: np.ndarray, anchors: Sequence[Anchor]) -> bool:
        """Give a bone a motion that was found from these anchors, once polished, if that suits enough of its cells."""
        cells = self.cells[rows]
        misfits = cells.misfits(motion)
        if (misfits < MATCH).sum() < max(0.75 * MIN_CELLS, MIN_MATCHING / 2 * np.isfinite(misfits).sum()):
            return False
        motion = untwisted(cells, polished(cells, motion), anchors[0].motion)
        misfits = cells.misfits(motion)
        if (misfits < MATCH).sum() < MIN_MATCHING * np.isfinite(misfits).sum():
            return False
        matched = rows[misfits < MATCH]
        if self.motions and (not _holds(anchors, motion, len(matched), cells.side) or self._collides(matched, motion)):
            return False
        self.motions.append(motion)
        self.bodies[rows], self.misfits[rows] = len(self.motions) - 1, misfits
        return True

    def _collides(self, rows: np.ndarray, motion: np.ndarray) -> bool:
        """Whether a motion lays most of these cells on bone that others have taken, as if their own were missing."""
        others = self.matching.copy()
        others[rows] = False
        if not others.any():
            return False
        centres, motions = self.cells.centres[others], np.array(self.motions)[self.bodies[others]]
        taken = np.einsum("nij,nj->ni", motions[:, :-1, :-1], centres) + motions[:, :-1, -1]
        gap = np.median(_nearest(apply_pose(motion, self.cells.centres[rows]), taken))
        return bool(gap < min(TAKEN_WITHIN * self.cells.side, np.median(self._gaps(rows, others)) / 2))

    def anchors(self, rows: np.ndarray) -> list[Anchor]:
        """The joints of these cells with the nearest body, and with a second one that is about as near."""
        others = self.matching.copy()
        others[rows] = False
        joints = []
        for body in np.unique(self.bodies[others]):
            gaps = self._gaps(rows, others & (self.bodies == body))
            touching = rows[gaps < gaps.min() + self.cells.side / 2]
            joints.append((gaps.min(), Anchor(self.cells.centres[touching].mean(0), self.motions[body])))
        joints.sort(key=lambda joint: joint[0])
        return [anchor for gap, anchor in joints[:2] if gap < joints[0][0] + self.cells.side]

    def _gaps(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """From each of some cells to the nearest of others, in millimetres."""
        return _nearest(self.cells.centres[rows], self.cells.centres[others])

    def _divide(self, rows: np.ndarray) -> None:
        """Peel further bodies off a bone, for as long as a connected part of it fits a motion of its own better."""
        bone, given_up, failures = Neighbours(self.cells[rows]), np.zeros(len(rows), bool), 0
        for _ in range(MAX_DIVISIONS):
            limit = max(poor_above(self.misfits), POOR_FLOOR)
            misfits = np.nan_to_num(self.misfits[rows])
            cluster = rows[bone.largest_cluster((np.minimum(bone.averaged(misfits), misfits) > limit) & ~given_up)]
            if len(cluster) < MIN_CELLS or failures == MAX_FAILURES:
                return
            proposals = [self._proposal(rows, bone, seed) for seed in self._seeds(cluster)]
            gain, motion = max(proposals, key=lambda proposal: proposal[0])
            before = cost(self.misfits[rows]).sum()
            if gain > 0:
                self.motions.append(motion)
                self._share_out(rows, bone, [*np.unique(self.bodies[rows]), len(self.motions) - 1])
            if cost(self.misfits[rows]).sum() > before - MIN_GAIN / 2:
                given_up |= np.isin(rows, cluster)
                failures += 1

    def _seeds(self, cluster: np.ndarray) -> list[np.ndarray]:
        """The cells of a cluster, and a few small balls of them round its worst cells."""
        if len(cluster) <= SEED_CELLS:
            return [cluster]
        centres, misfits = self.cells.centres[cluster], self.misfits[cluster]
        seeds, unused = [cluster], np.ones(len(cluster), bool)
        is_bad = misfits >= np.median(misfits)
        while len(seeds) <= SEEDS and (unused & is_bad).any():
            middle = self._rng.choice(np.flatnonzero(unused & is_bad))
            ball = np.argsort(np.linalg.norm(centres - centres[middle], axis=1))[:SEED_CELLS]
            seeds.append(cluster[ball])
            unused[ball] = False
        return seeds

    def _proposal(self, rows: np.ndarray, bone: Neighbours, seed: np.ndarray) -> tuple[float, np.ndarray]:
        """The motion of a seed, refitted to all the cells of its bone that it suits, and what those gain by it."""
        cells, anchors, before = self.cells[seed], self.anchors(seed), cost(self.misfits[rows])
        current = self.motions[np.bincount(self.bodies[seed]).argmax()]
        if anchors and np.median(self.misfits[seed]) > FAR_OFF:
            motion = find_motion(cells, anchors)
        else:
            motion = nearest_motion(cells, [Anchor(cells.middle, current), *anchors])[0]
        for refit in (True, True, False):
            after = cost(bone.cells.misfits(motion))
            suited = bone.largest_cluster((bone.averaged(after - before) < 0) & (after < 2 * MATCH))
            if len(suited) < MIN_CELLS or after[suited].sum() > (0.9 if refit else MAX_LEFT) * before[suited].sum():
                return 0.0, motion
            if refit:
                motion = polished(bone.cells[suited].thinned(150), motion, 4)
        gain = float((before - after)[suited].sum())
        centres = bone.cells.centres[suited]
        travel = np.linalg.norm(apply_pose(motion, centres) - apply_pose(current, centres), axis=1).mean()
        was_off = before[suited].mean() > np.interp(travel / cells.scans.voxel, *MISFIT_OF_TRAVEL)
        is_body = was_off and gain > MIN_GAIN and np.median(after[suited]) < MATCH / 1.5
        if not is_body or not _holds([Anchor(cells.middle, current), *anchors], motion, len(suited), cells.side):
            return 0.0, motion
        return (0.0 if self._collides(rows[suited], motion) else gain), motion

    def _share_out(self, rows: np.ndarray, bone: Neighbours, bodies: list[int]) -> None:
        """Give each cell of a bone to the body that suits its neighbourhood best, and refit those; twice."""
        for refit in (True, True, False):
            misfits = np.array([bone.cells.misfits(self.motions[body]) for body in bodies])
            costs = np.array([bone.averaged(row) + row for row in cost(misfits)])
            costs[np.bincount(costs.argmin(0), minlength=len(bodies)) < MIN_CELLS] += 10
            choices = costs.argmin(0)
            self.bodies[rows], self.misfits[rows] = np.take(bodies, choices), misfits[choices, np.arange(len(rows))]
            for body in np.unique(self.bodies[rows]) if refit else ():
                self.motions[body] = polished(self.cells[self.bodies == body], self.motions[body], 3)

    def _steady_small_bodies(self) -> None:
        """Each against the nearest larger body. The bodies are numbered from the largest."""
        for body in range(1, len(self.motions)):
            rows, larger = np.flatnonzero(self.bodies == body), np.flatnonzero(np.isin(self.bodies, range(body)))
            if len(rows) < SMALL_CELLS:
                nearest = larger[_nearest(self.cells.centres[larger], self.cells.centres[rows]).argmin()]
                self.motions[body] = steadied(self.cells[rows], self.motions[body], self.motions[self.bodies[nearest]])

    def _merge(self) -> None:
        """Join bodies that one motion suits as well as their two do, and number the rest from the largest."""
        kept: list[int] = []
        for body in self._by_size():
            if not any(self._joined(earlier, body) for earlier in kept):
                kept.append(body)
        order = self._by_size()
        numbers = np.full(len(self.motions) + 1, -1)
        numbers[order] = np.arange(len(order))
        self.motions, self.bodies = [self.motions[body] for body in order], numbers[self.bodies]

    def _by_size(self) -> list[int]:
        sizes = np.bincount(self.bodies[self.bodies >= 0])
        return [int(body) for body in np.argsort(-sizes, kind="stable") if sizes[body]]

    def _joined(self, first: int, second: int) -> bool:
        parts = [np.flatnonzero(self.bodies == body) for body in (first, second)]
        both = np.concatenate(parts)
        centres = self.cells.centres
        landings = np.vstack(
            [apply_pose(self.motions[body], centres[rows]) for body, rows in zip((first, second), parts)]
        )
        motion = fit_pose(centres[both], landings)
        misses = np.linalg.norm(apply_pose(motion, centres[both]) - landings, axis=1)
        if misses[len(parts[0]) :].mean() > self.cells.scans.voxel:
            return False
        cells = self.cells[both].thinned(400)
        options = cells.refined(np.array([motion, self.motions[first], self.motions[second]]), 3, TIGHT)
        motion = polished(self.cells[both], options[cells.costs(options).argmin()], 3)
        misfits = [self.cells[rows].misfits(motion) for rows in parts]
        if not all(is_as_good(cost(new).mean(), cost(self.misfits[rows]).mean()) for new, rows in zip(misfits, parts)):
            return False
        self.motions[first], self.bodies[both], self.misfits[both] = motion, first, np.concatenate(misfits)
        return True


def poor_above(misfits: np.ndarray) -> float:
    """The misfit beyond which a cell stands out from those that match."""
    return POOR_FACTOR * float(np.percentile(misfits[misfits < MATCH], 25))


def _nearest(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The distance of each point from the nearest of the others."""
    first, second = ((part - points.mean(0)).astype(np.float32) for part in (points, others))
    squares = ((second**2).sum(1) - 2 * first @ second.T).min(1) + (first**2).sum(1)
    return np.sqrt(np.maximum(squares, 0))


def _holds(anchors: Sequence[Anchor], motion: np.ndarray, cell_count: int, cell_side: float) -> bool:
    """Whether a body is believable. A small one matches in wrong places too, so it must stay at one of its joints."""
    for anchor in anchors:
        parting = np.linalg.norm(apply_pose(motion, anchor.joint) - apply_pose(anchor.motion, anchor.joint))
        if parting < cell_side * (1 + JOINT_RADIUS * turn_angles(motion, anchor.motion)):
            return True
    return cell_count >= SURE_CELLS
