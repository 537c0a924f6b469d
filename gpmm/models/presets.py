"""Priors that size themselves from the reference."""

from __future__ import annotations

from typing import Any

from gpmm.errors import InputError
from gpmm.kernels import Affine, Kernel, MultiScaleBSpline
from gpmm.models.reference import Reference


def preset(name: str, reference: Any) -> Kernel:
    if name != "general":
        raise InputError(f"Unknown preset {name!r}.")
    voxel = Reference.of(reference).grid.extent.max() / 170
    return MultiScaleBSpline(64 * voxel, 5, 0.64 * 1.25**4 * voxel, 0.8) + Affine(17 * voxel)
