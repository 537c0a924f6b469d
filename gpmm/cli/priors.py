"""How build, info and sample are told which model to use."""

from argparse import ArgumentParser, Namespace
from typing import Any

from gpmm.errors import InputError
from gpmm.io.models import read_model
from gpmm.io.priors import as_prior, is_model_file, read_reference, read_shape
from gpmm.models.build import METHODS, build
from gpmm.models.model import Model
from gpmm.models.priors.presets import PRESETS, preset_name
from gpmm.progress import Progress


def add_prior_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("prior", metavar="PRIOR", help=f"a preset ({', '.join(PRESETS)}), a .toml prior or a .gpmm model")
    add("--reference", metavar="IMAGE_OR_MESH", help="what a preset or a prior is built on")
    add("--tolerance", type=float, help="the share of the variance that may be missed (default 0.01)")
    add("--rank", type=int, help="the most coefficients to use")
    add("--method", type=str.lower, choices=METHODS, help="how to find the basis (default auto)")
    add("--memory", type=float, metavar="GB", help="the memory that one term may take (default 2)")
    add("--plane", type=float, nargs="+", metavar="X", help="for symmetric: a point and then the normal, in LPS")
    add("--bones", metavar="SEGMENTATION", help="for bones-in-tissue: one segment for each rigid bone")


class PriorSource:
    """The inputs, read and checked. The slow part is left to `model`, so that outputs can be checked in between."""

    def __init__(self, arguments: Namespace) -> None:
        given = {key: getattr(arguments, key) for key in ("tolerance", "rank", "method", "memory")}
        self.settings = {key: value for key, value in given.items() if value is not None}
        self.files: list[Any] = [arguments.prior, arguments.reference, arguments.bones]
        prior, options = arguments.prior, _preset_options(arguments)
        if options and not preset_name(prior):
            raise InputError("--plane and --bones go with a preset. Leave them out, or put them in the prior file.")
        self.stored = read_model(prior) if is_model_file(prior) else None
        if self.stored is None and arguments.reference is None:
            raise InputError(f"{prior} has to be built on an image or a mesh. Give one with --reference.")
        self.reference = None if arguments.reference is None else read_reference(arguments.reference)
        if self.stored is None:
            read = as_prior(prior, self.reference, **options)
            self.kernel, self.settings = read.kernel, read.settings | self.settings
            self.files += read.files
        elif "method" in self.settings:
            raise InputError(f"{prior} keeps the method with which it was built. Build its prior again to change that.")
        elif self.reference is not None:
            self.stored.reference.check_same(self.reference, arguments.reference)

    def model(self, progress: Progress) -> Model:
        if self.stored is None:
            return build(self.kernel, self.reference, **self.settings, progress=progress)
        wanted = self.settings.keys() & {"tolerance", "rank"}
        return self.stored.refine(**self.settings, progress=progress) if wanted else self.stored


def _preset_options(arguments: Namespace) -> dict[str, Any]:
    options = {} if arguments.bones is None else {"bones": read_shape(arguments.bones)}
    if plane := arguments.plane:
        if len(plane) not in (4, 6):
            raise InputError(f"--plane takes a point and a normal: 6 numbers, or 4 in 2D, not {len(plane)}.")
        options |= {"point": plane[: len(plane) // 2], "normal": plane[len(plane) // 2 :]}
    return options
