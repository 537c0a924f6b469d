"""The scores of one or more methods on one case, and what may be concluded from them."""

import platform
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import scipy
import SimpleITK as sitk
from scipy.special import stdtrit

from gpmm import __version__
from gpmm.evaluation.quality import EvaluationCase, Quality
from gpmm.evaluation.structures import StructureChange
from gpmm.evaluation.tolerances import Criterion, criteria
from gpmm.geometry.grid import Grid
from gpmm.parallel import cores

_LEVEL_DICE = 0.01
"""Mean Dice scores closer than this are called level."""


@dataclass(frozen=True, eq=False)
class Method:
    """One method's result."""

    name: str
    transform: sitk.Transform
    quality: Quality
    seconds: float | None = None
    parameters: int | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    """What is needed to repeat it, ready for JSON and free of paths."""
    uncertainty: Callable[[Grid], sitk.Image] | None = None
    """Gives the standard deviation, in millimetres, on a grid."""
    doubts: Sequence[str] = ()
    """The method's own warnings about its result."""
    failed: bool = False
    """Whether the method itself rejects its result, for the reasons in `doubts`."""
    inverse: sitk.Transform | None = None
    """From a second registration, with the scans exchanged."""
    inverse_failure: str = ""
    """Why that second registration gave no transform."""


@dataclass(frozen=True, eq=False, repr=False)
class Findings:
    case: EvaluationCase
    before: Quality
    """The scores of the images as they are stored."""
    methods: tuple[Method, ...]
    conditions: Sequence[str] = ()
    """What a reader must know to judge whether a comparison is fair."""

    @property
    def after(self) -> Quality:
        """The scores of the first method."""
        return self.methods[0].quality

    def rows(self) -> list[dict[str, Any]]:
        """The headline numbers, one row for each method."""
        before = {"landmark_error_before_mm": self.before.landmark_error, "dice_before": self.before.dice}
        return [
            {"method": method.name, "seconds": method.seconds, "parameters": method.parameters}
            | method.quality.figures()
            | before
            | {"start": method.settings.get("start"), "failed": method.failed}
            for method in self.methods
        ]

    def summary(self) -> dict[str, Any]:
        """Everything but the pictures, ready for JSON."""
        methods = [
            row
            | method.quality.summary()
            | {"tolerances": [asdict(criterion) for criterion in self.criteria(method)]}
            | {"settings": dict(method.settings)}
            for row, method in zip(self.rows(), self.methods)
        ]
        return {
            "conclusions": self.conclusions(),
            "warnings": self.warnings(),
            "conditions": list(self.conditions),
            "before": self.before.summary(),
            "methods": methods,
            "versions": versions(),
        }

    def conclusions(self) -> list[str]:
        """Whether a method failed, and what the data that the fit did not see say about accuracy."""
        return [*self.failures(), *self.accuracy()]

    def headlines(self) -> list[str]:
        """The conclusions, the changes of structures, and the verdict on any method that misses a tolerance."""
        verdicts = [self.verdict(method) for method in self.methods if self.misses_tolerance(method)]
        return [*self.conclusions(), *self.changes(), *verdicts]

    def failures(self) -> list[str]:
        return [
            " ".join([f"{method.name} failed, and its transform must not be used.", *method.doubts])
            for method in self.methods
            if method.failed
        ]

    def accuracy(self) -> list[str]:
        sentences = [sentence for sentence in (self._on_landmarks(), self._on_segments()) if sentence]
        if sentences:
            return sentences
        fitted = self.after.landmarks or self.after.segments
        cause = "all landmarks and segments were used in the fit" if fitted else "there are no landmarks or segments"
        return [f"Accuracy is unknown: {cause}{'' if fitted else ' to check'}. Similar intensities do not prove it."]

    def changes(self) -> list[str]:
        """By the first method, what became of each structure that is drawn on one scan only."""
        return [self._on_structure(change) for change in self.after.structures[: len(self.case.structures)]]

    def criteria(self, method: Method) -> list[Criterion]:
        return criteria(method.quality, self.case.tolerance_mm, bool(method.inverse_failure))

    def misses_tolerance(self, method: Method) -> bool:
        return any(criterion.within is False for criterion in self.criteria(method))

    def verdict(self, method: Method) -> str:
        """How many of TG-132's tolerances a method meets."""
        outcomes = [criterion.within for criterion in self.criteria(method)]
        words = {False: "outside", True: "within", None: "not measured"}
        counts = [f"{outcomes.count(outcome)} {word}" for outcome, word in words.items() if outcome in outcomes]
        whose = f" for {method.name}" if len(self.methods) > 1 else ""
        return f"Tolerances of AAPM TG-132{whose}: {', '.join(counts)}."

    def warnings(self) -> list[str]:
        sentences = []
        for method in self.methods:
            name, quality = method.name, method.quality
            if not method.failed:
                sentences += [f"{name}: {doubt}" for doubt in method.doubts]
            if method.inverse_failure:
                sentences.append(f"{name} failed with the scans exchanged: {method.inverse_failure}")
            if folds := quality.jacobian.folds:
                sentences.append(f"{name} folds space at {folds:,} voxels. The mapping is not anatomical there.")
            if not quality.similarity.overlap:
                sentences.append(f"{name} leaves the images without any overlap.")
            if (
                quality.landmark_error is not None
                and quality.landmark_error > 1.05 * self.before.errors().mean() + 0.01
            ):
                sentences.append(f"{name} leaves the landmarks further apart than they were before.")
            pairs = zip(quality.segments, self.before.segments)
            if worse := [after.name for after, before in pairs if after.dice < before.dice - 0.05 or not after.dice]:
                listed = ", ".join(worse)
                sentences.append(f"{name} misses these segments, or overlaps them less than before: {listed}.")
        return sentences

    def volume(self, measured: float) -> str:
        """A volume in cubic millimetres, or an area in square ones, as it is shown."""
        return f"{measured / 1000:.4g} mL" if self.case.fixed.GetDimension() == 3 else f"{measured:.4g} mm2"

    def _on_structure(self, change: StructureChange) -> str:
        sentence = (
            f"Structure {change.name} moves {change.displacement_mm:.1f} mm ({change.displacement_in_body_mm:.1f} mm "
            f"within the body), and goes from {self.volume(change.fixed_volume)} in the fixed scan to "
            f"{self.volume(change.moving_volume)} in the moving one ({change.volume_change_percent:+.1f}%)."
        )
        if change.share_in_both_scans < 0.99:
            return f"{sentence} Only {change.share_in_both_scans:.0%} of it lies in both scans; the rest is a guess."
        return sentence

    def _on_landmarks(self) -> str | None:
        before, errors = self.before.errors(), [method.quality.errors() for method in self.methods]
        if not len(before):
            return None
        text = self._scores(f"Mean error on {_count(len(before), 'landmark')}", "{:.2f} mm", [before, *errors])
        if len(errors) != 2:
            return text
        gaps = errors[0] - errors[1]
        # A paired t-test at the 5% level.
        if len(gaps) < 3 or abs(gaps.mean()) <= stdtrit(len(gaps) - 1, 0.975) * gaps.std(ddof=1) / len(gaps) ** 0.5:
            return f"{text} These landmarks cannot tell the methods apart."
        return f"{text} {self.methods[int(gaps.mean() > 0)].name} is more accurate at these landmarks."

    def _on_segments(self) -> str | None:
        qualities = [self.before, *(method.quality for method in self.methods)]
        dice = [np.array([s.dice for s in quality.segments if not s.used_in_fit]) for quality in qualities]
        if not len(dice[0]):
            return None
        text = self._scores(f"Mean Dice on {_count(len(dice[0]), 'segment')}", "{:.3f}", dice)
        if len(self.methods) != 2:
            return text
        gap = dice[1].mean() - dice[2].mean()
        if abs(gap) < _LEVEL_DICE:
            return f"{text} The methods are level on these segments."
        return f"{text} {self.methods[int(gap < 0)].name} overlaps these segments better."

    def _scores(self, what: str, form: str, values: list[np.ndarray]) -> str:
        before, *after = (form.format(value.mean()) for value in values)
        names = [f"with {method.name}" for method in self.methods] if len(after) > 1 else ["after"]
        listed = ", ".join(f"{value} {name}" for value, name in zip(after, names))
        return f"{what} not used in the fit: {before} before, {listed}."


def versions() -> dict[str, str]:
    return {
        "gpmm": __version__,
        "Python": platform.python_version(),
        "numpy": np.__version__,
        "scipy": scipy.__version__,
        "SimpleITK": sitk.Version.VersionString(),
        "system": f"{platform.system()} {platform.machine()}, {_count(cores(), 'core')}",
    }


def _count(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'' if number == 1 else 's'}"
