"""The thesis's bone experiment (section 5.1): bases, tolerances and landmarks, beside Elastix.

    python benchmarks/bones.py DATA {femurs,mice} --work FOLDER [--first N] [--methods NAME ...]

The femurs' intensities are simulated. Volumes and results stay in the work folder, so an interrupted run carries on;
delete a method's results there to measure it again. See docs/benchmarks.md.
"""

import argparse
import json
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from cases import Case, mapped, mice
from simulated_ct import simulated_ct

import gpmm
from gpmm.errors import RegistrationError
from gpmm.evaluation.elastix import Elastix
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import pair
from gpmm.geometry.mesh import surface_distances
from gpmm.geometry.surface import Surface
from gpmm.io import read_surface, write_image, write_json
from gpmm.kernels import Gaussian, Sum, principal_axes
from gpmm.models.model import Model
from gpmm.models.reference import thinned

REFERENCE_FEMUR = "z009_R"
TUNING_FEMURS = ("z001_L", "z019_R")
"""Kernels and detail were tried on these, so they are not scored."""
FEMUR_STARTERS = (0, 11, 17, 18)
"""The top of the head, the lesser trochanter and both epicondyles."""

THESIS = ((90, 40), (40, 5), (10, 3))
"""Sigmas and variances. The widest Gaussian has the total variance of the thesis's, but alike on every axis."""
BROAD = ((130, 75), (44, 7), (16, 1.7))
FINE_DETAIL = 2.6
UNITS = {"femurs": 1.15, "mice": 0.16}
"""The millimetres in which those are given."""
FACTORED_POINTS = 5000

Figures = dict[str, float]
Outcome = tuple[sitk.Transform, int]
"""A transform and its number of parameters."""


@dataclass(eq=False)
class Femurs(Case):
    surfaces: tuple[Surface, ...] = ()


def femurs(data: Path, work: Path) -> Iterator[Femurs]:
    """The reference against each other femur. Left ones are mirrored first."""

    def load(name: str) -> tuple[Path, np.ndarray, Surface]:
        surface = read_surface(data / "femur" / f"{name}.ply")
        points = np.loadtxt(data / "femur" / f"{name}.csv", delimiter=",", skiprows=1, usecols=(1, 2, 3)) * [-1, -1, 1]
        if name.endswith("_L"):
            surface, points = Surface(surface.points * [-1, 1, 1], surface.triangles[:, ::-1]), points * [-1, 1, 1]
        if not (file := work / f"{name}.mha").exists():
            write_image(simulated_ct(surface, seed=int(name[1:4])), file)
        return file, points, surface

    fixed, fixed_points, reference = load(REFERENCE_FEMUR)
    for name in sorted(file.stem for file in (data / "femur").glob("*.ply")):
        if name not in (REFERENCE_FEMUR, *TUNING_FEMURS):
            moving, points, target = load(name)
            yield Femurs(name, (fixed, moving), (fixed_points, points), None, FEMUR_STARTERS, (reference, target))


@cache
def low_rank(
    reference: Path, gaussians: tuple[tuple[float, float], ...], unit: float, along: bool = False, **settings: Any
) -> Model:
    """A sum of Gaussians, factored on the bone's voxels. `along` moves the widest one's variance to the bone's axis."""
    image = sitk.ReadImage(reference)
    bone = np.argwhere(sitk.GetArrayFromImage(sitk.OtsuThreshold(image, 0, 1)))
    points = Grid.of(image).to_world(thinned(bone, FACTORED_POINTS))
    wide, *others = (Gaussian(sigma * unit, variance**0.5 * unit) for sigma, variance in gaussians)
    first = (0.25 * wide).along(principal_axes(points)[0], 10**0.5) if along else wide
    return gpmm.build(Sum((first, *others)), points, **settings)


def ours(case: Case, posterior: bool = True, **options: Any) -> Outcome:
    landmarks = dict(zip(("fixed_landmarks", "moving_landmarks"), _starters(case))) if posterior else {}
    result = gpmm.register(*case.images, alignment=case.start, **landmarks, **options)
    return result.transform, result.model.rank


def elastix(case: Case, settings: str) -> Outcome:
    result = Elastix(settings).register(*case.images, landmarks=pair(*_starters(case)), pose=case.start)
    return result.transform, result.parameters


def methods(reference: Path, unit: float) -> dict[str, Callable[[], Callable[[Case], Outcome]]]:
    """For each name, what prepares the method. Building a model is not part of a registration's time."""
    thesis = partial(low_rank, reference, THESIS, unit)
    newton = partial(thesis, method="newton", tolerance=0.01)
    return {
        "elastix-single": lambda: partial(elastix, settings="single-resolution"),
        "elastix-multi": lambda: partial(elastix, settings="default"),
        "elastix-ct": lambda: partial(elastix, settings="ct"),
        "newton-prior": lambda: partial(ours, model=newton(), posterior=False),
        "newton": lambda: partial(ours, model=newton()),
        "newton-along": lambda: partial(ours, model=newton(along=True)),
        "eigen": lambda: partial(ours, model=thesis(method="eigen", tolerance=0.01)),
        "nystrom": lambda: partial(ours, model=thesis(method="nystrom", rank=newton().rank)),
        "newton-0.001": lambda: partial(ours, model=thesis(method="newton", tolerance=0.001)),
        "broad-1500": lambda: partial(ours, model=low_rank(reference, BROAD, unit, method="newton", rank=1500)),
        "long-bone": lambda: partial(ours, model="long-bone"),
        "default-prior": lambda: partial(ours, posterior=False),
        "default": lambda: ours,
        "default-fine": lambda: partial(ours, detail=FINE_DETAIL * unit),
    }


def measured(case: Case, method: Callable[[Case], Outcome]) -> Figures:
    """No figures if the method refuses its own result."""
    _, began = case.images, _cpu_seconds()
    try:
        transform, parameters = method(case)
    except RegistrationError as error:
        print(f"{case.name}: {error}")
        return {}
    figures = {"Parameters": parameters, "CPU, s": _cpu_seconds() - began}
    if isinstance(case, Femurs):
        reference, target = case.surfaces
        distances = np.concatenate(surface_distances(reference.moved(mapped(transform, reference.points)), target))
        figures["RMS surface distance, mm"] = float(np.sqrt(np.mean(distances**2)))
    return figures | {"Landmark error, mm": case.score(transform, held_out=True)}


def table(results: dict[str, list[Figures]]) -> str:
    """In Markdown: the means over the cases and, for errors, their range."""

    def cell(column: str, rows: list[Figures]) -> str:
        values = [row[column] for row in rows if row]
        if not values:
            return ""
        if column.endswith("mm"):
            return f"{np.mean(values):.3f} ({min(values):.2f} to {max(values):.2f})"
        return f"{np.mean(values):,.{0 if column == 'Parameters' else 1}f}"

    columns = list(next((row for rows in results.values() for row in rows if row), {}))
    lines = [["Method", "Cases", *columns], ["---"] * (2 + len(columns))]
    for name, rows in results.items():
        lines.append([f"`{name}`", f"{sum(map(bool, rows))} of {len(rows)}", *(cell(own, rows) for own in columns)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _starters(case: Case) -> list[np.ndarray]:
    return [own[list(case.starters)] for own in case.points or ()]


def _cpu_seconds() -> float:
    """Of this process and of the programs that it ran."""
    return sum(os.times()[:4])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("set", choices=UNITS)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--first", type=int, help="run only this many cases")
    parser.add_argument("--methods", nargs="+", choices=list(methods(Path(), 1)))
    arguments = parser.parse_args()
    data, work = arguments.data, arguments.work
    work.mkdir(parents=True, exist_ok=True)
    cases = list(islice(femurs(data, work) if arguments.set == "femurs" else mice(data), arguments.first))
    if not cases:
        parser.error(f"there are no {arguments.set} to run in {data}")
    available = methods(cases[0].files[0], UNITS[arguments.set])
    results: dict[str, list[Figures]] = {}
    for name in arguments.methods or available:
        for case in cases:
            file = work / f"{arguments.set}.{name}.{Path(case.name).name}.json"
            if not file.exists():
                write_json(measured(case, available[name]()), file)
                print("Measured", file.stem, flush=True)
            results.setdefault(name, []).append(json.loads(file.read_text()))
    print(table(results))


if __name__ == "__main__":
    main()
