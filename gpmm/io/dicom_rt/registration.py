"""Spatial and Deformable Spatial Registration objects (sections C.20.2 and C.20.3).

The registered frame of reference is the fixed scan's, and the source is the moving one. A spatial registration's
matrix takes source points to registered ones, against the direction of our transforms; a deformable one goes our way.
"""

from functools import reduce

import numpy as np
import SimpleITK as sitk
from pydicom.dataset import Dataset

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.metadata import frame_digest
from gpmm.io.dicom_rt.datasets import get_decimals, item, plane_grid, reading_dataset, save, set_decimals, set_plane
from gpmm.io.dicom_rt.reference import ReferenceSeries, read_reference_series
from gpmm.io.files.atomic import writing
from gpmm.io.files.paths import PathLike
from gpmm.io.frames_of_reference import SeriesIdentity, SeriesPair
from gpmm.mapping.chain import inverted
from gpmm.mapping.itk import compose, from_itk
from gpmm.mapping.warping import displacement_field

MAX_VECTORS = 4_000_000
_SPATIAL_CLASS, _DEFORMABLE_CLASS = "1.2.840.10008.5.1.4.1.1.66.1", "1.2.840.10008.5.1.4.1.1.66.3"
_MATRIX = "FrameOfReferenceTransformationMatrix"


def read_registration(path: PathLike, moving_frame: str | None = None) -> tuple[sitk.Transform, SeriesPair]:
    """Read a spatial or deformable registration object.

    Parameters
    ----------
    path
        The file.
    moving_frame
        The digest of the moving scan's frame of reference, which chooses among several registered scans.

    Returns
    -------
    transform : SimpleITK.Transform
        From fixed to moving points.
    scans : tuple
        Digests of the frames of reference that it joins, as `scans.fixed.frame` and `scans.moving.frame`.

    Examples
    --------
    >>> shift = sitk.TranslationTransform(3, (2, 0, 0))
    >>> gpmm.io.dicom_rt.write_registration(shift, "REG.dcm", "cbct", "planning_ct")
    >>> transform, scans = gpmm.io.dicom_rt.read_registration("REG.dcm")
    >>> transform.TransformPoint((0, 0, 0))
    (2.0, 0.0, 0.0)
    """
    with reading_dataset(path, "REG", "a DICOM registration") as dataset:
        fixed_frame = frame_digest(dataset.FrameOfReferenceUID)
        deformable = "DeformableRegistrationSequence" in dataset
        registrations = []
        for entry in dataset.DeformableRegistrationSequence if deformable else dataset.RegistrationSequence:
            uid = entry.get("SourceFrameOfReferenceUID" if deformable else "FrameOfReferenceUID")
            transform = _read_deformable(entry) if deformable else _read_spatial(entry)
            registrations.append((transform, frame_digest(uid) if uid else None))
        # The fixed scan usually has an entry too, which changes nothing.
        others = [
            (transform, frame)
            for transform, frame in registrations
            if frame not in (fixed_frame, None) or not _is_identity(transform)
        ]
        of_moving_scan = [(transform, frame) for transform, frame in others if frame == moving_frame]
        chosen = of_moving_scan or others or [registrations[0]]
    if len(chosen) > 1:
        raise InputError(f"{path} registers {len(chosen)} scans, and it is unclear which is meant. Export one of them.")
    transform, frame = chosen[0]
    return transform, SeriesPair(SeriesIdentity(fixed_frame), SeriesIdentity(frame))


def _is_identity(transform: sitk.Transform) -> bool:
    return transform.IsLinear() and np.allclose(from_itk(transform)[0], np.eye(4), atol=1e-6)


def _matrix(items: list[Dataset] | None) -> np.ndarray:
    """The product of a sequence's matrices, of which the first is applied first."""
    matrices = [get_decimals(entry, _MATRIX).reshape(4, 4) for entry in items or ()]
    product = reduce(np.matmul, reversed(matrices), np.eye(4))
    if not np.allclose(product[3], [0, 0, 0, 1], atol=1e-6):
        raise ValueError("its matrix is not affine")
    return product


def _read_spatial(entry: Dataset) -> sitk.Transform:
    return compose([inverted(_matrix(entry.MatrixRegistrationSequence[0].MatrixSequence))])


def _read_deformable(entry: Dataset) -> sitk.Transform:
    """`post(pre(x) + vector(x))`, as a field followed by an affine.

    The object says nothing of places outside its grid. There, the affine that best fits the grid's faces applies.
    """
    pre, post = (_matrix(entry.get(f"{when}DeformationMatrixRegistrationSequence")) for when in ("Pre", "Post"))
    if not entry.get("DeformableRegistrationGridSequence"):
        return compose([post @ pre])
    lattice = entry.DeformableRegistrationGridSequence[0]
    position, orientation = (get_decimals(lattice, f"Image{part}Patient") for part in ("Position", "Orientation"))
    grid = plane_grid(tuple(lattice.GridDimensions)[::-1], position, orientation, list(lattice.GridResolution)[::-1])
    vectors = np.frombuffer(lattice.VectorGridData, "<f4").reshape(*grid.shape, 3)
    undefined = ~np.isfinite(vectors).all(axis=-1)
    if undefined.all():
        raise ValueError("it defines no displacement")
    if undefined.any():
        from scipy.ndimage import distance_transform_edt  # Importing it takes as long as reading a CT.

        nearest = distance_transform_edt(undefined, grid.spacing, return_distances=False, return_indices=True)
        vectors = vectors[tuple(nearest)]
    faces = np.ones(grid.shape, bool)
    faces[1:-1, 1:-1, 1:-1] = False
    offsets = np.pad(grid.to_world(np.argwhere(faces)) - grid.centre, [(0, 0), (0, 1)], constant_values=1)
    trend = np.linalg.lstsq(offsets, vectors[faces].astype(float))[0].T
    trend[:, 3] -= trend[:, :3] @ grid.centre
    affine = pre + np.pad(trend, [(0, 1), (0, 0)])
    # pre(x) + vector(x) = affine(x + rest(x)), where rest is what the trend leaves, taken back through the affine.
    back = inverted(affine)[:3, :3]
    rest = np.empty(vectors.shape)
    for index, plane in enumerate(vectors):
        points = grid.crop(slice(index, index + 1)).points().reshape(plane.shape)
        rest[index] = (plane - points @ trend[:, :3].T - trend[:, 3]) @ back.T
    return compose([sitk.DisplacementFieldTransform(grid.image(rest)), post @ affine])


def write_registration(
    transform: sitk.Transform, path: PathLike, fixed: ReferenceSeries | PathLike, moving: ReferenceSeries | PathLike
) -> None:
    """Write a linear transform as a spatial registration, and any other as a deformable one.

    `gpmm.io.write_transform` calls this for a name that ends in .dcm, and also takes the transform's file.

    Parameters
    ----------
    transform
        The mapping from points of `fixed` to points of `moving`, in LPS millimetres.
    path
        The REG file to write.
    fixed
        The series that gives the patient, the study, the frame of reference and the extent of the vector grid.
    moving
        The series of which the frame of reference is named, as the standard requires, and nothing else.

    Examples
    --------
    >>> gpmm.io.dicom_rt.write_registration(gpmm.io.read_transform("T.h5"), "REG.dcm", "cbct", "planning_ct")
    """
    fixed = read_reference_series(fixed)
    moving_uid = read_reference_series(moving).header.FrameOfReferenceUID
    sop_class = _SPATIAL_CLASS if transform.IsLinear() else _DEFORMABLE_CLASS
    dataset = fixed.new_dataset(sop_class, "REG", "GPMM registration")
    series = item(SeriesInstanceUID=fixed.header.SeriesInstanceUID, ReferencedInstanceSequence=fixed.instances())
    dataset.update(
        item(
            Laterality=None,
            ContentDate=dataset.SeriesDate,
            ContentTime=dataset.SeriesTime,
            ContentLabel="GPMM",
            ContentDescription=dataset.SeriesDescription,
            ContentCreatorName="",
            ReferencedSeriesSequence=[series],
        )
    )
    if transform.IsLinear():
        moving_to_fixed = inverted(from_itk(transform)[0])
        entries = [_spatial(dataset.FrameOfReferenceUID, np.eye(4)), _spatial(moving_uid, moving_to_fixed)]
        dataset.RegistrationSequence = entries
    else:
        entries = [
            item(SourceFrameOfReferenceUID=dataset.FrameOfReferenceUID),
            _deformable(moving_uid, transform, fixed),
        ]
        dataset.DeformableRegistrationSequence = entries
    entries[0].ReferencedImageSequence = fixed.instances()
    methods = [("125021", "Frame of Reference Identity"), ("125024", "Image Content-based Alignment")]
    for entry, (value, meaning) in zip(entries, methods):
        coded = entry.get("MatrixRegistrationSequence", [entry])[0]
        coded.RegistrationTypeCodeSequence = [item(CodeValue=value, CodingSchemeDesignator="DCM", CodeMeaning=meaning)]
    with writing(path) as file:
        save(dataset, file)


def _matrix_item(matrix: np.ndarray) -> Dataset:
    linear = matrix[:3, :3]
    is_rigid = np.allclose(linear.T @ linear, np.eye(3), atol=1e-6) and np.linalg.det(linear) > 0
    entry = item(FrameOfReferenceTransformationMatrixType="RIGID" if is_rigid else "AFFINE")
    set_decimals(entry, _MATRIX, matrix.round(12))
    return entry


def _spatial(frame_uid: str, matrix: np.ndarray) -> Dataset:
    return item(FrameOfReferenceUID=frame_uid, MatrixRegistrationSequence=[item(MatrixSequence=[_matrix_item(matrix)])])


def _deformable(frame_uid: str, transform: sitk.Transform, fixed: ReferenceSeries) -> Dataset:
    """The moving scan's entry. Its vectors hold the whole displacement, since readers differ on adding a matrix."""
    slices = [plane for plane, _ in fixed.slices()]
    corners = np.vstack([plane.corners() for plane in slices])
    direction = slices[0].direction
    extent = np.ptp(corners @ direction, axis=0)
    voxel = np.array([extent[0] / max(len(slices) - 1, 1) or 1, *slices[0].spacing[1:]])
    grid = Grid.around(corners, np.maximum(voxel, np.cbrt(extent.prod() / MAX_VECTORS)), direction).pad(1)
    field = displacement_field(transform, grid)
    lattice = item(
        GridDimensions=list(grid.shape[::-1]),
        GridResolution=grid.spacing[::-1].tolist(),
        VectorGridData=sitk.GetArrayViewFromImage(field).tobytes(),
    )
    set_plane(lattice, grid)
    return item(
        SourceFrameOfReferenceUID=frame_uid,
        PreDeformationMatrixRegistrationSequence=[_matrix_item(np.eye(4))],
        PostDeformationMatrixRegistrationSequence=[_matrix_item(np.eye(4))],
        DeformableRegistrationGridSequence=[lattice],
    )
