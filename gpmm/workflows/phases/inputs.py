"""The phases as the user gives them: which there are, when each was, and which is the reference."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import SimpleITK as sitk

from gpmm import io
from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.segmentation import Segmentation
from gpmm.io.files.paths import PathLike, natural_key, reading, suffix_of
from gpmm.registration.inputs import lies_outside

SAME_PHASE = 0.5
"""Percentages this close name one phase, so that 33 finds the second of three."""
MAX_PHASES = 100

Source: TypeAlias = sitk.Image | PathLike
Structures: TypeAlias = Segmentation | sitk.Image | PathLike


@dataclass(frozen=True, eq=False)
class Phase:
    """One scan of a cycle, unread: its image, file or DICOM folder and series, and its time in percent."""

    source: Source
    series: str | None = None
    percentage: float = np.nan

    @property
    def is_dicom(self) -> bool:
        return not isinstance(self.source, sitk.Image) and not suffix_of(self.source, io.IMAGE_SUFFIXES)


def list_phases(
    given: PathLike | Sequence[Source], percentages: Sequence[float] | None = None, series: Sequence[str | int] = ()
) -> list[Phase]:
    """The phases, unread. Their percentages are those given, else those that DICOM states, else even steps."""
    sources = [given] if isinstance(given, str | os.PathLike | sitk.Image) else list(given)
    if len(sources) == 1 and not isinstance(sources[0], sitk.Image):
        phases = _phases_in(sources[0], series)
    elif series:
        raise InputError("The series option chooses among those of one DICOM folder. Give one folder, or leave it out.")
    else:
        phases = [_stated(Phase(source)) for source in sources]
    if not 2 <= len(phases) <= MAX_PHASES:
        raise InputError(
            f"A cycle takes 2 to {MAX_PHASES} phases, not {len(phases)}. "
            "Give a file or a folder for each, or one folder that holds them all."
        )
    if percentages is None:
        percentages = [phase.percentage for phase in phases]
        if np.isnan(percentages).any():
            percentages = [100 * number / len(phases) for number in range(len(phases))]
    if len(percentages) != len(phases) or not np.isfinite(percentages).all():
        raise InputError(f"There are {len(phases)} phases. Give a percentage for each, or none.")
    if min(_gaps(percentages, p)[1] for p in percentages) <= SAME_PHASE:
        raise InputError(f"Two phases lie at one time, among {_listed(percentages)}. Leave one out; 100% is 0% again.")
    return [replace(phase, percentage=float(percentage)) for phase, percentage in zip(phases, percentages)]


def choose_reference(phases: Sequence[Phase], percentage: float | None, structures: object = None) -> int:
    """The number of the phase with this percentage. By default, that on which the structures are, or else the first."""
    percentages, drawn_on = [phase.percentage for phase in phases], phase_of(structures, phases)
    if percentage is None and drawn_on is None and structures is not None:
        raise InputError(
            "The structures do not say on which phase they were drawn. "
            f"Give that one as the reference: {_listed(percentages)}."
        )
    if percentage is None:
        return drawn_on or 0
    matches = [number for number, other in enumerate(percentages) if _gaps([other], percentage)[0] <= SAME_PHASE]
    if not matches:
        raise InputError(f"There is no phase at {percentage:g}%. Choose one of {_listed(percentages)}.")
    if drawn_on not in (None, matches[0]):
        raise InputError(
            f"{structures} was drawn on the phase at {percentages[drawn_on]:g}%. Make that one the reference."
        )
    return matches[0]


def phase_of(structures: object, phases: Sequence[Phase]) -> int | None:
    """The number of the one phase to whose slices an RTSTRUCT or a SEG refers, if there is one."""
    if not isinstance(structures, str | os.PathLike) or suffix_of(structures, io.IMAGE_SUFFIXES):
        return None
    from gpmm.io.dicom import series_frames
    from gpmm.io.dicom_rt.datasets import referenced_instances

    with reading(structures, "structures"):
        slices = referenced_instances(structures)
    numbers = []
    for number, phase in enumerate(phases):
        if slices and phase.is_dicom and not isinstance(phase.source, sitk.Image):
            with reading(phase.source, "a DICOM series") as path:
                if any(frame.tags.get("SOPInstanceUID") in slices for frame in series_frames(path, phase.series)):
                    numbers.append(number)
    return numbers[0] if len(numbers) == 1 else None


def read_structures(structures: Structures, reference: sitk.Image) -> Segmentation:
    """Structures of the reference phase. Those that lie elsewhere would seem to stand still, and are refused."""
    segmentation, grid = io.as_segmentation(structures, reference, fine=True), Grid.of(reference)
    if segmentation.grid.dimension != grid.dimension:
        raise InputError(f"The phases are {grid.dimension}D, and the structures are not. Give the reference's.")
    if lies_outside(segmentation, grid):
        raise InputError("The structures lie outside the reference phase. Check that the two belong together.")
    return segmentation


def _phases_in(source: PathLike, series: Sequence[str | int]) -> list[Phase]:
    """A folder's image files by their names, or its DICOM series."""
    with reading(source, "the phases of a scan") as path:
        if suffix_of(path, io.IMAGE_SUFFIXES):
            return [Phase(source)]
        if path.is_dir() and not series:
            files = [file for file in path.iterdir() if _is_volume(file)]
            if len(files) > 1:
                return [Phase(file) for file in sorted(files, key=natural_key)]
        from gpmm.io.dicom.phases import phase_series

        return [Phase(*entry) for entry in phase_series(path, series)]


def _is_volume(file: Path) -> bool:
    suffix = suffix_of(file, (*io.VOLUME_SUFFIXES, ".seg.nrrd"))
    return suffix in io.VOLUME_SUFFIXES and not file.name.startswith(".")


def _stated(phase: Phase) -> Phase:
    """With the percentage that its DICOM folder states."""
    if isinstance(phase.source, sitk.Image) or not Path(phase.source).is_dir():
        return phase
    inside = _phases_in(phase.source, ())
    return replace(phase, percentage=inside[0].percentage) if len(inside) == 1 else phase


def _gaps(percentages: Sequence[float], percentage: float) -> np.ndarray:
    """The distances round the cycle, the shortest first."""
    return np.sort(np.abs((np.subtract(percentages, percentage) + 50) % 100 - 50))


def _listed(percentages: Sequence[float]) -> str:
    return ", ".join(f"{percentage:.3g}" for percentage in percentages)
