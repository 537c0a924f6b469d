"""Small clumps of samples on the fixed bones, and how well rigid motions lay them on the moving scan."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpmm.geometry.grid import Grid
from gpmm.geometry.sampling import interpolate, smoothed
from gpmm.registration.joints.rigid import BoneDistances, data_limits, moved_index, rigid_slopes, small_motions, within
from gpmm.registration.scan import Scan

CELL_VOXELS = 4.5
"""The side of a cell."""
SAMPLES = 32
"""In each cell."""
MIN_CONTRAST = 0.3
"""A cell is kept if its standard deviation is this share of the upper quartile of its bone's cells."""
BLUR_VOXELS = 1.3
"""The further blur of the images in which motions are sought before they are refined."""
MATCH = 0.15
"""A cell matches if its misfit is under this."""
MIN_CELLS = 8
"""Fewer cells match somewhere by chance."""
MAX_CONTRAST_RATIO = 1.35
"""The contrast of a cell may differ by this factor, as with another tube voltage or a softer kernel."""
MISMATCH = 0.7
"""A cell costs its misfit, but no more than this."""
UNSEEN = 0.45
"""Its cost where the moving scan has no data."""
DAMPING = 5e-4
"""Holds a motion still where the images leave it open, as a share of the mean precision."""


@dataclass(frozen=True, eq=False)
class BoneScans:
    """Both scans on one scale of intensities, with cubic voxels of one size."""

    fixed: Scan
    moving: Scan
    bone_level: float | None
    """The intensity above which a voxel is bone, if both are CT."""

    @property
    def voxel(self) -> float:
        return float(self.fixed.grid.spacing[0])

    @cached_property
    def moving_limits(self) -> np.ndarray:
        return data_limits(self.moving)

    @cached_property
    def bone_distances(self) -> BoneDistances | None:
        """Of the moving scan."""
        return None if self.bone_level is None else BoneDistances(self.moving, self.bone_level)

    @cached_property
    def blurred(self) -> BoneScans:
        fixed, moving = (
            replace(scan, values=np.ascontiguousarray(smoothed(scan.values, BLUR_VOXELS, scan.grid.dimension)))
            for scan in (self.fixed, self.moving)
        )
        return BoneScans(fixed, moving, self.bone_level)


@dataclass(frozen=True, eq=False)
class Cells:
    """The part of one bone and its margin that lies in one block of a lattice is a cell."""

    scans: BoneScans
    points: np.ndarray
    """The samples, (cells, SAMPLES, d)."""
    bones: np.ndarray
    """The label of each cell's bone."""
    blocks: np.ndarray
    """Its index on the lattice, (cells, d)."""

    @classmethod
    def of(cls, scans: BoneScans, labels: np.ndarray, grid: Grid) -> Cells:
        """The cells with contrast, of the bones that are numbered on a grid."""
        rng, d = np.random.default_rng(0), grid.dimension
        margin = max(round(scans.voxel / grid.spacing.mean()), 1)
        territory = _grown(labels, margin)
        voxels = np.flatnonzero(territory > 0)
        side = CELL_VOXELS * scans.voxel
        draws_per_voxel = 3 * SAMPLES * grid.spacing.prod() / side**d
        voxels = rng.choice(voxels, int(draws_per_voxel * len(voxels)))
        index = np.transpose(np.unravel_index(voxels, grid.shape)) + rng.uniform(-0.5, 0.5, (len(voxels), d))
        points = grid.to_world(index)
        has_data = _has_data(scans.fixed, data_limits(scans.fixed), scans.fixed.grid.to_index(points).T)
        points, bones = points[has_data], territory.ravel()[voxels[has_data]]
        blocks = ((index[has_data] + 0.5) * grid.spacing / side).astype(int)
        keys = np.ravel_multi_index((bones, *blocks.T), (int(labels.max()) + 1, *blocks.max(0, initial=0) + 1))
        order = np.argsort(keys, kind="stable")
        _, starts, counts = np.unique(keys[order], return_index=True, return_counts=True)
        is_full = counts >= 0.75 * SAMPLES
        members = order[starts[is_full, None] + np.arange(SAMPLES) % counts[is_full, None]]
        cells = cls(scans, points[members], bones[members[:, 0]], blocks[members[:, 0]])
        contrast, kept = np.sqrt(cells.energy), np.zeros(len(cells), bool)
        for bone in np.unique(cells.bones):
            in_bone = cells.bones == bone
            kept[in_bone] = contrast[in_bone] > MIN_CONTRAST * np.percentile(contrast[in_bone], 75)
        return cells[kept]

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, rows: np.ndarray) -> Cells:
        return Cells(self.scans, self.points[rows], self.bones[rows], self.blocks[rows])

    def thinned(self, count: int) -> Cells:
        """At most so many of the cells, drawn at random."""
        return self if len(self) <= count else self[np.random.default_rng(0).permutation(len(self))[:count]]

    def blurred(self) -> Cells:
        return replace(self, scans=self.scans.blurred)

    @property
    def side(self) -> float:
        return CELL_VOXELS * self.scans.voxel

    @cached_property
    def centres(self) -> np.ndarray:
        return self.points.mean(1)

    @cached_property
    def middle(self) -> np.ndarray:
        return self.centres.mean(0)

    @cached_property
    def values(self) -> np.ndarray:
        """The fixed scan at the samples, less each cell's mean."""
        return _centred(interpolate(self.scans.fixed.values, self._fixed_index))

    @cached_property
    def energy(self) -> np.ndarray:
        return np.einsum("ck,ck->c", self.values, self.values)

    def misfits(self, motion: np.ndarray) -> np.ndarray:
        """Of each cell under a motion: 0 for a perfect match, 1 for unrelated values, and NaN without data.

        It is `|m - f|^2 / (|m|^2 + |f|^2)` for the centred values, which at equal contrast is 1 - their correlation.
        """
        return self._compare(motion[None])[0][0]

    def costs(self, motions: np.ndarray) -> np.ndarray:
        """The mean cost of the cells under each motion."""
        return cost(self._compare(motions)[0]).mean(-1)

    def refined(self, motions: np.ndarray, steps: int, tolerance: float) -> np.ndarray:
        """Better motions (m, d + 1, d + 1), by inverse compositional Gauss-Newton steps (Baker and Matthews 2004).

        Cells whose misfit is well above the `tolerance` lose their say, so one bone among several is followed.
        """
        slopes, reach = self._slopes
        count = slopes.shape[-1]
        hessians = (slopes.mT @ slopes).reshape(len(self), -1)
        for _ in range(steps):
            misfits, residuals, energies = self._compare(motions)
            weights = np.nan_to_num(1 / (energies * (1 + misfits / tolerance) ** 2))
            hessian = (weights @ hessians).reshape(-1, count, count).astype(float)
            gradient = (residuals * weights[..., None]).reshape(len(motions), -1) @ slopes.reshape(-1, count)
            hessian += np.eye(count) * (DAMPING * np.einsum("mii->m", hessian) / count + 1e-12)[:, None, None]
            changes = np.linalg.solve(hessian, -gradient[..., None])[..., 0]
            motions = motions @ small_motions(changes, self.middle, reach)
        return motions

    @cached_property
    def _fixed_index(self) -> np.ndarray:
        return np.ascontiguousarray(np.moveaxis(self.scans.fixed.grid.to_index(self.points), -1, 0), np.float32)

    @cached_property
    def _arms(self) -> np.ndarray:
        """From the middle to each sample, (d, n)."""
        return np.ascontiguousarray((self.points - self.middle).reshape(-1, len(self.middle)).T, np.float32)

    @cached_property
    def _slopes(self) -> tuple[np.ndarray, float]:
        """The derivatives of `values` by the parameters of `small_motions`, and the reach that those take."""
        fixed, index = self.scans.fixed, self._fixed_index
        halves = np.eye(len(index), dtype=np.float32)[..., None, None] / 2
        per_step = [
            interpolate(fixed.values, index + half) - interpolate(fixed.values, index - half) for half in halves
        ]
        gradients = np.linalg.inv(fixed.grid.steps).T.astype(np.float32) @ np.reshape(per_step, (len(index), -1))
        reach = float(np.sqrt((self._arms**2).sum(0).mean()))
        slopes = _centred(rigid_slopes(gradients, self._arms / reach).reshape(-1, len(self), SAMPLES))
        return np.ascontiguousarray(np.moveaxis(slopes, 0, -1)), reach

    def _compare(self, motions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The misfits (m, cells), the residuals (m, cells, SAMPLES), and the energies that relate the two."""
        moving = self.scans.moving
        index = moved_index(moving.grid, motions, self.middle, self._arms).reshape(-1, len(motions), len(self), SAMPLES)
        values = _centred(interpolate(moving.values, index))
        moving_energies = np.einsum("mck,mck->mc", values, values)
        gains = np.clip(np.sqrt(self.energy / (moving_energies + 1e-12)), 1 / MAX_CONTRAST_RATIO, MAX_CONTRAST_RATIO)
        residuals = gains[..., None] * values - self.values
        energies = self.energy + gains**2 * moving_energies
        misfits = np.einsum("mck,mck->mc", residuals, residuals) / energies
        misfits[~_has_data(moving, self.scans.moving_limits, index[..., :6]).all(-1)] = np.nan
        return misfits, residuals, energies


class Neighbours:
    """The cells of one bone, and which of them touch."""

    def __init__(self, cells: Cells) -> None:
        self.cells = cells

    @cached_property
    def table(self) -> np.ndarray:
        """The rows of the cells round each one, (3 ** d, cells). Its own stands in for those that are absent."""
        blocks = self.cells.blocks - self.cells.blocks.min(0) + 1
        lattice, rows = np.full(blocks.max(0) + 2, -1), np.arange(len(blocks))
        lattice[*blocks.T] = rows
        table = np.array([lattice[*(blocks + offset - 1).T] for offset in np.ndindex((3,) * blocks.shape[1])])
        return np.where(table < 0, rows, table)

    def averaged(self, values: np.ndarray) -> np.ndarray:
        """The mean over each cell and those round it."""
        is_other = self.table != np.arange(len(values))
        return (values + (values[self.table] * is_other).sum(0)) / (1 + is_other.sum(0))

    def largest_cluster(self, chosen: np.ndarray) -> np.ndarray:
        """The rows of the largest connected set of chosen cells."""
        names = np.where(chosen, np.arange(1, len(chosen) + 1), 0)
        while not np.array_equal(spread := names[self.table].max(0) * chosen, names):
            names = spread
        if not chosen.any():
            return np.empty(0, int)
        return np.flatnonzero(names == np.bincount(names[chosen]).argmax())


def cost(misfits: np.ndarray) -> np.ndarray:
    """What cells with these misfits count against a motion."""
    return np.where(np.isnan(misfits), UNSEEN, np.minimum(misfits, MISMATCH))


def _grown(labels: np.ndarray, steps: int) -> np.ndarray:
    """The labels with a margin of so many voxels."""
    for _ in range(steps):
        beside = labels.copy()
        for axis in range(labels.ndim):
            source, target = np.moveaxis(labels, axis, 0), np.moveaxis(beside, axis, 0)
            np.maximum(target[1:], source[:-1], out=target[1:])
            np.maximum(target[:-1], source[1:], out=target[:-1])
        labels = np.where(labels > 0, labels, beside)
    return labels


def _centred(values: np.ndarray) -> np.ndarray:
    return values - (values @ np.full(SAMPLES, 1 / SAMPLES, np.float32))[..., None]


def _has_data(scan: Scan, limits: np.ndarray, index: np.ndarray) -> np.ndarray:
    """At continuous indices (d, ...)."""
    inside = within(index, limits)
    if scan.valid is None:
        return inside
    nearest = np.ravel_multi_index(tuple((index + 0.5).astype(np.intp)), scan.grid.shape, mode="clip")
    return inside & (scan.valid.take(nearest) > 0.8)
