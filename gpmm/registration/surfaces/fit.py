"""Surface registration from start to finish."""

from __future__ import annotations

import time
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from gpmm.errors import InputError, RegistrationError
from gpmm.geometry.landmarks import LandmarkPairs
from gpmm.geometry.mesh import Mesh
from gpmm.io import LandmarksLike
from gpmm.io.files.paths import suffix_of
from gpmm.io.models import MODEL_SUFFIXES, as_model
from gpmm.kernels import Gaussian, Kernel, Region, SampleCovariance
from gpmm.models.build import build
from gpmm.models.model import Model
from gpmm.parallel import single_threaded_blas
from gpmm.progress import Progress, part, silent
from gpmm.registration import landmarks
from gpmm.registration.diagnostics import HINT, Diagnostic, warn
from gpmm.registration.prior import PriorLike
from gpmm.registration.surfaces import fitting, inputs
from gpmm.registration.surfaces.fitting import PATHOLOGY_STAGES, STAGES, TRIAL_STAGES, SurfaceSolution
from gpmm.registration.surfaces.inputs import ShapeLike
from gpmm.registration.surfaces.pathology import candidates, with_pathology
from gpmm.registration.surfaces.result import SurfaceFit
from gpmm.registration.surfaces.start import PoseSearch

ALIGNMENTS = ("auto", "rigid", "similarity", "none")
SIDE_MISFIT_RATIO = 1.5
"""One side's misfit must be this many times the other's to tell left from right by the alignment alone."""
SIDE_COST_RATIO = 1.25
"""Otherwise, its coarse fit must cost this many times the other's."""
SYMMETRIC_MISFIT = 0.1
"""A shape that fits its own mirror image better than this has no side."""
FAILED_SHARE, DOUBTFUL_SHARE = 0.3, 0.7
"""Of the share that is matched of the better matched surface."""
MIN_SHARE = 0.2
"""Of that of the other. A small piece fits in many places."""
MAX_DISTANCE = 0.02
"""A doubtful mean distance, as a share of the reference's size."""
MAX_STRAIN = 0.4
"""A doubtful mean of the absolute logarithm of the cells' change of area. Other people's bones take about 0.1."""
SLIVER_AREA = 5e-4
"""Needle-shaped triangles turn over under any deformation. They make up less than this share of the area."""


def fit(
    reference: ShapeLike | Model,
    target: ShapeLike,
    *,
    model: PriorLike | None = None,
    reference_landmarks: LandmarksLike | None = None,
    target_landmarks: LandmarksLike | None = None,
    landmark_sd: ArrayLike | None = None,
    reference_segment: str | int | None = None,
    target_segment: str | int | None = None,
    alignment: str = "auto",
    mirror: bool | str = False,
    pathology: ShapeLike | Region | Kernel | None = None,
    grow: int = 0,
    progress: Progress = silent,
) -> SurfaceFit:
    """Deform the reference onto the target, which may be partial. Every input is an object or a path.

    Parameters
    ----------
    reference, target
        Meshes, outlines, points (n, d), segmentations or scans. The reference may also be a model, which brings its
        own mesh. A target stays open where its image cuts it off.
    model
        The prior, as a `Model`, a kernel, a preset's name or a file. By default, multi-scale B-splines. A model's mesh
        must be in correspondence with the reference.
    reference_landmarks, target_landmarks
        Corresponding points in LPS millimetres. Three or more give the pose, which is otherwise searched for.
    landmark_sd
        The uncertainty of all pairs or of each, in millimetres. By default it is what the files state, or else 1% of
        the reference's size.
    reference_segment, target_segment
        The segment to take, if there are several. Of a scan: "bone", or a threshold.
    alignment
        "rigid", "similarity", or "none" to keep the stored pose. "auto" scales unless the model learned size.
    mirror
        True to fit a left side to a right one, or "auto" to find out.
    pathology
        A region of the reference, or a kernel, for deformations that are to be kept apart from the model's.
    grow
        The number of Newton functions, at most 3,000, that may be added where the surfaces still differ. A model
        without a Newton basis gains a fine Gaussian term for this.
    progress
        A function of the fraction done and the stage. It cancels by raising.

    Returns
    -------
    SurfaceFit
        The reference's vertices on the target, with their uncertainty and any diagnostics.

    Raises
    ------
    InputError
        For unusable input.
    RegistrationError
        If under 30% of both surfaces is matched, or if they stay far apart.

    Examples
    --------
    >>> result = gpmm.fit("reference.ply", "target.stl")
    >>> result.distance < 0.5
    True
    >>> gpmm.io.write_surface(result.surface, "fitted.ply")
    """
    _check_options(alignment, mirror, grow)
    progress(0, "Reading")
    if isinstance(reference, Model) or (inputs.is_path(reference) and suffix_of(reference, MODEL_SUFFIXES)):
        if model is not None:
            raise InputError("The reference is a model already. Leave the other model out.")
        model = as_model(reference)
        reference = inputs.surface_of(model)
    surface = inputs.as_shape(reference, reference_segment, "reference")
    reference_mesh = Mesh.of(surface)
    target_mesh = Mesh.of(inputs.as_shape(target, target_segment, "target", closed=False))
    dimensions = reference_mesh.points.shape[1], target_mesh.points.shape[1]
    if dimensions[0] != dimensions[1]:
        raise InputError(f"The reference is {dimensions[0]}D, and the target is {dimensions[1]}D.")
    began = time.perf_counter()
    with single_threaded_blas():
        pairs = inputs.landmark_pairs((reference_landmarks, target_landmarks), reference_mesh, target_mesh)
        prior = _prior(inputs.given_model(model, surface), reference_mesh, pairs, landmark_sd, grow)
        mesh = reference_mesh
        if not np.array_equal(prior.points, mesh.points):
            mesh = mesh.moved(prior.points)
        kind, stages = _kind(alignment, prior), STAGES
        lesions = [] if pathology is None else candidates(pathology, prior, surface)
        progress(0.1, "Aligning")
        posed, diagnostics = _posed(prior, mesh, target_mesh, kind, mirror)
        if lesions:
            stages = PATHOLOGY_STAGES
            posed = with_pathology(
                posed, lesions, lambda trial: fitting.fit(trial, mesh, target_mesh, kind, stages[:3])
            )
        solution = fitting.fit(posed, mesh, target_mesh, kind, stages, grow, part(progress, 0.3, 1))
        diagnostics += _check_quality(solution)
    progress(1, "Fitted")
    warn(diagnostics)
    return SurfaceFit(surface, solution, time.perf_counter() - began, tuple(diagnostics))


def _check_options(alignment: str, mirror: bool | str, grow: int) -> None:
    if alignment not in ALIGNMENTS:
        raise InputError(f"Unknown alignment {alignment!r}. Choose one of {', '.join(ALIGNMENTS)}.")
    if mirror not in (True, False, "auto"):
        raise InputError(f'mirror must be True, False or "auto", not {mirror!r}.')
    if mirror and alignment == "none":
        raise InputError("Mirroring is part of the alignment. Leave the alignment on.")
    if not 0 <= grow <= fitting.MAX_GROWTH:
        raise InputError(f"A basis can grow by 0 to {fitting.MAX_GROWTH:,} functions, not by {grow:,}.")


def _prior(model: Model, mesh: Mesh, pairs: LandmarkPairs | None, sd: ArrayLike | None, grow: int) -> Model:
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
    search = PoseSearch(shape, target, pairs, kind)
    asked, other = search.best(mirror is True), search.best(mirror is not True)

    def other_side_fits_better() -> bool:
        if other.misfit >= SIDE_MISFIT_RATIO * asked.misfit:
            return False
        if not search.has_landmark_pose and PoseSearch(shape, shape, None, kind).best(True).misfit <= SYMMETRIC_MISFIT:
            return False
        if asked.misfit >= SIDE_MISFIT_RATIO * other.misfit + 0.01:
            return True
        asked_cost, other_cost = (
            fitting.fit(model.with_pose(start.pose), mesh, target, kind, TRIAL_STAGES).cost for start in (asked, other)
        )
        return asked_cost > SIDE_COST_RATIO * other_cost + 1

    if not other_side_fits_better():
        return model.with_pose(asked.pose), []
    if mirror == "auto":
        return model.with_pose(other.pose), []
    return model.with_pose(asked.pose), [Diagnostic("same-side" if mirror else "other-side")]


def _check_quality(solution: SurfaceSolution) -> list[Diagnostic]:
    """Raise if the fit has clearly failed; otherwise return any doubts about it."""
    matches, before = solution.matches, solution.mean_shape
    shares = {"reference": matches.reference_share, "target": matches.target_share}
    distance = matches.distance / before.size
    if max(shares.values()) < FAILED_SHARE or distance > 4 * MAX_DISTANCE:
        raise RegistrationError(f"The surfaces do not lie on each other after the fit. {HINT}")
    areas_before, areas_after = np.maximum([before.areas, solution.mesh.areas], 1e-300)
    diagnostics = []
    if max(shares.values()) < DOUBTFUL_SHARE or min(shares.values()) < MIN_SHARE:
        diagnostics.append(Diagnostic("partly-matched", shares))
    elif distance > MAX_DISTANCE:
        diagnostics.append(Diagnostic("surfaces-apart", {"distance_mm": matches.distance * solution.scale}))
    elif np.average(abs(np.log(areas_after / areas_before)), weights=areas_before) > MAX_STRAIN:
        diagnostics.append(Diagnostic("distorted"))
    flipped = before.flipped(solution.mesh)
    if before.areas @ flipped > SLIVER_AREA * before.areas.sum():
        diagnostics.append(Diagnostic("triangles-turned", {"count": int(flipped.sum())}))
    pairs = solution.model.pairs
    if pairs is not None:
        mapped = solution.model.instance(solution.coefficients, pairs.fixed)
        diagnostics += landmarks.missed(pairs, solution.pose, mapped)
    return diagnostics
