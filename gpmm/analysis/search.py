"""The search of an appearance model for its landmarks in a new image."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpmm.analysis.appearance import SHARE, mean_frame
from gpmm.analysis.pca import Components, principal_components
from gpmm.analysis.textures import Coder, Coding, Picture, Pictures, Pixels, TextureFrame
from gpmm.geometry.procrustes import apply_pose, fit_pose, similarity_motions
from gpmm.registration.alignment import align

LEVELS, STEPS = 3, 12
"""Each level has a quarter of the pixels of the next, and takes up to this many Gauss-Newton steps."""
OBSERVATIONS = 100
"""How many independent pixels a texture counts as, against the prior on shape."""


@dataclass(frozen=True, eq=False)
class Found:
    start: np.ndarray
    shape: np.ndarray
    cost: float


@dataclass(frozen=True, eq=False)
class _Gaussian:
    """The textures of one cluster."""

    texture: Components
    slopes: np.ndarray
    """How the coded mean changes with each motion, less what the texture's own modes could explain."""
    curvature: np.ndarray

    def rest(self, code: np.ndarray) -> np.ndarray:
        return code - self.texture.rows(self.texture.scores(code))


@dataclass(frozen=True, eq=False)
class _SearchLevel:
    frame: TextureFrame
    coding: Coding
    gaussians: list[_Gaussian]


@dataclass(frozen=True, eq=False)
class AppearanceSearch:
    shape: Components
    motions: np.ndarray
    """(parameters, n, d): those of a similarity, then the modes of shape."""
    levels: list[_SearchLevel]
    usual: np.ndarray
    """The mean shape where the landmarks lie on average."""
    guide: tuple[Picture, np.ndarray]
    """One example, which the automatic alignment of `gpmm.register` lays on a new image."""

    @classmethod
    def of(
        cls, pictures: Pictures, shapes: np.ndarray, coder: Coder = Pixels, clusters: np.ndarray | None = None
    ) -> AppearanceSearch:
        """Learn from examples. With a cluster number for each, every cluster has a texture model of its own."""
        finest, rows = mean_frame(pictures, shapes)
        mean, shape = finest.shape, principal_components(rows, share=SHARE)
        motions = np.concatenate([similarity_motions(mean - mean.mean(0)), shape.modes.reshape(-1, *mean.shape)])
        clusters = np.zeros(len(shapes)) if clusters is None else clusters
        levels = []
        for level in reversed(range(LEVELS)):
            if level and len(finest) < 100 * 4**level:
                continue
            frame = TextureFrame.of(mean, finest.voxel * 4 ** (level / mean.shape[1])) if level else finest
            textures = _standard(np.array([frame.texture(*example) for example in zip(pictures, shapes)]))
            coding = coder(frame, textures)
            groups = [textures[clusters == cluster] for cluster in np.unique(clusters)]
            gaussians = [_gaussian(frame, coding, own, motions) for own in groups if len(own) > 1]
            levels.append(_SearchLevel(frame, coding, gaussians))
        usual = apply_pose(fit_pose(mean, shapes.mean(0)), mean)
        return cls(shape, motions, levels, usual, (pictures[0], shapes[0]))

    @property
    def nbytes(self) -> int:
        """The memory of the model's arrays: frames, codings, modes and slopes."""
        return _nbytes([self.shape, self.motions, self.levels], set())

    def starts(self, picture: Picture) -> list[np.ndarray]:
        """The mean shape where it usually lies, and in the pose of the image's anatomy."""
        mean = self.levels[0].frame.shape
        guided = apply_pose(align(self.guide[0].scan, picture.scan).pose, self.guide[1])
        return [self.usual, apply_pose(fit_pose(mean, guided, "similarity"), mean)]

    def find(self, picture: Picture, starts: Sequence[np.ndarray] | None = None) -> Found:
        """The landmarks in a new image: the best of the fits from these starts."""
        found = [Found(start, start, np.inf) for start in starts or self.starts(picture)]
        for level in self.levels:
            found = [Found(own.start, *self._descend(level, picture, own.shape)) for own in found]
            found.sort(key=lambda own: own.cost)
            # A fit drops out when it has met the best one, or leaves far more unexplained.
            rivals = [own for own in found[1:] if own.cost < found[0].cost + OBSERVATIONS]
            found[1:] = [own for own in rivals if np.abs(own.shape - found[0].shape).mean() > level.frame.voxel]
        return found[0]

    def _descend(self, level: _SearchLevel, picture: Picture, shape: np.ndarray) -> tuple[np.ndarray, float]:
        """The shape after this level's steps, and its cost. A step that raises the cost is shortened."""
        mean, posing = level.frame.shape, len(self.motions) - len(self.shape.modes)
        precisions = np.append(np.zeros(posing), 1 / self.shape.variances)
        trial, best, length = shape, np.inf, 1.0
        for _ in range(STEPS):
            code = level.coding.encode(_standard(level.frame.texture(picture, trial)[None]))[0]
            rest, gaussian = min(((own.rest(code), own) for own in level.gaussians), key=lambda item: item[0] @ item[0])
            if not code.any():  # The shape lies on nothing.
                break
            pose = fit_pose(mean, trial, "similarity")
            scores = np.append(np.zeros(posing), self.shape.scores(apply_pose(np.linalg.inv(pose), trial).ravel()))
            cost = OBSERVATIONS * np.log(rest @ rest + 1e-12) + precisions @ scores**2
            if cost < best:
                prior = precisions * (rest @ rest) / OBSERVATIONS
                step = np.linalg.lstsq(gaussian.curvature + np.diag(prior), gaussian.slopes @ rest + prior * scores)[0]
                move = apply_pose(pose, mean + np.tensordot(scores - step, self.motions, 1)) - trial
                shape, best, length = trial, cost, 1.0
            elif (length := length / 2) < 0.2:
                break
            trial = shape + length * move
        return shape, best


def _nbytes(item: object, seen: set[int]) -> int:
    if id(item) in seen:
        return 0
    seen.add(id(item))
    if isinstance(item, np.ndarray):
        return item.nbytes
    return sum(
        _nbytes(part, seen) for part in (item if isinstance(item, list) else getattr(item, "__dict__", {}).values())
    )


def _standard(textures: np.ndarray) -> np.ndarray:
    """Without each texture's brightness and contrast."""
    spread = textures.std(1, keepdims=True)
    return (textures - textures.mean(1, keepdims=True)) / np.where(np.ptp(textures, 1, keepdims=True), spread, np.inf)


def _gaussian(frame: TextureFrame, coding: Coding, textures: np.ndarray, motions: np.ndarray) -> _Gaussian:
    texture, mean = principal_components(coding.encode(textures), share=SHARE), textures.mean(0)
    # The grid's axes are the world's in reverse order. At the rim, where a neighbour is absent, the gradient is 0.
    gradient = np.nan_to_num(np.array(np.gradient(frame.painted(mean, np.nan), frame.voxel))[::-1, frame.inside])
    slopes = np.array([np.einsum("ip,pi->p", gradient, frame.places(motion)) for motion in motions], np.float32)
    slopes -= slopes.mean(1, keepdims=True) + np.outer(slopes @ mean / (mean @ mean), mean)
    slopes = coding.encode(slopes)
    slopes -= slopes @ texture.modes.T @ texture.modes
    return _Gaussian(texture, slopes, slopes @ slopes.T)
