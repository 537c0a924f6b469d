"""Local change of volume.

The determinant is the volume in the moving image of a unit of volume in the fixed image: above 1, the anatomy is
larger in the moving image. At or below 0, space is folded.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from gpmm.geometry.grid import Box, Grid, new_image
from gpmm.mapping.chain import Chain
from gpmm.mapping.lattices import blocks
from gpmm.mapping.matrices import determinant
from gpmm.mapping.spline import Spline
from gpmm.parallel import parallel_map


@dataclass(frozen=True)
class JacobianRange:
    """The result of `jacobian_range`.

    Attributes
    ----------
    minimum, maximum : float
        The extremes of the determinant: moving volume over fixed volume.
    folds : int
        The number of voxels with a determinant of 0 or less, where space is turned inside out. A mirroring pose is
        not a fold.
    voxels : int
        The number of voxels that were looked at.

    Examples
    --------
    >>> gpmm.transforms.jacobian_range(sitk.ScaleTransform(2, (2, 1)), sitk.Image([4, 4], sitk.sitkUInt8))
    JacobianRange(minimum=2.0, maximum=2.0, folds=0, voxels=16)
    """

    minimum: float
    maximum: float
    folds: int
    voxels: int


def jacobian(transform: sitk.Transform, grid: Grid | sitk.Image) -> sitk.Image:
    """The determinant at each point of the fixed grid: moving volume over fixed volume, a mirroring pose aside."""
    grid = Grid.of(grid)
    image, array = new_image(grid.shape[::-1], np.dtype(np.float32))
    determinants = _determinants(transform, grid)

    def fill(box: Box) -> None:
        array[box] = determinants(box)

    parallel_map(fill, blocks(grid.shape))
    return grid.place(image)


def jacobian_range(transform: sitk.Transform, grid: Grid | sitk.Image) -> JacobianRange:
    """The extremes of `jacobian` and its folds, without holding the image."""
    grid = Grid.of(grid)
    determinants = _determinants(transform, grid)

    def summarise(box: Box) -> tuple[float, float, int]:
        values = determinants(box)
        return float(values.min()), float(values.max()), int(np.count_nonzero(values <= 0))

    lows, highs, folds = zip(*parallel_map(summarise, blocks(grid.shape)))
    return JacobianRange(min(lows), max(highs), sum(folds), grid.count)


def _determinants(transform: sitk.Transform, grid: Grid) -> Callable[[Box], np.ndarray]:
    """The function that gives the determinants in a box of the grid."""
    steps = list(Chain.of(transform, grid.dimension).steps)
    mirrors = sum(np.linalg.det(step) < 0 for step in steps if isinstance(step, np.ndarray))
    scale = (-1.0) ** mirrors
    if isinstance(steps[-1], np.ndarray):
        scale *= np.linalg.det(steps[-1])
        steps.pop()
    chain = Chain(steps)

    def determinants(box: Box) -> np.ndarray:
        part = grid.crop(*box)
        if not steps:
            return np.full(part.shape, scale, np.float32)
        if all(isinstance(step, np.ndarray | Spline) for step in steps):
            return float(scale) * determinant(chain.slopes_on(part, np.float32)).reshape(part.shape)
        return float(scale) * _by_differences(chain, grid, box)

    return determinants


def _by_differences(chain: Chain, grid: Grid, box: Box) -> np.ndarray:
    """Central differences between voxels; one-sided at the grid's border, where a dense field ends."""
    spans = [range(n)[s] for n, s in zip(grid.shape, box)]
    wider = [slice(max(span.start - 1, 0), span.stop + 1) for span in spans]
    part = grid.crop(*wider)
    points = chain.on(part).reshape(-1, *part.shape)
    slopes = []
    for axis, step in enumerate(grid.steps.T):
        if part.shape[axis] > 1:
            slopes.append(np.gradient(points, axis=axis + 1))
        else:  # Across a single slice, nothing is taken to change.
            slopes.append(np.broadcast_to(step, points.T.shape).T)
    inner = tuple(slice(span.start - s.start, span.stop - s.start) for span, s in zip(spans, wider))
    return determinant(np.stack(slopes, axis=1))[inner] / np.linalg.det(grid.steps)
