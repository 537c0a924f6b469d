"""From registered atlases to the result: their segments, landmarks and markers, fused."""

from __future__ import annotations

import warnings
from dataclasses import replace

from gpmm.errors import GPMMWarning, InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.labels import label_key
from gpmm.geometry.landmarks import Landmarks, listing
from gpmm.progress import Progress, silent
from gpmm.workflows.segment.fits import AtlasFit
from gpmm.workflows.segment.labels import fused_labels
from gpmm.workflows.segment.library import Library
from gpmm.workflows.segment.points import fused_markers
from gpmm.workflows.segment.regions import Intensities
from gpmm.workflows.segment.result import Segmented


def fuse(
    scan: Intensities,
    library: Library,
    fits: list[AtlasFit],
    landmarks: Landmarks | None,
    refine: bool,
    progress: Progress = silent,
    by_match: bool = True,
) -> Segmented:
    """The result with these landmarks, which does not yet say what became of each atlas.

    With `by_match`, an atlas counts for more where it looks like the scan.
    """
    if not library.segments:
        return Segmented(None, {}, {}, (), landmarks, (), scan.image)
    carried = {key for fit in fits for key in fit.outlines}
    if lost := [segment.name for segment in library.segments if label_key(segment.name) not in carried]:
        message = f"These segments are left out, as no atlas that has them could be fitted: {listing(lost)}."
        warnings.warn(message, GPMMWarning, stacklevel=3)
    fused = fused_labels(scan, library, fits, refine, by_match, progress)
    if not fused.confidence and (landmarks is None or not landmarks.placed.any()):
        raise InputError("None of the atlases' segments lies in the scan. Check that it shows the labelled anatomy.")
    segmentation = replace(fused.segmentation, markers=fused_markers(fits, Grid.of(scan.image)))
    return Segmented(segmentation, fused.confidence, fused.volumes, fused.outside, landmarks, (), scan.image)
