"""Charts, slices and shapes show what their numbers say, and users' text stays text."""

from xml.etree import ElementTree

import numpy as np
import pytest
import SimpleITK as sitk
from deformations import oblique_grid
from PIL import Image

from gpmm.geometry.grid import Grid
from gpmm.pictures import notebook, slices
from gpmm.pictures.charts import Chart, Series, ticks
from gpmm.pictures.meshes import draw_triangles
from gpmm.pictures.tables import TextTable

GRID = oblique_grid((20, 31, 24), 2, mirrored=True)
MARKUP = '<script>alert(1)</script>"><img src=x>'


def vertices(element):
    return np.array([point.split(",") for point in element.get("points").split()], float)


def sheet(count, depth):
    """A square of 40 pixels, as 2 (count - 1)^2 triangles."""
    x, y = np.meshgrid(np.linspace(10, 50, count), np.linspace(10, 50, count))
    first = np.arange(count * count).reshape(count, count)[:-1, :-1].reshape(-1, 1)
    triangles = np.vstack([first + np.array([0, 1, count]), first + np.array([1, count + 1, count])])
    return np.column_stack([x.ravel(), y.ravel(), np.full(x.size, depth)]), triangles


def test_charts_are_valid_svg_with_points_in_place():
    series = [Series(MARKUP, [0, 10, np.nan], [5, 5, 1]), Series("dots", [5], [5], line=False)]
    svg = ElementTree.fromstring(Chart(series, MARKUP, "y").svg())
    dot = svg.find("{*}circle")
    assert vertices(svg.find("{*}polyline")).mean(0).tolist() == [float(dot.get("cx")), float(dot.get("cy"))]
    assert [text.text for text in svg.iterfind(".//{*}text")].count(MARKUP) == 2
    assert ElementTree.fromstring(Chart([], "x\x1b", "y\0").svg()) is not None
    assert ticks(np.array([-0.03, 0.92])) == pytest.approx([-0.2, 0, 0.2, 0.4, 0.6, 0.8, 1])


def test_a_band_surrounds_its_line_and_widens_the_axis():
    svg = ElementTree.fromstring(Chart([Series("dose", [0, 10], [5, 5], band=([0, 0], [10, 10]))], "x", "y").svg())
    band, line = vertices(svg.find("{*}polygon")), vertices(svg.find("{*}polyline"))
    assert band[:, 0].tolist() == line[[0, 1, 1, 0], 0].tolist()
    assert band[0, 1] - line[0, 1] == line[0, 1] - band[3, 1] > 100


def test_bars_start_at_zero_and_a_logarithmic_axis_spaces_powers_evenly():
    svg = ElementTree.fromstring(Chart([Series("", [0, 1], [4, 5])], "x", "y", categories=["a", "b"]).svg())
    first, second = (np.ptp(vertices(bar)[:, 1]) for bar in svg.iterfind("{*}polygon"))
    assert first / second == pytest.approx(0.8, abs=0.01)
    svg = ElementTree.fromstring(Chart([Series("", [2, 20, 200], [1, 2, 3])], "x", "y", logarithmic=True).svg())
    assert np.diff(vertices(svg.find("{*}polyline"))[:, 0], 2) == pytest.approx(0, abs=0.2)


def test_planes_are_anatomical_and_true_to_scale_however_the_image_is_stored():
    left, posterior, superior = (GRID.image(axis.reshape(GRID.shape)) for axis in GRID.points().T)
    expected = {"Axial": (posterior, left), "Coronal": (-superior, left), "Sagittal": (-superior, posterior)}
    for view in slices.views(GRID.corners(), GRID.centre):
        for axis, image in enumerate(expected[view.name]):
            assert np.nanmedian(np.diff(view.intensities(image), axis=axis)) == pytest.approx(view.pixel, rel=1e-3)
        assert view.project(Grid.of(view.reference).to_world([[0, 7, 3]]))[0] == pytest.approx([3, 7, 0], abs=1e-6)


def test_the_nearer_mesh_hides_the_further_one_without_holes_however_fine_it_is():
    (near, fine), (far, coarse) = sheet(150, 0), sheet(2, 100)
    colours = np.repeat([[1.0, 0, 0], [0, 1.0, 0]], [len(near), len(far)], axis=0)
    image = Image.new("RGB", (60, 60))
    draw_triangles(image, np.vstack([near, far]), np.vstack([fine, coarse + len(near)]), colours)
    red, green, _ = np.asarray(image).T
    assert red[10:51, 10:51].all() and np.count_nonzero(red) == 41**2 and not green.any()


def test_slices_pass_through_a_small_segment_far_from_the_middle():
    labels = np.zeros(GRID.shape, np.uint8)
    labels[2:4, 25:27, 3:5] = 7
    picture = notebook.scan_picture(None, [notebook.Outlined(GRID.image(labels), 7, "lesion", (1, 0, 0))])
    is_red = (np.asarray(picture.picture) == [255, 0, 0]).all(-1)
    assert all(view.any() for view in np.array_split(is_red, 3, axis=1)) and picture.key == {"lesion": "#ff0000"}


def test_an_overlay_is_grey_only_through_the_right_transform():
    fixed = sitk.GaussianSource(sitk.sitkFloat32, [40, 40], [4, 4], [20, 20], 100)
    moving = sitk.Image(fixed)
    moving.SetOrigin([5, 0])
    right, wrong = (
        np.ptp(np.asarray(notebook.overlay_picture(fixed, moving, transform).picture), axis=-1).max()
        for transform in (sitk.TranslationTransform(2, [5, 0]), None)
    )
    assert right <= 1 and wrong > 100


@pytest.mark.parametrize("points", [[[1, 2, 3]], [[0, 0], [np.nan, np.nan], [4, 1]]])
def test_a_summary_keeps_text_as_text_and_cuts_long_tables(points):
    picture = notebook.shape_picture(notebook.Drawn(np.array(points, float), name=MARKUP), caption=MARKUP)
    table = TextTable([MARKUP, "n"], [[MARKUP, "1"]] * 1000)
    html = notebook.summary(MARKUP, {MARKUP: MARKUP, "absent": None}, table, picture, None, warnings=[MARKUP])
    assert "<script" not in html and html.count("<img") == 1 and "absent" not in html and "976 more rows" in html
    assert notebook.shape_picture(notebook.Drawn(np.full((2, 3), np.nan))) is None


def test_a_line_of_one_point_shows_as_a_dot():
    assert "<circle" in Chart([Series("", [1], [2])], "x", "y").svg()
