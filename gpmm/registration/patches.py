"""The image term: patches of the fixed image, compared with the moving image where the current fit takes them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, reduce

import numpy as np

from gpmm.geometry.grid import Grid
from gpmm.geometry.procrustes import apply_pose
from gpmm.geometry.sampling import interpolate
from gpmm.models.default_prior import PATCH
from gpmm.parallel import chunks
from gpmm.registration.scan import Scan
from gpmm.registration.similarity import Similarity, base

FINENESS = 0.72
"""The moving image is resampled this much finer than the patches, and read at the nearest sample. That is five times
faster than interpolating, and since the two lattices never line up, the rounding averages out within each patch."""
MARGIN = 0.25
"""How far the moving image is prepared beyond where the pose takes the fixed one, as a share of its size."""
BATCH = 1024
"""Patches compared at once, so that their samples stay in the cache."""


@dataclass(frozen=True, eq=False)
class Channel:
    """Two scans that should match: the intensities, or a segment's indicator."""

    fixed: Scan
    moving: Scan
    similarity: type[Similarity]


def cells(box: Grid, voxel: float) -> Grid:
    """The centres of patches, with samples about `voxel` apart, that tile the box exactly."""
    sides = box.extent + box.spacing
    counts = np.maximum(np.round(sides / (PATCH * voxel)), 1)
    steps = box.direction * (sides / counts)
    return Grid(tuple(int(n) for n in counts), box.origin + (steps - box.steps).sum(1) / 2, steps)


def corners(centres: Grid) -> Grid:
    return Grid(tuple(n + 1 for n in centres.shape), centres.to_world([-0.5] * centres.dimension), centres.steps)


def samples(centres: Grid) -> Grid:
    first = centres.to_world([0.5 / PATCH - 0.5] * centres.dimension)
    return Grid(tuple(n * PATCH for n in centres.shape), first, centres.steps / PATCH)


class Target:
    """The moving scan at one level, read through the pose."""

    def __init__(self, moving: Scan, pose: np.ndarray, centres: Grid, voxel: float) -> None:
        d, voxel = centres.dimension, voxel * abs(np.linalg.det(pose)) ** (1 / centres.dimension)
        reached = moving.grid.to_index(apply_pose(pose, corners(centres).corners()))
        margin, last = MARGIN * np.ptp(reached, axis=0).max(), np.array(moving.grid.shape) - 0.5
        ends = np.clip([reached.min(0) - margin, reached.max(0) + margin], -0.5, last)
        grid = Grid.around(moving.grid.to_world(ends), FINENESS * voxel, moving.grid.direction)
        self.values = moving.bytes_on(grid, voxel)
        to_index = np.linalg.inv(grid.steps)
        self.matrix = (to_index @ pose[:d, :d]).astype(np.float32)
        self.offset = grid.to_index(apply_pose(pose, centres.origin[None])).T.astype(np.float32)
        self.last = np.array(grid.shape, np.float32)[:, None] - 1
        self.fade = np.minimum(PATCH / 2 / FINENESS, self.last / 2 + 1e-3).astype(np.float32)
        self.valid = None
        if moving.valid is not None:
            coarse = grid.crop(*[slice(None, None, PATCH)] * d)
            valid = Scan(moving.valid, moving.grid, None).on(coarse, 2 * voxel).values
            self.valid = valid / max(valid.max(), 1e-6)

    def index(self, points: np.ndarray) -> np.ndarray:
        """Fixed points (d, n), counted from the first patch centre, as continuous indices of `values`."""
        return self.matrix @ points + self.offset

    def known(self, index: np.ndarray) -> np.ndarray:
        """How much of a patch centred at each index holds data, from 0 (half of it or less) to 1."""
        share = np.clip(np.minimum(index, self.last - index) / self.fade, 0, 1).min(0)
        if self.valid is not None:
            share *= np.clip((interpolate(self.valid, index / PATCH) - 0.5) / 0.4, 0, 1)
        return share

    def read(self, boxes: np.ndarray) -> np.ndarray:
        """The samples (p, n) of patches with the corners (d, p, 2 ** d), from 0 to 1."""
        np.clip(boxes, 0.01, self.last[..., None] - 0.01, out=boxes)
        boxes += 0.5
        index = (boxes.reshape(-1, boxes.shape[2]) @ _trilinear(len(boxes))).astype(np.int32)
        flat, *rest = index.reshape(len(boxes), boxes.shape[1], -1)
        for along, length in zip(rest, self.values.shape[1:]):
            flat *= length
            flat += along
        return np.multiply(self.values.take(flat, mode="wrap"), np.float32(1 / 255), dtype=np.float32)


class Patches:
    """The informative patches of a fixed scan, on a lattice of centres."""

    def __init__(self, fixed: Scan, similarity: type[Similarity]) -> None:
        d, values = fixed.grid.dimension, _cut(fixed.values)
        self.shape = tuple(n // PATCH for n in fixed.grid.shape)
        informative, inside = informative_patches(values), None
        if fixed.valid is not None:
            inside = _cut(fixed.valid)
            informative &= inside.sum(1) >= 2**d
        self.used = np.flatnonzero(informative)
        first = np.ravel_multi_index(np.unravel_index(self.used, self.shape), np.add(self.shape, 1))
        self.corners = first[:, None] + np.ravel_multi_index(np.indices((2,) * d), np.add(self.shape, 1)).ravel()
        self.batches = [
            (own, similarity(values[self.used[own]], None if inside is None else inside[self.used[own]], d))
            for own in chunks(len(self.used), BATCH)
        ]
        self.to_world = np.linalg.inv(fixed.grid.steps).T.astype(np.float32)
        self.structure = np.zeros((d, d, len(self.used)), np.float32)
        for own, batch in self.batches:
            self.structure[..., own] = batch.structure
        turn = np.kron(self.to_world, self.to_world)
        self.structure = (turn @ self.structure.reshape(d * d, -1)).reshape(self.structure.shape)

    def compare(self, target: Target, moved: np.ndarray) -> Comparison:
        """Compare with the target, given where the fit takes every patch corner, (d, n)."""
        index, d = target.index(moved), len(moved)
        pull, (weight, agreement) = np.empty((d, len(self.used)), np.float32), np.empty((2, len(self.used)), np.float32)
        boxes = index.take(self.corners, axis=1)
        known = target.known(boxes @ np.full(2**d, 0.5**d, np.float32))
        for own, batch in self.batches:
            pull[:, own], weight[own], agreement[own] = batch.compare(target.read(boxes[:, own]))
        weight *= known
        return Comparison(self.used, self.to_world @ (pull * weight), self.structure * weight, agreement, known)


@dataclass(frozen=True, eq=False)
class Comparison:
    """What some patches say: where on their lattice they are, their pull (d, p) and its precision (d, d, p)."""

    places: np.ndarray
    pull: np.ndarray
    precision: np.ndarray
    agreement: np.ndarray
    known: np.ndarray


def informative_patches(values: np.ndarray) -> np.ndarray:
    """Which patches (p, n) have more contrast than noise."""
    count = values.shape[1]
    mean = values @ np.full(count, 1 / count, np.float32)
    return base.dots(values, values) / count - mean**2 > base.NOISE**2


def _cut(values: np.ndarray) -> np.ndarray:
    """An array as rows of patches. Each run of samples along the last axis moves as one item."""
    d, runs = values.ndim, np.ascontiguousarray(values).view(f"V{PATCH * values.itemsize}")
    blocks = runs.reshape(*(n for length in values.shape[:-1] for n in (length // PATCH, PATCH)), -1)
    order = (*range(0, 2 * d - 1, 2), *range(1, 2 * d - 1, 2))
    return np.ascontiguousarray(blocks.transpose(order)).view(values.dtype).reshape(-1, PATCH**d)


@cache
def _trilinear(dimension: int) -> np.ndarray:
    """The weights (2 ** d, n) of a patch's corners at its samples."""
    t = (np.arange(PATCH) + 0.5) / PATCH
    return reduce(np.kron, [np.stack([1 - t, t])] * dimension).astype(np.float32)
