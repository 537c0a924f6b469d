"""From the user's two sides to the scans that are matched."""

from __future__ import annotations

import warnings
from dataclasses import replace
from functools import cached_property

import numpy as np
import SimpleITK as sitk

from gpmm.errors import GPMMWarning, InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.intensities import Window
from gpmm.geometry.procrustes import apply_pose
from gpmm.geometry.segmentation import Segmentation
from gpmm.parallel import parallel_map
from gpmm.registration.inputs import Side
from gpmm.registration.patches import MARGIN, Channel
from gpmm.registration.scan import Scan, Source
from gpmm.registration.similarity import SIMILARITIES, Correlation, Overlap

BONE = (75, 250)
"""The window, in Hounsfield units, in which bones are matched alone."""
BESIDE_BONE = 0.6
"""The weight of all intensities, when the bones are matched too."""


class Scans:
    """Both images, prepared once, at any place and resolution."""

    def __init__(self, fixed: Side, moving: Side, similarity: str) -> None:
        if similarity not in (*SIMILARITIES, "none"):
            raise InputError(f"Unknown similarity {similarity!r}. Choose one of {', '.join(SIMILARITIES)} or none.")
        if similarity == "none" and fixed.segments is None:
            raise InputError("With the similarity none, segments drive the fit. Give fixed and moving segments.")
        self.sides, self.similarity = (fixed, moving), SIMILARITIES.get(similarity)
        windows = parallel_map(lambda side: Window.of(sitk.GetArrayViewFromImage(side.image), side.name), self.sides)
        if self.similarity is not None and self.similarity.shared_units:
            windows[1] = windows[1].like(windows[0])
        self.sources = parallel_map(lambda k: Source(self.sides[k].image, self.sides[k].name, windows[k]), range(2))
        self.indicators = _indicators(fixed.segments, moving.segments) if fixed.segments and moving.segments else []

    @property
    def multimodal(self) -> bool:
        return self.similarity is not None and self.similarity.multimodal

    @cached_property
    def overviews(self) -> tuple[Scan, Scan]:
        """All of the anatomy on each side, masked, from which the pose is found."""
        fixed, moving = (self._masked(k, source.overview) for k, source in enumerate(self.sources))
        for side, scan in zip(self.sides, (fixed, moving)):
            if side.exclude is not None and scan.valid is not None and not scan.valid.any():
                raise InputError(f"{side.name} has no anatomy outside its exclusion mask. Exclude less of it.")
        if self.similarity is not None:
            return fixed, moving
        shades = np.linspace(1, 0.5, len(self.indicators), dtype=np.float32)
        fixed, moving = (
            replace(scan, values=np.max([s * scan.covered(pair[k]) for s, pair in zip(shades, self.indicators)], 0))
            for k, scan in enumerate((fixed, moving))
        )
        return fixed, moving

    def box(self, corners: np.ndarray | None) -> Grid:
        """The voxels of the fixed anatomy, or those of them within the corners."""
        source = self.sources[0]
        return source.grid.crop(*source.slices(source.overview.grid.corners() if corners is None else corners))

    def channels(self, box: Grid, pose: np.ndarray, voxel: float, masked: bool = True) -> list[Channel]:
        """What there is to match within a box of the fixed image, good for samples `voxel` apart."""
        corners = box.pad(1).corners()
        places = (corners, apply_pose(pose, box.centre + (1 + 2 * MARGIN) * (corners - box.centre)))
        fixed, moving = (
            self._masked(k, source.region(own, voxel), masked)
            for k, (source, own) in enumerate(zip(self.sources, places))
        )
        found = [] if self.similarity is None else [Channel(fixed, moving, self.similarity)]
        for pair in self.indicators:
            shapes = [replace(scan, values=scan.covered(own).astype("f4")) for scan, own in zip((fixed, moving), pair)]
            found.append(Channel(shapes[0], shapes[1], Overlap))
        return found

    @property
    def show_bone(self) -> bool:
        """Whether both are CT, with values from below water up to bone, and are compared by correlation."""
        windows = [source.window for source in self.sources]
        return self.similarity is Correlation and all(w.low + 50 < w.water < w.high - BONE[1] for w in windows)

    def with_bones(self, channels: list[Channel]) -> list[Channel]:
        """The channels and one more, in which air, fat and muscle look alike, as do bone and metal."""
        whole, *segments = channels
        fixed, moving = parallel_map(
            lambda own: _bones(own[0], own[1].window), zip((whole.fixed, whole.moving), self.sources)
        )
        return [replace(whole, weight=BESIDE_BONE), Channel(fixed, moving, Correlation), *segments]

    def _masked(self, which: int, scan: Scan, keep: bool = True) -> Scan:
        side = self.sides[which]
        return scan.masked(side.mask if keep else None, side.exclude)


def _bones(scan: Scan, window: Window) -> Scan:
    low, high = (np.add(BONE, window.water - window.low) / (window.high - window.low)).astype(np.float32)
    values = (scan.values - low) / (high - low)
    return replace(scan, values=np.clip(values, 0, 1, out=values))


def _indicators(fixed: Segmentation, moving: Segmentation) -> list[tuple[sitk.Image, sitk.Image]]:
    """Pairs of masks in which the segments of the same name coincide. Many segments share a few, by a binary code."""
    first, second = ({segment.name.casefold() for segment in own.segments} for own in (fixed, moving))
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
