"""Sparse sets of lattice points, as whole-numbered indices (d, n)."""

import numpy as np

_BORDER = 15
"""The knots that a patch needs along an axis beyond the span of its nodes."""
_PATCH_COST = 100_000
"""Every patch slows a transform, so one is split only to save this many knots."""


def grown(nodes: np.ndarray, reach: int) -> np.ndarray:
    """Every point within `reach` of a node along each axis, once."""
    if not nodes.size:
        return nodes
    low = nodes.min(1, keepdims=True) - reach
    shape = tuple(nodes.max(1) + reach + 1 - low[:, 0])
    keys = np.asarray(np.ravel_multi_index(tuple(nodes - low), shape))
    for axis in range(len(shape)):
        steps = np.arange(-reach, reach + 1)[:, None] * np.prod(shape[axis + 1 :], dtype=np.int64)
        keys = np.sort(keys + steps, axis=None)
        keys = keys[np.diff(keys, prepend=-1) != 0]
    return np.array(np.unravel_index(keys, shape)) + low


def patch_size(nodes: np.ndarray) -> float:
    """The number of knots in a patch that holds the nodes."""
    return float(np.prod(np.ptp(nodes, axis=1) + _BORDER, dtype=float))


def groups(nodes: np.ndarray) -> list[np.ndarray]:
    """Split the nodes, across one axis at a time, for as long as their patches become much smaller."""
    if nodes.shape[1] < 2:
        return [nodes] if nodes.size else []

    def sizes(ordered: np.ndarray) -> np.ndarray:
        spans = np.maximum.accumulate(ordered, axis=1) - np.minimum.accumulate(ordered, axis=1)
        return np.prod(spans + _BORDER, axis=0, dtype=float)[:-1]

    orders = [nodes[:, np.argsort(along, kind="stable")] for along in nodes]
    totals = np.array([sizes(ordered) + sizes(ordered[:, ::-1])[::-1] for ordered in orders])
    axis, last = np.unravel_index(totals.argmin(), totals.shape)
    if totals[axis, last] > patch_size(nodes) - _PATCH_COST:
        return [nodes]
    return groups(orders[axis][:, : last + 1]) + groups(orders[axis][:, last + 1 :])
