"""Carrying data to the other scan, and the volumes of segments on both."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk

from gpmm import transforms
from gpmm.errors import GPMMWarning
from gpmm.evaluation.segments import Box, Regions
from gpmm.geometry.grid import Grid, new_image
from gpmm.geometry.segmentation import Segmentation
from gpmm.mapping.lattices import thinning
from gpmm.pictures.tables import TextTable
from gpmm.progress import Progress
from gpmm.scene.jobs.data import SceneData

_PROBES = 24
"""The number of points along each axis of a box by which its landing place is found."""
_JACOBIAN_SAMPLES = 100_000
_MIN_CARRIED_FRACTION = 0.7


class SegmentVolumes(NamedTuple):
    name: str
    drawn_on: str
    """One of "fixed", "moving" and "both"."""
    fixed: float
    """The volume on the fixed scan, in cubic millimetres."""
    moving: float


@dataclass
class Copies:
    """Data that have been carried: to the fixed scan, to the moving one, and to the fixed one by Elastix's result."""

    carried: list[SceneData] = field(default_factory=list)
    carried_back: list[SceneData] = field(default_factory=list)
    elastix_carried: list[SceneData] = field(default_factory=list)
    volumes: TextTable | None = None
    """The segments' volumes on both scans."""


def carry_all(
    to_fixed: Sequence[SceneData],
    to_moving: Sequence[SceneData],
    transform: sitk.Transform,
    fixed: Grid,
    moving: Grid,
    progress: Progress,
    outlined: Sequence[SegmentVolumes] = (),
) -> Copies:
    """Carry data both ways. The table of volumes starts with the segments that are `outlined` on both scans."""
    copies = Copies()
    rows = list(outlined)
    for number, data in enumerate([*to_fixed, *to_moving]):
        progress(number / (len(to_fixed) + len(to_moving)), "Carrying")
        inverse = number >= len(to_fixed)
        copy, volumes = carry(data, transform, moving if inverse else fixed, inverse)
        if inverse:
            copies.carried_back.append(copy)
        else:
            copies.carried.append(copy)
        rows += volumes
    if rows:
        copies.volumes = _volume_table(rows)
    return copies


def carry(
    data: SceneData, transform: sitk.Transform, grid: Grid, inverse: bool
) -> tuple[SceneData, list[SegmentVolumes]]:
    """Moving data on the fixed grid or, with `inverse`, fixed data on the moving one; and the volumes of any segments.

    An image is interpolated linearly, since a label map's node has been read as a segmentation.
    """
    if isinstance(data, sitk.Image):
        return transforms.warp_image(data, transform, grid, inverse=inverse), []
    if not isinstance(data, Segmentation):
        return transforms.warp(data, transform, inverse=inverse), []
    # A nodule fills little of a scan, so only the box in which the segments land is warped.
    drawn = Regions(data)
    source = data.grid.crop(*_union([drawn.box(segment) for segment in drawn.present()], data.grid))
    box = _landing(source, transform, grid, inverse)
    copy = transforms.warp(data, transform, grid.crop(*box), inverse=inverse)
    rows = list(_volumes(drawn, Regions(copy), transform, inverse))
    return replace(copy, layers=tuple(_on_whole_grid(layer, box, grid) for layer in copy.layers)), rows


def _volume_table(rows: Iterable[SegmentVolumes]) -> TextTable:
    cells = [
        [name, drawn_on, f"{fixed / 1000:.4g}", f"{moving / 1000:.4g}", f"{100 * (moving / fixed - 1):z.1f}"]
        for name, drawn_on, fixed, moving in rows
    ]
    return TextTable(["Segment", "Drawn on", "Fixed (mL)", "Moving (mL)", "Change (%)"], cells, 2)


def _union(boxes: list[Box], grid: Grid) -> Box:
    """The box round all these, or one voxel if there are none."""
    if not boxes:
        return (slice(0, 1),) * grid.dimension
    return tuple(slice(min(span.start for span in axis), max(span.stop for span in axis)) for axis in zip(*boxes))


def _landing(source: Grid, transform: sitk.Transform, grid: Grid, inverse: bool) -> Box:
    """A box of the grid that holds all of the source once it is carried. It has at least one voxel."""
    index = np.indices((_PROBES,) * 3).reshape(3, -1).T / (_PROBES - 1) * source.shape - 0.5
    landed = grid.to_index(transforms.map_points(transform, source.to_world(index), inverse=not inverse))
    steps = [np.abs(np.diff(landed.reshape(*(_PROBES,) * 3, 3), axis=axis)).max((0, 1, 2)) for axis in range(3)]
    margin = np.max(steps, axis=0) + 1
    last = np.subtract(grid.shape, 1)
    low, high = (np.clip(end, 0, last) for end in (landed.min(0) - margin, landed.max(0) + margin))
    return tuple(slice(int(start), int(stop) + 1) for start, stop in zip(low, high))


def _on_whole_grid(part: sitk.Image, box: Box, grid: Grid) -> sitk.Image:
    """The part on the whole grid, all of which Segment Editor then lets the user paint."""
    voxels = sitk.GetArrayViewFromImage(part)
    image, array = new_image(grid.shape[::-1], voxels.dtype)
    array[box] = voxels
    return grid.place(image)


def _volumes(drawn: Regions, copy: Regions, transform: sitk.Transform, inverse: bool) -> Iterator[SegmentVolumes]:
    """Each segment's volumes. The copy's comes from the Jacobian: a voxel count is coarse, and ends with the scan."""
    on_fixed = drawn if inverse else copy
    for segment in drawn.present():
        volume = expected = drawn.volume(segment)
        mask = on_fixed.mask(segment)
        if mask.any():
            ratio = _mean_jacobian(transform, on_fixed.grid.crop(*on_fixed.box(segment)), mask)
            if inverse:
                expected = volume * ratio
                yield SegmentVolumes(segment.name, "fixed", volume, expected)
            else:
                expected = volume / ratio
                yield SegmentVolumes(segment.name, "moving", expected, volume)
        if copy.volume(segment) < _MIN_CARRIED_FRACTION * expected:
            warnings.warn(
                f"Only {copy.volume(segment) / expected:.0%} of the segment {segment.name} was carried. "
                "It reaches past the other scan, or is thinner than that scan's voxels.",
                GPMMWarning,
                stacklevel=2,
            )


def _mean_jacobian(transform: sitk.Transform, grid: Grid, mask: np.ndarray) -> float:
    """Moving volume over fixed volume, from a sample of the voxels of a mask on a fixed grid."""
    every = thinning(grid, _JACOBIAN_SAMPLES * mask.size // int(np.count_nonzero(mask)))
    if not mask[every].any():
        every = thinning(grid, mask.size)
    jacobian = sitk.GetArrayFromImage(transforms.jacobian(transform, grid.crop(*every)))
    return float(jacobian[mask[every]].mean())
