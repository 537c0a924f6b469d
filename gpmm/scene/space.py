"""Between the scene's RAS, with its parent transforms, and the core's world LPS."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import SimpleITK as sitk
import slicer
import vtk
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy

from gpmm.geometry.grid import Grid
from gpmm.geometry.procrustes import fit_pose
from gpmm.scene.exchange import Lent
from gpmm.transforms import Spline, to_itk
from gpmm.transforms.chain import moved, thinning
from gpmm.transforms.itk import Step, decompose

SIGNS = np.array([-1.0, -1.0, 1.0])
"""Takes points from RAS to LPS, and back."""
FLIP = np.diag([*SIGNS, 1])


def to_array(matrix: Any) -> np.ndarray:
    return np.array([[matrix.GetElement(i, j) for j in range(4)] for i in range(4)])


def to_matrix(array: np.ndarray) -> Any:
    matrix = vtk.vtkMatrix4x4()
    matrix.DeepCopy(array.ravel().tolist())
    return matrix


def ancestors(node: Any) -> Iterator[Any]:
    """The transforms above a node, nearest first."""
    while (node := node.GetParentTransformNode()) is not None:
        yield node


@dataclass(frozen=True)
class Placement:
    """What takes a node's own coordinates to where the user sees it."""

    transform: Any

    @classmethod
    def of(cls, node: Any, below: Any = None) -> Placement:
        """If the transform node `below` is above the node, it and all above it are left out."""
        return cls.under(node.GetParentTransformNode(), below if below in ancestors(node) else None)

    @classmethod
    def under(cls, parent: Any, top: Any = None) -> Placement:
        """That of any node under this transform node, or under none."""
        transform = vtk.vtkGeneralTransform()
        slicer.vtkMRMLTransformNode.GetTransformBetweenNodes(parent, top, transform)
        return cls(transform)

    @property
    def matrix(self) -> np.ndarray | None:
        """In LPS, or None if it is not linear."""
        linear = vtk.vtkTransform()
        if not slicer.vtkMRMLTransformNode.IsGeneralTransformLinear(self.transform, linear):
            return None
        return FLIP @ to_array(linear.GetMatrix()) @ FLIP

    def points(self, points: np.ndarray, inverse: bool = False) -> np.ndarray:
        """LPS points (n, 3) in the world or, with `inverse`, world points in the node's own coordinates."""
        before, after = vtk.vtkPoints(), vtk.vtkPoints()
        before.SetData(numpy_to_vtk(np.ascontiguousarray(points * SIGNS), deep=True))
        after.SetDataTypeToDouble()
        (self.transform.GetInverse() if inverse else self.transform).TransformPoints(before, after)
        return vtk_to_numpy(after.GetData()) * SIGNS

    def image(self, array: np.ndarray, grid: Grid, warp: Callable[..., sitk.Image], lend: bool = False) -> Any:
        """Voxels on their own grid as a world image. Only a deforming or shearing placement resamples them.

        With `lend`, voxels that need no resampling are not copied, and are only good for sending to the worker.
        """
        matrix = self.matrix
        if matrix is not None:
            grid = moved(grid, matrix)
            if np.allclose(grid.direction.T @ grid.direction, np.eye(3), atol=1e-4):
                return Lent(array, grid) if lend else grid.image(array)
            return warp(grid.image(array), to_itk(np.eye(4)), _upright(grid, grid.corners()))
        probes = np.vstack([grid.corners(), grid.crop(*thinning(grid, 8000)).points()])
        placed = self.points(probes)
        target = _upright(moved(grid, fit_pose(probes, placed, "rigid")), placed)

        def field(lattice: Grid) -> np.ndarray:
            return (self.points(lattice.points(), inverse=True) - lattice.points()).T.reshape(3, *lattice.shape)

        spline, _ = Spline.fit(field, target, target.extent.max() / 16, target.spacing.min() / 10)
        return warp(grid.image(array), to_itk(np.eye(4), spline), target)


def write_transform(node: Any, transform: sitk.Transform | list[Step], moves_fixed: bool = False) -> None:
    """Give a node a fixed-to-moving mapping, so that moving data under it lie on the fixed side.

    With `moves_fixed`, fixed data under it follow the mapping instead.
    """
    steps = transform if isinstance(transform, list) else decompose(transform)
    chain = vtk.vtkGeneralTransform()
    chain.PostMultiply()
    for step in steps:
        chain.Concatenate(_vtk_step(step))
    whole = chain if len(steps) > 1 else chain.GetConcatenatedTransform(0)
    (node.SetAndObserveTransformToParent if moves_fixed else node.SetAndObserveTransformFromParent)(whole)


def _upright(grid: Grid, points: np.ndarray) -> Grid:
    """A grid round the points, with voxels like the given one's but with right angles."""
    left, _, right = np.linalg.svd(grid.direction)
    return Grid.around(points, grid.spacing, left @ right)


def _vtk_step(step: Step) -> Any:
    if isinstance(step, np.ndarray):
        linear = vtk.vtkTransform()
        linear.SetMatrix(to_matrix(FLIP @ step @ FLIP))
        return linear
    if isinstance(step, Spline):
        # Zero knots at the border make the saved file mean the same in ITK, which stops short of the last knots.
        margin = 0 if step.clipped else 3
        grid, vectors = step.knots.pad(margin), np.pad(step.coefficients, [(0, 0)] + [(margin, margin)] * 3)
        warp = slicer.vtkOrientedBSplineTransform()
        warp.SetCoefficientData(_vector_image(np.moveaxis(vectors, 0, -1), grid))
        warp.SetBorderModeToZero()
    else:
        field = step.Downcast().GetDisplacementField()
        grid, warp = Grid.of(field), slicer.vtkOrientedGridTransform()
        warp.SetDisplacementGridData(_vector_image(sitk.GetArrayViewFromImage(field), grid))
    direction = np.eye(4)
    direction[:3, :3] = SIGNS[:, None] * grid.direction[:, ::-1]
    warp.SetGridDirectionMatrix(to_matrix(direction))
    return warp


def _vector_image(vectors: np.ndarray, grid: Grid) -> Any:
    image = vtk.vtkImageData()
    image.SetDimensions(grid.shape[::-1])
    image.SetOrigin(grid.origin * SIGNS)
    image.SetSpacing(grid.spacing[::-1].tolist())
    image.AllocateScalars(vtk.VTK_DOUBLE, 3)
    np.multiply(vectors, SIGNS, out=vtk_to_numpy(image.GetPointData().GetScalars()).reshape(vectors.shape))
    return image
