"""Correspondence of outlines by minimum description length (MDL).

The cost is that of Thodberg, "Minimum description length shape and appearance models", IPMI 2003, with the curvature
cost of Thodberg and Olafsdottir, BMVC 2003. Each outline gets the same number of marks. Every few of them is a node,
which slides along the outline, and the marks between two nodes are evenly spaced. A position is a share of an
outline's length. Points are complex numbers here, so that a similarity is one multiplication.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.optimize import minimize

from gpmm.errors import InputError
from gpmm.parallel import single_threaded_blas
from gpmm.progress import Progress, silent

SAMPLES = 1024
CUTOFF_SD = 0.003
"""Modes with a smaller standard deviation than this share of the shapes' radius cost their variance, not its log."""
NODE_TOLERANCE = 0.002
"""How far, as a share of the length, a node's mean position may drift for one unit of cost."""
CURVATURE_WEIGHT = 10.0
STRETCH_WEIGHT = 10.0
"""The weight of uneven gaps on one curve. The node cost holds only their mean, and lets one curve's marks pile up."""
STAGES = ((8, 24), (4, 16), (2, 10))
"""Coarse to fine: marks between nodes, and the samples over which curvature is smoothed."""


@dataclass(frozen=True, eq=False)
class Outlines:
    """Curves (count, SAMPLES + 1) at equal steps of length, which run the same way and start about the same place."""

    curves: np.ndarray
    closed: bool

    def at(self, positions: np.ndarray) -> np.ndarray:
        """The points (count, n, 2) at these positions (count, n)."""
        points, _ = self.interpolate(self.curves, positions)
        return np.stack([points.real, points.imag], axis=-1)

    def equally_spaced(self, marks: int) -> np.ndarray:
        """The positions (count, marks) of evenly spaced marks."""
        return np.tile(np.linspace(0, 1, marks, endpoint=not self.closed), (len(self.curves), 1))

    def interpolate(self, samples: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Values (count, SAMPLES + 1) along the curves at these positions, and their derivatives by the position."""
        index = SAMPLES * (positions % 1 if self.closed else positions)
        below = np.clip(index.astype(int), 0, SAMPLES - 1)
        low, high = np.take_along_axis(samples, below, 1), np.take_along_axis(samples, below + 1, 1)
        return low + (index - below) * (high - low), SAMPLES * (high - low)

    def curvatures(self, smoothing: float) -> np.ndarray:
        """At each sample, the turning of the curve over about `smoothing` samples, in radians."""
        steps = np.diff(self.curves)
        turns = np.angle(steps * np.roll(steps, 1, axis=1).conj())
        if not self.closed:
            turns[:, 0] = 0
        # A Gaussian of unit area times 2.5 sigma has a peak of 1, so the filter sums the turns nearby.
        summed = gaussian_filter1d(turns, smoothing, mode="wrap" if self.closed else "reflect") * 2.5 * smoothing
        return np.hstack([summed, summed[:, :1] if self.closed else summed[:, -1:]])


def outlines_of(curves: Sequence[np.ndarray], closed: bool | None = None) -> Outlines:
    """Outlines of ordered points (any number, 2), whatever their start and sense. Ends that nearly meet are joined."""
    for number, curve in enumerate(curves, 1):
        if np.shape(curve)[1:] != (2,) or not np.isfinite(curve).all() or len(np.unique(curve, axis=0)) < 4:
            raise InputError(f"Outline {number} is not at least 4 different points in the plane z = constant.")
    if len(curves) < 3:
        raise InputError(f"Correspondence by description length takes at least 3 outlines, not {len(curves)}.")
    lines = [np.asarray(curve) @ [1, 1j] for curve in curves]
    if closed is None:
        ends_meet = {abs(line[0] - line[-1]) <= 2 * np.abs(np.diff(line)).max() for line in lines}
        if len(ends_meet) > 1:
            raise InputError("Some outlines look open and some closed. Say which they are, with --open or --closed.")
        closed = bool(ends_meet.pop())
    resampled = [_resampled(line, closed) for line in lines]
    reference = resampled[0]
    for _ in range(2):
        resampled = [_in_phase(curve, reference, closed) for curve in resampled]
        reference = _tangent_shapes(np.array(resampled), _normalised(reference))[0].mean(axis=0)
    return Outlines(np.array(resampled), closed)


def mdl_positions(
    outlines: Outlines, marks: int = 64, curvature: float = CURVATURE_WEIGHT, progress: Progress = silent
) -> np.ndarray:
    """The increasing positions (count, marks) at which marks correspond. The ends of open curves stay."""
    if not 16 <= marks <= 512 or not 0 <= curvature < np.inf:
        raise InputError("Give from 16 to 512 marks, and a curvature weight of 0 or more.")
    positions = outlines.equally_spaced(marks)
    knots = np.array([0.0, 1.0])
    nodes = np.tile(knots, (len(positions), 1))
    for stage, (marks_per_node, smoothing) in enumerate(STAGES):
        progress(stage / len(STAGES), "Sliding the nodes")
        objective = Objective.of(outlines, positions, marks // marks_per_node + 1, curvature, smoothing)
        nodes = np.array([np.interp(objective.knots, knots, row) for row in nodes])
        knots = objective.knots
        with single_threaded_blas():
            options = {"maxiter": 300, "ftol": 1e-6}
            solution = minimize(objective, objective.parameters(nodes), method="L-BFGS-B", jac=True, options=options)
        nodes = objective.nodes(solution.x)
        positions = nodes @ objective.interpolation
    return positions


def description_length(variances: np.ndarray) -> float:
    """The cost of a model of shapes of size 1: `1 + log(v / c)` for each variance `v` above `c`, and else `v / c`."""
    ratios = variances / CUTOFF_SD**2
    return float(np.sum(np.minimum(ratios, 1) + np.log(np.maximum(ratios, 1))))


def landmark_errors(outlines: Outlines, positions: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """How far each curve's landmarks (count, m, 2) are from where the other curves' correspond to, as (count, m)."""
    on_curves = np.abs(outlines.curves[:, None] - (landmarks @ [1, 1j])[..., None]).argmin(axis=2) / SAMPLES
    # The marks' even spacing is a coordinate that all curves share.
    mark_coordinates = outlines.equally_spaced(positions.shape[1])[0]
    if outlines.closed:
        starts = positions[:, :1]
        on_curves = (on_curves - starts) % 1 + starts
        positions = np.hstack([positions, starts + 1])
        mark_coordinates = np.append(mark_coordinates, 1)
    coordinates = np.array([np.interp(row, marks, mark_coordinates) for row, marks in zip(on_curves, positions)])

    # The mean over the other curves, which on closed ones is a mean of angles.
    is_placed = np.isfinite(landmarks[..., 0])
    votes = is_placed * (np.exp(2j * np.pi * coordinates) if outlines.closed else coordinates)
    consensus = (votes.sum(axis=0) - votes) / np.maximum(is_placed.sum(axis=0) - is_placed, 1)
    if outlines.closed:
        consensus = np.angle(consensus) / (2 * np.pi) % 1
    expected = np.array([np.interp(row, mark_coordinates, marks) for row, marks in zip(consensus, positions)])
    return np.linalg.norm(outlines.at(expected) - landmarks, axis=2)


@dataclass(frozen=True, eq=False)
class Objective:
    """The cost of one stage, and its gradient.

    The parameters of each curve are its start and the logarithms of the gaps between its nodes, which keeps the nodes
    in order.
    """

    outlines: Outlines
    knots: np.ndarray
    """The nodes' positions when they are evenly spaced."""
    interpolation: np.ndarray
    """(nodes, marks): the marks' positions as combinations of the nodes'."""
    pole: np.ndarray
    """The mean shape, centred and of size 1, in whose tangent plane the shapes are compared."""
    curvatures: np.ndarray
    """Along each curve, times the root of their weight."""

    @classmethod
    def of(
        cls, outlines: Outlines, positions: np.ndarray, node_count: int, curvature: float, smoothing: float
    ) -> "Objective":
        """The objective about marks that are now at these positions."""
        knots = np.linspace(0, 1, node_count)
        even = outlines.equally_spaced(positions.shape[1])[0]
        interpolation = np.maximum(1 - np.abs(even - knots[:, None]) / knots[1], 0)
        points, _ = outlines.interpolate(outlines.curves, positions)
        pole = _normalised(_tangent_shapes(points, _normalised(points[0]))[0].mean(axis=0))
        return cls(outlines, knots, interpolation, pole, curvature**0.5 * outlines.curvatures(smoothing))

    def parameters(self, nodes: np.ndarray) -> np.ndarray:
        return np.hstack([nodes[:, :1] * len(self.knots), np.log(np.diff(nodes))]).ravel()

    def nodes(self, parameters: np.ndarray) -> np.ndarray:
        rows = parameters.reshape(-1, len(self.knots))
        log_gaps = rows[:, 1:]
        gaps = np.exp(log_gaps - log_gaps.max(axis=1, keepdims=True)) + 1e-9
        starts = rows[:, :1] / len(self.knots) if self.outlines.closed else np.zeros((len(rows), 1))
        return np.hstack([starts, starts + np.cumsum(gaps, axis=1) / gaps.sum(axis=1, keepdims=True)])

    def __call__(self, parameters: np.ndarray) -> tuple[float, np.ndarray]:
        """The cost and its gradient. Each `by_...` is the derivative of the cost so far by that quantity."""
        nodes = self.nodes(parameters)
        count = len(nodes)
        positions = nodes @ self.interpolation
        cost, by_position = self._description_length(positions)

        # Corresponding marks should have the same curvature.
        curvatures, curvature_slopes = self.outlines.interpolate(self.curvatures, positions)
        deviations = curvatures - curvatures.mean(axis=0)
        cost += count * np.mean(deviations**2)
        by_position += 2 * deviations * curvature_slopes * count / deviations.size

        # On average over the curves, the nodes should stay evenly spaced.
        drift = (nodes.mean(axis=0) - self.knots) / NODE_TOLERANCE
        cost += drift @ drift
        by_node = by_position @ self.interpolation.T + 2 * drift / NODE_TOLERANCE / count

        # On each curve, the gaps should not be too uneven. A gap moves all the nodes after it.
        gaps, even_gap = np.diff(nodes), self.knots[1]
        stretch = np.log(gaps / even_gap)
        cost += count * STRETCH_WEIGHT * np.mean(stretch**2)
        by_gap = np.cumsum(by_node[:, :0:-1], axis=1)[:, ::-1] + 2 * STRETCH_WEIGHT * stretch / gaps * even_gap

        # The gaps are the softmax of their parameters.
        by_log_gap = gaps * (by_gap - np.sum(gaps * by_gap, axis=1, keepdims=True))
        by_start = np.zeros((count, 1))
        if self.outlines.closed:
            by_start = by_node.sum(axis=1, keepdims=True) / len(self.knots)
        return cost, np.hstack([by_start, by_log_gap]).ravel()

    def _description_length(self, positions: np.ndarray) -> tuple[float, np.ndarray]:
        """The description length of the marks at these positions, and its derivative by them.

        With the centred shapes as the rows of `X`, and `X X' / (count - 1) = V diag(v) V'`, the derivative of each
        mode's cost is `1 / max(v, c)`. So that by `X` is `2 V diag(1 / max(v, c)) V' X / (count - 1)`.
        """
        count = len(positions)
        points, tangents = self.outlines.interpolate(self.outlines.curves, positions)
        shapes, factors = _tangent_shapes(points, self.pole)
        rows = (shapes - shapes.mean(axis=0)).view(float)
        is_tall = count > rows.shape[1]  # Either side's Gram matrix will do, so the smaller is taken.
        matrix = rows.T if is_tall else rows
        variances, vectors = np.linalg.eigh(matrix @ matrix.T / (count - 1))
        by_matrix = (vectors / np.maximum(variances, CUTOFF_SD**2)) @ (vectors.T @ matrix) * 2 / (count - 1)
        by_shape = np.ascontiguousarray(by_matrix.T if is_tall else by_matrix).view(complex)
        # Back through the division by each shape's factor, and through its centring.
        by_point = (by_shape - np.sum(shapes.conj() * by_shape, axis=1, keepdims=True) * self.pole) / factors.conj()
        by_point -= by_point.mean(axis=1, keepdims=True)
        return description_length(variances), (by_point.conj() * tangents).real


def _resampled(line: np.ndarray, closed: bool) -> np.ndarray:
    """A polyline at `SAMPLES` equal steps of its length."""
    if closed:
        line = np.append(line, line[0])
    lengths = np.append(0, np.cumsum(np.abs(np.diff(line))))
    return np.interp(np.linspace(0, lengths[-1], SAMPLES + 1), lengths, line)


def _normalised(points: np.ndarray) -> np.ndarray:
    """A shape, centred and of size 1."""
    centred = points - points.mean()
    return centred / np.linalg.norm(centred)


def _tangent_shapes(points: np.ndarray, pole: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Shapes in the tangent plane at a normalised pole, and the complex factor that each was divided by."""
    factors = points @ pole.conj()[:, None]
    return (points - points.mean(axis=1, keepdims=True)) / factors, factors


def _in_phase(curve: np.ndarray, reference: np.ndarray, closed: bool) -> np.ndarray:
    """The curve in the sense, and if closed from the start, in which it is most similar to the reference."""
    senses = np.array([curve, curve[::-1]])
    if not closed:
        return senses[np.abs(senses @ _normalised(reference).conj()).argmax()]
    # The circular cross-correlation tries every start at once.
    correlations = np.abs(np.fft.ifft(np.fft.fft(senses[:, :-1]) * np.fft.fft(_normalised(reference[:-1])).conj()))
    sense, start = np.unravel_index(correlations.argmax(), correlations.shape)
    return senses[sense, (np.arange(SAMPLES + 1) + start) % SAMPLES]
