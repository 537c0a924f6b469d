"""The types of an analysis's source and options. `gpmm analyze METHOD --help` describes each option."""

from collections.abc import Sequence
from typing import TypeAlias, TypedDict

import SimpleITK as sitk
from numpy.typing import ArrayLike

from gpmm.geometry.specimens import Specimens
from gpmm.io import PathLike
from gpmm.io.specimens import Paths

SpecimensLike: TypeAlias = Paths | Specimens | ArrayLike


class SpecimenOptions(TypedDict, total=False):
    """How specimens are read."""

    missing: str
    covariates: PathLike | None
    space: str | None


class ShapeOptions(SpecimenOptions, total=False):
    """How shapes are read and aligned."""

    align: str
    all_sizes: bool
    l1: bool
    mirror: bool


class ImageOptions(SpecimenOptions, total=False):
    """How images with landmarks are read."""

    images: Paths | Sequence[sitk.Image] | None
    subject: str | None


class AnalysisOptions(ShapeOptions, ImageOptions, total=False):
    """The options of all methods. Each takes some of them."""

    against: str | None
    block: str | None
    check_landmarks: SpecimensLike | None
    closed: bool | None
    clusters: int | None
    compare: bool
    components: int | None
    curvature: float
    group: str | None
    landmarks: Paths | None
    marks: int
    modes: int
    on: str | Sequence[str]
    ratio: float | None
    ratios: Sequence[float]
    search: Paths | None
    template: str | None
