"""Presets and tailored priors against the default, in accuracy and time.

    python benchmarks/presets.py DATA [SET ...]

Every prior is made from the fixed side alone, and making it counts towards its time.
"""

import argparse
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial.transform import Rotation

import gpmm
from gpmm.geometry.grid import Grid
from gpmm.io import read_image, read_landmarks
from gpmm.workflows.forearms import forearm, forearms

HEADS = ((1, 12), (22, 33), (34, 111), (128, 133), (137, 149), (151, 164), (167, 169), (173, 180))
REFERENCE_MOUSE = "C57BL_10J_"


@dataclass
class Case:
    fixed: sitk.Image
    moving: sitk.Image
    score: object
    priors: dict
    """For each name, a function that makes the prior."""


def landmark_error(fixed, moving):
    return lambda result: np.linalg.norm(result.to_moving(fixed) - moving, axis=1).mean()


def mirror_plane(image):
    """The plane about which an image best matches its own mirror image."""
    pose = gpmm.register(image, image, mirror=True, alignment="rigid", deformable=False).pose
    normal, centre = np.linalg.eigh(pose[:3, :3] + pose[:3, :3].T)[1][:, 0], Grid.of(image).centre
    return {"point": (centre + pose[:3, :3] @ centre + pose[:3, 3]) / 2, "normal": normal}


def freer_in(image, mask):
    """The default, with four times its variance in a region."""
    *levels, broad = gpmm.preset("general", image).terms()
    return sum(levels) + 3 * sum(levels).within(mask) + broad


def lung_4dct(data):
    for folder in sorted((data / "lung_4dct").iterdir()):
        images = [read_image(folder / f"{phase}.nii.gz") for phase in ("T00", "T50")]
        points = [read_landmarks(folder / f"{phase}_lps.csv").points for phase in ("T00", "T50")]
        yield Case(*images, landmark_error(*points), {"lung": lambda: "lung"})


def lung_followup(data):
    folder = data / "lung_followup"
    fixed, moving, mask = (read_image(folder / f"{name}.mha") for name in ("baseline", "followup", "baseline_mask"))
    points = [read_landmarks(folder / f"{name}_lps.csv").points for name in ("baseline", "followup")]
    priors = {"lung": lambda: "lung", "freer in the lungs": lambda: freer_in(fixed, mask)}
    yield Case(fixed, moving, landmark_error(*points), priors)


def mouse_skulls(data):
    def read(name):
        return read_image(data / f"mouse_skulls/{name}.nii.gz"), read_landmarks(data / f"mouse_skulls/{name}.mrk.json")

    fixed, marks = read(REFERENCE_MOUSE)
    plane = mirror_plane(fixed)
    for path in sorted((data / "mouse_skulls").glob("*.nii.gz")):
        if (name := path.name.removesuffix(".nii.gz")) != REFERENCE_MOUSE:
            moving, own = read(name)
            priors = {"symmetric": lambda: gpmm.preset("symmetric", fixed, **plane)}
            yield Case(fixed, moving, landmark_error(marks.points, own.points), priors)


def head_neck(data):
    for pair in HEADS:
        fixed, moving = (read_image(data / f"head_neck/pt_{number}_ct.nii.gz") for number in pair)
        jaws = [read_image(data / f"head_neck/pt_{number}_labels.nii.gz") == 1 for number in pair]

        def dice(result, jaws=jaws):
            first, second = sitk.GetArrayFromImage(jaws[0]), sitk.GetArrayFromImage(result.warp_labels(jaws[1]))
            return 2 * (first & second).sum() / (first.sum() + second.sum())

        priors = {
            "symmetric": lambda image=fixed, plane=mirror_plane(fixed): gpmm.preset("symmetric", image, **plane),  # noqa: B008
            "freer at the mandible": lambda image=fixed, jaw=jaws[0]: freer_in(image, jaw),
        }
        yield Case(fixed, moving, dice, priors)


def two_forearms(data):
    """Generated, as no real pair of long bones with landmarks is at hand."""
    for seed in range(4):
        fixed, moving = forearms(seed=seed)
        score = landmark_error(fixed.landmarks.points, moving.landmarks.points)
        yield Case(fixed.image, moving.image, score, {"long-bone": lambda: "long-bone"})


def moved_bones(data):
    """Generated: one forearm, whose bones each turn by 3 degrees, and drag the tissue along. Scored in the bones."""
    for seed in range(4):
        arm, rng = forearm(seed=seed), np.random.default_rng(seed)
        grid, labels = Grid.of(arm.image), sitk.GetArrayFromImage(arm.segmentation.labels())
        x, field, total = grid.points(), 0, 0
        for value in np.unique(labels)[1:]:
            turn = Rotation.from_rotvec(np.radians(3) * Rotation.random(random_state=rng).apply([1, 0, 0]))
            centre = x[labels.ravel() == value].mean(0)
            pull = (1e-3 + ndimage.distance_transform_edt(labels != value, grid.spacing).reshape(-1, 1)) ** -2
            field, total = field + pull * (turn.apply(x - centre) + centre - x + rng.normal(size=3)), total + pull
        truth = sitk.DisplacementFieldTransform(grid.image((field / total).reshape(*grid.shape, 3)))
        fixed = sitk.Resample(arm.image, truth, sitk.sitkLinear, -1000)
        fixed += grid.image(rng.normal(0, 15, grid.shape).astype(sitk.GetArrayViewFromImage(fixed).dtype))
        bones = sitk.Resample(arm.segmentation.labels(), truth, sitk.sitkNearestNeighbor)
        inside = sitk.GetArrayFromImage(bones).ravel() > 0
        prior = {"bones-in-tissue": lambda f=fixed, b=bones: gpmm.preset("bones-in-tissue", f, bones=b)}
        yield Case(fixed, arm.image, landmark_error(x[inside][::20], (x + field / total)[inside][::20]), prior)


SETS = {own.__name__: own for own in (lung_4dct, lung_followup, mouse_skulls, head_neck, two_forearms, moved_bones)}


def compare(name, cases):
    rows = {}
    for number, case in enumerate(cases):
        for prior, make in ({"default": lambda: None} | case.priors).items():
            if number == 0:  # The first call pays for imports.
                gpmm.register(case.fixed, case.moving, model=make())
            start = time.perf_counter()
            result = gpmm.register(case.fixed, case.moving, model=make())
            rows.setdefault(prior, []).append((time.perf_counter() - start, case.score(result)))
    default, sign = np.array(rows["default"]), 1 if name == "head_neck" else -1
    for prior, own in rows.items():
        seconds, scores = np.transpose(own)
        wins = f"better in {np.count_nonzero(sign * (scores - default[:, 1]) > 0)} of {len(scores)}" * (
            prior != "default"
        )
        ratio = seconds.sum() / default[:, 0].sum()
        print(f"{name:15}{prior:23}{scores.mean():8.3f}{seconds.mean():7.2f} s{ratio:6.2f}x  {wins}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("sets", nargs="*", metavar="SET", help=", ".join(SETS))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", gpmm.GPMMWarning)
    print("Scores are landmark errors in mm, and for head_neck the mandible's Dice.")
    for chosen in arguments.sets or SETS:
        compare(chosen, SETS[chosen](arguments.data))
