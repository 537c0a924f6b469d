"""A planning system's exports, written with pydicom alone, and the programs that check ours."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import phantoms
import pydicom
import pytest
import SimpleITK as sitk
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, generate_uid

from gpmm.geometry.grid import Grid

GRID = Grid((25, 44, 50), np.array([-49.0, -47.3, -48]), np.array([[0, 0, 2], [0, 2.2, 0], [4, 0, 0]]))
CLASSES = {"CT": "2", "MR": "4", "RTDOSE": "481.2", "RTSTRUCT": "481.3", "SEG": "66.4", "REG": "66.1"}


def item(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


def identity(name):
    """Identifiers that all differ from those of another name."""
    uids = {key: generate_uid(entropy_srcs=[name, key]) for key in ("StudyInstanceUID", "FrameOfReferenceUID")}
    return {"PatientName": f"{name}^Zoë", "PatientID": f"ID-{name}", "AccessionNumber": f"A-{name}", **uids}


def save(path, modality, name, **attributes):
    uids = {"SOPClassUID": f"1.2.840.10008.5.1.4.1.1.{CLASSES[modality]}", "SOPInstanceUID": generate_uid()}
    uids["SeriesInstanceUID"] = generate_uid(entropy_srcs=[name, modality])
    dataset = item(SpecificCharacterSet="ISO_IR 192", Modality=modality, **identity(name) | uids | attributes)
    dataset.file_meta = FileMetaDataset(item(TransferSyntaxUID=ExplicitVRLittleEndian))
    if pydicom.__version__.startswith("2."):
        dataset.is_little_endian, dataset.is_implicit_VR = True, False
        dataset.save_as(path, write_like_original=False)
    else:
        dataset.save_as(path, enforce_file_format=True)
    return Path(path)


def decimals(values):
    return [f"{value:.8g}" for value in np.ravel(values)]


def plane(grid):
    return {
        "ImagePositionPatient": decimals(grid.origin),
        "ImageOrientationPatient": decimals(grid.direction[:, [2, 1]].T),
        "PixelSpacing": decimals(grid.spacing[1:]),
    }


def pixels(values, bits=None):
    bits = bits or 8 * values.itemsize
    data = np.packbits(values.ravel(), bitorder="little").tobytes() if bits == 1 else values.tobytes()
    return {
        "Rows": values.shape[-2],
        "Columns": values.shape[-1],
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": bits,
        "BitsStored": bits,
        "HighBit": bits - 1,
        "PixelRepresentation": int(values.dtype.kind == "i"),
        "PixelData": data + bytes(len(data) % 2),
    }


def series(folder, name, image=None, modality="CT", slices=None, **tags):
    image = phantoms.scan(GRID) if image is None else image
    Path(folder).mkdir()
    for k in slices or range(image.GetDepth()):
        attributes = plane(Grid.of(image).crop(slice(k, None))) | pixels(sitk.GetArrayViewFromImage(image)[k])
        save(Path(folder, f"{k}.dcm"), modality, name, PatientPosition="HFS", InstanceNumber=k, **attributes | tags)
    return Path(folder)


def beam(points):
    """Gy: a plateau of 2 with a soft edge, off centre."""
    return 2 / (1 + np.exp((np.linalg.norm((points - [3, 2, 0]) / [1, 0.9, 1.1], axis=-1) - 22) / 5))


def dose(path, name, values=beam, grid=phantoms.VOLUME, **attributes):
    stored = np.rint(values(grid.points()) / 1e-7).astype("<u4").reshape(grid.shape)
    own = {"DoseUnits": "GY", "DoseType": "PHYSICAL", "DoseSummationType": "PLAN", "DoseGridScaling": "1e-7"}
    own |= {"NumberOfFrames": len(stored), "FrameIncrementPointer": 0x3004000C}
    own["GridFrameOffsetVector"] = decimals(grid.spacing[0] * np.arange(len(stored)))
    return save(path, "RTDOSE", name, **own | plane(grid) | pixels(stored) | attributes)


def circle(centre, radius, count=60):
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    return np.add(centre, radius * np.column_stack([np.cos(angles), np.sin(angles), 0 * angles]))


def sphere(centre, radius, heights=GRID.origin[2] + 4 * np.arange(25)):  # noqa: B008
    inside = [z for z in heights if abs(z - centre[2]) < radius]
    return [circle((*centre[:2], z), np.sqrt(radius**2 - (z - centre[2]) ** 2)) for z in inside]


REGIONS = {
    "PTV": sphere((3.3, 2.1, 0), 17),
    "Wall": sphere((-8.2, 0.3, 4), 23) + sphere((-8.2, 0.3, 4), 13),
    "Unused": [],
    "Isocentre": [np.array([[3.3, 2.1, 1.5]])],
}


def structures(path, name, regions=REGIONS):
    """Region k has the colour (255, 10 k, 0), and the first is a PTV."""
    rois, drawings, observations = [], [], []
    frame = identity(name)["FrameOfReferenceUID"]
    for k, (label, contours) in enumerate(regions.items()):
        rois.append(item(ROINumber=10 - k, ROIName=label, ReferencedFrameOfReferenceUID=frame))
        drawn = [
            item(
                ContourGeometricType="POINT" if len(points) == 1 else "CLOSED_PLANAR",
                NumberOfContourPoints=len(points),
                ContourData=decimals(points),
            )
            for points in contours
        ]
        drawings.insert(0, item(ReferencedROINumber=10 - k, ROIDisplayColor=[255, 10 * k, 0], ContourSequence=drawn))
        observations.append(item(ReferencedROINumber=10 - k, RTROIInterpretedType="" if k else "PTV"))
    sequences = {"StructureSetROISequence": rois, "ROIContourSequence": drawings}
    return save(path, "RTSTRUCT", name, RTROIObservationsSequence=observations, **sequences)


def liver_seg(path, name):
    """A DICOM SEG of one slice."""
    geometry = plane(GRID)
    groups = item(
        PixelMeasuresSequence=[item(PixelSpacing=geometry["PixelSpacing"], SliceThickness=4)],
        PlaneOrientationSequence=[item(ImageOrientationPatient=geometry["ImageOrientationPatient"])],
        PlanePositionSequence=[item(ImagePositionPatient=geometry["ImagePositionPatient"])],
        SegmentIdentificationSequence=[item(ReferencedSegmentNumber=1)],
    )
    content = {"SegmentationType": "BINARY", "SegmentSequence": [item(SegmentNumber=1, SegmentLabel="Liver")]}
    mask = pixels(np.ones((8, 8), np.uint8), 1)
    return save(path, "SEG", name, NumberOfFrames=1, PerFrameFunctionalGroupsSequence=[groups], **content, **mask)


def dice(first, second):
    first, second = (phantoms.array(mask) != 0 if isinstance(mask, sitk.Image) else mask for mask in (first, second))
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def run(program, *words):
    if not shutil.which(program):
        pytest.skip(f"{program} is not on PATH")
    return subprocess.run([program, *map(str, words)], capture_output=True, text=True, errors="replace", check=False)


def plastimatch(*words):
    done = run("plastimatch", *words)
    assert done.returncode == 0, done.stdout + done.stderr


def check_conformance(path, kind):
    """dciodvfy takes the file for this kind of object, and finds no error in it."""
    lines = run("dciodvfy", path).stderr.splitlines()
    assert kind in lines
    assert [line for line in lines if "Error" in line] == []
