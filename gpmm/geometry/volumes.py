"""Images filled in place, which saves a copy of the whole volume."""

import ctypes
from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk


def new_image(size: Sequence[int], dtype: np.dtype, components: int = 1) -> tuple[sitk.Image, np.ndarray]:
    """An image, and a writable view of its voxels."""
    pixel = sitk.GetImageFromArray(np.zeros((1, 1, 1), dtype), isVector=components > 1).GetPixelID()
    image = sitk.Image([int(length) for length in size], pixel, components)
    return image, writable(image)


def writable(image: sitk.Image) -> np.ndarray:
    """The voxels of an image that nothing else shares, in a view that lasts as long as it does."""
    view = sitk.GetArrayViewFromImage(image)
    memory = (ctypes.c_char * view.nbytes).from_address(view.ctypes.data)
    return np.frombuffer(memory, view.dtype).reshape(view.shape)
