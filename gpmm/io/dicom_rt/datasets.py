"""Reading, building and saving pydicom's datasets, in the same way with pydicom 2.4 and 3."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pydicom
from numpy.typing import ArrayLike
from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.errors import BytesLengthException, InvalidDicomError
from pydicom.uid import ImplicitVRLittleEndian

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.io.dicom import is_dicom, series_frames
from gpmm.io.files.paths import PathLike, reading, suffix_of
from gpmm.io.images import IMAGE_SUFFIXES

_IMPLEMENTATION_UID = "2.25.172732233454079791672205648289241256488"
_UNDEFINED_LENGTH = 0xFFFFFFFF


def dicom_header(path: PathLike) -> Dataset:
    """Read the attributes of a DICOM file, without its pixels.

    Parameters
    ----------
    path
        The file, or a folder that holds nothing else.

    Returns
    -------
    pydicom.Dataset
        Empty for anything that is not such a file.

    Examples
    --------
    >>> gpmm.io.dicom_rt.dicom_header("RS.dcm").Modality
    'RTSTRUCT'
    """
    with reading(path, "a DICOM file") as file, pydicom_faults():
        file = _only_file(file)
        if file.is_dir() or not is_dicom(file):
            return Dataset()
        return pydicom.dcmread(file, defer_size=65536, stop_before_pixels=True, force=True)


def image_header(path: PathLike, series: str | int | None = None) -> Dataset:
    """Read the attributes of the image that `read_image` takes from a file or a folder.

    Parameters
    ----------
    path, series
        As for `gpmm.io.read_image`.

    Returns
    -------
    pydicom.Dataset
        Those of one of its files; empty unless the image is DICOM.

    Examples
    --------
    >>> gpmm.io.dicom_rt.image_header("planning_ct").Modality
    'CT'
    """
    with reading(path, "an image") as file:
        if file.is_file() and (suffix_of(file, IMAGE_SUFFIXES) or not is_dicom(file)):
            return Dataset()
        return dicom_header(series_frames(file, series)[0].file.path)


@contextmanager
def reading_dataset(path: PathLike, modality: str, kind: str) -> Iterator[Dataset]:
    """Give a whole dataset of this modality. What goes wrong in the block becomes a message about a damaged file."""
    with reading(path, kind) as file, pydicom_faults():
        dataset = pydicom.dcmread(_only_file(file), force=True)
        for element in dataset.elements():
            is_raw = isinstance(element, RawDataElement) and element.length != _UNDEFINED_LENGTH
            if is_raw and len(element.value or b"") < element.length:  # type: ignore[union-attr]
                raise EOFError("it ends early")
        if dataset.get("Modality") != modality:
            raise InputError(f"{path} is not {kind}. Check the order of the files.")
        yield dataset


@contextmanager
def pydicom_faults() -> Iterator[None]:
    """Make pydicom's errors ValueErrors, and hide its warnings of harmless faults, which may quote a patient's name."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pydicom")
            yield
    except (BytesLengthException, InvalidDicomError, NotImplementedError) as error:
        raise ValueError("an element is malformed") from error


def _only_file(path: Path) -> Path:
    """The file in a folder that holds only one, as archives deliver it; otherwise the path itself."""
    files = [file for file in path.iterdir() if not file.name.startswith(".")] if path.is_dir() else []
    return files[0] if len(files) == 1 and files[0].is_file() else path


def get_decimals(dataset: Dataset, keyword: str) -> np.ndarray:
    """The numbers of a decimal string, some twenty times faster than through pydicom's objects."""
    element = dataset.get_item(keyword)
    if element is None:
        raise KeyError(keyword)
    values = element.value
    if isinstance(values, bytes):
        values = values.strip(b"\0 ").split(b"\\")
    numbers = np.array(values, float).reshape(-1)
    if not (np.abs(numbers) < 1e9).all():
        raise ValueError(f"its {keyword} is malformed")
    return numbers


def set_decimals(dataset: Dataset, keyword: str, values: ArrayLike, digits: int = 9) -> None:
    """Store numbers as a decimal string, within its 16 characters each.

    They pass by pydicom's slow objects as plain bytes, since `save` writes no value representations.
    """
    text = "\\".join(f"{value:.{digits}g}" for value in (np.ravel(values) + 0.0).tolist())
    if len(text) % 2:  # Every value has an even length.
        text += " "
    dataset.add_new(keyword, "OB", text.encode())


def item(**attributes: object) -> Dataset:
    """A dataset with these attributes, by keyword."""
    dataset = Dataset()
    dataset.update(attributes)  # type: ignore[arg-type]
    return dataset


def long_string(text: str) -> str:
    """Text as DICOM's LO can hold it."""
    plain = "".join(character if character.isprintable() else " " for character in text.replace("\\", "/"))
    return plain.strip().encode()[:64].decode(errors="ignore")


def set_plane(dataset: Dataset, grid: Grid) -> None:
    """Place the first slice of a grid."""
    set_decimals(dataset, "ImagePositionPatient", grid.origin)
    set_decimals(dataset, "ImageOrientationPatient", grid.direction[:, [2, 1]].T)


def plane_grid(shape: tuple[int, ...], position: ArrayLike, orientation: ArrayLike, spacing: ArrayLike) -> Grid:
    """The grid of slices stacked along their normal. `shape` and `spacing` are per slice, row and column."""
    along_row, down_column = np.reshape(orientation, (2, 3))
    steps = np.column_stack([np.cross(along_row, down_column), down_column, along_row]) * np.asarray(spacing)
    if not np.linalg.det(steps[:, ::-1]) > 0:
        raise ValueError("its orientation or spacing is malformed")
    return Grid(shape, np.array(position, float), steps)


def slice_order(grid: Grid) -> slice:
    """How to take a grid's slices so that they follow the normal of their rows and columns, as DICOM's do."""
    if grid.dimension != 3:
        raise InputError("DICOM output needs a 3D image. Write this one as .nrrd.")
    return slice(None, None, 1 if np.linalg.det(grid.steps[:, ::-1]) > 0 else -1)


def save(dataset: Dataset, file: Path) -> None:
    """Write in the default transfer syntax: every system reads it, and it alone holds contours of over 64 kB."""
    texts = "".join(str(element.value) for element in dataset.iterall() if element.VR in ("LO", "SH", "PN", "LT"))
    # Older planning systems know Latin-1 only.
    dataset.SpecificCharacterSet = "ISO_IR 100" if max(texts) <= "\xff" else "ISO_IR 192"
    dataset.file_meta = FileMetaDataset(
        item(
            MediaStorageSOPClassUID=dataset.SOPClassUID,
            MediaStorageSOPInstanceUID=dataset.SOPInstanceUID,
            TransferSyntaxUID=ImplicitVRLittleEndian,
            ImplementationClassUID=_IMPLEMENTATION_UID,
            ImplementationVersionName="GPMM",
        )
    )
    with pydicom_faults():
        if pydicom.__version__.startswith("2."):
            dataset.is_implicit_VR = dataset.is_little_endian = True
            dataset.save_as(file, write_like_original=False)
        else:
            dataset.save_as(file, enforce_file_format=True)


def referenced_instances(path: PathLike) -> set[str]:
    """The UIDs of all that a file refers to, such as the slices on which structures were drawn."""
    elements = dicom_header(path).iterall()
    return {element.value for element in elements if element.keyword == "ReferencedSOPInstanceUID"}
