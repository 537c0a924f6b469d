"""Shapes, textures and correlations as SVG. A figure with axes is a `gpmm.pictures.charts.Chart`."""

from collections.abc import Callable, Mapping, Sequence
from itertools import cycle
from math import ceil

import numpy as np
from PIL import Image

from gpmm.geometry.mesh import Mesh
from gpmm.geometry.surface import Surface
from gpmm.pictures.charts import svg_element, svg_text, ticks
from gpmm.pictures.colours import PALETTE, colour_map, to_bytes
from gpmm.pictures.meshes import draw_triangles
from gpmm.pictures.pages import data_url

Panels = Mapping[str, Sequence[np.ndarray] | np.ndarray]
"""For each row of a figure, its name and what each column shows."""

_PANEL = 240
"""The side of a panel, in pixels."""
_MARGIN = 24
_MAX_DOTS = 900
_MAX_LABELS = 40
_BLUES = ("#ffffff", "#c6dbef", "#4292c6", "#082554")
_REDS = ("#e6e6e6", "#ffd966", "#f4802b", "#c4161c")


def shape_figure(
    rows: Panels, columns: Sequence[str], mean: np.ndarray | None, mesh: Surface | None = None, every: int = 0
) -> str:
    """Shapes at one scale, seen along the axis on which they are thinnest. Grey lines lead to points from the `mean`.

    A mesh is coloured by each vertex's distance from the `mean`. With `every`, each point whose number is a multiple
    of it gets a different colour.
    """
    shapes = np.array([shape for row in rows.values() for shape in row])
    axes = _viewing_axes(shapes[0], mesh)
    projected = shapes @ axes.T
    low, high = projected.min(axis=(0, 1)), projected.max(axis=(0, 1))
    scale = 0.88 * _PANEL / (high - low)[:2].max()

    def to_pixels(points: np.ndarray) -> np.ndarray:
        return (points @ axes.T - (low + high) / 2) * scale + _PANEL / 2

    if mesh is not None and len(mesh.triangles):
        return _mesh_figure(rows, columns, shapes[0] if mean is None else mean, mesh.triangles, to_pixels)

    def panel(shape: np.ndarray) -> str:
        return _points_panel(to_pixels(shape), to_pixels(shape if mean is None else mean), mesh, every)

    return _grid_of_panels({name: [panel(shape) for shape in row] for name, row in rows.items()}, columns)


def image_figure(rows: Panels, columns: Sequence[str]) -> str:
    """Arrays in one grey window, with NaN as white. A volume shows its mean along its shortest axis."""
    first = next(iter(rows.values()))[0]
    if first.ndim == 3:
        axis, background = int(np.argmin(first.shape)), np.nanmin(first)
        rows = {name: [_projection(volume, axis, background) for volume in row] for name, row in rows.items()}
    window = np.nanpercentile(np.concatenate([array.ravel() for row in rows.values() for array in row]), [0.2, 99.8])

    def panel(array: np.ndarray) -> str:
        grey = np.nan_to_num(np.interp(array, window, [0, 255]), nan=255).astype(np.uint8)
        return _svg_image(Image.fromarray(grey), _PANEL, _PANEL)

    return _grid_of_panels({name: [panel(array) for array in row] for name, row in rows.items()}, columns)


def correlation_figure(correlations: np.ndarray, labels: Sequence[str], order: Sequence[int], tree: np.ndarray) -> str:
    """A heat map with its landmarks in `order`, beside their dendrogram: a line (m, 2) of ranks and correlations."""
    side = 480
    label_room = 90
    tree_width = 180
    cell = side / len(order)
    heat_map = Image.fromarray(to_bytes(colour_map(correlations[np.ix_(order, order)], _BLUES)))
    parts = [_svg_image(heat_map, side, side, pixelated=True)]
    for rank in range(0, len(order), ceil(len(order) / _MAX_LABELS)):
        label = labels[order[rank]][:12]
        middle = round((rank + 0.5) * cell + 4, 1)
        parts.append(svg_text(label, -5, middle, "end"))
        parts.append(_group(svg_text(label, 5, middle, "start"), "rotate(-90)"))

    lowest = np.floor(tree[:, 1].min() * 10) / 10

    def tree_x(correlation: float) -> float:
        return round(side + 6 + tree_width * (1 - correlation) / max(1 - lowest, 0.1), 1)

    line = " ".join(f"{tree_x(correlation)},{(rank + 0.5) * cell:.1f}" for rank, correlation in tree)
    parts.append(f'<polyline points="{line}" fill="none" stroke="#222"/>')
    parts += [svg_text(f"{tick:.2g}", tree_x(tick), -8) for tick in (1, (1 + lowest) / 2, lowest)]
    parts.append(svg_text("Correlation at which they join", side + 6 + tree_width / 2, -28))

    parts.append(_group(_colour_bar("Canonical correlation", _BLUES, 1), f"translate(120 {side + 14})"))
    body = _group("".join(parts), f"translate({label_room} {label_room})")
    return svg_element(body, label_room + side + tree_width + 36, label_room + side + 54)


def _viewing_axes(shape: np.ndarray, mesh: Surface | None) -> np.ndarray:
    """Rows for right, down and away. In 2D, y points down, as in images and in Slicer."""
    if shape.shape[1] == 2:
        return np.eye(3, 2)
    thinnest = int(shape.std(axis=0).argmin())
    away = np.eye(3)[thinnest]
    down = -np.eye(3)[1 if thinnest == 2 else 2]
    if mesh is not None and len(mesh.triangles):
        surface = Mesh(shape, mesh.triangles, 2)
        if surface.areas @ surface.directions @ away > 0.05 * surface.areas.sum():
            away = -away  # An open surface, like a face, is seen from outside.
    return np.array([np.cross(down, away), down, away])


def _mesh_figure(
    rows: Panels,
    columns: Sequence[str],
    mean: np.ndarray,
    triangles: np.ndarray,
    to_pixels: Callable[[np.ndarray], np.ndarray],
) -> str:
    """Shaded meshes on one colour scale. They are drawn at twice the panel's size, so that their edges look smooth."""
    furthest = max(np.linalg.norm(shape - mean, axis=1).max() for row in rows.values() for shape in row)
    top = ticks(np.array([0, furthest]))[-1]

    def panel(shape: np.ndarray) -> str:
        image = Image.new("RGB", (2 * _PANEL, 2 * _PANEL), "white")
        colours = colour_map(np.linalg.norm(shape - mean, axis=1) / top, _REDS)
        draw_triangles(image, 2 * to_pixels(shape), triangles, colours)
        return _svg_image(image, _PANEL, _PANEL)

    panels = {name: [panel(shape) for shape in row] for name, row in rows.items()}
    return _grid_of_panels(panels, columns, _colour_bar("Distance from the mean", _REDS, top))


def _colour_bar(title: str, colours: Sequence[str], top: float) -> str:
    """A scale from 0 to `top`, as wide as a panel."""
    ramp = Image.fromarray(to_bytes(colour_map(np.tile(np.linspace(0, 1, _PANEL), (12, 1)), colours)))
    ends = svg_text("0", -5, 11, "end") + svg_text(f"{top:g}", _PANEL + 5, 11, "start")
    return _svg_image(ramp, _PANEL, 12) + ends + svg_text(title, _PANEL / 2, 30)


def _points_panel(pixels: np.ndarray, origins: np.ndarray, mesh: Surface | None, every: int) -> str:
    """Dots, with a line to each from its origin, and with the mesh's lines if it is an outline."""
    stride = ceil(len(pixels) / _MAX_DOTS)
    pixels, origins = pixels[:, :2].round(1), origins[:, :2].round(1)
    dots = pixels[::stride]
    segments = list(zip(origins[::stride], dots))
    if mesh is not None and mesh.cells.keys() == {"Lines"}:
        segments += list(pixels[Mesh.of(mesh).cells[:, :2]])
    line_path = "".join(f"M{x0} {y0}L{x1} {y1}" for (x0, y0), (x1, y1) in segments)
    dot_path = "".join(f"M{x} {y}h0" for x, y in dots)
    diameter = int(np.select([len(dots) < 50, len(dots) < 200], [7, 4], 2))
    parts = [
        f'<path d="{line_path}" stroke="#888"/>',
        f'<path d="{dot_path}" stroke="{PALETTE[0]}" stroke-width="{diameter}" stroke-linecap="round"/>',
    ]
    if every:
        for (x, y), colour in zip(dots[::every], cycle(PALETTE[1:])):
            parts.append(f'<circle cx="{x}" cy="{y}" r="5" fill="{colour}"/>')
    return "".join(parts)


def _projection(volume: np.ndarray, axis: int, background: float) -> np.ndarray:
    """The mean along an axis, in which NaN counts as the background. A line of nothing but NaN stays NaN."""
    has_values = np.isfinite(volume).any(axis)
    return np.where(has_values, np.nan_to_num(volume, nan=background).mean(axis), np.nan)


def _grid_of_panels(rows: Mapping[str, Sequence[str]], columns: Sequence[str], colour_bar: str = "") -> str:
    frame = f'<rect width="{_PANEL}" height="{_PANEL}" fill="none" stroke="#ccc"/>'
    row_height = _PANEL + 4
    parts = [svg_text(name[:32], _MARGIN + (column + 0.5) * _PANEL, 16) for column, name in enumerate(columns)]
    for row, (name, panels) in enumerate(rows.items()):
        top = _MARGIN + row * row_height
        parts.append(_group(svg_text(name[:32], -top - _PANEL / 2, 16), "rotate(-90)"))
        for column, panel in enumerate(panels):
            parts.append(_group(panel + frame, f"translate({_MARGIN + column * _PANEL} {top})"))
    width, height = _MARGIN + len(columns) * _PANEL + 2, _MARGIN + len(rows) * row_height
    if colour_bar:
        parts.append(_group(colour_bar, f"translate({(_MARGIN + width - _PANEL) / 2} {height + 6})"))
        height += 44
    return svg_element("".join(parts), width, height)


def _group(elements: str, transform: str) -> str:
    return f'<g transform="{transform}">{elements}</g>'


def _svg_image(image: Image.Image, width: int, height: int, pixelated: bool = False) -> str:
    style = ' style="image-rendering:pixelated"' if pixelated else ""
    return f'<image width="{width}" height="{height}"{style} href="{data_url(image)}"/>'
