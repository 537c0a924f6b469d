"""Measuring a surface: normals, areas, its boundary, and the closest points on it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpmm.geometry.surface import Surface
from gpmm.parallel import chunks, parallel_map

CANDIDATES = (3, 16)
"""How many nearby cells are tried for a closest point: first for all points, then for those still in doubt."""


@dataclass(frozen=True, eq=False)
class Closest:
    """For each of n points, the closest point of a mesh."""

    points: np.ndarray
    distances: np.ndarray
    cells: np.ndarray
    """Rows of `Mesh.cells`."""
    weights: np.ndarray
    """(n, 3): the barycentric coordinates in those cells."""


@dataclass(frozen=True, eq=False)
class Mesh:
    """A surface, an outline or a point cloud, with what is derived from it computed once."""

    points: np.ndarray
    cells: np.ndarray
    """(m, 3). A line segment repeats its last corner, and a lone point is all three."""
    order: int
    """2 for triangles, 1 for line segments and 0 for points."""

    @classmethod
    def of(cls, surface: Surface) -> Mesh:
        """The triangles of a surface or, failing those, its lines or its points. In 2D, a polygon is its outline."""
        points = np.asarray(surface.points, float)
        if len(surface.triangles):
            mesh = cls(points, np.asarray(surface.triangles), 2)
            return mesh if points.shape[1] == 3 else cls(points, mesh._free_edges[:, [0, 1, 1]], 1)
        if "Lines" in surface.cells:
            offsets, vertices = surface.cells["Lines"]
            starts = np.delete(np.arange(len(vertices)), offsets[1:] - 1)
            return cls(points, vertices[starts[:, None] + np.array([0, 1, 1])], 1)
        return cls(points, np.repeat(np.arange(len(points))[:, None], 3, 1), 0)

    def moved(self, points: np.ndarray) -> Mesh:
        return Mesh(points, self.cells, self.order)

    @cached_property
    def size(self) -> float:
        """A typical length: the geometric mean of the two longest sides of a box with this mesh's spread."""
        variances = np.linalg.eigvalsh(np.cov(self.points.T, aweights=self.vertex_areas, bias=True))
        return float(np.sqrt(20) * (variances[-1] * max(variances[-2], variances[-1] / 100)) ** 0.25)

    @cached_property
    def areas(self) -> np.ndarray:
        """Of the cells: for line segments their lengths, and for points 1."""
        return lengths(self._spans) if self.order else np.ones(len(self.cells))

    @cached_property
    def directions(self) -> np.ndarray:
        """For each cell a unit vector: a triangle's normal, a segment's tangent, and zero for a point."""
        return unit(self._spans)

    @cached_property
    def vertex_areas(self) -> np.ndarray:
        return np.bincount(self.cells.ravel(), np.repeat(self.areas / 3, 3), len(self.points))

    @cached_property
    def vertex_directions(self) -> np.ndarray:
        """The same for each vertex, averaged by area."""
        corners = self.cells.ravel()
        sums = [np.bincount(corners, np.repeat(part, 3), len(self.points)) for part in self._spans.T]
        return unit(np.column_stack(sums))

    @cached_property
    def centres(self) -> np.ndarray:
        return np.mean(self._corners[: self.order + 1], 0)

    @cached_property
    def boundary(self) -> np.ndarray:
        """Which vertices lie on the rim of a hole, or end a line. Vertices at one place count as one."""
        if self.order == 1:
            return np.bincount(self._welded[self.cells[:, :2]].ravel(), minlength=len(self.points))[self._welded] == 1
        return np.isin(self._welded, self._free_edges) if self.order else np.zeros(len(self.points), bool)

    @cached_property
    def oriented(self) -> bool:
        """Whether nearly all triangles are wound alike, so that normals tell the inside from the outside."""
        if self.order != 2:
            return False
        keys = np.sort(self._edges @ [len(self.points), 1])
        return bool(np.mean(keys[1:] == keys[:-1]) < 0.02)

    def on_boundary(self, closest: Closest) -> np.ndarray:
        return np.einsum("pk,pk->p", closest.weights, self.boundary[self.cells[closest.cells]]) > 1 - 1e-6

    def flipped(self, other: Mesh) -> np.ndarray:
        """Which cells face the other way in a deformed copy that has the same pose."""
        return dot(self.directions, other.directions) < 0

    def closest(self, points: np.ndarray) -> Closest:
        """The closest points on the cells themselves, not just among the vertices."""
        tree, owners = self._sites

        def search(points: np.ndarray, count: int) -> list[np.ndarray]:
            cells = owners[tree.query(points, min(count, tree.n))[1].reshape(len(points), -1)]
            a, b, c = (corner.take(cells.ravel(), 0) for corner in self._corners)
            wanted = np.repeat(points, cells.shape[1], 0)
            weights = _barycentric(wanted - a, b - a, c - a)
            feet = weights[:, :1] * a + weights[:, 1:2] * b + weights[:, 2:] * c
            distances = lengths(feet - wanted)
            best = distances.reshape(cells.shape).argmin(1) + cells.shape[1] * np.arange(len(points))
            return [feet[best], distances[best], cells.ravel()[best], weights[best]]

        def part(rows: slice) -> list[np.ndarray]:
            found = search(points[rows], CANDIDATES[0])
            # A foot on a cell's edge may be beaten by a cell that was not tried.
            doubtful = np.flatnonzero((np.count_nonzero(found[3], 1) <= self.order) & (found[1] > 0))
            if len(doubtful):
                for whole, better in zip(found, search(points[rows][doubtful], CANDIDATES[1])):
                    whole[doubtful] = better
            return found

        return Closest(*map(np.concatenate, zip(*parallel_map(part, chunks(len(points), 2500)))))

    @cached_property
    def _corners(self) -> list[np.ndarray]:
        return [self.points.take(corner, 0) for corner in self.cells.T]

    @cached_property
    def _spans(self) -> np.ndarray:
        a, b, c = self._corners
        return np.cross(b - a, c - a) / 2 if self.order == 2 else b - a

    @cached_property
    def _welded(self) -> np.ndarray:
        """For each vertex, one that stands for all at its place."""
        order = np.lexsort(self.points.T)
        first = np.append(True, np.diff(self.points[order], axis=0).any(1))
        welded = np.empty(len(order), np.int64)
        welded[order] = order[first][np.cumsum(first) - 1]
        return welded

    @cached_property
    def _edges(self) -> np.ndarray:
        return self._welded[self.cells][:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)

    @cached_property
    def _free_edges(self) -> np.ndarray:
        start, end = self._edges[self._edges[:, 0] != self._edges[:, 1]].T
        keys, counts = np.unique(np.minimum(start, end) * len(self.points) + np.maximum(start, end), return_counts=True)
        return np.column_stack(np.divmod(keys[counts == 1], len(self.points)))

    @cached_property
    def _sites(self) -> tuple[Any, np.ndarray]:
        """A tree of points on the cells, and the cell of each. Long cells are halved until they are like the rest."""
        from scipy.spatial import KDTree

        owners = np.flatnonzero(self.areas)
        corners, longest, sites, cells = self.points[self.cells[owners]], None, [], []
        while len(owners):
            sides = lengths(corners - np.roll(corners, -1, 1))
            if longest is None:
                own = sides.max(1)
                longest = max(min(2 * np.median(own), self.size / 30), np.sqrt(np.sum(own**2) / (4 * len(own) + 5e4)))
            long = sides.max(1) > longest
            sites.append(corners[~long].mean(1))
            cells.append(owners[~long])
            turn = (sides[long].argmax(1)[:, None] + np.arange(3)) % 3
            a, b, c = np.take_along_axis(corners[long], turn[..., None], 1).swapaxes(0, 1)
            middle = (a + b) / 2
            halves = [(a, middle, c), (middle, b, c)] if self.order == 2 else [(a, middle, middle), (middle, b, b)]
            corners, owners = np.vstack([np.stack(half, 1) for half in halves]), np.tile(owners[long], 2)
        return KDTree(np.vstack(sites), balanced_tree=False, compact_nodes=False), np.concatenate(cells)


def surface_distances(first: Surface, second: Surface) -> tuple[np.ndarray, np.ndarray]:
    """From each vertex of the first surface to the second, and from each of the second to the first."""
    one, two = Mesh.of(first), Mesh.of(second)
    return two.closest(one.points).distances, one.closest(two.points).distances


def dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i->...", first, second)


def lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(dot(vectors, vectors))


def unit(vectors: np.ndarray) -> np.ndarray:
    """Zero stays zero."""
    return vectors / np.maximum(lengths(vectors), 1e-300)[..., None]


def _barycentric(point: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The weights (n, 3) of the closest point in triangles with corners 0, `first` and `second`, which may be flat."""
    ff, fs, ss, pf, ps = (
        dot(first, first),
        dot(first, second),
        dot(second, second),
        dot(point, first),
        dot(point, second),
    )
    third, along = ff - 2 * fs + ss, ps - pf - fs + ff
    s, t, w = (np.clip(p / np.maximum(e, 1e-300), 0, 1) for p, e in ((pf, ff), (ps, ss), (along, third)))
    # Squared distances to the three edges, less that to corner 0.
    edge = np.argmin([s * (s * ff - 2 * pf), t * (t * ss - 2 * ps), ff - 2 * pf + w * (w * third - 2 * along)], 0)
    determinant, u, v = ff * ss - fs * fs, ss * pf - fs * ps, ff * ps - fs * pf
    inside = (u >= 0) & (v >= 0) & (u + v <= determinant) & (determinant > 1e-12 * ff * ss)
    determinant = np.where(inside, determinant, 1)
    u = np.where(inside, u / determinant, np.choose(edge, [s, 0, 1 - w]))
    v = np.where(inside, v / determinant, np.choose(edge, [0, t, w]))
    return np.column_stack([np.where(~inside & (edge == 2), 0, 1 - u - v), u, v])
