"""Volume nodes as world images, and back."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import SimpleITK as sitk
import slicer
import vtk
from vtkmodules.util.numpy_support import get_vtk_array_type, vtk_to_numpy

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.parallel import chunks, parallel_map
from gpmm.scene.nodes.origins import origin_of
from gpmm.scene.nodes.placement import Placement
from gpmm.scene.nodes.transforms import FLIP, to_array, to_matrix
from gpmm.transforms import warp_image, warp_labels

_copies: dict[int, vtk.vtkDataArray] = {}


def read_volume(node: slicer.vtkMRMLVolumeNode, placement: Placement, deferred: bool = False) -> sitk.Image:
    """A volume as a world image, or with `deferred` as what becomes one in the worker."""
    warp = warp_labels if node.IsA("vtkMRMLLabelMapVolumeNode") else warp_image
    return placement.image(*_node_voxels(node), warp, deferred, origin_of(node, placement.moves))


def grid_of(node: slicer.vtkMRMLVolumeNode, placement: Placement) -> Grid:
    """The grid of the image that `read_volume` gives."""
    return placement.grid(_node_voxels(node)[1])


def _node_voxels(node: slicer.vtkMRMLVolumeNode) -> tuple[np.ndarray, Grid]:
    data = node.GetImageData()
    if data is None or not data.GetNumberOfPoints() or data.GetPointData().GetScalars() is None:
        raise InputError(f"{node.GetName()} is empty. Choose a volume that holds an image.")
    matrix = vtk.vtkMatrix4x4()
    node.GetIJKToRASMatrix(matrix)
    return voxels_of(data, matrix)


def write_volume(node: slicer.vtkMRMLVolumeNode, image: sitk.Image) -> None:
    data = vtk.vtkImageData()
    node.SetIJKToRASMatrix(fill(data, image))
    node.SetAndObserveImageData(data)


def write_box(node: slicer.vtkMRMLVolumeNode, box: tuple[slice, ...], image: sitk.Image) -> None:
    """Overwrite a box of a volume's voxels, in numpy's order."""
    _node_voxels(node)[0][box] = sitk.GetArrayViewFromImage(image)
    node.GetImageData().GetPointData().GetScalars().Modified()
    node.GetImageData().Modified()


def voxels_of(data: vtk.vtkImageData, index_to_ras: vtk.vtkMatrix4x4) -> tuple[np.ndarray, Grid]:
    """A view of VTK's voxels, and their grid."""
    shape = data.GetDimensions()[::-1]
    matrix = FLIP @ to_array(index_to_ras)
    array = vtk_to_numpy(data.GetPointData().GetScalars())
    origin = matrix[:3] @ [*data.GetExtent()[::2], 1]
    return array.reshape(*shape, *array.shape[1:]), Grid(shape, origin, matrix[:3, 2::-1])


def fill(data: vtk.vtkImageData, image: sitk.Image) -> vtk.vtkMatrix4x4:
    """Copy an image's voxels into VTK's, and return the matrix from their indices to RAS."""
    data.SetDimensions(image.GetSize())
    data.GetPointData().SetScalars(_copies.pop(id(image)) if id(image) in _copies else scalars_of(image))
    grid = Grid.of(image)
    matrix = np.eye(4)
    matrix[:3] = np.column_stack([grid.steps[:, ::-1], grid.origin])
    return to_matrix(FLIP @ matrix)


def scalars_of(image: sitk.Image) -> vtk.vtkDataArray:
    """A copy of an image's voxels. Any thread may make it."""
    source = sitk.GetArrayViewFromImage(image).reshape(-1)
    data = vtk.vtkImageData()
    data.SetDimensions(image.GetSize())
    data.AllocateScalars(get_vtk_array_type(source.dtype), image.GetNumberOfComponentsPerPixel())
    target = vtk_to_numpy(data.GetPointData().GetScalars()).reshape(-1)
    parallel_map(lambda part: np.copyto(target[part], source[part]), chunks(len(source), 2**24))
    return data.GetPointData().GetScalars()


@contextmanager
def using_copies(copies: Iterable[tuple[sitk.Image, vtk.vtkDataArray]]) -> Iterator[None]:
    """Within the block, the first node to take one of these images takes its ready `scalars_of`."""
    _copies.update((id(image), scalars) for image, scalars in copies)
    try:
        yield
    finally:
        _copies.clear()
