"""The .gpmm file: a zip archive of one JSON description and plain arrays. See docs/reference/model-file.md."""

from __future__ import annotations

import zipfile
import zlib
from typing import TypeAlias

from gpmm.io.files.atomic import writing
from gpmm.io.files.paths import PathLike, check_limit, check_written, naming, reading, suffix_of
from gpmm.io.models.archive import HINT, ArchiveReader, ArchiveWriter, FormatError, Functions
from gpmm.io.models.description import MAX_RANK, describe, described_model
from gpmm.models.model import Model

_STATISMO_SUFFIXES = (".h5", ".h5.json")
MODEL_SUFFIXES = (".gpmm", *_STATISMO_SUFFIXES)

ModelLike: TypeAlias = Model | PathLike


def write_model(model: ModelLike, path: PathLike) -> None:
    """Save a model, whole or not at all.

    A .gpmm file holds the kernel with its regions and examples, the basis, the reference's grid or mesh, the landmarks,
    the pose, a registration's posterior, and the template if the model has one. Only a template has voxels. The file
    holds the names of terms, segments and landmarks, and no paths, dates or DICOM tags but a template's modality. A
    function of your own is saved by its name alone.

    Parameters
    ----------
    model
        A prior or a posterior, or a model file to convert.
    path
        Ends in .gpmm, or in .h5 or .h5.json for Statismo and Scalismo, which keep only a mean and principal modes.

    Examples
    --------
    >>> gpmm.write_model(gpmm.build("long-bone", "reference.ply"), "bone.gpmm")
    """
    check_written(model, Model, path, or_path=True)
    model = as_model(model)
    if suffix_of(path, _STATISMO_SUFFIXES):
        from gpmm.io.statismo import write_statismo

        write_statismo(model, path)
        return
    check_limit(path, model.rank, MAX_RANK, "coefficients", HINT)
    archive = ArchiveWriter(path)
    description = describe(model, archive)
    with writing(path, MODEL_SUFFIXES) as file:
        archive.write(description, file)


def read_model(path: PathLike, functions: Functions | None = None) -> Model:
    """Open a model. A file of any earlier version opens with the same values, and no file ever holds or runs code.

    Parameters
    ----------
    path
        A .gpmm file, or a Statismo or Scalismo model that ends in .h5 or .h5.json.
    functions
        If the kernel used functions of your own, those functions again, by their names.

    Returns
    -------
    Model

    Examples
    --------
    >>> def upper_half(points):
    ...     return np.clip(points[:, 2] / 50, 0, 1)
    >>> model = gpmm.build(gpmm.kernels.Gaussian(60).within(upper_half), "reference.ply")
    >>> gpmm.write_model(model, "upper.gpmm")
    >>> gpmm.read_model("upper.gpmm", functions={"upper_half": upper_half}).rank == model.rank
    True
    """
    if suffix_of(path, _STATISMO_SUFFIXES):
        from gpmm.io.statismo import read_statismo

        return read_statismo(path)
    with reading(path, "a GPMM model") as file, naming(path):
        try:
            with zipfile.ZipFile(file) as entries:
                return described_model(ArchiveReader(path, entries, functions or {}))
        except (zipfile.BadZipFile, zlib.error) as error:
            raise FormatError("it is no complete zip archive") from error


def as_model(source: ModelLike) -> Model:
    """A model as it is, or read from its file."""
    return source if isinstance(source, Model) else read_model(source)
