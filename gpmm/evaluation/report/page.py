"""Findings as one self-contained HTML page. It holds no script and loads nothing."""

from collections.abc import Iterator, Mapping
from html import escape

import numpy as np
import SimpleITK as sitk

from gpmm.evaluation.findings import (
    Findings,
    accuracy,
    failures,
    misses_tolerance,
    structure_sentences,
    verdict,
    versions,
)
from gpmm.evaluation.places import MAX_PLACES, Place, least_sure_places
from gpmm.evaluation.report import tables
from gpmm.evaluation.report.figures import Figure, Figures
from gpmm.evaluation.tolerances import USUAL_VOXEL_MM
from gpmm.parallel import parallel_map
from gpmm.pictures.charts import Chart, Series
from gpmm.pictures.colours import PALETTE
from gpmm.pictures.pages import document, folded, image_element, legend, note
from gpmm.pictures.slices import SliceView
from gpmm.pictures.tables import TextTable

_ASSESSMENTS = (
    "0: the whole scan is aligned",
    "1: aligned locally, in the region named below",
    "2: usable, with a risk of deformation",
    "3: usable for diagnosis only",
    "4: not acceptable",
)
"""The levels by which TG-132 has the outcome of a registration passed on."""
_BLANKS = ("Patient and scans", "Intended use and region", "Comments", "Reviewed by", "Date and signature")
_MAX_OPEN_ROWS = 15


def page(findings: Findings) -> str:
    """The whole report. Sections that have nothing to show are left out."""
    figures = Figures(findings)
    sections = {
        "Tolerances": _tolerances(findings),
        "Results": _results(findings),
        "Shifts and rotations": _rigid_part(findings),
        "Structures": _structures(findings),
        "Segments": _segments(findings),
        "Landmarks": _landmarks(findings),
        **{figure.title: _figure(figure) for figure in figures.all()},
        "Structures that change most": _changed_structures(findings, figures),
        "Least sure places": _least_sure_places(findings, figures),
        "Settings": _settings(findings),
        "Review": _review(),
    }
    sections = {name: html for name, html in sections.items() if html}
    links = "".join(f'<a href="#s{k}">{name}</a>' for k, name in enumerate(sections))
    body = "\n".join(f'<h2 id="s{k}">{name}</h2>{html}' for k, (name, html) in enumerate(sections.items()))
    return document(title(findings), f"{_notes(findings)}<nav>{links}</nav>\n{body}")


def title(findings: Findings) -> str:
    if all(method.failed for method in findings.methods):
        return "Failed registration"
    if len(findings.methods) > 1:
        return f"Registration: {' and '.join(method.name for method in findings.methods)} compared"
    return "Registration report"


def error_chart(findings: Findings) -> Chart | None:
    """The share of the check landmarks within each error. Errors before are shown unless they would dwarf the rest."""
    before = findings.before.errors()
    if len(before) < 2:
        return None
    errors = {method.name: method.quality.errors() for method in findings.methods}
    colours = dict(zip(errors, PALETTE)) | {"Before": "#999"}
    if before.max() < 5 * max(values.max() for values in errors.values()):
        errors["Before"] = before
    # Each error is one step of a staircase, which takes two points.
    percent = np.repeat(np.linspace(0, 100, len(before) + 1), 2)[:-1]
    staircases = [
        Series(name, [0, *np.repeat(np.sort(values), 2)], percent, colour=colours[name])
        for name, values in errors.items()
    ]
    return Chart(staircases, "Landmark error (mm)", "Landmarks within this error (%)")


def _notes(findings: Findings) -> str:
    notes = [note(text, "failure") for text in failures(findings)]
    notes += [note(text) for text in accuracy(findings)]
    for method in findings.methods:
        if not method.failed:
            notes.append(note(verdict(findings, method), "warning" if misses_tolerance(findings, method) else ""))
    notes += [note(text, "warning") for text in findings.warnings()]
    notes += [f"<p>{escape(text)}</p>" for text in findings.conditions]
    return "".join(notes)


def _results(findings: Findings) -> str:
    chart = error_chart(findings)
    return f'<div class="beside">{tables.overview(findings).html()}{chart.svg() if chart else ""}</div>'


def _landmarks(findings: Findings) -> str:
    table = tables.landmarks(findings)
    if len(table.rows) > _MAX_OPEN_ROWS:
        return folded(f"The error at each of {len(table.rows):,} landmarks", table.html())
    return table.html() if table.rows else ""


def _segments(findings: Findings) -> str:
    if not findings.before.segments:
        return ""
    footnote = (
        "Volume change is how much larger the transform makes the fixed segment on its way to the moving image. "
        "Where it is far from the change as drawn, the fit or an outline is off."
    )
    return _with_footnote(tables.segments(findings), footnote)


def _tolerances(findings: Findings) -> str:
    sentences = ["After AAPM TG-132, Table III."]
    if findings.case.tolerance is not None:
        sentences.append("Distances are held to the tolerance that was given.")
    else:
        sentences.append("Distances are held to the largest voxel dimension.")
        if round(findings.case.tolerance_mm, 2) > USUAL_VOXEL_MM:
            sentences.append("These voxels are larger than the 2 to 3 mm that it expects, so the tolerance is lenient.")
    sentences.append("Landmarks and segments that the fit saw do not count.")
    sentences.append("Whether each structure's change of volume is plausible is for the reviewer to judge.")
    return _with_footnote(tables.tolerances(findings), " ".join(sentences))


def _rigid_part(findings: Findings) -> str:
    centre = findings.after.rigid_part.centre_mm
    footnote = (
        "The rigid motion that comes closest to the whole transform, over the body that both scans show. It turns "
        f"about the body's middle, at ({', '.join(f'{value:z.1f}' for value in centre)}) mm in the fixed image"
    )
    if len(centre) == 3:
        footnote += "'s LPS coordinates. Rotations are right-handed: yaw, then pitch, then roll"
    return _with_footnote(tables.rigid_part(findings), f"{footnote}.")


def _structures(findings: Findings) -> str:
    if not findings.after.structures:
        return ""
    footnote = (
        "The shift is a structure's mean displacement from the fixed to the moving scan. In body is its length without "
        "the rigid part, and Largest is that of the voxel that moves most. The volume on the other scan comes from its "
        "edge, if both scans show that all round. Otherwise it comes from the Jacobian, and is the change that the "
        "transform follows, which can be far less than a lesion's own."
    )
    return _with_footnote(tables.structures(findings), footnote)


def _changed_structures(findings: Findings, figures: Figures) -> str:
    """Close-ups of the few structures whose volume changes most, of those that are drawn on one scan."""
    described = zip(findings.after.structures, structure_sentences(findings))
    ranked = sorted(described, key=lambda pair: -abs(pair[0].volume_change_percent))[:MAX_PLACES]
    return "".join(_close_up(figures, Place(np.array(change.centre_mm), text), change.name) for change, text in ranked)


def _least_sure_places(findings: Findings, figures: Figures) -> str:
    places = least_sure_places(findings)
    return "".join(_close_up(figures, place, f"Place {number}") for number, place in enumerate(places, 1))


def _close_up(figures: Figures, place: Place, heading: str) -> str:
    return f"<h3>{escape(heading)}</h3>{_figure(figures.close_up(place, heading))}"


def _review() -> str:
    levels = "".join(f"<p>&#9744; {level}</p>" for level in _ASSESSMENTS)
    blanks = "".join(f'<p class="blank">{label}</p>' for label in _BLANKS)
    return f'<div class="review"><p>To be filled in by whoever accepts this registration.</p>{levels}{blanks}</div>'


def _with_footnote(table: TextTable, footnote: str) -> str:
    return f'{table.html()}<p class="small">{escape(footnote)}</p>'


def _figure(figure: Figure) -> str:
    """A figure as a grid with a row for each stage or, if there is one view, a column for each stage."""

    def encode(item: tuple[str, SliceView, np.ndarray]) -> str:
        stage, view, picture = item
        return image_element(view.framed(picture), f"{figure.title}: {stage} {view.name.lower()}", lossy=True)

    items = [(stage, view, picture) for stage, row in figure.rows.items() for view, picture in zip(figure.views, row)]
    images = parallel_map(encode, items)
    count = len(figure.views)
    if count == 1:
        columns = f"repeat({len(images)}, minmax(0, 400px))"
        cells = [f"<b>{escape(stage)}</b>" for stage in figure.rows] + images
    else:
        columns = f"24px repeat({count}, minmax(0, 1fr))"
        cells = ["<b></b>"]
        cells += [f'<div><b>{view.name}</b> <span class="small">{view.position}</span></div>' for view in figure.views]
        for k, stage in enumerate(figure.rows):
            cells += [f'<b class="side">{escape(stage)}</b>', *images[k * count : (k + 1) * count]]
    return (
        f"<p>{escape(figure.caption)}</p>{legend(figure.bars, figure.key)}"
        f'<div class="slices" style="grid-template-columns:{columns}">{"".join(cells)}</div>'
    )


def _settings(findings: Findings) -> str:
    """A table of the images' sizes, each method's settings and the versions. Long texts are folded below it."""
    groups: dict[str, Mapping[str, object]] = {
        "Images": {"fixed": _size_text(findings.case.fixed), "moving": _size_text(findings.case.moving)},
        **{method.name: method.settings for method in findings.methods if method.settings},
        "Versions": versions(),
    }
    rows, long_texts = [], []
    for heading, settings in groups.items():
        rows.append([heading])
        for name, value in _flattened(settings):
            text = _setting_text(value)
            if text.count("\n") > 3:
                long_texts.append(folded(f"{heading}: {name}", f"<pre>{escape(text)}</pre>"))
            else:
                rows.append([name, text])
    return TextTable(["", ""], rows, labels=2).html() + "".join(long_texts)


def _flattened(settings: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    """Each setting with its name in words. Those of a group get a row each."""
    for key, value in settings.items():
        name = prefix + str(key).replace("_", " ")
        if isinstance(value, Mapping) and value:
            yield from _flattened(value, f"{name}: ")
        else:
            yield name, value


def _setting_text(value: object) -> str:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if value is None or (isinstance(value, Mapping | list | tuple) and not value):
        return "none"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, Mapping):
        return ", ".join(f"{name}: {_setting_text(part)}" for name, part in value.items())
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_setting_text, value))}]"
    return str(value)


def _size_text(image: sitk.Image) -> str:
    size = " x ".join(map(str, image.GetSize()))
    spacing = " x ".join(f"{side:.4g}" for side in image.GetSpacing())
    return f"{size} voxels of {spacing} mm"
