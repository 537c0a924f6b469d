"""The series that a DICOM output belongs to, from which alone it takes identifiers."""

from dataclasses import dataclass
from datetime import datetime

import SimpleITK as sitk
from pydicom.dataset import Dataset
from pydicom.uid import generate_uid

from gpmm import __version__
from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.metadata import frame_digest, frame_of_reference
from gpmm.io.dicom import Frame, series_frames
from gpmm.io.dicom_rt.datasets import dicom_header, item, plane_grid, pydicom_faults
from gpmm.io.files.paths import PathLike, reading, suffix_of
from gpmm.io.frames_of_reference import check_frame
from gpmm.io.images import IMAGE_SUFFIXES

_REQUIRED = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex"),
    *("StudyInstanceUID", "StudyDate", "StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName"),
    *("FrameOfReferenceUID", "PositionReferenceIndicator"),
)
_UIDS = ("SOPClassUID", "SOPInstanceUID", "StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")
_OPTIONAL = ("IssuerOfPatientID", "StudyDescription")
_DERIVED_SERIES_NUMBER = 9000


@dataclass(frozen=True, eq=False)
class ReferenceSeries:
    """A DICOM series without its pixels, as `read_reference_series` gives it.

    Attributes
    ----------
    header : pydicom.Dataset
        The attributes of one of its files.
    frames : tuple
        The place and the file of each of its slices.

    Examples
    --------
    >>> series = gpmm.io.dicom_rt.read_reference_series("planning_ct")
    >>> series
    <ReferenceSeries: CT, ... slices>
    >>> len(series.slices()) == len(series.instances())
    True
    >>> series.check_frame("The dose", gpmm.io.read_image("RD.dcm"))
    >>> series.new_dataset(series.header.SOPClassUID, "CT", "Warped").PatientID == series.header.PatientID
    True
    """

    header: Dataset
    frames: tuple[Frame, ...]

    def __repr__(self) -> str:
        return f"<ReferenceSeries: {self.header.get('Modality')}, {len(self.frames)} slices>"

    def check_frame(self, name: str, image: sitk.Image) -> None:
        """Refuse to label an image as this series' that is known to lie in another frame of reference.

        Parameters
        ----------
        name
            What the refusal calls the image.
        image
            What is about to be written.
        """
        check_frame(name, frame_of_reference(image), frame_digest(self.header.FrameOfReferenceUID))

    def slices(self) -> list[tuple[Grid, Dataset]]:
        """List the slices.

        Returns
        -------
        list of (Grid, pydicom.Dataset)
            Each one's grid, and the item that refers to it.
        """
        slices = []
        for frame in self.frames:
            if not frame.placed:
                raise InputError("The reference has no slices that structures can refer to. Give a CT or MR series.")
            grid = plane_grid((1, *frame.file.shape[1:]), frame.position, frame.plane[:6], (1, *frame.plane[6:]))
            image = self._instance(frame)
            if frame.file.shape[0] > 1:
                image.ReferencedFrameNumber = frame.index + 1
            slices.append((grid, image))
        return slices

    def instances(self) -> list[Dataset]:
        """List the files.

        Returns
        -------
        list of pydicom.Dataset
            The item that refers to each.
        """
        return [self._instance(frame) for frame in {frame.file: frame for frame in self.frames}.values()]

    def new_dataset(self, sop_class: str, modality: str, description: str) -> Dataset:
        """Start a new series of the same patient, study and frame of reference.

        Parameters
        ----------
        sop_class, modality, description
            Its SOPClassUID, Modality and SeriesDescription.

        Returns
        -------
        pydicom.Dataset
            With new UIDs.
        """
        date, time = datetime.now().strftime("%Y%m%d %H%M%S").split()
        dataset = item(
            SOPClassUID=sop_class,
            SOPInstanceUID=new_uid(),
            InstanceCreationDate=date,
            InstanceCreationTime=time,
            InstanceNumber=1,
            Modality=modality,
            SeriesInstanceUID=new_uid(),
            SeriesNumber=_DERIVED_SERIES_NUMBER,
            SeriesDate=date,
            SeriesTime=time,
            SeriesDescription=f"{description} (derived, unapproved)",
            Manufacturer="GPMM",
            ManufacturerModelName="GPMM",
            DeviceSerialNumber="none",
            SoftwareVersions=__version__,
        )
        with pydicom_faults():
            for keyword in (*_REQUIRED, *filter(self.header.get, _OPTIONAL)):
                # As text, because a name would otherwise keep the bytes of the reference's character set.
                setattr(dataset, keyword, str(self.header.get(keyword) or ""))
        return dataset

    def _instance(self, frame: Frame) -> Dataset:
        with pydicom_faults():
            return item(
                ReferencedSOPClassUID=self.header.SOPClassUID, ReferencedSOPInstanceUID=frame.tags["SOPInstanceUID"]
            )


def new_uid() -> str:
    """A random UID under 2.25, the root that needs no registration."""
    return generate_uid(None)


def read_reference_series(path: ReferenceSeries | PathLike, series: str | int | None = None) -> ReferenceSeries:
    """Read what a DICOM output needs of the scan that it lies on.

    Parameters
    ----------
    path
        A DICOM folder or one of its files. A `ReferenceSeries` is returned as it is.
    series
        The number, description or UID of the series, if the folder holds several.

    Returns
    -------
    ReferenceSeries
        Any writer of this package takes it in place of the path, which saves reading the folder again.

    Examples
    --------
    >>> reference = gpmm.io.dicom_rt.read_reference_series("planning_ct")
    """
    if isinstance(path, ReferenceSeries):
        return path
    with reading(path, "a DICOM series") as file, pydicom_faults():
        if file.is_file() and suffix_of(file, IMAGE_SUFFIXES):
            raise InputError(
                f"{path} is not DICOM, and a DICOM output needs that scan's identity. "
                "Give its DICOM folder, or write another format."
            )
        frames = series_frames(file, series)
        header = dicom_header(frames[0].file.path)
        for keyword in _UIDS:
            if not header.get(keyword):
                raise InputError(f"{path} has no {keyword}, which a DICOM output needs. Export the scan again.")
        return ReferenceSeries(header, tuple(frames))
