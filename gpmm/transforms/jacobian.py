"""Local change of volume.

The determinant is the volume in the moving image of a unit of volume in the fixed image: above 1, the anatomy is
larger in the moving image. At or below 0, space is folded.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from gpmm.geometry.grid import Grid
from gpmm.geometry.volumes import new_image
from gpmm.parallel import parallel_map
from gpmm.transforms.chain import Chain, blocks
from gpmm.transforms.matrices import determinant
from gpmm.transforms.spline import Spline


@dataclass(frozen=True)
class JacobianRange:
    minimum: float
    maximum: float
    folds: int
    """The number of voxels at which space is turned inside out. A mirroring pose is not a fold."""
    voxels: int


def jacobian(transform: sitk.Transform, grid: Grid | sitk.Image) -> sitk.Image:
    """The determinant at each point of the fixed grid: moving volume over fixed volume, a mirroring pose aside."""
    grid = Grid.of(grid)
    image, array = new_image(grid.shape[::-1], np.dtype(np.float32))
    determinants = _determinants(transform, grid)

    def fill(box: tuple[slice, ...]) -> None:
        array[box] = determinants(box)

    parallel_map(fill, blocks(grid.shape))
    return grid.place(image)


def jacobian_range(transform: sitk.Transform, grid: Grid | sitk.Image) -> JacobianRange:
    """The extremes of `jacobian` and its folds, without holding the image."""
    grid = Grid.of(grid)
    determinants = _determinants(transform, grid)

    def summarise(box: tuple[slice, ...]) -> tuple[float, float, int]:
        values = determinants(box)
        return float(values.min()), float(values.max()), int(np.count_nonzero(values <= 0))

    lows, highs, folds = zip(*parallel_map(summarise, blocks(grid.shape)))
    return JacobianRange(min(lows), max(highs), sum(folds), grid.count)


def _determinants(transform: sitk.Transform, grid: Grid) -> Callable[[tuple[slice, ...]], np.ndarray]:
    """The function that gives the determinants in a box of the grid."""
    steps = list(Chain.of(transform, grid.dimension).steps)
    mirrors = sum(np.linalg.det(step) < 0 for step in steps if isinstance(step, np.ndarray))
    scale = (-1.0) ** mirrors
    if isinstance(steps[-1], np.ndarray):
        scale, steps = scale * np.linalg.det(steps[-1]), steps[:-1]
    chain = Chain(steps)

    def determinants(box: tuple[slice, ...]) -> np.ndarray:
        part = grid.crop(*box)
        if not steps:
            return np.full(part.shape, scale, np.float32)
        if all(isinstance(step, np.ndarray | Spline) for step in steps):
            return float(scale) * determinant(chain.slopes_on(part, np.float32)).reshape(part.shape)
        return float(scale) * _by_differences(chain, grid, box)

    return determinants


def _by_differences(chain: Chain, grid: Grid, box: tuple[slice, ...]) -> np.ndarray:
    """Central differences between voxels; one-sided at the grid's border, where a dense field ends."""
    spans = [range(n)[s] for n, s in zip(grid.shape, box)]
    wider = [slice(max(span.start - 1, 0), span.stop + 1) for span in spans]
    part = grid.crop(*wider)
    points = chain.on(part).reshape(-1, *part.shape)
    slopes = [
        np.gradient(points, axis=k + 1) if n > 1 else np.broadcast_to(step, points.T.shape).T
        for k, (n, step) in enumerate(zip(part.shape, grid.steps.T))
    ]
    inner = tuple(slice(span.start - s.start, span.stop - s.start) for span, s in zip(spans, wider))
    return determinant(np.stack(slopes, axis=1))[inner] / np.linalg.det(grid.steps)
