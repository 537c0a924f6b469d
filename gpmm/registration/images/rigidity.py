"""Bones keep their shape: the distance between neighbouring patch centres in bone is observed not to change.

This is a rigidity penalty on distances. Each such pair of centres is a strut.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

import numpy as np

from gpmm.mapping.matrices import lengths
from gpmm.models.posterior.solver import Linearised
from gpmm.registration.images.level import Level

STRAIN_SD = 0.01
"""Of a strut that lies wholly in bone."""
YIELD_STRAIN = 0.05
"""Beyond this a strut gives way, under a Cauchy loss. That frees joints, and bone that has really changed."""
BONE_SHARE = (0.05, 0.4)
"""A strut's stiffness rises from none to full between these shares of bone round its ends. A marker has less."""


class RigidityTerm:
    """Struts on a level's lattice, along its axes and face diagonals. Lengths do not notice a bone's rotation."""

    def __init__(self, level: Level, bone_share: np.ndarray) -> None:
        """`bone_share` has one value for each patch centre."""
        self.level, grid = level, level.centres
        d, numbers = grid.dimension, np.arange(grid.count).reshape(grid.shape)
        self.stiffness = np.interp(bone_share, BONE_SHARE, (0, 1)).astype(np.float32)
        offsets = [step for step in product((-1, 0, 1), repeat=d) if step > (0,) * d and np.abs(step).sum() <= 2]
        ends, edges = [], []
        for offset in offsets:
            starts = numbers[*(slice(max(-k, 0), n - max(k, 0)) for k, n in zip(offset, grid.shape))].ravel()
            stops = numbers[*(slice(max(k, 0), n - max(-k, 0)) for k, n in zip(offset, grid.shape))].ravel()
            in_bone = self.stiffness[starts] * self.stiffness[stops] > 0.02
            ends.append([starts[in_bone], stops[in_bone]])
            edges.append(np.outer(grid.steps @ offset, np.ones(in_bone.sum())))
        self.starts, self.stops = np.hstack(ends)
        self.strut_count = len(self.starts)
        self.edges = np.hstack(edges).astype(np.float32)
        self.rest_lengths = lengths(self.edges)
        self.precision = self.stiffness[self.starts] * self.stiffness[self.stops] / STRAIN_SD**2
        self.linear = np.asarray(level.model.pose, np.float32)[:d, :d]
        self.hessian_diagonal = self._hessian_diagonal()

    def observe(self, coefficients: np.ndarray) -> list[Linearised]:
        """The strain is `|m| / rest length - 1` for the moved strut `m`, and changes with it along `m / |m|`."""
        moved = self.linear @ (self.edges + self.differences(self.level.displacement(coefficients)))
        length = np.maximum(lengths(moved), 1e-6)
        strain = length / self.rest_lengths - 1
        weight = np.sqrt(self.precision / (1 + (strain / YIELD_STRAIN) ** 2))
        return [_Strains(self, self.linear.T @ moved * (weight / length / self.rest_lengths), -weight * strain)]

    def misfits(self, coefficients: np.ndarray) -> np.ndarray:
        """`1 - agreement` of each patch in bone; NaN where the other scan has no data."""
        self.level.observe_exactly(coefficients)
        matches = self.level.matches(slice(1))
        misfits = np.where(matches.valid_fraction > 0.5, np.maximum(1 - matches.agreement, 0), np.nan)
        return misfits[self.stiffness[matches.places] > 0.5]

    def differences(self, field: np.ndarray) -> np.ndarray:
        """Of a field (d, n) between the two ends of each strut."""
        return field.take(self.stops, axis=1) - field.take(self.starts, axis=1)

    def adjoint(self, along_struts: np.ndarray) -> np.ndarray:
        """The adjoint of taking the `differences` of the basis, for vectors (d, struts)."""
        field = np.zeros((len(self.edges), self.level.centres.count), np.float32)
        for component, along_axis in zip(field, along_struts):
            np.add.at(component, self.stops, along_axis)
            np.subtract.at(component, self.starts, along_axis)
        return self.level.operator.adjoint(field)

    def _hessian_diagonal(self) -> np.ndarray:
        """An estimate: as if each strut held its ends in place, but less for a wide term, which hardly strains it."""
        grid, terms, d = self.level.centres, self.level.terms.basis.terms, len(self.edges)
        per_strut = self.precision / self.rest_lengths**2 / d
        per_centre = sum(np.bincount(ends, per_strut, grid.count) for ends in (self.starts, self.stops))
        strained = [min(0.35 * (grid.spacing.mean() / term.scale) ** 2, 1) for term in terms]
        diagonal = self.level.operator.hessian_diagonal(np.multiply.outer(np.eye(d), per_centre).astype(np.float32))
        return diagonal * np.repeat(strained, [term.rank for term in terms]).astype(np.float32)


@dataclass(frozen=True, eq=False)
class _Strains(Linearised):
    """Each strut asks for `slopes . (its change) = residual`, with sd 1."""

    term: RigidityTerm
    slopes: np.ndarray
    residuals: np.ndarray

    def information_and_diagonal(self) -> tuple[np.ndarray, np.ndarray]:
        return self.term.adjoint(self.slopes * self.residuals), self.term.hessian_diagonal

    def hessian_product(self, change: np.ndarray) -> np.ndarray:
        stretches = self.term.differences(self.term.level.operator.apply(change.astype(np.float32, copy=False)))
        return self.term.adjoint(self.slopes * np.einsum("ik,ik->k", self.slopes, stretches))
