"""The mean and covariance of example deformations (the thesis's equations 3.6 and 3.7, and section 7.2)."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import field, replace
from functools import cached_property
from itertools import pairwise, product
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.sampling import along_axes, linear_weights, reach
from gpmm.geometry.surface import Surface
from gpmm.io import ImageLike, SurfaceLike, as_surface
from gpmm.io.transforms.fields import read_field_image
from gpmm.kernels.base import Kernel, Places, Sum, as_points
from gpmm.kernels.finite import FiniteKernel
from gpmm.kernels.node import node
from gpmm.kernels.stationary import Matern, Wendland, squared_distances
from gpmm.mapping.spline import Spline
from gpmm.parallel import chunks, parallel_map, single_threaded_blas

if TYPE_CHECKING:
    from scipy.spatial import KDTree

_MEAN, _MODES = slice(1), slice(1, None)
"""Among a kernel's fields."""


class _Extension(NamedTuple):
    """Fields at a mesh's vertices, continued into space. The last axis of each array counts the fields."""

    radius: float
    """How far from a vertex its residual reaches, in millimetres."""
    weights: np.ndarray
    """(d, centres, fields): of the kernel expansion that is the smooth part."""
    residuals: np.ndarray
    """(d, vertices, fields): what that leaves at the vertices."""


@node
class SampleCovariance(FiniteKernel):
    """The mean and the covariance of example deformations. With n examples, it spans n - 1 modes.

    Parameters
    ----------
    places
        Where the examples are known: a `Grid`, or points (n, d) in LPS millimetres. Between a grid's points the
        examples are linear, and beyond it they hold.
    displacements
        The examples, (count, n, d), in millimetres.
    extension
        The scalar kernel through which examples at points extend into space. By default it is a `Matern` as long as
        the points are wide.
    centres
        How many of the points carry the smooth part of that extension.

    Examples
    --------
    >>> examples = [[[0, 0], [1, 0]], [[0, 0], [5, 0]]]
    >>> kernel = gpmm.kernels.SampleCovariance([[0, 0], [10, 0]], examples)
    >>> kernel.diagonal([[10, 0]])[0]
    array([[8., 0.],
           [0., 0.]])
    """

    places: Places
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
    def of_fields(cls, fields: Sequence[ImageLike]) -> SampleCovariance:
        """The kernel of displacement fields.

        Parameters
        ----------
        fields
            Vector images on one grid, with LPS components in millimetres, or their files.

        Returns
        -------
        SampleCovariance

        Examples
        --------
        >>> shifts = [sitk.TranslationTransform(3, (x, 0, 0)) for x in (1, 5)]
        >>> fields = [gpmm.transforms.displacement_field(shift, "fixed.nrrd") for shift in shifts]
        >>> gpmm.kernels.SampleCovariance.of_fields(fields).mean(np.zeros((1, 3)))
        array([[3., 0., 0.]])
        """
        if len(fields) < 2:
            raise InputError("A sample covariance takes at least two examples.")
        images = [_field_image(field) for field in fields]
        grid = Grid.of(images[0])
        for number, image in enumerate(images, 1):
            if image.GetNumberOfComponentsPerPixel() != grid.dimension or not Grid.of(image).matches(grid):
                raise InputError(f"Example {number} is not a displacement field on the grid of the first. Resample it.")
        return cls(grid, np.stack([sitk.GetArrayViewFromImage(image).reshape(grid.count, -1) for image in images]))

    @classmethod
    def of_meshes(
        cls,
        reference: SurfaceLike | ArrayLike,
        meshes: Sequence[SurfaceLike | ArrayLike],
        extension: Kernel | None = None,
    ) -> SampleCovariance:
        """The kernel of shapes, in the poses that they have. `gpmm.learn` also removes those.

        Parameters
        ----------
        reference
            A surface, its file, or points (n, d) in LPS millimetres.
        meshes
            Surfaces, files or points in correspondence with it.
        extension
            As for the class.

        Returns
        -------
        SampleCovariance

        Examples
        --------
        >>> gpmm.kernels.SampleCovariance.of_meshes("reference.ply", ["reference.ply", "new.ply"]).displacements.shape
        (2, 600, 3)
        """
        points, *examples = map(_vertices_of, (reference, *meshes))
        for number, example in enumerate(examples, 1):
            if example.shape != points.shape:
                raise InputError(
                    f"Example {number} has {len(example):,} vertices and the reference {len(points):,}. "
                    "Bring it into correspondence first."
                )
        return cls(points, np.reshape(examples, (-1, *points.shape)) - points, extension)

    def localised(self, radius: float) -> Kernel:
        """Let the examples' parts combine freely, so that a few examples span many more shapes.

        Parameters
        ----------
        radius
            Points that are further apart than this, in millimetres, become independent.

        Returns
        -------
        Kernel
            The product with a `Wendland` kernel, which keeps the mean and the variances.

        Examples
        --------
        >>> examples = gpmm.kernels.SampleCovariance([[0, 0], [50, 0]], [np.zeros((2, 2)), np.ones((2, 2))])
        >>> bool(examples.localised(radius=30)([0, 0], [50, 0]).any())
        False
        """
        return self * Wendland(radius)

    def localised_by_level(self, sigmas: Sequence[float], reach: float = 4.0) -> Kernel:
        """Split the examples into independent bands of detail. The coarsest stays global, and the others are local.

        Parameters
        ----------
        sigmas
            In millimetres: the widths of the Gaussian smoothings that part the bands.
        reach
            What is finer than a sigma is correlated within this many times that sigma.

        Returns
        -------
        Kernel
            A sum with one term for each band.

        Examples
        --------
        >>> examples = gpmm.kernels.SampleCovariance([[0, 0], [50, 0]], [np.zeros((2, 2)), np.ones((2, 2))])
        >>> [term.label for term in examples.localised_by_level([20]).terms()]
        ['examples above 20 mm', 'examples below 20 mm']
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
        fields = self.displacements[:8].reshape(-1, *self.places.shape, self.dimension)
        scale = np.inf
        for axis, spacing in enumerate(self.places.spacing, 1):
            slopes = np.diff(fields, axis=axis)
            if curvature := np.linalg.norm(np.diff(slopes, axis=axis)):
                scale = min(scale, spacing * max(float(np.linalg.norm(slopes) / curvature), 1))
        return scale

    def features(self, points: np.ndarray) -> np.ndarray:
        return self._read(points, _MODES)

    def mean(self, places: Places) -> np.ndarray:
        if isinstance(places, Grid) and (field := self._on(places, _MEAN)) is not None:
            return field.T.astype(float)
        points = as_points(places)
        pieces = chunks(len(points), 2048) or [slice(0)]
        return np.concatenate([self._read(points[rows], _MEAN)[..., 0].T for rows in pieces])

    def feature_count(self, dimension: int) -> int:
        return len(self._fields) - 1

    def field_on(self, grid: Grid, coefficients: np.ndarray | None = None) -> np.ndarray | None:
        return self._on(grid, _MODES, coefficients)

    def _on(self, grid: Grid, selected: slice, coefficients: np.ndarray | None = None) -> np.ndarray | None:
        """Some of the fields, or their combination, on a lattice; None if reading its points is just as fast."""
        if not isinstance(self.places, Grid):
            return self._extended_on(grid, selected, coefficients)
        if (axes := grid.axes_in(self.places)) is None:
            return None
        fields = self._fields[selected]
        if coefficients is not None:
            fields = np.tensordot(coefficients.astype(fields.dtype), fields, 1)
        matrices = [linear_weights(x, n) for x, n in zip(axes, self.places.shape)]
        box = [reach(matrix) for matrix in matrices]
        reached = fields.reshape(-1, *self.places.shape)[:, *box]
        return along_axes(reached, [matrix[:, columns] for matrix, columns in zip(matrices, box)]).reshape(
            -1, grid.count
        )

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

    def _read(self, points: np.ndarray, selected: slice) -> np.ndarray:
        """Some of the fields at points, (d, n, fields)."""
        table = self._table[..., selected]
        if isinstance(self.places, Grid):
            last = np.array(self.places.shape) - 1
            index = np.clip(self.places.to_index(points), 0, last)
            below = np.floor(index).astype(np.intp)
            total = np.zeros((self.dimension, len(points), table.shape[2]))
            for corner in product((0, 1), repeat=self.dimension):
                rows = np.ravel_multi_index((below + corner).T, self.places.shape, "clip")
                total += (1 - np.abs(index - below - corner)).prod(1)[:, None] * table[:, rows]
            return total
        tree = self._tree
        distances, rows = tree.query(points, distance_upper_bound=1e-11 * np.ptp([tree.mins, tree.maxes], axis=0).max())
        if np.isfinite(distances).all():
            return table[:, rows]
        _, weights, residuals = self._extended
        return self._smooth(points, weights[..., selected]) + self._near(points, residuals[..., selected])

    def _smooth(self, points: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self._extension.between(points[:, None], self._centres[0][None]) @ weights

    def _near(self, points: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """What the smooth extension misses at the vertices is added near them, by Shepard's weights."""
        radius = self._extended.radius
        total = np.zeros((self.dimension, len(points), residuals.shape[2]))
        distances, rows = self._tree.query(points, 8, distance_upper_bound=radius)
        near = np.flatnonzero(np.isfinite(distances[:, 0]))
        shares = np.maximum(radius / np.maximum(distances[near], 1e-9 * radius) - 1, 0) ** 2
        shares /= shares.sum(1, keepdims=True) + 0.1
        total[:, near] = np.einsum("pj,ipjk->ipk", shares, residuals[:, rows[near] % len(self._vertices)])
        return total

    def _extended_on(self, grid: Grid, selected: slice, coefficients: np.ndarray | None) -> np.ndarray | None:
        """On a fine lattice, the smooth part is interpolated from a much coarser one."""
        spacing = min(self._extension.scale / 2, self._centres[1])
        coarse = Grid.around(grid.corners(), spacing, grid.direction).pad(2)
        if 2 * coarse.count > grid.count:
            return None
        weights, residuals = self._extended.weights[..., selected], self._extended.residuals[..., selected]
        if coefficients is not None:
            weights, residuals = weights @ coefficients[:, None], residuals @ coefficients[:, None]

        def fields(
            read: Callable[[np.ndarray, np.ndarray], np.ndarray], table: np.ndarray, lattice: Grid
        ) -> np.ndarray:
            points = lattice.points()
            parts = parallel_map(lambda rows: read(points[rows], table).transpose(2, 0, 1), chunks(len(points), 1024))
            return np.concatenate(parts, axis=2).reshape(-1, *lattice.shape)

        smooth = Spline.through(fields(self._smooth, weights, coarse), coarse).on(grid)
        return (smooth + fields(self._near, residuals, grid)).reshape(-1, grid.count)

    @property
    def _vertices(self) -> np.ndarray:
        assert not isinstance(self.places, Grid)
        return self.places

    @property
    def _extension(self) -> Kernel:
        assert self.extension is not None
        return self.extension

    @cached_property
    def _centres(self) -> tuple[np.ndarray, float]:
        """Vertices that are each furthest from the earlier ones, and how far apart the last of them are."""
        rows = [0]
        gap = np.inf
        gaps = np.full(len(self._vertices), np.inf)  # Squared, from each vertex to the nearest centre.
        axis = np.ptp(self._vertices, axis=0).argmax()
        order = self._vertices[:, axis].argsort()
        ordered, along = self._vertices[order], self._vertices[order, axis]
        while len(rows) < self.centres:
            # The newest centre can be the nearest one only within `gap` of it.
            slab = slice(*along.searchsorted(self._vertices[rows[-1], axis] + 1.001 * np.array([-gap, gap])))
            near = order[slab]
            gaps[near] = np.minimum(gaps[near], squared_distances(ordered[slab], self._vertices[rows[-1], None]))
            if not gaps.any():
                break
            rows.append(int(gaps.argmax()))
            gap = float(np.sqrt(gaps[rows[-1]]))
        return self._vertices[rows], gap

    @cached_property
    def _tree(self) -> KDTree:
        from scipy.spatial import KDTree

        return KDTree(self._vertices)

    @cached_property
    @single_threaded_blas()
    def _extended(self) -> _Extension:
        """A kernel expansion on the centres, fitted by the subset of regressors (Rasmussen and Williams, 8.3.1)."""
        tree, centres = self._tree, self._centres[0]
        radius = max(3 * float(np.median(tree.query(self._vertices, 2)[0][:, 1])), self._centres[1] / 2)
        pieces = chunks(len(self._vertices), 2048)

        def values(rows: slice) -> np.ndarray:
            return self._extension.between(self._vertices[rows, None], centres[None])

        # Regression with 1% of noise, since exact interpolation overshoots away from the surface.
        prior = self._extension.between(centres[:, None], centres[None])
        normal = 1e-4 * prior.diagonal().mean() * len(self._vertices) / len(centres) * prior
        targets = np.zeros((self.dimension, len(centres), self._table.shape[2]))
        for rows in pieces:
            part = values(rows)
            normal += part.T @ part
            targets += part.T @ self._table[:, rows]
        weights = np.linalg.solve(normal + 1e-14 * np.trace(normal) * np.eye(len(normal)), targets)
        residuals = parallel_map(lambda rows: self._table[:, rows] - values(rows) @ weights, pieces)
        return _Extension(radius, weights, np.concatenate(residuals, axis=1))

    def _smoothed(self, sigma: float) -> np.ndarray:
        """The examples, averaged with the weights `exp(-r^2 / sigma^2)`."""

        def averages(x: np.ndarray, y: np.ndarray) -> np.ndarray:
            weights = np.exp(-np.minimum(squared_distances(x[:, None], y[None]) / sigma**2, 80))
            return weights / weights.sum(1, keepdims=True)

        if not isinstance(self.places, Grid):
            columns = self.displacements.swapaxes(0, 1).reshape(len(self.places), -1)
            parts = [averages(self.places[rows], self.places) @ columns for rows in chunks(len(self.places), 256)]
            return np.vstack(parts).reshape(len(self.places), -1, self.dimension).swapaxes(0, 1)
        axes = [spacing * np.arange(n)[:, None] for n, spacing in zip(self.places.shape, self.places.spacing)]
        fields = self.displacements.swapaxes(1, 2).reshape(-1, self.dimension, *self.places.shape)
        smooth = along_axes(fields, [averages(x, x).astype(fields.dtype) for x in axes])
        return smooth.reshape(len(fields), self.dimension, -1).swapaxes(1, 2)


def _field_image(field: ImageLike) -> sitk.Image:
    return read_field_image(field) if isinstance(field, str | os.PathLike) else field


def _vertices_of(mesh: SurfaceLike | ArrayLike) -> np.ndarray:
    if isinstance(mesh, Surface | str | os.PathLike):
        return np.asarray(as_surface(mesh).points, float)
    return np.asarray(getattr(mesh, "points", mesh), float)


def mesh_vertices(kernel: Kernel) -> np.ndarray | None:
    """The mesh's vertices, if the kernel is a mesh's examples."""
    return kernel.places if isinstance(kernel, SampleCovariance) and not isinstance(kernel.places, Grid) else None
