"""Appearance models of images with landmarks, scored on images that they were not made from."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Unpack, cast

import numpy as np
import SimpleITK as sitk

from gpmm import io
from gpmm.analysis.appearance import AppearanceModel, mean_frame
from gpmm.analysis.covariates import folds, subject_note, subjects
from gpmm.analysis.figures import image_figure
from gpmm.analysis.missing import complete
from gpmm.analysis.result import Analysis, Instance, Slider, Sliders
from gpmm.analysis.search import AppearanceSearch, SearchResult
from gpmm.analysis.textures import Coder, ImagePyramid, ImagePyramids, Pixels, TextureFrame
from gpmm.analysis.wavelets import Wavelets
from gpmm.errors import InputError
from gpmm.geometry.landmarks import Landmarks, check_space
from gpmm.geometry.specimens import Specimens
from gpmm.io.files.paths import PathLike
from gpmm.io.specimens import Paths, as_specimens, files_named, files_of, name_of
from gpmm.parallel import parallel_map
from gpmm.pictures.charts import Chart, Series
from gpmm.progress import Progress
from gpmm.workflows.analyze.options import ImageOptions, SpecimensLike
from gpmm.workflows.analyze.shapes import (
    DEVIATION_TITLES,
    DEVIATIONS,
    DRAWN_MODES,
    SLIDER_MODES,
    mode_files,
    paths_in,
)

IMAGE_FOLDS = 4
Trainer = Callable[[ImagePyramids, np.ndarray], AppearanceSearch]
"""A function that learns a search from images and their landmarks."""


@dataclass(frozen=True, eq=False)
class LabelledImages:
    """A cohort's images with their landmarks, and the subject of each."""

    specimens: Specimens
    images: np.ndarray
    """An `ImagePyramid` for each specimen, in an array so that a mask can select them."""
    subject_column: str | None
    subjects: np.ndarray

    @classmethod
    def read(
        cls,
        source: SpecimensLike,
        images: Paths | Sequence[sitk.Image] | None = None,
        subject: str | None = None,
        missing: str = "refuse",
        covariates: PathLike | None = None,
        space: str | None = None,
    ) -> LabelledImages:
        """Landmarks with their images: a list of them, or files named like the specimens, by default beside them."""
        specimens = complete(as_specimens(source, space, covariates), missing)
        if images is None and (paths := paths_in(source)):
            folder = paths[0] if paths[0].is_dir() else paths[0].parent
            images = folder / "images" if (folder / "images").is_dir() else folder
        listed: Sequence[io.ImageLike]
        if image_paths := paths_in(images):
            listed = files_named(specimens.names, image_paths, io.IMAGE_SUFFIXES)
        else:
            listed = cast(Sequence[sitk.Image], () if images is None else images)
        if len(listed) != len(specimens):
            raise InputError(f"Give an image for each of the {len(specimens)} specimens.")
        pyramids = np.array([ImagePyramid(image) for image in io.as_images(*listed)])
        for name, pyramid, points in zip(specimens.names, pyramids, specimens.points):
            _check_dimension(pyramid, points.shape[1], name)
            check_space(points, pyramid.grid, f"Specimen {name}")
        return cls(specimens, pyramids, *subjects(specimens, subject))

    @property
    def shapes(self) -> np.ndarray:
        return self.specimens.points

    def new_analysis(self, title: str) -> Analysis:
        """An analysis that so far describes its data."""
        count, n, d = self.shapes.shape
        notes = [f"{count} {d}D images with {n} landmarks.", subject_note(self.subject_column, self.subjects)]
        return Analysis(title, notes, {"specimens": count, "points": n, "subject_column": self.subject_column})

    def textures(self) -> tuple[TextureFrame, np.ndarray]:
        """The frame of the mean shape, and every image's texture in it."""
        frame, _ = mean_frame(self.images, self.shapes)
        return frame, frame.textures(self.images, self.shapes)

    def search_errors(self, progress: Progress, trainers: Mapping[str, Trainer]) -> dict[str, np.ndarray]:
        """Each image's mean landmark error: at the "start", and after searches that learned from other subjects."""
        errors = {name: np.empty(len(self.images)) for name in ("start", *trainers)}
        test_sets = folds(self.subjects, IMAGE_FOLDS)
        for fold, test in enumerate(test_sets):
            starts = None
            for step, (name, train) in enumerate(trainers.items()):
                progress((fold + step / len(trainers)) / len(test_sets), f"Searching, round {fold + 1}")
                search = train(self.images[~test], self.shapes[~test])
                if starts is None:  # They are slow to find, and the same for every search.
                    starts = parallel_map(search.starts, self.images[test])
                fits = _find_all(search, self.images[test], starts)
                errors[name][test] = _mean_distances([fit.shape for fit in fits], self.shapes[test])
            errors["start"][test] = _mean_distances([fit.start for fit in fits], self.shapes[test])
        return errors

    def reconstruction_errors(self, coder: Coder) -> np.ndarray:
        """The errors (2, count) of shape and of texture with which a model of other subjects rebuilds each image."""
        errors = np.empty((len(self.images), 2))
        for test in folds(self.subjects, IMAGE_FOLDS):
            model = AppearanceModel.of(self.images[~test], self.shapes[~test], coder)
            errors[test] = [model.errors(image, shape) for image, shape in zip(self.images[test], self.shapes[test])]
        return errors.T


def appearance(
    source: SpecimensLike,
    progress: Progress,
    search: Paths | None = None,
    ratio: float | None = None,
    **options: Unpack[ImageOptions],
) -> Analysis:
    """The modes of intensity and of appearance, their cross-validated errors, and the landmarks of new images."""
    coder: Coder = Pixels if ratio is None else partial(Wavelets, ratio=ratio)
    examples = LabelledImages.read(source, **options)
    result = examples.new_analysis("Appearance model")
    if search is not None:
        trained = AppearanceSearch.of(examples.images, examples.shapes, coder)
        result.files |= searched_landmarks(trained, search, examples.specimens.labels)

    errors = examples.search_errors(progress, {"search": partial(AppearanceSearch.of, coder=coder)})
    errors["shape_reconstruction"], errors["texture_reconstruction"] = examples.reconstruction_errors(coder)
    means = {name: values.mean() for name, values in errors.items()}
    result.results |= {f"{name}_error": mean for name, mean in means.items()}
    result.notes.append(
        f"In images left out, the search takes the mean landmark error from {means['start']:.3g} to "
        f"{means['search']:.3g}. Given the landmarks, the model rebuilds them to {means['shape_reconstruction']:.3g}, "
        f"and intensities to {means['texture_reconstruction']:.3g} (RMS)."
    )
    result.tables["Errors"] = {"specimen": examples.specimens.names, **errors}
    result.figures["Errors"] = error_chart({"Start": errors["start"], "Search": errors["search"]})

    model = AppearanceModel.of(examples.images, examples.shapes, coder)
    _add_intensity_modes(result, model)
    _add_appearance_modes(result, model)
    return result


def _add_intensity_modes(result: Analysis, model: AppearanceModel) -> None:
    """Add the modes of texture, on the mean shape."""
    frame, texture = model.frame, model.texture
    result.results |= {"pixels": len(frame), "texture_variance_ratio": texture.spectrum / texture.spectrum.sum()}
    _, mean = model.instance()
    steps = model.coding.decode(texture.modes[:SLIDER_MODES] * texture.variances[:SLIDER_MODES, None] ** 0.5)
    sliders = [Slider(f"Intensity mode {k}", step) for k, step in enumerate(frame.painted(steps), 1)]
    result.sliders = Sliders(frame.painted(mean, mean.min()), frame.grid, sliders)
    result.files |= mode_files(result.sliders, "intensity_mode")
    rows = {
        slider.name: frame.painted(mean + np.outer(DEVIATIONS, step), np.nan)
        for slider, step in zip(sliders[:DRAWN_MODES], steps)
    }
    result.figures["Intensity modes"] = partial(image_figure, rows, DEVIATION_TITLES)


def _add_appearance_modes(result: Analysis, model: AppearanceModel) -> None:
    """Add the modes in which shape and texture vary together."""
    rows = {}
    for number, direction in enumerate(np.eye(min(len(model.combined.modes), DRAWN_MODES)), 1):
        images = [model.synthesise(deviation * direction, np.nan) for deviation in DEVIATIONS]
        rows[f"Appearance mode {number}"] = [sitk.GetArrayFromImage(image) for image in images]
        result.files[f"appearance_mode_{number}_minus_2sd"] = model.synthesise(-2 * direction)
        result.files[f"appearance_mode_{number}_plus_2sd"] = model.synthesise(2 * direction)
    result.figures["Appearance modes"] = partial(image_figure, rows, DEVIATION_TITLES)


def searched_landmarks(search: AppearanceSearch, source: Paths, labels: tuple[str, ...]) -> dict[str, Instance]:
    """The landmarks in each new image, by the names of their files."""
    files: dict[str, Instance] = {}
    for file in files_of(source, io.IMAGE_SUFFIXES):
        image = ImagePyramid(io.read_image(file))
        _check_dimension(image, search.usual_shape.shape[1], file)
        files[f"found/{name_of(file)}"] = Landmarks(search.find(image).shape, labels)
    return files


def error_chart(errors: Mapping[str, np.ndarray]) -> Chart:
    """The share of the images that lie within each error."""
    curves = []
    for name, values in errors.items():
        curves.append(Series(name, np.sort(values), 100 * np.arange(1, len(values) + 1) / len(values)))
    return Chart(curves, "Mean landmark error", "Images within this error (%)")


def _find_all(search: AppearanceSearch, images: ImagePyramids, starts: list[list[np.ndarray]]) -> list[SearchResult]:
    return parallel_map(lambda index: search.find(images[index], starts[index]), range(len(images)))


def _mean_distances(shapes: list[np.ndarray], truth: np.ndarray) -> np.ndarray:
    return np.linalg.norm(shapes - truth, axis=2).mean(axis=1)


def _check_dimension(image: ImagePyramid, dimension: int, name: PathLike) -> None:
    if image.grid.dimension != dimension:
        raise InputError(f"The image of {name} is {image.grid.dimension}D, and the landmarks are {dimension}D.")
