"""What the commands that score a result share. Importing this costs next to nothing."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from gpmm.cli.console import show
from gpmm.io import Outputs

if TYPE_CHECKING:
    from gpmm.evaluation.findings import Findings

PAIR = ("FIXED", "MOVING")
REPORT_SUFFIXES = (".html", ".htm", ".json")


def add_check_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("data that is only scored").add_argument
    add("--check-landmarks", nargs=2, metavar=PAIR, help="points, paired by label or by order")
    add("--check-segments", nargs=2, metavar=PAIR, help="segmentations or label maps, paired by name or value")


def check_options(arguments: Namespace) -> dict[str, Any]:
    """The arguments that `gpmm.evaluate`, `gpmm.assess` and `gpmm.compare` have in common."""
    return {name: getattr(arguments, name) for name in ("check_landmarks", "check_segments", "landmark_space")}


def add_output_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("outputs, besides the printed table").add_argument
    add("--report", metavar="R.html", help="a page with pictures or, as .json, every number")
    add("--table", metavar="T.csv", help="the headline numbers, one row for each method")


def report(arguments: Namespace, work: Callable[[], Findings]) -> None:
    """Check the outputs, do the work, write them and print the findings."""
    given = [value for name, value in vars(arguments).items() if name not in ("report", "table")]
    inputs = [item for value in given for item in (value if isinstance(value, list) else [value])]
    # Working inside the block lets a termination signal clean up, too.
    with Outputs((arguments.report, REPORT_SUFFIXES), (arguments.table, (".csv",)), inputs=inputs) as outputs:
        findings = work()
        for path in filter(None, (arguments.report, arguments.table)):
            findings.save(outputs[path])
    show(findings)
