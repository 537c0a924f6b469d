"""Algorithm 1: match, drop the outliers, step towards the posterior, and repeat with falling regularisation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import compress

import numpy as np

from gpmm.geometry.mesh import Mesh
from gpmm.kernels import Kernel
from gpmm.models.bases.base import Basis, BasisOperator, SumBasis
from gpmm.models.bases.features import FeatureBasis
from gpmm.models.bases.nested import nested_operator
from gpmm.models.model import Model
from gpmm.models.posterior.observations import displacements
from gpmm.models.posterior.solver import LandmarkTerm, Observations, posterior_step
from gpmm.parallel import chunks, cores, parallel_map
from gpmm.progress import Progress, silent
from gpmm.registration.surfaces.matching import Matcher, Matches
from gpmm.registration.surfaces.poses import Motions


@dataclass(frozen=True)
class Stage:
    """Lengths are shares of the reference's size."""

    samples: int
    sd: float
    """How well the surface as a whole is known; one sample is known less well by the root of their number."""
    reach: float
    steps: int
    iterations: int
    sliding: float = 0.01
    """How much a step along the surface is resisted, beside one across it."""


STAGES = (
    Stage(500, 2e-3, 0.08, 4, 10),
    Stage(500, 6e-4, 0.05, 4, 12),
    Stage(1500, 1.5e-4, 0.03, 3, 12),
    Stage(4000, 3e-5, 0.018, 2, 10),
    Stage(8000, 6e-6, 0.01, 2, 8),
)
TRIAL = STAGES[:2]
STEADY = (*TRIAL, *(replace(stage, sliding=0.3) for stage in STAGES[2:]))
"""For a pathology, whose large variance would let it slide far along the surface to gain a little fine detail."""
FINEST = 1.0
"""A large term waits until its detail is this many times the samples' spacing."""
MOST_GROWTH = 3000


@dataclass(frozen=True, eq=False)
class Fit:
    """A posed model's most probable coefficients, and what the last step saw."""

    model: Model
    coefficients: np.ndarray
    active: np.ndarray
    """Which of the model's terms took part."""
    start: Mesh
    """The model's mean shape, before the pose."""
    motions: Motions | None
    matcher: Matcher
    matches: Matches

    @cached_property
    def mesh(self) -> Mesh:
        """The deformed shape, before the pose."""
        return self.start.moved(self._moved(np.arange(len(self.start.points))))

    def directions(self, rows: np.ndarray) -> np.ndarray:
        """`mesh.vertex_directions[rows]`, for which only the cells round those vertices are deformed."""
        cells = self.start.cells[np.isin(self.start.cells, rows).any(1)]
        used, cells = np.unique(cells, return_inverse=True)
        near = Mesh(self._moved(used), cells.reshape(-1, 3), self.start.order)
        return near.vertex_directions[np.searchsorted(used, rows)]

    def with_motions(self, kernel: Kernel) -> Kernel:
        """A kernel plus the changes of pose that this fit was free to make."""
        return kernel if self.motions is None else kernel + self.motions

    def _moved(self, rows: np.ndarray) -> np.ndarray:
        terms, columns = _chosen(self.model, self.active)
        points, own = self.model.points[rows], self.coefficients[columns].astype(np.float32)
        fields = parallel_map(lambda at: _operator(terms, points[at]).apply(own), chunks(len(rows), 10_000))
        return self.start.points[rows] + np.hstack(fields).T

    @property
    def pose(self) -> np.ndarray:
        assert self.model.pose is not None
        return self.model.pose

    @property
    def scale(self) -> float:
        """By how much the pose enlarges."""
        return float(abs(np.linalg.det(self.pose)) ** (1 / (len(self.pose) - 1)))

    @property
    def flipped(self) -> int:
        """The number of cells that the deformation turned over."""
        return int(self.start.flipped(self.mesh).sum())

    @property
    def cost(self) -> float:
        """How far the deformation strains the prior."""
        return float(self.coefficients @ self.coefficients)


def fit(
    model: Model,
    reference: Mesh,
    target: Mesh,
    kind: str | None,
    stages: Sequence[Stage],
    growth: int = 0,
    progress: Progress = silent,
) -> Fit:
    """Fit a posed model and, unless `kind` is None, a pose of that kind.

    With `growth`, a Newton basis gains up to that many functions where the surfaces still differ (Algorithm 4).
    """
    coefficients, mean = model.mean_coefficients, model.prior_mean(reference.points)
    start = reference if mean is None else reference.moved(reference.points + mean)
    motions = None if kind is None else Motions(kind, start.points.mean(0), reference.size / 10)
    matchers = cache(partial(Matcher, reference, target))
    found = None
    for number, stage in enumerate(stages):
        progress(number / len(stages), "Fitting")
        level = _Level(model, motions, matchers(stage.samples), complete=number == len(STAGES) - 1)
        rows = level.matcher.own.rows
        directions = start.vertex_directions[rows] if found is None else found.directions(rows)
        found = level.fit(coefficients, start, directions, stage)
        model, coefficients = found.model, found.coefficients
        if 0 < (remaining := len(stages) - 1 - number) <= 3 and growth >= remaining:
            model, growth = _grown(found, growth // remaining), growth - growth // remaining
            coefficients = model.adopt(found.model, coefficients)
    assert found is not None
    return found


def _operator(terms: Sequence[Basis], points: np.ndarray) -> BasisOperator:
    return nested_operator(terms, [term.at(points, np.float32) for term in terms], np.float32)


def _chosen(model: Model, active: np.ndarray) -> tuple[tuple[Basis, ...], np.ndarray]:
    """The active terms, and which coefficients are theirs."""
    terms = model.basis.terms
    return tuple(compress(terms, active)), np.repeat(active, [term.rank for term in terms])


class _Level:
    """One stage's samples, with the terms of the model that they can determine and the modes of the pose."""

    def __init__(self, model: Model, motions: Motions | None, matcher: Matcher, complete: bool) -> None:
        self.model, self.motions, self.matcher = model, motions, matcher
        terms, rows = model.basis.terms, matcher.own.rows
        wanted = [complete or term.scale > FINEST * matcher.own.spacing or term.rank < 4 * len(rows) for term in terms]
        self.active = np.array(wanted)
        terms, self.columns = _chosen(model, self.active)
        self.basis = SumBasis(terms + (() if motions is None else (FeatureBasis(motions, model.domain),)))
        self.pieces = chunks(len(rows), max(-(-len(rows) // cores()), 2500))
        self.operators = parallel_map(lambda own: _operator(self.basis.terms, model.points[rows[own]]), self.pieces)

    def fit(self, coefficients: np.ndarray, start: Mesh, directions: np.ndarray, stage: Stage) -> Fit:
        model, matcher, rank, pose = self.model, self.matcher, int(self.columns.sum()), self.model.pose
        assert pose is not None
        rows, size, landmark_term = matcher.own.rows, matcher.reference.size, LandmarkTerm.of(model, self.basis)
        own = np.pad(coefficients[self.columns], (0, self.basis.rank - rank)).astype(np.float32)
        for _ in range(stage.steps):
            points = start.points[rows] + np.hstack([operator.apply(own) for operator in self.operators]).T
            seen = matcher.match(points, directions, pose, stage.reach * size)
            sd = max(stage.sd * size, seen.noise / len(rows) ** 0.5)
            along = np.multiply.outer(np.eye(len(seen.information)), seen.precision.trace()) - seen.precision
            damped = seen.precision + stage.sliding * along
            precision, information = ((part / sd**2).astype(np.float32) for part in (damped, seen.information))
            parts = [
                Observations(operator, precision[..., at], information[:, at])
                for operator, at in zip(self.operators, self.pieces)
            ]
            own += posterior_step(parts, own, stage.iterations, landmark_term)
            if self.motions is not None:
                before, pose = pose, pose @ self.motions.pose(own[rank:].astype(float))
                own[rank:] = 0
                if landmark_term is not None and model.pairs is not None:
                    landmark_term.seen += (displacements(model.pairs, pose) - displacements(model.pairs, before)).T
        coefficients = np.zeros(model.rank)
        coefficients[self.columns] = own[:rank]
        return Fit(model.with_pose(pose), coefficients, self.active, start, self.motions, matcher, seen)


def _grown(fit: Fit, count: int) -> Model:
    """The model with more functions where the matches still ask for a shift."""
    seen = fit.matches
    shifts = seen.information / np.maximum(seen.precision.trace(), 1e-300)
    return fit.model.grow(fit.matcher.reference.points[fit.matcher.own.rows], shifts.T, count)
