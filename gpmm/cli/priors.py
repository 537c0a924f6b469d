"""How build, info and sample are told which model to use."""

from argparse import ArgumentParser, Namespace
from typing import Any

from gpmm.errors import InputError
from gpmm.io.files.paths import PathLike, suffix_of
from gpmm.io.models import MODEL_SUFFIXES, read_model
from gpmm.io.priors import as_prior, is_model_file
from gpmm.io.references import read_reference, read_shape
from gpmm.models.build import METHODS, build
from gpmm.models.model import Model
from gpmm.models.priors.presets import PRESETS, preset_name
from gpmm.models.template import Template
from gpmm.progress import Progress


def add_prior_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("prior", metavar="PRIOR", help=f"a preset ({', '.join(PRESETS)}), a .toml prior or a .gpmm model")
    add(
        "--reference",
        metavar="IMAGE_OR_MESH",
        help="what a preset or a prior file is built on; a .gpmm model lends its domain and its template",
    )
    add("--tolerance", type=float, help="the share of the variance that may be missed, below 1 (default 0.01)")
    add("--rank", type=int, help="the most coefficients to use (default: as many as the tolerance takes)")
    add(
        "--method",
        type=str.lower,
        choices=METHODS,
        help="auto (the default) gives each term the basis that suits it; the others factor the whole kernel at once",
    )
    add("--memory", type=float, metavar="GB", help="the gigabytes that one term may take (default 2)")
    add("--plane", type=float, nargs="+", metavar="X", help="for symmetric: a point and then the normal, in LPS mm")
    add(
        "--bones",
        metavar="SEGMENTATION",
        help="for bones-in-tissue: one segment for each rigid bone (default: found in the CT)",
    )


class PriorSource:
    """The inputs, read and checked. The slow part is left to `model`, so that outputs can be checked in between."""

    def __init__(self, arguments: Namespace) -> None:
        given = {key: getattr(arguments, key) for key in ("tolerance", "rank", "method", "memory")}
        self.settings = {key: value for key, value in given.items() if value is not None}
        self.files: list[PathLike | None] = [arguments.prior, arguments.reference, arguments.bones]
        options = _preset_options(arguments)
        if options and not preset_name(arguments.prior):
            raise InputError("--plane and --bones go with a preset. Leave them out, or put them in the prior file.")
        self.stored = read_model(arguments.prior) if is_model_file(arguments.prior) else None
        if self.stored is None and arguments.reference is None:
            raise InputError(f"{arguments.prior} has to be built on an image or a mesh. Give one with --reference.")
        self._read_reference(arguments.reference)
        if self.stored is None:
            self.prior = as_prior(arguments.prior, self.reference, **options)
            self.settings = self.prior.settings | self.settings
            self.files += self.prior.files
        elif "method" in self.settings:
            raise InputError(
                f"{arguments.prior} keeps the method with which it was built. Build its prior again to change that."
            )
        elif self.reference is not None:
            self.stored.reference.check_same(self.domain, arguments.reference)

    def model(self, progress: Progress) -> Model:
        """The prior built, or the saved model, made more accurate if a tolerance or a rank was given."""
        if self.stored is None:
            model = build(self.prior.kernel, self.domain, **self.settings, progress=progress)
            return model.with_template(self.template)
        if "tolerance" in self.settings or "rank" in self.settings:
            return self.stored.refine(**self.settings, progress=progress)
        return self.stored

    def _read_reference(self, path: PathLike | None) -> None:
        """The `reference` sizes presets, and the model is built on the `domain`. They differ for a model's template."""
        self.template: Template | None = None
        if path is not None and suffix_of(path, MODEL_SUFFIXES):
            lender = read_model(path)
            self.template = lender.template
            self.domain: Any = lender.domain if lender.surface is None else lender.surface
            self.reference: Any = self.domain if lender.template is None else lender.template.image
        else:
            self.domain = self.reference = None if path is None else read_reference(path)


def _preset_options(arguments: Namespace) -> dict[str, Any]:
    options: dict[str, Any] = {}
    if arguments.bones is not None:
        options["bones"] = read_shape(arguments.bones)
    if plane := arguments.plane:
        if len(plane) not in (4, 6):
            raise InputError(f"--plane takes a point and a normal: 6 numbers, or 4 in 2D, not {len(plane)}.")
        dimension = len(plane) // 2
        options |= {"point": plane[:dimension], "normal": plane[dimension:]}
    return options
