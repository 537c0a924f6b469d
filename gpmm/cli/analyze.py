"""Analyse a cohort's shape and appearance. See gpmm analyze METHOD --help.

gpmm analyze pca landmarks.csv --report R.json
gpmm analyze pls rats.csv --on log:age_days --subject rat --output growth
gpmm analyze mrf femurs --template z009_R --mirror --output corresponded
"""

from argparse import SUPPRESS, ArgumentParser, Namespace
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from gpmm.cli.console import show, show_progress
from gpmm.errors import InputError
from gpmm.io import Outputs
from gpmm.io.files.results import check_replaceable, new_folder
from gpmm.workflows.analyze import METHODS, TAKES, analyze

_FLAG: dict[str, Any] = {"action": "store_true"}
_OPTIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "against": ("the second block of landmarks (default: the rest)", {"metavar": "5-8"}),
    "align": ("what to remove: rigid keeps size (default similarity)", {"choices": ("similarity", "rigid", "none")}),
    "all_sizes": ("keep specimens whose size suggests another unit", _FLAG),
    "block": ("the first block of landmarks, by numbers or labels", {"metavar": "1-4"}),
    "check_landmarks": ("landmarks on the outlines, which are only scored", {"metavar": "INPUT"}),
    "closed": ("join each outline's ends (default: if they nearly meet)", _FLAG),
    "clusters": ("how many clusters (default: 3 of landmarks; of textures, the best)", {"type": int, "metavar": "N"}),
    "compare": ("score the other method and gpmm fit too", _FLAG),
    "components": ("how many (default: by cross-validation)", {"type": int, "metavar": "N"}),
    "covariates": ("a table of further columns, with a row for each specimen", {"metavar": "TABLE"}),
    "curvature": ("the weight of the curvature cost (default 10; 0 for none)", {"type": float, "metavar": "W"}),
    "group": ("a covariate that sorts the specimens into groups", {"metavar": "COLUMN"}),
    "images": ("images named like the specimens (default: beside them, or in images/)", {"metavar": "FOLDER"}),
    "l1": ("align in the L1 norm, which resists wrong landmarks", _FLAG),
    "landmarks": ("landmark files named like the surfaces (default: beside them)", {"metavar": "FOLDER"}),
    "marks": ("points on each outline (default 64)", {"type": int, "metavar": "N"}),
    "mirror": ("turn over the specimens that are mirror images of the rest", _FLAG),
    "missing": (
        "what to do about missing landmarks (default: refuse)",
        {"choices": ("drop-specimens", "drop-landmarks", "estimate")},
    ),
    "modes": ("how many modes get scores (default 50)", {"type": int, "metavar": "N"}),
    "on": ("covariates: size (the default of pls), columns, log:COLUMN, or all", {"nargs": "+", "metavar": "COLUMN"}),
    "open": ("leave each outline's ends apart", {"action": "store_false", "dest": "closed"}),
    "ratio": ("keep one wavelet coefficient for every R pixels", {"type": float, "metavar": "R"}),
    "ratios": (
        "pixels for each stored number (default: wavelet 1 5 10 20 40, wedgelet 10 20 40 80)",
        {"type": float, "nargs": "+", "metavar": "R"},
    ),
    "search": ("new images, whose landmarks are written to --output", {"nargs": "+", "metavar": "IMAGE"}),
    "space": ("for files that do not say (default LPS)", {"type": str.upper, "choices": ("LPS", "RAS")}),
    "subject": ("the covariate that tells whose repeated scans stay together", {"metavar": "COLUMN"}),
    "template": ("the surface whose mesh the others get (default: the first)", {"metavar": "NAME"}),
}
_PATHS = ("input", "covariates", "images", "landmarks", "check_landmarks", "search")


def add_arguments(parser: ArgumentParser) -> None:
    methods = parser.add_subparsers(dest="method", metavar="METHOD", required=True, title="methods")
    for name, (_, summary) in METHODS.items():
        add = methods.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.").add_argument
        add("input", nargs="+", metavar="INPUT", help="a table, a TPS file, a folder, or one file for each specimen")
        add("--report", metavar="R.html", help="a page with plots and tables or, as .json, every number")
        add("--output", "-o", metavar="FOLDER", help="for both reports, the tables, plots, shapes and images")
        options = list(TAKES[name])
        if "closed" in options:
            options.append("open")
        for option in options:
            purpose, keywords = _OPTIONS[option]
            add(f"--{option.replace('_', '-')}", help=purpose, default=SUPPRESS, **keywords)


def run(arguments: Namespace) -> None:
    from gpmm.analysis.result import REPORT_SUFFIXES

    options = dict(vars(arguments))
    paths = []
    for name in _PATHS:
        given = options.get(name, [])
        paths += [Path(path).expanduser() for path in (given if isinstance(given, list) else [given])]
    method, source, report, folder = map(options.pop, ("method", "input", "report", "output"))
    if "search" in options and not folder:
        raise InputError("--search writes the landmarks that it finds. Name a folder for them with --output.")
    if folder and Path(folder).expanduser().resolve() in [path.resolve() for path in paths]:
        raise InputError(f"{folder} is an input, where results would be taken for specimens. Choose another folder.")
    with new_folder(folder) if folder else nullcontext():
        inputs = [file for path in paths for file in (path.glob("*") if path.is_dir() else [path])]
        # Outputs that cannot be written are refused before the work.
        Outputs((report, REPORT_SUFFIXES), inputs=inputs)
        if folder:
            Outputs((Path(folder, "report.html"), ()))
            check_replaceable(Path(folder).expanduser())
        with show_progress() as progress:
            result = analyze(method, source, progress=progress, **options)
        result.save(report, folder, inputs)
    show(result)
