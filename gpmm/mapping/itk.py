"""Between SimpleITK transforms and the arrays that we compute with."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid, new_image
from gpmm.geometry.procrustes import homogeneous
from gpmm.mapping.spline import MARGIN, Spline

Step: TypeAlias = np.ndarray | Spline | sitk.Transform
"""An affine (d + 1, d + 1), the map `x + u(x)` of a spline, or a transform that only SimpleITK can apply."""


def to_itk(pose: np.ndarray, spline: Spline | None = None) -> sitk.Transform:
    """Build the transform `T(x) = A(x + u(x))`.

    Parameters
    ----------
    pose
        The matrix `A`, (d + 1, d + 1), in LPS millimetres.
    spline
        The displacement `u`, if there is any.

    Returns
    -------
    SimpleITK.Transform
        An affine, or the composite of an affine and a B-spline.

    Examples
    --------
    >>> gpmm.transforms.to_itk(np.array([[1.0, 0, 5], [0, 1, 0], [0, 0, 1]])).TransformPoint((1, 2))
    (6.0, 2.0)
    """
    return compose([pose] if spline is None else [spline, pose])


def from_itk(transform: sitk.Transform) -> tuple[np.ndarray, Spline | None]:
    """The pose and the spline of a transform of the form that `to_itk` gives."""
    match decompose(transform):
        case [np.ndarray() as pose]:
            return pose, None
        case [Spline() as spline]:
            return np.eye(transform.GetDimension() + 1), spline
        case [Spline() as spline, np.ndarray() as pose]:
            return pose, spline
    raise InputError("The transform is not a cubic B-spline followed by an affine. Use one saved by gpmm register.")


def compose(steps: Sequence[Step]) -> sitk.Transform:
    """The transform that applies the steps from first to last."""
    parts = [_transform(step) for step in steps]
    return parts[0] if len(parts) == 1 else sitk.CompositeTransform(parts[::-1])


def decompose(transform: sitk.Transform) -> list[Step]:
    """The steps of a transform, in the order in which they apply, with neighbouring affines merged."""
    d = transform.GetDimension()
    if transform.IsLinear():
        offset = np.array(transform.TransformPoint([0.0] * d))
        far = 1024.0  # Far probes lose no digits to a large offset.
        columns = [(np.array(transform.TransformPoint(axis)) - offset) / far for axis in (far * np.eye(d)).tolist()]
        return [homogeneous(np.column_stack(columns), offset)]
    transform = transform.Downcast()
    if isinstance(transform, sitk.BSplineTransform) and transform.GetOrder() == 3:
        return [_spline(transform)]
    if not isinstance(transform, sitk.CompositeTransform):
        return [transform]
    steps: list[Step] = []
    for n in reversed(range(transform.GetNumberOfTransforms())):
        for step in decompose(transform.GetNthTransform(n)):
            if steps and isinstance(step, np.ndarray) and isinstance(steps[-1], np.ndarray):
                steps[-1] = step @ steps[-1]
            else:
                steps.append(step)
    return steps


def _transform(step: Step) -> sitk.Transform:
    if isinstance(step, np.ndarray):
        return sitk.AffineTransform(step[:-1, :-1].ravel().tolist(), step[:-1, -1].tolist())
    if isinstance(step, Spline):
        spline = step.trimmed()
        margin = 0 if step.clipped else MARGIN
        knots = spline.knots.pad(margin)
        images = [new_image(knots.shape[::-1], np.dtype(float)) for _ in spline.coefficients]
        for (_, array), component in zip(images, spline.coefficients):
            array[tuple(slice(margin, margin + n) for n in component.shape)] = component
        return sitk.BSplineTransform([knots.place(image) for image, _ in images], 3)
    return step


def _spline(transform: sitk.BSplineTransform) -> Spline:
    """With a margin of zero knots, ITK's cut-off changes nothing and the spline is not marked as clipped."""
    images = transform.GetCoefficientImages()
    knots = Grid.of(images[0])
    coefficients = np.stack([sitk.GetArrayViewFromImage(image) for image in images])
    inner = [slice(MARGIN, -MARGIN)] * knots.dimension
    spline = Spline(knots.crop(*inner), coefficients[:, *inner])
    if spline.knots.count and np.count_nonzero(spline.coefficients) == np.count_nonzero(coefficients):
        return spline
    return Spline(knots, coefficients, clipped=True)
