"""From terms to the tables of a prior file, and the files beside it."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import SimpleITK as sitk

from gpmm import kernels
from gpmm.errors import InputError
from gpmm.geometry.segmentation import Segmentation
from gpmm.geometry.surface import Surface
from gpmm.io.files.paths import expanded
from gpmm.io.files.toml import Table
from gpmm.io.images import write_image
from gpmm.io.references import read_reference
from gpmm.io.segmentations import SEGMENTATION_SUFFIX, write_segmentation
from gpmm.io.surfaces import write_surface
from gpmm.kernels.regions import RegionLike, as_region, holds_weights
from gpmm.models.priors.terms import BONES, KINDS, LUNGS, SUM, Term

_NO_FUNCTIONS = "A prior file cannot hold a Python function. Build the model, and save that."


@dataclass
class TermWriter:
    """Makes each term's table, and notes the files that have to be written beside the prior."""

    file: Path
    """The prior, with whose name those of the other files begin."""
    sidecars: dict[str, Callable[[Path], None]] = field(default_factory=dict)
    """For each name, the function that writes that file."""
    linked: list[Path] = field(default_factory=list)
    """The files that terms name by their paths."""
    _names: dict[int, tuple[object, str]] = field(default_factory=dict)

    def table(self, term: Term, place: str) -> Table:
        """`place`, such as "term 2", becomes part of the names of the term's files."""
        table: Table = {"name": term.name}
        if term.kind != SUM:
            table["kernel" if term.kind in KINDS else "preset"] = term.kind
        table |= {key: self.argument(key, value, place) for key, value in term.arguments.items()}
        if term.kind == BONES:  # Bones follow no other rule.
            return table | {"name": None, "region": self.region(term.region, place) | {"softness": term.softness}}
        if callable(term.input):
            raise InputError(_NO_FUNCTIONS)
        if term.times is not None:
            table["times"] = self.table(term.times, f"{place} times")
        table |= {"input": term.input, "output": term.output}
        if term.axis_is_shape:
            table["along"] = {"file": self.sidecar(term.axis, f"{place} axis"), "factors": term.factor}
        elif term.axis is not None:
            table["along"] = {"direction": term.axis, "factors": term.factor}
        if term.region is not None:
            table["region"] = self.region(term.region, place, term.outside, term.softness)
        if term.plane is not None:
            table["symmetry"] = {"point": term.plane[0], "normal": term.plane[1], "share": term.share}
        table["factor"] = term.variance_factor
        if term.terms:
            table["term"] = [self.table(inner, f"{place}-{number}") for number, inner in enumerate(term.terms, 1)]
        return table

    def argument(self, key: str, value: Any, place: str) -> object:
        if key == "regions":
            return [
                {} if region is None else self.region(region, f"{place} level {number}")
                for number, region in enumerate(value, 1)
            ]
        if key == "files":
            return [self.sidecar(example, f"{place} example {number}") for number, example in enumerate(value, 1)]
        if key == "extension":
            return self.table(value, f"{place} extension")
        return self.sidecar(value, place) if key in ("bones", "amplitudes", "file") else value

    def region(
        self, region: RegionLike | None, place: str, outside: bool = False, softness: float | None = None
    ) -> Table:
        table: Table
        if isinstance(region, kernels.Outside):
            return self.region(region.region, place, not outside)
        if isinstance(region, str) and region == LUNGS:
            table = {LUNGS: True}
        elif isinstance(region, str | os.PathLike) and holds_weights(read_reference(region)):
            table = {"weights": self.sidecar(region, place)}
        elif isinstance(region, kernels.Sphere):
            table = {"sphere": region.centre, "radius": region.radius, "softness": region.softness}
        elif isinstance(region, kernels.Box):
            table = {"box": region.centre, "size": region.size, "softness": region.softness, "axes": region.axes}
        elif isinstance(region, kernels.WeightMap) or holds_weights(region):
            weights = as_region(region)
            assert isinstance(weights, kernels.WeightMap)
            table = {"weights": self.sidecar(weights, place), "smooth": weights.smooth or None}
        elif callable(region):
            raise InputError(_NO_FUNCTIONS)
        else:
            table = {"file": self.sidecar(region, place), "softness": softness}
        return table | {"outside": bool(outside) or None}

    def sidecar(self, data: object, place: str) -> str:
        """The name of the file that will hold these data. Terms that share an object share its file."""
        if isinstance(data, str | os.PathLike):
            return self._link(expanded(data).absolute())
        if id(data) not in self._names:
            suffix, write = _writer(data)
            name = f"{self.file.stem} {place}{suffix}"
            self.sidecars[name] = write
            self._names[id(data)] = data, name  # While the object is held, no other can get its id.
        return self._names[id(data)][1]

    def _link(self, path: Path) -> str:
        """The name of a file that exists already: from the prior's folder if it lies in that, and otherwise in full."""
        self.linked.append(path)
        folder = self.file.absolute().parent
        return (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix()


def _writer(data: object) -> tuple[str, Callable[[Path], None]]:
    """The ending of a file for these data, and the function that writes it."""
    if isinstance(data, Surface):
        return ".vtp", partial(write_surface, data)
    if isinstance(data, Segmentation):
        return SEGMENTATION_SUFFIX, partial(write_segmentation, replace(data, markers=()))
    if isinstance(data, sitk.Image):
        return ".nrrd", partial(write_image, data)
    if isinstance(data, kernels.WeightMap):
        return ".nrrd", partial(write_image, data.grid.image(data.values))
    if isinstance(data, kernels.SampleCovariance):
        return ".gpmm", partial(_write_examples, data)
    if isinstance(data, kernels.Custom):
        raise InputError(_NO_FUNCTIONS)
    raise InputError(f"A prior file cannot hold a {type(data).__name__}. Build the model, and save that.")


def _write_examples(examples: kernels.SampleCovariance, path: Path) -> None:
    from gpmm.io.models import write_model
    from gpmm.models.build import build

    write_model(build(examples, examples.places), path)
