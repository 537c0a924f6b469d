"""Between the scene's RAS, with its parent transforms, and the core's world LPS."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
import slicer
import vtk
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy

from gpmm.geometry.grid import Grid
from gpmm.geometry.procrustes import fit_pose
from gpmm.geometry.rotations import nearest_rotation
from gpmm.mapping.itk import compose
from gpmm.mapping.lattices import moved, thinning
from gpmm.scene.jobs.data import DicomOrigin
from gpmm.scene.nodes.transforms import FLIP, SIGNS, read_steps, to_array
from gpmm.scene.worker.exchange import Deferred, ImageView
from gpmm.transforms import Spline, to_itk


def ancestors(node: slicer.vtkMRMLTransformableNode) -> Iterator[slicer.vtkMRMLTransformNode]:
    """The transforms above a node, nearest first."""
    while (node := node.GetParentTransformNode()) is not None:
        yield node


@dataclass(frozen=True)
class Placement:
    """What takes a node's own coordinates to where the user sees it."""

    transform: vtk.vtkGeneralTransform

    @classmethod
    def of(cls, node: slicer.vtkMRMLTransformableNode, without: slicer.vtkMRMLTransformNode | None = None) -> Placement:
        """A node's placement. If the transform `without` is above the node, it and all above it are left out."""
        return cls.under(node.GetParentTransformNode(), without if without in ancestors(node) else None)

    @classmethod
    def under(
        cls, parent: slicer.vtkMRMLTransformNode | None, top: slicer.vtkMRMLTransformNode | None = None
    ) -> Placement:
        """The placement of any node under this transform, up to the transform `top` or else to the world."""
        transform = vtk.vtkGeneralTransform()
        slicer.vtkMRMLTransformNode.GetTransformBetweenNodes(parent, top, transform)
        return cls(transform)

    @property
    def matrix(self) -> np.ndarray | None:
        """The placement as a matrix in LPS, or None if it is not linear."""
        linear = vtk.vtkTransform()
        if not slicer.vtkMRMLTransformNode.IsGeneralTransformLinear(self.transform, linear):
            return None
        return FLIP @ to_array(linear.GetMatrix()) @ FLIP

    def points(self, points: np.ndarray, inverse: bool = False) -> np.ndarray:
        """LPS points (n, 3) in the world or, with `inverse`, world points in the node's own coordinates."""
        before, after = vtk.vtkPoints(), vtk.vtkPoints()
        before.SetData(numpy_to_vtk(np.ascontiguousarray(points * SIGNS), deep=True))
        after.SetDataTypeToDouble()
        transform = self.transform.GetInverse() if inverse else self.transform
        transform.TransformPoints(before, after)
        return vtk_to_numpy(after.GetData()) * SIGNS

    @property
    def moves(self) -> bool:
        """Whether the node is seen anywhere but at its own coordinates."""
        matrix = self.matrix
        return matrix is None or not np.allclose(matrix, np.eye(4))

    def image(
        self,
        array: np.ndarray,
        grid: Grid,
        warp: Callable[..., sitk.Image],
        deferred: bool = False,
        origin: DicomOrigin | None = None,
    ) -> sitk.Image:
        """Voxels on their own grid as a world image. Only a deforming or shearing placement resamples them.

        With `deferred`, the result is only good for sending to the worker, which does the copying and resampling.
        """
        grid, resampling = self._placed(grid)
        image = ImageView(array, grid) if deferred else grid.image(array)
        if origin is not None:
            image = Deferred(origin.describe, image) if deferred else origin.describe(image)
        if resampling is None:
            return image
        return Deferred(warp, image, *resampling) if deferred else warp(image, *resampling)

    def grid(self, grid: Grid) -> Grid:
        """The grid of the world image that `image` makes."""
        grid, resampling = self._placed(grid)
        return grid if resampling is None else resampling[1]

    def _placed(self, grid: Grid) -> tuple[Grid, tuple[sitk.Transform, Grid] | None]:
        """The grid under a linear placement; and, if that is not enough, how and where to resample it."""
        if (matrix := self.matrix) is None:
            return grid, self._resampling(grid)
        grid = moved(grid, matrix)
        if np.allclose(grid.direction.T @ grid.direction, np.eye(3), atol=1e-4):
            return grid, None
        return grid, (to_itk(np.eye(4)), _upright(grid, grid.corners()))

    def _resampling(self, grid: Grid) -> tuple[sitk.Transform, Grid]:
        """The mapping from the world to a deformed node's own coordinates, and a world grid round the node's."""
        probes = np.vstack([grid.corners(), grid.crop(*thinning(grid, 8000)).points()])
        placed = self.points(probes)
        target = _upright(moved(grid, fit_pose(probes, placed, "rigid")), placed)
        if steps := read_steps(self.transform.GetInverse()):
            return compose(steps), target

        def field(lattice: Grid) -> np.ndarray:
            points = lattice.points()
            return (self.points(points, inverse=True) - points).T.reshape(3, *lattice.shape)

        spline, _ = Spline.fit(field, target, target.extent.max() / 16, target.spacing.min() / 10)
        return to_itk(np.eye(4), spline), target


def _upright(grid: Grid, points: np.ndarray) -> Grid:
    """A grid round the points, with voxels like the given one's but with right angles."""
    return Grid.around(points, grid.spacing, nearest_rotation(grid.direction, reflections=True))
