"""Radial basis functions: the columns `k(x, centre)` of a kernel, on a lattice without a table of them all."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import product

import numpy as np
from numpy.typing import DTypeLike

from gpmm.geometry.grid import Grid
from gpmm.geometry.sampling import reach
from gpmm.kernels import Gaussian, Kernel, Wendland
from gpmm.kernels.finite import FiniteKernel
from gpmm.kernels.node import node
from gpmm.models.bases.base import BasisOperator, Places
from gpmm.models.bases.features import FeatureBasis, FeatureOperator
from gpmm.models.bases.interpolation import DENSITY, InterpolatedOperator, coarser_lattice
from gpmm.models.bases.separable import row_products
from gpmm.parallel import chunks, parallel_map

_PLANES = 12
"""The planes of a lattice in one matrix product, which leaves out the Gaussians that do not reach them."""
_TILE = 400
"""About this many points of a lattice share one list of the centres that reach them."""
_MAX_KEPT_BYTES = 200_000_000
"""Larger tables are computed again, piece by piece, each time that they are used."""


@node
class KernelColumns(FiniteKernel):
    """The functions `kernel(x, centre)`. A matrix-valued kernel has the feature `i * m + j` for axis i at centre j."""

    kernel: Kernel
    centres: np.ndarray

    @property
    def scale(self) -> float:
        return self.kernel.scale

    @property
    def scalar(self) -> bool:
        return self.kernel.scalar

    def feature_count(self, dimension: int) -> int:
        return len(self.centres) if self.scalar else self.centres.size

    def features(self, points: np.ndarray) -> np.ndarray:
        if self.scalar:
            return self.kernel.between(points[:, None], self.centres[None])
        return self.kernel.matrix(points, self.centres).reshape(*points.T.shape, -1)


@dataclass(frozen=True, eq=False)
class RadialBasis(FeatureBasis):
    """The columns of a scalar kernel. Its operators give one field for each of any number of coefficient rows."""

    kernel: KernelColumns
    density: float | None = None
    """If given, a lattice with more samples than this for each unit of scale is interpolated from a coarser."""

    def at(self, places: Places, dtype: DTypeLike = np.float64, approximate: bool = False) -> BasisOperator:
        if not isinstance(places, Grid):
            return FeatureOperator(self, places, dtype)
        density = DENSITY if approximate else self.density
        coarse = None if density is None else coarser_lattice(places, self.scale, density)
        if coarse is not None:
            return InterpolatedOperator(self.at(coarse, dtype), coarse, places)
        radial = self.kernel.kernel
        is_rectangular = np.allclose(places.direction.T @ places.direction, np.eye(places.dimension), atol=1e-6)
        if isinstance(radial, Gaussian) and is_rectangular:
            return _GaussianOperator(self, radial, places, dtype)
        return _TiledOperator(self, places, dtype)


@dataclass(frozen=True, eq=False, kw_only=True)
class LocalisedBasis(FeatureBasis):
    """The columns of `F(x) F(y)' s(x, y)`, for examples F and a scalar kernel s.

    With vectors `w[j]` at the centres `c[j]`, the field is the examples with weights that vary in space::

        u(x) = sum over m of F[m](x) * (sum over j of s(x, c[j]) * F[m](c[j]) . w[j])

    So a lattice needs the examples and one radial expansion for each, in place of all d x d blocks of the kernel.
    """

    kernel: KernelColumns
    examples: FeatureBasis
    radial: RadialBasis

    @classmethod
    def of(cls, examples: FiniteKernel, scalar: Kernel, centres: np.ndarray, domain: Grid) -> LocalisedBasis:
        """From the two factors of the kernel."""
        radial = RadialBasis(KernelColumns(scalar, centres), domain)
        columns = KernelColumns(examples * scalar, centres)
        return cls(kernel=columns, domain=domain, examples=FeatureBasis(examples, domain), radial=radial)

    @cached_property
    def examples_at_centres(self) -> np.ndarray:
        """The examples as (examples, d, centres)."""
        return np.ascontiguousarray(self.examples.kernel.features(self.kernel.centres).transpose(2, 0, 1))

    def at(self, places: Places, dtype: DTypeLike = np.float64, approximate: bool = False) -> BasisOperator:
        if not isinstance(places, Grid):
            return FeatureOperator(self, places, dtype)
        return _LocalisedOperator(self, places, dtype, approximate)


class _GaussianOperator(FeatureOperator):
    """On a rectangular lattice, each Gaussian is its values along the first axis times its values in a plane."""

    def __init__(self, basis: RadialBasis, gaussian: Gaussian, grid: Grid, dtype: DTypeLike) -> None:
        super().__init__(basis, grid, dtype)
        index = grid.to_index(basis.kernel.centres)
        self.order = np.argsort(index[:, 0])
        # What is left out is below the rounding error. Its products would be subnormal, and slow.
        max_exponent = -np.log(np.finfo(self.dtype.name).eps)
        factors = []
        for count, centres, spacing in zip(grid.shape, index[self.order].T, grid.spacing):
            exponent = np.square((np.arange(count) - centres[:, None]) * (spacing / gaussian.sigma))
            factors.append(np.where(exponent < max_exponent, np.exp(-exponent), 0).astype(dtype))
        factors[0] *= gaussian.sd**2
        self.along_first = np.ascontiguousarray(factors[0].T)
        self.in_plane = reduce(row_products, factors[1:])
        self.blocks = [(planes, reach(self.along_first[planes])) for planes in chunks(grid.shape[0], _PLANES)]

    def apply(self, coefficients: np.ndarray) -> np.ndarray:
        heights = coefficients.reshape(-1, 1, self.basis.count)[..., self.order].astype(self.dtype, copy=False)
        fields = np.empty((len(heights), len(self.along_first), self.in_plane.shape[1]), self.dtype)
        for planes, near in self.blocks:
            plane_heights = (heights[..., near] * self.along_first[planes, near]).reshape(-1, near.stop - near.start)
            fields[:, planes] = (plane_heights @ self.in_plane[near]).reshape(len(fields), -1, fields.shape[2])
        return fields.reshape(len(fields), -1)

    def adjoint(self, displacements: np.ndarray) -> np.ndarray:
        fields = displacements.reshape(len(displacements), len(self.along_first), -1)
        heights = np.zeros((len(fields), self.basis.count), self.dtype)
        for planes, near in self.blocks:
            along = self.along_first[planes, near]
            plane_sums = fields[:, planes].reshape(-1, fields.shape[2]) @ self.in_plane[near].T
            heights[:, self.order[near]] += np.einsum("irp,rp->ip", plane_sums.reshape(-1, *along.shape), along)
        return heights.ravel()


class _TiledOperator(FeatureOperator):
    """A lattice in small tiles, each with the values of only those functions that reach it."""

    basis: RadialBasis

    def __init__(self, basis: RadialBasis, grid: Grid, dtype: DTypeLike) -> None:
        super().__init__(basis, grid, dtype)
        self.grid = grid
        self.radial, self.centres = basis.kernel.kernel, basis.kernel.centres
        self.radius = self.radial.radius if isinstance(self.radial, Wendland) else np.inf
        side = round(_TILE ** (1 / grid.dimension))
        self.boxes = list(product(*(chunks(count, side) for count in grid.shape)))
        self.points = grid.points().reshape(*grid.shape, -1)
        share_reached = min((2 * self.radius) ** grid.dimension / np.prod(basis.domain.extent + 1e-9), 1)
        self.keeps_tiles = share_reached * grid.count * basis.count * self.dtype.itemsize <= _MAX_KEPT_BYTES
        self.tiles: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def apply(self, coefficients: np.ndarray) -> np.ndarray:
        heights = coefficients.reshape(-1, self.basis.count).astype(self.dtype, copy=False)
        fields = np.empty((len(heights), *self.grid.shape), self.dtype)

        def fill(number: int) -> None:
            near, values = self._tile(number)
            tile = fields[:, *self.boxes[number]]
            tile[...] = (heights[:, near] @ values).reshape(tile.shape)

        parallel_map(fill, range(len(self.boxes)))
        return fields.reshape(len(fields), -1)

    def adjoint(self, displacements: np.ndarray) -> np.ndarray:
        fields = displacements.reshape(-1, *self.grid.shape)
        heights = np.zeros((self.basis.count, len(fields)), self.dtype)
        for number, box in enumerate(self.boxes):
            near, values = self._tile(number)
            heights[near] += values @ fields[:, *box].reshape(len(fields), -1).T
        return heights.T.ravel()

    def _tile(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        """The centres that reach a tile, and their functions on it as (centres, points)."""
        if number in self.tiles:
            return self.tiles[number]
        points = self.points[self.boxes[number]].reshape(-1, self.dimension)
        offsets = self.centres - np.clip(self.centres, points.min(0), points.max(0))
        near = np.flatnonzero(np.einsum("pi,pi->p", offsets, offsets) < self.radius**2)
        values = np.empty((len(near), len(points)), self.dtype)
        for rows in chunks(len(near), 128):  # So that the kernel's intermediate arrays stay in the cache.
            values[rows] = self.radial.between(self.centres[near[rows], None], points[None])
        if self.dtype == np.float32:
            values[np.abs(values) < 1e-15] = 0  # Their products would be subnormal, and slow.
        if self.keeps_tiles:
            self.tiles[number] = near, values
        return near, values


class _LocalisedOperator(FeatureOperator):
    """A lattice in slabs, each with the examples on it and an operator for their weights."""

    basis: LocalisedBasis

    def __init__(self, basis: LocalisedBasis, grid: Grid, dtype: DTypeLike, approximate: bool) -> None:
        super().__init__(basis, grid, dtype)
        self.grid, self.approximate = grid, approximate
        self.at_centres = basis.examples_at_centres.astype(dtype)
        self.plane_size = grid.count // grid.shape[0]
        plane_bytes = basis.examples.count * grid.dimension * self.plane_size * self.dtype.itemsize
        self.slabs = chunks(grid.shape[0], _MAX_KEPT_BYTES // 2 // plane_bytes)
        self.keeps_slabs = approximate or len(self.slabs) == 1
        self.kept: dict[int, tuple[np.ndarray, BasisOperator]] = {}

    def apply(self, coefficients: np.ndarray) -> np.ndarray:
        vectors = coefficients.reshape(self.dimension, -1).astype(self.dtype, copy=False)
        heights = np.einsum("mij,ij->mj", self.at_centres, vectors).ravel()
        fields = []
        for planes in self.slabs:
            examples, radial = self._slab(planes)
            fields.append(np.einsum("mip,mp->ip", examples, radial.apply(heights)))
        return np.concatenate(fields, axis=1)

    def adjoint(self, displacements: np.ndarray) -> np.ndarray:
        heights = np.zeros((len(self.at_centres), self.basis.radial.count), self.dtype)
        for planes in self.slabs:
            examples, radial = self._slab(planes)
            in_slab = displacements[:, planes.start * self.plane_size : planes.stop * self.plane_size]
            heights += radial.adjoint(np.einsum("mip,ip->mp", examples, in_slab)).reshape(heights.shape)
        return np.einsum("mij,mj->ij", self.at_centres, heights).ravel()

    def _slab(self, planes: slice) -> tuple[np.ndarray, BasisOperator]:
        """The examples on some planes as (examples, d, points), and the radial functions there."""
        if planes.start in self.kept:
            return self.kept[planes.start]
        slab = self.grid.crop(planes)
        examples = FeatureOperator(self.basis.examples, slab, self.dtype).table.reshape(-1, self.dimension, slab.count)
        radial = self.basis.radial.at(slab, self.dtype, self.approximate)
        if self.keeps_slabs:
            self.kept[planes.start] = examples, radial
        return examples, radial
