"""A cohort of shapes in correspondence, with what else is known about each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from gpmm.errors import InputError
from gpmm.geometry.labels import listing
from gpmm.geometry.surface import Surface

MAX_SIZE_GAP = 4.0
"""The largest ratio between one size and the next within one unit. Centimetres differ from millimetres by 10."""


@dataclass(frozen=True, eq=False)
class Specimens:
    """Points (count, n, d), with a name for each specimen and a label for each point. A missing point is NaN."""

    points: np.ndarray
    names: tuple[str, ...]
    labels: tuple[str, ...]
    covariates: Mapping[str, np.ndarray] = field(default_factory=dict)
    """One value a specimen: numbers with NaN where unknown, or text with ""."""
    mesh: Surface | None = None
    """A mesh whose cells join the points, if they are vertices."""
    one_unit: bool = True
    """False if some specimens are in pixels and some are not, so that their sizes cannot be compared."""

    @classmethod
    def of(cls, shapes: Specimens | ArrayLike, **covariates: ArrayLike) -> Specimens:
        """Specimens as they are, or numbered ones from an array (count, n, d) and covariates by name."""
        if isinstance(shapes, Specimens):
            return shapes
        try:
            points = np.asarray(shapes, float)
        except (TypeError, ValueError) as error:
            raise InputError("Every shape must have the same number of points, each with 2 or 3 numbers.") from error
        if points.ndim != 3 or points.shape[2] not in (2, 3):
            raise InputError(f"Shapes must be a (count, n, 2) or (count, n, 3) array, not {points.shape}.")
        columns = {name: np.asarray(values) for name, values in covariates.items()}
        if wrong := [name for name, values in columns.items() if values.shape != (len(points),)]:
            raise InputError(f"The covariate {wrong[0]} must have one value for each of the {len(points)} shapes.")
        return cls(points, numbered(len(points)), numbered(points.shape[1]), columns)

    def __len__(self) -> int:
        return len(self.points)

    def take(self, keep: np.ndarray) -> Specimens:
        """The specimens for which `keep` is true."""
        covariates = {name: values[keep] for name, values in self.covariates.items()}
        return replace(self, points=self.points[keep], names=chosen(self.names, keep), covariates=covariates)


def numbered(count: int) -> tuple[str, ...]:
    """The names "1", "2" and so on."""
    return tuple(map(str, range(1, count + 1)))


def chosen(names: tuple[str, ...], keep: np.ndarray) -> tuple[str, ...]:
    """The names for which `keep` is true."""
    return tuple(names[index] for index in np.flatnonzero(keep))


def in_common_unit(sizes: ArrayLike) -> np.ndarray:
    """Which sizes belong to the largest run without a gap; on a tie, to the run that holds the earliest size.

    A growth series may span any range, as long as its steps are small.
    """
    sizes = np.asarray(sizes, float)
    order = np.argsort(sizes)
    ascending = sizes[order]
    runs = np.zeros(len(sizes), int)
    runs[order[1:]] = np.cumsum(ascending[1:] > MAX_SIZE_GAP * ascending[:-1])
    run_lengths = np.bincount(runs)[runs]
    return runs == runs[run_lengths.argmax()]


def other_unit(names: Sequence[str]) -> str:
    """The sentence that names the specimens that are not in the common unit."""
    return f"These differ over {MAX_SIZE_GAP:g} times in size from the rest, as if in another unit: {listing(names)}."


def centroid_size(points: np.ndarray) -> float:
    """The root of the summed squared distances of points (n, d) from their mean."""
    return float(np.linalg.norm(points - points.mean(0)))
