"""Anatomical planes, and the ways to draw on them. Pictures are (rows, columns, 3) arrays from 0 to 1."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike
from PIL import Image, ImageColor, ImageDraw, ImageFont
from scipy import ndimage

from gpmm.evaluation.report.plots import round_up
from gpmm.geometry.grid import Grid
from gpmm.transforms import probe

SIZE = 420
"""The longer side of a picture, in pixels."""

NO_DATA = "#2b3648"

# The world directions that run down and to the right, and the letters at the left, right, top and bottom.
# As in radiology and in Slicer, the patient's right is on the left.
_PLANES = {
    "Axial": ((0, 1, 0), (1, 0, 0), "RLAP"),
    "Coronal": ((0, 0, -1), (1, 0, 0), "RLSI"),
    "Sagittal": ((0, 0, -1), (0, 1, 0), "APSI"),
}


@dataclass(frozen=True, eq=False)
class SliceView:
    """A plane of square pixels. In 3D its grid has one layer."""

    name: str
    grid: Grid
    letters: str = ""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.grid.shape[-2:]

    @property
    def pixel(self) -> float:
        return float(self.grid.spacing[-1])

    def of(self, image: sitk.Image, transform: sitk.Transform | None = None) -> np.ndarray:
        """A fixed image, or a moving one through its transform, in this plane; NaN outside it."""
        identity = sitk.Transform(self.grid.dimension, sitk.sitkIdentity)
        return probe(image, identity if transform is None else transform, self.grid).reshape(self.shape)

    def finish(self, picture: np.ndarray) -> Image.Image:
        """The picture on a black margin that holds the orientation letters and a scale bar."""
        rows, columns = self.shape
        width, height = max(columns, SIZE // 3) + 40, rows + 44
        image = Image.new("RGB", (width, height))
        image.paste(Image.fromarray(np.rint(255 * picture.clip(0, 1)).astype(np.uint8)), ((width - columns) // 2, 22))
        draw, font = ImageDraw.Draw(image), ImageFont.load_default(15)
        places = [(10, height / 2), (width - 10, height / 2), (width / 2, 11), (width / 2, height - 11)]
        for letter, place in zip(self.letters, places):
            draw.text(place, letter, "white", font, anchor="mm")
        length = round_up(self.pixel * width / 16)
        start = width - 8 - length / self.pixel
        draw.line([(start, height - 4), (width - 8, height - 4)], "white", 2)
        draw.text((width - 8, height - 7), f"{length:g} mm", "white", ImageFont.load_default(13), anchor="rs")
        return image


def views(extent: np.ndarray, through: np.ndarray, size: int = SIZE) -> list[SliceView]:
    """The axial, coronal and sagittal planes through a point, wide enough for the points `extent`; in 2D, the plane."""
    low, high = extent.min(0), extent.max(0)

    def plane(axes: np.ndarray, centre: np.ndarray) -> Grid:
        lengths = np.abs(axes.T) @ (high - low)
        pixel = lengths[-2:].max() / (size - 1)
        shape = (1,) * (len(axes) - 2) + tuple(max(round(length / pixel) + 1, 2) for length in lengths[-2:])
        return Grid(shape, centre - pixel * axes @ (np.array(shape) - 1) / 2, pixel * axes)

    if len(through) == 2:
        return [SliceView("", plane(np.eye(2)[:, ::-1], (low + high) / 2))]
    planes = []
    for name, (down, right, letters) in _PLANES.items():
        normal = np.cross(down, right)
        grid = plane(np.column_stack([normal, down, right]), np.where(normal, through, (low + high) / 2))
        planes.append(SliceView(name, grid, letters))
    return planes


def grey(values: np.ndarray) -> np.ndarray:
    """Values from 0 to 1 as a picture."""
    return colour_map(values, ("black", "white"))


def colour_map(values: np.ndarray, colours: Sequence[str]) -> np.ndarray:
    """Values from 0 to 1 along evenly spaced colours; NaN shows as no data."""
    stops = np.linspace(0, 1, len(colours))
    table = np.stack([np.interp(np.linspace(0, 1, 256), stops, part) for part in zip(*map(_rgb, colours))], -1)
    missing = np.isnan(values)
    index = np.where(missing, 256, np.rint(255 * values.clip(0, 1))).astype(np.intp)
    return np.vstack([table, _rgb(NO_DATA)]).astype(np.float32).take(index, axis=0)


def checkerboard(fixed: np.ndarray, moving: np.ndarray) -> np.ndarray:
    rows, columns = np.indices(fixed.shape) // (SIZE // 8)
    return grey(np.where((rows + columns) % 2, moving, fixed))


def overlay(fixed: np.ndarray, moving: np.ndarray) -> np.ndarray:
    """Fixed in magenta and moving in green, which add up to grey where they agree."""
    return np.nan_to_num(np.stack([fixed, moving, fixed], -1))


def outline(regions: np.ndarray, known: np.ndarray | None = None) -> np.ndarray:
    """The pixels at which a label changes, without the border of the `known` area."""
    edges = ndimage.maximum_filter(regions, 2) != ndimage.minimum_filter(regions, 2)
    return edges if known is None else edges & ndimage.minimum_filter(known, 5)


def grid_lines(coordinates: np.ndarray) -> np.ndarray:
    """The opacity of lines, a pixel wide, where either of two (rows, columns) coordinates is a whole number."""
    slopes = np.hypot(*np.gradient(coordinates, axis=(1, 2)))
    distances = np.abs(coordinates - np.rint(coordinates)) / np.maximum(slopes, 1e-9)
    return np.clip(1.1 - distances, 0, 1).max(0)


def cross_hair(shape: Sequence[int]) -> np.ndarray:
    """The pixels of a cross at the middle of a picture, which leaves the middle itself free."""
    distances = np.abs(np.indices(shape) - np.reshape(shape, (2, 1, 1)) // 2)
    return (distances.min(0) == 0) & (distances.max(0) > 6) & (distances.max(0) < 30)


def paint(picture: np.ndarray, opacity: ArrayLike, colour: str) -> np.ndarray:
    return picture + np.asarray(opacity, np.float32)[..., None] * (_rgb(colour) - picture)


def _rgb(colour: str) -> np.ndarray:
    return np.array(ImageColor.getrgb(colour), np.float32) / 255
