"""Telling one person from two: somewhere, one person's scans match in fine detail without any deformation."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gpmm.kernels import Rigid
from gpmm.models.build import build
from gpmm.registration.images.direction import Direction, Evidence
from gpmm.registration.images.fitting import span
from gpmm.registration.start.survey import Survey, fitted_pose

SAME_SIZE = 0.06
"""One person's scans differ in size by less than this share, even between two breaths."""
OBVIOUS = 0.87
"""Two people do not reach this agreement in a survey."""
RIGID_MATCH, RIGID_MATCH_IN_FRAME = 0.65, 0.55
"""What the best tenth of the bones reaches in one person; less will do within one DICOM frame of reference."""
RIGID_MATCH_WITHOUT_BONE = 0.68
BONE_STRAIN = 0.17
"""Two people's skeletons strain a survey more than this."""
STRAIN = 0.36
"""Without bones to go by, scans that lie right as stored are one person's if their survey strains less than this."""
ACROSS = (44, 70, 110)
BONE_WINDOW = (150, 450)
"""In Hounsfield units."""


def one_person(survey: Survey, lies_as_stored: bool) -> tuple[bool, np.ndarray]:
    """Whether the scans show one person, and their rigid pose, which follows the bones if those match."""
    scans, pose = survey.view.scans, survey.pose("rigid")
    scale = abs(np.linalg.det(survey.pose("similarity"))) ** (1 / (len(pose) - 1))
    same_size = abs(np.log(scale)) < SAME_SIZE
    if survey.agreement >= OBVIOUS:
        return same_size, pose
    has_bones = all(scans.shows_bone) and not survey.multimodal
    if not has_bones and lies_as_stored and (scans.share_frame or survey.strain < STRAIN):
        return True, pose
    if not has_bones and not same_size:
        return False, pose
    match, rigid = _rigid_match(survey, has_bones)
    if match < RIGID_MATCH_IN_FRAME:
        rigid = pose
    if not has_bones:
        return match >= RIGID_MATCH_WITHOUT_BONE, pose
    matches_rigidly = match >= (RIGID_MATCH_IN_FRAME if scans.share_frame else RIGID_MATCH)
    return matches_rigidly or (same_size and survey.strain < BONE_STRAIN), rigid


def _rigid_match(survey: Survey, of_bones: bool) -> tuple[float, np.ndarray]:
    """The local squared agreement that a tenth of the patches exceed after a fine rigid fit, and that fit's pose."""
    view, channel, pose = survey.view, survey.view.channel, survey.pose("rigid")
    if of_bones:
        fixed, moving = (view.scans.windowed(k, scan, BONE_WINDOW) for k, scan in enumerate(view.scans.wide_overviews))
        channel = replace(channel, fixed=fixed, moving=moving)
        pose = survey.pose("rigid", fixed.on(survey.level.centres, 2 * survey.level.voxel).values.ravel() + 0.01)
    model = build(Rigid(span(view.box) / 20, 5), view.box).with_pose(pose)
    direction = Direction(model, Evidence([channel], survey.multimodal), view.box, learns_amplitudes=False)
    for across in ACROSS:
        level = direction.prepared(view.voxel(ACROSS[-1]) * ACROSS[-1] / across, complete=True)
        direction.descend(level, 8, final=False)
    seen, corners = level.comparison(), view.box.corners()
    matches = level.local_match(1.0)[0][seen.places[seen.known > 0.5]]
    pose = fitted_pose(corners, model.instance(direction.coefficients, corners), "rigid", None, pose)
    return float(np.percentile(matches, 90)) if len(matches) else 0.0, pose
