"""Elastix's `TransformParameters` files, as ITK transforms."""

from pathlib import Path, PureWindowsPath

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.evaluation.elastix.parameters import Parameters, parameters, read_parameters
from gpmm.geometry.grid import Grid
from gpmm.io.paths import PathLike, reading

_LINEAR = {
    "EulerTransform": {2: sitk.Euler2DTransform, 3: sitk.Euler3DTransform},
    "SimilarityTransform": {2: sitk.Similarity2DTransform, 3: sitk.Similarity3DTransform},
    "AffineTransform": {2: lambda: sitk.AffineTransform(2), 3: lambda: sitk.AffineTransform(3)},
    "TranslationTransform": {2: lambda: sitk.TranslationTransform(2), 3: lambda: sitk.TranslationTransform(3)},
}
_BSPLINES = ("BSplineTransform", "RecursiveBSplineTransform")


class UnsupportedTransform(InputError):
    """A transform that ITK has no class for."""


def read_elastix_transform(path: PathLike) -> sitk.Transform:
    """One transform, from fixed to moving points, for a `TransformParameters` file and those that it starts from."""
    parts, seen, file = [], set(), Path(path).expanduser()
    while True:
        stage = read_parameters(file)
        if file.resolve() in seen:
            raise InputError(f"{path} starts from itself. Correct its InitialTransformParametersFileName.")
        seen.add(file.resolve())
        with reading(file, "an Elastix transform"):
            parts.append(_transform(stage, file))
        names = stage.get("InitialTransformParameterFileName") or stage.get("InitialTransformParametersFileName")
        if not names or names[0] == "NoInitialTransform":
            return parts[0] if len(parts) == 1 else sitk.CompositeTransform(parts)
        if stage.get("HowToCombineTransforms") == ["Add"]:
            raise _unsupported(file, "transforms that are added")
        # Elastix stores the name as it was typed, which no longer holds once the folder has moved.
        beside = file.parent / PureWindowsPath(names[0]).name
        named = file.parent / names[0]
        file = named if beside == file or not beside.exists() else beside


def affine_parameters(pose: np.ndarray, grid: Grid) -> Parameters:
    """A (d + 1, d + 1) matrix as an initial transform for a fixed image on the given grid."""
    d = grid.dimension
    return parameters(
        Transform="AffineTransform",
        NumberOfParameters=d * (d + 1),
        TransformParameters=np.append(pose[:d, :d], pose[:d, d]),
        CenterOfRotationPoint=np.zeros(d),
        InitialTransformParametersFileName="NoInitialTransform",
        HowToCombineTransforms="Compose",
        FixedImageDimension=d,
        MovingImageDimension=d,
        Size=grid.shape[::-1],
        Index=[0] * d,
        Spacing=grid.spacing[::-1],
        Origin=grid.origin,
        Direction=grid.direction[:, ::-1].T,
        UseDirectionCosines=True,
    )


def _transform(stage: Parameters, file: Path) -> sitk.Transform:
    def numbers(name: str) -> np.ndarray:
        values = np.array(stage[name], float)
        if not np.isfinite(values).all():
            raise InputError(f"{file}: its {name} are not all numbers. Elastix failed: run it again.")
        return values

    kind, d = stage["Transform"][0], int(stage["FixedImageDimension"][0])
    if kind not in (*_LINEAR, *_BSPLINES) or stage.get("UseCyclicTransform") == ["true"]:
        raise _unsupported(file, f"a {kind}")
    if stage.get("UseDirectionCosines") == ["false"]:
        raise _unsupported(file, "a transform that ignores the images' directions")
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
    return UnsupportedTransform(f"{file} holds {what}, which ITK cannot. Make a field with `transformix -def all`.")
