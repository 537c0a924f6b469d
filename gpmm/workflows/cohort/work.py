"""Registering one case of a cohort."""

from __future__ import annotations

import hashlib
import json
import os
import re
import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gpmm.errors import GPMMError, GPMMWarning, InputError
from gpmm.geometry.segmentation import is_label_map
from gpmm.io import read_image, read_landmarks, write_surface, write_transform
from gpmm.io.files.paths import cause_of
from gpmm.progress import Progress, silent
from gpmm.registration.register import register
from gpmm.registration.settings import Settings
from gpmm.registration.surfaces.fit import fit
from gpmm.workflows.cohort.cases import Case
from gpmm.workflows.cohort.folder import MANIFEST, Folder, Record


@dataclass(frozen=True)
class CaseTask:
    """One case for a worker, which writes its result into the cohort's folder."""

    folder: Folder
    name: str
    path: Path
    landmarks: Path | None
    mirror: bool | str
    prior: str | None
    """A preset's name or a prior file."""
    stamp: str
    """A digest of the side, and of the names, sizes and dates of the case's files."""

    @classmethod
    def of(cls, case: Case, folder: Folder, prior: str | None, mirror: bool | str) -> CaseTask:
        """`mirror` holds if the case does not say."""
        landmarks = case.landmarks if folder.file("landmarks") else None
        if case.mirror is not None:
            mirror = case.mirror
        states = [state for path in (case.path, landmarks) if path for state in _file_states(path)]
        stamp = hashlib.sha256(json.dumps([mirror, *states]).encode()).hexdigest()
        return cls(folder, case.name, case.path, landmarks, mirror, prior, stamp)

    def is_done(self) -> bool:
        """Whether an earlier run has registered these very files. A result outlasts its scan, as on a lost disk."""
        stamp = self.folder.record(self.name).get("stamp")
        if stamp is None or not self.folder.result(self.name).exists():
            return False
        if stamp != self.stamp and not self.path.exists():
            warnings.warn(f"{self.path} is gone. Its earlier result is kept.", GPMMWarning, stacklevel=2)
            return True
        return stamp == self.stamp

    def run(self, progress: Progress = silent) -> None:
        run_case(self)

    def crashed(self, cause: str) -> None:
        """Record that the case has failed."""
        self.folder.forget(self.name)
        self.folder.finish(self.name, {"status": "failed", "notes": [_without_paths(cause, self)]})


def run_case(task: CaseTask) -> None:
    """Write a case's result and then its record, which tells of any failure."""
    folder = task.folder
    if not (folder.path / MANIFEST).exists():
        raise InputError(f"A worker cannot see {folder.path}. Put the cases and the results on a shared file system.")
    folder.forget(task.name)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", GPMMWarning)
        try:
            record = _registered(task)
        except GPMMError as error:
            return task.crashed(str(error))
        except Exception as error:  # Whatever is wrong with one case, the others must go on.
            return task.crashed(f"{type(error).__name__}: {cause_of(error)}")
    notes = [_without_paths(str(warning.message), task) for warning in caught if warning.category is GPMMWarning]
    status = "doubtful" if record.pop("doubts") else "ok"
    folder.finish(task.name, {"status": status, "notes": notes, "stamp": task.stamp, **record})


def _file_states(path: Path) -> list[tuple[str, int, int]]:
    """The name, size and date of each file of a folder, or of a file and the voxels that lie beside its header."""
    endings = (".img",) if path.suffix.lower() == ".hdr" else (".raw", ".zraw")
    try:
        files = sorted(path.rglob("*")) if path.is_dir() else [path, *map(path.with_suffix, endings)]
        return [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.exists()]
    except OSError:
        return []


def _registered(task: CaseTask) -> Record:
    folder, manifest = task.folder, task.folder.manifest
    model = folder.file("model") or task.prior
    reference_landmarks = case_landmarks = None
    if task.landmarks:
        reference_landmarks = folder.file("landmarks")
        case_landmarks = read_landmarks(task.landmarks, manifest["landmark_space"])
    if folder.surfaces:
        fitted = fit(
            folder.reference,
            task.path,
            model=model,
            mirror=task.mirror,
            reference_landmarks=reference_landmarks,
            target_landmarks=case_landmarks,
            target_segment=manifest["segment"],
        )
        write_surface(fitted.surface, folder.result(task.name))
        return fitted.summary()
    fixed, moving = read_image(folder.reference), read_image(task.path)
    if is_label_map(moving) and not is_label_map(fixed):
        raise InputError("It is a label map, and the reference is a scan. Pick the scans with a pattern or a table.")
    if task.mirror == "auto":
        raise InputError("The side of an image is not found automatically. Set mirror to yes or no.")
    settings = Settings(**(manifest.get("settings") or {}), mirror=bool(task.mirror))
    result = register(
        fixed,
        moving,
        model=model,
        fixed_landmarks=reference_landmarks,
        moving_landmarks=case_landmarks,
        settings=settings,
    )
    write_transform(result.transform, folder.result(task.name))
    return result.summary() | ({"status": "failed"} if result.failed else {})


def _without_paths(message: str, task: CaseTask) -> str:
    """The message without the paths of files: they are often named after patients, and a case's name need not be."""
    case = task.path
    roles = [(task.prior, "The prior"), (task.landmarks, "Its landmark file"), (task.folder.path, ".")]
    phrases = {str(path): phrase for path, phrase in roles if path and Path(path).is_absolute()}
    names_a_slice = f"{case.parent}{os.sep}" in message.replace(f"{case} ", "")
    if names_a_slice:
        with suppress(OSError):
            slices = case.rglob("*") if case.is_dir() else case.parent.glob("*")
            phrases = dict.fromkeys(map(str, slices), "One of its files") | phrases
    phrases[str(case)] = "Its file"
    for path in sorted(phrases, key=len, reverse=True):
        message = message.replace(path, phrases[path])
    message = re.sub(rf"^{re.escape(case.name)} ", "Its file ", message)  # Warnings give the name alone.
    return re.sub(r"data file .+ is missing", "data file is missing", message)
