"""The separate bones of a CT."""

from __future__ import annotations

from itertools import product

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.intensities import BONE_ABOVE, UNITS, Window, bounding_box
from gpmm.geometry.segmentation import Segment, Segmentation, default_colour

MAX_VOXELS = 6_000_000
"""A larger box round the skeleton is averaged down to about this."""
MAX_BONES = 60
MIN_BONE_MM, MIN_SHARE = 6.0, 0.002
"""A bone fills a cube with this side, or else a twentieth of the skeleton; and at least this share of it."""
VALLEY = 0.8
"""A voxel lies in a joint space if it has less than this share of the density on both sides of it."""
MAX_CAVITY_MM = 8.0
"""A cavity with less volume than this for each unit of its wall is marrow. A wider one, such as the skull's, is not."""


def find_bones(image: sitk.Image, units: str = "auto") -> Segmentation:
    """Split the bone of a CT into separate bones, each with its marrow.

    Bones that touch without a darker space between them stay one segment.

    Parameters
    ----------
    image
        A CT, in 2D or 3D.
    units
        How it is stored: "hu", "hu+1024" or "hu/1000". By default its values tell.

    Returns
    -------
    Segmentation
        The segments "bone 1", "bone 2" and so on, the largest first, on a grid round the skeleton.

    Raises
    ------
    InputError
        If the image is no CT, or shows no bone.

    Examples
    --------
    >>> hounsfield = np.zeros((40, 60), np.int16)
    >>> hounsfield[:4] = -1000
    >>> hounsfield[15:25, 5:30] = hounsfield[15:25, 32:50] = 900
    >>> [segment.name for segment in find_bones(sitk.GetImageFromArray(hounsfield)).segments]
    ['bone 1', 'bone 2']
    """
    hounsfield, grid = _skeleton(image, units)
    labels = separate_bones(hounsfield, grid)
    if not labels.any():
        raise InputError("The reference shows no bone. Give the bones as a segmentation.")
    segments = (Segment(f"bone {value}", value, default_colour(value)) for value in range(1, int(labels.max()) + 1))
    return Segmentation((grid.image(labels),), tuple(segments))


def separate_bones(hounsfield: np.ndarray, grid: Grid) -> np.ndarray:
    """Number the bones from 1, the largest first.

    Partial volume bridges a joint space, but leaves it darker than the cortex on both sides. So the bones are the
    connected parts of what remains without such valleys, grown back over all bone.
    """
    bone = hounsfield > BONE_ABOVE
    cube = MIN_BONE_MM**grid.dimension / grid.spacing.prod()
    min_voxels = max(min(cube, bone.sum() / 20), MIN_SHARE * bone.sum(), 2**grid.dimension)
    cores = components(bone & ~_valleys(hounsfield, bone), int(min_voxels))
    labels = flooded(np.where(cores <= MAX_BONES, cores, 0).astype(np.uint8), bone, hounsfield)
    for value in range(1, int(labels.max()) + 1):
        _fill_marrow(labels, value, grid.spacing)
    sizes = np.bincount(labels[labels > 0], minlength=1)[1:]
    by_size = [value + 1 for value in np.argsort(-sizes, kind="stable") if sizes[value]]
    numbers = np.zeros(MAX_BONES + 1, np.uint8)
    numbers[by_size] = np.arange(1, len(by_size) + 1)
    return numbers[labels]


def components(inside: np.ndarray, min_voxels: int = 0) -> np.ndarray:
    """The parts of a mask that are connected by faces, numbered from 1 with the largest first."""
    parts = sitk.ConnectedComponent(sitk.GetImageFromArray(inside.astype(np.uint8)))
    return sitk.GetArrayFromImage(sitk.RelabelComponent(parts, min_voxels))


def flooded(
    labels: np.ndarray, within: np.ndarray, density: np.ndarray | None = None, steps: int | None = None
) -> np.ndarray:
    """The labels grown through a mask, from voxel to voxel, for so many steps or as far as they get.

    With a `density` they take the dense voxels first, so that they meet in its valleys, as in a watershed.
    """
    padded = np.pad(labels, 1)
    flat = padded.reshape(-1)
    strides = np.array(padded.strides) // padded.itemsize
    is_open = within & (labels == 0)
    waiting = np.flatnonzero(np.pad(is_open, 1))
    heights = np.zeros(len(waiting)) if density is None else density[is_open]
    levels = np.unique(np.quantile(heights, np.linspace(0, 0.9, 10))) if len(waiting) else np.empty(0)
    for level in levels[::-1]:
        for _ in range(steps or sum(labels.shape)):
            front = np.flatnonzero(heights >= level)
            voxels = waiting[front]
            beside = np.max([flat[voxels + stride] for stride in (*strides, *-strides)], axis=0)
            if not beside.any():
                break
            flat[voxels] = beside
            reached = front[beside > 0]
            waiting, heights = np.delete(waiting, reached), np.delete(heights, reached)
    return padded[(slice(1, -1),) * labels.ndim].copy()


def _skeleton(image: sitk.Image, units: str) -> tuple[np.ndarray, Grid]:
    """The Hounsfield units in the box round all bone."""
    scale = None
    if isinstance(image, sitk.Image) and image.GetNumberOfComponentsPerPixel() == 1:
        voxels, grid = Grid.of(image).reoriented(sitk.GetArrayViewFromImage(image))
        scale = UNITS[Window.of(voxels, "The reference", units).units]
    if scale is None:
        raise InputError("Bones are found only in a CT in Hounsfield units. Give the bones as a segmentation.")
    bone = voxels > scale.stored(BONE_ABOVE)
    box = bounding_box(bone, margin=0.02) if bone.any() else (slice(2),) * grid.dimension
    voxels, grid = voxels[box], grid.crop(*box)
    factors = np.ones(grid.dimension, int)
    while grid.count / factors.prod() > MAX_VOXELS:
        factors[np.argmin(factors * grid.spacing)] += 1
    shape = tuple(int(n) for n in np.array(grid.shape) // factors)
    total = np.zeros(shape, np.float32)
    for offsets in np.ndindex(*factors):
        total += voxels[*(slice(start, n * step, step) for start, n, step in zip(offsets, shape, factors))]
    hounsfield = np.nan_to_num((total / np.float32(factors.prod()) - scale.water) / scale.slope, posinf=0, neginf=0)
    return hounsfield, Grid(shape, grid.to_world((factors - 1) / 2), grid.steps * factors)


def _valleys(hounsfield: np.ndarray, bone: np.ndarray) -> np.ndarray:
    """The bone voxels that have clearly denser ones within two steps on both sides, along an axis or a diagonal."""
    padded = np.pad(hounsfield, 2)
    flat, voxels = padded.reshape(-1), np.flatnonzero(np.pad(bone, 2))
    strides = np.array(padded.strides) // padded.itemsize
    walls = np.zeros(len(voxels), padded.dtype)
    for direction in product((-1, 0, 1), repeat=bone.ndim):
        stride = strides @ direction
        if stride > 0 and np.abs(direction).sum() <= 2:
            ahead = np.maximum(flat[voxels + stride], flat[voxels + 2 * stride])
            behind = np.maximum(flat[voxels - stride], flat[voxels - 2 * stride])
            walls = np.maximum(walls, np.minimum(ahead, behind))
    valleys = np.zeros_like(bone)
    valleys[bone] = flat[voxels] < VALLEY * walls
    return valleys


def _fill_marrow(labels: np.ndarray, value: int, spacing: np.ndarray) -> None:
    """Give a bone all that it encloses, alone or with the faces of the scan."""
    inside = labels == value
    if not inside.any():  # It lay in the marrow of a larger one.
        return
    box = bounding_box(inside, margin=0.01)
    spaces = components(~inside[box])
    volumes = np.bincount(spaces.ravel())
    walls = np.zeros(len(volumes))
    for axis, step in enumerate(spacing):
        along = np.moveaxis(spaces, axis, 0)
        beside_bone = np.maximum(along[1:], along[:-1])[along[1:] != along[:-1]]
        walls += np.bincount(beside_bone, minlength=len(volumes)) / step
    is_marrow = volumes <= MAX_CAVITY_MM * walls
    is_marrow[:2] = False  # The bone itself, and its surroundings
    for axis, end in product(range(labels.ndim), (0, -1)):
        face = spaces.take(end, axis)
        if face.all():  # The scan does not cut the bone here.
            is_marrow[face] = False
    labels[box][is_marrow[spaces]] = value
