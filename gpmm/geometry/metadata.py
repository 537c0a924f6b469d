"""What an image knows beside its voxels and geometry: the kind of its values, its modality and frame of reference.

Readers set these as SimpleITK metadata, which filters drop, as does a change to one of two shallow copies.
Only the kind is ever written to a file.
"""

import hashlib
from typing import Literal, cast, get_args

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError

ValueKind = Literal["intensity", "quantity", "labels"]
VALUE_KINDS: tuple[ValueKind, ...] = get_args(ValueKind)
QUANTITY_MODALITIES = ("RTDOSE", "PT", "NM")
KIND_KEY = "gpmm_value_kind"
AIR_BELOW = -500
"""Of scans, only CT has values below this, and they are air or padding."""

_MODALITY_KEY = "gpmm_modality"
_FRAME_KEY = "gpmm_frame_of_reference"
_FEW_VALUES = 64
_MIN_PATCH_VOXELS = 2.5
_SAMPLE_VOXELS = 1_000_000


def value_kind(image: sitk.Image) -> ValueKind:
    """What an image's values are, which decides how it is interpolated and what lies outside it.

    Parameters
    ----------
    image
        Any image. Its file or `set_value_kind` may have stated the kind; otherwise its content and modality decide.

    Returns
    -------
    str
        "labels", which are never blended; "quantity", such as dose or PET, which is 0 outside; or "intensity".

    Examples
    --------
    >>> from gpmm.geometry.metadata import value_kind
    >>> value_kind(sitk.Image([4, 4], sitk.sitkUInt8))
    'labels'
    """
    if kind := stated_kind(image):
        return kind
    if looks_like_labels(image):
        return "labels"
    return "quantity" if modality(image) in QUANTITY_MODALITIES else "intensity"


def stated_kind(image: sitk.Image) -> ValueKind | None:
    """The kind of an image's values, if its file or `set_value_kind` has stated it."""
    return cast(ValueKind | None, _field(image, KIND_KEY))


def set_value_kind(image: sitk.Image, kind: ValueKind) -> sitk.Image:
    """State what an image's values are.

    Parameters
    ----------
    image
        It is changed in place.
    kind
        "intensity", "quantity" or "labels".

    Returns
    -------
    SimpleITK.Image
        The same image.

    Examples
    --------
    >>> from gpmm.geometry.metadata import set_value_kind, value_kind
    >>> value_kind(set_value_kind(sitk.Image([4, 4], sitk.sitkFloat32), "quantity"))
    'quantity'
    """
    if kind not in VALUE_KINDS:
        raise InputError(f"{kind!r} is no kind of values. Choose one of: {', '.join(VALUE_KINDS)}.")
    image.SetMetaData(KIND_KEY, kind)
    return image


def modality(image: sitk.Image) -> str | None:
    """DICOM's Modality, such as "CT", "MR", "PT" or "RTDOSE", if the image's file gave it."""
    return _field(image, _MODALITY_KEY)


def set_modality(image: sitk.Image, name: str) -> None:
    """State an image's DICOM Modality, in place."""
    image.SetMetaData(_MODALITY_KEY, name)


def frame_of_reference(image: sitk.Image) -> str | None:
    """The `frame_digest` of the image's FrameOfReferenceUID, if it was read from DICOM that has one."""
    return _field(image, _FRAME_KEY)


def set_frame_of_reference(image: sitk.Image, digest: str) -> None:
    """State, in place, an image's frame of reference by its `frame_digest`."""
    image.SetMetaData(_FRAME_KEY, digest)


def frame_digest(uid: str) -> str:
    """A text that is equal for equal FrameOfReferenceUIDs, and from which the UID cannot be read."""
    return hashlib.sha256(uid.strip("\0 ").encode()).hexdigest()[:32]


def copy_metadata(source: sitk.Image, target: sitk.Image) -> sitk.Image:
    """Give `target` the stated kind, the modality and the frame of reference of `source`."""
    for key in (KIND_KEY, _MODALITY_KEY, _FRAME_KEY):
        if source.HasMetaDataKey(key):
            target.SetMetaData(key, source.GetMetaData(key))
    return target


def looks_like_labels(image: sitk.Image) -> bool:
    """Whether an image has whole numbers, and either few of them or each in patches, as measured values are not."""
    if image.GetNumberOfComponentsPerPixel() > 1:
        return False
    array = sitk.GetArrayViewFromImage(image)
    if array.dtype.kind == "c":
        return False
    planes = np.arange(0, len(array), 1 + array.size // _SAMPLE_VOXELS)
    if np.count_nonzero(array[planes] != array.flat[0]) < 1000:  # The sample can miss a small structure.
        planes = np.union1d([0], np.flatnonzero([(plane != array.flat[0]).any() for plane in array]))
    sample = array[planes]
    # A voxel starts a patch if it differs from the one before it along every axis.
    starts = sample != array[planes - 1]
    starts[0] = True
    for axis in range(1, array.ndim):
        along = np.moveaxis(sample, axis, 0)
        np.moveaxis(starts, axis, 0)[1:] &= along[1:] != along[:-1]
    values, voxels = np.unique(sample, return_counts=True)
    if not are_whole(values) or values[0] < AIR_BELOW:
        return False
    if len(values) <= _FEW_VALUES:
        return True
    patches = np.bincount(np.searchsorted(values, sample[starts]), minlength=len(values))
    return bool(np.median(voxels / np.maximum(patches, 1)) >= _MIN_PATCH_VOXELS)


def are_whole(values: np.ndarray) -> bool:
    """Whether all values are whole numbers that a label image can hold."""
    return values.dtype.kind in "iu" or bool(np.all((values == np.round(values)) & (np.abs(values) < 2**31)))


def _field(image: sitk.Image, key: str) -> str | None:
    return image.GetMetaData(key) if image.HasMetaDataKey(key) else None
