"""The mean and the modes of example deformations: found at once or a few cases at a time, and how good they are."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.kernels import Kernel, Named, PrincipalComponents, Scaled
from gpmm.kernels.base import Places
from gpmm.kernels.node import Node
from gpmm.models.learning.pca import principal_components, scatter_axes

PRIOR_EXAMPLES = 2
"""An analytic prior counts as this many examples, so its weight falls as a model sees more (thesis, section 7.1.1)."""
ANALYTIC = "analytic"
"""The name of that prior among a learned model's terms."""
FOLDS = 20
DRAWS = 1000
MAX_CURVE_MODES = 50
_ROUNDING_VARIANCE = 1e-11
"""Of one coordinate, in square millimetres. Mesh files hold single precision."""


def orthogonal_modes(rows: np.ndarray, max_modes: int | None = None) -> np.ndarray:
    """Orthogonal fields (k, n, d), largest first, with the same sum of outer products as these."""
    flat = rows.reshape(len(rows), -1)
    variances, modes = scatter_axes(flat, np.zeros(flat.shape[1]), _ROUNDING_VARIANCE * flat.shape[1], max_modes)
    if not len(variances):
        raise InputError("The examples do not differ, once their poses are removed. Give at least two different ones.")
    modes *= np.sqrt(variances[: len(modes), None])
    return modes.reshape(-1, *rows.shape[1:])


def sample_components(places: Places, examples: np.ndarray, pose: str) -> PrincipalComponents:
    """The mean and covariance of displacements (count, n, d), from which this kind of pose was removed."""
    if len(examples) < 2:
        raise InputError(f"Learning takes at least two examples, not {len(examples)}.")
    mean = examples.mean(0, float)
    modes = orthogonal_modes((examples - mean) / (len(examples) - 1) ** 0.5)
    table = np.vstack([mean[None], modes], dtype=examples.dtype)
    del modes  # The kernel makes one more copy.
    return PrincipalComponents(places, table, count=len(examples), pose=pose)


def updated(earlier: PrincipalComponents, examples: np.ndarray) -> PrincipalComponents:
    """The components of the earlier examples and these together. It is exact unless modes were left out before.

    The scatter of two groups is the sum of their own, and `m n / (m + n)` times the outer product of the difference of
    their means (Chan, Golub and LeVeque 1979, "Updating formulae and a pairwise algorithm for sample variances").
    """
    if earlier.count is None:
        raise InputError("The model does not say how many examples it has seen, so it cannot be updated. Learn anew.")
    earlier_mean, earlier_modes = np.split(earlier.displacements, [1])
    new_mean = examples.mean(0, float)
    count = earlier.count + len(examples)
    between = (new_mean - earlier_mean) * (earlier.count * len(examples) / count) ** 0.5
    rows = np.vstack([earlier_modes * (earlier.count - 1) ** 0.5, examples - new_mean, between]) / (count - 1) ** 0.5
    mean = earlier_mean + (new_mean - earlier_mean) * len(examples) / count
    table = np.vstack([mean, orthogonal_modes(rows)], dtype=earlier_mean.dtype)
    return replace(earlier, displacements=table, count=count)


def leading(components: PrincipalComponents, max_modes: int | None) -> PrincipalComponents:
    """The mean and at most so many modes."""
    if max_modes is None:
        return components
    return replace(components, displacements=components.displacements[: 1 + max_modes])


def analytic_weight(count: int, places: Places | None = None) -> float:
    """The factor on an analytic prior beside so many examples.

    On a lattice it stays 1: an image deforms in so many ways that a cohort explains little of a new case.
    """
    return 1.0 if isinstance(places, Grid) else PRIOR_EXAMPLES / (PRIOR_EXAMPLES + count)


def with_components(kernel: Kernel, old: PrincipalComponents, new: PrincipalComponents) -> Kernel:
    """The kernel with updated components, and with its analytic part weakened to match."""
    assert old.count and new.count
    weakening = analytic_weight(new.count, new.places) / analytic_weight(old.count, old.places)

    def change(node: Node) -> Node:
        if isinstance(node, Scaled) and isinstance(node.kernel, Named) and node.kernel.name == ANALYTIC:
            return replace(node, factor=node.factor * weakening)
        return new if node is old else node

    return kernel.rewritten(change)


@dataclass(frozen=True, eq=False)
class ModelQuality:
    """Entry k is for a model of k + 1 modes. Distances are root-mean-squares over the places, in millimetres.

    The measures are those of Styner et al. 2003, "Evaluation of 3D correspondence methods for model building".
    """

    compactness: np.ndarray
    """The share of the variance that is held."""
    generalisation: np.ndarray
    """The mean distance of an example from its projection into a model of the others."""
    specificity: np.ndarray
    """The mean distance of a random sample from the nearest example."""

    @classmethod
    def of(cls, examples: np.ndarray) -> ModelQuality:
        """Measure displacements (count, n, d). Their scores keep every distance between them."""
        flat = examples.reshape(len(examples), -1)
        components = principal_components(flat)
        scores = components.scores(flat).astype(float) / examples.shape[1] ** 0.5
        variances = components.variances / examples.shape[1]
        modes = min(len(variances), MAX_CURVE_MODES)
        compactness = variances[:modes].cumsum() / variances.sum()
        return cls(compactness, _generalisation(scores, modes), _specificity(scores, variances[:modes]))


def _generalisation(scores: np.ndarray, modes: int) -> np.ndarray:
    """Cross-validate: what the first modes of the other folds leave of each example."""
    squared_errors = np.empty((len(scores), modes))
    for fold in range(min(len(scores), FOLDS)):
        held_out = np.arange(len(scores)) % FOLDS == fold
        mean = scores[~held_out].mean(0)
        _, axes = scatter_axes(scores[~held_out], mean, 1e-12 * np.square(scores[:, 0]).sum(), modes)
        deviations = scores[held_out] - mean
        explained = np.pad(np.square(deviations @ axes.T), [(0, 0), (0, modes - len(axes))])
        squared_errors[held_out] = np.square(deviations).sum(1, keepdims=True) - explained.cumsum(1)
    return np.sqrt(np.maximum(squared_errors, 0)).mean(0)


def _specificity(scores: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Sample a mode at a time. A coordinate `a` changes the squared distance from a score `s` by `a (a - 2 s)`."""
    draws = np.random.default_rng(0).standard_normal((DRAWS, len(variances))) * np.sqrt(variances)
    squared_distances = np.tile(np.square(scores).sum(1), (DRAWS, 1))
    nearest = []
    for draw, score in zip(draws.T, scores.T):
        squared_distances += draw[:, None] * (draw[:, None] - 2 * score)
        nearest.append(np.sqrt(np.maximum(squared_distances.min(1), 0)).mean())
    return np.array(nearest)
