"""A cohort from start to finish."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import SimpleITK as sitk

from gpmm import io, transforms
from gpmm.errors import InputError, RegistrationError
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import Landmarks, check_space
from gpmm.geometry.mesh import Mesh
from gpmm.geometry.procrustes import POSES
from gpmm.geometry.segmentation import Segmentation
from gpmm.geometry.surface import Surface
from gpmm.io import ImageLike, LandmarksLike, SegmentationLike, SurfaceLike
from gpmm.io.files.atomic import STAGE
from gpmm.io.files.paths import PathLike, expanded
from gpmm.io.models import as_model
from gpmm.io.priors import as_prior, is_model_file, read_reference
from gpmm.kernels import Kernel
from gpmm.models.build import build
from gpmm.models.model import Model
from gpmm.models.priors.presets import preset_name
from gpmm.progress import Progress, part, silent
from gpmm.registration.prior import PriorLike
from gpmm.registration.settings import Settings
from gpmm.registration.surfaces.inputs import as_shape, checked_landmarks, given_model, is_path
from gpmm.workflows.cohort.cases import Case, find_cases
from gpmm.workflows.cohort.folder import TABLE, Folder, Record, digest
from gpmm.workflows.cohort.runners import Workers
from gpmm.workflows.cohort.table import Cohort, begin, odd_sizes, tabulated
from gpmm.workflows.cohort.template import mean_image, mean_surface
from gpmm.workflows.cohort.work import CaseTask

ROUNDS = 2
"""How often a template is averaged. Every case is registered once more than that."""


def cohort(
    cases: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    reference: ImageLike | SurfaceLike | SegmentationLike | None = None,
    template: bool = False,
    model: PriorLike | None = None,
    reference_landmarks: LandmarksLike | None = None,
    landmark_space: str | None = None,
    segment: str | None = None,
    pattern: str | None = None,
    mirror: bool | str = False,
    settings: Settings | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress = silent,
) -> Cohort:
    """Register every case to one reference, and keep the results in a folder. Call it again to resume, or to add cases.

    A case that cannot be read, fails, or crashes its worker is marked as failed, and the rest go on.

    Parameters
    ----------
    cases
        Paths; a folder; or a CSV table with a column path and, at will, name, landmarks and mirror.
    output
        An empty or a new folder, or that of an earlier run with the same settings.
    reference
        A mesh, to fit the cases as surfaces, or an image, to register them. With `template` it is only the start, and
        by default it is then the first case.
    template
        Build an unbiased reference: twice, register all cases and average them.
    model
        The prior, as for `gpmm.fit` and `gpmm.register`.
    reference_landmarks
        With these, each case's own landmarks are used, if it has any.
    landmark_space
        "LPS" or "RAS", for landmark files that do not say.
    segment
        Fit the surface of this segment, for cases that are segmentations. Of scans, it is "bone" or a threshold.
    pattern
        Which of a folder's files to take, such as `*_ct.nii.gz`.
    mirror
        Whether the cases are of the other side, for all that do not say. For surfaces it may be "auto".
    settings
        How images are registered, as for `gpmm.register`.
    workers
        The number of local processes: by default one a core, up to 8.
    scheduler
        The address of a Dask scheduler to use in their place. Its workers need the same version of gpmm, and must see
        the cases and the results under the same paths.
    progress
        A function of the fraction done and the stage. It cancels by raising.

    Returns
    -------
    Cohort
        Each case's status and figures, and the files of the results. `gpmm.learn` takes it.

    Examples
    --------
    >>> gpmm.cohort(["target.stl"], "results", reference="reference.ply", model="prior.toml", workers=1)
    <Cohort: 1 ok, 0 doubtful, 0 failed>
    """
    if reference is None and not template:
        raise InputError("A cohort needs a reference. Give one, or ask for a template.")
    pool = Workers(workers, scheduler)
    progress(0, "Reading")
    path = expanded(output).resolve()
    rounds = [Folder(path / f"round-{number + 1}") for number in range(ROUNDS)] if template else []
    folders = [*rounds, Folder(path)]
    start = None
    if reference is not None:
        start = _reference(reference, segment)
    elif folders[0].is_filled:  # The first case may be another one by now.
        start = read_reference(folders[0].reference)
    meshes = None if start is None else isinstance(start, Surface)
    listed = find_cases(cases, pattern, meshes=segment is not None or meshes)
    if start is None:
        start = _first_readable(listed, segment)
    surfaces = isinstance(start, Surface)
    landmarks = None if reference_landmarks is None else _landmarks(reference_landmarks, landmark_space, start)
    if landmarks is not None and not any(case.landmarks for case in listed):
        raise InputError("No case has landmarks. Put them beside each case under its name, or list them in a table.")
    settings = settings or Settings()
    mirror = mirror or settings.mirror
    if mirror not in (True, False, "auto") or (mirror == "auto" and not surfaces):
        raise InputError('mirror must be True or False or, for surfaces, "auto".')
    prior, saved_model = _prior(model, start, template)
    description = {
        "kind": "surfaces" if surfaces else "images",
        "template": bool(template),
        "prior": None if prior is None else preset_name(prior) or digest(Path(prior)),
        "segment": segment,
        "mirror": mirror,
        "landmark_space": landmark_space,
        "settings": _recorded(settings, surfaces),
    }
    job = _Job(listed, description, prior, saved_model, pool)
    folders[-1].claim(description)
    folders[0] = job.prepared(folders[0], start, landmarks)
    # A template that was made stays, so that cases can be added without moving it.
    last_filled = max(number for number, folder in enumerate(folders) if folder.is_filled)
    folder, *later = folders[last_filled:]
    share = 1 / (1 + len(later))
    result = job.run(folder, part(progress, 0, share))
    for number, folder in enumerate(later, 1):
        folder = job.prepared(folder, *_template(result, listed))
        result = job.run(folder, part(progress, number * share, (number + 1) * share))
    return result


@dataclass(frozen=True, eq=False)
class _Job:
    """What all rounds of a cohort share."""

    cases: list[Case]
    description: dict[str, Any]
    prior: str | None
    model: Model | Kernel | None
    workers: Workers

    def prepared(self, folder: Folder, reference: Surface | sitk.Image, landmarks: Landmarks | None) -> Folder:
        """The folder, with its copies of the reference, the landmarks and the model."""
        files: dict[str, object] = {}
        if isinstance(reference, sitk.Image):
            files["reference.nrrd"] = reference
        elif len(reference.triangles):
            files["reference.ply"] = Surface(reference.points, reference.triangles)
        else:
            files["reference.vtp"] = reference
        if landmarks is not None:
            files["landmarks.csv"] = landmarks
        if self.model is not None:
            files["model.gpmm"] = self.model if isinstance(self.model, Model) else build(self.model, reference)
        return folder.fill(self.description, files)

    def run(self, folder: Folder, progress: Progress) -> Cohort:
        """Register the cases that the folder lacks, and write its table."""
        tasks = [CaseTask.of(case, folder, self.prior, self.description["mirror"]) for case in self.cases]
        outstanding = [task for task in tasks if not task.is_done()]
        resumed = len(tasks) - len(outstanding)

        def report(finished: int) -> None:
            progress((resumed + finished) / len(tasks), f"Registered {resumed + finished} of {len(tasks)}")

        if outstanding:
            begin(folder)
            self.workers.run(outstanding, report)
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


def _reference(source: ImageLike | SurfaceLike | SegmentationLike, segment: str | None) -> Surface | sitk.Image:
    content = read_reference(source) if isinstance(source, str | os.PathLike) else source
    if isinstance(content, sitk.Image) and segment is None:
        return io.as_image(content)
    return as_shape(content, segment if isinstance(content, Segmentation | sitk.Image) else None, "reference")


def _first_readable(cases: list[Case], segment: str | None) -> Surface | sitk.Image:
    """The first case that can be read. If none of the first few can, the first one's fault is raised."""
    for case in cases[:10]:
        with suppress(InputError):
            return _reference(case.path, segment)
    return _reference(cases[0].path, segment)


def _landmarks(source: LandmarksLike, space: str | None, reference: Surface | sitk.Image) -> Landmarks:
    """Checked here, since landmarks that miss the reference would fail every case."""
    name = str(source) if is_path(source) else "The reference landmarks"
    if isinstance(reference, Surface):
        return checked_landmarks(io.as_landmarks(source, space), Mesh.of(reference), name, "reference")
    landmarks = io.as_landmarks(source, space, reference).in_dimension(reference.GetDimension(), name)
    check_space(landmarks.points[landmarks.placed], Grid.of(reference), name)
    return landmarks


def _prior(
    model: PriorLike | None, reference: Surface | sitk.Image, template: bool
) -> tuple[str | None, Model | Kernel | None]:
    """What the workers build themselves, or else what is saved for them. Either is checked before any work."""
    if isinstance(model, str | os.PathLike) and not is_model_file(model):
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


def _template(result: Cohort, cases: list[Case]) -> tuple[Surface | sitk.Image, Landmarks | None]:
    """The next reference and its landmarks.

    Doubtful fits count if few others are left, but not those of the other side or in another unit.
    """
    folder, trusted = Folder(result.folder), result.named("ok")
    doubtful = [name for name in result.named("doubtful") if _is_of_this_side(folder.record(name))]
    names = set(trusted)
    if len(trusted) <= len(doubtful):
        names |= set(doubtful) - set(odd_sizes(folder, trusted + doubtful))
    if len(names) < 2:
        raise RegistrationError(f"A template needs two cases that can be registered. See {result.folder / TABLE}.")
    averaged = [case for case in cases if case.name in names]
    reference = read_reference(folder.reference)
    landmark_file = folder.file("landmarks")
    landmarks = None if landmark_file is None else io.read_landmarks(landmark_file)
    if isinstance(reference, Surface):
        return mean_surface(reference, landmarks, (io.read_surface(folder.result(case.name)) for case in averaged))
    registered = ((io.read_image(case.path), io.read_transform(folder.result(case.name))) for case in averaged)
    image, to_mean = mean_image(reference, registered)
    return image, None if landmarks is None else transforms.warp(landmarks, to_mean, inverse=True)
