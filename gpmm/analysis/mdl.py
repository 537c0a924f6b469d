"""Correspondence of outlines by minimum description length, with Thodberg's node and curvature costs.

Points are complex numbers here, so that a similarity is one multiplication.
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
CUT = 0.003
"""Modes with a smaller standard deviation than this share of the shapes' radius cost their variance, not its log."""
NODE_TOLERANCE = 0.002
"""How far, as a share of the length, a node's mean place may drift for one unit of cost."""
CURVATURE = 10.0
STRETCH = 10.0
"""The weight of uneven gaps on one curve. The node cost holds only their mean, and lets one curve's marks pile up."""
STAGES = ((8, 24), (4, 16), (2, 10))
"""Coarse to fine: marks between nodes, and the samples over which curvature is smoothed."""


@dataclass(frozen=True, eq=False)
class Outlines:
    """Curves (count, SAMPLES + 1) at equal steps of length, which run the same way and start about the same place."""

    curves: np.ndarray
    closed: bool

    def at(self, places: np.ndarray) -> np.ndarray:
        """The points (count, n, 2) at these shares (count, n) of each curve's length."""
        points = self.read(self.curves, places)[0]
        return np.stack([points.real, points.imag], axis=-1)

    def equally_spaced(self, marks: int) -> np.ndarray:
        return np.tile(np.linspace(0, 1, marks, endpoint=not self.closed), (len(self.curves), 1))

    def read(self, table: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Values along the curves, and their slopes."""
        index = SAMPLES * (places % 1 if self.closed else places)
        below = np.clip(index.astype(int), 0, SAMPLES - 1)
        low, high = np.take_along_axis(table, below, 1), np.take_along_axis(table, below + 1, 1)
        return low + (index - below) * (high - low), SAMPLES * (high - low)

    def curvatures(self, smoothing: float) -> np.ndarray:
        """The turning of each curve over about `smoothing` samples, in radians."""
        steps = np.diff(self.curves)
        turns = np.angle(steps * np.roll(steps, 1, axis=1).conj())
        turns[:, 0] *= self.closed
        smooth = gaussian_filter1d(turns, smoothing, mode="wrap" if self.closed else "reflect") * 2.5 * smoothing
        return np.hstack([smooth, smooth[:, :1] if self.closed else smooth[:, -1:]])


def outlines_of(curves: Sequence[np.ndarray], closed: bool | None = None) -> Outlines:
    """Ordered points (any number, 2), whatever their start and sense. By default, ends that nearly meet are joined."""
    for number, curve in enumerate(curves, 1):
        if np.shape(curve)[1:] != (2,) or not np.isfinite(curve).all() or len(np.unique(curve, axis=0)) < 4:
            raise InputError(f"Outline {number} is not at least 4 different points in the plane z = constant.")
    if len(curves) < 3:
        raise InputError(f"Correspondence by description length takes at least 3 outlines, not {len(curves)}.")
    lines = [np.asarray(curve) @ [1, 1j] for curve in curves]
    if closed is None:
        meeting = {abs(line[0] - line[-1]) <= 2 * np.abs(np.diff(line)).max() for line in lines}
        if len(meeting) > 1:
            raise InputError("Some outlines look open and some closed. Say which they are, with --open or --closed.")
        closed = bool(meeting.pop())
    even = []
    for line in lines:
        line = np.append(line, line[0]) if closed else line
        length = np.append(0, np.cumsum(np.abs(np.diff(line))))
        even.append(np.interp(np.linspace(0, length[-1], SAMPLES + 1), length, line))
    model = even[0]
    for _ in range(2):
        even = [_phased(curve, model, closed) for curve in even]
        model = _aligned(np.array(even), _unit(model))[0].mean(0)
    return Outlines(np.array(even), closed)


def mdl_places(
    outlines: Outlines, marks: int = 64, curvature: float = CURVATURE, progress: Progress = silent
) -> np.ndarray:
    """(count, marks): where corresponding marks lie, as increasing shares of each curve's length.

    Nodes slide along the curves, with the marks evenly between them. The ends of open curves stay.
    """
    if not 16 <= marks <= 512 or not 0 <= curvature < np.inf:
        raise InputError("Give from 16 to 512 marks, and a curvature weight of 0 or more.")
    even = outlines.equally_spaced(marks)
    places, knots, nodes = even, np.array([0.0, 1.0]), np.tile([0.0, 1.0], (len(even), 1))
    for stage, (step, smoothing) in enumerate(STAGES):
        progress(stage / len(STAGES), "Sliding the nodes")
        old, knots = knots, np.linspace(0, 1, marks // step + 1)
        spread = np.maximum(1 - np.abs(even[0] - knots[:, None]) / knots[1], 0)
        pole = _unit(_aligned(points := outlines.read(outlines.curves, places)[0], _unit(points[0]))[0].mean(0))
        nodes = np.array([np.interp(knots, old, own) for own in nodes])
        start = np.hstack([nodes[:, :1] * len(knots), np.log(np.diff(nodes))])
        problem = outlines, knots, spread, pole, curvature**0.5 * outlines.curvatures(smoothing)
        with single_threaded_blas():
            found = minimize(_cost, start.ravel(), problem, "L-BFGS-B", True, options={"maxiter": 300, "ftol": 1e-6})
        nodes = _nodes(found.x.reshape(start.shape), outlines.closed)
        places = nodes @ spread
    return places


def description_length(variances: np.ndarray) -> float:
    """The cost of a model with these principal variances, of shapes of size 1."""
    ratios = variances / CUT**2
    return float(np.sum(np.minimum(ratios, 1) + np.log(np.maximum(ratios, 1))))


def landmark_errors(outlines: Outlines, places: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """(count, m): how far each curve's landmarks (count, m, 2) are from where the other curves' correspond to."""
    own = np.abs(outlines.curves[:, None] - (landmarks @ [1, 1j])[..., None]).argmin(2) / SAMPLES
    even, placed = outlines.equally_spaced(places.shape[1])[0], np.isfinite(landmarks[..., 0])
    if outlines.closed:
        own = (own - places[:, :1]) % 1 + places[:, :1]
        places, even = np.hstack([places, places[:, :1] + 1]), np.append(even, 1)
    shared = np.array([np.interp(*row, even) for row in zip(own, places)])
    votes = placed * (np.exp(2j * np.pi * shared) if outlines.closed else shared)
    others = (votes.sum(0) - votes) / np.maximum(placed.sum(0) - placed, 1)
    others = np.angle(others) / (2 * np.pi) % 1 if outlines.closed else others
    expected = np.array([np.interp(row, even, marks) for row, marks in zip(others, places)])
    return np.linalg.norm(outlines.at(expected) - landmarks, axis=2)


def _cost(
    flat: np.ndarray, outlines: Outlines, knots: np.ndarray, spread: np.ndarray, pole: np.ndarray, bends: np.ndarray
) -> tuple[float, np.ndarray]:
    """The description length with the further costs, and its gradient."""
    count = len(outlines.curves)
    nodes = _nodes(flat.reshape(count, -1), outlines.closed)
    places = nodes @ spread
    points, tangents = outlines.read(outlines.curves, places)
    aligned, factors = _aligned(points, pole)
    centred = aligned - aligned.mean(0)
    rows = centred.view(float)
    wide = rows if count <= rows.shape[1] else rows.T  # Either side's Gram matrix will do, so take the smaller.
    variances, vectors = np.linalg.eigh(wide @ wide.T / (count - 1))
    pull = (vectors / np.maximum(variances, CUT**2)) @ (vectors.T @ wide) * 2 / (count - 1)
    pull = np.ascontiguousarray(pull if wide is rows else pull.T).view(complex)
    pull = (pull - np.sum(aligned.conj() * pull, 1, keepdims=True) * pole) / factors.conj()
    by_place = ((pull - pull.mean(1, keepdims=True)).conj() * tangents).real
    bend, slope = outlines.read(bends, places)
    bend -= bend.mean(0)
    by_place += 2 * bend * slope * count / bend.size
    drift = (nodes.mean(0) - knots) / NODE_TOLERANCE
    by_node = by_place @ spread.T + 2 * drift / NODE_TOLERANCE / count
    gaps, by_gap = np.diff(nodes), np.cumsum(by_node[:, :0:-1], axis=1)[:, ::-1]
    stretch = np.log(gaps / knots[1])
    by_gap = by_gap + 2 * STRETCH * stretch / gaps * knots[1]
    by_start = by_node.sum(1, keepdims=True) * outlines.closed / len(knots)
    gradient = np.hstack([by_start, gaps * (by_gap - np.sum(gaps * by_gap, 1, keepdims=True))])
    further = count * (np.mean(bend**2) + STRETCH * np.mean(stretch**2)) + drift @ drift
    return description_length(variances) + further, gradient.ravel()


def _nodes(parameters: np.ndarray, closed: bool) -> np.ndarray:
    """From a start and the logarithms of the gaps, which keeps the nodes in order."""
    gaps = np.exp(parameters[:, 1:] - parameters[:, 1:].max(1, keepdims=True)) + 1e-9
    start = closed * parameters[:, :1] / parameters.shape[1]
    return np.hstack([start, start + np.cumsum(gaps, 1) / gaps.sum(1, keepdims=True)])


def _unit(points: np.ndarray) -> np.ndarray:
    return (points - points.mean()) / np.linalg.norm(points - points.mean())


def _aligned(points: np.ndarray, pole: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Shapes in the tangent plane at a centred pole of size 1, and what each was divided by."""
    factors = points @ pole.conj()[:, None]
    return (points - points.mean(1, keepdims=True)) / factors, factors


def _phased(curve: np.ndarray, model: np.ndarray, closed: bool) -> np.ndarray:
    """The curve in the sense, and if closed from the start, in which it is most similar to the model."""
    senses = np.array([curve, curve[::-1]])
    if not closed:
        return senses[np.abs(senses @ _unit(model).conj()).argmax()]
    likeness = np.abs(np.fft.ifft(np.fft.fft(senses[:, :-1]) * np.fft.fft(_unit(model[:-1])).conj()))
    sense, start = np.unravel_index(likeness.argmax(), likeness.shape)
    return senses[sense, (np.arange(SAMPLES + 1) + start) % SAMPLES]
