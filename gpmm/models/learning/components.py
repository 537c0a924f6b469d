"""Principal components of example deformations: found at once or a case at a time, and how good they are."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.kernels import Kernel, Named, PrincipalComponents, Scaled

WORTH = 2
"""An analytic prior counts as this many examples, so its weight falls as a model sees more (section 7.1.1)."""
ANALYTIC = "analytic"
FOLDS = 20
DRAWS = 1000
MOST_JUDGED = 50
"""The curves end at this many modes."""


def orthogonal_modes(rows: np.ndarray, most: int | None = None) -> np.ndarray:
    """Orthogonal fields (k, n, d), largest first, with the same sum of outer products as these."""
    flat = rows.reshape(len(rows), -1).astype(float, copy=False)
    variances, vectors = (np.flip(part, -1) for part in np.linalg.eigh(flat @ flat.T))
    # Mesh files hold single precision, so less variance than this is their rounding.
    kept = np.count_nonzero(variances > max(1e-12 * variances[0], 1e-11 * flat.shape[1]))
    if not kept:
        raise InputError("The examples do not differ, once their poses are removed. Give at least two different ones.")
    modes = vectors[:, : min(kept, most or kept)].T @ flat
    modes *= np.where(modes.max(1) < -modes.min(1), -1, 1)[:, None]
    return modes.reshape(-1, *rows.shape[1:])


def principal_components(places: Any, examples: np.ndarray, pose: str, most: int | None = None) -> PrincipalComponents:
    """The mean and covariance of displacements (count, n, d), from which this kind of pose was removed."""
    if len(examples) < 2:
        raise InputError(f"Learning takes at least two examples, not {len(examples)}.")
    mean = examples.mean(0, float)
    modes = orthogonal_modes((examples - mean) / (len(examples) - 1) ** 0.5, most)
    table = np.vstack([mean[None], modes], dtype=examples.dtype)
    del modes
    return PrincipalComponents(places, table, None, len(examples), pose)


def updated(known: PrincipalComponents, examples: np.ndarray, most: int | None = None) -> PrincipalComponents:
    """The components of the earlier examples and these together. It is exact unless modes were left out before."""
    if known.count is None:
        raise InputError("The model does not say how many examples it has seen, so it cannot be updated. Learn anew.")
    (mean, modes), own = np.split(known.displacements, [1]), examples.mean(0, float)
    count = known.count + len(examples)
    between = (own - mean) * (known.count * len(examples) / count) ** 0.5
    rows = np.vstack([modes * (known.count - 1) ** 0.5, examples - own, between]) / (count - 1) ** 0.5
    table = np.vstack([mean + (own - mean) * len(examples) / count, orthogonal_modes(rows, most)])
    return replace(known, displacements=table.astype(mean.dtype), count=count)


def analytic_weight(count: int, places: Any = None) -> float:
    """The factor on an analytic prior beside so many examples.

    On a lattice it stays 1: an image deforms in so many ways that a cohort explains little of a new case.
    """
    return 1.0 if isinstance(places, Grid) else WORTH / (WORTH + count)


def with_components(kernel: Kernel, old: PrincipalComponents, new: PrincipalComponents) -> Kernel:
    """The kernel with updated components, and with its analytic part weakened to match."""
    assert old.count and new.count
    fall = analytic_weight(new.count, new.places) / analytic_weight(old.count, old.places)

    def change(node: Any) -> Any:
        if isinstance(node, Scaled) and isinstance(node.kernel, Named) and node.kernel.name == ANALYTIC:
            return replace(node, factor=node.factor * fall)
        return new if node is old else node

    return kernel.rewritten(change)


@dataclass(frozen=True, eq=False)
class ModelQuality:
    """Entry k is for a model of k + 1 modes. Distances are root-mean-squares over the places, in millimetres."""

    compactness: np.ndarray
    """The share of the variance that is held."""
    generalisation: np.ndarray
    """The mean distance of an example from its projection into a model of the others."""
    specificity: np.ndarray
    """The mean distance of a random sample from the nearest example."""

    @classmethod
    def of(cls, examples: np.ndarray) -> ModelQuality:
        """Of displacements (count, n, d). Every distance follows from their inner products."""
        count = len(examples)
        flat = (examples - examples.mean(0, float)).reshape(count, -1)
        values, vectors = (np.flip(part, -1) for part in np.linalg.eigh(flat @ flat.T / examples.shape[1]))
        rank = int(np.count_nonzero(values > 1e-12 * values[0]))
        scores, most = vectors[:, :rank] * values[:rank] ** 0.5, min(rank, MOST_JUDGED)
        misses = np.empty((count, most))
        for fold in range(min(count, FOLDS)):
            out = np.arange(count) % FOLDS == fold
            mean = scores[~out].mean(0)
            _, sizes, axes = np.linalg.svd(scores[~out] - mean, full_matrices=False)
            held = ((scores[out] - mean) @ axes[:most].T * (sizes[:most] > 1e-6 * values[0] ** 0.5)) ** 2
            held = np.pad(held, [(0, 0), (0, most - held.shape[1])])
            misses[out] = np.square(scores[out] - mean).sum(1, keepdims=True) - held.cumsum(1)
        draws = np.random.default_rng(0).standard_normal((DRAWS, most)) * np.sqrt(values[:most] / (count - 1))
        gaps, nearest = np.tile(np.square(scores).sum(1), (DRAWS, 1)), []
        for draw, score in zip(draws.T, scores.T):
            gaps += draw[:, None] * (draw[:, None] - 2 * score)
            nearest.append(np.sqrt(np.maximum(gaps.min(1), 0)).mean())
        return cls(values[:most].cumsum() / values.sum(), np.sqrt(np.maximum(misses, 0)).mean(0), np.array(nearest))
