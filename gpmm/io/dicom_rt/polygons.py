"""Between polygons and pixels. Vertices are continuous (row, column) indices."""

from collections.abc import Sequence

import numpy as np

_SIDES = np.array([[0, -1], [1, 0], [0, 1], [-1, 0]])
"""The outward normals of a pixel, from the left one on. Each is the direction of travel along the side before it."""


def fill(polygons: Sequence[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """The pixels whose centres lie in an odd number of polygons, which opens nested holes and keyholes alike."""
    start = np.vstack(polygons)
    end = np.vstack([np.roll(polygon, -1, axis=0) for polygon in polygons])
    first_row, end_row = np.clip(np.ceil(np.sort([start[:, 0], end[:, 0]], axis=0)), 0, shape[0]).astype(int)
    counts = end_row - first_row
    edge = np.repeat(np.arange(len(start)), counts)
    rows = first_row[edge] + np.arange(len(edge)) - (np.cumsum(counts) - counts)[edge]
    start, end = start[edge], end[edge]
    crossings = start[:, 1] + (rows - start[:, 0]) * (end[:, 1] - start[:, 1]) / (end[:, 0] - start[:, 0])
    columns = np.clip(np.ceil(crossings), 0, shape[1]).astype(int)
    # Each row is crossed an even number of times, so sorted crossings alternate between entering and leaving.
    places = np.sort(rows * shape[1] + columns)
    runs = np.diff(places, prepend=0, append=shape[0] * shape[1])
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(shape)


def trace(mask: np.ndarray) -> list[np.ndarray]:
    """One polygon for each piece of a 2D mask, half way between its pixels and their neighbours outside.

    Holes are joined to the outline by channels without width: the keyhole technique of section C.8.8.6.3, which
    means the same whether a reader unites the contours of a slice or takes their exclusive or.
    """
    inside = np.pad(mask, 1)
    flat, offsets = inside.ravel(), _SIDES @ [inside.shape[1], 1]
    pixels = np.flatnonzero(flat)
    # Each side of a pixel that faces outside is a vertex, and is named 4 * pixel + side.
    names = np.sort(np.concatenate([4 * pixels[~flat[pixels + offset]] + k for k, offset in enumerate(offsets)]))
    pixel, side = np.divmod(names, 4)
    ahead = pixel + offsets[(side + 1) % 4]
    diagonal = ahead + offsets[side]
    next_names = np.select(
        [~flat[ahead], ~flat[diagonal]], [4 * pixel + (side + 1) % 4, 4 * ahead + side], 4 * diagonal + (side - 1) % 4
    )
    following = np.searchsorted(names, next_names).tolist()
    vertices = np.column_stack(np.divmod(pixel, inside.shape[1])) - 1 + _SIDES[side] / 2
    loops = _cycles(following)
    left_sides = np.flatnonzero(side == 0)
    vertex_of = list(range(len(names)))  # A channel visits two vertices a second time, under new numbers.
    for loop in loops:
        leftmost = loop[vertices[loop, 1].argmin()]
        if side[leftmost] == 0:
            continue
        # This is a hole. The run of pixels to its left starts on the outline, or on a hole that is further left.
        run_start = int(left_sides[np.searchsorted(left_sides, leftmost) - 1])
        count = len(following)
        vertex_of += [run_start, leftmost]
        following += [following[run_start], following[leftmost]]
        following[run_start], following[leftmost] = count + 1, count
    return [_corners(vertices[[vertex_of[k] for k in loop]]) for loop in _cycles(following)]


def _cycles(following: list[int]) -> list[list[int]]:
    """The cycles of a permutation."""
    cycles = []
    visited = [False] * len(following)
    for index in range(len(following)):
        cycle = []
        while not visited[index]:
            visited[index] = True
            cycle.append(index)
            index = following[index]
        if cycle:
            cycles.append(cycle)
    return cycles


def _corners(polygon: np.ndarray) -> np.ndarray:
    """A polygon without the vertices at which it goes straight on."""
    steps = polygon - np.roll(polygon, 1, axis=0)
    return polygon[(steps != np.roll(steps, -1, axis=0)).any(axis=1)]
