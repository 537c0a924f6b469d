"""Surface fits on real bones.

    python benchmarks/surfaces.py DATA femurs [--peer N]   accuracy and time; the first N also by trimesh's nricp_amberg
    python benchmarks/surfaces.py DATA completion          the upper third is removed, and completed
    python benchmarks/surfaces.py DATA pathology           a known deformation on left-out mandibles

--count limits the cases, and --skip starts later among them.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np

import gpmm
from gpmm import io, kernels
from gpmm.geometry.mesh import Mesh, lengths, surface_distances, unit
from gpmm.geometry.procrustes import apply_pose, fit_pose
from gpmm.geometry.surface import Surface

REFERENCE = "z009_R"
GIVEN = [0, 10, 17, 18]
"""The top of the head, the greater trochanter and the two epicondyles. The other 18 landmarks are scored."""
HEAD, NOTCH = 0, 19


def femur(data, name):
    return io.read_surface(data / f"femur/{name}.ply"), io.read_landmarks(data / f"femur/{name}.csv", "RAS").points


def femur_names(data):
    return [path.stem for path in sorted((data / "femur").glob("*.ply")) if path.stem != REFERENCE]


def show(header, rows):
    """Each method's mean over the cases, with the largest in brackets."""
    print(header)
    for method, own in rows.items():
        cells = (f"{mean:.2f} ({most:.2f})" for mean, most in zip(np.mean(own, 0), np.max(own, 0)))
        print(f"{method}, {len(own)} cases", *cells, sep=" | ")


def amberg(reference, target, first, second, mirror):
    """trimesh's non-rigid ICP with its defaults, from a similarity fit to the same landmarks."""
    import trimesh

    flip = np.array([-1 if mirror else 1, 1, 1])
    start = apply_pose(fit_pose(first * flip, second, "similarity"), reference.points * flip)
    closest = Mesh.of(reference).closest(first)
    order = slice(None, None, -1 if mirror else 1)
    source = trimesh.Trimesh(start, reference.triangles[:, order], process=False)
    goal = trimesh.Trimesh(target.points, target.triangles, process=False)
    marks = closest.cells, closest.weights[:, order]
    return trimesh.registration.nricp_amberg(source, goal, source_landmarks=marks, target_positions=second)


def femurs(data, cases, peer):
    (reference, first), rows = femur(data, REFERENCE), {}
    mesh, scored = Mesh.of(reference), np.setdiff1d(range(len(first)), GIVEN)
    closest = mesh.closest(first[scored])
    for number, name in enumerate(femur_names(data)[cases]):
        (target, second), mirror = femur(data, name), name.endswith("L")
        marks = {"reference_landmarks": first[GIVEN], "target_landmarks": second[GIVEN]}
        methods = {"4 landmarks": marks} | ({"nricp_amberg": None} if number < peer else {"no landmarks": {}})
        for method, options in methods.items():
            began = time.perf_counter()
            if options is None:
                points = amberg(reference, target, first[GIVEN], second[GIVEN], mirror)
            else:
                points = gpmm.fit(reference, target, mirror=mirror, **options).surface.points
            seconds = time.perf_counter() - began
            there, back = surface_distances(reference.moved(points), target)
            unmirrored = points * [-1 if mirror else 1, 1, 1]
            flipped = mesh.flipped(mesh.moved(apply_pose(fit_pose(unmirrored, mesh.points), unmirrored))).sum()
            carried = np.einsum("pk,pki->pi", closest.weights, points[mesh.cells[closest.cells]])
            error = lengths(carried - second[scored]).mean()
            rows.setdefault(method, []).append([there.mean(), back.mean(), flipped, error, seconds])
    show("method | to the target (mm) | from it (mm) | flipped triangles | landmark error (mm) | seconds", rows)


def completion(data, cases, folder):
    cohort = gpmm.cohort(data / "femur", folder, reference=data / f"femur/{REFERENCE}.ply", mirror="auto")
    fits = {name: io.read_surface(cohort.result(name)) for name in cohort.named("ok", "doubtful")}
    (reference, first), rows = femur(data, REFERENCE), {}
    for name in femur_names(data)[cases]:
        whole, second = femur(data, name)
        axis = unit(second[HEAD] - second[NOTCH])
        heights = whole.points @ axis
        cut = heights.max() - np.ptp(heights) / 3
        used, triangles = np.unique(whole.triangles[(heights < cut)[whole.triangles].all(1)], return_inverse=True)
        target, missing = Surface(whole.points[used], triangles.reshape(-1, 3)), fits[name].points @ axis > cut
        others = [fit for other, fit in fits.items() if other != name]
        learned = gpmm.learn(others, reference=reference, augment="general")
        top = {"reference_landmarks": first[[HEAD]], "target_landmarks": second[[HEAD]]}
        for known, marks in (("", {}), (", the top of the head given", top)):
            for method, model in (("analytic", None), ("learned", learned)):
                found = gpmm.fit(reference, target, model=model, mirror=name.endswith("L"), **marks)
                points, truth = found.surface.points[missing][::5], fits[name].points[missing][::5]
                errors = lengths(points - truth)
                within = np.mean(errors < 2 * found.uncertainty()[missing][::5])
                distance = Mesh.of(whole).closest(points).distances.mean()
                rows.setdefault(method + known, []).append([distance, errors.mean(), within])
    show("prior | missing part to the true surface (mm) | to the whole bone's fit (mm) | share within 2 sd", rows)


def pathology(data, cases):
    """The chin is pushed 10 mm forward, fading as a Gaussian of sigma 20 mm, and the region is a 25 mm ball."""
    shapes, rows = [io.read_surface(path) for path in sorted((data / "mandibles").glob("*.ply"))], {}
    for left_out in shapes[cases]:
        model = gpmm.learn([shape for shape in shapes if shape is not left_out])
        points = model.points - model.points.mean(0)
        midline = np.flatnonzero(abs(points @ kernels.principal_axes(points)[0]) < 2)
        chin = midline[lengths(points[midline]).argmax()]
        forward = fit_pose(points, left_out.points)[:3, :3] @ unit(points[chin])
        lesion = 10 * np.exp(-((lengths(points - points[chin]) / 20) ** 2))[:, None] * forward
        for case, added in (("with the deformation", lesion), ("healthy", 0)):
            target, region = left_out.moved(left_out.points + added), kernels.Sphere(model.points[chin], 25)
            found = gpmm.fit(model, target, pathology=region)
            rows.setdefault(case, []).append([np.linalg.norm(found.pathology - added) / np.linalg.norm(lesion)])
    show("mandible | error of the pathology part, as a share of the deformation's norm", rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("task", choices=("femurs", "completion", "pathology"))
    parser.add_argument("--peer", type=int, default=0)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--skip", type=int, default=0)
    parser.add_argument("--folder", default="femur-cohort", help="where the completion keeps its cohort")
    arguments = parser.parse_args()
    warnings.simplefilter("always", gpmm.GPMMWarning)
    cases = slice(arguments.skip, arguments.skip + arguments.count)
    if arguments.task == "femurs":
        femurs(arguments.data, cases, arguments.peer)
    elif arguments.task == "completion":
        completion(arguments.data, cases, arguments.folder)
    else:
        pathology(arguments.data, cases)


if __name__ == "__main__":
    main()
