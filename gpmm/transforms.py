"""Applying, differentiating and inverting any ITK transform, in 2D or 3D.

A transform takes fixed points to moving points, in LPS millimetres. A registration's is `T(x) = A(x + u(x))`, stored
as `CompositeTransform([affine, bspline])`. Wherever a function here takes a transform, an image or other data, it also
takes the path of a file. A `grid` is a `Grid`, or an image of which only the geometry counts.
"""

import os
from typing import TypeVar, overload

import numpy as np
import SimpleITK as sitk

from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import Landmarks
from gpmm.geometry.metadata import ValueKind
from gpmm.geometry.segmentation import Segmentation
from gpmm.geometry.surface import Surface
from gpmm.io import (
    GridLike,
    ImageLike,
    LandmarksLike,
    PathLike,
    TransformLike,
    Warpable,
    as_grid,
    as_image,
    as_landmarks,
    as_transform,
    as_warpable,
    read_image,
)
from gpmm.io.warpable import transform_for
from gpmm.mapping import carrying, chain, determinants, inversion, itk, warping
from gpmm.mapping.carrying import Interpolation
from gpmm.mapping.determinants import JacobianRange
from gpmm.mapping.inversion import Inverse
from gpmm.mapping.itk import to_itk
from gpmm.mapping.outside import background
from gpmm.mapping.spline import Spline

__all__ = [
    "Inverse",
    "JacobianRange",
    "Spline",
    "background",
    "displacement_field",
    "from_itk",
    "invert",
    "jacobian",
    "jacobian_range",
    "map_points",
    "probe",
    "to_itk",
    "warp",
    "warp_image",
    "warp_labels",
]

_Data = TypeVar("_Data", bound=Segmentation | Surface | Landmarks | np.ndarray)


@overload
def warp(
    data: _Data,
    transform: TransformLike,
    grid: GridLike | None = None,
    inverse: bool = False,
    *,
    values: ValueKind | None = None,
    interpolation: Interpolation | None = None,
) -> _Data: ...
@overload
def warp(
    data: Warpable | PathLike,
    transform: TransformLike,
    grid: GridLike | None = None,
    inverse: bool = False,
    *,
    values: ValueKind | None = None,
    interpolation: Interpolation | None = None,
) -> Warpable: ...


def warp(
    data: Warpable | PathLike,
    transform: TransformLike,
    grid: GridLike | None = None,
    inverse: bool = False,
    *,
    values: ValueKind | None = None,
    interpolation: Interpolation | None = None,
) -> Warpable:
    """Carry moving data to the fixed side or, with `inverse`, fixed data to the moving side.

    Parameters
    ----------
    data
        An image, a `Segmentation`, a `Surface`, `Landmarks` or points (n, d) in LPS millimetres.
    transform
        From fixed to moving points. A file that names other DICOM frames of reference than those of a dose or
        structures and of the grid is refused.
    grid
        Where an image or a segmentation lands. An image that misses it altogether is refused.
    inverse
        Whether the data are on the fixed side. No inverse transform is built for this: the fixed point of each moving
        voxel is solved for, to a tenth of the smallest voxel. A transform that folds gives a warning.
    values
        What an image holds: "intensity", "quantity" or "labels"; by default its `value_kind`. Labels take the nearest
        voxel, and others are interpolated linearly. Labels and quantities are 0 outside, and a scan has its
        `background` there.
    interpolation
        Overrides that of an image's kind.

    Returns
    -------
    SimpleITK.Image, Segmentation, Surface, Landmarks or numpy.ndarray
        Of the same kind as `data`.

    Examples
    --------
    >>> gpmm.transforms.warp("moving.nrrd", "T.h5", "fixed.nrrd").GetSize()
    (26, 26, 26)
    >>> gpmm.transforms.warp([[1.0, 2.0]], sitk.TranslationTransform(2, (1, 0)))
    array([[0., 2.]])
    """
    if isinstance(grid, Segmentation):
        grid = grid.layers[0]
    target = grid if grid is None or isinstance(grid, Grid) else _as_image(grid)
    data = as_warpable(data, target)
    if isinstance(transform, str | os.PathLike) and isinstance(data, sitk.Image | Segmentation):
        transform = transform_for(data, transform, None if isinstance(target, Grid) else target, inverse)
    return carrying.warp(data, as_transform(transform), target, inverse, values=values, interpolation=interpolation)


def warp_image(
    image: ImageLike, transform: TransformLike, grid: GridLike, outside: float | None = None, inverse: bool = False
) -> sitk.Image:
    """Resample a moving image on the fixed grid, by linear interpolation.

    The result agrees with `sitk.Resample`, except that whole numbers are rounded where that truncates. Affines and
    cubic B-splines are evaluated block by block on all cores, in little more memory than the output takes.

    Parameters
    ----------
    image
        With any number of channels.
    transform
        From fixed to moving points.
    grid
        Where it lands.
    outside
        The value of places outside the image, and of voxels that are not numbers. By default it is a scan's
        `background`, and 0 for an image that may hold a quantity, such as dose.
    inverse
        Whether the image is on the fixed side and the grid on the moving one, as for `warp`.

    Returns
    -------
    SimpleITK.Image
        Of the image's pixel type.

    Examples
    --------
    >>> far_away = sitk.TranslationTransform(3, (500, 0, 0))
    >>> gpmm.transforms.warp_image("moving.nrrd", far_away, "fixed.nrrd", outside=-7)[0, 0, 0] == -7
    True
    """
    return warping.warp_image(_as_image(image), as_transform(transform), as_grid(grid), outside, inverse)


def warp_labels(labels: ImageLike, transform: TransformLike, grid: GridLike, inverse: bool = False) -> sitk.Image:
    """Resample a moving label image on the fixed grid, by nearest neighbour.

    Parameters
    ----------
    labels
        Places outside it take the label 0.
    transform, grid, inverse
        As for `warp_image`.

    Returns
    -------
    SimpleITK.Image
        Of the same pixel type.

    Examples
    --------
    >>> labels = gpmm.transforms.warp_labels("M.seg.nrrd", "T.h5", "fixed.nrrd")
    >>> np.unique(sitk.GetArrayViewFromImage(labels)).tolist()
    [0, 1]
    """
    return warping.warp_labels(_as_image(labels), as_transform(transform), as_grid(grid), inverse)


def probe(image: ImageLike, transform: TransformLike, grid: GridLike) -> np.ndarray:
    """Read a moving image at the points of a small fixed grid, such as one slice.

    Parameters
    ----------
    image
        With one channel.
    transform
        From fixed to moving points.
    grid
        The fixed points.

    Returns
    -------
    numpy.ndarray
        Of the grid's shape: linearly interpolated, unrounded, and NaN outside the image.

    Examples
    --------
    >>> middle_slice = gpmm.io.as_grid("fixed.nrrd").crop(slice(13, 14))
    >>> gpmm.transforms.probe("moving.nrrd", "T.h5", middle_slice).shape
    (1, 26, 26)
    """
    return warping.probe(as_image(image), as_transform(transform), as_grid(grid))


def map_points(transform: TransformLike, points: LandmarksLike, inverse: bool = False) -> np.ndarray:
    """Take fixed points to moving points or, with `inverse`, the other way round.

    Parameters
    ----------
    transform
        From fixed to moving points.
    points
        (n, d) in LPS millimetres, or landmarks. Rows of NaN stay NaN.
    inverse
        Whether the points are moving ones. Each is then solved for by Newton's method. If nothing maps to a point, as
        beside a tear, the result is the nearest miss.

    Returns
    -------
    numpy.ndarray
        (n, d), in LPS millimetres.

    Examples
    --------
    >>> gpmm.transforms.map_points(sitk.TranslationTransform(2, (1, 0)), [[1.0, 2.0]])
    array([[2., 2.]])
    """
    transform = as_transform(transform)
    if isinstance(points, str | os.PathLike | Landmarks):
        points = as_landmarks(points).in_dimension(transform.GetDimension()).points
    return chain.map_points(transform, points, inverse)


def displacement_field(transform: TransformLike, grid: GridLike) -> sitk.Image:
    """Compute the displacement `T(x) - x` at each point of a fixed grid, pose included, as ITK and Plastimatch read it.

    Parameters
    ----------
    transform
        From fixed to moving points.
    grid
        The fixed image, or any grid on that side.

    Returns
    -------
    SimpleITK.Image
        Vectors of 32-bit floats, in LPS millimetres.

    Examples
    --------
    >>> gpmm.transforms.displacement_field(sitk.TranslationTransform(3, (1, 0, 0)), "fixed.nrrd")[0, 0, 0]
    (1.0, 0.0, 0.0)
    """
    return warping.displacement_field(as_transform(transform), as_grid(grid))


def jacobian(transform: TransformLike, grid: GridLike) -> sitk.Image:
    """Compute the local change of volume: the determinant of the transform's derivative.

    It is exact for affines and cubic B-splines, and from central differences between voxels for other transforms.

    Parameters
    ----------
    transform
        From fixed to moving points.
    grid
        The fixed image, or any grid on that side.

    Returns
    -------
    SimpleITK.Image
        Moving volume over fixed volume, in 32-bit floats. At 0 or less, space is folded. A mirroring pose changes no
        sign.

    Examples
    --------
    >>> longer = sitk.ScaleTransform(3, (1.1, 1.1, 1.1))
    >>> round(gpmm.transforms.jacobian(longer, "fixed.nrrd")[0, 0, 0], 3)
    1.331
    """
    return determinants.jacobian(as_transform(transform), as_grid(grid))


def jacobian_range(transform: TransformLike, grid: GridLike) -> JacobianRange:
    """Find the extremes of `jacobian` and count its folds, without holding the image.

    Parameters
    ----------
    transform, grid
        As for `jacobian`.

    Returns
    -------
    JacobianRange

    Examples
    --------
    >>> gpmm.transforms.jacobian_range("T.h5", "fixed.nrrd").folds
    0
    """
    return determinants.jacobian_range(as_transform(transform), as_grid(grid))


def invert(transform: TransformLike, fixed: GridLike, moving: GridLike | None = None) -> Inverse:
    """Build the transform from moving to fixed points, for use in other programs.

    The round trip from either grid is under a tenth of their smallest voxel. If it is not, as with a transform that
    folds, a warning says so.

    Where a deformation compresses, its inverse has much finer detail than it has itself. The inverse is therefore an
    affine followed by several B-splines, each of which undoes the round trip left by those before it. In memory it can
    be over twenty times as large as the transform; `gpmm.io.write_transform` compresses it to about the same size.
    Warping through it is several times slower than `warp` with `inverse`.

    Parameters
    ----------
    transform
        From fixed to moving points. One that ends at the fixed grid, as dense fields and Elastix's do, is first
        followed by B-splines there, which takes several times longer. It is inverted over the part of the moving
        image that the fixed one covers.
    fixed, moving
        The two images. Without `moving`, a registration's transform is inverted everywhere.

    Returns
    -------
    Inverse
        The `transform`, and its `residual` in millimetres.

    Examples
    --------
    >>> inverse = gpmm.transforms.invert("T.h5", "fixed.nrrd", "moving.nrrd")
    >>> gpmm.io.write_transform(inverse.transform, "inverse.h5")
    """
    return inversion.invert(as_transform(transform), as_grid(fixed), None if moving is None else as_grid(moving))


def from_itk(transform: TransformLike) -> tuple[np.ndarray, Spline | None]:
    """Take apart a transform of the form that `to_itk` gives. Any other is refused.

    Parameters
    ----------
    transform
        An affine, a cubic B-spline, or such a spline followed by an affine.

    Returns
    -------
    pose : numpy.ndarray
        (d + 1, d + 1), in LPS millimetres.
    spline : Spline or None
        The displacement that comes before the pose.

    Examples
    --------
    >>> pose, spline = gpmm.transforms.from_itk(sitk.TranslationTransform(2, (3, 0)))
    >>> pose[:2, 2], spline
    (array([3., 0.]), None)
    """
    return itk.from_itk(as_transform(transform))


def _as_image(image: ImageLike) -> sitk.Image:
    return read_image(image, channels=True) if isinstance(image, str | os.PathLike) else image
