"""From two scans to their bones, each with its voxels and its motion."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpmm.geometry.grid import Grid
from gpmm.geometry.intensities import bounding_box
from gpmm.geometry.procrustes import apply_pose
from gpmm.geometry.sampling import interpolate, smoothed
from gpmm.models.priors.bones import flooded
from gpmm.registration.joints.cells import BoneScans, Cells
from gpmm.registration.joints.skeleton import SURE_CELLS, Skeleton

LARGE_SHARE = 0.2
"""A bone with this share of all cells is large, however few they are."""
CLEARLY_BETTER = 0.4
"""A voxel is sure of its body if the residual round it is under this share of what any other body leaves."""


@dataclass(frozen=True, eq=False)
class BoneMap:
    """Bones that are numbered from 1 on a grid."""

    labels: np.ndarray
    grid: Grid
    names: Sequence[str]


@dataclass(frozen=True, eq=False)
class PlacedBones:
    bones: BoneMap
    """Those that were found in the moving scan. One that fitted no single motion is there as several parts."""
    bodies: Sequence[int]
    """For each of them, the number of its motion."""
    motions: Sequence[np.ndarray]
    """From fixed to moving points, that of the largest body first."""
    matching: float
    """The share of all bone that they lay on the moving scan, as far as that reaches."""
    two_bodies: float
    """The share of it that the two largest bodies lay there."""
    seen: float
    """The share of all bone that the moving scan reaches."""
    missing: Sequence[str]
    """The names of the large bones that were not found there."""


def placed_bones(scans: BoneScans, bones: BoneMap, poses: Sequence[np.ndarray]) -> PlacedBones | None:
    """Find the bones in the moving scan, starting round some poses of the whole. None if no large one matches."""
    skeleton = Skeleton(Cells.of(scans, bones.labels, bones.grid))
    if not skeleton.place_first(poses):
        return None
    skeleton.place_others()
    labels = np.zeros(bones.labels.shape, np.uint16)
    names, bodies, missing = [], [], []
    for value, name in enumerate(bones.names, 1):
        rows = np.flatnonzero((skeleton.cells.bones == value) & (skeleton.bodies >= 0))
        if not len(rows):
            seen = np.isfinite(skeleton.misfits[skeleton.cells.bones == value]).sum()
            if seen >= min(SURE_CELLS, LARGE_SHARE * len(skeleton.cells)):
                missing.append(name)
            continue
        inside = bones.labels == value
        box, candidates = bounding_box(inside), np.unique(skeleton.bodies[rows])
        parts = inside[box].view(np.uint8)
        if len(candidates) > 1:
            parts = _parts(skeleton, rows, inside[box], bones.grid.crop(*box))
        numbers = np.unique(parts[parts > 0])
        for count, number in enumerate(numbers, 1):
            names.append(name if len(numbers) == 1 else f"{name}, part {count}")
            bodies.append(int(candidates[number - 1]))
            labels[box][parts == number] = len(names)
    is_seen = np.isfinite(skeleton.misfits)
    shares = np.bincount(skeleton.bodies[skeleton.matching]) / is_seen.sum()
    return PlacedBones(
        BoneMap(labels, bones.grid, names),
        bodies,
        skeleton.motions,
        matching=float(shares.sum()),
        two_bodies=float(shares[:2].sum()),
        seen=float(is_seen.mean()),
        missing=missing,
    )


def _parts(skeleton: Skeleton, rows: np.ndarray, inside: np.ndarray, grid: Grid) -> np.ndarray:
    """Number the voxels of a bone by the bodies of its cells, in their order from 1.

    Many voxels match under several motions, as the surfaces of a hinge do. They join the sure ones through thick
    bone first, so that the parts meet at the narrow bridges across a joint space.
    """
    scans, cells = skeleton.cells.scans, skeleton.cells[rows]
    points = grid.to_world(np.argwhere(inside))
    values = interpolate(scans.fixed.values, scans.fixed.grid.to_index(points).T)
    candidates, choices = np.unique(skeleton.bodies[rows], return_inverse=True)
    field, residuals = np.zeros(grid.shape, np.float32), []
    for body in candidates:
        index = scans.moving.grid.to_index(apply_pose(skeleton.motions[body], points)).T
        field[inside] = (interpolate(scans.moving.values, index) - values) ** 2
        residuals.append(smoothed(field, scans.voxel / grid.spacing.mean(), grid.dimension)[inside])
    least, second = np.sort(residuals, axis=0)[:2]
    best = np.zeros(grid.shape, np.uint8)
    best[inside] = np.where(least < CLEARLY_BETTER * second, np.argmin(residuals, axis=0) + 1, 0)
    # The samples of a body's cells are its seeds, where their voxels agree.
    index = np.clip(np.rint(grid.to_index(cells.points)).astype(int), 0, np.array(grid.shape) - 1)
    of_cells = np.zeros(grid.shape, np.uint8)
    of_cells[*np.moveaxis(index, -1, 0)] = choices[:, None] + 1
    parts = np.where(best == of_cells, best, 0)
    for number in range(1, len(candidates) + 1):
        parts = np.maximum(parts, flooded(parts * (parts == number), best == number, steps=3))
    if not parts.any():
        return inside.view(np.uint8)
    thickness = smoothed(inside.astype(np.float32), 1.5 * scans.voxel / grid.spacing.mean(), grid.dimension)
    return flooded(parts, inside, thickness)
