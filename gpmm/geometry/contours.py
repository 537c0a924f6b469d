"""The surface of a mask, or of the bone in a scan."""

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid, bounding_box
from gpmm.geometry.intensities import AIR, BODY, UNITS, Units, Window
from gpmm.geometry.surface import Surface

CUT_OFF_SHARE = 0.25
"""A shape is cut off by the image if this share of its widest section lies on one of the image's faces."""
BONE_SURFACE = 200
"""The Hounsfield units at which the surface of bone is drawn."""
MIN_PIECE_SHARE = 0.05
"""Pieces of bone under this share of the largest are left out."""


def bone_threshold(window: Window, hounsfield: float) -> float | None:
    """The stored value of so many Hounsfield units, if the window is that of a CT that shows air."""
    units = UNITS[window.units] or Units(1, 0)
    return float(units.stored(hounsfield)) if window.low < units.stored(AIR / 2) else None


def bone_mask(scan: sitk.Image, name: str, threshold: float | None = None) -> sitk.Image:
    """The larger pieces above a threshold, with their cavities filled.

    By default that is `BONE_SURFACE` or, if the scan is no CT, Otsu's threshold of the brighter half of the body.
    """
    voxels = sitk.GetArrayViewFromImage(scan)
    if threshold is None:
        window = Window.of(voxels, name)
        threshold = bone_threshold(window, BONE_SURFACE)
        if threshold is None:
            threshold = _otsu_threshold(voxels, window)
    above = voxels >= threshold
    if not above.any():
        raise InputError(f"{name} has no voxel of {threshold:g} or more. Give a lower threshold as the segment.")
    pieces = sitk.ConnectedComponent(Grid.of(scan).image(above.view(np.uint8)), True)
    largest = np.bincount(sitk.GetArrayViewFromImage(pieces)[above]).max()
    return sitk.BinaryFillhole(sitk.RelabelComponent(pieces, int(MIN_PIECE_SHARE * largest)) > 0)


def _otsu_threshold(voxels: np.ndarray, window: Window) -> float:
    """The stored value that best splits the brighter half of the body in two."""
    stride = voxels.size // 2_000_000 | 1  # An odd stride does not keep to a few columns.
    values = window.apply(voxels.ravel()[::stride])
    brighter_half = values[values >= np.median(values[values > BODY])]
    otsu = sitk.OtsuThresholdImageFilter()
    otsu.Execute(sitk.GetImageFromArray(brighter_half[None]))
    return window.low + min(otsu.GetThreshold(), 0.6) * (window.high - window.low)


def contour(mask: sitk.Image, name: str, closed: bool = True) -> Surface:
    """The smoothed surface of a 3D mask, wound outwards. Unless `closed`, it stays open where the image cuts it off."""
    from vtkmodules.util.numpy_support import numpy_to_vtk
    from vtkmodules.vtkCommonDataModel import vtkImageData
    from vtkmodules.vtkFiltersCore import vtkFlyingEdges3D, vtkWindowedSincPolyDataFilter

    from gpmm.geometry.polydata import from_polydata

    grid = Grid.of(mask)
    inside = sitk.GetArrayViewFromImage(mask) != 0
    if grid.dimension != 3 or min(grid.shape) < 2 or not inside.any():
        raise InputError(f"{name} is empty or flat. Choose a segment that is painted in 3D.")
    box = bounding_box(inside)
    margins = []  # A layer of background closes the surface on that side.
    for axis in range(3):
        sections = inside.sum(tuple({0, 1, 2} - {axis}))
        margins.append([int(closed or sections[end] < CUT_OFF_SHARE * sections.max()) for end in (0, -1)])
    inside = np.pad(inside[box], margins)
    image = vtkImageData()
    image.SetDimensions(inside.shape[::-1])
    image.GetPointData().SetScalars(numpy_to_vtk(inside.ravel().view(np.uint8), deep=True))
    edges, smoother = vtkFlyingEdges3D(), vtkWindowedSincPolyDataFilter()
    edges.SetInputData(image)
    edges.SetValue(0, 0.5)
    edges.ComputeNormalsOff()
    smoother.SetInputConnection(edges.GetOutputPort())
    smoother.SetNumberOfIterations(20)
    smoother.SetPassBand(0.05)
    smoother.BoundarySmoothingOff()
    smoother.NormalizeCoordinatesOn()
    smoother.Update()
    if not smoother.GetOutput().GetNumberOfCells():
        raise InputError(f"{name} fills its whole image, and so has no surface. Choose another segment.")
    in_voxels = from_polydata(smoother.GetOutput())
    points = grid.crop(*box).to_world(in_voxels.points[:, ::-1] - np.array(margins)[:, 0])
    is_mirrored = np.linalg.det(grid.steps[:, ::-1]) < 0
    return Surface(points, in_voxels.triangles[:, ::-1] if is_mirrored else in_voxels.triangles)
