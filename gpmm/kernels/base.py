"""The covariance of a random displacement field, and the rules that make kernels of kernels.

The rules are those of the thesis's section 3.2. They share a module with `Kernel`, whose methods make them.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.kernels.node import Node, node
from gpmm.kernels.regions import Region, RegionLike, as_region
from gpmm.parallel import chunks

Places = Grid | np.ndarray
"""A lattice, or points as (n, d)."""
PointFunction = Callable[[np.ndarray], np.ndarray]


def as_points(places: Places) -> np.ndarray:
    """The places as (n, d)."""
    return places.points() if isinstance(places, Grid) else places


@node
class Kernel(Node, ABC):
    """`k(x, y)`, the d x d covariance of the displacements at two points, in square millimetres.

    Kernels are immutable, work in 2D and 3D, print as they were written, and are saved with a model. Coordinates are
    LPS millimetres. An `sd` is the standard deviation of the displacement along each axis; the "scales" of the thesis
    and of Scalismo are its square.

    - `kernel(x, y)` gives the covariances (n, m, d, d) of all pairs of the points (n, d) and (m, d).
    - `a + b` adds independent deformations, and their means.
    - `4 * a` has four times the variance, and so twice the sd.
    - `a * b` is correlated only where both are.

    Examples
    --------
    >>> kernel = gpmm.kernels.Gaussian(sigma=40, sd=3) + 4 * gpmm.kernels.Gaussian(sigma=10, sd=1)
    >>> kernel([0, 0], [0, 0])[0, 0]
    array([[13.,  0.],
           [ 0., 13.]])
    """

    tunable: ClassVar[tuple[str, ...]] = ()
    """The positive fields that `tune` may change."""

    __array_ufunc__ = None  # So that a numpy number times a kernel reaches __rmul__.

    @abstractmethod
    def between(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The kernel's formula, which each kind of kernel states.

        Parameters
        ----------
        x, y
            Matching points, both (n, d); or (n, 1, d) and (1, m, d) for all pairs.

        Returns
        -------
        numpy.ndarray
            (n,) or (n, m) if the kernel is `scalar`, and otherwise with two more axes of length d in front.

        Examples
        --------
        >>> gpmm.kernels.Gaussian(20, sd=3).between(np.zeros((1, 3)), np.zeros((1, 3)))
        array([9.])
        """

    @property
    @abstractmethod
    def scale(self) -> float:
        """The size of the finest detail, in millimetres: cubic splines with knots this far apart can follow it."""

    @property
    def scalar(self) -> bool:
        """Whether this is one number times the identity."""
        return True

    @property
    def label(self) -> str:
        """A short name for tables."""
        return type(self).__name__.lower()

    def terms(self) -> tuple[Kernel, ...]:
        """Open every sum, also under a rule.

        Returns
        -------
        tuple of Kernel
            Kernels that add up to this covariance. Each gets a basis of its own in a model.
        """
        return (self,)

    def mean(self, places: Places) -> np.ndarray | None:
        """The mean displacement, which only examples bring.

        Parameters
        ----------
        places
            A grid, or points (n, d).

        Returns
        -------
        numpy.ndarray or None
            Millimetres as (n, d), or None for zero.
        """
        return None

    def placed(self, domain: Grid) -> Kernel:
        """Take any knot frame or centre that this node left open from a domain. Building does so for every node.

        Parameters
        ----------
        domain
            The box of the model.

        Returns
        -------
        Kernel

        Examples
        --------
        >>> gpmm.kernels.BSpline(10, 1).placed(gpmm.Grid((9, 9), np.array([3, 4]), np.eye(2))).origin
        array([3., 4.])
        """
        return self

    def __call__(self, x: ArrayLike, y: ArrayLike) -> np.ndarray:
        x, y = np.atleast_2d(np.asarray(x, float), np.asarray(y, float))
        return self.blocks(x[:, None], y[None]).transpose(2, 3, 0, 1)

    def diagonal(self, points: ArrayLike) -> np.ndarray:
        """The covariance `k(x, x)` at each point.

        Parameters
        ----------
        points
            (n, d), in millimetres.

        Returns
        -------
        numpy.ndarray
            (n, d, d), in square millimetres.

        Examples
        --------
        >>> gpmm.kernels.Gaussian(20, sd=3).diagonal([[5, 5]])[0]
        array([[9., 0.],
               [0., 9.]])
        """
        x = np.atleast_2d(np.asarray(points, float))
        covariances = np.empty((*x.shape, x.shape[1]))
        for rows in chunks(len(x), 8192):
            covariances[rows] = self.blocks(x[rows], x[rows]).transpose(2, 0, 1)
        return covariances

    def matrix(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The covariances of all pairs as one matrix.

        Parameters
        ----------
        x, y
            Points (n, d) and (m, d), in millimetres.

        Returns
        -------
        numpy.ndarray
            (d * n, d * m), with row `i * n + p` for axis i at point p.

        Examples
        --------
        >>> gpmm.kernels.Gaussian(20).matrix(np.zeros((5, 3)), np.zeros((2, 3))).shape
        (15, 6)
        """
        return self.blocks(x[:, None], y[None]).transpose(0, 2, 1, 3).reshape(x.size, y.size)

    def blocks(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """As `between`, but with the two matrix axes for a scalar kernel too.

        Parameters
        ----------
        x, y
            As for `between`.

        Returns
        -------
        numpy.ndarray
            (d, d, n) or (d, d, n, m).

        Examples
        --------
        >>> gpmm.kernels.Gaussian(20).blocks(np.zeros((5, 3)), np.ones((5, 3))).shape
        (3, 3, 5)
        """
        values = self.between(x, y)
        return np.multiply.outer(np.eye(x.shape[-1]), values) if self.scalar else values

    @property
    def _summands(self) -> tuple[Kernel, ...]:
        """What `+` joins, so that a chain of additions makes one sum."""
        return (self,)

    def __add__(self, other: Kernel) -> Kernel:
        if not isinstance(other, Kernel):
            return NotImplemented
        return Sum(self._summands + other._summands)

    def __radd__(self, other: int) -> Kernel:
        return self if isinstance(other, int) and other == 0 else NotImplemented  # For the built-in sum.

    def __mul__(self, other: Kernel | float) -> Kernel:
        if isinstance(other, Kernel):
            return Product(self, other)
        return Scaled(self, float(other)) if isinstance(other, Real) else NotImplemented

    __rmul__ = __mul__

    def within(self, region: RegionLike) -> Kernel:
        """Act only in a region: `w(x) k(x, y) w(y)`. On `Constant(1)`, a function `f` gives `f(x) f(y)`.

        Parameters
        ----------
        region
            A `Region`; a segmentation, label map or mesh, which gets the default soft edge of `region`; a function from
            points (n, d) to weights (n,); or a path. An image counts as weights, and is used as it is, if it is of
            floating-point type and holds values other than 0 and 1.

        Returns
        -------
        Kernel

        Examples
        --------
        >>> kernel = gpmm.kernels.Gaussian(8, sd=2).within(gpmm.kernels.Sphere([0, 0, 0], radius=10))
        >>> kernel.diagonal([[5, 0, 0], [50, 0, 0]])[:, 0, 0]
        array([4., 0.])
        """
        return Weighted(self, as_region(region))

    def outside(self, region: RegionLike) -> Kernel:
        """Act everywhere but in a region: `(1 - w(x)) k(x, y) (1 - w(y))`.

        Parameters
        ----------
        region
            As for `within`.

        Returns
        -------
        Kernel

        Examples
        --------
        >>> gpmm.kernels.BSpline(10, sd=1).outside("F.seg.nrrd").label
        'regional B-spline 10 mm'
        """
        return Weighted(self, ~as_region(region))

    def transformed(self, matrix: ArrayLike) -> Kernel:
        """Multiply every displacement by a matrix: `M k(x, y) M'`.

        Parameters
        ----------
        matrix
            `M`, (d, d).

        Returns
        -------
        Kernel

        Examples
        --------
        >>> in_plane = gpmm.kernels.Gaussian(20).transformed(np.diag([1, 1, 0]))
        >>> in_plane.diagonal([0, 0, 0])[0].diagonal()
        array([1., 1., 0.])
        """
        return Transformed(self, np.asarray(matrix))

    def along(self, axes: ArrayLike, factors: ArrayLike) -> Kernel:
        """Multiply the standard deviation along some directions: `transformed` by `I + sum((f - 1) a a')`.

        Parameters
        ----------
        axes
            One direction (d,) of any length, or several orthogonal ones as rows, such as a shape's `principal_axes`.
        factors
            One for each direction.

        Returns
        -------
        Kernel

        Examples
        --------
        >>> gpmm.kernels.Gaussian(20).along([0, 0, 1], 3).diagonal([0, 0, 0])[0].diagonal()
        array([1., 1., 9.])
        """
        return Transformed(self, stretch(axes, factors))

    def warped(self, mapping: ArrayLike | PointFunction) -> Kernel:
        """Measure closeness after mapping the points: `k(f(x), f(y))`.

        Parameters
        ----------
        mapping
            `f`: a linear or homogeneous matrix, or a function from points (n, d) to points (n, d).

        Returns
        -------
        Kernel

        Examples
        --------
        >>> wide_in_x = gpmm.kernels.Gaussian(10).warped(np.diag([0.25, 1]))
        >>> wide_in_x([0, 0], [[40, 0], [0, 10]])[0, :, 0, 0].round(3)
        array([0.368, 0.368])
        """
        return Warped(self, mapping)

    def symmetric(self, point: ArrayLike, normal: ArrayLike, share: float = 0.8) -> Kernel:
        """Make a share of the variance mirror-symmetric about a plane. `Symmetric` has the formula.

        Parameters
        ----------
        point, normal
            A point of the plane in millimetres, and its normal of any length.
        share
            Above 0 and at most 1. The rest of the variance stays free.

        Returns
        -------
        Kernel

        Examples
        --------
        >>> kernel = gpmm.kernels.Gaussian(5).symmetric([0, 0, 0], [1, 0, 0])
        >>> kernel([30, 0, 0], [-30, 0, 0])[0, 0].diagonal().round(3)
        array([-0.8,  0.8,  0.8])
        """
        return Symmetric(self, np.asarray(point), np.asarray(normal), share)

    def named(self, name: str) -> Kernel:
        """Give this part a name in error reports and in the parts of a fit.

        Parameters
        ----------
        name
            One line of text.

        Returns
        -------
        Kernel

        Examples
        --------
        >>> gpmm.kernels.Gaussian(8).named("lesion").label
        'lesion'
        """
        return Named(self, name)


@node
class Sum(Kernel):
    """Independent deformations, added: `k1(x, y) + k2(x, y) + ...`. Their means add too. `a + b` makes one.

    Parameters
    ----------
    parts
        One kernel or more.

    Examples
    --------
    >>> gpmm.kernels.Sum([gpmm.kernels.Gaussian(40, 3), gpmm.kernels.BSpline(10, 1)])
    Gaussian(sigma=40, sd=3) + BSpline(spacing=10, sd=1)
    """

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

    @property
    def _summands(self) -> tuple[Kernel, ...]:
        return self.parts

    def terms(self) -> tuple[Kernel, ...]:
        return tuple(term for part in self.parts for term in part.terms())

    def between(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        scalar_sum = sum(part.between(x, y) for part in self.parts if part.scalar)
        if self.scalar:
            return np.asarray(scalar_sum)
        total = np.asarray(sum(part.between(x, y) for part in self.parts if not part.scalar))
        for axis in range(len(total)):
            total[axis, axis] += scalar_sum
        return total

    def mean(self, places: Places) -> np.ndarray | None:
        means = [mean for part in self.parts if (mean := part.mean(places)) is not None]
        return np.sum(means, 0) if means else None

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))


@node
class Product(Kernel):
    """`k1(x, y) k2(x, y)`: points are correlated only where both kernels say so. `a * b` makes one.

    Two matrix-valued kernels multiply entry by entry, which is a covariance by Schur's product theorem. The means add,
    so examples times a kernel without a mean keep theirs.

    Parameters
    ----------
    first, second
        The two kernels.

    Examples
    --------
    >>> locally_affine = gpmm.kernels.Affine(1, 0.05) * gpmm.kernels.Wendland(50)
    >>> bool(locally_affine([0, 0, 0], [60, 0, 0]).any())
    False
    """

    first: Kernel
    second: Kernel

    def __post_init__(self) -> None:
        self._require(isinstance(self.first, Kernel) and isinstance(self.second, Kernel), "it takes two kernels")

    @property
    def scalar(self) -> bool:
        return self.first.scalar and self.second.scalar

    @property
    def scale(self) -> float:
        # A product's spectrum is the convolution of the two, so their bandwidths add in squares.
        bandwidth = float(np.hypot(1 / self.first.scale, 1 / self.second.scale))
        return 1 / bandwidth if bandwidth else np.inf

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
    """A kernel under a name for reports. `Kernel.named` makes one.

    Parameters
    ----------
    kernel
        Its covariance stays as it is.
    name
        One line of text. Each of several terms gets it in front of its own label.

    Examples
    --------
    >>> [term.label for term in gpmm.kernels.Named(gpmm.kernels.MultiScaleBSpline(20, 2, 1), "liver").terms()]
    ['liver: B-spline 20 mm', 'liver: B-spline 10 mm']
    """

    name: str

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(isinstance(self.name, str) and self.name.isprintable() and self.name, "a name is a line of text")

    @property
    def label(self) -> str:
        return self.name

    def terms(self) -> tuple[Kernel, ...]:
        terms = self.kernel.terms()
        if len(terms) == 1:
            return (Named(terms[0], self.name),)
        return tuple(Named(term, f"{self.name}: {term.label}") for term in terms)


@node
class Scaled(Wrapper):
    """`factor * k(x, y)`. The mean stays. A number times a kernel makes one.

    Parameters
    ----------
    kernel
        `k`.
    factor
        What multiplies the variance. The sd grows by its root.

    Examples
    --------
    >>> 4 * gpmm.kernels.Gaussian(20)
    Scaled(kernel=Gaussian(sigma=20, sd=1), factor=4)
    """

    factor: float
    tunable = ("factor",)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._positive("factor")

    def between(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self.factor * self.kernel.between(x, y)


@node
class Weighted(Wrapper):
    """`w(x) k(x, y) w(y)`, with the mean times `w`. `Kernel.within` and `Kernel.outside` make one.

    Parameters
    ----------
    kernel
        `k`.
    region
        Its weights are `w`.

    Examples
    --------
    >>> gpmm.kernels.Gaussian(8).within(gpmm.kernels.Sphere([0, 0], 10)).region
    Sphere(centre=[0.0, 0.0], radius=10, softness=5)
    """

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


@node
class Transformed(Wrapper):
    """`M k(x, y) M'`: every displacement is multiplied by `M`. `Kernel.transformed` and `Kernel.along` make one.

    Parameters
    ----------
    kernel
        `k`.
    output
        `M`, (d, d).

    Examples
    --------
    >>> gpmm.kernels.Gaussian(20).along([0, 1], 3).output
    array([[1., 0.],
           [0., 3.]])
    """

    output: np.ndarray

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(self._freeze("output").shape in ((2, 2), (3, 3)), "the matrix must be 2 x 2 or 3 x 3")

    @property
    def dimension(self) -> int:
        return len(self.output)

    @property
    def scalar(self) -> bool:
        return False

    def between(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return _mapped_covariance(self.kernel, x, y, self.output, self.output)

    def mean(self, places: Places) -> np.ndarray | None:
        mean = self.kernel.mean(places)
        return None if mean is None else mean @ self.output.T


@node
class Warped(Wrapper):
    """`k(f(x), f(y))`: closeness is measured after mapping the points. `Kernel.warped` makes one.

    Parameters
    ----------
    kernel
        `k`.
    mapping
        `f`: a linear or homogeneous matrix, or a function from points (n, d) to points (n, d). A function may lengthen
        a step up to twofold.

    Examples
    --------
    >>> gpmm.kernels.Gaussian(20).warped(np.diag([1, 2])).move(np.array([[3.0, 4.0]]))
    array([[3., 8.]])
    """

    mapping: ArrayLike | PointFunction

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.mapping):
            shapes = ((2, 2), (3, 3), (4, 4), (2, 3), (3, 4))
            self._require(self._freeze("mapping").shape in shapes, "the matrix must be linear or homogeneous")

    @property
    def scale(self) -> float:
        return self.kernel.scale / self.stretch

    @property
    def stretch(self) -> float:
        """At most how much the mapping lengthens a step. Nothing is known of a function, so it is allowed twofold."""
        if callable(self.mapping):
            return 2
        matrix = np.asarray(self.mapping)
        rows = len(matrix)
        homogeneous_2d = matrix.shape == (3, 3) and matrix[2].tolist() == [0, 0, 1]
        d = 2 if rows == 2 or homogeneous_2d else 3
        floor = 1 if d < rows else 1e-12  # The matrix may also be a linear one that keeps its last axis.
        return max(float(np.linalg.norm(matrix[:d, :d], 2)), floor)

    def affine(self, dimension: int) -> tuple[np.ndarray, np.ndarray]:
        """The parts of a mapping that is a matrix.

        Parameters
        ----------
        dimension
            That of the points: 2 or 3.

        Returns
        -------
        tuple of numpy.ndarray
            The linear part (d, d), and the shift (d,) in millimetres.

        Examples
        --------
        >>> gpmm.kernels.Gaussian(20).warped([[1, 0, 7], [0, 2, 0]]).affine(2)[1]
        array([7., 0.])
        """
        matrix = np.asarray(self.mapping)
        rows, columns = matrix.shape
        fits = rows >= dimension and columns in (dimension, dimension + 1)
        self._require(fits, f"a {rows} x {columns} matrix cannot map points in {dimension}D")
        shift = matrix[:dimension, dimension] if columns > dimension else np.zeros(dimension)
        return matrix[:dimension, :dimension], shift

    def move(self, points: np.ndarray) -> np.ndarray:
        """Apply the mapping.

        Parameters
        ----------
        points
            (..., d), in millimetres.

        Returns
        -------
        numpy.ndarray
            `f` of each point, in the same shape.
        """
        if not callable(self.mapping):
            linear, shift = self.affine(points.shape[-1])
            return points @ linear.T + shift
        flat = points.reshape(-1, points.shape[-1])
        moved = np.asarray(self.mapping(flat), float)
        self._require(moved.shape == flat.shape, f"the function must return the shape {flat.shape}, not {moved.shape}")
        return moved.reshape(points.shape)

    def between(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self.kernel.between(self.move(x), self.move(y))

    def mean(self, places: Places) -> np.ndarray | None:
        return self.kernel.mean(self.move(as_points(places)))


@node
class Symmetric(Wrapper):
    """A kernel of which a share is mirror-symmetric about a plane. `Kernel.symmetric` makes one.

    With the reflection `M` and the mirror images `X` and `Y` of `x` and `y`, the field `(u(x) + M u(X)) / sqrt(2)` is
    symmetric. Its covariance gets the `share`, and `k` keeps the rest::

        share / 2 * (k(x, y) + k(x, Y) M + M k(X, y) + M k(X, Y) M) + (1 - share) * k(x, y)

    Unlike the usual `k(x, y) + M k(X, y)`, this is a covariance also if the mirror changes `k`, as it does B-splines
    and regions. The mean stays.

    Parameters
    ----------
    kernel
        `k`.
    point, normal
        A point of the plane in millimetres, and its normal of any length.
    share
        Above 0 and at most 1.

    Examples
    --------
    >>> kernel = gpmm.kernels.Symmetric(gpmm.kernels.Gaussian(20), point=[10, 0], normal=[1, 0])
    >>> [term.label for term in kernel.terms()]
    ['symmetric Gaussian 20 mm', 'Gaussian 20 mm']
    """

    point: np.ndarray
    normal: np.ndarray
    share: float = 0.8

    def __post_init__(self) -> None:
        super().__post_init__()
        d = self._point("point")
        self._require(self._freeze("normal", (d,)).any(), "the normal must not be zero")
        self._positive("share")
        self._require(self.share <= 1, f"share must be at most 1, not {self.share:g}")

    @property
    def dimension(self) -> int:
        return len(self.point)

    @property
    def scalar(self) -> bool:
        return False

    @property
    def label(self) -> str:
        return f"symmetric {self.kernel.label}"

    @property
    def reflection(self) -> np.ndarray:
        """The matrix that mirrors a displacement."""
        return stretch(self.normal, -1)

    def move(self, points: np.ndarray) -> np.ndarray:
        """Mirror points in the plane.

        Parameters
        ----------
        points
            (..., d), in millimetres.

        Returns
        -------
        numpy.ndarray
            Their mirror images, in the same shape.
        """
        return (points - self.point) @ self.reflection + self.point

    def terms(self) -> tuple[Kernel, ...]:
        mirrored = tuple(replace(self, kernel=term, share=1) for term in self.kernel.terms())
        if self.share == 1:
            return mirrored
        free = ((1 - self.share) * self.kernel).terms()
        return (*(self.share * term for term in mirrored), *free)

    def between(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        identity, reflection = np.eye(self.dimension), self.reflection
        mirrored_x, mirrored_y = self.move(x), self.move(y)
        total = (2 / self.share - 1) * self.kernel.blocks(x, y)
        total += _mapped_covariance(self.kernel, x, mirrored_y, identity, reflection)
        total += _mapped_covariance(self.kernel, mirrored_x, y, reflection, identity)
        total += _mapped_covariance(self.kernel, mirrored_x, mirrored_y, reflection, reflection)
        return self.share / 2 * total


def stretch(axes: ArrayLike, factors: ArrayLike) -> np.ndarray:
    """The matrix that multiplies lengths along orthogonal directions (rows), and leaves the other directions alone."""
    axes, factors = np.atleast_2d(np.asarray(axes, float)), np.atleast_1d(np.asarray(factors, float))
    lengths = np.linalg.norm(axes, axis=1, keepdims=True)
    if factors.shape != (len(axes),) or not lengths.all():
        raise InputError(f"give one factor for each direction, none of them zero; got {len(axes)} and {factors.size}")
    axes = axes / lengths
    if not np.allclose(axes @ axes.T, np.eye(len(axes)), atol=1e-3):
        raise InputError("the directions must be orthogonal")
    return np.eye(axes.shape[1]) + axes.T * (factors - 1) @ axes


def _mapped_covariance(kernel: Kernel, x: np.ndarray, y: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`left k(x, y) right'`, in the shape of `Kernel.blocks`."""
    values = kernel.between(x, y)
    if kernel.scalar:
        return np.multiply.outer(left @ right.T, values)
    return (np.kron(left, right) @ values.reshape(left.size, -1)).reshape(values.shape)
