"""Real scans under known deformations that no method follows everywhere, on which to test the uncertainty."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk
from cases import mapped
from robustness import SINGLE_SCANS, Pair, noisy, scan

from gpmm.geometry.grid import Grid

SCANS = (*SINGLE_SCANS[:4], "lung_4dct/dirlab04/T00")
FAULTS = ("bulges", "twist", "consolidation", "streaks")


def hard_case(data: Path, seed: int) -> tuple[Pair, sitk.Transform]:
    """Bulges of 2 to 4 cm, or a twist of 30 degrees; or smaller bulges, with a part filled in or streaked.

    Also returns the true transform.
    """
    rng, name, fault = np.random.default_rng(seed), SCANS[seed % len(SCANS)], FAULTS[seed % len(FAULTS)]
    image = scan(data, name)
    grid, values = Grid.of(image), sitk.GetArrayFromImage(image)
    floor = max(values.min(), -1024)
    top = np.percentile(values[values > floor], 99)
    body = np.argwhere(values > floor + 0.12 * (top - floor))
    points = grid.to_world(body[rng.choice(len(body), 4000)])

    knots = Grid.around(grid.corners(), 6.0, grid.direction)
    places, middle = knots.points(), np.median(points, axis=0)
    field = np.zeros_like(places)
    for centre in points[:5]:
        push = rng.normal(size=3)
        push *= rng.uniform(20, 40) / np.linalg.norm(push) * (1 if fault == "bulges" else 0.5)
        field += np.exp(-((places - centre) ** 2).sum(1, keepdims=True) / 42**2) * push
    if fault == "twist":
        x, y, z = (places - middle).T
        turned = (x + 1j * y) * (np.exp(1j * np.radians(15) * (1 + np.tanh(z / 20))) - 1)
        field[:, :2] += np.c_[turned.real, turned.imag]
    truth = sitk.DisplacementFieldTransform(knots.image(field.reshape(*knots.shape, 3)))
    fixed = sitk.GetArrayFromImage(sitk.Resample(image, truth, sitk.sitkLinear, useNearestNeighborExtrapolator=True))

    z, y, x = (
        h * (k - c) for k, c, h in zip(np.ogrid[*map(slice, grid.shape)], grid.to_index(points[0]), grid.spacing)
    )
    if fault == "consolidation":
        fixed[x**2 + y**2 + z**2 < 35**2] = np.percentile(values[*body[::50].T], 70)
    if fault == "streaks":
        fixed += (top - floor) * 0.3 * np.sin(13 * np.arctan2(y, x)) * np.exp(-np.hypot(x, y) / 80) * (abs(z) < 20)
    images = noisy(grid.image(fixed), 0.02, rng), noisy(image, 0.02, rng)
    return Pair(f"{name}, {fault}", images, (points, mapped(truth, points))).shared(), truth
