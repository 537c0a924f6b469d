"""Line and scatter plots as SVG, which pages can hold inline and browsers open as files."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from itertools import cycle

import numpy as np
from numpy.typing import ArrayLike

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
"""Okabe and Ito's palette, which stays distinct with colour blindness."""

_WIDTH, _HEIGHT = 560, 330
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 540, 14, 282


@dataclass(frozen=True, eq=False)
class Series:
    """A line or, without `line`, dots. Points that are not finite are left out."""

    name: str
    x: ArrayLike
    y: ArrayLike
    line: bool = True
    colour: str | None = None
    band: tuple[ArrayLike, ArrayLike] | None = None
    """The low and the high y at each x, between which the plot is shaded."""

    def points(self) -> np.ndarray:
        return _finite_points(self.x, self.y)

    def band_outline(self) -> np.ndarray:
        """The points along the band's low edge, and back along its high edge."""
        if self.band is None:
            return np.empty((0, 2))
        return np.vstack([_finite_points(self.x, self.band[0]), _finite_points(self.x, self.band[1])[::-1]])


def plot(series: Sequence[Series], x_label: str, y_label: str) -> str:
    """An SVG element with labelled axes and, for named series, a legend below them."""
    points, bands = [one.points() for one in series], [one.band_outline() for one in series]
    x_ticks, y_ticks = map(ticks, np.vstack([np.empty((0, 2)), *points, *bands]).T)

    def across(x: ArrayLike) -> np.ndarray:
        return np.interp(np.asarray(x), x_ticks[[0, -1]], [_LEFT, _RIGHT]).round(1)

    def down(y: ArrayLike) -> np.ndarray:
        return np.interp(np.asarray(y), y_ticks[[0, -1]], [_BOTTOM, _TOP]).round(1)

    def path(vertices: np.ndarray) -> str:
        return " ".join(f"{x},{y}" for x, y in zip(across(vertices[:, 0]), down(vertices[:, 1])))

    parts = []
    for tick, x in zip(x_ticks, across(x_ticks)):
        parts += [f'<path d="M{x} {_TOP}V{_BOTTOM}" stroke="#ddd"/>', svg_text(f"{tick:g}", x, _BOTTOM + 18)]
    for tick, y in zip(y_ticks, down(y_ticks)):
        parts += [f'<path d="M{_LEFT} {y}H{_RIGHT}" stroke="#ddd"/>', svg_text(f"{tick:g}", _LEFT - 8, y + 4, "end")]
    parts.append(svg_text(x_label, (_LEFT + _RIGHT) / 2, _BOTTOM + 40))
    parts.append(f'<g transform="translate(16 {(_TOP + _BOTTOM) / 2}) rotate(-90)">{svg_text(y_label, 0, 0)}</g>')
    left, height = _LEFT, _HEIGHT + 20 * any(one.name for one in series)
    colours = [escape(one.colour or default) for one, default in zip(series, cycle(COLOURS))]
    for band, colour in zip(bands, colours):
        if len(band):
            parts.append(f'<polygon points="{path(band)}" fill="{colour}" opacity=".25"/>')
    for one, part, colour in zip(series, points, colours):
        if one.line:
            parts.append(f'<polyline points="{path(part)}" fill="none" stroke="{colour}" stroke-width="2"/>')
        else:
            places = zip(across(part[:, 0]), down(part[:, 1]))
            parts += [f'<circle cx="{x}" cy="{y}" r="3.5" fill="{colour}" opacity=".8"/>' for x, y in places]
        if one.name:
            width = 36 + 8 * len(one.name)
            if left > _LEFT and left + width > _WIDTH:
                left, height = _LEFT, height + 20
            parts.append(f'<rect x="{left}" y="{height - 18}" width="12" height="12" fill="{colour}"/>')
            parts.append(svg_text(one.name, left + 17, height - 7, "start"))
            left += width
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" width="{_WIDTH}" role="img" '
        f'font-family="sans-serif" font-size="13"><title>{_escaped(y_label)} against {_escaped(x_label)}</title>'
        f'<rect width="100%" height="100%" fill="#fff"/>{"".join(parts)}</svg>'
    )


def ticks(values: np.ndarray) -> np.ndarray:
    """Round numbers, at most about eight, that span the values."""
    low, high = (values.min(), values.max()) if len(values) else (0, 1)
    if high - low <= 1e-9 * abs(high):
        low, high = low - (abs(low) or 1) / 2, high + (abs(high) or 1) / 2
    step = round_up((high - low) / 7)
    return np.arange(np.floor(low / step + 1e-9), np.ceil(high / step - 1e-9) + 1) * step + 0.0


def round_up(value: float) -> float:
    """The smallest of 1, 2 or 5 times a power of ten that is at least the positive `value`."""
    power = 10.0 ** np.floor(np.log10(value))
    return float(power * next(factor for factor in (1, 2, 5, 10) if factor * power >= value * (1 - 1e-9)))


def svg_text(text: str, x: float, y: float, anchor: str = "middle") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="#222">{_escaped(text)}</text>'


def _finite_points(x: ArrayLike, y: ArrayLike) -> np.ndarray:
    points = np.column_stack([x, y]).astype(float)
    return points[np.isfinite(points).all(1)]


def _escaped(text: str) -> str:
    """XML has no way to hold control characters."""
    return escape("".join(c if c.isprintable() else " " for c in text))
