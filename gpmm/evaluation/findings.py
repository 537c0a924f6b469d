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

_MIN_DICE_GAP = 0.01
"""Two methods whose mean Dice scores are closer than this are called level."""
_MAX_DICE_LOSS = 0.05
"""A segment whose Dice falls by more than this gets a warning."""
_MIN_SHARE_IN_BOTH_SCANS = 0.8


@dataclass(frozen=True, eq=False, repr=False)
class Method:
    """One method's transform, with its scores and what it says of itself.

    Attributes
    ----------
    name
        "GPMM", "Elastix", or "Result" for a transform that was given.
    transform
        From fixed to moving points.
    quality
        Its scores.
    seconds
        The time of the registration, with its alignment, if that is known.
    parameters
        The number of coefficients, if that is known.
    settings
        What is needed to repeat it, ready for JSON and free of paths.
    uncertainty
        If the method has any: the function from a `Grid` to the image of the standard deviation, in millimetres.
    doubts
        The method's warnings about its result.
    failed
        Whether the method rejects its result, for the reasons in `doubts`.
    inverse
        The transform of a second registration, with the scans exchanged, if there was one.
    inverse_failure
        Why that second registration gave no transform.

    Examples
    --------
    >>> gpmm.evaluate("fixed.nrrd", "moving.nrrd", "T.h5").methods[0]
    <Method Result>
    """

    name: str
    transform: sitk.Transform
    quality: Quality
    seconds: float | None = None
    parameters: int | None = None
    settings: Mapping[str, object] = field(default_factory=dict)
    uncertainty: Callable[[Grid], sitk.Image] | None = None
    doubts: Sequence[str] = ()
    failed: bool = False
    inverse: sitk.Transform | None = None
    inverse_failure: str = ""

    def __repr__(self) -> str:
        return f"<Method {self.name}{', failed' if self.failed else ''}>"


@dataclass(frozen=True, eq=False, repr=False)
class Findings:
    """The numbers and sentences of a `Report`, which documents these fields and adds the ways to show them."""

    case: EvaluationCase
    before: Quality
    methods: tuple[Method, ...]
    conditions: Sequence[str] = ()

    def __repr__(self) -> str:
        names = " and ".join(method.name for method in self.methods)
        return f"<{type(self).__name__} on {names}: {self.conclusions()[0]}>"

    @property
    def after(self) -> Quality:
        """The scores of the first method."""
        return self.methods[0].quality

    @property
    def stages(self) -> list[tuple[str, Quality]]:
        """The name and the scores of "Before", and then of each method."""
        return [("Before", self.before), *((method.name, method.quality) for method in self.methods)]

    def rows(self) -> list[dict[str, object]]:
        """The headline numbers.

        Returns
        -------
        list of dict
            One row for each method, as in the CSV file.
        """
        return [
            {
                "method": method.name,
                "seconds": method.seconds,
                "parameters": method.parameters,
                **method.quality.figures(),
                "landmark_error_before_mm": self.before.landmark_error,
                "dice_before": self.before.dice,
                "start": method.settings.get("start"),
                "failed": method.failed,
            }
            for method in self.methods
        ]

    def summary(self) -> dict[str, Any]:
        """Everything but the pictures.

        Returns
        -------
        dict
            Plain values, as in the JSON file.
        """
        methods = [
            {
                **row,
                **method.quality.summary(),
                "tolerances": [asdict(criterion) for criterion in self.criteria(method)],
                "settings": dict(method.settings),
            }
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
        """Whether a method failed, and what the data that the fit did not see say about accuracy.

        Returns
        -------
        list of str
            Sentences, with any failure first.
        """
        return [*failures(self), *accuracy(self)]

    def headlines(self) -> list[str]:
        """What a command prints in short.

        Returns
        -------
        list of str
            The conclusions, the changes of structures, and the verdict on any method that misses a tolerance.
        """
        verdicts = [verdict(self, method) for method in self.methods if misses_tolerance(self, method)]
        return [*self.conclusions(), *structure_sentences(self), *verdicts]

    def criteria(self, method: Method) -> list[Criterion]:
        """A method's scores against the tolerances of AAPM TG-132.

        Parameters
        ----------
        method
            One of `methods`.

        Returns
        -------
        list of Criterion
            Each has its `measure`, `value` and `limit`, and `within`, which is None if nothing was measured.
        """
        return criteria(method.quality, self.case.tolerance_mm, bool(method.inverse_failure))

    def warnings(self) -> list[str]:
        """What is wrong or doubtful: folds, no overlap, scores that are worse than before, and a method's doubts.

        Returns
        -------
        list of str
            Sentences, each of which names its method.
        """
        sentences = [sentence for method in self.methods for sentence in _warnings(method, self.before)]
        paired = self.after.structures[len(self.case.structures) :]
        partly_seen = [change for change in paired if change.share_in_both_scans < _MIN_SHARE_IN_BOTH_SCANS]
        if partly_seen:
            shares = ", ".join(f"{change.name} ({change.share_in_both_scans:.0%})" for change in partly_seen)
            sentences.append(f"{self.methods[0].name} puts only a part of these segments in both scans: {shares}.")
        return sentences


def failures(findings: Findings) -> list[str]:
    """A sentence on each method that rejects its own result, with the reasons."""
    return [
        " ".join([f"{method.name} failed, and its transform must not be used.", *method.doubts])
        for method in findings.methods
        if method.failed
    ]


def accuracy(findings: Findings) -> list[str]:
    """What the landmarks and segments that the fit did not see say, or that there are none."""
    sentences = []
    if len(findings.before.errors()):
        sentences.append(_on_landmarks(findings))
    if findings.before.check_segments:
        sentences.append(_on_segments(findings))
    if sentences:
        return sentences
    if findings.after.landmarks or findings.after.segments:
        cause = "all landmarks and segments were used in the fit"
    else:
        cause = "there are no landmarks or segments to check"
    return [f"Accuracy is unknown: {cause}. Similar intensities do not prove it."]


def structure_sentences(findings: Findings) -> list[str]:
    """What the first method makes of each structure that is drawn on one scan only."""
    changes = findings.after.structures[: len(findings.case.structures)]
    return [_on_structure(change) for change in changes]


def misses_tolerance(findings: Findings, method: Method) -> bool:
    return any(criterion.within is False for criterion in findings.criteria(method))


def verdict(findings: Findings, method: Method) -> str:
    """A sentence on how many of TG-132's tolerances a method meets."""
    outcomes = [criterion.within for criterion in findings.criteria(method)]
    words = {False: "outside", True: "within", None: "not measured"}
    counts = [f"{outcomes.count(outcome)} {word}" for outcome, word in words.items() if outcome in outcomes]
    whose = f" for {method.name}" if len(findings.methods) > 1 else ""
    return f"Tolerances of AAPM TG-132{whose}: {', '.join(counts)}."


def volume_text(volume: float, dimension: int) -> str:
    """A volume in cubic millimetres, or an area in square ones, as it is shown."""
    return f"{volume / 1000:.4g} mL" if dimension == 3 else f"{volume:.4g} mm2"


def versions() -> dict[str, str]:
    return {
        "gpmm": __version__,
        "Python": platform.python_version(),
        "numpy": np.__version__,
        "scipy": scipy.__version__,
        "SimpleITK": sitk.Version.VersionString(),
        "system": f"{platform.system()} {platform.machine()}, {_counted(cores(), 'core')}",
    }


def _warnings(method: Method, before: Quality) -> list[str]:
    name, quality = method.name, method.quality
    sentences = []
    if not method.failed:  # A failure gives its doubts itself.
        sentences += [f"{name}: {doubt}" for doubt in method.doubts]
    if method.inverse_failure:
        sentences.append(f"{name} failed with the scans exchanged: {method.inverse_failure}")
    if folds := quality.jacobian.folds:
        sentences.append(f"{name} folds space at {folds:,} voxels. The mapping is not anatomical there.")
    if not quality.similarity.overlap:
        sentences.append(f"{name} leaves the images without any overlap.")
    if quality.landmark_error is not None and quality.landmark_error > 1.05 * before.errors().mean() + 0.01:
        sentences.append(f"{name} leaves the landmarks further apart than they were before.")
    worse = [
        score.name
        for score, earlier in zip(quality.segments, before.segments)
        if score.dice == 0 or score.dice < earlier.dice - _MAX_DICE_LOSS
    ]
    if worse:
        sentences.append(f"{name} misses these segments, or overlaps them less than before: {', '.join(worse)}.")
    return sentences


def _on_structure(change: StructureChange) -> str:
    dimension = len(change.centre_mm)
    sentence = (
        f"Structure {change.name} moves {change.displacement_mm:.1f} mm ({change.displacement_in_body_mm:.1f} mm "
        f"within the body), and goes from {volume_text(change.fixed_volume, dimension)} in the fixed scan to "
        f"{volume_text(change.moving_volume, dimension)} in the moving one ({change.volume_change_percent:+.1f}%)."
    )
    if change.volume_from == "jacobian":
        sentence += " Its edge could not be followed, so that is the transform's change, and its own may be far larger."
    if change.share_in_both_scans < 0.99:
        sentence += f" Only {change.share_in_both_scans:.0%} of it lies in both scans; the rest is a guess."
    return sentence


def _on_landmarks(findings: Findings) -> str:
    errors = [quality.errors() for _, quality in findings.stages]
    measure = f"Mean error on {_counted(len(errors[0]), 'landmark')}"
    sentence = _before_and_after(findings, measure, [f"{values.mean():.2f} mm" for values in errors])
    if len(findings.methods) != 2:
        return sentence
    first, second = findings.methods
    differences = first.quality.errors() - second.quality.errors()
    if not _is_significant(differences):
        return f"{sentence} These landmarks cannot tell the methods apart."
    better = second if differences.mean() > 0 else first
    return f"{sentence} {better.name} is more accurate at these landmarks."


def _is_significant(differences: np.ndarray) -> bool:
    """Whether a two-sided paired t-test, of at least three pairs, finds a difference at the 5% level."""
    count = len(differences)
    if count < 3:
        return False
    standard_error = differences.std(ddof=1) / np.sqrt(count)
    return bool(abs(differences.mean()) > stdtrit(count - 1, 0.975) * standard_error)


def _on_segments(findings: Findings) -> str:
    dice = np.array([quality.dice for _, quality in findings.stages], float)
    measure = f"Mean Dice on {_counted(len(findings.before.check_segments), 'segment')}"
    sentence = _before_and_after(findings, measure, [f"{value:.3f}" for value in dice])
    if len(findings.methods) != 2:
        return sentence
    if abs(dice[1] - dice[2]) < _MIN_DICE_GAP:
        return f"{sentence} The methods are level on these segments."
    better = findings.methods[int(dice[1:].argmax())]
    return f"{sentence} {better.name} overlaps these segments better."


def _before_and_after(findings: Findings, measure: str, values: list[str]) -> str:
    """The sentence that gives a measure's value at each of the stages."""
    before, *after = values
    if len(after) == 1:
        listed = f"{after[0]} after"
    else:
        listed = ", ".join(f"{value} with {method.name}" for value, method in zip(after, findings.methods))
    return f"{measure} not used in the fit: {before} before, {listed}."


def _counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"
