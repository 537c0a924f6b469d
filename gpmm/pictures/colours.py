"""Colours and colour scales. A picture is a (rows, columns, 3) array of red, green and blue, from 0 to 1."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from PIL import ImageColor

Colour = str | Sequence[float] | np.ndarray
"""A CSS colour, or red, green and blue from 0 to 1."""

PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
"""Okabe and Ito's palette, which stays distinct with colour blindness."""
GREYS = ("black", "white")
SEQUENTIAL = ("#440154", "#3b528b", "#21918c", "#5ec962", "#fde725")
DIVERGING = ("#2166ac", "#92c5de", "#f7f7f7", "#f4a582", "#b2182b")
NO_DATA = "#2b3648"


@dataclass(frozen=True)
class ColourBar:
    """The legend of a colour scale. Its colours and its labels are evenly spaced, from one end to the other."""

    title: str
    colours: Sequence[str]
    labels: Sequence[str]


def to_rgb(colour: Colour) -> np.ndarray:
    if isinstance(colour, str):
        return np.array(ImageColor.getrgb(colour)[:3], np.float32) / 255
    return np.array(colour[:3], np.float32)


def to_hex(colour: Colour) -> str:
    return "#" + to_bytes(to_rgb(colour)).tobytes().hex()


def to_bytes(picture: np.ndarray) -> np.ndarray:
    """Values from 0 to 1 as whole numbers from 0 to 255."""
    return np.rint(255 * picture.clip(0, 1)).astype(np.uint8)


def colour_map(values: np.ndarray, colours: Sequence[str]) -> np.ndarray:
    """The colours of values from 0 to 1, on a scale of evenly spaced colours. NaN shows as `NO_DATA`."""
    stops = np.linspace(0, 1, len(colours))
    channels = np.transpose([to_rgb(colour) for colour in colours])
    table = np.column_stack([np.interp(np.linspace(0, 1, 256), stops, channel) for channel in channels])
    table = np.vstack([table, to_rgb(NO_DATA)]).astype(np.float32)
    rows = np.where(np.isnan(values), 256, np.rint(255 * values.clip(0, 1)))
    return table.take(rows.astype(np.intp), axis=0)


def grey(values: np.ndarray) -> np.ndarray:
    """Values from 0 to 1 as a picture."""
    return colour_map(values, GREYS)


def paint(picture: np.ndarray, opacity: ArrayLike, colour: Colour) -> np.ndarray:
    """The picture with a colour laid over it, at an opacity (rows, columns) from 0 to 1."""
    return picture + np.asarray(opacity, np.float32)[..., None] * (to_rgb(colour) - picture)
