"""Learn a statistical shape or deformation model.

    gpmm learn results --output femur.gpmm --augment general --report femur.html
    gpmm learn registered_scans --segment bone --output skull.gpmm --mean skull.ply
    gpmm learn mandibles --output mandible.h5
    gpmm learn new_case.ply --update femur.gpmm --output femur.gpmm

EXAMPLES are the folder of gpmm cohort, or meshes in correspondence (files, a folder or a CSV table), or transforms.
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gpmm.cli.console import show_progress
from gpmm.errors import InputError
from gpmm.geometry.procrustes import POSES
from gpmm.io import SURFACE_SUFFIXES, Outputs, write_json, write_surface
from gpmm.io.files.paths import expanded, suffix_of
from gpmm.io.files.text import write_text
from gpmm.io.models import MODEL_SUFFIXES, write_model
from gpmm.workflows.cohort.folder import Folder
from gpmm.workflows.examples import Examples
from gpmm.workflows.learn import learn


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("examples", metavar="EXAMPLES", nargs="+", help="what to learn from")
    add = parser.add_argument_group("outputs, in any combination").add_argument
    add("--output", "-o", metavar="MODEL", help="a .gpmm file, or Statismo's .h5 or .h5.json")
    add("--report", metavar="R.html", help="compactness, generalisation and specificity, as a page or as .json")
    add("--mean", metavar="MESH", help="the mean shape")
    add("--shapes", metavar="FOLDER", help="each example as a mesh, without its pose, as for gpmm analyze")
    add = parser.add_argument_group("the model").add_argument
    add("--reference", metavar="IMAGE_OR_MESH", help="what it is built on (default: the cohort's, or the mean shape)")
    add("--segment", metavar="NAME", help="for registered scans: the shape to learn; bone, a threshold or a segment")
    add("--pose", type=str.lower, choices=(*POSES, "none"), help="what to remove (default rigid; for images, affine)")
    add("--modes", type=int, metavar="N", help="the most modes to keep")
    add("--augment", metavar="PRIOR", help="a preset or a .toml prior to add")
    add("--weight", type=float, help="the factor on its variance (for shapes, it falls with the number of examples)")
    add("--localise", type=float, metavar="MM", help="make points that are further apart independent")
    add("--update", metavar="MODEL", help="add the examples to this learned model")
    add("--doubtful", action="store_true", help="also use a cohort's doubtful cases, and shapes of any size")


def run(arguments: Namespace) -> None:
    if not (arguments.output or arguments.report or arguments.mean or arguments.shapes):
        raise InputError("No output was asked for. Add --output MODEL.gpmm or --report R.html.")
    examples = Examples.of(arguments.examples, arguments.doubtful)
    meshed = arguments.segment or suffix_of(arguments.reference or "", SURFACE_SUFFIXES) or not examples.are_transforms
    if (arguments.mean or arguments.shapes) and not meshed:
        raise InputError(
            "A model of an image's deformations has no shapes. Add --segment bone, or a mesh as --reference."
        )
    if arguments.shapes and arguments.update:
        raise InputError("A model does not keep its earlier examples. Learn from all of them, or leave --shapes out.")
    shapes = _shape_files(arguments.shapes, examples.names) if arguments.shapes else []
    cohorts = [file for given in arguments.examples for file in Folder(expanded(given)).own_files() if file.exists()]
    outputs = Outputs(
        (arguments.output, MODEL_SUFFIXES),
        (arguments.report, (".html", ".htm", ".json")),
        (arguments.mean, SURFACE_SUFFIXES),
        *((path, SURFACE_SUFFIXES) for path in shapes),
        inputs=[*examples.sources, *cohorts, arguments.reference, arguments.augment],
    )
    passed = ("reference", "segment", "pose", "modes", "augment", "weight", "localise", "update", "doubtful")
    with show_progress() as progress:
        model = learn(examples, **{name: getattr(arguments, name) for name in passed}, progress=progress)
    with outputs:
        if arguments.output:
            write_model(model, outputs[arguments.output])
        if arguments.report and suffix_of(arguments.report, (".json",)):
            write_json(model.summary(), outputs[arguments.report])
        elif arguments.report:
            write_text(model.page(), outputs[arguments.report])
        if arguments.mean and model.surface:
            write_surface(model.surface.moved(model.points + model.mean()), outputs[arguments.mean])
        for number, path in enumerate(_shape_files(arguments.shapes, model.example_names) if shapes else ()):
            write_surface(model.shape(number), outputs[path])
    shares = model.variances.cumsum() / model.variances.sum()
    print(
        f"Learned {len(shares)} modes from {model.components.count} examples; "
        f"the first {1 + (shares < 0.95).sum()} hold 95% of their variance."
    )


def _shape_files(folder: str, names: Sequence[str]) -> list[Path]:
    with suppress(OSError):  # The outputs name the cause.
        expanded(folder).mkdir(exist_ok=True)
    return [expanded(folder) / f"{name}.vtp" for name in names]
