import gzip
import struct
import zlib

import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image
from scipy.spatial.transform import Rotation

from gpmm import io
from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.segmentation import Segment, Segmentation

GRID = Grid((20, 30, 40), np.array([-30.0, 12, 400]), Rotation.from_rotvec([0.3, 0.2, 1]).as_matrix() * [3, 0.7, 0.8])


def noise(dtype=np.int16):
    return GRID.image(np.random.default_rng(0).integers(0, 100, GRID.shape).astype(dtype))


def assert_same(found, expected):
    assert Grid.of(found).matches(Grid.of(expected))
    assert found.GetPixelID() == expected.GetPixelID()
    assert np.array_equal(sitk.GetArrayFromImage(found), sitk.GetArrayFromImage(expected), equal_nan=True)


def patched_nifti(path, image, *fields):
    sitk.WriteImage(image, path)
    raw = bytearray(path.read_bytes())
    for offset, layout, *values in fields:
        struct.pack_into(layout, raw, offset, *values)
    path.write_bytes(raw)
    return path


@pytest.mark.parametrize("suffix", io.VOLUME_SUFFIXES)
@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float64])
def test_we_and_simpleitk_read_each_other_without_identifiers(tmp_path, suffix, dtype):
    folder = tmp_path / "Jörg 骨" / "a b"
    folder.mkdir(parents=True)
    image = noise(dtype)
    for key in ("0010|0010", "descrip"):
        image.SetMetaData(key, "Doe^Jane")
    sitk.WriteImage(image, folder / f"theirs{suffix}", dtype is np.int16)
    found = io.read_image(folder / f"theirs{suffix}")
    assert_same(found, image)
    assert not found.GetMetaDataKeys()
    io.write_image(image, folder / f"ours{suffix}")
    ours = sitk.ReadImage(folder / f"ours{suffix}")
    assert_same(ours, image)
    assert not any("Doe" in ours.GetMetaData(key) for key in ours.GetMetaDataKeys())
    assert image.GetMetaData("descrip") == "Doe^Jane"


@pytest.mark.parametrize("name", ["A.NRRD", "A.MHA", "A.NII.GZ", "a.Nii", "100% a.nii.gz"])
def test_endings_in_capitals(tmp_path, name):
    io.write_image(noise(), tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert_same(io.read_image(tmp_path / name), noise())


def test_a_file_of_many_blocks_is_ordinary_gzip(tmp_path):
    image = sitk.Expand(noise(np.float32), [3, 3, 3])
    io.write_image(image, tmp_path / "a.nii.gz")
    assert gzip.decompress((tmp_path / "a.nii.gz").read_bytes())[352:] == sitk.GetArrayFromImage(image).tobytes()


def test_nifti_keeps_nan_and_applies_its_slope(tmp_path):
    image = noise(np.float32)
    image[0, 0, 0] = np.nan
    for name in ("nan.nii", "packed.nii.gz"):
        io.write_image(image, tmp_path / name)
        assert_same(io.read_image(tmp_path / name), image)
    path = patched_nifti(tmp_path / "slope.nii", noise(), (112, "<2f", 0.5, -1024))
    assert_same(io.read_image(path), noise(np.float32) * 0.5 - 1024)


@pytest.mark.parametrize("qform", [0, 1])
def test_sheared_nifti_is_resampled(tmp_path, qform):
    sform = np.array([[-1, 0, 0, 5], [0, -1, -0.6, 6], [0, 0, 2, 7]])
    sheared = Grid(GRID.shape, np.array([-5, -6, 7]), (sform[:, :3] * [[-1], [-1], [1]])[:, ::-1])
    ramp = sitk.GetImageFromArray((sheared.points() @ [1, 2, 3]).reshape(GRID.shape).astype(np.float32))
    path = patched_nifti(tmp_path / "a.nii", ramp, (252, "<2h", qform, 1), (280, "<12f", *sform.ravel()))
    found = io.read_image(path)
    points = Grid.of(found).points()
    inside = sheared.contains(points, 0)
    assert np.allclose(found.GetDirection(), np.eye(3).ravel())
    assert inside.mean() > 0.5
    assert np.allclose(sitk.GetArrayFromImage(found).ravel()[inside], points[inside] @ [1, 2, 3], atol=1e-3)


def test_a_sheared_segmentation_keeps_its_layers_and_labels(tmp_path):
    sheared = Grid((12, 14, 16), np.array([-5.0, -6, 7]), np.array([[0, 0, 1], [0.61, 1, 0], [2, 0, 0]]))
    arrays = np.random.default_rng(0).choice(np.uint8([0, 9]), (2, *sheared.shape))
    segments = (Segment("bone", 9, (1, 0, 0), 0), Segment("marrow", 9, (0, 1, 0), 1))
    io.write_segmentation(Segmentation(tuple(map(sheared.image, arrays)), segments), tmp_path / "a.seg.nrrd")
    found = io.read_segmentation(tmp_path / "a.seg.nrrd")
    assert [(own.name, own.layer) for own in found.segments] == [("bone", 0), ("marrow", 1)]
    for layer, array in zip(found.layers, arrays, strict=True):
        assert np.allclose(layer.GetDirection(), np.eye(3).ravel())
        nearest = np.rint(np.linalg.solve(sheared.steps, (Grid.of(layer).points() - sheared.origin).T)).astype(int)
        inside = ((nearest.T >= 0) & (sheared.shape > nearest.T)).all(axis=1)
        values = sitk.GetArrayFromImage(layer).ravel()
        assert inside.mean() > 0.5 and not values[~inside].any()
        assert np.array_equal(values[inside], array[tuple(nearest[:, inside])])


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("suffix", [".nrrd", ".nii", ".nii.gz", ".mha", ".png", ".jpg", ".bmp"])
def test_cut_off_files_are_refused(tmp_path, suffix, compress):
    path = tmp_path / f"a{suffix}"
    image = noise(np.uint8)
    sitk.WriteImage(
        image if suffix in io.VOLUME_SUFFIXES else sitk.GetImageFromArray(sitk.GetArrayFromImage(image)[0]),
        path,
        compress,
    )
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match=f"a{suffix}.*incomplete"):
        io.read_image(path)


@pytest.mark.parametrize("suffix", [".nrrd", ".nii.gz", ".mha"])
def test_damaged_compressed_voxels_are_refused(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    sitk.WriteImage(noise(), path, True)
    raw = path.read_bytes()
    for at in range(2000, 20000, 400):  # One flipped bit often leaves a stream that unpacks to the right length.
        path.write_bytes(raw[:at] + bytes([raw[at] ^ 4]) + raw[at + 1 :])
        with pytest.raises(InputError, match="damaged"):
            io.read_image(path)


def test_joined_and_big_endian_streams_pass_their_checksums(tmp_path):
    voxels = sitk.GetArrayFromImage(noise()).astype(">i2").tobytes()
    joined = gzip.compress(voxels[:999]) + gzip.compress(voxels[999:])
    nrrd = "NRRD0004\ntype: short\ndimension: 3\nsizes: 40 30 20\nencoding: gzip\nendian: big\n\n"
    (tmp_path / "a.nrrd").write_bytes(nrrd.encode() + joined)
    (tmp_path / "a.zraw").write_bytes(zlib.compress(voxels))
    (tmp_path / "a.mhd").write_text(
        "NDims = 3\nBinaryData = True\nBinaryDataByteOrderMSB = True\nCompressedData = True\nDimSize = 40 30 20\n"
        "ElementType = MET_SHORT\nElementDataFile = a.zraw\n"
    )
    raw = patched_nifti(tmp_path / "b.nii", noise()).read_bytes()
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(raw[:999]) + gzip.compress(raw[999:]))
    for name in ("a.nrrd", "a.mhd", "a.nii.gz"):
        assert np.array_equal(sitk.GetArrayFromImage(io.read_image(tmp_path / name)), sitk.GetArrayFromImage(noise()))


def test_a_nifti_file_is_not_taken_for_its_unpacked_namesake(tmp_path):
    field = sitk.Compose([noise(np.float32)] * 3)
    io.write_image(field, tmp_path / "a.nii.gz")
    io.write_image(sitk.Compose([noise(np.float32) * 0] * 3), tmp_path / "a.nii")
    assert_same(io.read_image(tmp_path / "a.nii.gz", channels=True), field)


def test_colour_becomes_grey_and_time_series_are_refused(tmp_path):
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (9, 12, 3), np.uint8))
    picture.save(tmp_path / "a.png")
    assert np.allclose(sitk.GetArrayFromImage(io.read_image(tmp_path / "a.png")), picture.convert("L"), atol=1)
    assert np.array_equal(sitk.GetArrayFromImage(io.read_image(tmp_path / "a.png", channels=True)), picture)
    sitk.WriteImage(sitk.JoinSeries([noise()] * 2), tmp_path / "a.nii")
    with pytest.raises(InputError, match="series of volumes"):
        io.read_image(tmp_path / "a.nii")
    assert_same(io.as_image(sitk.JoinSeries([noise()])), noise())


def test_overlapping_segments_keep_their_layers(tmp_path):
    layers = (noise() > 50, (noise() > 70) * 3)
    segments = (Segment("Jörg's bone", 1, (1, 0, 0.5), 0, "a"), Segment("lesion", 3, (0, 1, 0), 1, "b", "Status:done|"))
    io.write_segmentation(Segmentation(layers, segments), tmp_path / "a.seg.nrrd")
    found = io.read_segmentation(tmp_path / "a.seg.nrrd")
    assert found.segments == segments
    assert_same(found.mask("LESION"), noise() > 70)
    with pytest.raises(InputError, match="several values"):
        io.read_image(tmp_path / "a.seg.nrrd")
    with pytest.raises(InputError, match="overlap"):
        io.write_segmentation(found, tmp_path / "a.nii.gz")


def test_slicers_segmentations(data):
    plain, layered = (io.read_segmentation(path) for path in sorted((data / "formats/seg_nrrd").iterdir()))
    assert [len(found.layers) for found in (plain, layered)] == [1, 2]
    assert_same(layered.mask("ribs"), plain.mask("ribs"))
    assert sitk.GetArrayFromImage(layered.mask("overlapping sphere") & plain.mask()).any()
