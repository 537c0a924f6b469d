"""The experiments of the thesis's chapter 4.

python benchmarks/models_thesis.py sphere
python benchmarks/models_thesis.py faces DATA/faces3d
"""

import argparse
import time
from pathlib import Path

import numpy as np
from scipy.spatial import ConvexHull

import gpmm
from gpmm import kernels
from gpmm.geometry.surface import Surface


def sphere(count, radius=100.0):
    height, turn = 1 - (2 * np.arange(count) + 1) / count, np.arange(count) * np.pi * (3 - 5**0.5)
    ring = np.sqrt(1 - height**2)
    points = radius * np.column_stack([ring * np.cos(turn), ring * np.sin(turn), height])
    return Surface(points, ConvexHull(points).simplices)


def rank_against_accuracy(mesh):
    print("Figure 4.1: Gaussians of sigma 60 and 15 with variances 30 and 10, each model refined from the last")
    print(f"{'accuracy':>9}{'rank':>7}{'error':>11}{'elsewhere':>11}{'fine term':>11}")
    model = gpmm.build(kernels.Gaussian(60, 30**0.5) + kernels.Gaussian(15, 10**0.5), mesh, 0.8, method="newton")
    for tolerance in (0.8, 0.5, 0.2, 0.05, 0.01, 0.0025):
        model = model.refine(tolerance)
        found = model.accuracy
        errors = (found.error, found.error_elsewhere, found.terms[1].error)
        print(f"{1 - tolerance:9.2%}{found.rank:7}", *(f"{error:11.2%}" for error in errors), sep="")


def spatial_variation(mesh):
    print("\nFigure 4.4: the rank at 99%, for Gaussians of sigma 100 and 15")
    coarse, fine, cap = kernels.Gaussian(100), kernels.Gaussian(15), kernels.Sphere([0, 0, 100], 40, 20)
    for name, kernel in (
        ("coarse", coarse),
        ("coarse + fine", coarse + fine),
        ("coarse + fine in a cap", coarse + fine.within(cap)),
    ):
        print(f"{name:24}{gpmm.build(kernel, mesh, 0.01, method='newton').rank:6}")


def two_bumps(mesh):
    print("\nFigure 4.5: the largest miss of two 10 mm bumps, with Gaussians of sigma 100 and 6")
    heights = sum(10 * np.exp(-((mesh.points - mesh.points[i]) ** 2).sum(1) / 8**2) for i in (2222, 7777))
    target = heights[:, None] * mesh.points / 100
    adaptive = plain = gpmm.build(kernels.Gaussian(100, 5) + kernels.Gaussian(6, 2), mesh, rank=90, method="newton")
    print(f"{'rank':>5}{'plain (mm)':>12}{'adaptive (mm)':>15}")
    for _ in range(4):
        misses = [target - model.displacement(model.project(target)) for model in (plain, adaptive)]
        print(f"{plain.rank:5}", *(f"{np.linalg.norm(miss, axis=1).max():13.2f}" for miss in misses))
        plain, adaptive = plain.refine(rank=plain.rank + 60), adaptive.grow(mesh, misses[1], 60)


def faces(folder):
    """Figure 4.2. The thesis's levels -5 to -2 have knots from 32 to 4 mm, and variances that fall fourfold."""
    with np.load(folder / "ict_face25.npz") as stored:
        mean, modes, quads = 10 * stored["mean"].astype(float), 10 * stored["modes"], stored["quads"]
    mesh = Surface(mean, np.vstack([quads[:, :3], quads[:, [0, 2, 3]]]))
    targets = np.tensordot(np.random.default_rng(0).normal(size=(36, len(modes))), modes, 1)
    kernel = kernels.MultiScaleBSpline(32, 4, sd=3)
    print(
        f"{len(mean):,} vertices; {len(targets)} faces, {np.linalg.norm(targets, axis=2).mean():.2f} mm from the mean"
    )
    print(f"{'basis':28}{'rank':>6}{'error':>8}{'build (s)':>11}{'projection error (mm)':>23}")

    def row(name, **settings):
        start = time.perf_counter()
        model = gpmm.build(kernel, mesh, **settings)
        table = model.terms[0].operator.table
        seconds = time.perf_counter() - start
        # As Model.project, for all faces in one solve.
        seen = targets.transpose(1, 0, 2).reshape(len(mean), -1)
        fitted = table.T @ np.linalg.solve(table @ table.T + 1e-4 * np.eye(len(table)), table @ seen)
        miss = np.linalg.norm((fitted - seen).reshape(len(mean), -1, 3), axis=2).mean()
        print(f"{name:28}{model.rank:6}{model.accuracy.error:8.1%}{seconds:11.1f}{miss:23.3f}", flush=True)
        return model.rank

    row("Nystrom, 1,000 points", rank=1000, method="nystrom")
    row("Cholesky, the same rank", rank=1000, method="newton")
    rank = row("Cholesky, tolerance 0.05", tolerance=0.05, method="newton")
    row("Nystrom, the same rank", rank=rank, method="nystrom")
    row("Cholesky, tolerance 0.01", tolerance=0.01, method="newton")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["sphere", "faces"])
    parser.add_argument("folder", type=Path, nargs="?", help="for faces: the folder of ict_face25.npz")
    arguments = parser.parse_args()
    if arguments.part == "faces":
        faces(arguments.folder)
    else:
        for experiment in (rank_against_accuracy, spatial_variation, two_bumps):
            experiment(sphere(10_000))
