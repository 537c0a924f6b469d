"""Bones keep their shape: the distance between neighbouring patch centres in bone is observed not to change."""

from __future__ import annotations

from itertools import product

import numpy as np

from gpmm.registration.images.level import Level
from gpmm.transforms.matrices import lengths

STRAIN_SD = 0.01
"""Of a strut that lies wholly in bone."""
YIELD_STRAIN = 0.05
"""Beyond this a strut gives way, under a Cauchy loss. That frees joints, and bone that has really changed."""
BONE_SHARE = (0.05, 0.4)
"""A strut's stiffness rises from none to full between these shares of bone round its ends. A marker has less."""


class Struts:
    """A truss on a level's lattice, along its axes and face diagonals. Lengths do not notice a bone's rotation."""

    def __init__(self, level: Level, bone_share: np.ndarray) -> None:
        """`bone_share` has one value for each patch centre."""
        self.level, grid = level, level.centres
        d, numbers = grid.dimension, np.arange(grid.count).reshape(grid.shape)
        stiffness = np.interp(bone_share, BONE_SHARE, (0, 1)).astype(np.float32)
        self.stiffness = stiffness
        offsets = [step for step in product((-1, 0, 1), repeat=d) if step > (0,) * d and np.abs(step).sum() <= 2]
        ends, edges = [], []
        for offset in offsets:
            starts = numbers[*(slice(max(-k, 0), n - max(k, 0)) for k, n in zip(offset, grid.shape))].ravel()
            stops = numbers[*(slice(max(k, 0), n - max(-k, 0)) for k, n in zip(offset, grid.shape))].ravel()
            in_bone = stiffness[starts] * stiffness[stops] > 0.02
            ends.append([starts[in_bone], stops[in_bone]])
            edges.append(np.outer(grid.steps @ offset, np.ones(in_bone.sum())))
        (self.starts, self.stops), self.edges = np.hstack(ends), np.hstack(edges).astype(np.float32)
        self.rest = lengths(self.edges)
        self.precision = stiffness[self.starts] * stiffness[self.stops] / STRAIN_SD**2
        self.linear = np.asarray(level.model.pose, np.float32)[:d, :d]
        self.hessian_diagonal = self._hessian_diagonal()

    def __len__(self) -> int:
        return len(self.rest)

    def observe(self, coefficients: np.ndarray) -> Struts:
        """Linearise each strut's strain at these coefficients."""
        moved = self.linear @ (self.edges + self._differences(self.level.displacement(coefficients)))
        length = np.maximum(lengths(moved), 1e-6)
        strain = length / self.rest - 1
        weight = np.sqrt(self.precision / (1 + (strain / YIELD_STRAIN) ** 2))
        self.slopes, self.wanted = self.linear.T @ moved * (weight / length / self.rest), -weight * strain
        return self

    def misfits(self, coefficients: np.ndarray) -> np.ndarray:
        """`1 - agreement` of each patch in bone; NaN where the other scan has no data."""
        self.level.observe(coefficients, exact=True)
        seen = self.level.comparison(slice(1))
        misfits = np.where(seen.known > 0.5, np.maximum(1 - seen.agreement, 0), np.nan)
        return misfits[self.stiffness[seen.places] > 0.5]

    def linearised(self) -> tuple[np.ndarray, np.ndarray]:
        return self._adjoint(self.wanted), self.hessian_diagonal

    def hessian_product(self, direction: np.ndarray) -> np.ndarray:
        stretches = self._differences(self.level.operator.apply(direction))
        return self._adjoint(np.einsum("ik,ik->k", self.slopes, stretches))

    def _differences(self, field: np.ndarray) -> np.ndarray:
        return field.take(self.stops, axis=1) - field.take(self.starts, axis=1)

    def _adjoint(self, tensions: np.ndarray) -> np.ndarray:
        forces = np.zeros((len(self.edges), self.level.centres.count), np.float32)
        for total, along_axis in zip(forces, self.slopes * tensions):
            np.add.at(total, self.stops, along_axis)
            np.subtract.at(total, self.starts, along_axis)
        return self.level.operator.adjoint(forces)

    def _hessian_diagonal(self) -> np.ndarray:
        """An estimate: as if each strut held its ends in place, but less for a wide term, which hardly strains it."""
        grid, terms, d = self.level.centres, self.level.basis.terms, len(self.edges)
        per_strut = self.precision / self.rest**2 / d
        held = sum(np.bincount(ends, per_strut, grid.count) for ends in (self.starts, self.stops))
        strained = [min(0.35 * (grid.spacing.mean() / term.scale) ** 2, 1) for term in terms]
        diagonal = self.level.operator.hessian_diagonal(np.multiply.outer(np.eye(d), held).astype(np.float32))
        return diagonal * np.repeat(strained, [term.rank for term in terms]).astype(np.float32)
