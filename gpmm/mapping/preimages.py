"""The fixed point of every voxel of a moving grid, for warping the other way without an inverse transform.

Solving `x + u(x) = y` by Newton's method costs thirty times as much as evaluating a spline on a lattice. So a coarse
lattice is solved, and the spline through it predicts one twice as fine, and so on. A prediction is corrected only in
the cells where it is too far off. That is first estimated from the corrections that the lattice itself needed, and
where this leaves doubt it is measured at the cell's centre. Only strongly compressed places get down to single voxels.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gpmm.geometry.grid import Box, Grid
from gpmm.mapping.chain import Chain, inverted
from gpmm.mapping.lattices import blocks_in, lattice, lattice_at, moved, near, precision_for
from gpmm.mapping.matrices import lengths, solve
from gpmm.mapping.spline import POINTS_PER_CALL, Spline
from gpmm.parallel import chunks, parallel_map

_MAX_SHARED_POINTS = 2_000_000
"""The most points of a lattice over the whole grid. Finer ones are made for one box at a time."""
_CELL_OVER_CENTRE = 2.0
"""How much larger the error may be elsewhere in a cell than at the centres round it."""


@dataclass(frozen=True, eq=False)
class _Solution:
    """The solution on a lattice of every k-th voxel."""

    spacing: float
    """The longest step that the lattice may have, in millimetres."""
    grid: Grid
    shifts: Spline
    errors: np.ndarray
    """At each point of the grid, the expected error of `shifts` nearby, in millimetres."""

    def errors_on(self, grid: Grid) -> np.ndarray:
        """The `errors` at the nearest lattice point, for the points of a parallel grid."""
        errors = self.errors
        for axis, index in reversed(list(enumerate(grid.axes_in(self.grid) or ()))):
            errors = errors.take(np.rint(index).astype(np.intp), axis, mode="clip")
        return errors


class Preimages:
    """Solves `T(x) = y` for the voxels `y` of the moving grid, to `tolerance` within the fixed grid.

    `T` is some splines, one after the other, and then a pose.
    """

    def __init__(self, splines: list[Spline], pose: np.ndarray, fixed: Grid, moving: Grid, tolerance: float) -> None:
        self.splines = splines
        self.forward = Chain(splines)
        self.knot_spacing = min(spline.knots.spacing.min() for spline in splines)
        longest_shifts = [np.linalg.norm(spline.coefficients, axis=0).max() for spline in splines[:-1]]
        self.travelled = np.cumsum([0.0, *longest_shifts])
        """How far a fixed point can have moved before it meets each spline."""
        self.fixed = fixed
        self.targets = moved(moving, inverted(pose))
        """The moving voxels before the pose."""
        self.tolerance = tolerance
        self.dtype = precision_for(self.targets, tolerance)

        spacing = max(2 * self.knot_spacing, 2 * self.targets.spacing.min(), self.targets.extent.max() / 64)
        grid = self._lattice(moving.box, spacing)
        points = lattice(grid, self.dtype)
        shifts = self.forward.solve(points, tolerance / 10) - points
        coarsest = Spline.through(shifts.reshape(-1, *grid.shape), grid)
        self.shared = _Solution(spacing, grid, coarsest, np.full(grid.shape, np.inf, np.float32))
        while self._can_halve(self.shared):
            if self._lattice(moving.box, self.shared.spacing / 2).count > _MAX_SHARED_POINTS:
                break
            self.shared = self._halved(self.shared, moving.box)

    def shifts(self, box: Box) -> Iterator[tuple[Box, np.ndarray]]:
        """Each block of a box of the `targets`, with the shifts (d, *shape) to its fixed points.

        A box of several blocks saves work, because each lattice is solved with a margin.
        """
        solution = self.shared
        while self._can_halve(solution) and self._is_too_coarse(solution, box):
            solution = self._halved(solution, box)
        for block in blocks_in(box):
            grid = self.targets.crop(*block)
            if self._is_too_coarse(solution, block):
                yield block, self._corrected(solution, grid)[0]
            else:
                yield block, solution.shifts.on(grid, self.dtype)

    def _can_halve(self, solution: _Solution) -> bool:
        return solution.spacing >= 4 * self.targets.spacing.min()

    def _is_too_coarse(self, solution: _Solution, box: Box) -> bool:
        return bool(solution.errors_on(self._lattice(box, solution.spacing, margin=0)).max() > self.tolerance)

    def _strides(self, spacing: float) -> np.ndarray:
        """For each axis, the largest power of two of voxels that is no longer than `spacing`."""
        return 2 ** np.floor(np.log2(spacing / self.targets.spacing) + 1e-9).clip(0).astype(int)

    def _lattice(self, box: Box, spacing: float, margin: int = 2) -> Grid:
        """Every second, fourth or further voxel, at most `spacing` apart, over the box and a margin of such steps."""
        strides = self._strides(spacing)
        margins = np.where(strides > 1, margin, 0)
        low = np.floor([part.start for part in box] / strides).astype(int) - margins
        high = np.ceil([part.stop - 1 for part in box] / strides).astype(int) + margins
        shape = tuple((high + 1 - low).tolist())
        return Grid(shape, self.targets.to_world(low * strides), self.targets.steps * strides)

    def _halved(self, coarse: _Solution, box: Box) -> _Solution:
        """The solution over a box with half the spacing."""
        spacing = coarse.spacing / 2
        grid = self._lattice(box, spacing)
        shifts, errors = self._corrected(coarse, grid)
        spline = Spline.through(shifts, grid)
        preimages = lattice(grid, self.dtype, shifts)
        errors[self._may_hide_dent(preimages, spacing).reshape(grid.shape)] = np.inf
        errors[~near(self.fixed, preimages, 4 * spacing).reshape(grid.shape)] = 0
        # Half the spacing predicts up to 16 times better, but hardly better until it resolves the spline's knots.
        errors /= np.clip(2 * self.knot_spacing / coarse.grid.spacing.min(), 2, 6)
        for axis in range(grid.dimension):
            along = np.moveaxis(errors, axis, 0)
            along[1:] = np.maximum(along[1:], along[:-1])
            along[:-1] = np.maximum(along[:-1], along[1:])
        errors = self._measured(spline, grid, self._strides(spacing) > 1, errors)
        return _Solution(spacing, grid, spline, errors)

    def _may_hide_dent(self, points: np.ndarray, spacing: float) -> np.ndarray:
        """Which fixed points of a lattice come near a spline whose knots are closer together than they are."""
        is_near = np.zeros(points.shape[1], bool)
        for spline, travelled in zip(self.splines, self.travelled):
            if spacing > spline.knots.spacing.min():
                is_near |= near(spline.knots, points, 4 * spacing + travelled)
        return is_near

    def _measured(self, shifts: Spline, grid: Grid, is_strided: np.ndarray, estimates: np.ndarray) -> np.ndarray:
        """The estimated errors, with finite ones above the tolerance replaced by what their cells' centres show."""
        doubtful = (estimates > self.tolerance) & np.isfinite(estimates)
        if not doubtful.any():
            return estimates
        centres = Grid(grid.shape, grid.to_world(is_strided / 2), grid.steps)
        errors = np.zeros_like(estimates)
        self._correct(centres, shifts.on(centres, self.dtype), errors, doubtful)
        for axis in np.flatnonzero(is_strided):  # From each cell to its corners
            along = np.moveaxis(errors, axis, 0)
            along[1:] = np.maximum(along[1:], along[:-1])
        return np.maximum(_CELL_OVER_CENTRE * errors, np.where(doubtful, 0, estimates))

    def _corrected(self, coarse: _Solution, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
        """The prediction on a finer grid, corrected where it may be too far off, and how far off it was."""
        shifts, errors = coarse.shifts.on(grid, self.dtype), coarse.errors_on(grid)
        self._correct(grid, shifts, errors, errors > self.tolerance)
        return shifts, errors

    def _correct(self, grid: Grid, shifts: np.ndarray, errors: np.ndarray, chosen: np.ndarray) -> None:
        """At the chosen points of a grid, correct `shifts` in place and put the corrections' lengths into `errors`."""
        shifts, errors, numbers = shifts.reshape(grid.dimension, -1), errors.reshape(-1), np.flatnonzero(chosen)

        def correct(part: slice) -> None:
            columns = numbers[part]
            targets = lattice_at(grid, np.array(np.unravel_index(columns, grid.shape), float), self.dtype)
            predicted = shifts.take(columns, axis=1)
            moves = self._moves(targets, targets + predicted)
            for component, corrected in zip(shifts, predicted + moves):
                component[columns] = corrected
            errors[columns] = lengths(moves)

        parallel_map(correct, chunks(len(numbers), 4 * POINTS_PER_CALL))

    def _moves(self, targets: np.ndarray, start: np.ndarray, newton_steps: int = 3) -> np.ndarray:
        """From `start` to the points that map to the targets: by Newton steps or, if those fail, from afresh.

        A short step is wrong only to second order, and needs no other to confirm it.
        """
        if newton_steps == 0:
            return self.forward.solve(targets, self.tolerance / 10) - start
        mapped, derivatives = self.forward.linearise(start)
        moves = solve(derivatives, targets - mapped)
        far = np.flatnonzero(lengths(moves) ** 2 > self.tolerance * self.knot_spacing / 16)
        if len(far):
            trusted = np.where(lengths(moves[:, far]) < self.knot_spacing / 2, moves[:, far], 0)
            moves[:, far] = trusted + self._moves(targets[:, far], start[:, far] + trusted, newton_steps - 1)
        return moves
