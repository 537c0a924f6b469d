"""Outlines and surfaces brought into correspondence."""

import numpy as np
import pytest
from cohorts import bumps
from scipy.optimize import approx_fprime
from scipy.spatial import Delaunay

import gpmm
from gpmm import io
from gpmm.analysis import mdl
from gpmm.analysis.markov import restored
from gpmm.analysis.template import warped_template
from gpmm.geometry.landmarks import LandmarkPairs
from gpmm.geometry.mesh import Mesh
from gpmm.geometry.surface import Surface


@pytest.mark.parametrize(("closed", "count"), [(False, 5), (True, 5), (True, 40)])
def test_the_gradient_of_the_description_length(closed, count):
    outlines = mdl.outlines_of(bumps(count)[0], closed)
    objective = mdl.Objective.of(outlines, outlines.equally_spaced(16), node_count=5, curvature=1, smoothing=20)
    at = np.random.default_rng(0).normal(0, 0.05, 5 * count)
    expected = approx_fprime(at, lambda x: objective(x)[0], 1e-8)
    assert objective(at)[1] == pytest.approx(expected, rel=1e-3, abs=0.01)


@pytest.mark.parametrize("closed", [False, True])
def test_bumps_come_to_correspond_whatever_the_start_and_sense(closed):
    curves, tips = bumps(8)
    if closed:
        curves = [np.roll(np.vstack([own, [[100, -30], [0, -45]]]), 20 * k, 0) for k, own in enumerate(curves)]
    curves[3] = curves[3][::-1]
    found = gpmm.analyze("mdl", curves, check_landmarks=tips).results
    assert found["closed"] == closed
    assert found["landmark_error"] < found["equal_spacing"]["landmark_error"] / 2
    assert found["description_length"] < found["equal_spacing"]["description_length"]


def test_curvature_brings_marks_to_the_hands_landmarks(data):
    hands = data / "outlines/hands_basel/aligned"
    plain, curved = (
        gpmm.analyze("mdl", hands / "mesh", curvature=w, check_landmarks=hands / "landmarks").results for w in (0, 10)
    )
    assert curved["landmark_error"] < 0.8 * plain["landmark_error"]
    assert max(plain["total_variance"], curved["total_variance"]) < 0.75 * plain["equal_spacing"]["total_variance"]


def hill(at, height=12, width=50):
    """An open sheet with a hill, and landmarks that miss the hill."""
    flat = np.stack(np.meshgrid(np.linspace(0, width, 30), np.linspace(0, 50, 30)), -1).reshape(-1, 2)
    z = height * np.exp(-np.sum((flat - [at, 25]) ** 2, 1) / 50) + (flat[:, 1] - 25) ** 2 / 60
    marks = np.array([[5, 5, 6.7], [5, 45, 6.7], [38, 5, 6.7], [38, 45, 6.7], [3, 25, 0]])
    return Surface(np.column_stack([flat, z]), Delaunay(flat).simplices), marks


def test_restoration_flips_fewer_triangles_and_pruning_drops_what_a_scan_lacks(tmp_path):
    for name, (surface, marks) in {"a": hill(20), "b": hill(25), "c": hill(24, 18, 42)}.items():
        io.write_surface(surface, tmp_path / f"{name}.ply")
        io.write_landmarks(marks, tmp_path / f"{name}.mrk.json")
    result = gpmm.analyze("mrf", tmp_path)
    ours, plain = (result.results["comparison"][own] for own in ("mrf", "tps"))
    assert (
        ours["flipped_triangles"] < plain["flipped_triangles"] and ours["surface_distance"] < plain["surface_distance"]
    )
    assert 35 < result.files["surfaces/a"].points[:, 0].max() < 46
    assert Mesh.of(hill(25)[0]).closest(result.files["surfaces/b"].points).distances.max() < 1e-4
    result.save(folder=tmp_path / "out")
    again = gpmm.analyze("pca", tmp_path / "out/surfaces").results["explained_variance"]
    assert again == pytest.approx(result.results["explained_variance"], rel=1e-4)


def test_a_landmark_holds_as_firmly_as_it_is_certain():
    surface, marks = hill(20)
    mesh, slipped = Mesh.of(surface), marks.copy()
    slipped[0, 0] += 4
    vertex, errors = np.linalg.norm(mesh.points - marks[0], axis=1).argmin(), []
    for sd in (0.05, 20):
        pairs = LandmarkPairs(marks, slipped, ("",) * 5, np.multiply.outer(np.square([sd, 1, 1, 1, 1]), np.eye(3)))
        errors.append((restored(mesh, warped_template(mesh, pairs), mesh, pairs) - mesh.points)[vertex, 0])
    assert errors[0] == pytest.approx(4, abs=0.5) and abs(errors[1]) < 3
