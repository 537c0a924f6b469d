"""An accumulation from start to finish."""

import hashlib
import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from pydicom.dataset import Dataset

from gpmm import io
from gpmm.errors import GPMMError, GPMMWarning, InputError, RegistrationError
from gpmm.evaluation.report.plots import round_up
from gpmm.geometry.grid import Grid
from gpmm.geometry.metadata import frame_of_reference, modality, set_modality, set_value_kind
from gpmm.geometry.segmentation import Segmentation
from gpmm.io import dicom_rt
from gpmm.io.dicom_rt.datasets import item
from gpmm.io.files.atomic import writing
from gpmm.io.files.paths import PathLike, expanded
from gpmm.io.frames_of_reference import check_frame
from gpmm.progress import Progress, part, silent
from gpmm.registration.register import register
from gpmm.registration.settings import Settings
from gpmm.transforms import map_points, warp
from gpmm.workflows.accumulate.fractions import Fraction, Fractions, as_fractions
from gpmm.workflows.accumulate.histograms import BAND_STRIDE, Histogram, dose_at, histogram, sample_structures
from gpmm.workflows.accumulate.result import FILES, Accumulation, Registered, save
from gpmm.workflows.cohort.folder import Folder, digest

DRAWS = 39
"""Of each fraction's posterior. The 90% band then runs from the second smallest to the second largest."""


def accumulate(
    planning: sitk.Image | PathLike,
    structures: Segmentation | sitk.Image | PathLike,
    fractions: Fractions,
    output: PathLike | None = None,
    *,
    weight: float = 1.0,
    planning_series: str | int | None = None,
    progress: Progress = silent,
    **options: Any,
) -> Accumulation:
    """Register each fraction's scan to the planning scan, and sum the doses there.

    Parameters
    ----------
    planning
        The planning scan: an image, a file or a DICOM folder.
    structures
        Its structures: an RTSTRUCT, or any other segmentation.
    fractions
        Pairs of a scan and its dose in Gy, `gpmm.Fraction` objects, or a CSV table with the columns scan and dose.
    output
        A folder for the results. Call again with the same one to resume, or after adding fractions.
    weight
        What every dose is multiplied by, beside its fraction's own weight: 1/25, if each is that of all 25 fractions.
    planning_series
        Which DICOM series, if the folder holds several.
    progress
        Called with the fraction of the work that is done, and the stage.
    **options
        For `gpmm.register`, in which the planning scan is the fixed one. Without `settings`, `subjects` is "same".

    Returns
    -------
    Accumulation
        The summed `dose`, and `histograms` with D98, the mean and D2, each with a 90% band.

    Raises
    ------
    GPMMError
        If any fraction fails, since a sum without it would mislead. The others are kept in `output`.

    Examples
    --------
    >>> result = accumulate("planning_ct", "RS.dcm", [("cbct_1", "dose_1.dcm")])  # doctest: +SKIP
    >>> result.histograms[0].d98.low  # doctest: +SKIP
    """
    progress(0, "Reading")
    if options.get("settings") is None:
        options.setdefault("subjects", "same")
    listed, scan = as_fractions(fractions, weight), io.as_image(planning, planning_series)
    dose_kind = _common_dose_kind(listed)
    segmentation = io.as_segmentation(structures, scan, fine=True)
    if scan.GetDimension() != 3 or segmentation.grid.dimension != 3:
        raise InputError("Dose is accumulated in 3D. Give a planning scan and structures that are volumes.")
    sampled = sample_structures(segmentation)
    if not sampled:
        raise InputError("No structure has any volume. Give the planning scan's structures.")
    points = np.stack([structure.points for structure in sampled])
    if not Grid.of(scan).contains(points).any():
        raise InputError("The structures lie outside the planning scan. Check that the two belong together.")
    folder = reference = None
    if output is not None:
        if frame_of_reference(scan) and isinstance(planning, str | os.PathLike):
            reference = dicom_rt.read_reference_series(planning, planning_series)
        settings = {"planning_scan": scan, "structures": points, "options": options}
        folder = _claimed(output, settings, inputs=[fractions, *(fraction.dose for fraction in listed)])
    total = _Sum(scan, points, options, folder)
    total.add_all(listed, part(progress, 0.05, 0.95))
    step = round_up(max(float(total.at_points.max()), 1e-3) / 400)
    levels = step * np.arange(int(1.05 * total.at_points.max() / step) + 2)
    histograms = tuple(
        histogram(
            structure, total.at_points[k], total.draws[:, k] if total.has_posterior else None, levels, total.covered[k]
        )
        for k, structure in enumerate(sampled)
    )
    _warn_of_missing_dose(histograms)
    dose = set_value_kind(Grid.of(scan).image(total.on_grid), "quantity")
    set_modality(dose, "RTDOSE")
    result = Accumulation(dose, histograms, tuple(total.fractions))
    if folder is not None:
        progress(0.95, "Writing")
        save(result, folder.path, reference, dose_kind)
    return result


class _Sum:
    """The running sum of the fractions: on the planning grid, at the structures' points, and in each draw."""

    def __init__(self, planning: sitk.Image, points: np.ndarray, options: Mapping[str, Any], folder: Folder | None):
        self.planning, self.points, self.options, self.folder = planning, points, options, folder
        self.on_grid = np.zeros(Grid.of(planning).shape, np.float32)
        self.at_points = np.zeros(points.shape[:2])
        self.draws = np.zeros((DRAWS, *self.at_points[:, ::BAND_STRIDE].shape))
        self.has_posterior = False
        self.covered = np.ones((len(points), 2))
        self.fractions: list[Registered] = []

    def add_all(self, fractions: Sequence[Fraction], progress: Progress) -> None:
        """A fraction that fails does not stop the others, so that running again has only that one to do."""
        failures: list[tuple[str, GPMMError]] = []
        for index, fraction in enumerate(fractions):

            def report(done: float, stage: str, index: int = index) -> None:
                progress((index + done) / len(fractions), f"Fraction {index + 1} of {len(fractions)}")

            report(0, "")
            try:
                self.add(fraction, report)
            except GPMMError as error:
                failures.append((f"Fraction {fraction.name}: {error}", error))
                if self.folder is None:
                    break
        if failures:
            kind = RegistrationError if isinstance(failures[0][1], RegistrationError) else InputError
            raise kind("\n".join(["No dose was summed, since that needs every fraction.", *(m for m, _ in failures)]))

    def add(self, fraction: Fraction, progress: Progress) -> None:
        scan, dose = _read(fraction)
        if fraction.transform is None:
            registered, draws = self.registered(fraction, scan, dose, progress)
        else:
            transform = io.as_transform(fraction.transform, self.planning, scan)
            registered, draws = Registered(fraction.name, fraction.weight, transform, ()), None
        for doubt in registered.doubts:
            warnings.warn(f"Fraction {fraction.name}: {doubt}", GPMMWarning, stacklevel=4)
        warped = warp(dose, registered.transform, self.planning, values="quantity")
        landed = map_points(registered.transform, self.points)
        at_points = dose_at(dose, landed)
        self.on_grid += np.float32(fraction.weight) * sitk.GetArrayViewFromImage(warped)
        self.at_points += fraction.weight * at_points
        self.draws += fraction.weight * (at_points[:, ::BAND_STRIDE] if draws is None else draws)
        self.has_posterior |= draws is not None
        in_scans = Grid.of(self.planning).contains(self.points) & Grid.of(scan).contains(landed)
        shares = np.column_stack([Grid.of(dose).contains(landed).mean(1), in_scans.mean(1)])
        self.covered = np.minimum(self.covered, shares)
        self.fractions.append(registered)

    def registered(
        self, fraction: Fraction, scan: sitk.Image, dose: sitk.Image, progress: Progress
    ) -> tuple[Registered, np.ndarray | None]:
        """A fraction's registration, and its dose in each draw: from an earlier run, if that had these very images."""
        scan_digest = _fingerprint(scan)
        case = _fingerprint([scan_digest, dose])[:16]
        fit = None if self.folder is None else _Fit.read(self.folder, case)
        resumed = fit is not None
        if fit is None:
            # One scan that stands for several fractions errs alike in each, so the scan decides the draws.
            fit = self.fit(scan, dose, int(scan_digest[:8], 16), progress)
        if self.folder is not None and not resumed:
            fit.write(self.folder, case)
        file = "" if self.folder is None else self.folder.result(case).relative_to(self.folder.path).as_posix()
        return Registered(fraction.name, fraction.weight, fit.transform, fit.doubts, file, resumed), fit.draws

    def fit(self, scan: sitk.Image, dose: sitk.Image, seed: int, progress: Progress) -> "_Fit":
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", GPMMWarning)
            result = register(self.planning, scan, progress=part(progress, 0, 0.4), **self.options)
        for warning in caught:
            if str(warning.message) not in result.doubts:  # Those are given with the fraction's name.
                warnings.warn(warning.message, stacklevel=2)
        if not result.settings.deformable:
            return _Fit(result.transform, result.doubts, None)
        draws = []
        for number in range(DRAWS):
            progress(0.4 + 0.6 * number / DRAWS, "Drawing")
            (alternative,) = result.alternatives(1, seed + number)
            draws.append(dose_at(dose, map_points(alternative, self.points[:, ::BAND_STRIDE])))
        return _Fit(result.transform, result.doubts, np.array(draws))


@dataclass(frozen=True, eq=False)
class _Fit:
    """What is slow to compute for a fraction, and is kept as a cohort's case."""

    transform: sitk.Transform
    doubts: tuple[str, ...]
    draws: np.ndarray | None
    """The dose (draws, structures, points) under each draw from the posterior."""

    @classmethod
    def read(cls, folder: Folder, case: str) -> "_Fit | None":
        """None unless it was finished, and its files are whole."""
        record, file = folder.record(case), folder.result(case)
        with suppress(KeyError, OSError, ValueError, EOFError):
            draws = np.load(file.with_suffix(".npy")) if record["draws"] == DRAWS else None
            return cls(io.read_transform(file), tuple(record["notes"]), draws)
        return None

    def write(self, folder: Folder, case: str) -> None:
        io.write_transform(self.transform, folder.result(case))
        if self.draws is not None:
            with writing(folder.result(case).with_suffix(".npy")) as file:
                np.save(file, self.draws)
        status, draws = "doubtful" if self.doubts else "ok", 0 if self.draws is None else len(self.draws)
        folder.finish(case, {"status": status, "notes": self.doubts, "draws": draws})


def _read(fraction: Fraction) -> tuple[sitk.Image, sitk.Image]:
    scan, dose = io.as_images(fraction.scan, fraction.dose)
    name = fraction.dose if isinstance(fraction.dose, str | os.PathLike) else "Its dose"
    check_frame(name, frame_of_reference(dose), frame_of_reference(scan))
    values = sitk.GetArrayViewFromImage(dose)
    is_dose = modality(dose) in (None, "RTDOSE") and values.ndim == 3 and np.isfinite(values.max())
    # Resampling can leave a dose slightly below 0, whereas a CT's air is far below.
    if not (is_dose and values.min() >= -0.05 * values.max()) or modality(scan) == "RTDOSE":
        raise InputError(f"{name} is not a 3D dose. Give the scan first, and then its dose in Gy.")
    return scan, sitk.Maximum(sitk.Cast(dose, sitk.sitkFloat32), 0)


def _common_dose_kind(fractions: Sequence[Fraction]) -> Dataset:
    """The units and the type of dose, which those fractions that state them must share."""
    headers = [dicom_rt.image_header(f.dose) for f in fractions if isinstance(f.dose, str | os.PathLike)]
    kinds = {(header.DoseUnits, header.get("DoseType")) for header in headers if header.get("DoseUnits")}
    units, dose_type = next(iter(kinds), ("GY", "PHYSICAL"))
    if len(kinds) > 1 or units != "GY":
        listing = " and ".join(sorted(f"{kind[1]} in {kind[0]}" for kind in kinds))
        raise InputError(f"The doses are {listing}, and cannot be summed. Export all in Gy, and of one type.")
    return item(DoseUnits=units, DoseType=dose_type)


def _claimed(output: PathLike, settings: Mapping[str, object], inputs: Sequence[object]) -> Folder:
    """The folder for these settings, without the sums of an earlier run, which may have had other fractions."""
    folder = Folder(expanded(output))
    results = {(folder.path / name).resolve() for name in FILES}
    for path in inputs:
        if isinstance(path, str | os.PathLike) and expanded(path).resolve() in results:
            raise InputError(f"The results would overwrite the input {path}. Choose another folder.")
    folder.claim({"kind": "fractions"} | {key: _fingerprint(value) for key, value in settings.items()})
    try:
        (folder.path / "cases").mkdir(exist_ok=True)
        for name in FILES:
            (folder.path / name).unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{error.filename} cannot be replaced: {error.strerror}. Close it, and run again.") from error
    return folder


def _fingerprint(value: object) -> str:
    """A digest of what an input holds, which does not depend on where it is stored."""
    if isinstance(value, np.ndarray):
        return hashlib.sha256(np.ascontiguousarray(value).data).hexdigest()
    if isinstance(value, str | os.PathLike) and Path(value).is_file():
        return digest(Path(value))
    if isinstance(value, sitk.Image):
        value = [sitk.GetArrayViewFromImage(value), Grid.of(value).corners().round(4)]
    elif isinstance(value, sitk.Transform):
        value = [value.GetParameters(), value.GetFixedParameters()]
    elif isinstance(value, Segmentation):
        value = list(value.layers)
    elif isinstance(value, Settings):
        value = [vars(value)]
    elif isinstance(value, Mapping):
        value = [[repr(key), value[key]] for key in sorted(value) if value[key] is not None]
    text = " ".join(map(_fingerprint, value)) if isinstance(value, list) else repr(value)
    return hashlib.sha256(text.encode()).hexdigest()


def _warn_of_missing_dose(histograms: Sequence[Histogram]) -> None:
    cut = [f"{curve.name} ({100 - curve.in_dose_percent:.0f}%)" for curve in histograms if curve.in_dose_percent < 99]
    if cut:
        message = f"Parts of these structures lie outside a fraction's dose grid, and count as 0 Gy: {', '.join(cut)}."
        warnings.warn(message, GPMMWarning, stacklevel=3)
