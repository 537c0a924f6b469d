"""Findings as tables of text, which the page and the terminal both show."""

from gpmm.evaluation.findings import Findings, volume_text
from gpmm.pictures.tables import TextTable

_USED = "used in the fit"
_AXES = ("left", "posterior", "superior")
_OUTCOMES = {True: "within", False: "OUTSIDE", None: "not measured"}

_OVERVIEW = {
    "Accuracy, on data not used in the fit": {
        "landmark_error_mm": ("Landmark error, mean (mm)", ".2f"),
        "landmark_error_95_mm": ("Landmark error, 95th percentile (mm)", ".2f"),
        "landmark_error_max_mm": ("Landmark error, largest (mm)", ".2f"),
        "dice": ("Dice, mean over segments", ".3f"),
        "surface_mean_mm": ("Surface distance, mean (mm)", ".2f"),
        "surface_rms_mm": ("Surface distance, RMS (mm)", ".2f"),
        "surface_95_mm": ("Surface distance, 95th percentile (mm)", ".2f"),
    },
    f"On data {_USED}, which does not show accuracy": {
        "fitted_landmark_error_mm": ("Landmark error, mean (mm)", ".2f"),
        "fitted_dice": ("Dice, mean over segments", ".3f"),
    },
    "Plausibility": {
        "folds": ("Folded voxels", ","),
        "jacobian_min": ("Jacobian, smallest (moving / fixed volume)", ".2f"),
        "jacobian_max": ("Jacobian, largest", ".2f"),
        "inverse_consistency_mm": ("Inverse consistency, mean (mm)", ".2f"),
        "inverse_consistency_95_mm": ("Inverse consistency, 95th percentile (mm)", ".2f"),
        "inverse_consistency_max_mm": ("Inverse consistency, largest (mm)", ".2f"),
    },
    "Similarity, which a fit optimises and which does not show accuracy": {
        "correlation": ("Correlation", ".3f"),
        "rms_difference": ("RMS difference", ".4g"),
        "mutual_information": ("Normalised mutual information", ".3f"),
        "overlap": ("Share of the fixed image covered", ".0%"),
    },
    "Cost": {"parameters": ("Parameters", ","), "seconds": ("Time, with alignment (s)", ".2f")},
}
"""Under each heading, the key, label and number format of each measure."""


def overview(findings: Findings) -> TextTable:
    """The headline numbers, one column for each method. Measures that no method has are left out."""
    methods = findings.rows()
    rows = []
    for heading, measures in _OVERVIEW.items():
        before = {} if heading == "Plausibility" else findings.before.figures()
        group = []
        for key, (label, form) in measures.items():
            values = [method[key] for method in methods]
            if any(value is not None for value in values):
                before_cell = _number(before[key], form) if key in before else ""
                group.append([label, before_cell, *(_number(value, form) for value in values)])
        if group:
            rows += [[heading], *group]
    return TextTable(["", *(name for name, _ in findings.stages)], rows)


def landmarks(findings: Findings) -> TextTable:
    """The error at each landmark, before and by each method."""
    rows = []
    for scores in zip(*(quality.landmarks for _, quality in findings.stages)):
        rows.append([_label(scores[0].label, scores[0].used_in_fit), *(f"{score.error_mm:.2f}" for score in scores)])
    return TextTable(["Landmark", *(f"{name} (mm)" for name, _ in findings.stages)], rows)


def segments(findings: Findings) -> TextTable:
    """Under a heading for each segment, its scores before and by each method."""
    dimension = findings.case.fixed.GetDimension()
    rows = []
    for index, before in enumerate(findings.before.segments):
        label = _label(f"Segment {before.name}", before.used_in_fit)
        fixed, moving = volume_text(before.fixed_volume, dimension), volume_text(before.moving_volume, dimension)
        drawn_change = before.moving_volume / before.fixed_volume - 1
        rows.append([f"{label}: fixed {fixed}, moving {moving} ({drawn_change:+.1%} as drawn)"])
        for name, quality in findings.stages:
            score = quality.segments[index]
            distances = (score.surface_mean_mm, score.surface_rms_mm, score.surface_95_mm)
            change = "" if score is before else f"{score.volume_change_percent:+.1f}%"
            rows.append([name, f"{score.dice:.3f}", *(_number(distance, ".2f") for distance in distances), change])
    return TextTable(["", "Dice", "Surface mean (mm)", "RMS (mm)", "95% (mm)", "Volume change"], rows)


def tolerances(findings: Findings) -> TextTable:
    """TG-132's measures, each with its tolerance and with every method's value and outcome."""
    rows = []
    for criteria in zip(*map(findings.criteria, findings.methods)):
        first = criteria[0]
        cells = [first.measure, f"{'above' if first.limit_is_minimum else 'up to'} {first.limit:.3g}"]
        for criterion in criteria:
            cells += ["" if criterion.value is None else f"{criterion.value:.3f}", _OUTCOMES[criterion.within]]
        rows.append(cells)
    header = ["Measure", "Tolerance", *(cell for method in findings.methods for cell in (method.name, ""))]
    return TextTable(header, rows, alarming=[_OUTCOMES[False]])


def rigid_part(findings: Findings) -> TextTable:
    """The shifts and rotations, in one column for each method."""
    parts = [method.quality.rigid_part for method in findings.methods]
    if len(parts[0].shift_mm) == 3:
        shifts = [f"Shift, {axis} (mm)" for axis in _AXES]
        angles = [f"{name}, about the {axis} axis (degrees)" for name, axis in zip(("Pitch", "Yaw", "Roll"), _AXES)]
    else:
        shifts = ["Shift along x (mm)", "Shift along y (mm)"]
        angles = ["Rotation from x to y (degrees)"]
    columns = [[_signed(value, 2) for value in (*part.shift_mm, *part.rotation_degrees)] for part in parts]
    rows = [list(row) for row in zip([*shifts, *angles], *columns)]
    if any(part.mirrored for part in parts):
        rows.append(["Mirrored first", *("yes" if part.mirrored else "no" for part in parts)])
    return TextTable(["Rigid part, from fixed to moving", *(method.name for method in findings.methods)], rows)


def structures(findings: Findings) -> TextTable:
    """The displacement, Jacobian and volume of each structure, in one row for each method."""
    dimension = findings.case.fixed.GetDimension()
    rows = []
    for changes in zip(*(method.quality.structures for method in findings.methods)):
        for method, change in zip(findings.methods, changes):
            distances = (change.displacement_mm, change.displacement_in_body_mm, change.displacement_max_mm)
            rows.append(
                [
                    f"{change.name}, by {method.name}" if len(changes) > 1 else change.name,
                    change.drawn_on,
                    " ".join(_signed(value, 1) for value in change.shift_mm),
                    *(f"{distance:.1f}" for distance in distances),
                    f"{change.jacobian_min:.2f} to {change.jacobian_max:.2f}",
                    volume_text(change.fixed_volume, dimension),
                    volume_text(change.moving_volume, dimension),
                    f"{_signed(change.volume_change_percent, 1)}%",
                    "Edge" if change.volume_from == "edge" else "Jacobian",
                    f"{change.share_in_both_scans:.0%}",
                ]
            )
    shift = "Shift L P S (mm)" if dimension == 3 else "Shift x y (mm)"
    motion = [shift, "Length", "In body", "Largest", "Jacobian"]
    volumes = ["Fixed", "Moving", "Change", "From"]
    return TextTable(["Structure", "Drawn on", *motion, *volumes, "In both scans"], rows, labels=2)


def _signed(value: float, decimals: int) -> str:
    return f"{value:+z.{decimals}f}"


def _label(name: str, used: bool) -> str:
    return f"{name} ({_USED})" if used else name


def _number(value: object, form: str) -> str:
    return "n/a" if value is None else format(value, form)
