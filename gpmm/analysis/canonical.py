"""Which landmarks move together: canonical correlations, which do not depend on the frame, and their clusters."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import fcluster, leaves_list, linkage
from scipy.spatial.distance import squareform

from gpmm.errors import InputError

MAX_LANDMARKS = 500


def canonical_correlations(shapes: np.ndarray) -> np.ndarray:
    """(n, n): for each two landmarks of aligned shapes (count, n, d), the highest correlation of any two directions."""
    count, n, d = shapes.shape
    if count < 4 * d:
        raise InputError(
            f"Canonical correlation of {d}D landmarks takes at least {4 * d} specimens, not {count}: "
            "with fewer, unrelated landmarks correlate almost perfectly. Add specimens."
        )
    if n > MAX_LANDMARKS:
        raise InputError(f"Canonical correlation takes up to {MAX_LANDMARKS} landmarks, not {n:,}. Choose fewer.")
    # The canonical correlations are the singular values of U_i' U_j, for orthonormal bases U of each landmark's
    # centred coordinates (Bjorck and Golub, Mathematics of Computation 27, 1973).
    bases, extents, _ = np.linalg.svd((shapes - shapes.mean(axis=0)).swapaxes(0, 1), full_matrices=False)
    varies = extents > 1e-9 * extents.max()
    whitened = (bases * varies[:, None]).swapaxes(1, 2).reshape(n * d, count)
    products = (whitened @ whitened.T).reshape(n, d, n, d).swapaxes(1, 2)
    correlations = np.minimum(np.linalg.svd(products, compute_uv=False)[..., 0], 1)
    np.fill_diagonal(correlations, 1)
    return (correlations + correlations.T) / 2


def chance_level(count: int, dimension: int) -> float:
    """The correlation that one in twenty pairs of independent Gaussian landmarks exceeds, by simulation."""
    noise = np.random.default_rng(0).normal(size=(count, 80, dimension))
    return float(np.quantile(squareform(canonical_correlations(noise), checks=False), 0.95))


@dataclass(frozen=True, eq=False)
class Dendrogram:
    """Landmarks joined by single linkage."""

    linkage: np.ndarray
    """As scipy has it, with one minus the correlation as distance."""
    order: list[int]
    line: np.ndarray
    """The dendrogram in one stroke: rows of a rank in `order` and a correlation."""

    @classmethod
    def of(cls, correlations: np.ndarray) -> Dendrogram:
        joins = linkage(squareform(1 - correlations, checks=False).round(10), "single")
        order = leaves_list(joins)
        strokes = [[(float(rank), 1.0)] for rank in np.argsort(order)]
        for first, second, distance, _ in joins:
            # A branch's stroke starts and ends at its top, so a join can run down and back up either side.
            left, right = strokes[int(first)], strokes[int(second)]
            left_rank, right_rank = left[0][0], right[0][0]
            correlation = 1 - distance
            left_corner = (left_rank, correlation)
            right_corner = (right_rank, correlation)
            top = ((left_rank + right_rank) / 2, correlation)
            strokes.append([top, left_corner, *left, left_corner, right_corner, *right, right_corner, top])
        return cls(joins, order.tolist(), np.array(strokes[-1]))

    def clusters(self, count: int) -> np.ndarray:
        """For each landmark a number from 1, when the tree is cut into at most `count` branches."""
        if count < 1:
            raise InputError(f"Ask for at least one cluster, not {count}.")
        return fcluster(self.linkage, count, "maxclust")
