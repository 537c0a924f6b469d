"""A CT-like body, in 2D or 3D, that can be scanned on any grid and through any known mapping."""

from functools import cache

import numpy as np
import SimpleITK as sitk
from deformations import itk_points
from scipy import ndimage

from gpmm.geometry.grid import Grid

AIR = -1000
SEMI_AXES = np.array([38.0, 30, 44])


def cube(side=100, voxel=2.5, d=3, centre=0.0):
    return Grid.around(np.array([[-0.5], [0.5]]) * np.broadcast_to(side, d) + centre, voxel)


VOLUME, SLICE = cube(), cube(voxel=1, d=2)


@cache
def _texture(d, seed):
    values = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(96,) * d), 2, mode="wrap")
    return values / values.std()


def texture(points, seed=0):
    """Smooth noise of unit variance, with blobs about 10 mm across."""
    return ndimage.map_coordinates(_texture(points.shape[1], seed), points.T / 1.5 + 48, order=1, mode="grid-wrap")


def depth(points):
    """Roughly the distance below the skin of an egg without any symmetry, in millimetres."""
    x = points / SEMI_AXES[: points.shape[1]]
    return 30 * (1 - np.linalg.norm(x, axis=1) + 0.2 * x[:, 0] * x[:, 1] ** 2 + 0.1 * x[:, -1] * x[:, 0] ** 2)


def body(points, seed=0):
    """Hounsfield units."""
    tissue = 200 + 350 * np.tanh(texture(points, seed))
    return AIR + (tissue - AIR) * (1 + np.tanh(depth(points) / 1.5)) / 2


def same(points):
    return points


def bend(points):
    """A smooth mapping that moves the middle by 5 mm."""
    d = points.shape[1]
    return points + np.exp(-((points - 4) ** 2).sum(1, keepdims=True) / 35**2) * np.array([4, -3, 1.5])[:d]


def scan(grid=VOLUME, mapping=same, values=body, dtype=np.int16):
    """With `mapping`, the fixed image for which that is the true transform to a plain scan."""
    return grid.image(values(mapping(grid.points())).reshape(grid.shape).astype(dtype))


def ball(grid, centre, radius, mapping=same):
    return scan(grid, mapping, lambda points: np.linalg.norm(points - centre, axis=1) <= radius, np.uint8)


def inner(count=200, d=3, seed=0):
    """Points well within the body."""
    points = np.random.default_rng(seed).uniform(-1, 1, (8 * count + 50, d)) * SEMI_AXES[:d]
    return points[depth(points) > 6][:count]


def misses(result, truth=bend, points=None):
    """How far SimpleITK, with the result's transform, takes points from where they belong."""
    points = inner(d=result.transform.GetDimension()) if points is None else points
    return np.linalg.norm(itk_points(result.transform, points) - truth(points), axis=1)


def array(image):
    return sitk.GetArrayFromImage(image)


def changed(image, change):
    """The image with the values `change(values)`."""
    return Grid.of(image).image(change(array(image)))


def least_jacobian(transform, image):
    """By SimpleITK's own filter, over the whole grid. It ignores directions, so the field is turned to match."""
    grid = Grid.of(image)
    sampler = sitk.TransformToDisplacementFieldFilter()
    sampler.SetReferenceImage(image)
    field = grid.image(array(sampler.Execute(transform)) @ np.linalg.inv(grid.direction[:, ::-1]).T)
    # At the border the filter halves its differences, which is wrong for a large rotation.
    return array(sitk.DisplacementFieldJacobianDeterminant(field))[(slice(1, -1),) * grid.dimension].min()
