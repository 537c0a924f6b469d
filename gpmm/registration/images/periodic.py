"""The fit of all phases of a cycle to one of them, under a kernel that is periodic in time.

The displacement is `u(x, t) = B(x) a(t)`. `B` is the basis of the spatial prior, and each coefficient is a periodic
Gaussian process that is 0 at the reference phase. The unknowns are the weights of that process's modes.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from numpy.typing import ArrayLike

from gpmm.models.posterior.solver import Linearised, Observations
from gpmm.parallel import parallel_map
from gpmm.progress import Progress, part
from gpmm.registration.amplitudes import Amplitudes
from gpmm.registration.driver import CallableTerm, DataTerm, GaussNewton
from gpmm.registration.images.fitting import Resolution
from gpmm.registration.images.level import Level
from gpmm.registration.images.one_way import ITERATIONS, MOMENTUM, SETTLING_STEPS, OneWayFit, converge
from gpmm.registration.images.sliding import keep_what_rests

HARMONICS = np.arange(1, 101)
DECAY = 4
"""The variance of harmonic h is `h ** -DECAY`. With 4, the mean between phases is a periodic cubic spline."""
IRREGULAR = 0.25
"""The share of the variance that each phase has by itself, since a 4D scan is sorted from many unequal breaths."""


@dataclass(frozen=True, eq=False)
class Cycle:
    """A periodic process that is 0 at time 0. Times are fractions of the period."""

    times: np.ndarray
    """Those of the phases other than the reference."""

    @staticmethod
    def kernel(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The covariance of `f(t) - f(0)` for a stationary `f`, up to a factor."""
        variances = HARMONICS ** -float(DECAY)
        waves = [np.exp(2j * np.pi * np.outer(times, HARMONICS)) - 1 for times in (first, second)]
        return ((waves[0] * variances) @ waves[1].conj().T).real

    @cached_property
    def modes(self) -> np.ndarray:
        """(phases, modes): the coefficients at the phases are this times independent weights, each with a pair's prior.

        All phases are matched to one reference and err alike, so no mode may be softer than one pair's prior is.
        """
        variances, shapes = np.linalg.eigh(self.kernel(self.times, self.times))
        variances = (1 - IRREGULAR) * variances / variances.max() + IRREGULAR
        return (shapes * np.sqrt(variances)).astype(np.float32)

    def weights(self, times: ArrayLike) -> np.ndarray:
        """(times, phases): the process's mean at any times, as a weighted sum of its values at the phases."""
        return np.linalg.solve(self.kernel(self.times, self.times), self.kernel(self.times, np.ravel(times))).T


@dataclass(frozen=True, eq=False)
class JointTerm:
    """The data terms of each phase, as one data term in the weights (modes, rank)."""

    modes: np.ndarray
    phases: Sequence[Sequence[DataTerm | None]]

    def observe(self, coefficients: np.ndarray) -> list[JointObservations]:
        of_phases = self.modes @ coefficients

        def observe_phase(phase: int) -> list[Linearised]:
            terms = [term for term in self.phases[phase] if term is not None]
            return [part for term in terms for part in term.observe(of_phases[phase])]

        return [JointObservations(self.modes, parallel_map(observe_phase, range(len(of_phases))))]


@dataclass(frozen=True, eq=False)
class JointObservations(Linearised):
    """What the phases say about the weights, by the chain rule through `coefficients = modes @ weights`."""

    modes: np.ndarray
    phases: Sequence[Sequence[Linearised]]

    def information_and_diagonal(self) -> tuple[np.ndarray, np.ndarray]:
        sums = parallel_map(lambda parts: np.sum([part.information_and_diagonal() for part in parts], 0), self.phases)
        informations, diagonals = np.swapaxes(sums, 0, 1)
        return self.modes.T @ informations, self.modes.T**2 @ diagonals

    def hessian_product(self, change: np.ndarray) -> np.ndarray:
        changes = self.modes @ change

        def of_phase(phase: int) -> np.ndarray:
            return reduce(np.add, [part.hessian_product(changes[phase]) for part in self.phases[phase]])

        return self.modes.T @ np.array(parallel_map(of_phase, range(len(changes))))

    def of_patches(self) -> JointObservations:
        """Without what rigid bones say."""
        phases = [[part for part in parts if isinstance(part, Observations)] for parts in self.phases]
        return JointObservations(self.modes, phases)


class PeriodicFit:
    """A fit under way. Its one-way fits lead from one reference to each other phase, and share a basis and a box."""

    def __init__(self, phases: Sequence[OneWayFit], cycle: Cycle) -> None:
        self.phases, self.modes = phases, cycle.modes
        self.amplitudes = [Amplitudes(phase.model.basis) for phase in phases]
        """One for each mode, so the images decide how smooth in time each scale and place is."""

    def run(self, resolutions: Sequence[Resolution], progress: Progress) -> np.ndarray:
        """The coefficients (phases, rank)."""
        for resolution in resolutions:
            levels = self._levels(resolution)
            if not resolution.is_first and self.phases[0].level.informative and not levels[0].informative:
                break  # The images hold no finer detail.
            for phase, level, amplitudes in zip(self.phases, levels, self.amplitudes):
                phase.enter(level)
                amplitudes.start(level.terms.numbers)
            self._descend(resolution, part(progress, *resolution.work))
            if resolution.tries_rest:
                parallel_map(lambda phase: keep_what_rests(phase, None), self.phases)
        return np.array([phase.coefficients for phase in self.phases])

    def _levels(self, resolution: Resolution) -> list[Level]:
        """One for each phase, all with the same patches of the reference."""
        (first, *others), voxel = self.phases, resolution.voxel
        if first.data.multimodal:  # Each phase has a contrast curve of its own.
            return parallel_map(lambda phase: phase.prepared(voxel, resolution.is_final), self.phases)
        shared = first.prepared(voxel, resolution.is_final)
        return [shared, *parallel_map(lambda phase: shared.against(phase.model, phase.data.channels_at(voxel)), others)]

    def _descend(self, resolution: Resolution, progress: Progress) -> None:
        """Take Gauss-Newton steps in all phases at once, until they have become short in each."""
        levels = [phase.level for phase in self.phases]
        rigidities = parallel_map(lambda phase: phase.rigidity_term(resolution.is_final), self.phases)
        weights = np.linalg.inv(self.modes) @ np.array([phase.active for phase in self.phases])

        def movement(change: np.ndarray) -> float:
            return max(map(levels[0].movement, self.modes @ change))

        term = JointTerm(self.modes, list(zip(levels, rigidities)))
        search = GaussNewton([term], weights, ITERATIONS, self._prior_precision(), MOMENTUM)
        learns = self.phases[0].learns_amplitudes and not resolution.is_first
        converge(search, resolution.max_steps, movement, self._update_amplitudes if learns else None, progress)
        weights = search.coefficients
        if resolution.is_final:
            exact = [CallableTerm(level.observe_exactly) for level in levels]
            term = JointTerm(self.modes, list(zip(exact, rigidities)))
            weights = GaussNewton([term], weights, ITERATIONS, self._prior_precision()).run(SETTLING_STEPS)
        for phase, coefficients in zip(self.phases, self.modes @ weights):
            phase.active = coefficients

    def _prior_precision(self) -> np.ndarray:
        columns = self.phases[0].level.terms.columns
        return np.array([amplitudes.precision[columns] for amplitudes in self.amplitudes])

    def _update_amplitudes(self, search: GaussNewton) -> None:
        ((joint,),) = search.observations
        assert isinstance(joint, JointObservations)
        columns = self.phases[0].level.terms.columns
        padded = np.zeros((3, len(self.amplitudes), len(columns)), np.float32)
        padded[..., columns] = search.coefficients, *joint.of_patches().information_and_diagonal()
        parallel_map(lambda mode: self.amplitudes[mode].update(*padded[:, mode]), range(len(self.amplitudes)))
        search.prior_precision = self._prior_precision()
