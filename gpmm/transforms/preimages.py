"""The fixed point of every voxel of a moving grid, for warping the other way without an inverse transform.

Newton's method solves a coarse lattice, and a spline through it predicts one twice as fine. The corrections that this
one needs tell where a further prediction can be trusted, so only strongly compressed places are solved voxel by voxel.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpmm.geometry.grid import Grid
from gpmm.parallel import chunks, parallel_map
from gpmm.transforms.chain import Chain, inverted, lattice, moved, near, precision_for
from gpmm.transforms.matrices import lengths, solve
from gpmm.transforms.spline import Spline

_SHARED = 2_000_000
"""The most points of a lattice over the whole grid. Finer ones are made for one block at a time."""

Box = tuple[slice, ...]


@dataclass(frozen=True, eq=False)
class _Level:
    spacing: float
    grid: Grid
    shifts: Spline
    doubt: np.ndarray
    """At each point of the grid, the expected error of `shifts` nearby."""

    def doubt_on(self, grid: Grid) -> np.ndarray:
        doubt = self.doubt
        for axis, index in enumerate(grid.axes_in(self.grid) or ()):
            doubt = doubt.take(np.rint(index).astype(np.intp), axis, mode="clip")
        return doubt


class Preimages:
    """Solves `pose(x + u(x)) = y` for the voxels `y` of the moving grid, to `tolerance` within the fixed grid."""

    def __init__(self, spline: Spline, pose: np.ndarray, fixed: Grid, moving: Grid, tolerance: float) -> None:
        self.forward, self.fixed, self.tolerance = Chain([spline]), fixed, tolerance
        self.targets, self.knots = moved(moving, inverted(pose)), spline.knots
        self.knot_spacing, self.dtype = self.knots.spacing.min(), precision_for(self.targets, tolerance)
        whole = tuple(slice(0, n) for n in moving.shape)
        spacing = max(2 * self.knot_spacing, 2 * self.targets.spacing.min(), self.targets.extent.max() / 64)
        grid = self._lattice(whole, spacing)
        points = lattice(grid, self.dtype)
        shifts = self.forward.refine(points, 2 * points - self.forward.apply(points), tolerance / 10) - points
        self.shared = _Level(
            spacing, grid, Spline.through(shifts.reshape(-1, *grid.shape), grid), np.full(grid.shape, np.inf)
        )
        while self._can_halve(self.shared) and self._lattice(whole, self.shared.spacing / 2).count <= _SHARED:
            self.shared = self._halved(self.shared, whole)

    def shifts(self, box: Box) -> np.ndarray:
        """From a box of the `targets`, which are the moving voxels before the pose, to its fixed points."""
        level, grid = self.shared, self.targets.crop(*box)
        while self._doubted(level, box):
            if not self._can_halve(level):
                return self._solved(level, grid)[0]
            level = self._halved(level, box)
        return level.shifts.on(grid, self.dtype)

    def _can_halve(self, level: _Level) -> bool:
        return level.spacing >= 4 * self.targets.spacing.min()

    def _doubted(self, level: _Level, box: Box) -> bool:
        return bool(level.doubt_on(self._lattice(box, level.spacing, 0)).max() > self.tolerance)

    def _lattice(self, box: Box, spacing: float, margin: int = 2) -> Grid:
        """Every second, fourth or further voxel, at most `spacing` apart, over the box and a margin."""
        strides = 2 ** np.floor(np.log2(spacing / self.targets.spacing) + 1e-9).clip(0).astype(int)
        low = np.array([part.start for part in box]) // strides - margin * (strides > 1)
        high = -(-np.array([part.stop - 1 for part in box]) // strides) + margin * (strides > 1)
        return Grid(
            tuple((high + 1 - low).tolist()), self.targets.to_world(low * strides), self.targets.steps * strides
        )

    def _halved(self, level: _Level, box: Box) -> _Level:
        grid = self._lattice(box, level.spacing / 2)
        shifts, errors = self._solved(level, grid)
        points = lattice(grid, self.dtype, shifts.copy())
        if level.spacing > 2 * self.knot_spacing:  # A dent could lie between the points of this lattice.
            errors[near(self.knots, points, 2 * level.spacing).reshape(grid.shape)] = np.inf
        errors[~near(self.fixed, points, 2 * level.spacing).reshape(grid.shape)] = 0
        for axis in range(grid.dimension):
            along = np.moveaxis(errors, axis, 0)
            along[1:] = np.maximum(along[1:], along[:-1])
            along[:-1] = np.maximum(along[:-1], along[1:])
        # Half the spacing predicts up to 16 times better, but hardly better until it resolves the spline's knots.
        gain = np.clip(2 * self.knot_spacing / level.grid.spacing.min(), 2, 6)
        return _Level(level.spacing / 2, grid, Spline.through(shifts, grid), errors / gain)

    def _solved(self, level: _Level, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
        """The level's prediction on a finer grid, corrected where it is doubted, and how wrong it was."""
        shifts, errors = level.shifts.on(grid, self.dtype).reshape(grid.dimension, -1), level.doubt_on(grid).ravel()
        doubted, points = np.flatnonzero(errors > self.tolerance), lattice(grid, self.dtype)

        def correct(part: slice) -> None:
            own = doubted[part]
            moves = self._moves(points[:, own], points[:, own] + shifts[:, own])
            shifts[:, own] += moves
            errors[own] = lengths(moves)

        parallel_map(correct, chunks(len(doubted), 8192))
        return shifts.reshape(-1, *grid.shape), errors.reshape(grid.shape)

    def _moves(self, targets: np.ndarray, start: np.ndarray) -> np.ndarray:
        """From `start` to the solution. A short Newton step is wrong to second order, so it needs no other."""
        mapped, slopes = self.forward.linearise(start)
        moves = solve(slopes, targets - mapped)
        far = np.flatnonzero(lengths(moves) ** 2 > self.tolerance * self.knot_spacing / 4)
        trial = start[:, far] + moves[:, far] * (lengths(moves[:, far]) < self.knot_spacing / 2)
        moves[:, far] = self.forward.refine(targets[:, far], trial, self.tolerance / 10) - start[:, far]
        return moves
