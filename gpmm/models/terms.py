"""One term of a model: its kernel, its basis, and how closely the two agree."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from gpmm.kernels.base import Kernel
from gpmm.models.bases.base import Basis, BasisOperator, unit_precision
from gpmm.models.bases.features import FeatureBasis, FeatureOperator
from gpmm.models.bases.layout import Layout
from gpmm.models.bases.structure import structured_basis
from gpmm.models.low_rank.cholesky import Factor, Newton
from gpmm.models.low_rank.columns import columns, gram
from gpmm.models.low_rank.newton import NewtonBasis
from gpmm.models.reference import Reference, thinned
from gpmm.parallel import chunks

_STRUCTURED_SAMPLE, _NEWTON_SAMPLE = 4000, 1500
"""The most points at which the error of each kind of basis is measured."""


@dataclass(frozen=True)
class Accuracy:
    """How much of a kernel's variance a model misses, as a share of the trace. It prints as a table.

    When terms are factored together, a term's error is that of reproducing its fields from their values at the pivots.
    A fine term with little variance can be lost under the overall tolerance, and then shows an error near or above 1.

    Attributes
    ----------
    name
        The term's name, or "all".
    rank
        The number of coefficients. Terms that were factored together share theirs.
    sd
        The root-mean-square displacement along an axis that the kernel asks for, in millimetres.
    error
        The share that is missed on the reference's points. A structured term is measured on up to 4,000 of them.
        Terms that were factored together divide their exact total by a sample of 1,500.
    error_elsewhere
        The same at 1,500 or more points that were not factored: centres of triangles, or anywhere in an image.
        If it is much larger than `error`, the mesh is too coarse for the kernel.
    terms
        The same figures for each term of the kernel.

    Examples
    --------
    >>> accuracy = gpmm.build(gpmm.kernels.Matern(100, sd=2), "reference.ply", tolerance=0.05).accuracy
    >>> round(accuracy.sd, 3), accuracy.error <= 0.05, accuracy.terms[0].name
    (2.0, True, 'Matern 100 mm')
    """

    name: str
    rank: int
    sd: float
    error: float
    error_elsewhere: float
    terms: tuple[Accuracy, ...] = ()

    def __str__(self) -> str:
        width = max(len(row.name) for row in (*self.terms, self))
        lines = [
            f"{row.name:<{width}}  {row.rank:>10,}  {row.sd:>8.3g}  {row.error:>8.3%}  {row.error_elsewhere:>9.3%}"
            for row in (*self.terms, self)
        ]
        return "\n".join([f"{'term':<{width}}  {'rank':>10}  {'sd (mm)':>8}  {'error':>8}  {'elsewhere':>9}", *lines])

    def _repr_html_(self) -> str:
        from gpmm.pictures import notebook
        from gpmm.pictures.tables import TextTable

        rows = [
            [row.name, f"{row.rank:,}", f"{row.sd:.3g}", f"{row.error:.3%}", f"{row.error_elsewhere:.3%}"]
            for row in (*self.terms, self)
        ]
        table = TextTable(["Term", "Rank", "SD (mm)", "Error", "Error elsewhere"], rows)
        return notebook.summary("The variance that the model misses", None, table)


@dataclass(frozen=True, eq=False)
class ModelTerm:
    """A prior and all its posteriors share their terms, and with them what has been computed."""

    name: str
    kernel: Kernel
    basis: Basis
    covariance: Kernel
    """`B(x) B(y)'`: the kernel as far as the basis holds it."""
    reference: Reference
    layout: Layout | None = None
    """For a structured basis, where its functions lie."""
    factor: Factor | None = field(default=None, repr=False)
    """For a Newton basis, its values at the points that were factored, if they are still at hand."""
    saved_error: float | None = None
    """A Newton basis's `error` as its file states it, which spares computing the table."""

    @classmethod
    def structured(cls, name: str, kernel: Kernel, layout: Layout, reference: Reference) -> ModelTerm:
        """A term whose basis follows from the kernel's structure."""
        basis, covariance = structured_basis(kernel, layout)
        return cls(name, kernel, basis, covariance, reference, layout)

    @classmethod
    def factored(
        cls,
        name: str,
        newton: Newton,
        reference: Reference,
        factor: Factor | None = None,
        error: float | None = None,
    ) -> ModelTerm:
        """A term with a Newton basis."""
        return cls(name, newton.kernel, NewtonBasis(newton, reference.grid), newton, reference, None, factor, error)

    @property
    def newton(self) -> Newton | None:
        """The Newton functions, if the basis was found by factoring and can therefore grow."""
        return self.covariance if isinstance(self.covariance, Newton) else None

    @property
    def coefficients_per_function(self) -> int:
        """The dimension for the Newton functions of a scalar kernel, which serve every axis, and otherwise 1."""
        return self.reference.grid.dimension if self.newton and self.newton.scalar else 1

    @cached_property
    def support(self) -> np.ndarray:
        """The points that are factored."""
        return self.reference.support(self.kernel.scale) if self.factor is None else self.factor.points

    @cached_property
    def operator(self) -> BasisOperator:
        """The basis at the reference's places."""
        if self.factor is not None and self.reference.surface is not None and isinstance(self.basis, FeatureBasis):
            return FeatureOperator(self.basis, self.support, np.float64, self.factor.table)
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
        """The mean variances (shares, 2, 2): on the reference and elsewhere, that of the kernel and that missed."""
        elsewhere = self.reference.other_points
        if self.newton is None:
            on_reference = thinned(self.reference.points, _STRUCTURED_SAMPLE)
            return np.array([[self._structured_traces(on_reference), self._structured_traces(elsewhere)]])
        on_support = self._newton_traces(self.newton, self.support)
        variances, missed = on_support.T
        if missed.any():  # The sample's errors are scaled to the exact total.
            missed *= self.error * variances.sum() / missed.sum()
        return np.stack([on_support, self._newton_traces(self.newton, elsewhere)], axis=1)

    @cached_property
    def error(self) -> float:
        """The share of the trace that a Newton basis misses at the points that were factored."""
        if self.newton is None:
            return 0.0
        if self.saved_error is not None:
            return self.saved_error
        newton, points = self.newton, self.support
        tables = (newton.table(points[rows]) for rows in chunks(len(points), 4096))
        held = sum(float(np.vdot(table, table)) for table in ([self.factor.table] if self.factor else tables))
        return max(1 - self.coefficients_per_function * held / _trace(self.kernel, points).sum(), 0)

    def _structured_traces(self, points: np.ndarray) -> tuple[float, float]:
        variances = _trace(self.kernel, points)
        return variances.mean(), np.abs(variances - _trace(self.covariance, points)).mean()

    def _newton_traces(self, newton: Newton, points: np.ndarray) -> np.ndarray:
        """The mean variance of each share, and the part of it that is missed: (shares, 2).

        The model reproduces a field u from its values at the pivots P as `c(x)' u(P)`, with the cardinal functions c.
        For the fields of a summand k, the expected squared error is `k(x, x) - 2 k(x, P) c + c' k(P, P) c`.
        """
        sample = thinned(points, _NEWTON_SAMPLE)
        table, copies = newton.table(sample), self.coefficients_per_function
        if len(self.shares) == 1:
            variance = _trace(self.kernel, sample).sum()
            return np.array([[variance, max(variance - copies * np.vdot(table, table), 0)]]) / len(sample)
        cardinal = newton.weights @ table
        overlaps = cardinal @ cardinal.T
        traces = []
        for share in self.shares:
            variance = _trace(share.kernel, sample).sum()
            to_pivots = columns(share.kernel, sample, newton.pivots, newton.axes).reshape(-1, len(overlaps))
            linear = np.vdot(to_pivots, cardinal.T)
            quadratic = np.vdot(gram(share.kernel, newton.pivots, newton.axes), overlaps)
            traces.append((variance, max(variance + copies * (quadratic - 2 * linear), 0)))
        return np.array(traces) / len(sample)


def accuracy(terms: Sequence[ModelTerm]) -> Accuracy:
    """The errors of a whole model, and of each term of its kernel."""
    dimension = terms[0].reference.grid.dimension

    def row(name: str, rank: int, traces: np.ndarray) -> Accuracy:
        error, elsewhere = (round(float(missed / variance), 12) if variance else 0.0 for variance, missed in traces)
        return Accuracy(name, rank, float(np.sqrt(traces[0, 0] / dimension)), error, elsewhere)

    rows = []
    for term in terms:
        rows += [row(share.name, term.basis.rank, traces) for share, traces in zip(term.shares, term.traces)]
    whole = row("all", sum(term.basis.rank for term in terms), np.concatenate([term.traces for term in terms]).sum(0))
    return replace(whole, terms=tuple(rows))


def error_curve(terms: Sequence[ModelTerm]) -> np.ndarray:
    """The share of the variance that is missed with 0, 1, 2 and more coefficients."""
    precision = unit_precision(*terms[0].reference.points.shape)
    total, contributions = 0.0, []
    for term in terms:
        squares = term.operator.hessian_diagonal(precision)
        squares = squares.reshape(term.coefficients_per_function, -1).T.ravel()  # In the order of the functions.
        variance, missed = term.traces[:, 0].sum(0)
        contributions.append(squares * (variance - missed) / (squares.sum() or 1))
        total += variance
    held = np.concatenate(contributions)
    if len(terms) > 1 or terms[0].newton is None:
        held = np.sort(held)[::-1]
    return np.maximum(1 - np.append(0, np.cumsum(held)) / total, 0)


def unique_names(kernels: Sequence[Kernel]) -> list[str]:
    """The kernels' labels, with repeats numbered."""
    names: list[str] = []
    uses: Counter[str] = Counter()
    for kernel in kernels:
        name = label = kernel.label
        while name in uses:
            uses[label] += 1
            name = f"{label} ({uses[label]})"
        uses[name] += 1
        names.append(name)
    return names


def _trace(kernel: Kernel, points: np.ndarray) -> np.ndarray:
    return np.einsum("pii->p", kernel.diagonal(points))
