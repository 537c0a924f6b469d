"""Surface fits, segmenting, cohorts, learning and analyses."""

from dataclasses import dataclass

import SimpleITK as sitk

import gpmm
from gpmm.analysis.result import Analysis
from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.mesh import Mesh
from gpmm.geometry.segmentation import Segment, Segmentation, default_colour
from gpmm.geometry.surface import Surface
from gpmm.io.files.paths import PathLike
from gpmm.io.priors import read_reference
from gpmm.pictures.charts import Chart, Series
from gpmm.pictures.tables import TextTable, cell_text
from gpmm.progress import Progress, part
from gpmm.scene.jobs.data import Keywords, PackedModel, PriorData, ReferenceData, Summary, unpacked
from gpmm.workflows.learn import CURVES
from gpmm.workflows.segment.atlases import Atlases


@dataclass(frozen=True)
class FittedSurfaces:
    surface: Surface
    healthy: Surface | None
    summary: Summary


@dataclass(frozen=True)
class CohortResult:
    table: TextTable
    template: sitk.Image | Surface | None
    counts: dict[str, int]


@dataclass(frozen=True)
class LearningResult:
    model: PackedModel
    plots: dict[str, Chart]
    summary: Summary


def fit(
    reference: ReferenceData | PackedModel,
    target: ReferenceData,
    model: PriorData,
    options: Keywords,
    progress: Progress,
) -> FittedSurfaces:
    result = gpmm.fit(unpacked(reference), target, model=unpacked(model), **options, progress=part(progress, 0, 0.8))
    progress(0.8, "Finding the uncertainty")
    return FittedSurfaces(
        result.annotated(), None if options["pathology"] is None else result.healthy, result.summary()
    )


def fill(surface: Surface, name: str, grid: Grid, progress: Progress) -> Segmentation:
    """The voxels of a grid whose centres lie inside a closed surface."""
    from vtkmodules.util.numpy_support import vtk_to_numpy
    from vtkmodules.vtkImagingStencil import vtkImageStencilToImage, vtkPolyDataToImageStencil

    from gpmm.geometry.polydata import to_polydata

    progress(0, "Filling")
    if Mesh.of(surface).boundary.any():
        raise InputError(f"{name} is not closed, so it has no inside. Fit a closed reference.")
    stencil = vtkPolyDataToImageStencil()
    stencil.SetInputData(to_polydata(surface.moved(grid.to_index(surface.points)[:, ::-1])))
    stencil.SetOutputWholeExtent([end for length in grid.shape[::-1] for end in (0, length - 1)])
    painter = vtkImageStencilToImage()
    painter.SetInputConnection(stencil.GetOutputPort())
    painter.Update()
    inside = vtk_to_numpy(painter.GetOutput().GetPointData().GetScalars()).reshape(grid.shape)
    if not inside.any():
        raise InputError(f"{name} lies outside the volume. Choose the scan from which its target came.")
    return Segmentation((grid.image(inside),), (Segment(name, 1, default_colour(1)),))


def segment_scan(
    scan: sitk.Image, atlases: Atlases | None, model: PriorData, options: Keywords, progress: Progress
) -> gpmm.Segmented:
    return gpmm.segment(scan, atlases, model=unpacked(model), **options, progress=progress)


def register_cohort(
    cases: PathLike, output: PathLike, model: PriorData, options: Keywords, progress: Progress
) -> CohortResult:
    result = gpmm.cohort(cases, output, model=unpacked(model), **options, progress=progress)
    header = ["name", "status", "notes", *(key for key in result.rows[0] if key not in ("name", "status", "notes"))]
    rows = [[cell_text(row[key]) for key in header] for row in result.rows]
    counts = {status: len(result.named(status)) for status in ("ok", "doubtful", "failed")}
    template = read_reference(result.reference) if options["template"] else None
    return CohortResult(TextTable(header, rows, 3), template, counts)


def learn(
    examples: PathLike | list[Surface] | None, update: PackedModel | None, options: Keywords, progress: Progress
) -> LearningResult:
    model = gpmm.learn(examples, update=unpacked(update), **options, progress=progress)
    plots = {}
    for name, values in model.curves.items():
        curve = Series(name, range(1, len(values) + 1), values)
        plots[name] = Chart([curve], "Modes", CURVES[name][0], name.capitalize())
    return LearningResult(PackedModel.of(model), plots, model.summary())


def save_analysis(analysis: Analysis, folder: PathLike, progress: Progress) -> None:
    progress(0, "Writing")
    analysis.save(folder=folder)
