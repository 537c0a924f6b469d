"""A flow that carries several bodies rigidly, and the tissue between them.

The bodies travel from rest to their motions in small steps. In each step a point moves as the bodies near it do, by
weights that travel with them. That is a polyrigid flow (Arsigny et al., Medical Image Analysis 9(6), 2005) with moving
weights, so it is rigid on each body however far that goes, and a flow does not fold.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from gpmm.geometry.grid import Grid
from gpmm.geometry.intensities import bounding_box
from gpmm.geometry.procrustes import apply_pose, homogeneous
from gpmm.geometry.rotations import rotation_from_vector, rotation_to_vector
from gpmm.geometry.sampling import interpolate, smoothed
from gpmm.mapping.matrices import lengths
from gpmm.parallel import chunks, parallel_map

STEP_DEGREES = 5.25
"""The most that one step turns a body."""
STEPS_TOGETHER = 4
"""So many steps become one spline."""
REACH = 0.7
"""Tissue follows a further body too, if that is less than 1 + REACH times as far away as the nearest."""


@dataclass(frozen=True, eq=False)
class RigidBody:
    """Some bones with one motion."""

    motion: np.ndarray
    points: np.ndarray
    """Some of their voxels, (n, d)."""
    box: Grid
    grid: Grid
    """The box with a margin."""
    distances: np.ndarray
    """From the bones on that grid, negative within."""

    @classmethod
    def of(cls, inside: np.ndarray, grid: Grid, motion: np.ndarray) -> RigidBody:
        slices, margin = bounding_box(inside), 12
        box = grid.crop(*slices)
        inside, grid = np.pad(inside[slices], margin), box.pad(margin)
        points = grid.to_world(np.random.default_rng(0).choice(np.argwhere(inside), 500))
        distances = sitk.SignedMaurerDistanceMap(grid.image(inside.view(np.uint8)), False, False, True)
        # The steps of a surface of voxels would dent the tissue that slides over them.
        distances = smoothed(sitk.GetArrayFromImage(distances), 0.6, grid.dimension)
        return cls(motion, points, box, grid, np.ascontiguousarray(distances))

    def distance(self, points: np.ndarray, place: np.ndarray) -> np.ndarray:
        """Of points (d, n) from the body when a motion has put it in this place; negative within."""
        to_index = np.linalg.inv(place @ homogeneous(self.grid.steps, self.grid.origin)).astype(np.float32)
        index = to_index[:-1, :-1] @ points + to_index[:-1, -1:]
        on_grid = np.clip(index, 0, np.array(self.grid.shape, np.float32)[:, None] - 1)
        beyond = (index - on_grid) * self.grid.spacing.astype(np.float32)[:, None]
        return interpolate(self.distances, on_grid) + lengths(beyond)


@dataclass(frozen=True, eq=False)
class Flow:
    """Points are (d, n), in single precision."""

    bodies: Sequence[RigidBody]
    places: np.ndarray
    """The motion of each body so far, at the start and after each step: (steps + 1, bodies, d + 1, d + 1)."""
    width: float
    """Bodies that touch slide past each other over this many millimetres."""

    @classmethod
    def of(cls, bodies: Sequence[RigidBody], width: float) -> Flow:
        """Each body turns evenly against the earlier one that it moves most like, so joints hold on the way."""
        d = bodies[0].grid.dimension
        parents, relative = [], []
        for number, body in enumerate(bodies):
            options = [np.eye(d + 1), *(earlier.motion for earlier in bodies[:number])]
            parents.append(int(np.argmin([travel(body.points, option, body.motion).mean() for option in options])))
            relative.append(np.linalg.inv(options[parents[-1]]) @ body.motion)
        motions = [*relative, *(body.motion for body in bodies)]
        turn = max(np.degrees(np.linalg.norm(rotation_to_vector(motion[:-1, :-1]))) for motion in motions)
        count = STEPS_TOGETHER * max(int(np.ceil(turn / STEP_DEGREES / STEPS_TOGETHER)), 1)
        paths = [np.tile(np.eye(d + 1), (count + 1, 1, 1))]
        for parent, motion in zip(parents, relative):
            paths.append(paths[parent] @ _screw(motion, count))
        return cls(bodies, np.stack(paths[1:], axis=1), width)

    @property
    def steps(self) -> range:
        return range(len(self.places) - 1)

    def moved(self, points: np.ndarray, steps: range) -> np.ndarray:
        """Points after some of the steps."""

        def through(part: slice) -> np.ndarray:
            current = points[:, part].astype(np.float32)
            for step in steps:
                current += self._shifts(current, step)
            return current

        return np.hstack(parallel_map(through, chunks(points.shape[1], 16384) or [slice(0)]))

    def distance(self, points: np.ndarray) -> np.ndarray:
        """Of points from the nearest body at rest."""
        return self._distances(points, 0).min(0)

    def rigidly_moved(self, points: np.ndarray) -> np.ndarray:
        """Points under the whole motion of the nearest body."""
        motions = self.places[-1, self._distances(points, 0).argmin(0), :-1].astype(np.float32)
        return np.einsum("nij,jn->in", motions[..., :-1], points) + motions[..., -1].T

    def _distances(self, points: np.ndarray, step: int) -> np.ndarray:
        return np.array([body.distance(points, place) for body, place in zip(self.bodies, self.places[step])])

    def _shifts(self, points: np.ndarray, step: int) -> np.ndarray:
        distances = self._distances(points, step)
        nearest = distances.min(0)
        weights = np.maximum(1 - (distances - nearest) / (self.width + REACH * np.maximum(nearest, 0)), 0) ** 2
        changes = self.places[step + 1] @ np.linalg.inv(self.places[step]) - np.eye(len(points) + 1)
        blend = np.tensordot(changes[:, :-1].astype(np.float32), weights / weights.sum(0), (0, 0))
        return np.einsum("ijn,jn->in", blend[:, :-1], points) + blend[:, -1]


def travel(points: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """How far apart two motions take each of some points (n, d)."""
    return np.linalg.norm(apply_pose(first, points) - apply_pose(second, points), axis=1)


def _screw(motion: np.ndarray, count: int) -> np.ndarray:
    """The powers of a rigid motion from 0 to 1, in `count` equal steps.

    If one step is `x -> R x + s`, then k steps shift by `(I + R + ... + R^(k - 1)) s`, which gives `s` for k = count.
    """
    rotations = rotation_from_vector(np.outer(np.linspace(0, 1, count + 1), rotation_to_vector(motion[:-1, :-1])))
    sums = np.cumsum(rotations, axis=0) - rotations
    return homogeneous(rotations, sums @ np.linalg.solve(sums[-1], motion[:-1, -1]))
