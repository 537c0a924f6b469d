"""Appearance models of images with landmarks, scored on images that they were not made from."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from gpmm import io
from gpmm.analysis.appearance import AppearanceModel
from gpmm.analysis.covariates import folds, subject_note, subjects
from gpmm.analysis.figures import Chart, image_figure
from gpmm.analysis.missing import complete
from gpmm.analysis.result import Analysis, Slider, Sliders
from gpmm.analysis.search import AppearanceSearch, Found
from gpmm.analysis.textures import Coder, Picture, Pixels
from gpmm.analysis.wavelets import Wavelets
from gpmm.errors import InputError
from gpmm.evaluation.report.plots import Series
from gpmm.geometry.landmarks import Landmarks, check_space
from gpmm.geometry.specimens import Specimens
from gpmm.io.files.paths import PathLike
from gpmm.io.specimens import Paths, as_specimens, files_named, files_of, is_paths, name_of
from gpmm.parallel import parallel_map
from gpmm.progress import Progress
from gpmm.workflows.analyze.variation import SHOWN, SIDES, SLIDERS, mode_files

FOLDS = 4


@dataclass(frozen=True, eq=False)
class LabelledImages:
    specimens: Specimens
    pictures: np.ndarray
    subject: str | None
    subjects: np.ndarray

    @classmethod
    def read(
        cls, source: Any, images: Any = None, subject: str | None = None, missing: str = "refuse", **options: Any
    ) -> LabelledImages:
        """Landmarks with their images: a list of them, or files named like the specimens, by default beside them."""
        specimens = complete(as_specimens(source, **options), missing)
        if images is None and is_paths(source):
            first = Path(source[0] if isinstance(source, list | tuple) else source).expanduser()
            folder = first if first.is_dir() else first.parent
            images = folder / "images" if (folder / "images").is_dir() else folder
        if is_paths(images):
            images = files_named(specimens.names, images, io.IMAGE_SUFFIXES)
        if images is None or len(images) != len(specimens):
            raise InputError(f"Give an image for each of the {len(specimens)} specimens.")
        pictures = np.array([*map(Picture, io.as_images(*images))])
        for name, picture, points in zip(specimens.names, pictures, specimens.points):
            check_space(points, _checked(picture, points.shape[1], name).grid, f"Specimen {name}")
        return cls(specimens, pictures, *subjects(specimens, subject))

    def begun(self, title: str) -> Analysis:
        count, n, d = self.specimens.points.shape
        notes = [f"{count} {d}D images with {n} landmarks.", subject_note(self.subject, self.subjects)]
        return Analysis(title, notes, {"specimens": count, "points": n, "subject_column": self.subject})

    def validated(
        self, progress: Progress, searches: Mapping[str, Callable[[Any, np.ndarray], AppearanceSearch]]
    ) -> dict[str, np.ndarray]:
        """Each image's mean landmark error: at the start, and after searches that learned from other subjects."""
        errors = {name: np.empty(len(self.pictures)) for name in ("start", *searches)}
        for number, out in enumerate(left_out := folds(self.subjects, FOLDS)):
            pictures, truth, starts = self.pictures[out], self.specimens.points[out], None
            for step, (name, learn) in enumerate(searches.items()):
                progress((number + step / len(searches)) / len(left_out), f"Searching, round {number + 1}")
                search = learn(self.pictures[~out], self.specimens.points[~out])
                starts = starts or parallel_map(search.starts, pictures)
                found = parallel_map(partial(_find, search), zip(pictures, starts))
                errors[name][out] = np.linalg.norm([own.shape for own in found] - truth, axis=2).mean(1)
            errors["start"][out] = np.linalg.norm([own.start for own in found] - truth, axis=2).mean(1)
        return errors

    def rebuilt(self, coder: Coder) -> np.ndarray:
        """(2, count): `AppearanceModel.errors` for each image, by a model of other subjects."""
        errors, shapes = np.empty((len(self.pictures), 2)), self.specimens.points
        for out in folds(self.subjects, FOLDS):
            model = AppearanceModel.of(self.pictures[~out], shapes[~out], coder)
            errors[out] = [model.errors(*example) for example in zip(self.pictures[out], shapes[out])]
        return errors.T


def appearance(
    source: Any, progress: Progress, search: Paths | None = None, ratio: float | None = None, **options: Any
) -> Analysis:
    coder: Coder = Pixels if ratio is None else partial(Wavelets, ratio=ratio)
    examples = LabelledImages.read(source, **options)
    result, specimens = examples.begun("Appearance model"), examples.specimens
    if search is not None:
        result.files |= found_landmarks(
            AppearanceSearch.of(examples.pictures, specimens.points, coder), search, specimens.labels
        )
    errors = examples.validated(progress, {"search": partial(AppearanceSearch.of, coder=coder)})
    errors |= dict(zip(("shape_reconstruction", "texture_reconstruction"), examples.rebuilt(coder)))
    result.results |= {f"{name}_error": own.mean() for name, own in errors.items()}
    start, found, shape, texture = (own.mean() for own in errors.values())
    result.notes.append(
        f"In images left out, the search takes the mean landmark error from {start:.3g} to {found:.3g}. Given the "
        f"landmarks, the model rebuilds them to {shape:.3g}, and intensities to {texture:.3g} (RMS)."
    )
    result.tables["Errors"] = {"specimen": specimens.names, **errors}
    result.figures["Errors"] = error_chart({"Start": errors["start"], "Search": errors["search"]})
    model = AppearanceModel.of(examples.pictures, specimens.points, coder)
    frame, spectrum = model.frame, model.texture.spectrum
    result.results |= {"pixels": len(frame), "texture_variance_ratio": spectrum / spectrum.sum()}
    mean = model.instance()[1]
    steps = model.coding.decode(model.texture.modes[:SLIDERS] * model.texture.variances[:SLIDERS, None] ** 0.5)
    sliders = [Slider(f"Intensity mode {k}", step) for k, step in enumerate(frame.painted(steps), 1)]
    result.sliders = Sliders(frame.painted(mean, mean.min()), frame.grid, sliders)
    result.files |= mode_files(result.sliders, "intensity_mode")
    rows = {own.name: frame.painted(mean + np.outer([-2, 0, 2], step), np.nan) for own, step in zip(sliders, steps)}
    result.figures["Intensity modes"] = partial(image_figure, dict(list(rows.items())[:SHOWN]), SIDES)
    combined: dict[str, list[np.ndarray]] = {}
    for k in range(len(model.combined.modes[:SHOWN])):
        images = [model.synthesise([*[0] * k, amount], np.nan) for amount in (-2, 0, 2)]
        combined[f"Appearance mode {k + 1}"] = [sitk.GetArrayFromImage(image) for image in images]
        for side, amount in (("minus", -2), ("plus", 2)):
            result.files[f"appearance_mode_{k + 1}_{side}_2sd"] = model.synthesise([*[0] * k, amount])
    result.figures["Appearance modes"] = partial(image_figure, combined, SIDES)
    return result


def found_landmarks(search: AppearanceSearch, source: Paths, labels: tuple[str, ...]) -> dict[str, Any]:
    """The landmarks in each new image, as files."""
    found = {}
    for file in files_of(source, io.IMAGE_SUFFIXES):
        picture = _checked(Picture(io.read_image(file)), search.usual.shape[1], file)
        found[f"found/{name_of(file)}"] = Landmarks(search.find(picture).shape, labels)
    return found


def error_chart(errors: Mapping[str, np.ndarray]) -> Chart:
    curves = [Series(name, np.sort(own), 100 * np.arange(1, len(own) + 1) / len(own)) for name, own in errors.items()]
    return Chart(curves, "Mean landmark error", "Images within this error (%)")


def _find(search: AppearanceSearch, item: tuple[Picture, list[np.ndarray]]) -> Found:
    return search.find(*item)


def _checked(picture: Picture, dimension: int, name: PathLike) -> Picture:
    if picture.grid.dimension != dimension:
        raise InputError(f"The image of {name} is {picture.grid.dimension}D, and the landmarks are {dimension}D.")
    return picture
