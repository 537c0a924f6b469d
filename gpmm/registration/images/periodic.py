"""The fit of all phases of a cycle to one of them, under a kernel that is periodic in time.

The displacement is `u(x, t) = B(x) a(t)`. `B` is the basis of the spatial prior, and each coefficient is a periodic
Gaussian process that is 0 at the reference phase. The unknowns are the weights of that process's modes.
"""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from numpy.typing import ArrayLike

from gpmm.models.posterior.solver import Linearised, Observations, posterior_step
from gpmm.parallel import parallel_map
from gpmm.progress import Progress, part
from gpmm.registration.amplitudes import Amplitudes
from gpmm.registration.images.direction import CONVERGED, FIRST_UPDATE, ITERATIONS, MOMENTUM, Direction
from gpmm.registration.images.fitting import REST_ACROSS, Schedule
from gpmm.registration.images.level import Level
from gpmm.registration.images.patches import Target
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
class JointObservations:
    """What the phases say, as one data term in the weights (modes, rank)."""

    modes: np.ndarray
    phases: Sequence[Sequence[Linearised]]

    def linearised(self) -> tuple[np.ndarray, np.ndarray]:
        sums = parallel_map(lambda terms: np.sum([term.linearised() for term in terms], 0), self.phases)
        pulls, diagonals = np.swapaxes(sums, 0, 1)
        return self.modes.T @ pulls, self.modes.T**2 @ diagonals

    def hessian_product(self, direction: np.ndarray) -> np.ndarray:
        changes = self.modes @ direction

        def force(phase: int) -> np.ndarray:
            return reduce(np.add, [term.hessian_product(changes[phase]) for term in self.phases[phase]])

        return self.modes.T @ np.array(parallel_map(force, range(len(changes))))


class PeriodicFit:
    """A fit under way. Its directions lead from one reference to each other phase, and share one basis and one box."""

    def __init__(self, directions: Sequence[Direction], cycle: Cycle) -> None:
        self.directions, self.modes = directions, cycle.modes
        self.amplitudes = [Amplitudes(direction.model.basis) for direction in directions]
        """One for each mode, so the images decide how smooth in time each scale and place is."""

    def run(self, schedule: Schedule, size: float, progress: Progress) -> np.ndarray:
        """The coefficients (phases, rank). `size` is the scans' `span`."""
        work = np.cumsum([0, *(steps / voxel**2 for voxel, steps in schedule)])
        rest_level = min(sum(size / voxel < REST_ACROSS for voxel, _ in schedule), len(schedule) - 2)
        first = self.directions[0]
        for number, (voxel, steps) in enumerate(schedule):
            final = number == len(schedule) - 1
            levels = self._levels(voxel, final)
            if number and first.level.informative and not levels[0].informative:
                break  # The images hold no finer detail.
            for direction, level, amplitudes in zip(self.directions, levels, self.amplitudes):
                direction.level = level
                direction.amplitudes.start(level.term_numbers)
                amplitudes.start(level.term_numbers)
            stage = part(progress, *work[number : number + 2] / work[-1])
            self._descend(steps, first.learns_amplitudes and number > 0, final, stage)
            if number == rest_level:
                parallel_map(lambda direction: keep_what_rests(direction, None), self.directions)
        return np.array([direction.coefficients for direction in self.directions])

    def _levels(self, voxel: float, final: bool) -> list[Level]:
        """One for each phase, all with the same patches of the reference."""
        if self.directions[0].evidence.multimodal:  # Each phase has a contrast curve of its own.
            return parallel_map(lambda direction: direction.prepared(voxel, final), self.directions)
        shared = self.directions[0].prepared(voxel, final)

        def aimed_at(direction: Direction) -> Level:
            level = copy(shared)
            channels = [channel for channel in direction.evidence.channels if voxel >= channel.finest]
            level.model, level.slabs = direction.model, [copy(slab) for slab in shared.slabs]
            level.targets = [Target(channel.moving, direction.pose, level.centres, voxel) for channel in channels]
            return level

        return [shared, *parallel_map(aimed_at, self.directions[1:])]

    def _descend(self, max_steps: int, learns: bool, final: bool, progress: Progress) -> None:
        """Take Gauss-Newton steps in all phases at once, until they have become short in each."""
        directions, active = self.directions, self.directions[0].level.active
        struts = parallel_map(lambda direction: direction._struts(final), directions)
        weights = np.linalg.inv(self.modes) @ np.array([direction.active for direction in directions])

        def step(exact: bool) -> tuple[np.ndarray, list[list[Observations]]]:
            coefficients = self.modes @ weights
            seen = parallel_map(lambda k: directions[k].level.observe(coefficients[k], exact), range(len(directions)))
            terms: list[Sequence[Linearised]] = [
                [*patches, truss.observe(values)] if truss else patches
                for patches, truss, values in zip(seen, struts, coefficients)
            ]
            precision = np.array([amplitudes.precision[active] for amplitudes in self.amplitudes])
            return posterior_step([JointObservations(self.modes, terms)], weights, ITERATIONS, None, precision), seen

        change = np.zeros_like(weights)
        for number in range(1, max_steps + 1):
            progress((number - 1) / max_steps, "Fitting")
            newton, seen = step(exact=False)
            change = newton + MOMENTUM * change
            weights += change
            converged = number >= 2 and max(map(directions[0].level.movement, self.modes @ change)) < CONVERGED
            if learns and (converged or number in (FIRST_UPDATE, max_steps)):
                self._update_amplitudes(weights, seen)
            if converged:
                break
        if final:
            weights += step(exact=True)[0]
        for direction, coefficients in zip(directions, self.modes @ weights):
            direction.active = coefficients

    def _update_amplitudes(self, weights: np.ndarray, seen: Sequence[Sequence[Observations]]) -> None:
        active = self.directions[0].level.active
        padded = np.zeros((3, len(weights), len(active)), np.float32)
        padded[..., active] = weights, *JointObservations(self.modes, seen).linearised()
        parallel_map(lambda mode: self.amplitudes[mode].update(*padded[:, mode]), range(len(weights)))
