"""Dose-volume histograms, from the dose at points that are spread evenly through each structure."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from gpmm.evaluation.report.plots import COLOURS, Series, plot
from gpmm.geometry.grid import Grid
from gpmm.geometry.sampling import interpolate
from gpmm.geometry.segmentation import Segment, Segmentation

POINTS = 32_768
"""Per structure. The sampling error of a volume is then under 0.3% of the structure's."""
BAND_STRIDE = 8
"""Every so many of the points are also taken through each posterior draw."""
BAND = (0.05, 0.95)
METRICS = ("d98", "mean", "d2")
_BRIGHTEST = 0.65


@dataclass(frozen=True, eq=False)
class StructureSamples:
    """A segment, as points (POINTS, 3) that each stand for the same volume."""

    segment: Segment
    volume_cc: float
    points: np.ndarray


def sample_structures(segmentation: Segmentation) -> list[StructureSamples]:
    """Those segments that have any volume. Points lie anywhere in their voxels, so that histograms have no steps."""
    structures, grid = [], segmentation.grid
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


@dataclass(frozen=True, eq=False)
class Histogram:
    """A structure's cumulative dose-volume histogram. Doses are in Gy."""

    name: str
    colour: tuple[float, ...]
    volume_cc: float
    d98: Estimate
    """The dose that 98% of the volume gets at least."""
    mean: Estimate
    d2: Estimate
    doses: np.ndarray
    percent: np.ndarray
    """Of the volume that gets at least each of `doses`."""
    percent_low: np.ndarray
    percent_high: np.ndarray
    in_dose_percent: float
    """Of the volume that lies in the dose's grid, in the fraction where that is least. The rest counts as 0 Gy."""
    in_scans_percent: float
    """Likewise in both scans. Elsewhere the registration had nothing to go by."""


def histogram(
    structure: StructureSamples, doses: np.ndarray, draws: np.ndarray | None, levels: np.ndarray, covered: np.ndarray
) -> Histogram:
    """`doses` are at the structure's points, and `draws` (count, n) at every `BAND_STRIDE`-th of them.

    `levels` are the doses at which the curve is given, and `covered` the shares in the dose's grid and in the scans.
    """

    def statistics(values: np.ndarray) -> np.ndarray:
        """For each row of doses: D98, the mean, D2, and then the curve."""
        ordered = np.sort(values)
        d98, d2 = np.quantile(ordered, [0.02, 0.98], axis=1)
        below = np.array([np.searchsorted(row, levels) for row in ordered]) / ordered.shape[1]
        return np.column_stack([d98, ordered.mean(1), d2, 100 * (1 - below)])

    (central,) = statistics(doses[None])
    band = np.full((2, len(central)), np.nan)
    if draws is not None:
        # Differences at the same points cancel the error of having fewer of them.
        changes = statistics(draws) - statistics(doses[None, ::BAND_STRIDE])
        # By this rule, a further draw falls into the band with just the stated probability.
        band = np.maximum(central + np.quantile(changes, BAND, axis=0, method="weibull"), 0)
    d98, mean, d2 = (Estimate(*map(float, (central[k], *band[:, k]))) for k in range(3))
    low, high = np.minimum(band[:, 3:], 100)
    name, colour = structure.segment.name, structure.segment.colour
    return Histogram(name, colour, structure.volume_cc, d98, mean, d2, levels, central[3:], low, high, *100 * covered)


def histogram_plot(histograms: Sequence[Histogram]) -> str:
    """An SVG of the curves and their bands."""
    series = [
        Series(curve.name, curve.doses, curve.percent, colour=colour, band=(curve.percent_low, curve.percent_high))
        for curve, colour in zip(histograms, _distinct_colours(histograms))
    ]
    return plot(series, "Dose (Gy)", "Volume with at least this dose (%)")


def _distinct_colours(histograms: Sequence[Histogram]) -> list[str]:
    """Each structure's own colour, unless it is too like white or an earlier one's."""
    spare = [np.frombuffer(bytes.fromhex(colour[1:]), np.uint8) / 255 for colour in COLOURS]
    used: list[np.ndarray] = []

    def distance(rgb: np.ndarray) -> float:
        return min((float(np.linalg.norm(rgb - other)) for other in used), default=1)

    for curve in histograms:
        rgb = np.clip(curve.colour[:3], 0, 1)
        rgb = rgb * _BRIGHTEST / max(rgb @ [0.299, 0.587, 0.114], _BRIGHTEST)
        used.append(rgb if distance(rgb) > 0.2 else max([rgb, *spare], key=distance))
    return ["#" + bytes(np.rint(255 * rgb).astype(np.uint8)).hex() for rgb in used]
