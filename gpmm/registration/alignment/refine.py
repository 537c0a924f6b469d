"""Gauss-Newton refinement of many poses at once, on the correlation of small patches."""

from functools import cache
from typing import Literal

import numpy as np

from gpmm.geometry.sampling import interpolate
from gpmm.registration.alignment.poses import homogeneous, index_to_world, orthogonal
from gpmm.registration.alignment.sketch import Sketch

Kind = Literal["rigid", "similarity", "affine"]

SIDE = 4
NOISE = 0.035
SCALE_SD, SHEAR_SD = 0.1, 0.05
DATA = 50.0
ROB = 1.2
OV = 0.6
SP = 2
RELAX = 1.0


class PatchFit:
    """Up to `count` patches of the small sketch, ready to be compared with the large one under any pose."""

    def __init__(self, small: Sketch, large: Sketch, count: int) -> None:
        self.small, self.large = small, large
        d = small.grid.dimension
        shape = np.array(small.grid.shape) + 2
        values, valid = np.pad(small.values, 1, "edge").ravel(), np.pad(small.valid, 1).ravel()
        gradient = np.pad(small.gradient(), [(0, 0)] + [(1, 1)] * d, "edge").reshape(d, -1)
        sides = np.minimum(SIDE, shape)
        cells = np.arange(len(values)).reshape(shape)
        windows = np.lib.stride_tricks.sliding_window_view(cells, tuple(sides))[(slice(None, None, 2),) * d]
        members = windows.reshape(-1, sides.prod())

        share = valid[members]
        total = share.sum(1, keepdims=True)
        share /= total + 1e-6
        centred = values[members] - (share * values[members]).sum(1, keepdims=True)
        variance = (share * centred**2).sum(1)
        weight = variance / (variance + (3 * NOISE) ** 2) * total[:, 0] / members.shape[1]
        chosen = np.flatnonzero(weight >= 0.3 * weight.max())
        chosen = np.sort(np.random.default_rng(0).permutation(chosen)[:count])
        members, self.share, self.weight = members[chosen], share[chosen], weight[chosen] + 1e-12

        spread = np.sqrt(variance[chosen] + NOISE**2)[:, None]
        pattern = centred[chosen] / spread
        slopes = gradient[:, members] / spread
        slopes -= (self.share * slopes).sum(-1, keepdims=True)
        slopes -= (
            (self.share * slopes * pattern).sum(-1, keepdims=True)
            * centred[chosen]
            * spread
            / (variance[chosen, None] + 1e-12)
        )
        self.probes = (np.concatenate([[np.ones_like(pattern), pattern], slopes]) * self.share).transpose(1, 0, 2)
        precision = self.probes[:, 2:] @ slopes.transpose(1, 2, 0)

        cells, inverse = np.unique(members, return_inverse=True)
        self.members = inverse.reshape(members.shape)
        points = np.transpose(np.unravel_index(cells, shape)) - 1
        centres = (self.share[..., None] * points[self.members]).sum(1)
        middle = centres.mean(0)
        self.frame = index_to_world(small.grid) @ homogeneous(np.eye(d), middle)
        self.points = np.c_[points - middle, np.ones(len(points))].astype(np.float32)
        self.centres = np.c_[centres - middle, np.ones(len(centres))].astype(np.float32)
        self.hessians = np.einsum("pij,pa,pb->piajb", precision, self.centres, self.centres).reshape(len(centres), -1)
        self.places = small.grid.to_world(centres)

    def refine(self, poses: np.ndarray, kind: Kind, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """The improved poses and their scores. A step that clearly lowers the score is halved."""
        to_large = index_to_world(self.large.grid)
        poses = np.linalg.inv(to_large) @ poses @ self.frame
        scores, changes = self._assess(poses, kind)
        record = scores
        for _ in range(steps):
            trials = poses @ _exponential(changes, kind)
            trial_scores, trial_changes = self._assess(trials, kind)
            good = trial_scores >= 0.98 * record
            scores, record = np.where(good, trial_scores, scores), np.maximum(record, trial_scores)
            poses = np.where(good[:, None, None], trials, poses)
            changes = np.where(good[:, None, None], trial_changes, changes / 2)
        return to_large @ poses @ np.linalg.inv(self.frame), scores

    def _assess(self, poses: np.ndarray, kind: Kind) -> tuple[np.ndarray, np.ndarray]:
        """The score of each pose, and its (d, d + 1) Gauss-Newton step."""
        count, d = len(poses), self.small.grid.dimension
        correlation, pull, seen = self._compare(poses)
        correlation = np.maximum(correlation, 0)
        seen *= self.weight[:, None]
        total = self.weight.sum()
        scores = (seen * correlation**SP).sum(0) / total / np.maximum(seen.sum(0) / total, 1e-6) ** OV

        weight = seen * correlation / (ROB - correlation) * (DATA / len(seen))
        hessian = ((weight * np.maximum(correlation, 0.3)).T @ self.hessians).reshape(count, d * (d + 1), -1)
        gradient = ((pull * weight[:, None]).transpose(2, 1, 0) @ self.centres).reshape(count, -1, 1)
        linear = poses[:, :d, :d] * self.large.voxel / self.small.voxel
        strain = np.zeros((count, d, d + 1))
        strain[..., :d] = orthogonal(linear).mT @ linear - np.eye(d)
        prior, basis = _strain_precision(d), _generators(kind, d)
        system = basis.T @ (hessian + prior + np.diag(np.tile([10.0] * d + [0.1], d))) @ basis
        step = np.linalg.solve(system, basis.T @ (gradient + prior @ strain.reshape(count, -1, 1)))
        return scores, -RELAX * (basis @ step).reshape(count, d, d + 1)

    def _compare(self, poses: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Per patch and pose: the correlation, its gradient in the patch's shift, and the share that overlaps."""
        rows = poses[:, :-1].transpose(1, 2, 0).astype(np.float32)
        samples = interpolate(self.large.values, self.points @ rows)[self.members]
        sums = self.probes @ samples
        samples *= samples
        spread = np.sqrt(np.maximum((self.probes[:, :1] @ samples)[:, 0] - sums[:, 0] ** 2, 0) + NOISE**2)
        index = self.centres @ rows
        inside = (
            np.clip(np.minimum(index.T + 1, np.array(self.large.grid.shape, np.float32) - index.T), 0, 1).prod(-1).T
        )
        return sums[:, 1] / spread, sums[:, 2:] / spread[:, None], interpolate(self.large.valid, index) * inside


def _exponential(changes: np.ndarray, kind: Kind) -> np.ndarray:
    """Small (d, d + 1) changes as poses of exactly the given kind."""
    d = changes.shape[1]
    linear = np.eye(d) + changes[..., :d]
    if kind != "affine":
        linear = orthogonal(linear) * np.trace(linear, axis1=1, axis2=2)[:, None, None] / d
    return homogeneous(linear, changes[..., d])


@cache
def _generators(kind: Kind, d: int) -> np.ndarray:
    """Columns that span the small (d, d + 1) changes of a pose of this kind."""
    units = np.eye(d * (d + 1)).reshape(d, d + 1, -1)
    if kind == "affine":
        return units.reshape(d * (d + 1), -1)
    turns = [units[i, j] - units[j, i] for i in range(d) for j in range(i)]
    return np.transpose([*units[:, d], *turns, *([np.trace(units)] if kind == "similarity" else [])])


@cache
def _strain_precision(d: int) -> np.ndarray:
    """The prior on a (d, d + 1) change of pose. It leaves rotation and shift free."""
    units = np.eye(d * (d + 1)).reshape(d, d + 1, -1)[:, :d]
    scale = np.trace(units) / d
    shear = ((units + units.transpose(1, 0, 2)) / 2 - np.eye(d)[..., None] * scale).reshape(d * d, -1)
    return np.outer(scale, scale) / SCALE_SD**2 + shear.T @ shear / SHEAR_SD**2
