"""Generated CTs of an elbow and of a head on its neck, in two postures, with the true motion of every bone.

Each scan is drawn from shapes in its own posture; `posed` moves the bones of any other CT. Nothing here comes from the
method.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial.transform import Rotation

from gpmm.geometry.grid import Grid
from gpmm.geometry.procrustes import apply_pose

AIR, MUSCLE, MARROW = -1000, 30, 120
Shape = Callable[[np.ndarray], np.ndarray]
"""About the signed distance of points (n, 3) from a surface, in millimetres."""


@dataclass(frozen=True)
class Posture:
    bones: list[np.ndarray]
    """The motion of each bone from the anatomy at rest."""
    to_rest: Callable[[np.ndarray], np.ndarray]
    """Where the soft tissue at some points lay at rest."""


@dataclass(frozen=True)
class JointedPair:
    fixed: sitk.Image
    moving: sitk.Image
    labels: sitk.Image
    """The fixed bones, numbered from 1."""
    motions: list[np.ndarray]
    """Of each bone, from fixed to moving points."""
    tissue: tuple[np.ndarray, np.ndarray]
    """Corresponding fixed and moving points in the soft tissue."""

    def bone_points(self) -> list[np.ndarray]:
        """The centres of each bone's voxels."""
        labels, grid = sitk.GetArrayViewFromImage(self.labels), Grid.of(self.labels)
        return [grid.to_world(np.argwhere(labels == value + 1)) for value in range(len(self.motions))]


def elbow(degrees=60.0, seed=0, spacing=(1.5, 1.5, 1.5), gap=2.5, noise=20.0, length=120.0, twist=0.0):
    """A humerus, an ulna and a radius. The forearm bends about the hinge, and the radius turns by `twist` degrees."""
    rng = np.random.default_rng(seed)
    hinge, bow = rng.uniform(11, 14), rng.uniform(-4, 4, 3)

    def humerus(x):
        shaft = _rod(x, (0, 0, 10), (bow[0], 3, length), 8.5, 10.5)
        knobs = _rod(x, (-24, 0, 14), (20, -2, 20), 5, 6), _rod(x, (5, 6, 0.6 * length), (7, 9, 0.7 * length), 5, 4)
        return np.minimum.reduce([shaft, _rod(x, (-12, 0, 0), (12, 0, 0), hinge, hinge), *knobs])

    def beyond_hinge(x):
        return gap - _rod(x, (-12, 0, 0), (12, 0, 0), hinge, hinge)

    def ulna(x):
        notch = _rod(x, (11, -9, -hinge - 2), (11, 6, -hinge - 4), 10, 8)
        shaft = _rod(x, (11, -2, -hinge - 8), (12 + bow[1] / 2, 0, -length), 8, 5.5)
        head = _rod(x, (12, 0, -length), (15, 5, -length - 6), 7, 3.5)
        return np.maximum(np.minimum.reduce([notch, shaft, head]), beyond_hinge(x))

    def radius(x):
        head = _rod(x, (-12, 0, -hinge - 5), (-12, 0, -hinge - 9), 9.5, 9)
        shaft = _rod(x, (-12, 0, -hinge - 9), (-14, bow[2], 4 - length), 5.5, 8)
        knobs = _rod(x, (-11, 2, -42), (-9, 6, -48), 5, 4), _rod(x, (-14, 0, 4 - length), (-19, -4, -length - 3), 9, 5)
        return np.maximum(np.minimum.reduce([head, shaft, *knobs]), beyond_hinge(x))

    def skin(x):
        return _rod(x, (0, 0, length - 10), (0, 0, 10 - length), 40, 35)

    def to_rest(y):
        """The angle round the hinge is squeezed in the crease and stretched behind the elbow."""
        angle = np.degrees(np.arctan2(y[:, 1], -y[:, 2]))
        bent = [-180, -150, degrees - 30, degrees + 25, 160, 180]
        rest = np.radians(np.interp(angle, bent, [-180, -150, -30, 25, 160, 180]))
        reach = np.hypot(y[:, 1], y[:, 2])
        return np.column_stack([y[:, 0], reach * np.sin(rest), -reach * np.cos(rest)])

    flexed = turn((degrees, 0, 0))
    posture = Posture([np.eye(4), flexed, flexed @ turn((0, 0, twist), (-13, 0, 0))], to_rest)
    box = np.array([[-42, -42, -length - 28], [42, 42, length - 12]])
    return _pair([humerus, ulna, radius], skin, posture, box, rng, spacing, noise)


def head(degrees=30.0, seed=0, spacing=(2.0, 2.0, 2.0), gap=3.0, noise=20.0, vertebrae=4, nod=0.0):
    """A skull over a stack of vertebrae, which share its turn about the neck; the lowest rests. It may also nod."""
    rng = np.random.default_rng(seed)
    axes, height = np.array([58, 72, 55]) * rng.uniform(0.9, 1.05, 3), rng.uniform(13, 16)
    centre, pitch = np.array([0, -12, axes[2] + 2]), height + gap

    def skull(x):
        vault = np.abs(_ellipsoid(x, centre, axes) + 3) - 3
        base = np.maximum(_rod(x, (-10, 0, 3), (10, 0, 3), 9, 9), -x[:, 2])
        face = _rod(x, (0, -axes[1] - 8, 45), (0, -axes[1] - 12, 18), 7, 9)
        cheeks = [_rod(x, (side * 42, -40, 32), (0, -axes[1] - 10, 18), 5, 5) for side in (-1, 1)]
        return np.minimum.reduce([vault, base, face, *cheeks])

    def vertebra(level):
        middle, size = -gap - height / 2 - level * pitch, rng.uniform(0.92, 1.08, 3)

        def shape(x):
            body = np.maximum(np.hypot(x[:, 0] / 1.15, x[:, 1]) - 12 * size[0], np.abs(x[:, 2] - middle) - height / 2)
            arch = np.hypot(np.hypot(x[:, 0], x[:, 1] - 19) - 11, x[:, 2] - middle) - 3.5
            spine = _rod(x, (0, 30, middle), (0, 42 * size[1], middle - 2), 4, 3)
            wings = _rod(x, (-26 * size[2], 8, middle), (26 * size[2], 8, middle), 3.5, 3.5)
            return np.minimum.reduce([body, arch, spine, wings])

        return shape

    def skin(x):
        face = _ellipsoid(x, (0, -50, 30), (52, 48, 36))
        return np.minimum.reduce([_ellipsoid(x, centre, axes + 7), face, _rod(x, (0, 6, 10), (0, 6, -300), 46, 50)])

    turns = degrees * np.append(1, np.linspace(0.6, 0, vertebrae))
    heights = np.append(0, -gap - height / 2 - pitch * np.arange(vertebrae))

    def to_rest(y):
        share = np.clip(y[:, 2] / 25 + 0.6, 0, 1)
        y = Rotation.from_rotvec(np.outer(share, turn((0, 0, degrees))[:3, 0] * -nod), degrees=True).apply(y)
        angles = np.interp(y[:, 2], heights[::-1], turns[::-1])
        return Rotation.from_rotvec(np.outer(angles, (0, 0, -1)), degrees=True).apply(y)

    motions = [turn((0, 0, angle)) for angle in turns]
    motions[0] = motions[0] @ turn((nod, 0, 0))
    box = np.array([[-72, -104, -vertebrae * pitch - 4], [72, 76, 2 * axes[2] + 12]])
    shapes = [skull, *map(vertebra, range(vertebrae))]
    return _pair(shapes, skin, Posture(motions, to_rest), box, rng, spacing, noise)


def posed(image: sitk.Image, labels: sitk.Image, motions: list[np.ndarray], seed=0, noise=15.0) -> JointedPair:
    """A CT, and a copy whose labelled bones have these motions, in a slightly different place and with further noise.

    Each point of the copy shows the mean of where the bones' motions take it back to, weighted by its inverse squared
    distance from each bone.
    """
    rng, grid = np.random.default_rng(seed), Grid.of(image)
    values, bones = sitk.GetArrayFromImage(image).astype(np.float32), sitk.GetArrayFromImage(labels)
    place = turn(rng.uniform(-2, 2, 3), grid.to_world(np.argwhere(bones)).mean(0))
    place[:3, 3] += rng.uniform(-3, 3, 3)
    motions, points, sources, total = [place @ motion for motion in motions], grid.points(), 0, 0
    for number, motion in enumerate(motions, 1):
        back = apply_pose(np.linalg.inv(motion), points)
        distances = ndimage.distance_transform_edt(bones != number, grid.spacing)
        distances = ndimage.map_coordinates(distances, grid.to_index(back).T, order=1, mode="nearest")
        weights = (1e-3 + np.maximum(distances - grid.spacing.min(), 0)[:, None]) ** -2
        sources, total = sources + weights * back, total + weights
    sources = sources / total
    index = grid.to_index(sources).T
    moved = np.maximum(ndimage.map_coordinates(values, index, cval=max(values.min(), -1024)), values.min())
    is_soft = (np.abs(moved) < 150) & (ndimage.map_coordinates(bones, index, order=0) == 0)
    soft = rng.choice(np.flatnonzero(is_soft), 3000)
    moved += noise * rng.standard_normal(grid.count, np.float32) * (moved > AIR / 2)
    moving = grid.image(np.rint(moved).astype(np.int16).reshape(grid.shape))
    return JointedPair(image, moving, labels, motions, (sources[soft], points[soft]))


def _pair(shapes: list[Shape], skin: Shape, posture: Posture, box, rng, spacing, noise) -> JointedPair:
    """Both scans, each with the anatomy in a place and a slant of its own."""
    places = [turn(rng.uniform(-8, 8, 3)) for _ in range(2)]
    for place in places:
        place[:3, 3] = np.array([40, -120, 300]) + rng.uniform(-12, 12, 3)
    cortex, thickness = rng.uniform(800, 1400), rng.uniform(1.8, 2.8)
    waves, phases = rng.normal(0, 0.17, (3, 12)).astype(np.float32), rng.uniform(0, 7, 12).astype(np.float32)
    edge = 1.4 * np.prod(spacing) ** (1 / 3)

    def texture(x):
        return np.tanh(np.sin(x.astype(np.float32) @ waves + phases).sum(1) / 2)

    def share(distance):
        return np.clip(0.5 - distance / edge, 0, 1)

    def scan(place, posture):
        lattice = Grid.around(box, 8.0).points()
        body = lattice[skin(lattice) < 4]
        swept = np.vstack([apply_pose(place @ motion, body[shape(body) < 30]) for shape, motion in moved(posture)])
        grid = Grid.around(np.array([swept.min(0) - 4, swept.max(0) + 4]), spacing[::-1])
        points = apply_pose(np.linalg.inv(place), grid.points())
        rest = posture.to_rest(points)
        depth = skin(rest)
        inside = np.flatnonzero(depth < edge)
        values, labels = np.full(grid.count, AIR, np.float32), np.zeros(grid.count, np.uint8)
        values[inside] += share(depth[inside]) * (MUSCLE - AIR + 60 * texture(rest[inside]))
        for number, (shape, motion) in enumerate(moved(posture), 1):
            x = apply_pose(np.linalg.inv(motion), points[inside])
            distance = shape(x)
            near = distance < edge
            voxels, x, distance = inside[near], x[near], distance[near]
            bone = cortex + share(distance + thickness) * (MARROW + 80 * texture(x) - cortex)
            values[voxels] += share(distance) * (bone - values[voxels])
            labels[voxels[distance < 0]] = number
        values += noise * rng.standard_normal(grid.count, np.float32)
        soft = rng.choice(np.flatnonzero((depth < -3) & (labels == 0)), 3000)
        images = (grid.image(array.reshape(grid.shape)) for array in (np.rint(values).astype(np.int16), labels))
        return *images, rest[soft], points[soft]

    def moved(posture):
        return zip(shapes, posture.bones)

    fixed, labels, *_ = scan(places[0], Posture([np.eye(4)] * len(shapes), lambda y: y))
    moving, _, at_rest, posed = scan(places[1], posture)
    tissue = apply_pose(places[0], at_rest), apply_pose(places[1], posed)
    seen = Grid.of(fixed).contains(tissue[0]) & (np.min([shape(at_rest) for shape in shapes], axis=0) > 0)
    motions = [places[1] @ motion @ np.linalg.inv(places[0]) for motion in posture.bones]
    return JointedPair(fixed, moving, labels, motions, (tissue[0][seen], tissue[1][seen]))


def turn(degrees, centre=(0, 0, 0)) -> np.ndarray:
    """The motion of a rotation vector about a centre."""
    motion = np.eye(4)
    motion[:3, :3] = Rotation.from_rotvec(degrees, degrees=True).as_matrix()
    motion[:3, 3] = centre - motion[:3, :3] @ centre
    return motion


def _rod(x, start, end, first_radius, last_radius) -> np.ndarray:
    axis, offsets = np.subtract(end, start), x - start
    along = np.clip(offsets @ axis / (axis @ axis), 0, 1)
    offsets -= np.outer(along, axis)
    return np.sqrt(np.einsum("pi,pi->p", offsets, offsets)) - first_radius - along * (last_radius - first_radius)


def _ellipsoid(x, centre, axes) -> np.ndarray:
    return (np.linalg.norm((x - centre) / axes, axis=1) - 1) * np.mean(axes)
