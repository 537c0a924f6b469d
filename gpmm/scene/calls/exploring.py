"""A model's prior, shown on a copy of its reference."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import slicer

from gpmm.geometry.landmarks import LandmarkPairs, pair
from gpmm.geometry.procrustes import apply_pose
from gpmm.parallel import single_threaded_blas
from gpmm.scene.calls.base import SceneCall, SceneTask, nodes_in
from gpmm.scene.calls.priors import read_reference
from gpmm.scene.jobs.data import Keywords, PackedModel
from gpmm.scene.jobs.previews import SD, PriorPreview, folds, preview_prior, sample
from gpmm.scene.nodes.convert import node_of, read_points
from gpmm.scene.nodes.looks import colour_by, limits_of
from gpmm.scene.nodes.models import packed_model
from gpmm.scene.nodes.outputs import OutputNodes
from gpmm.scene.nodes.segmentations import Segments
from gpmm.scene.nodes.transforms import write_deformation
from gpmm.transforms import Spline

_LEGEND = "SD (mm)"


@dataclass(frozen=True)
class Exploration:
    """The other nodes lie under `transform`, which holds the deformation on show."""

    transform: slicer.vtkMRMLTransformNode
    volume: slicer.vtkMRMLScalarVolumeNode | None
    surface: slicer.vtkMRMLModelNode | None
    sd: slicer.vtkMRMLScalarVolumeNode
    amplitudes: dict[str, slicer.vtkMRMLScalarVolumeNode]
    preview: PriorPreview
    posterior: Keywords
    """The model and the landmarks that hold it, as the worker takes them."""

    @single_threaded_blas()
    def show_modes(self, weights: Sequence[float] = ()) -> bool:
        """Show the mean plus so many standard deviations of each mode, and return whether that folds."""
        mean = self.preview.mean
        added = sum(weight * mode for weight, mode in zip(weights, self.preview.modes))
        spline = replace(mean, coefficients=mean.coefficients + added)
        write_deformation(self.transform, spline)
        return folds(spline)

    def show_map(self, level: str | None = None) -> slicer.vtkMRMLScalarVolumeNode:
        """Colour the surface by one of `amplitudes`, or else by `sd`, and return that volume."""
        volume = self.sd if level is None else self.amplitudes[level]
        if self.surface is not None:
            colour_by(self.surface, level or SD, volume.GetDisplayNode().GetWindowLevelMax(), _LEGEND)
        return volume


@SceneCall
def explore(
    model: slicer.vtkMRMLTextNode,
    reference: slicer.vtkMRMLNode | Segments | None = None,
    landmarks: slicer.vtkMRMLMarkupsNode | None = None,
    landmark_sd: float | None = None,
) -> SceneTask[Exploration]:
    """Show a model's mean and variance on its reference.

    Parameters
    ----------
    model
        The model's node.
    reference
        The node on which it was built. A model that holds its mesh or a template needs none.
    landmarks
        Points at which the anatomy is held in place.
    landmark_sd
        How firmly they hold it, in millimetres.

    Returns
    -------
    Exploration
        The standard deviation `sd` as a volume, in millimetres; for a learned kernel, the same for each level, by
        name, as `amplitudes`; the anatomy's `surface`, coloured by `sd`; and a copy `volume` of a reference that is a
        scan. All lie under `transform`. `show_modes(weights)` sets that to the mean plus so many standard deviations
        of each of the first five modes, and returns whether it folds.

    Examples
    --------
    >>> model = gpmm.scene.build_model(fixed.volume).model
    >>> exploration = gpmm.scene.explore(model, fixed.volume, landmarks=fixed.landmarks)
    >>> exploration.show_modes([2, 0, -1])
    False
    """
    packed = packed_model(model)
    anatomy = None if reference is None else read_reference(reference)
    source = model if reference is None else node_of(reference)
    results = OutputNodes("exploration", source, keep=nodes_in(landmarks), folder=f"{source.GetName()} prior")
    posterior = {"model": packed, "pairs": _held_pairs(packed, landmarks), "sd": landmark_sd}

    def deliver(preview: PriorPreview) -> Exploration:
        name = source.GetName()
        transform = results.node("vtkMRMLTransformNode", "transform", f"{name} deformation")
        sd = results.put_map("sd", f"{name} standard deviation", preview.sd, _LEGEND, (0, preview.prior_sd))
        volume = surface = None
        if preview.scan is not None and reference is not None:
            volume = results.put("volume", f"{name} deformed", preview.scan, like=source)
        elif preview.scan is not None:
            volume = results.put("volume", f"{name} template", preview.scan)
        amplitudes = {}
        for level, image in preview.amplitudes.items():
            amplitudes[level] = results.put_map(level, f"{name} {level}", image, _LEGEND, (0, limits_of(image)[1]))
        if preview.surface is not None:
            surface = results.put("surface", f"{name} deformed surface", preview.surface)
            colour_by(surface, SD, preview.prior_sd, _LEGEND)
            surface.GetDisplayNode().SetVisibility2D(volume is None)
        for node in filter(None, (sd, volume, surface, *amplitudes.values())):
            node.SetAndObserveTransformNodeID(transform.GetID())
        results.mark_outdated()
        exploration = Exploration(transform, volume, surface, sd, amplitudes, preview, posterior)
        exploration.show_modes()
        return exploration

    return SceneTask(preview_prior, posterior | {"reference": anatomy}, deliver)


@SceneCall
def show_sample(exploration: Exploration, seed: int = 0) -> SceneTask[bool]:
    """Show a random deformation of a model that is being explored.

    Parameters
    ----------
    exploration
        What `explore` returned.
    seed
        The same seed gives the same sample.

    Returns
    -------
    bool
        Whether the deformation folds space.

    Examples
    --------
    >>> model = gpmm.scene.build_model(bones[0], gpmm.kernels.Gaussian(80, 2)).model
    >>> gpmm.scene.show_sample(gpmm.scene.explore(model), seed=1)
    False
    """

    def deliver(drawn: tuple[Spline, bool]) -> bool:
        spline, folded = drawn
        write_deformation(exploration.transform, spline)
        return folded

    return SceneTask(sample, {**exploration.posterior, "seed": seed}, deliver)


def _held_pairs(model: PackedModel, landmarks: slicer.vtkMRMLMarkupsNode | None) -> LandmarkPairs | None:
    """Pairs that ask for no displacement at the points."""
    if landmarks is None or not (points := read_points(landmarks)).placed.any():
        return None
    held = points.points[points.placed]
    pose = model.unpack().pose
    return pair(held, held if pose is None else apply_pose(pose, held))
