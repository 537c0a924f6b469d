"""From the tables of a prior file to terms."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

from gpmm import kernels
from gpmm.errors import InputError
from gpmm.geometry.surface import Surface
from gpmm.io.files.toml import Table, as_list, as_table, entries, word
from gpmm.io.images import read_image
from gpmm.io.surfaces import is_surface_file, read_surface
from gpmm.io.transforms.fields import read_field_image
from gpmm.kernels.regions import as_region
from gpmm.kernels.shapes import Segments, ShapeData, only_segments
from gpmm.models.priors.assembly import TOP_LEVEL, naming_term, place_of_term
from gpmm.models.priors.presets import checked_preset_name
from gpmm.models.priors.terms import (
    AXES,
    BONES,
    EXAMPLES,
    KINDS,
    LONG,
    LUNGS,
    PRINCIPAL,
    SHARE,
    SUM,
    Term,
    term_of_arguments,
)

SETTINGS = ("tolerance", "rank", "method")
"""The arguments of `gpmm.build` that the top level may hold."""
_RULES = ("times", "input", "output", "along", "region", "symmetry", "factor", "name", "term")
_PRESET_OPTIONS = ("point", "normal", "share", "bones", "segments", "softness")
_AXIS_NAMES = {word(name): name for name in (*AXES, LONG, PRINCIPAL)}


@dataclass
class TermReader:
    """Checks the keys of each table, turns its coordinates into LPS, and reads the files that it names."""

    folder: Path
    dimension: int
    ras: bool = False
    files: list[Path] = field(default_factory=list)

    def top_level(self, table: Table) -> tuple[Term, Table]:
        """The whole file as one term, and its settings."""
        space = word(table.pop("space", "lps"))
        if space not in ("lps", "ras"):
            raise InputError(f"space must be LPS or RAS, not {space!r}.")
        self.ras = space == "ras"
        settings = {key: table.pop(key) for key in SETTINGS if key in table}
        if "method" in settings:
            settings["method"] = word(settings["method"])
        return self.term(table, TOP_LEVEL), settings

    def term(self, table: object, place: str) -> Term:
        table = as_table(table, place)
        inner_tables = as_list(table.get("term", []))
        inner = tuple(self.term(item, place_of_term(number, place)) for number, item in enumerate(inner_tables, 1))
        with naming_term(place):
            if misplaced := [key for key in table if key in (*SETTINGS, "space")]:
                raise InputError(f"{misplaced[0]} is out of place. Move it to the top, above every [table].")
            term = self.kernel_or_preset(table, _RULES + SETTINGS if place == TOP_LEVEL else _RULES)
            if term.kind == SUM and not inner:
                raise InputError('It needs kernel = "...", preset = "..." or some [[term]] tables.')
            return replace(term, terms=inner, **self.rules(table))

    def kernel_or_preset(self, table: Table, other_keys: tuple[str, ...]) -> Term:
        if "preset" in table:
            options = entries(table, (), _PRESET_OPTIONS, ("preset", *other_keys))
            return Term(checked_preset_name(str(table["preset"])), options=self.arguments(options))
        if "kernel" not in table:
            entries(table, (), (), ("kernel", "preset", *other_keys))
            return Term(SUM)
        kind = EXAMPLES if word(table["kernel"]) == "samplecovariance" else word(table["kernel"])
        if kind not in KINDS:
            raise InputError(f"Unknown kernel {table['kernel']!r}. Choose one of {', '.join(KINDS)}.")
        if kind == BONES:
            other_keys = ("region",)
        arguments = entries(table, KINDS[kind].required, KINDS[kind].optional, ("kernel", *other_keys))
        return term_of_arguments(kind, self.arguments(arguments))

    def arguments(self, values: Table) -> Table:
        """A kernel's or a preset's arguments, with LPS coordinates, and with data in place of file names."""
        readers = {
            "centre": self.point,
            "origin": self.point,
            "point": self.point,
            "normal": self.point,
            "direction": lambda rows: np.transpose([self.point(column) for column in np.transpose(rows)]),
            "regions": lambda tables: [self.level_region(table) for table in as_list(tables)],
            "bones": self.shape,
            "amplitudes": lambda name: read_image(self.path(name), channels=True),
            "files": lambda names: [self.example(name) for name in as_list(names)],
            "extension": lambda table: self.term(table, "extension"),
            "file": self.saved_kernel,
        }
        return {key: readers[key](value) if key in readers else value for key, value in values.items()}

    def rules(self, table: Table) -> Table:
        """The fields of a term that a table's rules set."""
        rules = {"variance_factor": table.get("factor"), "name": table.get("name")}
        if "times" in table:
            rules["times"] = self.term(table["times"], "times")
        for key in ("input", "output"):
            if key in table:
                rules[key] = self.matrix(table[key])
        if "along" in table:
            rules |= self.along(as_table(table["along"], "along"))
        if "region" in table:
            rules |= self.region(table["region"])
        if "symmetry" in table:
            symmetry = entries(as_table(table["symmetry"], "symmetry"), ("point", "normal"), ("share",))
            rules["plane"] = self.point(symmetry["point"]), self.point(symmetry["normal"])
            rules["share"] = symmetry.get("share", SHARE)
        return rules

    def along(self, table: Table) -> Table:
        values = entries(table, ("factors",), ("direction", "file", "segments"))
        factors = [float(factor) for factor in as_list(values["factors"])]
        axis: ArrayLike | ShapeData = PRINCIPAL
        if isinstance(values.get("direction"), str):
            axis = _AXIS_NAMES.get(word(values["direction"]), values["direction"])
        elif "direction" in values:
            rows = np.array([self.point(row) for row in np.atleast_2d(values["direction"])])
            axis = rows[0] if len(rows) == 1 else rows
        elif "file" in values:
            axis = self.shape(values["file"], values.get("segments"))
        return {"axis": axis, "factor": factors[0] if len(factors) == 1 else tuple(factors)}

    def region(self, table: object) -> Table:
        """The `region`, `outside` and `softness` of a term."""
        if isinstance(table, str):
            table = {LUNGS: True} if word(table) == LUNGS else {"file": table}
        table, softness = as_table(table, "region"), None
        region: kernels.Region | ShapeData | str
        if "sphere" in table:
            values = entries(table, ("sphere", "radius"), ("softness",), ("outside",))
            region = kernels.Sphere(self.point(values.pop("sphere")), **values)
        elif "box" in table:
            values = entries(table, ("box", "size"), ("softness", "axes"), ("outside",))
            if "axes" in values:
                values["axes"] = [self.point(row) for row in values["axes"]]
            region = kernels.Box(self.point(values.pop("box")), **values)
        elif "weights" in table:
            entries(table, ("weights",), ("smooth",), ("outside",))
            region = kernels.WeightMap.of(self.path(table["weights"]), _flag(table, "smooth"))
        elif _flag(table, LUNGS):
            entries(table, (LUNGS,), (), ("outside",))
            region = LUNGS
        else:
            entries(table, ("file",), ("segments", "softness"), ("outside", "sphere", "box", "weights", LUNGS))
            region, softness = self.shape(table["file"], table.get("segments")), table.get("softness")
        return {"region": region, "outside": _flag(table, "outside"), "softness": softness}

    def level_region(self, table: object) -> kernels.Region | None:
        """The region of one level of a multi-scale B-spline, or None for everywhere."""
        if table == {}:
            return None
        rule = self.region(table)
        if isinstance(rule["region"], str):
            raise InputError("The lungs can be the region of a term, but not of a level. Give that level its own term.")
        region = as_region(rule["region"], rule["softness"])
        return ~region if rule["outside"] else region

    def shape(self, name: object, segments: Segments = None) -> ShapeData:
        return only_segments(self.path(name), segments)

    def example(self, name: object) -> Surface | sitk.Image:
        path = self.path(name)
        return read_surface(path) if is_surface_file(path) else read_field_image(path)

    def saved_kernel(self, name: object) -> kernels.Kernel:
        from gpmm.io.models import read_model  # Presets and most prior files do not pay for it.

        return read_model(self.path(name)).kernel

    def path(self, name: object) -> Path:
        if not isinstance(name, str) or not name.isprintable():
            raise InputError(f"{name!r} is no file name. Put a path with backslashes in single quotes.")
        self.files.append(self.folder / os.path.expanduser(name.replace("\\", "/")))  # noqa: PTH111
        return self.files[-1]

    def point(self, values: ArrayLike) -> np.ndarray:
        point = np.array(values, float)
        if point.shape != (self.dimension,):
            given = np.asarray(values).tolist()
            raise InputError(f"A point or a direction takes {self.dimension} numbers, not {given}.")
        return point * self.signs(self.dimension)

    def matrix(self, rows: ArrayLike) -> np.ndarray:
        matrix = np.array(rows, float, ndmin=2)
        return self.signs(len(matrix))[:, None] * matrix * self.signs(matrix.shape[1])

    def signs(self, count: int) -> np.ndarray:
        """What turns the file's coordinates into LPS."""
        return np.where(self.ras & (np.arange(count) < 2), -1, 1)


def _flag(table: Table, key: str) -> bool:
    if not isinstance(table.get(key, False), bool):
        raise InputError(f"{key} must be true or false, without quotes.")
    return table.get(key, False)
