"""The manual as a site: `sphinx-build -W docs build/site`.

The pages are plain Markdown. This file adds what is generated: each command's help, and the public docstrings.
"""

import argparse
import inspect
import re
import sys
from importlib import import_module
from pathlib import Path
from unittest.mock import MagicMock

from docutils import nodes
from latex2mathml.converter import convert
from pygments.lexers.special import TextLexer

sys.path.insert(0, str(Path(__file__).parents[1]))
sys.modules.update({name: MagicMock() for name in ("slicer", "slicer.i18n", "qt", "ctk")})  # Only Slicer has these.

import gpmm
from gpmm.cli.main import COMMANDS

project = html_title = "GPMM for 3D Slicer"
release = gpmm.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
smartquotes = False  # It would turn the two hyphens of an option into a dash.

default_role = "literal"
autodoc_default_options = {"members": True, "member-order": "bysource"}
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"
autodoc_preserve_defaults = True
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_math_renderer = "mathml"  # Browsers draw MathML themselves, so no script is needed.
html_static_path = ["static"]
html_css_files = ["site.css"]
html_show_copyright = html_copy_source = False

SECTIONS = {
    "Main calls": ["gpmm"],
    "Kernels": ["gpmm.kernels"],
    "Transforms": ["gpmm.transforms"],
    "Files": ["gpmm.io"],
    "DICOM RT": ["gpmm.io.dicom_rt"],
    "Slicer": ["gpmm.scene"],
    "Parts": [
        "gpmm.registration.alignment:align,pose_from_landmarks,landmarks_mirrored",
        "gpmm.geometry.metadata:value_kind,set_value_kind",
        "gpmm.io.statismo:write_statismo",
    ],
}
"""For each heading of reference/python.md, the modules whose exports it prints, or some of their names."""


def directives(entry):
    """The autodoc directives for an entry of `SECTIONS`: functions first, and then classes."""
    module_name, _, chosen = entry.partition(":")
    module = import_module(module_name)
    exports = {name: getattr(module, name) for name in (chosen.split(",") if chosen else module.__all__)}
    functions, classes = [], []
    for name in sorted(exports):
        if inspect.isclass(exports[name]):
            classes.append(f".. autoclass:: {module_name}.{name}")
        elif callable(exports[name]) and inspect.isfunction(inspect.unwrap(exports[name])):
            functions.append(f".. autofunction:: {module_name}.{name}")
    return functions + classes


def python_page(page):
    introduction, *sections = re.split(r"^(?=## )", page, flags=re.MULTILINE)
    parts = [introduction]
    for section in sections:
        heading = section.splitlines()[0].removeprefix("## ")
        lines = [line for entry in SECTIONS[heading] for line in directives(entry)]
        parts.append(section + "\n```{eval-rst}\n" + "\n".join(lines) + "\n```\n\n")
    return "".join(parts)


def command_section(parser, level):
    """A parser's description, and a table for each group of its arguments; then the same for its subcommands."""
    formatter = parser._get_formatter()
    positional = [
        formatter._format_args(action, action.dest) for action in parser._actions if not action.option_strings
    ]
    lines = [f"{'#' * level} {parser.prog}", "", f"`{' '.join([parser.prog, *positional])} [OPTIONS]`", ""]
    for paragraph in inspect.cleandoc(parser.description or "").split("\n\n"):
        if re.match(r"\s*gpmm \w+ ", paragraph):
            lines += ["```sh", inspect.cleandoc("\n" + paragraph), "```", ""]
        else:
            lines += [escaped(paragraph), ""]

    subcommands = []
    for group in parser._action_groups:
        rows = []
        for action in group._group_actions:
            if isinstance(action, argparse._SubParsersAction):
                subcommands += action.choices.values()
            elif action.dest != "help" and action.help != argparse.SUPPRESS:
                meaning = formatter._expand_help(action) if action.help else ""
                rows.append(f"| `{formatter._format_action_invocation(action)}` | {escaped(meaning)} |")
        if rows:
            lines += [f"| {group.title[0].upper()}{group.title[1:]} | |", "|---|---|", *rows, ""]
    return "\n".join([*lines, *(command_section(subcommand, level + 1) for subcommand in subcommands)])


def escaped(text):
    """Plain text as Markdown."""
    return re.sub(r"([*_|<$\\])", r"\\\1", text)


def commands_page(page):
    sections = [page]
    for name in COMMANDS:
        module = import_module(f"gpmm.cli.{name}")
        parser = argparse.ArgumentParser(prog=f"gpmm {name}", description=module.__doc__)
        module.add_arguments(parser)
        sections.append(command_section(parser, level=2))
    return "\n".join(sections)


def generate(app, name, source):
    generators = {"reference/python": python_page, "reference/commands": commands_page}
    if name in generators:
        source[0] = generators[name](source[0])


def keep_stars(app, kind, name, value, options, lines):
    """In a docstring, the star of a shape such as (d, *grid.shape) or of a pattern begins no emphasis."""
    for number, line in enumerate(lines):
        if not line.lstrip().startswith((">>>", "...")):
            lines[number] = re.sub(r"""(`.*?`)|(?<=[ ("'])\*(?=[\w./])""", lambda match: match[1] or r"\*", line)


def write_mathml(writer, node):
    display = "block" if isinstance(node, nodes.math_block) else "inline"
    writer.body.append(convert(node.astext(), display=display))
    raise nodes.SkipNode


def setup(app):
    app.connect("source-read", generate)
    app.connect("autodoc-process-docstring", keep_stars, priority=400)  # Before napoleon adds stars of its own.
    app.add_lexer("csv", TextLexer)
    app.add_html_math_renderer("mathml", (write_mathml, None), (write_mathml, None))
