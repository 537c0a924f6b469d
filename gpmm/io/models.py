"""The .gpmm file: a zip archive of one JSON description and plain arrays. docs/models.md states the format."""

from __future__ import annotations

import json
import zipfile
import zlib
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

import numpy as np
import SimpleITK as sitk

from gpmm import kernels
from gpmm.errors import InputError
from gpmm.geometry import metadata
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import LandmarkPairs, Landmarks
from gpmm.geometry.segmentation import Marker, Segment, Segmentation
from gpmm.geometry.surface import Surface
from gpmm.io.files.atomic import writing
from gpmm.io.files.limits import check_bytes
from gpmm.io.files.paths import PathLike, check_limit, check_written, naming, reading, suffix_of
from gpmm.io.images.voxels import compressible
from gpmm.kernels.node import Node, function_name
from gpmm.models.bases.structure import WORKING_COPIES, structured
from gpmm.models.build import METHODS, checked_terms, placed, whole_name
from gpmm.models.low_rank import growth
from gpmm.models.low_rank.cholesky import Newton
from gpmm.models.model import Model
from gpmm.models.posterior.laplace import FittedModel, Laplace
from gpmm.models.reference import Reference, checked_points
from gpmm.models.template import Template
from gpmm.models.terms import ModelTerm, unique_names

_STATISMO_SUFFIXES = (".h5", ".h5.json")
MODEL_SUFFIXES = (".gpmm", *_STATISMO_SUFFIXES)
VERSION = 3
MAX_DESCRIPTION = 4_000_000
MAX_NESTING = 32
MAX_RANK = 100_000_000

Functions = Mapping[str, Callable[..., Any]]

_FORMAT, _DESCRIPTION = "gpmm-model", "model.json"
_DTYPES = ("<f4", "<f8", "<i8", "<i4", "<i2", "|i1", "<u8", "<u4", "<u2", "|u1")
_NODES = {name: kind for name in kernels.__all__ if isinstance(kind := getattr(kernels, name), type)}
_CURE = "Simplify the prior, or lower its rank."


class _Foreign(ValueError):
    """The archive breaks the format."""


def write_model(model: Model, path: PathLike) -> None:
    """Save a model with its kernel, its reference's geometry and its landmarks. A user's function is saved by name."""
    check_written(model, Model, path)
    if suffix_of(path, _STATISMO_SUFFIXES):
        from gpmm.io.statismo import write_statismo

        return write_statismo(model, path)
    arrays: dict[int, tuple[str, np.ndarray]] = {}
    functions: dict[str, Any] = {}

    def encode(value: Any, depth: int = 0) -> Any:
        if isinstance(value, np.ndarray):
            name, _ = arrays.setdefault(id(value), (f"arrays/{len(arrays)}", value))
            return {"array": name, "dtype": _dtype(value), "shape": value.shape}
        if isinstance(value, Grid):
            return {"grid": list(map(int, value.shape)), "origin": value.origin.tolist(), "steps": value.steps.tolist()}
        if isinstance(value, sitk.Image):
            voxels, grid = encode(sitk.GetArrayViewFromImage(value)), encode(Grid.of(value))
            kind, modality = metadata.stated_kind(value), metadata.modality(value)
            return {"voxels": voxels, "on": grid, "kind": kind, "modality": modality}
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, Node):
            check_limit(path, depth + 1, MAX_NESTING, "levels of nested kernels", _CURE)
            if _NODES.get(type(value).__name__) is not type(value):
                raise InputError(f"A {type(value).__name__} cannot be saved. Give its function to kernels.Custom.")
            values = {field.name: encode(getattr(value, field.name), depth + 1) for field in fields(value)}
            return {"type": type(value).__name__, **values}
        if callable(value):
            name = function_name(value)
            if functions.setdefault(name, value) != value:
                raise InputError(f"Two functions in this model are called {name}. Give each a name of its own.")
            return {"function": name}
        return [encode(item, depth) for item in value] if isinstance(value, tuple) else value

    def record(thing: Any, *names: str) -> Any:
        return None if thing is None else {name: encode(getattr(thing, name)) for name in names}

    def record_template(template: Template) -> dict[str, Any]:
        segmentation = template.segmentation and {
            "layers": encode(template.segmentation.layers),
            "segments": [record(s, "name", "value", "colour", "layer", "tags") for s in template.segmentation.segments],
            "markers": [record(m, "name", "colour", "points", "tags") for m in template.segmentation.markers],
        }
        landmarks = record(template.landmarks, "points", "labels", "covariances")
        return {"image": encode(template.image), "segmentation": segmentation, "landmarks": landmarks}

    description = {
        "format": _FORMAT,
        "version": VERSION,
        **record(model, "method", "tolerance", "rank", "domain", "pose", "kernel"),
        "surface": record(model.surface, "points", "triangles"),
        "landmarks": record(model.pairs, "fixed", "moving", "labels", "covariances"),
        "laplace": record(getattr(model, "laplace", None), *(field.name for field in fields(Laplace))),
        "template": model.template and record_template(model.template),
        "newton": [
            term.newton and record(term.newton, "pivots", "axes", "weights") | {"error": term.error}
            for term in model.terms
        ],
    }
    text = json.dumps(description, indent=1, allow_nan=False).encode()
    _check_sizes(path, len(text), len(text) + sum(array.nbytes for _, array in arrays.values()))
    check_limit(path, model.rank, MAX_RANK, "coefficients", _CURE)
    with writing(path, MODEL_SUFFIXES) as file, zipfile.ZipFile(file, "w") as archive:
        # A bare ZipInfo carries no date, so that equal models give equal files.
        archive.writestr(zipfile.ZipInfo(_DESCRIPTION), text, zipfile.ZIP_DEFLATED)
        for name, array in arrays.values():
            stored = np.ascontiguousarray(array, _dtype(array)).reshape(-1)
            method = zipfile.ZIP_DEFLATED if compressible(stored) else zipfile.ZIP_STORED
            archive.writestr(zipfile.ZipInfo(name), stored.view(np.uint8).data, method, 1)


def read_model(path: PathLike, functions: Functions | None = None) -> Model:
    """Open a model. A file holds no code: if its kernel used functions of your own, give them again by name."""
    if suffix_of(path, _STATISMO_SUFFIXES):
        from gpmm.io.statismo import read_statismo

        return read_statismo(path)
    with reading(path, "a GPMM model") as file, naming(path):
        try:
            with zipfile.ZipFile(file) as archive:
                return _Reader(path, archive, functions or {}).model()
        except (zipfile.BadZipFile, zlib.error) as error:
            raise _Foreign("it is no complete zip archive") from error


def as_model(source: Model | PathLike) -> Model:
    """A model as it is, or read from its file."""
    return source if isinstance(source, Model) else read_model(source)


class _Reader:
    def __init__(self, path: PathLike, archive: zipfile.ZipFile, functions: Functions) -> None:
        self.path, self.archive, self.functions = path, archive, functions
        self.arrays: dict[str, np.ndarray] = {}

    def model(self) -> Model:
        stored = self.description()
        reference = Reference(self.decode(stored["domain"]), self.surface(stored["surface"]))
        kernel, method = placed(self.decode(stored["kernel"]), reference.grid), stored["method"]
        tolerance = stored["tolerance"] and growth.checked_target(stored["tolerance"], None)
        parts = checked_terms(kernel)
        names = unique_names(parts)
        if method != "auto":
            parts, names = (kernel,), [whole_name(kernel)]
        if method not in METHODS or len(parts) != len(stored["newton"]):
            raise _Foreign("its terms do not match its kernel")
        terms = [self.term(*each, reference, tolerance) for each in zip(names, parts, stored["newton"])]
        model = Model(kernel, reference, tuple(terms), method, tolerance)
        if model.rank != stored["rank"]:
            raise _Foreign("its rank does not match its kernel")
        if pairs := stored["landmarks"]:
            values = {name: self.decode(value) for name, value in pairs.items()}
            model = model.posterior(LandmarkPairs(**values), pose=None)
        model = model.with_pose(self.decode(stored["pose"]))
        if stored.get("template"):
            model = model.with_template(self.template(stored["template"]))
        return FittedModel.of(model, self.laplace(stored["laplace"], model)) if stored.get("laplace") else model

    def template(self, stored: dict[str, Any]) -> Template:
        def values(record: dict[str, Any]) -> dict[str, Any]:
            return {name: self.decode(value, finite=False) for name, value in record.items()}

        segmentation = landmarks = None
        if record := stored["segmentation"]:
            segmentation = Segmentation(
                tuple(map(self.image, record["layers"])),
                tuple(Segment(**values(segment)) for segment in record["segments"]),
                tuple(Marker(**values(marker)) for marker in record["markers"]),
            )
        if stored["landmarks"]:
            landmarks = Landmarks(**values(stored["landmarks"]))
        return Template(self.image(stored["image"]), segmentation, landmarks)

    def image(self, stored: dict[str, Any]) -> sitk.Image:
        image = self.decode(stored["on"]).image(self.decode(stored["voxels"], finite=False))
        if stored["kind"]:
            metadata.set_value_kind(image, stored["kind"])
        if stored["modality"]:
            metadata.set_modality(image, stored["modality"])
        return image

    def laplace(self, stored: dict[str, Any], model: Model) -> Laplace:
        laplace, d = Laplace(**{name: self.decode(value) for name, value in stored.items()}), model.domain.dimension
        shapes = {laplace.precision.shape, laplace.covariances.shape, (d, d, laplace.lattice.count)}
        if laplace.mode.shape != (model.rank,) or len(shapes) > 1 or not laplace.scale > 0:
            raise _Foreign("its posterior does not match its kernel")
        return laplace

    def description(self) -> dict[str, Any]:
        if _DESCRIPTION not in self.archive.namelist():
            raise _Foreign(f"it holds no {_DESCRIPTION}")
        unpacked = sum(entry.file_size for entry in self.archive.infolist())
        _check_sizes(self.path, self.archive.getinfo(_DESCRIPTION).file_size, unpacked)
        stored = json.loads(self.read(_DESCRIPTION))
        if not isinstance(stored, dict) or stored.get("format") != _FORMAT:
            raise _Foreign("it describes something else")
        if stored["version"] > VERSION:
            raise InputError(
                f"{self.path} is in version {stored['version']} of the model format, and this gpmm reads up to "
                f"{VERSION}. Update gpmm."
            )
        check_limit(self.path, stored["rank"], MAX_RANK, "coefficients", _CURE)
        return stored

    def surface(self, stored: Any) -> Surface | None:
        if stored is None:
            return None
        points, triangles = (
            checked_points(self.decode(stored["points"]), "Its surface"),
            self.decode(stored["triangles"]),
        )
        if triangles.dtype.kind != "i" or not ((triangles >= 0) & (triangles < len(points))).all():
            raise _Foreign("its triangles do not match its vertices")
        return Surface(points, triangles.reshape(-1, 3))

    def term(self, name: str, kernel: kernels.Kernel, stored: Any, reference: Reference, tolerance: float) -> ModelTerm:
        if stored is None:
            found = structured(kernel, reference.grid, tolerance or growth.TOLERANCE, 8e-9 * WORKING_COPIES * MAX_RANK)
            if found is None:
                raise _Foreign(f"the basis of {name} is missing")
            return ModelTerm(name, kernel, *found, reference)
        pivots, axes, weights = (self.decode(stored[key]) for key in ("pivots", "axes", "weights"))
        d, error = reference.grid.dimension, stored.get("error")
        sized = pivots.shape == (len(weights), d) and axes.shape == (len(weights),) and weights.ndim == 2
        if not (
            sized and 0 < weights.shape[1] <= len(weights) and axes.dtype.kind == "i" and set(axes) <= set(range(d))
        ):
            raise _Foreign(f"the basis of {name} is malformed")
        return ModelTerm.factored(
            name, Newton(kernel, pivots, axes, weights), reference, error=None if error is None else float(error)
        )

    def decode(self, value: Any, depth: int = 0, finite: bool = True) -> Any:
        match value:
            case {"type": str(name), **values}:
                check_limit(self.path, depth + 1, MAX_NESTING, "levels of nested kernels", _CURE)
                if name not in _NODES:
                    raise InputError(f"{self.path} uses a {name[:50]}, which this gpmm does not know. Update gpmm.")
                return _node(_NODES[name], {str(key): self.decode(item, depth + 1) for key, item in values.items()})
            case {"array": str(name), "dtype": dtype, "shape": shape} if dtype in _DTYPES:
                if name not in self.arrays:
                    array = self.arrays[name] = np.frombuffer(self.read(name), dtype).reshape(shape)
                    if finite and not np.isfinite(array).all():
                        raise _Foreign("it holds numbers that are not finite")
                return self.arrays[name]
            case {"grid": [*shape], "origin": origin, "steps": steps}:
                grid, d = Grid(tuple(map(int, shape)), np.array(origin, float), np.array(steps, float)), len(shape)
                sized = d in (2, 3) and grid.origin.shape == (d,) and grid.steps.shape == (d, d)
                if not (
                    sized
                    and 0 < min(shape) <= max(shape) < 10**6
                    and np.isfinite(grid.corners()).all()
                    and np.linalg.det(grid.steps)
                ):
                    raise _Foreign("it holds a malformed grid")
                return grid
            case {"function": str(name)}:
                if name not in self.functions:
                    raise InputError(
                        f"{self.path} uses the Python function {name}, and a model file holds no code. "
                        f"Open it with gpmm.read_model(path, functions={{{name!r}: ...}})."
                    )
                return self.functions[name]
            case dict():
                raise _Foreign("it holds an unknown kind of value")
        return tuple(self.decode(item, depth) for item in value) if isinstance(value, list) else value

    def read(self, name: str) -> bytes:
        with self.archive.open(name) as stream:
            return stream.read(self.archive.getinfo(name).file_size)  # Never more than the entry declares.


def _node(kind: type, values: dict[str, Any]) -> Node:
    """Kernels and regions can be called, so a constructor would take either for a user's function."""
    for field in fields(kind):
        value, takes_region = values.get(field.name), field.name.startswith("region")
        for item in value if isinstance(value, tuple) else (value,):
            if takes_region or "Kernel" in str(field.type):
                fits = item is None or isinstance(item, kernels.Region if takes_region else kernels.Kernel)
            elif field.name == "function" and isinstance(item, Node):
                fits = isinstance(item, kernels.Region) == issubclass(kind, kernels.Region)
            else:
                fits = not isinstance(item, Node)
            if not fits:
                raise _Foreign(f"a {kind.__name__} holds a {type(item).__name__} as its {field.name}")
    return kind(**values)


def _check_sizes(path: PathLike, description: int, unpacked: int) -> None:
    check_limit(path, description, MAX_DESCRIPTION, "bytes of description", _CURE)
    check_bytes(path, "model", unpacked)


def _dtype(array: np.ndarray) -> str:
    little_endian = array.dtype.newbyteorder("<").str
    return little_endian if little_endian in _DTYPES else "<f8"
