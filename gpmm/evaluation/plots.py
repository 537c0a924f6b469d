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


def plot(series: Sequence[Series], x_label: str, y_label: str) -> str:
    """An SVG element with labelled axes and, for named series, a legend below them."""
    points = [np.column_stack([one.x, one.y]).astype(float) for one in series]
    points = [part[np.isfinite(part).all(1)] for part in points]
    x_ticks, y_ticks = map(ticks, np.vstack([np.empty((0, 2)), *points]).T)

    def across(x: ArrayLike) -> np.ndarray:
        return np.interp(np.asarray(x), x_ticks[[0, -1]], [_LEFT, _RIGHT]).round(1)

    def down(y: ArrayLike) -> np.ndarray:
        return np.interp(np.asarray(y), y_ticks[[0, -1]], [_BOTTOM, _TOP]).round(1)

    parts = []
    for tick, x in zip(x_ticks, across(x_ticks)):
        parts += [f'<path d="M{x} {_TOP}V{_BOTTOM}" stroke="#ddd"/>', svg_text(f"{tick:g}", x, _BOTTOM + 18)]
    for tick, y in zip(y_ticks, down(y_ticks)):
        parts += [f'<path d="M{_LEFT} {y}H{_RIGHT}" stroke="#ddd"/>', svg_text(f"{tick:g}", _LEFT - 8, y + 4, "end")]
    parts.append(svg_text(x_label, (_LEFT + _RIGHT) / 2, _BOTTOM + 40))
    parts.append(f'<g transform="translate(16 {(_TOP + _BOTTOM) / 2}) rotate(-90)">{svg_text(y_label, 0, 0)}</g>')
    left, height = _LEFT, _HEIGHT + 20 * any(one.name for one in series)
    for one, part, default in zip(series, points, cycle(COLOURS)):
        colour, places = escape(one.colour or default), list(zip(across(part[:, 0]), down(part[:, 1])))
        if one.line:
            path = " ".join(f"{x},{y}" for x, y in places)
            parts.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
        else:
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


def _escaped(text: str) -> str:
    """XML has no way to hold control characters."""
    return escape("".join(c if c.isprintable() else " " for c in text))
