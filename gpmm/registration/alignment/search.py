"""The search for a pose: propose many, refine them coarse to fine, and keep the best."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpmm.parallel import single_threaded_blas
from gpmm.registration.alignment.matches import matched_poses
from gpmm.registration.alignment.poses import distinct, orthogonal
from gpmm.registration.alignment.refine import Kind, PatchFit
from gpmm.registration.alignment.shifts import shifted_poses
from gpmm.registration.alignment.sketch import sketches
from gpmm.registration.scan import Scan

TURN_PENALTY = 0.12
NM = 16
C1 = 3
BLUR = 1.1
N1, N2, N3 = 100, 200, 300
I1, I2, I3 = 4, 6, 6
PRUNE = 0.6


@dataclass(frozen=True, eq=False)
class Alignment:
    """A (d + 1, d + 1) matrix from fixed to moving world points, and how well the images agree under it, 0 to 1."""

    pose: np.ndarray
    score: float
    runners_up: tuple[Alignment, ...] = ()
    """Clearly different poses, the best first."""


def align(
    fixed: Scan,
    moving: Scan,
    kind: Kind = "affine",
    start: np.ndarray | None = None,
    multimodal: bool = False,
    mirror: bool = False,
) -> Alignment:
    """Find the pose of the moving scan. With a `start`, only refine that."""
    with single_threaded_blas():
        small, large, swapped = sketches(fixed, moving, multimodal)
        d = fixed.grid.dimension
        soft_small, soft_large = small.blurred(BLUR), large.blurred(BLUR)
        coarse = PatchFit(soft_small.thinned(C1), soft_large, N1)
        middle = PatchFit(soft_small.thinned(2), soft_large, N2)
        fine = PatchFit(small, large, N3)
        if start is None:
            stored = np.diag([-1.0 if mirror else 1.0] + [1.0] * d)
            shifted = shifted_poses(soft_small.thinned(3), soft_large.thinned(3), stored, 3)
            poses = np.concatenate([stored[None], shifted, matched_poses(soft_small, soft_large, NM, mirror)])
        else:
            stored = np.linalg.inv(start) if swapped else start
            poses = stored[None]
        stages: list[tuple[PatchFit, Kind, int, int]] = [
            (coarse, "rigid", I1, 8),
            (middle, kind, I2, 4),
            (fine, kind, I3, 4),
        ]
        for fit, model, steps, count in stages:
            poses, scores = fit.refine(poses, model, steps)
            cosine = (np.einsum("nij,ij->n", orthogonal(poses[:, :d, :d]), orthogonal(stored[:d, :d])) - d + 2) / 2
            merit = scores * (1 - TURN_PENALTY * (1.1 - scores) * np.sqrt(np.clip(1 - cosine, 0, 1)))
            order = np.argsort(-merit, kind="stable")
            order = order[scores[order] >= PRUNE * scores[order[0]]]
            order = order[distinct(poses[order], coarse.places, 2 * small.voxel, count)]
            poses, scores = poses[order], scores[order]
    best, *others = map(Alignment, np.linalg.inv(poses) if swapped else poses, scores.tolist())
    return Alignment(best.pose, best.score, tuple(others))
