"""What `accumulate` returns, and its files."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import SimpleITK as sitk

from gpmm import io
from gpmm.io import dicom_rt
from gpmm.io.files.text import write_text
from gpmm.io.tables import write_table
from gpmm.workflows.accumulate.histograms import METRICS, Histogram, histogram_plot

if TYPE_CHECKING:
    from pydicom.dataset import Dataset

DOSE_DICOM, DOSE_IMAGE = "dose.dcm", "dose.nrrd"
TABLE, CURVES, PLOT, FRACTIONS = "dvh.csv", "dvh_curves.csv", "dvh.svg", "fractions.csv"
FILES = (DOSE_DICOM, DOSE_IMAGE, TABLE, CURVES, PLOT, FRACTIONS)


@dataclass(frozen=True, eq=False)
class Registered:
    """What became of one fraction."""

    name: str
    weight: float
    transform: sitk.Transform
    """From planning points to those of the fraction's scan."""
    doubts: tuple[str, ...]
    file: str = ""
    """Where the results' folder keeps the transform, if it does."""
    resumed: bool = False


@dataclass(frozen=True, eq=False)
class Accumulation:
    """The dose of all fractions on the planning scan."""

    dose: sitk.Image
    """In Gy, on the planning scan's grid."""
    histograms: tuple[Histogram, ...]
    """One for each structure that has a volume."""
    fractions: tuple[Registered, ...]

    def __str__(self) -> str:
        width = max(len("Structure"), *(len(curve.name) for curve in self.histograms))
        lines = [f"{'Structure':{width}} {'cc':>7}  {'D98 (Gy)':22}{'Mean (Gy)':22}D2 (Gy)"]
        for curve in self.histograms:
            cells = [
                f"{value:.2f}" if np.isnan(low) else f"{value:.2f} ({low:.2f}-{high:.2f})"
                for value, low, high in map(astuple, (curve.d98, curve.mean, curve.d2))
            ]
            lines.append(f"{curve.name:{width}} {curve.volume_cc:7.1f}  {cells[0]:22}{cells[1]:22}{cells[2]}")
        return "\n".join(lines)

    def plot(self) -> str:
        """The histograms with their 90% bands, as SVG."""
        return histogram_plot(self.histograms)


def save(result: Accumulation, folder: Path, planning: dicom_rt.ReferenceSeries | None, source: "Dataset") -> None:
    """Write all files or none. The dose is an RTDOSE like `source` if the planning scan is DICOM."""
    with io.Outputs(*((folder / name, ()) for name in FILES)) as outputs:
        if planning is None:
            io.write_image(result.dose, outputs[folder / DOSE_IMAGE])
        else:
            dicom_rt.write_dose(result.dose, outputs[folder / DOSE_DICOM], planning, source, "GPMM accumulated dose")
        doses = [f"{metric}{end}_gy" for metric in METRICS for end in ("", "_low", "_high")]
        header = ["structure", "volume_cc", *doses, "in_dose_percent", "in_scans_percent"]
        write_table(header, map(_summary_row, result.histograms), outputs[folder / TABLE])
        header = ["structure", "dose_gy", "volume_percent", "volume_low_percent", "volume_high_percent"]
        write_table(header, _curve_rows(result), outputs[folder / CURVES])
        rows = [
            [
                fraction.name,
                fraction.weight,
                "doubtful" if fraction.doubts else "ok",
                fraction.file,
                " ".join(fraction.doubts),
            ]
            for fraction in result.fractions
        ]
        write_table(["name", "weight", "status", "transform", "notes"], rows, outputs[folder / FRACTIONS])
        write_text(result.plot(), outputs[folder / PLOT])


def _summary_row(curve: Histogram) -> list[object]:
    doses = [number for metric in METRICS for number in astuple(getattr(curve, metric))]
    return [curve.name, *map(_cell, [curve.volume_cc, *doses, curve.in_dose_percent, curve.in_scans_percent])]


def _curve_rows(result: Accumulation) -> Iterator[list[object]]:
    for curve in result.histograms:
        for numbers in zip(curve.doses, curve.percent, curve.percent_low, curve.percent_high):
            yield [curve.name, *map(_cell, numbers)]


def _cell(number: float) -> float | str:
    return "" if np.isnan(number) else float(f"{number:.5g}")
