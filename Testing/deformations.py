"""Seeded grids, images and transforms for tests."""

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from gpmm.geometry.grid import Grid
from gpmm.transforms import Spline, to_itk


def rotation(d, seed, mirrored=False):
    q, _ = np.linalg.qr(np.random.default_rng(seed).normal(size=(d, d)))
    q[:, 0] *= np.sign(np.linalg.det(q)) * (-1 if mirrored else 1)
    return q


def oblique_grid(shape, seed=0, mirrored=False):
    d = len(shape)
    return Grid(shape, np.array([-120.0, 80, 300])[:d], rotation(d, seed, mirrored) * [1.5, 1.0, 1.2][:d])


def pose_about(centre, seed=0, size=0.08):
    d = len(centre)
    rng = np.random.default_rng(seed)
    pose = np.eye(d + 1)
    pose[:d, :d] += size * rng.normal(size=(d, d))
    pose[:d, d] = centre - pose[:d, :d] @ centre + rng.normal(size=d)
    return pose


def random_spline(grid, spacing=4.0, slope=0.5, seed=0):
    """A spline over the middle of the grid, with detail at several scales, whose steepest derivative is `slope`."""
    rng = np.random.default_rng(seed)
    knots = Grid.around(grid.corners(), spacing, grid.direction).pad(-1)
    noise = rng.normal(size=(3, grid.dimension, *knots.shape))
    axes = tuple(range(1, grid.dimension + 1))
    coefficients = sum(ndimage.gaussian_filter(n, s, axes=axes) * (1 + s) ** 2.5 for n, s in zip(noise, (0, 1, 2)))
    for axis, n in enumerate(knots.shape, 1):
        np.moveaxis(coefficients, axis, -1)[...] *= np.minimum(1, 2 * np.sin(np.pi * (np.arange(n) + 0.5) / n))
    steepest = np.abs(Spline(knots, coefficients).gradient_on(knots)).max()
    return Spline(knots, coefficients * slope / steepest)


def random_transform(grid, kind="ours", seed=0, slope=0.5):
    """One of the kinds of transform that users bring."""
    d = grid.dimension
    pose, spline = pose_about(grid.centre, seed), random_spline(grid, slope=slope, seed=seed)
    if kind == "affine":
        return to_itk(pose)
    if kind == "ours":
        return to_itk(pose, spline)
    reference = grid.image(np.zeros(grid.shape, np.uint8))
    if kind == "field":
        filter_ = sitk.TransformToDisplacementFieldFilter()
        filter_.SetReferenceImage(reference)
        return sitk.DisplacementFieldTransform(filter_.Execute(to_itk(pose, spline)))
    # Elastix's order, with knots that are not zero at the border.
    bspline = sitk.BSplineTransformInitializer(grid.pad(8).image(np.zeros(grid.pad(8).shape, np.uint8)), [5] * d)
    bspline.SetParameters(np.random.default_rng(seed).normal(0, 2 * slope, bspline.GetNumberOfParameters()).tolist())
    return sitk.CompositeTransform([bspline, to_itk(pose)])


def itk_points(transform, points):
    return np.array([transform.TransformPoint(point) for point in points.tolist()])


def texture(grid, dtype=np.float32, seed=0):
    values = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=grid.shape), 1.5)
    return grid.image((250 * (values - values.min()) / np.ptp(values)).astype(dtype))
