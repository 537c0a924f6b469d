"""Stacks of homogeneous matrices, (..., d + 1, d + 1)."""

import numpy as np

from gpmm.geometry.grid import Grid
from gpmm.geometry.procrustes import homogeneous


def index_to_world(grid: Grid) -> np.ndarray:
    return homogeneous(grid.steps, grid.origin)


def mapped(poses: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Points (n, d) under each pose, as (..., n, d)."""
    return points @ poses[..., :-1, :-1].mT + poses[..., None, :-1, -1]


def best_distinct(poses: np.ndarray, merits: np.ndarray, points: np.ndarray, apart: float, count: int) -> np.ndarray:
    """The numbers of the `count` best poses, the best first, without those that repeat a better one.

    A pose repeats another if it takes the points, on average, within `apart` of where that one does.
    """
    order = np.argsort(-merits, kind="stable")
    places = mapped(poses[order], points)
    kept: list[int] = []
    remaining = np.ones(len(poses), bool)
    while remaining.any() and len(kept) < count:
        kept.append(int(remaining.argmax()))
        remaining &= np.linalg.norm(places - places[kept[-1]], axis=-1).mean(-1) > apart
    return order[kept]
