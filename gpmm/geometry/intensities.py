"""The range of an image's intensities that holds anatomy."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from gpmm.errors import InputError

BODY = 0.1
"""The normalised intensity above which a voxel counts as anatomy."""
AIR = -1000.0
PADDING_BELOW = -1100.0
"""Nothing is darker than air, so such values are what scanners write outside the scan circle."""
RAW_WATER = 1024
"""Some files hold Hounsfield units plus this."""


@dataclass(frozen=True)
class Window:
    """Maps the background to 0 and the top of the anatomy to 1, whatever the units."""

    low: float
    high: float
    blank: float
    """What stands in for padding and NaN."""
    floor: float
    """Values below this are padding."""

    @classmethod
    def of(cls, array: np.ndarray, name: str) -> Window:
        step = max(1, round((array.size / 100_000) ** (1 / array.ndim)))
        window = cls._of_sample(array[(slice(None, None, step),) * array.ndim]) or cls._of_sample(array)
        if window is None:
            raise InputError(f"{name} is constant, so it has nothing to match. Check that it is the intended image.")
        return window

    @classmethod
    def _of_sample(cls, sample: np.ndarray) -> Window | None:
        values = sample.astype(np.float32).ravel()
        finite = values[np.isfinite(values)]
        if len(finite) < 2:
            return None
        water = _water(finite)
        floor = float(np.finfo(np.float32).min) if water is None else water + PADDING_BELOW
        measured = (values >= floor) & (values < np.inf)
        if not measured.any():
            return None
        blank = float(np.percentile(values[measured], 0.5))
        if water is not None and blank < water - 200:
            blank = water + AIR
        values[~measured] = blank
        low = float(np.percentile(values, 0.5))
        if low == values.max():
            low = float(values.min())
        values -= low
        noise = np.median(np.abs(np.diff(values[:200_000])))
        body = values[values > max(values.mean(), min(7 * noise, values.max() / 2), 0)]
        if not len(body):
            return None
        body = body[body <= 8 * np.percentile(body, 80)]  # metal would otherwise set the range
        return cls(low, low + float(np.percentile(body, 99)), blank, floor)

    @property
    def water(self) -> float:
        """The value of 0 Hounsfield units. It lies below all values if they cannot be in those units."""
        return self.floor - PADDING_BELOW

    def like(self, other: Window) -> Window:
        """With the other window's scale if their units seem alike, and with its offset too unless both ends differ."""
        span, gaps = other.high - other.low, np.array([self.low - other.low, self.high - other.high])
        if not 0.4 < (self.high - self.low) / span < 2.5:
            return self
        low = self.low if (gaps > 0.3 * span).all() or (gaps < -0.3 * span).all() else other.low
        return replace(self, low=low, high=low + span)

    def apply(self, array: np.ndarray) -> np.ndarray:
        """A float32 copy, from 0 to 1."""
        values = array.astype(np.float32)
        if array.dtype.kind == "f" or self.blank > self.low:
            values[~((values >= self.floor) & (values < np.inf))] = self.blank
        values -= np.float32(self.low)
        values *= np.float32(1 / (self.high - self.low))
        return np.clip(values, 0, 1, out=values)


def _water(values: np.ndarray) -> int | None:
    """The value of water if these are read as Hounsfield units, or None if much anatomy is beyond their range."""
    varying = values[values > values.min()]

    def share(low: float, high: float) -> float:
        return np.count_nonzero((varying >= low) & (varying < high)) / max(len(varying), 1)

    # Soft tissue makes a sharp peak round water. Bone, in plain units, thins out towards 1000.
    if share(RAW_WATER - 150, RAW_WATER + 150) > max(0.1, 2 * share(400, 700), 10 * share(-900, -200)):
        return RAW_WATER
    dark = varying[varying < PADDING_BELOW]
    commonest = np.unique(dark, return_counts=True)[1].max(initial=0)  # A second kind of padding.
    return None if len(dark) - commonest > 0.25 * len(varying) or share(3072, np.inf) > 0.1 else 0


def bounding_box(inside: np.ndarray, margin: float = 0) -> tuple[slice, ...]:
    """The slices that hold every true voxel, grown by `margin` times their length and then by two voxels at least."""
    box = []
    for axis in range(inside.ndim):
        found = np.flatnonzero(inside.any(tuple(k for k in range(inside.ndim) if k != axis)))
        extra = max(2, round(margin * (found[-1] - found[0]))) if margin else 0
        box.append(slice(max(int(found[0]) - extra, 0), min(int(found[-1]) + 1 + extra, inside.shape[axis])))
    return tuple(box)
