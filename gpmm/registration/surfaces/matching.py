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
OUTLIER = 4
"""A match counts about half at this many times the median distance, or at the stage's reach if that is more."""
NOISE = 1.5
"""No match counts as better than this many times the median distance."""


@dataclass(frozen=True, eq=False)
class Matches:
    """What the target asks of the reference's samples, along the model's axes."""

    precision: np.ndarray
    """(d, d, n), for a standard deviation of 1 mm. Where all is matched, the weights of the samples add up to 1."""
    information: np.ndarray
    matched: np.ndarray
    """Which samples found a partner."""
    covered: float
    explained: float
    """The shares of the reference and of the target that found one."""
    distance: float
    """The mean distance of the matched samples."""
    noise: float
    """The least standard deviation that one match can have."""


class Matcher:
    """One stage's samples of both surfaces."""

    def __init__(self, reference: Mesh, target: Mesh, count: int) -> None:
        self.reference, self.target = reference, target
        self.own = Samples.of(reference.points, reference.vertex_areas, count)
        self.theirs = Samples.of_cells(target, count)
        self.rim = np.bincount(self.own.owners, reference.boundary & (reference.vertex_areas > 0)) > 0
        edges = (4 * reference.areas.mean()) ** (1 / reference.order) if reference.order else 0
        self.gap = max(self.own.spacing, edges)  # How far a point of the reference may lie from its sample.

    def match(self, points: np.ndarray, directions: np.ndarray, pose: np.ndarray, reach: float) -> Matches:
        """For the samples' current places and directions before the pose. Partners lie within about `reach`."""
        from scipy.spatial import KDTree

        target, back, count = self.target, np.linalg.inv(pose), len(points)
        closest = target.closest(apply_pose(pose, points))
        spots = apply_pose(back, target.centres[self.theirs.rows])
        nearest = KDTree(points, balanced_tree=False, compact_nodes=False).query(spots)[1]
        # First each sample with its closest point, then each of the target's samples with its nearest sample.
        rows = np.concatenate([np.arange(count), nearest])
        offsets = np.vstack([apply_pose(back, closest.points), spots]) - points[rows]
        theirs = target.directions[np.append(closest.cells, self.theirs.rows)] @ orthogonal(pose[:-1, :-1])
        distances = lengths(offsets)
        metrics, agree, bends = self._compared(directions[rows], theirs, distances < 2 * reach + self.own.spacing)
        usable = agree & ~np.append(target.on_boundary(closest), self.rim[nearest])
        across = np.sqrt(np.maximum(squared(offsets, metrics), 0))[count:]
        # A point beside a sample leaves its tangent plane by this much through curvature and facets alone.
        sags = bends[count:] * np.minimum(distances[count:], self.gap) / 2
        distances[count:] = np.maximum(across, distances[count:] - self.gap)
        # Either surface may have parts that the other lacks, so the direction that matches better sets the scale.
        sides = [side[kept] for side, kept in zip(np.split(distances, [count]), np.split(usable, [count]))]
        spread = min((float(np.median(side)) for side in sides if len(side)), default=reach)
        limit = 2 * max(reach, OUTLIER * spread)
        usable &= distances < limit
        shares = np.append(self.own.shares, self.theirs.shares * across**2 / (across**2 + 4 * sags**2 + 1e-300))
        precision, information = _summed(
            rows, offsets, metrics, usable * shares * (1 - (distances / limit) ** 2) ** 2 / 2
        )
        kept, explained = self.own.shares * usable[:count], self.theirs.shares @ (distances[count:] < limit)
        distance, noise = kept @ distances[:count] / (kept.sum() or 1), max(NOISE * spread, np.median(sags))
        return Matches(precision, information, usable[:count], *map(float, (kept.sum(), explained, distance, noise)))

    def _compared(self, own: np.ndarray, theirs: np.ndarray, near: np.ndarray) -> tuple[np.ndarray, ...]:
        """For the directions of each pair: how offsets count, whether the two agree, and the angle between them."""
        reference, target = self.reference, self.target
        if not reference.order == target.order > 0:
            guide, order = (own, reference.order) if reference.order > target.order else (theirs, target.order)
            return metric(guide, order, 0), np.ones(len(own), bool), np.zeros(len(own))
        cosines = dot(own, theirs)
        # A file's triangles may all be wound inwards, so the majority says which side is which.
        signs = np.sign(cosines[near].sum() or 1 if reference.oriented and target.oriented else cosines)
        theirs, back = theirs * signs[..., None], slice(len(self.own.rows), None)
        bends = lengths(own - theirs)
        theirs[back] = unit(own + theirs)[back]
        return metric(theirs, target.order, 0), signs * cosines > AGREEMENT, bends


def _summed(rows: np.ndarray, offsets: np.ndarray, metrics: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """The precision (d, d, n) and the information (d, n) of all matches of each sample."""
    metrics = metrics * weights[:, None, None]
    information = np.array([np.bincount(rows, part) for part in np.einsum("pij,pj->ip", metrics, offsets)])
    return np.array([[np.bincount(rows, part) for part in row] for row in metrics.T]), information
