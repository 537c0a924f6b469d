"""The pose from which a surface fit starts: many proposals, refined together by iterative closest points."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import permutations, product

import numpy as np

from gpmm.geometry.landmarks import LandmarkPairs
from gpmm.geometry.mesh import Mesh, dot, lengths, unit
from gpmm.geometry.procrustes import apply_pose, homogeneous
from gpmm.geometry.rotations import principal_axes
from gpmm.parallel import cores
from gpmm.registration.alignment.landmarks import pose_from_landmarks
from gpmm.registration.alignment.poses import best_distinct, mapped
from gpmm.registration.surfaces.poses import Motions
from gpmm.registration.surfaces.samples import Samples, offset_metric, squared_length

ROUNDS = ((64, 3, 24), (128, 6, 4), (400, 6, 2))
"""The number of points, the iterations, and how many poses go on."""
MIN_WHOLE_AREA = 0.8
"""A surface with less than this share of the other's area may be any part of it."""
STORED_PRIOR = 1.15
"""The pose in which the surfaces are stored wins against one that is better by less than this factor."""


@dataclass(frozen=True, eq=False)
class ScoredPose:
    pose: np.ndarray
    misfit: float
    """From 0 to about 1, after an affine fit."""


class PoseSearch:
    """The surface with the smaller area is laid on the other, since it may be a part of it."""

    def __init__(self, reference: Mesh, target: Mesh, pairs: LandmarkPairs | None, kind: str) -> None:
        from scipy.spatial import KDTree

        self.pairs, self.kind = pairs, kind
        if reference.order == target.order > 0:
            area_ratio = target.areas.sum() / reference.areas.sum()
        else:
            area_ratio = (target.size / reference.size) ** 2
        self.target_is_smaller = area_ratio < 1
        self.is_partial = not MIN_WHOLE_AREA < area_ratio < 1 / MIN_WHOLE_AREA
        self.small, self.large = (target, reference) if self.target_is_smaller else (reference, target)
        rows = Samples.of_cells(self.large, 2500).rows
        self.tree, self.directions = KDTree(self.large.centres[rows]), self.large.directions[rows]
        self.metrics = offset_metric(self.directions, self.large.order, 0.02)
        self.samples = [Samples.of_cells(self.small, count).rows for count, _, _ in ROUNDS]

    @property
    def has_landmark_pose(self) -> bool:
        return self.pairs is not None and pose_from_landmarks(self.pairs) is not None

    def best(self, mirror: bool) -> ScoredPose:
        """The best pose from the reference to the target, with a reflection or without."""
        given = None if self.pairs is None else pose_from_landmarks(self.pairs, mirror)
        if given is not None:
            _, misfits = self._refined(self._oriented(given)[None], self.samples[-1], 10, "affine")
            return ScoredPose(given, float(misfits[0]))
        poses = self._proposals(mirror)
        stored = poses[:0] if mirror else np.eye(self.tree.m + 1)[None]  # It stays in the running to the end.
        for rows, (_, iterations, survivors) in zip(self.samples, ROUNDS):
            poses, misfits = self._refined(np.concatenate([stored, poses]), rows, iterations, self.kind)
            stored = poses[: len(stored)]
            points = self.small.centres[self.samples[0]]
            poses = poses[best_distinct(poses, -misfits, points, self.small.size / 15, survivors)]
        poses = np.concatenate([stored, poses])
        _, misfits = self._refined(poses, self.samples[-1], 5, "affine")
        priors = np.where(np.arange(len(poses)) < len(stored), STORED_PRIOR, 1)
        best = np.argmin((misfits + 0.005) / priors)
        return ScoredPose(self._oriented(poses[best]), float(misfits[best]))

    def _oriented(self, poses: np.ndarray) -> np.ndarray:
        """Poses from the reference to the target as poses from the small surface to the large one, and the reverse."""
        return np.linalg.inv(poses) if self.target_is_smaller else poses

    def _proposals(self, mirror: bool) -> np.ndarray:
        """Principal axes laid on each other in every way; a part is also tried at each end of the whole."""
        source, source_axes, small = _frame(self.small)
        target, target_axes, large = _frame(self.large)
        d = len(source)
        turns = [
            np.eye(d)[list(order)] * signs for order in permutations(range(d)) for signs in product((1, -1), repeat=d)
        ]
        eighth = np.eye(d)
        eighth[-2:, -2:] = np.array([[1, -1], [1, 1]]) / 2**0.5
        turns += [eighth @ turn for turn in turns if turn[0, 0] or d == 2]
        linear = target_axes @ np.array(turns) @ source_axes.T
        linear = linear[(np.linalg.det(linear) < 0) == mirror]
        whole = linear * (1 if self.kind == "rigid" else self.large.size / self.small.size)
        poses = [homogeneous(whole, target - whole @ source)]
        if self.is_partial:
            box = np.array([large.min(0), large.max(0)])
            turned = small @ (target_axes.T @ linear @ source_axes).mT
            ends = box[:, None] - [turned.min(1), turned.max(1)]
            is_wide = np.ptp(box[:, 1]) > np.ptp(box[:, 0]) / 3
            for along, across in product((0, 0.5, 1), (0, 1) if is_wide else (0.5,)):
                shifts = ends[0] + np.array([along, across, 0.5])[:d] * (ends[1] - ends[0])
                poses.append(homogeneous(linear, target + shifts @ target_axes.T - linear @ source))
        return np.concatenate(poses)

    def _refined(self, poses: np.ndarray, rows: np.ndarray, count: int, kind: str) -> tuple[np.ndarray, np.ndarray]:
        """Poses of the small surface after `count` iterations, and their misfits."""
        points, size = self.small.centres[rows], self.small.size
        motions = Motions(kind, points.mean(0), size / 10)
        features, d = motions.features(points).swapaxes(0, 1), points.shape[1]
        # Shrinking always brings points closer, so scaling and shearing meet resistance.
        stiffness = np.full(features.shape[-1], 1e-6)
        if kind == "affine":
            stiffness[d:] = 1e-4
        if kind == "similarity":
            stiffness[-1] = 1e-3
        for step in range(count + 1):
            moved, linear = mapped(poses, points), poses[:, None, :-1, :-1]
            nearest = self.tree.query(moved, eps=0.2, workers=cores() if moved.size > 9000 else 1)[1]
            offsets, metrics = self.tree.data[nearest] - moved, self.metrics[nearest]
            scale = size * np.abs(np.linalg.det(linear)) ** (1 / d)
            misses = squared_length(offsets, metrics) / scale**2
            if step == count:
                break
            # A Gauss-Newton step of point-to-plane distances under a Cauchy loss.
            weights = 1 / (1 + misses / (4 * np.median(misses, axis=1, keepdims=True) + 1e-5)) / len(rows) / scale**2
            slopes = linear @ features
            weighted = (metrics * weights[..., None, None] @ slopes).reshape(len(poses), -1, len(stiffness)).mT
            normal = weighted @ slopes.reshape(weighted.mT.shape) + np.diag(stiffness)
            poses = poses @ motions.pose(np.linalg.solve(normal, weighted @ offsets.reshape(len(poses), -1, 1))[..., 0])
        misfits = misses / (misses + 0.02**2)
        if self.small.order == self.large.order > 0:
            turned = unit(self.small.directions[rows] @ linear[:, 0].mT)
            misfits = (misfits + 1 - dot(turned, self.directions[nearest]) ** 2) / 2
        misfits = misfits.mean(1)
        if self.pairs is not None:
            misses = lengths(mapped(self._oriented(poses), self.pairs.fixed) - self.pairs.moving)
            misfits += np.mean((misses / self.large.size) ** 2, axis=1)
        return poses, misfits


def _frame(mesh: Mesh) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The centre, the principal axes as columns with the longest first, and some points in that frame."""
    centre = np.average(mesh.centres, 0, mesh.areas)
    _, axes = principal_axes(mesh.centres, mesh.areas)
    points = mesh.centres[:: len(mesh.cells) // 500 | 1]
    return centre, axes, apply_pose(homogeneous(axes.T, -centre @ axes), points)
