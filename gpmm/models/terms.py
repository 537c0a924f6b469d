"""One term of a model: its kernel, its basis, and how closely the two agree."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from gpmm.kernels.base import Kernel
from gpmm.models.bases.base import Basis, BasisOperator
from gpmm.models.bases.features import FeatureBasis, FeatureOperator
from gpmm.models.bases.newton import NewtonBasis
from gpmm.models.low_rank.cholesky import Factor, Newton
from gpmm.models.low_rank.columns import columns, gram
from gpmm.models.reference import Reference, thinned
from gpmm.parallel import chunks


@dataclass(frozen=True)
class Accuracy:
    """How much of a kernel's variance a basis misses, as a share of the trace."""

    name: str
    rank: int
    """The number of coefficients. Terms that were factored together share theirs."""
    sd: float
    """The root-mean-square displacement along an axis that the kernel asks for, in millimetres."""
    error: float
    """On the reference's points."""
    error_elsewhere: float
    """At points that were not factored: between the vertices, or anywhere in an image."""
    terms: tuple[Accuracy, ...] = ()

    def __str__(self) -> str:
        width = max(len(row.name) for row in (*self.terms, self))
        lines = [
            f"{row.name:<{width}}  {row.rank:>10,}  {row.sd:>8.3g}  {row.error:>8.3%}  {row.error_elsewhere:>9.3%}"
            for row in (*self.terms, self)
        ]
        return "\n".join([f"{'term':<{width}}  {'rank':>10}  {'sd (mm)':>8}  {'error':>8}  {'elsewhere':>9}", *lines])


@dataclass(frozen=True, eq=False)
class ModelTerm:
    """A prior and all its posteriors share their terms, and with them what has been computed."""

    name: str
    kernel: Kernel
    basis: Basis
    covariance: Kernel
    """`B(x) B(y)'`: the kernel as far as the basis holds it."""
    reference: Reference
    factor: Factor | None = field(default=None, repr=False)
    """For a Newton basis, its values at the points that were factored, if they are still at hand."""
    known_error: float | None = None
    """A Newton basis's `error` as its file states it, which spares computing the table."""

    @classmethod
    def factored(
        cls,
        name: str,
        newton: Newton,
        reference: Reference,
        factor: Factor | None = None,
        error: float | None = None,
    ) -> ModelTerm:
        return cls(name, newton.kernel, NewtonBasis(newton, reference.grid), newton, reference, factor, error)

    @property
    def newton(self) -> Newton | None:
        """The Newton functions, if the basis was found by factoring and can therefore grow."""
        return self.covariance if isinstance(self.covariance, Newton) else None

    @cached_property
    def support(self) -> np.ndarray:
        """The points that are factored."""
        return self.reference.support(self.kernel.scale) if self.factor is None else self.factor.points

    @cached_property
    def operator(self) -> BasisOperator:
        """The basis at the reference's places."""
        if self.factor is not None and self.reference.surface is not None and isinstance(self.basis, FeatureBasis):
            return FeatureOperator(self.basis, self.support, self.factor.table.dtype, self.factor.table)
        return self.basis.at(self.reference.places)

    @cached_property
    def shares(self) -> tuple[ModelTerm, ...]:
        """A Newton basis for a sum, split into each summand's part of every function. Other terms are whole."""
        kernels = self.kernel.terms()
        if self.newton is None or len(kernels) == 1:
            return (self,)
        newton, names = self.newton, unique_names(kernels)
        return tuple(
            ModelTerm.factored(name, newton.share(kernel), self.reference) for name, kernel in zip(names, kernels)
        )

    @cached_property
    def traces(self) -> np.ndarray:
        """For each share, on the reference and elsewhere, the mean variance wanted and missed: (shares, 2, 2)."""
        if self.newton is None:
            places = (thinned(self.reference.points, 4000), self.reference.other_points)
            wanted, held = ([_trace(kernel, points) for points in places] for kernel in (self.kernel, self.covariance))
            return np.array([[(want.mean(), np.abs(want - have).mean()) for want, have in zip(wanted, held)]])
        own, elsewhere = (self._shared(self.newton, points) for points in (self.support, self.reference.other_points))
        if own[:, 1].any():  # The sample's errors are scaled to the exact total.
            own[:, 1] *= self.error * own[:, 0].sum() / own[:, 1].sum()
        return np.stack([own, elsewhere], axis=1)

    @cached_property
    def error(self) -> float:
        """The share of the trace that a Newton basis misses at the points that were factored."""
        if self.known_error is not None or self.newton is None:
            return self.known_error or 0.0
        newton, x = self.newton, self.support
        tables = [self.factor.table] if self.factor else (newton.table(x[own]) for own in chunks(len(x), 4096))
        held = sum(float(np.vdot(table, table)) for table in tables) * (x.shape[1] if newton.scalar else 1)
        return max(1 - held / _trace(self.kernel, x).sum(), 0)

    def _shared(self, newton: Newton, points: np.ndarray) -> np.ndarray:
        """The model reproduces a field from its values at the pivots. A summand's error is that of its own fields."""
        x, rows = thinned(points, 1500), []
        table, copies = newton.table(x), x.shape[1] if newton.scalar else 1
        if len(self.shares) == 1:
            wanted = _trace(self.kernel, x).sum()
            return np.array([[wanted, max(wanted - copies * np.vdot(table, table), 0)]]) / len(x)
        interpolation = newton.weights @ table
        overlap = interpolation @ interpolation.T
        for share in self.shares:
            values = columns(share.kernel, x, newton.pivots, newton.axes).reshape(-1, len(overlap))
            change = np.vdot(gram(share.kernel, newton.pivots, newton.axes), overlap) - 2 * np.vdot(
                values, interpolation.T
            )
            wanted = _trace(share.kernel, x).sum()
            rows.append((wanted, max(wanted + copies * change, 0)))
        return np.array(rows) / len(x)


def accuracy(terms: Sequence[ModelTerm]) -> Accuracy:
    """The errors of a whole model, and of each term of its kernel."""

    def row(name: str, rank: int, traces: np.ndarray) -> Accuracy:
        error, elsewhere = (round(float(missed / wanted), 12) if wanted else 0.0 for wanted, missed in traces)
        return Accuracy(name, rank, float(np.sqrt(traces[0, 0] / terms[0].reference.grid.dimension)), error, elsewhere)

    rows = [row(share.name, term.basis.rank, own) for term in terms for share, own in zip(term.shares, term.traces)]
    whole = row("all", sum(term.basis.rank for term in terms), np.concatenate([term.traces for term in terms]).sum(0))
    return replace(whole, terms=tuple(rows))


def error_curve(terms: Sequence[ModelTerm]) -> np.ndarray:
    """The share of the variance that is missed with 0, 1, 2 and more coefficients."""
    (n, d), shares = terms[0].reference.points.shape, []
    for term in terms:
        own = term.operator.hessian_diagonal(np.broadcast_to(np.eye(d)[..., None], (d, d, n)))
        own = own.reshape(d, -1).T.ravel() if term.newton and term.newton.scalar else own
        shares.append(own * np.subtract(*term.traces[:, 0].sum(0)) / (own.sum() or 1))
    held = shares[0] if len(shares) == 1 and terms[0].newton else -np.sort(-np.concatenate(shares))
    return np.maximum(1 - np.append(0, np.cumsum(held)) / sum(term.traces[:, 0, 0].sum() for term in terms), 0)


def unique_names(kernels: Sequence[Kernel]) -> list[str]:
    """The kernels' labels, with repeats numbered."""
    names: list[str] = []
    seen: Counter[str] = Counter()
    for kernel in kernels:
        name = label = kernel.label
        while name in seen:
            seen[label] += 1
            name = f"{label} ({seen[label]})"
        seen[name] += 1
        names.append(name)
    return names


def _trace(kernel: Kernel, points: np.ndarray) -> np.ndarray:
    return np.einsum("pii->p", kernel.diagonal(points))
