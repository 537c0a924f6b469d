"""Features that are costly to evaluate: one table on a coarse lattice serves every resolution of a registration."""

from __future__ import annotations

from dataclasses import dataclass, field
from threading import Lock

import numpy as np
from numpy.typing import DTypeLike

from gpmm.geometry.grid import Grid
from gpmm.geometry.sampling import along_axes, reach
from gpmm.models.bases.base import BasisOperator, Places
from gpmm.models.bases.features import FeatureBasis, FeatureOperator
from gpmm.models.bases.interpolation import DENSITY, InterpolatedOperator, cubic_weights

MOST_NUMBERS = 100_000_000
"""Of a table that is kept."""
_LOCK = Lock()


@dataclass(frozen=True, eq=False)
class TabulatedBasis(FeatureBasis):
    _kept: dict[bytes, FeatureOperator] = field(default_factory=dict, repr=False)

    def at(self, places: Places, dtype: DTypeLike = np.float64, approximate: bool = False) -> BasisOperator:
        if not isinstance(places, Grid) or np.dtype(dtype) != np.float32:
            return super().at(places, dtype)
        box = Grid.around(self.domain.pad(2).corners(), self.domain.spacing.min(), places.direction)
        steps = box.extent / np.maximum(np.ceil(DENSITY * box.extent / self.scale), 6)
        lattice = Grid.around(box.corners(), steps, places.direction)
        numbers = lattice.count * self.count * (1 if self.kernel.scalar else places.dimension)
        if numbers > MOST_NUMBERS or not lattice.contains(places.corners(), margin=0).all():
            return super().at(places, dtype)
        with _LOCK:
            key = (places.direction.round(6) + 0).tobytes()
            table = self._kept.setdefault(key, FeatureOperator(self, lattice, np.dtype(dtype))).table
        table = table.reshape(-1, *lattice.shape)
        weights = [cubic_weights(x, n) for x, n in zip(places.axes_in(lattice) or (), lattice.shape)]
        rows = [reach(np.abs(matrix) > 1e-3) for matrix in weights]
        near = lattice.crop(*rows)
        if places.count < near.count:
            table = along_axes(table, weights)
            return FeatureOperator(self, places, table.dtype, table.reshape(self.count, -1))
        operator = FeatureOperator(self, near, table.dtype, table[:, *rows].reshape(self.count, -1))
        return InterpolatedOperator(operator, near, places)
