"""What every method of `gpmm.analyze` returns: numbers, tables, figures, files and sliders."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from gpmm import io
from gpmm.errors import InputError
from gpmm.evaluation.report.page import document, html_table
from gpmm.evaluation.report.tables import TextTable
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import Landmarks
from gpmm.geometry.surface import Surface
from gpmm.io.files.paths import PathLike, cause_of, suffix_of
from gpmm.io.files.text import write_text
from gpmm.io.tables import key_of, write_table

REPORT_SUFFIXES = (".json", ".html", ".htm")
Columns = Mapping[str, Any]
"""A table: a sequence of values for each column's name."""


@dataclass(frozen=True, eq=False)
class Slider:
    """A value from `low` to `high`, which adds `direction` for each unit (of its logarithm) away from `centre`."""

    name: str
    direction: np.ndarray
    low: float = -3
    high: float = 3
    centre: float = 0
    log: bool = False

    def change(self, value: float) -> np.ndarray:
        return (np.log(value / self.centre) if self.log else value - self.centre) * self.direction


@dataclass(frozen=True, eq=False)
class Sliders:
    """A mean shape or image, and the ways in which it can be changed."""

    mean: np.ndarray
    like: Surface | Landmarks | Grid
    sliders: Sequence[Slider]

    def at(self, *values: float) -> Surface | Landmarks | sitk.Image:
        """The shape or image at these values of the first sliders."""
        array = self.mean + sum(slider.change(value) for slider, value in zip(self.sliders, values))
        if isinstance(self.like, Grid):
            return self.like.image(array.astype(np.float32))
        return self.like.moved(array) if isinstance(self.like, Surface) else Landmarks(array, self.like.labels)

    def along(self, index: int, value: float) -> Surface | Landmarks | sitk.Image:
        """With one slider moved."""
        return self.at(*(slider.centre for slider in self.sliders[:index]), value)


@dataclass(eq=False, repr=False)
class Analysis:
    title: str
    notes: list[str]
    """The findings, in sentences."""
    results: dict[str, Any]
    tables: dict[str, Columns] = field(default_factory=dict)
    figures: dict[str, Callable[[], str]] = field(default_factory=dict)
    """Each draws SVG when it is called. Those that are a `Chart` also hold their numbers."""
    files: dict[str, Surface | Landmarks | sitk.Image] = field(default_factory=dict)
    """By their names, without an ending."""
    sliders: Sliders | None = None
    warnings: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        return "\n".join([self.title, *self.notes])

    def save(self, report: PathLike | None = None, folder: PathLike | None = None, inputs: Iterable = ()) -> None:
        """Write a report (.json or .html), and in a folder both reports with every table, figure and file."""
        as_page = report is not None and not suffix_of(report, (".json",))
        figures = {name: draw() for name, draw in self.figures.items()} if as_page or folder else {}
        content: dict[Path, Any] = {}
        if folder is not None:
            named: dict[str, Any] = {"report.json": self._summary(), "report.html": self._page(figures)}
            named |= {f"{key_of(name)}.csv": table for name, table in self.tables.items()}
            named |= {f"{key_of(name)}.svg": figure for name, figure in figures.items()}
            named |= {name + _KINDS[type(item)][0]: item for name, item in self.files.items()}
            content = {Path(folder, name).expanduser(): item for name, item in named.items()}
        folders = sorted({path.parent for path in content})
        if report is not None:
            content[Path(report).expanduser()] = self._page(figures) if as_page else self._summary()
        with ExitStack() as stack:
            for parent in folders:
                stack.enter_context(made_folder(parent))
            kinds = {Path(report).expanduser(): REPORT_SUFFIXES} if report else {}
            with io.Outputs(*((path, kinds.get(path, ())) for path in content), inputs=inputs) as outputs:
                for path, item in content.items():
                    _write(item, outputs[path])

    def _summary(self) -> dict[str, Any]:
        return {**self.results, "notes": self.notes, "warnings": self.warnings, "tables": self.tables}

    def _page(self, figures: Mapping[str, str]) -> str:
        parts = [f'<p class="note">{escape(text)}</p>' for text in self.notes]
        parts += [f'<p class="note warning">{escape(text)}</p>' for text in self.warnings]
        parts.append('<div class="beside">')
        parts += [f"<div><h2>{escape(name)}</h2>{figure}</div>" for name, figure in figures.items()]
        parts.append("</div>")
        for name, table in self.tables.items():
            rows = text_table(dict(list(table.items())[:12]))
            cut = f" (12 of {len(table)} columns)" * (len(table) > 12)
            shown = html_table(rows)
            parts.append(
                f"<details{' open' * (len(rows.rows) <= 15)}><summary>{escape(name)}{cut}</summary>{shown}</details>"
            )
        return document(self.title, "".join(parts))


def text_table(table: Columns) -> TextTable:
    rows = zip(*table.values())
    return TextTable(
        list(table), [[f"{c:.5g}" if isinstance(c, float | np.floating) else str(c) for c in row] for row in rows]
    )


@contextmanager
def made_folder(path: PathLike) -> Iterator[None]:
    """A folder for outputs. If it is new and stays empty, it is removed again."""
    folder = Path(path).expanduser()
    try:
        new = not folder.is_dir()
        folder.mkdir(exist_ok=True)
    except OSError as error:
        raise InputError(f"The folder {path} cannot be made: {cause_of(error)}. Choose another.") from error
    try:
        yield
    finally:
        if new:
            with suppress(OSError):
                folder.rmdir()


_KINDS: dict[type, tuple[str, Callable]] = {
    Surface: (".vtp", io.write_surface),
    Landmarks: (".mrk.json", io.write_landmarks),
    sitk.Image: (".nrrd", io.write_image),
}


def _write(item: Any, path: Path) -> None:
    if isinstance(item, str):
        write_text(item, path)
    elif path.suffix == ".csv":
        write_table(list(item), zip(*item.values()), path)
    else:
        (io.write_json if isinstance(item, dict) else _KINDS[type(item)][1])(item, path)
