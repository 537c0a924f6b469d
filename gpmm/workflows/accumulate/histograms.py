"""Dose-volume histograms, from the dose at points that are spread evenly through each structure."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from gpmm.geometry.grid import Grid
from gpmm.geometry.sampling import interpolate
from gpmm.geometry.segmentation import Segment, Segmentation
from gpmm.pictures.charts import Chart, Series
from gpmm.pictures.colours import PALETTE, to_hex, to_rgb

POINTS = 32_768
"""Per structure. The sampling error of a volume is then under 0.3% of the structure's."""
BAND_STRIDE = 8
"""Every so many of the points are also taken through each posterior draw."""
DRAWS = 38
"""How many draws are taken from each fraction's posterior, in mirrored pairs."""
BAND = (0.05, 0.95)
METRICS = ("d98", "mean", "d2")
_MAX_LUMINANCE = 0.65
_MIN_COLOUR_DISTANCE = 0.2


@dataclass(frozen=True, eq=False)
class StructureSamples:
    """A segment, as points (POINTS, 3) that each stand for the same volume."""

    segment: Segment
    volume_cc: float
    points: np.ndarray


def sample_structures(segmentation: Segmentation) -> list[StructureSamples]:
    """Those segments that have any volume. Points lie anywhere in their voxels, so that histograms have no steps."""
    grid = segmentation.grid
    structures = []
    for segment in segmentation.segments:
        voxels = np.flatnonzero(sitk.GetArrayViewFromImage(segmentation.layers[segment.layer]) == segment.value)
        if not len(voxels):
            continue
        rng = np.random.default_rng(0)
        strata = (np.arange(POINTS) + rng.random(POINTS)) / POINTS
        index = np.column_stack(np.unravel_index(voxels[(strata * len(voxels)).astype(int)], grid.shape))
        points = grid.to_world(index + rng.uniform(-0.5, 0.5, index.shape))
        structures.append(StructureSamples(segment, len(voxels) * abs(np.linalg.det(grid.steps)) / 1000, points))
    return structures


def dose_at(dose: sitk.Image, points: np.ndarray) -> np.ndarray:
    """The dose at points (..., 3), which is 0 outside its grid."""
    grid = Grid.of(dose)
    index = np.moveaxis(grid.to_index(points), -1, 0).astype(np.float32)
    return interpolate(sitk.GetArrayViewFromImage(dose), index) * grid.contains(points)


@dataclass(frozen=True)
class Estimate:
    """A value, and the ends of its 90% band. These are NaN where there is no posterior."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        if np.isnan(self.low):
            return f"{self.value:.2f}"
        return f"{self.value:.2f} ({self.low:.2f}-{self.high:.2f})"


@dataclass(frozen=True, eq=False, repr=False)
class Histogram:
    """A structure's cumulative dose-volume histogram.

    Its bands cover the registrations alone: not the outlines, the dose calculation or motion during a fraction.

    Attributes
    ----------
    name, colour
        Those of its segment.
    volume_cc
        In cubic centimetres.
    d98, mean, d2
        The dose that 98% of the volume gets at least, the mean dose, and the dose that 2% gets at least, in Gy. Each
        has its `value`, and the `low` and `high` end of its 90% band, which are NaN without a deformable registration.
    doses
        The doses, in Gy, at which the curve is given.
    percent, percent_low, percent_high
        The share of the volume that gets at least each of `doses`, and its band.
    in_dose_percent
        The share that lies in the dose's grid, in the fraction where that is least. The rest counts as 0 Gy.
    in_scans_percent
        Likewise, the share that lies where both scans hold data. Elsewhere the registration had nothing to go by.

    Examples
    --------
    >>> day = gpmm.Fraction("cbct_1", "dose_1.dcm", transform="T.h5")
    >>> (target,) = gpmm.accumulate("planning_ct", "RS.dcm", [day]).histograms
    >>> target.name, target.d98.value < target.mean.value < target.d2.value
    ('PTV', True)
    """

    name: str
    colour: tuple[float, ...]
    volume_cc: float
    d98: Estimate
    mean: Estimate
    d2: Estimate
    doses: np.ndarray
    percent: np.ndarray
    percent_low: np.ndarray
    percent_high: np.ndarray
    in_dose_percent: float
    in_scans_percent: float

    def __repr__(self) -> str:
        return f"<Histogram of {self.name}: D98 {self.d98}, mean {self.mean}, D2 {self.d2} Gy>"

    def _repr_html_(self) -> str:
        from gpmm.pictures import notebook

        facts = {"Volume (cc)": self.volume_cc, "D98 (Gy)": self.d98, "Mean (Gy)": self.mean, "D2 (Gy)": self.d2}
        return notebook.summary(self.name, facts, histogram_chart([self]))


def histogram(
    structure: StructureSamples, doses: np.ndarray, draws: np.ndarray | None, levels: np.ndarray, covered: np.ndarray
) -> Histogram:
    """The histogram of the `doses` at a structure's points, with a band from `draws` at every `BAND_STRIDE`-th.

    `levels` are the doses at which the curve is given, and `covered` the shares in the dose's grid and in the scans.
    """
    (central,) = _statistics(doses[None], levels)
    low = high = np.full(len(central), np.nan)
    if draws is not None:
        # Differences at the same points cancel the error of having fewer of them.
        changes = _statistics(draws, levels) - _statistics(doses[None, ::BAND_STRIDE], levels)
        # By this rule, a further draw falls into the band with just the stated probability.
        fall, rise = np.quantile(changes, BAND, axis=0, method="weibull")
        # Almost any error lowers the D98 of a well covered target. The band still reaches the fit's own value.
        low = np.maximum(central + np.minimum(fall, 0), 0)
        high = central + np.maximum(rise, 0)
    d98, mean, d2 = (Estimate(float(central[k]), float(low[k]), float(high[k])) for k in range(3))
    return Histogram(
        structure.segment.name,
        structure.segment.colour,
        structure.volume_cc,
        d98,
        mean,
        d2,
        levels,
        percent=central[3:],
        percent_low=np.minimum(low[3:], 100),
        percent_high=np.minimum(high[3:], 100),
        in_dose_percent=100 * covered[0],
        in_scans_percent=100 * covered[1],
    )


def _statistics(doses: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """For each row of doses: D98, the mean, D2, and then the percentage at or above each level."""
    ordered = np.sort(doses)
    d98, d2 = np.quantile(ordered, [0.02, 0.98], axis=1)
    below = np.array([np.searchsorted(row, levels) for row in ordered]) / ordered.shape[1]
    return np.column_stack([d98, ordered.mean(axis=1), d2, 100 * (1 - below)])


def histogram_chart(histograms: Sequence[Histogram]) -> Chart:
    """The curves and their bands."""
    series = [
        Series(curve.name, curve.doses, curve.percent, colour=colour, band=(curve.percent_low, curve.percent_high))
        for curve, colour in zip(histograms, _distinct_colours(histograms))
    ]
    return Chart(series, "Dose (Gy)", "Volume with at least this dose (%)", "Dose-volume histograms")


def _distinct_colours(histograms: Sequence[Histogram]) -> list[str]:
    """Each structure's colour, darkened if it is near white, and replaced if it is near an earlier one's."""
    used: list[np.ndarray] = []

    def distance_to_used(rgb: np.ndarray) -> float:
        return min((float(np.linalg.norm(rgb - other)) for other in used), default=1)

    for curve in histograms:
        rgb = np.clip(curve.colour[:3], 0, 1)
        luminance = rgb @ [0.299, 0.587, 0.114]
        if luminance > _MAX_LUMINANCE:
            rgb = rgb * _MAX_LUMINANCE / luminance
        if distance_to_used(rgb) <= _MIN_COLOUR_DISTANCE:
            rgb = max([rgb, *map(to_rgb, PALETTE)], key=distance_to_used)
        used.append(rgb)
    return [to_hex(rgb) for rgb in used]
