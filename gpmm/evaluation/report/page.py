"""Findings as one self-contained HTML page. It holds no script and loads nothing."""

from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from io import BytesIO
from typing import Any

import numpy as np
import SimpleITK as sitk

from gpmm.evaluation.places import PLACES, Place, least_sure_places
from gpmm.evaluation.report import tables
from gpmm.evaluation.report.figures import Figure, Figures, Scale
from gpmm.evaluation.report.findings import Findings, versions
from gpmm.evaluation.report.plots import COLOURS, Series, plot
from gpmm.evaluation.report.slices import SliceView
from gpmm.evaluation.tolerances import USUAL_VOXEL_MM
from gpmm.parallel import parallel_map

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 1180px; margin: 0 auto;
  padding: 12px 24px 48px; overflow-wrap: break-word; print-color-adjust: exact }
h2 { margin: 1.8em 0 .3em; border-bottom: 1px solid #ccd; break-after: avoid }
p { margin: .4em 0 } a { color: #0059a0 }
nav { display: flex; flex-wrap: wrap; gap: 2px 16px; margin: 12px 0 }
.note { padding: 8px 14px; margin: 8px 0; border-left: 5px solid #0072b2; background: #edf4fa; font-size: 16px }
.warning { border-color: #c23b00; background: #fdeee6 } .small { color: #556; font-size: 13px }
.failure { border-color: #600; background: #b00020; color: #fff; font-size: 20px; font-weight: 600; padding: 16px }
mark { background: #b00020; color: #fff; padding: 1px 6px } h3 { margin: 1.2em 0 .2em; break-after: avoid }
.review { break-inside: avoid } .blank { border-bottom: 1px solid #889; padding-top: 26px }
.beside { display: flex; flex-wrap: wrap; gap: 16px 40px; align-items: flex-start }
.beside svg { flex: 1 1 380px; width: 380px; max-width: 560px }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
td, th { padding: 3px 10px; text-align: right; border-bottom: 1px solid #e4e6ec; vertical-align: top }
.text { text-align: left } .text + .text { white-space: pre-wrap; overflow-wrap: anywhere }
th[colspan] { background: #f1f3f7; font-size: 13px }
summary { cursor: pointer; margin: 8px 0; font-weight: 600 }
.slices { display: grid; gap: 3px; margin-top: 8px; break-inside: avoid; text-align: center }
.slices img { width: 100%; height: 100%; max-height: 400px; object-fit: contain; background: #000 }
.side { writing-mode: vertical-rl; rotate: 180deg }
.key { display: flex; flex-wrap: wrap; gap: 4px 24px; align-items: center; font-size: 13px; break-after: avoid }
.key i { display: inline-block; width: 12px; height: 12px; margin-right: 6px; border: 1px solid #889 }
.scale { width: 320px; margin: 0 30px 0 14px } .bar { height: 12px; border: 1px solid #889 }
.ticks, .ticks span { display: flex; justify-content: space-between; white-space: nowrap }
.ticks span { width: 0; justify-content: center }
@media print { nav { display: none } body { font-size: 12px } .slices img { max-height: 52mm } }
"""
_ASSESSMENTS = (
    "0: the whole scan is aligned",
    "1: aligned locally, in the region named below",
    "2: usable, with a risk of deformation",
    "3: usable for diagnosis only",
    "4: not acceptable",
)
"""The levels by which TG-132 has the outcome of a registration passed on."""
_BLANKS = ("Patient and scans", "Intended use and region", "Comments", "Reviewed by", "Date and signature")


def page(findings: Findings) -> str:
    figures = Figures(findings)
    sections = {
        "Tolerances": _tolerances(findings),
        "Results": f'<div class="beside">{html_table(tables.overview(findings))}{_error_plot(findings)}</div>',
        "Shifts and rotations": _rigid_part(findings),
        "Structures": _structures(findings),
        "Segments": _segments(findings),
        "Landmarks": _landmarks(findings),
        **{figure.title: _figure(figure, figures.views) for figure in figures.all()},
        "Structures that change most": _changed_structures(findings, figures),
        "Least sure places": _least_sure_places(findings, figures),
        "Settings": _settings(findings),
        "Review": _review(),
    }
    sections = {title: body for title, body in sections.items() if body}
    names = [method.name for method in findings.methods]
    title = f"Registration: {' and '.join(names)} compared" if len(names) > 1 else "Registration report"
    if all(method.failed for method in findings.methods):
        title = "Failed registration"
    notes = [f'<p class="note failure">{escape(text)}</p>' for text in findings.failures()]
    notes += [f'<p class="note">{escape(text)}</p>' for text in findings.accuracy()]
    for method in findings.methods:
        if not method.failed:
            kind = "note warning" if findings.misses_tolerance(method) else "note"
            notes.append(f'<p class="{kind}">{escape(findings.verdict(method))}</p>')
    notes += [f'<p class="note warning">{escape(text)}</p>' for text in findings.warnings()]
    notes += [f"<p>{escape(text)}</p>" for text in findings.conditions]
    links = "".join(f'<a href="#s{k}">{name}</a>' for k, name in enumerate(sections))
    body = "\n".join(f'<h2 id="s{k}">{name}</h2>{text}' for k, (name, text) in enumerate(sections.items()))
    return document(title, f"{''.join(notes)}<nav>{links}</nav>\n{body}")


def document(title: str, body: str) -> str:
    """A whole page in our style, for a title that is text and a body that is HTML."""
    title = escape(title)
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; """
        """style-src 'unsafe-inline'">"""
        f"<title>{title}</title><style>{_STYLE}</style></head>\n"
        f"<body><h1>{title}</h1>{body}</body></html>\n"
    )


def html_table(table: tables.TextTable) -> str:
    def line(cells: Sequence[str], tag: str) -> str:
        if len(cells) == 1:
            return f'<tr><th class="text" colspan="{len(table.header)}">{escape(cells[0])}</th></tr>'
        sides = [' class="text"' * (k < table.labels) for k in range(len(cells))]
        texts = [f"<mark>{escape(cell)}</mark>" if cell in table.alarming else escape(cell) for cell in cells]
        return f"<tr>{''.join(f'<{tag}{side}>{text}</{tag}>' for side, text in zip(sides, texts))}</tr>"

    head = f"<thead>{line(table.header, 'th')}</thead>" if any(table.header) else ""
    return f"<table>{head}{''.join(line(row, 'td') for row in table.rows)}</table>"


def _folded(title: str, body: str) -> str:
    return f"<details><summary>{escape(title)}</summary>{body}</details>"


def _error_plot(findings: Findings) -> str:
    """The share of unseen landmarks within each error. Errors before are shown unless they would dwarf the rest."""
    errors = {method.name: method.quality.errors() for method in findings.methods}
    count = len(findings.before.errors())
    if count < 2:
        return ""
    colours = dict(zip(errors, COLOURS)) | {"Before": "#999"}
    if findings.before.errors().max() < 5 * max(part.max() for part in errors.values()):
        errors["Before"] = findings.before.errors()
    shares = np.repeat(np.linspace(0, 100, count + 1), 2)[:-1]
    curves = [Series(name, [0, *np.repeat(np.sort(e), 2)], shares, colour=colours[name]) for name, e in errors.items()]
    return plot(curves, "Landmark error (mm)", "Landmarks within this error (%)")


def _landmarks(findings: Findings) -> str:
    table = tables.landmarks(findings)
    if len(table.rows) > 15:
        return _folded(f"The error at each of {len(table.rows):,} landmarks", html_table(table))
    return html_table(table) if table.rows else ""


def _segments(findings: Findings) -> str:
    if not findings.before.segments:
        return ""
    note = "Volume change is how much larger the transform makes the fixed segment on its way to the moving image."
    note += " Where it is far from the change as drawn, the fit or an outline is off."
    return _with_note(tables.segments(findings), note)


def _tolerances(findings: Findings) -> str:
    case, note = findings.case, "After AAPM TG-132, Table III. Distances are held to "
    note += "the tolerance that was given." if case.tolerance else "the largest voxel dimension."
    if not case.tolerance and case.tolerance_mm > USUAL_VOXEL_MM:
        note += " These voxels are larger than the 2 to 3 mm that it expects, so the tolerance is lenient."
    note += " Landmarks and segments that the fit saw do not count."
    note += " Whether each structure's change of volume is plausible is for the reviewer to judge."
    return _with_note(tables.tolerances(findings), note)


def _rigid_part(findings: Findings) -> str:
    centre = findings.after.rigid_part.centre_mm
    note = "The rigid motion that comes closest to the whole transform, over the body that both scans show. It turns "
    note += f"about the body's middle, at ({', '.join(f'{value:z.1f}' for value in centre)}) mm in the fixed image"
    note += "'s LPS coordinates. Rotations are right-handed: yaw, then pitch, then roll." if len(centre) == 3 else "."
    return _with_note(tables.rigid_part(findings), note)


def _structures(findings: Findings) -> str:
    if not findings.after.structures:
        return ""
    note = (
        "The shift is a structure's mean displacement from the fixed to the moving scan. In body is its length without "
        "the rigid part, and Largest is that of the voxel that moves most. The volume on the other scan comes from the "
        "Jacobian: it is the change that the transform follows, which can be less than a lesion's true growth."
    )
    return _with_note(tables.structures(findings), note)


def _changed_structures(findings: Findings, figures: Figures) -> str:
    """Of those that are drawn on one scan, the few whose volume changes most."""
    described = zip(findings.after.structures, findings.changes())
    ranked = sorted(described, key=lambda pair: -abs(pair[0].volume_change_percent))[:PLACES]
    return "".join(_close_up(figures, Place(np.array(change.centre_mm), text), change.name) for change, text in ranked)


def _least_sure_places(findings: Findings, figures: Figures) -> str:
    places = least_sure_places(findings)
    return "".join(_close_up(figures, place, f"Place {number}") for number, place in enumerate(places, 1))


def _close_up(figures: Figures, place: Place, title: str) -> str:
    figure = figures.close_up(place, title)
    return f"<h3>{escape(title)}</h3>{_figure(figure, figure.views)}"


def _review() -> str:
    levels = "".join(f"<p>&#9744; {level}</p>" for level in _ASSESSMENTS)
    blanks = "".join(f'<p class="blank">{label}</p>' for label in _BLANKS)
    return f'<div class="review"><p>To be filled in by whoever accepts this registration.</p>{levels}{blanks}</div>'


def _with_note(table: tables.TextTable, note: str) -> str:
    return f'{html_table(table)}<p class="small">{escape(note)}</p>'


def _figure(figure: Figure, views: Sequence[SliceView]) -> str:
    def picture(item: tuple[str, SliceView, np.ndarray]) -> str:
        name, view, array = item
        stream = BytesIO()
        view.finish(array).save(stream, "JPEG", quality=88, subsampling=0)
        text = escape(f"{figure.title}: {name} {view.name.lower()}")
        return f'<img alt="{text}" src="data:image/jpeg;base64,{b64encode(stream.getvalue()).decode()}">'

    items = [(name, view, array) for name, row in figure.rows.items() for view, array in zip(views, row)]
    pictures, count = parallel_map(picture, items), len(views)
    if count == 1:
        columns = f"repeat({len(pictures)}, minmax(0, 400px))"
        cells = [*(f"<b>{escape(name)}</b>" for name in figure.rows), *pictures]
    else:
        columns = f"24px repeat({count}, minmax(0, 1fr))"
        cells = ["<b></b>", *(f"<div><b>{view.name}</b> {_position(view)}</div>" for view in views)]
        for k, name in enumerate(figure.rows):
            cells += [f'<b class="side">{escape(name)}</b>', *pictures[k * count : (k + 1) * count]]
    key = [*map(_scale, figure.scales)]
    key += [f'<span><i style="background:{colour}"></i>{meaning}</span>' for colour, meaning in figure.key.items()]
    return (
        f'<p>{escape(figure.caption)}</p><div class="key">{"".join(key)}</div>'
        f'<div class="slices" style="grid-template-columns:{columns}">{"".join(cells)}</div>'
    )


def _position(view: SliceView) -> str:
    """Where the plane lies, as Slicer's slice bars give it."""
    axis = int(np.abs(view.grid.steps[:, 0]).argmax())
    value = view.grid.origin[axis]
    return f'<span class="small">{("RAI", "LPS")[int(value >= 0)][axis]} {abs(value):.1f} mm</span>'


def _scale(scale: Scale) -> str:
    labels = "".join(f"<span>{escape(label)}</span>" for label in scale.labels)
    bar = f'<div class="bar" style="background:linear-gradient(to right,{",".join(scale.colours)})"></div>'
    return f'<div class="scale">{escape(scale.title)}{bar}<div class="ticks">{labels}</div></div>'


def _settings(findings: Findings) -> str:
    case = findings.case
    groups: dict[str, Mapping[str, Any]] = {
        "Images": {"fixed": _describe(case.fixed), "moving": _describe(case.moving)}
    }
    groups |= {method.name: method.settings for method in findings.methods if method.settings}
    groups["Versions"] = versions()
    rows, files = [], []
    for title, settings in groups.items():
        rows.append([title])
        for name, value in _flattened(settings):
            text = _setting(value)
            if text.count("\n") > 3:
                files.append(_folded(f"{title}: {name}", f"<pre>{escape(text)}</pre>"))
            else:
                rows.append([name, text])
    return html_table(tables.TextTable(["", ""], rows, labels=2)) + "".join(files)


def _flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    """Each setting with its name in words. Those of a group get a row each."""
    for key, value in settings.items():
        name = prefix + str(key).replace("_", " ")
        if isinstance(value, Mapping) and value:
            yield from _flattened(value, f"{name}: ")
        else:
            yield name, value


def _setting(value: object) -> str:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Mapping | list | tuple) and not value:
        return "none"
    if isinstance(value, Mapping):
        return ", ".join(f"{name}: {_setting(part)}" for name, part in value.items())
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_setting, value))}]"
    return "none" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)


def _describe(image: sitk.Image) -> str:
    size, spacing = (" x ".join(f"{n:.4g}" for n in part) for part in (image.GetSize(), image.GetSpacing()))
    return f"{size} voxels of {spacing} mm"
