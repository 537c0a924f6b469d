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


@dataclass(frozen=True, eq=False)
class Wedgelets:
    """A coding of textures by their means in regions."""

    regions: np.ndarray
    """For each pixel, the number of its region."""
    size: float
    """The numbers stored for each training texture: a mean for each region, and its share of one for each edge."""

    def encode(self, textures: np.ndarray) -> np.ndarray:
        """Scaled so that distances between codes are those between the textures they stand for."""
        return (_sums(self.regions, textures.T).T / np.bincount(self.regions) ** 0.5).astype(np.float32)

    def decode(self, codes: np.ndarray) -> np.ndarray:
        return (codes / np.bincount(self.regions) ** 0.5)[:, self.regions]


class WedgeletTree:
    """Every way to cut a frame's triangles, scored on textures (count, pixels) that are to share one of them."""

    def __init__(self, frame: TextureFrame, textures: np.ndarray) -> None:
        if frame.grid.dimension != 2:
            raise InputError("Wedgelets are for 2D images. For volumes, use wavelets.")
        self.count, self.depths = len(textures), []
        values = np.column_stack([np.ones(len(frame)), (textures - textures.mean(1, keepdims=True)).T])
        keys = frame.weights.indices.reshape(-1, 3).astype(np.int64) @ len(frame.corners) ** np.arange(3)
        shares = frame.weights.data.reshape(-1, 3).astype(float)
        for _ in range(DEPTH):
            _, members, cells = np.unique(keys, return_index=True, return_inverse=True)
            whole = _sums(cells, values)
            sides = _EDGES @ shares.T > 0
            parts = (_sums(cells, values, side) for side in sides)
            split = np.array([_explained(part) + _explained(whole - part) for part in parts])
            side = sides[split.argmax(0)[cells], np.arange(len(cells))]
            self.depths.append(_Depth(cells, members, side, _explained(whole), split.max(0)))
            # The triangle at a corner holds the pixels that are over half-way to it; the middle one holds the rest.
            corner = shares > 0.5
            keys = 4 * cells + corner @ [1, 2, 3]
            shares = np.where(corner.any(1, keepdims=True), 2 * shares - corner, 1 - 2 * shares)

    def pruned(self, penalty: float, wedges: bool = True) -> Wedgelets:
        """The coding of least penalised residual. Without `wedges`, each triangle is constant or is divided."""
        choices, finer, costs = [], None, np.empty(0)
        for depth in reversed(self.depths):
            whole = penalty * self.count - depth.whole
            split = penalty * (2 * self.count + 1) - depth.split if wedges else whole
            divided = whole if finer is None else np.bincount(depth.cells[finer.members], costs)
            choices.append(np.argmin([whole, split, divided], axis=0))
            finer, costs = depth, np.min([whole, split, divided], axis=0)
        keys, edges = np.full(len(self.depths[0].cells), -1), 0
        for number, (depth, choice) in enumerate(zip(self.depths, reversed(choices))):
            own, free = choice[depth.cells], keys < 0
            edges += np.sum((choice == 1) & free[depth.members])
            keys = np.where(free & (own < 2), (2 * depth.cells + (depth.side & (own == 1))) * DEPTH + number, keys)
        regions = np.unique(keys, return_inverse=True)[1].astype(np.int32)
        return Wedgelets(regions, float(regions.max() + 1 + edges / self.count))

    def of_size(self, size: float, wedges: bool = True) -> Wedgelets:
        """The best coding of at most this size, or else the undivided triangles."""
        high = float(self.depths[-1].split.sum()) + 1
        low = high * 1e-12
        for _ in range(24):
            middle = (low * high) ** 0.5
            low, high = (low, middle) if self.pruned(middle, wedges).size <= size else (middle, high)
        return self.pruned(high, wedges)


@dataclass(frozen=True, eq=False)
class _Depth:
    cells: np.ndarray
    """For each pixel its triangle, and in `side` its side of that triangle's best edge."""
    members: np.ndarray
    """For each triangle, one of its pixels."""
    side: np.ndarray
    whole: np.ndarray
    """The sum of squares that one mean explains, and in `split` what two explain."""
    split: np.ndarray


def _edges() -> np.ndarray:
    """Lines across a triangle, as vectors whose product with barycentric coordinates tells the side."""
    corners = np.eye(3)
    rim = [(STEPS - step) * corners[k - 1] + step * corners[k] for k in range(3) for step in range(STEPS)]
    return np.array([np.cross(a, b) for a, b in combinations(rim, 2) if (a + b).all()])


_EDGES = _edges()


def _sums(groups: np.ndarray, values: np.ndarray, chosen: np.ndarray | None = None) -> np.ndarray:
    """For each group, the sum of its (chosen) rows."""
    rows = np.arange(len(groups)) if chosen is None else np.flatnonzero(chosen)
    return sparse.csr_array((np.ones(len(rows)), (groups[rows], rows)), (groups.max() + 1, len(groups))) @ values


def _explained(sums: np.ndarray) -> np.ndarray:
    """From each region's count of pixels and its sums of values."""
    return np.einsum("ij,ij->i", sums[:, 1:], sums[:, 1:]) / np.maximum(sums[:, 0], 1)
