"""A model's displacement as one cubic B-spline."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpmm.geometry.grid import Grid
from gpmm.kernels import Affine, Constant, Region, Rigid, WeightMap
from gpmm.kernels.bspline import SPLINE_VARIANCE
from gpmm.kernels.examples import mesh_vertices
from gpmm.models.bases.base import Basis, Places, SumBasis
from gpmm.models.bases.features import FeatureBasis
from gpmm.models.bases.modulated import ModulatedBasis
from gpmm.models.bases.newton import NewtonBasis
from gpmm.models.bases.separable import SplineBasis, spline_basis
from gpmm.models.bases.wrappers import MirroredBasis, TransformedBasis, WeightedBasis
from gpmm.transforms.spline import MAX_KNOTS, Spline

_MARGIN = 5
"""Samples beyond the box. An interpolation's guess at its ends is wrong, by four times less with each knot."""

_CORRECTIONS = 12
"""Passes over a mesh's vertices."""

Part = tuple[Basis, np.ndarray]
"""A term and its coefficients."""


def as_spline(
    basis: SumBasis,
    coefficients: np.ndarray,
    mean: Callable[[Places], np.ndarray | None],
    box: Grid,
    detail: float,
    tolerance: float,
) -> Spline:
    """The spline that follows `mean + B a` over a box, where `mean` gives (n, d) at any places, or None.

    Nested B-spline levels and affine terms collapse exactly. For other terms the knots start `detail` or more apart,
    and are halved until the error is under the tolerance or there would be too many. They stop at half of `detail` and
    of the basis's scale, since what is left then are kinks. A mesh's examples have steep slopes off the surface
    that are not worth following, so with them the knots stop sooner and the spline is corrected at the vertices.
    Outside the box the field fades to zero.
    """
    groups: dict[Region | None, list[Part]] = {}
    terms = [part for term, own in zip(basis.terms, basis.slices) for part in _opened(term, coefficients[own])]
    for term, own in terms:
        region, inner = (term.region, term.inner) if isinstance(term, WeightedBasis) else (None, term)
        groups.setdefault(region, []).append((inner, own))
    # Levels that share a region collapse first, so that only their sum is evaluated on the finer knots.
    collapsed, rest = {}, []
    for region, parts in groups.items():
        frame = _finest_frame([term for term, _ in parts])
        nested = [part for part in parts if frame and _nested(part[0], frame)]
        rest += [(WeightedBasis(t, region) if region else t, a) for t, a in parts if not (frame and _nested(t, frame))]
        if frame:
            padded = _cells(frame, box).pad(_MARGIN)
            collapsed[region] = Spline.through(_sum(nested, padded), padded)
    for region in [own for own in collapsed if own and None in collapsed and _on_knots(own, collapsed[None].knots)]:
        padded = collapsed[None].knots.pad(-1)
        weighted = Spline.through(collapsed.pop(region).on(padded) * region.on(padded), padded)
        collapsed[None] = Spline(weighted.knots, weighted.coefficients + collapsed[None].coefficients)
    if list(collapsed) == [None] and not rest and mean(box.crop(*[slice(1)] * box.dimension)) is None:
        return _cropped(collapsed[None]).faded()

    # Tables and mirror images are slow on fine knots. Four samples for each unit of their scale follow them to 0.1%.
    slow = MirroredBasis | FeatureBasis
    wide = [part for part in rest if isinstance(_under(part[0]), slow) and part[0].scale > 3 * basis.scale]
    splines = list(collapsed.items())
    for part in wide:
        coarse = Grid.around(box.corners(), part[0].scale / 4, box.direction).pad(3)
        splines.append((None, Spline.through(_sum([part], coarse), coarse)))
    rest = [part for part in rest if not any(part is other for other in wide)]

    def field(grid: Grid) -> np.ndarray:
        total, average = _sum(rest, grid), mean(grid)
        for region, spline in splines:
            total += spline.on(grid) if region is None else spline.on(grid) * region.on(grid)
        return total if average is None else total + average.T.reshape(total.shape)

    # Only knots that include the finest level's own can follow it closely.
    frame, spacing = _finest_frame([term for term, _ in terms]), max(basis.scale, detail)
    cells = Grid.around(box.corners(), spacing, box.direction) if frame is None else _cells(frame, box)
    meshes = [mesh for term, _ in terms if (mesh := _vertices(term)) is not None]
    finest = (0.99 if meshes else 0.7) * min(basis.scale, detail)
    while True:
        last = _halved(cells).pad(2).count > MAX_KNOTS or cells.spacing.max() < finest
        if last or cells.spacing.min() < 2 * spacing:
            spline = Spline.through(field(cells.pad(_MARGIN)), cells.pad(_MARGIN))
            # The middle of every other cell along each axis.
            probes = Grid(
                tuple(max(n // 2, 1) for n in cells.shape), cells.origin + cells.steps.sum(1) / 2, 2 * cells.steps
            )
            if last or np.linalg.norm(spline.on(probes) - field(probes), axis=0).max() <= tolerance:
                break
        cells = _halved(cells)
    if meshes and len(points := _thinned(np.vstack(meshes), _halved(cells))):
        wanted, average = basis.at(points).apply(coefficients).T, mean(points)
        spline = _corrected(spline, points, wanted if average is None else wanted + average)
    return _cropped(spline).faded()


def _vertices(term: Basis) -> np.ndarray | None:
    """Those of the mesh, if the term is a mesh's examples."""
    basis = _under(term)
    return mesh_vertices(basis.kernel) if isinstance(basis, FeatureBasis) else None


def _thinned(points: np.ndarray, grid: Grid) -> np.ndarray:
    """Those inside the grid, and at most one for each of its points."""
    points = points[grid.contains(points)]
    nearest = np.ravel_multi_index(np.round(grid.to_index(points)).astype(np.intp).T, grid.shape, "clip")
    return points[np.unique(nearest, return_index=True)[1]]


def _corrected(spline: Spline, points: np.ndarray, wanted: np.ndarray) -> Spline:
    """In each pass, every knot gains the weighted mean of the misses at the points that it moves."""
    knots = spline.knots
    matrix = spline_basis(knots, SPLINE_VARIANCE ** (knots.dimension / 2)).rows(points)
    # The constant lets a correction fade away from the points.
    weights = matrix.sum(0)[:, None] + 0.05
    coefficients = spline.coefficients.reshape(knots.dimension, -1).T.copy()
    for _ in range(_CORRECTIONS):
        coefficients += matrix.T @ (wanted - matrix @ coefficients) / weights
    return Spline(knots, np.ascontiguousarray(coefficients.T).reshape(spline.coefficients.shape))


def _opened(term: Basis, coefficients: np.ndarray) -> list[Part]:
    if isinstance(term, ModulatedBasis):
        return [(term.inner, term.modulated(coefficients))]
    return term.parts(coefficients) if isinstance(term, NewtonBasis) else [(term, coefficients)]


def _sum(parts: Sequence[Part], grid: Grid) -> np.ndarray:
    total = np.zeros((grid.dimension, *grid.shape))
    for term, coefficients in parts:
        total += term.at(grid).apply(coefficients).reshape(total.shape)
    return total


def _cropped(spline: Spline) -> Spline:
    """With two knots left beyond the cells on every side."""
    kept = [slice(_MARGIN - 1, 1 - _MARGIN)] * spline.knots.dimension
    return Spline(spline.knots.crop(*kept), spline.coefficients[:, *kept])


def _halved(cells: Grid) -> Grid:
    return Grid(tuple(2 * n - 1 for n in cells.shape), cells.origin, cells.steps / 2)


def _cells(frame: Grid, box: Grid) -> Grid:
    """The frame's knots that just enclose the box."""
    index = frame.to_index(box.corners())
    low, high = np.floor(index.min(0) + 1e-6), np.ceil(index.max(0) - 1e-6)
    return Grid(tuple(int(n) for n in high - low + 1), frame.to_world(low), frame.steps)


def _finest_frame(terms: Sequence[Basis]) -> Grid | None:
    bases = [_under(term) for term in terms]
    levels = [basis for basis in bases if isinstance(basis, SplineBasis)]
    return min(levels, key=lambda level: level.scale).frame if levels else None


def _nested(term: Basis, frame: Grid) -> bool:
    """Whether splines on these knots can hold the term exactly."""
    basis = _under(term, TransformedBasis)
    if not isinstance(basis, SplineBasis):
        return isinstance(basis, FeatureBasis) and isinstance(basis.kernel, Affine | Rigid | Constant)
    knots = frame.to_index(basis.frame.to_world(np.tri(frame.dimension + 1, frame.dimension, -1)))
    return basis.frame.axes_in(frame) is not None and np.allclose(knots, np.round(knots), atol=1e-4)


def _on_knots(region: Region, frame: Grid) -> bool:
    """Whether the weights are a spline on these knots. So is, very nearly, their product with a wider level."""
    if not (isinstance(region, WeightMap) and region.smooth and np.allclose(region.grid.steps, frame.steps)):
        return False
    index = frame.to_index(region.grid.origin)
    return np.allclose(index, np.round(index), atol=1e-4)


def _under(basis: Any, wrappers: Any = TransformedBasis | WeightedBasis) -> Basis:
    return _under(basis.inner, wrappers) if isinstance(basis, wrappers) else basis
