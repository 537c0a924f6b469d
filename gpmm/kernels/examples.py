"""The mean and covariance of example deformations (the thesis's equations 3.6 and 3.7, and section 7.2)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import field, replace
from functools import cached_property
from itertools import pairwise, product
from typing import Any

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.sampling import along_axes, linear_weights, reach
from gpmm.kernels.base import FiniteKernel, Kernel, Places, Sum, as_points
from gpmm.kernels.node import node
from gpmm.kernels.stationary import Matern, Wendland, squared_distances
from gpmm.parallel import chunks, parallel_map, single_threaded_blas
from gpmm.transforms.spline import Spline


@node
class SampleCovariance(FiniteKernel):
    """Examples (count, n, d) at n places. Between a grid's points they are linear, and beyond it they hold.

    From scattered places they extend into space through the scalar kernel `extension`, by default a Matern.
    """

    places: Any
    displacements: np.ndarray
    extension: Kernel | None = None
    centres: int = field(default=400, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        if isinstance(self.places, Grid):
            shape = (self.places.count, self.places.dimension)
        else:
            shape = self._freeze("places").shape
            usable = len(shape) == 2 and shape[1] in (2, 3) and shape[0] > 1 and np.ptp(self.places, axis=0).any()
            self._require(usable, "places must be a grid, or at least two different points (n, d)")
            self._set("extension", self.extension or Matern(np.ptp(self.places, axis=0).max()))
            self._require(isinstance(self.extension, Kernel) and self.extension.scalar, "extension must be scalar")
        self._require(isinstance(self.centres, int) and 1 < self.centres <= 10_000, "centres must be from 2 to 10,000")
        single = getattr(self.displacements, "dtype", None) == np.float32
        examples = self._freeze("displacements", None, np.float32 if single else np.float64)
        self._require(examples.shape[1:] == shape, f"each example must be {shape}, not {examples.shape[1:]}")
        self._require(len(examples) > 1, "it takes at least two examples")

    @classmethod
    def of_fields(cls, fields: Sequence[sitk.Image]) -> SampleCovariance:
        """From displacement fields on one grid: vector images with LPS components."""
        if len(fields) < 2:
            raise InputError("A sample covariance takes at least two examples.")
        grid = Grid.of(fields[0])
        for number, image in enumerate(fields, 1):
            if image.GetNumberOfComponentsPerPixel() != grid.dimension or not Grid.of(image).matches(grid):
                raise InputError(f"Example {number} is not a displacement field on the grid of the first. Resample it.")
        return cls(grid, np.stack([sitk.GetArrayViewFromImage(field).reshape(grid.count, -1) for field in fields]))

    @classmethod
    def of_meshes(cls, reference: Any, meshes: Sequence[Any], extension: Kernel | None = None) -> SampleCovariance:
        """From surfaces or points in correspondence with the reference. They are taken in the pose that they have."""
        points, *examples = (np.asarray(getattr(mesh, "points", mesh), float) for mesh in (reference, *meshes))
        for number, example in enumerate(examples, 1):
            if example.shape != points.shape:
                raise InputError(
                    f"Example {number} has {len(example):,} vertices and the reference {len(points):,}. "
                    "Bring it into correspondence first."
                )
        return cls(points, np.reshape(examples, (-1, *points.shape)) - points, extension)

    def localised(self, radius: float) -> Kernel:
        """The same mean and variances, with no correlation between points more than `radius` apart."""
        return self * Wendland(radius)

    def localised_by_level(self, sigmas: Sequence[float], reach: float = 4.0) -> Kernel:
        """Independent bands of detail, cut by Gaussian smoothing with each sigma.

        The coarsest band stays global. What is finer than a sigma is correlated within `reach` times that sigma.
        """
        sigmas = sorted(sigmas, reverse=True)
        self._require(sigmas and sigmas[-1] > 0 and len(set(sigmas)) == len(sigmas), "give different positive sigmas")
        smooth = [*map(self._smoothed, sigmas), self.displacements]
        bands = [
            replace(self, displacements=finer - coarser)
            .localised(reach * sigma)
            .named(f"examples below {sigma:.3g} mm")
            for sigma, (coarser, finer) in zip(sigmas, pairwise(smooth))
        ]
        return Sum((replace(self, displacements=smooth[0]).named(f"examples above {sigmas[0]:.3g} mm"), *bands))

    @property
    def dimension(self) -> int:
        return self.displacements.shape[2]

    @property
    def scalar(self) -> bool:
        return False

    @property
    def label(self) -> str:
        return "examples"

    @cached_property
    def scale(self) -> float:
        if not isinstance(self.places, Grid):
            return min(self._extension.scale, self._centres[1])
        # The ratio of slope to curvature is 0.4 sigma in a Gaussian kernel's fields.
        fields, scale = self.displacements[:8].reshape(-1, *self.places.shape, self.dimension), np.inf
        for axis, spacing in enumerate(self.places.spacing, 1):
            slopes = np.diff(fields, axis=axis)
            if curvature := np.linalg.norm(np.diff(slopes, axis=axis)):
                scale = min(scale, spacing * max(float(np.linalg.norm(slopes) / curvature), 1))
        return scale

    def features(self, points: np.ndarray) -> np.ndarray:
        return self._read(points, slice(1, None))

    def mean(self, places: Places) -> np.ndarray:
        if isinstance(places, Grid) and (field := self._on(places, slice(1))) is not None:
            return field.T.astype(float)
        points = as_points(places)
        pieces = chunks(len(points), 2048) or [slice(0)]
        return np.concatenate([self._read(points[own], slice(1))[..., 0].T for own in pieces])

    def feature_count(self, dimension: int) -> int:
        return len(self._fields) - 1

    def field_on(self, grid: Grid, coefficients: np.ndarray | None = None) -> np.ndarray | None:
        return self._on(grid, slice(1, None), coefficients)

    def _on(self, grid: Grid, wanted: slice, coefficients: np.ndarray | None = None) -> np.ndarray | None:
        if not isinstance(self.places, Grid):
            return self._extended_on(grid, wanted, coefficients)
        if (axes := grid.axes_in(self.places)) is None:
            return None
        fields = self._fields[wanted]
        if coefficients is not None:
            fields = np.tensordot(coefficients.astype(fields.dtype), fields, 1)
        matrices = [linear_weights(x, n) for x, n in zip(axes, self.places.shape)]
        box = [reach(matrix) for matrix in matrices]
        reached = fields.reshape(-1, *self.places.shape)[:, *box]
        return along_axes(reached, [matrix[:, own] for matrix, own in zip(matrices, box)]).reshape(-1, grid.count)

    @cached_property
    def _fields(self) -> np.ndarray:
        """(1 + count, d, n): the mean, then the centred examples over the root of count - 1."""
        mean = self.displacements.mean(0, keepdims=True)
        centred = (self.displacements - mean) / (len(self.displacements) - 1) ** 0.5
        return np.ascontiguousarray(np.concatenate([mean, centred]).swapaxes(1, 2))

    @cached_property
    def _table(self) -> np.ndarray:
        """The same as (d, n, 1 + count), for reading scattered places."""
        return np.ascontiguousarray(self._fields.transpose(1, 2, 0))

    def _read(self, points: np.ndarray, wanted: slice) -> np.ndarray:
        table = self._table[..., wanted]
        if isinstance(self.places, Grid):
            last = np.array(self.places.shape) - 1
            index = np.clip(self.places.to_index(points), 0, last)
            below, total = np.floor(index).astype(np.intp), np.zeros((self.dimension, len(points), table.shape[2]))
            for corner in product((0, 1), repeat=self.dimension):
                rows = np.ravel_multi_index((below + corner).T, self.places.shape, "clip")
                total += (1 - np.abs(index - below - corner)).prod(1)[:, None] * table[:, rows]
            return total
        tree = self._tree
        distances, rows = tree.query(points, distance_upper_bound=1e-11 * np.ptp([tree.mins, tree.maxes], axis=0).max())
        if np.isfinite(distances).all():
            return table[:, rows]
        _, weights, rest = self._extended
        return self._smooth(points, weights[..., wanted]) + self._near(points, rest[..., wanted])

    def _smooth(self, points: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self._extension.between(points[:, None], self._centres[0][None]) @ weights

    def _near(self, points: np.ndarray, rest: np.ndarray) -> np.ndarray:
        """What the smooth extension misses at the vertices is added near them, by Shepard's weights."""
        radius, total = self._extended[0], np.zeros((self.dimension, len(points), rest.shape[2]))
        distances, rows = self._tree.query(points, 8, distance_upper_bound=radius)
        near = np.flatnonzero(np.isfinite(distances[:, 0]))
        pulls = np.maximum(radius / np.maximum(distances[near], 1e-9 * radius) - 1, 0) ** 2
        pulls /= pulls.sum(1, keepdims=True) + 0.1
        total[:, near] = np.einsum("pj,ipjk->ipk", pulls, rest[:, rows[near] % len(self.places)])
        return total

    def _extended_on(self, grid: Grid, wanted: slice, coefficients: np.ndarray | None) -> np.ndarray | None:
        """On a fine lattice, the smooth part is interpolated from a much coarser one."""
        spacing = min(self._extension.scale / 2, self._centres[1])
        coarse = Grid.around(grid.corners(), spacing, grid.direction).pad(2)
        if 2 * coarse.count > grid.count:
            return None
        weights, rest = (own[..., wanted] for own in self._extended[1:])
        if coefficients is not None:
            weights, rest = weights @ coefficients[:, None], rest @ coefficients[:, None]

        def fields(read: Any, table: np.ndarray, lattice: Grid) -> np.ndarray:
            points = lattice.points()
            parts = parallel_map(lambda own: read(points[own], table).transpose(2, 0, 1), chunks(len(points), 1024))
            return np.concatenate(parts, axis=2).reshape(-1, *lattice.shape)

        smooth = Spline.through(fields(self._smooth, weights, coarse), coarse).on(grid)
        return (smooth + fields(self._near, rest, grid)).reshape(-1, grid.count)

    @property
    def _extension(self) -> Kernel:
        assert self.extension is not None
        return self.extension

    @cached_property
    def _centres(self) -> tuple[np.ndarray, float]:
        """Vertices that are each furthest from the earlier ones, and how far apart the last of them are."""
        rows, gaps, gap = [0], np.full(len(self.places), np.inf), np.inf
        axis = np.ptp(self.places, axis=0).argmax()
        order = self.places[:, axis].argsort()
        ordered, along = self.places[order], self.places[order, axis]
        while len(rows) < self.centres:
            # The newest centre can be the nearest one only within `gap` of it.
            slab = slice(*along.searchsorted(self.places[rows[-1], axis] + 1.001 * np.array([-gap, gap])))
            own = order[slab]
            gaps[own] = np.minimum(gaps[own], squared_distances(ordered[slab], self.places[rows[-1], None]))
            if not gaps.any():
                break
            rows.append(int(gaps.argmax()))
            gap = float(np.sqrt(gaps[rows[-1]]))
        return self.places[rows], gap

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(self.places)

    @cached_property
    @single_threaded_blas()
    def _extended(self) -> tuple[float, np.ndarray, np.ndarray]:
        """The reach of each vertex, the centres' weights, and what those leave at the vertices."""
        tree, centres = self._tree, self._centres[0]
        radius = max(3 * float(np.median(tree.query(self.places, 2)[0][:, 1])), self._centres[1] / 2)
        pieces = chunks(len(self.places), 2048)

        def values(own: slice) -> np.ndarray:
            return self._extension.between(self.places[own, None], centres[None])

        # Regression with 1% of noise, since exact interpolation overshoots away from the surface.
        prior = self._extension.between(centres[:, None], centres[None])
        normal = 1e-4 * prior.diagonal().mean() * len(self.places) / len(centres) * prior
        targets = np.zeros((self.dimension, len(centres), self._table.shape[2]))
        for own in pieces:
            normal += (part := values(own)).T @ part
            targets += part.T @ self._table[:, own]
        weights = np.linalg.solve(normal + 1e-14 * np.trace(normal) * np.eye(len(normal)), targets)
        rest = np.concatenate(parallel_map(lambda own: self._table[:, own] - values(own) @ weights, pieces), axis=1)
        return radius, weights, rest

    def _smoothed(self, sigma: float) -> np.ndarray:
        def averages(x: np.ndarray, y: np.ndarray) -> np.ndarray:
            weights = np.exp(-np.minimum(squared_distances(x[:, None], y[None]) / sigma**2, 80))
            return weights / weights.sum(1, keepdims=True)

        if not isinstance(self.places, Grid):
            columns = self.displacements.swapaxes(0, 1).reshape(len(self.places), -1)
            rows = [averages(self.places[own], self.places) @ columns for own in chunks(len(self.places), 256)]
            return np.vstack(rows).reshape(len(self.places), -1, self.dimension).swapaxes(0, 1)
        axes = [spacing * np.arange(n)[:, None] for n, spacing in zip(self.places.shape, self.places.spacing)]
        fields = self.displacements.swapaxes(1, 2).reshape(-1, self.dimension, *self.places.shape)
        smooth = along_axes(fields, [averages(x, x).astype(fields.dtype) for x in axes])
        return smooth.reshape(len(fields), self.dimension, -1).swapaxes(1, 2)


def mesh_vertices(kernel: Kernel) -> np.ndarray | None:
    """Those of the mesh, if the kernel is a mesh's examples."""
    return kernel.places if isinstance(kernel, SampleCovariance) and not isinstance(kernel.places, Grid) else None
