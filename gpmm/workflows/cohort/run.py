"""A cohort from start to finish."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import SimpleITK as sitk

from gpmm import io
from gpmm.errors import InputError, RegistrationError
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import Landmarks, check_space
from gpmm.geometry.mesh import Mesh
from gpmm.geometry.procrustes import POSES
from gpmm.geometry.segmentation import Segmentation
from gpmm.geometry.surface import Surface
from gpmm.io.files.atomic import STAGE
from gpmm.io.files.paths import PathLike, expanded
from gpmm.io.models import as_model
from gpmm.io.priors import as_prior, is_model_file, read_reference
from gpmm.kernels import Kernel
from gpmm.models.build import build
from gpmm.models.model import Model
from gpmm.models.priors.presets import preset_name
from gpmm.progress import Progress, part, silent
from gpmm.registration.settings import Settings
from gpmm.registration.surfaces.inputs import as_shape, checked_landmarks, given_model, is_path
from gpmm.workflows.cohort import runners, work
from gpmm.workflows.cohort.cases import Case, find_cases
from gpmm.workflows.cohort.folder import TABLE, Folder, Record, digest
from gpmm.workflows.cohort.table import Cohort, begin, odd_sizes, tabulated
from gpmm.workflows.cohort.template import averaged

ROUNDS = 2
"""How often a template is averaged. Every case is registered once more than that."""


def cohort(
    cases: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    reference: Any = None,
    template: bool = False,
    model: Any = None,
    reference_landmarks: Any = None,
    landmark_space: str | None = None,
    segment: str | None = None,
    pattern: str | None = None,
    mirror: bool | str = False,
    settings: Settings | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress = silent,
) -> Cohort:
    """Register every case to a reference, and keep the results in the folder `output`. Call it again to resume.

    cases: a folder, a CSV table, or paths. pattern: which of a folder's files to take, such as "*_ct.nii.gz".
    reference: a mesh or an image. With `template`, it is only the start, and by default it is the first case.
    template: build an unbiased reference, by averaging the fits and registering again.
    model: the prior, as for `fit` and `register`.
    reference_landmarks: with these, each case's own landmarks are used, if it has any.
    segment: fit the surface of this segment, for cases that are segmentations. Of scans: "bone" or a threshold.
    mirror: for all cases that do not say otherwise. For surfaces it may be "auto".
    settings: how images are registered, as for `register`.
    workers: the number of local processes. scheduler: the address of a Dask scheduler to use in their place.
    """
    if reference is None and not template:
        raise InputError("A cohort needs a reference. Give one, or ask for a template.")
    if workers is not None and (workers < 1 or scheduler):
        raise InputError("Give either a positive number of local workers, or a scheduler.")
    progress(0, "Reading")
    path = expanded(output).resolve()
    folders = [*(Folder(path / f"round-{number + 1}") for number in range(ROUNDS * bool(template))), Folder(path)]
    if reference is None and folders[0].is_filled:  # The first case may be another one by now.
        first = read_reference(folders[0].reference)
    else:
        first = None if reference is None else _reference(reference, segment)
    meshes = None if first is None else isinstance(first, Surface)
    found = find_cases(cases, pattern, meshes=segment is not None or meshes)
    first = _first_readable(found, segment) if first is None else first
    landmarks = None if reference_landmarks is None else _landmarks(reference_landmarks, landmark_space, first)
    if landmarks is not None and not any(case.landmarks for case in found):
        raise InputError("No case has landmarks. Put them beside each case under its name, or list them in a table.")
    settings = settings or Settings()
    mirror = mirror or settings.mirror
    if mirror not in (True, False, "auto") or (mirror == "auto" and not isinstance(first, Surface)):
        raise InputError('mirror must be True or False or, for surfaces, "auto".')
    prior, model = _prior(model, first, template)
    description = {
        "kind": "surfaces" if isinstance(first, Surface) else "images",
        "template": bool(template),
        "prior": prior and (preset_name(prior) or digest(Path(prior))),
        "segment": segment,
        "mirror": mirror,
        "landmark_space": landmark_space,
        "settings": _recorded(settings, isinstance(first, Surface)),
    }
    runner = (
        partial(runners.run_on_cluster, scheduler=scheduler)
        if scheduler
        else partial(runners.run_locally, workers=workers)
    )
    job = _Job(found, description, prior, model, runner)
    folders[-1].claim(description)
    folders[0] = job.prepared(folders[0], first, landmarks)
    # A template that was made stays, so that cases can be added without moving it.
    folder, *later = folders[max(number for number, own in enumerate(folders) if own.is_filled) :]
    share = 1 / (1 + len(later))
    done = job.run(folder, part(progress, 0, share))
    for number, folder in enumerate(later, 1):
        folder = job.prepared(folder, *_template(done, found))
        done = job.run(folder, part(progress, number * share, (number + 1) * share))
    return done


@dataclass(frozen=True, eq=False)
class _Job:
    cases: list[Case]
    description: dict[str, Any]
    prior: str | None
    model: Model | Kernel | None
    runner: Callable[[Sequence[work.Task], runners.Report], None]

    def prepared(self, folder: Folder, reference: Any, landmarks: Landmarks | None) -> Folder:
        files: dict[str, Any] = {}
        if isinstance(reference, Surface):
            plain = Surface(reference.points, reference.triangles) if len(reference.triangles) else reference
            files["reference.ply" if len(plain.triangles) else "reference.vtp"] = plain
        else:
            files["reference.nrrd"] = reference
        if landmarks is not None:
            files["landmarks.csv"] = landmarks
        if self.model is not None:
            files["model.gpmm"] = self.model if isinstance(self.model, Model) else build(self.model, reference)
        return folder.fill(self.description, files)

    def run(self, folder: Folder, progress: Progress) -> Cohort:
        tasks = [work.task_of(case, folder, self.prior, self.description["mirror"]) for case in self.cases]
        tasks, count = [task for task in tasks if not work.is_done(task, folder)], len(self.cases)
        resumed = count - len(tasks)
        if tasks:
            begin(folder)
            self.runner(
                tasks, lambda done: progress((resumed + done) / count, f"Registered {resumed + done} of {count}")
            )
        for leftover in folder.path.glob(f"cases/{STAGE}*"):  # Of workers that were killed.
            shutil.rmtree(leftover, ignore_errors=True)
        return tabulated(folder, [case.name for case in self.cases], resumed)


def _recorded(settings: Settings, surfaces: bool) -> dict[str, Any] | None:
    """The settings that differ from the defaults, as JSON; None, as in version 1, if none does."""
    defaults = Settings().summary()
    changed = {name: value for name, value in settings.summary().items() if value != defaults[name]}
    changed.pop("mirror", None)  # Each case has its own.
    if changed and surfaces:
        raise InputError(f"These settings are for images, not surfaces: {', '.join(changed)}. Leave them out.")
    if changed.get("alignment", "none") not in ("none", *POSES):
        raise InputError(f"A cohort's alignment must be auto, none or one of {', '.join(POSES)}: no pose suits all.")
    return changed or None


def _reference(source: Any, segment: str | None) -> Surface | sitk.Image:
    found = read_reference(source) if is_path(source) else source
    if isinstance(found, sitk.Image) and segment is None:
        return io.as_image(found)
    return as_shape(found, segment if isinstance(found, Segmentation | sitk.Image) else None, "reference")


def _first_readable(cases: list[Case], segment: str | None) -> Surface | sitk.Image:
    """If none of the first few is, the first one's fault is raised."""
    for case in cases[:10]:
        with suppress(InputError):
            return _reference(case.path, segment)
    return _reference(cases[0].path, segment)


def _landmarks(source: Any, space: str | None, reference: Surface | sitk.Image) -> Landmarks:
    """Checked here, since landmarks that miss the reference would fail every case."""
    name = str(source) if is_path(source) else "The reference landmarks"
    if isinstance(reference, Surface):
        return checked_landmarks(io.as_landmarks(source, space), Mesh.of(reference), name, "reference")
    landmarks = io.as_landmarks(source, space, reference).in_dimension(reference.GetDimension(), name)
    check_space(landmarks.points[landmarks.placed], Grid.of(reference), name)
    return landmarks


def _prior(model: Any, reference: Any, template: bool) -> tuple[str | None, Model | Kernel | None]:
    """What the workers build themselves, or else what is saved for them. Either is checked before any work."""
    if is_path(model) and not is_model_file(model):
        as_prior(model, reference)
        return preset_name(os.fspath(model)) or str(expanded(model).resolve()), None
    if model is None or isinstance(model, Kernel):
        return None, model
    if template:
        raise InputError(
            "A saved model belongs to its own reference, and a template changes. Give a preset or a prior."
        )
    return None, given_model(model, reference) if isinstance(reference, Surface) else as_model(model)


def _is_of_this_side(record: Record) -> bool:
    """A record of version 1 has no codes, so that any of its doubts may be about the side."""
    if "diagnostics" not in record:
        return record["status"] == "ok"
    return all(finding["code"] not in ("other-side", "same-side") for finding in record["diagnostics"])


def _template(done: Cohort, cases: list[Case]) -> tuple[Any, Landmarks | None]:
    """The next reference and its landmarks.

    Doubtful fits count if few others are left, but not those of the other side or in another unit.
    """
    folder, fine = Folder(done.folder), done.named("ok")
    doubtful = [name for name in done.named("doubtful") if _is_of_this_side(folder.record(name))]
    names = set(fine)
    if len(fine) <= len(doubtful):
        names |= set(doubtful) - set(odd_sizes(folder, fine + doubtful))
    if len(names) < 2:
        raise RegistrationError(f"A template needs two cases that can be registered. See {done.folder / TABLE}.")
    reference, file = read_reference(folder.reference), folder.file("landmarks")
    landmarks = None if file is None else io.read_landmarks(file)
    return averaged(reference, landmarks, folder, [case for case in cases if case.name in names])
