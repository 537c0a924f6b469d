"""What a result's `_repr_html_` returns: a summary with small tables and pictures.

Import this module inside that method, so that only a notebook pays for it:

    def _repr_html_(self) -> str:
        from gpmm.pictures import notebook

        picture = notebook.shape_picture(notebook.Drawn(self.points, self.triangles))
        return notebook.summary("Surface", {"Vertices": len(self.points)}, picture)

Every text is plain text, and is escaped here.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from itertools import cycle, product

import numpy as np
import SimpleITK as sitk
from PIL import Image, ImageDraw, ImageFont

from gpmm.pictures import pages, slices
from gpmm.pictures.charts import Chart, round_up
from gpmm.pictures.colours import SEQUENTIAL, Colour, ColourBar, colour_map, grey, paint, to_hex, to_rgb
from gpmm.pictures.meshes import draw_triangles
from gpmm.pictures.slices import SliceView
from gpmm.pictures.tables import TextTable, cell_text

SIZE = 240
"""The longer side of each view, in pixels."""
MAX_ROWS = 24
MAX_KEY_ENTRIES = 24
MAX_DOTS = 5000
MAX_NUMBERED_DOTS = 40
_SHAPE_COLOURS = ("#e8dcc0", "#56b4e9", "#e69f00", "#2fc795", "#cc79a7")
_STYLE = """<style>
.gpmm td, .gpmm th { text-align: right; padding: 2px 8px } .gpmm .text { text-align: left }
.gpmm table { margin: 6px 0; border-collapse: collapse } .gpmm figure { margin: 8px 0 } .gpmm p { margin: 4px 0 }
.gpmm img { display: inline-block; vertical-align: top; max-width: 100%; margin: 0 }
.gpmm .warning { border-left: 4px solid #c23b00; padding-left: 8px }
.gpmm .key { display: flex; flex-wrap: wrap; gap: 2px 16px; font-size: 90% }
.gpmm .key i { display: inline-block; width: 10px; height: 10px; margin-right: 5px; border: 1px solid #889 }
.gpmm .scale { width: 240px } .gpmm .bar { height: 10px } .gpmm .ticks { display: flex; justify-content: space-between }
</style>"""


@dataclass(frozen=True, eq=False)
class Illustration:
    """A picture with its caption and its legend."""

    picture: Image.Image | str
    """An image, or the text of an SVG."""
    caption: str = ""
    key: Mapping[str, str] = field(default_factory=dict)
    """The CSS colour of each thing that it shows."""
    bars: Sequence[ColourBar] = ()


@dataclass(frozen=True, eq=False)
class Outlined:
    """The voxels of a label image that hold `value`."""

    labels: sitk.Image
    value: int
    name: str
    colour: Colour


@dataclass(frozen=True, eq=False)
class Drawn:
    """Points (n, 2) or (n, 3) in millimetres, as a mesh, as lines or as dots. Rows of NaN are left out."""

    points: np.ndarray
    cells: np.ndarray | None = None
    """Triangles (m, 3) or line segments (m, 2). Without any, the points are dots."""
    name: str = ""
    colour: Colour | None = None
    values: np.ndarray | None = None
    """A number of 0 or more for each point, which colours it. `name` then says what they are: "Distance (mm)"."""
    numbered: bool = False
    """Whether dots, if they are few, show their numbers from 1."""


def summary(
    title: str,
    facts: Mapping[str, object] | None = None,
    *parts: TextTable | Chart | Illustration | None,
    notes: Sequence[str] = (),
    warnings: Sequence[str] = (),
) -> str:
    """The HTML of a title, sentences, a table of `facts`, and further tables and pictures.

    Facts and parts that are None are left out, and long tables are cut short.
    """
    html = [f"<p><b>{escape(title)}</b></p>"]
    html += [f'<p class="warning">{escape(text)}</p>' for text in warnings]
    html += [f"<p>{escape(text)}</p>" for text in notes]
    rows = [[name, cell_text(value)] for name, value in (facts or {}).items() if value is not None]
    for part in (TextTable(["", ""], rows, labels=2), *parts):
        if isinstance(part, TextTable) and part.rows:
            html.append(part.head(MAX_ROWS).html())
        elif isinstance(part, Chart):
            html.append(_figure(Illustration(part.svg(), part.title)))
        elif isinstance(part, Illustration):
            html.append(_figure(part))
    # The other two classes keep Jupyter from typesetting what stands between two dollar signs in a name.
    return f'<div class="gpmm tex2jax_ignore mathjax_ignore">{_STYLE}{"".join(html)}</div>'


def overlay_picture(
    fixed: sitk.Image, moving: sitk.Image, transform: sitk.Transform | None = None, caption: str = ""
) -> Illustration:
    """Slices through the middle of the fixed image in magenta, and of the moving one, through `transform`, in green."""
    views = _views_of(fixed)
    fixed_slices = _windowed([view.intensities(fixed) for view in views])
    moving_slices = _windowed([view.intensities(moving, transform) for view in views])
    pictures = [slices.overlay(*pair) for pair in zip(fixed_slices, moving_slices)]
    return Illustration(_side_by_side(views, pictures), caption, slices.OVERLAY_KEY)


def scan_picture(
    image: sitk.Image | None,
    outlined: Sequence[Outlined] = (),
    heat: sitk.Image | None = None,
    heat_title: str = "",
    caption: str = "",
) -> Illustration | None:
    """Slices of a scan in grey, with outlines of segments and a wash of colour, each on any grid.

    `heat` holds values of 0 or more, such as a dose. The slices pass through its maximum, or else through the most
    labelled voxels. Without an `image`, segments are filled. With nothing to draw, the result is None.
    """
    layers = {id(segment.labels): segment.labels for segment in outlined}
    shown = [part for part in (image, heat, *layers.values()) if part is not None]
    if not shown:
        return None
    through = None
    if heat is not None:
        through = _hottest_point(heat)
    elif outlined:
        through = _most_labelled_point(outlined[0].labels)
    views = _views_of(shown[0], through)

    if image is None:
        pictures = [np.zeros((*view.shape, 3), np.float32) for view in views]
    else:
        pictures = [grey(values) for values in _windowed([view.intensities(image) for view in views])]
    bars = []
    if heat is not None:
        heats = [np.nan_to_num(view.intensities(heat)) for view in views]
        top = max(1e-9, *(values.max() for values in heats))
        bars.append(_colour_bar(heat_title, top))
        for picture, values in zip(pictures, heats):
            opacity = np.clip(10 * values / top, 0, 0.65)[..., None]
            picture += opacity * (colour_map(values / top, SEQUENTIAL) - picture)

    key = {}
    for index, view in enumerate(views):
        labels = {identity: view.labels(layer) for identity, layer in layers.items()}
        for segment in outlined:
            inside = labels[id(segment.labels)] == segment.value
            if inside.any():
                opacity = slices.outline(inside).astype(np.float32)
                if image is None and heat is None:
                    opacity = np.maximum(opacity, 0.6 * inside)
                pictures[index] = paint(pictures[index], opacity, segment.colour)
                key[segment.name] = to_hex(segment.colour)
    return Illustration(_side_by_side(views, pictures), caption, key, bars)


def shape_picture(*shapes: Drawn, caption: str = "") -> Illustration | None:
    """Shapes seen from below, from the front and from the left, or in their plane. None if they have no points.

    Lines and dots are drawn over the meshes, so a second surface shows best as dots.
    """
    placed = [shape.points[np.isfinite(shape.points).all(axis=1)] for shape in shapes]
    if not sum(map(len, placed)):
        return None
    low = np.min([points.min(axis=0) for points in placed if len(points)], axis=0)
    high = np.max([points.max(axis=0) for points in placed if len(points)], axis=0)
    longest = (high - low).max()
    reach = 0.58 * longest if longest > 0 else 1.0
    middle = (low + high) / 2
    views = slices.views(np.array([middle - reach, middle + reach]), middle, SIZE)

    key, bars, colours = {}, [], []
    for shape, default in zip(shapes, cycle(_SHAPE_COLOURS)):
        if shape.values is None:
            colour = default if shape.colour is None else shape.colour
            colours.append(np.broadcast_to(to_rgb(colour), (len(shape.points), 3)))
            if shape.name:
                key[shape.name] = to_hex(colour)
        else:
            finite = shape.values[np.isfinite(shape.values)]
            top = round_up(max(np.percentile(finite, 98), 1e-9)) if len(finite) else 1.0
            colours.append(colour_map(shape.values / top, SEQUENTIAL))
            bars.append(_colour_bar(shape.name, top, " or more"))
    pictures = [_draw_shapes(view, shapes, colours) for view in views]
    return Illustration(_side_by_side(views, pictures), caption, key, bars)


def _draw_shapes(view: SliceView, shapes: Sequence[Drawn], colours: Sequence[np.ndarray]) -> np.ndarray:
    """One view of the shapes, whose points have these colours (n, 3)."""
    image = Image.new("RGB", view.shape[::-1], "#181c24")
    points = view.project(np.vstack([shape.points for shape in shapes]))
    point_colours = np.vstack(colours)
    is_placed = np.isfinite(points).all(axis=1)
    triangles, segments, dots = [np.empty((0, 3), int)], [], []
    start = 0
    for shape in shapes:
        count = len(shape.points)
        if shape.cells is None or not len(shape.cells):
            rows = np.flatnonzero(is_placed[start : start + count])
            if len(rows) > MAX_DOTS:
                rows = np.random.default_rng(0).choice(rows, MAX_DOTS, replace=False)
            radius = 3 if count <= 100 else 1
            is_numbered = shape.numbered and count <= MAX_NUMBERED_DOTS
            dots += [(start + row, radius, str(row + 1) if is_numbered else "") for row in rows]
        else:
            cells = start + np.asarray(shape.cells, int)
            cells = cells[is_placed[cells].all(axis=1)]
            if cells.shape[1] == 3:
                triangles.append(cells)
            else:
                segments += cells.tolist()
        start += count

    draw_triangles(image, np.nan_to_num(points), np.vstack(triangles), point_colours)
    draw = ImageDraw.Draw(image)
    font = ImageFont.load_default(11)
    for ends in segments:
        draw.line(points[ends, :2].ravel().tolist(), to_hex(point_colours[ends[0]]), 2)
    for row, radius, number in dots:
        x, y = points[row, :2]
        draw.ellipse([x - radius, y - radius, x + radius, y + radius], to_hex(point_colours[row]))
        if number:
            draw.text((x + 4, y - 2), number, "white", font, anchor="ls")
    return np.asarray(image) / 255


def _figure(illustration: Illustration) -> str:
    key = dict(list(illustration.key.items())[:MAX_KEY_ENTRIES])
    caption = f"<figcaption>{escape(illustration.caption)}</figcaption>" if illustration.caption else ""
    picture = pages.image_element(illustration.picture, illustration.caption or "Picture")
    return f"<figure>{caption}{picture}{pages.legend(illustration.bars, key)}</figure>"


def _colour_bar(title: str, top: float, suffix: str = "") -> ColourBar:
    return ColourBar(title, SEQUENTIAL, ["0", f"{top:.3g}{suffix}"])


def _views_of(image: sitk.Image, through: np.ndarray | None = None) -> list[SliceView]:
    """Planes that frame the image, by default through its middle."""
    indices = product(*[(-0.5, length - 0.5) for length in image.GetSize()])
    corners = np.array([image.TransformContinuousIndexToPhysicalPoint(index) for index in indices])
    return slices.views(corners, corners.mean(axis=0) if through is None else through, SIZE)


def _hottest_point(image: sitk.Image) -> np.ndarray:
    values = sitk.GetArrayViewFromImage(image)
    layer = np.nan_to_num(np.fmax.reduce(values.reshape(len(values), -1), axis=1)).argmax()
    within = np.unravel_index(np.nan_to_num(values[layer]).argmax(), values.shape[1:])
    return _world_point(image, [layer, *within])


def _most_labelled_point(labels: sitk.Image) -> np.ndarray:
    """A point in the layer that has the most labelled voxels, on that layer's fullest row and fullest column."""
    values = sitk.GetArrayViewFromImage(labels)
    if values.ndim == 2:
        return _world_point(labels, [0, 0])
    layer = _middle_maximum(np.array([np.count_nonzero(part) for part in values]))
    row, column = (_middle_maximum(np.count_nonzero(values[layer], axis=axis)) for axis in (1, 0))
    return _world_point(labels, [layer, row, column])


def _middle_maximum(counts: np.ndarray) -> int:
    places = np.flatnonzero(counts == counts.max())
    return int(places[len(places) // 2])


def _world_point(image: sitk.Image, array_index: Sequence[int | np.integer]) -> np.ndarray:
    return np.array(image.TransformIndexToPhysicalPoint([int(k) for k in reversed(array_index)]))


def _windowed(planes: list[np.ndarray]) -> list[np.ndarray]:
    """Slices of one image, from 0 to 1. A uniform background or padding does not set their range."""
    values = np.concatenate([plane[np.isfinite(plane)] for plane in planes])
    if not len(values):
        return planes
    darkest = values.min()
    brighter = values[values > darkest]
    if not len(brighter):
        return [plane - darkest for plane in planes]
    low, high = np.percentile(brighter, [2, 99.5])
    if high <= low:
        low = darkest
    return [np.clip((plane - low) / (high - low), 0, 1) for plane in planes]


def _side_by_side(views: Sequence[SliceView], pictures: Sequence[np.ndarray]) -> Image.Image:
    frames = [view.framed(picture) for view, picture in zip(views, pictures)]
    strip = Image.new("RGB", (sum(frame.width for frame in frames), max(frame.height for frame in frames)))
    left = 0
    for frame in frames:
        strip.paste(frame, (left, (strip.height - frame.height) // 2))
        left += frame.width
    return strip
