"""ITK's transform files (.h5, .tfm, .txt and .mat), with the classes that Slicer adds to them."""

import math
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.io.files.limits import check_bytes
from gpmm.io.files.native import hush_at_exit, hushed, plainly_named
from gpmm.io.transforms.fields import inverse_of

_HDF5_MARK, _TEXT_MARK = b"\x89HDF\r\n\x1a\n", b"#Insight Transform File"
_CLASS = re.compile(rb"([A-Z][A-Za-z23]{0,40}Transform(?:Base)?)(_(?:double|float)_\d_\d)")
_STAND_INS = {
    "MatrixOffsetTransformBase": "AffineTransform",
    "FixedCenterOfRotationAffineTransform": "AffineTransform",
    "Rigid3DTransform": "AffineTransform",
    "InverseBSplineTransform": "BSplineTransform",
    "InverseDisplacementFieldTransform": "DisplacementFieldTransform",
}
"""SimpleITK's classes with the same parameters. Slicer saves an inverted transform as the original, so renamed."""
_GRID_DIMENSIONS = {10: 2, 18: 3}
"""By the number of fixed parameters of a B-spline or a field: size, origin, spacing and axes."""


class UnsupportedTransform(InputError):
    """A sound transform of a kind that SimpleITK has no class for."""


def read_itk_transform(path: Path) -> sitk.Transform:
    """The transform in a file of any of ITK's three formats, whatever its ending."""
    check_bytes(path, "transform")
    suffix = _checked_format(path)
    try:
        return _read(path, suffix)
    except RuntimeError as error:
        failure = error
    content = path.read_bytes()
    names = [match[1].decode() for match in _CLASS.finditer(content)]
    if _STAND_INS.keys() & names:
        try:
            return _read_renamed(content, suffix, names)
        except RuntimeError as error:
            failure = error
    if unknown := re.search(r'create an instance of "([A-Za-z0-9]+)_(double|float)_\d_\d"', str(failure)):
        raise _unsupported(path, unknown[1]) from failure
    if foreign := [name for name in names if name not in _STAND_INS and not hasattr(sitk, name)]:
        raise _unsupported(path, foreign[0]) from failure
    raise failure


def _checked_format(path: Path) -> str:
    """The ending that a file's content calls for. One that is cut off, or is of no such format, is refused."""
    with path.open("rb") as stream:
        start = stream.read(256)
    if start.startswith(_HDF5_MARK):
        return ".h5"
    if _TEXT_MARK in start:
        _check_text(path)
        return ".tfm"
    if b"Transform" in start[20:80] and start[1:4] == bytes(3):
        from scipy.io import loadmat

        if "fixed" not in loadmat(path, appendmat=False):  # ITK accepts a cut-off file.
            raise EOFError("its fixed parameters are missing")
        return ".mat"
    raise _foreign(path, start)


def parts(transform: sitk.Transform) -> Iterator[sitk.Transform]:
    """The simple transforms in a composite one, in the file's order."""
    transform = transform.Downcast()
    if isinstance(transform, sitk.CompositeTransform):
        for index in range(transform.GetNumberOfTransforms()):
            yield from parts(transform.GetNthTransform(index))
    else:
        yield transform


def _read(path: Path, suffix: str) -> sitk.Transform:
    with plainly_named(path, suffix) as name, hushed():  # ITK's HDF5 also wants one thread at a time.
        try:
            transform = sitk.ReadTransform(name)
        except RuntimeError:
            if suffix == ".h5":  # HDF5 would complain again as it closes.
                hush_at_exit()
            raise
    if not all(map(_is_finite, parts(transform))):
        raise ValueError("its parameters are not finite")
    return transform


def _read_renamed(content: bytes, suffix: str, names: list[str]) -> sitk.Transform:
    """Read a copy that names the stand-ins. The names keep their length, so that a binary file stays whole."""

    def renamed(match: re.Match[bytes]) -> bytes:
        name = _STAND_INS.get(match[1].decode(), match[1].decode())
        return (name.encode() + match[2]).ljust(len(match[0]), b" " if suffix == ".tfm" else b"\0")

    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, f"transform{suffix}")
        copy.write_bytes(_CLASS.sub(renamed, content))
        steps = list(parts(_read(copy, suffix)))
    inverted = [name.startswith("Inverse") for name in names if name != "CompositeTransform"]
    steps = [inverse_of(step) if is_inverted else step for step, is_inverted in zip(steps, inverted, strict=True)]
    return steps[0] if len(steps) == 1 else sitk.CompositeTransform(steps)


def _is_finite(transform: sitk.Transform) -> bool:
    if isinstance(transform, sitk.BSplineTransform):
        images = transform.GetCoefficientImages()
    elif isinstance(transform, sitk.DisplacementFieldTransform):
        images = [transform.GetDisplacementField()]
    else:
        return bool(np.isfinite(transform.TransformPoint([0.0] * transform.GetDimension())).all())
    return all(np.isfinite(sitk.GetArrayViewFromImage(image)).all() for image in images)


def _check_text(path: Path) -> None:
    """Refuse what ITK would read in part."""
    text = path.read_bytes()
    if text.rfind(b"FixedParameters:") < text.rfind(b"\nTransform:") or b"\nTransform:" not in text:
        raise EOFError("its last line is missing")
    if not text[-1:].isspace():
        raise InputError(
            f"{path} does not end in a line break, so its last number may be incomplete. If it is whole, add one."
        )
    first, *others = re.findall(rb"\nTransform:\s*(\w*)", text)
    if others and not first.startswith(b"Composite"):
        raise InputError(f"{path} lists several transforms, and not how they combine. Save it again in Slicer, as .h5.")
    if b"KernelTransform" in text:  # Its fixed parameters are landmarks, and no grid.
        return
    for fixed in map(bytes.split, re.findall(rb"\nFixedParameters:(.*)", text)):
        dimension = _GRID_DIMENSIONS.get(len(fixed))
        if dimension and not 0 < dimension * math.prod(map(float, fixed[:dimension])) <= len(text) // 2:
            raise EOFError("its grid is larger than its parameters")


def _unsupported(path: Path, name: str) -> UnsupportedTransform:
    kind = f"a thin-plate spline ({name})" if "ThinPlate" in name else f"a transform of the kind {name}"
    return UnsupportedTransform(
        f"{path} holds {kind}, which SimpleITK cannot apply. Convert it to a displacement field, "
        "in Slicer's Transforms module or with antsApplyTransforms."
    )


def _foreign(path: Path, start: bytes) -> InputError:
    """The refusal of a file that starts with these bytes."""
    lines = [line.split() for line in start.splitlines() if line.strip() and not line.startswith(b"#")]
    if len(lines) > 1 and len(lines[0]) == len(lines[1]) in (3, 4) and re.fullmatch(rb"[-+.\deE]+", b"".join(lines[0])):
        return UnsupportedTransform(
            f"{path} is a bare matrix, as Greedy, c3d, NiftyReg and FSL write, which does not say in which space it "
            "is. Convert it with `c3d_affine_tool MATRIX -oitk transform.tfm`; FSL's also needs -ref, -src, -fsl2ras."
        )
    return InputError(f"{path} is not an ITK or Elastix transform. Give a .h5 or .tfm file, as gpmm and Slicer write.")
