"""What a transform does to each lesion or organ: its displacement, Jacobian and change of volume."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import SimpleITK as sitk

from gpmm.evaluation.coverage import Coverage
from gpmm.evaluation.lesions import volume_ratio
from gpmm.evaluation.segments import Regions, even_sample
from gpmm.geometry.grid import Grid
from gpmm.geometry.procrustes import apply_pose
from gpmm.geometry.sampling import interpolate
from gpmm.geometry.segmentation import Segment
from gpmm.transforms import jacobian, map_points

Role = Literal["fixed", "moving"]

_SAMPLED_VOXELS = 10_000
_JACOBIAN_POINTS = 50_000
_MIN_JACOBIAN = 0.01
"""Dividing by a smaller one, as at a fold, would let one voxel decide a volume."""


@dataclass(frozen=True, eq=False)
class Structure:
    """A segment of one scan, as the centres (n, d) of an even sample of its voxels."""

    name: str
    drawn_on: Role
    points: np.ndarray
    volume: float
    spacing: float
    """The shortest side of its voxels."""
    mask: sitk.Image


@dataclass(frozen=True)
class StructureChange:
    """What a transform does to one lesion or organ, from the fixed scan to the moving one, wherever it was drawn.

    The figures rest on up to 10,000 of its voxels.

    Attributes
    ----------
    name
        That of its segment.
    drawn_on
        "fixed" or "moving".
    centre_mm
        Its centre in the fixed scan, in LPS.
    shift_mm
        Its mean displacement, in LPS.
    displacement_mm
        The length of that shift.
    displacement_max_mm
        The displacement of the voxel that moves most.
    displacement_in_body_mm
        The length of the shift without the transform's rigid part, which only says how the patient lay.
    jacobian_min, jacobian_max
        The extremes of the Jacobian determinant within it.
    fixed_volume, moving_volume
        In cubic millimetres or, in 2D, square ones. One is as drawn, and the other follows as `volume_from` says.
    volume_change_percent
        From the fixed volume to the moving one.
    volume_from
        "edge" if both scans show its edge all round. Otherwise "jacobian": the change that the transform follows,
        which can be far less than a lesion's own.
    share_in_both_scans
        How much of it lies where both scans hold data, from 0 to 1. For the rest, the transform is a guess.

    Examples
    --------
    >>> (ulna,) = gpmm.structure_changes("fixed.nrrd", "moving.nrrd", "T.h5", fixed_structures="F.seg.nrrd")
    >>> ulna.name, round(ulna.displacement_mm), round(ulna.displacement_in_body_mm)
    ('ulna', 2, 0)
    """

    name: str
    drawn_on: Role
    centre_mm: list[float]
    shift_mm: list[float]
    displacement_mm: float
    displacement_max_mm: float
    displacement_in_body_mm: float
    jacobian_min: float
    jacobian_max: float
    fixed_volume: float
    moving_volume: float
    volume_change_percent: float
    volume_from: Literal["edge", "jacobian"]
    share_in_both_scans: float


def sample_structures(regions: Regions, segments: Iterable[Segment], drawn_on: Role) -> list[Structure]:
    structures = []
    for segment in segments:
        mask = regions.mask(segment)
        box = regions.grid.crop(*regions.box(segment))
        voxels = np.flatnonzero(mask)
        sample = voxels[even_sample(len(voxels), _SAMPLED_VOXELS)]
        points = box.to_world(np.column_stack(np.unravel_index(sample, mask.shape)))
        structures.append(
            Structure(
                segment.name,
                drawn_on,
                points,
                regions.volume(segment),
                box.spacing.min(),
                box.image(mask.astype(np.uint8)),
            )
        )
    return structures


def structure_change(
    structure: Structure,
    transform: sitk.Transform,
    rigid_pose: np.ndarray,
    images: tuple[sitk.Image, sitk.Image],
    coverages: tuple[Coverage, Coverage],
) -> StructureChange:
    """Carry a structure to the other scan, and measure it. `rigid_pose` is the transform's rigid part.

    `images` and `coverages` are those of the fixed and the moving scan.
    """
    on_fixed = structure.drawn_on == "fixed"
    carried = map_points(transform, structure.points, inverse=not on_fixed)
    fixed, moving = (structure.points, carried) if on_fixed else (carried, structure.points)
    jacobians = jacobian_at(transform, fixed, structure.spacing)
    share_in_both = float(np.mean(coverages[0].contains(fixed) & coverages[1].contains(moving)))
    edge_ratio = None
    if share_in_both == 1:
        local_pose = rigid_pose.copy() if on_fixed else np.linalg.inv(rigid_pose)
        local_pose[:-1, -1] += (carried - apply_pose(local_pose, structure.points)).mean(axis=0)
        own_scan, other_scan = images if on_fixed else images[::-1]
        edge_ratio = volume_ratio(structure.mask, own_scan, other_scan, local_pose)
    if edge_ratio is not None:
        other_volume = structure.volume * edge_ratio
    elif on_fixed:
        other_volume = structure.volume * float(jacobians.mean())
    else:  # The points are spread evenly through the moving volume, each unit of which was 1 / Jacobian.
        other_volume = structure.volume * float(np.mean(1 / np.maximum(jacobians, _MIN_JACOBIAN)))
    fixed_volume, moving_volume = (structure.volume, other_volume) if on_fixed else (other_volume, structure.volume)
    shift = (moving - fixed).mean(axis=0)
    return StructureChange(
        structure.name,
        structure.drawn_on,
        centre_mm=fixed.mean(axis=0).tolist(),
        shift_mm=shift.tolist(),
        displacement_mm=float(np.linalg.norm(shift)),
        displacement_max_mm=float(np.linalg.norm(moving - fixed, axis=1).max()),
        displacement_in_body_mm=float(np.linalg.norm((moving - apply_pose(rigid_pose, fixed)).mean(axis=0))),
        jacobian_min=float(jacobians.min()),
        jacobian_max=float(jacobians.max()),
        fixed_volume=fixed_volume,
        moving_volume=moving_volume,
        volume_change_percent=100 * (moving_volume / fixed_volume - 1),
        volume_from="jacobian" if edge_ratio is None else "edge",
        share_in_both_scans=share_in_both,
    )


def jacobian_at(transform: sitk.Transform, points: np.ndarray, spacing: float) -> np.ndarray:
    """The Jacobian determinant at fixed points (n, d), from a lattice round them that is no finer than `spacing`."""
    box_volume = np.prod(np.ptp(points, axis=0) + spacing)
    lattice = Grid.around(points, max(spacing, (box_volume / _JACOBIAN_POINTS) ** (1 / points.shape[1])))
    if min(lattice.shape) < 3:
        lattice = lattice.pad(1)
    return interpolate(sitk.GetArrayFromImage(jacobian(transform, lattice)), lattice.to_index(points).T)
