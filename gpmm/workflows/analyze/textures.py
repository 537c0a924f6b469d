"""Other descriptions of texture, each held against the plain one on images left out."""

from collections.abc import Sequence
from functools import partial
from math import ceil
from typing import NamedTuple, Unpack

import numpy as np

from gpmm.analysis.clusters import texture_clusters
from gpmm.analysis.covariates import folds
from gpmm.analysis.figures import image_figure
from gpmm.analysis.result import Analysis
from gpmm.analysis.search import AppearanceSearch
from gpmm.analysis.textures import Coder, ImagePyramids, Pixels, TextureFrame
from gpmm.analysis.wavelets import Wavelets
from gpmm.analysis.wedgelets import WedgeletTree
from gpmm.errors import InputError
from gpmm.io.specimens import Paths
from gpmm.pictures.charts import Chart, Series
from gpmm.progress import Progress
from gpmm.workflows.analyze.images import IMAGE_FOLDS, LabelledImages, error_chart, searched_landmarks
from gpmm.workflows.analyze.options import ImageOptions, SpecimensLike

MAX_SINGLE_IMAGES = 8
"""How many images are each coded by wedgelets that were fitted to them alone."""


class _Trial(NamedTuple):
    """How well one kind of regions codes textures at one ratio."""

    ratio: float
    size: float
    rms_error: float
    first_texture: np.ndarray


def wavelet(
    source: SpecimensLike,
    progress: Progress,
    ratios: Sequence[float] = (1, 5, 10, 20, 40),
    **options: Unpack[ImageOptions],
) -> Analysis:
    """The accuracy and the memory of the search, with textures compressed at each ratio."""
    ratios = _checked_ratios(ratios)
    examples = LabelledImages.read(source, **options)
    coders: dict[str, Coder] = {"full": Pixels}
    for kind in ("plain", "weighted"):
        for ratio in ratios:
            coders[f"{kind} {ratio}"] = partial(Wavelets, ratio=ratio, weighted=kind == "weighted")
    sizes = {}

    def train(name: str, images: ImagePyramids, shapes: np.ndarray) -> AppearanceSearch:
        search = AppearanceSearch.of(images, shapes, coders[name])
        sizes[name] = search.nbytes
        return search

    errors = examples.search_errors(progress, {name: partial(train, name) for name in coders})
    full = errors["full"].mean()
    plain = [errors[f"plain {ratio}"].mean() for ratio in ratios]
    weighted = [errors[f"weighted {ratio}"].mean() for ratio in ratios]
    memory = [sizes[f"weighted {ratio}"] / sizes["full"] for ratio in ratios]

    result = examples.new_analysis("Wavelet compression of texture")
    result.tables["Compression"] = {"ratio": ratios, "plain": plain, "weighted": weighted, "memory_share": memory}
    result.results |= {"full_error": full, "full_bytes": sizes["full"], **result.tables["Compression"]}
    result.notes.append(f"With every pixel, the mean landmark error is {full:.3g}.")
    result.notes += [
        f"At 1:{ratio:g} it is {plain_error:.3g}, or {weighted_error:.3g} weighted, in {share:.0%} of the memory."
        for ratio, plain_error, weighted_error, share in zip(ratios, plain, weighted, memory)
    ]
    curves = [
        Series("Plain", ratios, plain),
        Series("Weighted", ratios, weighted),
        Series("Every pixel", ratios, [full] * len(ratios)),
    ]
    result.figures["Compression"] = Chart(curves, "Pixels for each coefficient", "Mean landmark error")

    frame, textures = examples.textures()
    versions = {"Every pixel": textures[0]}
    for ratio in ratios[-3:]:
        coding = Wavelets(frame, textures, ratio)
        versions[f"1:{ratio:g}"] = coding.decode(coding.encode(textures[:1]))[0]
    painted = [frame.painted(texture, np.nan) for texture in versions.values()]
    result.figures["A texture"] = partial(image_figure, {"": painted}, list(versions))
    return result


def wedgelet(
    source: SpecimensLike,
    progress: Progress,
    ratios: Sequence[float] = (10, 20, 40, 80),
    **options: Unpack[ImageOptions],
) -> Analysis:
    """The error of wedgelets and of constant triangles at each ratio: fitted to each image, and shared by all."""
    ratios = _checked_ratios(ratios)
    examples = LabelledImages.read(source, **options)
    frame, textures = examples.textures()
    test = folds(examples.subjects, IMAGE_FOLDS)[0]
    singles = textures[:: ceil(len(textures) / MAX_SINGLE_IMAGES), None]
    splits_by_case = {
        "Each image's own": [(single, single) for single in singles],
        "Shared, in images left out": [(textures[~test], textures[test])],
    }

    result = examples.new_analysis("Wedgelets on a triangulated domain")
    rows, painted = [], {}
    for step, (case, splits) in enumerate(splits_by_case.items()):
        progress(step / len(splits_by_case), "Cutting triangles")
        trials = _wedgelet_trials(frame, splits, ratios)
        comparisons = ", ".join(
            f"{wedges.rms_error:.3g} against {constant.rms_error:.3g} at {wedges.size:,.0f}"
            for wedges, constant in zip(trials["wedgelets"], trials["triangles"])
        )
        result.notes.append(f"{case}: the RMS error of wedgelets and of constant triangles is {comparisons} numbers.")
        curves = []
        for kind, by_ratio in trials.items():
            rows += [(case, kind, trial.ratio, trial.size, trial.rms_error) for trial in by_ratio]
            sizes, errors = [trial.size for trial in by_ratio], [trial.rms_error for trial in by_ratio]
            curves.append(Series(kind.capitalize(), sizes, errors))
            if step == 0:
                painted[kind.capitalize()] = [frame.painted(trial.first_texture, np.nan) for trial in by_ratio]
        result.figures[case] = Chart(curves, "Numbers stored for an image", "RMS error of intensity")
    result.tables["Compression"] = dict(zip(("regions", "kind", "ratio", "size", "rms_error"), zip(*rows)))
    result.results["pixels"] = len(frame)
    result.figures["A texture"] = partial(image_figure, painted, [f"1:{ratio:g}" for ratio in ratios])
    return result


def _wedgelet_trials(
    frame: TextureFrame, splits: Sequence[tuple[np.ndarray, np.ndarray]], ratios: Sequence[float]
) -> dict[str, list[_Trial]]:
    """For "wedgelets" and "triangles", a trial at each ratio, over splits into training and test textures."""
    trees = [WedgeletTree(frame, training) for training, _ in splits]
    tests = [test for _, test in splits]
    trials: dict[str, list[_Trial]] = {"wedgelets": [], "triangles": []}
    for kind, by_ratio in trials.items():
        for ratio in ratios:
            codings = [tree.of_size(len(frame) / ratio, wedges=kind == "wedgelets") for tree in trees]
            rebuilt = np.array([coding.decode(coding.encode(test)) for coding, test in zip(codings, tests)])
            size = float(np.mean([coding.size for coding in codings]))
            by_ratio.append(_Trial(ratio, size, float(np.sqrt(np.mean((rebuilt - tests) ** 2))), rebuilt[0, 0]))
    return trials


def multimodal(
    source: SpecimensLike,
    progress: Progress,
    clusters: int | None = None,
    search: Paths | None = None,
    **options: Unpack[ImageOptions],
) -> Analysis:
    """Clusters of texture, and the search with a model for each, held against the search with one Gaussian."""
    examples = LabelledImages.read(source, **options)
    frame, textures = examples.textures()
    labels, silhouette = texture_clusters(textures, clusters)
    result = examples.new_analysis("Multi-modal texture model")
    if search is not None:
        trained = AppearanceSearch.of(examples.images, examples.shapes, clusters=labels)
        result.files |= searched_landmarks(trained, search, examples.specimens.labels)

    def train(images: ImagePyramids, shapes: np.ndarray) -> AppearanceSearch:
        training_labels, _ = texture_clusters(frame.textures(images, shapes), clusters)
        return AppearanceSearch.of(images, shapes, clusters=training_labels)

    errors = examples.search_errors(progress, {"single": AppearanceSearch.of, "multimodal": train})
    result.results |= {"clusters": labels + 1, "silhouette": silhouette}
    result.results |= {f"{name}_error": values.mean() for name, values in errors.items()}
    result.notes += [
        f"The textures form {labels.max() + 1} clusters of {', '.join(map(str, np.bincount(labels)))} images, with a "
        f"silhouette of {silhouette:.2f} (near 1 if they are distinct, and near 0 if they are arbitrary).",
        f"In images left out, the mean landmark error is {errors['multimodal'].mean():.3g} with a model for each "
        f"cluster, and {errors['single'].mean():.3g} with one Gaussian.",
    ]
    result.tables["Images"] = {"specimen": examples.specimens.names, "cluster": labels + 1, **errors}
    result.figures["Errors"] = error_chart({"One Gaussian": errors["single"], "One a cluster": errors["multimodal"]})

    means = np.array([textures[labels == label].mean(axis=0) for label in np.unique(labels)])
    titles = [f"Cluster {number}" for number in range(1, len(means) + 1)]
    result.figures["Clusters"] = partial(image_figure, {"Mean texture": frame.painted(means, np.nan)}, titles)
    for number, mean in enumerate(means, 1):
        result.files[f"cluster_{number}"] = frame.image(mean, None, mean.min())
    return result


def _checked_ratios(ratios: Sequence[float]) -> list[float]:
    if not len(ratios) or not all(1 <= ratio < np.inf for ratio in ratios):
        raise InputError("Give compression ratios of 1 or more, such as 10 for 1:10.")
    return sorted(set(ratios))
