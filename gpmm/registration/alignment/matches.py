"""Proposals in any orientation, from neighbourhoods that look alike.

A keypoint's gradient fixes its frame up to a spin about that gradient. One matrix product correlates the neighbourhood
of every keypoint of one image, at every spin, with that of every keypoint of the other. Each match is a whole pose, and
those that many others agree with are proposed.
"""

import numpy as np

from gpmm.geometry.procrustes import homogeneous
from gpmm.geometry.rotations import nearest_rotation
from gpmm.parallel import chunks, parallel_map
from gpmm.registration.alignment.feature_image import FeatureImage, gradient
from gpmm.registration.alignment.poses import index_to_world

KEYPOINTS = (100, 2000)
"""At most so many in the small feature image and in the large one, times the effort."""
PROPOSALS = 14
SPINS = 12
RADIUS = {2: 12.0, 3: 8.0}
"""Of a neighbourhood, in voxels, by dimension."""
PITCH = 2.6
"""Voxels between a neighbourhood's samples."""
FRAME_BLUR = 1.7
MATCHES_KEPT = 4
"""Matches kept for each keypoint."""
AGREE_ANGLE, AGREE_VOXELS, AGREE_STRAIN = np.radians(35), 3.0, 0.2
"""Matches agree if they turn alike, and each predicts the other to some voxels plus a share of their distance."""


def matched_poses(small: FeatureImage, large: FeatureImage, mirror: bool, effort: int) -> np.ndarray:
    """Rigid poses from the small feature image to the large one, the best supported first."""
    d = small.grid.dimension
    sources, source_frames = _keypoints(small, effort * KEYPOINTS[0])
    targets, target_frames = _keypoints(large, effort * KEYPOINTS[1])
    if not len(sources) or not len(targets):
        return np.empty((0, d + 1, d + 1))
    spins = _spins(d)
    if mirror ^ (np.linalg.det(small.grid.steps) * np.linalg.det(large.grid.steps) < 0):
        spins[..., -1] *= -1
    source_frames = (source_frames[:, None] @ spins).reshape(-1, d, d)
    sources = np.repeat(sources, len(spins), axis=0)
    source_descriptors, target_descriptors = parallel_map(
        lambda job: _describe(*job), [(small, sources, source_frames), (large, targets, target_frames)]
    )

    def best_of(rows: slice) -> np.ndarray:
        return (source_descriptors[rows] @ target_descriptors.T).argmax(1)

    partner = np.concatenate(parallel_map(best_of, chunks(len(source_descriptors), 200)))
    correlations = np.einsum("np,np->n", source_descriptors, target_descriptors[partner]).reshape(-1, len(spins))
    kept = (np.argsort(-correlations, axis=1)[:, :MATCHES_KEPT] + len(spins) * np.arange(len(correlations))[:, None]).T
    partner = partner[kept]
    rotations = target_frames[partner] @ source_frames[kept].mT
    poses = _consensus(sources[kept], targets[partner], rotations, effort * PROPOSALS)
    return index_to_world(large.grid) @ poses @ np.linalg.inv(index_to_world(small.grid))


def _keypoints(image: FeatureImage, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Indices (n, d) where the image varies, and right-handed frames (n, d, d) whose first column is the gradient."""
    d = image.grid.dimension
    smooth = image.blurred(FRAME_BLUR).thinned(d - 1)
    slopes = gradient(smooth.values).reshape(d, -1).T
    strength = np.linalg.norm(slopes, axis=1) * (smooth.valid.ravel() > 0.5)
    chosen = np.flatnonzero(strength > 0.2 * strength.max())
    chosen = np.sort(np.random.default_rng(0).permutation(chosen)[:count])
    normal = slopes[chosen] / strength[chosen, None]
    if d == 2:
        frames = np.stack([normal, normal[:, ::-1] * [-1, 1]], axis=-1)
    else:
        side = np.cross(normal, np.eye(3)[np.abs(normal).argmin(1)])
        side /= np.linalg.norm(side, axis=1, keepdims=True)
        frames = np.stack([normal, side, np.cross(normal, side)], axis=-1)
    points = smooth.grid.to_world(np.transpose(np.unravel_index(chosen, smooth.grid.shape)))
    return image.grid.to_index(points).astype(np.float32), frames.astype(np.float32)


def _spins(d: int) -> np.ndarray:
    """Rotations about the first axis. The plane has only one."""
    if d == 2:
        return np.eye(2, dtype=np.float32)[None]
    angles = np.arange(SPINS) * 2 * np.pi / SPINS
    return np.array([[[1, 0, 0], [0, c, -s], [0, s, c]] for c, s in zip(np.cos(angles), np.sin(angles))], np.float32)


def _describe(image: FeatureImage, points: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """A ball of samples around each point, in its frame, with zero mean and unit length. Missing samples are 0."""
    d = image.grid.dimension
    ball = (np.indices((10,) * d).reshape(d, -1) - 4.5) * PITCH
    ball = ball[:, np.linalg.norm(ball, axis=0) < RADIUS[d]].astype(np.float32)
    index = frames.transpose(1, 0, 2) @ ball + points.T[..., None]
    samples = image.nearest((image.values + 1) * (image.valid > 0.5), index)
    present = samples > 0
    samples -= samples.sum(1, keepdims=True) / np.maximum(present.sum(1, keepdims=True, dtype=np.float32), 1)
    samples *= present
    return samples / np.sqrt(np.einsum("np,np->n", samples, samples) + 1e-6)[:, None]


def _consensus(sources: np.ndarray, targets: np.ndarray, rotations: np.ndarray, count: int) -> np.ndarray:
    """Fit a pose to each of the largest groups of matches that agree. Inputs are (choices, keypoints, ...)."""
    choices, keypoints, d = sources.shape
    sources, targets, rotations = sources.reshape(-1, d), targets.reshape(-1, d), rotations.reshape(-1, d, d)
    flat = rotations.reshape(-1, d * d)
    one, other = np.nonzero(flat @ flat.T > d - 2 + 2 * np.cos(AGREE_ANGLE))
    reach = sources[other] - sources[one]
    miss = np.einsum("nij,nj->ni", rotations[one] + rotations[other], reach) / 2 - targets[other] + targets[one]
    near = np.linalg.norm(miss, axis=1) < AGREE_VOXELS + AGREE_STRAIN * np.linalg.norm(reach, axis=1)
    agree = np.zeros((len(flat), len(flat)), bool)
    agree[one[near], other[near]] = True
    support = agree.reshape(-1, choices, keypoints).any(1).sum(1)
    poses: list[np.ndarray] = []
    while len(poses) < count and support.any():
        group = agree[support.argmax()]
        support[group] = 0
        source, target = sources[group].mean(0), targets[group].mean(0)
        scatter = (targets[group] - target).T @ (sources[group] - source) + RADIUS[d] ** 2 * rotations[group].sum(0)
        rotation = nearest_rotation(scatter, reflections=True)
        poses.append(homogeneous(rotation, target - rotation @ source))
    return np.array(poses)
