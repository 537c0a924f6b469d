"""Gauss-Newton refinement of many poses at once, in inverse compositional form, under a prior on strain."""

from functools import cache
from typing import Literal

import numpy as np

from gpmm.geometry.procrustes import homogeneous
from gpmm.geometry.rotations import nearest_rotation
from gpmm.registration.alignment.patches import PosePatches
from gpmm.registration.alignment.poses import index_to_world

Kind = Literal["rigid", "similarity", "affine"]
Freedom = Kind | Literal["shift"]

SCALE_SD, SHEAR_SD = 0.1, 0.05
DATA_WEIGHT = 15.0
"""The weight of all patches together against the prior. It grows as the score nears 1, so an exact affine is found."""
FULL_WEIGHT_PATCHES = 200
"""With fewer patches than this, the weight shrinks in proportion."""
OVERLAP_POWER = 0.4
"""A score is the mean squared correlation where the feature images overlap, times this power of the overlap."""
TURN_DAMPING, SHIFT_DAMPING = 10.0, 0.1
"""These hold a pose still in directions that the images leave open, such as the spin of a ball."""


def refine(patches: PosePatches, poses: np.ndarray, kind: Freedom, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Better world poses and their scores. A step that clearly lowers the score is halved."""
    to_world = index_to_world(patches.large.grid)
    poses = np.linalg.inv(to_world) @ poses @ patches.frame
    hessians = np.einsum("pij,pa,pb->piajb", patches.precisions, patches.centres, patches.centres)
    scores, changes = _score_and_step(patches, hessians, poses, kind)
    best_scores = scores
    for _ in range(steps):
        trials = poses @ _exponential(changes, kind)
        trial_scores, trial_changes = _score_and_step(patches, hessians, trials, kind)
        accepted = trial_scores >= 0.98 * best_scores
        scores = np.where(accepted, trial_scores, scores)
        best_scores = np.maximum(best_scores, trial_scores)
        poses = np.where(accepted[:, None, None], trials, poses)
        changes = np.where(accepted[:, None, None], trial_changes, changes / 2)
    return to_world @ poses @ np.linalg.inv(patches.frame), scores


def _score_and_step(
    patches: PosePatches, hessians: np.ndarray, poses: np.ndarray, kind: Freedom
) -> tuple[np.ndarray, np.ndarray]:
    """The score of each pose, and its (d, d + 1) step."""
    count, d = len(poses), patches.small.grid.dimension
    correlation, slope, overlap = patches.compare(poses)
    correlation = np.maximum(correlation, 0)
    overlap *= patches.weights[:, None]
    scores = (overlap * correlation**2).sum(0) * np.maximum(overlap.sum(0), 1e-6) ** (OVERLAP_POWER - 1)

    # Patches that match well lead, so what stayed still decides the pose.
    weight = (
        DATA_WEIGHT
        * min(len(overlap) / FULL_WEIGHT_PATCHES, 1)
        / (1.01 - scores) ** 2
        * overlap
        * correlation
        / (1.2 - correlation)
    )
    hessian = (weight * np.maximum(correlation, 0.3)).T @ hessians.reshape(len(weight), -1)
    gradient = ((slope * weight[:, None]).transpose(2, 1, 0) @ patches.centres).reshape(count, -1, 1)
    prior, basis = _strain_precision(d), _generators(kind, d)
    if kind in ("similarity", "affine"):
        linear = poses[:, :d, :d] * patches.large.voxel / patches.small.voxel
        strain = np.zeros((count, d, d + 1))
        strain[..., :d] = nearest_rotation(linear, reflections=True).mT @ linear - np.eye(d)
        gradient = gradient + prior @ strain.reshape(count, -1, 1)
    system = hessian.reshape(count, *prior.shape) + prior + np.diag(([TURN_DAMPING] * d + [SHIFT_DAMPING]) * d)
    step = basis @ np.linalg.solve(basis.T @ system @ basis, basis.T @ gradient)
    return scores, -step.reshape(count, d, d + 1)


def _exponential(changes: np.ndarray, kind: Freedom) -> np.ndarray:
    """Small (d, d + 1) changes as poses of exactly the given kind."""
    d = changes.shape[1]
    linear = np.eye(d) + changes[..., :d]
    if kind != "affine":
        linear = nearest_rotation(linear, reflections=True) * np.trace(linear, axis1=1, axis2=2)[:, None, None] / d
    return homogeneous(linear, changes[..., d])


@cache
def _generators(kind: Freedom, d: int) -> np.ndarray:
    """Columns that span the small (d, d + 1) changes of a pose of this kind."""
    units = np.eye(d * (d + 1)).reshape(d, d + 1, -1)
    if kind == "affine":
        return units.reshape(d * (d + 1), -1)
    if kind == "shift":
        return units[:, d].T
    turns = [units[i, j] - units[j, i] for i in range(d) for j in range(i)]
    return np.transpose([*units[:, d], *turns, *([np.trace(units)] if kind == "similarity" else [])])


@cache
def _strain_precision(d: int) -> np.ndarray:
    """The prior on a (d, d + 1) change of pose. It leaves rotation and shift free."""
    units = np.eye(d * (d + 1)).reshape(d, d + 1, -1)[:, :d]
    scale = np.trace(units) / d
    shear = ((units + units.transpose(1, 0, 2)) / 2 - np.eye(d)[..., None] * scale).reshape(d * d, -1)
    return np.outer(scale, scale) / SCALE_SD**2 + shear.T @ shear / SHEAR_SD**2
