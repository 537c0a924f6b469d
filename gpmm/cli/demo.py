"""Generate two different CT-like forearms, register them, and show the result. Needs no data."""

import argparse
from pathlib import Path

from gpmm.cli.console import show_progress
from gpmm.workflows.demo import PICTURE, run_demo


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", default="gpmm-demo", metavar="DIR", help="the folder to write to (default: gpmm-demo)"
    )


def run(arguments: argparse.Namespace) -> None:
    with show_progress() as progress:
        report = run_demo(arguments.output, progress=progress)
    print(f"Registered two forearms in {report['seconds']:.1f} s.\n\n{'':<20}{'before':>8}{'after':>8}")
    print(f"{'Landmark error (mm)':<20}{report['landmark_error_before']:8.2f}{report['landmark_error_after']:8.2f}")
    for name, before in report["dice_before"].items():
        print(f"{f'Dice, {name}':<20}{before:8.2f}{report['dice_after'][name]:8.2f}")
    print(f"\nOpen {Path(arguments.output, PICTURE)}. The scans, the transform and report.json are beside it.")
