"""The pictures of a report: the same planes, windows and colour scales for every method."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from gpmm.evaluation.coverage import within_cuts
from gpmm.evaluation.motion import closest_rigid_pose
from gpmm.evaluation.places import Place
from gpmm.evaluation.report import slices
from gpmm.evaluation.report.anatomy import choose_views, intensity_edges, outline_levels, segment_edges
from gpmm.evaluation.report.findings import Findings
from gpmm.evaluation.report.plots import round_up
from gpmm.evaluation.report.slices import SliceView
from gpmm.evaluation.subtraction import on_one_scale
from gpmm.geometry.grid import Grid
from gpmm.geometry.intensities import Window
from gpmm.geometry.procrustes import apply_pose
from gpmm.parallel import parallel_map
from gpmm.transforms import jacobian, map_points
from gpmm.transforms.chain import Chain
from gpmm.transforms.spline import Spline

_DIVERGING = ("#2166ac", "#92c5de", "#f7f7f7", "#f4a582", "#b2182b")
_SEQUENTIAL = ("#440154", "#3b528b", "#21918c", "#5ec962", "#fde725")
_FIXED, _MOVING, _FOLD = "#ffd400", "#00e0ff", "#00e000"
_NO_DATA_KEY = {slices.NO_DATA: "outside a scan"}
_CT_WINDOWS = {"Soft-tissue": (-135, 215), "Lung": (-1200, 200), "Bone": (-100, 900)}
"""In Hounsfield units: Slicer's presets CT-Abdomen, CT-Lung and CT-Bone."""
_SMOOTH_MAP_STRIDE = 4


@dataclass(frozen=True)
class Scale:
    title: str
    colours: Sequence[str]
    labels: Sequence[str]
    """Evenly spaced, from one end to the other."""


@dataclass(frozen=True, eq=False)
class Figure:
    title: str
    caption: str
    rows: dict[str, list[np.ndarray]]
    """One picture for each view."""
    scales: Sequence[Scale] = ()
    key: dict[str, str] = field(default_factory=dict)
    """What each colour means."""
    views: Sequence[SliceView] = ()
    """Its planes, if they are not the report's usual ones."""


class Figures:
    """Slices through one case, from which each method makes a `Figure`."""

    def __init__(self, findings: Findings) -> None:
        self.case = case = findings.case
        self.methods = findings.methods
        self.transforms = {method.name: method.transform for method in findings.methods}
        first, second = (
            Window.of(sitk.GetArrayViewFromImage(image), "An image") for image in (case.fixed, case.moving)
        )
        self.alike = on_one_scale(first, second)
        self.windows = first, first if self.alike else second
        self.unit = " (HU)" if _in_hounsfield_units(first) else ""
        self.recognised_windows = first, second
        self.views = choose_views(case, first)
        self.before, start = "Before", case.identity
        if findings.before.similarity.overlap < 0.25:
            offset = Grid.of(case.moving).centre - Grid.of(case.fixed).centre
            self.before, start = "Before, centred", sitk.TranslationTransform(len(offset), offset.tolist())
        self.stages = {self.before: start} | self.transforms
        self.fixed_values = [view.of(case.fixed) for view in self.views]
        self.warped_values = self._rows(self.stages, lambda name, k: self.views[k].of(case.moving, self.stages[name]))
        self.fixed = [_windowed(values, first) for values in self.fixed_values]
        self.warped = self._rows(self.stages, lambda name, k: _windowed(self.warped_values[name][k], self.windows[1]))
        self.shared = self._rows(self.stages, self._shared)
        self.levels = [outline_levels(image, window) for image, window in zip((case.fixed, case.moving), self.windows)]
        self.edges = [intensity_edges(values, self.levels[0]) for values in self.fixed]

    def all(self) -> list[Figure]:
        match = [self.overlay(), self.checkerboard(), self.difference(), self.contours()]
        deformation = [self.deformed_grid(), self.jacobian(), *self.inverse_consistency(), *self.uncertainty()]
        return [self.images(), *self.ct_windows(), *match, *deformation]

    def images(self) -> Figure:
        rows = {name: list(map(slices.grey, values)) for name, values in ({"Fixed": self.fixed} | self.warped).items()}
        titles = [f"Intensity{self.unit}"] if self.alike else [f"Fixed intensity{self.unit}", "Moving intensity"]
        scales = [
            Scale(title, ("black", "white"), [_short(window.low), _short(window.high)])
            for title, window in zip(titles, self.windows)
        ]
        caption = "The fixed image, then the moving image in the same planes, before and after registration."
        return Figure("Images", caption, rows, scales, _NO_DATA_KEY)

    def ct_windows(self) -> list[Figure]:
        """The registered scans in each window of CT. A scan that is no CT keeps its own."""
        if not any(map(_in_hounsfield_units, self.recognised_windows)):
            return []
        warped = {name: self.warped_values[name] for name in self.transforms}
        return [
            Figure(
                f"{tissue} window",
                "The fixed image, and the moving image after registration.",
                self._in_window(self.fixed_values, warped, limits),
                [Scale("CT (HU)", ("black", "white"), [str(limit) for limit in limits])],
                _NO_DATA_KEY,
            )
            for tissue, limits in _CT_WINDOWS.items()
        ]

    def close_up(self, place: Place, title: str) -> Figure:
        """Planes through a place, a third as wide as the body; in CT, in the window of the tissue there."""
        reach = max(np.ptp(self.case.body.points, axis=0).max() / 6, 8 * min(self.case.fixed.GetSpacing()))
        views = slices.views(place.point + np.array([[-reach], [reach]]), place.point, slices.SIZE * 2 // 3)
        fixed = [view.of(self.case.fixed) for view in views]
        warped = self._rows(self.transforms, lambda name, k: views[k].of(self.case.moving, self.transforms[name]))
        middle = fixed[0][tuple(slice(size * 2 // 5, size * 3 // 5) for size in views[0].shape)]
        tissue = _tissue(middle)
        pictures = self._in_window(fixed, warped, _CT_WINDOWS[tissue])
        cross = slices.cross_hair(views[0].shape)
        rows = {name: [slices.paint(picture, cross, _FIXED) for picture in row] for name, row in pictures.items()}
        caption = f"{place.evidence} The cross should mark the same anatomy in every row."
        if self.unit:
            caption += f" {tissue} window."
        return Figure(title, caption, rows, key=_NO_DATA_KEY, views=views)

    def overlay(self) -> Figure:
        key = {"#f0f": "fixed", "#0f0": "moving", "#aaa": "both"}
        return Figure(
            "Overlay",
            "Matching anatomy is grey. Colour shows a misfit, or anatomy that only one scan covers.",
            self._pairs(slices.overlay),
            key=key,
        )

    def checkerboard(self) -> Figure:
        caption = "Squares alternate between fixed and moving. Edges should run on unbroken."
        return Figure("Checkerboard", caption, self._pairs(slices.checkerboard), key=_NO_DATA_KEY)

    def difference(self) -> Figure:
        span = self.windows[0].high - self.windows[0].low if self.alike else 100
        limit = round_up(span / 5)

        def drawn(name: str, k: int) -> np.ndarray:
            values = np.where(self.shared[name][k], self.warped[name][k] - self.fixed[k], np.nan)
            return slices.colour_map(0.5 + values * span / limit / 2, _DIVERGING)

        title = "Moving minus fixed" + (self.unit if self.alike else " (% of each image's range)")
        caption = "White means equal intensities, within the range shown above."
        if not self.alike:
            caption += " These images have different intensity scales, so differences remain after a perfect fit."
        scale = Scale(title, _DIVERGING, [f"{limit * k:+g}" if k else "0" for k in (-1, -0.5, 0, 0.5, 1)])
        return Figure("Difference", caption, self._rows(self.stages, drawn), [scale], _NO_DATA_KEY)

    def contours(self) -> Figure:
        def drawn(name: str, k: int) -> np.ndarray:
            if pairs := self.case.segments:
                segments, partners = zip(*pairs.pairs)
                fixed = segment_edges(self.views[k], pairs.fixed.layers, segments, self.case.identity)
                moving = segment_edges(self.views[k], pairs.moving.layers, partners, self.stages[name])
            else:
                fixed, moving = self.edges[k], intensity_edges(self.warped[name][k], self.levels[1])
            picture = slices.paint(slices.paint(slices.grey(0.7 * self.fixed[k]), fixed, _FIXED), moving, _MOVING)
            return slices.paint(picture, fixed & moving, "white")

        what = "the segments" if self.case.segments else "the strongest intensity boundaries"
        key = {_FIXED: "fixed", _MOVING: "moving", "white": "both"}
        return Figure("Contours", f"Outlines of {what}, on the fixed image.", self._rows(self.stages, drawn), key=key)

    def deformed_grid(self) -> Figure:
        step = round_up(max(view.pixel for view in self.views) * slices.SIZE / 36)
        anchors = np.vstack([view.grid.points()[::97] for view in self.views])
        anchors = anchors[Grid.of(self.case.fixed).contains(anchors)]
        poses = {name: closest_rigid_pose(transform, anchors) for name, transform in self.transforms.items()}

        def drawn(name: str, k: int) -> np.ndarray:
            view = self.views[k]
            points = apply_pose(np.linalg.inv(poses[name]), self._mapped(name, k))
            coordinates = view.grid.to_index(points).T[-2:].reshape(2, *view.shape) * view.pixel / step
            lines = slices.grid_lines(coordinates + 0.5) * np.isfinite(self.fixed[k])
            return slices.paint(slices.grey(0.7 * self.warped[name][k]), 0.85 * lines, _FIXED)

        caption = f"A {step:g} mm grid on the moving image, warped with it. Overall rotation and shift are left out."
        return Figure("Deformed grid", caption, self._rows(self.transforms, drawn), key=_NO_DATA_KEY)

    def jacobian(self) -> Figure:
        values = self._rows(self.transforms, lambda name, k: _jacobian(self.transforms[name], self.views[k]))
        logs = {name: [np.log2(np.maximum(part, 1e-3)) for part in row] for name, row in values.items()}
        spread = self._percentile([np.abs(row[k]) for row in logs.values() for k in range(len(row))])
        limit = next((np.log2(factor) for factor in (1.1, 1.25, 1.5, 2) if np.log2(factor) >= spread), 2.0)

        def drawn(name: str, k: int) -> np.ndarray:
            picture = self._map(
                np.where(self.shared[name][k], 0.5 + logs[name][k] / limit / 2, np.nan), k, _DIVERGING, "black"
            )
            return slices.paint(picture, (values[name][k] <= 0) & np.isfinite(self.fixed[k]), _FOLD)

        labels = [f"{2 ** (limit * k):.3g}" for k in (-1, -0.5, 0, 0.5, 1)]
        caption = "Red anatomy is larger in the moving image than in the fixed one, and blue smaller."
        scale = Scale("Moving volume / fixed volume", _DIVERGING, labels)
        return Figure("Jacobian", caption, self._rows(values, drawn), [scale], {_FOLD: "folded"} | _NO_DATA_KEY)

    def inverse_consistency(self) -> list[Figure]:
        methods = {method.name: method for method in self.methods if method.inverse is not None}
        if not methods:
            return []
        limit = 2 * self.case.tolerance_mm

        def drawn(name: str, k: int) -> np.ndarray:
            view, method = self.views[k], methods[name]
            coarse = view.grid.crop(*[slice(None, None, _SMOOTH_MAP_STRIDE)] * view.grid.dimension)
            points = coarse.points()
            errors = np.linalg.norm(map_points(method.inverse, map_points(method.transform, points)) - points, axis=1)
            index = np.indices(view.shape) / _SMOOTH_MAP_STRIDE
            values = ndimage.map_coordinates(errors.reshape(coarse.shape[-2:]), index, order=1, mode="nearest")
            return self._map(np.where(self.shared[name][k], values / limit, np.nan), k, _SEQUENTIAL, "white")

        scale = Scale("Error (mm)", _SEQUENTIAL, ["0", f"{limit / 2:.3g} (tolerance)", f"{limit:.3g} or more"])
        caption = (
            "How far each point ends from where it began, after this registration and a second one with the scans "
            "exchanged. Where they disagree, one is wrong; where they agree, both may be. Only the body is scored."
        )
        return [Figure("Inverse consistency", caption, self._rows(methods, drawn), [scale], _NO_DATA_KEY)]

    def uncertainty(self) -> list[Figure]:
        maps = {method.name: method.uncertainty for method in self.methods if method.uncertainty}
        if not maps:
            return []
        values = {
            name: [sitk.GetArrayFromImage(on(view.grid)).reshape(view.shape) for view in self.views]
            for name, on in maps.items()
        }
        limit = round_up(max(self._percentile([part for row in values.values() for part in row], 90), 1e-6))
        rows = self._rows(values, lambda name, k: self._map(values[name][k] / limit, k, _SEQUENTIAL, "white"))
        scale = Scale("Standard deviation (mm)", _SEQUENTIAL, ["0", f"{limit / 2:g}", f"{limit:g} or more"])
        caption = "How far each point's match may be off, by the model's own estimate. It cannot reveal a wrong start."
        return [Figure("Uncertainty", caption, rows, [scale], _NO_DATA_KEY)]

    def _rows(self, names: Iterable[str], draw: Callable[[str, int], np.ndarray]) -> dict[str, list[np.ndarray]]:
        return {name: parallel_map(partial(draw, name), range(len(self.views))) for name in names}

    def _in_window(
        self, fixed: list[np.ndarray], warped: dict[str, list[np.ndarray]], hounsfield: tuple[int, int]
    ) -> dict[str, list[np.ndarray]]:
        def picture(values: np.ndarray, window: Window) -> np.ndarray:
            low, high = hounsfield if _in_hounsfield_units(window) else (window.low, window.high)
            return slices.grey((values - low) / (high - low))

        fixed_window, moving_window = self.recognised_windows
        rows = {name: [picture(values, moving_window) for values in row] for name, row in warped.items()}
        return {"Fixed": [picture(values, fixed_window) for values in fixed]} | rows

    def _mapped(self, name: str, k: int) -> np.ndarray:
        grid = self.views[k].grid
        return Chain.of(self.stages[name], grid.dimension).on(grid, np.float32).T

    def _shared(self, name: str, k: int) -> np.ndarray:
        """Where both scans hold data. Elsewhere a difference or a change of volume says nothing about the anatomy."""
        known = np.isfinite(self.fixed[k] + self.warped[name][k])
        fixed_cuts, moving_cuts = (coverage.cuts for coverage in self.case.coverages)
        if fixed_cuts:
            known &= within_cuts(self.views[k].grid.points(), fixed_cuts).reshape(known.shape)
        if moving_cuts:
            known &= within_cuts(self._mapped(name, k), moving_cuts).reshape(known.shape)
        return known

    def _pairs(self, draw: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> dict[str, list[np.ndarray]]:
        return self._rows(self.stages, lambda name, k: draw(self.fixed[k], self.warped[name][k]))

    def _map(self, values: np.ndarray, k: int, colours: Sequence[str], lines: str) -> np.ndarray:
        """Values in pure colours that can be read off the scale, with the fixed anatomy as outlines."""
        picture = slices.colour_map(np.where(np.isnan(self.fixed[k]), np.nan, values), colours)
        return slices.paint(picture, 0.5 * self.edges[k], lines)

    def _percentile(self, maps: list[np.ndarray], share: float = 98) -> float:
        """A high value within the anatomy, for maps that cycle through the views."""
        inside = np.concatenate([part[self.fixed[k % len(self.views)] > 0.05] for k, part in enumerate(maps)])
        return float(np.percentile(inside, share)) if len(inside) else 1.0


def _windowed(values: np.ndarray, window: Window) -> np.ndarray:
    return np.where(np.isnan(values), np.nan, window.apply(values))


def _in_hounsfield_units(window: Window) -> bool:
    return window.units == "hu" and window.low < -200


def _tissue(hounsfield: np.ndarray) -> str:
    """The window of CT that suits a patch: that of lung or bone if either fills a quarter of it."""
    lung, bone = np.mean((hounsfield > -950) & (hounsfield < -400)), np.mean(hounsfield > 250)
    if max(lung, bone) < 0.25:
        return "Soft-tissue"
    return "Lung" if lung > bone else "Bone"


def _jacobian(transform: sitk.Transform, view: SliceView) -> np.ndarray:
    """A dense field needs a layer on either side for its differences."""
    if all(isinstance(step, np.ndarray | Spline) for step in Chain.of(transform, view.grid.dimension).steps):
        return sitk.GetArrayFromImage(jacobian(transform, view.grid)).reshape(view.shape)
    inner = (slice(1, -1),) * view.grid.dimension
    return sitk.GetArrayFromImage(jacobian(transform, view.grid.pad(1)))[inner].reshape(view.shape)


def _short(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
