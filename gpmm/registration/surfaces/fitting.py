"""The stages of a surface fit: more samples, more terms and less regularisation in each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np

from gpmm.geometry.mesh import Mesh
from gpmm.kernels import Kernel
from gpmm.models.bases.base import Basis, SumBasis
from gpmm.models.bases.features import FeatureBasis
from gpmm.models.model import Model
from gpmm.models.posterior.observations import displacements
from gpmm.models.posterior.solver import LandmarkTerm
from gpmm.parallel import chunks, parallel_map
from gpmm.progress import Progress, silent
from gpmm.registration.driver import ActiveTerms, GaussNewton, fitting_operator
from gpmm.registration.surfaces.matching import ClosestPointTerm, Matcher, Matches, Tolerances
from gpmm.registration.surfaces.poses import Motions


@dataclass(frozen=True)
class Stage:
    """`sd`, `reach` and `sliding` are those of `Tolerances`, with lengths as shares of the reference's size."""

    samples: int
    sd: float
    reach: float
    steps: int
    iterations: int
    sliding: float = 0.01


STAGES: tuple[Stage, ...] = (
    Stage(500, 2e-3, 0.08, 4, 10),
    Stage(500, 6e-4, 0.05, 4, 12),
    Stage(1500, 1.5e-4, 0.03, 3, 12),
    Stage(4000, 3e-5, 0.018, 2, 10),
    Stage(8000, 6e-6, 0.01, 2, 8),
)
TRIAL_STAGES = STAGES[:2]
PATHOLOGY_STAGES = (*TRIAL_STAGES, *(replace(stage, sliding=0.3) for stage in STAGES[2:]))
"""A pathology's large variance would let it slide far along the surface to gain a little fine detail."""
MAX_GROWTH = 3000
GROWING_STAGES = 3
"""A basis grows before each of so many last stages."""


@dataclass(frozen=True, eq=False)
class SurfaceSolution:
    """A posed model's most probable coefficients, and what the last step saw."""

    model: Model
    coefficients: np.ndarray
    terms: ActiveTerms
    """Those that took part."""
    mean_shape: Mesh
    """The model's, before the pose."""
    motions: Motions | None
    matcher: Matcher
    matches: Matches

    @cached_property
    def mesh(self) -> Mesh:
        """The deformed shape, before the pose."""
        return self.mean_shape.moved(self._deformed(np.arange(len(self.mean_shape.points))))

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
        return int(self.mean_shape.flipped(self.mesh).sum())

    @property
    def cost(self) -> float:
        """The squared Mahalanobis length of the deformation under the prior."""
        return float(self.coefficients @ self.coefficients)

    def directions(self, rows: np.ndarray) -> np.ndarray:
        """`mesh.vertex_directions[rows]`, for which only the cells round those vertices are deformed."""
        cells = self.mean_shape.cells[np.isin(self.mean_shape.cells, rows).any(1)]
        vertices, cells = np.unique(cells, return_inverse=True)
        neighbourhood = Mesh(self._deformed(vertices), cells.reshape(-1, 3), self.mean_shape.order)
        return neighbourhood.vertex_directions[np.searchsorted(vertices, rows)]

    def with_motions(self, kernel: Kernel) -> Kernel:
        """A kernel plus the changes of pose that this fit was free to make."""
        return kernel if self.motions is None else kernel + self.motions

    def _deformed(self, rows: np.ndarray) -> np.ndarray:
        points, coefficients = self.model.points[rows], self.coefficients[self.terms.columns].astype(np.float32)
        fields = parallel_map(
            lambda piece: fitting_operator(self.terms.basis, points[piece]).apply(coefficients),
            chunks(len(rows), 10_000),
        )
        return self.mean_shape.points[rows] + np.hstack(fields).T


def fit(
    model: Model,
    reference: Mesh,
    target: Mesh,
    kind: str | None,
    stages: Sequence[Stage],
    growth: int = 0,
    progress: Progress = silent,
) -> SurfaceSolution:
    """Fit a posed model over the reference and, unless `kind` is None, a pose of that kind.

    With `growth`, a Newton basis gains up to that many functions where the surfaces still differ (Algorithm 4).
    """
    coefficients, mean = model.mean_coefficients, model.prior_mean(reference.points)
    mean_shape = reference if mean is None else reference.moved(reference.points + mean)
    motions = None if kind is None else Motions(kind, mean_shape.points.mean(0), reference.size / 10)
    matcher_with = cache(partial(Matcher, reference, target))
    solution = None
    for number, stage in enumerate(stages):
        progress(number / len(stages), "Fitting")
        matcher = matcher_with(stage.samples)
        rows = matcher.samples.rows
        directions = mean_shape.vertex_directions[rows] if solution is None else solution.directions(rows)
        terms = _active_terms(model, matcher.samples.spacing, len(rows), complete=number == len(STAGES) - 1)
        solution = _fit_stage(model, coefficients, terms, mean_shape, directions, motions, matcher, stage)
        model, coefficients = solution.model, solution.coefficients
        stages_left = len(stages) - 1 - number
        if 0 < stages_left <= min(GROWING_STAGES, growth):
            model = _grown(solution, growth // stages_left)
            coefficients = model.adopt(solution.model, coefficients)
            growth -= growth // stages_left
    assert solution is not None
    return solution


def _active_terms(model: Model, spacing: float, samples: int, complete: bool) -> ActiveTerms:
    """A large term waits until the samples lie closer together than its detail."""

    def takes_part(term: Basis) -> bool:
        return complete or term.scale > spacing or term.rank < 4 * samples

    return ActiveTerms(model.basis, takes_part)


def _fit_stage(
    model: Model,
    coefficients: np.ndarray,
    terms: ActiveTerms,
    mean_shape: Mesh,
    directions: np.ndarray,
    motions: Motions | None,
    matcher: Matcher,
    stage: Stage,
) -> SurfaceSolution:
    """Small motions are fitted as further coefficients, which are put into the pose after each step."""
    assert model.pose is not None
    basis, rank, size = terms.basis, terms.basis.rank, matcher.reference.size
    if motions is not None:
        basis = SumBasis((*basis.terms, FeatureBasis(motions, model.domain)))
    tolerances = Tolerances(stage.sd * size, stage.reach * size, stage.sliding)
    mean_points = mean_shape.points[matcher.samples.rows]
    surface_term = ClosestPointTerm(matcher, basis, mean_points, directions, model.pose, tolerances)
    landmark_term = LandmarkTerm.of(model, basis)
    start = np.pad(coefficients[terms.columns], (0, basis.rank - rank)).astype(np.float32)
    search = GaussNewton([surface_term, landmark_term], start, stage.iterations)
    for _ in range(stage.steps):
        search.step()
        if motions is not None:
            before = surface_term.pose
            surface_term.pose = before @ motions.pose(search.coefficients[rank:].astype(float))
            search.coefficients[rank:] = 0
            if landmark_term is not None and model.pairs is not None:
                change = displacements(model.pairs, surface_term.pose) - displacements(model.pairs, before)
                landmark_term.targets += change.T
    coefficients = np.zeros(model.rank)
    coefficients[terms.columns] = search.coefficients[:rank]
    posed = model.with_pose(surface_term.pose)
    return SurfaceSolution(posed, coefficients, terms, mean_shape, motions, matcher, surface_term.matches)


def _grown(solution: SurfaceSolution, count: int) -> Model:
    """The model with more functions where the matches still ask for a shift."""
    matches, matcher = solution.matches, solution.matcher
    shifts = matches.information / np.maximum(matches.precision.trace(), 1e-300)
    return solution.model.grow(matcher.reference.points[matcher.samples.rows], shifts.T, count)
