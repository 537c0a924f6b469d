"""A list of terms as a prior file, and back."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gpmm import io, kernels
from gpmm.errors import InputError
from gpmm.geometry.segmentation import Segmentation
from gpmm.geometry.surface import Surface
from gpmm.io.files.paths import PathLike, expanded
from gpmm.io.files.text import write_text
from gpmm.io.files.toml import as_list, read_toml, word
from gpmm.io.priors import read_prior, read_shape
from gpmm.models.priors.anatomy import Anatomy
from gpmm.models.priors.default import SLIDING
from gpmm.progress import Progress
from gpmm.scene.work.priors import AXES, BONES, KINDS, LUNGS, Term, direction_of, kernel_of, terms_of_kernel

_LUNGS_NAMES = {False: SLIDING, True: "outside the lungs"}
"""By `Term.outside`. They tell weights that stand for the lungs from any others."""


@dataclass(frozen=True)
class PriorTerms:
    terms: list[Term] | None
    """None if the file has rules that terms cannot express."""
    settings: dict[str, Any]
    """Arguments for `build_model`."""


class _NoTerms(Exception):
    pass


def save_terms(
    terms: Sequence[Term], reference: Any, settings: Mapping[str, Any], path: PathLike, progress: Progress
) -> None:
    """Write the prior file, and beside it a file for each region."""
    progress(0, "Writing")
    if any(term.kind == BONES for term in terms):
        raise InputError("A prior file cannot hold a term of rigid bones. Build the model, and save that.")
    kernel_of(terms, reference)  # What would not build is refused now.
    file, regions = expanded(path), {}
    lines = [f"{key} = {_toml(value)}" for key, value in settings.items() if value is not None]
    for number, term in enumerate(terms, 1):
        table = {"kernel": term.kind, KINDS[term.kind][1]: term.size, "sd": term.sd}
        if term.axis is not None:
            table["along"] = {"direction": direction_of(term, reference), "factors": term.factor}
        if isinstance(term.region, str):
            name, lungs = f"{file.stem} lungs.nrrd", Anatomy(reference).lungs
            assert lungs is not None
            regions[name] = lungs.grid.image(lungs.weights(lungs.grid.points()).reshape(lungs.grid.shape))
            table |= {"name": _LUNGS_NAMES[term.outside], "region": {"weights": name, "outside": term.outside}}
        elif term.region is not None:
            name = f"{file.stem} term {number}" + (".vtp" if isinstance(term.region, Surface) else ".seg.nrrd")
            regions[name] = term.region
            table["region"] = {"file": name, "softness": term.softness, "outside": term.outside}
        if term.plane is not None:
            table["symmetry"] = {"point": term.plane[0], "normal": term.plane[1], "share": term.share}
        lines += ["", "[[term]]", *(f"{key} = {_toml(value)}" for key, value in table.items())]
    writers: dict[type, Any] = {Surface: io.write_surface, Segmentation: io.write_segmentation}
    with io.Outputs((file, (".toml",)), *((file.with_name(name), ()) for name in regions)) as outputs:
        write_text("\n".join(lines).strip() + "\n", outputs[file])
        for name, region in regions.items():
            writers.get(type(region), io.write_image)(region, outputs[file.with_name(name)])


def load_terms(path: PathLike, reference: Any, progress: Progress) -> PriorTerms:
    """A prior file's terms. A region is its file's name and data, and a plane is a point and a normal."""
    progress(0, "Reading")
    prior, file = read_prior(path, reference), expanded(path)
    table = read_toml(file)
    try:
        _allow(table, "term", "space", *prior.settings)
        signs = np.array([-1, -1, 1]) if word(table.get("space")) == "ras" else np.ones(3)
        terms = [term for entry in as_list(table["term"]) for term in _terms(entry, file.parent, signs)]
    except _NoTerms:
        return PriorTerms(None, prior.settings)
    return PriorTerms(terms, prior.settings)


def _terms(table: dict[str, Any], folder: Path, signs: np.ndarray) -> Iterator[Term]:
    kind, rules = word(table.get("kernel")), ("kernel", "name", "along", "region", "symmetry")
    if kind == "multiscalebspline":
        values, make = ("coarsest", "levels", "sd", "decay"), kernels.MultiScaleBSpline
    elif kind in KINDS:
        values, make = (KINDS[kind][1], "sd"), KINDS[kind][0]  # type: ignore[assignment]
    else:
        raise _NoTerms
    _allow(table, *rules, *values)
    changes: dict[str, Any] = {}
    if "along" in table:
        along = _allow(table["along"], "direction", "factors")
        if np.size(along.get("direction", ())) != 3 or np.size(along["factors"]) != 1:
            raise _NoTerms
        direction = signs * np.ravel(along["direction"]) / np.linalg.norm(along["direction"])
        axis = next((name for name, unit in AXES.items() if abs(direction @ unit) > 1 - 1e-12), direction)
        changes |= {"axis": axis, "factor": float(as_list(along["factors"])[0])}
    if "region" in table:
        region = {"file": table["region"]} if isinstance(table["region"], str) else table["region"]
        changes["outside"] = region.get("outside", False)
        if "weights" in region and table.get("name") == _LUNGS_NAMES[changes["outside"]]:
            changes["region"] = LUNGS
        else:
            _allow(region, "file", "segments", "softness", "outside")
            changes |= {"region": _region(folder, region), "softness": region.get("softness")}
    if "symmetry" in table:
        symmetry = table["symmetry"]
        changes["plane"] = signs * symmetry["point"], signs * symmetry["normal"]
        changes["share"] = symmetry.get("share", Term.share)
    for term in terms_of_kernel(make(**{key: table[key] for key in values if key in table})):
        yield replace(term, **changes)


def _region(folder: Path, table: dict[str, Any]) -> tuple[str, Segmentation | Surface]:
    file = folder / expanded(table["file"].replace("\\", "/"))
    shape = read_shape(file)
    if isinstance(shape, Segmentation):
        shape = replace(shape, segments=tuple(shape.select(table.get("segments"))))
    return file.name.partition(".")[0], shape


def _allow(table: dict[str, Any], *keys: str) -> dict[str, Any]:
    if table.keys() - set(keys):
        raise _NoTerms
    return table


def _toml(value: Any) -> str:
    """JSON spells text, numbers, truth and lists as TOML does."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items() if item is not None) + " }"
    return json.dumps(np.asarray(value).tolist(), ensure_ascii=False)
