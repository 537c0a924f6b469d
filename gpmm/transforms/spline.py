"""A cubic B-spline displacement field."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from gpmm.geometry.grid import Grid
from gpmm.geometry.sampling import along_axes
from gpmm.parallel import chunks, parallel_map

MAX_KNOTS = 4_000_000
"""`Spline.fit` stops refining before this many knots, which take 96 MB in a 3D transform file."""

MARGIN = 3
"""With this many zero knots on every side, every place that a spline moves has four knots round it."""

_MOST_FADE = 24
"""The knots over which a field may fade."""

# Row i: the weight of knot i of the four round a place, by powers of the place's distance past knot 1.
_WEIGHTS = np.array([[1, -3, 3, -1], [4, 0, -6, 3], [1, 3, 3, -3], [0, 0, 0, 1]]) / 6
_SLOPES = _WEIGHTS[:, 1:] * [1, 2, 3]
_TABLE_LOCK = threading.Lock()


@dataclass(frozen=True, eq=False)
class Spline:
    """The displacement `u(x)`: the sum over all knots of a coefficient times the B-spline centred there.

    Displacements have world LPS components, which come first in every array. They end two steps past the last knots.
    """

    knots: Grid
    coefficients: np.ndarray
    """(d, *knots.shape), in millimetres."""
    clipped: bool = False
    """Whether the field is cut off at the second knot from each side, as ITK's are."""

    @classmethod
    def through(cls, samples: np.ndarray, grid: Grid) -> Spline:
        """The spline with the displacements (d, *grid.shape) at the grid's points."""
        dtype = np.result_type(samples, np.float32)
        return cls(grid.pad(1), along_axes(samples, [_interpolator(n).astype(dtype) for n in grid.shape]))

    @classmethod
    def fit(
        cls, field: Callable[[Grid], np.ndarray], domain: Grid, spacing: ArrayLike, tolerance: float
    ) -> tuple[Spline, float]:
        """A spline that follows a field over the domain, and its largest error between the knots, in millimetres.

        `field` gives the displacements on a grid as (d, count) or (d, *shape). The spacing is halved until the error is
        under the tolerance, or until another halving would pass `MAX_KNOTS`.
        """
        corners, spacing = domain.corners(), np.asarray(spacing, float)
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
        """The same field without its outer layers of zero knots."""
        if self.clipped:
            return self
        used = np.asarray(self.coefficients.any(0))
        axes = set(range(used.ndim))
        ends = [np.flatnonzero(used.any(tuple(axes - {axis}))) for axis in sorted(axes)]
        box = [slice(int(end[0]), int(end[-1]) + 1) if len(end) else slice(1) for end in ends]
        return Spline(self.knots.crop(*box), self.coefficients[:, *box])

    def faded(self) -> Spline:
        """Continue the outermost coefficients, and bring them to zero gently enough not to fold."""
        widths, windows = [], []
        for axis, (direction, spacing) in enumerate(zip(self.knots.direction.T, self.knots.spacing)):
            low, high = (np.tensordot(direction, self.coefficients.take(end, axis + 1), 1) for end in (0, -1))
            # Only a face that moves outwards squeezes the margin; the others shear or stretch it.
            outward = [max(face.max(), 0.3 * np.abs(face).max()) for face in (-low, high)]
            before, after = (int(min(np.ceil(2.5 * reach / spacing) + 1, _MOST_FADE)) for reach in outward)
            widths.append((before, after))
            rise, fall = (np.arange(1, n + 1) / (n + 1) for n in (before, after))
            windows.append(np.concatenate([rise, np.ones(self.knots.shape[axis]), fall[::-1]]))
        faded = np.pad(self.coefficients, [(0, 0), *widths], mode="edge") * reduce(np.multiply.outer, windows)
        origin = self.knots.to_world([-before for before, _ in widths])
        return Spline(Grid(faded.shape[1:], origin, self.knots.steps), faded)

    def on(self, grid: Grid, dtype: DTypeLike = np.float64) -> np.ndarray:
        """The displacements on a grid, as (d, *grid.shape). A grid parallel to the knots is many times faster."""
        axes = grid.axes_in(self.knots)
        if axes is None:
            return self.at(grid.points(), dtype).T.reshape(-1, *grid.shape)
        return self._along(axes, None, dtype)

    def gradient_on(self, grid: Grid, dtype: DTypeLike = np.float64) -> np.ndarray:
        """The derivatives on a grid, as (d, d, *grid.shape): entry i, j is that of component i along world axis j."""
        axes, d = grid.axes_in(self.knots), grid.dimension
        if axes is None:
            return self.sample(grid.points().T.astype(dtype), gradient=True)[:, 1:].reshape(d, d, *grid.shape)
        per_step = np.stack([self._along(axes, k, dtype).reshape(d, -1) for k in range(d)], axis=1)
        return (self._to_index.T.astype(dtype) @ per_step).reshape(d, d, *grid.shape)

    def at(self, points: np.ndarray, dtype: DTypeLike = np.float64) -> np.ndarray:
        """The displacements at points (n, d), as (n, d)."""
        return self.sample(np.asarray(points, dtype).T)[:, 0].T

    def sample(self, points: np.ndarray, gradient: bool = False) -> np.ndarray:
        """The displacements at points (d, n) as (d, 1, n), or followed by their derivatives as (d, 1 + d, n)."""
        d, dtype = len(points), points.dtype
        index = self._to_index.astype(dtype) @ (points - self.knots.origin.astype(dtype)[:, None])
        inside = np.flatnonzero(np.all([self._covers(index[k], k) for k in range(d)], axis=0))
        result = np.zeros((d, 1 + d * gradient, points.shape[1]), dtype)
        table = self._table(dtype)

        def fill(part: slice) -> None:
            own = part if len(inside) == points.shape[1] else inside[part]
            result[..., own] = self._gather(table, index[:, own], gradient)

        parallel_map(fill, chunks(len(inside), 8192))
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
        for k, (index, length) in enumerate(zip(axes, self.knots.shape)):
            rows = np.flatnonzero(self._covers(index, k))
            if not len(rows):
                return np.zeros((len(axes), *map(len, axes)), dtype)
            below = np.floor(index[rows])
            first = below.astype(np.intp) - 1 + MARGIN
            matrix = np.zeros((len(index), length + 2 * MARGIN), dtype)
            matrix[rows, first + np.arange(4)[:, None]] = _weights(index[rows] - below, k == derivative)
            box.append(slice(max(first.min() - MARGIN, 0), first.max() + 4 - MARGIN))
            matrices.append(matrix[:, MARGIN:-MARGIN][:, box[-1]])
        return along_axes(self.coefficients[:, *box].astype(dtype), matrices)

    def _gather(self, table: np.ndarray, index: np.ndarray, gradient: bool) -> np.ndarray:
        """Fetch the knots round each place and sum them away, axis by axis."""
        d, n = index.shape
        below = np.floor(index)
        weights, slopes = _weights(index - below, False), _weights(index - below, True) if gradient else None
        shape = [length + 2 * MARGIN for length in self.knots.shape]
        strides = np.cumprod([1, *shape[:0:-1]])[::-1]
        first = (strides.astype(float) @ (below + (MARGIN - 1))).astype(np.intp)
        offsets = strides[:-1] @ np.indices((4,) * (d - 1)).reshape(d - 1, -1)
        sums = [table[offsets[:, None] + first].view(index.dtype)]
        for k in range(d):
            # Weights repeated to the rows' length keep numpy's inner loops long.
            last = k == d - 1
            if last:
                sums = [np.ascontiguousarray(part.reshape(n, 4, d).transpose(1, 2, 0)) for part in sums]
            along = weights[k] if last else np.repeat(weights[k], 4 * d, axis=1)
            terms = [(part, along) for part in sums]
            if slopes is not None:
                terms.append((sums[0], slopes[k] if last else np.repeat(slopes[k], 4 * d, axis=1)))
            sums = [np.einsum("ijn,in->jn", part.reshape(4, -1, by.shape[1]), by) for part, by in terms]
        result = np.stack(sums, axis=1)
        if gradient:
            result[:, 1:] = self._to_index.T.astype(result.dtype) @ result[:, 1:]
        return result


def _weights(fraction: np.ndarray, slope: bool) -> np.ndarray:
    """The weights of the four knots round each place, or their derivatives: (..., n) to (..., 4, n)."""
    square = fraction * fraction
    powers = [np.ones_like(fraction), fraction, square] + ([] if slope else [square * fraction])
    return (_SLOPES if slope else _WEIGHTS).astype(fraction.dtype) @ np.stack(powers, axis=-2)


@lru_cache(256)
def _interpolator(count: int) -> np.ndarray:
    """The matrix from samples to the coefficients of the not-a-knot spline, which has one more knot at each end."""
    system = np.zeros((count + 2, count + 2))
    rows = np.arange(count)
    system[rows, rows + np.arange(3)[:, None]] = _WEIGHTS[:3, :1]
    system[count:] = np.diff(np.eye(count + 2), min(count, 4), axis=0)[[0, -1]]
    matrix = np.linalg.inv(system)[:, :count]
    return np.where(np.abs(matrix) < 1e-14, 0, matrix)  # Subnormal products are very slow.
