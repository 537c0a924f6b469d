"""The search of an appearance model for its landmarks in a new image.

It is Gauss-Newton on pose and shape, with the texture's modes projected out of the residual and of the Jacobian, which
can then be computed once (Matthews and Baker, "Active appearance models revisited", IJCV 60(2), 2004).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpmm.analysis.appearance import KEPT_VARIANCE, mean_frame
from gpmm.analysis.textures import Coder, Coding, ImagePyramid, ImagePyramids, Pixels, TextureFrame
from gpmm.geometry.procrustes import apply_pose, fit_pose, similarity_motions
from gpmm.models.learning.pca import PCA, principal_components
from gpmm.registration.alignment import align

LEVELS = 3
"""Each level has a quarter of the pixels of the next."""
MIN_LEVEL_PIXELS = 100
MAX_STEPS = 12
"""How many Gauss-Newton steps each level may take."""
INDEPENDENT_PIXELS = 100
"""How many independent observations a texture counts as, against the prior on shape."""


@dataclass(frozen=True, eq=False)
class SearchResult:
    """The landmarks at which a search began and ended, and its last cost."""

    start: np.ndarray
    shape: np.ndarray
    cost: float


@dataclass(frozen=True, eq=False)
class _TextureModel:
    """The Gaussian of one cluster's coded textures."""

    components: PCA
    jacobian: np.ndarray
    """(motions, codes): how the coded mean changes with each motion, less what the components could explain."""
    hessian: np.ndarray

    @classmethod
    def of(cls, frame: TextureFrame, coding: Coding, textures: np.ndarray, motions: np.ndarray) -> _TextureModel:
        components = principal_components(coding.encode(textures), share=KEPT_VARIANCE)
        mean = textures.mean(axis=0)
        # The grid's axes are the world's in reverse order. At the rim, where a neighbour is absent, the gradient is 0.
        gradient = np.array(np.gradient(frame.painted(mean, np.nan), frame.voxel))
        gradient = np.nan_to_num(gradient[::-1, frame.inside])
        changes = np.array([np.einsum("ip,pi->p", gradient, frame.places(motion)) for motion in motions], np.float32)
        # Textures are standardised, so a change of brightness or of contrast does not show.
        changes -= changes.mean(axis=1, keepdims=True) + np.outer(changes @ mean / (mean @ mean), mean)
        jacobian = coding.encode(changes)
        jacobian -= jacobian @ components.modes.T @ components.modes
        return cls(components, jacobian, jacobian @ jacobian.T)

    def residual(self, code: np.ndarray) -> np.ndarray:
        """What the components cannot explain of a coded texture."""
        return code - self.components.rows(self.components.scores(code))


@dataclass(frozen=True, eq=False)
class _SearchLevel:
    frame: TextureFrame
    coding: Coding
    models: list[_TextureModel]

    def best_model(self, code: np.ndarray) -> tuple[_TextureModel, np.ndarray]:
        """The model that leaves the least of a coded texture unexplained, and that residual."""
        residuals = [model.residual(code) for model in self.models]
        best = int(np.argmin([residual @ residual for residual in residuals]))
        return self.models[best], residuals[best]


@dataclass(frozen=True, eq=False)
class AppearanceSearch:
    """A model of shape, and of texture at several resolutions, which `find` fits to a new image."""

    shape: PCA
    motions: np.ndarray
    """(parameters, n, d): those of a similarity, then the modes of shape."""
    levels: list[_SearchLevel]
    usual_shape: np.ndarray
    """The mean shape where the landmarks lie on average."""
    example: tuple[ImagePyramid, np.ndarray]
    """One image with its landmarks, which the automatic alignment of `gpmm.register` lays on a new image."""

    @classmethod
    def of(
        cls, images: ImagePyramids, shapes: np.ndarray, coder: Coder = Pixels, clusters: np.ndarray | None = None
    ) -> AppearanceSearch:
        """Learn from examples. With a cluster number for each, every cluster gets a separate texture model."""
        finest, shape_rows = mean_frame(images, shapes)
        mean = finest.shape
        shape = principal_components(shape_rows, share=KEPT_VARIANCE)
        motions = np.concatenate([similarity_motions(mean - mean.mean(axis=0)), shape.modes.reshape(-1, *mean.shape)])
        if clusters is None:
            clusters = np.zeros(len(shapes))
        frames = [
            TextureFrame.of(mean, finest.voxel * 4 ** (level / mean.shape[1]))
            for level in range(LEVELS - 1, 0, -1)
            if len(finest) >= MIN_LEVEL_PIXELS * 4**level
        ]
        levels = []
        for frame in (*frames, finest):
            textures = _standardised(frame.textures(images, shapes))
            coding = coder(frame, textures)
            groups = [textures[clusters == cluster] for cluster in np.unique(clusters)]
            models = [_TextureModel.of(frame, coding, group, motions) for group in groups if len(group) > 1]
            levels.append(_SearchLevel(frame, coding, models))
        usual_shape = apply_pose(fit_pose(mean, shapes.mean(axis=0)), mean)
        return cls(shape, motions, levels, usual_shape, (images[0], shapes[0]))

    @property
    def nbytes(self) -> int:
        """The memory of the model's arrays: frames, codings, modes and Jacobians."""
        return _array_bytes([self.shape, self.motions, self.levels], set())

    def starts(self, image: ImagePyramid) -> list[np.ndarray]:
        """The mean shape where it usually lies, and in the pose of the image's anatomy."""
        mean = self.levels[0].frame.shape
        example_image, example_shape = self.example
        carried = apply_pose(align(example_image.scan, image.scan).pose, example_shape)
        return [self.usual_shape, apply_pose(fit_pose(mean, carried, "similarity"), mean)]

    def find(self, image: ImagePyramid, starts: Sequence[np.ndarray] | None = None) -> SearchResult:
        """The landmarks in a new image: the best of the fits from these starts."""
        fits = [SearchResult(start, start, np.inf) for start in starts or self.starts(image)]
        for level in self.levels:
            fits = [SearchResult(fit.start, *self._descend(level, image, fit.shape)) for fit in fits]
            best, *others = sorted(fits, key=lambda fit: fit.cost)
            fits = [best]
            for fit in others:
                is_competitive = fit.cost < best.cost + INDEPENDENT_PIXELS
                is_distinct = np.abs(fit.shape - best.shape).mean() > level.frame.voxel
                if is_competitive and is_distinct:
                    fits.append(fit)
        return fits[0]

    def _descend(self, level: _SearchLevel, image: ImagePyramid, shape: np.ndarray) -> tuple[np.ndarray, float]:
        """The shape after this level's steps, and its cost. A step that raises the cost is shortened.

        The cost `N log |r|^2 + sum(b^2 / variance)`, for the residual `r` and the shape's scores `b`, is twice the
        negative log posterior when the noise of `N` independent pixels is estimated from `r`.
        """
        mean = level.frame.shape
        pose_zeros = np.zeros(len(self.motions) - len(self.shape.modes))  # The pose has no prior.
        precisions = np.append(pose_zeros, 1 / self.shape.variances)
        trial = shape
        best_cost = np.inf
        step_length = 1.0
        for _ in range(MAX_STEPS):
            code = level.coding.encode(_standardised(level.frame.texture(image, trial)[None]))[0]
            if not code.any():  # The shape lies on nothing.
                break
            model, residual = level.best_model(code)
            squared_error = residual @ residual
            pose = fit_pose(mean, trial, "similarity")
            scores = np.append(pose_zeros, self.shape.scores(apply_pose(np.linalg.inv(pose), trial).ravel()))
            cost = INDEPENDENT_PIXELS * np.log(squared_error + 1e-12) + precisions @ scores**2
            if cost < best_cost:
                prior = precisions * squared_error / INDEPENDENT_PIXELS
                step = np.linalg.lstsq(model.hessian + np.diag(prior), model.jacobian @ residual + prior * scores)[0]
                move = apply_pose(pose, mean + np.tensordot(scores - step, self.motions, 1)) - trial
                shape = trial
                best_cost = cost
                step_length = 1.0
            else:
                step_length /= 2
                if step_length < 0.2:
                    break
            trial = shape + step_length * move
        return shape, best_cost


def _array_bytes(item: object, counted: set[int]) -> int:
    """The memory of the arrays within lists and objects, each counted once."""
    if id(item) in counted:
        return 0
    counted.add(id(item))
    if isinstance(item, np.ndarray):
        return item.nbytes
    parts = item if isinstance(item, list) else getattr(item, "__dict__", {}).values()
    return sum(_array_bytes(part, counted) for part in parts)


def _standardised(textures: np.ndarray) -> np.ndarray:
    """Textures with a mean of 0 and a standard deviation of 1. A constant one becomes 0."""
    is_constant = np.ptp(textures, axis=1, keepdims=True) == 0
    deviations = np.where(is_constant, np.inf, textures.std(axis=1, keepdims=True))
    return (textures - textures.mean(axis=1, keepdims=True)) / deviations
