"""One registration on behalf of segmenting: its options, its messages and its uncertainty."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import SimpleITK as sitk

from gpmm.errors import GPMMWarning, RegistrationError
from gpmm.geometry.grid import Grid
from gpmm.mapping.lattices import thinning
from gpmm.progress import Progress, silent
from gpmm.registration.diagnostics import Diagnostic
from gpmm.registration.register import register
from gpmm.registration.result import Registration
from gpmm.registration.settings import Settings

Options = Mapping[str, Any]
"""Arguments for `register`."""

UNCERTAINTY_SAMPLES = 200_000
_CHECK_OR_CROP = "Check that both show the same anatomy, or crop the scan to it."
_HINTS = {
    "no-match": _CHECK_OR_CROP,
    "poor-match": _CHECK_OR_CROP,
    "ambiguous-pose": "Cropping the scan would settle it.",
}
"""A registration asks for landmarks, which a scan that is to be segmented cannot be given."""


def settings_of(options: Options) -> Settings:
    """The settings among a registration's arguments, with the single choices that are given beside them."""
    choices = {name: value for name, value in options.items() if name in vars(Settings())}
    return replace(options.get("settings") or Settings(), **choices)


def register_quietly(
    fixed: sitk.Image, moving: sitk.Image, options: Options, progress: Progress = silent
) -> Registration:
    """Register without warning of the doubts, so that they can be given with the atlas's name."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", GPMMWarning)
        try:
            result = register(fixed, moving, **options, progress=progress)
        except RegistrationError as error:
            message = next((worded(finding) for finding in error.diagnostics if finding.failed), str(error))
            raise RegistrationError(message, error.diagnostics) from None
    for warning in caught:
        if str(warning.message) not in result.doubts:
            warnings.warn(warning.message, stacklevel=2)
    return result


def coarse_grid(grid: Grid) -> Grid:
    """The points over an image at which a fit's uncertainty is kept."""
    return grid.crop(*thinning(grid, UNCERTAINTY_SAMPLES)).pad(1)


def coarse_uncertainty(result: Registration) -> sitk.Image:
    """Over the fixed image, in millimetres. That of an alignment alone is taken to be the finest scale."""
    grid = coarse_grid(result.fixed.grid)
    if result.settings.deformable:
        return result.uncertainty(grid)
    return grid.image(np.full(grid.shape, result.settings.detail, np.float32))


def staged(progress: Progress, stage: str) -> Progress:
    """The same progress, under one name for all its stages."""
    return lambda fraction, _stage: progress(fraction, stage)


def worded(finding: Diagnostic) -> str:
    """Its message, with a hint that suits segmenting."""
    if finding.code not in _HINTS:
        return finding.message
    return f"{finding.cause} {_HINTS[finding.code]}"
