"""Segmenting each scan from the others of its set, beside a majority vote. Scoring uses SimpleITK alone.

    python benchmarks/segmentation.py DATA [--sets abdomen-ct vertebra] [--cases held-out] [--most N]
    python benchmarks/segmentation.py DATA --sets heads --memory 2 8 57

The majority vote, or for landmarks the mean, is taken over the registrations that `gpmm.segment` used.
`--memory` gives the peak after segmenting one scan from so many atlases, which are repeated as needed.
"""

import argparse
import resource
import time
import warnings
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from cases import MANDIBLE, is_held_out
from scipy.stats import spearmanr

import gpmm
from gpmm.transforms import map_points

Labelled = tuple[Path, Path]
"""An image, and its labels or landmarks."""
SETS = ("abdomen-ct", "abdomen-mr", "vertebra", "heads", "mice")
HEAD_LABELS = (MANDIBLE, 4, 5)
"""The outlines of the others show in the images. The Dice of a head is its mandible's."""


def targets(set_name: str, data: Path) -> Iterator[tuple[Labelled, list[Labelled]]]:
    """Each scan with its atlases: all others or, for a vertebra, the same one of the other person."""
    if set_name == "vertebra":
        for level in (1, 2, 3):
            pair = [tuple(data / f"spine/v{n}_L{level}{end}.nii.gz" for end in ("", "_labels")) for n in ("012", "014")]
            yield from ((pair[0], [pair[1]]), (pair[1], [pair[0]]))
        return
    if set_name == "mice":
        files = sorted(data.glob("mouse_skulls/*.nii.gz"))
        scans = [(file, file.with_name(file.name.replace(".nii.gz", ".mrk.json"))) for file in files]
    elif set_name == "heads":
        files = sorted(data.glob("head_neck/*_ct.nii.gz"), key=lambda file: int(file.name.split("_")[1]))
        scans = [(file, file.with_name(file.name.replace("_ct", "_labels"))) for file in files]
    else:
        files = sorted(data.glob(f"abdomen/{set_name[-2:]}??.nii.gz"))
        scans = [(file, file.with_name(file.name.replace(".nii", "_labels.nii"))) for file in files]
    for scan in scans:
        yield scan, [other for other in scans if other != scan]


def majority(truth: sitk.Image, atlases: list[Labelled], transforms: list[sitk.Transform]) -> sitk.Image:
    """A tie is background."""
    carried = [
        sitk.Resample(sitk.ReadImage(labels, sitk.sitkUInt8), truth, transform, sitk.sitkNearestNeighbor)
        for (_, labels), transform in zip(atlases, transforms)
    ]
    return sitk.LabelVoting(carried, 0)


def dices(truth: sitk.Image, labels: sitk.Image, values: list[int]) -> np.ndarray:
    wanted, given = sitk.GetArrayViewFromImage(truth), sitk.GetArrayViewFromImage(labels)
    masks = ((wanted == value, given == value) for value in values)
    return np.array([2 * (first & second).sum() / (first.sum() + second.sum()) for first, second in masks])


def score(set_name: str, target: Labelled, atlases: list[Labelled]) -> tuple[dict[str, float], list]:
    """The figures of one scan, and the (confidence, Dice) of each of its segments."""
    began = time.process_time()
    result = gpmm.segment(target[0], atlases)
    seconds = time.process_time() - began
    used = [atlas for atlas, outcome in zip(atlases, result.atlases) if outcome.status == "used"]
    transforms = [outcome.transform for outcome in result.atlases if outcome.status == "used"]
    if set_name == "mice":
        wanted = gpmm.io.read_landmarks(target[1]).points
        carried = [map_points(t, gpmm.io.read_landmarks(a[1]).points, inverse=True) for a, t in zip(used, transforms)]
        methods = {"gpmm": result.landmarks.points, "vote": np.mean(carried, 0), "one atlas": np.array(carried)}
        errors = {name: np.linalg.norm(points - wanted, axis=-1).mean() for name, points in methods.items()}
        return errors | {"CPU seconds": seconds}, []
    truth = sitk.ReadImage(target[1], sitk.sitkUInt8)
    drawn = np.unique(sitk.GetArrayViewFromImage(truth))[1:].tolist()
    values = [value for value in drawn if set_name != "heads" or value in HEAD_LABELS]
    scored = [MANDIBLE] if set_name == "heads" else values
    figures = {
        "gpmm": dices(truth, result.labels(), scored).mean(),
        "vote": dices(truth, majority(truth, used, transforms), scored).mean(),
        "one atlas": np.mean([dices(truth, majority(truth, [a], [t]), scored) for a, t in zip(used, transforms)]),
        "CPU seconds": seconds,
    }
    confidences = [result.confidence.get(str(value), 0) for value in values]
    return figures, list(zip(confidences, dices(truth, result.labels(), values)))


def print_memory(scan: Path, atlases: list[Labelled], counts: list[int]) -> None:
    for count in sorted(counts):
        began = time.process_time()
        gpmm.segment(scan, list(islice(cycle(atlases), count)))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(line(f"{count} atlases", {"peak MB": peak, "CPU seconds": time.process_time() - began}), flush=True)


def line(title: str, figures: dict[str, float]) -> str:
    return f"{title:32}" + "  ".join(f"{name} {value:.3f}" for name, value in figures.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=["abdomen-ct", "vertebra"])
    parser.add_argument(
        "--cases", choices=("held-out", "tuning", "all"), default="held-out", help="every third is held out"
    )
    parser.add_argument("--most", type=int, help="scans of each set (default: all)")
    parser.add_argument("--memory", type=int, nargs="+", metavar="ATLASES", help="measure memory, and not accuracy")
    arguments, segments = parser.parse_args(), []
    warnings.simplefilter("ignore", gpmm.GPMMWarning)
    for set_name in arguments.sets:
        cases = [
            case
            for index, case in enumerate(targets(set_name, arguments.data))
            if arguments.cases == "all" or is_held_out(index) == (arguments.cases == "held-out")
        ]
        if arguments.memory:
            (scan, _), atlases = cases[0]
            print_memory(scan, atlases, arguments.memory)
            continue
        rows = []
        for target, atlases in islice(cases, arguments.most):
            figures, pairs = score(set_name, target, atlases)
            print(line(f"  {target[0].name}", figures), flush=True)
            rows.append(figures)
            segments += pairs
        means = {name: np.mean([row[name] for row in rows]) for name in rows[0]}
        print(line(f"{set_name}, {'mm' if set_name == 'mice' else 'Dice'}", means), flush=True)
    if len(segments) > 2:
        confidence, dice = np.transpose(segments)
        print(
            f"Confidence against Dice over {len(segments)} segments: rank correlation "
            f"{spearmanr(confidence, dice).statistic:.2f}, mean difference {np.abs(confidence - dice).mean():.2f}"
        )


if __name__ == "__main__":
    main()
