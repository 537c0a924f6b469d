"""Generalised Procrustes analysis in the L1 norm, which a few wrong landmarks do not disturb."""

import numpy as np
from scipy import sparse
from scipy.linalg import expm
from scipy.optimize import linprog

from gpmm.errors import InputError
from gpmm.geometry.procrustes import generalised_procrustes, similarity_motions

MAX_POINTS = 50_000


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
    axes, generators = _directions(d), similarity_motions(np.eye(d))[d:]
    aligned, modal, previous = start.shapes, np.median(start.shapes, axis=0), np.inf
    for _ in range(30):
        motions = similarity_motions(modal)
        design = (motions @ axes.T).reshape(len(motions), -1).T
        for shape, step in zip(aligned, _least_absolute(design, ((aligned - modal) @ axes.T).reshape(count, -1))):
            linear = expm(np.tensordot(step[d:], generators, 1))
            shape[:] = (shape - step[:d]) @ np.linalg.inv(linear)
        modal = _least_absolute(np.tile(axes, (count, 1)), (aligned @ axes.T).swapaxes(0, 1).reshape(n, -1))
        centre = modal.mean(0)
        size = np.linalg.norm(modal - centre)
        aligned, modal = (aligned - centre) / size, (modal - centre) / size
        cost = np.abs((aligned - modal) @ axes.T).sum()
        if cost >= previous * (1 - 1e-4):
            break
        previous = cost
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
    """For each row y of `targets`, the x of least |A x - y|: the multipliers of max y'u with A'u = 0 and |u| <= 1."""
    solutions = []
    for batch in np.array_split(targets, min(len(targets), -(-targets.size // 4000))):
        rows = sparse.kron(sparse.eye(len(batch)), design.T, "csc")
        scale = np.abs(batch).mean() or 1
        program = linprog(
            -batch.ravel() / scale, A_eq=rows, b_eq=np.zeros(rows.shape[0]), bounds=(-1, 1), options={"presolve": False}
        )
        solutions.append(-scale * program.eqlin.marginals.reshape(len(batch), -1))
    return np.vstack(solutions)
