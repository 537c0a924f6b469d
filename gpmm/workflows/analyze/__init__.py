"""Whole analyses of a cohort, from its files to an `Analysis`."""

from __future__ import annotations

import warnings
from importlib import import_module
from typing import TYPE_CHECKING, Unpack

from gpmm.errors import GPMMWarning, InputError
from gpmm.progress import Progress, silent
from gpmm.workflows.analyze.options import AnalysisOptions, ImageOptions, ShapeOptions, SpecimensLike

if TYPE_CHECKING:
    from gpmm.analysis.result import Analysis

METHODS = {
    "procrustes": ("variation", "align shapes, in least squares or in the L1 norm"),
    "pca": ("variation", "the principal modes of shape"),
    "cca": ("relations", "which landmarks move together: canonical correlations and their clusters"),
    "pls": ("relations", "the shape that goes with size, age or other covariates"),
    "two-block-pls": ("relations", "how some landmarks vary with others, or with covariates"),
    "mdl": ("outlines", "bring outlines into correspondence by minimum description length"),
    "tps": ("surfaces", "bring surfaces into correspondence by thin-plate spline and projection"),
    "mrf": ("surfaces", "the same, with the field restored as a Markov random field"),
    "appearance": ("images", "model shape and intensity together, and search new images"),
    "wavelet": ("textures", "what compressing textures with wavelets costs in accuracy"),
    "wedgelet": ("textures", "describe 2D textures by triangles and edges"),
    "multimodal": ("textures", "cluster textures, and give each cluster its own model"),
}
"""For each method, the module that has a function of its name, and what it does."""
_SHAPES = sorted(ShapeOptions.__annotations__)
_IMAGES = sorted(ImageOptions.__annotations__)
_SURFACES = ["landmarks", "template", "compare", "mirror", "space"]
TAKES = {
    "procrustes": ["group", *_SHAPES],
    "pca": ["modes", "group", *_SHAPES],
    "cca": ["clusters", *_SHAPES],
    "pls": ["on", "subject", "components", *_SHAPES],
    "two-block-pls": ["block", "against", "on", "subject", *_SHAPES],
    "mdl": ["marks", "curvature", "closed", "check_landmarks"],
    "tps": _SURFACES,
    "mrf": _SURFACES,
    "appearance": ["search", "ratio", *_IMAGES],
    "wavelet": ["ratios", *_IMAGES],
    "wedgelet": ["ratios", *_IMAGES],
    "multimodal": ["clusters", "search", *_IMAGES],
}
"""The options of each method."""


def analyze(
    method: str, source: SpecimensLike, *, progress: Progress = silent, **options: Unpack[AnalysisOptions]
) -> Analysis:
    """Analyse how a cohort's shape or appearance varies, and what goes with it. No method tests significance.

    Parameters
    ----------
    method
        One of:

        - for shapes in correspondence: "procrustes", "pca", "cca" (canonical correlations between landmarks), "pls"
          (regression on covariates) and "two-block-pls";
        - to find a correspondence: "mdl" for 2D outlines, and "tps" and "mrf" for surfaces with landmarks;
        - for images with landmarks: "appearance", "wavelet", "wedgelet" and "multimodal".

        "pls" and "multimodal" need scikit-learn, and "wavelet" needs PyWavelets.
    source
        A table, a TPS file, a folder, a cohort's results, or one file for each specimen. Shapes may also be
        `Specimens` or an array (count, n, d), and outlines a list of arrays (n, 2). Lengths keep their unit.
    progress
        Called with the share that is done and the name of the stage.
    **options
        Those that `gpmm analyze METHOD --help` lists, with underscores for hyphens. The most used are:

        - `align`: what is removed from shapes: "similarity" (the default), "rigid" or "none";
        - `missing`: "drop-specimens", "drop-landmarks" or "estimate". By default, missing landmarks are refused;
        - `mirror`: whether specimens that are mirror images of the rest are turned over;
        - `covariates`: a table of further columns, with a row for each specimen;
        - `group`: the covariate that sorts the specimens into groups;
        - `on`: the covariates of a regression, such as `["log:age", "sex", "size"]`;
        - `subject`: the covariate that tells whose repeated scans stay together in cross-validation;
        - `images`: a folder of images named like the specimens, or a list of images.

    Returns
    -------
    Analysis
        Its `results`, `tables` and `figures`, and `sliders` that give the shape along each mode.

    Examples
    --------
    >>> result = gpmm.analyze("pca", "rats.csv", group="age_days")
    >>> print(result)
    Principal components of shape
    24 specimens of 5 points in 2D, with size removed.
    The first modes hold ... of the variance; 1 of 6 hold 95%.
    >>> result.tables["Scores"]["PC1"].shape
    (24,)
    """
    if method not in METHODS:
        raise InputError(f"Unknown method {method!r}. Choose one of {', '.join(METHODS)}.")
    if unknown := sorted(options.keys() - set(TAKES[method])):
        raise InputError(f"{method} has no option {unknown[0]}. It takes {', '.join(TAKES[method])}.")
    module, _ = METHODS[method]
    run = getattr(import_module(f"{__name__}.{module}"), method.replace("-", "_"))
    progress(0, "Reading")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", GPMMWarning)
        result = run(source, progress, **options)
    distinct = {str(warning.message): warning for warning in caught}
    for text, warning in distinct.items():
        if issubclass(warning.category, GPMMWarning):
            result.warnings.append(text)
        warnings.warn(warning.message, stacklevel=2)
    result.results = {"method": method, **result.results}
    return result
