"""The inverse of `x + u(x)` as a short chain of splines.

Where a deformation compresses, its inverse has far finer detail than it has itself, and one spline would need tens of
millions of knots. But once a smooth, rough inverse has been applied, the round trip is nearly the identity and has
only the deformation's own detail. So each further spline undoes the round trip so far: the second on the deformation's
own knots, and later ones as patches of ever finer knots, only where the round trip is still too long.
"""

from collections.abc import Callable

import numpy as np

from gpmm.geometry.grid import Grid
from gpmm.transforms.chain import Chain, lattice, precision_for
from gpmm.transforms.matrices import determinant, lengths
from gpmm.transforms.nodes import groups, grown, patch_size
from gpmm.transforms.spline import Spline

_SUSPECT = 0.25
"""A cell is searched if the round trip at its centre is above this share of the tolerance."""
_BAD = 0.5
"""A searched point is corrected above this share. Between such points, round trips can be half as long again."""
_HALVINGS = 5

Needed = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Given points (d, n) before and after the spline, which of them must be inverted to the tolerance."""


class Inversion:
    """`corrections`, applied in order, undo the spline; `residual` is the longest round trip that was found."""

    def __init__(
        self, spline: Spline, knots: Grid, linear: np.ndarray, needed: Needed, tolerance: float, most_knots: int
    ) -> None:
        """`knots` resolve the spline's detail. Moving distances are measured through `linear`, which follows it."""
        self.forward, self.linear, self.needed, self.tolerance = Chain([spline]), linear, needed, tolerance
        knots, d = knots.pad(2), knots.dimension
        self.dtype = precision_for(knots, tolerance)
        self.corrections: list[Spline] = []
        self.residual = 0.0
        coarse, grid = knots.pad(1).crop(*[slice(None, None, 2)] * d), self._needed_box(knots.pad(4))
        # Samples used as coefficients give a spline that does not overshoot.
        self.corrections.append(Spline(coarse, self._undo_on(coarse, coarse.spacing.min() / 30)))
        if grid.count:
            self.corrections.append(Spline.through(self._undo_on(grid, tolerance / 10), grid))
            self.residual = self._refine(grid, most_knots)

    def _refine(self, grid: Grid, most_knots: int) -> float:
        """Add patches until no round trip is too long, or no patch can help, and return the longest."""
        d, reach = grid.dimension, grid.steps / 5
        centres = Grid(tuple(n - 1 for n in grid.shape), grid.to_world([0.5] * d), grid.steps)
        cells, points = np.indices(centres.shape).reshape(d, -1), lattice(centres, self.dtype)
        misses = self._misses(points, self.forward.on(centres, self.dtype))
        worst = [_largest(points, misses, 100)]
        for halving in range(_HALVINGS + 1):
            grid = Grid(grid.shape, grid.origin, grid.steps / 2)
            nodes = grown(2 * cells[:, misses > _SUSPECT * self.tolerance] + 1, 1)
            points = self._points(grid, nodes)
            misses = self._misses(points)
            bad = misses > _BAD * self.tolerance
            patches = groups(nodes[:, bad])
            size = sum(map(patch_size, patches)) + sum(spline.knots.count for spline in self.corrections)
            if not patches or halving == _HALVINGS or size > most_knots or self._folds(points[:, bad]):
                worst.append(_largest(points, misses, 500))
                break
            worst.append(_largest(points, misses * ~bad, 500))
            for patch in patches:
                self._patch(grid, grown(patch, 2))
            cells = grown(np.hstack([nodes[:, bad], nodes[:, bad] - 1]), 1)
            misses = self._misses(self._points(grid, cells + 0.5))
        around = reach @ (np.indices((3,) * d).reshape(d, -1) - 1)
        probes = np.hstack(worst)[:, :, None] + around[:, None].astype(self.dtype)
        return float(self._misses(probes.reshape(d, -1)).max(initial=0))

    def _needed_box(self, grid: Grid) -> Grid:
        needed = self.needed(lattice(grid, self.dtype), self.forward.on(grid, self.dtype))
        index = np.unravel_index(np.flatnonzero(needed), grid.shape)
        return grid.crop(*(slice(max(k.min() - 2, 0), k.max() + 3) if len(k) else slice(0) for k in index))

    def _undo_on(self, grid: Grid, precision: float) -> np.ndarray:
        points, mapped = lattice(grid, self.dtype), self._trip.on(grid, self.dtype)
        return self._undo(points, mapped, grid, precision).reshape(-1, *grid.shape)

    def _undo(self, points: np.ndarray, mapped: np.ndarray, grid: Grid, precision: float) -> np.ndarray:
        """The displacements that undo the round trip so far. Stepping straight back is wrong to second order."""
        undone = 2 * points - mapped
        far = np.flatnonzero(lengths(mapped - points) ** 2 > precision * grid.spacing.min())
        undone[:, far] = self._trip.refine(points[:, far], undone[:, far], precision)
        return undone - points

    def _patch(self, grid: Grid, nodes: np.ndarray) -> None:
        low, points = nodes.min(1) - 2, self._points(grid, nodes)
        box = Grid(tuple((nodes.max(1) + 3 - low).tolist()), grid.to_world(low), grid.steps)
        samples = np.zeros((box.dimension, *box.shape), self.dtype)
        samples[:, *(nodes - low[:, None])] = self._undo(points, self._trip.apply(points), grid, self.tolerance / 10)
        # The outermost coefficients are extrapolated, and would raise a ridge round the patch.
        inner = Spline.through(samples, box).coefficients[:, *[slice(2, -2)] * box.dimension]
        self.corrections.append(Spline(box.pad(-1), inner))

    def _misses(self, points: np.ndarray, mapped: np.ndarray | None = None) -> np.ndarray:
        """At each point the longer of its round trips from the fixed and from the moving side; 0 if not needed."""
        mapped = self.forward.apply(points) if mapped is None else mapped
        back = Chain(self.corrections).apply(mapped)
        misses = lengths(back - points) * self.needed(points, mapped)
        large = np.flatnonzero(misses * np.linalg.norm(self.linear, 2) > _SUSPECT * self.tolerance / 2)
        again = self.linear @ (self.forward.apply(back[:, large]) - mapped[:, large])
        misses[large] = np.maximum(misses[large], lengths(again))
        return misses

    @property
    def _trip(self) -> Chain:
        return Chain([*self.forward.steps, *self.corrections])

    def _points(self, grid: Grid, index: np.ndarray) -> np.ndarray:
        return (grid.steps @ index + grid.origin[:, None]).astype(self.dtype)

    def _folds(self, points: np.ndarray) -> bool:
        return bool((determinant(self.forward.linearise(points)[1]) <= 0).any())


def _largest(points: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    return points[:, np.argpartition(values, -count)[-count:]] if len(values) > count else points
