"""Shapes, textures and correlations as SVG. Plots with axes come from gpmm.evaluation.report.plots."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from io import BytesIO
from itertools import cycle

import numpy as np
from PIL import Image, ImageDraw

from gpmm.evaluation.report.plots import COLOURS, Series, plot, svg_text
from gpmm.geometry.mesh import Mesh
from gpmm.geometry.surface import Surface

CELL = 240
_FRAME = f'<rect width="{CELL}" height="{CELL}" fill="none" stroke="#ccc"/>'
Rows = Mapping[str, Sequence[np.ndarray] | np.ndarray]
"""For each row of a figure, its name and what each column shows."""


@dataclass(frozen=True, eq=False)
class Chart:
    """A plot kept as numbers, so that Slicer can draw it too."""

    series: Sequence[Series]
    x_label: str
    y_label: str

    def __call__(self) -> str:
        return plot(self.series, self.x_label, self.y_label)


def shape_figure(
    rows: Rows, columns: Sequence[str], mean: np.ndarray | None, mesh: Surface | None = None, every: int = 0
) -> str:
    """Shapes at one scale, seen along the axis on which they are thinnest. Grey lines lead to points from the `mean`.

    With `every`, each point whose number is a multiple of it has a colour of its own.
    """
    shapes = np.array([shape for row in rows.values() for shape in row])
    view = _view(shapes[0], mesh)
    seen = shapes @ view.T
    low, high = seen.min((0, 1)), seen.max((0, 1))

    def placed(points: np.ndarray) -> np.ndarray:
        return (points @ view.T - (low + high) / 2) * 0.88 * CELL / (high - low)[:2].max() + CELL / 2

    def cell(shape: np.ndarray) -> str:
        if mesh is not None and len(mesh.triangles):
            return _raster(_shaded(Mesh(2 * placed(shape), mesh.triangles, 2)), CELL)
        step = -(-len(shape) // 900)
        ends, starts = (placed(own[::step])[:, :2].round(1) for own in (shape, shape if mean is None else mean))
        lines = "".join(f"M{a} {b}L{x} {y}" for (a, b), (x, y) in zip(starts, ends))
        if mesh is not None and mesh.cells.keys() == {"Lines"}:
            segments = placed(shape)[Mesh.of(mesh).cells[:, :2], :2].round(1)
            lines += "".join(f"M{a} {b}L{x} {y}" for (a, b), (x, y) in segments)
        dots = "".join(f"M{x} {y}h0" for x, y in ends)
        marked = zip(ends[::every] if every else [], cycle(COLOURS[1:]))
        width = 7 if len(ends) < 50 else 4 if len(ends) < 200 else 2
        return (
            f'<path d="{lines}" stroke="#888"/>'
            f'<path d="{dots}" stroke="{COLOURS[0]}" stroke-width="{width}" stroke-linecap="round"/>'
        ) + "".join(f'<circle cx="{x}" cy="{y}" r="5" fill="{colour}"/>' for (x, y), colour in marked)

    return _panels({name: [*map(cell, row)] for name, row in rows.items()}, columns)


def image_figure(rows: Rows, columns: Sequence[str]) -> str:
    """Arrays in one grey window, with NaN as white. A volume shows its mean along its shortest axis."""
    first = next(iter(rows.values()))[0]
    thin = int(np.argmin(first.shape))
    flat = {
        name: [own if own.ndim == 2 else _projection(own, thin, np.nanmin(first)) for own in row]
        for name, row in rows.items()
    }
    window = np.nanpercentile(np.concatenate([own.ravel() for row in flat.values() for own in row]), [0.2, 99.8])

    def cell(array: np.ndarray) -> str:
        grey = np.nan_to_num(np.interp(array, window, [0, 255]), nan=255).astype(np.uint8)
        return _raster(Image.fromarray(grey), CELL)

    return _panels({name: [*map(cell, row)] for name, row in flat.items()}, columns)


def correlation_figure(correlations: np.ndarray, labels: Sequence[str], order: Sequence[int], tree: np.ndarray) -> str:
    """A heat map with its landmarks in `order`, beside their dendrogram: a line (m, 2) of ranks and correlations."""
    side, left, reach = 480, 90, 180
    step, low = side / len(order), np.floor(tree[:, 1].min() * 10) / 10
    shown = np.vstack([correlations[np.ix_(order, order)], np.linspace(0, 1, len(order))])
    ramp = np.transpose([(255, 255, 255), (198, 219, 239), (66, 146, 198), (8, 37, 84)])
    colours = np.stack([np.interp(shown, np.linspace(0, 1, 4), own) for own in ramp], -1).astype(np.uint8)
    parts = [f'<g transform="translate({left} {left})">', _raster(Image.fromarray(colours[:-1]), side, sharp=True)]
    for rank in range(0, len(order), -(-len(order) // 40)):
        label, at = labels[order[rank]][:12], round((rank + 0.5) * step + 4, 1)
        parts += [svg_text(label, -5, at, "end"), f'<g transform="rotate(-90)">{svg_text(label, 5, at, "start")}</g>']

    def across(correlation: float) -> float:
        return round(side + 6 + reach * (1 - correlation) / max(1 - low, 0.1), 1)

    line = " ".join(f"{across(height)},{(rank + 0.5) * step:.1f}" for rank, height in tree)
    parts.append(f'<polyline points="{line}" fill="none" stroke="#222"/>')
    parts += [svg_text(f"{tick:.2g}", across(tick), -8) for tick in (1, (1 + low) / 2, low)]
    parts.append(svg_text("Correlation at which they join", side + 6 + reach / 2, -28))
    key = _raster(Image.fromarray(colours[-1:]).resize((240, 12), Image.Resampling.BILINEAR), 240, 12)
    parts += [f'<g transform="translate(120 {side + 14})">{key}', svg_text("0", -8, 11), svg_text("1", 248, 11)]
    parts += [svg_text("Canonical correlation", 120, 30), "</g></g>"]
    return _svg("".join(parts), left + side + reach + 36, left + side + 54)


def _view(shape: np.ndarray, mesh: Surface | None) -> np.ndarray:
    """Rows for right, down and away. In 2D, y points down, as in images and in Slicer."""
    if shape.shape[1] == 2:
        return np.eye(3, 2)
    thin = int(shape.std(0).argmin())
    away, down = np.eye(3)[thin], -np.eye(3)[1 if thin == 2 else 2]
    if mesh is not None and len(mesh.triangles):  # An open surface, like a face, is seen from outside.
        own = Mesh(shape, mesh.triangles, 2)
        away = -away if own.areas @ own.directions @ away > 0.05 * own.areas.sum() else away
    return np.array([np.cross(down, away), down, away])


def _shaded(mesh: Mesh) -> Image.Image:
    """Triangles painted from the back to the front, lit from the viewer's upper left."""
    picture = Image.new("L", (2 * CELL, 2 * CELL), 255)
    draw, order = ImageDraw.Draw(picture), np.argsort(-mesh.centres[:, 2])
    light = np.abs(mesh.directions[order] @ [0.35, 0.35, 0.87])
    for corners, grey in zip(mesh.points[mesh.cells[order], :2].reshape(-1, 6).tolist(), (50 + 175 * light).tolist()):
        draw.polygon(corners, int(grey))
    return picture


def _projection(volume: np.ndarray, axis: int, background: float) -> np.ndarray:
    seen = np.isfinite(volume).any(axis)
    return np.where(seen, np.nan_to_num(volume, nan=background).mean(axis), np.nan)


def _panels(rows: Mapping[str, Sequence[str]], columns: Sequence[str]) -> str:
    parts = [svg_text(name[:32], 24 + (k + 0.5) * CELL, 16) for k, name in enumerate(columns)]
    for row, (name, cells) in enumerate(rows.items()):
        top = 24 + row * (CELL + 4)
        parts.append(f'<g transform="rotate(-90)">{svg_text(name[:32], -top - CELL / 2, 16)}</g>')
        parts += [f'<g transform="translate({24 + k * CELL} {top})">{cell}{_FRAME}</g>' for k, cell in enumerate(cells)]
    return _svg("".join(parts), 26 + len(columns) * CELL, 24 + len(rows) * (CELL + 4))


def _raster(picture: Image.Image, width: int, height: int | None = None, sharp: bool = False) -> str:
    stream = BytesIO()
    picture.save(stream, "PNG")
    style, data = ' style="image-rendering:pixelated"' * sharp, b64encode(stream.getvalue()).decode()
    return f'<image width="{width}" height="{height or width}"{style} href="data:image/png;base64,{data}"/>'


def _svg(body: str, width: int, height: int) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" role="img" '
        f'font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="#fff"/>{body}</svg>'
    )
