"""Where the functions of a structured basis lie. A model file saves this, so that it needs no constant of the code."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpmm.geometry.grid import Grid


@dataclass(frozen=True, eq=False)
class Layout:
    """All that the basis of one term depends on, besides its kernel."""

    grid: Grid
    """The knots of a B-spline level or of a Gaussian's functions. For a finite kernel, the box in which it is used."""
    axis_functions: tuple[np.ndarray, ...] | None = None
    """For a Gaussian, the spline coefficients of its eigenfunctions along each axis, as (knots, functions)."""


@dataclass(frozen=True)
class Discretisation:
    """The choices by which a kernel, a box and a tolerance lead to a layout."""

    max_sigmas: float
    """A Gaussian on a box longer than this many sigmas is factored instead, as its eigenproblem would be slow."""
    max_step: float
    """The largest spacing of a Gaussian's knots, in sigmas."""
    step_error: float
    """The knots are so close that `step_error * (step / sigma)**4` is within the tolerance."""
    truncation_share: float
    """The share of the tolerance that a Gaussian's omitted eigenfunctions may take."""
    min_eigenvalue: float
    """Eigenvalues below this share of the largest are rounding error."""
    margin: int
    """A Gaussian's samples beyond each end of the box, since a spline is least accurate at its ends."""
    warp_samples: int
    """The samples along each axis that find the box into which a user's function maps the domain."""
    warp_bulge: float
    """That box is made this much larger, since the function may bulge between the samples."""


DISCRETISATION = Discretisation(
    max_sigmas=300,
    max_step=0.5,
    step_error=0.4,  # Cubic splines miss 0.1 (step / sigma)**4 of the variance, so this leaves them a quarter.
    truncation_share=2 / 3,
    min_eigenvalue=1e-13,
    margin=2,
    warp_samples=17,
    warp_bulge=1.1,
)
"""For new models. Changing it changes no saved model."""
