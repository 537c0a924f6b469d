"""The directions of edges, by which two people's scans of different modalities are matched."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from gpmm.geometry.grid import Grid
from gpmm.registration.images.edges import edge_directions
from gpmm.registration.scan import Scan

GRID = Grid((31,) * 3, np.full(3, -15.0), np.eye(3))
NORMAL = np.array([2.0, -1, 2]) / 3


def at_the_middle(normal, contrast, axes):
    values = 0.5 + contrast * np.tanh(GRID.points() @ normal / 3).reshape(GRID.shape)
    entries = edge_directions(Scan(values.astype(np.float32), GRID, None), 1, axes)
    return np.array([entry.values[15, 15, 15] for entry in entries])


@pytest.mark.parametrize("contrast", [0.4, -0.1])
def test_an_edge_gives_the_products_of_its_normal_whatever_its_contrast(contrast):
    expected = (np.outer(NORMAL, NORMAL) + 0.5 * (1 - np.eye(3)))[np.triu_indices(3)]
    assert at_the_middle(NORMAL, contrast, np.eye(3)) == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("handedness", [1, -1])
def test_a_turned_or_mirrored_scan_gives_the_same_along_axes_that_follow_it(handedness):
    turn = handedness * Rotation.random(random_state=1).as_matrix()
    assert at_the_middle(turn @ NORMAL, 0.4, turn) == pytest.approx(at_the_middle(NORMAL, 0.4, np.eye(3)), abs=0.02)
