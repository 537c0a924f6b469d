"""The volume of a lesion in another scan, from its edge there.

A lesion that melts away or infiltrates leaves the tissue round it in place, so no deformation shows that change. Here
it is outlined in both scans at half its contrast. That counts only if it gives back the outline that was drawn.
"""

import numpy as np
import SimpleITK as sitk

from gpmm.geometry.grid import Grid
from gpmm.geometry.sampling import smoothed
from gpmm.transforms import to_itk

REACH = 2.6
"""The half width of the box that is looked at, in radii of the ball with the lesion's volume."""
SAMPLES_IN_RADIUS = 12
MAX_RADIUS = 30.0
"""In millimetres. Larger structures have other organs for their surroundings."""
GROWTH = 1.0
"""The surroundings begin so many radii beyond the drawn outline, so the lesion may double its radius."""
MIN_DICE = 0.8
"""Between the drawn outline and the one at half contrast."""
MIN_CONTRAST = 2.0
"""Of the lesion against its surroundings, in their interquartile ranges."""
VESSEL_SHARE = 0.5
"""What is thinner than this share of the lesion is no part of it."""
CORE = 0.03
"""At least this share of the drawn outline must still be lesion."""


def volume_ratio(outline: sitk.Image, scan: sitk.Image, other_scan: sitk.Image, pose: np.ndarray) -> float | None:
    """A lesion's volume in another scan over that in its own, or None if either does not show its edge all round.

    `outline` is its mask in `scan`, and `pose` the rigid motion that takes it to `other_scan`.
    """
    from scipy import ndimage

    grid, d = Grid.of(outline), outline.GetDimension()
    inside = sitk.GetArrayViewFromImage(outline) > 0
    radius = (inside.sum() * grid.spacing.prod() / (np.pi if d == 2 else 4 * np.pi / 3)) ** (1 / d)
    if radius > MAX_RADIUS:
        return None
    corners = grid.to_world(ndimage.center_of_mass(inside)) + REACH * radius * np.array([[-1], [1]])
    lattice, identity = Grid.around(corners, radius / SAMPLES_IN_RADIUS), np.eye(d + 1)
    drawn = _sampled(outline, lattice, identity) > 0.5
    if not drawn.any():
        return None
    surroundings = ndimage.distance_transform_edt(~drawn) > SAMPLES_IN_RADIUS * GROWTH
    surroundings &= ndimage.binary_dilation(~surroundings, iterations=SAMPLES_IN_RADIUS // 2)
    before = _outlined(_sampled(scan, lattice, identity), drawn, surroundings)
    if before is None or 2 * np.sum(before & drawn) < MIN_DICE * (before.sum() + drawn.sum()):
        return None
    after = _outlined(_sampled(other_scan, lattice, pose), drawn, surroundings)
    return None if after is None else float(after.sum() / before.sum())


def _sampled(image: sitk.Image, lattice: Grid, pose: np.ndarray) -> np.ndarray:
    like = lattice.image(np.zeros(lattice.shape, np.uint8))
    values = sitk.Resample(image, like, to_itk(pose), sitk.sitkLinear, 0, sitk.sitkFloat32)
    return smoothed(sitk.GetArrayFromImage(values), 1, lattice.dimension)


def _outlined(values: np.ndarray, drawn: np.ndarray, surroundings: np.ndarray) -> np.ndarray | None:
    """The piece that stands out from the surroundings within the drawn mask. None if it is faint, or runs into them."""
    from scipy import ndimage

    lower, background, upper = np.percentile(values[surroundings], [25, 50, 75])
    deviations = values - background
    deviations *= np.sign(deviations[drawn].mean())
    level = np.quantile(deviations[drawn], 1 - CORE)
    if not level > MIN_CONTRAST * (upper - lower):
        return None
    contrast = np.median(deviations[drawn & (deviations > level / 2)])
    # An opening, by a ball that suits the lesion's present size, cuts off the vessels that run into it.
    depths = ndimage.distance_transform_edt(deviations > contrast / 2)
    ball_radius = VESSEL_SHARE * depths[drawn].max()
    cores, _ = ndimage.label(depths > ball_radius)
    deepest = np.argmax(depths * drawn)
    lesion = ndimage.distance_transform_edt(cores != cores.flat[deepest]) <= ball_radius
    return None if lesion[surroundings].any() else lesion
