"""What the public geometry shows at a prompt and in a notebook."""

import numpy as np
import pytest
import SimpleITK as sitk

from gpmm.geometry.landmarks import LandmarkPairs, Landmarks
from gpmm.geometry.segmentation import Segment, Segmentation
from gpmm.geometry.surface import Surface

NAME = "<b>two\nlines"


def things(d):
    points = np.random.default_rng(d).normal(size=(4, d))
    labels = sitk.GetImageFromArray(np.pad(np.ones((3,) * d, np.uint8), 2))
    line = {"Lines": (np.array([0, 4]), np.arange(4))}
    return [
        Landmarks(np.vstack([points, [np.nan] * d]), (NAME, *"abcd")),
        LandmarkPairs(points, points + 1, (NAME, *"abc")),
        Surface(points, np.array([[0, 1, 2]]), {NAME: np.ones(4)}),
        Surface.of_cells(points, line, {NAME: np.ones(4)}),
        Segmentation((labels,), (Segment(NAME, 1, (1, 0, 0)),)),
    ]


@pytest.mark.parametrize("thing", things(2) + things(3), ids=lambda thing: type(thing).__name__)
def test_a_view_has_a_picture_and_keeps_names_as_text(thing):
    html = thing._repr_html_()
    assert "<img" in html or "<svg" in html
    assert "&lt;b&gt;two" in html and "<b>two" not in html
    assert "\n" not in repr(thing) and len(repr(thing)) < 80
