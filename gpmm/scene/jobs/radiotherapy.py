"""Reading, summing and exporting radiotherapy's structures and doses."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np
import SimpleITK as sitk
from pydicom.dataset import Dataset

from gpmm import io
from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import Landmarks
from gpmm.geometry.metadata import frame_of_reference
from gpmm.geometry.segmentation import Marker, Segmentation
from gpmm.io import dicom_rt
from gpmm.io.dicom_rt.datasets import referenced_instances
from gpmm.io.files.paths import PathLike
from gpmm.io.frames_of_reference import check_frame
from gpmm.io.segmentations import dicom_segmentation
from gpmm.pictures.charts import Chart, Series
from gpmm.pictures.colours import to_hex
from gpmm.pictures.tables import TextTable
from gpmm.progress import Progress
from gpmm.scene.jobs.data import DicomOrigin, Keywords, unpacked
from gpmm.workflows.accumulate.fractions import Fraction
from gpmm.workflows.accumulate.histograms import Histogram
from gpmm.workflows.accumulate.run import accumulate

_MARKER_COLOUR = (1.0, 0.5, 0.5)
_DOSE_KIND = ("DoseUnits", "DoseType")
_DOSE_HEADER = (*_DOSE_KIND, "DoseSummationType", "ReferencedRTPlanSequence")


@dataclass(frozen=True)
class DoseSum:
    dose: sitk.Image
    origin: DicomOrigin
    table: TextTable
    plot: Chart


def dose_header(path: PathLike) -> str:
    """What an export needs of an RTDOSE's header, as JSON."""
    return _as_json(dicom_rt.image_header(path), _DOSE_HEADER)


def load(
    path: PathLike, grid: Grid, frame: str | None, progress: Progress
) -> tuple[Segmentation | sitk.Image, DicomOrigin, set[str]]:
    """The structures or the dose in a DICOM file, for a scan with this grid and frame of reference.

    With them come their origin, and the UIDs of the slices on which structures were drawn.
    """
    progress(0, "Reading")
    if (structures := dicom_segmentation(path, grid)) is not None:
        check_frame(path, structures.frame_of_reference, frame)
        return structures, DicomOrigin(structures.frame_of_reference), referenced_instances(path)
    if dicom_rt.image_header(path).get("Modality") != "RTDOSE":
        raise InputError(f"{path} is no RTSTRUCT, SEG or RTDOSE. Load a scan through Slicer's DICOM module.")
    dose = io.read_image(path)
    check_frame(path, frame_of_reference(dose), frame)
    return dose, DicomOrigin(frame_of_reference(dose), "RTDOSE", dose_header(path)), set()


def export(
    data: Segmentation | sitk.Image,
    points: Landmarks | None,
    origin: DicomOrigin,
    path: PathLike,
    series: PathLike,
    grid: Grid,
    progress: Progress,
) -> None:
    """Write structures, a dose or a scan as DICOM objects of `series`, which the scene shows on `grid`."""
    progress(0, "Writing")
    reference = dicom_rt.read_reference_series(series)
    corners = np.vstack([plane.corners() for plane, _item in reference.slices()])
    misses = np.linalg.norm(grid.corners()[:, None] - corners, axis=2).min(1)
    if misses.max() > grid.spacing.max() + np.linalg.norm(grid.spacing) / 2:
        raise InputError(
            f"The scan does not lie where its DICOM series in {series} does: it has been moved or cropped, or that is "
            "another series. Load the scan again, and register that."
        )
    if isinstance(data, Segmentation):
        dicom_rt.write_structure_set(replace(data, markers=_markers(points)), path, reference)
    elif origin.is_dose:
        dicom_rt.write_dose(data, path, reference, Dataset.from_json(origin.dose_header or "{}"))
    else:
        dicom_rt.write_series(data, path, reference)


def sum_doses(
    planning: sitk.Image,
    structures: Segmentation,
    fractions: Sequence[tuple[sitk.Image, sitk.Image, float]],
    origins: Sequence[DicomOrigin],
    options: Keywords,
    progress: Progress,
) -> DoseSum:
    """Sum the doses of the fractions, each a scan, a dose and a weight. `origins` are those of the doses."""
    headers = [Dataset.from_json(origin.dose_header) for origin in origins if origin.dose_header]
    kinds = {_as_json(header, _DOSE_KIND) for header in headers}
    if len(kinds) > 1 or any(header.get("DoseUnits") != "GY" for header in headers):
        raise InputError("The doses are not all in Gy and of one type, so they cannot be summed. Export them again.")
    options = {**options, "model": unpacked(options.get("model"))}
    result = accumulate(planning, structures, [Fraction(*row) for row in fractions], progress=progress, **options)
    origin = DicomOrigin(frame_of_reference(planning), "RTDOSE", next(iter(kinds), None))
    header = ["Structure", "Volume (mL)", "D98 (Gy)", "Mean (Gy)", "D2 (Gy)"]
    table = TextTable(header, [_row(histogram) for histogram in result.histograms])
    curves = []
    for histogram in result.histograms:
        band = histogram.percent_low, histogram.percent_high
        curves.append(Series(histogram.name, histogram.doses, histogram.percent, True, to_hex(histogram.colour), band))
    return DoseSum(result.dose, origin, table, Chart(curves, "Dose (Gy)", "Volume (%)", "Dose-volume histograms"))


def _markers(points: Landmarks | None) -> tuple[Marker, ...]:
    """A marker for each label. Points that share a label are a line, as they were when they were loaded."""
    if points is None:
        return ()
    labels = np.array(points.labels)
    names = dict.fromkeys(labels[points.placed].tolist())
    return tuple(Marker(name, _MARKER_COLOUR, points.points[points.placed & (labels == name)]) for name in names)


def _row(histogram: Histogram) -> list[str]:
    cells = [histogram.name, f"{histogram.volume_cc:.1f}"]
    for dose, low, high in map(astuple, (histogram.d98, histogram.mean, histogram.d2)):
        cells.append(f"{dose:.3g}" if np.isnan(low) else f"{dose:.3g} ({low:.3g} to {high:.3g})")
    return cells


def _as_json(header: Dataset, keywords: Sequence[str]) -> str:
    part = Dataset()
    for keyword in keywords:
        if keyword in header:
            part.add(header[keyword])
    return part.to_json()
