"""A model's prior, shown on a copy of its reference."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.geometry.landmarks import pair
from gpmm.geometry.procrustes import apply_pose
from gpmm.parallel import single_threaded_blas
from gpmm.scene.jobs import SceneCall, SceneTask, nodes_in
from gpmm.scene.models import packed_model
from gpmm.scene.nodes import read_node
from gpmm.scene.outputs import OutputNodes, false_colours
from gpmm.scene.priors import read_reference
from gpmm.scene.transforms import write_deformation
from gpmm.scene.work.previews import SD, PriorPreview, folds, sample, survey


@dataclass(frozen=True)
class Exploration:
    """The nodes `volume`, `surface` and `sd` lie under `transform`, which holds the deformation on show."""

    transform: Any
    volume: Any
    """A copy of the reference, if that is a volume."""
    surface: Any
    """Its outline, coloured by the standard deviation."""
    sd: Any
    """The standard deviation as a volume, in millimetres."""
    survey: PriorPreview
    given: dict[str, Any]

    @single_threaded_blas()
    def show_modes(self, weights: Sequence[float] = ()) -> bool:
        """Show the mean plus so many standard deviations of each mode, and return whether that folds."""
        mean = self.survey.mean
        added = sum(weight * mode for weight, mode in zip(weights, self.survey.modes))
        spline = replace(mean, coefficients=mean.coefficients + added)
        write_deformation(self.transform, spline)
        return folds(spline)


@SceneCall
def explore(model: Any, reference: Any = None, landmarks: Any = None, landmark_sd: float | None = None) -> SceneTask:
    """Show a model node's mean and variance on its reference node, and return an `Exploration`.

    The anatomy is held in place at the points of the markups node `landmarks`, to within `landmark_sd` millimetres.
    A model of a mesh holds its reference, and needs no node for it.
    """
    packed, points = packed_model(model), read_node(landmarks)
    data = packed.unpack().surface if reference is None else read_reference(reference, lend=False)
    if data is None:
        raise InputError(f"{model.GetName()} does not hold its anatomy. Choose the reference on which it was built.")
    source = next(nodes_in(reference), model)
    target = OutputNodes("exploration", source, keep=nodes_in(landmarks), folder=f"{source.GetName()} prior")
    pairs = None
    if points is not None and points.placed.any():
        held, pose = points.points[points.placed], packed.unpack().pose
        pairs = pair(held, held if pose is None else apply_pose(pose, held))
    given = {"model": packed, "pairs": pairs, "sd": landmark_sd}

    def deliver(found: PriorPreview) -> Exploration:
        name, title, limits = source.GetName(), "SD (mm)", (0, found.prior_sd)
        transform = target.node("vtkMRMLTransformNode", "transform", f"{name} deformation")
        sd = target.put_map("sd", f"{name} standard deviation", found.sd, title, limits)
        volume = target.put("volume", f"{name} deformed", data, source) if isinstance(data, sitk.Image) else None
        surface = None
        if found.surface is not None:
            surface = target.put("surface", f"{name} deformed surface", found.surface)
            display = surface.GetDisplayNode()
            display.SetActiveScalar(SD, 0)
            display.SetScalarRangeFlag(display.UseManualScalarRange)
            display.SetScalarRange(limits)
            display.SetScalarVisibility(True)
            display.SetVisibility2D(volume is None)
            false_colours(surface, title)
        for node in filter(None, (sd, volume, surface)):
            node.SetAndObserveTransformNodeID(transform.GetID())
        exploration = Exploration(transform, volume, surface, sd, found, given)
        exploration.show_modes()
        return exploration

    return SceneTask(survey, given | {"reference": data}, deliver)


@SceneCall
def show_sample(exploration: Exploration, seed: int = 0) -> SceneTask:
    """Show a random deformation, and return whether it folds."""

    def deliver(drawn: tuple[Any, bool]) -> bool:
        write_deformation(exploration.transform, drawn[0])
        return drawn[1]

    return SceneTask(sample, exploration.given | {"seed": seed}, deliver)
