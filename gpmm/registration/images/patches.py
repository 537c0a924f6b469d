"""The image term: patches of the fixed image, compared with the moving image where the current fit takes them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cache, reduce
from math import prod

import numpy as np

from gpmm.geometry.grid import Grid
from gpmm.geometry.intensities import BODY
from gpmm.geometry.procrustes import apply_pose
from gpmm.geometry.sampling import interpolate
from gpmm.models.priors.default import PATCH
from gpmm.parallel import chunks
from gpmm.registration.images.similarity import Similarity
from gpmm.registration.images.similarity.base import dots
from gpmm.registration.scan import Scan

MOVING_SPACING = 0.72
"""The moving image is resampled this much finer than the patches, and read at the nearest sample. That is
faster than interpolating, and since the two lattices never line up, the rounding averages out within each patch."""
MARGIN = 0.25
"""How far the moving image is prepared beyond where the pose takes the fixed one, as a share of its size."""
_PAD = 4
"""Edge values beyond the moving image, so that a patch that sticks out of it keeps its shape."""
BLUR_TOLERANCE = 0.95
"""The share of a blur's effect that patches ignore."""
HALO = PATCH // 2
BATCH = 1024
"""Patches compared at once, so that their samples stay in the cache."""


@dataclass(frozen=True, eq=False)
class Channel:
    """Two scans that should match: the intensities, their edges, the bones, or a segment's indicator."""

    fixed: Scan
    moving: Scan
    similarity: type[Similarity]
    weight: float = 1.0
    min_voxel: float = 0.0
    """It takes part on levels whose samples are at least this many millimetres apart."""

    def exchanged(self) -> Channel:
        """For the fit from moving to fixed."""
        return replace(self, fixed=self.moving, moving=self.fixed)


def cells(box: Grid, voxel: float) -> Grid:
    """The centres of patches, with samples about `voxel` apart, that tile the box exactly."""
    sides = box.extent + box.spacing
    counts = np.maximum(np.round(sides / (PATCH * voxel)), 1)
    steps = box.direction * (sides / counts)
    return Grid(tuple(int(n) for n in counts), box.origin + (steps - box.steps).sum(1) / 2, steps)


def corners(centres: Grid) -> Grid:
    """The corners of all patches."""
    return Grid(tuple(n + 1 for n in centres.shape), centres.to_world([-0.5] * centres.dimension), centres.steps)


def samples(centres: Grid) -> Grid:
    """The samples of all patches, and `HALO` more on every side."""
    first = centres.to_world([0.5 / PATCH - 0.5] * centres.dimension)
    return Grid(tuple(n * PATCH for n in centres.shape), first, centres.steps / PATCH).pad(HALO)


class MovingSampler:
    """The moving scan at one level, read through the pose."""

    def __init__(self, moving: Scan, pose: np.ndarray, centres: Grid, voxel: float) -> None:
        d = centres.dimension
        voxel = voxel * abs(np.linalg.det(pose)) ** (1 / d)
        reached = moving.grid.to_index(apply_pose(pose, corners(centres).corners()))
        margin, last = MARGIN * np.ptp(reached, axis=0).max(), np.array(moving.grid.shape) - 0.5
        ends = np.clip([reached.min(0) - margin, reached.max(0) + margin], -0.5, last)
        grid = Grid.around(moving.grid.to_world(ends), MOVING_SPACING * voxel, moving.grid.direction).pad(_PAD)
        self.values = moving.bytes_on(grid, voxel)
        to_index = np.linalg.inv(grid.steps)
        self.matrix = (to_index @ pose[:d, :d]).astype(np.float32)
        self.offset = grid.to_index(apply_pose(pose, centres.origin[None])).T.astype(np.float32)
        self.last = np.array(grid.shape, np.float32)[:, None] - 1
        # Where the anatomy reaches a face, what lies beyond is unknown. Behind other faces is more background.
        self.low, self.high = np.full((d, 1), -1e9, np.float32), np.full((d, 1), 1e9, np.float32)
        for axis in range(d):
            if np.mean(self.values.take(0, axis) > 255 * BODY) > 0.01:
                self.low[axis] = _PAD
            if np.mean(self.values.take(-1, axis) > 255 * BODY) > 0.01:
                self.high[axis] = self.last[axis] - _PAD
        self.fade = np.minimum(PATCH / 2 / MOVING_SPACING, self.last / 2 - _PAD + 1e-3).astype(np.float32)
        self.valid = None
        if moving.valid is not None:
            coarse = grid.crop(*[slice(None, None, PATCH)] * d)
            reduced = moving.reduced(2 * voxel)
            assert reduced.valid is not None
            valid = Scan(reduced.valid, reduced.grid, None).on(coarse, 2 * voxel).values
            self.valid = valid / max(valid.max(), 1e-6)

    def index(self, points: np.ndarray) -> np.ndarray:
        """Fixed points (d, n), counted from the first patch centre, as continuous indices of `values`."""
        return self.matrix @ points + self.offset

    def valid_fraction(self, index: np.ndarray) -> np.ndarray:
        """How much of a patch centred at each index holds data, from 0 (half of it or less) to 1."""
        share = np.clip(np.minimum(index - self.low, self.high - index) / self.fade, 0, 1).min(0)
        if self.valid is not None:
            share *= np.clip((interpolate(self.valid, index / PATCH) - 0.5) / 0.4, 0, 1)
        return share

    def read(self, boxes: np.ndarray, exact: bool) -> np.ndarray:
        """The samples (p, n) of patches with the corners (d, p, 2 ** d), from 0 to 1: interpolated, or the nearest."""
        if exact:
            return interpolate(self.values, boxes @ _trilinear(len(boxes))) / 255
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

    def __init__(self, fixed: Scan, similarity: type[Similarity], weight: float = 1.0) -> None:
        """`fixed` holds the patches' samples, and `HALO` more on every side for the derivatives."""
        d, self.weight = fixed.grid.dimension, np.float32(weight)
        shape = tuple((n - 2 * HALO) // PATCH for n in fixed.grid.shape)
        first = np.indices(shape).reshape(d, -1)
        strides = [prod(fixed.grid.shape[k + 1 :]) for k in range(d)]
        runs = _blocks(first * PATCH, fixed.grid.shape, (PATCH,) * (d - 1) + (1,)) // PATCH

        def fetch(array: np.ndarray, which: np.ndarray, shift: int = 0) -> np.ndarray:
            """Patches (p, n). Each run of samples along the last axis moves as one item."""
            flat = array.ravel()[HALO * sum(strides) + shift :]
            return flat[: len(flat) // PATCH * PATCH].view(f"V{PATCH * flat.itemsize}").take(which).view(flat.dtype)

        used, self.batches = [], []
        for batch in chunks(len(runs), 4 * BATCH):
            informative = _informative(fetch(fixed.values, runs[batch]), similarity.min_contrast)
            if fixed.valid is not None:
                informative &= fetch(fixed.valid, runs[batch]).sum(1) >= 2**d
            used.append(batch.start + np.flatnonzero(informative))
        self.used = np.concatenate(used)
        self.corners = _blocks(first[:, self.used], [n + 1 for n in shape], (2,) * d)
        self.brightness = np.empty(len(self.used), np.float32)
        for batch in chunks(len(self.used), BATCH):
            which = runs[self.used[batch]]
            rows = np.empty((1 + d, len(which), PATCH**d), np.float32)
            rows[0] = fetch(fixed.values, which)
            self.brightness[batch] = rows[0] @ np.full(PATCH**d, PATCH**-d, np.float32)
            laplacian = -2 * d * rows[0]
            for row, stride in zip(rows[1:], strides):
                after, before = fetch(fixed.values, which, stride), fetch(fixed.values, which, -stride)
                np.subtract(after, before, out=row)
                laplacian += after
                laplacian += before
            rows[1:] *= 0.5
            if similarity.ignores_sharpness:
                _ignore_sharpness(rows, laplacian)
            inside = None if fixed.valid is None else fetch(fixed.valid, which)
            self.batches.append((batch, similarity(rows, inside)))
        self.to_world = np.linalg.inv(fixed.grid.steps).T.astype(np.float32)
        self.structure = np.zeros((d, d, len(self.used)), np.float32)
        for batch, prepared in self.batches:
            self.structure[..., batch] = prepared.structure
        turn = np.kron(self.to_world, self.to_world)
        self.structure = (turn @ self.structure.reshape(d * d, -1)).reshape(self.structure.shape)

    def compare(self, moving: MovingSampler, corners: np.ndarray, exact: bool = False) -> PatchMatches:
        """Compare with the moving scan, given where the fit takes every patch corner, (d, n)."""
        d, count = len(corners), len(self.used)
        boxes = moving.index(corners).take(self.corners, axis=1)
        valid_fraction = moving.valid_fraction(boxes @ np.full(2**d, 0.5**d, np.float32))
        information = np.empty((d, count), np.float32)
        weight, agreement = np.empty((2, count), np.float32)
        brightness = self.brightness.copy()
        for batch, prepared in self.batches:
            samples = moving.read(boxes[:, batch], exact)
            if exact:
                brightness[batch] = np.minimum(brightness[batch], samples.mean(1))
            information[:, batch], weight[batch], agreement[batch] = prepared.compare(samples)
        weight *= self.weight * valid_fraction
        information = self.to_world @ (information * weight)
        return PatchMatches(self.used, information, self.structure * weight, agreement, valid_fraction, brightness)


@dataclass(frozen=True, eq=False)
class PatchMatches:
    """What p patches say."""

    places: np.ndarray
    """Their flat indices on the lattice of centres."""
    information: np.ndarray
    """(d, p): the precision times the shift that each asks for."""
    precision: np.ndarray
    """(d, d, p), per square millimetre."""
    agreement: np.ndarray
    """Near 1 for a perfect match, and near 0 for unrelated patches."""
    valid_fraction: np.ndarray
    """How much of each lands where the moving scan holds data."""
    brightness: np.ndarray
    """The mean of each in the fixed scan, from 0 to 1; after an exact comparison, in the darker of the two scans."""

    @classmethod
    def joined(cls, parts: Sequence[PatchMatches]) -> PatchMatches:
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts], axis=-1) for field in fields(cls)))

    @property
    def mean_agreement(self) -> float:
        """Over the patches that both scans cover: 1 is perfect, and 0 if there are none."""
        return float(self.valid_fraction @ self.agreement / max(self.valid_fraction.sum(), 1e-6))


def _blocks(first: np.ndarray, shape: Sequence[int], size: tuple[int, ...]) -> np.ndarray:
    """The flat indices (p, m) of blocks of an array, given the index (d, p) at which each starts."""
    starts, within = (np.ravel_multi_index(tuple(index), shape) for index in (first, np.indices(size)))
    return np.add.outer(starts.ravel(), within.ravel())


def _ignore_sharpness(rows: np.ndarray, laplacian: np.ndarray) -> None:
    """Take from the derivatives `rows[1:]` most of what a blur would explain, so that a softer image does not pull.

    To first order a blur adds a multiple of the Laplacian, so that is regressed out, as brightness and contrast are.
    """
    mean = np.full(rows.shape[2], 1 / rows.shape[2], np.float32)
    values = rows[0] - (rows[0] @ mean)[:, None]
    laplacian -= (laplacian @ mean)[:, None]
    laplacian -= values * (dots(values, laplacian) / (dots(values, values) + 1e-9))[:, None]
    shares = BLUR_TOLERANCE * dots(rows[1:], laplacian) / (dots(laplacian, laplacian) + 1e-9)
    for row, share in zip(rows[1:], shares):
        row -= share[:, None] * laplacian


def _informative(values: np.ndarray, min_contrast: float) -> np.ndarray:
    """Which patches (p, n) have more contrast than noise."""
    count = values.shape[1]
    mean = values @ np.full(count, 1 / count, np.float32)
    return dots(values, values) / count - mean**2 > min_contrast**2


@cache
def _trilinear(dimension: int) -> np.ndarray:
    """The weights (2 ** d, n) of a patch's corners at its samples."""
    t = (np.arange(PATCH) + 0.5) / PATCH
    return reduce(np.kron, [np.stack([1 - t, t])] * dimension).astype(np.float32)
