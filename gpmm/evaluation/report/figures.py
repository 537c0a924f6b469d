"""The pictures of a report: the same planes, windows and colour scales for every method.

A stage is "Before" or a method's name. Most arrays here are kept as `rows[stage][k]`, for the view with index `k`.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from gpmm.evaluation.coverage import within_cuts
from gpmm.evaluation.findings import Findings
from gpmm.evaluation.motion import closest_rigid_pose
from gpmm.evaluation.places import Place
from gpmm.evaluation.report.anatomy import choose_views, intensities, intensity_edges, outline_levels, segment_edges
from gpmm.evaluation.subtraction import on_one_scale
from gpmm.geometry.grid import Grid
from gpmm.geometry.intensities import BONE_ABOVE, LUNG_BELOW, Window
from gpmm.geometry.procrustes import apply_pose
from gpmm.mapping.chain import Chain
from gpmm.mapping.spline import Spline
from gpmm.parallel import parallel_map
from gpmm.pictures import slices
from gpmm.pictures.charts import round_up
from gpmm.pictures.colours import DIVERGING, GREYS, NO_DATA, SEQUENTIAL, ColourBar, colour_map, grey, paint
from gpmm.pictures.slices import SliceView
from gpmm.transforms import jacobian, map_points

Rows = dict[str, list[np.ndarray]]
"""For each stage, one array for each view."""

_YELLOW, _CYAN, _GREEN = "#ffd400", "#00e0ff", "#00e000"
_NO_DATA_KEY = {"outside a scan": NO_DATA}
_CT_WINDOWS = {"Soft-tissue": (-135, 215), "Lung": (-1200, 200), "Bone": (-100, 900)}
"""In Hounsfield units: Slicer's presets CT-Abdomen, CT-Lung and CT-Bone."""
_DIVERGING_TICKS = (-1, -0.5, 0, 0.5, 1)
_SMOOTH_MAP_STRIDE = 4
_MIN_STORED_OVERLAP = 0.25
"""Scans that overlap less than this as they are stored are shown centred on each other."""


@dataclass(frozen=True, eq=False)
class Figure:
    """Rows of pictures of the same planes, with their legend."""

    title: str
    caption: str
    views: Sequence[SliceView]
    rows: Rows
    bars: Sequence[ColourBar] = ()
    key: dict[str, str] = field(default_factory=lambda: _NO_DATA_KEY)
    """The colour of each thing that it shows."""


class Figures:
    """Slices through one case. Each public method draws a `Figure` of them."""

    def __init__(self, findings: Findings) -> None:
        self.case = case = findings.case
        self.methods = findings.methods
        self.transforms = {method.name: method.transform for method in findings.methods}
        self.stages = _starting_stage(findings) | self.transforms

        self.fixed_window = Window.of(sitk.GetArrayViewFromImage(case.fixed), "An image")
        self.moving_window = Window.of(sitk.GetArrayViewFromImage(case.moving), "An image")
        self.share_a_scale = on_one_scale(self.fixed_window, self.moving_window)
        self.warped_window = self.fixed_window if self.share_a_scale else self.moving_window
        self.unit = " (HU)" if _in_hounsfield_units(self.fixed_window) else ""

        self.views = choose_views(case, self.fixed_window, findings.methods[0].transform)
        self.grids = [Grid.of(view.reference) for view in self.views]
        # The slices in the scans' units, and then from 0 to 1. They are NaN outside a scan.
        self.fixed_values, self.warped_values = self._read(self.views, self.stages)
        self.fixed = [_windowed(values, self.fixed_window) for values in self.fixed_values]
        self.warped = {
            stage: [_windowed(values, self.warped_window) for values in row]
            for stage, row in self.warped_values.items()
        }
        self.in_both = self._rows(self.stages, self._in_both_scans)
        fixed_levels = outline_levels(case.fixed, self.fixed_window)
        self.edges = [intensity_edges(values, fixed_levels) for values in self.fixed]

    def all(self) -> list[Figure]:
        match = [self.overlay(), self.checkerboard(), self.difference(), self.contours()]
        deformation = [self.deformed_grid(), self.jacobian(), *self.inverse_consistency(), *self.uncertainty()]
        return [self.images(), *self.ct_windows(), *match, *deformation]

    def images(self) -> Figure:
        rows = {name: [grey(values) for values in row] for name, row in ({"Fixed": self.fixed} | self.warped).items()}
        if self.share_a_scale:
            windows = {f"Intensity{self.unit}": self.fixed_window}
        else:
            windows = {f"Fixed intensity{self.unit}": self.fixed_window, "Moving intensity": self.moving_window}
        bars = [ColourBar(title, GREYS, [_short(window.low), _short(window.high)]) for title, window in windows.items()]
        caption = "The fixed image, then the moving image in the same planes, before and after registration."
        return Figure("Images", caption, self.views, rows, bars)

    def ct_windows(self) -> list[Figure]:
        """The registered scans in each window of CT. A scan that is no CT keeps its usual window."""
        if not (_in_hounsfield_units(self.fixed_window) or _in_hounsfield_units(self.moving_window)):
            return []
        warped = {name: self.warped_values[name] for name in self.transforms}
        caption = "The fixed image, and the moving image after registration."
        figures = []
        for tissue, limits in _CT_WINDOWS.items():
            rows = self._in_ct_window(self.fixed_values, warped, limits)
            bar = ColourBar("CT (HU)", GREYS, [str(limit) for limit in limits])
            figures.append(Figure(f"{tissue} window", caption, self.views, rows, [bar]))
        return figures

    def close_up(self, place: Place, title: str) -> Figure:
        """Planes through a place, a third as wide as the body; in CT, in the window of the tissue there."""
        reach = max(np.ptp(self.case.body.points, axis=0).max() / 6, 8 * min(self.case.fixed.GetSpacing()))
        extent = np.array([place.point - reach, place.point + reach])
        views = slices.views(extent, place.point, slices.SIZE * 2 // 3)
        fixed, warped = self._read(views, self.transforms)
        middle_fifth = tuple(slice(length * 2 // 5, length * 3 // 5) for length in views[0].shape)
        tissue = _tissue(fixed[0][middle_fifth])
        pictures = self._in_ct_window(fixed, warped, _CT_WINDOWS[tissue])
        cross = slices.cross_hair(views[0].shape)
        rows = {name: [paint(picture, cross, _YELLOW) for picture in row] for name, row in pictures.items()}
        caption = f"{place.evidence} The cross should mark the same anatomy in every row."
        if self.unit:
            caption += f" {tissue} window."
        return Figure(title, caption, views, rows)

    def overlay(self) -> Figure:
        rows = self._rows(self.stages, lambda stage, k: slices.overlay(self.fixed[k], self.warped[stage][k]))
        caption = "Matching anatomy is grey. Colour shows a misfit, or anatomy that only one scan covers."
        return Figure("Overlay", caption, self.views, rows, key=slices.OVERLAY_KEY)

    def checkerboard(self) -> Figure:
        rows = self._rows(self.stages, lambda stage, k: slices.checkerboard(self.fixed[k], self.warped[stage][k]))
        caption = "Squares alternate between fixed and moving. Edges should run on unbroken."
        return Figure("Checkerboard", caption, self.views, rows)

    def difference(self) -> Figure:
        caption = "White means equal intensities, within the range shown above."
        if self.share_a_scale:
            span, unit = self.fixed_window.high - self.fixed_window.low, self.unit
        else:
            span, unit = 100, " (% of each image's range)"
            caption += " These images have different intensity scales, so differences remain after a perfect fit."
        limit = round_up(span / 5)

        def draw(stage: str, k: int) -> np.ndarray:
            difference = np.where(self.in_both[stage][k], self.warped[stage][k] - self.fixed[k], np.nan)
            return colour_map(0.5 + difference * span / limit / 2, DIVERGING)

        labels = [f"{limit * tick:+g}" if tick else "0" for tick in _DIVERGING_TICKS]
        bar = ColourBar(f"Moving minus fixed{unit}", DIVERGING, labels)
        return Figure("Difference", caption, self.views, self._rows(self.stages, draw), [bar])

    def contours(self) -> Figure:
        pairs = self.case.segments
        if pairs:
            segments, partners = zip(*pairs.pairs)
            fixed = [segment_edges(view, pairs.fixed.layers, segments, self.case.identity) for view in self.views]
            moving = self._rows(
                self.stages,
                lambda stage, k: segment_edges(self.views[k], pairs.moving.layers, partners, self.stages[stage]),
            )
        else:
            levels = outline_levels(self.case.moving, self.warped_window)
            fixed = self.edges
            moving = self._rows(self.stages, lambda stage, k: intensity_edges(self.warped[stage][k], levels))

        def draw(stage: str, k: int) -> np.ndarray:
            picture = paint(grey(0.7 * self.fixed[k]), fixed[k], _YELLOW)
            picture = paint(picture, moving[stage][k], _CYAN)
            return paint(picture, fixed[k] & moving[stage][k], "white")

        outlined = "the segments" if pairs else "the strongest intensity boundaries"
        caption = f"Outlines of {outlined}, on the fixed image."
        key = {"fixed": _YELLOW, "moving": _CYAN, "both": "white"}
        return Figure("Contours", caption, self.views, self._rows(self.stages, draw), key=key)

    def deformed_grid(self) -> Figure:
        step_mm = round_up(max(view.pixel for view in self.views) * slices.SIZE / 36)
        sample = np.vstack([grid.points()[::97] for grid in self.grids])
        sample = sample[Grid.of(self.case.fixed).contains(sample)]
        poses = {name: closest_rigid_pose(transform, sample) for name, transform in self.transforms.items()}

        def draw(name: str, k: int) -> np.ndarray:
            view = self.views[k]
            deformed = apply_pose(np.linalg.inv(poses[name]), self._mapped(name, k))
            in_steps = view.project(deformed).T[:2].reshape(2, *view.shape) * view.pixel / step_mm
            lines = np.where(np.isfinite(self.fixed[k]), slices.grid_lines(in_steps + 0.5), 0)
            return paint(grey(0.7 * self.warped[name][k]), 0.85 * lines, _YELLOW)

        caption = f"A {step_mm:g} mm grid on the moving image, warped with it. Overall rotation and shift are left out."
        return Figure("Deformed grid", caption, self.views, self._rows(self.transforms, draw))

    def jacobian(self) -> Figure:
        determinants = self._rows(self.transforms, lambda name, k: _jacobian(self.transforms[name], self.grids[k]))
        logs = self._rows(determinants, lambda name, k: np.log2(np.maximum(determinants[name][k], 1e-3)))
        spread = self._percentile_in_anatomy(self._rows(logs, lambda name, k: np.abs(logs[name][k])), 98)
        limit = next((log for log in np.log2([1.1, 1.25, 1.5, 2]) if log >= spread), 2.0)

        def draw(name: str, k: int) -> np.ndarray:
            shown = np.where(self.in_both[name][k], 0.5 + logs[name][k] / limit / 2, np.nan)
            folded = (determinants[name][k] <= 0) & np.isfinite(self.fixed[k])
            return paint(self._colour_map(shown, k, DIVERGING, "black"), folded, _GREEN)

        labels = [f"{2 ** (limit * tick):.3g}" for tick in _DIVERGING_TICKS]
        bar = ColourBar("Moving volume / fixed volume", DIVERGING, labels)
        caption = "Red anatomy is larger in the moving image than in the fixed one, and blue smaller."
        key = {"folded": _GREEN} | _NO_DATA_KEY
        return Figure("Jacobian", caption, self.views, self._rows(determinants, draw), [bar], key)

    def inverse_consistency(self) -> list[Figure]:
        inverses = {method.name: method.inverse for method in self.methods if method.inverse is not None}
        if not inverses:
            return []
        limit = 2 * self.case.tolerance_mm

        def draw(name: str, k: int) -> np.ndarray:
            coarse = self.grids[k].crop(*[slice(None, None, _SMOOTH_MAP_STRIDE)] * self.grids[k].dimension)
            points = coarse.points()
            returned = map_points(inverses[name], map_points(self.transforms[name], points))
            coarse_errors = np.linalg.norm(returned - points, axis=1).reshape(coarse.shape[-2:])
            index = np.indices(self.views[k].shape) / _SMOOTH_MAP_STRIDE
            errors = ndimage.map_coordinates(coarse_errors, index, order=1, mode="nearest")
            return self._colour_map(np.where(self.in_both[name][k], errors / limit, np.nan), k, SEQUENTIAL, "white")

        bar = ColourBar("Error (mm)", SEQUENTIAL, ["0", f"{limit / 2:.3g} (tolerance)", f"{limit:.3g} or more"])
        caption = (
            "How far each point ends from where it began, after this registration and a second one with the scans "
            "exchanged. Where they disagree, one is wrong; where they agree, both may be. Only the body is scored."
        )
        return [Figure("Inverse consistency", caption, self.views, self._rows(inverses, draw), [bar])]

    def uncertainty(self) -> list[Figure]:
        deviations = {}
        for method in self.methods:
            if method.uncertainty:
                images = [method.uncertainty(grid) for grid in self.grids]
                deviations[method.name] = [_plane(sitk.GetArrayFromImage(image)) for image in images]
        if not deviations:
            return []
        limit = round_up(max(self._percentile_in_anatomy(deviations, 90), 1e-6))

        def draw(name: str, k: int) -> np.ndarray:
            return self._colour_map(deviations[name][k] / limit, k, SEQUENTIAL, "white")

        bar = ColourBar("Standard deviation (mm)", SEQUENTIAL, ["0", f"{limit / 2:g}", f"{limit:g} or more"])
        caption = "How far each point's match may be off, by the model's own estimate. It cannot reveal a wrong start."
        return [Figure("Uncertainty", caption, self.views, self._rows(deviations, draw), [bar])]

    def _rows(self, stages: Iterable[str], compute: Callable[[str, int], np.ndarray]) -> Rows:
        """`compute(stage, k)` for each of these stages and each view."""
        return {stage: parallel_map(partial(compute, stage), range(len(self.views))) for stage in stages}

    def _read(self, views: Sequence[SliceView], stages: Iterable[str]) -> tuple[list[np.ndarray], Rows]:
        """The fixed scan's intensities in these views, and the moving scan's at each stage."""
        fixed = [intensities(view, self.case.fixed) for view in views]
        return fixed, self._rows(stages, lambda stage, k: intensities(views[k], self.case.moving, self.stages[stage]))

    def _in_ct_window(self, fixed: list[np.ndarray], warped: Rows, hounsfield: tuple[int, int]) -> Rows:
        def draw(values: np.ndarray, window: Window) -> np.ndarray:
            low, high = hounsfield if _in_hounsfield_units(window) else (window.low, window.high)
            return grey((values - low) / (high - low))

        rows = {"Fixed": [draw(values, self.fixed_window) for values in fixed]}
        for name, row in warped.items():
            rows[name] = [draw(values, self.moving_window) for values in row]
        return rows

    def _mapped(self, stage: str, k: int) -> np.ndarray:
        """Where a view's pixels land in the moving scan, (n, d)."""
        return Chain.of(self.stages[stage], self.grids[k].dimension).on(self.grids[k], np.float32).T

    def _in_both_scans(self, stage: str, k: int) -> np.ndarray:
        """Where both scans hold data. Elsewhere a difference or a change of volume says nothing about the anatomy."""
        valid = np.isfinite(self.fixed[k]) & np.isfinite(self.warped[stage][k])
        if cuts := self.case.fixed_coverage.cuts:
            valid &= within_cuts(self.grids[k].points(), cuts).reshape(valid.shape)
        if cuts := self.case.moving_coverage.cuts:
            valid &= within_cuts(self._mapped(stage, k), cuts).reshape(valid.shape)
        return valid

    def _colour_map(self, values: np.ndarray, k: int, colours: Sequence[str], edge_colour: str) -> np.ndarray:
        """Values in pure colours that can be read off the scale, with the fixed anatomy as outlines."""
        picture = colour_map(np.where(np.isnan(self.fixed[k]), np.nan, values), colours)
        return paint(picture, 0.5 * self.edges[k], edge_colour)

    def _percentile_in_anatomy(self, rows: Rows, percent: float) -> float:
        inside = np.concatenate([part[fixed > 0.05] for row in rows.values() for part, fixed in zip(row, self.fixed)])
        return float(np.percentile(inside, percent)) if len(inside) else 1.0


def _starting_stage(findings: Findings) -> dict[str, sitk.Transform]:
    case = findings.case
    if findings.before.similarity.overlap >= _MIN_STORED_OVERLAP:
        return {"Before": case.identity}
    offset = Grid.of(case.moving).centre - Grid.of(case.fixed).centre
    return {"Before, centred": sitk.TranslationTransform(len(offset), offset.tolist())}


def _plane(array: np.ndarray) -> np.ndarray:
    """An array on a view's grid, which in 3D has one layer, as (rows, columns)."""
    return array.reshape(array.shape[-2:])


def _windowed(values: np.ndarray, window: Window) -> np.ndarray:
    return np.where(np.isnan(values), np.nan, window.apply(values))


def _in_hounsfield_units(window: Window) -> bool:
    return window.units == "hu" and window.low < -200


def _tissue(hounsfield: np.ndarray) -> str:
    """The window of CT that suits a patch: that of lung or bone if either fills a quarter of it."""
    lung_share = np.mean((hounsfield > -950) & (hounsfield < LUNG_BELOW))
    bone_share = np.mean(hounsfield > BONE_ABOVE)
    if max(lung_share, bone_share) < 0.25:
        return "Soft-tissue"
    return "Lung" if lung_share > bone_share else "Bone"


def _jacobian(transform: sitk.Transform, grid: Grid) -> np.ndarray:
    """The Jacobian determinant in a view. A dense field needs a layer on either side for its differences."""
    if all(isinstance(step, np.ndarray | Spline) for step in Chain.of(transform, grid.dimension).steps):
        return _plane(sitk.GetArrayFromImage(jacobian(transform, grid)))
    inner = (slice(1, -1),) * grid.dimension
    return _plane(sitk.GetArrayFromImage(jacobian(transform, grid.pad(1)))[inner])


def _short(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
