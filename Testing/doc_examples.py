"""The small generated files that the examples of the manual and of the docstrings take for granted.

`_WRITERS` lists them. An example gets those that its code names. The scans show a textured egg of 26 voxels of 4 mm a
side, whose middle is bent by 5 mm between `fixed.nrrd` and `moving.nrrd`. The surfaces are bones of 600 vertices.
"""

import csv
import re
import shutil
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import phantoms
import treatments
from bones import LANDMARKS, bone, part, posed

import gpmm
from gpmm import io
from gpmm.geometry.segmentation import Segment, Segmentation
from gpmm.transforms import to_itk

GRID = phantoms.cube(voxel=4)
POINTS = phantoms.inner(6)


def fixed():
    return phantoms.scan(GRID, phantoms.bend)


def moving():
    return phantoms.scan(GRID)


def segment(name, mapping=phantoms.same):
    return Segmentation((phantoms.ball(GRID, (0, 0, 0), 15, mapping),), (Segment(name, 1, (1, 1, 0)),))


def femur_segment():
    grid = phantoms.cube((90, 70, 150), 3)
    labels = phantoms.scan(grid, values=_within_bone, dtype=np.uint8)
    return Segmentation((labels,), (Segment("femur", 1, (1, 1, 0)),))


def _within_bone(points):
    """Without its lower end. The bone is star-shaped, so the vertex in a point's direction bounds it."""
    rays, vertices = points / [20, 14, 60], bone(1).points / [20, 14, 60]
    lengths = np.linalg.norm(vertices, axis=1)
    return (np.linalg.norm(rays, axis=1) < lengths[(rays @ (vertices.T / lengths)).argmax(1)]) & (points[:, 2] > -50)


def femurs(folder):
    folder.mkdir()
    for seed, name in enumerate("abc"):
        femur = posed(bone(seed), seed)
        io.write_surface(femur, folder / f"{name}.ply")
        io.write_landmarks(femur.points[LANDMARKS], folder / f"{name}.mrk.json")


def bone_scan(seed):
    def values(points):
        inside = _within_bone(points * [1 + seed / 20, 1, 1 - seed / 30])
        return 900 * inside + np.random.default_rng(seed).normal(0, 15, len(points))

    return phantoms.scan(phantoms.cube((90, 70, 150), 3), values=values)


def scans(folder):
    folder.mkdir()
    for seed, name in enumerate("abc"):
        io.write_image(bone_scan(seed), folder / f"{name}.nrrd")


def pairs(folder):
    for name in "ab":
        (folder / name).mkdir(parents=True)
        io.write_image(fixed(), folder / name / "fixed.nrrd")
        io.write_image(moving(), folder / name / "moving.nrrd")


def atlases(folder):
    """Two scans of the egg, each with the segment "ulna"."""
    folder.mkdir()
    for name, mapping in {"a": phantoms.same, "b": lambda points: phantoms.bend(points) + 2}.items():
        io.write_image(phantoms.scan(GRID, mapping), folder / f"{name}.nrrd")
        io.write_segmentation(segment("ulna", mapping), folder / f"{name}.seg.nrrd")


def phases(folder):
    folder.mkdir()
    for number, mapping in enumerate([phantoms.same, phantoms.bend]):
        io.write_image(phantoms.scan(GRID, mapping), folder / f"{number}.nrrd")


def specimens(path):
    """Six rats at four ages, whose skulls of five landmarks grow longer."""
    rng = np.random.default_rng(0)
    mean = rng.normal(0, 10, (5, 2))
    with path.open("w", newline="") as stream:
        table = csv.writer(stream)
        table.writerow(["id", "rat", "age_days", *(f"{axis}{k + 1}" for k in range(5) for axis in "xy")])
        for k, age in enumerate([7, 21, 60, 150] * 6):
            table.writerow([f"s{k}", k // 4, age, *(mean * [age**0.1, 1] + rng.normal(0, 0.1, (5, 2))).ravel()])


def _saved(write, make):
    return lambda path: write(make(), path)


_WRITERS = {
    "fixed.nrrd inhale.nii.gz head.nrrd wrist.nrrd": _saved(io.write_image, fixed),
    "moving.nrrd exhale.nii.gz pet.nii.gz": _saved(io.write_image, moving),
    "F.seg.nrrd carpals.seg.nrrd": _saved(io.write_segmentation, lambda: segment("ulna", phantoms.bend)),
    "M.seg.nrrd tumour.seg.nrrd": _saved(io.write_segmentation, lambda: segment("ulna")),
    "broken.seg.nrrd": _saved(io.write_segmentation, femur_segment),
    "F.mrk.json": _saved(io.write_landmarks, lambda: POINTS),
    "M.mrk.json": _saved(io.write_landmarks, lambda: phantoms.bend(POINTS)),
    "a.csv": _saved(io.write_landmarks, lambda: bone().points[LANDMARKS]),
    "b.mrk.json": _saved(io.write_landmarks, lambda: bone(1).points[LANDMARKS]),
    "reference.ply femur.ply fixed_bone.ply": _saved(io.write_surface, bone),
    "target.stl new.ply patient.ply": _saved(io.write_surface, lambda: bone(1)),
    "chin.ply": _saved(io.write_surface, lambda: part(bone(), bone().points[:, 2] > 40)),
    "T.h5": _saved(io.write_transform, lambda: to_itk(np.eye(4) + 2 * np.eye(4, k=3))),
    "femur.gpmm mandible.gpmm": _saved(gpmm.write_model, lambda: gpmm.build("general", bone())),
    "fixed.gpmm": _saved(gpmm.write_model, lambda: gpmm.build("general", fixed())),
    "scalismo.h5": _saved(gpmm.write_model, lambda: gpmm.learn([bone(seed) for seed in range(4)])),
    "prior.toml": lambda path: path.write_text('kernel = "gaussian"\nsigma = 60\nsd = 2\n'),
    "skulls.csv rats.csv": specimens,
    "femurs": femurs,
    "scans": scans,
    "new.nrrd": _saved(io.write_image, lambda: bone_scan(3)),
    "pairs": pairs,
    "atlases": atlases,
    "4dct": phases,
    "planning_ct": lambda path: treatments.series(path, "Plan", moving()),
    "RS.dcm": lambda path: treatments.structures(path, "Plan", {"PTV": treatments.sphere((0, 0, 2), 15)}),
    "SEG.dcm": lambda path: treatments.liver_seg(path, "Plan"),
    "RD.dcm": lambda path: treatments.dose(path, "Plan"),
    "cbct cbct_1 cbct_2": lambda path: treatments.series(path, "Day", fixed()),
    "dose_1.dcm dose_2.dcm": lambda path: treatments.dose(path, "Day"),
}


@cache
def _store():
    """Where each file is made once. The folder is removed when Python ends."""
    return tempfile.TemporaryDirectory()


def write_files(code):
    """Copy those files that the code names, and that are not there yet, into the current folder."""
    for names, write in _WRITERS.items():
        for name in names.split():
            if Path(name).exists() or not re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w-]|\.\w)", code):
                continue
            original = Path(_store().name, name)
            if not original.exists():
                write(original)
            copy = shutil.copytree if original.is_dir() else shutil.copy
            copy(original, name)
