"""What each rule for kernels means for a basis. A new rule is one class here, and one entry in `RULES`.

A rule makes the deformation `L v` from a deformation v of its inner kernel, for a linear map L, so its kernel is
`L k L'`. Any basis of the inner kernel then gives a basis of the rule: L applied to every function.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.kernels import Kernel, Named, Scaled, Symmetric, Transformed, Warped, Weighted
from gpmm.kernels.base import Wrapper
from gpmm.models.bases.base import Basis, SparseMatrix
from gpmm.models.bases.layout import Discretisation
from gpmm.models.bases.wrappers import MirroredBasis, TransformedBasis, WarpedBasis, WeightedBasis

Columns = Callable[[Kernel, np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""A function of `(k, x, y, vectors)` that gives `k(x, y[j]) @ vectors[:, j]` as (d, n, m)."""


@dataclass(frozen=True, eq=False)
class Rule:
    """The map L of one node of a kernel, as a number times the map of `wrapped_basis`. By default L is the identity."""

    node: Wrapper

    @property
    def variance_factor(self) -> float:
        """The square of that number. The innermost basis takes it into its weight, where it costs nothing."""
        return 1.0

    def inner_domain(self, domain: Grid, choices: Discretisation) -> Grid:
        """The box in which v is needed, for `L v` in the domain."""
        return domain

    def wrapped_covariance(self, inner: Kernel) -> Kernel:
        """The covariance of the wrapped basis, from that of an inner basis that includes `variance_factor`."""
        return inner

    def wrapped_basis(self, inner: Basis, covariance: Kernel) -> Basis:
        """The basis of the rule. `covariance` is a node like this rule's own, which states its covariance."""
        return inner

    def transposed(self, points: np.ndarray, weights: SparseMatrix) -> tuple[np.ndarray, SparseMatrix]:
        """The transpose of the wrapping map, applied to vectors at n points. Those are sparse columns (d * n, m)."""
        return points, weights

    def columns(self, inner: Columns, x: np.ndarray, y: np.ndarray, vectors: np.ndarray) -> np.ndarray | None:
        """The rule's `Columns` from those of its inner kernel, or None if that is no quicker than whole blocks."""
        return None


class _NamedRule(Rule):
    def columns(self, inner: Columns, x: np.ndarray, y: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        return inner(self.node.kernel, x, y, vectors)


class _ScaledRule(Rule):
    node: Scaled

    @property
    def variance_factor(self) -> float:
        return self.node.factor

    def columns(self, inner: Columns, x: np.ndarray, y: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        return inner(self.node.kernel, x, y, self.node.factor * vectors)


class _WeightedRule(Rule):
    node: Weighted

    def inner_domain(self, domain: Grid, choices: Discretisation) -> Grid:
        if self.node.region.hull is None:
            return domain
        index = domain.to_index(self.node.region.hull)
        low = np.maximum(np.floor(index.min(0)), 0)
        high = np.minimum(np.ceil(index.max(0)) + 1, domain.shape)
        if (low >= high).any():
            raise InputError(
                f"The region of the {self.node.label} lies outside the reference. "
                "Check that both are in the same space, in LPS millimetres."
            )
        return domain.crop(*(slice(int(start), int(stop)) for start, stop in zip(low, high)))

    def wrapped_covariance(self, inner: Kernel) -> Kernel:
        return replace(self.node, kernel=inner)

    def wrapped_basis(self, inner: Basis, covariance: Kernel) -> Basis:
        return WeightedBasis(inner, self.node.region)

    def transposed(self, points: np.ndarray, weights: SparseMatrix) -> tuple[np.ndarray, SparseMatrix]:
        from scipy import sparse

        return points, sparse.diags_array(np.tile(self.node.region(points), points.shape[1])) @ weights

    def columns(self, inner: Columns, x: np.ndarray, y: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        region = self.node.region
        return region(x)[:, None] * inner(self.node.kernel, x, y, region(y) * vectors)


class _TransformedRule(Rule):
    node: Transformed

    def wrapped_covariance(self, inner: Kernel) -> Kernel:
        return replace(self.node, kernel=inner)

    def wrapped_basis(self, inner: Basis, covariance: Kernel) -> Basis:
        return TransformedBasis(inner, self.node.output)

    def transposed(self, points: np.ndarray, weights: SparseMatrix) -> tuple[np.ndarray, SparseMatrix]:
        return points, _times_each_vector(self.node.output.T, weights)

    def columns(self, inner: Columns, x: np.ndarray, y: np.ndarray, vectors: np.ndarray) -> np.ndarray | None:
        if not self.node.kernel.scalar:
            return None
        return inner(self.node.kernel, x, y, self.node.output @ self.node.output.T @ vectors)


class _WarpedRule(Rule):
    node: Warped

    def inner_domain(self, domain: Grid, choices: Discretisation) -> Grid:
        if not callable(self.node.mapping):
            return _box_around(self.node.move(domain.corners()), domain)
        count = choices.warp_samples
        steps = domain.steps * (np.array(domain.shape) - 1) / (count - 1)
        moved = self.node.move(Grid((count,) * domain.dimension, domain.origin, steps).points())
        centre = moved.mean(0)
        return _box_around(centre + choices.warp_bulge * (moved - centre), domain)

    def wrapped_covariance(self, inner: Kernel) -> Kernel:
        return replace(self.node, kernel=inner)

    def wrapped_basis(self, inner: Basis, covariance: Kernel) -> Basis:
        return WarpedBasis(inner, self.node)

    def transposed(self, points: np.ndarray, weights: SparseMatrix) -> tuple[np.ndarray, SparseMatrix]:
        return self.node.move(points), weights


class _SymmetricRule(Rule):
    """`(v(x) + M v(mirror(x))) / sqrt(2)`. `Kernel.terms` has already split off the share that is not symmetric."""

    node: Symmetric

    @property
    def variance_factor(self) -> float:
        return 0.5

    def inner_domain(self, domain: Grid, choices: Discretisation) -> Grid:
        return _box_around(np.vstack([domain.corners(), self.node.move(domain.corners())]), domain)

    def wrapped_covariance(self, inner: Kernel) -> Kernel:
        return replace(self.node, kernel=2 * inner)  # The node applies the factor of a half itself.

    def wrapped_basis(self, inner: Basis, covariance: Kernel) -> Basis:
        assert isinstance(covariance, Symmetric)
        return MirroredBasis(inner, covariance)

    def transposed(self, points: np.ndarray, weights: SparseMatrix) -> tuple[np.ndarray, SparseMatrix]:
        from scipy import sparse

        n, d = points.shape
        both = sparse.vstack([weights, _times_each_vector(self.node.reflection.T, weights)], "csr")
        rows_by_axis = np.arange(2 * d * n).reshape(2, d, n).swapaxes(0, 1).ravel()
        return np.vstack([points, self.node.move(points)]), both[rows_by_axis]


RULES: dict[type[Kernel], type[Rule]] = {
    Named: _NamedRule,
    Scaled: _ScaledRule,
    Weighted: _WeightedRule,
    Transformed: _TransformedRule,
    Warped: _WarpedRule,
    Symmetric: _SymmetricRule,
}


def rule_of(kernel: Kernel) -> Rule | None:
    """The rule at the top of a kernel, or None if it has none."""
    if isinstance(kernel, Wrapper) and type(kernel) in RULES:
        return RULES[type(kernel)](kernel)
    return None


def unwrapped(term: Kernel) -> tuple[list[Rule], Kernel]:
    """A term's rules, outermost first, and the kernel within them all."""
    rules = []
    while rule := rule_of(term):
        rules.append(rule)
        term = rule.node.kernel
    return rules, term


def _box_around(points: np.ndarray, like: Grid) -> Grid:
    return Grid.around(points, like.spacing, like.direction)


def _times_each_vector(matrix: np.ndarray, weights: SparseMatrix) -> SparseMatrix:
    from scipy import sparse

    return sparse.kron(matrix, sparse.eye_array(weights.shape[0] // len(matrix))) @ weights
