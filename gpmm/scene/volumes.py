"""Volume nodes as world images, and back."""

from typing import Any

import numpy as np
import SimpleITK as sitk
import vtk
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.scene.space import FLIP, Placement, to_array, to_matrix
from gpmm.transforms import warp_image, warp_labels


def read_volume(node: Any, placement: Placement, lend: bool = False) -> Any:
    data, matrix = node.GetImageData(), vtk.vtkMatrix4x4()
    if data is None or not data.GetNumberOfPoints() or data.GetPointData().GetScalars() is None:
        raise InputError(f"{node.GetName()} is empty. Choose a volume that holds an image.")
    node.GetIJKToRASMatrix(matrix)
    warp = warp_labels if node.IsA("vtkMRMLLabelMapVolumeNode") else warp_image
    return placement.image(*voxels_of(data, matrix), warp, lend)


def write_volume(node: Any, image: sitk.Image) -> None:
    data = vtk.vtkImageData()
    node.SetIJKToRASMatrix(fill(data, image))
    node.SetAndObserveImageData(data)


def voxels_of(data: Any, index_to_ras: Any) -> tuple[np.ndarray, Grid]:
    """A view of VTK's voxels, and their grid."""
    shape, matrix = data.GetDimensions()[::-1], FLIP @ to_array(index_to_ras)
    array = vtk_to_numpy(data.GetPointData().GetScalars())
    origin = matrix[:3] @ [*data.GetExtent()[::2], 1]
    return array.reshape(*shape, *array.shape[1:]), Grid(shape, origin, matrix[:3, 2::-1])


def fill(data: Any, image: sitk.Image) -> Any:
    """Copy an image's voxels into VTK's, and return the matrix from their indices to RAS."""
    grid, matrix = Grid.of(image), np.eye(4)
    data.SetDimensions(image.GetSize())
    data.GetPointData().SetScalars(numpy_to_vtk(sitk.GetArrayViewFromImage(image).reshape(grid.count, -1), deep=True))
    matrix[:3] = np.column_stack([grid.steps[:, ::-1], grid.origin])
    return to_matrix(FLIP @ matrix)
