import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid

from gpmm import io
from gpmm.errors import GPMMWarning, InputError
from gpmm.geometry.grid import Grid

SLOPE = np.array([3, 5, 7])


def write_series(folder, heights, number=1, tilt=0.0, name="a", **tags):
    """Slices of the ramp `SLOPE @ point`, in shuffled files without an ending."""
    across, down = np.array([1.0, 0, 0]), np.array([0, np.cos(tilt), -np.sin(tilt)])
    rows, columns = np.indices((40, 30))
    for index, height in enumerate(np.random.default_rng(0).permutation(heights)):
        corner = np.array([-10, -20, height])
        points = corner + 0.8 * columns[..., None] * across + 1.2 * rows[..., None] * down
        file = pydicom.Dataset()
        file.file_meta = pydicom.dataset.FileMetaDataset()
        file.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        file.update({"SOPClassUID": CTImageStorage, "SOPInstanceUID": generate_uid(), "Modality": "CT", **tags})
        file.SeriesInstanceUID, file.SeriesNumber, file.PatientName = f"1.2.{number}", number, "Doe^Jane"
        file.ImagePositionPatient = corner.round(5).tolist()
        file.ImageOrientationPatient = np.r_[across, down].round(7).tolist()
        file.Rows, file.Columns, file.PixelSpacing = 40, 30, [1.2, 0.8]
        file.SamplesPerPixel, file.PhotometricInterpretation, file.PixelRepresentation = 1, "MONOCHROME2", 0
        file.BitsAllocated, file.BitsStored, file.HighBit = 16, 16, 15
        file.RescaleIntercept, file.RescaleSlope = -1024 - index, 1
        file.PixelData = np.rint(points @ SLOPE + 1024 + index).astype("<u2").tobytes()
        file.save_as(folder / f"{name}{index}", enforce_file_format=True)


def ramp_error(image):
    inner = (slice(2, -2), slice(16, -16), slice(None))
    expected = Grid.of(image).crop(*inner).points() @ SLOPE
    return np.abs(sitk.GetArrayFromImage(image)[inner].ravel() - expected).max()


def test_a_plain_series_is_read_as_it_is_without_identifiers(tmp_path):
    write_series(tmp_path, np.arange(8) * 2.5)
    write_series(tmp_path, [0], number=2, name="scout")
    (tmp_path / "notes.txt").write_text("not DICOM")
    for image in (io.read_image(tmp_path), io.read_image(tmp_path / "a3")):
        assert (image.GetSize(), image.GetPixelID()) == ((30, 40, 8), sitk.sitkInt16)
        assert ramp_error(image) <= 0.501
        assert not image.GetMetaDataKeys()


def test_tilt_and_uneven_steps_give_the_right_geometry(tmp_path):
    write_series(tmp_path, [0, 4, 8, 12, 13, 20, 27, 34], tilt=0.32)
    with pytest.warns(GPMMWarning, match="resampled"):
        image = io.read_image(tmp_path)
    direction = Grid.of(image).direction
    assert np.allclose(direction.T @ direction, np.eye(3))
    assert ramp_error(image) < 2


def test_two_series_are_listed_and_one_is_picked(tmp_path):
    write_series(tmp_path, range(6), 2, SeriesDescription="Bone")
    write_series(tmp_path, range(9), 5, name="b", SeriesDescription="Soft")
    with pytest.raises(InputError, match=r"2: CT Bone, 6 slices\n  5: CT Soft, 9 slices"):
        io.read_image(tmp_path)
    assert [io.read_image(tmp_path, series).GetDepth() for series in (5, "bone", "1.2.5")] == [9, 6, 9]


def test_phases_of_one_series_are_kept_apart(tmp_path):
    write_series(tmp_path, range(6), AcquisitionNumber=1)
    write_series(tmp_path, range(5), name="b", AcquisitionNumber=2)
    assert io.read_image(tmp_path, "1.2").GetDepth() == 5


@pytest.mark.parametrize("length", [0, 140, 400, -100])
def test_a_cut_off_slice_is_named(tmp_path, length):
    write_series(tmp_path, range(6))
    (tmp_path / "cut.dcm").write_bytes((tmp_path / "a2").read_bytes()[:length])
    (tmp_path / "a2").unlink()
    with pytest.raises(InputError, match=r"cut\.dcm is a damaged"):
        io.read_image(tmp_path)


def test_a_real_tilted_scan_has_its_pixels_where_the_files_put_them(data):
    with pytest.warns(GPMMWarning):
        image = io.read_image(data / "dicom_tilt")
    for name in ("01.dcm", "10.dcm", "28.dcm"):
        own = sitk.ReadImage(data / "dicom_tilt" / name)
        values = [sitk.GetArrayFromImage(found).ravel() for found in (own, sitk.Resample(image, own))]
        assert np.corrcoef(values)[0, 1] > 0.99
