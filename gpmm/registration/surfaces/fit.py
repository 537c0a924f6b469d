"""Surface registration from start to finish."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import Any

import numpy as np

from gpmm.errors import InputError, RegistrationError
from gpmm.geometry.landmarks import LandmarkPairs
from gpmm.geometry.mesh import Mesh
from gpmm.io.files.paths import suffix_of
from gpmm.io.models import MODEL_SUFFIXES, as_model
from gpmm.kernels import Gaussian, SampleCovariance
from gpmm.models.build import build
from gpmm.models.model import Model
from gpmm.parallel import single_threaded_blas
from gpmm.progress import Progress, part, silent
from gpmm.registration import landmarks
from gpmm.registration.diagnostics import SURFACE_HINT, Diagnostic, warn
from gpmm.registration.surfaces import fitting, inputs
from gpmm.registration.surfaces.pathology import candidates, with_pathology
from gpmm.registration.surfaces.result import SurfaceFit
from gpmm.registration.surfaces.start import Search

ALIGNMENTS = ("auto", "rigid", "similarity", "none")
CLEAR = 1.5
"""One side's misfit must be this many times the other's to tell left from right by the alignment alone."""
COSTLIER = 1.25
"""Otherwise, its coarse fit must cost this many times the other's."""
SYMMETRIC = 0.1
"""A shape that fits its own mirror image better than this has no side."""
FAILED, DOUBTFUL = 0.3, 0.7
"""Of the share that is matched of the better matched surface."""
LEAST = 0.2
"""Of that of the other. A small piece fits in many places."""
APART = 0.02
"""A doubtful mean distance, as a share of the reference's size."""
STRAIN = 0.4
"""A doubtful mean of the absolute logarithm of the cells' change of area. Other people's bones take about 0.1."""
SLIVERS = 5e-4
"""Needle-shaped triangles turn over under any deformation. They make up less than this share of the area."""


def fit(
    reference: Any,
    target: Any,
    *,
    model: Any = None,
    reference_landmarks: Any = None,
    target_landmarks: Any = None,
    landmark_sd: Any = None,
    reference_segment: Any = None,
    target_segment: Any = None,
    alignment: str = "auto",
    mirror: bool | str = False,
    pathology: Any = None,
    grow: int = 0,
    progress: Progress = silent,
) -> SurfaceFit:
    """Deform the reference onto the target, which may be partial. Every input is an object or a path.

    reference, target: meshes, outlines, points (n, d), or segmentations. The reference may also be a model.
    model: the prior, as a `Model`, a kernel, a preset's name or a file; by default, multi-scale B-splines.
    landmark_sd: the uncertainty of all pairs or of each, in millimetres.
    reference_segment, target_segment: the segment to take, if there are several. Of a scan: "bone" or a threshold.
    alignment: "rigid", "similarity", or "none" to keep the stored pose. "auto" scales unless the model learned size.
    mirror: True to fit a left side to a right one, or "auto" to find out.
    pathology: a region of the reference, or a kernel, for deformations that are to be kept apart from the model's.
    grow: the number of basis functions that may be added where the surfaces still differ.

    Raises `InputError` for unusable input, and `RegistrationError` when the fit has clearly failed.
    """
    _check_options(alignment, mirror, grow)
    progress(0, "Reading")
    if isinstance(reference, Model) or (inputs.is_path(reference) and suffix_of(reference, MODEL_SUFFIXES)):
        if model is not None:
            raise InputError("The reference is a model already. Leave the other model out.")
        model = as_model(reference)
        reference = inputs.surface_of(model)
    first = inputs.as_shape(reference, reference_segment, "reference")
    given, goal = Mesh.of(first), Mesh.of(inputs.as_shape(target, target_segment, "target", closed=False))
    if given.points.shape[1] != goal.points.shape[1]:
        raise InputError(f"The reference is {given.points.shape[1]}D, and the target is {goal.points.shape[1]}D.")
    began = time.perf_counter()
    with single_threaded_blas():
        pairs = inputs.landmark_pairs((reference_landmarks, target_landmarks), given, goal)
        prior = _prior(inputs.given_model(model, first), given, pairs, landmark_sd, grow)
        mesh = given if np.array_equal(prior.points, given.points) else given.moved(prior.points)
        kind = _kind(alignment, prior)
        lesions = [] if pathology is None else candidates(pathology, prior, first)
        progress(0.1, "Aligning")
        posed, diagnostics = _posed(prior, mesh, goal, kind, mirror)
        if lesions:
            posed = with_pathology(posed, lesions, lambda own: fitting.fit(own, mesh, goal, kind, fitting.STEADY[:3]))
        found = fitting.fit(
            posed, mesh, goal, kind, fitting.STEADY if lesions else fitting.STAGES, grow, part(progress, 0.3, 1)
        )
        diagnostics += _judged(found)
    progress(1, "Fitted")
    warn(diagnostics)
    return SurfaceFit(first, found, time.perf_counter() - began, tuple(diagnostics))


def _check_options(alignment: str, mirror: bool | str, grow: int) -> None:
    if alignment not in ALIGNMENTS:
        raise InputError(f"Unknown alignment {alignment!r}. Choose one of {', '.join(ALIGNMENTS)}.")
    if mirror not in (True, False, "auto"):
        raise InputError(f'mirror must be True, False or "auto", not {mirror!r}.')
    if mirror and alignment == "none":
        raise InputError("Mirroring is part of the alignment. Leave the alignment on.")
    if not 0 <= grow <= fitting.MOST_GROWTH:
        raise InputError(f"A basis can grow by 0 to {fitting.MOST_GROWTH:,} functions, not by {grow:,}.")


def _prior(model: Model, mesh: Mesh, pairs: LandmarkPairs | None, sd: Any, grow: int) -> Model:
    """The model with a term that can grow, if it is to, and given the landmarks."""
    if grow and not model.can_grow:
        detail = Gaussian(mesh.size / 50, mesh.size / 200).named("refinement")
        model = inputs.with_terms(model, build(detail, model.surface, rank=model.domain.dimension, method="newton"))
    if pairs is None:
        if sd is not None:
            raise InputError("A landmark uncertainty was given without landmarks. Add them, or leave it out.")
        return model
    if not np.allclose(model.points, mesh.points, atol=1e-3):
        pairs = replace(pairs, fixed=inputs.carried(pairs.fixed, mesh, model.points))
    if sd is None and pairs.covariances is None:
        sd = mesh.size / 100
    return model.posterior(pairs, sd=sd, pose=None)


def _kind(alignment: str, model: Model) -> str | None:
    """The kind of pose that is fitted. Examples that kept their size explain size themselves."""
    if alignment != "auto":
        return None if alignment == "none" else alignment
    poses = [getattr(node, "pose", "rigid") for node in model.kernel.walk() if isinstance(node, SampleCovariance)]
    return "rigid" if {"none", "rigid"} & set(poses) else "similarity"


def _posed(
    model: Model, mesh: Mesh, target: Mesh, kind: str | None, mirror: bool | str
) -> tuple[Model, list[Diagnostic]]:
    """The model in its starting pose, and a doubt if the target looks like the other side."""
    if kind is None:
        return model.with_pose(np.eye(model.domain.dimension + 1)), []
    pairs, mean = model.pairs, model.prior_mean()
    if pairs is not None and mean is not None:
        pairs = replace(pairs, fixed=pairs.fixed + model.prior_mean(pairs.fixed))
    shape = mesh if mean is None else mesh.moved(mesh.points + mean)
    search = Search(shape, target, pairs, kind)
    asked, other = starts = [search.best(side) for side in (mirror is True, mirror is not True)]
    wrong = other.misfit < CLEAR * asked.misfit
    wrong = wrong and (search.has_landmark_pose or Search(shape, shape, None, kind).best(True).misfit > SYMMETRIC)
    if wrong and asked.misfit < CLEAR * other.misfit + 0.01:
        costs = [fitting.fit(model.with_pose(start.pose), mesh, target, kind, fitting.TRIAL).cost for start in starts]
        wrong = costs[0] > COSTLIER * costs[1] + 1
    if mirror == "auto" or not wrong:
        return model.with_pose(starts[wrong].pose), []
    return model.with_pose(asked.pose), [Diagnostic("same-side" if mirror else "other-side")]


def _judged(found: fitting.Fit) -> list[Diagnostic]:
    """Raise if the fit has clearly failed; otherwise return any doubts about it."""
    seen, start = found.matches, found.start
    least, most = sorted((seen.covered, seen.explained))
    apart = seen.distance / start.size
    if most < FAILED or apart > 4 * APART:
        raise RegistrationError(f"The surfaces do not lie on each other after the fit. {SURFACE_HINT}")
    areas = np.maximum([start.areas, found.mesh.areas], 1e-300)
    diagnostics = []
    if most < DOUBTFUL or least < LEAST:
        diagnostics.append(Diagnostic("partly-matched", {"reference": seen.covered, "target": seen.explained}))
    elif apart > APART:
        diagnostics.append(Diagnostic("surfaces-apart", {"distance_mm": seen.distance * found.scale}))
    elif np.average(abs(np.log(areas[1] / areas[0])), 0, areas[0]) > STRAIN:
        diagnostics.append(Diagnostic("distorted"))
    turned = start.flipped(found.mesh)
    if start.areas @ turned > SLIVERS * start.areas.sum():
        diagnostics.append(Diagnostic("triangles-turned", {"count": int(turned.sum())}))
    if (pairs := found.model.pairs) is not None:
        diagnostics += landmarks.missed(pairs, found.pose, found.model.instance(found.coefficients, pairs.fixed))
    return diagnostics
