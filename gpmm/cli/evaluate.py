"""Score a transform from fixed to moving points: accuracy, folds, inverse consistency and similarity.

gpmm evaluate fixed.nrrd moving.nrrd --transform T.h5 --check-landmarks F.mrk.json M.mrk.json --report R.html
"""

import argparse
from collections.abc import Callable

from gpmm.evaluation.findings import REPORT_SUFFIXES, Findings
from gpmm.io import Outputs
from gpmm.workflows.evaluate import evaluate

_PAIR = ("FIXED", "MOVING")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("fixed", help="the fixed image")
    parser.add_argument("moving", help="the moving image")
    parser.add_argument(
        "--transform",
        required=True,
        metavar="FILE",
        help=".h5, .tfm, a displacement field or TransformParameters.N.txt",
    )
    parser.add_argument("--inverse", metavar="FILE", help="a transform the other way, to test against the first")
    parser.add_argument("--space", type=str.upper, choices=("LPS", "RAS"), help="of landmark files that state none")
    add_scoring_arguments(parser)
    fit = parser.add_argument_group("data that the fit saw, whose scores are labelled")
    fit.add_argument("--fit-landmarks", nargs=2, metavar=_PAIR)
    fit.add_argument("--fit-segments", nargs=2, metavar=_PAIR)
    fit.add_argument("--fixed-mask", metavar="FILE", help="similarity is measured inside it")


def add_scoring_arguments(parser: argparse.ArgumentParser) -> None:
    scoring = parser.add_argument_group("scoring")
    scoring.add_argument("--check-landmarks", nargs=2, metavar=_PAIR, help="landmarks that are only scored")
    scoring.add_argument("--check-segments", nargs=2, metavar=_PAIR, help="segmentations that are only scored")
    scoring.add_argument("--report", metavar="FILE", help="a page with pictures (.html), or all numbers (.json)")
    scoring.add_argument("--table", metavar="FILE", help="the headline numbers, one row for each method (.csv)")


def run(arguments: argparse.Namespace) -> None:
    options = {name: value for name, value in vars(arguments).items() if name not in ("report", "table")}
    report(arguments, lambda: evaluate(**options))


def report(arguments: argparse.Namespace, work: Callable[[], Findings]) -> None:
    """Check the outputs, do the work, write them and print the findings."""
    given = [value for name, value in vars(arguments).items() if name not in ("report", "table")]
    inputs = [item for value in given for item in (value if isinstance(value, list) else [value])]
    # Working inside the block lets a termination signal clean up, too.
    with Outputs((arguments.report, REPORT_SUFFIXES), (arguments.table, (".csv",)), inputs=inputs) as outputs:
        findings = work()
        for path in filter(None, (arguments.report, arguments.table)):
            findings.save(outputs[path])
    print("".join(c if c.isprintable() or c == "\n" else " " for c in str(findings)))
