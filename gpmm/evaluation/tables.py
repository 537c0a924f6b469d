"""Findings as tables of text, which the page and the terminal both show."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpmm.evaluation.findings import Findings

USED = "used in the fit"

_GROUPS = {
    "Accuracy, on data not used in the fit": {
        "landmark_error_mm": ("Landmark error, mean (mm)", ".2f"),
        "landmark_error_95_mm": ("Landmark error, 95th percentile (mm)", ".2f"),
        "landmark_error_max_mm": ("Landmark error, largest (mm)", ".2f"),
        "dice": ("Dice, mean over segments", ".3f"),
        "surface_mean_mm": ("Surface distance, mean (mm)", ".2f"),
        "surface_rms_mm": ("Surface distance, RMS (mm)", ".2f"),
        "surface_95_mm": ("Surface distance, 95th percentile (mm)", ".2f"),
    },
    f"On data {USED}, which does not show accuracy": {
        "fitted_landmark_error_mm": ("Landmark error, mean (mm)", ".2f"),
        "fitted_dice": ("Dice, mean over segments", ".3f"),
    },
    "Plausibility": {
        "folds": ("Folded voxels", ","),
        "jacobian_min": ("Jacobian, smallest (moving / fixed volume)", ".2f"),
        "jacobian_max": ("Jacobian, largest", ".2f"),
        "round_trip_max_mm": ("Round trip there and back, largest (mm)", ".3f"),
    },
    "Similarity, which a fit optimises and which does not show accuracy": {
        "correlation": ("Correlation", ".3f"),
        "rms_difference": ("RMS difference", ".4g"),
        "mutual_information": ("Normalised mutual information", ".3f"),
        "overlap": ("Share of the fixed image covered", ".0%"),
    },
    "Cost": {"parameters": ("Parameters", ","), "seconds": ("Time, with alignment (s)", ".2f")},
}


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    """A row of one cell is a heading."""
    labels: int = 1
    """How many columns hold text; the rest hold numbers."""

    def __str__(self) -> str:
        rows = [self.header, *self.rows]
        widths = [max(map(len, column)) for column in zip(*(row for row in rows if len(row) > 1))]
        sides = ["<" if k < self.labels else ">" for k in range(len(widths))]
        return "\n".join(
            row[0] if len(row) == 1 else "".join(f"  {c:{side}{n}}" for c, side, n in zip(row, sides, widths)).rstrip()
            for row in rows
        )


def overview(findings: Findings) -> Table:
    """The headline numbers, one column for each method. Measures that no method has are left out."""
    methods, rows = findings.rows(), []
    for title, measures in _GROUPS.items():
        before = {} if title == "Plausibility" else findings.before.figures()
        group = [
            [label, _number(before[key], form) if key in before else "", *(_number(row[key], form) for row in methods)]
            for key, (label, form) in measures.items()
            if any(row[key] is not None for row in methods)
        ]
        rows += [[title], *group] if group else []
    return Table(["", "Before", *(method.name for method in findings.methods)], rows)


def landmarks(findings: Findings) -> Table:
    qualities = [findings.before, *(method.quality for method in findings.methods)]
    rows = [
        [_label(scores[0].label, scores[0].used_in_fit), *(f"{score.error_mm:.2f}" for score in scores)]
        for scores in zip(*(quality.landmarks for quality in qualities))
    ]
    return Table(["Landmark", "Before (mm)", *(f"{method.name} (mm)" for method in findings.methods)], rows)


def segments(findings: Findings) -> Table:
    qualities = {"Before": findings.before} | {method.name: method.quality for method in findings.methods}
    unit, factor = ("mL", 1e-3) if findings.case.fixed.GetDimension() == 3 else ("mm2", 1)
    rows = []
    for k, before in enumerate(findings.before.segments):
        volumes = f"fixed {before.fixed_volume * factor:.4g} {unit}, moving {before.moving_volume * factor:.4g} {unit}"
        drawn = f"{before.moving_volume / before.fixed_volume - 1:+.1%} as drawn"
        rows.append([f"{_label('Segment ' + before.name, before.used_in_fit)}: {volumes} ({drawn})"])
        for name, quality in qualities.items():
            score = quality.segments[k]
            distances = [
                _number(mm, ".2f") for mm in (score.surface_mean_mm, score.surface_rms_mm, score.surface_95_mm)
            ]
            change = "" if score is before else f"{score.volume_change_percent:+.1f}%"
            rows.append([name, f"{score.dice:.3f}", *distances, change])
    return Table(["", "Dice", "Surface mean (mm)", "RMS (mm)", "95% (mm)", "Volume change"], rows)


def _label(name: str, used: bool) -> str:
    return f"{name} ({USED})" if used else name


def _number(value: float | None, form: str) -> str:
    return "n/a" if value is None else format(value, form)
