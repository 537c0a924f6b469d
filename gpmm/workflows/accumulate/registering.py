"""One fraction's registration and its posterior draws. They are slow to compute, so a results' folder keeps them."""

import hashlib
import os
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from gpmm import io
from gpmm.errors import GPMMWarning
from gpmm.geometry.grid import Grid
from gpmm.geometry.segmentation import Segmentation
from gpmm.io.files.atomic import writing
from gpmm.progress import Progress, part
from gpmm.registration.register import register
from gpmm.registration.result import Registration
from gpmm.registration.settings import Settings
from gpmm.transforms import map_points
from gpmm.workflows.accumulate.draws import error_draws
from gpmm.workflows.accumulate.histograms import DRAWS, dose_at
from gpmm.workflows.cohort.folder import Folder, digest
from gpmm.workflows.options import RegisterOptions


@dataclass(frozen=True, eq=False)
class FractionFit:
    """A fraction's transform from planning points, and its dose under other plausible transforms."""

    transform: sitk.Transform
    doubts: tuple[str, ...] = ()
    drawn_doses: np.ndarray | None = None
    """The dose (DRAWS, structures, points) in each draw from the posterior; None if there is no posterior."""

    @classmethod
    def of(
        cls,
        planning: sitk.Image,
        scan: sitk.Image,
        dose: sitk.Image,
        points: np.ndarray,
        options: RegisterOptions,
        seed: int,
        progress: Progress,
    ) -> "FractionFit":
        """Register a scan to the planning scan, and draw its dose at planning points (structures, points, 3)."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", GPMMWarning)
            result = register(planning, scan, progress=part(progress, 0, 0.4), **options)
        for warning in caught:
            if str(warning.message) not in result.doubts:  # Those are given with the fraction's name.
                warnings.warn(warning.message, stacklevel=2)
        if not result.settings.deformable:
            return cls(result.transform, result.doubts)
        return cls(result.transform, result.doubts, _drawn_doses(result, dose, points, seed, part(progress, 0.4, 1)))

    @classmethod
    def read(cls, folder: Folder, case: str) -> "FractionFit | None":
        """The fit that an earlier run kept, or None unless it was finished and its files are whole."""
        record, file = folder.record(case), folder.result(case)
        with suppress(KeyError, OSError, ValueError, EOFError):
            if record["draws"] in (0, DRAWS):
                drawn_doses = np.load(file.with_suffix(".npy")) if record["draws"] else None
                return cls(io.read_transform(file), tuple(record["notes"]), drawn_doses)
        return None

    def write(self, folder: Folder, case: str) -> None:
        io.write_transform(self.transform, folder.result(case))
        draws = 0
        if self.drawn_doses is not None:
            draws = len(self.drawn_doses)
            with writing(folder.result(case).with_suffix(".npy")) as file:
                np.save(file, self.drawn_doses)
        folder.finish(case, {"status": "doubtful" if self.doubts else "ok", "notes": self.doubts, "draws": draws})


def _drawn_doses(
    result: Registration, dose: sitk.Image, points: np.ndarray, seed: int, progress: Progress
) -> np.ndarray:
    """The dose at the points in each draw. A draw of the error is added and subtracted, so each solve gives two."""
    mapped = map_points(result.transform, points)
    doses: list[np.ndarray] = []
    for error in error_draws(result, points.reshape(-1, 3), DRAWS // 2, seed):
        progress(len(doses) / DRAWS, "Drawing")
        offsets = error.reshape(points.shape)
        doses += [dose_at(dose, mapped + offsets), dose_at(dose, mapped - offsets)]
    return np.array(doses)


def fingerprint(value: object) -> str:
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
    text = " ".join(map(fingerprint, value)) if isinstance(value, list) else repr(value)
    return hashlib.sha256(text.encode()).hexdigest()
