"""How much an atlas looks like the scan, for picking the best of many without fitting them all."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from gpmm.geometry.grid import Grid
from gpmm.geometry.procrustes import apply_pose
from gpmm.progress import Progress, silent
from gpmm.registration.alignment import align
from gpmm.registration.images.channels import ScanPair
from gpmm.registration.inputs import Side
from gpmm.workflows.segment.fusion import local_correlation
from gpmm.workflows.segment.library import Entry
from gpmm.workflows.segment.outlines import surface_points
from gpmm.workflows.segment.regions import Intensities, SegmentBox
from gpmm.workflows.segment.registering import Options, register_quietly, settings_of

RANKING_ACROSS = 16
"""Aligned atlases are compared with the scan as if the fit's finest scale were the labels' extent over this."""


@dataclass(frozen=True, eq=False)
class RankTask:
    """Scores one atlas, here or on a worker."""

    scan: Intensities
    entry: Entry
    options: Options

    def run(self, progress: Progress = silent) -> float:
        """The mean local correlation round the atlas's labels and landmarks, once it is aligned. It may be -inf."""
        atlas, grid = self.entry.read(), Grid.of(self.scan.image)
        pose, multimodal = self._aligned(atlas)
        points = [] if atlas.segments is None else [surface_points(atlas.segments.mask())]
        if atlas.landmarks is not None:
            points.append(atlas.landmarks.points[atlas.landmarks.placed])
        carried = apply_pose(np.linalg.inv(pose), np.vstack(points))
        carried = carried[grid.contains(carried)]
        if not len(carried):
            return -np.inf
        region = SegmentBox.around(carried, grid, float(np.ptp(carried, axis=0).max()) / RANKING_ACROSS)
        warped = Intensities.of(atlas.image, atlas.name).at(apply_pose(pose, region.grid.points()))
        scan = self.scan.within(region.box)
        correlation = local_correlation(region, scan, warped.reshape(scan.shape), multimodal)
        index = region.grid.to_index(carried).T
        return float(ndimage.map_coordinates(correlation, index, order=0, mode="nearest").mean())

    def crashed(self, cause: str) -> float:
        return -np.inf

    def _aligned(self, atlas: Side) -> tuple[np.ndarray, bool]:
        """The pose, and whether the scans are of two modalities.

        A clear result of the search will do. Weighing its rivals by coarse fits takes three times as long.
        """
        settings, image = settings_of(self.options), self.scan.image
        is_open = isinstance(settings.alignment, str) and settings.alignment == "auto"
        if is_open and settings.similarity != "multimodal":
            mask, exclude = self.options.get("fixed_mask"), self.options.get("fixed_exclude")
            scans = ScanPair(Side.read("fixed", image, image, mask=mask, exclude=exclude), atlas, settings)
            if scans.ct_count != 1:
                found = align(*scans.overviews, mirror=settings.mirror)
                if found.clear:
                    return found.pose, False
        result = register_quietly(image, atlas.image, {**self.options, "deformable": False, "keep_failed": True})
        return result.pose, result.settings.similarity == "multimodal"
