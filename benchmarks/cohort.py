"""Cohorts: what a second worker gains, and how learning grows.

    python benchmarks/cohort.py DATA workers [--count 12]
    python benchmarks/cohort.py DATA growth [--count 12]

`workers` gives each worker one core, and needs Linux and two cores. `growth` learns from so many noisy copies of a
femur, and then from ten and a hundred times as many.
"""

import argparse
import os
import resource
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

import gpmm
from gpmm import io


def workers(data: Path, count: int) -> None:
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


def growth(data: Path, count: int) -> None:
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("task", choices=("workers", "growth"))
    parser.add_argument("--count", type=int, default=12)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", gpmm.GPMMWarning)
    if arguments.task == "workers":
        workers(arguments.data, arguments.count)
    else:
        growth(arguments.data, arguments.count)


if __name__ == "__main__":
    main()
