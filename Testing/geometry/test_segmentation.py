import numpy as np
import pytest
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.geometry.segmentation import Segmentation, is_label_map
from gpmm.io import read_image
from gpmm.workflows.forearms import forearm


def test_a_label_image_gives_segments_and_masks():
    array = np.zeros((4, 5, 6), np.float32)
    array[0], array[2, :2] = 15666, 16247
    segmentation = Segmentation.of(sitk.GetImageFromArray(array))
    assert [segment.value for segment in segmentation.segments] == [15666, 16247]
    assert np.array_equal(sitk.GetArrayFromImage(segmentation.mask()), array > 0)
    assert np.array_equal(sitk.GetArrayFromImage(segmentation.mask(16247)), array == 16247)
    with pytest.raises(InputError, match="15666, 16247"):
        segmentation.mask("liver")
    with pytest.raises(InputError, match="not a label map"):
        Segmentation.of(sitk.GetImageFromArray(array + 0.5))


def test_labels_are_told_from_intensities():
    arm = forearm(3)
    atlas = np.kron(np.random.default_rng(0).integers(0, 900, (12, 12, 12)), np.ones((3, 3, 3))).astype(np.float32)
    padded = sitk.ConstantPad(arm.image, [60, 60, 0], [60, 60, 0], -2048)
    assert all(map(is_label_map, [arm.segmentation.labels(), sitk.GetImageFromArray(atlas)]))
    assert not any(map(is_label_map, [arm.image, padded, sitk.GetImageFromArray(atlas / 7)]))


def test_real_labels_are_told_from_real_scans(data):
    labels = ["head_neck/pt_12_labels.nii.gz", "lung_followup/baseline_mask.mha"]
    scans = [
        "head_neck/pt_12_ct.nii.gz",
        "mouse_skulls/AKR_J_.nii.gz",
        "wrist/ulna.nii.gz",
        "faces2d/images/001_03.jpg",
    ]
    assert [name for name in labels + scans if is_label_map(read_image(data / name))] == labels
