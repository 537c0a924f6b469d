"""Measuring a surface: normals, areas, its boundary, and the closest points on it."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from gpmm.geometry.rotations import principal_axes
from gpmm.geometry.surface import Surface
from gpmm.parallel import chunks, parallel_map

if TYPE_CHECKING:
    from scipy.spatial import KDTree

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
            return cls(points, surface.line_segments[:, [0, 1, 1]], 1)
        return cls(points, np.repeat(np.arange(len(points))[:, None], 3, 1), 0)

    def moved(self, points: np.ndarray) -> Mesh:
        """The same cells with their vertices at new places."""
        return Mesh(points, self.cells, self.order)

    @cached_property
    def size(self) -> float:
        """A typical length: the geometric mean of the two longest sides of a box with this mesh's spread."""
        longest, second = principal_axes(self.points, self.vertex_areas)[0][:2]
        return float(np.sqrt(20) * (longest * max(second, longest / 100)) ** 0.25)

    @cached_property
    def areas(self) -> np.ndarray:
        """The area of each cell: for a line segment its length, and for a point 1."""
        return lengths(self._spans) if self.order else np.ones(len(self.cells))

    @cached_property
    def directions(self) -> np.ndarray:
        """For each cell a unit vector: a triangle's normal, a segment's tangent, and zero for a point."""
        return unit(self._spans)

    @cached_property
    def vertex_areas(self) -> np.ndarray:
        """For each vertex, a third of the area of the cells that it is a corner of."""
        return np.bincount(self.cells.ravel(), np.repeat(self.areas / 3, 3), len(self.points))

    @cached_property
    def vertex_directions(self) -> np.ndarray:
        """For each vertex, the mean of its cells' `directions`, weighted by area."""
        corners = self.cells.ravel()
        sums = [np.bincount(corners, np.repeat(part, 3), len(self.points)) for part in self._spans.T]
        return unit(np.column_stack(sums))

    @cached_property
    def centres(self) -> np.ndarray:
        """The centroid of each cell."""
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
        """Which closest points lie on the `boundary`."""
        return np.einsum("pk,pk->p", closest.weights, self.boundary[self.cells[closest.cells]]) > 1 - 1e-6

    def flipped(self, other: Mesh) -> np.ndarray:
        """Which cells face the other way in a deformed copy that has the same pose."""
        return dot(self.directions, other.directions) < 0

    def closest(self, points: np.ndarray) -> Closest:
        """The closest points on the cells themselves, not just among the vertices."""
        tree, cell_of_site = self._sites

        def among_nearest(queries: np.ndarray, count: int) -> Closest:
            sites = tree.query(queries, min(count, tree.n))[1].reshape(len(queries), -1)
            return self._closest_among(queries, cell_of_site[sites])

        def search(rows: slice) -> Closest:
            closest = among_nearest(points[rows], CANDIDATES[0])
            # A foot on a cell's edge may be beaten by a cell that was not tried.
            on_edge = np.count_nonzero(closest.weights, 1) <= self.order
            doubtful = np.flatnonzero(on_edge & (closest.distances > 0))
            if len(doubtful):
                better = among_nearest(points[rows][doubtful], CANDIDATES[1])
                for name, array in vars(closest).items():
                    array[doubtful] = getattr(better, name)
            return closest

        parts = parallel_map(search, chunks(len(points), 2500))
        return Closest(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(Closest)))

    def _closest_among(self, points: np.ndarray, cells: np.ndarray) -> Closest:
        """The closest point of each of n points on its own candidates among the cells, (n, count)."""
        a, b, c = (corner.take(cells.ravel(), 0) for corner in self._corners)
        queries = np.repeat(points, cells.shape[1], 0)
        weights = _barycentric(queries - a, b - a, c - a)
        feet = weights[:, :1] * a + weights[:, 1:2] * b + weights[:, 2:] * c
        distances = lengths(feet - queries)
        nearest = distances.reshape(cells.shape).argmin(1) + cells.shape[1] * np.arange(len(points))
        return Closest(feet[nearest], distances[nearest], cells.ravel()[nearest], weights[nearest])

    @cached_property
    def _corners(self) -> list[np.ndarray]:
        """The first, second and third corner of every cell."""
        return [self.points.take(corner, 0) for corner in self.cells.T]

    @cached_property
    def _spans(self) -> np.ndarray:
        """The `directions` times the `areas`."""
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
        """The three directed edges of every cell, between welded vertices."""
        return self._welded[self.cells][:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)

    @cached_property
    def _free_edges(self) -> np.ndarray:
        """The edges that belong to one cell only."""
        start, end = self._edges[self._edges[:, 0] != self._edges[:, 1]].T
        keys, counts = np.unique(np.minimum(start, end) * len(self.points) + np.maximum(start, end), return_counts=True)
        return np.column_stack(np.divmod(keys[counts == 1], len(self.points)))

    @cached_property
    def _sites(self) -> tuple[KDTree, np.ndarray]:
        """A tree of points on the cells, and the cell of each. Long cells are halved until they are like the rest."""
        from scipy.spatial import KDTree

        owners = np.flatnonzero(self.areas)
        corners = self.points[self.cells[owners]]
        longest_sides = lengths(corners - np.roll(corners, -1, 1)).max(1)
        usual = min(2 * np.median(longest_sides), self.size / 30)
        affordable = np.sqrt(np.sum(longest_sides**2) / (4 * len(owners) + 5e4))  # Bounds the number of sites.
        limit = max(usual, affordable)
        sites, cells = [], []
        while len(owners):
            sides = lengths(corners - np.roll(corners, -1, 1))
            long = sides.max(1) > limit
            sites.append(corners[~long].mean(1))
            cells.append(owners[~long])
            longest_first = (sides[long].argmax(1)[:, None] + np.arange(3)) % 3
            a, b, c = np.take_along_axis(corners[long], longest_first[..., None], 1).swapaxes(0, 1)
            middle = (a + b) / 2
            halves = [(a, middle, c), (middle, b, c)] if self.order == 2 else [(a, middle, middle), (middle, b, b)]
            corners = np.vstack([np.stack(half, 1) for half in halves])
            owners = np.tile(owners[long], 2)
        return KDTree(np.vstack(sites), balanced_tree=False, compact_nodes=False), np.concatenate(cells)


def surface_distances(first: Surface, second: Surface) -> tuple[np.ndarray, np.ndarray]:
    """From each vertex of the first surface to the second, and from each of the second to the first."""
    one, two = Mesh.of(first), Mesh.of(second)
    return two.closest(one.points).distances, one.closest(two.points).distances


def dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The dot products of vectors (..., d)."""
    return np.einsum("...i,...i->...", first, second)


def lengths(vectors: np.ndarray) -> np.ndarray:
    """The lengths of vectors (..., d)."""
    return np.sqrt(dot(vectors, vectors))


def unit(vectors: np.ndarray) -> np.ndarray:
    """Vectors (..., d) scaled to length 1. Zero stays zero."""
    return vectors / np.maximum(lengths(vectors), 1e-300)[..., None]


def _barycentric(point: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The weights (n, 3) of the closest point in triangles with corners 0, `first` and `second`, which may be flat.

    It is the foot on the triangle's plane, `u first + v second` by the normal equations, if that lies inside, and
    otherwise the nearest of the three closest points on the edges (Ericson, Real-Time Collision Detection, 5.1.5).
    """
    ff, fs, ss = dot(first, first), dot(first, second), dot(second, second)
    pf, ps = dot(point, first), dot(point, second)
    third = ff - 2 * fs + ss  # |second - first|^2
    along = ps - pf - fs + ff  # (point - first) . (second - first)
    # How far along each edge its closest point lies, from 0 to 1.
    s = np.clip(pf / np.maximum(ff, 1e-300), 0, 1)
    t = np.clip(ps / np.maximum(ss, 1e-300), 0, 1)
    w = np.clip(along / np.maximum(third, 1e-300), 0, 1)
    # Squared distances to the three edges, less that to corner 0.
    edge = np.argmin([s * (s * ff - 2 * pf), t * (t * ss - 2 * ps), ff - 2 * pf + w * (w * third - 2 * along)], 0)
    determinant = ff * ss - fs * fs
    u, v = ss * pf - fs * ps, ff * ps - fs * pf
    inside = (u >= 0) & (v >= 0) & (u + v <= determinant) & (determinant > 1e-12 * ff * ss)
    determinant = np.where(inside, determinant, 1)
    u = np.where(inside, u / determinant, np.choose(edge, [s, 0, 1 - w]))
    v = np.where(inside, v / determinant, np.choose(edge, [0, t, w]))
    return np.column_stack([np.where(~inside & (edge == 2), 0, 1 - u - v), u, v])
