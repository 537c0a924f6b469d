"""A mesh as a segmentation."""

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.metadata import frame_of_reference, set_frame_of_reference, set_value_kind
from gpmm.geometry.segmentation import Segment, Segmentation, default_colour
from gpmm.geometry.surface import Surface

VOXELS_ALONG = 250
"""Without a reference, so many voxels span the longest side of the mesh's box."""


def voxelised(surface: Surface, reference: sitk.Image | Segmentation | None = None, name: str = "fit") -> Segmentation:
    """One segment of the voxels whose centres a 3D mesh encloses. Openings in the mesh are closed straight across.

    An image as `reference` gives its grid. A segmentation's grid is grown to hold the mesh, since it may be cropped to
    the part of a bone that is left.
    """
    if surface.points.shape[1] != 3 or not len(surface.triangles):
        raise InputError("Only a 3D mesh with triangles encloses voxels. Write the fit as a surface.")
    image = reference.layers[0] if isinstance(reference, Segmentation) else reference
    if image is None:
        grid = Grid.around(surface.points, np.ptp(surface.points, axis=0).max() / VOXELS_ALONG).pad(1)
    elif image.GetDimension() != 3:
        raise InputError("A mesh needs a volume as the reference of its segmentation, not a slice.")
    else:
        grid = Grid.of(image).holding(surface.points) if isinstance(reference, Segmentation) else Grid.of(image)
    inside = _enclosed(Surface(grid.to_index(surface.points)[:, ::-1], surface.triangles), grid.shape)
    if not inside.any():
        raise InputError("The mesh encloses no voxel of the reference. Check that both are in the same space.")
    labels = set_value_kind(grid.image(inside), "labels")
    if image is not None and (frame := frame_of_reference(image)):
        set_frame_of_reference(labels, frame)
    return Segmentation((labels,), (Segment(name, 1, default_colour(1)),))


def _enclosed(surface: Surface, shape: tuple[int, ...]) -> np.ndarray:
    """1 within a mesh whose coordinates are an array's indices, the last axis first."""
    from vtkmodules.util.numpy_support import vtk_to_numpy
    from vtkmodules.vtkFiltersCore import vtkCleanPolyData
    from vtkmodules.vtkImagingStencil import vtkImageStencilToImage, vtkPolyDataToImageStencil

    from gpmm.geometry.polydata import to_polydata

    welder = vtkCleanPolyData()  # An STL file repeats each vertex for each of its triangles.
    welder.SetInputData(to_polydata(surface))
    stencil = vtkPolyDataToImageStencil()
    stencil.SetInputConnection(welder.GetOutputPort())
    stencil.SetOutputWholeExtent([end for length in shape[::-1] for end in (0, length - 1)])
    filler = vtkImageStencilToImage()
    filler.SetInputConnection(stencil.GetOutputPort())
    filler.SetInsideValue(1)
    filler.SetOutputScalarTypeToUnsignedChar()
    filler.Update()
    return vtk_to_numpy(filler.GetOutput().GetPointData().GetScalars()).reshape(shape).copy()
