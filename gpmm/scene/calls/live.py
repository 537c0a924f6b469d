"""The landmark posterior as a warp that follows the points while they are dragged."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import slicer

from gpmm.geometry.landmarks import LandmarkPairs, pair
from gpmm.geometry.procrustes import apply_pose
from gpmm.kernels import Kernel
from gpmm.models.model import Model
from gpmm.models.posterior.observations import chosen_pose
from gpmm.parallel import single_threaded_blas
from gpmm.registration.alignment import pose_from_landmarks
from gpmm.scene.calls.base import SceneCall, SceneTask
from gpmm.scene.calls.pairs import check_pair, check_under_result, results_of
from gpmm.scene.jobs.data import PackedModel, unpacked
from gpmm.scene.jobs.models import build_on_image
from gpmm.scene.jobs.previews import folds, spline_on
from gpmm.scene.nodes.changes import stamp
from gpmm.scene.nodes.convert import read_node, read_points
from gpmm.scene.nodes.looks import copy_look
from gpmm.scene.nodes.models import pack_prior
from gpmm.scene.nodes.outputs import OutputNodes
from gpmm.scene.nodes.placement import Placement
from gpmm.scene.nodes.transforms import write_transform
from gpmm.transforms import to_itk

_LATTICE_POINTS = 40_000
"""The warp is drawn through this many points, which keeps an update within one frame or two."""


@dataclass(frozen=True)
class LiveUpdate:
    pairs: int
    largest_miss: float
    folded: bool


@SceneCall
def live_model(fixed: slicer.vtkMRMLScalarVolumeNode, prior: str | Kernel) -> SceneTask[Model]:
    """Build a preset or a kernel for `LiveLandmarks`. That reads all the voxels, and so is left to the worker."""
    return SceneTask(build_on_image, {"image": read_node(fixed, deferred=True), "prior": prior}, PackedModel.unpack)


class LiveLandmarks:
    """A warp of the moving volume by landmarks alone, quick enough to follow a point that is being dragged.

    It is the prior's posterior mean, and is computed in Slicer's own process. Its nodes are not saved with the scene.

    Parameters
    ----------
    fixed, moving
        The two scans.
    model
        The prior: a preset's name, a kernel, a model, or a model's node.

    Attributes
    ----------
    transform : slicer.vtkMRMLTransformNode
        It takes the moving volume onto the fixed one.
    warped : slicer.vtkMRMLScalarVolumeNode
        It shares the moving volume's voxels, and lies under `transform`.

    Examples
    --------
    >>> live = gpmm.scene.LiveLandmarks(fixed.volume, moving.volume)
    >>> live.update(fixed.landmarks, moving.landmarks, sd=0.1).largest_miss < 1
    True
    >>> live.close()
    """

    def __init__(
        self,
        fixed: slicer.vtkMRMLScalarVolumeNode,
        moving: slicer.vtkMRMLScalarVolumeNode,
        model: str | Kernel | Model | slicer.vtkMRMLTextNode = "general",
    ) -> None:
        check_pair(fixed, moving)
        prior = unpacked(pack_prior(model))
        self._model: Model = prior if isinstance(prior, Model) else live_model(fixed, prior)
        self._lattice = self._model.reference.lattice(_LATTICE_POINTS)
        self._moving = moving
        self._last_result = results_of(fixed, moving).find("transform")
        results = OutputNodes("live", fixed, moving)
        name = moving.GetName()
        self.transform = results.put("transform", f"{name} landmark warp", to_itk(np.eye(4)))
        # The views resample only their slices, so no voxels are copied or resampled here.
        parents = results.node("vtkMRMLTransformNode", "parents", f"{name} placement")
        placement = Placement.of(moving, without=self._last_result).transform
        if placement.GetNumberOfConcatenatedTransforms():  # Slicer takes an empty chain for a broken transform.
            parents.SetAndObserveTransformToParent(placement)
        parents.SetAndObserveTransformNodeID(self.transform.GetID())
        self.warped = results.node("vtkMRMLScalarVolumeNode", "warped", f"{name} warped by landmarks")
        self.warped.CreateDefaultDisplayNodes()
        copy_look(moving, self.warped)
        self.warped.CopyOrientation(moving)
        self.warped.SetAndObserveImageData(moving.GetImageData())
        stamp(self.warped).SetAndObserveTransformNodeID(parents.GetID())
        self._nodes = [self.warped.GetDisplayNode(), self.warped, parents, self.transform]
        for node in self._nodes:
            node.SetSaveWithScene(False)

    @single_threaded_blas()
    def update(
        self,
        fixed_landmarks: slicer.vtkMRMLMarkupsNode,
        moving_landmarks: slicer.vtkMRMLMarkupsNode,
        sd: float | None = None,
        mirror: bool = False,
    ) -> LiveUpdate:
        """Make the warp follow the points as they are now.

        Parameters
        ----------
        fixed_landmarks, moving_landmarks
            Corresponding points.
        sd
            Their uncertainty, in millimetres.
        mirror
            Take a left side to a right one.

        Returns
        -------
        LiveUpdate
            The number of `pairs`; the `largest_miss` between a warped point and its partner, in millimetres; and
            whether the warp is `folded`.
        """
        check_under_result(self._last_result, self._moving, moving_landmarks)
        pairs = pair(read_points(fixed_landmarks), read_points(moving_landmarks, without=self._last_result))
        pose = self._pose(pairs, mirror)
        posterior = self._model.posterior(pairs, sd=sd, pose=pose)
        spline = spline_on(self._lattice, posterior, posterior.mean_coefficients)
        write_transform(self.transform, [spline, pose])
        misses = np.linalg.norm(apply_pose(pose, pairs.fixed + spline.at(pairs.fixed)) - pairs.moving, axis=1)
        return LiveUpdate(len(misses), float(misses.max()), folds(spline))

    def close(self) -> None:
        """Remove the warp's nodes from the scene."""
        for node in self._nodes:
            if (scene := node.GetScene()) is not None:
                scene.RemoveNode(node)

    def _pose(self, pairs: LandmarkPairs, mirror: bool) -> np.ndarray:
        pose = self._model.pose
        if pose is None:
            pose = pose_from_landmarks(pairs, mirror) if mirror else chosen_pose("auto", pairs, 3)
        if pose is None:  # Too few pairs to turn the volume, but they can shift it.
            pose = np.eye(4)
            pose[:3, 3] = (pairs.moving - pairs.fixed).mean(0)
        return pose
