"""What the commands that score a result share. Importing this costs next to nothing."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from gpmm.cli.console import show
from gpmm.io import VOLUME_SUFFIXES, Outputs, write_image

if TYPE_CHECKING:
    from gpmm.evaluation.report.saving import Report

PAIR = ("FIXED", "MOVING")
REPORT_SUFFIXES = (".html", ".htm", ".json")


def add_check_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("data that is only scored").add_argument
    add("--check-landmarks", nargs=2, metavar=PAIR, help="points, paired by label or by order")
    add("--check-segments", nargs=2, metavar=PAIR, help="segmentations or label maps, paired by name or value")
    for side in ("fixed", "moving"):
        purpose = f"lesions or organs of the {side} scan, to follow to the other"
        add(f"--{side}-structures", metavar="FILE", help=purpose)
    add("--tolerance", type=float, metavar="MM", help="what distances are held to (default: the largest voxel side)")


def check_options(arguments: Namespace) -> dict[str, Any]:
    """The arguments that `gpmm.evaluate`, `gpmm.assess` and `gpmm.compare` have in common."""
    names = (
        "check_landmarks",
        "check_segments",
        "fixed_structures",
        "moving_structures",
        "tolerance",
        "landmark_space",
    )
    return {name: getattr(arguments, name) for name in names}


def check_files(arguments: Namespace) -> list[str]:
    """The files of the data that is only scored."""
    pairs = [*(arguments.check_landmarks or ()), *(arguments.check_segments or ())]
    return [*pairs, *filter(None, (arguments.fixed_structures, arguments.moving_structures))]


def add_output_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("outputs, besides the printed table").add_argument
    add("--report", metavar="R.html", help="a page with pictures or, as .json, every number")
    add("--table", metavar="T.csv", help="the headline numbers, one row for each method")
    add("--difference", metavar="IMAGE", help="the warped moving image minus the fixed one; 0 where either has no data")


def report(arguments: Namespace, work: Callable[[], Report]) -> None:
    """Check the outputs, do the work, write them and print the findings."""
    suffixes = {"report": REPORT_SUFFIXES, "table": (".csv",), "difference": VOLUME_SUFFIXES}
    inputs = []
    for name, value in vars(arguments).items():
        if name not in suffixes:
            inputs += value if isinstance(value, list) else [value]
    # Working inside the block lets a termination signal clean up, too.
    with Outputs(*((getattr(arguments, name), suffixes[name]) for name in suffixes), inputs=inputs) as outputs:
        findings = work()
        for path in filter(None, (arguments.report, arguments.table)):
            findings.save(outputs[path])
        if arguments.difference:
            write_image(findings.difference(), outputs[arguments.difference])
    show(findings)
