"""Accuracy, speed and memory of image registration, beside Elastix and PICSL Greedy in the same run.

    python benchmarks/registration.py DATA process {lung,mice,any-mice,heads} [--peers [elastix] [greedy]] [--part I/N]
    python benchmarks/registration.py DATA command {lung,mice,heads} [--warped] [--peers [elastix]] [--part I/N]
    python benchmarks/registration.py DATA large {512,800} [--warped] [--peers [elastix]] [--work FOLDER]
    python benchmarks/registration.py DATA wrist [--part I/N]

process: images in memory, with our alignment included. The peers need the `benchmark` extra.
command: `gpmm register` against the `elastix` program; both write a transform and, with --warped, the warped image.
large: the same for an enlarged lung pair, with the peak memory and the size of the transform's file.
wrist: how well a local 1 mm deformation is recovered.

Scores are mean landmark errors in millimetres, or the Dice of the heads' mandibles. `--peers` alone runs no peer.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import islice, product
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from cases import SETS, Case, dented, lungs, mapped, write_enlarged
from peers import PEERS, elastix_stages

import gpmm
from gpmm.evaluation.elastix.parameters import as_text, parameters
from gpmm.evaluation.elastix.transforms import affine_parameters, read_elastix_transform
from gpmm.geometry.grid import Grid
from gpmm.transforms import jacobian_range

SIZES = {"512": (512, 512, 300), "800": (800, 800, 500)}
Figures = dict[str, float]


def in_process(case: Case, peers: list[str]) -> Figures:
    images, began = case.images, time.perf_counter()
    result = gpmm.register(*images)
    seconds = time.perf_counter() - began
    grid = result.fixed.grid
    points = grid.to_world(np.random.default_rng(0).random((3000, 3)) * (np.array(grid.shape) - 1))
    there = mapped(result.transform, points)
    within = result.moving.grid.contains(there)
    trip = np.linalg.norm(mapped(result.inverse(), there[within]) - points[within], axis=1).max()
    figures = {
        "score": case.score(result.transform),
        "folds": jacobian_range(result.transform, grid).folds,
        "round trip, voxels": max(trip, result.inverse_residual) / grid.spacing.min(),
        "seconds": seconds,
    }
    if peers and case.starters:
        figures["score without the peers' start"] = case.score(result.transform, held_out=True)
    for name in peers:
        figures |= _beside(name, case, *PEERS[name](case), seconds)
    return figures


def as_command(case: Case, peers: list[str], warped: bool) -> Figures:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        outputs = ["--transform", "T.h5", *["--warped", "W.mha"] * warped]
        seconds, memory = _run([sys.executable, "-m", "gpmm", "register", *case.files, *outputs], folder)
        sizes = [_voxel_bytes(file) for file in case.files]
        figures = {
            "score": case.score(sitk.ReadTransform(folder / "T.h5")),
            "seconds": seconds,
            "peak memory, GB": memory / 1e9,
            "allowed, GB": 3 * sum(sizes) / 1e9 + 0.5,
            "T.h5 over fixed image": (folder / "T.h5").stat().st_size / sizes[0],
        }
        if "elastix" in peers:
            took, memory = _run(_elastix_command(case, folder, warped), folder)
            transform = read_elastix_transform(folder / "TransformParameters.1.txt")
            figures |= _beside("elastix", case, transform, took, seconds) | {"elastix memory, GB": memory / 1e9}
    return figures


def enlarged(data: Path, size: str, folder: Path) -> Case:
    """Made by another process, since the peak memory of ours would count for the commands that it starts."""
    case, files = next(lungs(data)), (folder / f"fixed_{size}.mha", folder / f"moving_{size}.mha")
    if not all(file.exists() for file in files):
        maker = multiprocessing.get_context("spawn").Process(target=write_enlarged, args=(case, SIZES[size], files))
        maker.start()
        maker.join()
    return Case("x".join(map(str, SIZES[size])), files, case.points)


def wrist(data: Path, bone: str, width: float, seed: int) -> Figures:
    moving = sitk.ReadImage(data / "wrist" / f"{bone}.nii.gz")
    fixed, points, truth = dented(moving, seed, width)
    result = gpmm.register(fixed, moving)
    before, after = (np.linalg.norm(own - truth, axis=1) for own in (points, mapped(result.transform, points)))
    return {"mean before": before.mean(), "mean after": after.mean(), "largest after": after.max()}


def _beside(peer: str, case: Case, transform: sitk.Transform, seconds: float, ours: float) -> Figures:
    score = case.score(transform, held_out=True)
    return {f"{peer} score": score, f"{peer} seconds": seconds, f"times faster than {peer}": seconds / ours}


def _elastix_command(case: Case, folder: Path, warped: bool) -> list[str | Path]:
    command, (rigid, bspline) = ["elastix", "-f", case.files[0], "-m", case.files[1], "-out", "."], elastix_stages(case)
    bspline |= parameters(WriteResultImage=warped, ResultImageFormat="mha", FinalBSplineInterpolationOrder=1)
    files = [("-p", "rigid.txt", rigid), ("-p", "bspline.txt", bspline)]
    if case.starters:
        files.append(("-t0", "start.txt", affine_parameters(case.start, Grid.of(case.images[0]))))
    for option, name, stage in files:
        (folder / name).write_text(as_text(stage))
        command += [option, name]
    return command


def _run(command: list[str | Path], folder: Path) -> tuple[float, int]:
    """The seconds that a command takes, and its peak memory in bytes."""
    began = time.perf_counter()
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command[0]} failed.")
    return time.perf_counter() - began, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _voxel_bytes(file: Path) -> int:
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(file))
    reader.ReadImageInformation()
    return int(np.prod(reader.GetSize())) * sitk.Image([1, 1], reader.GetPixelID()).GetSizeOfPixelComponent()


def measured(arguments: argparse.Namespace) -> Iterator[tuple[str, Figures]]:
    data, (first, every) = arguments.data.resolve(), map(int, arguments.part.split("/"))
    if arguments.benchmark == "wrist":
        for bone, width, seed in islice(product(("ulna", "radius"), (2, 4), range(4)), first - 1, None, every):
            yield f"{bone}, sd {width} mm, place {seed}", wrist(data, bone, width, seed)
    elif arguments.benchmark == "large":
        with tempfile.TemporaryDirectory() as folder:
            case = enlarged(data, arguments.set, (arguments.work or Path(folder)).resolve())
            yield case.name, as_command(case, arguments.peers, arguments.warped)
    else:
        for number, case in enumerate(islice(SETS[arguments.set](data), first - 1, None, every)):
            if arguments.benchmark == "command":
                yield case.name, as_command(case, arguments.peers, arguments.warped)
                continue
            if not number:  # Imports are not part of anyone's time.
                gpmm.register(*(image[::4, ::4, ::4] for image in case.images[:1] * 2))
            yield case.name, in_process(case, arguments.peers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("benchmark", choices=["process", "command", "large", "wrist"])
    parser.add_argument("set", nargs="?", choices=[*SETS, *SIZES])
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--part", default="1/1", help="run every Nth case, from the Ith")
    parser.add_argument("--warped", action="store_true")
    parser.add_argument("--work", type=Path, help="a folder that keeps the enlarged images between runs")
    arguments = parser.parse_args()
    sets = {"large": SIZES, "wrist": [None]}.get(arguments.benchmark, SETS)
    if arguments.set not in sets:
        parser.error(f"{arguments.benchmark} does not run on {arguments.set}")
    rows = []
    for name, figures in measured(arguments):
        print(f"{name}:", "; ".join(f"{what} {value:.3g}" for what, value in figures.items()), flush=True)
        rows.append(figures)
    for what in rows[0] if len(rows) > 1 else ():
        values = [row[what] for row in rows]
        print(f"{what}: mean {np.mean(values):.4g}, from {min(values):.3g} to {max(values):.3g}")


if __name__ == "__main__":
    main()
