"""A level of B-splines whose amplitude depends on the place and on the direction (the thesis's section 7.2)."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import Protocol

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.geometry.bsplines import knot_weights
from gpmm.geometry.grid import Grid
from gpmm.geometry.rotations import matrix_power
from gpmm.geometry.sampling import interpolate
from gpmm.io import ImageLike, as_image
from gpmm.kernels.base import Kernel, Wrapper
from gpmm.kernels.bspline import SPLINE_VARIANCE, BSpline
from gpmm.kernels.node import node

_ROUNDING = 1e-4
"""A matrix of a map may be asymmetric or negative by this share of its largest entry."""


@node
class VaryingBSpline(Kernel):
    """One level of cubic B-splines, whose knots each have a covariance of their own. `gpmm.learn` makes these.

    With the splines `b[j]`, and the map's matrix `C[j]` at knot j::

        k(x, y) = sd^2 / (151 / 315)^d * sum over j of b[j](x) b[j](y) C[j]

    So where the map is the identity, this is `BSpline(spacing, sd)`, and it is as fast.

    Parameters
    ----------
    spacing
        Between the knots, in millimetres. They start from the origin of `grid`, and follow its axes.
    sd
        The standard deviation along each axis where the map is 1, in millimetres.
    grid
        The points of the map. Between them it is linear, and beyond them its edge values hold.
    covariances
        The map, (*grid.shape, d, d): factors on the variance, along the world's LPS axes.

    Examples
    --------
    >>> factors = sitk.GetImageFromArray(np.array([[1.0, 3.0], [1.0, 3.0]]))
    >>> factors.SetSpacing([100, 100])
    >>> kernel = gpmm.kernels.VaryingBSpline.of(10, 2, factors)
    >>> sitk.GetArrayFromImage(kernel.amplitude())
    array([[2., 6.],
           [2., 6.]], dtype=float32)
    >>> kernel.amplitudes()[1, 0], np.linalg.norm(kernel.direction()[1, 0]).item()
    ((3.0, 0.0, 3.0), 6.0)
    >>> kernel.map_at(np.array([[50.0, 0]]))[..., 0]
    array([[5., 0.],
           [0., 5.]])
    """

    spacing: float
    sd: float
    grid: Grid
    covariances: np.ndarray
    tunable = ("sd",)

    def __post_init__(self) -> None:
        self._positive("spacing", "sd")
        self._require(isinstance(self.grid, Grid), "it takes a grid and a matrix for each of its points")
        d = self.grid.dimension
        matrices = self._freeze("covariances", (*self.grid.shape, d, d), np.float32)
        self._require(matrices.any(), "its map is zero everywhere")
        rounding = _ROUNDING * np.abs(matrices).max((-1, -2), keepdims=True)
        symmetric = (np.abs(matrices - matrices.swapaxes(-1, -2)) <= rounding).all()
        self._require(symmetric and _is_positive(matrices, rounding), "its map must hold covariance matrices")

    @classmethod
    def of(cls, spacing: float, sd: float, amplitudes: ImageLike) -> VaryingBSpline:
        """A level with a map that is given as an image or its file.

        Parameters
        ----------
        spacing, sd
            As for the class, in millimetres.
        amplitudes
            Factors on `sd`. One component scales all directions alike, and d components scale the LPS axes.
            More are the upper triangle of a symmetric matrix, as `amplitudes()` gives it: xx, xy, xz, yy, yz, zz.
            In 2D that is xx, xy, yy.

        Returns
        -------
        VaryingBSpline
        """
        amplitudes = as_image(amplitudes, channels=True)
        grid, components = Grid.of(amplitudes), amplitudes.GetNumberOfComponentsPerPixel()
        d = grid.dimension
        values = sitk.GetArrayFromImage(amplitudes).astype(float).reshape(*grid.shape, components)
        rows, columns = np.triu_indices(d)
        if components in (1, d):
            factors = values[..., None] * np.eye(d)
        elif components == len(rows):
            factors = np.empty((*grid.shape, d, d))
            factors[..., rows, columns] = factors[..., columns, rows] = values
        else:
            raise InputError(f"A {d}D map of amplitudes has 1, {d} or {len(rows)} components, not {components}.")
        if not np.isfinite(factors).all() or (factors.diagonal(0, -1, -2) < 0).any():
            raise InputError("A map of amplitudes holds factors on a standard deviation: finite, and 0 or more.")
        return cls(spacing, sd, grid, factors @ factors)

    def amplitudes(self) -> sitk.Image:
        """The whole map as an image, for saving or editing. `of` takes it back.

        Returns
        -------
        sitk.Image
            The upper triangle of each matrix's symmetric square root: factors on `sd`.
        """
        rows, columns = np.triu_indices(self.dimension)
        return self.grid.image(matrix_power(self.covariances, 0.5)[..., rows, columns])

    def amplitude(self) -> sitk.Image:
        """How much each place varies at this scale.

        Returns
        -------
        sitk.Image
            The standard deviation along an axis, as the root mean square over the axes, in millimetres.
        """
        variances = np.einsum("...ii", self.covariances) / self.dimension
        return self.grid.image((self.sd * np.sqrt(variances)).astype(np.float32))

    def direction(self) -> sitk.Image:
        """The direction in which each place varies most at this scale.

        Returns
        -------
        sitk.Image
            LPS vectors as long as the standard deviation along them, in millimetres. Their sign means nothing.
        """
        values, vectors = np.linalg.eigh(self.covariances)
        return self.grid.image((self.sd * np.sqrt(np.maximum(values[..., -1:], 0)) * vectors[..., -1]).astype("f4"))

    @property
    def dimension(self) -> int:
        return self.grid.dimension

    @property
    def scalar(self) -> bool:
        return False

    @property
    def scale(self) -> float:
        return self.spacing

    @property
    def label(self) -> str:
        return f"varying B-spline {self.spacing:.3g} mm"

    @cached_property
    def uniform(self) -> BSpline:
        """The level with the same knots and without the map."""
        return BSpline(self.spacing, self.sd, self.grid.origin, self.grid.direction)

    def map_at(self, points: np.ndarray) -> np.ndarray:
        """Read the map.

        Parameters
        ----------
        points
            (n, d), in LPS millimetres.

        Returns
        -------
        np.ndarray
            Its matrices there, (d, d, n).
        """
        index, d = np.ascontiguousarray(self.grid.to_index(points).T), self.dimension
        matrices = np.empty((d, d, len(points)))
        for i, j in zip(*np.triu_indices(d)):
            matrices[i, j] = matrices[j, i] = interpolate(np.ascontiguousarray(self.covariances[..., i, j]), index)
        return matrices

    def between(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        from scipy import sparse

        d, all_pairs = self.dimension, x.ndim == 3
        x, y = x.reshape(-1, d), y.reshape(-1, d)
        knots, columns, values = self._splines(np.vstack([x, y]))
        starts = np.arange(len(values) + 1) * 4**d
        splines = sparse.csr_array((values.ravel(), columns.ravel(), starts), (len(values), len(knots)))
        at_x, at_y = splines[: len(x)], splines[len(x) :]
        matrices = self.sd**2 / SPLINE_VARIANCE**d * self.map_at(knots)
        if not all_pairs:
            return (at_x.multiply(at_y) @ matrices.reshape(d * d, -1).T).T.reshape(d, d, -1)
        blocks = np.empty((d, d, len(x), len(y)))
        for i, j in zip(*np.triu_indices(d)):
            blocks[i, j] = blocks[j, i] = (at_x @ sparse.diags_array(matrices[i, j]) @ at_y.T).toarray()
        return blocks

    def _splines(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The knots (m, d) that reach any point; for each point, which of them do, and their splines: (n, 4^d)."""
        d = self.dimension
        lattice = Grid((1,) * d, self.grid.origin, self.spacing * self.grid.direction)
        index = lattice.to_index(points)
        below = np.floor(index).astype(np.int64)
        offsets = np.array(list(product(range(4), repeat=d)))
        weights = knot_weights((index - below).T)
        values = np.prod([weights[axis, offsets[:, axis]] for axis in range(d)], axis=0).T
        first = below.min(0, initial=0)
        shape = below.max(0, initial=0) - first + 4
        numbers = np.ravel_multi_index((below - first).T, shape)[:, None] + np.ravel_multi_index(offsets.T, shape)
        used, columns = np.unique(numbers, return_inverse=True)
        return lattice.to_world(np.column_stack(np.unravel_index(used, shape)) + first - 1), columns, values


class HasKernel(Protocol):
    """A model."""

    @property
    def kernel(self) -> Kernel: ...


def amplitude_maps(kernel: Kernel | HasKernel) -> dict[str, sitk.Image]:
    """How much each place varies at each scale of a learned kernel.

    Parameters
    ----------
    kernel
        Any kernel or model. Its `VaryingBSpline` terms count, with any factors on them.

    Returns
    -------
    dict
        By the term's name, coarsest first, an image of the standard deviation along an axis, in millimetres.
        It is empty if the kernel has no such term.

    Examples
    --------
    >>> level = gpmm.kernels.VaryingBSpline.of(10, 2, sitk.Image([4, 4], sitk.sitkFloat32) + 1)
    >>> {name: image[0, 0] for name, image in gpmm.kernels.amplitude_maps(4 * level).items()}
    {'varying B-spline 10 mm': 4.0}
    """
    if not isinstance(kernel, Kernel):
        if not hasattr(kernel, "kernel"):
            raise InputError(f"Amplitudes are those of a kernel or a model, not {kernel!r}. Open it with read_model.")
        kernel = kernel.kernel
    maps: dict[str, sitk.Image] = {}
    for term in sorted(kernel.terms(), key=lambda term: -term.scale):
        level, factor = term, 1.0
        while isinstance(level, Wrapper):
            factor *= getattr(level, "factor", 1.0)
            level = level.kernel
        if isinstance(level, VaryingBSpline):
            name = f"{term.label} ({len(maps) + 1})" if term.label in maps else term.label
            maps[name] = replace(level, sd=level.sd * factor**0.5).amplitude()
    return maps


def _is_positive(matrices: np.ndarray, rounding: np.ndarray) -> bool:
    try:
        np.linalg.cholesky(matrices + (rounding.astype(float) + 1e-30) * np.eye(matrices.shape[-1]))
    except np.linalg.LinAlgError:
        return False
    return True
