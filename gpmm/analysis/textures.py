"""Textures: images read in the frame of a mean shape, so that their pixels correspond."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import SimpleITK as sitk
from scipy import sparse
from scipy.spatial import ConvexHull, Delaunay, QhullError

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.sampling import interpolate
from gpmm.registration.scan import Scan

MARGIN = 1.15
"""The frame is the landmarks' convex hull, enlarged by this factor so that it holds both sides of the outline."""
MAX_PIXELS = 150_000


class ImagePyramid:
    """An image that can be read at any points and resolution. Each resolution is computed once."""

    def __init__(self, image: sitk.Image) -> None:
        self.image = image
        self.grid = Grid.of(image)
        self._levels: dict[float, tuple[np.ndarray, Grid]] = {}

    @cached_property
    def scan(self) -> Scan:
        return Scan.of(self.image)

    def read(self, points: np.ndarray, voxel: float) -> np.ndarray:
        """The intensities at points (n, d), smoothed as for voxels of this size."""
        if voxel not in self._levels:
            self._levels[voxel] = self._level(voxel)
        values, grid = self._levels[voxel]
        return interpolate(values, grid.to_index(points).T.astype(np.float32, "C"))

    def _level(self, voxel: float) -> tuple[np.ndarray, Grid]:
        values = sitk.GetArrayViewFromImage(self.image).astype(np.float32)
        low, high = np.nanmin(values), np.nanmax(values)
        span = high - low if high > low else 1
        level = Scan(np.nan_to_num((values - low) / span, copy=False), self.grid, None)  # A scan runs from 0 to 1.
        if voxel > 1.01 * self.grid.spacing.min():
            level = level.at(voxel)
        return level.values * span + low, level.grid


ImagePyramids = Sequence[ImagePyramid] | np.ndarray


@dataclass(frozen=True, eq=False)
class TextureFrame:
    """The pixels within a triangulated shape. They follow its landmarks by a piecewise affine warp."""

    shape: np.ndarray
    voxel: float
    grid: Grid
    inside: np.ndarray
    corners: np.ndarray
    """The triangulation's vertices as combinations of the landmarks."""
    weights: sparse.csr_array
    """The pixels as combinations of those vertices."""

    @classmethod
    def of(cls, shape: np.ndarray, voxel: float) -> TextureFrame:
        """The frame of a shape, with pixels of this size, or larger by quarter octaves if there would be too many."""
        n, d = shape.shape
        try:
            hull = ConvexHull(shape)
        except QhullError as error:
            raise InputError("The landmarks enclose no area or volume. Place some round the anatomy.") from error
        excess = (hull.volume * MARGIN**d / MAX_PIXELS) ** (1 / d) / voxel
        voxel *= 2 ** max(np.ceil(4 * np.log2(excess)) / 4, 0)
        # The vertices are the landmarks, and those of their hull again, moved away from the centroid.
        corners = np.vstack([np.eye(n), MARGIN * np.eye(n)[hull.vertices] + (1 - MARGIN) / n])
        vertices = corners @ shape
        triangulation = Delaunay(vertices)
        grid = Grid.around(vertices, voxel)
        points = grid.points()
        cells = triangulation.find_simplex(points)
        inside = cells >= 0
        cells = cells[inside]
        if len(cells) < 16:
            raise InputError("The landmarks span only a few pixels. Check that they are in the images' unit.")
        # scipy gives each simplex the affine map to its first d barycentric coordinates.
        affine = triangulation.transform[cells]
        barycentric = np.einsum("pij,pj->pi", affine[:, :d], points[inside] - affine[:, d])
        barycentric = np.column_stack([barycentric, 1 - barycentric.sum(axis=1)]).astype(np.float32)
        row_starts = np.arange(len(cells) + 1, dtype=np.int32) * (d + 1)
        columns = triangulation.simplices[cells].ravel()
        weights = sparse.csr_array((barycentric.ravel(), columns, row_starts), (len(cells), len(corners)))
        return cls(shape, voxel, grid, inside.reshape(grid.shape), corners.astype(np.float32), weights)

    def __len__(self) -> int:
        return self.weights.shape[0]

    def places(self, shape: np.ndarray) -> np.ndarray:
        """Where the pixels lie when the landmarks are at `shape`."""
        return self.weights @ (self.corners @ shape.astype(np.float32))

    def texture(self, image: ImagePyramid, shape: np.ndarray) -> np.ndarray:
        """The intensity at each pixel, of an image whose landmarks are at `shape`."""
        return image.read(self.places(shape), self.voxel)

    def textures(self, images: ImagePyramids, shapes: np.ndarray) -> np.ndarray:
        return np.array([self.texture(image, shape) for image, shape in zip(images, shapes)])

    def painted(self, textures: np.ndarray, outside: float = 0) -> np.ndarray:
        """Textures (..., pixels) as arrays on the grid."""
        arrays = np.full((*textures.shape[:-1], *self.grid.shape), outside, np.float32)
        arrays[..., self.inside] = textures
        return arrays

    def image(self, texture: np.ndarray, shape: np.ndarray | None = None, outside: float = 0) -> sitk.Image:
        """A texture on the mean shape, or warped to another one."""
        if shape is None:
            return self.grid.image(self.painted(texture, outside))
        other = TextureFrame.of(shape, self.voxel)
        index = self.grid.to_index(other.places(self.shape)).T.astype(np.float32, "C")
        values = interpolate(self.painted(texture), index)
        cover = interpolate(self.painted(np.ones(len(self))), index)  # It undoes the fading at the frame's rim.
        return other.image(np.where(cover > 0.01, values / np.maximum(cover, 0.01), outside), None, outside)


class Coding(Protocol):
    """A linear map from textures (count, pixels) to the numbers that a model keeps of them, and back."""

    def encode(self, textures: np.ndarray) -> np.ndarray: ...
    def decode(self, codes: np.ndarray) -> np.ndarray: ...


Coder = Callable[[TextureFrame, np.ndarray], Coding]
"""Chooses a coding for training textures in a frame."""


class Pixels:
    """The coding that keeps everything."""

    def __init__(self, frame: TextureFrame, textures: np.ndarray) -> None:
        pass

    def encode(self, textures: np.ndarray) -> np.ndarray:
        return textures

    def decode(self, codes: np.ndarray) -> np.ndarray:
        return codes
