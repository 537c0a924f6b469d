"""The landmark posterior as a warp that follows the points while they are dragged."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpmm.geometry.landmarks import pair
from gpmm.geometry.procrustes import apply_pose
from gpmm.kernels import Kernel
from gpmm.models.build import build
from gpmm.models.model import Model
from gpmm.models.posterior.observations import chosen_pose
from gpmm.models.priors.presets import preset
from gpmm.parallel import single_threaded_blas
from gpmm.registration.alignment import pose_from_landmarks
from gpmm.scene.changes import stamp
from gpmm.scene.nodes import checked, read_node
from gpmm.scene.outputs import OutputNodes, copy_look
from gpmm.scene.registration import left_out, read_prior, results_of
from gpmm.scene.space import Placement
from gpmm.scene.transforms import write_transform
from gpmm.scene.volumes import read_volume
from gpmm.scene.work import unpacked
from gpmm.scene.work.previews import folds, spline_on
from gpmm.transforms import to_itk

_LATTICE = 40_000
"""The warp is drawn through this many points, which keeps an update within one frame or two."""


@dataclass(frozen=True)
class Update:
    pairs: int
    largest_miss: float
    """Between a warped landmark and its partner, in millimetres."""
    folded: bool


class LiveLandmarks:
    """Keeps `warped`, which shares the moving volume's voxels and lies under `transform`, at the posterior mean.

    It uses no intensities and runs in Slicer's own process. Call `update` when a point moves, and `close` to remove
    its nodes. `model` is a preset's name, a kernel, a model or a model node.
    """

    def __init__(self, fixed: Any, moving: Any, model: Any = "general") -> None:
        for role, node in (("fixed", fixed), ("moving", moving)):
            checked(node, "vtkMRMLScalarVolumeNode", f"The {role} input", "a volume")
        prior = unpacked(read_prior(model))
        if not isinstance(prior, Model):
            image = read_volume(fixed, Placement.of(fixed))
            prior = build(prior if isinstance(prior, Kernel) else preset(prior, image), image)
        self._model, self._lattice = prior, prior.reference.lattice(_LATTICE)
        self._moving, self._result = moving, results_of(fixed, moving).find("transform")
        target, name = OutputNodes("live", fixed, moving), moving.GetName()
        self.transform = target.put("transform", f"{name} landmark warp", to_itk(np.eye(4)))
        # The views resample only their slices, so no voxels are copied or resampled here.
        parents = target.node("vtkMRMLTransformNode", "parents", f"{name} placement")
        placement = Placement.of(moving, self._result).transform
        if placement.GetNumberOfConcatenatedTransforms():  # Slicer takes an empty chain for a broken transform.
            parents.SetAndObserveTransformToParent(placement)
        parents.SetAndObserveTransformNodeID(self.transform.GetID())
        self.warped = target.node("vtkMRMLScalarVolumeNode", "warped", f"{name} warped by landmarks")
        self.warped.CreateDefaultDisplayNodes()
        copy_look(moving, self.warped)
        self.warped.CopyOrientation(moving)
        self.warped.SetAndObserveImageData(moving.GetImageData())
        stamp(self.warped).SetAndObserveTransformNodeID(parents.GetID())
        self._nodes = [*_displays(self.warped), self.warped, parents, self.transform]
        for node in self._nodes:
            node.SetSaveWithScene(False)

    @single_threaded_blas()
    def update(
        self, fixed_landmarks: Any, moving_landmarks: Any, sd: float | None = None, mirror: bool = False
    ) -> Update:
        below = left_out(self._result, self._moving, moving_landmarks)
        pairs = pair(read_node(fixed_landmarks), read_node(moving_landmarks, below))
        pose = self._model.pose
        if pose is None:
            pose = pose_from_landmarks(pairs, mirror) if mirror else chosen_pose("auto", pairs, 3)
        if pose is None:  # Too few pairs to turn the volume, but they can shift it.
            pose = np.eye(4)
            pose[:3, 3] = (pairs.moving - pairs.fixed).mean(0)
        posterior = self._model.posterior(pairs, sd=sd, pose=pose)
        spline = spline_on(self._lattice, posterior, posterior.mean_coefficients)
        write_transform(self.transform, [spline, pose])
        misses = np.linalg.norm(apply_pose(pose, pairs.fixed + spline.at(pairs.fixed)) - pairs.moving, axis=1)
        return Update(len(misses), float(misses.max()), folds(spline))

    def close(self) -> None:
        for node in self._nodes:
            if (scene := node.GetScene()) is not None:
                scene.RemoveNode(node)


def _displays(node: Any) -> list[Any]:
    return [node.GetNthDisplayNode(n) for n in range(node.GetNumberOfDisplayNodes())]
