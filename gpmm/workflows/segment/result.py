"""What `segment` returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.geometry.landmarks import Landmarks
from gpmm.geometry.segmentation import Segmentation
from gpmm.pictures.tables import TextTable

CHECK_BELOW = 0.7
"""A segment with less confidence is marked for checking."""
TEMPLATE = "template"
"""The name of a model's template, as an atlas."""


@dataclass(frozen=True)
class AtlasOutcome:
    """What became of one atlas.

    Attributes
    ----------
    name
        The atlas's name.
    status
        "used", "failed" or "not picked".
    messages
        Why its fit failed, or the doubts about it.
    transform
        From points of the scan to the atlas's, if it was used.

    Examples
    --------
    >>> gpmm.segment("fixed.nrrd", [("moving.nrrd", "M.seg.nrrd")], deformable=False).atlases[0].status
    'used'
    """

    name: str
    status: str
    messages: tuple[str, ...] = ()
    transform: sitk.Transform | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Segmented:
    """A scan's segments and landmarks, as `gpmm.segment` finds them. It prints as a table.

    Attributes
    ----------
    segmentation
        On the scan's grid. None if the atlases have only landmarks.
    confidence
        For each segment by name, an estimate from 0 to 1 of its Dice overlap with the truth. Check the lowest first.
    volumes
        For each segment by name, in cubic millimetres, or square ones in 2D.
    outside
        The names of the segments that were left out because they lie outside the scan.
    landmarks
        In LPS millimetres, or None. Those outside the scan are unplaced. Their covariances hold the atlases' scatter
        and the fits' uncertainty.
    atlases
        In the order given, each one's `name`, `status` ("used", "failed" or "not picked"), `messages`, and `transform`
        from the scan to the atlas. A model's template is the only one.
    scan
        The image that was segmented.

    Examples
    --------
    >>> print(gpmm.segment("fixed.nrrd", [("moving.nrrd", "M.seg.nrrd")], deformable=False))
    Atlases fused: 1 of 1.
    Segment  Volume (mm3)  Confidence
    ...
    """

    segmentation: Segmentation | None
    confidence: dict[str, float]
    volumes: dict[str, float]
    outside: tuple[str, ...]
    landmarks: Landmarks | None
    atlases: tuple[AtlasOutcome, ...]
    scan: sitk.Image

    def labels(self) -> sitk.Image:
        """The segments as one label image.

        Returns
        -------
        sitk.Image
            As `Segmentation.labels` gives it.
        """
        if self.segmentation is None:
            raise InputError("The atlases have only landmarks, so there are no labels.")
        return self.segmentation.labels()

    def summary(self) -> dict[str, Any]:
        """The confidences, the volumes, and what became of each atlas.

        Returns
        -------
        dict
            Ready for JSON. Atlases go by their numbers, since a file's name may be a patient's.
        """
        return {
            "segments": [
                {
                    "name": segment.name,
                    "value": segment.value,
                    "confidence": self.confidence[segment.name],
                    "volume_mm3": self.volumes[segment.name],
                }
                for segment in (self.segmentation.segments if self.segmentation else ())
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
        first, *others = self._sentences()
        return "\n".join([first, *([str(self._table())] if self.segmentation else []), *others])

    def _repr_html_(self) -> str:
        from gpmm.pictures import notebook

        if self.segmentation is None:
            assert self.landmarks is not None
            picture = notebook.shape_picture(notebook.Drawn(self.landmarks.points, numbered=True))
            return notebook.summary("Landmarks from atlases", None, picture, notes=self._sentences())
        layers, segments = self.segmentation.layers, self.segmentation.segments
        outlines = [notebook.Outlined(layers[each.layer], each.value, each.name, each.colour) for each in segments]
        picture = notebook.scan_picture(self.scan, outlines)
        return notebook.summary("Segments from atlases", None, self._table(), picture, notes=self._sentences())

    def _table(self) -> TextTable:
        unit = "Volume (mm3)" if self.scan.GetDimension() == 3 else "Area (mm2)"
        rows = [
            [name, f"{self.volumes[name]:,.0f}", f"{value:.2f}", "check" if value < CHECK_BELOW else ""]
            for name, value in self.confidence.items()
        ]
        return TextTable(["Segment", unit, "Confidence", ""], rows)

    def _sentences(self) -> list[str]:
        sentences = [f"Atlases fused: {self._used} of {len(self.atlases)}."]
        if [atlas.name for atlas in self.atlases] == [TEMPLATE]:
            sentences = ["Carried from the model's template."]
        if self.outside:
            sentences.append(f"Outside the scan: {', '.join(self.outside)}.")
        if self.landmarks is not None:
            placed = np.count_nonzero(self.landmarks.placed)
            sentences.append(f"Landmarks in the scan: {placed} of {len(self.landmarks)}.")
        return sentences

    @property
    def _used(self) -> int:
        return sum(atlas.status == "used" for atlas in self.atlases)
