"""Whether a pair is registered bone by bone, and if so from which bend."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import SimpleITK as sitk

from gpmm.geometry.procrustes import apply_pose, fit_pose
from gpmm.models.priors.bones import find_bones
from gpmm.parallel import parallel_map
from gpmm.registration.diagnostics import Diagnostic
from gpmm.registration.images.channels import ScanPair
from gpmm.registration.joints.bend import Bend
from gpmm.registration.joints.blend import blended
from gpmm.registration.joints.cells import BoneScans
from gpmm.registration.joints.flow import Body, travel
from gpmm.registration.joints.placing import BoneMap, PlacedBones, placed_bones, plainly_jointed
from gpmm.registration.joints.prior import bones_of
from gpmm.registration.problem import Problem
from gpmm.registration.scan import Scan
from gpmm.registration.start.choice import Start

MAX_VOXELS = 2_000_000
"""Of each scan, as the bones are matched."""
FAT_BELOW, BLURRED_BONE = -150, 200
"""In Hounsfield units: fat and air are made alike, so that the skin has no say; and thin bone reaches the second."""
MIN_MATCHING, SURE_MATCHING, SURE_TWO_BODIES = 0.4, 0.7, 0.55
"""Shares of all bone. The first must match in any case. The scans are known to show one skeleton if the second does,
and the two largest bodies hold the third: any two skeletons match if they are cut into enough pieces."""
MIN_TRAVEL_VOXELS, MIN_TRAVEL_MM = 1.0, 1.5
"""Unless joints were asked for, a bone must have moved this far against the largest."""


def find_bend(problem: Problem, start: Start) -> tuple[Bend, Start] | None:
    """The bend of a pair and the start that goes with it; None if its bones are not to move one by one."""
    settings, scans = problem.settings, problem.scans
    if not _may_bend(problem, start):
        return None
    named = bones_of(problem.prior)
    is_asked_for = named is not None or settings.joints == "free"
    are_skeletons = scans.ct_count == 2 and scans.shows_skeleton
    if not is_asked_for and not (are_skeletons and problem.adapts and settings.bones != "free"):
        return None
    images, corners = _bone_scans(scans), scans.box().corners()
    poses = [np.eye(len(start.pose)), fit_pose(corners, apply_pose(start.pose, corners))]
    if start.origin in ("given", "landmarks"):
        poses.reverse()
    if not is_asked_for:
        motion = plainly_jointed(images, poses)
        if motion is None:
            return None
        poses.append(motion)
    placed = placed_bones(images, named or _found_bones(scans), poses)
    if placed is None or placed.matching < MIN_MATCHING:
        return None
    is_sure = placed.matching >= SURE_MATCHING and placed.two_bodies >= SURE_TWO_BODIES
    if not is_sure and not (is_asked_for and start.subjects == "same"):
        return None
    bodies = _bodies(placed)
    farthest = max(travel(body.points, body.motion, bodies[0].motion).mean() for body in bodies)
    if not is_asked_for and farthest < max(MIN_TRAVEL_VOXELS * images.voxel, MIN_TRAVEL_MM):
        return None

    pose = start.pose if start.origin == "given" else bodies[0].motion
    splines = []
    if len(bodies) > 1 or start.origin == "given":
        unposed = [replace(body, motion=np.linalg.inv(pose) @ body.motion) for body in bodies]
        splines = blended(unposed, scans.box(), images.voxel)
    diagnostics: tuple[Diagnostic, ...] = ()
    if named is not None and placed.missing:
        diagnostics = (Diagnostic("bones-unmatched", {"count": len(placed.missing), "total": len(named.names)}),)
    origin = "given" if start.origin == "given" else "images"
    start = Start(pose, origin, "rigid", "same", multimodal=False, similar=True, diagnostics=diagnostics)
    return Bend(pose, splines, _named_points(placed), images.voxel), start


def _may_bend(problem: Problem, start: Start) -> bool:
    """Whether the settings, and the kinds of the scans, leave room for rigid bones that match value for value."""
    settings, linear = problem.settings, start.pose[:-1, :-1]
    if settings.joints == "locked" or settings.subjects == "different" or settings.mirror or not settings.deformable:
        return False
    if settings.similarity in ("multimodal", "none") or problem.scans.ct_count == 1:
        return False
    if start.origin == "given":
        return bool(np.allclose(linear.T @ linear, np.eye(len(linear)), atol=1e-3) and np.linalg.det(linear) > 0)
    return settings.alignment in ("auto", "rigid") and np.linalg.det(linear) > 0


def _bone_scans(scans: ScanPair) -> BoneScans:
    overviews, is_ct = scans.wide_overviews, all(scans.shows_bone)
    voxel = max(
        (scan.grid.spacing.prod() * max(scan.grid.count / MAX_VOXELS, 1)) ** (1 / scan.grid.dimension)
        for scan in overviews
    )
    if not is_ct:
        return BoneScans(overviews[0].at(voxel), overviews[1].at(voxel), None)
    densest = min(source.window.hounsfield_range[1] for source in scans.sources)

    def prepared(side: int) -> Scan:
        return scans.windowed(side, overviews[side].reduced(voxel), (FAT_BELOW, densest)).at(voxel)

    fixed, moving = parallel_map(prepared, range(2))
    return BoneScans(fixed, moving, (BLURRED_BONE - FAT_BELOW) / (densest - FAT_BELOW))


def _found_bones(scans: ScanPair) -> BoneMap:
    bones = find_bones(scans.sides[0].image, scans.sources[0].window.units)
    return BoneMap(sitk.GetArrayFromImage(bones.labels()), bones.grid, [segment.name for segment in bones.segments])


def _bodies(placed: PlacedBones) -> list[Body]:
    body_of_label = np.array([-1, *placed.bodies], np.int16)[placed.bones.labels]
    return [
        Body.of(body_of_label == body, placed.bones.grid, placed.motions[body]) for body in sorted(set(placed.bodies))
    ]


def _named_points(placed: PlacedBones) -> list[tuple[str, np.ndarray]]:
    bones, named = placed.bones, []
    for value, name in enumerate(bones.names, 1):
        voxels = np.argwhere(bones.labels == value)
        named.append((name, bones.grid.to_world(voxels[:: len(voxels) // 2000 + 1])))
    return named
