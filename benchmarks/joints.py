"""Bent joints: the error and the change of volume in each bone, with and without joints, and beside Elastix.

    python benchmarks/joints.py DATA [--sets NAME ...] [--methods NAME ...] [--first N] [--tuning]

Elbows and heads are drawn from shapes. The other sets are real CTs, or generated forearms, that `posed` has moved.
Scoring uses SimpleITK alone.
"""

import argparse
import os
import warnings
from collections.abc import Callable, Iterator
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from cases import BONE_HU, MANDIBLE, mapped
from jointed import JointedPair, elbow, head, posed, turn
from scipy import ndimage
from scipy.spatial.transform import Rotation

import gpmm
from gpmm.evaluation.elastix import Elastix
from gpmm.geometry.grid import Grid
from gpmm.geometry.procrustes import apply_pose
from gpmm.workflows.forearms import forearm

Pairs = Iterator[JointedPair]
SPACINGS = ((1.5, 1.5, 1.5), (1.0, 1.0, 2.5), (2.0, 2.0, 2.0), (1.2, 1.2, 1.2))


def seeds(tuning: bool) -> range:
    return range(4) if tuning else range(200, 204)


def elbows(data: Path, tuning: bool) -> Pairs:
    """Bent by 60 degrees."""
    for seed, spacing in zip(seeds(tuning), SPACINGS):
        yield elbow(60, seed, spacing)


def other_elbows(data: Path, tuning: bool) -> Pairs:
    """Other angles, with a radius that also turns about itself, narrower joint spaces and more noise."""
    angles = ((15, 0), (40, 30), (75, -20), (90, 0)) if tuning else ((8, 0), (25, 20), (45, -30), (85, 10))
    for seed, (degrees, twist) in zip(seeds(tuning), angles):
        yield elbow(degrees, seed + 10, gap=1.5, noise=40, twist=twist)


def heads(data: Path, tuning: bool) -> Pairs:
    """Turned by 30 degrees to either side, over four vertebrae. Two of them also nod."""
    for seed, degrees, nod in zip(seeds(tuning), (30, -30, 30, -30), (0, 0, 8, -8)):
        yield head(degrees, seed, nod=nod)


def real_heads(data: Path, tuning: bool) -> Pairs:
    """The skull and the jaw turn by 30 degrees on the neck. Other bone within 20 mm of them twists, unscored."""
    for number, degrees in zip((1, 22, 34, 128) if tuning else (12, 111, 151, 173), (30, -30, 30, -30)):
        image, labels = (sitk.ReadImage(data / f"head_neck/pt_{number}_{kind}.nii.gz") for kind in ("ct", "labels"))
        grid, jaw = Grid.of(image), sitk.GetArrayFromImage(labels) == MANDIBLE
        points, bone = grid.points().reshape(*grid.shape, 3), sitk.GetArrayFromImage(image) > BONE_HU
        (_, _, chin), (_, back, top) = points[jaw].min(0), points[jaw].max(0)
        _, y, z = np.moveaxis(points, -1, 0)
        skull = bone & ((z > top - 20) | ((y < back - 25) & (z > chin)) | ndimage.binary_dilation(jaw))
        near_skull = ndimage.distance_transform_edt(~skull, grid.spacing) < 20
        atlas = points[bone & ~skull & (z > top - 40) & (y > back - 15)].mean(0)
        bones = np.select([bone & ~near_skull, skull], [1, 2]).astype(np.uint8)
        yield posed(image, grid.image(bones), [np.eye(4), turn((0, 0, degrees), atlas)], seed=number)


def real_spines(data: Path, tuning: bool) -> Pairs:
    """Each labelled vertebra turns against the one below, about their disc: forwards, sideways, or about the spine."""
    name = "v014" if tuning else "v012"
    image, labels = (sitk.ReadImage(data / f"spine/{name}{kind}.nii.gz") for kind in ("", "_labels"))
    grid, values = Grid.of(labels), sitk.GetArrayFromImage(labels)
    vertebrae = [values == value for value in np.unique(values)[:0:-1]]
    centres = [grid.to_world(np.argwhere(ndimage.binary_erosion(v, iterations=4))).mean(0) for v in vertebrae]
    bones = grid.image(np.select(vertebrae, range(1, len(vertebrae) + 1)).astype(np.uint8))
    for seed, degrees in zip(seeds(tuning), ((4, 0, 0), (2, 3, 0), (1, 1, 2))):
        motions = [np.eye(4)]
        for below, above in pairwise(centres):
            motions.append(motions[-1] @ turn(degrees, (below + above) / 2))
        yield posed(image, bones, motions, seed)


def forearms(data: Path, tuning: bool) -> Pairs:
    """Bones that lie side by side each turn by 3 degrees, and shift by about a millimetre along each axis."""
    for seed in seeds(tuning):
        arm, rng = forearm(seed=seed), np.random.default_rng(seed)
        labels = arm.segmentation.labels()
        grid, values, motions = Grid.of(labels), sitk.GetArrayFromImage(labels), []
        for value in range(1, values.max() + 1):
            centre = grid.to_world(np.argwhere(values == value)).mean(0)
            motions.append(turn(Rotation.random(random_state=rng).apply([3, 0, 0]), centre))
            motions[-1][:3, 3] += rng.normal(size=3)
        yield posed(arm.image, labels, motions, seed)


def elastix(pair: JointedPair) -> sitk.Transform:
    """Its settings for CT, from the true motion of the first bone."""
    return Elastix("ct").register(pair.fixed, pair.moving, pose=pair.motions[0]).transform


def given_bones(pair: JointedPair) -> sitk.Transform:
    return ours(model=gpmm.preset("bones-in-tissue", pair.fixed, bones=pair.labels))(pair)


def ours(**options) -> Callable[[JointedPair], sitk.Transform]:
    return lambda pair: gpmm.register(pair.fixed, pair.moving, keep_failed=True, **options).transform


SETS = {make.__name__: make for make in (elbows, other_elbows, heads, real_heads, real_spines, forearms)}
METHODS = {
    "default": ours(),
    "preset": ours(model="bones-in-tissue"),
    "given-bones": given_bones,
    "locked": ours(joints="locked"),
    "elastix": elastix,
}


def scores(pair: JointedPair, transform: sitk.Transform) -> np.ndarray:
    """The mean error (mm) and the change of volume (%) of the worst bone, and the mean error in soft tissue (mm)."""
    errors, volumes = [], []
    for points, motion in zip(pair.bone_points(), pair.motions):
        points = np.random.default_rng(0).permutation(points)[:1500]
        landings = mapped(transform, points)
        slopes = [(mapped(transform, points + 0.01 * axis) - landings) / 0.01 for axis in np.eye(3)]
        errors.append(np.linalg.norm(landings - apply_pose(motion, points), axis=1).mean())
        volumes.append(100 * abs(np.linalg.det(np.stack(slopes, axis=-1)).mean() - 1))
    in_tissue = np.linalg.norm(mapped(transform, pair.tissue[0]) - pair.tissue[1], axis=1).mean()
    return np.array([max(errors), max(volumes), in_tissue])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--first", type=int, help="run only this many cases of each set")
    parser.add_argument("--tuning", action="store_true", help="the cases on which the method was tuned")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", gpmm.GPMMWarning)
    for name in arguments.sets:
        pairs = list(islice(SETS[name](arguments.data, arguments.tuning), arguments.first))
        for method in arguments.methods:
            began = sum(os.times()[:4])
            transforms = [METHODS[method](pair) for pair in pairs]
            seconds = (sum(os.times()[:4]) - began) / len(pairs)
            bones, volumes, tissue = np.transpose(list(map(scores, pairs, transforms))).round(2)
            print(f"{name}, {method}: bone {bones} mm, volume {volumes} %, tissue {tissue} mm; {seconds:.1f} CPU s")


if __name__ == "__main__":
    main()
