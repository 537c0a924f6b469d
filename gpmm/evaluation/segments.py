"""How well warped segments cover their partners."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from gpmm.errors import GPMMWarning, InputError
from gpmm.evaluation.coverage import Cuts, identity, within_cuts
from gpmm.geometry.grid import Grid
from gpmm.geometry.labels import label_key
from gpmm.geometry.segmentation import Segment, Segmentation
from gpmm.mapping.chain import Chain
from gpmm.mapping.lattices import thinning
from gpmm.parallel import cores
from gpmm.transforms import jacobian, warp_labels

Box = tuple[slice, ...]

MAX_SURFACE_POINTS = 40_000
"""Distances are measured from an even sample of at most this many of two surfaces' voxels, to all of the other's."""
_JACOBIAN_VOXELS = 1_000_000
"""A segment's mean Jacobian comes from an even sample of at most this many voxels of its box."""
_COARSE_STRIDE = 8
_MAX_LISTED_VALUE = 2**16


@dataclass(frozen=True)
class SegmentScore:
    """How well the warped moving segment covers the fixed one.

    Attributes
    ----------
    name
        That of the fixed segment.
    used_in_fit
        Whether the fit saw it, so that it does not show accuracy.
    dice
        The Dice coefficient, after warping by nearest neighbour, where the fixed scan holds data.
    surface_mean_mm, surface_rms_mm, surface_95_mm
        The mean, RMS and 95th percentile of the distances between the centres of boundary voxels, pooled over both
        directions. They are None if a segment has no surface in view.
    fixed_volume, moving_volume, warped_volume
        In cubic millimetres or, in 2D, square ones.
    volume_change_percent
        How much larger the transform makes the fixed segment: its mean Jacobian determinant, less one.
    """

    name: str
    used_in_fit: bool
    dice: float
    surface_mean_mm: float | None
    surface_rms_mm: float | None
    surface_95_mm: float | None
    fixed_volume: float
    moving_volume: float
    warped_volume: float
    volume_change_percent: float


class Regions:
    """The segments of a segmentation, each read only within its bounding box."""

    def __init__(self, segmentation: Segmentation) -> None:
        self.segmentation = segmentation
        self.grid = segmentation.grid
        self._arrays = [sitk.GetArrayViewFromImage(layer) for layer in segmentation.layers]
        highest = min(max([1, *(segment.value for segment in segmentation.segments)]), _MAX_LISTED_VALUE)
        self._boxes = [dict(enumerate(ndimage.find_objects(array, highest), 1)) for array in self._arrays]

    def box(self, segment: Segment) -> Box:
        """The segment's box with one voxel to spare, or the whole grid for a value too large to have been listed."""
        whole_grid = [slice(0, length) for length in self.grid.shape]
        box = self._boxes[segment.layer].get(segment.value, whole_grid)
        if box is None:  # The segment has no voxels.
            box = [slice(0, 0)] * self.grid.dimension
        return tuple(slice(max(side.start - 1, 0), side.stop + 1) for side in box)

    def mask(self, segment: Segment, box: Box | None = None) -> np.ndarray:
        """Which voxels of a box, by default its bounding box, belong to the segment."""
        return self._arrays[segment.layer][box or self.box(segment)] == segment.value

    def seen(self, segment: Segment, cuts: Cuts) -> np.ndarray:
        """Which voxels of its bounding box belong to the segment, and lie where the scan was not blanked."""
        mask = self.mask(segment)
        for cut in cuts:
            mask &= cut.keeps(self.grid.crop(*self.box(segment)))
        return mask

    def present(self) -> list[Segment]:
        """The segments that have any voxel."""
        return [segment for segment in self.segmentation.segments if self.mask(segment).any()]

    def volume(self, segment: Segment) -> float:
        return float(np.count_nonzero(self.mask(segment)) * abs(np.linalg.det(self.grid.steps)))

    def surface(self, segment: Segment) -> np.ndarray:
        """The centres of the voxels that have a face on the outside. Where the image ends there is no surface."""
        mask = self.mask(segment)
        boundary = np.zeros_like(mask)
        for axis in range(mask.ndim):
            inside, marked = np.moveaxis(mask, axis, 0), np.moveaxis(boundary, axis, 0)
            marked[1:] |= inside[1:] > inside[:-1]
            marked[:-1] |= inside[:-1] > inside[1:]
        index = np.column_stack(np.unravel_index(np.flatnonzero(boundary), mask.shape))
        return self.grid.crop(*self.box(segment)).to_world(index)

    def signature(self, segment: Segment) -> np.ndarray:
        """The centre and the volume, by which a segment is recognised in another file or under another name."""
        centre = self.grid.crop(*self.box(segment)).to_world(ndimage.center_of_mass(self.mask(segment)))
        return np.append(centre, self.volume(segment))

    def among(self, signatures: list[np.ndarray]) -> list[Segment]:
        """The segments that have one of these signatures; all of them, if their union has."""
        if not signatures:
            return []
        union = Regions(Segmentation.of(self.segmentation.mask()))
        return self.present() if union._matching(signatures) else self._matching(signatures)

    def _matching(self, signatures: list[np.ndarray]) -> list[Segment]:
        return [
            segment
            for segment in self.present()
            if np.isclose(self.signature(segment), signatures, atol=1e-3).all(axis=1).any()
        ]


class SegmentPairs:
    """Segments paired by name or else by label value, ready to score any number of transforms.

    `domain` is the fixed image's grid, and `fitted` holds the segmentations and masks that the fit saw.
    """

    def __init__(
        self, fixed: Segmentation, moving: Segmentation, domain: Grid, fitted: Sequence[Segmentation] = ()
    ) -> None:
        self.grid = _extended(fixed.grid, domain)
        if self.grid.shape != fixed.grid.shape:
            layers = tuple(warp_labels(layer, identity(domain.dimension), self.grid) for layer in fixed.layers)
            fixed = replace(fixed, layers=layers)
        self.fixed, self.moving = fixed, moving
        self.fixed_regions, self.moving_regions = Regions(fixed), Regions(moving)
        self.pairs = _pair(self.fixed_regions.present(), self.moving_regions.present())

        signatures = [regions.signature(segment) for regions in map(Regions, fitted) for segment in regions.present()]
        fixed_used, moving_used = self.fixed_regions.among(signatures), self.moving_regions.among(signatures)
        self._used_in_fit = [segment in fixed_used or partner in moving_used for segment, partner in self.pairs]
        self._fixed_surfaces = [self.fixed_regions.surface(segment) for segment, _ in self.pairs]

    def score(self, transform: sitk.Transform, fixed_cuts: Cuts = ()) -> list[SegmentScore]:
        """Warp the moving segments to the fixed ones' grid, by nearest neighbour, and compare.

        What lies beyond the fixed scan's cuts is left out, unless that is a whole segment: no outline there was drawn
        on this scan, and no registration had anything to go by.
        """
        scored_box = self._scored_box(transform)
        layers = tuple(warp_labels(layer, transform, self.grid.crop(*scored_box)) for layer in self.moving.layers)
        warped = Regions(replace(self.moving, layers=layers))
        scores = []
        for (segment, partner), used_in_fit, surface in zip(self.pairs, self._used_in_fit, self._fixed_surfaces):
            box, mask = self.fixed_regions.box(segment), self.fixed_regions.mask(segment)
            cuts = fixed_cuts if self.fixed_regions.seen(segment, fixed_cuts).any() else ()
            seen = self.fixed_regions.seen(segment, cuts)
            shared = np.count_nonzero(seen & warped.mask(partner, _relative(box, scored_box)))
            dice = 2 * shared / (np.count_nonzero(seen) + np.count_nonzero(warped.seen(partner, cuts)))
            surfaces = [points[within_cuts(points, cuts)] for points in (surface, warped.surface(partner))]
            mean_mm, rms_mm, percentile_95_mm = _surface_distances(*surfaces)
            score = SegmentScore(
                segment.name,
                used_in_fit,
                float(dice),
                mean_mm,
                rms_mm,
                percentile_95_mm,
                fixed_volume=self.fixed_regions.volume(segment),
                moving_volume=self.moving_regions.volume(partner),
                warped_volume=warped.volume(partner),
                volume_change_percent=100 * (_mean_jacobian(transform, self.grid.crop(*box), mask) - 1),
            )
            scores.append(score)
        return scores

    def surface_points(self) -> np.ndarray:
        """Points (n, d) on the paired fixed segments."""
        return np.vstack(self._fixed_surfaces)

    def _scored_box(self, transform: sitk.Transform) -> Box:
        """The box that holds the fixed segments and all that may map into the moving ones, from a coarse lattice."""
        d, stride = self.grid.dimension, _COARSE_STRIDE
        lattice = self.grid.pad(stride).crop(*[slice(None, None, stride)] * d)
        mapped = self.moving.grid.to_index(Chain.of(transform, d).on(lattice).T).reshape(*lattice.shape, d)
        # A voxel maps no further from a corner of its lattice cell than the cell's longest mapped edges together.
        margin = 1 + sum(np.abs(np.diff(mapped, axis=axis)).reshape(-1, d).max(axis=0) for axis in range(d))
        low, high = _bounds([self.moving_regions.box(partner) for _, partner in self.pairs])
        is_near = ((mapped > low - margin) & (mapped < high + margin)).all(axis=-1)
        voxels = (np.argwhere(is_near) - 1) * stride
        fixed_bounds = _bounds([self.fixed_regions.box(segment) for segment, _ in self.pairs])
        corners = np.vstack([voxels - stride, voxels + stride + 1, *fixed_bounds])
        starts, stops = np.maximum(corners.min(axis=0), 0), corners.max(axis=0)
        return tuple(map(slice, starts.tolist(), stops.tolist()))


def _bounds(boxes: Sequence[Box]) -> tuple[np.ndarray, np.ndarray]:
    """Along each axis, the first start and the last stop of these boxes."""
    starts = [[side.start for side in box] for box in boxes]
    stops = [[side.stop for side in box] for box in boxes]
    return np.min(starts, axis=0), np.max(stops, axis=0)


def _relative(box: Box, outer: Box) -> Box:
    """The box, counted from the start of an outer one."""
    return tuple(slice(side.start - origin.start, side.stop - origin.start) for side, origin in zip(box, outer))


def _mean_jacobian(transform: sitk.Transform, grid: Grid, mask: np.ndarray) -> float:
    sample = thinning(grid, _JACOBIAN_VOXELS)
    if np.count_nonzero(mask[sample]) >= _JACOBIAN_VOXELS / 100:  # A thin segment needs all its voxels.
        grid, mask = grid.crop(*sample), mask[sample]
    determinants = jacobian(transform, grid)
    return float(sitk.GetArrayViewFromImage(determinants)[mask].mean(dtype=float))


def _surface_distances(first: np.ndarray, second: np.ndarray) -> tuple[float | None, float | None, float | None]:
    """The mean, RMS and 95th percentile of the distances from each surface to the other, pooled."""
    from scipy.spatial import KDTree

    if not len(first) or not len(second):
        return None, None, None
    share = min(MAX_SURFACE_POINTS / (len(first) + len(second)), 1)
    both_ways = []
    for source, target in ((first, second), (second, first)):
        sample = source[even_sample(len(source), max(round(share * len(source)), 1))]
        tree = KDTree(target, leafsize=32, compact_nodes=False, balanced_tree=False)
        both_ways.append(tree.query(sample, workers=cores())[0])
    distances = np.concatenate(both_ways)
    return float(distances.mean()), float(np.sqrt(np.mean(distances**2))), float(np.percentile(distances, 95))


def even_sample(length: int, count: int) -> np.ndarray:
    """At most `count` indices, spread evenly over `range(length)`."""
    return np.linspace(0, length - 1, min(length, count)).round().astype(int)


def _extended(grid: Grid, domain: Grid) -> Grid:
    """The grid continued over the domain. Slicer crops segmentations, and a warped segment may reach further."""
    index = grid.to_index(domain.corners())
    low = np.minimum(np.rint(index.min(axis=0)), 0)
    high = np.maximum(np.rint(index.max(axis=0)) + 1, grid.shape)
    return Grid(tuple(int(length) for length in high - low), grid.to_world(low), grid.steps)


def _pair(fixed: list[Segment], moving: list[Segment]) -> list[tuple[Segment, Segment]]:
    """Each fixed segment that has a moving partner, with that partner."""
    fixed_keys, moving_keys = _pairing_keys(fixed, moving)
    for key in sorted(set(fixed_keys) & set(moving_keys)):
        if fixed_keys.count(key) > 1 or moving_keys.count(key) > 1:
            raise InputError(f"Several segments to check are called {key!r}. Give each its own name.")
    partners = dict(zip(moving_keys, moving))
    pairs = [(segment, partners[key]) for key, segment in zip(fixed_keys, fixed) if key in partners]
    if not pairs:
        raise InputError(
            f"The segments to check have no partners (fixed: {_names(fixed)}; moving: {_names(moving)}). "
            "Give partners the same name or label value."
        )
    unpaired = [segment.name for segment in fixed + moving if not any(segment in pair for pair in pairs)]
    if unpaired:
        message = f"Segments without a partner are not scored: {', '.join(unpaired)}. Partners have the same name."
        warnings.warn(message, GPMMWarning, stacklevel=2)
    return pairs


def _pairing_keys(fixed: list[Segment], moving: list[Segment]) -> tuple[list[str], list[str]]:
    """What segments are paired by: their names, or their values if no name is shared and one side has no names."""
    if len(fixed) == len(moving) == 1:
        return [""], [""]
    fixed_names = [label_key(segment.name) for segment in fixed]
    moving_names = [label_key(segment.name) for segment in moving]
    is_unnamed = any(all(segment.name == str(segment.value) for segment in side) for side in (fixed, moving))
    if is_unnamed and set(fixed_names).isdisjoint(moving_names):
        return [str(segment.value) for segment in fixed], [str(segment.value) for segment in moving]
    return fixed_names, moving_names


def _names(segments: list[Segment]) -> str:
    return ", ".join(segment.name for segment in segments[:20]) or "none"
