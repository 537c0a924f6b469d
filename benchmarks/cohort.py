"""Cohorts: what a second worker gains, and what a learned prior gains on images.

    python benchmarks/cohort.py DATA workers [--count 12]
    python benchmarks/cohort.py DATA growth [--count 12]
    python benchmarks/cohort.py DATA heads [--reference 1] [--folder head-cohort]

`workers` gives each worker one core, and needs Linux and two cores. `growth` learns from so many noisy copies of a
femur, and then from ten and a hundred times as many. `heads` registers every head_neck patient to one,
and then again with a model learned from the other patients, and scores both by Dice.
"""

import argparse
import os
import resource
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import SimpleITK as sitk

import gpmm
from gpmm import io
from gpmm.geometry.grid import Grid
from gpmm.transforms import warp_labels

MANDIBLE = 1


def workers(data, count):
    cores, seconds = sorted(os.sched_getaffinity(0)), []
    cases = sorted((data / "femur").glob("*.ply"))[:count]
    for number in (1, 2):
        os.sched_setaffinity(0, cores[:number])
        with tempfile.TemporaryDirectory() as folder:
            began = time.perf_counter()
            gpmm.cohort(cases, folder, reference=data / "femur/z009_R.ply", mirror="auto", workers=number)
            seconds.append(time.perf_counter() - began)
    peaks = [resource.getrusage(who).ru_maxrss / 1024 for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    print(f"{len(cases)} femurs: {seconds[0]:.1f} s with one worker, {seconds[1]:.1f} s with two")
    print(
        f"throughput {seconds[0] / seconds[1]:.2f} times; peak memory {peaks[0]:.0f} MB, a worker's {peaks[1]:.0f} MB"
    )


def growth(data, count):
    femur, rng = io.read_surface(data / "femur/z009_R.ply"), np.random.default_rng(0)
    print("examples | seconds of CPU | peak memory (MB)")
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{number}.ply") for number in range(100 * count)]
        for file in files:
            io.write_surface(femur.moved(femur.points + rng.normal(0, 0.1, femur.points.shape)), file)
        for number in (count, 10 * count, 100 * count):
            began = time.process_time()
            gpmm.write_model(gpmm.learn(files[:number], modes=100), Path(folder, "model.gpmm"))
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            print(f"{number} | {time.process_time() - began:.1f} | {peak:.0f}")


def dice(fixed, moving, transform):
    pair = [sitk.GetArrayFromImage(own) for own in (fixed, warp_labels(moving, transform, Grid.of(fixed)))]
    first, second = (own == MANDIBLE for own in pair)
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def heads(data, reference, folder, count, weight):
    def labels(name):
        return io.read_image(data / "head_neck" / f"{name.replace('_ct', '_labels')}.nii.gz")

    fixed, rows = data / f"head_neck/pt_{reference}_ct.nii.gz", {}
    cohort = gpmm.cohort(data / "head_neck", folder, reference=fixed, pattern="*_ct.nii.gz")
    print(cohort)
    own, usable = labels(f"pt_{reference}_ct"), cohort.named("ok")
    for name in [name for name in cohort.named("ok", "doubtful") if name != f"pt_{reference}_ct"][:count]:
        others = [cohort.result(other) for other in usable if other != name]
        transforms = {"analytic": io.read_transform(cohort.result(name))}
        model = gpmm.learn(others, reference=fixed, augment="general", weight=weight)
        transforms["learned"] = gpmm.register(fixed, data / f"head_neck/{name}.nii.gz", model=model).transform
        for method, transform in transforms.items():
            rows.setdefault(method, []).append(dice(own, labels(name), transform))
    print("prior | mandible Dice")
    for method, scores in rows.items():
        print(f"{method}, {len(scores)} cases | {np.mean(scores):.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("task", choices=("workers", "growth", "heads"))
    parser.add_argument("--count", type=int, default=12)
    parser.add_argument("--reference", default="1")
    parser.add_argument("--folder", default="head-cohort")
    parser.add_argument("--weight", type=float, help="of the analytic prior beside the learned one")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", gpmm.GPMMWarning)
    if arguments.task == "workers":
        workers(arguments.data, arguments.count)
    elif arguments.task == "growth":
        growth(arguments.data, arguments.count)
    else:
        heads(arguments.data, arguments.reference, arguments.folder, arguments.count, arguments.weight)


if __name__ == "__main__":
    main()
