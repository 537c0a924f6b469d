"""Elastix's parameter files, and its `TransformParameters` files as ITK transforms."""

import re
import tomllib
from pathlib import Path, PureWindowsPath

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.io.files.limits import check_bytes
from gpmm.io.files.paths import PathLike, reading
from gpmm.io.transforms.itk import UnsupportedTransform, read_itk_transform

Parameters = dict[str, list[str]]
"""Values are kept as they are written, without quotes."""

_ENTRY = re.compile(r'\((\w+)\s((?:"[^"]*+"|[^"()]++)*)\)\s*(?://.*)?')
_LINEAR = {
    "EulerTransform": {2: sitk.Euler2DTransform, 3: sitk.Euler3DTransform},
    "SimilarityTransform": {2: sitk.Similarity2DTransform, 3: sitk.Similarity3DTransform},
    "AffineTransform": {2: lambda: sitk.AffineTransform(2), 3: lambda: sitk.AffineTransform(3)},
    "TranslationTransform": {2: lambda: sitk.TranslationTransform(2), 3: lambda: sitk.TranslationTransform(3)},
}
_BSPLINES = ("BSplineTransform", "RecursiveBSplineTransform")


def is_elastix(path: Path) -> bool:
    """Whether a file starts as one of Elastix's two formats does."""
    with path.open("rb") as stream:
        start = stream.read(256).lstrip(b"\xef\xbb\xbf \t\r\n")
    return path.suffix.lower() == ".toml" or start.startswith((b"(", b"//"))


def read_parameters(path: PathLike) -> Parameters:
    """A parameter file with lines of the form `(Name value value ...)`, or in TOML."""
    with reading(path, "an Elastix parameter file") as file:
        check_bytes(file, "text")
        text = file.read_text("utf-8-sig", errors="replace")  # Published files have comments in other encodings.
        stage = _toml_entries(text) if file.suffix.lower() == ".toml" else _entries(text, path)
    if not stage.get("Transform"):
        raise InputError(f'{path} has no line such as (Transform "BSplineTransform"). Give an Elastix parameter file.')
    return stage


def read_elastix_transform(path: PathLike) -> sitk.Transform:
    """One transform, from fixed to moving points, for a `TransformParameters` file and those that it starts from."""
    parts = []
    visited = set()
    file = Path(path).expanduser()
    while True:
        with reading(file, "an Elastix transform"):
            if file.resolve() in visited:
                raise InputError(f"{path} starts from itself. Correct its InitialTransformParametersFileName.")
            visited.add(file.resolve())
            stage = read_parameters(file) if is_elastix(file) else {}
            parts.append(_transform(stage, file) if stage else read_itk_transform(file))
        names = stage.get("InitialTransformParameterFileName") or stage.get("InitialTransformParametersFileName")
        if not names or names[0] == "NoInitialTransform":
            break
        if stage.get("HowToCombineTransforms") == ["Add"]:
            raise _unsupported(file, "transforms that are added")
        file = _named_file(file, names[0])
    return parts[0] if len(parts) == 1 else sitk.CompositeTransform(parts)


def _entries(text: str, path: PathLike) -> Parameters:
    entries = {}
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if entry := _ENTRY.fullmatch(line):
            entries[entry[1]] = [word.strip('"') for word in re.findall(r'"[^"]*"|[^\s"]+', entry[2])]
        elif line and not line.startswith("//"):
            raise InputError(f"{path}: line {number} is not of the form (Name value). Give an Elastix parameter file.")
    return entries


def _toml_entries(text: str) -> Parameters:
    entries = {}
    for name, value in tomllib.loads(text).items():
        values = value if isinstance(value, list) else [value]
        entries[name] = [str(item).lower() if isinstance(item, bool) else str(item) for item in values]
    return entries


def _named_file(file: Path, name: str) -> Path:
    """The file that another names. Elastix stores a name as it was typed, which is wrong once the folder has moved."""
    beside = file.parent / PureWindowsPath(name).name
    return beside if beside != file and beside.exists() else file.parent / name


def _transform(stage: Parameters, file: Path) -> sitk.Transform:
    """The transform of one file, without those that it starts from."""

    def numbers(name: str) -> np.ndarray:
        values = np.array(stage[name], float)
        if not np.isfinite(values).all():
            raise InputError(f"{file}: its {name} are not all numbers. Elastix failed: run it again.")
        return values

    kind = stage["Transform"][0]
    if kind == "File":
        with reading(_named_file(file, stage["TransformFileName"][0]), "a transform") as named:
            return read_itk_transform(named)
    if kind not in (*_LINEAR, *_BSPLINES) or stage.get("UseCyclicTransform") == ["true"]:
        raise _unsupported(file, f"a {kind}")
    if stage.get("UseDirectionCosines") == ["false"]:
        raise _unsupported(file, "a transform that ignores the images' directions")
    if stage.get("UseBinaryFormatForTransformationParameters") == ["true"]:
        raise _unsupported(file, "parameters in Elastix's binary format")
    if not {"TransformParameters", "ITKTransformParameters"} & stage.keys() or "FixedImageDimension" not in stage:
        raise InputError(
            f"{file} lacks TransformParameters or FixedImageDimension, as Elastix's settings do. "
            "Give a TransformParameters file from its output folder."
        )
    d = int(stage["FixedImageDimension"][0])
    if "ITKTransformParameters" in stage:
        raise _unsupported(file, "ITKTransformParameters")
    if kind in _BSPLINES:
        # Elastix writes directions column by column.
        steps = (numbers("GridDirection").reshape(d, d).T * numbers("GridSpacing"))[:, ::-1]
        shape = tuple(map(int, stage["GridSize"][::-1]))
        knots = Grid(shape, numbers("GridOrigin") + steps @ numbers("GridIndex")[::-1], steps)
        images = [knots.image(part) for part in numbers("TransformParameters").reshape(d, *shape)]
        return sitk.BSplineTransform(images, int(stage.get("BSplineTransformSplineOrder", ["3"])[0]))
    transform = _LINEAR[kind][d]()
    if kind != "TranslationTransform":
        transform.SetCenter(numbers("CenterOfRotationPoint").tolist())
    if isinstance(transform, sitk.Euler3DTransform):
        transform.SetComputeZYX(stage.get("ComputeZYX") == ["true"])
    transform.SetParameters(numbers("TransformParameters").reshape(transform.GetNumberOfParameters()).tolist())
    return transform


def _unsupported(file: Path, what: str) -> UnsupportedTransform:
    return UnsupportedTransform(
        f"{file} holds {what}, which gpmm cannot apply. Make a field with `transformix -def all`."
    )
