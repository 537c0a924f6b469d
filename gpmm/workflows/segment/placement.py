"""Telling when an atlas has landed on the wrong one of several like structures, such as vertebrae, ribs or teeth.

Each fit alone looks right, but fusing them would give a segment that straddles two neighbours.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk

from gpmm.geometry.procrustes import apply_pose
from gpmm.transforms import from_itk, map_points
from gpmm.workflows.segment.outlines import Outlines

MAX_DISTANCE = 2.0
"""Between the centres of one segment, in standard deviations of its outline. Two balls then have a Dice of 0.23."""


def lie_apart(first: Outlines, second: Outlines, detail: float) -> bool:
    """Whether most of the segments that both have are in different places. No outline is thinner than `detail` mm."""
    distances = []
    for key in first.keys() & second.keys():
        offset = first[key].mean(0) - second[key].mean(0)
        covariance = (np.cov(first[key].T) + np.cov(second[key].T)) / 2 + detail**2 * np.eye(len(offset))
        distances.append(np.sqrt(offset @ np.linalg.solve(covariance, offset)))
    return bool(distances) and bool(np.median(distances) > MAX_DISTANCE)


def most_agreed(candidates: Sequence[Outlines], detail: float) -> Outlines:
    """The one that lies apart from the fewest others; of equals, the first."""
    return min(candidates, key=lambda outlines: sum(lie_apart(outlines, other, detail) for other in candidates))


def pose_onto(transform: sitk.Transform, carried: Outlines, wanted: Outlines) -> np.ndarray:
    """The pose of a transform from a scan to an atlas, shifted so that the segments it `carried` lie as `wanted`."""
    keys = sorted(carried.keys() & wanted.keys())
    carried_centres, wanted_centres = (np.array([side[key].mean(0) for key in keys]) for side in (carried, wanted))
    pose = from_itk(transform)[0].copy()
    pose[:-1, -1] += np.median(map_points(transform, carried_centres) - apply_pose(pose, wanted_centres), axis=0)
    return pose
