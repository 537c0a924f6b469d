"""Correcting a registration by hand: one click in each of the three worst organs of two people's abdomens.

    python benchmarks/corrections.py DATA [abdomen-ct|abdomen-mr|abdomen-ct-mr] [--cases N] [--held-out]

A click joins the organ's centres of volume. Dice is that of the whole organ, which the fit never sees. A click tells a
place and not a shape, so the Dice of the best shift of each organ, found from the labels, stands beside it. The time is
the refit's as a share of the first fit's.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from cases import SETS, Case, is_held_out
from scipy import signal

import gpmm

CLICKS = 3


def dices(labels: list[sitk.Image], organs: list[int], transform: sitk.Transform) -> np.ndarray:
    measures = sitk.LabelOverlapMeasuresImageFilter()
    measures.Execute(labels[0], sitk.Resample(labels[1], labels[0], transform, sitk.sitkNearestNeighbor))
    return np.array([measures.GetDiceCoefficient(organ) for organ in organs])


def best_shifted_dices(labels: list[sitk.Image], organs: list[int], transform: sitk.Transform) -> np.ndarray:
    """Of each organ, if it were carried by the transform and then shifted by whole voxels to overlap the most."""
    carried = sitk.Resample(labels[1], labels[0], transform, sitk.sitkNearestNeighbor)
    fixed, moving = sitk.GetArrayFromImage(labels[0]), sitk.GetArrayFromImage(carried)
    best = []
    for organ in organs:
        voxels = np.argwhere((fixed == organ) | (moving == organ))
        box = tuple(map(slice, voxels.min(0), voxels.max(0) + 1))
        first, second = (np.float32(side[box] == organ) for side in (fixed, moving))
        best.append(2 * signal.correlate(first, second).max() / (first.sum() + second.sum()))
    return np.array(best)


def centres(labels: sitk.Image) -> dict[int, tuple[float, ...]]:
    shapes = sitk.LabelShapeStatisticsImageFilter()
    shapes.ComputePerimeterOff()
    shapes.Execute(labels)
    return {organ: shapes.GetCentroid(organ) for organ in shapes.GetLabels()}


def corrected(case: Case, first: gpmm.Registration) -> list[float]:
    """A row of the table: the clicked organs' mean Dice, the others' mean and largest loss, and the time."""
    labels = [sitk.ReadImage(file, sitk.sitkUInt8) for file in case.labels]
    fixed, moving = map(centres, labels)
    organs = sorted(fixed.keys() & moving.keys())
    before = dices(labels, organs, first.transform)
    clicked, others = np.split(np.argsort(before), [CLICKS])
    clicks = {
        f"{side}_landmarks": np.array([points[organs[k]] for k in clicked])
        for side, points in (("fixed", fixed), ("moving", moving))
    }
    refit = gpmm.register(*case.images, previous=first, **clicks)
    after = dices(labels, organs, refit.transform)
    losses = (before - after)[others]
    shifted = best_shifted_dices(labels, [organs[k] for k in clicked], first.transform)
    of_clicked = [before[clicked].mean(), after[clicked].mean(), shifted.mean()]
    return [*of_clicked, losses.mean(), losses.max(), refit.seconds / first.seconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("set", nargs="?", default="abdomen-ct")
    parser.add_argument("--cases", type=int, default=4)
    parser.add_argument("--held-out", action="store_true", help="take the cases that were kept out of tuning")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", gpmm.GPMMWarning)
    cases = [case for k, case in enumerate(SETS[arguments.set](arguments.data)) if is_held_out(k) == arguments.held_out]
    print("| Case | Clicked, before | After | Best shift | Others' loss | Largest | Time |\n" + "|---" * 7 + "|")
    rows = []
    for case in cases[: arguments.cases]:
        rows.append(corrected(case, gpmm.register(*case.images)))
        print(f"| {case.name} | " + " | ".join(f"{value:.3f}" for value in rows[-1]) + " |", flush=True)
    print("| Mean | " + " | ".join(f"{value:.3f}" for value in np.mean(rows, axis=0)) + " |")


if __name__ == "__main__":
    main()
