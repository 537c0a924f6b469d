"""The bones that a prior names: its terms that are a `Rigid` within a map of weights."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gpmm.geometry.grid import Grid
from gpmm.geometry.intensities import bounding_box
from gpmm.kernels import Kernel, Named, Rigid, Scaled, Sum, Weighted, WeightMap
from gpmm.kernels.node import Node
from gpmm.models.build import build
from gpmm.models.model import Model
from gpmm.registration.joints.placing import BoneMap

INSIDE = 0.999
"""The weight of a bone's own term in that bone."""
HELD_DEGREES = 1.0
"""A bone whose rotation has a smaller standard deviation is held still."""
FREE_DEGREES, FREE_SHARE = 5.0, 0.02
"""The standard deviations of a freed bone: of its rotation, and of its shift as a share of the anatomy's size."""


def bones_of(prior: Model | Kernel | None) -> BoneMap | None:
    """The bones of a prior, or None if it has none."""
    kernel = prior.kernel if isinstance(prior, Model) else prior
    maps = {term: weights for term in (kernel.terms() if kernel else ()) if (weights := _bone_weights(term))}
    if not maps:
        return None
    boxes = [weights.grid.crop(*bounding_box(weights.values > INSIDE)) for weights in maps.values()]
    grid = boxes[0].holding(np.vstack([box.corners() for box in boxes])).pad(3)
    labels = np.zeros(grid.shape, np.uint16)
    for value, (weights, box) in enumerate(zip(maps.values(), boxes), 1):
        index = np.rint(grid.to_index(box.corners())).astype(int)
        part = tuple(map(slice, index.min(0), index.max(0) + 1))
        labels[part][weights.on(grid.crop(*part)) > INSIDE] = value
    return BoneMap(labels, grid, [term.label.removeprefix("rigid ") for term in maps])


def with_free_bones(prior: Model | Kernel, size: float) -> Model | Kernel:
    """The prior with bones that can follow the images, for an anatomy of `size` millimetres."""
    if isinstance(prior, Kernel):
        return freed_kernel(prior, size)
    kernel = freed_kernel(prior.kernel, size)
    if kernel is prior.kernel:
        return prior
    return replace(build(kernel, prior.domain), pairs=prior.pairs, pose=prior.pose)


def freed_kernel(kernel: Kernel, size: float) -> Kernel:
    """A kernel may hold its bones almost still, so that they do not collide in its samples. This one does not."""

    def freed(node: Node) -> Node:
        if isinstance(node, Weighted) and isinstance(node.region, WeightMap) and isinstance(node.kernel, Rigid):
            rigid = node.kernel
            if 0 < rigid.degrees < HELD_DEGREES:
                return replace(node, kernel=replace(rigid, sd=max(rigid.sd, FREE_SHARE * size), degrees=FREE_DEGREES))
        return node

    return kernel.rewritten(freed)


def with_bones_in(kernel: Kernel, box: Grid) -> Kernel:
    """The kernel without the terms of bones that lie outside a box, as those beyond the other scan do."""

    def reaches_box(term: Kernel) -> bool:
        weights = _bone_weights(term)
        if weights is None:
            return True
        index = box.to_index(weights.grid.crop(*bounding_box(weights.values > 0)).corners())
        return bool((index.max(0) > 0).all() and (index.min(0) < np.array(box.shape) - 1).all())

    kept = tuple(filter(reaches_box, kernel.terms()))
    return Sum(kept) if 0 < len(kept) < len(kernel.terms()) else kernel


def _bone_weights(term: Kernel) -> WeightMap | None:
    while isinstance(term, Named | Scaled):
        term = term.kernel
    if isinstance(term, Weighted) and isinstance(term.kernel, Rigid) and isinstance(term.region, WeightMap):
        return term.region if term.region.values.max() > INSIDE else None
    return None
