"""Whether a pair is registered bone by bone, and if so from which bend."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import SimpleITK as sitk

from gpmm.geometry.procrustes import apply_pose, fit_pose
from gpmm.kernels import Kernel
from gpmm.models.priors.bones import find_bones
from gpmm.parallel import parallel_map
from gpmm.registration.diagnostics import Diagnostic
from gpmm.registration.images.channels import ScanPair
from gpmm.registration.joints.bend import Bend
from gpmm.registration.joints.blend import blended
from gpmm.registration.joints.cells import BoneScans
from gpmm.registration.joints.check import plainly_jointed
from gpmm.registration.joints.flow import RigidBody, travel
from gpmm.registration.joints.placing import BoneMap, PlacedBones, placed_bones
from gpmm.registration.joints.prior import bones_of, with_bones_in
from gpmm.registration.problem import Problem
from gpmm.registration.scan import Scan
from gpmm.registration.start.choice import Start

MAX_VOXELS = 2_000_000
"""Of each scan, as the bones are matched."""
QUICK_VOXELS = 500_000
"""The same for the check whether there is a joint at all."""
FAT_BELOW = -150
"""In Hounsfield units. Fat and air are made alike, so that the skin has no say."""
BLURRED_BONE = 200
"""In Hounsfield units: what thin bone still reaches."""
MAX_SKEW = 1.25
"""A bent limb can pass for another person's. The stretches of its affine pose then differ by more than this ratio."""

# Shares of all bone
MIN_MATCHING = 0.4
"""This must match even where joints were asked for."""
SURE_MATCHING = 0.7
"""This must match to show that the scans are of one skeleton."""
SURE_TWO_BODIES = 0.55
"""The two largest bodies must then hold this: any two skeletons match if they are cut into enough pieces."""
SURE_SEEN = 0.5
"""Without a known pose, the moving scan must then also reach this: short shafts match anywhere."""

MIN_TRAVEL_VOXELS = 4.0
"""Unasked, a body must have moved this far against the largest. Pieces can imitate a smaller motion that is smooth."""
RIGID_TRAVEL_VOXELS, RIGID_MATCHING = 1.5, 0.95
"""So little will do if the pieces match this share of all bone."""


def with_joints(problem: Problem, start: Start) -> tuple[Problem, Start, Bend | None]:
    """The bend of a pair, with what is then left to fit and its start. It is None if the joints stay locked."""
    bend = _find_bend(problem, start) if _may_bend(problem, start) else None
    if bend is not None:
        diagnostics: tuple[Diagnostic, ...] = ()
        if bend.missing:
            diagnostics = (Diagnostic("bones-unmatched", {"bones": ", ".join(bend.missing)}),)
        origin = "given" if start.origin == "given" else "images"
        start = Start(bend.pose, origin, "rigid", "same", multimodal=False, similar=True, diagnostics=diagnostics)
        problem = bend.straightened(problem)
    elif problem.settings.joints == "free" and problem.settings.deformable:
        start = replace(start, diagnostics=(*start.diagnostics, Diagnostic("joints-locked")))
    if isinstance(problem.prior, Kernel):
        problem = replace(problem, prior=with_bones_in(problem.prior, problem.boxes(start.pose)[0]))
    return problem, start, bend


def asks_for_joints(problem: Problem) -> bool:
    """Whether the user did, by the settings or by a prior with bones."""
    return problem.settings.joints == "free" or bones_of(problem.prior) is not None


def _find_bend(problem: Problem, start: Start) -> Bend | None:
    scans, named = problem.scans, bones_of(problem.prior)
    is_asked_for = asks_for_joints(problem)
    if not is_asked_for and not _may_be_jointed(problem, start):
        return None
    corners = scans.box().corners()
    poses = [np.eye(len(start.pose)), fit_pose(corners, apply_pose(start.pose, corners))]
    if start.origin in ("given", "landmarks"):
        poses.reverse()
    if not is_asked_for:
        motion = plainly_jointed(_bone_scans(scans, QUICK_VOXELS), poses, start)
        if motion is None:
            return None
        poses.append(motion)

    images = _bone_scans(scans, MAX_VOXELS)
    placed = placed_bones(images, named or _found_bones(scans), poses)
    if placed is None or placed.matching < MIN_MATCHING:
        return None
    if not _is_one_skeleton(placed, start) and not (is_asked_for and start.subjects == "same"):
        return None
    bodies = _bodies(placed)
    min_travel = RIGID_TRAVEL_VOXELS if placed.matching >= RIGID_MATCHING else MIN_TRAVEL_VOXELS
    if not is_asked_for and _farthest_travel(bodies) < min_travel * images.voxel:
        return None

    pose = start.pose if start.origin == "given" else bodies[0].motion
    splines = []
    if len(bodies) > 1 or start.origin == "given":
        unposed = [replace(body, motion=np.linalg.inv(pose) @ body.motion) for body in bodies]
        splines = blended(unposed, scans.box().holding(placed.bones.grid.corners()), images.voxel)
    return Bend(pose, splines, _named_points(placed), () if named is None else placed.missing, images.voxel)


def _may_be_jointed(problem: Problem, start: Start) -> bool:
    """Whether to look for joints unasked: in two CTs, unless their start shows two people."""
    if not problem.adapts or problem.settings.bones == "free":
        return False
    is_skewed = start.kind != "affine" or np.linalg.cond(start.pose[:-1, :-1]) > MAX_SKEW
    are_two_people = start.subjects == "different" and not start.diagnostics and not is_skewed
    return not are_two_people and problem.scans.ct_count == 2 and problem.scans.shows_skeleton


def _is_one_skeleton(placed: PlacedBones, start: Start) -> bool:
    if start.origin in ("images", "centred") and placed.seen < SURE_SEEN:
        return False
    return placed.matching >= SURE_MATCHING and placed.two_bodies >= SURE_TWO_BODIES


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


def _bone_scans(scans: ScanPair, max_voxels: int) -> BoneScans:
    overviews, is_ct = scans.wide_overviews, all(scans.shows_bone)
    voxel = max(
        (scan.grid.spacing.prod() * max(scan.grid.count / max_voxels, 1)) ** (1 / scan.grid.dimension)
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


def _bodies(placed: PlacedBones) -> list[RigidBody]:
    body_of_label = np.array([-1, *placed.bodies], np.int16)[placed.bones.labels]
    return [
        RigidBody.of(body_of_label == body, placed.bones.grid, placed.motions[body])
        for body in sorted(set(placed.bodies))
    ]


def _farthest_travel(bodies: list[RigidBody]) -> float:
    """How far any body's motion and that of the first take the points of both apart, on average."""
    first = bodies[0]
    return max(float(travel(np.vstack([first.points, b.points]), first.motion, b.motion).mean()) for b in bodies)


def _named_points(placed: PlacedBones) -> list[tuple[str, np.ndarray]]:
    bones, named = placed.bones, []
    for value, name in enumerate(bones.names, 1):
        voxels = np.argwhere(bones.labels == value)
        named.append((name, bones.grid.to_world(voxels[:: len(voxels) // 2000 + 1])))
    return named
