"""Radiotherapy: carrying a plan beside Plastimatch, and how often the band of an accumulated dose holds the truth.

    python benchmarks/radiotherapy.py carry DATA [--gpmm-options OPTIONS]
    python benchmarks/radiotherapy.py band [--courses N] [--first-seed N] [--fractions N] [--bones free]

`carry` takes the pancreas case's structures and dose from the planning CT to the cone-beam CT, from DICOM to DICOM.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tarfile
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

import gpmm
from gpmm.geometry.grid import Grid
from gpmm.geometry.segmentation import Segment, Segmentation

PLASTIMATCH_STAGES = """[GLOBAL]
fixed=cbct
moving=planning
xform_out=bspline.txt
[STAGE]
xform=bspline
impl=plastimatch
metric=mi
regularization_lambda=0.005
max_its=30
pgtol=0
grid_spac=60 60 60
res=4 4 2
[STAGE]
grid_spac=30 30 30
res=2 2 1
max_its=12
"""
"""Mutual information, since a cone-beam CT's values are not a CT's; two levels, of which the finer has 2 mm voxels.

At its default `pgtol`, Plastimatch stops after a few steps, having moved nothing by as much as a millimetre.
"""
GRID = Grid.around(np.array([[-60.0] * 3, [60.0] * 3]), 3)
CENTRES = np.array([[0, 0, 0], [24, 0, 0], [0, -24, 6], [-14, 14, -16], [-8, 6, 26]])
RADII = np.array([14, 9, 9, 8, 10])
"""Of a target, and of four organs in the dose's fall-off."""
Mapping = Callable[[np.ndarray], np.ndarray]


def timed(commands: list[list[str]], folder: Path) -> tuple[float, float]:
    """The wall and the CPU seconds of these commands, one after another."""
    began, before = time.perf_counter(), os.times()
    for command in commands:
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    after = os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return time.perf_counter() - began, cpu


def stomach_dice(structures: Path, pancreas: Path) -> float:
    """With the outline on the cone-beam CT, where both scans have data."""
    truth, seen = (gpmm.io.read_image(pancreas / f"cbct_{name}.nii.gz") for name in ("stomach", "field_of_view"))
    carried = gpmm.io.read_segmentation(structures, truth).mask("Stomach_duo_planCT")
    grid = Grid.of(truth)
    heights = grid.to_world(np.outer(np.arange(grid.shape[0]), [1, 0, 0]))[:, 2]
    scored = (sitk.GetArrayViewFromImage(seen) > 0) & (heights > 255)[:, None, None]
    first, second = (sitk.GetArrayViewFromImage(mask)[scored] > 0 for mask in (carried, truth))
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def carry(data: Path, gpmm_options: str) -> None:
    with tempfile.TemporaryDirectory() as name, tarfile.open(data / "pancreas/dicom.tar.xz") as archive:
        folder = Path(name)
        archive.extractall(folder, filter="data")
        (folder / "stages.txt").write_text(PLASTIMATCH_STAGES)
        ours = [
            f"register cbct planning --transform T.h5 {gpmm_options}",
            "warp planning_structures.dcm --transform T.h5 --reference cbct --output RS.dcm",
            "warp dose.dcm --transform T.h5 --reference cbct --output RD.dcm",
        ]
        theirs = [
            "register stages.txt",
            "warp --input planning_structures.dcm --xf bspline.txt --referenced-ct cbct --output-dicom structures",
            "warp --input dose.dcm --xf bspline.txt --referenced-ct cbct --output-dicom dose",
        ]
        seconds = {
            "GPMM": timed([[sys.executable, "-m", "gpmm", "--quiet", *shlex.split(line)] for line in ours], folder),
            "Plastimatch": timed([["plastimatch", *line.split()] for line in theirs], folder),
        }
        files = {"GPMM": folder / "RS.dcm", "Plastimatch": next(folder.glob("structures/rtss*"))}
        print(f"As stored: stomach Dice {stomach_dice(folder / 'planning_structures.dcm', data / 'pancreas'):.3f}")
        for program, (wall, cpu) in seconds.items():
            dice = stomach_dice(files[program], data / "pancreas")
            print(f"{program}: {wall:.1f} s, {cpu:.1f} CPU s, stomach Dice {dice:.3f}")
    wall, cpu = np.divide(seconds["Plastimatch"], seconds["GPMM"])
    print(f"Plastimatch over GPMM: {wall:.1f} in time, {cpu:.1f} in CPU time")


def smooth_noise(rng: np.random.Generator, width: float) -> Mapping:
    """A random function of unit variance: white noise under a Gaussian whose sigma is `width` millimetres."""
    values = ndimage.gaussian_filter(rng.normal(size=(64, 64, 64)), 3, mode="wrap")
    values /= values.std()
    return lambda points: ndimage.map_coordinates(values, points.T * 3 / width + 32, order=1, mode="grid-wrap")


def anatomy(rng: np.random.Generator) -> Mapping:
    """Hounsfield units: a body whose soft tissue has weak texture, with some fat and bone."""
    fine, coarse = smooth_noise(rng, 4), smooth_noise(rng, 7)

    def values(points: np.ndarray) -> np.ndarray:
        kind = coarse(points)
        tissue = 30 * fine(points) + 70 * np.tanh(4 * (kind + 0.7)) + 250 * (1 + np.tanh(4 * (kind - 1.5)))
        depth = 50 * (1 - np.linalg.norm(points / [54, 48, 56], axis=1))
        return -1000 + (tissue + 970) * (1 + np.tanh(depth / 1.5)) / 2

    return values


def motion(rng: np.random.Generator) -> Mapping:
    """From the day's points to the plan's: per axis, 2 mm of set-up, 2 mm of broad and 0.7 mm of local motion."""
    setup, fields = rng.normal(0, 2, 3), [(smooth_noise(rng, 22), smooth_noise(rng, 9)) for _ in range(3)]
    return lambda points: (
        points + setup + np.column_stack([2 * broad(points) + 0.7 * local(points) for broad, local in fields])
    )


def beam(points: np.ndarray) -> np.ndarray:
    """Gy: 2 in the target, and half of that 21 mm from its centre. It stays in the room as the patient moves."""
    return 2 / (1 + np.exp((np.linalg.norm(points, axis=1) - 21) / 3))


def course(seed: int, count: int, bones: str) -> list[tuple[float, ...]]:
    """For each structure, D98, the mean and D2, each as the truth, the estimate and the band's two ends."""
    rng, points = np.random.default_rng(seed), GRID.points()
    body, motions = anatomy(rng), [motion(rng) for _ in range(count)]

    def scan(at: np.ndarray) -> sitk.Image:
        return GRID.image((body(at) + rng.normal(0, 15, len(at))).reshape(GRID.shape).astype(np.int16))

    fine = Grid.around(np.array([[-40.0] * 3, [40.0] * 3]), 1)
    dose = fine.pad(12).image(beam(fine.pad(12).points()).reshape(fine.pad(12).shape).astype(np.float32))
    labels = np.zeros(fine.count, np.uint8)
    for number, (centre, radius) in enumerate(zip(CENTRES, RADII), 1):
        labels[np.linalg.norm(fine.points() - centre, axis=1) < radius] = number
    segments = tuple(Segment(str(number + 1), number + 1, (0, 0, 0)) for number in range(len(RADII)))
    structures = Segmentation((fine.image(labels.reshape(fine.shape)),), segments)
    planning = scan(points)
    result = gpmm.accumulate(planning, structures, [(scan(move(points)), dose) for move in motions], bones=bones)
    rows = []
    for number, curve in enumerate(result.histograms, 1):
        planned = rng.choice(fine.points()[labels == number], 30_000) + rng.uniform(-0.5, 0.5, (30_000, 3))
        truth = np.zeros(len(planned))
        for move in motions:
            treated = planned.copy()
            for _ in range(8):  # A fixed-point iteration inverts the motion.
                treated += planned - move(treated)
            truth += beam(treated)
        d98, d2 = np.quantile(truth, [0.02, 0.98])
        for true, estimate in ((d98, curve.d98), (truth.mean(), curve.mean), (d2, curve.d2)):
            rows.append((true, estimate.value, estimate.low, estimate.high))
    return rows


def band(seeds: range, count: int, bones: str) -> None:
    warnings.simplefilter("ignore", gpmm.GPMMWarning)
    rows = np.array([course(seed, count, bones) for seed in seeds]).reshape(-1, 3, 4)
    for name, (truth, value, low, high) in zip(("D98", "Mean", "D2"), rows.transpose(1, 2, 0)):
        print(
            f"{name}: the band holds {np.mean((low <= truth) & (truth <= high)):.0%} of {len(truth)} true values; "
            f"{np.mean(truth < low):.0%} lie below it. Median error {np.median(np.abs(value / truth - 1)):.1%}, "
            f"median half width {np.median((high - low) / 2 / truth):.1%}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=("carry", "band"))
    parser.add_argument("data", type=Path, nargs="?", help="for carry: the folder that holds pancreas")
    parser.add_argument("--gpmm-options", default="", help="for carry: more options for gpmm register")
    parser.add_argument("--courses", type=int, default=40, help="for band: generated patients, of five structures each")
    parser.add_argument("--first-seed", type=int, default=100, help="for band: seeds below 100 were used in tuning")
    parser.add_argument("--bones", default="auto", help="for band: as for gpmm register. The generated bones do bend")
    parser.add_argument("--fractions", type=int, default=2, help="for band: of each course")
    arguments = parser.parse_args()
    if arguments.measure == "band":
        seeds = range(arguments.first_seed, arguments.first_seed + arguments.courses)
        band(seeds, arguments.fractions, arguments.bones)
    elif arguments.data is None:
        parser.error("carry needs the data folder")
    else:
        carry(arguments.data, arguments.gpmm_options)


if __name__ == "__main__":
    main()
