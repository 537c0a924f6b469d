"""What the image formats share: the size limit, voxels read in place, and grids made rectangular."""

import math
from collections.abc import Sequence
from io import BufferedIOBase
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from gpmm.geometry.grid import Grid
from gpmm.geometry.segmentation import is_label_map
from gpmm.geometry.volumes import place
from gpmm.io.paths import check_limit

MAX_VOXELS = 2_000_000_000
BLOCK = 1 << 20
"""The bytes read or compressed at a time."""


def check_voxels(path: Path, size: Sequence[int]) -> None:
    check_limit(path, math.prod(map(int, size)), MAX_VOXELS, "voxels", "Crop it, or resample it more coarsely.")


def fill(array: np.ndarray, stream: BufferedIOBase) -> None:
    """Read all of an array's bytes from a stream."""
    memory = array.reshape(-1).view(np.uint8)
    for start in range(0, len(memory), BLOCK):
        block = memory[start : start + BLOCK]
        if stream.readinto(block.data) < len(block):
            raise EOFError("the voxels end early")


def rectangular(grid: Grid) -> Grid:
    """The grid itself, if its axes are at right angles to a tenth of a voxel; or else one round it in its slices."""
    axes, triangle = np.linalg.qr(grid.steps[:, ::-1])
    square = Grid(grid.shape, grid.origin, (axes * np.diag(triangle))[:, ::-1])
    return square if square.matches(grid, 0.1) else Grid.around(grid.corners(), square.spacing, square.direction)


def unsheared(image: sitk.Image, path: Path) -> sitk.Image:
    """An image whose axes are not at right angles, as from a tilted gantry, resampled so that they are."""
    grid = Grid.of(image)
    if np.allclose(grid.direction.T @ grid.direction, np.eye(grid.dimension), atol=1e-5):
        return image
    target = rectangular(grid)
    if target.matches(grid, 0.1):
        return place(image, target)
    check_voxels(path, target.shape)
    resample = sitk.ResampleImageFilter()
    resample.SetReferenceImage(target.image(np.zeros((1,) * grid.dimension, np.uint8)))
    resample.SetSize(target.shape[::-1])
    if is_label_map(image):
        resample.SetInterpolator(sitk.sitkNearestNeighbor)
    else:
        resample.SetDefaultPixelValue(float(np.nanmin(sitk.GetArrayViewFromImage(image))))
    return resample.Execute(image)
