"""Anatomical planes, and the ways to draw on them. Pictures are (rows, columns, 3) arrays from 0 to 1."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from gpmm.pictures.charts import round_up
from gpmm.pictures.colours import grey, to_bytes

SIZE = 420
"""The longer side of a report's picture, in pixels."""
OVERLAY_KEY = {"fixed": "#f0f", "moving": "#0f0", "both": "#aaa"}

# The world directions that run down and to the right, and the letters at the left, right, top and bottom.
# As in radiology and in Slicer, the patient's right is on the left.
_PLANES = {
    "Axial": ((0, 1, 0), (1, 0, 0), "RLAP"),
    "Coronal": ((0, 0, -1), (1, 0, 0), "RLSI"),
    "Sagittal": ((0, 0, -1), (0, 1, 0), "APSI"),
}


@dataclass(frozen=True, eq=False)
class SliceView:
    """A plane of square pixels in world space."""

    name: str
    reference: sitk.Image
    """An empty image with the plane's geometry: its axes run right, down and, in 3D, away for one layer."""
    letters: str = ""

    @property
    def shape(self) -> tuple[int, int]:
        return self.reference.GetHeight(), self.reference.GetWidth()

    @property
    def pixel(self) -> float:
        """The side of a pixel, in millimetres."""
        return self.reference.GetSpacing()[0]

    @property
    def position(self) -> str:
        """Where a plane in 3D lies, as Slicer's slice bars give it: "S 12.0 mm"."""
        axis = int(np.abs(self._axes[:, 2]).argmax())
        coordinate = self.reference.GetOrigin()[axis]
        letters = "LPS" if coordinate >= 0 else "RAI"
        return f"{letters[axis]} {abs(coordinate):.1f} mm"

    @property
    def _axes(self) -> np.ndarray:
        return np.reshape(self.reference.GetDirection(), (self.reference.GetDimension(), -1))

    def project(self, points: np.ndarray) -> np.ndarray:
        """World points (n, d) as their column, their row and their depth behind the plane, all in pixels."""
        projected = (points - self.reference.GetOrigin()) @ self._axes / self.pixel
        return np.pad(projected, ((0, 0), (0, 3 - projected.shape[1])))

    def intensities(self, image: sitk.Image, transform: sitk.Transform | None = None) -> np.ndarray:
        """A fixed image, or a moving one through its transform, in this plane. It is NaN outside the image."""
        return self._resample(image, transform, sitk.sitkLinear, np.nan, sitk.sitkFloat32)

    def labels(self, image: sitk.Image, transform: sitk.Transform | None = None) -> np.ndarray:
        """A label image in this plane. It is 0 outside the image."""
        return self._resample(image, transform, sitk.sitkNearestNeighbor, 0, image.GetPixelID())

    def _resample(
        self, image: sitk.Image, transform: sitk.Transform | None, interpolator: int, outside: float, pixel_type: int
    ) -> np.ndarray:
        if transform is None:
            transform = sitk.Transform(image.GetDimension(), sitk.sitkIdentity)
        plane = sitk.Resample(image, self.reference, transform, interpolator, outside, pixel_type)
        return sitk.GetArrayFromImage(plane).reshape(self.shape)

    def framed(self, picture: np.ndarray) -> Image.Image:
        """The picture on a black margin that holds the orientation letters and a scale bar."""
        rows, columns = self.shape
        width = max(columns, SIZE // 3) + 40
        height = rows + 44
        image = Image.new("RGB", (width, height))
        image.paste(Image.fromarray(to_bytes(picture)), ((width - columns) // 2, 22))
        draw = ImageDraw.Draw(image)
        font = ImageFont.load_default(15)
        places = [(10, height / 2), (width - 10, height / 2), (width / 2, 11), (width / 2, height - 11)]
        for letter, place in zip(self.letters, places):
            draw.text(place, letter, "white", font, anchor="mm")
        bar_mm = round_up(self.pixel * width / 16)
        bar_end = width - 8
        draw.line([(bar_end - bar_mm / self.pixel, height - 4), (bar_end, height - 4)], "white", 2)
        draw.text((bar_end, height - 7), f"{bar_mm:g} mm", "white", ImageFont.load_default(13), anchor="rs")
        return image


def views(extent: np.ndarray, through: np.ndarray, size: int = SIZE) -> list[SliceView]:
    """The axial, coronal and sagittal planes through a point, wide enough for the points `extent`; in 2D, the plane."""
    low, high = extent.min(axis=0), extent.max(axis=0)
    middle = (low + high) / 2
    if len(through) == 2:
        return [SliceView("", _plane(np.eye(2), middle, high - low, size))]
    planes = []
    for name, (down, right, letters) in _PLANES.items():
        away = np.cross(right, down)
        centre = np.where(away, through, middle)
        planes.append(SliceView(name, _plane(np.column_stack([right, down, away]), centre, high - low, size), letters))
    return planes


def _plane(axes: np.ndarray, centre: np.ndarray, box: np.ndarray, size: int) -> sitk.Image:
    """An image whose first two `axes` span the sides of a `box` round `centre`, the longer in `size` pixels."""
    lengths = np.abs(axes.T[:2]) @ box
    pixel = max(lengths.max(), 1e-9) / (size - 1)
    counts = np.ones(len(axes), int)
    counts[:2] = np.maximum(np.rint(lengths / pixel) + 1, 2)
    image = sitk.Image(counts.tolist(), sitk.sitkUInt8)
    image.SetSpacing([pixel] * len(axes))
    image.SetDirection(axes.astype(float).ravel().tolist())
    image.SetOrigin((centre - pixel * axes @ (counts - 1) / 2).tolist())
    return image


def checkerboard(fixed: np.ndarray, moving: np.ndarray) -> np.ndarray:
    rows, columns = np.indices(fixed.shape) // (SIZE // 8)
    return grey(np.where((rows + columns) % 2, moving, fixed))


def overlay(fixed: np.ndarray, moving: np.ndarray) -> np.ndarray:
    """Fixed in magenta and moving in green, which add up to grey where they agree."""
    return np.nan_to_num(np.stack([fixed, moving, fixed], axis=-1))


def outline(regions: np.ndarray, valid: np.ndarray | None = None) -> np.ndarray:
    """The pixels at which a label changes, without the border of the `valid` area."""
    edges = ndimage.maximum_filter(regions, 2) != ndimage.minimum_filter(regions, 2)
    if valid is not None:
        edges &= ndimage.minimum_filter(valid, 5)
    return edges


def grid_lines(coordinates: np.ndarray) -> np.ndarray:
    """The opacity of lines, a pixel wide, where either of two (rows, columns) coordinates is a whole number."""
    change_per_pixel = np.hypot(*np.gradient(coordinates, axis=(1, 2)))
    pixels_from_line = np.abs(coordinates - np.rint(coordinates)) / np.maximum(change_per_pixel, 1e-9)
    return np.clip(1.1 - pixels_from_line, 0, 1).max(axis=0)


def cross_hair(shape: Sequence[int]) -> np.ndarray:
    """The pixels of a cross at the middle of a picture, which leaves the middle itself free."""
    offsets = np.abs(np.indices(shape) - np.reshape(shape, (2, 1, 1)) // 2)
    across, along = offsets.min(axis=0), offsets.max(axis=0)
    return (across == 0) & (along > 6) & (along < 30)
