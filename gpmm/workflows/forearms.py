"""CT-like forearms, drawn from tubes and ellipsoids. They owe nothing to our priors, so they make a fair test."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import Landmarks
from gpmm.geometry.segmentation import Segment, Segmentation
from gpmm.parallel import chunks, parallel_map

SEGMENTS = (Segment("ulna", 1, (0.95, 0.84, 0.57)), Segment("radius", 2, (0.44, 0.72, 0.82)))

# In Hounsfield units.
_AIR = -1000
_FAT = -95
_MUSCLE = 55
_MARROW = -40
_SPONGY = 260
_CORTEX = 1500
_NOISE = 14

_BOX = np.array([116.0, 116.0, 310.0])
_PLACE = np.array([140.0, -210.0, -620.0])
"""Where the arm lies in the scanner. As in real scans, no plane through the origin meets it."""

# The anatomy is laid out in millimetres of an average arm: u towards the ulna, v towards the palm, and w from the
# tip of the elbow to the wrist. Tubes list w, u, v and their radius.
_LENGTH = 250.0
_SKIN = [(-90, 0, 8, 37), (15, 0, 4, 39), (70, 0, 4, 42), (150, 0, 2, 35), (225, -1, 0, 27), (340, -1, 0, 35)]
_ULNA = [(0, 12, -10, 9), (24, 12, -8, 11), (55, 12, -7, 8), (120, 12, -4, 6.4), (210, 13, -2, 5), (241, 13, -1, 7.5)]
_RADIUS = [(29, -13, 2, 10), (50, -10, 2, 6), (80, -11, 1, 6.5), (140, -15, 0, 7), (210, -11, 0, 8.5), (246, -9, 0, 13)]
_LEVELS = np.array([-150, 0, 60, 130, 200, _LENGTH, 400])
# Each process is an ellipsoid with a landmark at its tip: bone, centre (u, v, w), semi-axes and the tip's direction.
_PROCESSES = {
    "olecranon": (0, (12, -10, 5), (9, 9, 9), (0, 0, -1)),
    "coronoid process": (0, (12, 2, 33), (7, 11, 6), (0, 1, 0)),
    "ulnar tuberosity": (0, (16, -7, 58), (6, 4, 8), (1, 0, 0)),
    "ulnar head": (0, (13, 2, 235), (6, 7, 6), (0, 1, 0)),
    "ulnar styloid": (0, (17, -3, 241), (3, 3, 7), (0, 0, 1)),
    "radial head": (1, (-13, 2, 33), (12, 12, 4.5), (-1, 0, 0)),
    "radial tuberosity": (1, (-7, 6, 63), (5, 7, 9), (0, 1, 0)),
    "pronator tuberosity": (1, (-18, 0, 135), (6, 4, 9), (-1, 0, 0)),
    "dorsal tubercle": (1, (-9, -9, 236), (3, 6, 6), (0, -1, 0)),
    "radial styloid": (1, (-17, 0, 245), (5, 6, 10), (0, 0, 1)),
}
# Centres and semi-axes of the end of the humerus and the first carpal bones.
_NEIGHBOURS = (
    ((11, 7, 15), (12, 10, 10)),
    ((-12, 6, 15), (12, 11, 11)),
    ((0, 14, -40), (14, 10, 56)),
    ((-9, 1, 257), (6, 7, 8)),
    ((3, 1, 255), (5.5, 7, 6.5)),
    ((13, 3, 257), (5, 6, 6)),
    ((0, 1, 272), (8, 7, 9)),
)


@dataclass(frozen=True, eq=False)
class Forearm:
    """A generated scan, with its ulna and radius and the tips of ten of their processes."""

    image: sitk.Image
    """In Hounsfield units."""
    segmentation: Segmentation
    landmarks: Landmarks


def forearms(voxel: float = 1.0, seed: int = 0) -> tuple[Forearm, Forearm]:
    """Two people's forearms, to be the fixed and the moving one."""
    return forearm(voxel, 2 * seed), forearm(voxel, 2 * seed + 1)


def forearm(voxel: float = 1.0, seed: int = 0) -> Forearm:
    """One person's forearm in its own pose, with cubic voxels of this size. The seed alone decides the anatomy."""
    if not 0.2 <= voxel <= 10:
        raise InputError(f"A forearm's voxels must be from 0.2 to 10 mm, not {voxel}.")
    person = _Person(np.random.default_rng(seed))
    grid = Grid.around(person.centre + np.array([-_BOX, _BOX]) / 2, voxel)
    values, labels = np.empty(grid.shape, np.int16), np.empty(grid.shape, np.uint8)

    def draw(slab: slice) -> None:
        layers, rows, columns = np.ogrid[slab, : grid.shape[1], : grid.shape[2]]
        x, y, z = (
            (grid.origin[axis] + voxel * index - person.centre[axis]).astype(np.float32)
            for axis, index in enumerate((columns, rows, layers))
        )
        clean, labels[slab] = person.tissues(*person.to_anatomy(x, y, z), voxel)
        noise = np.random.default_rng([seed, slab.start]).standard_normal(clean.shape, np.float32)
        values[slab] = np.rint(clean + _NOISE * noise)

    parallel_map(draw, chunks(grid.shape[0], 200_000 // grid.shape[1] ** 2))
    tips = np.array([centre + axes * tip for _, centre, axes, tip in person.processes])
    landmarks = Landmarks(person.to_scanner(*tips.T) + person.centre, tuple(_PROCESSES))
    return Forearm(grid.image(values), Segmentation((grid.image(labels),), SEGMENTS), landmarks)


class _Person:
    """One draw of proportions, bowing, pronation, processes, muscle and fat, and of the arm's place in the scanner."""

    def __init__(self, random: np.random.Generator) -> None:
        self.centre = _PLACE + random.uniform(-12, 12, 3)
        self.depths = (_LEVELS - _LENGTH / 2) * random.uniform(0.95, 1.05) + random.uniform(-4, 4, len(_LEVELS))
        self.girth = random.uniform(0.92, 1.08)
        self.turn, self.pronation = np.radians(random.uniform(-12, 12, 2))
        self.lean = random.uniform(-0.04, 0.04, 2)
        self.fat = random.uniform(3.5, 6.5)
        self.skin = _SKIN + random.uniform(-2, 2, np.shape(_SKIN)) * [0, 1, 1, 1]
        self.bows = random.uniform(-4, 4, (2, 2))
        self.shafts = [np.multiply(shaft, [1, 1, 1, random.uniform(0.92, 1.08)]) for shaft in (_ULNA, _RADIUS)]
        self.processes = []
        for bone, centre, axes, tip in _PROCESSES.values():
            bowed_centre = centre + np.append(self._bow(bone, centre[2]), 0)
            self.processes.append((bone, bowed_centre, axes * random.uniform(0.95, 1.15, 3), tip))

    def to_anatomy(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Offsets from the middle of the scan as (u, v, w). The hand points to the feet."""
        w = np.interp(-z, self.depths, _LEVELS).astype(np.float32)
        x, y = (x - float(self.lean[0]) * z) / self.girth, (y - float(self.lean[1]) * z) / self.girth
        angle = float(self.turn) + float(self.pronation) * w / _LENGTH
        return np.cos(angle) * x - np.sin(angle) * y, -np.sin(angle) * x - np.cos(angle) * y, w

    def to_scanner(self, u: np.ndarray, v: np.ndarray, w: np.ndarray) -> np.ndarray:
        """The inverse of `to_anatomy`, as (n, 3)."""
        z = -np.interp(w, _LEVELS, self.depths)
        angle = self.turn + self.pronation * w / _LENGTH
        across = np.column_stack([np.cos(angle) * u - np.sin(angle) * v, -np.sin(angle) * u - np.cos(angle) * v])
        return np.column_stack([across * self.girth + np.outer(z, self.lean), z])

    def tissues(self, u: np.ndarray, v: np.ndarray, w: np.ndarray, voxel: float) -> tuple[np.ndarray, np.ndarray]:
        """Hounsfield units, with edges as wide as a scanner's, and labels."""
        values = np.full(u.shape, _AIR, np.float32)

        def paint(distance: np.ndarray, value: np.ndarray | float) -> None:
            """Paint a tissue wherever the signed distance to its surface is negative."""
            values[...] += np.clip(0.5 - distance / max(1.3 * voxel, 0.8), 0, 1) * (value - values)

        skin = _tube(u, 1.1 * v, w, self.skin)
        paint(skin, _MUSCLE)
        paint(skin + 1.2, _FAT)
        paint(skin + self.fat, _MUSCLE)
        for cos, sin, offset in ((0.8, 0.6, 9), (-0.6, 0.8, 12), (0.3, -0.95, 14)):  # Fat between the muscles
            paint(np.maximum(np.abs(cos * u + sin * v - offset - 3 * np.sin(w / 40)) - 0.4, skin + 2), _FAT / 2)
        bones = [_tube(u, v, w, shaft, self._bow(bone, w)) for bone, shaft in enumerate(self.shafts)]
        for bone, centre, axes, _ in self.processes:
            bones[bone] = np.minimum(bones[bone], _ellipsoid(u, v, w, centre, axes))
        others = np.full(u.shape, 99, np.float32)
        for neighbour in _NEIGHBOURS:
            others = np.minimum(others, _ellipsoid(u, v, w, *map(np.array, neighbour)))
        ulna, radius = bones
        others = np.maximum(others, 1.5 - radius)
        ulna = np.maximum(ulna, 1.5 - np.minimum(radius, others))  # Joint spaces
        shaft = np.sin(np.pi * np.clip((w - 25) / (_LENGTH - 35), 0, 1)) ** 2
        distance = np.minimum(np.minimum(ulna, radius), others)
        paint(distance, _CORTEX * (0.7 + 0.3 * shaft))
        paint(distance + 1.2 + 1.8 * shaft, _SPONGY + (_MARROW - _SPONGY) * np.minimum(2 * shaft, 1))
        return values, np.where(radius < 0, np.uint8(2), ulna < 0)

    def _bow(self, bone: int, w: np.ndarray | float) -> np.ndarray:
        """How far a shaft's middle lies from the average arm's, along u and v."""
        return np.multiply.outer(self.bows[bone], np.sin(np.pi * np.clip(w / _LENGTH, 0, 1)) ** 2)


def _tube(
    u: np.ndarray, v: np.ndarray, w: np.ndarray, rings: np.ndarray, shift: np.ndarray | None = None
) -> np.ndarray:
    """About the signed distance to a tube through rings (w, u, v, radius), with rounded ends."""
    nearby = w + np.linspace(-12, 12, 9).reshape(-1, 1, 1, 1)  # Averaging rounds the corners between rings.
    profile = np.array([np.interp(nearby, rings[:, 0], column).mean(0) for column in rings.T[1:]], np.float32)
    if shift is not None:
        profile[:2] += shift
    side = np.sqrt((u - profile[0]) ** 2 + (v - profile[1]) ** 2) - profile[2] + 3
    end = np.maximum(float(rings[0, 0]) - w, w - float(rings[-1, 0])) + 3
    return np.sqrt(np.maximum(side, 0) ** 2 + np.maximum(end, 0) ** 2) + np.minimum(np.maximum(side, end), 0) - 3


def _ellipsoid(u: np.ndarray, v: np.ndarray, w: np.ndarray, centre: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """About the signed distance to an ellipsoid, near it."""
    if np.abs(w - centre[2]).min() > 3 * axes[2]:
        return np.array(99, np.float32)
    squares = sum(((x - middle) / axis) ** 2 for x, middle, axis in zip((u, v, w), centre.tolist(), axes.tolist()))
    return (np.sqrt(squares) - 1) * float(axes.min())
