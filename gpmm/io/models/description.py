"""A model as the description in a .gpmm file, and back."""

from __future__ import annotations

from dataclasses import fields, replace

import numpy as np

from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import LandmarkPairs, Landmarks
from gpmm.geometry.segmentation import Marker, Segment, Segmentation
from gpmm.geometry.surface import Surface
from gpmm.io.files.paths import check_limit
from gpmm.io.models.archive import HINT, ArchiveReader, ArchiveWriter, FormatError, Record
from gpmm.io.models.earlier_versions import DISCRETISATION_BEFORE_VERSION_3, TOLERANCE_BEFORE_VERSION_3
from gpmm.kernels import Kernel
from gpmm.kernels.finite import FiniteKernel
from gpmm.mapping.spline import Spline
from gpmm.models.bases.layout import Layout
from gpmm.models.bases.rules import unwrapped
from gpmm.models.bases.structure import WORKING_COPIES, choose_layout
from gpmm.models.build import METHODS, checked_terms, placed, whole_name
from gpmm.models.low_rank.cholesky import Newton
from gpmm.models.low_rank.growth import checked_target
from gpmm.models.model import Model, fields_of
from gpmm.models.posterior.laplace import FittedModel, Laplace
from gpmm.models.posterior.matched import MatchedModel, PointLaplace
from gpmm.models.reference import Reference, checked_points
from gpmm.models.template import Template
from gpmm.models.terms import ModelTerm, unique_names

MAX_RANK = 100_000_000


def describe(model: Model, archive: ArchiveWriter) -> Record:
    """Everything that a model means, as JSON whose arrays the archive holds."""
    laplace = model.laplace if isinstance(model, FittedModel) else None
    bend = model.bend if isinstance(model, FittedModel) else ()
    matches = model.matches if isinstance(model, MatchedModel) else None
    settings = ("method", "tolerance", "rank", "domain", "pose", "kernel")
    return {
        **{name: archive.encode(getattr(model, name)) for name in settings},
        "surface": archive.record(model.surface, "points", "triangles"),
        "landmarks": archive.record(model.pairs, "fixed", "moving", "labels", "covariances"),
        "laplace": archive.record(laplace, *(field.name for field in fields(Laplace))),
        "bend": [archive.record(spline, "knots", "coefficients") for spline in bend],
        "matches": archive.record(matches, "mode", "points", "noise"),
        "template": None if model.template is None else _describe_template(model.template, archive),
        "layouts": [archive.record(term.layout, "grid", "axis_functions") for term in model.terms],
        "newton": [_describe_newton(term, archive) for term in model.terms],
    }


def _describe_newton(term: ModelTerm, archive: ArchiveWriter) -> Record | None:
    functions = archive.record(term.newton, "pivots", "axes", "weights")
    return None if functions is None else functions | {"error": term.error}


def _describe_template(template: Template, archive: ArchiveWriter) -> Record:
    """A segment's identifier is left out, since Slicer may have made it from a DICOM UID."""
    segmentation = None
    if template.segmentation is not None:
        segments, markers = template.segmentation.segments, template.segmentation.markers
        segmentation = {
            "layers": archive.encode(template.segmentation.layers),
            "segments": [archive.record(segment, "name", "value", "colour", "layer", "tags") for segment in segments],
            "markers": [archive.record(marker, "name", "colour", "points", "tags") for marker in markers],
        }
    return {
        "image": archive.encode(template.image),
        "segmentation": segmentation,
        "landmarks": archive.record(template.landmarks, "points", "labels", "covariances"),
        "landmark_filters": archive.encode(template.landmark_filters),
        "landmark_filter_spacing": archive.encode(template.landmark_filter_spacing),
    }


def described_model(archive: ArchiveReader) -> Model:
    """The model in an archive, with every part checked against the others."""
    description = archive.description
    check_limit(archive.path, description["rank"], MAX_RANK, "coefficients", HINT)
    model = _prior(archive)
    if description["landmarks"]:
        pairs = LandmarkPairs(**archive.values(description["landmarks"]))
        checked = model.posterior(pairs, pose=None)
        # `posterior` raises covariances to today's least uncertainty, and the file's own must stay.
        model = checked if pairs.covariances is None else replace(checked, pairs=pairs)
    model = model.with_pose(archive.decode(description["pose"]))
    if description.get("template"):
        model = model.with_template(_template(description["template"], archive))
    if description.get("laplace"):
        bend = tuple(_spline(record, model.domain.dimension, archive) for record in description.get("bend", ()))
        model = FittedModel(**fields_of(model), laplace=_laplace(description["laplace"], model, archive), bend=bend)
    if description.get("matches"):
        model = MatchedModel(**fields_of(model), matches=_matches(description["matches"], model, archive))
    return model


def _prior(archive: ArchiveReader) -> Model:
    description = archive.description
    reference = Reference(archive.decode(description["domain"]), _surface(description["surface"], archive))
    kernel = placed(archive.decode(description["kernel"]), reference.grid)
    method, tolerance = description["method"], description["tolerance"]
    if tolerance != 0:
        tolerance = checked_target(tolerance, None)
    kernels = checked_terms(kernel)
    names = unique_names(kernels)
    if method != "auto":
        kernels, names = (kernel,), [whole_name(kernel)]
    if method not in METHODS or len(kernels) != len(description["newton"]):
        raise FormatError("its terms do not match its kernel")

    terms = []
    for number, (name, term_kernel) in enumerate(zip(names, kernels)):
        if description["newton"][number] is not None:
            terms.append(_newton_term(name, term_kernel, description["newton"][number], reference, archive))
            continue
        if archive.version < 3:
            layout = _earlier_layout(term_kernel, reference.grid, tolerance)
        else:
            layout = _layout(name, term_kernel, description["layouts"][number], reference.grid.dimension, archive)
        if layout is None:
            raise FormatError(f"the basis of {name} is missing")
        terms.append(ModelTerm.structured(name, term_kernel, layout, reference))
    model = Model(kernel, reference, tuple(terms), method, tolerance)
    if model.rank != description["rank"]:
        raise FormatError("its rank does not match its kernel")
    return model


def _earlier_layout(kernel: Kernel, domain: Grid, tolerance: float) -> Layout | None:
    memory = 8e-9 * WORKING_COPIES * MAX_RANK
    tolerance = tolerance or TOLERANCE_BEFORE_VERSION_3
    return choose_layout(kernel, domain, tolerance, memory, DISCRETISATION_BEFORE_VERSION_3)


def _layout(name: str, kernel: Kernel, record: Record | None, dimension: int, archive: ArchiveReader) -> Layout | None:
    if record is None:
        return None
    layout = Layout(**archive.values(record))
    fits = isinstance(layout.grid, Grid) and layout.grid.dimension == dimension
    if fits and layout.axis_functions is not None:
        fits = [functions.shape[:-1] for functions in layout.axis_functions] == [(n,) for n in layout.grid.shape]
    elif fits and not isinstance(unwrapped(kernel)[1], FiniteKernel):  # The grid holds knots, which take memory.
        fits = dimension * layout.grid.count <= archive.description["rank"]
    if not fits:
        raise FormatError(f"the basis of {name} is malformed, or its rank does not match")
    return layout


def _newton_term(name: str, kernel: Kernel, record: Record, reference: Reference, archive: ArchiveReader) -> ModelTerm:
    pivots, axes, weights = (archive.decode(record[key]) for key in ("pivots", "axes", "weights"))
    d, count = reference.grid.dimension, len(weights)
    has_shapes = pivots.shape == (count, d) and axes.shape == (count,) and weights.ndim == 2
    if not (has_shapes and 0 < weights.shape[1] <= count and axes.dtype.kind == "i" and set(axes) <= set(range(d))):
        raise FormatError(f"the basis of {name} is malformed")
    error = None if record.get("error") is None else float(record["error"])
    return ModelTerm.factored(name, Newton(kernel, pivots, axes, weights), reference, error=error)


def _surface(record: Record | None, archive: ArchiveReader) -> Surface | None:
    if record is None:
        return None
    points = checked_points(archive.decode(record["points"]), "Its surface")
    triangles = archive.decode(record["triangles"])
    if triangles.dtype.kind != "i" or not np.all((triangles >= 0) & (triangles < len(points))):
        raise FormatError("its triangles do not match its vertices")
    return Surface(points, triangles.reshape(-1, 3))


def _template(record: Record, archive: ArchiveReader) -> Template:
    segmentation = landmarks = None
    if record["segmentation"] is not None:
        layers = archive.decode(record["segmentation"]["layers"])
        segments = tuple(Segment(**archive.values(segment)) for segment in record["segmentation"]["segments"])
        markers = tuple(Marker(**archive.values(marker)) for marker in record["segmentation"]["markers"])
        if any(segment.layer not in range(len(layers)) for segment in segments):
            raise FormatError("its segments do not match their layers")
        segmentation = Segmentation(layers, segments, markers)
    if record["landmarks"] is not None:
        landmarks = Landmarks(**archive.values(record["landmarks"], finite=False))
    filters = archive.decode(record["landmark_filters"])
    return Template(
        archive.decode(record["image"]), segmentation, landmarks, filters, record["landmark_filter_spacing"]
    )


def _spline(record: Record, dimension: int, archive: ArchiveReader) -> Spline:
    spline = Spline(archive.decode(record["knots"]), archive.decode(record["coefficients"]))
    if spline.knots.dimension != dimension or spline.coefficients.shape != (dimension, *spline.knots.shape):
        raise FormatError("its bend is malformed")
    return spline


def _laplace(record: Record, model: Model, archive: ArchiveReader) -> Laplace:
    laplace, d = Laplace(**archive.values(record)), model.domain.dimension
    on_lattice = laplace.precision.shape == laplace.covariances.shape == (d, d, laplace.lattice.count)
    if not (on_lattice and laplace.mode.shape == (model.rank,) and laplace.scale > 0):
        raise FormatError("its posterior does not match its kernel")
    return laplace


def _matches(record: Record, model: Model, archive: ArchiveReader) -> PointLaplace:
    matches, d = PointLaplace(**archive.values(record)), model.domain.dimension
    count = len(matches.points)
    if (matches.mode.shape, matches.points.shape, matches.noise.shape) != ((model.rank,), (count, d), (count, d, d)):
        raise FormatError("its matches do not fit its basis")
    if not (count and np.linalg.eigvalsh(matches.noise).min() > 0):
        raise FormatError("the noise of its matches is no covariance")
    return matches
