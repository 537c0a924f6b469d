"""Pairs of scans with their ground truth, for the registration benchmarks."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from gpmm.geometry.procrustes import fit_pose

REFERENCE_MOUSE = "C57BL_10J_"
HEADS = ((1, 12), (22, 33), (34, 111), (128, 133), (137, 149), (151, 164), (167, 169), (173, 180))
MANDIBLE = 1


@dataclass(eq=False)
class Case:
    """Two image files, and either corresponding points (n, 3) or label files, the fixed side first."""

    name: str
    files: tuple[Path, Path]
    points: tuple[np.ndarray, np.ndarray] | None = None
    labels: tuple[Path, Path] | None = None
    starters: tuple[int, ...] = ()
    """The landmarks from which the peers start. No method is scored on them when a peer takes part."""

    @cached_property
    def images(self) -> tuple[sitk.Image, sitk.Image]:
        return sitk.ReadImage(self.files[0]), sitk.ReadImage(self.files[1])

    @property
    def start(self) -> np.ndarray | None:
        """The peers' rigid start, if they need one."""
        return fit_pose(*(own[list(self.starters)] for own in self.points), "rigid") if self.starters else None

    def score(self, transform: sitk.Transform, held_out: bool = False) -> float:
        """The mean landmark error in millimetres, or the mandibles' Dice. It uses SimpleITK alone."""
        if self.points is not None:
            errors = np.linalg.norm(mapped(transform, self.points[0]) - self.points[1], axis=1)
            return float(np.delete(errors, self.starters if held_out else []).mean())
        fixed, moving = (sitk.ReadImage(file) == MANDIBLE for file in self.labels)
        warped = sitk.Resample(moving, fixed, transform, sitk.sitkNearestNeighbor)
        a, b = sitk.GetArrayViewFromImage(fixed), sitk.GetArrayViewFromImage(warped)
        return float(2 * (a & b).sum() / (a.sum() + b.sum()))


def mapped(transform: sitk.Transform, points: np.ndarray) -> np.ndarray:
    return np.array([transform.TransformPoint(point) for point in points.tolist()])


def lungs(data: Path) -> Iterator[Case]:
    for folder in sorted((data / "lung_4dct").iterdir()):
        points = [np.loadtxt(folder / f"{phase}_lps.csv", delimiter=",", skiprows=1) for phase in ("T00", "T50")]
        yield Case(folder.name, (folder / "T00.nii.gz", folder / "T50.nii.gz"), tuple(points))


def any_mice(data: Path) -> Iterator[Case]:
    """Every ordered pair."""
    folder = data / "mouse_skulls"
    points = {file.name.removesuffix(".mrk.json"): _markups(file) for file in sorted(folder.glob("*.mrk.json"))}
    for pair in permutations(points, 2):
        files, own = tuple(folder / f"{name}.nii.gz" for name in pair), tuple(points[name] for name in pair)
        yield Case("/".join(pair), files, own, starters=_spread(own[0], 4))


def mice(data: Path) -> Iterator[Case]:
    return (case for case in any_mice(data) if case.name.startswith(f"{REFERENCE_MOUSE}/"))


def heads(data: Path) -> Iterator[Case]:
    for pair in HEADS:
        files, labels = (tuple(data / f"head_neck/pt_{n}_{kind}.nii.gz" for n in pair) for kind in ("ct", "labels"))
        yield Case("/".join(map(str, pair)), files, labels=labels)


SETS = {"lung": lungs, "mice": mice, "any-mice": any_mice, "heads": heads}


def write_enlarged(case: Case, size: tuple[int, ...], files: tuple[Path, Path]) -> None:
    """The case's images with `size` 16-bit voxels over the same field of view, and 20 HU of noise."""
    for seed, (image, file) in enumerate(zip(case.images, files)):
        ratios = np.divide(image.GetSize(), size)
        origin = image.TransformContinuousIndexToPhysicalPoint(((ratios - 1) / 2).tolist())
        spacing = (ratios * image.GetSpacing()).tolist()
        large = sitk.Resample(
            image, size, sitk.Transform(), sitk.sitkLinear, origin, spacing, image.GetDirection(), 0, sitk.sitkInt16
        )
        array, rng = sitk.GetArrayFromImage(large), np.random.default_rng(seed)
        for plane in array:
            plane += (20 * rng.standard_normal(plane.shape, np.float32)).astype(np.int16)
        noisy = sitk.GetImageFromArray(array)
        noisy.CopyInformation(large)
        sitk.WriteImage(noisy, file)


def dented(bone: sitk.Image, seed: int, width: float) -> tuple[sitk.Image, np.ndarray, np.ndarray]:
    """A fixed image in which a Gaussian bump of 1 mm, `width` mm in sd, displaces a random place on the bone's surface.

    Also the points of the bone that move by more than 0.5 mm, and where they lie in `bone`.
    """
    rng, solid = np.random.default_rng(seed), sitk.BinaryFillhole(bone > 0)
    sources = sitk.PhysicalPointSource(
        sitk.sitkVectorFloat64, bone.GetSize(), bone.GetOrigin(), bone.GetSpacing(), bone.GetDirection()
    )
    points, inside = sitk.GetArrayFromImage(sources), sitk.GetArrayFromImage(solid) > 0
    surface = points[inside & (sitk.GetArrayFromImage(sitk.BinaryErode(solid)) == 0)]
    direction = rng.normal(size=3)
    lengths = np.exp(-0.5 * ((points - rng.choice(surface)) ** 2).sum(-1) / width**2)
    shifts = lengths[..., None] * direction / np.linalg.norm(direction)
    field = sitk.GetImageFromArray(shifts)
    field.CopyInformation(bone)
    fixed = sitk.Resample(bone, sitk.DisplacementFieldTransform(field), sitk.sitkBSpline)
    moved = inside & (lengths > 0.5)
    return fixed, points[moved], (points + shifts)[moved]


def _markups(file: Path) -> np.ndarray:
    markups = json.loads(file.read_text())["markups"][0]
    points = np.array([point["position"] for point in markups["controlPoints"]])
    return points * [-1, -1, 1] if markups["coordinateSystem"] == "RAS" else points


def _spread(points: np.ndarray, count: int) -> tuple[int, ...]:
    """Points far from each other, by farthest-point sampling."""
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    chosen = [int(distances.max(1).argmax())]
    while len(chosen) < count:
        chosen.append(int(distances[chosen].min(0).argmax()))
    return tuple(chosen)
