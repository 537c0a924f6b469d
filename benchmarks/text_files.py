"""Processor time to read tables at a usual size, and at ten and a hundred times that, beside numpy.loadtxt.

python benchmarks/text_files.py
"""

import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

from gpmm.io import read_landmarks
from gpmm.io.specimens import read_specimens
from gpmm.io.specimens.tables import wide_columns
from gpmm.io.tables import write_table


def point_list(points):
    return {"x": points[:, 0], "y": points[:, 1], "z": points[:, 2]}


def wide(points):
    return wide_columns(range(len(points) // 50), points.reshape(-1, 50, 3))


def long(points):
    return {"specimen": np.arange(len(points)) // 50, "landmark": np.arange(len(points)) % 50, **point_list(points)}


def seconds(read, path):
    start = time.process_time()
    read(path)
    return time.process_time() - start


def megabytes(read, path):
    tracemalloc.start()
    read(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def main():
    kinds = ((point_list, read_landmarks, 300), (wide, read_specimens, 2500), (long, read_specimens, 2500))
    print("| Table | Points | Time (s) | Times loadtxt's | Memory (MB) |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for kind, read, usual in kinds:
            for count in (usual, 10 * usual, 100 * usual):
                columns = kind(np.random.default_rng(0).normal(0, 50, (count, 3)).round(4))
                write_table(list(columns), zip(*columns.values()), path)
                ours, peer = seconds(read, path), seconds(lambda p: np.loadtxt(p, delimiter=",", skiprows=1), path)
                print(f"| {kind.__name__} | {count:,} | {ours:.3f} | {ours / peer:.0f} | {megabytes(read, path):.1f} |")


if __name__ == "__main__":
    main()
