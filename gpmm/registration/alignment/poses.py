"""Stacks of homogeneous matrices, (..., d + 1, d + 1)."""

import numpy as np

from gpmm.geometry.grid import Grid


def homogeneous(linear: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """The poses `x -> linear @ x + shift`."""
    d = shift.shape[-1]
    poses = np.zeros((*shift.shape[:-1], d + 1, d + 1))
    poses[..., :d, :d], poses[..., :d, d], poses[..., d, d] = linear, shift, 1
    return poses


def index_to_world(grid: Grid) -> np.ndarray:
    return homogeneous(grid.steps, grid.origin)


def mapped(poses: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Points (n, d) under each pose, as (..., n, d)."""
    return points @ poses[..., :-1, :-1].mT + poses[..., None, :-1, -1]


def orthogonal(linear: np.ndarray) -> np.ndarray:
    """The nearest rotation or reflection."""
    left, _, right = np.linalg.svd(linear)
    return left @ right


def distinct(poses: np.ndarray, points: np.ndarray, apart: float, count: int) -> list[int]:
    """The first `count` poses that take the points further than `apart`, on average, from where earlier ones do."""
    places = mapped(poses, points)
    kept: list[int] = []
    left = np.ones(len(poses), bool)
    while left.any() and len(kept) < count:
        kept.append(int(left.argmax()))
        left &= np.linalg.norm(places - places[kept[-1]], axis=-1).mean(-1) > apart
    return kept
