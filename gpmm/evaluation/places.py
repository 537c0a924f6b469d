"""The places in the body at which a registration is least sure."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from gpmm.evaluation.coverage import Body
from gpmm.evaluation.quality import EvaluationCase
from gpmm.evaluation.report.findings import Findings, Method
from gpmm.evaluation.structures import jacobian_at
from gpmm.transforms import map_points

PLACES = 3
_SEPARATION = 0.25
"""The least distance between two places, as a share of the body's length."""
_EVEN_JACOBIAN = 0.01
"""A smaller departure from the body's median marks no place."""


@dataclass(frozen=True, eq=False)
class Place:
    point: np.ndarray
    """In the fixed image."""
    evidence: str
    """A sentence on why it is shown."""


def least_sure_places(findings: Findings) -> list[Place]:
    """Where any method's uncertainty or inverse inconsistency is largest.

    If no method has either, they are where the Jacobian departs most from its median.
    """
    case, points = findings.case, findings.case.body.points
    errors: dict[str, np.ndarray] = {}
    for method in findings.methods:
        errors |= _expected_errors(case, method)
    if errors:
        doubt = np.nan_to_num(list(errors.values())).max(0)
        return [Place(points[peak], _evidence(errors, peak, "{:.2f} mm")) for peak in _peaks(doubt, case.body)]
    jacobians, doubt = {}, np.zeros(len(points))
    for method in findings.methods:
        values = jacobian_at(method.transform, points, case.body.grid.spacing.min())
        jacobians[f"{method.name}'s Jacobian"] = values
        logs = np.log(np.maximum(values, 1e-3))
        departures = np.abs(logs - np.median(logs))
        doubt = np.maximum(doubt, departures * (departures > _EVEN_JACOBIAN) * _in_both_scans(case, method))
    return [Place(points[peak], _evidence(jacobians, peak, "{:.2f}")) for peak in _peaks(doubt, case.body)]


def _expected_errors(case: EvaluationCase, method: Method) -> dict[str, np.ndarray]:
    """In millimetres at the body's points; NaN at those that the moving scan lacks."""
    errors = {}
    if method.uncertainty:
        uncertainty = sitk.GetArrayFromImage(method.uncertainty(case.body.grid))[case.body.inside]
        errors[f"{method.name}'s uncertainty"] = np.where(_in_both_scans(case, method), uncertainty, np.nan)
    if method.inverse is not None:
        inconsistency = case.consistency_errors(method.transform, method.inverse, case.body.points)
        errors[f"{method.name}'s inverse consistency error"] = inconsistency
    return errors


def _in_both_scans(case: EvaluationCase, method: Method) -> np.ndarray:
    return case.coverages[1].contains(map_points(method.transform, case.body.points))


def _peaks(values: np.ndarray, body: Body) -> list[int]:
    """The body's inner points with the highest positive values, apart from each other."""
    points, values = body.points, values * body.interior
    separation, peaks = _SEPARATION * np.ptp(points, axis=0).max(), list[int]()
    while len(peaks) < PLACES and values.max() > 0:
        peaks.append(int(values.argmax()))
        values = np.where(np.linalg.norm(points - points[peaks[-1]], axis=1) > separation, values, 0)
    return peaks


def _evidence(measures: dict[str, np.ndarray], index: int, form: str) -> str:
    known = {name: values[index] for name, values in measures.items() if np.isfinite(values[index])}
    return f"Here {'; '.join(f'{name} is {form.format(value)}' for name, value in known.items())}."
