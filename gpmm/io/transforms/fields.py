"""Images of displacements, and the inverses that Slicer saves as the original with a mark."""

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.io.files.paths import PathLike
from gpmm.io.images import read_with_fields
from gpmm.io.images.nrrd import TURNED_VECTORS
from gpmm.mapping.inversion import invert
from gpmm.mapping.itk import compose
from gpmm.mapping.spline import Spline

_DENSE = 500_000
"""A field of more points is inverted to a tenth of its own spacing."""
_CELLS = 500
"""Any other is inverted to a tenth of its extent over this."""


def read_field(path: PathLike) -> sitk.Transform:
    """The transform whose displacements an image holds."""
    field, header = read_with_fields(path)
    if field.GetNumberOfComponentsPerPixel() != field.GetDimension():
        raise InputError(f"{path} is an image, not a transform or a displacement field. Check the files' order.")
    if not np.isfinite(sitk.GetArrayViewFromImage(field)).all():
        raise InputError(f"{path} has displacements that are not finite. Set them to 0, or save it again.")
    if TURNED_VECTORS in header:
        raise InputError(f"{path} has a measurement frame other than LPS, which Slicer refuses too. Save it in LPS.")
    transform = sitk.DisplacementFieldTransform(sitk.Cast(field, sitk.sitkVectorFloat64))
    return inverse_of(transform) if header.get("displacement field type") == "modeling" else transform


def read_field_image(path: PathLike) -> sitk.Image:
    """The displacements themselves, as an example to learn from."""
    transform = read_field(path)
    if not isinstance(transform, sitk.DisplacementFieldTransform):
        raise InputError(f"{path} is marked as the inverse of its field. Save the example as a plain field.")
    return transform.GetDisplacementField()


def inverse_of(transform: sitk.Transform) -> sitk.Transform:
    """The inverse of a field or a B-spline, continued past its grid smoothly, as in Slicer."""
    if isinstance(transform, sitk.BSplineTransform):
        images = transform.GetCoefficientImages()
        grid = Grid.of(images[0])
        spline = Spline(grid, np.stack([sitk.GetArrayViewFromImage(image) for image in images]))
    else:
        field = transform.GetDisplacementField()
        grid = Grid.of(field)
        if grid.count > _DENSE:
            return invert(transform, grid).transform
        spline = Spline.through(np.moveaxis(sitk.GetArrayViewFromImage(field), -1, 0), grid).faded()
    domain = Grid.around(grid.corners(), min(grid.spacing.min(), grid.extent.max() / _CELLS), grid.direction)
    return invert(compose([spline]), domain, domain).transform
