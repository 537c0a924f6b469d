"""The thesis's face prior (section 3.6), on faces with known correspondence that have holes and outliers.

    python benchmarks/surfaces_faces.py DATA [--count 6]

DATA holds faces3d/ict_face25.npz, a scan-derived model in centimetres. It has no expressions, so three are made here.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np

import gpmm
from gpmm import kernels
from gpmm.geometry.mesh import Mesh, lengths
from gpmm.geometry.procrustes import apply_pose
from gpmm.geometry.surface import Surface
from gpmm.kernels.regions import fade

GIVEN = [30, 36, 45, 48, 54]
"""Of the 68 landmarks: the tip of the nose, and the outer corners of the eyes and the mouth."""


def face_prior(reference, marks, expressions=()):
    """`marks` are the 68 landmarks on a face that is symmetric about x = 0."""
    face = kernels.Sphere(marks[30], 80, softness=30)
    features = kernels.Box(marks[17:].mean(0), np.ptp(marks[17:], axis=0), softness=15)
    levels = kernels.MultiScaleBSpline(64, 5, 3, decay=0.55, regions=(None, None, None, face, features))
    prior = levels.symmetric((0, 0, 0), (1, 0, 0), share=0.8) + kernels.Affine(3, 0.03)
    return prior + kernels.SampleCovariance.of_meshes(reference, [reference, *expressions]) if expressions else prior


def made_expressions(points, marks):
    """Displacements that open the jaw, which parts the lips, smile, and raise the brows."""
    mouth = marks[60:68].mean(0)
    width = 0.5 + 0.5 * np.maximum(np.abs(points[:, 0]) - marks[54, 0] + 4, 0)
    below = fade(0.5 + (points[:, 1] - mouth[1]) / (2 * width)) * fade((mouth[2] - points[:, 2] - 30) / 60)
    jaw = below[:, None] * [0, -14, -5]

    def bump(mark, sigma, shift):
        return np.exp(-((lengths(points - marks[mark]) / sigma) ** 2))[:, None] * shift

    smile = bump(48, 22, [-6, 6, -5]) + bump(54, 22, [6, 6, -5])
    return np.array([jaw, smile, bump(19, 25, [0, 7, 0]) + bump(24, 25, [0, 7, 0])])


def damaged(face, rng):
    """With 0.1 mm of noise, three holes 30 mm wide, and two patches 40 mm wide that float 15 mm in front."""
    points, triangles = face.points + rng.normal(0, 0.1, face.points.shape), face.triangles
    front = np.flatnonzero(points[:, 2] > np.median(points[:, 2]))
    centres = points[triangles].mean(1)
    gaps = lengths(centres[:, None] - points[rng.choice(front, 5)])
    floating = triangles[gaps[:, 3:].min(1) < 20] + len(points)
    triangles = np.vstack([triangles[gaps[:, :3].min(1) > 15], floating])
    used, triangles = np.unique(triangles, return_inverse=True)
    return Surface(np.vstack([points, points + np.array([0, 0, 15])])[used], triangles.reshape(-1, 3))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--count", type=int, default=6)
    arguments = parser.parse_args()
    stored = np.load(arguments.data / "faces3d/ict_face25.npz")
    points, quads, rows = 10.0 * stored["mean"].astype(float), stored["quads"], stored["landmarks68"]
    reference = Surface(points, np.vstack([quads[:, :3], quads[:, [0, 2, 3]]]))
    expressions = made_expressions(points, points[rows])
    priors = {
        "general": gpmm.preset("general", reference),
        "levels by region, symmetry": face_prior(reference, points[rows]),
        "and example expressions": face_prior(reference, points[rows], [*(points + expressions)]),
    }
    warnings.simplefilter("ignore", gpmm.GPMMWarning)
    print("prior | vertex error (mm) | in the holes | round the mouth | flipped | seconds")
    mouth = lengths(points - points[rows[60:68]].mean(0)) < 30
    for name, prior in priors.items():
        model, rng, scores = gpmm.build(prior, reference), np.random.default_rng(0), []
        for _ in range(arguments.count):
            shape = points + 10 * np.tensordot(rng.standard_normal(25), stored["modes"], 1)
            shape += np.tensordot(rng.random(3), expressions, 1)
            pose = np.eye(4)
            pose[:3, :3], pose[:3, 3] = np.linalg.qr(rng.standard_normal((3, 3)))[0], rng.normal(0, 100, 3)
            pose[:3, 0] *= np.linalg.det(pose)
            target = damaged(reference.moved(shape), rng)
            truth, target = apply_pose(pose, shape), target.moved(apply_pose(pose, target.points))
            marks = truth[rows[GIVEN]] + rng.normal(0, 1, (len(GIVEN), 3))
            found = gpmm.fit(model, target, reference_landmarks=points[rows[GIVEN]], target_landmarks=marks)
            errors = lengths(found.surface.points - truth)
            holes = Mesh.of(target).closest(truth).distances > 1
            scores.append([errors.mean(), errors[holes].mean(), errors[mouth].mean(), found.flipped, found.seconds])
        print(name, *(f"{score:.2f}" for score in np.mean(scores, 0)), sep=" | ")


if __name__ == "__main__":
    main()
