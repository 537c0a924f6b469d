"""Pieces of self-contained HTML, which holds no script and loads nothing. Arguments are plain text unless named so."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from html import escape
from io import BytesIO

from PIL import Image

from gpmm.pictures.colours import ColourBar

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
.beside { display: flex; flex-wrap: wrap; gap: 16px 28px; align-items: flex-start }
.beside > div, svg { max-width: 100% } .beside > svg { flex: 1 1 380px; width: 380px; max-width: 560px }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
td, th { padding: 3px 10px; text-align: right; border-bottom: 1px solid #e4e6ec; vertical-align: top }
.text { text-align: left } .text + .text { white-space: pre-wrap; overflow-wrap: anywhere }
.text:has(+ .text) { white-space: nowrap }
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


def document(title: str, body_html: str) -> str:
    """A whole page in our style."""
    title = escape(title)
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; """
        """style-src 'unsafe-inline'">"""
        f"<title>{title}</title><style>{_STYLE}</style></head>\n"
        f"<body><h1>{title}</h1>{body_html}</body></html>\n"
    )


def note(text: str, kind: str = "") -> str:
    """A sentence that stands out. Its `kind` may be "warning" or "failure"."""
    classes = f"note {kind}".strip()
    return f'<p class="{classes}">{escape(text)}</p>'


def folded(title: str, body_html: str, is_open: bool = False) -> str:
    """A section that opens on a click."""
    tag = "<details open>" if is_open else "<details>"
    return f"{tag}<summary>{escape(title)}</summary>{body_html}</details>"


def legend(bars: Sequence[ColourBar], key: Mapping[str, str]) -> str:
    """Colour bars, and then a swatch for each name and CSS colour of the `key`."""
    parts = []
    for bar in bars:
        gradient = f'<div class="bar" style="background:linear-gradient(to right,{",".join(bar.colours)})"></div>'
        labels = "".join(f"<span>{escape(label)}</span>" for label in bar.labels)
        parts.append(f'<div class="scale">{escape(bar.title)}{gradient}<div class="ticks">{labels}</div></div>')
    for name, colour in key.items():
        parts.append(f'<span><i style="background:{escape(colour)}"></i>{escape(name)}</span>')
    return f'<div class="key">{"".join(parts)}</div>'


def data_url(picture: Image.Image | str, lossy: bool = False) -> str:
    """A picture as an address that holds it: SVG text as it is, and an image as PNG or, if `lossy`, as JPEG."""
    if isinstance(picture, str):
        return f"data:image/svg+xml;base64,{b64encode(picture.encode()).decode()}"
    stream = BytesIO()
    if lossy:
        picture.save(stream, "JPEG", quality=88, subsampling=0)
    else:
        picture.save(stream, "PNG")
    return f"data:image/{'jpeg' if lossy else 'png'};base64,{b64encode(stream.getvalue()).decode()}"


def image_element(picture: Image.Image | str, description: str, lossy: bool = False) -> str:
    return f'<img alt="{escape(description)}" src="{data_url(picture, lossy)}">'
