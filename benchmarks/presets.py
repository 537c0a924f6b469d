"""Presets and tailored priors against the default, in accuracy and time.

    python benchmarks/presets.py DATA [SET ...] [--cases N]
    python benchmarks/presets.py DATA --folds [--samples N]

Every prior is made from the fixed side alone, and making it counts towards its time.
With --folds, the table says instead how many samples of each preset have no fold anywhere in the model's box.
"""

import argparse
import time
import warnings
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from cases import HEADS, REFERENCE_MOUSE
from scipy import ndimage
from scipy.spatial.transform import Rotation

import gpmm
from gpmm import kernels
from gpmm.geometry.grid import Grid
from gpmm.io import read_image, read_landmarks, read_surface
from gpmm.kernels.shapes import Shape
from gpmm.models.priors.anatomy import Anatomy
from gpmm.models.priors.default import default_prior
from gpmm.models.priors.terms import split_levels
from gpmm.models.reference import Reference
from gpmm.transforms import jacobian_range
from gpmm.workflows.forearms import forearm, forearms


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


def free_jaw(image, jaw):
    """The default, and an affine motion of the mandible alone."""
    jaw_motion = kernels.Affine(6, 0.12, Shape.of(jaw).points().mean(0)).within(kernels.region(jaw, softness=30))
    return gpmm.preset("general", image) + jaw_motion


def without_sliding(image):
    """The default, as it would be if no lungs were found."""
    return default_prior(Anatomy(image).box)


def lung_priors(image):
    return {"lung": lambda: "lung", "without sliding": partial(without_sliding, image)}


def lung_4dct(data):
    for folder in sorted((data / "lung_4dct").iterdir()):
        images = [read_image(folder / f"{phase}.nii.gz") for phase in ("T00", "T50")]
        points = [read_landmarks(folder / f"{phase}_lps.csv").points for phase in ("T00", "T50")]
        yield Case(*images, landmark_error(*points), lung_priors(images[0]))


def lung_followup(data):
    folder = data / "lung_followup"
    fixed, moving = (read_image(folder / f"{name}.mha") for name in ("baseline", "followup"))
    points = [read_landmarks(folder / f"{name}_lps.csv").points for name in ("baseline", "followup")]
    yield Case(fixed, moving, landmark_error(*points), lung_priors(fixed))


def mouse_skulls(data):
    def read(name):
        return read_image(data / f"mouse_skulls/{name}.nii.gz"), read_landmarks(data / f"mouse_skulls/{name}.mrk.json")

    fixed, marks = read(REFERENCE_MOUSE)
    plane = mirror_plane(fixed)
    for path in sorted((data / "mouse_skulls").glob("*.nii.gz")):
        if (name := path.name.removesuffix(".nii.gz")) != REFERENCE_MOUSE:
            moving, moving_marks = read(name)
            priors = {"symmetric": lambda: gpmm.preset("symmetric", fixed, **plane)}
            yield Case(fixed, moving, landmark_error(marks.points, moving_marks.points), priors)


def head_neck(data):
    for pair in HEADS:
        fixed, moving = (read_image(data / f"head_neck/pt_{number}_ct.nii.gz") for number in pair)
        jaws = [read_image(data / f"head_neck/pt_{number}_labels.nii.gz") == 1 for number in pair]

        def dice(result, jaws=jaws):
            first, second = sitk.GetArrayFromImage(jaws[0]), sitk.GetArrayFromImage(result.warp_labels(jaws[1]))
            return 2 * (first & second).sum() / (first.sum() + second.sum())

        priors = {"a free jaw": partial(free_jaw, fixed, jaws[0])}
        yield Case(fixed, moving, dice, priors)


def two_forearms(data):
    """Generated, as no real pair of long bones with landmarks is at hand."""
    for seed in range(4):
        fixed, moving = forearms(seed=seed)
        score = landmark_error(fixed.landmarks.points, moving.landmarks.points)
        yield Case(fixed.image, moving.image, score, {"long-bone": lambda: "long-bone"})


def moved_bones(data, in_tissue=False):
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
        if in_tissue:
            inside = ~inside & (sitk.GetArrayFromImage(fixed).ravel() > -200)
        prior = {"bones-in-tissue": partial(gpmm.preset, "bones-in-tissue", fixed, bones=bones)}
        yield Case(fixed, arm.image, landmark_error(x[inside][::20], (x + field / total)[inside][::20]), prior)


def moved_tissue(data):
    """The same forearms, scored in the rest of the arm."""
    return moved_bones(data, in_tissue=True)


SETS = {
    cases.__name__: cases
    for cases in (lung_4dct, lung_followup, mouse_skulls, head_neck, two_forearms, moved_bones, moved_tissue)
}


def compare(name, cases):
    rows = {}
    for case in cases:
        for prior, make in ({"default": lambda: None} | case.priors).items():
            wall, cpu = time.perf_counter(), time.process_time()
            result = gpmm.register(case.fixed, case.moving, model=make())
            times = time.perf_counter() - wall, time.process_time() - cpu
            rows.setdefault(prior, []).append((*times, case.score(result)))
    default, sign = np.array(rows["default"]), 1 if name == "head_neck" else -1
    for prior, runs in rows.items():
        runs = np.array(runs)
        wall, cpu, _ = runs.sum(0) / default.sum(0)
        better = np.count_nonzero(sign * (runs - default)[:, 2] > 0)
        wins = "" if prior == "default" else f"{better} of {len(runs)}"
        print(f"{name:15}{prior:23}{runs[:, 2].mean():7.3f}{wall:7.2f}x{cpu:7.2f}x  {wins}", flush=True)


def references(data):
    """By name: what makes a reference, and the presets that are drawn on it."""
    smooth = ("general", "long-bone", "lung", "symmetric")
    every = (*smooth, "bones-in-tissue")
    arm = forearm(voxel=2)
    return {
        "forearm, 2 mm": (lambda: arm.image, every),
        "forearm slice, 2D": (lambda: forearm(voxel=1).image[:, 58, :], every),
        "photograph, 2D": (lambda: read_image(min((data / "faces2d/images").iterdir())), smooth),
        "head": (lambda: read_image(data / "head_neck/pt_1_ct.nii.gz"), ("general", "symmetric", "bones-in-tissue")),
        "lung": (lambda: read_image(data / "lung_4dct/dirlab02/T00.nii.gz"), ("general", "lung")),
        "pelvis": (lambda: read_image(data / "pelvis/ct.nii.gz"), every),
        "mouse": (lambda: read_image(data / f"mouse_skulls/{REFERENCE_MOUSE}.nii.gz"), ("symmetric",)),
        "femur mesh": (lambda: read_surface(data / "femur/z009_R.ply"), smooth),
        "mandible mesh": (lambda: read_surface(data / "mandibles/specimen_01.ply"), smooth),
        "hand outline, 2D": (lambda: read_surface(data / "outlines/hands_statismo/hand-0.vtk").points[:, :2], smooth),
    }


def least_jacobians(name, reference, samples):
    """The smallest determinant of each sample's transform, on four points for each of its finest knots."""
    box = Reference.of(reference).grid
    plane = {"point": box.centre, "normal": np.eye(box.dimension)[0]} if name == "symmetric" else {}
    terms = gpmm.preset_terms(name, reference, **plane)
    model = gpmm.build(gpmm.kernel_of(terms, reference), reference)
    finest = min(term.size for term in split_levels(terms) if term.kind in ("bspline", "gaussian"))
    spacing = finest / 4
    lattice = Grid(tuple(int(n) + 1 for n in box.extent / spacing), box.origin, box.direction * spacing)
    return np.array([jacobian_range(model.transform(model.draw(seed)), lattice).minimum for seed in range(samples)])


def count_folds(data, samples):
    print(f"{'reference':20}{'preset':17}{'without a fold':>15}{'least Jacobian: median':>24}{'lowest':>8}")
    for label, (make, names) in references(data).items():
        reference = make()
        for name in names:
            least = least_jacobians(name, reference, samples)
            unfolded = f"{np.count_nonzero(least > 0)} of {samples}"
            print(f"{label:20}{name:17}{unfolded:>15}{np.median(least):24.2f}{least.min():8.2f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("sets", nargs="*", metavar="SET", help=", ".join(SETS))
    parser.add_argument("--cases", type=int, metavar="N", help="only the first N of each set")
    parser.add_argument("--folds", action="store_true", help="count the samples that fold")
    parser.add_argument("--samples", type=int, default=2, metavar="N", help="of each preset on each reference")
    arguments = parser.parse_args()
    if arguments.folds:
        raise SystemExit(count_folds(arguments.data, arguments.samples))
    warnings.simplefilter("ignore", gpmm.GPMMWarning)
    print("Scores are landmark errors in mm, and for head_neck the mandible's Dice.")
    print(f"{'set':15}{'prior':23}{'score':>7}{'time':>8}{'CPU':>8}  better in")
    small = forearm(voxel=4)  # The first calls pay for imports.
    for warm in (None, gpmm.preset("bones-in-tissue", small.image, bones=small.segmentation)):
        gpmm.register(small.image, small.image, model=warm)
    for chosen in arguments.sets or SETS:
        compare(chosen, islice(SETS[chosen](arguments.data), arguments.cases))
