"""What every method of `gpmm.analyze` returns: numbers, tables, figures, files and sliders."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import SimpleITK as sitk

from gpmm import io
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import Landmarks
from gpmm.geometry.surface import Surface
from gpmm.io.files.paths import PathLike, expanded, suffix_of
from gpmm.io.files.results import adopt_earlier_results, new_folder, writing_results
from gpmm.io.files.text import write_text
from gpmm.io.tables import key_of, write_table
from gpmm.pictures.charts import Chart
from gpmm.pictures.pages import document, folded, note
from gpmm.pictures.tables import TextTable

REPORT_SUFFIXES = (".json", ".html", ".htm")
Columns: TypeAlias = Mapping[str, Sequence[object] | np.ndarray]
"""The values of a table, by the names of its columns."""
Instance: TypeAlias = Surface | Landmarks | sitk.Image
_Content: TypeAlias = str | Instance | Mapping[str, Any]
"""Of a file: text, a shape or image, a table's columns, or plain values for JSON."""

_MAX_SHOWN_COLUMNS = 12
_MAX_OPEN_ROWS = 15
_SUFFIXES = {Surface: ".vtp", Landmarks: ".mrk.json", sitk.Image: ".nrrd"}


@dataclass(frozen=True, eq=False)
class Slider:
    """A value from `low` to `high`, which adds `direction` for each unit (of its logarithm) away from `centre`."""

    name: str
    direction: np.ndarray = field(repr=False)
    low: float = -3
    high: float = 3
    centre: float = 0
    log: bool = False

    def change(self, value: float) -> np.ndarray:
        """What is added to the mean at this value."""
        steps = np.log(value / self.centre) if self.log else value - self.centre
        return steps * self.direction


@dataclass(frozen=True, eq=False, repr=False)
class Sliders:
    """A mean shape or image, and the ways in which an analysis lets it vary.

    Attributes
    ----------
    mean
        The points (n, d) of the mean shape, at the specimens' mean size, or the voxels of the mean image.
    like
        The mesh, the labelled points or the grid that these numbers belong to.
    sliders
        Each has a `name`, and values from `low` through `centre` to `high`: standard deviations of a mode, or a
        covariate in its own unit.

    Examples
    --------
    >>> sliders = gpmm.analyze("pca", "rats.csv").sliders
    >>> sliders.sliders[0].name, sliders.at(2).points.shape
    ('Mode 1', (5, 2))
    """

    mean: np.ndarray
    like: Surface | Landmarks | Grid
    sliders: Sequence[Slider]

    def __repr__(self) -> str:
        return f"<Sliders: {', '.join(slider.name for slider in self.sliders) or 'none'}>"

    def at(self, *values: float) -> Instance:
        """The shape or image at given values.

        Parameters
        ----------
        *values
            Those of the first sliders. The others stay at their centres.

        Returns
        -------
        Surface, Landmarks or SimpleITK.Image
            Of the kind that was analysed.
        """
        array = self.mean + sum(slider.change(value) for slider, value in zip(self.sliders, values))
        if isinstance(self.like, Grid):
            return self.like.image(array.astype(np.float32))
        if isinstance(self.like, Surface):
            return self.like.moved(array)
        return Landmarks(array, self.like.labels)

    def along(self, index: int, value: float) -> Instance:
        """The shape or image with one slider moved.

        Parameters
        ----------
        index
            Which slider, from 0.
        value
            Its value.

        Returns
        -------
        Surface, Landmarks or SimpleITK.Image
            Of the kind that was analysed.
        """
        return self.at(*(slider.centre for slider in self.sliders[:index]), value)


@dataclass(eq=False, repr=False)
class Analysis:
    """The result of `analyze`. `print` gives its findings in sentences, and a notebook also shows its figures.

    Attributes
    ----------
    title
        The method, in words.
    notes
        The findings, in sentences.
    results
        The numbers by name, as in the JSON report: for example "explained_variance_ratio" or "cross_validated_r2".
    tables
        Each table by its name, such as "Scores", as a dictionary of columns. `pandas.DataFrame` takes one as it is.
    figures
        The figures by name, which `svg` draws.
    files
        The shapes and images that `save` writes, by their names without an ending, such as "mean".
    sliders
        The `Sliders` that give the shape or image at any value of the modes or covariates, if the method has any.
    warnings
        What was left out or looks doubtful, in sentences.

    Examples
    --------
    >>> result = gpmm.analyze("procrustes", "rats.csv")
    >>> result
    <Analysis: Procrustes alignment of 24 specimens>
    >>> list(result.tables["Specimens"])
    ['specimen', 'centroid_size', 'distance']
    >>> result.svg("Distances")[:4]
    '<svg'
    >>> result.save(folder="aligned")
    """

    title: str
    notes: list[str]
    results: dict[str, object]
    tables: dict[str, Columns] = field(default_factory=dict)
    figures: dict[str, Chart | Callable[[], str]] = field(default_factory=dict)
    files: dict[str, Instance] = field(default_factory=dict)
    sliders: Sliders | None = None
    warnings: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        return f"<Analysis: {self.title} of {self.results['specimens']} specimens>"

    def __str__(self) -> str:
        return "\n".join([self.title, *self.notes])

    def svg(self, name: str) -> str:
        """Draw one figure.

        Parameters
        ----------
        name
            One of the keys of `figures`.

        Returns
        -------
        str
            The text of an SVG file.
        """
        figure = self.figures[name]
        return figure.svg() if isinstance(figure, Chart) else figure()

    def save(
        self, report: PathLike | None = None, folder: PathLike | None = None, inputs: Iterable[PathLike] = ()
    ) -> None:
        """Write a report, a folder of everything, or both. Either all files are written or none.

        Parameters
        ----------
        report
            A page (.html) or every number (.json).
        folder
            It gets both reports, the tables (CSV), the figures (SVG) and the `files`. Earlier results there are
            replaced, unless they were edited: then nothing is written.
        inputs
            Files that must not be overwritten.
        """
        is_page = report is not None and not suffix_of(report, (".json",))
        page = ""
        figures = {}
        if is_page or folder is not None:
            figures = {name: self.svg(name) for name in self.figures}
            page = self._page(figures)
        with ExitStack() as stack:
            if folder is None:
                outputs = stack.enter_context(io.Outputs((report, REPORT_SUFFIXES), inputs=inputs))
            else:
                root = expanded(folder)
                contents = self._folder_contents(page, figures)
                if report is not None and expanded(report) in [root / name for name in contents]:
                    report = None
                if (root / "report.json").is_file():
                    adopt_earlier_results(root, contents)
                for parent in sorted({(root / name).parent for name in contents}):
                    stack.enter_context(new_folder(parent))
                results = writing_results(root, list(contents), (report, REPORT_SUFFIXES), inputs=inputs)
                outputs = stack.enter_context(results)
                for name, content in contents.items():
                    _write(content, outputs[root / name])
            if report is not None:
                _write(page if is_page else self._summary(), outputs[report])

    def _folder_contents(self, page: str, figures: Mapping[str, str]) -> dict[str, _Content]:
        return {
            "report.json": self._summary(),
            "report.html": page,
            **{f"{key_of(name)}.csv": table for name, table in self.tables.items()},
            **{f"{key_of(name)}.svg": figure for name, figure in figures.items()},
            **{name + _SUFFIXES[type(instance)]: instance for name, instance in self.files.items()},
        }

    def _summary(self) -> dict[str, Any]:
        return {**self.results, "notes": self.notes, "warnings": self.warnings, "tables": self.tables}

    def _page(self, figures: Mapping[str, str]) -> str:
        parts = [note(text) for text in self.notes]
        parts += [note(text, "warning") for text in self.warnings]
        parts.append('<div class="beside">')
        parts += [f"<div><h2>{escape(name)}</h2>{figure}</div>" for name, figure in figures.items()]
        parts.append("</div>")
        for name, columns in self.tables.items():
            table = _first_columns(columns)
            if len(columns) > _MAX_SHOWN_COLUMNS:
                name += f" ({_MAX_SHOWN_COLUMNS} of {len(columns)} columns)"
            parts.append(folded(name, table.html(), is_open=len(table.rows) <= _MAX_OPEN_ROWS))
        return document(self.title, "".join(parts))

    def _repr_html_(self) -> str:
        from gpmm.pictures import notebook

        first_table = _first_columns(next(iter(self.tables.values()))).head(6)
        figures = [notebook.Illustration(self.svg(name), name) for name in self.figures]
        facts = {"Tables": ", ".join(self.tables)}
        return notebook.summary(self.title, facts, first_table, *figures, notes=self.notes, warnings=self.warnings)


def _first_columns(columns: Columns) -> TextTable:
    return TextTable.of_columns(dict(list(columns.items())[:_MAX_SHOWN_COLUMNS]))


def _write(content: _Content, path: Path) -> None:
    if isinstance(content, str):
        write_text(content, path)
    elif isinstance(content, Surface):
        io.write_surface(content, path)
    elif isinstance(content, Landmarks):
        io.write_landmarks(content, path)
    elif isinstance(content, sitk.Image):
        io.write_image(content, path)
    elif path.suffix == ".csv":
        write_table(list(content), zip(*content.values()), path)
    else:
        io.write_json(content, path)
