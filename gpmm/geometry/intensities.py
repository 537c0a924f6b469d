"""What an image's values mean: their range, and in CT their units, padding, lung and bone."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from gpmm.errors import InputError
from gpmm.geometry.grid import bounding_box as bounding_box

BODY = 0.1
"""The normalised intensity above which a voxel counts as anatomy."""

# In Hounsfield units.
AIR = -1000.0
PADDING_BELOW = -1100.0
"""Nothing is darker than air, so such values are what scanners write outside the scan circle."""
LUNG_BELOW = -400.0
BONE_ABOVE = 250.0


@dataclass(frozen=True)
class Units:
    """How a CT is stored: `value = water + slope * Hounsfield units`."""

    slope: float
    water: float

    def stored(self, hounsfield: np.ndarray | float) -> np.ndarray:
        """The stored values of Hounsfield units."""
        return self.water + self.slope * np.asarray(hounsfield)


UNITS: dict[str, Units | None] = {
    "hu": Units(1, 0),
    "hu+1024": Units(1, 1024),
    "hu/1000": Units(0.001, 0),
    "other": None,
}
"""By the names that users see. MR, and CT in units of its own, are "other"."""


@dataclass(frozen=True)
class Window:
    """Maps the background to 0 and the top of the anatomy to 1, whatever the units."""

    low: float
    high: float
    blank: float
    """What stands in for padding and NaN."""
    floor: float
    """Values below this are padding."""
    units: str = "other"
    """A key of `UNITS`."""

    @classmethod
    def of(cls, array: np.ndarray, name: str, units: str = "auto") -> Window:
        """The window of a scan's voxels. `units` is a key of `UNITS`, or "auto". A constant scan is refused by name."""
        step = max(1, round((array.size / 100_000) ** (1 / array.ndim)))
        window = cls._of_sample(array[(slice(None, None, step),) * array.ndim], units) or cls._of_sample(array, units)
        if window is None:
            raise InputError(f"{name} is constant, so it has nothing to match. Check that it is the intended image.")
        return window

    @classmethod
    def _of_sample(cls, sample: np.ndarray, units: str) -> Window | None:
        """The window of some voxels, or None if they show no anatomy."""
        values = sample.astype(np.float32).ravel()
        finite = values[np.isfinite(values)]
        if len(finite) < 2:
            return None
        if units == "auto":
            units = recognised_units(finite)
        scale = UNITS[units]
        if scale is None and _within_hounsfield_range(finite):
            scale = UNITS["hu"]  # A CT of bone alone has no soft tissue to be known by, but it may have padding.
        floor = float(np.finfo(np.float32).min if scale is None else scale.stored(PADDING_BELOW))
        measured = (values >= floor) & (values < np.inf)
        if not measured.any():
            return None
        blank = float(np.percentile(values[measured], 0.5))
        if scale is not None and blank < scale.stored(-200):
            blank = float(scale.stored(AIR))
        values[~measured] = blank
        low = float(np.percentile(values, 0.5))
        if low == values.max():
            low = float(values.min())
        values -= low
        # The body is what lies above the mean and well above the noise, which the differences of neighbours show.
        noise = np.median(np.abs(np.diff(values[:200_000])))
        body = values[values > max(values.mean(), min(7 * noise, values.max() / 2), 0)]
        if not len(body):
            return None
        body = body[body <= 8 * np.percentile(body, 80)]  # Metal would otherwise set the range.
        return cls(low, low + float(np.percentile(body, 99)), blank, floor, units)

    @property
    def is_ct(self) -> bool:
        """Whether the values can be turned into Hounsfield units."""
        return UNITS[self.units] is not None

    @property
    def hounsfield_range(self) -> tuple[float, float]:
        """`low` and `high` of a CT, in Hounsfield units."""
        units = UNITS[self.units]
        assert units is not None
        return (self.low - units.water) / units.slope, (self.high - units.water) / units.slope

    def normalised(self, hounsfield: np.ndarray | float) -> np.ndarray:
        """Where Hounsfield units lie on a CT's scale from 0 to 1, or beyond it."""
        scale = UNITS[self.units]
        assert scale is not None
        return (scale.stored(hounsfield) - self.low) / (self.high - self.low)

    def like(self, other: Window) -> Window:
        """This window with the other's width if the two are similar, and its start too unless both ends are shifted."""
        span = other.high - other.low
        if not 0.4 < (self.high - self.low) / span < 2.5:
            return self
        gaps = np.array([self.low - other.low, self.high - other.high])
        is_shifted = (gaps > 0.3 * span).all() or (gaps < -0.3 * span).all()
        low = self.low if is_shifted else other.low
        return replace(self, low=low, high=low + span)

    def apply(self, array: np.ndarray) -> np.ndarray:
        """A float32 copy, from 0 to 1."""
        values = array.astype(np.float32, order="C")
        if array.dtype.kind == "f" or self.blank > self.low:
            values[~((values >= self.floor) & (values < np.inf))] = self.blank
        values -= np.float32(self.low)
        values *= np.float32(1 / (self.high - self.low))
        return np.clip(values, 0, 1, out=values)


def recognised_units(values: np.ndarray) -> str:
    """The units in which these values show CT's sharp peak of soft tissue round water, with darker matter below."""
    peaks = {"other": -np.inf}
    for name, units in UNITS.items():
        if units is None:
            continue
        hounsfield = (values - units.water) / units.slope
        measured = hounsfield[hounsfield >= PADDING_BELOW]
        if len(measured) < 2 or not _within_hounsfield_range(hounsfield):
            continue
        darkest, brightest = np.percentile(measured, [0.5, 99.5])
        varying = measured[measured > measured.min()]
        soft_tissue = int(np.count_nonzero(np.abs(varying) < 150))
        air = int(np.count_nonzero(np.abs(hounsfield - AIR) < 50))
        # A limb may fill little of a wide field. Only in plain Hounsfield units is noisy air beyond doubt.
        matter = np.count_nonzero(varying > AIR + 100) if name == "hu" else len(varying)
        is_peak = soft_tissue > 0.08 * matter and brightest > 30 and darkest < -50
        # Any image with a dark background has values from 0 to 1000, and those of MR fill the gap below fat.
        has_gap = np.count_nonzero((varying > -600) & (varying < -200)) < 0.35 * soft_tissue
        if is_peak and (name == "hu" or has_gap):
            # Padding and air, 1024 too high, look like air and tissue. But they would leave a body of bone.
            peaks[name] = soft_tissue + air - 3 * int(np.count_nonzero(varying > 800))
    return max(peaks, key=peaks.__getitem__)


def _within_hounsfield_range(values: np.ndarray) -> bool:
    """Whether little lies beyond what CT can measure, apart from up to two values of padding."""
    varying = values[values > values.min()]
    dark = varying[varying < PADDING_BELOW]
    second_padding = np.unique(dark, return_counts=True)[1].max(initial=0)
    too_dark = len(dark) - second_padding
    too_bright = np.count_nonzero(varying > 3072)
    return bool(too_dark <= 0.25 * len(varying) and too_bright <= 0.1 * len(varying))
