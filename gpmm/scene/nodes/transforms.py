"""Between the core's transforms, in LPS, and VTK's, in RAS."""

from __future__ import annotations

import numpy as np
import SimpleITK as sitk
import slicer
import vtk
from vtkmodules.util.numpy_support import vtk_to_numpy

from gpmm.geometry.grid import Grid
from gpmm.mapping.itk import Step, decompose
from gpmm.transforms import Spline

SIGNS = np.array([-1.0, -1.0, 1.0])
"""Takes points from RAS to LPS, and back."""
FLIP = np.diag([*SIGNS, 1])


def to_array(matrix: vtk.vtkMatrix4x4) -> np.ndarray:
    return np.array([[matrix.GetElement(i, j) for j in range(4)] for i in range(4)])


def to_matrix(array: np.ndarray) -> vtk.vtkMatrix4x4:
    matrix = vtk.vtkMatrix4x4()
    matrix.DeepCopy(array.ravel().tolist())
    return matrix


def write_transform(node: slicer.vtkMRMLTransformNode, transform: sitk.Transform | list[Step]) -> None:
    """Give a node a fixed-to-moving mapping, so that moving data under it lie on the fixed side."""
    steps = transform if isinstance(transform, list) else decompose(transform)
    chain = vtk.vtkGeneralTransform()
    chain.PostMultiply()
    for step in steps:
        chain.Concatenate(_vtk_step(step))
    node.SetAndObserveTransformFromParent(chain if len(steps) > 1 else chain.GetConcatenatedTransform(0))


def write_deformation(node: slicer.vtkMRMLTransformNode, spline: Spline) -> None:
    """Make the data under a node follow a spline.

    Slice views invert it at every pixel. VTK's B-spline logs a warning for each pixel where that fails, as it does
    in a fold and where the displacement drops to zero. A grid continues its border, and warns at most once.
    It is interpolated linearly, which inverts several times faster than by cubics.
    """
    if not spline.coefficients.any():
        node.SetAndObserveTransformToParent(vtk.vtkTransform())
        return
    grid = spline.knots.pad(-1)
    warp = slicer.vtkOrientedGridTransform()
    warp.SetDisplacementGridData(_vector_image(np.moveaxis(spline.on(grid), 0, -1), grid))
    warp.SetInterpolationModeToLinear()
    node.SetAndObserveTransformToParent(_oriented(warp, grid))


def read_steps(transform: vtk.vtkAbstractTransform) -> list[Step] | None:
    """The steps of a VTK transform made of matrices and B-splines, as results are; of any other, None."""
    parts = vtk.vtkCollection()
    slicer.vtkMRMLTransformNode.FlattenGeneralTransform(parts, transform)
    steps: list[Step] = []
    for part in parts:
        part.Update()
        if part.IsA("vtkLinearTransform"):
            steps.append(FLIP @ to_array(part.GetMatrix()) @ FLIP)
        elif part.IsA("vtkOrientedBSplineTransform") and _is_plain(part):
            data = part.GetCoefficientData()
            direction = to_array(part.GetGridDirectionMatrix())[:3, :3]
            axes = SIGNS[:, None] * direction * data.GetSpacing()
            knots = Grid(data.GetDimensions()[::-1], SIGNS * data.GetOrigin(), axes[:, ::-1])
            vectors = vtk_to_numpy(data.GetPointData().GetScalars()) * SIGNS * part.GetDisplacementScale()
            steps.append(Spline(knots, vectors.T.reshape(3, *knots.shape)))
        else:
            return None
    return steps


def _is_plain(spline: slicer.vtkOrientedBSplineTransform) -> bool:
    """Whether a B-spline is as `write_transform` makes it: not inverted, zero outside its knots, with no matrix."""
    data = spline.GetCoefficientData()
    if data is None or any(data.GetExtent()[::2]) or spline.GetGridDirectionMatrix() is None:
        return False
    if spline.GetInverseFlag() or spline.GetBorderModeAsString() != "Zero":
        return False
    bulk = spline.GetBulkTransformMatrix()
    return bulk is None or bulk.IsIdentity()


def _vtk_step(step: Step) -> vtk.vtkAbstractTransform:
    if isinstance(step, np.ndarray):
        linear = vtk.vtkTransform()
        linear.SetMatrix(to_matrix(FLIP @ step @ FLIP))
        return linear
    if isinstance(step, Spline):
        # Zero knots at the border make the saved file mean the same in ITK, which stops short of the last knots.
        margin = 0 if step.clipped else 3
        grid = step.knots.pad(margin)
        vectors = np.pad(step.coefficients, [(0, 0)] + [(margin, margin)] * 3)
        warp = slicer.vtkOrientedBSplineTransform()
        warp.SetCoefficientData(_vector_image(np.moveaxis(vectors, 0, -1), grid))
        warp.SetBorderModeToZero()
    else:
        field = step.Downcast().GetDisplacementField()
        grid = Grid.of(field)
        warp = slicer.vtkOrientedGridTransform()
        warp.SetDisplacementGridData(_vector_image(sitk.GetArrayViewFromImage(field), grid))
    return _oriented(warp, grid)


def _oriented(warp: vtk.vtkWarpTransform, grid: Grid) -> vtk.vtkWarpTransform:
    direction = np.eye(4)
    direction[:3, :3] = SIGNS[:, None] * grid.direction[:, ::-1]
    warp.SetGridDirectionMatrix(to_matrix(direction))
    return warp


def _vector_image(vectors: np.ndarray, grid: Grid) -> vtk.vtkImageData:
    image = vtk.vtkImageData()
    image.SetDimensions(grid.shape[::-1])
    image.SetOrigin(grid.origin * SIGNS)
    image.SetSpacing(grid.spacing[::-1].tolist())
    image.AllocateScalars(vtk.VTK_DOUBLE, 3)
    np.multiply(vectors, SIGNS, out=vtk_to_numpy(image.GetPointData().GetScalars()).reshape(vectors.shape))
    return image
