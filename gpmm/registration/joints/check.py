"""A quick check for a bent joint, which every pair of one person's CTs pays for."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gpmm.models.priors.bones import components
from gpmm.registration.joints.cells import MATCH, MIN_CELLS, BoneScans, Cells, Neighbours
from gpmm.registration.joints.search import LOOSE, TIGHT, find_motion
from gpmm.registration.joints.skeleton import FIRST_SHARE, MIN_MATCHING, Skeleton, poor_above
from gpmm.registration.start.choice import Start

MIN_BONE_VOXELS = 50
SETTLING_CELLS = 120
SECOND_SHARE = 0.02
"""Of all cells: the least part that can be a second body."""
TWO_BODIES_SHARE = 0.7
"""Of all cells: those that two motions must suit. The ribs of a chest that breathes, and two people, stay below."""


def plainly_jointed(scans: BoneScans, poses: Sequence[np.ndarray], start: Start) -> np.ndarray | None:
    """The motion of some bone of two CTs, if it takes a second motion to match most of the rest."""
    assert scans.bone_level is not None
    labels = components(scans.fixed.values > scans.bone_level, MIN_BONE_VOXELS)
    if not labels.any():
        return None
    cells = Cells.of(scans, np.where(labels < 256, labels, 0).astype(np.uint8), scans.fixed.grid)
    if len(cells) < 2 * MIN_CELLS:
        return None
    skeleton = Skeleton(cells)
    skeleton.follow(_settled(cells, poses))
    # A pose that was searched for may owe its match to a small overlap, so it must suit a share of all bone.
    counted = np.isfinite(skeleton.misfits).sum() if start.origin in ("stored", "given") else len(cells)
    if start.diagnostics or start.subjects != "same" or skeleton.matching.sum() < FIRST_SHARE * counted:
        skeleton = Skeleton(cells)
        if not skeleton.place_first(poses):
            return None
        skeleton.follow(skeleton.motions[0])
    return skeleton.motions[0] if _has_second_body(skeleton) else None


def _settled(cells: Cells, poses: Sequence[np.ndarray]) -> np.ndarray:
    """The best of some poses that are nearly right, each refined on the cells that it suits."""
    sample = cells.thinned(SETTLING_CELLS)
    motions = sample.refined(np.array(poses), 4, LOOSE)
    return sample.refined(motions[[sample.costs(motions).argmin()]], 3, TIGHT)[0]


def _has_second_body(skeleton: Skeleton) -> bool:
    """Whether the skeleton's motion and one other, for the largest part that it does not suit, match most cells."""
    cells, matching, seen = skeleton.cells, skeleton.matching, np.isfinite(skeleton.misfits)
    if matching.sum() < max(MIN_CELLS, FIRST_SHARE * seen.sum()):
        return False
    is_poor = ~(skeleton.misfits < max(poor_above(skeleton.misfits), MATCH))  # Unseen cells may have swung into view.
    clusters = []
    for bone in np.unique(cells.bones):
        rows = np.flatnonzero(cells.bones == bone)
        if (is_poor & seen)[rows].sum() >= MIN_CELLS:
            clusters.append(rows[Neighbours(cells[rows]).largest_cluster(is_poor[rows])])
    cluster = max(clusters, key=len, default=np.empty(0, int))
    if len(cluster) < max(MIN_CELLS, SECOND_SHARE * len(cells)):
        return False
    misfits = cells.misfits(find_motion(cells[cluster], skeleton.anchors(cluster)))
    gained = (misfits < MATCH) & ~matching
    if gained.sum() < max(MIN_CELLS, MIN_MATCHING * np.isfinite(misfits[cluster]).sum() / 2):
        return False
    return bool((matching | gained).sum() >= TWO_BODIES_SHARE * (seen | gained).sum())
