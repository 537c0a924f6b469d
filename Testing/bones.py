"""A family of generated bones, about 120 mm long and without any symmetry, in exact correspondence."""

import numpy as np
from scipy.spatial import ConvexHull

from gpmm.geometry.grid import Grid
from gpmm.geometry.procrustes import apply_pose
from gpmm.geometry.surface import Surface

LANDMARKS = [3, 150, 310, 470, 590]


def ball(count=600):
    """A unit sphere, wound outwards."""
    height, angle = 1 - (2 * np.arange(count) + 1) / count, np.arange(count) * np.pi * (3 - 5**0.5)
    points = np.column_stack([np.sqrt(1 - height**2) * np.cos(angle), np.sqrt(1 - height**2) * np.sin(angle), height])
    triangles = ConvexHull(points).simplices.astype(np.int64)
    return Surface(points, np.where(np.linalg.det(points[triangles])[:, None] > 0, triangles, triangles[:, ::-1]))


def bone(seed=None, count=600):
    """The mean, or a member that is longer or shorter, thicker, bent, and has a larger or smaller knob."""
    sphere, (length, width, bend, knob) = ball(count), np.random.default_rng(seed).normal(0, seed is not None, 4)
    x, y, z = sphere.points.T

    def bump(*centre):
        return np.exp(-np.sum((sphere.points - centre / np.linalg.norm(centre)) ** 2, 1) / 0.2)

    radius = 1 + (0.7 + 0.08 * knob) * bump(1, 0, 1) + 0.7 * bump(0, 1, -0.8) + 0.4 * bump(-1, 0.3, 0)
    thick = radius * (1 + 0.05 * width)
    points = np.column_stack([20 * thick * x + (6 + 3 * bend) * z**2, 14 * thick * y, (60 + 4 * length) * z])
    return sphere.moved(points)


def ellipsoid_scan(radii):
    """A hollow bone in soft tissue in air, in Hounsfield units, with a speck of metal beside it."""
    grid = Grid.around(np.array([[-36.0] * 3, [36] * 3]), 1.2)
    points = grid.points()
    depth, radius = np.linalg.norm(points / radii, axis=1), np.linalg.norm(points, axis=1)
    speck = np.linalg.norm(points - [0, 0, 26], axis=1) < 2
    values = np.select([speck, depth < 0.6, depth < 1, radius < 33], [3000, 50, 900, 30], -1000)
    return grid.image((values + np.random.default_rng(0).normal(0, 15, len(values))).reshape(grid.shape).astype("i2"))


def pose(seed, mirrored=False):
    rng, matrix = np.random.default_rng(seed), np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = np.linalg.qr(rng.standard_normal((3, 3)))[0], rng.normal(0, 200, 3)
    matrix[:3, 0] *= np.linalg.det(matrix) * (-1 if mirrored else 1)
    return matrix


def posed(surface, seed, mirrored=False):
    return Surface(apply_pose(pose(seed, mirrored), surface.points), surface.triangles[:, :: -1 if mirrored else 1])


def part(surface, kept):
    """The triangles among these vertices."""
    used, triangles = np.unique(surface.triangles[kept[surface.triangles].all(1)], return_inverse=True)
    return Surface(surface.points[used], triangles.reshape(-1, 3))


def errors(found, truth):
    return np.linalg.norm(found.points - truth.points, axis=1)
