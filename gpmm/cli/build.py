"""Build a model of a preset or a prior file over a reference image or mesh.

    gpmm build long-bone --reference femur.ply --output femur.gpmm
    gpmm build prior.toml --reference fixed.nrrd --tolerance 0.001 --output fixed.gpmm
    gpmm build femur.gpmm --tolerance 0.001 --output finer.gpmm

The presets are general, long-bone, lung, symmetric (with --plane) and bones-in-tissue (with --bones).
"""

from argparse import ArgumentParser, Namespace

from gpmm.cli.console import show_progress
from gpmm.cli.priors import PriorSource, add_prior_arguments
from gpmm.io.files.atomic import Outputs
from gpmm.io.models import MODEL_SUFFIXES, write_model


def add_arguments(parser: ArgumentParser) -> None:
    add_prior_arguments(parser)
    parser.add_argument("--output", "-o", required=True, metavar="MODEL.gpmm", help="the model file to write")


def run(arguments: Namespace) -> None:
    source = PriorSource(arguments)
    outputs = Outputs((arguments.output, MODEL_SUFFIXES), inputs=source.files)
    with show_progress() as progress:
        model = source.model(progress)
        progress(1, "Measuring the error")
        accuracy = model.accuracy
    with outputs:
        write_model(model, outputs[arguments.output])
    print(accuracy)
