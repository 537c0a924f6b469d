"""Carrying data to the other scan, and the volumes of segments on both."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import SimpleITK as sitk

from gpmm import transforms
from gpmm.errors import GPMMWarning
from gpmm.evaluation.report.tables import TextTable
from gpmm.evaluation.segments import Box, Regions
from gpmm.geometry.grid import Grid
from gpmm.geometry.segmentation import Segmentation
from gpmm.geometry.volumes import new_image
from gpmm.progress import Progress
from gpmm.transforms.chain import thinning

Row = tuple[str, str, float, float]
"""A segment's name, where it was drawn, and its fixed and moving volumes in cubic millimetres."""
_PROBES = 24


def carry_all(
    cargo: Sequence[tuple[Any, bool]],
    transform: sitk.Transform,
    fixed: Grid,
    moving: Grid,
    progress: Progress,
    drawn: Sequence[Row] = (),
) -> dict[str, Any]:
    """The copies that were "carried" and "carried_back", and the "volumes" of their segments and of those `drawn`."""
    made: dict[str, Any] = {"carried": [], "carried_back": []}
    rows = list(drawn)
    for number, (data, back) in enumerate(cargo):
        progress(number / len(cargo), "Carrying")
        copy, volumes = carry(data, transform, moving if back else fixed, back)
        made["carried_back" if back else "carried"].append(copy)
        rows += volumes
    if rows:
        made["volumes"] = volume_table(rows)
    return made


def carry(data: Any, transform: sitk.Transform, grid: Grid, back: bool) -> tuple[Any, list[Row]]:
    """Moving data on the fixed grid or, with `back`, fixed data on the moving one; and the volumes of any segments.

    A node's class has said whether an image holds labels.
    """
    if isinstance(data, sitk.Image):
        return transforms.warp_image(data, transform, grid, inverse=back), []
    if not isinstance(data, Segmentation):
        return transforms.warp(data, transform, inverse=back), []
    # A nodule fills little of a scan, so only the box in which the segments land is warped.
    drawn = Regions(data)
    source = data.grid.crop(*_union([drawn.box(segment) for segment in drawn.present()], data.grid))
    box = _landing(source, transform, grid, back)
    copy = transforms.warp(data, transform, grid.crop(*box), inverse=back)
    rows = list(_volumes(drawn, Regions(copy), transform, back))
    return replace(copy, layers=tuple(_within(layer, box, grid) for layer in copy.layers)), rows


def volume_table(rows: Iterable[Row]) -> TextTable:
    cells = [
        [name, drawn, f"{fixed / 1000:.4g}", f"{moving / 1000:.4g}", f"{100 * (moving / fixed - 1):.1f}"]
        for name, drawn, fixed, moving in rows
    ]
    return TextTable(["Segment", "Drawn on", "Fixed (mL)", "Moving (mL)", "Change (%)"], cells, 2)


def _union(boxes: list[Box], grid: Grid) -> Box:
    axes = zip(*boxes or [(slice(0, 1),) * grid.dimension])
    return tuple(slice(min(own.start for own in axis), max(own.stop for own in axis)) for axis in axes)


def _landing(source: Grid, transform: sitk.Transform, grid: Grid, back: bool) -> Box:
    """A box of the grid that holds all of the source once it is carried. It has at least one voxel."""
    index = np.indices((_PROBES,) * 3).reshape(3, -1).T / (_PROBES - 1) * source.shape - 0.5
    landed = grid.to_index(transforms.map_points(transform, source.to_world(index), inverse=not back))
    steps = [np.abs(np.diff(landed.reshape(*(_PROBES,) * 3, 3), axis=axis)).max((0, 1, 2)) for axis in range(3)]
    margin, last = np.max(steps, axis=0) + 1, np.subtract(grid.shape, 1)
    low, high = (np.clip(end, 0, last) for end in (landed.min(0) - margin, landed.max(0) + margin))
    return tuple(slice(int(start), int(stop) + 1) for start, stop in zip(low, high))


def _within(part: sitk.Image, box: Box, grid: Grid) -> sitk.Image:
    """The part on the whole grid, all of which Segment Editor then lets the user paint."""
    voxels = sitk.GetArrayViewFromImage(part)
    image, array = new_image(grid.shape[::-1], voxels.dtype)
    array[box] = voxels
    return grid.place(image)


def _volumes(drawn: Regions, copy: Regions, transform: sitk.Transform, back: bool) -> Iterator[Row]:
    """The copy's volume comes from the Jacobian, since a count of its voxels is coarse and ends with the scan."""
    fixed = drawn if back else copy
    for segment in drawn.present():
        volume = expected = drawn.volume(segment)
        if count := np.count_nonzero(mask := fixed.mask(segment)):
            grid = fixed.grid.crop(*fixed.box(segment))
            every = thinning(grid, 100_000 * mask.size // int(count))
            every = every if mask[every].any() else thinning(grid, mask.size)
            ratio = float(sitk.GetArrayFromImage(transforms.jacobian(transform, grid.crop(*every)))[mask[every]].mean())
            expected = volume * ratio if back else volume / ratio
            yield (segment.name, "fixed", volume, expected) if back else (segment.name, "moving", expected, volume)
        if copy.volume(segment) < 0.7 * expected:
            warnings.warn(
                f"Only {copy.volume(segment) / expected:.0%} of the segment {segment.name} was carried. "
                "It reaches past the other scan, or is thinner than that scan's voxels.",
                GPMMWarning,
                stacklevel=2,
            )
