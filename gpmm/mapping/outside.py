"""The value that a warped image takes where the moving image has no data."""

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.intensities import recognised_units
from gpmm.geometry.metadata import AIR_BELOW, QUANTITY_MODALITIES, ValueKind, modality, stated_kind

_RAW_AIR_BELOW = 75
"""In a CT that is stored as Hounsfield units plus 1024."""


def channels_of(image: sitk.Image) -> list[np.ndarray]:
    """A view of each channel of an image."""
    dimension = Grid.of(image).dimension
    array = sitk.GetArrayViewFromImage(image)
    if array.dtype.kind == "c":
        raise InputError("The image has complex values. Warp its real and imaginary parts separately.")
    return [array] if array.ndim == dimension else list(np.moveaxis(array, -1, 0))


def outside_values(image: sitk.Image, kind: ValueKind | None = None) -> list[float]:
    """For each channel, the `background` of a scan or a picture, and 0 for any image that may hold a quantity.

    Most files do not say what they hold. To continue the border of a dose would invent dose, whereas 0 does no harm to
    an MR. So such an image keeps its background only if that is a CT's air, or a floor below 0.
    """
    channels = channels_of(image)
    kind = kind or stated_kind(image)
    if kind in ("quantity", "labels") or (kind is None and modality(image) in QUANTITY_MODALITIES):
        return [0.0] * len(channels)
    is_picture = image.GetDepth() <= 1 and channels[0].dtype.kind == "u"
    is_scan = kind == "intensity" or modality(image) in ("CT", "MR") or is_picture
    return [background(channel) if is_scan else _evident_background(channel) for channel in channels]


def _evident_background(channel: np.ndarray) -> float:
    """The `background` of an image of unknown kind if it is evidently a scan's, and otherwise 0."""
    value = background(channel)
    border, inner = _samples(channel)
    if not len(border) or not len(inner) or _is_balanced(border):
        return 0.0
    if value < AIR_BELOW:
        return value
    if value < 0:  # A windowed CT, or a standardised MR
        is_floor = np.mean(np.abs(border - inner[0]) <= 0.02 * np.ptp(inner)) > 0.2
        return value if is_floor and inner[-1] > -value else 0.0
    return value if 0 < value < _RAW_AIR_BELOW and recognised_units(inner) == "hu+1024" else 0.0


def background(array: np.ndarray) -> float:
    """Find the value that surrounds the subject of a scan.

    Parameters
    ----------
    array
        The voxels.

    Returns
    -------
    float
        Its air if it has values below -500, else the value of an even border, else the border's darkest value.

    Examples
    --------
    >>> gpmm.transforms.background(np.pad(np.full((5, 5), 40), 3, constant_values=-1000))
    -1000.0
    """
    border, inner = _samples(array)
    for values in (border, inner):
        air = np.searchsorted(values, AIR_BELOW)
        if air > len(values) / 100:
            return float(values[air // 2])
    if not len(border):
        return float(inner[0]) if len(inner) else 0.0
    darkest, low, middle, high = border[(len(border) * np.array([0.01, 0.25, 0.5, 0.75])).astype(int)]
    is_even = len(inner) > 0 and high - low <= 0.02 * np.ptp(inner)
    return float(middle if is_even else darkest)


def _samples(array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sorted, finite values from the faces of an array, and from all of it."""
    faces = [np.moveaxis(array, k, 0)[[0, -1]].ravel() for k in range(array.ndim)]
    border = np.concatenate([face[:: 1 + face.size // 20_000] for face in faces]).astype(float)
    inner = array[(slice(None, None, 1 + int((array.size / 30_000) ** (1 / array.ndim))),) * array.ndim]
    return np.sort(border[np.isfinite(border)]), np.sort(inner[np.isfinite(inner)].astype(float))


def _is_balanced(ordered: np.ndarray) -> bool:
    """Whether sorted values lie evenly on both sides of 0, as those of a difference do."""
    return bool(np.abs(ordered + ordered[::-1]).mean() <= 0.5 * np.abs(ordered).mean())
