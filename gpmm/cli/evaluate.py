"""Score a transform from fixed to moving points: accuracy, folds, inverse consistency and similarity.

gpmm evaluate fixed.nrrd moving.nrrd --transform T.h5 --check-landmarks F.mrk.json M.mrk.json --report R.html
"""

from argparse import ArgumentParser, Namespace

from gpmm.cli import scoring
from gpmm.evaluation.report.saving import Report
from gpmm.io import read_image
from gpmm.workflows.evaluate import evaluate


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("fixed", metavar="FIXED", help="the fixed image")
    add("moving", metavar="MOVING", help="the moving image")
    add("--transform", required=True, metavar="T", help=".h5, .tfm, REG.dcm, a field or TransformParameters.N.txt")
    add("--inverse", metavar="I", help="the transform of a second registration, with the scans exchanged")
    add("--landmark-space", type=str.upper, choices=("LPS", "RAS"), help="for files that do not say (default LPS)")
    for side in ("fixed", "moving"):
        add(f"--{side}-series", metavar="N", help="the series to read, if the DICOM folder holds several")
    scoring.add_check_arguments(parser)
    add = parser.add_argument_group("data that the fit saw, whose scores are labelled").add_argument
    add("--fit-landmarks", nargs=2, metavar=scoring.PAIR, help="the points that guided it")
    add("--fit-segments", nargs=2, metavar=scoring.PAIR, help="the segmentations that guided it")
    add("--fixed-mask", metavar="FILE", help="similarity is measured inside it")
    scoring.add_output_arguments(parser)


def run(arguments: Namespace) -> None:
    def work() -> Report:
        return evaluate(
            read_image(arguments.fixed, arguments.fixed_series),
            read_image(arguments.moving, arguments.moving_series),
            arguments.transform,
            inverse=arguments.inverse,
            fit_landmarks=arguments.fit_landmarks,
            fit_segments=arguments.fit_segments,
            fixed_mask=arguments.fixed_mask,
            **scoring.check_options(arguments),
        )

    scoring.report(arguments, work)
