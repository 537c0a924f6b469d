"""How often the automatic start finds the pose, over all ordered pairs of a data set.

    python benchmarks/alignment.py DATA {mouse_skulls,head_neck} [--pose stored|header|resampled] [--dice] [--part I/N]

The error is the mean distance between corresponding points after the start: the mice's 45 landmarks, or the centroids
of the heads' mandibles and parotids. With --dice, the heads are registered in full and scored by mandible Dice.
"""

import argparse
import json
import time
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

import gpmm
from gpmm.geometry.grid import Grid
from gpmm.geometry.procrustes import apply_pose
from gpmm.registration.alignment import align
from gpmm.registration.scan import Scan

LOST_MM = {"mouse_skulls": 1.0, "head_neck": 25.0}
MANDIBLE, PAROTIDS = 1, (4, 5)
LOST_DICE = 0.6


@dataclass
class Case:
    name: str
    image: sitk.Image
    points: np.ndarray
    mandible: sitk.Image | None = None


def read_mouse(path: Path) -> Case:
    name = path.name.removesuffix(".nii.gz")
    markups = json.loads(path.with_name(f"{name}.mrk.json").read_text())["markups"][0]
    return Case(name, sitk.ReadImage(path), np.array([point["position"] for point in markups["controlPoints"]]))


def read_head(path: Path) -> Case:
    name = path.name.removesuffix("_ct.nii.gz")
    labels = sitk.ReadImage(path.with_name(f"{name}_labels.nii.gz"))
    voxels = [np.argwhere(sitk.GetArrayViewFromImage(labels) == label) for label in (MANDIBLE, *PAROTIDS)]
    centroids = [index.mean(0) if len(index) else np.full(3, np.nan) for index in voxels]
    return Case(name, sitk.ReadImage(path), Grid.of(labels).to_world(centroids), labels == MANDIBLE)


def posed(case: Case, seed: int, resample: bool) -> Case:
    """The case in a random pose: under another header, or then resampled along the world's axes."""
    rotation, shift = Rotation.random(random_state=seed).as_matrix(), np.random.default_rng(seed).normal(0, 300, 3)
    old, array = Grid.of(case.image), sitk.GetArrayViewFromImage(case.image)
    grid = Grid(old.shape, rotation @ old.origin + shift, rotation @ old.steps)

    def moved(image: sitk.Image, interpolator: int, background: float) -> sitk.Image:
        image = grid.image(sitk.GetArrayViewFromImage(image))
        if not resample:
            return image
        box = Grid.around(grid.to_world(np.argwhere(array > array.min())), old.spacing.prod() ** (1 / 3)).pad(4)
        return sitk.Resample(
            image, box.image(np.zeros(box.shape, np.uint8)), sitk.Transform(), interpolator, background
        )

    mandible = None if case.mandible is None else moved(case.mandible, sitk.sitkNearestNeighbor, 0)
    image = moved(case.image, sitk.sitkLinear, float(array.min()))
    return Case(case.name, image, case.points @ rotation.T + shift, mandible)


def final_dice(fixed: Case, moving: Case) -> float:
    try:
        transform = gpmm.register(fixed.image, moving.image).transform
    except gpmm.RegistrationError:
        return 0.0
    warped = sitk.Resample(moving.mandible, fixed.mandible, transform, sitk.sitkNearestNeighbor)
    a, b = sitk.GetArrayFromImage(warped), sitk.GetArrayFromImage(fixed.mandible)
    return float(2 * (a & b).sum() / (a.sum() + b.sum()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("set", choices=LOST_MM)
    parser.add_argument("--pose", choices=["stored", "header", "resampled"], default="stored")
    parser.add_argument("--dice", action="store_true")
    parser.add_argument("--part", default="1/1", help="run every Nth pair, from the Ith")
    arguments = parser.parse_args()
    if arguments.dice and arguments.set != "head_neck":
        parser.error("only head_neck has labels for --dice")
    read, pattern = (read_head, "*_ct.nii.gz") if arguments.set == "head_neck" else (read_mouse, "*.nii.gz")
    cases = [read(path) for path in sorted((arguments.data / arguments.set).glob(pattern))]
    first, every = map(int, arguments.part.split("/"))

    figures, seconds, lost = [], [], 0
    for seed, (fixed, moving) in list(enumerate(permutations(cases, 2)))[first - 1 :: every]:
        if arguments.pose != "stored":
            moving = posed(moving, seed, arguments.pose == "resampled")
        if arguments.dice:
            figures.append(final_dice(fixed, moving))
            failed = figures[-1] <= LOST_DICE
        else:
            scans = Scan.of(fixed.image), Scan.of(moving.image)
            started = time.perf_counter()
            found = align(*scans)
            seconds.append(time.perf_counter() - started)
            figures.append(np.nanmean(np.linalg.norm(apply_pose(found.pose, fixed.points) - moving.points, axis=1)))
            failed = figures[-1] > LOST_MM[arguments.set] or found.mirrored
        if failed:
            lost += 1
            print(f"lost: {fixed.name} / {moving.name}: {figures[-1]:.2f}", flush=True)
    print(f"{lost} of {len(figures)} lost. {'Dice' if arguments.dice else 'Error in mm'}:", end=" ")
    print(f"mean {np.mean(figures):.3f}, from {min(figures):.2f} to {max(figures):.2f}")
    if seconds:
        print(f"median time of the start: {np.median(seconds):.3f} s")


if __name__ == "__main__":
    main()
