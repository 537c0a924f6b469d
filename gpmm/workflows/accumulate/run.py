"""An accumulation from start to finish."""

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Unpack

import numpy as np
import SimpleITK as sitk
from pydicom.dataset import Dataset

from gpmm import io
from gpmm.errors import GPMMError, GPMMWarning, InputError, RegistrationError
from gpmm.evaluation.coverage import Coverage
from gpmm.geometry.grid import Grid
from gpmm.geometry.metadata import frame_of_reference, modality, set_modality, set_value_kind
from gpmm.io import ImageLike, SegmentationLike, dicom_rt
from gpmm.io.dicom_rt.datasets import item
from gpmm.io.files.paths import PathLike, expanded
from gpmm.io.files.results import adopt_earlier_results, check_replaceable
from gpmm.io.frames_of_reference import check_frame
from gpmm.pictures.charts import round_up
from gpmm.progress import Progress, part, silent
from gpmm.transforms import map_points, warp
from gpmm.workflows.accumulate.fractions import Fraction, FractionsLike, as_fractions
from gpmm.workflows.accumulate.histograms import (
    BAND_STRIDE,
    DRAWS,
    Histogram,
    StructureSamples,
    dose_at,
    histogram,
    sample_structures,
)
from gpmm.workflows.accumulate.registering import FractionFit, fingerprint
from gpmm.workflows.accumulate.result import FILES, Accumulation, RegisteredFraction, save
from gpmm.workflows.cohort.folder import Folder
from gpmm.workflows.options import RegisterOptions

_MAX_CURVE_STEPS = 400


def accumulate(
    planning: ImageLike,
    structures: SegmentationLike,
    fractions: FractionsLike,
    output: PathLike | None = None,
    *,
    weight: float = 1.0,
    planning_series: str | int | None = None,
    progress: Progress = silent,
    **options: Unpack[RegisterOptions],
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
        A folder for the results. Call again with the same one to resume, or after adding fractions. Results
        that you have edited there are never replaced.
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
    >>> result = gpmm.accumulate("planning_ct", "RS.dcm", [("cbct_1", "dose_1.dcm")], detail=16)
    >>> target = result.histograms[0]
    >>> target.name, target.mean.low < target.mean.value < target.mean.high
    ('PTV', True)
    """
    progress(0, "Reading")
    if options.get("settings") is None:
        options.setdefault("subjects", "same")
    listed = as_fractions(fractions, weight)
    scan = io.as_image(planning, planning_series)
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
        folder = _claim(output, settings, inputs=[fractions, *(fraction.dose for fraction in listed)])

    total = _DoseSum(scan, points, options, folder)
    total.add_all(listed, part(progress, 0.05, 0.95))
    histograms = total.histograms(sampled)
    _warn_of_missing_dose(histograms)
    dose = set_value_kind(Grid.of(scan).image(total.on_grid), "quantity")
    set_modality(dose, "RTDOSE")
    result = Accumulation(dose, histograms, tuple(total.fractions), scan, segmentation)
    if folder is not None:
        progress(0.95, "Writing")
        save(result, folder.path, reference, dose_kind)
    return result


class _DoseSum:
    """The running sum of the fractions: on the planning grid, at the structures' points, and in each draw."""

    def __init__(self, planning: sitk.Image, points: np.ndarray, options: RegisterOptions, folder: Folder | None):
        self.planning = planning
        self.points = points
        self.in_planning = Coverage.of(planning).contains(points)
        self.options = options
        self.folder = folder
        self.on_grid = np.zeros(Grid.of(planning).shape, np.float32)
        self.at_points = np.zeros(points.shape[:2])
        self.in_draws = np.zeros((DRAWS, *self.at_points[:, ::BAND_STRIDE].shape))
        self.has_posterior = False
        # For each structure, the least share so far that lay in a dose's grid, and in both scans.
        self.covered = np.ones((len(points), 2))
        self.fractions: list[RegisteredFraction] = []

    def add_all(self, fractions: Sequence[Fraction], progress: Progress) -> None:
        """Add every fraction. With a folder, a failure does not stop the others, so that a rerun has less to do."""
        messages, errors = [], []
        for index, fraction in enumerate(fractions):

            def report(done: float, stage: str, index: int = index) -> None:
                progress((index + done) / len(fractions), f"Fraction {index + 1} of {len(fractions)}")

            report(0, "")
            try:
                self.add(fraction, report)
            except GPMMError as error:
                messages.append(f"Fraction {fraction.name}: {error}")
                errors.append(error)
                if self.folder is None:
                    break
        if errors:
            kind = RegistrationError if isinstance(errors[0], RegistrationError) else InputError
            raise kind("\n".join(["No dose was summed, since that needs every fraction.", *messages]))

    def add(self, fraction: Fraction, progress: Progress) -> None:
        scan, dose = _read(fraction)
        if fraction.transform is None:
            fit, file, resumed = self._register(scan, dose, progress)
        else:
            fit = FractionFit(io.as_transform(fraction.transform, self.planning, scan))
            file, resumed = "", False
        for doubt in fit.doubts:
            warnings.warn(f"Fraction {fraction.name}: {doubt}", GPMMWarning, stacklevel=4)

        warped = warp(dose, fit.transform, self.planning, values="quantity")
        self.on_grid += np.float32(fraction.weight) * sitk.GetArrayViewFromImage(warped)
        mapped = map_points(fit.transform, self.points)
        at_points = dose_at(dose, mapped)
        self.at_points += fraction.weight * at_points
        if fit.drawn_doses is None:
            self.in_draws += fraction.weight * at_points[:, ::BAND_STRIDE]
        else:
            self.in_draws += fraction.weight * fit.drawn_doses
            self.has_posterior = True

        in_dose = Grid.of(dose).contains(mapped)
        in_scans = self.in_planning & Coverage.of(scan).contains(mapped)
        self.covered = np.minimum(self.covered, np.column_stack([in_dose.mean(axis=1), in_scans.mean(axis=1)]))
        self.fractions.append(
            RegisteredFraction(fraction.name, fraction.weight, fit.transform, fit.doubts, file, resumed)
        )

    def histograms(self, structures: Sequence[StructureSamples]) -> tuple[Histogram, ...]:
        """The histogram of each structure, all at the same round doses."""
        highest = float(self.at_points.max())
        step = round_up(max(highest, 1e-3) / _MAX_CURVE_STEPS)
        levels = step * np.arange(int(1.05 * highest / step) + 2)
        curves = []
        for index, structure in enumerate(structures):
            draws = self.in_draws[:, index] if self.has_posterior else None
            curves.append(histogram(structure, self.at_points[index], draws, levels, self.covered[index]))
        return tuple(curves)

    def _register(self, scan: sitk.Image, dose: sitk.Image, progress: Progress) -> tuple[FractionFit, str, bool]:
        """A fraction's fit, its file within the folder, and whether an earlier run on these very images made it."""
        scan_digest = fingerprint(scan)

        def compute() -> FractionFit:
            # One scan that stands for several fractions errs alike in each, so the scan decides the draws.
            seed = int(scan_digest[:8], 16)
            return FractionFit.of(
                self.planning, scan, dose, self.points[:, ::BAND_STRIDE], self.options, seed, progress
            )

        if self.folder is None:
            return compute(), "", False
        case = fingerprint([scan_digest, dose])[:16]
        file = self.folder.result(case).relative_to(self.folder.path).as_posix()
        earlier = FractionFit.read(self.folder, case)
        if earlier is not None:
            return earlier, file, True
        fit = compute()
        fit.write(self.folder, case)
        return fit, file, False


def _read(fraction: Fraction) -> tuple[sitk.Image, sitk.Image]:
    """A fraction's scan, and its dose in floats of 0 or more."""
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
    files = [fraction.dose for fraction in fractions if isinstance(fraction.dose, str | os.PathLike)]
    headers = [dicom_rt.image_header(file) for file in files]
    kinds = {(header.DoseUnits, header.get("DoseType")) for header in headers if header.get("DoseUnits")}
    units, dose_type = next(iter(kinds), ("GY", "PHYSICAL"))
    if len(kinds) > 1 or units != "GY":
        listing = " and ".join(sorted(f"{kind[1]} in {kind[0]}" for kind in kinds))
        raise InputError(f"The doses are {listing}, and cannot be summed. Export all in Gy, and of one type.")
    return item(DoseUnits=units, DoseType=dose_type)


def _claim(output: PathLike, settings: Mapping[str, object], inputs: Sequence[object]) -> Folder:
    """The folder for these settings, without the sums of an earlier run, which may have had other fractions."""
    folder = Folder(expanded(output))
    results = {(folder.path / name).resolve() for name in FILES}
    for path in inputs:
        if isinstance(path, str | os.PathLike) and expanded(path).resolve() in results:
            raise InputError(f"The results would overwrite the input {path}. Choose another folder.")
    is_resumed = (folder.path / "cases").is_dir()
    folder.claim({"kind": "fractions"} | {key: fingerprint(value) for key, value in settings.items()})
    if is_resumed:
        adopt_earlier_results(folder.path, FILES)
    check_replaceable(folder.path, FILES)
    try:
        (folder.path / "cases").mkdir(exist_ok=True)
        for name in FILES:
            (folder.path / name).unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{error.filename} cannot be replaced: {error.strerror}. Close it, and run again.") from error
    return folder


def _warn_of_missing_dose(histograms: Sequence[Histogram]) -> None:
    cut = [f"{curve.name} ({100 - curve.in_dose_percent:.0f}%)" for curve in histograms if curve.in_dose_percent < 99]
    if cut:
        message = f"Parts of these structures lie outside a fraction's dose grid, and count as 0 Gy: {', '.join(cut)}."
        warnings.warn(message, GPMMWarning, stacklevel=3)
