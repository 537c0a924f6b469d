"""Wedgelets on a triangulated domain (Donoho; Darkner, Larsen, Stegmann and Ersbøll).

A triangle is one mean, two means either side of an edge, or four smaller triangles: whichever gives the least
residual sum of squares plus a penalty on each number stored.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import sparse

from gpmm.analysis.textures import TextureFrame
from gpmm.errors import InputError

DEPTH = 5
STEPS = 4
"""An edge joins two of the points that cut the triangle's sides into this many parts."""
_CONSTANT, _WEDGES, _DIVIDED = range(3)


@dataclass(frozen=True, eq=False)
class Wedgelets:
    """A coding of textures by their means in regions."""

    regions: np.ndarray
    """For each pixel, the number of its region."""
    size: float
    """The numbers stored for each training texture: a mean for each region, and its share of one for each edge."""

    def encode(self, textures: np.ndarray) -> np.ndarray:
        """Each region's mean times the root of its area, so that codes are as far apart as their textures."""
        return (_sums(self.regions, textures.T).T / np.bincount(self.regions) ** 0.5).astype(np.float32)

    def decode(self, codes: np.ndarray) -> np.ndarray:
        return (codes / np.bincount(self.regions) ** 0.5)[:, self.regions]


@dataclass(frozen=True, eq=False)
class _Subdivision:
    """The triangles at one depth of the tree."""

    triangle_of_pixel: np.ndarray
    side_of_pixel: np.ndarray
    """On which side of its triangle's best edge each pixel lies."""
    pixel_of_triangle: np.ndarray
    """Any one of each triangle's pixels."""
    explained_by_mean: np.ndarray
    """For each triangle, the sum of squares that one mean explains."""
    explained_by_wedges: np.ndarray


class WedgeletTree:
    """Every way to cut a frame's triangles, scored on textures (count, pixels) that are to share one of them."""

    def __init__(self, frame: TextureFrame, textures: np.ndarray) -> None:
        if frame.grid.dimension != 2:
            raise InputError("Wedgelets are for 2D images. For volumes, use wavelets.")
        self.count = len(textures)
        self.subdivisions = []
        # Summed over a region, the first column counts its pixels.
        values = np.column_stack([np.ones(len(frame)), (textures - textures.mean(axis=1, keepdims=True)).T])
        # A pixel's key tells its triangle: at first, by the numbers of the three corners.
        keys = frame.weights.indices.reshape(-1, 3).astype(np.int64) @ len(frame.corners) ** np.arange(3)
        barycentric = frame.weights.data.reshape(-1, 3).astype(float)
        edges = _edges()
        for _ in range(DEPTH):
            _, pixels, triangles = np.unique(keys, return_index=True, return_inverse=True)
            sums = _sums(triangles, values)
            sides = edges @ barycentric.T > 0
            wedge_sums = (_sums(triangles, values, side) for side in sides)
            by_edge = np.array([_explained(wedge) + _explained(sums - wedge) for wedge in wedge_sums])
            best_side = sides[by_edge.argmax(axis=0)[triangles], np.arange(len(triangles))]
            self.subdivisions.append(_Subdivision(triangles, best_side, pixels, _explained(sums), by_edge.max(axis=0)))
            # The triangle at a corner holds the pixels that are over half-way to it; the middle one holds the rest.
            at_corner = barycentric > 0.5
            keys = 4 * triangles + at_corner @ [1, 2, 3]
            in_middle = ~at_corner.any(axis=1, keepdims=True)
            barycentric = np.where(in_middle, 1 - 2 * barycentric, 2 * barycentric - at_corner)

    def pruned(self, penalty: float, wedges: bool = True) -> Wedgelets:
        """The coding of least penalised residual. Without `wedges`, each triangle is constant or is divided."""
        keys = np.full(len(self.subdivisions[0].triangle_of_pixel), -1)  # A pixel's key tells its region, once known.
        edge_count = 0
        for depth, (level, choices) in enumerate(zip(self.subdivisions, self._choices(penalty, wedges))):
            is_open = keys < 0
            choice = choices[level.triangle_of_pixel]
            edge_count += np.sum((choices == _WEDGES) & is_open[level.pixel_of_triangle])
            region = 2 * level.triangle_of_pixel + (level.side_of_pixel & (choice == _WEDGES))
            keys = np.where(is_open & (choice != _DIVIDED), region * DEPTH + depth, keys)
        regions = np.unique(keys, return_inverse=True)[1].astype(np.int32)
        return Wedgelets(regions, float(regions.max() + 1 + edge_count / self.count))

    def of_size(self, size: float, wedges: bool = True) -> Wedgelets:
        """The best coding of at most this size, or else the undivided triangles. The penalty is found by bisection."""
        high = float(self.subdivisions[-1].explained_by_wedges.sum()) + 1
        low = high * 1e-12
        for _ in range(24):
            middle = (low * high) ** 0.5
            if self.pruned(middle, wedges).size <= size:
                high = middle
            else:
                low = middle
        return self.pruned(high, wedges)

    def _choices(self, penalty: float, wedges: bool) -> list[np.ndarray]:
        """At each depth, the cheapest description of each triangle, by dynamic programming from the finest up."""
        choices = []
        finer, finer_costs = None, np.empty(0)
        for level in reversed(self.subdivisions):
            costs = np.full((3, len(level.pixel_of_triangle)), np.inf)
            costs[_CONSTANT] = penalty * self.count - level.explained_by_mean
            if wedges:
                costs[_WEDGES] = penalty * (2 * self.count + 1) - level.explained_by_wedges
            if finer is not None:
                costs[_DIVIDED] = np.bincount(level.triangle_of_pixel[finer.pixel_of_triangle], finer_costs)
            choices.append(costs.argmin(axis=0))
            finer, finer_costs = level, costs.min(axis=0)
        return choices[::-1]


def _edges() -> np.ndarray:
    """Lines across a triangle, as vectors whose product with barycentric coordinates tells the side."""
    corners = np.eye(3)
    rim = [(STEPS - step) * corners[k - 1] + step * corners[k] for k in range(3) for step in range(STEPS)]
    # Two points on one side of the triangle share a coordinate of 0, and cut nothing off.
    return np.array([np.cross(start, end) for start, end in combinations(rim, 2) if (start + end).all()])


def _sums(groups: np.ndarray, values: np.ndarray, chosen: np.ndarray | None = None) -> np.ndarray:
    """For each group, the sum of its (chosen) rows."""
    rows = np.arange(len(groups)) if chosen is None else np.flatnonzero(chosen)
    return sparse.csr_array((np.ones(len(rows)), (groups[rows], rows)), (groups.max() + 1, len(groups))) @ values


def _explained(sums: np.ndarray) -> np.ndarray:
    """The sum of squares that each region's mean explains, `sum^2 / count`, from rows of its count and its sums."""
    return np.einsum("ij,ij->i", sums[:, 1:], sums[:, 1:]) / np.maximum(sums[:, 0], 1)
