"""The values in a .gpmm file: arrays, grids, images, kernels and the names of functions, as JSON beside raw arrays."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from gpmm import kernels
from gpmm.errors import InputError
from gpmm.geometry import metadata
from gpmm.geometry.grid import Grid
from gpmm.io.files.limits import check_bytes
from gpmm.io.files.paths import PathLike, check_limit
from gpmm.io.images.voxels import compressible
from gpmm.io.models.earlier_versions import FIELDS_BEFORE_VERSION_3
from gpmm.kernels.node import Node, function_name

VERSION = 3
MAX_DESCRIPTION = 4_000_000
MAX_NESTING = 32
HINT = "Simplify the prior, or lower its rank."

Functions = Mapping[str, Callable[..., Any]]
"""A user's functions, by name."""
Record = dict[str, Any]
"""A JSON object."""

_FORMAT = "gpmm-model"
_DESCRIPTION = "model.json"
_DTYPES = ("<f4", "<f8", "<i8", "<i4", "<i2", "|i1", "<u8", "<u4", "<u2", "|u1")
_EXPORTS = {name: getattr(kernels, name) for name in kernels.__all__}
_NODE_TYPES = {name: kind for name, kind in _EXPORTS.items() if isinstance(kind, type) and issubclass(kind, Node)}


class FormatError(ValueError):
    """The archive breaks the format."""


class ArchiveWriter:
    """Turns values into JSON, and collects the arrays that it refers to."""

    def __init__(self, path: PathLike) -> None:
        self.path = path
        self.arrays: dict[int, tuple[str, np.ndarray]] = {}
        self.functions: dict[str, Callable[..., Any]] = {}

    def record(self, source: object, *names: str) -> Record | None:
        """Some attributes of an object, or None for None."""
        return None if source is None else {name: self.encode(getattr(source, name)) for name in names}

    def encode(self, value: Any, depth: int = 0) -> Any:
        """A value as JSON. `depth` counts the kernels above it."""
        if isinstance(value, np.ndarray):
            name, _ = self.arrays.setdefault(id(value), (f"arrays/{len(self.arrays)}", value))
            return {"array": name, "dtype": _stored_dtype(value), "shape": value.shape}
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, Grid):
            return {"grid": list(map(int, value.shape)), "origin": value.origin.tolist(), "steps": value.steps.tolist()}
        if isinstance(value, sitk.Image):
            return {
                "voxels": self.encode(sitk.GetArrayViewFromImage(value)),
                "on": self.encode(Grid.of(value)),
                "kind": metadata.stated_kind(value),
                "modality": metadata.modality(value),
            }
        if isinstance(value, Node):
            check_limit(self.path, depth + 1, MAX_NESTING, "levels of nested kernels", HINT)
            if _NODE_TYPES.get(type(value).__name__) is not type(value):
                raise InputError(f"A {type(value).__name__} cannot be saved. Give its function to kernels.Custom.")
            values = {field.name: self.encode(getattr(value, field.name), depth + 1) for field in fields(value)}
            return {"type": type(value).__name__, **values}
        if callable(value):
            name = function_name(value)
            if self.functions.setdefault(name, value) != value:
                raise InputError(f"Two functions in this model are called {name}. Give each a name of its own.")
            return {"function": name}
        if isinstance(value, tuple):
            return [self.encode(item, depth) for item in value]
        return value

    def write(self, description: Record, file: Path) -> None:
        """Write the archive of an encoded description."""
        text = json.dumps({"format": _FORMAT, "version": VERSION, **description}, indent=1, allow_nan=False).encode()
        _check_sizes(self.path, len(text), len(text) + sum(array.nbytes for _, array in self.arrays.values()))
        with zipfile.ZipFile(file, "w") as entries:
            # A bare ZipInfo carries no date, so that equal models give equal files.
            entries.writestr(zipfile.ZipInfo(_DESCRIPTION), text, zipfile.ZIP_DEFLATED)
            for name, array in self.arrays.values():
                flat = np.ascontiguousarray(array, _stored_dtype(array)).reshape(-1)
                method = zipfile.ZIP_DEFLATED if compressible(flat) else zipfile.ZIP_STORED
                entries.writestr(zipfile.ZipInfo(name), flat.view(np.uint8).data, method, 1)


class ArchiveReader:
    """The description in an open archive, and its values on request. It makes no objects but those of `kernels`."""

    def __init__(self, path: PathLike, entries: zipfile.ZipFile, functions: Functions) -> None:
        self.path = path
        self.entries = entries
        self.functions = functions
        self.arrays: dict[str, np.ndarray] = {}
        self.description = self._read_description()
        self.version: int = self.description["version"]

    def values(self, record: Record, finite: bool = True) -> dict[str, Any]:
        """Every value of a JSON object, decoded."""
        return {name: self.decode(value, finite=finite) for name, value in record.items()}

    def decode(self, value: Any, depth: int = 0, finite: bool = True) -> Any:
        """A value from its JSON. `depth` counts the kernels above it. Unless `finite`, an array may hold NaN."""
        match value:
            case {"type": str(name), **record}:
                return self._node(name, record, depth + 1)
            case {"array": str(name), "dtype": dtype, "shape": shape} if dtype in _DTYPES:
                if name not in self.arrays:
                    self.arrays[name] = np.frombuffer(self._read(name), dtype).reshape(shape)
                if finite and not np.isfinite(self.arrays[name]).all():
                    raise FormatError("it holds numbers that are not finite")
                return self.arrays[name]
            case {"grid": [*shape], "origin": origin, "steps": steps}:
                return _checked_grid(Grid(tuple(map(int, shape)), np.array(origin, float), np.array(steps, float)))
            case {"voxels": voxels, "on": grid, "kind": kind, "modality": modality}:
                return _image(self.decode(voxels, finite=False), self.decode(grid), kind, modality)
            case {"function": str(name)}:
                if name not in self.functions:
                    raise InputError(
                        f"{self.path} uses the Python function {name}, and a model file holds no code. "
                        f"Open it with gpmm.read_model(path, functions={{{name!r}: ...}})."
                    )
                return self.functions[name]
            case dict():
                raise FormatError("it holds an unknown kind of value")
            case list():
                return tuple(self.decode(item, depth, finite) for item in value)
        return value

    def _node(self, name: str, record: Mapping[Any, Any], depth: int) -> Node:
        check_limit(self.path, depth, MAX_NESTING, "levels of nested kernels", HINT)
        if name not in _NODE_TYPES:
            raise InputError(f"{self.path} uses a {name[:50]}, which this gpmm does not know. Update gpmm.")
        values = {key: self.decode(item, depth) for key, item in record.items()}
        if self.version < 3:
            values = FIELDS_BEFORE_VERSION_3.get(name, {}) | values
        _check_children(_NODE_TYPES[name], values)
        return _NODE_TYPES[name](**values)

    def _read_description(self) -> Record:
        if _DESCRIPTION not in self.entries.namelist():
            raise FormatError(f"it holds no {_DESCRIPTION}")
        unpacked = sum(entry.file_size for entry in self.entries.infolist())
        _check_sizes(self.path, self.entries.getinfo(_DESCRIPTION).file_size, unpacked)
        description = json.loads(self._read(_DESCRIPTION))
        if not isinstance(description, dict) or description.get("format") != _FORMAT:
            raise FormatError("it describes something else")
        if description["version"] > VERSION:
            raise InputError(
                f"{self.path} is in version {description['version']} of the model format, and this gpmm reads up to "
                f"{VERSION}. Update gpmm."
            )
        return description

    def _read(self, name: str) -> bytes:
        with self.entries.open(name) as stream:
            return stream.read(self.entries.getinfo(name).file_size)  # Never more than the entry declares.


def _check_children(kind: type[Node], values: Mapping[str, Any]) -> None:
    """Kernels and regions can be called, so a constructor would take either for a user's function."""
    for field in fields(kind):
        value = values.get(field.name)
        for item in value if isinstance(value, tuple) else (value,):
            if field.name.startswith("region"):
                fits = item is None or isinstance(item, kernels.Region)
            elif "Kernel" in str(field.type):
                fits = item is None or isinstance(item, kernels.Kernel)
            elif field.name == "function" and isinstance(item, Node):
                fits = isinstance(item, kernels.Region) == issubclass(kind, kernels.Region)
            else:
                fits = not isinstance(item, Node)
            if not fits:
                raise FormatError(f"a {kind.__name__} holds a {type(item).__name__} as its {field.name}")


def _checked_grid(grid: Grid) -> Grid:
    d = grid.dimension
    has_shapes = d in (2, 3) and grid.origin.shape == (d,) and grid.steps.shape == (d, d)
    is_sized = has_shapes and 0 < min(grid.shape) <= max(grid.shape) < 10**6
    if not (is_sized and np.isfinite(grid.corners()).all() and np.linalg.det(grid.steps)):
        raise FormatError("it holds a malformed grid")
    return grid


def _image(voxels: np.ndarray, grid: Grid, kind: metadata.ValueKind | None, modality: str | None) -> sitk.Image:
    if voxels.shape[: grid.dimension] != grid.shape:
        raise FormatError("an image does not match its grid")
    image = grid.image(voxels)
    if kind is not None:
        metadata.set_value_kind(image, kind)
    if modality is not None:
        metadata.set_modality(image, modality)
    return image


def _check_sizes(path: PathLike, description: int, unpacked: int) -> None:
    check_limit(path, description, MAX_DESCRIPTION, "bytes of description", HINT)
    check_bytes(path, "model", unpacked)


def _stored_dtype(array: np.ndarray) -> str:
    little_endian = array.dtype.newbyteorder("<").str
    return little_endian if little_endian in _DTYPES else "<f8"
