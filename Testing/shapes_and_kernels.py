"""Small references, and one kernel of every kind, for the tests of kernels and models."""

import numpy as np
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from gpmm import kernels as k
from gpmm.geometry.grid import Grid
from gpmm.geometry.surface import Surface


def sphere(count=300, radius=20.0):
    height, turn = 1 - (2 * np.arange(count) + 1) / count, np.arange(count) * np.pi * (3 - 5**0.5)
    ring = np.sqrt(1 - height**2)
    points = radius * np.column_stack([ring * np.cos(turn), ring * np.sin(turn), height])
    return Surface(points, ConvexHull(points).simplices)


def box(d, oblique=True):
    """About 40 mm across, centred on the origin, with unequal voxels."""
    turn = Rotation.from_rotvec([0.2, 0.1, 0.3] if d == 3 else [0, 0, 0.3]).as_matrix()[:d, :d]
    steps, shape = (turn if oblique else np.eye(d))[:, ::-1] * [4.0, 5.0, 6.0][:d], (10, 9, 8)[:d]
    return Grid(shape, -steps @ (np.array(shape) - 1) / 2, steps)


def inside(grid, count, seed=0):
    return grid.to_world(np.random.default_rng(seed).random((count, grid.dimension)) * (np.array(grid.shape) - 1))


def ball(grid, centre, radius):
    return (np.linalg.norm(grid.points() - centre, axis=1) < radius).reshape(grid.shape)


def cauchy(x, y):
    return 1 / (1 + ((x[:, None] - y) ** 2).sum(2) / 900)


def curl_free(x, y):
    r = (x[:, None] - y) / 30
    return (np.eye(x.shape[1]) - r[..., None] * r[..., None, :]) * np.exp(-(r**2).sum(2) / 2)[..., None, None]


def bend(points):
    return points + 3 * np.sin(points[:, ::-1] / 15)


def ramp(points):
    return 1 + points[:, 0] / 50


FUNCTIONS = {function.__name__: function for function in (cauchy, curl_free, bend, ramp)}


def structured(d):
    """Kernels that have a basis of their own, by name."""
    rng, grid, one = np.random.default_rng(1), box(d), np.ones(d)
    spline, gaussian, spot = k.BSpline(15, 2), k.Gaussian(25, 2), k.Sphere(5 * one, 6, 10)
    labels = grid.image((ball(grid, 8 * one, 8) + 2 * ball(grid, -8 * one, 8)).astype(np.uint8))
    return {
        "spline": spline,
        "levels by region": k.MultiScaleBSpline(40, 3, 2, regions=[None, ~spot, spot]),
        "gaussian": gaussian,
        "linear": k.Affine(2, 0.1) + k.Rigid(1, 3) + 4 * k.Constant(1),
        "in a box": gaussian.within(k.Box(-3 * one, 12 * one, 8)),
        "in a segment": spline.within(k.region(labels, 2, softness=10)),
        "by function": spline.within(ramp),
        "anisotropic": (spline + gaussian).along(one, 3),
        "sheared": k.Rigid().transformed(np.eye(d) + np.tri(d)),
        "warped": spline.warped(np.eye(d + 1) + 0.2 * np.tri(d + 1).T - 0.2 * np.eye(d + 1)),
        "bent": gaussian.warped(bend),
        "symmetric": (0.5 * spline.within(spot) + gaussian).symmetric(2 * one, np.arange(1, d + 1)),
        "bones": k.rigid_segments(spline, labels, softness=8),
        "fields": k.SampleCovariance(grid, rng.normal(size=(4, grid.count, d))) + spline,
        "meshes": k.SampleCovariance(inside(grid, 30, 5), rng.normal(size=(4, 30, d))).named("learned"),
    }


def unstructured(d):
    """Kernels that have to be factored, by name."""
    grid = box(d)
    waves = np.sin(grid.points() / 25 + np.arange(3)[:, None, None] * np.arange(1, d + 1))
    return {
        "matern": k.Matern(60, 2),
        "wendland": k.Wendland(120, 2).within(k.Sphere(np.zeros(d), 15)),
        "custom": k.Custom(cauchy, 10),
        "custom matrix": k.Custom(curl_free, 10, matrix_valued=True),
        "product": k.Gaussian(40) * k.Affine(1, 0.05),
        "localised": k.SampleCovariance(grid, waves).localised(200),
    }
