"""Evenly spread points of a mesh, each of which stands for the area around it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from gpmm.geometry.mesh import Mesh, dot, lengths

MAX_CELLS = 60_000
"""Samples of a finer mesh are chosen among this many of its cells."""


@dataclass(frozen=True, eq=False)
class Samples:
    """Some of a mesh's points, about `spacing` millimetres apart."""

    rows: np.ndarray
    """Which of the points were chosen."""
    shares: np.ndarray
    """Of the whole area."""
    owners: np.ndarray
    """For each of the points, the sample that stands for it."""
    spacing: float

    @classmethod
    def of(cls, points: np.ndarray, areas: np.ndarray, count: int) -> Samples:
        """About `count` of the points that have an area: from each cell of a lattice, the one nearest its middle."""
        used = np.flatnonzero(areas)
        offsets = points[used] - points[used].min(0)
        spacing = 0.0
        cells = first = np.arange(len(used))
        if len(used) > 1.3 * count:
            spacing = float(offsets.max()) / count**0.5
            for attempt in range(3):
                index = (offsets / spacing).astype(np.int64)
                _, cells = np.unique(np.ravel_multi_index(index.T, index.max(0) + 1), return_inverse=True)
                ratio = (cells.max() + 1) / count
                if 0.8 < ratio < 1.25 or attempt == 2:
                    break
                spacing *= ratio**0.5
            middles = np.column_stack([np.bincount(cells, x) for x in offsets.T]) / np.bincount(cells)[:, None]
            order = np.argsort(cells + lengths(offsets - middles[cells]) / (2 * spacing), kind="stable")
            first = order[np.flatnonzero(np.diff(cells[order], prepend=-1))]
        owners = np.zeros(len(points), np.int64)
        owners[used] = cells
        return cls(used[first], np.bincount(cells, areas[used]) / areas.sum(), owners, spacing)

    @classmethod
    def of_cells(cls, mesh: Mesh, count: int) -> Samples:
        """Of the cells' centres. Their `owners` are not meant for use."""
        if len(mesh.cells) <= MAX_CELLS:
            return cls.of(mesh.centres, mesh.areas, count)
        # One cell from each of many equal shares of the area, so that no large cell is passed over.
        ends, offsets = mesh.areas.cumsum(), np.random.default_rng(0).random(MAX_CELLS)
        drawn = np.searchsorted(ends, (np.arange(MAX_CELLS) + offsets) * (ends[-1] / MAX_CELLS))
        rows, times = np.unique(drawn, return_counts=True)
        samples = cls.of(mesh.centres[rows], times, count)
        return replace(samples, rows=rows[samples.rows])


def offset_metric(directions: np.ndarray, order: int, sliding: float) -> np.ndarray:
    """Matrices (..., d, d) that weigh an offset from a mesh fully, and one along it by `sliding`."""
    outer, identity = directions[..., :, None] * directions[..., None, :], np.eye(directions.shape[-1])
    return sliding * identity + (1 - sliding) * (outer if order == 2 else identity - outer)


def squared_length(offsets: np.ndarray, metrics: np.ndarray) -> np.ndarray:
    """Of offsets (..., d), each under its metric (..., d, d)."""
    return dot(offsets, np.einsum("...ij,...j->...i", metrics, offsets))
