import numpy as np
import pytest
import SimpleITK as sitk

from gpmm import InputError, io
from gpmm.geometry import metadata
from gpmm.transforms import warp

RANDOM = np.random.default_rng(0)
SHAPE = (12, 14, 16)
BLOB = np.exp(-np.sum((np.indices(SHAPE).T - np.array(SHAPE) / 2) ** 2, axis=-1).T / 20)
SHIFT = sitk.TranslationTransform(3, (8.4, 0.5, 0.5))


def image(array, dtype=np.float32):
    return sitk.GetImageFromArray(np.asarray(array).astype(dtype))


def warped(source, **options):
    return sitk.GetArrayFromImage(warp(source, SHIFT, source, **options))


QUANTITIES = {
    "dose": image(20 + 40 * BLOB),
    "even dose": image(np.full(SHAPE, 2.5)),
    "dose in cGy": image(30 + 6000 * BLOB, np.uint16),
    "PET": image(RANDOM.poisson(900 + 9000 * BLOB), np.int16),
    "small difference": image(RANDOM.normal(-3, 2, SHAPE) + 9 * BLOB),
    "difference of CTs": image(RANDOM.normal(0, 400, SHAPE), np.int16),
    "lesion that has gone": image(RANDOM.normal(0, 10, SHAPE) - 900 * (BLOB > 0.5), np.int16),
}


@pytest.mark.parametrize("name", QUANTITIES)
def test_a_quantity_is_zero_where_it_has_no_data_though_no_file_says_what_it_is(name):
    values = warped(QUANTITIES[name])
    assert values[:, :, :7].any() and not values[:, :, 8:].any()


@pytest.mark.parametrize("floor", [-1000, -125, -0.7])
def test_a_scan_keeps_its_background(floor):
    scan = image(np.where(BLOB > 0.3, RANDOM.normal(150, 10, SHAPE), floor))
    assert warped(scan)[:, :, 8:] == pytest.approx(floor)
    assert not warped(scan, values="quantity")[:, :, 8:].any()
    assert metadata.stated_kind(scan) is None


def test_a_ct_that_is_stored_1024_too_high_keeps_its_air():
    scan = image(np.where(BLOB > 0.3, np.random.default_rng(0).normal(1060, 30, SHAPE), 24), np.uint16)
    assert (warped(scan)[:, :, 8:] == 24).all()


@pytest.mark.parametrize(("count", "size"), [(24, (1, 1, 1)), (24, (3, 3, 1)), (300, (2, 2, 1))])
def test_small_touching_labels_gain_no_values(count, size):
    labels = np.pad(np.kron(7 * RANDOM.permutation(count).reshape(2, 3, -1) + 7, np.ones(size)), 9)
    assert set(np.unique(warped(image(labels, np.int16)))) <= set(np.unique(labels))


def test_an_image_that_misses_the_grid_is_refused():
    with pytest.raises(InputError, match="Nothing of it lands"):
        warp(QUANTITIES["dose"], sitk.TranslationTransform(3, (99, 0, 0)), QUANTITIES["dose"])


@pytest.mark.parametrize("suffix", [".nrrd", ".mha", ".nii", ".nii.gz"])
@pytest.mark.parametrize("kind", metadata.VALUE_KINDS)
def test_the_kind_survives_warping_and_files_and_the_frame_does_not(tmp_path, suffix, kind):
    source = metadata.set_value_kind(image(RANDOM.integers(0, 999, SHAPE), np.int16), kind)
    metadata.set_frame_of_reference(source, digest := metadata.frame_digest("1.2.3"))
    assert metadata.frame_of_reference(warp(source, SHIFT, source)) is None
    for written in (warp(source, SHIFT, source), source):
        io.write_image(written, path := tmp_path / f"a{suffix}")
        assert metadata.value_kind(io.read_image(path)) == kind
    theirs = sitk.ReadImage(path)
    assert sitk.Hash(theirs) == sitk.Hash(source)
    assert digest not in map(theirs.GetMetaData, theirs.GetMetaDataKeys())
    assert metadata.frame_of_reference(source) == digest


def test_a_header_copied_to_other_values_is_not_believed(tmp_path):
    for voxels, stale, kind in ((BLOB > 0.5, "quantity", "labels"), (BLOB, "labels", "intensity")):
        io.write_image(metadata.set_value_kind(image(voxels), stale), tmp_path / "a.nii")
        assert metadata.value_kind(io.read_image(tmp_path / "a.nii")) == kind
