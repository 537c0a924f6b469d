"""Other descriptions of texture, each held against the plain one on images left out."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from gpmm.analysis.appearance import mean_frame
from gpmm.analysis.clusters import texture_clusters
from gpmm.analysis.covariates import folds
from gpmm.analysis.figures import Chart, image_figure
from gpmm.analysis.result import Analysis
from gpmm.analysis.search import AppearanceSearch
from gpmm.analysis.textures import Coder, Pixels, TextureFrame
from gpmm.analysis.wavelets import Wavelets
from gpmm.analysis.wedgelets import WedgeletTree
from gpmm.errors import InputError
from gpmm.evaluation.report.plots import Series
from gpmm.io.specimens import Paths
from gpmm.progress import Progress
from gpmm.workflows.analyze.images import FOLDS, LabelledImages, error_chart, found_landmarks

SINGLY = 8
"""How many images get wedgelets of their own."""


def wavelet(source: Any, progress: Progress, ratios: Sequence[float] = (1, 5, 10, 20, 40), **options: Any) -> Analysis:
    ratios, examples = _ratios(ratios), LabelledImages.read(source, **options)
    result, sizes = examples.begun("Wavelet compression of texture"), {}

    def learn(name: str, pictures: Any, shapes: np.ndarray, coder: Coder = Pixels) -> AppearanceSearch:
        search = AppearanceSearch.of(pictures, shapes, coder)
        sizes[name] = search.nbytes
        return search

    searches = {"full": partial(learn, "full")}
    for kind in ("plain", "weighted"):
        for ratio in ratios:
            coder = partial(Wavelets, ratio=ratio, weighted=kind == "weighted")
            searches[f"{kind} {ratio}"] = partial(learn, f"{kind} {ratio}", coder=coder)
    errors = {name: own.mean() for name, own in examples.validated(progress, searches).items()}
    table = {kind: [errors[f"{kind} {ratio}"] for ratio in ratios] for kind in ("plain", "weighted")}
    memory = [sizes[f"weighted {ratio}"] / sizes["full"] for ratio in ratios]
    result.tables["Compression"] = {"ratio": ratios, **table, "memory_share": memory}
    result.results |= {"full_error": errors["full"], "full_bytes": sizes["full"], **result.tables["Compression"]}
    result.notes.append(f"With every pixel, the mean landmark error is {errors['full']:.3g}.")
    result.notes += [
        f"At 1:{ratio:g} it is {plain:.3g}, or {weighted:.3g} weighted, in {share:.0%} of the memory."
        for ratio, plain, weighted, share in zip(ratios, *table.values(), memory)
    ]
    curves = [Series(kind.capitalize(), ratios, own) for kind, own in table.items()]
    curves.append(Series("Every pixel", ratios, [errors["full"]] * len(ratios)))
    result.figures["Compression"] = Chart(curves, "Pixels for each coefficient", "Mean landmark error")
    frame, textures = _textures(examples)
    codings = [Wavelets(frame, textures, ratio) for ratio in ratios[-3:]]
    shown = frame.painted(np.vstack([textures[:1], *(own.decode(own.encode(textures[:1])) for own in codings)]), np.nan)
    result.figures["A texture"] = partial(
        image_figure, {"": shown}, ["Every pixel", *(f"1:{r:g}" for r in ratios[-3:])]
    )
    return result


def wedgelet(source: Any, progress: Progress, ratios: Sequence[float] = (10, 20, 40, 80), **options: Any) -> Analysis:
    ratios, examples = _ratios(ratios), LabelledImages.read(source, **options)
    result, (frame, textures) = examples.begun("Wedgelets on a triangulated domain"), _textures(examples)
    out = folds(examples.subjects, FOLDS)[0]
    single = [(own[None], own[None]) for own in textures[:: -(-len(textures) // SINGLY)]]
    cases = {"Each image's own": single, "Shared, in images left out": [(textures[~out], textures[out])]}
    rows = []
    pictures: dict[str, list[np.ndarray]] = {}
    for step, (case, parts) in enumerate(cases.items()):
        progress(step / len(cases), "Cutting triangles")
        trees = [WedgeletTree(frame, training) for training, _ in parts]
        for kind in ("wedgelets", "triangles"):
            for ratio in ratios:
                codings = [tree.of_size(len(frame) / ratio, kind == "wedgelets") for tree in trees]
                rebuilt = [own.decode(own.encode(test)) for own, (_, test) in zip(codings, parts)]
                rms = np.sqrt(np.mean([(own - test) ** 2 for own, (_, test) in zip(rebuilt, parts)]))
                rows.append((case, kind, ratio, np.mean([own.size for own in codings]), rms))
                if not step:
                    pictures.setdefault(kind.capitalize(), []).append(frame.painted(rebuilt[0][0], np.nan))
        wedges, plain = rows[-2 * len(ratios) : -len(ratios)], rows[-len(ratios) :]
        pairs = ", ".join(f"{a[4]:.3g} against {b[4]:.3g} at {a[3]:,.0f}" for a, b in zip(wedges, plain))
        result.notes.append(f"{case}: the RMS error of wedgelets and of constant triangles is {pairs} numbers.")
        curves = [Series(own[0][1].capitalize(), *np.transpose([row[3:] for row in own])) for own in (wedges, plain)]
        result.figures[case] = Chart(curves, "Numbers stored for an image", "RMS error of intensity")
    result.tables["Compression"] = dict(zip(("regions", "kind", "ratio", "size", "rms_error"), zip(*rows)))
    result.results["pixels"] = len(frame)
    result.figures["A texture"] = partial(image_figure, pictures, [f"1:{ratio:g}" for ratio in ratios])
    return result


def multimodal(
    source: Any, progress: Progress, clusters: int | None = None, search: Paths | None = None, **options: Any
) -> Analysis:
    examples = LabelledImages.read(source, **options)
    result, (frame, textures) = examples.begun("Multi-modal texture model"), _textures(examples)
    labels, silhouette = texture_clusters(textures, clusters)

    def learn(pictures: Any, shapes: np.ndarray) -> AppearanceSearch:
        own = np.array([frame.texture(*example) for example in zip(pictures, shapes)])
        return AppearanceSearch.of(pictures, shapes, clusters=texture_clusters(own, clusters)[0])

    if search is not None:
        whole = AppearanceSearch.of(examples.pictures, examples.specimens.points, clusters=labels)
        result.files |= found_landmarks(whole, search, examples.specimens.labels)
    errors = examples.validated(progress, {"single": AppearanceSearch.of, "multimodal": learn})
    result.results |= {"clusters": labels + 1, "silhouette": silhouette}
    result.results |= {f"{name}_error": own.mean() for name, own in errors.items()}
    result.notes += [
        f"The textures form {labels.max() + 1} clusters of {', '.join(map(str, np.bincount(labels)))} images, with a "
        f"silhouette of {silhouette:.2f} (near 1 if they are distinct, and near 0 if they are arbitrary).",
        f"In images left out, the mean landmark error is {errors['multimodal'].mean():.3g} with a model for each "
        f"cluster, and {errors['single'].mean():.3g} with one Gaussian.",
    ]
    result.tables["Images"] = {"specimen": examples.specimens.names, "cluster": labels + 1, **errors}
    result.figures["Errors"] = error_chart({"One Gaussian": errors["single"], "One a cluster": errors["multimodal"]})
    means = {f"Cluster {k + 1}": textures[labels == k].mean(0) for k in np.unique(labels)}
    shown = {"Mean texture": frame.painted(np.array([*means.values()]), np.nan)}
    result.figures["Clusters"] = partial(image_figure, shown, list(means))
    result.files |= {name.lower().replace(" ", "_"): frame.image(own, None, own.min()) for name, own in means.items()}
    return result


def _textures(examples: LabelledImages) -> tuple[TextureFrame, np.ndarray]:
    frame = mean_frame(examples.pictures, examples.specimens.points)[0]
    return frame, np.array([frame.texture(*example) for example in zip(examples.pictures, examples.specimens.points)])


def _ratios(ratios: Sequence[float]) -> list[float]:
    if not len(ratios) or not all(1 <= ratio < np.inf for ratio in ratios):
        raise InputError("Give compression ratios of 1 or more, such as 10 for 1:10.")
    return sorted(set(ratios))
