"""Warping against SimpleITK, and the inverse's round trip at every voxel, for the registration of a pair.

python benchmarks/transforms.py FIXED MOVING [--size X Y Z]

With --size, both images are first resampled to that many voxels, and round trips are taken at every fifth along
each axis.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import SimpleITK as sitk

import gpmm
from gpmm.geometry.grid import Grid
from gpmm.mapping.chain import Chain
from gpmm.mapping.lattices import blocks, lattice
from gpmm.mapping.matrices import lengths
from gpmm.transforms import invert, jacobian_range, warp_image


def timed(work):
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def resized(image, size):
    grid, shape = Grid.of(image), tuple(size[::-1])
    finer = Grid(shape, grid.origin, grid.steps * (np.array(grid.shape) - 1) / (np.array(shape) - 1))
    return warp_image(image, sitk.Transform(), finer)


def megabytes(transform):
    with tempfile.TemporaryDirectory() as folder:
        gpmm.io.write_transform(transform, Path(folder, "T.h5"))
        return Path(folder, "T.h5").stat().st_size / 1e6


def round_trip(there, back, grid):
    chain = Chain([*Chain.of(there, grid.dimension).steps, *Chain.of(back, grid.dimension).steps])
    parts = [grid.crop(*box) for box in blocks(grid.shape)]
    return max(lengths(chain.on(part, np.float32) - lattice(part, np.float32)).max() for part in parts)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs=2)
    parser.add_argument("--size", nargs=3, type=int)
    arguments = parser.parse_args()
    fixed, moving = gpmm.io.as_images(*arguments.images)
    transform = gpmm.register(fixed, moving).transform
    if arguments.size:
        fixed, moving = (resized(image, arguments.size) for image in (fixed, moving))
    grids = Grid.of(fixed), Grid.of(moving)

    _, forward = timed(lambda: warp_image(moving, transform, grids[0]))
    # SimpleITK's time is proportional to the voxels, so some evenly spaced slices give it.
    slices = fixed[:, :, :: fixed.GetDepth() // 8]
    simpleitk = timed(lambda: sitk.Resample(moving, slices, transform))[1] * fixed.GetDepth() / slices.GetDepth()
    print(f"warp: {forward:.2f} s, {simpleitk / forward:.0f} times faster than SimpleITK")
    print(jacobian_range(transform, grids[0]))

    _, back = timed(lambda: warp_image(fixed, transform, grids[1], inverse=True))
    print(f"warp the other way: {back:.2f} s, {back / forward:.1f} times as long")

    inverse, seconds = timed(lambda: invert(transform, *grids))
    splines = Chain.of(inverse.transform, 3).steps[1:]
    in_memory = sum(24e-6 * spline.knots.pad(3).count for spline in splines)
    voxel = min(grid.spacing.min() for grid in grids)
    first, second = (grid.crop(*[slice(None, None, 5 if arguments.size else 1)] * 3) for grid in grids)
    trips = round_trip(transform, inverse.transform, first), round_trip(inverse.transform, transform, second)
    print(
        f"inverse: {seconds:.2f} s, {len(splines)} splines, {in_memory:.0f} MB in memory, "
        f"{megabytes(inverse.transform):.1f} MB as a file against {megabytes(transform):.1f}; round trip in voxels: "
        f"{inverse.residual / voxel:.3f} reported, {trips[0] / voxel:.3f} fixed, {trips[1] / voxel:.3f} moving"
    )


if __name__ == "__main__":
    main()
