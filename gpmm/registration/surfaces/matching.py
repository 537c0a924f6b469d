"""Closest points in both directions, less their outliers, as observations for the solver."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpmm.geometry.mesh import Mesh, dot, lengths, unit
from gpmm.geometry.procrustes import apply_pose
from gpmm.registration.alignment.poses import orthogonal
from gpmm.registration.surfaces.samples import Samples, metric, squared

AGREEMENT = 0.5
"""The least cosine between the normals of a match."""
SLIDING = 0.01
"""How much an offset along the surface counts, beside one across it."""
OUTLIER = 4
"""A match counts half at this many times the median distance, unless that is within the stage's reach."""


@dataclass(frozen=True, eq=False)
class Matches:
    """What the target asks of the reference's samples, along the model's axes."""

    precision: np.ndarray
    """(d, d, n), for a standard deviation of 1 mm. Where all is matched, the weights of the samples add up to 1."""
    pull: np.ndarray
    matched: np.ndarray
    """Which samples found a partner."""
    covered: float
    explained: float
    """The shares of the reference and of the target that found one."""
    distance: float
    """The mean distance of the matched samples."""
    spread: float
    """The median distance of the partners."""


class Matcher:
    """One stage's samples of both surfaces."""

    def __init__(self, reference: Mesh, target: Mesh, count: int) -> None:
        self.reference, self.target = reference, target
        self.own = Samples.of(reference.points, reference.vertex_areas, count)
        self.theirs = Samples.of_cells(target, count)
        self.rim = np.bincount(self.own.owners, reference.boundary & (reference.vertex_areas > 0)) > 0
        self.alike = reference.order == target.order > 0

    def match(self, points: np.ndarray, directions: np.ndarray, pose: np.ndarray, reach: float) -> Matches:
        """For the samples' current places and directions before the pose. Partners lie within about `reach`."""
        from scipy.spatial import KDTree

        target, back = self.target, np.linalg.inv(pose)
        turn = orthogonal(pose[:-1, :-1])
        closest = target.closest(apply_pose(pose, points))
        spots = apply_pose(back, target.centres[self.theirs.rows])
        nearest = KDTree(points, balanced_tree=False, compact_nodes=False).query(spots)[1]
        count = len(points)
        rows = np.concatenate([np.arange(count), nearest])
        offsets = np.vstack([apply_pose(back, closest.points), spots]) - points[rows]
        own, theirs = directions[rows], target.directions[np.append(closest.cells, self.theirs.rows)] @ turn
        usable = ~np.append(target.on_boundary(closest), self.rim[nearest])
        if self.alike:
            cosines = dot(own, theirs)
            near = lengths(offsets) < 2 * reach + self.own.spacing
            # A file's triangles may all be wound inwards, so the majority says which side is which.
            oriented = self.reference.oriented and target.oriented
            signs = np.sign(cosines[near].sum() or 1 if oriented else cosines)
            usable &= signs * cosines > AGREEMENT
            # Against the mean of both normals, curvature between a target point and its sample is no error.
            theirs[count:] = unit(own + theirs * signs[..., None])[count:]
        guide, order = (own, self.reference.order) if self.reference.order > target.order else (theirs, target.order)
        metrics = metric(guide, order, 0)
        across = np.sqrt(np.maximum(squared(offsets, metrics), 0))
        distances = np.append(
            lengths(offsets[:count]), np.maximum(across[count:], lengths(offsets[count:]) - self._gap)
        )
        # Either surface may have parts that the other lacks, so the direction that matches better sets the scale.
        sides = [side[kept] for side, kept in zip(np.split(distances, [count]), np.split(usable, [count]))]
        spread = min((float(np.median(side)) for side in sides if len(side)), default=reach)
        limit = max(reach, OUTLIER * spread)
        usable &= distances < 2 * limit
        weights = (
            usable * np.append(self.own.shares, self.theirs.shares) / 2 * (1 - (distances / (2 * limit)) ** 2) ** 2
        )
        metrics *= weights[:, None, None]
        pull = np.array([np.bincount(rows, part, count) for part in np.einsum("pij,pj->ip", metrics, offsets)])
        metrics += SLIDING * weights[:, None, None] * np.eye(len(pull))
        precision = np.array([[np.bincount(rows, part, count) for part in row] for row in metrics.T])
        explained = float(self.theirs.shares @ (distances[count:] < 2 * limit))
        kept = self.own.shares * usable[:count]
        distance = float(kept @ distances[:count] / (kept.sum() or 1))
        return Matches(precision, pull, usable[:count], float(kept.sum()), explained, distance, spread)

    @property
    def _gap(self) -> float:
        """How far a point of the reference may lie from the nearest sample."""
        edges = (self.reference.areas.mean() * 4) ** (1 / self.reference.order) if self.reference.order else 0
        return max(self.own.spacing, edges)
