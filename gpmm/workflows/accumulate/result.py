"""What `accumulate` returns, and its files."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import SimpleITK as sitk

from gpmm import io
from gpmm.geometry.segmentation import Segmentation
from gpmm.io import dicom_rt
from gpmm.io.files.results import writing_results
from gpmm.io.files.text import write_text
from gpmm.io.tables import write_table
from gpmm.pictures.tables import TextTable
from gpmm.workflows.accumulate.histograms import METRICS, Histogram, histogram_chart

if TYPE_CHECKING:
    from pydicom.dataset import Dataset

DOSE_DICOM, DOSE_IMAGE = "dose.dcm", "dose.nrrd"
TABLE, CURVES, PLOT, FRACTIONS = "dvh.csv", "dvh_curves.csv", "dvh.svg", "fractions.csv"
FILES = (DOSE_DICOM, DOSE_IMAGE, TABLE, CURVES, PLOT, FRACTIONS)


@dataclass(frozen=True, eq=False)
class RegisteredFraction:
    """What became of one fraction. `Accumulation` documents the fields."""

    name: str
    weight: float
    transform: sitk.Transform = field(repr=False)
    doubts: tuple[str, ...]
    file: str = ""
    resumed: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class Accumulation:
    """The dose of all fractions on the planning scan, as `accumulate` returns it. `print` gives its table.

    Attributes
    ----------
    dose
        The sum in Gy, on the planning scan's grid.
    histograms
        A `Histogram` for each structure that has a volume, with its D98, mean and D2.
    fractions
        For each fraction: its `name` and `weight`; the `transform` from planning points to its scan's; the `doubts` of
        its registration; the `file` that holds the transform within the results' folder, if any; and whether it was
        `resumed` from an earlier run.
    planning, structures
        The planning scan and its segmentation.

    Examples
    --------
    >>> day = gpmm.Fraction("cbct_1", "dose_1.dcm", transform="T.h5")
    >>> result = gpmm.accumulate("planning_ct", "RS.dcm", [day, day])
    >>> result
    <Accumulation of 2 fraction(s) in 1 structure(s), up to ... Gy>
    >>> gpmm.io.write_image(result.dose, "sum.nrrd")
    >>> result.plot()[:4]
    '<svg'
    """

    dose: sitk.Image
    histograms: tuple[Histogram, ...]
    fractions: tuple[RegisteredFraction, ...]
    planning: sitk.Image
    structures: Segmentation

    def __repr__(self) -> str:
        counts = f"{len(self.fractions)} fraction(s) in {len(self.histograms)} structure(s)"
        return f"<Accumulation of {counts}, up to {sitk.GetArrayViewFromImage(self.dose).max():.3g} Gy>"

    def __str__(self) -> str:
        return str(self._table())

    def plot(self) -> str:
        """Draw the dose-volume histograms with their 90% bands.

        Returns
        -------
        str
            The text of an SVG file.
        """
        return histogram_chart(self.histograms).svg()

    def _table(self) -> TextTable:
        rows = [
            [curve.name, f"{curve.volume_cc:.1f}", str(curve.d98), str(curve.mean), str(curve.d2)]
            for curve in self.histograms
        ]
        return TextTable(["Structure", "cc", "D98 (Gy)", "Mean (Gy)", "D2 (Gy)"], rows)

    def _repr_html_(self) -> str:
        from gpmm.pictures import notebook

        chart = histogram_chart(self.histograms)
        outlined = [
            notebook.Outlined(self.structures.layers[segment.layer], segment.value, segment.name, segment.colour)
            for segment in self.structures.segments
        ]
        has_bands = np.isfinite(self.histograms[0].mean.low)
        return notebook.summary(
            "Accumulated dose",
            {"Fractions": len(self.fractions)},
            self._table(),
            notebook.scan_picture(self.planning, outlined, self.dose, "Dose (Gy)"),
            chart,
            notes=["Brackets and shading give the 90% band of the registrations' uncertainty."] if has_bands else [],
            warnings=[f"Fraction {fraction.name}: {doubt}" for fraction in self.fractions for doubt in fraction.doubts],
        )


def save(result: Accumulation, folder: Path, planning: dicom_rt.ReferenceSeries | None, source: "Dataset") -> None:
    """Write all files or none. The dose is an RTDOSE like `source` if the planning scan is DICOM."""
    dose_name = DOSE_IMAGE if planning is None else DOSE_DICOM
    with writing_results(folder, [dose_name, TABLE, CURVES, PLOT, FRACTIONS]) as outputs:
        if planning is None:
            io.write_image(result.dose, outputs[folder / dose_name])
        else:
            dicom_rt.write_dose(result.dose, outputs[folder / dose_name], planning, source, "GPMM accumulated dose")
        doses = [f"{metric}{end}_gy" for metric in METRICS for end in ("", "_low", "_high")]
        header = ["structure", "volume_cc", *doses, "in_dose_percent", "in_scans_percent"]
        write_table(header, map(_summary_row, result.histograms), outputs[folder / TABLE])
        header = ["structure", "dose_gy", "volume_percent", "volume_low_percent", "volume_high_percent"]
        write_table(header, _curve_rows(result), outputs[folder / CURVES])
        header = ["name", "weight", "status", "transform", "notes"]
        write_table(header, map(_fraction_row, result.fractions), outputs[folder / FRACTIONS])
        write_text(result.plot(), outputs[folder / PLOT])


def _summary_row(curve: Histogram) -> list[object]:
    doses = [number for metric in METRICS for number in astuple(getattr(curve, metric))]
    return [curve.name, *map(_cell, [curve.volume_cc, *doses, curve.in_dose_percent, curve.in_scans_percent])]


def _curve_rows(result: Accumulation) -> Iterator[list[object]]:
    for curve in result.histograms:
        for numbers in zip(curve.doses, curve.percent, curve.percent_low, curve.percent_high):
            yield [curve.name, *map(_cell, numbers)]


def _fraction_row(fraction: RegisteredFraction) -> list[object]:
    status = "doubtful" if fraction.doubts else "ok"
    return [fraction.name, fraction.weight, status, fraction.file, " ".join(fraction.doubts)]


def _cell(number: float) -> float | str:
    return "" if np.isnan(number) else float(f"{number:.5g}")
