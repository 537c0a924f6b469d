"""What kernels and regions share: they are immutable trees that can be printed, searched, rewritten and saved."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any, Self, TypeVar, cast, dataclass_transform

import numpy as np

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid

Class = TypeVar("Class")


@dataclass_transform(frozen_default=True, eq_default=False)
def node(cls: type[Class]) -> type[Class]:
    """Make a class's annotations its immutable fields."""
    return dataclass(frozen=True, eq=False, repr=False)(cls)


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """Its fields are numbers, text, read-only arrays, grids, named functions, other nodes, or tuples of nodes."""

    @property
    def dimension(self) -> int | None:
        """2 or 3 if this node holds coordinates of its own."""
        return None

    def walk(self) -> Iterator[Node]:
        """Go through the tree.

        Yields
        ------
        Node
            This kernel or region, and then all below it.

        Examples
        --------
        >>> [type(node).__name__ for node in (4 * gpmm.kernels.Gaussian(20)).walk()]
        ['Scaled', 'Gaussian']
        """
        yield self
        for field in fields(self):
            value = getattr(self, field.name)
            for child in value if isinstance(value, tuple) else (value,):
                if isinstance(child, Node):
                    yield from child.walk()

    def rewritten(self, change: Callable[[Node], Node]) -> Self:
        """Change every node of the tree, from the leaves up.

        Parameters
        ----------
        change
            Gives a kernel for each kernel, and a region for each region.

        Returns
        -------
        Kernel or Region
            It shares the branches that did not change.

        Examples
        --------
        >>> from gpmm.kernels import Gaussian, Matern
        >>> def rougher(node):
        ...     return Matern(node.sigma, node.sd) if isinstance(node, Gaussian) else node
        >>> (4 * Gaussian(20)).rewritten(rougher)
        Scaled(kernel=Matern(length=20, sd=1, nu=2.5), factor=4)
        """

        def visit(value: object) -> object:
            if isinstance(value, tuple):
                items = tuple(map(visit, value))
                return value if all(new is old for new, old in zip(items, value)) else items
            return value.rewritten(change) if isinstance(value, Node) else value

        visited = {field.name: visit(getattr(self, field.name)) for field in fields(self)}
        changed: dict[str, Any] = {name: value for name, value in visited.items() if value is not getattr(self, name)}
        return cast(Self, change(replace(self, **changed) if changed else self))

    def __repr__(self) -> str:
        values = {field.name: getattr(self, field.name) for field in fields(self) if field.repr}
        shown = ", ".join(f"{name}={_show(value)}" for name, value in values.items() if value is not None)
        return f"{type(self).__name__}({shown})"

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    def _require(self, condition: object, message: str) -> None:
        if not condition:
            raise InputError(f"{type(self).__name__}: {message}")

    def _positive(self, *names: str, or_zero: bool = False) -> None:
        """Check that these fields are positive numbers, and make them floats."""
        for name in names:
            value = getattr(self, name)
            is_number = isinstance(value, Real) and not isinstance(value, bool)
            valid = is_number and (1e-12 < float(value) < 1e12 or (or_zero and value == 0))
            allowed = "zero or a positive number" if or_zero else "a positive number"
            self._require(valid, f"{name} must be {allowed}, not {value!r}")
            self._set(name, float(value))

    def _freeze(self, name: str, shape: tuple[int, ...] | None = None, dtype: type = np.float64) -> np.ndarray:
        """Replace a field by a read-only array of finite numbers."""
        array = getattr(self, name)
        is_array = isinstance(array, np.ndarray) and array.dtype == dtype
        is_frozen = is_array and array.flags.owndata and not array.flags.writeable
        if not is_frozen:
            try:
                array = np.array(array, dtype, order="C")
            except (TypeError, ValueError):
                raise InputError(f"{type(self).__name__}: {name} must be an array of numbers") from None
            self._require(np.isfinite(array).all(), f"{name} holds values that are not finite")
            array.flags.writeable = False
        self._require(shape in (None, array.shape), f"{name} must have the shape {shape}, not {array.shape}")
        self._set(name, array)
        return array

    def _point(self, name: str) -> int:
        """Freeze a point or a direction, and return its dimension."""
        array = self._freeze(name)
        self._require(array.shape in ((2,), (3,)), f"{name} must be 2 or 3 numbers")
        return len(array)


def _show(value: object) -> str:
    """A field's value as it would be typed, or a large one by its size."""
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, np.ndarray):
        if value.size > 16:
            return f"<array {'x'.join(map(str, value.shape))}>"
        return str((value.round(4) + 0).tolist())  # Adding 0 turns -0.0 into 0.0.
    if isinstance(value, Grid):
        return f"<grid {'x'.join(map(str, value.shape[::-1]))}>"
    if isinstance(value, tuple):
        return f"({', '.join(map(_show, value))})"
    if callable(value) and not isinstance(value, Node):
        return function_name(value)
    return repr(value)


def function_name(function: Callable[..., object]) -> str:
    """The name under which a user's function is printed and saved."""
    return getattr(function, "__name__", type(function).__name__)
