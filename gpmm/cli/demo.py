"""Generate two different CT-like forearms, register them, and show the result. Needs no data."""

import argparse
from pathlib import Path

from gpmm.cli.console import show_progress
from gpmm.pictures.tables import TextTable
from gpmm.workflows.demo import PICTURE, run_demo


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", default="gpmm-demo", metavar="DIR", help="the folder to write to (default: gpmm-demo)"
    )


def run(arguments: argparse.Namespace) -> None:
    with show_progress() as progress:
        report = run_demo(arguments.output, progress=progress)
    rows = [["Landmark error (mm)", f"{report['landmark_error_before']:.2f}", f"{report['landmark_error_after']:.2f}"]]
    for name, before in report["dice_before"].items():
        rows.append([f"Dice, {name}", f"{before:.2f}", f"{report['dice_after'][name]:.2f}"])
    print(f"Registered two forearms in {report['seconds']:.1f} s.\n")
    print(TextTable(["", "before", "after"], rows))
    print(f"\nOpen {Path(arguments.output, PICTURE)}. The scans, the transform and report.json are beside it.")
