"""Generalised Procrustes analysis in the L1 norm, which a few wrong landmarks do not disturb."""

from math import ceil

import numpy as np
from scipy import sparse
from scipy.linalg import expm
from scipy.optimize import linprog

from gpmm.errors import InputError
from gpmm.geometry.procrustes import generalised_procrustes, similarity_motions

MAX_POINTS = 50_000
MAX_ITERATIONS = 30
_PROGRAM_SIZE = 4000
"""Small problems are solved together, in linear programs of about this many variables."""


def l1_procrustes(shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The modal shape, of size 1, and the shapes (count, n, d) aligned to it by similarities.

    The distances summed are Euclidean ones, approximated by averaging city-block distances over turned axes. Linear
    programs find the poses and the modal shape in turn. The modal shape is fitted to each specimen and the fit undone,
    since fitting the other way shrinks a specimen that has outliers.
    """
    start = generalised_procrustes(shapes)
    count, n, d = start.shapes.shape
    if count * n > MAX_POINTS:
        raise InputError(f"L1 alignment takes up to {MAX_POINTS:,} points in all, not {count * n:,}. Use landmarks.")
    directions = _directions(d)
    generators = similarity_motions(np.eye(d))[d:]  # Of scaling and of the rotations
    aligned = start.shapes
    modal = np.median(aligned, axis=0)
    previous_cost = np.inf
    for _ in range(MAX_ITERATIONS):
        # For each specimen, the small similarity of the modal shape that comes closest to it.
        motions = similarity_motions(modal)
        design = (motions @ directions.T).reshape(len(motions), -1).T
        differences = ((aligned - modal) @ directions.T).reshape(count, -1)
        for shape, step in zip(aligned, _least_absolute(design, differences)):
            shift, linear = step[:d], expm(np.tensordot(step[d:], generators, 1))
            shape[:] = (shape - shift) @ np.linalg.inv(linear)

        # For each landmark, the point that is closest to it in all specimens.
        coordinates = (aligned @ directions.T).swapaxes(0, 1).reshape(n, -1)
        modal = _least_absolute(np.tile(directions, (count, 1)), coordinates)
        centre = modal.mean(axis=0)
        size = np.linalg.norm(modal - centre)
        aligned = (aligned - centre) / size
        modal = (modal - centre) / size

        cost = np.abs((aligned - modal) @ directions.T).sum()
        if cost >= previous_cost * (1 - 1e-4):
            break
        previous_cost = cost
    return modal, aligned


def _directions(dimension: int) -> np.ndarray:
    """Evenly spread axes: six frames 15 degrees apart, or the five frames of an icosahedron's twofold axes."""
    if dimension == 2:
        angles = np.arange(12) * np.pi / 12
        return np.column_stack([np.cos(angles), np.sin(angles)])
    golden = (1 + 5**0.5) / 2
    oblique = [np.roll([golden, a / golden, b], shift) / 2 for a in (1, -1) for b in (1, -1) for shift in range(3)]
    return np.vstack([np.eye(3), oblique])


def _least_absolute(design: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """For each row `y` of `targets`, the `x` with the least sum of `|A x - y|`.

    The dual program, `max y' u` with `A' u = 0` and `|u| <= 1`, has far fewer constraints. Their multipliers are `x`.
    """
    solutions = []
    for batch in np.array_split(targets, min(len(targets), ceil(targets.size / _PROGRAM_SIZE))):
        rows = sparse.kron(sparse.eye(len(batch)), design.T, "csc")
        scale = np.abs(batch).mean() or 1
        program = linprog(
            -batch.ravel() / scale, A_eq=rows, b_eq=np.zeros(rows.shape[0]), bounds=(-1, 1), options={"presolve": False}
        )
        solutions.append(-scale * program.eqlin.marginals.reshape(len(batch), -1))
    return np.vstack(solutions)
