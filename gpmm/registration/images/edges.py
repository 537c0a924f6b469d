"""What unlike scans still share: where their edges lie, and which way those face."""

from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np

from gpmm.geometry.intensities import BODY
from gpmm.geometry.sampling import smoothed
from gpmm.registration.alignment.feature_image import gradient
from gpmm.registration.scan import Scan

FAINT_EDGE = 0.25
"""An edge with this share of the body's mean squared gradient shows half of its direction. Noise shows none."""


def edge_strength(scan: Scan, voxel: float) -> Scan:
    """The gradient's length, which saturates at a few times its mean, so that faint borders count as strong ones do."""
    scan = scan.at(max(voxel, scan.grid.spacing.min()))
    slopes = gradient(scan.values)
    steepness = np.sqrt(np.einsum("i...,i...->...", slopes, slopes))
    return replace(scan, values=steepness / (steepness + _mean_in_body(steepness, scan)))


def edge_directions(scan: Scan, voxel: float, axes: np.ndarray) -> list[Scan]:
    """The entries of the structure tensor over its trace, from 0 to 1, along the world directions in `axes`' columns.

    That tensor is the local mean of `g g'` for the gradient `g`, so it does not tell which side of an edge is brighter.
    """
    scan = scan.at(max(voxel, scan.grid.spacing.min()))
    d = scan.grid.dimension
    slopes = np.tensordot((axes.T @ scan.grid.direction).astype(np.float32), gradient(scan.values), 1)
    tensor = {(i, j): smoothed(slopes[i] * slopes[j], 1, d) for i, j in combinations_with_replacement(range(d), 2)}
    trace = np.sum([tensor[k, k] for k in range(d)], axis=0)
    trace += FAINT_EDGE * _mean_in_body(trace, scan)
    return [replace(scan, values=entry / trace + np.float32(0 if i == j else 0.5)) for (i, j), entry in tensor.items()]


def _mean_in_body(values: np.ndarray, scan: Scan) -> np.float32:
    return values.mean(where=scan.values >= min(BODY, scan.values.max())) + np.float32(1e-6)
