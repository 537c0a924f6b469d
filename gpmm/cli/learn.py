"""Learn a statistical model of shapes or of deformations, or one that segments new scans.

    gpmm learn results --output femur.gpmm --augment general --report femur.html
    gpmm learn registered_scans --segment bone --output skull.gpmm --mean skull.ply
    gpmm learn --atlases labelled_scans --output head.gpmm
    gpmm learn new_case.ply --update femur.gpmm --output femur.gpmm

EXAMPLES are the folder of gpmm cohort, or meshes in correspondence (files, a folder or a CSV table), or transforms.
Deformations also teach a kernel: how much each place varies, at each scale and in which direction. Labelled scans are
registered three times each, and give a model that holds their mean image and fused labels, for gpmm segment --model.
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gpmm.cli.console import show_progress
from gpmm.cli.segment import add_atlas_arguments, atlas_files, given_atlases
from gpmm.errors import InputError
from gpmm.geometry.labels import counted
from gpmm.geometry.procrustes import POSES
from gpmm.io import SURFACE_SUFFIXES, Outputs, write_json, write_surface
from gpmm.io.files.paths import expanded, suffix_of
from gpmm.io.files.text import write_text
from gpmm.io.models import MODEL_SUFFIXES, write_model
from gpmm.kernels import VaryingBSpline
from gpmm.workflows.cohort.folder import Folder
from gpmm.workflows.examples import Examples
from gpmm.workflows.learn import atlas_name, learn
from gpmm.workflows.learned import Learned

_OPTIONS = (
    *("reference", "segment", "pose", "modes", "augment", "weight", "localise", "update", "doubtful"),
    *("detail", "workers", "scheduler"),
)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("examples", metavar="EXAMPLES", nargs="*", help="what to learn from, unless it is atlases")
    add_atlas_arguments(parser)
    add = parser.add_argument_group("outputs, in any combination").add_argument
    add("--output", "-o", metavar="MODEL", help="a .gpmm file, or Statismo's .h5 or .h5.json")
    add("--report", metavar="R.html", help="compactness, generalisation and specificity, as a page or as .json")
    add("--mean", metavar="MESH", help="the mean shape")
    add("--shapes", metavar="FOLDER", help="each example as a mesh, without its pose, as for gpmm analyze")
    add = parser.add_argument_group("the model").add_argument
    add(
        "--reference",
        metavar="IMAGE_OR_MESH",
        help="what it is built on (default: the cohort's, or the mean); with atlases, this image is saved in it",
    )
    add("--segment", metavar="NAME", help="for scans: the shape to learn; bone, a threshold or a segment")
    add("--pose", type=str.lower, choices=(*POSES, "none"), help="what to remove (default rigid; for images, affine)")
    add("--modes", type=int, metavar="N", help="the most modes to keep (default: all)")
    add("--detail", type=float, metavar="MM", help="the finest scale of deformations (default: a registration's)")
    add("--augment", metavar="PRIOR", help="a preset or a .toml prior to add, in place of a learned kernel; or none")
    add("--weight", type=float, help="the factor on its variance (default 2 / (2 + examples); for deformations, 1)")
    add("--localise", type=float, metavar="MM", help="make points that are further apart independent")
    add("--update", metavar="MODEL", help="add the examples to this learned model, which may also be the output")
    add("--doubtful", action="store_true", help="also use a cohort's doubtful cases, and shapes of any size")


def run(arguments: Namespace) -> None:
    if not (arguments.output or arguments.report or arguments.mean or arguments.shapes):
        raise InputError("No output was asked for. Add --output MODEL.gpmm or --report R.html.")
    atlases = given_atlases(arguments)
    if bool(atlases) == bool(arguments.examples):
        raise InputError("Give either EXAMPLES, such as a cohort's folder, or labelled scans with --atlases.")
    inputs = [arguments.reference, arguments.augment, *atlas_files(arguments, atlases)]
    if atlases:
        examples = None
        names = [atlas_name(index) for index in range(len(atlases))]
        are_shapes = bool(arguments.segment)
    else:
        examples = Examples.of(arguments.examples, arguments.doubtful)
        names = examples.names
        has_mesh = suffix_of(arguments.reference or "", SURFACE_SUFFIXES)
        are_shapes = bool(arguments.segment or has_mesh or not examples.are_transforms)
        inputs += examples.sources
        inputs += [file for path in arguments.examples for file in Folder(expanded(path)).own_files() if file.exists()]
    _check_outputs(arguments, are_shapes, has_atlases=bool(atlases))
    shape_files = _shape_files(arguments.shapes, names) if arguments.shapes else []
    outputs = Outputs(
        (arguments.output, MODEL_SUFFIXES),
        (arguments.report, (".html", ".htm", ".json")),
        (arguments.mean, SURFACE_SUFFIXES),
        *((path, SURFACE_SUFFIXES) for path in shape_files),
        inputs=inputs,
    )
    options = {name: getattr(arguments, name) for name in _OPTIONS}
    with show_progress() as progress:
        model = learn(examples, atlases=atlases or None, **options, progress=progress)
    with outputs:
        if arguments.output:
            write_model(model, outputs[arguments.output])
        if arguments.report and suffix_of(arguments.report, (".json",)):
            write_json(model.summary(), outputs[arguments.report])
        elif arguments.report:
            write_text(model.page(), outputs[arguments.report])
        if arguments.mean and model.surface:
            write_surface(model.surface.moved(model.points + model.mean()), outputs[arguments.mean])
        if arguments.shapes:
            for number, path in enumerate(_shape_files(arguments.shapes, model.example_names)):
                write_surface(model.shape(number), outputs[path])
    print(_described(model))


def _check_outputs(arguments: Namespace, are_shapes: bool, has_atlases: bool) -> None:
    """Refuse what could not be written, before the work."""
    if (arguments.mean or arguments.shapes) and not are_shapes:
        raise InputError(
            "A model of an image's deformations has no shapes. Add --segment bone, or a mesh as --reference."
        )
    if arguments.shapes and arguments.update:
        raise InputError("A model does not keep its earlier examples. Learn from all of them, or leave --shapes out.")
    if has_atlases and not are_shapes and arguments.output and suffix_of(arguments.output, (".h5", ".h5.json")):
        raise InputError(f"{arguments.output} cannot hold a template and its labels. End its name with .gpmm.")


def _described(model: Learned) -> str:
    shares = model.variances.cumsum() / model.variances.sum()
    lines = [
        f"Learned {counted(len(shares), 'mode')} from {model.components.count} examples; "
        f"95% of their variance takes {counted(1 + int((shares < 0.95).sum()), 'mode')}."
    ]
    if levels := [node for node in model.kernel.walk() if isinstance(node, VaryingBSpline)]:
        amplitudes = ", ".join(f"{level.sd:.2g} mm at {level.spacing:.3g} mm" for level in levels)
        lines.append(f"The learned kernel's standard deviations, by knot spacing: {amplitudes}.")
    if model.template is not None:
        lines.append("The model holds a labelled template. Segment a scan with: gpmm segment SCAN --model MODEL")
    return "\n".join(lines)


def _shape_files(folder: str, names: Sequence[str]) -> list[Path]:
    with suppress(OSError):  # The outputs name the cause.
        expanded(folder).mkdir(exist_ok=True)
    return [expanded(folder) / f"{name}.vtp" for name in names]
