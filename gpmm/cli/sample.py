"""Draw random deformations from a model, to see what it allows.

    gpmm sample femur.gpmm --output sample.ply --count 5
    gpmm sample lung --reference fixed.nrrd --output sample.nrrd
    gpmm sample fixed.gpmm --mode 1 --amount -2 --output mode.h5

The ending of --output chooses what is written: the deformed reference mesh, the transform, or the deformed
reference image, which needs --reference. Several samples are numbered: sample_1.ply, sample_2.ply.
"""

import warnings
from argparse import ArgumentParser, Namespace
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from gpmm.cli.console import show_progress
from gpmm.cli.priors import PriorSource, add_prior_arguments
from gpmm.errors import GPMMWarning, InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.procrustes import apply_pose
from gpmm.geometry.segmentation import is_label_map
from gpmm.io import (
    IMAGE_SUFFIXES,
    SURFACE_SUFFIXES,
    TRANSFORM_SUFFIXES,
    Outputs,
    write_image,
    write_surface,
    write_transform,
)
from gpmm.io.files.paths import suffix_of
from gpmm.models.model import Model
from gpmm.transforms import jacobian_range, warp_image, warp_labels

MAX_COUNT = 1000
MAX_MODE = 100
_SUFFIXES = (*SURFACE_SUFFIXES, *TRANSFORM_SUFFIXES, *IMAGE_SUFFIXES)


def add_arguments(parser: ArgumentParser) -> None:
    add_prior_arguments(parser)
    parser.add_argument("--output", "-o", required=True, metavar="FILE", help="a mesh, a transform or an image")
    parser.add_argument("--seed", type=int, default=0, help="another seed gives other samples (default 0)")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--count", type=int, default=1, help=f"how many to draw, at most {MAX_COUNT:,} (default 1)")
    choice.add_argument(
        "--mode", type=int, metavar="N", help=f"write the Nth principal mode instead, up to {MAX_MODE}; 0 is the mean"
    )
    parser.add_argument("--amount", type=float, default=3, help="the mode's standard deviations (default 3)")


def run(arguments: Namespace) -> None:
    if not (1 <= arguments.count <= MAX_COUNT and 0 <= (arguments.mode or 0) <= MAX_MODE and arguments.seed >= 0):
        raise InputError(f"Give a --count from 1 to {MAX_COUNT:,}, a --mode up to {MAX_MODE}, and no negative number.")
    source = PriorSource(arguments)
    paths = _numbered(Path(arguments.output), arguments.count)
    outputs = Outputs(*((path, _SUFFIXES) for path in paths), inputs=source.files)
    as_mesh = suffix_of(arguments.output, SURFACE_SUFFIXES)
    as_transform = suffix_of(arguments.output, TRANSFORM_SUFFIXES)
    if not (as_mesh or as_transform or isinstance(source.reference, sitk.Image)):
        raise InputError("A deformed image needs the model's image: give it with --reference, or ask for a transform.")
    rng = np.random.default_rng(arguments.seed)
    with show_progress() as progress, outputs:
        model = source.model(progress)
        for number, path in enumerate(paths):
            progress(number / len(paths), "Sampling")
            coefficients = model.draw(rng) if arguments.mode is None else _mode(model, arguments.mode, arguments.amount)
            if as_mesh:
                if model.surface is None:
                    raise InputError("The model was built on an image, not a mesh. Ask for a transform or an image.")
                write_surface(model.surface.moved(model.instance(coefficients)), outputs[path])
                continue
            transform = model.transform(coefficients)
            jacobian = jacobian_range(transform, model.reference.lattice(10**6))
            if jacobian.folds:
                share = 100 * jacobian.folds / jacobian.voxels
                message = f"{path.name} folds {share:.2g}% of the space. A smaller sd folds less."
                warnings.warn(message, GPMMWarning, stacklevel=1)
            if as_transform:
                write_transform(transform, outputs[path])
            else:
                write_image(_deformed(source.reference, transform, model.pose), outputs[path])


def _numbered(path: Path, count: int) -> list[Path]:
    """The path itself for one sample, and otherwise a numbered path for each."""
    if count == 1:
        return [path]
    cut = len(path.name) - len(suffix_of(path, _SUFFIXES) or "")
    return [path.with_name(f"{path.name[:cut]}_{n:0{len(str(count))}}{path.name[cut:]}") for n in range(1, count + 1)]


def _mode(model: Model, number: int, amount: float) -> np.ndarray:
    """The coefficients of a principal mode, counted from 1, at `amount` standard deviations."""
    if number == 0:
        return model.mean_coefficients
    modes = model.modes(number).coefficients
    if len(modes) < number:
        raise InputError(f"The model has only {len(modes)} modes. Choose one of those.")
    return model.mean_coefficients + amount * modes[-1]


def _deformed(image: sitk.Image, transform: sitk.Transform, pose: np.ndarray | None) -> sitk.Image:
    """The reference carried to where the transform takes it."""
    grid = Grid.of(image)
    target = grid if pose is None else Grid.around(apply_pose(pose, grid.corners()), grid.spacing.min())
    warp = warp_labels if is_label_map(image) else warp_image
    with warnings.catch_warnings(action="ignore", category=GPMMWarning):  # Any folds have been named.
        return warp(image, transform, target, inverse=True)
