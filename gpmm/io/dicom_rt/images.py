"""Writing an RT Dose (section A.18), and a scan as a series of slices."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy

import numpy as np
import SimpleITK as sitk
from pydicom.dataset import Dataset
from pydicom.tag import Tag
from pydicom.uid import CTImageStorage, MRImageStorage, RTDoseStorage, RTPlanStorage, SecondaryCaptureImageStorage

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.metadata import AIR_BELOW, modality
from gpmm.io.dicom_rt.datasets import item, save, set_decimals, set_plane, slice_order
from gpmm.io.dicom_rt.reference import ReferenceSeries, new_uid, read_reference_series
from gpmm.io.files.atomic import Outputs, writing
from gpmm.io.files.paths import PathLike, cause_of, expanded
from gpmm.io.images import ImageLike, as_image

_SERIES_KINDS: dict[str, tuple[str, dict[str, object]]] = {
    "CT": (CTImageStorage, {"KVP": None, "AcquisitionNumber": None, "RescaleType": "HU"}),
    "MR": (
        MRImageStorage,
        {"ScanningSequence": "RM", "SequenceVariant": "NONE"}
        | dict.fromkeys(("ScanOptions", "MRAcquisitionType", "RepetitionTime", "EchoTime", "EchoTrainLength")),
    ),
    "OT": (SecondaryCaptureImageStorage, {"ConversionType": "WSD", "PatientOrientation": None, "RescaleType": "US"}),
}
"""Each modality's class of object, and what it requires. The acquisition's details are left empty."""
_PLAN_PARTS = (
    *("ReferencedFractionGroupSequence", "ReferencedFractionGroupNumber"),
    *("ReferencedBeamSequence", "ReferencedBeamNumber"),
    *("ReferencedControlPointSequence", "ReferencedStartControlPointIndex", "ReferencedStopControlPointIndex"),
    *("ReferencedBrachyApplicationSetupSequence", "ReferencedBrachyApplicationSetupNumber"),
)
"""The numbers that say which part of its plan a dose is for."""


def write_dose(
    dose: ImageLike,
    path: PathLike,
    reference: ReferenceSeries | PathLike,
    source: Dataset | None = None,
    description: str = "GPMM dose",
) -> None:
    """Write a derived and unapproved RTDOSE on the dose's own grid, in steps of 1/65,535 of its maximum.

    Parameters
    ----------
    dose
        In Gy, and in the reference's coordinates.
    path
        The file to write.
    reference
        The series that gives the patient, the study and the frame of reference.
    source
        The header of the RTDOSE that this one was made from. It gives the units, the type of dose and the part of
        the plan. By default this is the physical dose of a whole plan.
    description
        What the series is called.

    Examples
    --------
    >>> gpmm.io.dicom_rt.write_dose(gpmm.io.read_image("RD.dcm"), "copy.dcm", "planning_ct")
    """
    dose = as_image(dose, channels=True)
    grid, values = _slices(dose, path)
    if source is None:
        source = Dataset()
    dose_type = source.get("DoseType") or "PHYSICAL"
    if values.min() < 0 and dose_type != "ERROR":
        raise InputError(f"{path} cannot hold a negative dose. Check the input, or write it as .nrrd.")
    dtype = np.dtype("<i2" if dose_type == "ERROR" else "<u2")
    scaling = float(max(values.max(), -float(values.min()))) / np.iinfo(dtype).max or 1
    reference = read_reference_series(reference)
    reference.check_frame("The dose", dose)
    dataset = reference.new_dataset(RTDoseStorage, "RTDOSE", description)
    _describe_pixels(dataset, grid, dtype)
    dataset.update(_plan_reference(source))
    dataset.update(
        item(
            OperatorsName="",
            ApprovalStatus="UNAPPROVED",
            DoseUnits=source.get("DoseUnits") or "GY",
            DoseType=dose_type,
            DoseComment="Derived by registration; not calculated on this scan",
            NumberOfFrames=len(values),
            FrameIncrementPointer=Tag("GridFrameOffsetVector"),
            PixelData=b"".join(np.rint(plane / scaling).astype(dtype).tobytes() for plane in values),
        )
    )
    set_decimals(dataset, "GridFrameOffsetVector", grid.spacing[0] * np.arange(len(values)))
    set_decimals(dataset, "DoseGridScaling", scaling)
    with writing(path) as file:
        save(dataset, file)


def _plan_reference(source: Dataset) -> Dataset:
    """The attributes that name a plan, as an RTDOSE must. The source's is another scan's, so a new UID stands in."""
    summation, parts = "PLAN", Dataset()
    plans = source.get("ReferencedRTPlanSequence")
    if plans and "ReferencedFractionGroupSequence" in plans[0]:
        summation, parts = source.DoseSummationType, deepcopy(plans[0])
        parts.walk(lambda parent, element: None if element.keyword in _PLAN_PARTS else parent.pop(element.tag))
    parts.update(item(ReferencedSOPClassUID=RTPlanStorage, ReferencedSOPInstanceUID=new_uid()))
    return item(DoseSummationType=summation, ReferencedRTPlanSequence=[parts])


def write_series(image: ImageLike, folder: PathLike, reference: ReferenceSeries | PathLike) -> None:
    """Write a scan as a derived DICOM series on its own grid: CT as CT, MR as MR, and others as secondary captures.

    Parameters
    ----------
    image
        In the reference's coordinates. Whole numbers that span 16 bits or fewer are kept exactly; other values, to
        1/65,535 of their range.
    folder
        A new or empty folder.
    reference
        The series that gives the patient, the study and the frame of reference.

    Examples
    --------
    >>> gpmm.io.dicom_rt.write_series(gpmm.io.read_image("planning_ct"), "copy", "planning_ct")
    """
    image = as_image(image, channels=True)
    reference = read_reference_series(reference)
    grid, values = _slices(image, folder)
    reference.check_frame("The image", image)
    low, high = float(values.min()), float(values.max())
    kind = modality(image) or ("CT" if low < AIR_BELOW else "OT")
    sop_class, attributes = _SERIES_KINDS.get(kind, _SERIES_KINDS["OT"])
    dtype = np.dtype("<i2" if low < 0 else "<u2")
    slope, intercept = 1.0, 0.0
    is_whole = values.dtype.kind != "f" or all((plane % 1 == 0).all() for plane in values)
    if not (is_whole and np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max):
        dtype = np.dtype("<u2")
        slope = (high - low) / 65535 if high > low else 1.0
        intercept = low
    dataset = reference.new_dataset(sop_class, kind, f"GPMM warped {kind}")
    _describe_pixels(dataset, grid, dtype)
    dataset.update(item(PatientPosition=reference.header.get("PatientPosition"), Laterality=None, **attributes))
    if kind != "MR" or (slope, intercept) != (1, 0):
        set_decimals(dataset, "RescaleSlope", slope)
        set_decimals(dataset, "RescaleIntercept", intercept)
    files = [expanded(folder) / f"{index + 1:04}.dcm" for index in range(len(values))]
    with _new_folder(folder), Outputs(*((file, ()) for file in files)) as outputs:
        for index, plane in enumerate(values):
            dataset.SOPInstanceUID, dataset.InstanceNumber = new_uid(), index + 1
            set_plane(dataset, grid.crop(slice(index, None)))
            dataset.PixelData = np.rint((plane - intercept) / slope).astype(dtype).tobytes()
            save(dataset, outputs[files[index]])


def check_series_folder(folder: PathLike) -> None:
    """Refuse, before the work, a folder that `write_series` would refuse.

    Parameters
    ----------
    folder
        It must be empty, or possible to make. Nothing is changed.

    Examples
    --------
    >>> gpmm.io.dicom_rt.check_series_folder("warped_ct")
    """
    with _new_folder(folder):
        pass


@contextmanager
def _new_folder(folder: PathLike) -> Iterator[None]:
    """Make sure of an empty folder. One that is made here goes again unless it is filled."""
    path = expanded(folder)
    is_new = not path.exists()
    try:
        path.mkdir(exist_ok=True)
        if any(not file.name.startswith(".") for file in path.iterdir()):
            raise InputError(f"{folder} holds other files. Choose an empty or a new folder for the series.")
    except OSError as error:
        raise InputError(f"{folder} cannot be written: {cause_of(error)}. Choose another folder.") from error
    try:
        yield
    finally:
        if is_new:
            with suppress(OSError):
                path.rmdir()


def _slices(image: sitk.Image, path: PathLike) -> tuple[Grid, np.ndarray]:
    """An image's grid and voxels, with the slices in DICOM's order."""
    grid, values = Grid.of(image), sitk.GetArrayViewFromImage(image)
    order = slice_order(grid)
    if values.ndim != 3 or not np.isfinite([values.min(), values.max()]).all():
        raise InputError(f"{path} can hold one finite number a voxel, and nothing else. Write this image as .nrrd.")
    return grid.crop(order), values[order]


def _describe_pixels(dataset: Dataset, grid: Grid, dtype: np.dtype) -> None:
    dataset.update(
        item(
            ImageType=["DERIVED", "SECONDARY", "AXIAL" if dataset.Modality == "CT" else "OTHER"],
            ContentDate=dataset.SeriesDate,
            ContentTime=dataset.SeriesTime,
            SamplesPerPixel=1,
            PhotometricInterpretation="MONOCHROME2",
            Rows=grid.shape[1],
            Columns=grid.shape[2],
            BitsAllocated=16,
            BitsStored=16,
            HighBit=15,
            PixelRepresentation=int(dtype.kind == "i"),
        )
    )
    set_plane(dataset, grid)
    set_decimals(dataset, "PixelSpacing", grid.spacing[1:])
    set_decimals(dataset, "SliceThickness", grid.spacing[0])
