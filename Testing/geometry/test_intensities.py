"""The window that maps any units to the range from 0 to 1."""

import numpy as np
import pytest

from gpmm.geometry.intensities import Window


def chest():
    """Hounsfield units: air, lung, soft tissue and a little bone."""
    levels = np.repeat([-1000, -850, 30, 900], [4000, 2500, 3200, 300])
    return (levels + np.random.default_rng(0).normal(0, 10, levels.shape)).reshape(100, 100)


def normalised(values):
    return Window.of(values, "The image").apply(values)


@pytest.mark.parametrize(("slope", "offset"), [(1, 1024), (1, -5000), (10, 0), (1e-5, 0.01), (16, -16000)])
def test_units_do_not_matter(slope, offset):
    assert normalised(slope * chest() + offset) == pytest.approx(normalised(chest()), abs=1e-3)


@pytest.mark.parametrize("offset", [0, 1024])
@pytest.mark.parametrize("padding", [[-2048], [-3024, -2000], [np.nan], [-np.inf]])
def test_padding_is_air(padding, offset):
    def padded(values):
        return np.vstack([chest(), np.resize(values, (80, 100))])

    assert normalised(padded(padding) + offset) == pytest.approx(normalised(padded([-1000])), abs=1e-3)


def test_metal_does_not_set_the_range():
    values = chest()
    values[-2:] = 30_000
    assert Window.of(values, "The image").high < 1000


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [(-990, 200, (-1000, 900)), (-150, 1000, (-1000, 900)), (24, 1800, (24, 1924)), (0, 255, (0, 255))],
    ids=["no bone", "no air", "another offset", "other units"],
)
def test_a_shared_window_follows_the_units(low, high, expected):
    shared = Window(low, high, low, -1100).like(Window(-1000, 900, -1000, -1100))
    assert (shared.low, shared.high) == expected


def test_a_limb_in_a_wide_field_of_noisy_air_is_a_ct():
    levels = np.repeat([-1000, 30, 900], [9600, 320, 80])
    assert Window.of(levels + np.random.default_rng(0).normal(0, 15, levels.shape), "The image").units == "hu"
