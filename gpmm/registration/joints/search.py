"""The rigid motion of one bone: a multi-start over turns about its joint, under a prior that joints stay together."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from gpmm.geometry.procrustes import apply_pose, homogeneous
from gpmm.geometry.rotations import cross_matrix, principal_axes, rotation_from_vector
from gpmm.registration.alignment.poses import best_distinct
from gpmm.registration.joints.cells import Cells
from gpmm.registration.joints.rigid import BoneDistances, small_motions

TURN_STEP_DEGREES, MAX_TURN_DEGREES = 26, 110
"""The lattice of rotation vectors from which the search starts."""
LAID, SLID = 80, 5
"""So many of them are kept after chamfer matching, and so many are also moved along and about their axis."""
SLIDES_VOXELS, SPINS_DEGREES = range(-28, 29, 4), (-60, -30, 0, 30, 60)
STAGES = ((48, 24, 6), (120, 6, 6))
"""The numbers of cells, of motions and of steps: in the blurred scans, and then in the sharp ones."""
FINAL_CELLS = 600
LOOSE, TIGHT = 0.3, 0.05
"""The tolerances of misfit while a motion is sought, and when it is refined."""
TURN_COST, PARTING_COST = 0.02, 0.03
"""Added to a motion's cost for turning its joint by one radian, and for parting it by two cells; both are squared."""
SPIN_COST = 3.0
"""What the cells of a small body must gain together, for each radian that it turns."""
CLEAR_MATCH = 0.04
"""A motion that costs less than this needs no wider search."""


@dataclass(frozen=True, eq=False)
class Anchor:
    """Where a bone is held by one whose motion is known."""

    joint: np.ndarray
    motion: np.ndarray
    firmness: float = 1.0
    """The weight of the prior that the joint stays together."""


def find_motion(cells: Cells, anchors: Sequence[Anchor]) -> np.ndarray:
    """The motion that lays most of the cells on the moving scan, and strains a joint least."""
    motion, score = nearest_motion(cells, anchors)
    if score < CLEAR_MATCH:
        return motion
    starts = np.concatenate([motion[None], *map(_turned, anchors)])
    if cells.scans.bone_distances is not None:
        starts = np.concatenate([motion[None], _laid_on_bone(cells, starts, anchors, cells.scans.bone_distances)])
    return _best(cells, starts, anchors)[0]


def nearest_motion(cells: Cells, anchors: Sequence[Anchor]) -> tuple[np.ndarray, float]:
    """The best motion that is reached from those of the anchors without a search, and its cost."""
    return _best(cells, np.array([anchor.motion for anchor in anchors]), anchors)


def polished(cells: Cells, motion: np.ndarray, steps: int = 6) -> np.ndarray:
    """A motion that is nearly right, refined in the sharp scans."""
    return cells.thinned(FINAL_CELLS).refined(motion[None], steps, TIGHT)[0]


def untwisted(cells: Cells, motion: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """The motion without a spin against the reference that the images do not show, as of a round shaft."""
    if len(cells.middle) == 2:
        return motion
    cells = cells.thinned(FINAL_CELLS // 2)
    axes = principal_axes(cells.centres)[1].T
    relative, skews = reference[:-1, :-1].T @ motion[:-1, :-1], cross_matrix(axes)
    # By Rodrigues' formula, trace(relative @ spin) is a constant + sin(a) tr(relative K) - cos(a) tr(relative K^2).
    angles = np.arctan2(np.einsum("ij,aji->a", relative, skews), -np.einsum("ij,aji->a", relative, skews @ skews))
    spins = small_motions(np.hstack([0 * axes, angles[:, None] * axes]), cells.middle, 1)
    options = np.concatenate([motion[None], cells.refined(motion @ spins, 4, LOOSE)])
    costs = cells.costs(options)
    allowed = options[is_as_good(costs, costs[0])]
    angles = turn_angles(allowed, reference)
    return allowed[angles.argmin()] if angles.min() < 0.7 * angles[0] else motion


def steadied(cells: Cells, motion: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """The motion of a small body, turned back to the reference unless its cells gain enough by the turn.

    A small round bone matches about as well at any angle, and would wind up the tissue round it.
    """
    rotation = reference[:-1, :-1]
    unturned = homogeneous(rotation, apply_pose(motion, cells.middle) - rotation @ cells.middle)
    options = np.array([motion, unturned, cells.refined(unturned[None], 2, LOOSE)[0]])
    return options[np.argmin(len(cells) * cells.costs(options) + SPIN_COST * turn_angles(options, reference))]


def flipped_poses(cells: Cells, pose: np.ndarray) -> np.ndarray:
    """The pose after a half turn about each principal axis of the cells, with the centres of the scans together."""
    axes = principal_axes(cells.centres)[1].T if len(cells.middle) == 3 else np.ones((1, 1))
    rotations = pose[:-1, :-1] @ rotation_from_vector(np.pi * axes)
    return homogeneous(rotations, cells.scans.moving.grid.centre - rotations @ cells.scans.fixed.grid.centre)


def is_as_good(cost: np.ndarray, best: np.ndarray) -> np.ndarray:
    """Whether a cost exceeds the best one by no more than noise and the sampling of the scans can explain."""
    return cost <= 1.1 * best + 0.002


def turn_angles(motions: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Between the rotation of each motion and that of the reference, in radians."""
    d = len(reference) - 1
    traces = np.einsum("...ij,ij->...", motions[..., :-1, :-1], reference[:-1, :-1])
    return np.arccos(np.clip((traces - d + 2) / 2, -1, 1))


def _laid_on_bone(cells: Cells, motions: np.ndarray, anchors: Sequence[Anchor], target: BoneDistances) -> np.ndarray:
    """The best motions after chamfer matching. That cannot slide or spin a shaft, so the very best also get those."""
    sample, voxel = cells.thinned(64), cells.scans.voxel
    densest = sample.points[np.arange(len(sample)), sample.values.argmax(1)]
    motions, gaps = target.attracted(densest, motions)
    merits = -gaps.mean(1) - _penalties(motions, anchors, cells.side)
    order = best_distinct(motions, merits, densest[:12], voxel, LAID)
    variants = []
    for best in best_distinct(motions, merits, densest[:12], cells.side, SLID):
        weights = (1.001 - gaps[best]) ** 4
        middle, axis = weights @ densest / weights.sum(), principal_axes(densest, weights)[1][:, 0]
        spins = np.outer(np.radians(SPINS_DEGREES), axis) if len(axis) == 3 else np.zeros((1, 1))
        changes = [np.append(slide * voxel * axis, spin) for slide in SLIDES_VOXELS for spin in spins]
        variants.append(motions[best] @ small_motions(np.array(changes), middle, 1))
    slid, gaps = target.attracted(densest, np.concatenate(variants), 2)
    return np.concatenate([motions[order], slid[np.argsort(gaps.mean(1))[: 2 * LAID]]])


def _best(cells: Cells, motions: np.ndarray, anchors: Sequence[Anchor]) -> tuple[np.ndarray, float]:
    """Ever fewer motions are refined on ever more cells. Returns the winner and its cost."""
    for number, (cell_count, motion_count, steps) in enumerate(STAGES):
        sample = cells.thinned(cell_count) if number else cells.thinned(cell_count).blurred()
        merits = -sample.costs(motions) - _penalties(motions, anchors, cells.side)
        motions = motions[best_distinct(motions, merits, sample.centres[:12], cells.scans.voxel / 2, motion_count)]
        motions = sample.refined(motions, steps, LOOSE)
    costs = sample.costs(motions)
    winner = np.argmin(costs + _penalties(motions, anchors, cells.side))
    return motions[winner], float(costs[winner])


def _penalties(motions: np.ndarray, anchors: Sequence[Anchor], cell_side: float) -> np.ndarray:
    """The prior's cost of each motion, at the joint that it strains least."""
    penalties = []
    for anchor in anchors:
        joints = motions[:, :-1, :-1] @ anchor.joint + motions[:, :-1, -1]
        parting = np.linalg.norm(joints - apply_pose(anchor.motion, anchor.joint), axis=1) / (2 * cell_side)
        turning = turn_angles(motions, anchor.motion)
        penalties.append(TURN_COST * turning**2 + anchor.firmness * PARTING_COST * parting**2)
    return np.min(penalties, axis=0)


def _turned(anchor: Anchor) -> np.ndarray:
    rotations = _rotations(len(anchor.joint))
    return anchor.motion @ homogeneous(rotations, anchor.joint - rotations @ anchor.joint)


@cache
def _rotations(dimension: int) -> np.ndarray:
    count, components = MAX_TURN_DEGREES // TURN_STEP_DEGREES, 3 if dimension == 3 else 1
    vectors = TURN_STEP_DEGREES * (np.indices((2 * count + 1,) * components).reshape(components, -1).T - count)
    return rotation_from_vector(np.radians(vectors[np.linalg.norm(vectors, axis=1) <= MAX_TURN_DEGREES]))
