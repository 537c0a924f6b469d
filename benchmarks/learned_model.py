"""Segmenting with a model that was learned from labelled scans. Scoring uses SimpleITK alone.

    python benchmarks/learned_model.py DATA scores [--sets vertebra mice heads] [--most N] [--keep FOLDER]
    python benchmarks/learned_model.py DATA examples --sets mice
    python benchmarks/learned_model.py DATA greedy --sets abdomen-ct --most 1

The model is learned from two thirds of a set, and scored on the others: every third scan, which no tuning has seen.
For vertebrae it is learned from one person's three, and scored on the other's.

scores    The model beside the default prior, which registers the same template with the same fused labels. "carried"
          leaves out the refining by the scan.
examples  How well a kernel learned from more and more scans predicts a new scan's deformation from a few of its points.
greedy    The model, and gpmm.segment with its atlases, beside a majority vote over PICSL Greedy's registrations.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from cases import MANDIBLE, Case, is_held_out
from segmentation import SETS, Labelled, dices, line, majority, targets

import gpmm
from gpmm.transforms import map_points

GIVEN_POINTS, PREDICTED_POINTS = 50, 1000
Rows = Iterator[tuple[str, dict[str, float]]]


def split(set_name: str, data: Path) -> tuple[list[Labelled], list[Labelled]]:
    """The scans to learn from, and those to score."""
    scans = [scan for scan, _ in targets(set_name, data)]
    if set_name == "vertebra":
        return scans[1::2], scans[::2]
    held_out = [scan for index, scan in enumerate(scans) if is_held_out(index)]
    return [scan for scan in scans if scan not in held_out], held_out


def score(set_name: str, result: gpmm.Segmented, truth_file: Path) -> float:
    """The mean landmark error in millimetres, or the mean Dice."""
    if set_name == "mice":
        return np.linalg.norm(result.landmarks.points - gpmm.io.read_landmarks(truth_file).points, axis=1).mean()
    return mean_dice(set_name, result.labels(), truth_file)


def mean_dice(set_name: str, labels: sitk.Image, truth_file: Path) -> float:
    truth = sitk.ReadImage(truth_file, sitk.sitkUInt8)
    values = [MANDIBLE] if set_name == "heads" else np.unique(sitk.GetArrayViewFromImage(truth))[1:].tolist()
    return dices(truth, labels, values).mean()


def learned(set_name: str, atlases: list[Labelled], folder: Path | None) -> gpmm.Model:
    if folder and (folder / f"{set_name}.gpmm").exists():
        return gpmm.read_model(folder / f"{set_name}.gpmm")
    model = gpmm.learn(atlases=atlases)
    if folder:
        gpmm.write_model(model, folder / f"{set_name}.gpmm")
    return model


def scores(set_name: str, model: gpmm.Model, atlases: list[Labelled], held_out: list[Labelled]) -> Rows:
    template = [gpmm.Atlas(model.template.image, model.template.segmentation, model.template.landmarks)]
    for scan, truth in held_out:
        results = {
            "model": gpmm.segment(scan, model=model),
            "model, carried": gpmm.segment(scan, model=model, refine=False),
            "default prior": gpmm.segment(scan, template),
            "default prior, carried": gpmm.segment(scan, template, refine=False),
        }
        figures = {name: score(set_name, result, truth) for name, result in results.items()}
        if confidence := results["model"].confidence:
            figures["confidence"] = confidence["1"] if set_name == "heads" else np.mean(list(confidence.values()))
        yield scan.name, figures


def examples(set_name: str, model: gpmm.Model, atlases: list[Labelled], held_out: list[Labelled]) -> Rows:
    """The mean error in millimetres at points of the template's brightest twentieth, which is bone."""
    image = model.template.image
    transforms = [gpmm.register(image, scan, subjects="different").transform for scan, _ in atlases + held_out]
    priors = {"default prior": gpmm.build("general", image)}
    for count in (2, 4, 8, len(atlases)):
        priors[f"{count} examples"] = gpmm.learn(transforms[:count], reference=image)
    values = sitk.GetArrayViewFromImage(image)
    bone = gpmm.Grid.of(image).to_world(np.argwhere(values > np.percentile(values[values > values.min()], 95)))
    points = np.random.default_rng(0).choice(bone, GIVEN_POINTS + PREDICTED_POINTS, replace=False)
    given, predicted = np.split(points, [GIVEN_POINTS])
    for (scan, _), transform in zip(held_out, transforms[len(atlases) :]):
        figures = {}
        for name, prior in priors.items():
            posterior = prior.posterior(
                given, map_points(transform, given), sd=image.GetSpacing()[0] / 4, pose="affine"
            )
            errors = posterior.instance(posterior.mean_coefficients, predicted) - map_points(transform, predicted)
            figures[name] = np.linalg.norm(errors, axis=1).mean()
        yield scan.name, figures


def greedy(set_name: str, model: gpmm.Model, atlases: list[Labelled], held_out: list[Labelled]) -> Rows:
    """Seconds are those of the wall clock, from the files to the labels."""
    import peers

    def greedy_vote(scan: Path) -> sitk.Image:
        transforms = [peers.greedy(Case("", (scan, image), set_name=set_name)).transform for image, _ in atlases]
        return majority(sitk.ReadImage(scan), atlases, transforms)

    methods: dict[str, Callable[[Path], sitk.Image]] = {
        "atlases": lambda scan: gpmm.segment(scan, atlases).labels(),
        "model": lambda scan: gpmm.segment(scan, model=model).labels(),
        "Greedy": greedy_vote,
    }
    for scan, truth in held_out:
        figures = {}
        for name, method in methods.items():
            began = time.perf_counter()
            labels = method(scan)
            figures[f"{name}, s"] = time.perf_counter() - began
            figures[name] = mean_dice(set_name, labels, truth)
        yield scan.name, figures


def main() -> None:
    questions = {"scores": scores, "examples": examples, "greedy": greedy}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("question", choices=questions)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=["vertebra"])
    parser.add_argument("--most", type=int, help="scans of each set to score (default: all that are held out)")
    parser.add_argument("--keep", type=Path, help="a folder in which the models are kept for the next run")
    arguments = parser.parse_args()
    if arguments.question == "greedy" and "mice" in arguments.sets:
        parser.error("Greedy's vote needs labels, and the mice have only landmarks")
    warnings.simplefilter("ignore", gpmm.GPMMWarning)
    for set_name in arguments.sets:
        atlases, held_out = split(set_name, arguments.data)
        model = learned(set_name, atlases, arguments.keep)
        rows = []
        for name, figures in questions[arguments.question](set_name, model, atlases, held_out[: arguments.most]):
            print(line(f"  {name}", figures), flush=True)
            rows.append(figures)
        means = {name: np.mean([row[name] for row in rows]) for name in rows[0]}
        print(line(f"{set_name}, from {len(atlases)} atlases", means), flush=True)


if __name__ == "__main__":
    main()
