"""RT Structure Sets (section A.19)."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from pydicom.dataset import Dataset
from pydicom.uid import RTStructureSetStorage

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid, bounding_box
from gpmm.geometry.segmentation import Marker, Segment, Segmentation, default_colour, layered
from gpmm.io.dicom_rt.datasets import get_decimals, item, long_string, reading_dataset, save, set_decimals
from gpmm.io.dicom_rt.polygons import trace
from gpmm.io.dicom_rt.reference import ReferenceSeries, read_reference_series
from gpmm.io.dicom_rt.slabs import draw, grid_for
from gpmm.io.files.atomic import writing
from gpmm.io.files.limits import check_voxels
from gpmm.io.files.paths import PathLike
from gpmm.io.images import GridLike, as_grid
from gpmm.mapping.warping import warp_labels

_TYPE_TAG = "RTROIInterpretedType"
"""The segment tag that keeps a region's role in the plan, such as PTV or EXTERNAL."""
_CLOSED = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")
_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"


@dataclass(frozen=True, eq=False)
class _Region:
    """One ROI: its closed contours, and its points and open lines."""

    segment: Segment
    contours: list[np.ndarray]
    markers: list[Marker]


def read_structure_set(path: PathLike, grid: GridLike | None = None, fine: bool = False) -> Segmentation:
    """Read an RTSTRUCT, with its names, colours, holes and points.

    Parameters
    ----------
    path
        The file.
    grid
        Where to draw the contours: a grid, an image or its path. By default, on a fine grid of their own.
    fine
        Use such a fine grid anyway, with the pixel centres of `grid` among its own: resampling to that loses nothing.

    Returns
    -------
    Segmentation
        A segment for each region, numbered from 1, and a marker for each point or open line.

    Examples
    --------
    >>> gpmm.io.dicom_rt.read_structure_set("RS.dcm").select("PTV")
    [<Segment 'PTV': value 1 in layer 0>]
    """
    grid = None if grid is None else as_grid(grid)
    with reading_dataset(path, "RTSTRUCT", "an RT structure set") as dataset:
        frames = {roi.get("ReferencedFrameOfReferenceUID") for roi in dataset.StructureSetROISequence} - {None, ""}
        if len(frames) > 1:
            raise InputError(f"{path} has structures in several frames of reference. Export those of one scan.")
        regions = list(_regions(dataset))
    markers = tuple(marker for region in regions for marker in region.markers)
    volumes = [region for region in regions if region.contours or not region.markers]
    if grid is None or fine:
        contours = [contour for region in volumes for contour in region.contours]
        grid = grid_for(contours, grid) if contours else Grid((1, 1, 1), np.zeros(3), np.eye(3)[:, ::-1])
        check_voxels(Path(path), grid.shape)
    segments = [replace(region.segment, value=number) for number, region in enumerate(volumes, 1)]
    masks = draw([region.contours for region in volumes], grid)
    return replace(layered(segments, masks, grid, next(iter(frames), None)), markers=markers)


def _regions(dataset: Dataset) -> Iterator[_Region]:
    drawn = {roi.ReferencedROINumber: roi for roi in dataset.ROIContourSequence}
    observations = dataset.get("RTROIObservationsSequence") or ()
    roles = {observation.get("ReferencedROINumber"): observation.get(_TYPE_TAG) for observation in observations}
    for roi in dataset.StructureSetROISequence:
        number = int(roi.ROINumber)
        drawing = drawn.get(roi.ROINumber, Dataset())
        name = str(roi.get("ROIName") or f"ROI {number}")
        rgb = drawing.get("ROIDisplayColor")
        colour = tuple(int(part) / 255 for part in rgb) if rgb else default_colour(number)
        tags = f"{_TYPE_TAG}:{roles[number]}|" if roles.get(number) else ""
        contours, markers = [], []
        for contour in drawing.get("ContourSequence") or ():
            if not contour.NumberOfContourPoints:
                continue
            points = get_decimals(contour, "ContourData").reshape(-1, 3)
            if len(points) < int(contour.NumberOfContourPoints):
                raise EOFError("a contour ends early")
            if contour.ContourGeometricType not in _CLOSED:
                markers.append(Marker(name, colour, points, tags))
            elif len(points) > 2:
                contours.append(points)
        yield _Region(Segment(name, number, colour, tags=tags), contours, markers)


def write_structure_set(segmentation: Segmentation, path: PathLike, reference: ReferenceSeries | PathLike) -> None:
    """Write an unapproved RTSTRUCT on the slices of a DICOM series.

    Parameters
    ----------
    segmentation
        The structures, in the reference's coordinates and on any grid. `gpmm.io.write_segmentation` also takes a file.
    path
        The file to write.
    reference
        The series that gives the slices, the patient, the study and the frame of reference.

    Examples
    --------
    >>> structures = gpmm.io.read_segmentation("RS.dcm", "planning_ct")
    >>> gpmm.io.dicom_rt.write_structure_set(structures, "copy.dcm", "planning_ct")
    """
    reference = read_reference_series(reference)
    if segmentation.grid.dimension != 3:
        raise InputError(f"{path} cannot hold a 2D segmentation. End its name with .seg.nrrd.")
    reference.check_frame("The segmentation", segmentation.layers[0])
    slices = reference.slices()
    frame_uid = reference.header.FrameOfReferenceUID
    regions: list[tuple[Segment | Marker, list[Dataset]]] = list(_contoured(segmentation, slices))
    for name in dict.fromkeys(marker.name for marker in segmentation.markers):
        markers = [marker for marker in segmentation.markers if marker.name == name]
        kinds = ["POINT" if len(marker.points) == 1 else "OPEN_NONPLANAR" for marker in markers]
        regions.append((markers[0], [_contour(marker.points, kind) for marker, kind in zip(markers, kinds)]))
    if not regions:
        raise InputError(f"{path} would hold no structure. Check that the input has segments.")
    dataset = reference.new_dataset(RTStructureSetStorage, "RTSTRUCT", "GPMM structures")
    series = item(
        SeriesInstanceUID=reference.header.SeriesInstanceUID, ContourImageSequence=[image for _, image in slices]
    )
    study = item(
        ReferencedSOPClassUID=_STUDY_CLASS,
        ReferencedSOPInstanceUID=dataset.StudyInstanceUID,
        RTReferencedSeriesSequence=[series],
    )
    dataset.update(
        item(
            OperatorsName="",
            StructureSetLabel="GPMM derived",
            StructureSetDate=dataset.SeriesDate,
            StructureSetTime=dataset.SeriesTime,
            ApprovalStatus="UNAPPROVED",
            ReferencedFrameOfReferenceSequence=[item(FrameOfReferenceUID=frame_uid, RTReferencedStudySequence=[study])],
            StructureSetROISequence=[],
            ROIContourSequence=[],
            RTROIObservationsSequence=[],
        )
    )
    for number, (region, contours) in enumerate(regions, 1):
        _add_region(dataset, number, region, contours)
    with writing(path) as file:
        save(dataset, file)


def _add_region(dataset: Dataset, number: int, region: Segment | Marker, contours: list[Dataset]) -> None:
    dataset.StructureSetROISequence.append(
        item(
            ROINumber=number,
            ReferencedFrameOfReferenceUID=dataset.FrameOfReferenceUID,
            ROIName=long_string(region.name),
            ROIGenerationAlgorithm="AUTOMATIC",
        )
    )
    rgb = np.clip(np.rint(np.multiply(region.colour[:3], 255)), 0, 255).astype(int).tolist()
    dataset.ROIContourSequence.append(item(ReferencedROINumber=number, ROIDisplayColor=rgb))
    if contours:
        dataset.ROIContourSequence[-1].ContourSequence = contours
    role = re.search(rf"{_TYPE_TAG}:([A-Z0-9_ ]{{1,16}})\|", region.tags)
    dataset.RTROIObservationsSequence.append(
        item(
            ObservationNumber=number,
            ReferencedROINumber=number,
            RTROIInterpretedType=role[1] if role else "",
            ROIInterpreter="",
        )
    )


def _contoured(
    segmentation: Segmentation, slices: list[tuple[Grid, Dataset]]
) -> Iterator[tuple[Segment, list[Dataset]]]:
    """Each segment with its contours on these slices."""
    contours: list[list[Dataset]] = [[] for _ in segmentation.segments]
    for plane, image in slices:
        sections = [_section(layer, plane) for layer in segmentation.layers]
        for segment, segment_contours in zip(segmentation.segments, contours):
            mask = sections[segment.layer] == segment.value
            if not mask.any():
                continue
            rows, columns = bounding_box(mask)
            for polygon in trace(mask[rows, columns]):
                points = plane.crop(slice(None), rows, columns).to_world(np.pad(polygon, [(0, 0), (1, 0)]))
                segment_contours.append(_contour(points, "CLOSED_PLANAR"))
                segment_contours[-1].ContourImageSequence = [image]
    return zip(segmentation.segments, contours)


def _section(layer: sitk.Image, plane: Grid) -> np.ndarray:
    """The labels at the pixels of one slice."""
    grid = Grid.of(layer)
    index = round(grid.to_index(plane.origin)[0])
    if index >= 0 and grid.crop(slice(index, index + 1)).matches(plane, 0.05):
        return sitk.GetArrayViewFromImage(layer)[index]
    return sitk.GetArrayFromImage(warp_labels(layer, sitk.Transform(), plane))[0]


def _contour(points: np.ndarray, kind: str) -> Dataset:
    contour = item(ContourGeometricType=kind, NumberOfContourPoints=len(points))
    set_decimals(contour, "ContourData", points.round(4))
    return contour
