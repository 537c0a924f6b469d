from functools import partial
from io import BytesIO
from operator import methodcaller

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from file_samples import posix
from PIL import Image
from pydicom import uid
from pydicom.fileset import FileSet

import gpmm
from gpmm import io
from gpmm.errors import GPMMWarning, InputError
from gpmm.geometry import metadata
from gpmm.geometry.grid import Grid
from gpmm.workflows.cohort import runners, work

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
        file.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        file.update({"SOPClassUID": uid.CTImageStorage, "SOPInstanceUID": uid.generate_uid(), "Modality": "CT", **tags})
        file.SeriesInstanceUID, file.SeriesNumber, file.PatientName = f"1.2.{number}", number, "Doe^Jane"
        file.ImagePositionPatient = corner.round(5).tolist()
        file.ImageOrientationPatient = np.r_[across, down].round(7).tolist()
        file.Rows, file.Columns, file.PixelSpacing = 40, 30, [1.2, 0.8]
        file.SamplesPerPixel, file.PhotometricInterpretation, file.PixelRepresentation = 1, "MONOCHROME2", 0
        file.BitsAllocated, file.BitsStored, file.HighBit = 16, 16, 15
        file.RescaleIntercept, file.RescaleSlope = -1024 - index, 1
        file.PixelData = np.rint(points @ SLOPE + 1024 + index).astype("<u2").tobytes()
        file.save_as(folder / f"{name}{index}", enforce_file_format=True)


def item(**tags):
    dataset = pydicom.Dataset()
    dataset.update(tags)
    return dataset


def recode(path, syntax):
    file = pydicom.dcmread(path)
    if syntax == uid.RLELossless:
        file.compress(syntax)
    elif syntax == uid.JPEG2000Lossless:
        frames = [BytesIO() for _ in range(file.get("NumberOfFrames", 1))]
        for stream, pixels in zip(frames, file.pixel_array.reshape(-1, 40, 30)):
            Image.fromarray(pixels).save(stream, "JPEG2000", no_jp2=True)
        file.PixelData = pydicom.encaps.encapsulate([stream.getvalue() for stream in frames])
        file["PixelData"].VR = "OB"
    file.file_meta.TransferSyntaxUID = syntax
    file.save_as(path, enforce_file_format=True)


def join(paths, target, kind=uid.EnhancedCTImageStorage):
    """Replace slices by one enhanced file, in which each frame has its own position and intercept."""
    files = [pydicom.dcmread(path) for path in paths]
    first = pydicom.dcmread(paths[0])
    first.SOPClassUID = first.file_meta.MediaStorageSOPClassUID = kind
    first.NumberOfFrames, first.PixelData = len(files), b"".join(file.PixelData for file in files)
    first.SharedFunctionalGroupsSequence = [
        item(
            PlaneOrientationSequence=[item(ImageOrientationPatient=first.ImageOrientationPatient)],
            PixelMeasuresSequence=[item(PixelSpacing=first.PixelSpacing, SliceThickness=9)],
        )
    ]
    first.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=file.ImagePositionPatient)],
            PixelValueTransformationSequence=[item(RescaleSlope=1, RescaleIntercept=file.RescaleIntercept)],
            FrameContentSequence=[item(TemporalPositionIndex=file.get("AcquisitionNumber", 1))],
        )
        for file in files
    ]
    del first.ImagePositionPatient, first.ImageOrientationPatient, first.PixelSpacing
    del first.RescaleSlope, first.RescaleIntercept
    for path in paths:
        path.unlink()
    first.save_as(target, enforce_file_format=True)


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
        assert [image.GetMetaData(key) for key in image.GetMetaDataKeys()] == ["CT"]


SYNTAXES = [uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.RLELossless, uid.JPEG2000Lossless]


@pytest.mark.filterwarnings("ignore:End of file")
@pytest.mark.parametrize("syntax", SYNTAXES, ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize("kind", ["CTImage", "MRImage", "EnhancedCTImage", "EnhancedMRImage"])
def test_compressed_and_enhanced_files_give_the_same_volume(tmp_path, syntax, kind):
    write_series(tmp_path, np.arange(8) * 2.5, SOPClassUID=getattr(uid, f"{kind.removeprefix('Enhanced')}Storage"))
    if kind.startswith("Enhanced"):
        join(sorted(tmp_path.iterdir()), tmp_path / "a0", getattr(uid, f"{kind}Storage"))
    for path in tmp_path.iterdir():
        recode(path, syntax)
    for image in (io.read_image(tmp_path), io.read_image(tmp_path / "a0")):
        assert (image.GetSize(), image.GetPixelID()) == ((30, 40, 8), sitk.sitkInt16)
        assert ramp_error(image) <= 0.501
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(InputError, match=f"{path.name} is a damaged"):
        io.read_image(tmp_path)


@pytest.mark.parametrize(("signed", "slope", "intercept"), [(0, 1, -1024), (1, 1, 0), (1, 0.37, 2), (0, 30, 0)])
def test_plain_pixels_are_read_as_itk_reads_them(tmp_path, signed, slope, intercept):
    write_series(tmp_path, range(2))
    for path in tmp_path.iterdir():
        file = pydicom.dcmread(path)
        file.update({"BitsStored": 12, "HighBit": 11, "PixelRepresentation": signed})
        file.RescaleSlope, file.RescaleIntercept, file.PixelData = (
            slope,
            intercept,
            np.random.default_rng(0).bytes(2400),
        )
        file.save_as(path)
    found, expected = map(sitk.GetArrayFromImage, (io.read_image(tmp_path), sitk.ReadImage(path)))
    assert np.allclose(found, expected, atol=1e-4)


def test_a_disc_from_a_hospital_gives_its_one_scan(tmp_path):
    write_series(tmp_path, np.arange(8) * 2.5, 3, InstanceNumber=1)
    write_series(tmp_path, [0, 5], 1, name="scout", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"], InstanceNumber=1)
    disc, study = (
        FileSet(),
        item(PatientID="1", StudyDate="20200101", StudyTime="10", StudyInstanceUID="1.3", StudyID="1"),
    )
    for path in tmp_path.iterdir():
        (file := pydicom.dcmread(path)).update(study)
        disc.add(file)
    disc.write(folder := tmp_path / "disc")
    scan = next(path for path in folder.rglob("IM*") if pydicom.dcmread(path).SeriesNumber == 3)
    report = item(SOPClassUID=uid.BasicTextSRStorage, SOPInstanceUID="1.4", Modality="SR")
    report.save_as(scan.with_name("REPORT"), implicit_vr=True, enforce_file_format=True)
    report.save_as(scan.with_name("no preamble.DCM"), implicit_vr=True)
    for name in ("._a.dcm", "Thumbs.db", "VIEWER.EXE"):
        scan.with_name(name).write_text("not DICOM")
    (folder / "copy").write_bytes(scan.read_bytes())
    for path in (folder, folder / "DICOMDIR", scan):
        assert (image := io.read_image(path)).GetDepth() == 8
        assert ramp_error(image) <= 0.501


def test_two_visits_with_one_series_number_are_told_apart(tmp_path):
    write_series(tmp_path, range(3), 1, name="a", StudyDate="20210101", AcquisitionNumber=1)
    write_series(tmp_path, range(4), 1, name="b", StudyDate="20200101", AcquisitionNumber=2)
    with pytest.raises(InputError, match=r"1.1: CT , 3 slices, study 2 of 2 by date\n.*4 slices, study 1 of 2"):
        io.read_image(tmp_path)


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
    join(sorted(tmp_path.iterdir()), tmp_path / "all.dcm")
    assert io.read_image(tmp_path / "all.dcm", "1.2").GetDepth() == 5


def edit(folder, change, pattern="*"):
    for path in folder.glob(pattern):
        change(file := pydicom.dcmread(path))
        file.save_as(path)


def set_private(file, phase):
    file.add_new(0x00190010, "LO", "MAKER")
    file.add_new(0x00191024, "FL", phase)


@pytest.mark.parametrize(
    "mark",
    [
        lambda file, phase: file.update({"ContentTime": f"10101{phase}"}),
        lambda file, phase: file.update({"FlipAngle": 9 + phase}),
        lambda file, phase: file.update({"TriggerTime": 100 * phase + file.ImagePositionPatient[2]}),
        lambda file, phase: file.update({"InstanceNumber": 3 * int(file.ImagePositionPatient[2]) + phase}),
        set_private,
    ],
)
def test_phases_are_found_by_whatever_separates_them(tmp_path, mark):
    for phase, name in enumerate("cab"):
        write_series(tmp_path, range(4), 2, name=name)
        edit(tmp_path, partial(mark, phase=phase), f"{name}*")
        edit(tmp_path, methodcaller("update", {"PixelData": np.full(1200, 2000 * phase, "<u2").tobytes()}), f"{name}*")
    with pytest.raises(InputError, match=r"2.1: CT , 4 slices\n  2.2: CT , 4 slices\n  2.3: CT , 4 slices"):
        io.read_image(tmp_path)
    phases = [np.unique(sitk.GetArrayFromImage(io.read_image(tmp_path, f"2.{k}")) // 2000 + 1) for k in (1, 2, 3)]
    assert sorted(map(list, phases)) == [[0], [1], [2]]


@pytest.mark.parametrize(
    ("second", "tags", "depth"),
    [
        ([0.7, 2.7, 4.7, 6.7], {}, None),
        ([1, 3, 5, 7], {"Modality": "MR", "SliceThickness": 2}, None),
        ([1, 3, 5, 7], {"Modality": "MR", "SliceThickness": 1}, 8),
        ([8, 10, 12, 14], {}, 8),
    ],
)
def test_passes_over_one_range_are_listed_and_parts_of_one_scan_are_joined(tmp_path, second, tags, depth):
    write_series(tmp_path, [0, 2, 4, 6], AcquisitionNumber=1, **tags)
    write_series(tmp_path, second, name="b", AcquisitionNumber=2, **tags)
    if depth:
        assert io.read_image(tmp_path).GetDepth() == depth
    else:
        with pytest.raises(InputError, match=r"1.1: .*4 slices\n  1.2: .*4 slices"):
            io.read_image(tmp_path)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.RLELossless])
def test_monochrome1_keeps_its_hounsfield_units(tmp_path, syntax):
    write_series(tmp_path, range(6))
    edit(tmp_path, lambda file: file.update({"PhotometricInterpretation": "MONOCHROME1"}))
    for path in tmp_path.iterdir():
        recode(path, syntax)
    assert ramp_error(io.read_image(tmp_path)) <= 0.501


@pytest.mark.parametrize("implicit", [True, False])
def test_files_without_a_preamble_are_found(tmp_path, implicit):
    write_series(tmp_path, range(6))
    for path in tmp_path.iterdir():
        pydicom.Dataset({element.tag: element for element in pydicom.dcmread(path)}).save_as(path, implicit_vr=implicit)
    assert ramp_error(io.read_image(tmp_path)) <= 0.501
    assert io.read_image(tmp_path / "a0").GetDepth() == 6


def write_frames(folder, voxels, **tags):
    """One file of several frames, whose first lies at z = 50."""
    write_series(folder, [50], **tags)
    file = pydicom.dcmread(folder / "a0")
    del file.RescaleSlope, file.RescaleIntercept
    file.update({"NumberOfFrames": len(voxels), "BitsAllocated": 32, "BitsStored": 32, "HighBit": 31})
    file.PixelData = np.broadcast_to(voxels, (len(voxels), 40, 30)).astype("<u4").tobytes()
    file.save_as(folder / "a0")
    return folder / "a0"


@pytest.mark.filterwarnings("ignore:.*resampled")
@pytest.mark.parametrize("offsets", [[0, 2, 4, 6], [50, 52, 54, 56], [0, -3, -6, -9], [0, 2, 4, 10]])
def test_a_dose_is_in_grays_and_in_its_place(tmp_path, offsets):
    heights = 50 + np.subtract(offsets, offsets[0])
    tags = {"Modality": "RTDOSE", "DoseGridScaling": 2e-8, "GridFrameOffsetVector": offsets, "SliceThickness": 7}
    path = write_frames(tmp_path, (heights[:, None, None] + 0.25) / 2e-8, FrameOfReferenceUID="1.7", **tags)
    dose = io.read_image(path)
    assert sitk.GetArrayFromImage(dose).ravel() == pytest.approx(Grid.of(dose).points()[:, 2] + 0.25)
    assert Grid.of(dose).extent[0] == np.ptp(heights)
    assert (metadata.value_kind(dose), metadata.modality(dose)) == ("quantity", "RTDOSE")
    assert metadata.frame_of_reference(dose) == metadata.frame_digest("1.7") != metadata.frame_digest("1.8")


def test_frames_without_positions_take_the_stated_step_or_say_that_there_is_none(tmp_path):
    voxels = np.arange(5)[:, None, None]
    assert io.read_image(write_frames(tmp_path, voxels, SliceThickness=0.4)).GetSpacing()[2] == pytest.approx(0.4)
    path = write_frames(tmp_path, voxels, SliceThickness=0.4, SpacingBetweenSlices=0.3)
    assert io.read_image(path).GetSpacing()[2] == pytest.approx(0.3)
    with pytest.warns(GPMMWarning, match="does not state its slice spacing"):
        io.read_image(write_frames(tmp_path, voxels))


def test_labels_on_uneven_slices_are_not_blended(tmp_path):
    path = write_frames(tmp_path, np.array([0, 10, 0, 20])[:, None, None], GridFrameOffsetVector=[0, 1, 2, 5])
    with pytest.warns(GPMMWarning, match="resampled"):
        assert np.unique(sitk.GetArrayFromImage(io.read_image(path))).tolist() == [0, 10, 20]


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


def test_a_cohort_tells_what_is_wrong_with_a_scan_and_not_where_it_lies(tmp_path, monkeypatch):
    for name in ("Doe uneven", "Doe cut/Doe 1"):
        (folder := tmp_path / "Doe study" / name).mkdir(parents=True)
        write_series(folder, [0, 4, 8, 13, 20])
    (folder / "a0").write_bytes((folder / "a0").read_bytes()[:-50])
    (home := tmp_path / "Doe study").joinpath("list.csv").write_text(
        "path,name\nDoe uneven,a\nDoe cut,b\nDoe cut/Doe 1/a1,c\nDoe.mhd,d\n```\n"
    )
    io.write_image(reference := sitk.Image([8] * 3, sitk.sitkInt16), home / "Doe.mhd")
    next(home.glob("Doe.*raw")).unlink()
    monkeypatch.setattr(runners, "run_locally", lambda tasks, report, workers: [*map(work.run_case, tasks)])
    monkeypatch.setattr(work, "_registered", lambda task: {"doubts": not io.read_image(task.path)})
    notes = [row["notes"] for row in gpmm.cohort(home / "list.csv", tmp_path / "out", reference=reference).rows]
    causes = ["Its file has slices", *["One of its files is a damaged"] * 2, "data file is missing", "does not exist"]
    assert all(cause in note for cause, note in zip(causes, notes, strict=True))
    assert "Doe" not in (tmp_path / "out/cohort.csv").read_text()


@posix
def test_the_warning_that_reports_quote_names_no_folder_above_or_behind_a_link(tmp_path):
    (folder := tmp_path / "Doe").mkdir()
    write_series(folder, [0, 4, 8, 13, 20])
    (tmp_path / "case 1").symlink_to(folder)
    with pytest.warns(GPMMWarning, match="^case 1 has slices"):
        io.read_image(tmp_path / "case 1")
