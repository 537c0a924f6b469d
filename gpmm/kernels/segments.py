"""A kernel in which each segment is rigid, and the tissue between the segments is soft."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from gpmm.errors import InputError
from gpmm.kernels.base import Kernel, Sum
from gpmm.kernels.linear import Rigid
from gpmm.kernels.regions import FADE_SLOPE, WeightMap, fade
from gpmm.kernels.shapes import Segments, Shape, ShapeLike, checked_softness, grid_round


def rigid_segments(
    soft: Kernel,
    bones: ShapeLike,
    segments: Segments = None,
    sd: float = 5,
    degrees: float = 5,
    softness: float | None = None,
    edge_strain: float | None = None,
) -> Sum:
    """Rigid here, soft elsewhere: each segment gets the six modes of a `Rigid`, and `soft` acts only outside them all.

    With a weight `w[b]` for each bone, which is 1 in it, and their sum `w`::

        (1 - w(x)) soft(x, y) (1 - w(y)) + sum over b of w[b](x) rigid[b](x, y) w[b](y)

    A bone drags the tissue within `softness` along, and shares it with its neighbours by the inverse fourth power of
    the distance. Bones that touch blend over one voxel. The rotations are linearised, as `Rigid` explains.

    Parameters
    ----------
    soft
        The kernel of the tissue.
    bones
        A segmentation, a label map, a mesh or a path.
    segments
        The names or label values of the rigid segments. By default, all.
    sd, degrees
        The standard deviations of each bone's shift, in millimetres, and of its rotation.
    softness
        How far a bone drags the tissue, in millimetres. By default, the median of what `region` gives the bones.
    edge_strain
        Keeps samples from folding beside the bones: the largest standard deviation of the strain that any term may make
        by fading there. Wide terms of `soft` then fade over more than `softness`, and a bone that lies close to another
        gets less than `sd` and `degrees`. By default there is no limit.

    Returns
    -------
    Sum
        The tissue, and one term for each bone, named "rigid" and its name.

    Examples
    --------
    >>> tissue = gpmm.kernels.BSpline(20, sd=2)
    >>> [term.label for term in gpmm.kernels.rigid_segments(tissue, "F.seg.nrrd").terms()]
    ['regional B-spline 20 mm', 'rigid ulna']
    """
    if edge_strain is not None and not 0 < edge_strain < np.inf:
        raise InputError(f"edge_strain must be a positive number, such as 0.1, not {edge_strain!r}.")
    shapes = Shape.all_of(bones, segments)
    surroundings = _Surroundings(shapes, checked_softness(softness, shapes))
    if edge_strain is None:
        parts = [soft.outside(surroundings.of_all)]
    else:
        parts = _gently_fading(soft, surroundings, edge_strain)
    for shape, weights in zip(shapes, surroundings.of_each()):
        rigid = Rigid(sd, degrees, shape.points().mean(0))
        if edge_strain is not None:
            strain = _largest_sd(rigid, shape.grid.corners()) * weights.steepest_slope
            factor = edge_strain / max(strain, edge_strain)
            rigid = Rigid(factor * sd, factor * degrees, rigid.centre)
        name = " ".join("".join(letter if letter.isprintable() else " " for letter in shape.name).split())
        parts.append(rigid.within(weights).named(f"rigid {name}"))
    return Sum(tuple(parts))


class _Surroundings:
    """Weights that are 1 in the bones, and fade over `softness`. Each bone's are computed in a box of one grid."""

    def __init__(self, shapes: Sequence[Shape], softness: float) -> None:
        self.shapes, self.softness = shapes, softness
        self.grid = grid_round(shapes, softness, max(softness / 8, shapes[0].grid.spacing.min()))
        self.cell = float(self.grid.spacing.max())
        self.boxes = [self._box(shape) for shape in shapes]
        self.distances = [shape.distances(self.grid.crop(*box)) for shape, box in zip(shapes, self.boxes)]
        # Interpolation blurs a weight by one cell, so a bone's plateau is one cell wider than the bone.
        self.fades = [fade((distances - self.cell) / softness) for distances in self.distances]

    @cached_property
    def of_all(self) -> WeightMap:
        """The weight of the nearest bone."""
        weights = np.zeros(self.grid.shape, np.float32)
        for box, faded in zip(self.boxes, self.fades):
            weights[box] = np.maximum(weights[box], faded)
        return WeightMap(self.grid, weights)

    def of_each(self) -> list[WeightMap]:
        """`of_all`, shared out among the bones by Shepard's inverse-distance weights."""
        claims = [
            faded / np.maximum(distances, self.cell / 100) ** 4 for faded, distances in zip(self.fades, self.distances)
        ]
        total = np.zeros(self.grid.shape, np.float32)
        for box, claim in zip(self.boxes, claims):
            total[box] += claim
        return [
            WeightMap(self.grid.crop(*box), self.of_all.values[box] * claim / np.maximum(total[box], 1e-30))
            for box, claim in zip(self.boxes, claims)
        ]

    def _box(self, shape: Shape) -> tuple[slice, ...]:
        corners = np.round(self.grid.to_index(shape.grid.corners())).astype(int)
        margin = shape.margin(self.softness, self.grid.spacing[0])
        return tuple(
            slice(max(low - margin, 0), high + margin + 1) for low, high in zip(corners.min(0), corners.max(0))
        )


def _gently_fading(soft: Kernel, surroundings: _Surroundings, edge_strain: float) -> list[Kernel]:
    """Each term of the tissue, outside weights whose slope times the term's sd is at most the strain.

    The softness doubles from one map to the next, so that terms share a few maps.
    """
    corners = np.vstack([shape.grid.corners() for shape in surroundings.shapes])
    maps, terms = {0: surroundings.of_all}, []
    for term in soft.terms():
        placed = term.rewritten(lambda node: node.placed(surroundings.grid) if isinstance(node, Kernel) else node)
        needed_softness = FADE_SLOPE * _largest_sd(placed, corners) / edge_strain
        doublings = int(np.ceil(np.log2(max(needed_softness / surroundings.softness, 1))))
        if doublings not in maps:
            maps[doublings] = _Surroundings(surroundings.shapes, surroundings.softness * 2**doublings).of_all
        terms.append(term.outside(maps[doublings]))
    return terms


def _largest_sd(kernel: Kernel, points: np.ndarray) -> float:
    """Of the displacement at any of the points, in any direction."""
    return float(np.sqrt(np.linalg.eigvalsh(kernel.diagonal(points)).max()))
