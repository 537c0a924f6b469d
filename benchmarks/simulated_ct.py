"""A CT-like volume from the closed surface of a bone."""

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkImagingStencil import vtkImageStencilToImage, vtkPolyDataToImageStencil

from gpmm.geometry.grid import Grid
from gpmm.geometry.mesh import Mesh
from gpmm.geometry.polydata import to_polydata
from gpmm.geometry.surface import Surface
from gpmm.kernels import principal_axes

VOXEL, THICKNESS, BLUR, MARGIN = 1.0, 3.0, 0.6, 12.0
"""Millimetres. The blur is a Gaussian's standard deviation."""
CORTEX, MARROW, SURROUNDINGS, NOISE = 1200, 100, 40, 25
"""Hounsfield units."""


def simulated_ct(bone: Surface, seed: int) -> sitk.Image:
    """The scan follows the bone's principal axes. Voxels on an interface mix both tissues."""
    axes = principal_axes(bone.points).T
    axes[:, 0] *= -np.sign(np.linalg.det(axes))  # ITK reverses the order of the axes, and is then right-handed.
    grid = Grid.around(bone.points, VOXEL, axes).pad(round(MARGIN / VOXEL))
    depth = _depth(bone, grid)
    in_bone, in_marrow = (np.clip((depth - below) / VOXEL + 0.5, 0, 1) for below in (0, THICKNESS))
    sharp = SURROUNDINGS + (CORTEX - SURROUNDINGS) * in_bone + (MARROW - CORTEX) * in_marrow
    noise = NOISE * np.random.default_rng(seed).standard_normal(grid.shape, np.float32)
    return grid.image(np.rint(ndimage.gaussian_filter(sharp, BLUR / VOXEL) + noise).astype(np.int16))


def _depth(bone: Surface, grid: Grid) -> np.ndarray:
    """The signed distance below the surface: exact in and around the cortex, and infinite elsewhere."""
    inside = _inside(bone, grid)
    core = ndimage.binary_erosion(ndimage.minimum_filter(inside, 3), iterations=round(THICKNESS / VOXEL) + 1)
    near = ndimage.maximum_filter(inside, 3) & ~core
    distances = np.full(grid.shape, np.inf, np.float32)
    distances[near] = Mesh.of(bone).closest(grid.to_world(np.argwhere(near))).distances
    return np.where(inside, distances, -distances)


def _inside(bone: Surface, grid: Grid) -> np.ndarray:
    stencil, painter = vtkPolyDataToImageStencil(), vtkImageStencilToImage()
    stencil.SetInputData(to_polydata(Surface(grid.to_index(bone.points)[:, ::-1], bone.triangles)))
    stencil.SetOutputWholeExtent([end for count in grid.shape[::-1] for end in (0, count - 1)])
    painter.SetInputConnection(stencil.GetOutputPort())
    painter.Update()
    return vtk_to_numpy(painter.GetOutput().GetPointData().GetScalars()).reshape(grid.shape) > 0
