"""Files in and out. Readers give LPS millimetres or an InputError; writers leave a whole file or none."""

from gpmm.io.files.atomic import Outputs
from gpmm.io.files.text import write_json
from gpmm.io.images import IMAGE_SUFFIXES, VOLUME_SUFFIXES, as_image, as_images, read_image, write_image
from gpmm.io.landmarks import LANDMARK_SUFFIXES, as_landmarks, read_landmarks, write_landmarks
from gpmm.io.segmentations import as_segmentation, read_segmentation, write_segmentation
from gpmm.io.surfaces import SURFACE_SUFFIXES, as_surface, read_surface, write_surface
from gpmm.io.transforms import TRANSFORM_SUFFIXES, as_transform, read_transform, write_transform

__all__ = [
    "IMAGE_SUFFIXES",
    "LANDMARK_SUFFIXES",
    "SURFACE_SUFFIXES",
    "TRANSFORM_SUFFIXES",
    "VOLUME_SUFFIXES",
    "Outputs",
    "as_image",
    "as_images",
    "as_landmarks",
    "as_segmentation",
    "as_surface",
    "as_transform",
    "read_image",
    "read_landmarks",
    "read_segmentation",
    "read_surface",
    "read_transform",
    "write_image",
    "write_json",
    "write_landmarks",
    "write_segmentation",
    "write_surface",
    "write_transform",
]
