import numpy as np
import pytest
import SimpleITK as sitk

from benchmarks import jointed
from gpmm.errors import InputError
from gpmm.models.priors.bones import find_bones, flooded


def on_grid_of(image, bones):
    return sitk.GetArrayFromImage(sitk.Resample(bones.labels(), image, interpolator=sitk.sitkNearestNeighbor))


@pytest.mark.parametrize("offset", [0, 1024])
def test_the_bones_of_an_elbow_are_apart_and_hold_their_marrow(offset):
    pair = jointed.elbow(0, length=60)
    labels, truth = on_grid_of(pair.fixed, find_bones(pair.fixed + offset)), sitk.GetArrayFromImage(pair.labels)
    numbers = [np.unique(labels[truth == bone]).tolist() for bone in (1, 2, 3)]
    assert numbers[0] == [1] and sorted(numbers[1:]) == [[2], [3]]
    bridged = sitk.ConnectedComponent(pair.fixed > 250)
    assert sitk.GetArrayViewFromImage(sitk.RelabelComponent(bridged, 100)).max() < 3, "a threshold alone joins them"


def test_a_wide_cavity_is_not_marrow():
    radius = np.hypot(*np.mgrid[-70:70, -70:70])
    image = sitk.GetImageFromArray(np.select([radius < 50, radius < 56, radius < 62], [30, 900, 30], -1000.0))
    assert np.array_equal(on_grid_of(image, find_bones(image)) > 0, (radius >= 50) & (radius < 56))


def test_labels_meet_in_the_valley_between_them():
    density = np.array([[9.0, 8, 1, 7, 8, 8, 9, 9, 9, 9]])
    labels = flooded(np.array([[1, 0, 0, 0, 0, 0, 0, 0, 0, 2]], np.uint8), density > 0, density)[0]
    assert labels[:2].tolist() == [1, 1] and (labels[3:] == 2).all()


def test_an_image_without_bone_or_hounsfield_units_is_refused():
    values = np.random.default_rng(0).normal(30, 20, (40, 40))
    values[:10] = -1000
    with pytest.raises(InputError, match="shows no bone"):
        find_bones(sitk.GetImageFromArray(values))
    with pytest.raises(InputError, match="only in a CT"):
        find_bones(sitk.GetImageFromArray(9000 + 50 * values))
