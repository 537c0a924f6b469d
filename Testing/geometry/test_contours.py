import numpy as np
import pytest
import SimpleITK as sitk

from gpmm.evaluation.report.anatomy import outline_levels
from gpmm.geometry.contours import bone_mask
from gpmm.geometry.intensities import Window


def test_bone_is_the_same_however_a_ct_is_stored():
    radius = np.linalg.norm(np.indices((40, 40, 40)) - 19.5, axis=0)
    hounsfield = np.interp(radius, [0, 6, 11, 17, 18], [1200, 1200, 40, 40, -1000])
    hounsfield = np.rint(hounsfield + np.random.default_rng(0).normal(0, 5, radius.shape)).astype(np.int16)
    levels = []
    for offset in (0, 1024):
        scan = sitk.GetImageFromArray(hounsfield + offset)
        assert np.array_equal(sitk.GetArrayFromImage(bone_mask(scan, "scan")), hounsfield >= 200)
        levels.append(outline_levels(scan, Window.of(hounsfield + offset, "scan")))
    assert len(levels[0]) == 2 and levels[1] == pytest.approx(levels[0])
