"""A cubic B-spline displacement field."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from gpmm.geometry.bsplines import bspline_matrix, coefficient_matrix, knot_weights
from gpmm.geometry.grid import Grid, bounding_box
from gpmm.geometry.sampling import along_axes, reach
from gpmm.parallel import chunks, parallel_map

MAX_KNOTS = 4_000_000
"""`Spline.fit` stops refining before this many knots, which take 96 MB in a 3D transform file."""

MARGIN = 3
"""With this many zero knots on every side, every place that a spline moves has four knots round it."""

POINTS_PER_CALL = 4096
"""The knots round so many points stay in a processor's cache."""

_MAX_FADE_KNOTS = 24
_TABLE_LOCK = threading.Lock()


@dataclass(frozen=True, eq=False)
class Spline:
    """The displacement `u(x)`: the sum over all knots of a coefficient times the B-spline centred there.

    Displacements have world LPS components, which come first in every array. They end two steps past the last knots.

    Attributes
    ----------
    knots : Grid
        Where the cubic B-splines are centred.
    coefficients : numpy.ndarray
        (d, *knots.shape), in millimetres.
    clipped : bool
        Whether the field is cut off at the second knot from each side, as ITK's are.

    Examples
    --------
    >>> knots = Grid.around(np.array([[0, 0], [30, 30]]), spacing=10)
    >>> spline = gpmm.transforms.Spline.through(np.ones((2, *knots.shape)), knots)
    >>> spline.at(np.array([[12.0, 5.0]])).round(6)
    array([[1., 1.]])
    >>> spline.on(knots).shape, spline.gradient_on(knots).shape, spline.sample(knots.points().T).shape
    ((2, 4, 4), (2, 2, 4, 4), (2, 1, 16))
    >>> spline.faded().trimmed().knots.count > spline.knots.count
    True
    """

    knots: Grid
    coefficients: np.ndarray
    clipped: bool = False

    def __repr__(self) -> str:
        return f"<Spline with the knots {self.knots!r}>"

    @classmethod
    def through(cls, samples: np.ndarray, grid: Grid) -> Spline:
        """Interpolate displacements.

        Parameters
        ----------
        samples
            The displacements (d, *grid.shape), in millimetres.
        grid
            Their places.

        Returns
        -------
        Spline
            With a knot at each place, and one more on every side.
        """
        dtype = np.result_type(samples, np.float32)
        return cls(grid.pad(1), along_axes(samples, [coefficient_matrix(n).astype(dtype) for n in grid.shape]))

    @classmethod
    def fit(
        cls, field: Callable[[Grid], np.ndarray], domain: Grid, spacing: ArrayLike, tolerance: float
    ) -> tuple[Spline, float]:
        """Follow a field with a spline.

        Parameters
        ----------
        field
            Gives the displacements on a grid, as (d, count) or (d, *shape).
        domain
            Where the spline is to follow it.
        spacing
            Of the knots at first, in millimetres. It is halved until the error is under the tolerance, or until
            another halving would give over four million knots.
        tolerance
            In millimetres.

        Returns
        -------
        spline : Spline
        error : float
            Its largest error between the knots, in millimetres.
        """
        corners = domain.corners()
        spacing = np.asarray(spacing, float)
        while True:
            grid = Grid.around(corners, spacing, domain.direction).pad(1)
            spline = cls.through(np.reshape(field(grid), (-1, *grid.shape)), grid)
            inner = tuple(max(n - 3, 1) for n in grid.shape)
            between = Grid(inner, grid.to_world([1.5] * grid.dimension), grid.steps)
            misses = spline.on(between) - np.reshape(field(between), (-1, *inner))
            error = float(np.linalg.norm(misses, axis=0).max())
            if error <= tolerance or spline.knots.count * 2**grid.dimension > MAX_KNOTS:
                return spline, error
            spacing = spacing / 2

    def trimmed(self) -> Spline:
        """Drop the outer layers of zero knots.

        Returns
        -------
        Spline
            The same field.
        """
        if self.clipped:
            return self
        used = np.asarray(self.coefficients.any(0))
        box = bounding_box(used) if used.any() else (slice(1),) * used.ndim
        return Spline(self.knots.crop(*box), self.coefficients[:, *box])

    def faded(self) -> Spline:
        """Continue the outermost coefficients, and bring them to zero gently enough not to fold.

        Returns
        -------
        Spline
            With more knots on every side.
        """
        widths, windows = [], []
        for axis, (direction, spacing) in enumerate(zip(self.knots.direction.T, self.knots.spacing)):
            low, high = (np.tensordot(direction, self.coefficients.take(end, axis + 1), 1) for end in (0, -1))
            # Only a face that moves outwards squeezes the margin; the others shear or stretch it.
            outward = [max(face.max(), 0.3 * np.abs(face).max()) for face in (-low, high)]
            before, after = (int(min(np.ceil(2.5 * shift / spacing) + 1, _MAX_FADE_KNOTS)) for shift in outward)
            widths.append((before, after))
            rise, fall = (np.arange(1, n + 1) / (n + 1) for n in (before, after))
            windows.append(np.concatenate([rise, np.ones(self.knots.shape[axis]), fall[::-1]]))
        faded = np.pad(self.coefficients, [(0, 0), *widths], mode="edge") * reduce(np.multiply.outer, windows)
        origin = self.knots.to_world([-before for before, _ in widths])
        return Spline(Grid(faded.shape[1:], origin, self.knots.steps), faded)

    def on(self, grid: Grid, dtype: DTypeLike = np.float64) -> np.ndarray:
        """Evaluate the spline on a grid. One parallel to the knots is many times faster.

        Parameters
        ----------
        grid
            The places.
        dtype
            The precision of the work and of the result.

        Returns
        -------
        numpy.ndarray
            The displacements (d, *grid.shape), in millimetres.
        """
        axes = grid.axes_in(self.knots)
        if axes is None:
            return self.at(grid.points(), dtype).T.reshape(-1, *grid.shape)
        return self._along(axes, None, dtype)

    def gradient_on(self, grid: Grid, dtype: DTypeLike = np.float64) -> np.ndarray:
        """Differentiate the spline on a grid.

        Parameters
        ----------
        grid, dtype
            As for `on`.

        Returns
        -------
        numpy.ndarray
            (d, d, *grid.shape): entry i, j is the derivative of component i along world axis j.
        """
        d = grid.dimension
        axes = grid.axes_in(self.knots)
        if axes is None:
            return self.sample(grid.points().T.astype(dtype), gradient=True)[:, 1:].reshape(d, d, *grid.shape)
        per_step = np.stack([self._along(axes, k, dtype).reshape(d, -1) for k in range(d)], axis=1)
        return (self._to_index.T.astype(dtype) @ per_step).reshape(d, d, *grid.shape)

    def at(self, points: np.ndarray, dtype: DTypeLike = np.float64) -> np.ndarray:
        """Evaluate the spline at points.

        Parameters
        ----------
        points
            (n, d), in millimetres.
        dtype
            As for `on`.

        Returns
        -------
        numpy.ndarray
            The displacements (n, d), in millimetres.
        """
        return self.sample(np.asarray(points, dtype).T)[:, 0].T

    def sample(self, points: np.ndarray, gradient: bool = False) -> np.ndarray:
        """Evaluate the spline, and perhaps its derivatives, with the points along the last axis.

        Parameters
        ----------
        points
            (d, n), in millimetres. Their type is the precision of the work.
        gradient
            Whether to add the derivatives.

        Returns
        -------
        numpy.ndarray
            The displacements as (d, 1, n), or followed by their derivatives along the world axes as (d, 1 + d, n).
        """
        d, dtype = len(points), points.dtype
        index = self._to_index.astype(dtype) @ (points - self.knots.origin.astype(dtype)[:, None])
        inside = np.flatnonzero(np.all([self._covers(index[k], k) for k in range(d)], axis=0))
        result = np.zeros((d, 1 + d if gradient else 1, points.shape[1]), dtype)
        table = self._table(dtype)

        def fill(part: slice) -> None:
            columns = part if len(inside) == points.shape[1] else inside[part]
            result[..., columns] = self._gather(table, index[:, columns], gradient)

        parallel_map(fill, chunks(len(inside), POINTS_PER_CALL))
        return result

    @cached_property
    def _to_index(self) -> np.ndarray:
        return np.linalg.inv(self.knots.steps)

    @cached_property
    def _tables(self) -> dict[np.dtype, np.ndarray]:
        return {}

    def _table(self, dtype: np.dtype) -> np.ndarray:
        """Item i is the bytes of the padded knots i to i + 3, so that one read fetches all four. Items overlap."""
        with _TABLE_LOCK:
            if dtype not in self._tables:
                d = self.knots.dimension
                flat = np.zeros((*self.knots.pad(MARGIN).shape, d), dtype)
                for k, component in enumerate(self.coefficients):
                    flat[..., k][(slice(MARGIN, -MARGIN),) * d] = component
                knot = d * dtype.itemsize
                self._tables[dtype] = np.ndarray(flat.size // d - 3, f"V{4 * knot}", flat, strides=(knot,))
            return self._tables[dtype]

    def _covers(self, index: np.ndarray, axis: int) -> np.ndarray:
        length = self.knots.shape[axis]
        if self.clipped:
            return (index >= 1) & (index <= length - 2)
        return (index > -2) & (index < length + 1)

    def _along(self, axes: Sequence[np.ndarray], derivative: int | None, dtype: DTypeLike) -> np.ndarray:
        """Evaluate on a parallel lattice, reading only the knots that reach it."""
        matrices, box = [], []
        for axis, (index, count) in enumerate(zip(axes, self.knots.shape)):
            matrix = bspline_matrix(index, count, derivative=axis == derivative)
            matrix[~self._covers(index, axis)] = 0
            box.append(reach(matrix))
            matrices.append(matrix[:, box[-1]].astype(dtype))
        return along_axes(self.coefficients[:, *box].astype(dtype), matrices)

    def _gather(self, table: np.ndarray, index: np.ndarray, gradient: bool) -> np.ndarray:
        """Fetch the 4^d knots round each place, and sum them away axis by axis with that axis's weights.

        `sums` holds the partial sum of the displacement, and then that of its derivative along each finished axis.
        """
        d, n = index.shape
        below = np.floor(index)
        weights = knot_weights(index - below)
        slopes = knot_weights(index - below, derivative=True) if gradient else None
        shape = [length + 2 * MARGIN for length in self.knots.shape]
        strides = np.cumprod([1, *shape[:0:-1]])[::-1]
        first_knots = (strides.astype(float) @ (below + (MARGIN - 1))).astype(np.intp)
        row_offsets = strides[:-1] @ np.indices((4,) * (d - 1)).reshape(d - 1, -1)
        sums = [table[row_offsets[:, None] + first_knots].view(index.dtype)]
        for axis in range(d):
            factors = [weights[axis]] if slopes is None else [weights[axis], slopes[axis]]
            if axis < d - 1:  # Weights repeated to the length of a row of knots keep numpy's inner loops long.
                factors = [np.repeat(factor, 4 * d, axis=1) for factor in factors]
            else:
                sums = [np.ascontiguousarray(part.reshape(n, 4, d).transpose(1, 2, 0)) for part in sums]
            terms = [(part, factors[0]) for part in sums] + [(sums[0], slope) for slope in factors[1:]]
            sums = [np.einsum("ijn,in->jn", part.reshape(4, -1, factor.shape[1]), factor) for part, factor in terms]
        result = np.stack(sums, axis=1)
        if gradient:
            result[:, 1:] = self._to_index.T.astype(result.dtype) @ result[:, 1:]
        return result
