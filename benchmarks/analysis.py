"""The figures of analysis in docs/benchmarks.md that no single command gives.

python benchmarks/analysis.py DATA {speed,l1,missing,faces,passage}
"""

import argparse
import sys
import tempfile
import time
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

import gpmm
from gpmm import io
from gpmm.analysis.missing import complete
from gpmm.analysis.shape_space import shape_space
from gpmm.geometry.procrustes import apply_pose, fit_pose, generalised_procrustes
from gpmm.geometry.specimens import Specimens
from gpmm.geometry.surface import Surface
from gpmm.io.specimens import read_specimens
from gpmm.io.specimens.outlines import read_outlines
from gpmm.models.learning.pca import principal_components

sys.path.append(str(Path(__file__).parents[1] / "Testing"))
from cohorts import contrast_passage, posed

NINE = [36, 39, 42, 45, 27, 30, 48, 54, 8]
"""Of the 68 usual face landmarks: the corners of the eyes and mouth, the nose's root and tip, and the chin."""


def seconds(work) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def speed(data: Path) -> None:
    rng = np.random.default_rng(0)
    shapes = rng.normal(0, 0.01, (1000, 80)) @ rng.normal(size=(80, 60_000)) + rng.normal(size=60_000)
    shapes = posed(shapes.reshape(1000, -1, 3), rng)
    rows = shapes.reshape(1000, -1)
    gram = min(seconds(lambda: rows @ rows.T) for _ in range(2))
    ours = min(seconds(lambda: gpmm.analyze("pca", shapes)) for _ in range(2))
    print(f"Procrustes and 50 modes of 1,000 x 20,000: {ours:.2f} s, {ours / gram:.1f} times a Gram matrix")
    curves = read_outlines(data / "outlines/mouse_vertebra_T2/outlines.csv")[1][:24]
    print(f"MDL of 24 vertebrae: {seconds(lambda: gpmm.analyze('mdl', curves)):.2f} s")


def l1(data: Path) -> None:
    """A tenth of the landmarks are moved by about the shape's radius. The error is that of the others."""
    for name in ("morphometrics/gorf.csv", "morphometrics/apes.csv", "morphometrics/brains.csv", "mouse_skulls"):
        rng, clean = np.random.default_rng(1), generalised_procrustes(read_specimens(data / name).points).shapes
        radius, wrong = clean.shape[1] ** -0.5, rng.random(clean.shape[:2]) < 0.1
        spoilt = Specimens.of(posed(clean + wrong[..., None] * rng.normal(0, radius, clean.shape), rng))
        errors = []
        for robust in (False, True):
            found, truth = shape_space(spoilt, l1=robust).aligned[~wrong], clean[~wrong]
            errors.append(
                np.linalg.norm(apply_pose(fit_pose(found, truth, "similarity"), found) - truth, axis=1).mean()
            )
        print(f"{name}: L1 has {errors[1] / errors[0]:.2f} of the error of least squares")


def missing(data: Path) -> None:
    """Each complete mandible in turn loses three landmarks."""
    whole = complete(read_specimens(data / "mandible_landmarks/landmarks.csv"), "drop-specimens")
    rng, errors = np.random.default_rng(0), []
    for index, truth in enumerate(whole.points):
        points, lost = whole.points.copy(), rng.choice(len(truth), 3, replace=False)
        points[index, lost] = np.nan
        found = complete(replace(whole, points=points), "estimate").points[index]
        errors += [*np.linalg.norm(found - truth, axis=1)[lost]]
    print(f"Estimated landmarks are a mean {np.mean(errors):.1f} mm from the true ones")


def faces(data: Path) -> None:
    """Fifteen samples of a face model, in millimetres, whose true correspondence is known."""
    model, rng = np.load(data / "faces3d/ict_face25.npz"), np.random.default_rng(0)
    triangles = model["quads"][:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)
    truth = 10 * (model["mean"] + np.tensordot(rng.normal(size=(15, 25)), model["modes"], 1))
    marks = model["landmarks68"][NINE]
    with tempfile.TemporaryDirectory() as folder:
        for number, points in enumerate(truth):
            io.write_surface(Surface(points, triangles), Path(folder, f"{number}.ply"))
            io.write_landmarks(points[marks], Path(folder, f"{number}.mrk.json"))
        for method in ("tps", "mrf"):
            result = gpmm.analyze(method, folder, compare=method == "mrf")
            found = np.array([result.files[f"surfaces/{number}"].points for number in range(15)])
            kept = KDTree(truth[0]).query(found[0])[1]
            print(
                result, f"\n{method}: {np.linalg.norm(found - truth[:, kept], axis=2)[1:].mean():.2f} mm from the truth"
            )
    template, errors = Surface(truth[0], triangles), []
    for points in truth[1:]:
        landmarks = {"reference_landmarks": truth[0, marks], "target_landmarks": points[marks]}
        fitted = gpmm.fit(template, Surface(points, triangles), **landmarks).surface.points
        errors.append(np.linalg.norm(fitted - points, axis=1)[kept].mean())
    variance = principal_components(shape_space(Specimens.of(truth[:, kept])).tangent).total
    print(f"gpmm.fit: {np.mean(errors):.2f} mm from the truth, whose total variance is {variance:.4g}")


def passage(data: Path) -> None:
    for seed in (1, 2):
        specimens, images = contrast_passage(seed=seed)
        result = gpmm.analyze("multimodal", specimens, images=images)
        pairs = set(zip(result.results["clusters"], specimens.covariates["phase"]))
        print(*result.notes[2:], f"Clusters and the four phases occur in {len(pairs)} combinations.")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, l1, missing, faces, passage)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("part", choices=parts)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", gpmm.GPMMWarning)
    parts[arguments.part](arguments.data)
