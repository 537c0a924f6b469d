"""Priors as short TOML files. docs/priors.md lists the keys."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from gpmm import kernels
from gpmm.errors import InputError
from gpmm.geometry.surface import Surface
from gpmm.io.files.paths import PathLike, reading, suffix_of
from gpmm.io.files.toml import as_list, as_table, entries, read_toml, word
from gpmm.io.images import read_image
from gpmm.io.segmentations import dicom_segmentation, read_segmentation
from gpmm.io.surfaces import is_surface_file, read_surface
from gpmm.kernels import Kernel, Region
from gpmm.models.priors.anatomy import Anatomy
from gpmm.models.priors.presets import PRESETS, preset, preset_name

PRIOR_SUFFIXES = (".toml", ".txt")

# For each kernel, the keys that it needs and those that it may have.
_KERNELS: dict[str, tuple[Callable[..., Kernel], str, str]] = {
    "gaussian": (kernels.Gaussian, "sigma sd", ""),
    "matern": (kernels.Matern, "length sd", "nu"),
    "wendland": (kernels.Wendland, "radius sd", ""),
    "bspline": (kernels.BSpline, "spacing sd", ""),
    "multiscalebspline": (kernels.MultiScaleBSpline, "coarsest levels sd", "decay regions"),
    "affine": (kernels.Affine, "", "sd strain centre"),
    "rigid": (kernels.Rigid, "", "sd degrees centre"),
    "constant": (kernels.Constant, "sd", ""),
}
_RULES = "times input output along region symmetry factor name"
_SETTINGS = ("tolerance", "rank", "method")


@dataclass(frozen=True)
class Prior:
    """What a prior file says."""

    kernel: Kernel
    settings: dict[str, Any]
    """Arguments for `gpmm.build`."""
    files: tuple[Path, ...]
    """The other files that it names."""


def read_prior(path: PathLike, reference: Any) -> Prior:
    """Read a prior for this reference, from which presets take their size. Its paths start at its own folder."""
    with reading(path, "a prior") as file:
        table = read_toml(file)
    try:
        return _Reader(file.parent, Anatomy.of(reference)).prior(table)
    except InputError as error:
        raise type(error)(f"{path}: {error}") from error


def is_model_file(source: PathLike) -> bool:
    """Whether this names a saved model, and not a preset or a prior file."""
    if isinstance(source, str) and preset_name(source):
        return False
    if not Path(source).suffix and not Path(source).exists():
        raise InputError(f"{source} is no preset and no file. The presets are {', '.join(PRESETS)}.")
    return not suffix_of(source, PRIOR_SUFFIXES)


def as_prior(source: PathLike, reference: Any, **options: Any) -> Prior:
    """A preset by its name and options, or a prior file."""
    if isinstance(source, str) and preset_name(source):
        return Prior(preset(source, reference, **options), {}, ())
    return read_prior(source, reference)


def read_reference(path: PathLike) -> Any:
    """A mesh, a segmentation or an image, by the ending of the file's name."""
    if is_surface_file(path):
        return read_surface(path)
    if suffix_of(path, (".seg.nrrd",)):
        return read_segmentation(path)
    return dicom_segmentation(path) or read_image(path)


def read_shape(path: PathLike) -> Any:
    """A mesh or a segmentation, by the ending of the file's name."""
    return read_surface(path) if is_surface_file(path) else read_segmentation(path)


@dataclass
class _Reader:
    folder: Path
    anatomy: Anatomy
    ras: bool = False
    files: list[Path] = field(default_factory=list)

    def prior(self, table: dict[str, Any]) -> Prior:
        space = word(table.pop("space", "lps"))
        if space not in ("lps", "ras"):
            raise InputError(f"space must be LPS or RAS, not {space!r}.")
        self.ras, settings = space == "ras", {key: table.pop(key) for key in _SETTINGS if key in table}
        if "method" in settings:
            settings["method"] = word(settings["method"])
        return Prior(self.kernel(table, "the top level", " ".join(_SETTINGS)), settings, tuple(self.files))

    def kernel(self, table: Any, where: str, also: str = "") -> Kernel:
        """The table's own kernel or preset plus its terms, under its rules."""
        parts = []
        terms = as_table(table, where).get("term", [])
        for number, term in enumerate(terms if isinstance(terms, list) else [terms], 1):
            parts.append(self.kernel(term, f"term {number}" + ("" if also else f" of {where}")))
        try:
            if misplaced := [key for key in table if key in (*_SETTINGS, "space")]:
                raise InputError(f"{misplaced[0]} is out of place. Move it to the top, above every [table].")
            own = self.leaf(table, f"{_RULES} term {also}")
            parts = parts if own is None else [own, *parts]
            if not parts:
                raise InputError('It needs kernel = "...", preset = "..." or some [[term]] tables.')
            return self.ruled(parts[0] if len(parts) == 1 else kernels.Sum(tuple(parts)), table)
        except InputError as error:
            raise InputError(f"In {where}: {error}") from error
        except (TypeError, ValueError, LookupError, ArithmeticError) as error:
            raise InputError(f"In {where}, a value has the wrong kind or length ({error}).") from error

    def leaf(self, table: dict[str, Any], shared: str) -> Kernel | None:
        if "preset" in table:
            options = entries(table, "preset", "point normal share bones segments softness", shared)
            options |= {key: self.point(options[key]) for key in ("point", "normal") if key in options}
            if "bones" in options:
                options["bones"] = self.shape(options["bones"])
            return preset(str(options.pop("preset")), self.anatomy, **options)
        if "kernel" not in table:
            entries(table, "", "", f"kernel preset {shared}")
            return None
        name = word(table["kernel"])
        if name in ("examples", "samplecovariance"):
            return self.examples(entries(table, "files", "extension localised sigmas reach", f"kernel {shared}"))
        if name not in _KERNELS:
            raise InputError(f"Unknown kernel {table['kernel']!r}. Choose one of {', '.join(_KERNELS)}, examples.")
        kind, needed, optional = _KERNELS[name]
        values = entries(table, needed, optional, f"kernel {shared}")
        if "centre" in values:
            values["centre"] = self.point(values["centre"])
        if "regions" in values:
            values["regions"] = [None if own == {} else self.region(own) for own in values["regions"]]
        return kind(**values)

    def examples(self, values: dict[str, Any]) -> Kernel:
        paths = [self.path(name) for name in as_list(values["files"])]
        if not all(map(is_surface_file, paths)):
            sample = kernels.SampleCovariance.of_fields([read_image(path) for path in paths])
        elif isinstance(self.anatomy.source, Surface):
            extension = self.kernel(values["extension"], "extension") if "extension" in values else None
            sample = kernels.SampleCovariance.of_meshes(self.anatomy.source, list(map(read_surface, paths)), extension)
        else:
            raise InputError("Example meshes need a mesh as the reference. For an image, give displacement fields.")
        if "sigmas" in values and "localised" in values:
            raise InputError("Give either localised or sigmas, not both.")
        if "sigmas" in values:
            return sample.localised_by_level(as_list(values["sigmas"]), values.get("reach", 4.0))
        return sample.localised(values["localised"]) if "localised" in values else sample

    def ruled(self, kernel: Kernel, table: dict[str, Any]) -> Kernel:
        if "times" in table:
            kernel = kernel * self.kernel(table["times"], "times")
        if "input" in table:
            kernel = kernel.warped(self.matrix(table["input"]))
        if "output" in table:
            kernel = kernel.transformed(self.matrix(table["output"]))
        if "along" in table:
            values = entries(as_table(table["along"], "along"), "factors", "direction file segments")
            factors = as_list(values["factors"])
            if "direction" in values:
                axes = [self.point(axis) for axis in np.atleast_2d(values["direction"])]
            else:
                source = self.shape(values["file"]) if "file" in values else self.anatomy.source
                if "file" not in values and not isinstance(source, Surface):
                    raise InputError("along needs a direction, or the file of a segment or mesh whose axes to use.")
                axes = list(kernels.principal_axes(source, values.get("segments"))[: len(factors)])
            kernel = kernel.along(axes, factors)
        if "region" in table:
            kernel = kernel.within(self.region(table["region"]))
        if "symmetry" in table:
            values = entries(as_table(table["symmetry"], "symmetry"), "point normal", "share")
            kernel = kernel.symmetric(
                self.point(values["point"]), self.point(values["normal"]), values.get("share", 0.8)
            )
        if "factor" in table:
            kernel = kernels.Scaled(kernel, table["factor"])
        return kernel.named(table["name"]) if "name" in table else kernel

    def region(self, table: Any) -> Region:
        table = as_table({"file": table} if isinstance(table, str) else table, "region")
        region: Region
        if "sphere" in table:
            values = entries(table, "sphere radius", "softness", "outside")
            region = kernels.Sphere(self.point(values.pop("sphere")), **values)
        elif "box" in table:
            values = entries(table, "box size", "softness", "outside")
            region = kernels.Box(self.point(values.pop("box")), **values)
        elif "weights" in table:
            region = kernels.WeightMap.of(read_image(self.path(entries(table, "weights", "", "outside")["weights"])))
        else:
            values = entries(table, "file", "segments softness", "outside sphere box weights")
            region = kernels.region(self.shape(values.pop("file")), **values)
        if not isinstance(table.get("outside", False), bool):
            raise InputError("outside must be true or false, without quotes.")
        return ~region if table.get("outside") else region

    def shape(self, name: Any) -> Any:
        return read_shape(self.path(name))

    def path(self, name: Any) -> Path:
        if not isinstance(name, str) or not name.isprintable():
            raise InputError(f"{name!r} is no file name. Put a path with backslashes in single quotes.")
        self.files.append(self.folder / os.path.expanduser(name.replace("\\", "/")))  # noqa: PTH111
        return self.files[-1]

    def point(self, values: Any) -> np.ndarray:
        point, d = np.array(values, float), self.anatomy.reference.grid.dimension
        if point.shape != (d,):
            raise InputError(f"A point or a direction takes {d} numbers, not {np.asarray(values).tolist()}.")
        return point * self.signs(d)

    def matrix(self, rows: Any) -> np.ndarray:
        matrix = np.array(rows, float, ndmin=2)
        return self.signs(len(matrix))[:, None] * matrix * self.signs(matrix.shape[1])

    def signs(self, count: int) -> np.ndarray:
        return np.where(self.ras & (np.arange(count) < 2), -1, 1)
