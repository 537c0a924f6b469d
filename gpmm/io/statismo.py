"""Statismo's and Scalismo's models. The files record no units and no space, and are taken as LPS millimetres."""

from __future__ import annotations

import tempfile
import warnings
from itertools import combinations
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from gpmm import __version__
from gpmm.errors import GPMMWarning, InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.procrustes import apply_pose
from gpmm.geometry.surface import Surface
from gpmm.io.files import hdf
from gpmm.io.files.atomic import writing
from gpmm.io.files.paths import PathLike, naming, reading, suffix_of
from gpmm.io.surfaces import read_surface
from gpmm.kernels import PrincipalComponents
from gpmm.models.bases.base import Places, as_points, shape_of
from gpmm.models.build import build
from gpmm.models.learning.components import orthogonal_modes
from gpmm.models.model import Model
from gpmm.models.posterior.laplace import FittedModel

STATISMO_SUFFIXES = (".h5", ".h5.json")
MODES = 100
"""A model with a larger rank, and analytic terms, is written with this many modes unless told otherwise."""

_COUNT = "modelinfo/modelBuilder-0/parameters/examples"
_POSE = "modelinfo/modelBuilder-0/parameters/pose"
_STORED_TYPES = {"f": np.float32, "i": np.int32, "U": np.bytes_}


def read_statismo(path: PathLike) -> Model:
    """A shape or deformation model, with its modes made orthogonal. Of a catalog, the first shape model is taken."""
    with reading(path, "a Statismo model") as file:
        with file.open("rb") as stream:  # Scalismo writes JSON whatever the file is called.
            is_json = stream.read(64).lstrip().startswith(b"{")
        tree = _model_group(hdf.read_hdf5_json(file) if is_json else hdf.read_hdf5(file), path)
        domain = _grid(tree) if "representer/size" in tree else _surface(tree)
        places = domain if isinstance(domain, Grid) else domain.points
        shape = shape_of(places)
        mean = tree["model/mean"].astype(float)
        if mean.size != np.prod(shape):
            raise InputError(f"{path} models intensities or colours. Give a model of shapes or deformations.")
        mean = mean.reshape(1, *shape)
        if not isinstance(places, Grid):  # A shape model's mean holds positions.
            mean -= places
        variances = tree["model/pcaVariance"].astype(float).ravel()
        modes = tree["model/pcaBasis"].reshape(mean.size, len(variances)).T.astype(float)
        if "version/majorVersion" in tree:  # Before that, the basis came scaled.
            modes *= np.sqrt(np.maximum(variances, 0))[:, None]
        if not (np.isfinite(modes).all() and np.isfinite(mean).all() and modes.any()):
            raise ValueError("it has no variance, or numbers that are not finite")
        count = _example_count(tree, len(variances))
        pose = _text(tree[_POSE]) if _POSE in tree else "rigid"
        with naming(path):
            table = np.vstack([mean, orthogonal_modes(modes.reshape(-1, *shape))])
            return build(PrincipalComponents(places, table, count=count, pose=pose), domain)


def write_statismo(model: Model, path: PathLike, modes: int | None = None) -> None:
    """Save the mean and the principal modes of a model for Statismo and Scalismo, in their format 0.9.

    A warning says so if the modes hold less than 99.9% of the variance.

    Parameters
    ----------
    model
        A prior or a posterior, whose landmarks and pose then shape the mean and the modes.
    path
        Ends in .h5, or in .h5.json for Scalismo's JSON form.
    modes
        How many to write. By default, all those of a model of principal components, and otherwise up to 100.

    Examples
    --------
    >>> from gpmm.io.statismo import write_statismo
    >>> write_statismo(gpmm.build(gpmm.kernels.Affine(), "reference.ply"), "affine.h5.json", modes=12)
    """
    if isinstance(model, FittedModel) and model.bend:
        raise InputError("A Statismo file cannot hold bent joints. Save this model as a .gpmm file.")
    with writing(path, STATISMO_SUFFIXES) as file:
        places, mean, fields = _components(model, modes)
        points = as_points(places)
        flat = fields.reshape(len(fields), -1)
        if model.pose is not None:
            flat = orthogonal_modes((fields @ model.pose[:-1, :-1].T).reshape(flat.shape))
            mean = apply_pose(model.pose, points + mean) - points
        variances = np.einsum("kp,kp->k", flat, flat, dtype=float)
        tree = {
            "version/majorVersion": 0,
            "version/minorVersion": 9,
            "model/mean": (mean if isinstance(places, Grid) else points + mean).ravel(),
            "model/pcaBasis": flat.T / np.sqrt(variances),
            "model/pcaVariance": variances,
            "model/noiseVariance": [0.0],
            "modelinfo/build-time": "unknown",
            "modelinfo/scores": [[0.0]],
            "modelinfo/modelBuilder-0/buildTime": "unknown",
            "modelinfo/modelBuilder-0/builderName": f"gpmm {__version__}",
            "modelinfo/modelBuilder-0/dataInfo/space": "LPS",
            _POSE: getattr(model.kernel, "pose", "rigid"),
        }
        count = getattr(model.kernel, "count", None)
        if count and model.pairs is None:
            tree[_COUNT] = str(count)
        if model.surface is not None:
            tree |= _mesh_representer(model.surface)
        elif isinstance(places, Grid):
            tree |= _image_representer(places)
        arrays = {key: np.asarray(value) for key, value in tree.items()}
        stored: hdf.Tree = {key: array.astype(_STORED_TYPES[array.dtype.kind]) for key, array in arrays.items()}
        write = hdf.write_hdf5 if suffix_of(path, STATISMO_SUFFIXES) == ".h5" else hdf.write_hdf5_json
        write(stored, file)


def _components(model: Model, count: int | None) -> tuple[Places, np.ndarray, np.ndarray]:
    """Where the model is written, its mean (n, d) there, and its modes (k, n, d)."""
    kernel, places = model.kernel, model.reference.places
    if isinstance(kernel, PrincipalComponents) and model.surface is None and isinstance(kernel.places, Grid):
        places = kernel.places
    if isinstance(kernel, PrincipalComponents) and model.pairs is None:
        if np.array_equal(as_points(places), as_points(kernel.places)):
            return places, kernel.displacements[0], orthogonal_modes(kernel.displacements[1:], count)
        return places, model.mean(places), orthogonal_modes(kernel.features(as_points(places)).T, count)
    if not count:
        count = model.rank if isinstance(kernel, PrincipalComponents) else min(model.rank, MODES)
    mean, modes = model.mean(places), model.modes(count, places)
    share = modes.variances.sum() / model.variance(places).sum()
    if share < 0.999:
        message = f"The Statismo file holds {len(modes.variances)} modes, with {share:.1%} of the variance."
        warnings.warn(f"{message} A .gpmm file keeps the whole model.", GPMMWarning, stacklevel=3)
    fields = [model.displacement(model.mean_coefficients + mode, places) - mean for mode in modes.coefficients]
    return places, mean, np.array(fields)


def _example_count(tree: hdf.Tree, mode_count: int) -> int | None:
    """The number of examples, as gpmm states it or as the shape of Statismo's scores shows it."""
    scores_shape = tree.get("modelinfo/scores", np.zeros(0)).shape
    count = 0
    if _COUNT in tree:
        count = int(_text(tree[_COUNT]))
    elif scores_shape[:-1] == (mode_count,):
        count = scores_shape[1]
    return count if count > 1 else None


def _mesh_representer(surface: Surface) -> dict[str, ArrayLike]:
    meshed = len(surface.triangles) > 0
    return {
        "representer/points": surface.points.T,
        **({"representer/cells": surface.triangles.T} if meshed else {}),
        "representer@name": "itkStandardMeshRepresenter",
        "representer@version": "0.1",
        "representer@datasetType": "POLYGON_MESH" if meshed else "POINT_SET",
    }


def _image_representer(grid: Grid) -> dict[str, ArrayLike]:
    return {
        "representer/origin": grid.origin[:, None],
        "representer/spacing": grid.spacing[::-1, None],
        "representer/size": np.array(grid.shape)[::-1, None],
        "representer/direction": grid.direction[:, ::-1],
        "representer/imageDimension": grid.dimension,
        "representer/pointData/pixelDimension": grid.dimension,
        "representer/pointData/pixelValues": np.zeros((grid.dimension, grid.count)),
        "representer/pointData/pixelValues@datatype": 10,
        "representer@name": "itkStandardImageRepresenter",
        "representer@version": "0.1",
        "representer@datasetType": "IMAGE",
    }


def _model_group(tree: hdf.Tree, path: PathLike) -> hdf.Tree:
    """The part of the file that is the model."""
    if "model/mean" in tree:
        return tree
    for key in sorted(key for key in tree if key.startswith("catalog/") and key.endswith("/modelType")):
        if _text(tree[key]).endswith(("MESH_MODEL", "SET_MODEL", "IMAGE_MODEL")):
            prefix = _text(tree[key.replace("/modelType", "/modelPath")]).strip("/") + "/"
            group = {name.removeprefix(prefix): array for name, array in tree.items() if name.startswith(prefix)}
            return {name: array for name, array in tree.items() if name.startswith("version/")} | group
    raise InputError(f"{path} holds no Statismo model. If it is a transform, give it where a transform is asked for.")


def _surface(tree: hdf.Tree) -> Surface:
    if "representer/reference" in tree:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder) / "reference.vtk"
            file.write_bytes(tree["representer/reference"].astype("u1").tobytes())
            try:
                return read_surface(file)
            except InputError as error:
                raise ValueError("its reference mesh is malformed") from error
    points = tree["representer/points"].T
    cells = tree.get("representer/cells", np.zeros((3, 0))).T.astype(np.int64)
    if cells.shape[1] == 4:  # Tetrahedra, whatever the file says. Their outer faces are those that occur once.
        cells = _outer_faces(points, cells)
    faces = cells.ravel() if cells.shape[1] == 3 else np.zeros(0)
    return Surface.of_cells(points, {"Polys": (np.arange(0, len(faces) + 1, 3), faces)})


def _outer_faces(points: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """The outward triangles of a tetrahedral mesh."""
    # Each row is a face, and then the corner opposite it. The four corners' numbers add up to 6.
    faces = np.vstack([cells[:, [*corners, 6 - sum(corners)]] for corners in combinations(range(4), 3)])
    _, first, counts = np.unique(np.sort(faces[:, :3]), axis=0, return_index=True, return_counts=True)
    faces = faces[first[counts == 1]]
    inward = np.linalg.det(points[faces[:, 1:]] - points[faces[:, :1]]) > 0
    return np.where(inward[:, None], faces[:, 2::-1], faces[:, :3])


def _grid(tree: hdf.Tree) -> Grid:
    size, origin, spacing = (
        tree[f"representer/{name}"].astype(float).ravel() for name in ("size", "origin", "spacing")
    )
    direction = tree.get("representer/direction", np.eye(len(size))).reshape(len(size), -1)
    if len(size) not in (2, 3) or not np.isfinite(origin).all() or not abs(np.linalg.det(direction * spacing)) > 0:
        raise ValueError("its grid is malformed")
    return Grid(tuple(int(n) for n in size[::-1]), origin, (direction * spacing)[:, ::-1])


def _text(array: np.ndarray) -> str:
    return str(array.astype(str).item()).strip("\0 ")
