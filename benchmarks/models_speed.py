"""How fast models are: pivoted Cholesky against linear_operator's, the live targets on a surface, and registration.

python benchmarks/models_speed.py cholesky [--scalar-rank N] [--full-rank N]
python benchmarks/models_speed.py live
python benchmarks/models_speed.py priors DATA
"""

import argparse
import time
import tracemalloc
from pathlib import Path

import numpy as np
from cases import lungs
from models_thesis import sphere

import gpmm
from gpmm import kernels
from gpmm.geometry.grid import Grid
from gpmm.models.reference import thinned

POINTS, RANK, SIGMA = 50_000, 2200, 15.0


def timed(function, repeats=1):
    """The median time in seconds, and the last result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return float(np.median(times)), result


def peer(points, rank, full):
    """linear_operator's factor and its share of the trace missed. It evaluates the kernel lazily, in float64."""
    import torch
    from linear_operator.operators import KernelLinearOperator

    def gaussian(x, y):
        return torch.exp(-((x.unsqueeze(-2) - y.unsqueeze(-3)) ** 2).sum(-1) / SIGMA**2)

    def times_identity(x, y):
        """The axis is a fourth coordinate."""
        return gaussian(x[..., :3], y[..., :3]) * (x[..., 3].unsqueeze(-1) == y[..., 3].unsqueeze(-2))

    rows = np.column_stack([np.tile(points, (3, 1)), np.repeat(np.arange(3), len(points))]) if full else points
    operator = KernelLinearOperator(*[torch.from_numpy(rows)] * 2, times_identity if full else gaussian)
    with torch.no_grad():
        seconds, factor = timed(lambda: operator.pivoted_cholesky(rank, error_tol=0.0))
    return seconds, 1 - float(torch.linalg.vector_norm(factor)) ** 2 / len(factor)


def cholesky(peer_ranks):
    points = np.random.default_rng(0).normal(size=(POINTS, 3))
    points *= 100 / np.linalg.norm(points, axis=1, keepdims=True)

    def build():
        return gpmm.build(kernels.Gaussian(SIGMA), points, rank=RANK, method="newton")

    tracemalloc.start()
    build()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    ours, model = timed(build, 3)
    factor = model.terms[0].factor.table.nbytes
    print(f"gpmm: rank {model.rank} in {ours:.2f} s, error {model.accuracy.error:.4f}")
    print(f"peak memory {peak / 1e6:.0f} MB, {peak / factor:.2f} times the scalar factor")
    for name, rank in peer_ranks.items():
        seconds, error = peer(points, rank, name == "full")
        print(f"linear_operator, {name}, rank {rank}: {seconds:.1f} s ({seconds / ours:.1f}x), error {error:.4f}")


def live():
    ball = sphere(20_000)
    grid = Grid.around(ball.points, 4)
    halves = np.digitize(grid.points()[:, 2], [-60, 60]).reshape(grid.shape)
    options = {
        "general": {},
        "long-bone": {},
        "lung": {},
        "symmetric": {"point": [0, 0, 0], "normal": [1, 0.2, 0]},
        "bones-in-tissue": {"bones": grid.image(np.choose(halves, [1, 0, 2]).astype(np.uint8))},
    }
    print(f"{'shape':8}{'preset':17}{'rank':>9}{'build (s)':>11}{'sample (ms)':>13}{'posterior (ms)':>16}")
    for shape, mesh in (("ball", ball), ("rod", ball.moved(ball.points * [0.3, 0.3, 2.25]))):
        for name, preset_options in options.items():
            print(f"{shape:8}{name:17}", *_live(mesh, name, preset_options), sep="")


def _live(mesh, name, options):
    """Building includes the first sample, which prepares the basis at the vertices."""

    def build():
        model = gpmm.build(gpmm.preset(name, mesh, **options), mesh)
        model.sample()
        return model

    rng = np.random.default_rng(0)
    building, model = timed(build)
    fixed, moving = mesh.points[::400].copy(), mesh.points[::400] + rng.normal(size=(50, 3))

    def drag():
        fixed[0] += 0.1
        moving[0] += 0.2
        return model.posterior(fixed, moving, sd=1).mean()

    sampling, dragging = timed(lambda: model.sample(rng), 9)[0], timed(drag, 9)[0]
    return f"{model.rank:9,}", f"{building:11.2f}", f"{1e3 * sampling:13.1f}", f"{1e3 * dragging:16.1f}"


def priors(data):
    """The CPU time of registering a pair of lungs with each kind of prior, relative to the default's."""
    fixed, moving = next(lungs(data)).images
    grid, general, plain = Grid.of(fixed), gpmm.preset("general", fixed), gpmm.register(fixed, moving)
    centre, points, aslant = grid.centre, thinned(grid.points(), 400), [1, 0.2, 0.1]
    gaussians = kernels.Gaussian(100, 8) + kernels.Gaussian(30, 3) + kernels.Gaussian(12, 1)
    lattice = grid.crop(*[slice(None, None, 3)] * 3)
    fields = np.stack([plain.model.sample(seed, lattice) for seed in range(20)])
    smooth = gpmm.build(kernels.Gaussian(80, 4), fixed)
    localised = kernels.SampleCovariance(lattice, [smooth.sample(seed, lattice) for seed in range(8)]).localised(300)
    models = {
        "default": None,
        "three Gaussians": gaussians,
        "the same as a Newton basis of rank 1,500": gpmm.build(gaussians, fixed, rank=1500),
        "general, and a Gaussian in a sphere": general + kernels.Gaussian(8, 2).within(kernels.Sphere(centre, 40)),
        "general, and 20 example fields": general + kernels.SampleCovariance(lattice, fields),
        "symmetric, about an oblique plane": gpmm.preset("symmetric", fixed, point=centre, normal=aslant),
        "Matern of length 100": gpmm.build(kernels.Matern(100, 5), fixed),
        "Wendland of radius 200": gpmm.build(kernels.Wendland(200, 5), fixed),
        "8 example fields, localised to 300 mm": gpmm.build(localised, fixed),
        "general, with every level mirrored obliquely": general.symmetric(centre, aslant),
    }
    runs = {name: {"model": model} for name, model in models.items()}
    runs["default, and 400 landmarks"] = {"fixed_landmarks": points, "moving_landmarks": plain.to_moving(points)}
    seconds = {}
    for name, options in runs.items():
        start = time.process_time()
        gpmm.register(fixed, moving, **options)
        seconds[name] = time.process_time() - start
        print(f"{name:46} {seconds[name]:5.1f} s {seconds[name] / seconds['default']:5.1f}x", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["cholesky", "live", "priors"])
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--scalar-rank", type=int, default=RANK // 3, help="where the peer stops on k")
    parser.add_argument("--full-rank", type=int, default=RANK, help="where the peer stops on k * I")
    arguments = parser.parse_args()
    if arguments.part == "cholesky":
        cholesky({"scalar": arguments.scalar_rank, "full": arguments.full_rank})
    elif arguments.part == "live":
        live()
    else:
        priors(arguments.data)
