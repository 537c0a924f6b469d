"""Kernels made of kernels: sums, products and weights (the first four rules of the thesis's section 3.2)."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gpmm.kernels.base import Kernel, Places, as_points
from gpmm.kernels.node import node
from gpmm.kernels.regions import Region


@node
class Sum(Kernel):
    """Independent deformations, added."""

    parts: tuple[Kernel, ...]

    def __post_init__(self) -> None:
        self._set("parts", tuple(self.parts))
        self._require(self.parts and all(isinstance(part, Kernel) for part in self.parts), "its parts must be kernels")

    @property
    def scalar(self) -> bool:
        return all(part.scalar for part in self.parts)

    @property
    def scale(self) -> float:
        return min(part.scale for part in self.parts)

    @property
    def label(self) -> str:
        return self.parts[0].label if len(self.parts) == 1 else f"sum of {len(self.parts)} kernels"

    def terms(self) -> tuple[Kernel, ...]:
        return tuple(term for part in self.parts for term in part.terms())

    def between(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        scalar = sum(part.between(x, y) for part in self.parts if part.scalar)
        if self.scalar:
            return np.asarray(scalar)
        total = np.asarray(sum(part.between(x, y) for part in self.parts if not part.scalar))
        for axis in range(len(total)):
            total[axis, axis] += scalar
        return total

    def mean(self, places: Places) -> np.ndarray | None:
        means = [mean for part in self.parts if (mean := part.mean(places)) is not None]
        return np.sum(means, 0) if means else None

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))


@node
class Product(Kernel):
    """Points are correlated only where both kernels say so. Two matrix-valued kernels multiply entry by entry."""

    first: Kernel
    second: Kernel

    def __post_init__(self) -> None:
        self._require(isinstance(self.first, Kernel) and isinstance(self.second, Kernel), "it takes two kernels")

    @property
    def scalar(self) -> bool:
        return self.first.scalar and self.second.scalar

    @property
    def scale(self) -> float:
        return combined_scale(self.first.scale, self.second.scale)

    @property
    def label(self) -> str:
        return f"{self.first.label} x {self.second.label}"

    def between(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self.first.between(x, y) * self.second.between(x, y)

    def mean(self, places: Places) -> np.ndarray | None:
        return Sum((self.first, self.second)).mean(places)


@node
class Wrapper(Kernel):
    """A linear change of the deformations of one kernel, which therefore applies to each of its terms."""

    kernel: Kernel

    def __post_init__(self) -> None:
        self._require(isinstance(self.kernel, Kernel), "it takes a kernel")

    @property
    def scalar(self) -> bool:
        return self.kernel.scalar

    @property
    def scale(self) -> float:
        return self.kernel.scale

    @property
    def label(self) -> str:
        return self.kernel.label

    def terms(self) -> tuple[Kernel, ...]:
        return tuple(replace(self, kernel=term) for term in self.kernel.terms())

    def between(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self.kernel.between(x, y)

    def mean(self, places: Places) -> np.ndarray | None:
        return self.kernel.mean(places)


@node
class Named(Wrapper):
    name: str

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(isinstance(self.name, str) and self.name.isprintable() and self.name, "a name is a line of text")

    @property
    def label(self) -> str:
        return self.name

    def terms(self) -> tuple[Kernel, ...]:
        terms = self.kernel.terms()
        return tuple(Named(term, f"{self.name}: {term.label}" if len(terms) > 1 else self.name) for term in terms)


@node
class Scaled(Wrapper):
    """The variance times a factor. The mean stays."""

    factor: float
    tunable = ("factor",)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._positive("factor")

    def between(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self.factor * self.kernel.between(x, y)


@node
class Weighted(Wrapper):
    """`w(x) k(x, y) w(y)`, with the weights of a region."""

    region: Region

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(isinstance(self.region, Region), "it takes a region")

    @property
    def scale(self) -> float:
        return min(self.kernel.scale, self.region.scale)

    @property
    def label(self) -> str:
        return self.kernel.label if isinstance(self.kernel, Named) else f"regional {self.kernel.label}"

    def between(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self.region(x) * self.region(y) * self.kernel.between(x, y)

    def mean(self, places: Places) -> np.ndarray | None:
        mean = self.kernel.mean(places)
        return None if mean is None else self.region(as_points(places))[:, None] * mean


def combined_scale(first: float, second: float) -> float:
    """The scale of a product: its bandwidths add in squares."""
    bandwidth = float(np.hypot(1 / first, 1 / second))
    return 1 / bandwidth if bandwidth else np.inf
