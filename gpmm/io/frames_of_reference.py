"""What a file's coordinates mean: whether they are LPS or RAS, and which DICOM scans they belong to.

Coordinates mean the same only within one frame of reference.
"""

import hashlib
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.geometry.metadata import frame_of_reference

DICOM_SUFFIX = ".dcm"


class SeriesIdentity(NamedTuple):
    """What a DICOM scan is recognised by: digests, or None for what is not known."""

    frame: str | None = None
    voxels: str | None = None
    """Tells apart scans that share a frame, as a cone-beam CT may with its planning CT."""

    @classmethod
    def of(cls, image: sitk.Image | None) -> "SeriesIdentity":
        """The identity of a scan, which is empty unless that was read from DICOM."""
        if image is None or frame_of_reference(image) is None:
            return cls()
        sample = sitk.GetArrayViewFromImage(image).ravel()[::101].astype("<f4")
        return cls(frame_of_reference(image), hashlib.sha256(sample.data).hexdigest()[:32])

    def may_share_frame(self, other: "SeriesIdentity") -> bool:
        """Whether the frames of reference are equal, or either is unknown."""
        return None in (self.frame, other.frame) or self.frame == other.frame

    def is_surely(self, other: "SeriesIdentity") -> bool:
        """Whether both are known, and are one scan."""
        return self.voxels is not None and self == other


class SeriesPair(NamedTuple):
    """The two scans that a transform joins."""

    fixed: SeriesIdentity = SeriesIdentity()
    moving: SeriesIdentity = SeriesIdentity()

    def may_share_frames(self, given: "SeriesPair") -> bool:
        """Whether nothing speaks against the given scans lying in the frames of these, each on its own side."""
        return self.fixed.may_share_frame(given.fixed) and self.moving.may_share_frame(given.moving)

    def reversed_by(self, given: "SeriesPair") -> bool:
        """Whether the given scans are evidently these, each in the other's role."""
        if not self.may_share_frames(SeriesPair(given.moving, given.fixed)) or self.fixed.is_surely(self.moving):
            return False
        if not self.may_share_frames(given):
            return True
        return self.fixed.is_surely(given.moving) or self.moving.is_surely(given.fixed)


def check_frame(name: object, frame: str | None, scan_frame: str | None) -> None:
    """Refuse structures or a dose that are known to lie in another frame of reference than their scan."""
    if not SeriesIdentity(frame).may_share_frame(SeriesIdentity(scan_frame)):
        raise InputError(
            f"{name} lies in another frame of reference than its scan, so it was made on another scan. "
            "Give the files that belong together."
        )


def lps_signs(stated: str | None, given: str | None, dimension: int = 3) -> np.ndarray:
    """The factors that take a file's coordinates to LPS. What the file states outranks what the user gave."""
    for space in (stated, given):
        if space is not None and space.upper() not in ("LPS", "RAS"):
            raise InputError(f"Unknown coordinate system {space!r}. Use LPS or RAS.")
    is_ras = (stated or given or "").upper() == "RAS"
    return np.array([-1.0, -1.0, 1.0] if is_ras else [1.0, 1.0, 1.0])[:dimension]
