"""Build a model of a preset or a prior file over a reference image or mesh.

    gpmm build long-bone --reference femur.ply --output femur.gpmm
    gpmm build prior.toml --reference fixed.nrrd --tolerance 0.001 --output fixed.gpmm
    gpmm build femur.gpmm --tolerance 0.001 --output finer.gpmm
    gpmm build learned.gpmm --output learned.toml
    gpmm build learned.toml --reference learned.gpmm --output edited.gpmm

The presets are general, long-bone, lung, symmetric (with --plane) and bones-in-tissue (on a CT, or with --bones).
An output that ends in .toml gets the terms of the preset or the model as a prior file, to edit and build again.
"""

from argparse import ArgumentParser, Namespace

from gpmm.cli.console import show_progress
from gpmm.cli.priors import PriorSource, add_prior_arguments
from gpmm.io.files.atomic import Outputs
from gpmm.io.files.paths import suffix_of
from gpmm.io.models import MODEL_SUFFIXES, write_model
from gpmm.io.priors import write_prior_files
from gpmm.models.priors.terms import split_levels


def add_arguments(parser: ArgumentParser) -> None:
    add_prior_arguments(parser)
    parser.add_argument(
        "--output", "-o", required=True, metavar="MODEL.gpmm", help="the model file to write, or a .toml prior file"
    )


def run(arguments: Namespace) -> None:
    source = PriorSource(arguments)
    outputs = Outputs((arguments.output, (*MODEL_SUFFIXES, ".toml")), inputs=source.files)
    if suffix_of(arguments.output, [".toml"]):
        prior = split_levels(source.prior.terms) if source.stored is None else source.stored
        settings = {key: value for key, value in source.settings.items() if key != "memory"}
        print(write_prior_files(prior, arguments.output, source.reference, settings, source.files), end="")
        return
    with show_progress() as progress:
        model = source.model(progress)
        progress(1, "Measuring the error")
        accuracy = model.accuracy
    with outputs:
        write_model(model, outputs[arguments.output])
    print(accuracy)
