"""A model of any prior: a kernel, a preset or a prior file."""

import os

from gpmm.errors import InputError
from gpmm.io.files.paths import PathLike
from gpmm.io.priors import Prior, as_prior, is_model_file
from gpmm.kernels import Kernel
from gpmm.models.build import build as build_kernel
from gpmm.models.memory import MEMORY
from gpmm.models.model import Model
from gpmm.models.priors.presets import kernel_of
from gpmm.models.priors.terms import Term
from gpmm.models.reference import PlacesLike, read_if_path
from gpmm.progress import Progress, silent


def build(
    prior: Kernel | list[Term] | tuple[Term, ...] | Prior | PathLike,
    domain: PlacesLike,
    tolerance: float | None = None,
    rank: int | None = None,
    method: str | None = None,
    memory: float = MEMORY,
    progress: Progress = silent,
) -> Model:
    """Make a prior finite over a reference, as a model that can be sampled, conditioned, saved and fitted.

    With the method "auto", each term of the kernel gets the basis that suits it, and meets the tolerance by itself:

    - A B-spline level is its own splines, and affine, rigid and constant terms and examples are their modes. These
      are exact.
    - A Gaussian is products of eigenfunctions along each axis, within the tolerance at every point.
    - Any of those in a region, transformed, warped or mirrored keeps its basis and its error.
    - Matern and Wendland kernels, products and functions get a Newton basis, from pivoted Cholesky. It is within the
      tolerance over the vertices of a surface, or over 5,000 to 100,000 points of an image.

    Parameters
    ----------
    prior
        A kernel, a list of `Term`, the name of a preset such as "general" or "long-bone", or a prior file, as its path
        or as a `Prior`. The tolerance, rank and method of a file hold unless they are given here.
    domain
        An image, a segmentation, a `Grid`, a `Surface` or points (n, d) in LPS millimetres, or the file of one. Only
        its geometry is kept. The model holds within the box `model.domain`, and beyond it B-spline and Gaussian terms
        fade to zero.
    tolerance
        The share of the variance that the basis may miss. By default 0.01, unless a `rank` is given.
    rank
        The most coefficients to use. It wins over the tolerance. If the terms' own bases would exceed it, "auto"
        acts as "newton". A kernel that is alike on every axis gets a multiple of the dimension.
    method
        "auto" by default; "newton" for the Newton basis of the whole kernel; "eigen" for the same covariance as
        orthogonal functions in falling order of variance; or "nystrom" for eigenfunctions on 1,000 random points, or
        as many as the rank needs, whose tolerance holds on those points only.
    memory
        The gigabytes that one term may take. All terms together may take three times as much. A larger request is
        refused with an estimate.
    progress
        Called with the fraction done and a message.

    Returns
    -------
    Model
        The prior. `model.accuracy` says what it misses.

    Examples
    --------
    >>> kernel = gpmm.kernels.Gaussian(80, sd=4) + gpmm.kernels.BSpline(20, sd=1)
    >>> model = gpmm.build(kernel, "reference.ply")
    >>> model.names, model.accuracy.error < 0.01
    (('Gaussian 80 mm', 'B-spline 20 mm'), True)
    >>> gpmm.build(kernel, "reference.ply", rank=60).rank
    60
    >>> gpmm.build("prior.toml", "reference.ply").names
    ('Gaussian 60 mm',)
    """
    domain = read_if_path(domain)
    if isinstance(prior, str | os.PathLike):
        if is_model_file(prior):
            raise InputError(
                f"{prior} is no .toml prior file. Open a model with gpmm.read_model, and build its .kernel."
            )
        prior = as_prior(prior, domain)
    elif isinstance(prior, list | tuple):
        prior = kernel_of(prior, domain)
    kernel, settings = (prior.kernel, prior.settings) if isinstance(prior, Prior) else (prior, {})
    given = {"tolerance": tolerance, "rank": rank, "method": method}
    settings = settings | {name: value for name, value in given.items() if value is not None}
    return build_kernel(kernel, domain, **settings, memory=memory, progress=progress)
