"""The inverse of `x + u(x)` as a short chain of splines.

Where a deformation compresses, its inverse has far finer detail than it has itself, and one spline would need tens of
millions of knots. But once a smooth, rough inverse has been applied, the round trip is nearly the identity and has
only the deformation's own detail. So each further spline undoes the round trip so far: two on the deformation's own
knots, and later ones as patches of ever finer knots, only where the round trip is still too long.

Sparse sets of lattice points, here called nodes, are whole-numbered indices (d, n).
"""

from collections.abc import Callable, Sequence

import numpy as np

from gpmm.geometry.grid import Grid
from gpmm.mapping.chain import Chain
from gpmm.mapping.lattices import lattice, lattice_at, precision_for
from gpmm.mapping.matrices import determinant, lengths
from gpmm.mapping.spline import Spline

_SEARCH_ABOVE = 0.25
"""A cell is searched if the round trip at its centre is above this share of the tolerance."""
_CORRECT_ABOVE = 0.5
"""A searched point is corrected above this share. Between such points, round trips can be half as long again."""
_MAX_HALVINGS = 5
_ROUNDING = 1 / 64
"""Coefficients are multiples of a power of two under this share of the tolerance, so that they compress well."""
_PATCH_BORDER = 15
"""The knots that a patch needs along an axis beyond the span of its nodes."""
_PATCH_COST = 100_000
"""Every patch slows a transform, so one is split only to save this many knots."""

Needed = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Given points (d, n) before and after the splines, which of them must be inverted to the tolerance."""


class Inversion:
    """`corrections`, applied in order, undo the spline; `residual` is the longest round trip that was found.

    The spline may be followed by others that have been inverted already. The patches then correct the round trip
    through them all, so that their errors do not add up.
    """

    def __init__(
        self,
        spline: Spline,
        knots: Grid,
        later: Sequence[Spline],
        later_corrections: Sequence[Spline],
        linear: np.ndarray,
        needed: Needed,
        tolerance: float,
        max_knots: int,
    ) -> None:
        """`knots` resolve the spline's detail. Moving distances are measured through `linear`, which comes last."""
        self.forward = Chain([spline])
        self.linear = linear
        self.needed = needed
        self.tolerance = tolerance
        self.dtype = precision_for(knots.pad(2), tolerance)
        self.corrections: list[Spline] = []
        self.residual = 0.0

        # Samples used as coefficients give a spline that does not overshoot, as one through them would where steep.
        coarse = knots.pad(3).crop(*[slice(None, None, 2)] * knots.dimension)
        self._add(coarse, self._undoing_on(coarse, coarse.spacing.min() / 30))
        grid = self._needed_part(knots.pad(6), Chain([spline, *later]))
        if grid.count:
            self._add(grid, self._undoing_on(grid, tolerance))
            self._add(grid.pad(1), Spline.through(self._undoing_on(grid, tolerance / 10), grid).coefficients)

        self.forward = Chain([spline, *later])
        self.corrections = [*later_corrections, *self.corrections]
        if grid.count:
            self.residual = self._add_patches(grid, max_knots)

    @property
    def _round_trip(self) -> Chain:
        return Chain([*self.forward.steps, *self.corrections])

    def _add(self, knots: Grid, coefficients: np.ndarray) -> None:
        step = 2.0 ** int(np.floor(np.log2(_ROUNDING * self.tolerance)))
        rounded = np.rint(coefficients / step) * step + 0.0  # Adding 0 turns -0 into 0.
        self.corrections.append(Spline(knots, rounded).trimmed())

    def _add_patches(self, grid: Grid, max_knots: int) -> float:
        """Add patches until no round trip is too long, or no patch can help, and return the longest."""
        d = grid.dimension
        probe_offsets = grid.steps / 5 @ (np.indices((3,) * d).reshape(d, -1) - 1)
        centres = Grid(tuple(n - 1 for n in grid.shape), grid.to_world([0.5] * d), grid.steps)
        cells = np.indices(centres.shape).reshape(d, -1)
        points = lattice(centres, self.dtype)
        errors = self._errors(points, self.forward.on(centres, self.dtype))
        worst_points = [_largest(points, errors, 100)]
        for halving in range(_MAX_HALVINGS + 1):
            grid = Grid(grid.shape, grid.origin, grid.steps / 2)
            nodes = _dilated(2 * cells[:, errors > _SEARCH_ABOVE * self.tolerance] + 1, 1)
            points = lattice_at(grid, nodes, self.dtype)
            errors = self._errors(points)
            too_long = errors > _CORRECT_ABOVE * self.tolerance
            patches = _patches(nodes[:, too_long])
            knot_count = sum(map(_patch_size, patches)) + sum(spline.knots.count for spline in self.corrections)
            if not patches or halving == _MAX_HALVINGS or knot_count > max_knots or self._folds(points[:, too_long]):
                worst_points.append(_largest(points, errors, 500))
                break
            worst_points.append(_largest(points, np.where(too_long, 0, errors), 500))
            for patch in patches:
                self._add_patch(grid, _dilated(patch, 2))
            cells = _dilated(np.hstack([nodes[:, too_long], nodes[:, too_long] - 1]), 1)
            errors = self._errors(lattice_at(grid, cells + 0.5, self.dtype))
        probes = np.hstack(worst_points)[:, :, None] + probe_offsets[:, None].astype(self.dtype)
        return float(self._errors(probes.reshape(d, -1)).max(initial=0))

    def _add_patch(self, grid: Grid, nodes: np.ndarray) -> None:
        """Add a spline that undoes the round trip at these nodes of the grid, and is zero at the others."""
        low, high = nodes.min(1) - 2, nodes.max(1) + 2
        box = Grid(tuple((high + 1 - low).tolist()), grid.to_world(low), grid.steps)
        points = lattice_at(grid, nodes, self.dtype)
        samples = np.zeros((box.dimension, *box.shape), self.dtype)
        shifts = self._undoing(points, self._round_trip.apply(points), grid, self.tolerance / 10)
        samples[:, *(nodes - low[:, None])] = shifts
        # The outermost coefficients are extrapolated, and would raise a ridge round the patch.
        self._add(box.pad(-1), Spline.through(samples, box).coefficients[:, *[slice(2, -2)] * box.dimension])

    def _needed_part(self, grid: Grid, forward: Chain) -> Grid:
        """The box of the grid round its needed points, which may be empty."""
        needed = self.needed(lattice(grid, self.dtype), forward.on(grid, self.dtype)).reshape(grid.shape)
        if not needed.any():
            return grid.crop(slice(0))
        return grid.crop(*(slice(max(index.min() - 2, 0), index.max() + 3) for index in np.nonzero(needed)))

    def _undoing_on(self, grid: Grid, precision: float) -> np.ndarray:
        points, mapped = lattice(grid, self.dtype), self._round_trip.on(grid, self.dtype)
        return self._undoing(points, mapped, grid, precision).reshape(-1, *grid.shape)

    def _undoing(self, points: np.ndarray, mapped: np.ndarray, grid: Grid, precision: float) -> np.ndarray:
        """The displacements that undo the round trip so far, at points of a grid that it takes to `mapped`.

        Stepping straight back is wrong by about the step's square over the grid's spacing.
        """
        preimages = 2 * points - mapped
        far = np.flatnonzero(lengths(mapped - points) ** 2 > precision * grid.spacing.min())
        preimages[:, far] = self._round_trip.refine(points[:, far], preimages[:, far], precision)
        return preimages - points

    def _errors(self, points: np.ndarray, mapped: np.ndarray | None = None) -> np.ndarray:
        """At each point the longer of its round trips from the fixed and from the moving side; 0 if not needed."""
        if mapped is None:
            mapped = self.forward.apply(points)
        returned = Chain(self.corrections).apply(mapped)
        errors = np.where(self.needed(points, mapped), lengths(returned - points), 0)
        large = np.flatnonzero(errors * np.linalg.norm(self.linear, 2) > _SEARCH_ABOVE * self.tolerance / 2)
        moving_errors = self.linear @ (self.forward.apply(returned[:, large]) - mapped[:, large])
        errors[large] = np.maximum(errors[large], lengths(moving_errors))
        return errors

    def _folds(self, points: np.ndarray) -> bool:
        return bool((determinant(self.forward.linearise(points)[1]) <= 0).any())


def _largest(points: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """The `count` points with the largest values."""
    return points[:, np.argpartition(values, -count)[-count:]] if len(values) > count else points


def _dilated(nodes: np.ndarray, reach: int) -> np.ndarray:
    """Every node within `reach` of one of these along each axis, once."""
    if not nodes.size:
        return nodes
    low = nodes.min(1, keepdims=True) - reach
    shape = tuple(nodes.max(1) + reach + 1 - low[:, 0])
    keys = np.asarray(np.ravel_multi_index(tuple(nodes - low), shape))
    for axis in range(len(shape)):
        steps = np.arange(-reach, reach + 1)[:, None] * np.prod(shape[axis + 1 :], dtype=np.int64)
        keys = np.sort(keys + steps, axis=None)
        keys = keys[np.diff(keys, prepend=-1) != 0]
    return np.array(np.unravel_index(keys, shape)) + low


def _patch_size(nodes: np.ndarray) -> float:
    """The number of knots in a patch that holds the nodes."""
    return float(np.prod(np.ptp(nodes, axis=1) + _PATCH_BORDER, dtype=float))


def _patches(nodes: np.ndarray) -> list[np.ndarray]:
    """The nodes in groups, whose patches have few knots in all.

    They are cut in two where that saves the most knots. If no single cut pays, as among scattered nodes, they are
    cut in the middle, in case several do.
    """
    if not nodes.size:
        return []
    whole = _patch_size(nodes)
    if whole < _PATCH_COST:
        return [nodes]

    def running_sizes(ordered: np.ndarray) -> np.ndarray:
        spans = np.maximum.accumulate(ordered, axis=1) - np.minimum.accumulate(ordered, axis=1)
        return np.prod(spans + _PATCH_BORDER, axis=0, dtype=float)[:-1]

    orders = [nodes[:, np.argsort(along, kind="stable")] for along in nodes]
    totals = np.array([running_sizes(ordered) + running_sizes(ordered[:, ::-1])[::-1] for ordered in orders])
    axis, last = np.unravel_index(totals.argmin(), totals.shape)
    if totals[axis, last] > whole - _PATCH_COST:
        axis = np.ptp(nodes, axis=1).argmax()
        along = orders[axis][axis]
        last = np.searchsorted(along, (along[0] + along[-1]) / 2) - 1
    groups = _patches(orders[axis][:, : last + 1]) + _patches(orders[axis][:, last + 1 :])
    cost = sum(map(_patch_size, groups)) + _PATCH_COST * (len(groups) - 1)
    return groups if cost < whole else [nodes]
