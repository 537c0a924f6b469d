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


class Picture:
    """An image that can be read at any points and resolution."""

    def __init__(self, image: sitk.Image) -> None:
        self.image, self.grid = image, Grid.of(image)
        self._levels: dict[float, tuple[np.ndarray, Grid]] = {}

    @cached_property
    def scan(self) -> Scan:
        return Scan.of(self.image)

    def read(self, points: np.ndarray, voxel: float) -> np.ndarray:
        if voxel not in self._levels:
            values = sitk.GetArrayViewFromImage(self.image).astype(np.float32)
            low, span = np.nanmin(values), np.nanmax(values) - np.nanmin(values) or 1
            level = Scan(np.nan_to_num((values - low) / span, copy=False), self.grid, None)
            level = level.at(voxel) if voxel > 1.01 * self.grid.spacing.min() else level
            self._levels[voxel] = level.values * span + low, level.grid
        values, grid = self._levels[voxel]
        return interpolate(values, grid.to_index(points).T.astype(np.float32, "C"))


Pictures = Sequence[Picture] | np.ndarray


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
        """With pixels of this size, or larger by steps of a quarter octave if there would be too many."""
        n, d = shape.shape
        try:
            hull = ConvexHull(shape)
        except QhullError as error:
            raise InputError("The landmarks enclose no area or volume. Place some round the anatomy.") from error
        excess = (hull.volume * MARGIN**d / MAX_PIXELS) ** (1 / d) / voxel
        voxel *= 2 ** max(np.ceil(4 * np.log2(excess)) / 4, 0)
        corners = np.vstack([np.eye(n), MARGIN * np.eye(n)[hull.vertices] + (1 - MARGIN) / n])
        mesh, grid = Delaunay(corners @ shape), Grid.around(corners @ shape, voxel)
        cells = mesh.find_simplex(points := grid.points())
        inside, cells = cells >= 0, cells[cells >= 0]
        if len(cells) < 16:
            raise InputError("The landmarks span only a few pixels. Check that they are in the images' unit.")
        affine = mesh.transform[cells]
        shares = np.einsum("pij,pj->pi", affine[:, :d], points[inside] - affine[:, d])
        shares = np.column_stack([shares, 1 - shares.sum(1)]).astype(np.float32)
        starts = np.arange(len(cells) + 1, dtype=np.int32) * (d + 1)
        weights = sparse.csr_array((shares.ravel(), mesh.simplices[cells].ravel(), starts), (len(cells), len(corners)))
        return cls(shape, voxel, grid, inside.reshape(grid.shape), corners.astype(np.float32), weights)

    def __len__(self) -> int:
        return self.weights.shape[0]

    def places(self, shape: np.ndarray) -> np.ndarray:
        """Where the pixels lie when the landmarks are at `shape`."""
        return self.weights @ (self.corners @ shape.astype(np.float32))

    def texture(self, picture: Picture, shape: np.ndarray) -> np.ndarray:
        return picture.read(self.places(shape), self.voxel)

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
        values, cover = (interpolate(self.painted(own), index) for own in (texture, np.ones(len(self))))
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

    decode = encode
