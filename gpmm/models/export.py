"""A model's displacement as one cubic B-spline."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from types import UnionType

import numpy as np

from gpmm.geometry.grid import Grid
from gpmm.kernels import Affine, Constant, Region, Rigid, WeightMap
from gpmm.kernels.examples import mesh_vertices
from gpmm.mapping.spline import MAX_KNOTS, Spline
from gpmm.models.bases.base import Basis, Places, SumBasis
from gpmm.models.bases.features import FeatureBasis
from gpmm.models.bases.modulated import ModulatedBasis
from gpmm.models.bases.radial import LocalisedBasis
from gpmm.models.bases.separable import SplineBasis, weighted_splines
from gpmm.models.bases.wrappers import MirroredBasis, TransformedBasis, WeightedBasis, WrappedBasis
from gpmm.models.low_rank.newton import NewtonBasis

_MARGIN = 5
"""Samples beyond the box. An interpolation's guess at its ends is wrong, by four times less with each knot."""

_DENSITY = 4
"""So many samples for each unit of its scale follow a smooth field to 0.1%."""

_CORRECTIONS = 12
"""The passes that correct a spline at a mesh's vertices."""

Part = tuple[Basis, np.ndarray]
"""A term and its coefficients."""
RegionalSplines = dict[Region | None, Spline]
"""Splines that each act with the weights of a region, or everywhere."""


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
    parts = [part for term, rows in zip(basis.terms, basis.slices) for part in _opened(term, coefficients[rows])]
    collapsed, remaining = _collapsed(parts, box)
    has_mean = mean(box.crop(*[slice(1)] * box.dimension)) is not None
    if list(collapsed) == [None] and not remaining and not has_mean:
        return _cropped(collapsed[None]).faded()

    splines = list(collapsed.items())
    sampled = []
    for term, term_coefficients in remaining:
        # Tables and mirror images are slow on fine knots.
        if isinstance(_unwrapped(term), MirroredBasis | FeatureBasis) and term.scale > 3 * basis.scale:
            coarse = Grid.around(box.corners(), term.scale / _DENSITY, box.direction).pad(3)
            splines.append((None, Spline.through(_sum([(term, term_coefficients)], coarse), coarse)))
        else:
            sampled.append((_with_interpolated_weights(term), term_coefficients))

    def field(grid: Grid) -> np.ndarray:
        total = _sum(sampled, grid)
        for region, spline in splines:
            total += spline.on(grid) if region is None else spline.on(grid) * region.on(grid)
        average = mean(grid)
        return total if average is None else total + average.T.reshape(total.shape)

    # Only knots that include the finest level's own can follow it closely.
    frame = _finest_frame([term for term, _ in parts])
    spacing = max(basis.scale, detail)
    cells = Grid.around(box.corners(), spacing, box.direction) if frame is None else _cells(frame, box)
    meshes = [mesh for term, _ in parts if (mesh := _vertices(term)) is not None]
    min_spacing = (0.99 if meshes else 0.7) * min(basis.scale, detail)
    while True:
        is_last = _halved(cells).pad(2).count > MAX_KNOTS or cells.spacing.max() < min_spacing
        if is_last or cells.spacing.min() < 2 * spacing:
            spline = Spline.through(field(cells.pad(_MARGIN)), cells.pad(_MARGIN))
            probes = _probes(cells)
            if is_last or np.linalg.norm(spline.on(probes) - field(probes), axis=0).max() <= tolerance:
                break
        cells = _halved(cells)
    if meshes and len(points := _thinned(np.vstack(meshes), _halved(cells))):
        displacements, average = basis.at(points).apply(coefficients).T, mean(points)
        spline = _corrected(spline, points, displacements if average is None else displacements + average)
    return _cropped(spline).faded()


def _collapsed(parts: Sequence[Part], box: Grid) -> tuple[RegionalSplines, list[Part]]:
    """One spline for the nested levels and affine terms of each region, and the parts that are left over."""
    groups: dict[Region | None, list[Part]] = {}
    for term, coefficients in parts:
        if isinstance(term, WeightedBasis):
            groups.setdefault(term.region, []).append((term.inner, coefficients))
        else:
            groups.setdefault(None, []).append((term, coefficients))

    splines: RegionalSplines = {}
    remaining: list[Part] = []
    for region, group in groups.items():
        frame = _finest_frame([term for term, _ in group])
        nested = []
        for term, coefficients in group:
            if frame is not None and _fits_knots(term, frame):
                nested.append((term, coefficients))
            else:
                remaining.append((term if region is None else WeightedBasis(term, region), coefficients))
        if frame is not None:
            padded = _cells(frame, box).pad(_MARGIN)
            splines[region] = Spline.through(_sum(nested, padded), padded)

    for region in list(splines):
        if region is not None and None in splines and _region_fits_knots(region, splines[None].knots):
            padded = splines[None].knots.pad(-1)
            weighted = Spline.through(splines.pop(region).on(padded) * region.on(padded), padded)
            splines[None] = Spline(weighted.knots, weighted.coefficients + splines[None].coefficients)
    return splines, remaining


def _probes(cells: Grid) -> Grid:
    """The middle of every other cell along each axis, where a spline through the corners is least accurate."""
    return Grid(tuple(max(n // 2, 1) for n in cells.shape), cells.origin + cells.steps.sum(1) / 2, 2 * cells.steps)


def _vertices(term: Basis) -> np.ndarray | None:
    """The mesh's vertices, if the term is a mesh's examples."""
    basis = _unwrapped(term)
    return mesh_vertices(basis.kernel) if isinstance(basis, FeatureBasis) else None


def _thinned(points: np.ndarray, grid: Grid) -> np.ndarray:
    """The points inside the grid, and at most one for each point of the grid."""
    points = points[grid.contains(points)]
    nearest = np.ravel_multi_index(np.round(grid.to_index(points)).astype(np.intp).T, grid.shape, "clip")
    return points[np.unique(nearest, return_index=True)[1]]


def _corrected(spline: Spline, points: np.ndarray, displacements: np.ndarray) -> Spline:
    """In each pass, every knot gains the weighted mean of the misses at the points that it moves."""
    knots = spline.knots
    matrix = weighted_splines(knots).rows(points)
    # The constant lets a correction fade away from the points.
    weights = matrix.sum(0)[:, None] + 0.05
    coefficients = spline.coefficients.reshape(knots.dimension, -1).T.copy()
    for _ in range(_CORRECTIONS):
        coefficients += matrix.T @ (displacements - matrix @ coefficients) / weights
    return Spline(knots, np.ascontiguousarray(coefficients.T).reshape(spline.coefficients.shape))


def _opened(term: Basis, coefficients: np.ndarray) -> list[Part]:
    """The same field from plainer bases, where there are any."""
    if isinstance(term, ModulatedBasis):
        return [(term.inner, term.modulated(coefficients))]
    return term.parts(coefficients) if isinstance(term, NewtonBasis) else [(term, coefficients)]


def _with_interpolated_weights(term: Basis) -> Basis:
    """Localised examples need fine knots, whereas their weights, which take most of the time, are smooth."""
    if isinstance(term, WrappedBasis):
        return replace(term, inner=_with_interpolated_weights(term.inner))
    if isinstance(term, LocalisedBasis):
        return replace(term, radial=replace(term.radial, density=_DENSITY))
    return term


def _sum(parts: Sequence[Part], grid: Grid) -> np.ndarray:
    """The field of all the parts, (d, *grid.shape)."""
    total = np.zeros((grid.dimension, *grid.shape))
    for term, coefficients in parts:
        total += term.at(grid).apply(coefficients).reshape(total.shape)
    return total


def _cropped(spline: Spline) -> Spline:
    """The spline with two knots left beyond the cells on every side."""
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
    """The knots of the finest B-spline level among the terms."""
    bases = [_unwrapped(term) for term in terms]
    levels = [basis for basis in bases if isinstance(basis, SplineBasis)]
    return min(levels, key=lambda level: level.scale).frame if levels else None


def _fits_knots(term: Basis, frame: Grid) -> bool:
    """Whether splines on these knots can hold the term exactly."""
    basis = _unwrapped(term, TransformedBasis)
    if not isinstance(basis, SplineBasis):
        return isinstance(basis, FeatureBasis) and isinstance(basis.kernel, Affine | Rigid | Constant)
    knots = frame.to_index(basis.frame.to_world(np.tri(frame.dimension + 1, frame.dimension, -1)))
    return basis.frame.axes_in(frame) is not None and np.allclose(knots, np.round(knots), atol=1e-4)


def _region_fits_knots(region: Region, frame: Grid) -> bool:
    """Whether the weights are a spline on these knots. So is, very nearly, their product with a wider level."""
    if not (isinstance(region, WeightMap) and region.smooth and np.allclose(region.grid.steps, frame.steps)):
        return False
    index = frame.to_index(region.grid.origin)
    return np.allclose(index, np.round(index), atol=1e-4)


def _unwrapped(basis: Basis, wrappers: type | UnionType = TransformedBasis | WeightedBasis) -> Basis:
    """The basis within wrappers of these kinds, which by default are those that leave its places alone."""
    while isinstance(basis, wrappers) and isinstance(basis, WrappedBasis):
        basis = basis.inner
    return basis
