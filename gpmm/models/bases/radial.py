"""Gaussians centred on scattered points. On a lattice each is a product over the axes, so no table is needed."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpmm.geometry.grid import Grid
from gpmm.geometry.sampling import reach
from gpmm.kernels.base import FiniteKernel
from gpmm.kernels.node import node
from gpmm.kernels.stationary import Gaussian
from gpmm.models.bases.base import BasisOperator, Places
from gpmm.models.bases.features import FeatureBasis, FeatureOperator
from gpmm.models.bases.interpolation import InterpolatedOperator, coarser
from gpmm.parallel import chunks

_ROWS = 12
"""Of the lattice, in one matrix product. It leaves out the Gaussians that do not reach them."""


@node
class Bumps(FiniteKernel):
    """The functions `gaussian(x, centre)`."""

    gaussian: Gaussian
    centres: np.ndarray

    @property
    def scale(self) -> float:
        return self.gaussian.scale

    def features(self, points: np.ndarray) -> np.ndarray:
        return self.gaussian.between(points[:, None], self.centres[None])


@dataclass(frozen=True, eq=False)
class BumpBasis(FeatureBasis):
    kernel: Bumps

    def at(self, places: Places, dtype: DTypeLike = np.float64, approximate: bool = False) -> BasisOperator:
        square = isinstance(places, Grid) and np.allclose(
            places.direction.T @ places.direction, np.eye(places.dimension), atol=1e-6
        )
        coarse = coarser(places, dtype, self.scale)
        operator = (_OnLattice if square else FeatureOperator)(
            self, places if coarse is None else coarse, np.dtype(dtype)
        )
        return operator if coarse is None else InterpolatedOperator(operator, coarse, places)


class _OnLattice(FeatureOperator):
    def __init__(self, basis: BumpBasis, grid: Any, dtype: np.dtype) -> None:
        super().__init__(basis, grid, dtype)
        gaussian, index = basis.kernel.gaussian, grid.to_index(basis.kernel.centres)
        self.order = np.argsort(index[:, 0])
        factors = []
        for n, centres, spacing in zip(grid.shape, index[self.order].T, grid.spacing):
            exponent = np.square((np.arange(n) - centres[:, None]) * (spacing / gaussian.sigma))
            # What is left out is below the rounding error. Its products would be subnormal, and slow.
            factors.append(np.where(exponent < -np.log(np.finfo(dtype).eps), np.exp(-exponent), 0).astype(dtype))
        first, *others = factors
        first *= gaussian.sd**2
        self.planes = reduce(lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(a), -1), others)
        self.blocks = [(rows, reach(first[:, rows].T)) for rows in chunks(grid.shape[0], _ROWS)]
        self.first = np.ascontiguousarray(first.T)

    def apply(self, coefficients: np.ndarray) -> np.ndarray:
        d = self.dimension
        heights = coefficients.reshape(d, 1, -1)[..., self.order].astype(self.dtype, copy=False)
        field = np.empty((d, len(self.first), self.planes.shape[1]), self.dtype)
        for rows, near in self.blocks:
            lines = (heights[..., near] * self.first[rows, near]).reshape(-1, near.stop - near.start)
            field[:, rows] = (lines @ self.planes[near]).reshape(d, -1, field.shape[2])
        return field.reshape(d, -1)

    def adjoint(self, displacements: np.ndarray) -> np.ndarray:
        d = self.dimension
        field, heights = displacements.reshape(d, len(self.first), -1), np.zeros((d, len(self.order)), self.dtype)
        for rows, near in self.blocks:
            along, lines = self.first[rows, near], field[:, rows].reshape(-1, field.shape[2]) @ self.planes[near].T
            heights[:, self.order[near]] += np.einsum("irp,rp->ip", lines.reshape(d, *along.shape), along)
        return heights.ravel()
