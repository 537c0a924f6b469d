"""Line, scatter and bar charts. They are kept as numbers, so that both SVG and Slicer's plot views can show them."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from itertools import cycle

import numpy as np
from numpy.typing import ArrayLike

from gpmm.pictures.colours import PALETTE

# The size of a chart without its legend, and the edges of its plotting area, in pixels.
_WIDTH, _HEIGHT = 560, 330
_LEFT, _RIGHT, _TOP, _BOTTOM = 74, 540, 14, 282
_LEGEND_ROW = 20
_LETTER_WIDTH = 8


@dataclass(frozen=True, eq=False)
class Series:
    """A line or, without `line`, dots. Points that are not finite are left out."""

    name: str
    x: ArrayLike
    y: ArrayLike
    line: bool = True
    colour: str | None = None
    band: tuple[ArrayLike, ArrayLike] | None = None
    """The low and the high y at each x, between which the chart is shaded."""

    def points(self) -> np.ndarray:
        return _finite_points(self.x, self.y)

    def band_outline(self) -> np.ndarray:
        """The points along the band's low edge, and back along its high edge."""
        if self.band is None:
            return np.empty((0, 2))
        low, high = self.band
        return np.vstack([_finite_points(self.x, low), _finite_points(self.x, high)[::-1]])


@dataclass(frozen=True, eq=False)
class Chart:
    """Series on labelled axes, with a legend of those that have names."""

    series: Sequence[Series]
    x_label: str
    y_label: str
    title: str = ""
    """For whatever shows the chart to put above it."""
    logarithmic: bool = False
    """Whether the x axis is logarithmic."""
    categories: Sequence[str] = ()
    """If given, the series are bars, and these name their places x = 0, 1, 2, ..."""

    def svg(self) -> str:
        """An SVG element, which a page can hold inline and a browser opens as a file."""
        outlines = [part for series in self.series for part in (series.points(), series.band_outline())]
        x, y = np.vstack([np.empty((0, 2)), *outlines]).T
        x_axis = self._x_axis(x)
        y_axis = _linear_axis(np.append(y, 0) if self.categories else y, (_BOTTOM, _TOP))
        colours = [escape(series.colour or default) for series, default in zip(self.series, cycle(PALETTE))]
        parts = self._axes(x_axis, y_axis)
        for series, colour in zip(self.series, colours):
            if len(band := series.band_outline()):
                parts.append(f'<polygon points="{_path(band, x_axis, y_axis)}" fill="{colour}" opacity=".25"/>')
        for index, colour in enumerate(colours):
            parts += self._marks(index, colour, x_axis, y_axis)
        legend, height = self._legend(colours)
        title = f"<title>{_xml_text(self.y_label)} against {_xml_text(self.x_label)}</title>"
        return svg_element(title + "".join(parts + legend), _WIDTH, height, font_size=13)

    def _x_axis(self, values: np.ndarray) -> "_Axis":
        pixels = (_LEFT, _RIGHT)
        if self.categories:
            count = len(self.categories)
            letters = max((_RIGHT - _LEFT) // (count * _LETTER_WIDTH), 1)
            return _Axis((-0.5, count - 0.5), pixels, np.arange(count), [name[:letters] for name in self.categories])
        if self.logarithmic and len(values):
            exponents = np.log10(values[values > 0])
            lowest = np.floor(exponents.min(initial=0))
            powers = 10 ** np.arange(lowest, np.ceil(exponents.max(initial=lowest + 1)) + 1)
            return _Axis((powers[0], powers[-1]), pixels, powers, [f"{power:g}" for power in powers], True)
        return _linear_axis(values, pixels)

    def _axes(self, x_axis: "_Axis", y_axis: "_Axis") -> list[str]:
        parts = []
        for label, x in zip(x_axis.labels, x_axis.to_pixels(x_axis.ticks)):
            parts += [f'<path d="M{x} {_TOP}V{_BOTTOM}" stroke="#ddd"/>', svg_text(label, x, _BOTTOM + 18)]
        for label, y in zip(y_axis.labels, y_axis.to_pixels(y_axis.ticks)):
            parts += [f'<path d="M{_LEFT} {y}H{_RIGHT}" stroke="#ddd"/>', svg_text(label, _LEFT - 8, y + 4, "end")]
        parts.append(svg_text(self.x_label, (_LEFT + _RIGHT) / 2, _BOTTOM + 40))
        y_label = svg_text(self.y_label, 0, 0)
        parts.append(f'<g transform="translate(16 {(_TOP + _BOTTOM) / 2}) rotate(-90)">{y_label}</g>')
        return parts

    def _marks(self, index: int, colour: str, x_axis: "_Axis", y_axis: "_Axis") -> list[str]:
        """The bars, the line or the dots of one series."""
        points = self.series[index].points()
        if self.categories:
            width = 0.8 / len(self.series)
            left = -0.4 + index * width
            right = left + width
            bars = [np.array([(x + left, 0), (x + left, y), (x + right, y), (x + right, 0)]) for x, y in points]
            return [f'<polygon points="{_path(bar, x_axis, y_axis)}" fill="{colour}"/>' for bar in bars]
        if self.series[index].line and len(points) > 1:
            path = _path(points, x_axis, y_axis)
            return [f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>']
        centres = zip(x_axis.to_pixels(points[:, 0]), y_axis.to_pixels(points[:, 1]))
        return [f'<circle cx="{x}" cy="{y}" r="3.5" fill="{colour}" opacity=".8"/>' for x, y in centres]

    def _legend(self, colours: Sequence[str]) -> tuple[list[str], int]:
        """The legend's elements, in as many rows as it needs, and the height of the chart with them."""
        entries = [(series.name, colour) for series, colour in zip(self.series, colours) if series.name]
        if not entries:
            return [], _HEIGHT
        parts = []
        left, bottom = _LEFT, _HEIGHT + _LEGEND_ROW
        for name, colour in entries:
            width = 36 + _LETTER_WIDTH * len(name)
            if left > _LEFT and left + width > _WIDTH:
                left = _LEFT
                bottom += _LEGEND_ROW
            parts.append(f'<rect x="{left}" y="{bottom - 18}" width="12" height="12" fill="{colour}"/>')
            parts.append(svg_text(name, left + 17, bottom - 7, "start"))
            left += width
        return parts, bottom


@dataclass(frozen=True, eq=False)
class _Axis:
    """Maps values between two limits to positions between two pixels."""

    limits: tuple[float, float]
    pixels: tuple[int, int]
    ticks: np.ndarray
    labels: Sequence[str]
    logarithmic: bool = False

    def to_pixels(self, values: np.ndarray) -> np.ndarray:
        if self.logarithmic:
            return np.interp(np.log(values.clip(*self.limits)), np.log(self.limits), self.pixels).round(1)
        return np.interp(values, self.limits, self.pixels).round(1)


def ticks(values: np.ndarray) -> np.ndarray:
    """Round numbers, at most about eight, that span the values."""
    low, high = (values.min(), values.max()) if len(values) else (0, 1)
    if high - low <= 1e-9 * abs(high):
        margin = abs(high) / 2 if high else 0.5
        low, high = low - margin, high + margin
    step = round_up((high - low) / 7)
    multiples = np.arange(np.floor(low / step + 1e-9), np.ceil(high / step - 1e-9) + 1)
    return multiples * step + 0.0  # Adding zero turns -0 into 0.


def round_up(value: float) -> float:
    """The smallest of 1, 2 or 5 times a power of ten that is at least the positive `value`."""
    power = 10.0 ** np.floor(np.log10(value))
    return float(power * next(factor for factor in (1, 2, 5, 10) if factor * power >= value * (1 - 1e-9)))


def svg_element(body: str, width: int, height: int, font_size: int = 12) -> str:
    """A whole SVG picture on a white ground."""
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" role="img" '
        f'font-family="sans-serif" font-size="{font_size}"><rect width="100%" height="100%" fill="#fff"/>{body}</svg>'
    )


def svg_text(text: str, x: float, y: float, anchor: str = "middle") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="#222">{_xml_text(text)}</text>'


def _linear_axis(values: np.ndarray, pixels: tuple[int, int]) -> _Axis:
    marks = ticks(values)
    return _Axis((marks[0], marks[-1]), pixels, marks, [f"{mark:g}" for mark in marks])


def _path(points: np.ndarray, x_axis: _Axis, y_axis: _Axis) -> str:
    return " ".join(f"{x},{y}" for x, y in zip(x_axis.to_pixels(points[:, 0]), y_axis.to_pixels(points[:, 1])))


def _finite_points(x: ArrayLike, y: ArrayLike) -> np.ndarray:
    points = np.column_stack([x, y]).astype(float)
    return points[np.isfinite(points).all(axis=1)]


def _xml_text(text: str) -> str:
    """Text for XML, which has no way to hold control characters."""
    return escape("".join(letter if letter.isprintable() else " " for letter in text))
