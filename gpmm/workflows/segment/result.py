"""What `segment` returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.geometry.landmarks import Landmarks
from gpmm.geometry.segmentation import Segmentation

CHECK_BELOW = 0.7
"""A segment with less confidence is marked for checking."""


@dataclass(frozen=True)
class AtlasOutcome:
    """What became of one atlas."""

    name: str
    status: str
    """One of "used", "failed" and "not picked"."""
    messages: tuple[str, ...] = ()
    """Why its fit failed, or the doubts about it."""
    transform: sitk.Transform | None = None
    """From points of the scan to the atlas's, if it was used."""


@dataclass(frozen=True, eq=False, repr=False)
class Segmented:
    """A scan's segments and landmarks, as its atlases have them."""

    segmentation: Segmentation | None
    """On the scan's grid. None if the atlases have only landmarks."""
    confidence: dict[str, float]
    """From 0 to 1 for each segment, by name. It ranks segments as their Dice overlap with the truth would."""
    volumes: dict[str, float]
    """In cubic millimetres, or square ones in 2D."""
    outside: tuple[str, ...]
    """The segments that were left out because they lie outside the scan."""
    landmarks: Landmarks | None
    """Those outside the scan are unplaced. Their covariances hold the atlases' scatter and the fits' uncertainty."""
    atlases: tuple[AtlasOutcome, ...]
    """In the order given."""

    def labels(self) -> sitk.Image:
        """One label image, as `Segmentation.labels` gives it."""
        if self.segmentation is None:
            raise InputError("The atlases have only landmarks, so there are no labels.")
        return self.segmentation.labels()

    def summary(self) -> dict[str, Any]:
        """Ready for JSON. Atlases go by their numbers, since a file's name may be a patient's."""
        return {
            "segments": [
                {
                    "name": s.name,
                    "value": s.value,
                    "confidence": self.confidence[s.name],
                    "volume_mm3": self.volumes[s.name],
                }
                for s in (self.segmentation.segments if self.segmentation else ())
            ],
            "outside": list(self.outside),
            "landmarks": 0 if self.landmarks is None else int(self.landmarks.placed.sum()),
            "atlases": [
                {"number": number, "status": atlas.status, "messages": list(atlas.messages)}
                for number, atlas in enumerate(self.atlases, 1)
            ],
        }

    def __repr__(self) -> str:
        return f"<Segmented: {len(self.confidence)} segments, from {self._used} of {len(self.atlases)} atlases>"

    def __str__(self) -> str:
        from gpmm.evaluation.report.tables import TextTable

        lines = [f"Atlases fused: {self._used} of {len(self.atlases)}."]
        if self.segmentation is not None:
            unit = "Volume (mm3)" if self.segmentation.grid.dimension == 3 else "Area (mm2)"
            rows = [
                [name, f"{self.volumes[name]:,.0f}", f"{value:.2f}", "check" if value < CHECK_BELOW else ""]
                for name, value in self.confidence.items()
            ]
            lines.append(str(TextTable(["Segment", unit, "Confidence", ""], rows)))
        if self.outside:
            lines.append(f"Outside the scan: {', '.join(self.outside)}.")
        if self.landmarks is not None:
            lines.append(f"Landmarks in the scan: {np.count_nonzero(self.landmarks.placed)} of {len(self.landmarks)}.")
        return "\n".join(lines)

    @property
    def _used(self) -> int:
        return sum(atlas.status == "used" for atlas in self.atlases)
