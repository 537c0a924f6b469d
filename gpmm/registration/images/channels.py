"""From the user's two sides to the scans that are matched."""

from __future__ import annotations

import warnings
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import compress

import numpy as np
import SimpleITK as sitk

from gpmm.errors import GPMMWarning, InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.intensities import BONE_ABOVE, LUNG_BELOW, Window
from gpmm.geometry.metadata import frame_of_reference, modality
from gpmm.geometry.procrustes import apply_pose
from gpmm.geometry.rotations import nearest_rotation
from gpmm.geometry.segmentation import Segmentation
from gpmm.models.priors.default import typical_size
from gpmm.parallel import parallel_map
from gpmm.registration.alignment.search import has_small_mask
from gpmm.registration.images.edges import edge_directions, edge_strength
from gpmm.registration.images.one_way import ImageData
from gpmm.registration.images.patches import MARGIN, Channel
from gpmm.registration.images.similarity import (
    BlurTolerantCorrelation,
    Brightness,
    Correlation,
    Overlap,
    SquaredDifference,
)
from gpmm.registration.inputs import Side
from gpmm.registration.scan import Scan, Source
from gpmm.registration.settings import Settings

BONE_WINDOW = (40, BONE_ABOVE)
"""In Hounsfield units. Within it, air and fat look alike, as do bone and metal."""
SKELETON_SHARE = 0.3
"""Bone fills less than this share of a body. What fills more is a phantom, a cast, or in other units."""
BESIDE_BONE = 0.6
"""The weight of all intensities, when the bones are matched too."""
COARSE_WEIGHT, COARSE_ACROSS = 0.7, 90
"""Of edges and brightness, which take part on levels with up to this many samples across."""
EDGE_ACROSS = 100
"""Edges are found with this many samples across."""
DIRECTIONS_ACROSS = 110
"""The directions of edges take part on levels with up to this many samples across."""
OVERLAP_MARGIN = 0.1
"""A box reaches beyond the other scan by this share of that scan's size."""
MIN_VOXELS = 16
"""A region of fewer voxels across is fitted together with its surroundings, since it fills too few patches."""


class ScanPair:
    """Both images, prepared once, at any place and resolution."""

    def __init__(self, fixed: Side, moving: Side, settings: Settings, direction: np.ndarray | None = None) -> None:
        """`direction` is that of the axes on which a given model lies."""
        if settings.similarity == "none" and fixed.segments is None:
            raise InputError("With the similarity none, segments drive the fit. Give fixed and moving segments.")
        self.sides, self.similarity = (fixed, moving), settings.similarity
        directions, units = (direction, None), (settings.fixed_units, settings.moving_units)
        windows = parallel_map(lambda k: _window(self.sides[k], units[k]), range(2))
        if self.similarity == "difference":
            windows[1] = windows[1].like(windows[0])
        self.sources = parallel_map(
            lambda k: Source(self.sides[k].image, self.sides[k].name, windows[k], directions[k]), range(2)
        )
        self.indicators = _indicators(fixed.segments, moving.segments) if fixed.segments and moving.segments else []

    def exchanged(self) -> ScanPair:
        """With the moving side as the fixed one."""
        other = copy(self)
        other.sides, other.sources = self.sides[::-1], self.sources[::-1]
        other.overviews, other.wide_overviews = self.overviews[::-1], self.wide_overviews[::-1]
        other.indicators = [pair[::-1] for pair in self.indicators]
        return other

    @property
    def moving_is_smaller(self) -> bool:
        """By the boxes round the anatomy or, if those are equal, by its mass."""
        fixed, moving = (
            (round(np.log(scan.grid.count * scan.grid.spacing.prod()), 3), float(scan.values[::2].sum()))
            for scan in self.overviews
        )
        return moving < fixed

    @property
    def share_frame(self) -> bool:
        """Whether DICOM puts both in one frame of reference. It is only a hint: anonymised scans may all share one."""
        fixed, moving = (frame_of_reference(side.image) for side in self.sides)
        return fixed is not None and fixed == moving

    @property
    def ct_count(self) -> int:
        return sum(source.window.is_ct for source in self.sources)

    @cached_property
    def overviews(self) -> tuple[Scan, Scan]:
        """All of the anatomy on each side, masked, from which the pose is found."""
        fixed, moving = (self._masked(k, source.overview) for k, source in enumerate(self.sources))
        for side, scan in zip(self.sides, (fixed, moving)):
            if side.exclude is not None and scan.valid is not None and not scan.valid.any():
                raise InputError(f"{side.name} has no anatomy outside its exclusion mask. Exclude less of it.")
        if self.similarity != "none":
            return fixed, moving
        shades = np.linspace(1, 0.5, len(self.indicators), dtype=np.float32)
        fixed, moving = (
            replace(scan, values=np.max([s * scan.covered(pair[k]) for s, pair in zip(shades, self.indicators)], 0))
            for k, scan in enumerate((fixed, moving))
        )
        return fixed, moving

    @cached_property
    def wide_overviews(self) -> tuple[Scan, Scan]:
        """The same without masks that keep too little to tell a pose by."""
        fixed, moving = (
            replace(scan, valid=source.overview.valid) if has_small_mask(scan) else scan
            for scan, source in zip(self.overviews, self.sources)
        )
        return fixed, moving

    def box(self, corners: np.ndarray | None = None, side: int = 0) -> Grid:
        """The voxels of the fixed anatomy, or of the moving one for side 1; or those of them within the corners."""
        source = self.sources[side]
        return source.grid.crop(*source.slices(source.overview.grid.corners() if corners is None else corners))

    def masked_box(self, side: int = 0) -> Grid:
        """The same within that side's mask."""
        mask = self.sides[side].mask_box
        return self.box(None if mask is None else mask.corners(), side)

    def regions(self, box: Grid, pose: np.ndarray, voxel: float) -> tuple[Scan, Scan]:
        """Both scans, masked, round a box of the fixed image, good for samples `voxel` millimetres apart."""
        corners = box.pad(1).corners()
        places = (corners, apply_pose(pose, box.centre + (1 + 2 * MARGIN) * (corners - box.centre)))
        fixed, moving = parallel_map(lambda k: self._masked(k, self.sources[k].region(places[k], voxel)), range(2))
        return fixed, moving

    def image_data(
        self, scans: tuple[Scan, Scan], pose: np.ndarray, size: float, settings: Settings, similar: bool
    ) -> ImageData:
        """What there is to match in two regions of `size` millimetres, under settings that leave nothing open.

        Scans that are not `similar` in their pose get more channels, which see further than correlation does.
        """
        channels, multimodal = [], settings.similarity == "multimodal"
        if settings.similarity == "difference":
            channels.append(Channel(*scans, SquaredDifference))
        elif settings.similarity != "none":
            tolerant = settings.subjects == "same" and not multimodal
            channels.append(Channel(*scans, BlurTolerantCorrelation if tolerant else Correlation))
        coarse = size / COARSE_ACROSS
        if not similar and settings.similarity in ("correlation", "multimodal"):
            fixed, moving = parallel_map(lambda scan: edge_strength(scan, size / EDGE_ACROSS), scans)
            channels.append(Channel(fixed, moving, Correlation, COARSE_WEIGHT, coarse))
        if not similar and multimodal and settings.subjects == "different":
            channels += _direction_channels(scans, pose, size)
        if not similar and settings.similarity == "correlation":
            channels.append(Channel(*self._on_one_scale(scans, coarse), Brightness, COARSE_WEIGHT, coarse))
        if settings.similarity == "correlation" and settings.subjects == "different" and all(self.shows_bone):
            fixed, moving = parallel_map(lambda k: self.windowed(k, scans[k], BONE_WINDOW), range(2))
            channels[0] = replace(channels[0], weight=BESIDE_BONE)
            channels.append(Channel(fixed, moving, Correlation))
        for pair in self.indicators:
            fixed, moving = (replace(scan, values=scan.covered(mask).astype("f4")) for scan, mask in zip(scans, pair))
            channels.append(Channel(fixed, moving, Overlap))
        bones = self.bones(scans) if settings.bones == "rigid" else (None, None)
        fixed_surface, moving_surface = (side.surface for side in self.sides)
        if fixed_surface is None or moving_surface is None:
            return ImageData(channels, multimodal, bones)
        return ImageData(channels, multimodal, bones, surfaces=(fixed_surface, moving_surface))

    @property
    def shows_bone(self) -> list[bool]:
        """For each side, whether it is a CT with values from below water up to bone."""
        windows = [source.window for source in self.sources]
        return [bool(w.is_ct and w.normalised(-50) > 0 and w.normalised(BONE_ABOVE) < 1) for w in windows]

    @property
    def shows_skeleton(self) -> bool:
        """Whether each CT shows bone, and no more of it than a body holds."""
        if sum(self.shows_bone) < self.ct_count:
            return False
        shares = []
        for source in compress(self.sources, self.shows_bone):
            values = source.overview.values.ravel()[:: source.overview.grid.count // 50_000 | 1]
            bone, body = (np.count_nonzero(values > source.window.normalised(hu)) for hu in (BONE_ABOVE, LUNG_BELOW))
            shares.append(int(bone) / max(int(body), 1))
        return min(shares, default=1) < SKELETON_SHARE

    def bones(self, scans: tuple[Scan, Scan]) -> tuple[Scan | None, Scan | None]:
        """The indicator of bone in each scan that shows it."""
        fixed, moving = (
            self.windowed(k, scans[k], (BONE_ABOVE - 1, BONE_ABOVE + 1)) if shows else None
            for k, shows in enumerate(self.shows_bone)
        )
        return fixed, moving

    def _on_one_scale(self, scans: tuple[Scan, Scan], voxel: float) -> tuple[Scan, Scan]:
        """Two CT scans in the Hounsfield units that both their windows hold. Others are alike by their windows."""
        if self.ct_count < 2:
            return scans
        ranges = np.array([source.window.hounsfield_range for source in self.sources])
        shared = (ranges[:, 0].max(), ranges[:, 1].min())
        fixed, moving = (self.windowed(k, scan.reduced(voxel), shared) for k, scan in enumerate(scans))
        return fixed, moving

    def windowed(self, side: int, scan: Scan, hounsfield: tuple[float, float]) -> Scan:
        """A scan of one side's CT, from 0 to 1 between two Hounsfield units."""
        low, high = self.sources[side].window.normalised(np.array(hounsfield)).astype(np.float32)
        values = (scan.values - low) / (high - low)
        return replace(scan, values=np.clip(values, 0, 1, out=values))

    def _masked(self, side: int, scan: Scan) -> Scan:
        return scan.masked(self.sides[side].mask, self.sides[side].exclude)


def overlapping(box: Grid, other: Grid, to_box: np.ndarray) -> Grid:
    """The part of a box that another one reaches under a pose, with a margin; all of it if they do not meet."""
    index = box.to_index(apply_pose(to_box, other.corners()))
    low, high = index.min(0), index.max(0)
    margin = np.maximum(OVERLAP_MARGIN * typical_size(other) / box.spacing, (MIN_VOXELS - (high - low)) / 2)
    part = box.crop(*(slice(*ends) for ends in np.maximum([low - margin, high + margin + 2], 0).astype(int).T))
    return part if min(part.shape) > 1 else box


def _window(side: Side, units: str) -> Window:
    if units == "auto" and modality(side.image) in ("MR", "PT", "NM", "US"):
        units = "other"
    voxels, _ = side.grid.reoriented(sitk.GetArrayViewFromImage(side.image))
    return Window.of(voxels, side.name, units)


def _direction_channels(scans: tuple[Scan, Scan], pose: np.ndarray, size: float) -> list[Channel]:
    """Between two people, one contrast curve is too rough a guide. The way that an edge faces tells it from others."""
    fixed_axes = scans[0].grid.direction
    axes = (fixed_axes, nearest_rotation(pose[:-1, :-1], reflections=True) @ fixed_axes)
    fixed, moving = parallel_map(lambda k: edge_directions(scans[k], size / EDGE_ACROSS, axes[k]), range(2))
    return [Channel(*pair, Correlation, COARSE_WEIGHT, size / DIRECTIONS_ACROSS) for pair in zip(fixed, moving)]


def _indicators(fixed: Segmentation, moving: Segmentation) -> list[tuple[sitk.Image, sitk.Image]]:
    """Pairs of masks in which the segments of the same name coincide. Many segments share a few, by a binary code."""
    first, second = ({segment.name.casefold() for segment in side.segments} for side in (fixed, moving))
    if len(first) == len(second) == 1:
        return [(fixed.mask(), moving.mask())]
    names = sorted(first & second)
    if not names:
        raise InputError(
            f"The fixed segments ({', '.join(sorted(first)[:9])}) and the moving ({', '.join(sorted(second)[:9])}) "
            "share no name. Name corresponding segments alike."
        )
    if alone := sorted(first ^ second):
        warnings.warn(f"Left out, as only one side has them: segments {', '.join(alone)}.", GPMMWarning, stacklevel=2)
    codes = [1 << k for k in range(len(names))] if len(names) <= 3 else list(range(1, len(names) + 1))
    groups = [[name for name, code in zip(names, codes) if code >> bit & 1] for bit in range(codes[-1].bit_length())]
    return [(fixed.mask(group), moving.mask(group)) for group in groups]
