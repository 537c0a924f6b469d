"""Finding lungs, and the sliding that the default prior then allows."""

from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from phantoms import AIR, VOLUME, array, changed, cube, least_jacobian, misses, scan, texture
from scipy.spatial.transform import Rotation

import gpmm
from gpmm.geometry.grid import Grid
from gpmm.models.priors.default import SLIDING, default_prior
from gpmm.models.priors.lungs import lung_region

CHEST, LUNG, SKIN = cube([110, 110, 90], 2), 30, 48


def radius(points):
    return np.hypot(points[:, 0], points[:, 1])


def chest(points, lung=LUNG):
    """A tube of tissue, open at both ends, round a lung with faint vessels."""
    inside, wall = -820 + 50 * texture(points), 100 + 150 * np.tanh(texture(points, 1))
    return np.select([radius(points) < lung, radius(points) < SKIN], [inside, wall], AIR)


def breath(points):
    return points + np.outer(radius(points) < LUNG, [0, 0, 5])


def found(image):
    return lung_region(image, Grid.of(image), 5.0)


@pytest.mark.parametrize("stored", ["plain", "plus 1024", "padded with NaN", "oblique"])
def test_the_lung_is_found_however_the_scan_is_stored(stored):
    turn = Rotation.from_rotvec([0.2, 0.3, 0.1]).as_matrix() if stored == "oblique" else np.eye(3)
    image = scan(replace(CHEST, origin=turn @ CHEST.origin, steps=turn @ CHEST.steps), values=chest, dtype=np.float32)
    image = changed(
        image, lambda x: np.where(x == AIR, np.nan, x) if "NaN" in stored else x + 1024 * ("plus" in stored)
    )
    weights = found(image)([[0, 0, 0], [LUNG - 4, 0, 0], [0, LUNG + 10, 0], [SKIN + 4, 0, 0]])
    assert weights == pytest.approx([1, 1, 0, 0], abs=0.1)


def test_a_gas_bubble_a_solid_body_a_blank_and_other_units_are_no_lungs():
    bytes_only = changed(scan(CHEST, values=chest), lambda x: ((x - AIR) // 5).astype(np.uint8))
    bubble, blank = scan(CHEST, values=lambda x: chest(x, 8)), sitk.Image(20, 20, 20, sitk.sitkInt16)
    assert [found(image) for image in (bubble, scan(VOLUME), blank, bytes_only)] == [None] * 4


def test_a_lung_slides_along_a_wall_that_stays():
    fixed, moving = scan(CHEST, breath, chest), scan(CHEST, values=chest)
    result = gpmm.register(fixed, moving, alignment="none")
    smooth = gpmm.register(fixed, moving, alignment="none", model=default_prior(result.fit.box))
    points = np.random.default_rng(0).uniform(-1, 1, (4000, 3)) * [SKIN, SKIN, 25]
    lung, wall = (points[np.abs(radius(points) - middle) < 2.5] for middle in (LUNG - 5, LUNG + 11))
    assert misses(result, breath, lung).mean() < 0.6 * misses(smooth, breath, lung).mean()
    assert misses(result, breath, wall).mean() < 0.3
    assert result.parts(lung)[SLIDING][:, 2].mean() > 3
    assert least_jacobian(result.transform, fixed) > 0

    # The transform follows the model on the same knots as without sliding, and the preset is the same prior.
    assert misses(result, lambda x: x + result.model.displacement(result.coefficients, x), lung).max() < 0.1
    assert result.transform.GetNumberOfParameters() < 1.5 * smooth.transform.GetNumberOfParameters()
    assert np.array_equal(
        array(gpmm.register(fixed, moving, alignment="none", model="general").warp()), array(result.warp())
    )
