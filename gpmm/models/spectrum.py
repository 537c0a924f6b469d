"""A model's principal modes, and fields projected into it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpmm.models.bases.base import BasisOperator, SumOperator
from gpmm.models.bases.features import FeatureOperator
from gpmm.models.memory import MEMORY, check_memory
from gpmm.models.posterior.conditioning import conjugate_gradients
from gpmm.parallel import parallel_map, single_threaded_blas

_BLOCKS = 12


@dataclass(frozen=True, eq=False)
class Modes:
    """Largest first. Mode i at t standard deviations is `mean_coefficients + t * coefficients[i]`."""

    variances: np.ndarray
    """The eigenvalues of the covariance of the stacked displacements at the places, in square millimetres."""
    coefficients: np.ndarray
    """(count, rank)."""


@single_threaded_blas()
def principal_modes(
    operator: BasisOperator, shrink: Callable[[np.ndarray], np.ndarray], shape: tuple[int, int], rank: int, count: int
) -> Modes:
    """The leading eigenvectors of `B C B'`, where `shrink` multiplies by C, from a block Krylov space.

    Blocks, unlike single vectors, find all copies of an eigenvalue, and `k * I` has d of each.
    """
    size = shape[0] * shape[1]
    width = min(count + 3, rank, size)
    most = min(_BLOCKS * width, rank + width, size + width)
    check_memory(float(most + 4 * width) * size, 4 * MEMORY, f"{count:,} modes", "Ask for fewer, or at fewer places.")
    room = np.empty((most, size))

    def backward(field: np.ndarray) -> np.ndarray:
        return shrink(operator.adjoint(field.reshape(shape)))

    def times(fields: np.ndarray) -> np.ndarray:
        return np.reshape(parallel_map(lambda field: operator.apply(backward(field)), fields), (-1, size))

    backward(np.zeros(size))  # Threads would each build what the operator keeps.
    block = times(np.random.default_rng(0).standard_normal((width, size)))
    space, projected, variances = room[:0], np.zeros((0, 0)), np.zeros(0)
    floor = 1e-12 * np.linalg.norm(block)
    for _ in range(_BLOCKS):
        for _ in range(2):  # Once is not enough to stay orthogonal.
            block = block - block @ space.T @ space
        columns, lengths, _ = np.linalg.svd(block.T, full_matrices=False)
        block, done = columns.T[lengths > floor][: most - len(space)], len(space)
        space = room[: done + len(block)]
        space[done:], block = block, times(block)
        projected = np.vstack([np.pad(projected, [(0, 0), (0, len(block))]), block @ space.T])
        values, vectors = (np.flip(part, -1) for part in np.linalg.eigh(projected, "L"))
        settled = len(variances) == count and np.allclose(values[:count], variances, rtol=1e-5, atol=0)
        variances = values[:count]
        if settled or not len(block):
            break
    variances = variances[variances > 1e-12 * variances.max(initial=0)]
    fields = vectors[:, : len(variances)].T @ space
    fields *= np.sign(np.take_along_axis(fields, np.abs(fields).argmax(1, keepdims=True), 1))
    coefficients = [backward(field) / np.sqrt(variance) for field, variance in zip(fields, variances)]
    return Modes(variances, np.reshape(coefficients, (len(variances), rank)))


def projection(operator: SumOperator, displacements: np.ndarray, sd: float) -> np.ndarray:
    """The coefficients that minimise `|B a - displacements|^2 / sd^2 + |a|^2`, for displacements (d, n)."""
    target, (first, *others) = operator.adjoint(displacements), operator.terms
    if isinstance(first, FeatureOperator) and not others:
        normal = first.table @ first.table.T + sd**2 * np.eye(len(first.table))
        return np.linalg.solve(normal, target.reshape(-1, len(normal)).T).T.ravel()
    d, n = displacements.shape
    diagonal = operator.hessian_diagonal(np.broadcast_to(np.eye(d)[..., None], (d, d, n))) + sd**2

    def system(coefficients: np.ndarray) -> np.ndarray:
        return operator.adjoint(operator.apply(coefficients)) + sd**2 * coefficients

    return conjugate_gradients(system, target, lambda miss: miss / diagonal, 1e-6, 300)[0]
