"""Keeping the mapping one-to-one: a barrier during the fit, and a check of the exported spline."""

from collections.abc import Iterator

import numpy as np

from gpmm.geometry.grid import Grid
from gpmm.geometry.sampling import along_axes, smoothed
from gpmm.mapping.matrices import cofactors, determinant
from gpmm.models.posterior.solver import Constraints
from gpmm.transforms import Spline

BARRIER_VOLUME = 0.2
"""The barrier resists where a piece of tissue keeps less than this share of its volume."""
STIFFNESS = 10.0
MIN_VOLUME = 0.06
"""The exported spline is smoothed wherever it keeps less than this share."""
ATTEMPTS = 24
WIDELY_FOLDED = 0.01
"""While this share of the control net is folded, as in a draw from a wide posterior, the net alone is looked at."""


def barrier(displacements: np.ndarray, lattice: Grid) -> Constraints | None:
    """Observations that push squeezed cells of a lattice open again, for its displacements (d, n)."""
    d, parts = lattice.dimension, []
    strides = np.array([np.prod(lattice.shape[k + 1 :]) for k in range(d)], int)
    for sign, edges, volumes in _simplices(displacements.reshape(d, *lattice.shape), lattice):
        squeezed = np.nonzero(volumes < BARRIER_VOLUME)
        if len(squeezed[0]):
            corner = strides @ squeezed + (sign < 0) * strides.sum()
            squeezed_edges = np.array([[edge[squeezed] for edge in row] for row in edges])
            # Volume changes with each edge by its cofactors; with the shared corner, by minus their sum.
            slopes = cofactors(squeezed_edges) * np.float32(sign * STIFFNESS / np.linalg.det(lattice.steps))
            slopes = np.concatenate([slopes, -slopes.sum(1, keepdims=True)], axis=1)
            places = corner + sign * np.append(strides, 0)[:, None]
            parts.append((places, slopes, STIFFNESS * (BARRIER_VOLUME - volumes[squeezed])))
    if not parts:
        return None
    return Constraints(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts)))


def unfolded(spline: Spline) -> Spline:
    """The spline, smoothed locally until no place is squeezed below `MIN_VOLUME`. It is the same object if none was."""
    changed = np.ones(spline.knots.shape, bool)
    for attempt in range(ATTEMPTS):
        cells = _squeezed_cells(spline, changed)
        if not len(cells):
            return spline
        spline, changed = _smoothed(spline, cells, attempt)
    return unfolded(Spline(spline.knots, 0.8 * spline.coefficients))  # Smoothing cannot undo a fold of the whole.


def _squeezed_cells(spline: Spline, changed: np.ndarray) -> np.ndarray:
    """The indices (n, d) of those `changed` cells in which the spline keeps less than `MIN_VOLUME`."""
    d, net = spline.knots.dimension, spline.coefficients.astype(np.float32)
    # The control net exaggerates the spline, so cells where the net is roomy need no closer look.
    volumes = np.minimum(*(volumes for _, _, volumes in _simplices(net, spline.knots)))
    if np.mean(volumes < 0) > WIDELY_FOLDED:
        return np.argwhere(volumes < 3 * MIN_VOLUME)
    cells = np.argwhere((volumes < 3 * MIN_VOLUME) & changed[(slice(-1),) * d])
    within = (np.indices((3,) * d).reshape(d, -1).T + 0.5) / 3
    points = spline.knots.to_world(cells[:, None] + within).reshape(-1, d)
    slopes = spline.sample(points.T.astype(np.float32), gradient=True)[:, 1:] + np.eye(d, dtype="f4")[..., None]
    return cells[determinant(slopes).reshape(len(cells), len(within)).min(1) < MIN_VOLUME]


def _smoothed(spline: Spline, cells: np.ndarray, attempt: int) -> tuple[Spline, np.ndarray]:
    """The spline blurred round these cells, more widely with each attempt, and which cells that may have changed."""
    d, shape = spline.knots.dimension, spline.knots.shape

    def grown(before: int, after: int) -> np.ndarray:
        offsets = [np.arange(n)[:, None] - np.arange(n) for n in shape]
        return along_axes(marked, [((gap >= -before) & (gap <= after)).astype(np.float32) for gap in offsets]) > 0

    marked, radius = np.zeros(shape, np.float32), attempt // 3
    marked[*cells.T] = 1
    blurred = smoothed(spline.coefficients, 0.5 + radius / 4, d)
    coefficients = np.where(grown(radius, radius + 1), blurred, spline.coefficients)
    return Spline(spline.knots, coefficients), grown(radius + 2, radius + 2)


def _simplices(displacements: np.ndarray, lattice: Grid) -> Iterator[tuple[int, list[list[np.ndarray]], np.ndarray]]:
    """At the first (+1) and last (-1) corner of every cell: the moved edges `[i][axis]`, and the share of volume."""
    d, steps = lattice.dimension, lattice.steps.astype(np.float32)
    moved = [[np.diff(u, axis=k) + steps[i, k] for k in range(d)] for i, u in enumerate(displacements)]
    for sign, side in ((1, slice(None, -1)), (-1, slice(1, None))):
        edges = [[row[k][tuple(slice(None) if j == k else side for j in range(d))] for k in range(d)] for row in moved]
        table = np.empty((d, d), object)
        for i, k in np.ndindex(d, d):
            table[i, k] = edges[i][k]
        yield sign, edges, determinant(table) / np.float32(np.linalg.det(lattice.steps))
