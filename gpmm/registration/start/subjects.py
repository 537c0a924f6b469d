"""Telling one person from two: somewhere, one person's scans match in fine detail without any deformation."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gpmm.kernels import Rigid
from gpmm.models.build import build
from gpmm.registration.images.fitting import span
from gpmm.registration.images.one_way import ImageData, OneWayFit
from gpmm.registration.start.coarse_fit import CoarseFit, fitted_pose

MAX_SIZE_DIFFERENCE = 0.06
"""One person's scans differ in size by less than this share, even between two breaths."""
OBVIOUS_AGREEMENT = 0.87
"""Two people do not reach this agreement in a coarse fit."""
RIGID_MATCH, RIGID_MATCH_IN_FRAME = 0.65, 0.55
"""What the best tenth of the bones reaches in one person; less will do within one DICOM frame of reference."""
RIGID_MATCH_WITHOUT_BONE = 0.68
MAX_BONE_STRAIN = 0.17
"""Two people's skeletons strain a coarse fit more than this."""
MAX_STRAIN = 0.36
"""Without bones to go by, scans that lie right as stored are one person's if they strain less than this."""
ACROSS = (44, 70, 110)
BONE_WINDOW = (150, 450)
"""In Hounsfield units."""


def one_person(coarse: CoarseFit, lies_as_stored: bool) -> tuple[bool, np.ndarray]:
    """Whether the scans show one person, and their rigid pose, which follows the bones if those match."""
    scans, pose = coarse.view.scans, coarse.pose("rigid")
    scale = abs(np.linalg.det(coarse.pose("similarity"))) ** (1 / (len(pose) - 1))
    same_size = abs(np.log(scale)) < MAX_SIZE_DIFFERENCE
    if coarse.agreement >= OBVIOUS_AGREEMENT:
        return same_size, pose
    has_bones = all(scans.shows_bone) and not coarse.multimodal
    if not has_bones and lies_as_stored and (scans.share_frame or coarse.strain < MAX_STRAIN):
        return True, pose
    if not has_bones and not same_size:
        return False, pose
    match, rigid = _rigid_match(coarse, has_bones)
    if match < RIGID_MATCH_IN_FRAME:
        rigid = pose
    if not has_bones:
        return match >= RIGID_MATCH_WITHOUT_BONE, pose
    matches_rigidly = match >= (RIGID_MATCH_IN_FRAME if scans.share_frame else RIGID_MATCH)
    return matches_rigidly or (same_size and coarse.strain < MAX_BONE_STRAIN), rigid


def _rigid_match(coarse: CoarseFit, of_bones: bool) -> tuple[float, np.ndarray]:
    """The local squared agreement that a tenth of the patches exceed after a fine rigid fit, and that fit's pose."""
    view, channel, pose = coarse.view, coarse.view.channel, coarse.pose("rigid")
    if of_bones:
        fixed, moving = (view.scans.windowed(k, scan, BONE_WINDOW) for k, scan in enumerate(view.scans.wide_overviews))
        channel = replace(channel, fixed=fixed, moving=moving)
        pose = coarse.pose("rigid", fixed.on(coarse.level.centres, 2 * coarse.level.voxel).values.ravel() + 0.01)
    model = build(Rigid(span(view.box) / 20, 5), view.box).with_pose(pose)
    fit = OneWayFit(model, ImageData([channel], coarse.multimodal), view.box, learns_amplitudes=False)
    for across in ACROSS:
        level = fit.prepared(view.voxel(ACROSS[-1]) * ACROSS[-1] / across, complete=True)
        fit.descend(level, 8, final=False)
    matches, corners = level.matches(), view.box.corners()
    local_matches = level.local_match(1.0)[0][matches.places[matches.valid_fraction > 0.5]]
    pose = fitted_pose(corners, model.instance(fit.coefficients, corners), "rigid", None, pose)
    return float(np.percentile(local_matches, 90)) if len(local_matches) else 0.0, pose
