"""The places in the body at which a registration is least sure."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from gpmm.evaluation.coverage import Body
from gpmm.evaluation.findings import Findings, Method
from gpmm.evaluation.quality import EvaluationCase
from gpmm.evaluation.structures import jacobian_at

MAX_PLACES = 3
_MIN_SEPARATION = 0.25
"""The least distance between two places, as a share of the body's length."""
_MIN_LOG_JACOBIAN = 0.01
"""A smaller departure from the body's median marks no place."""


@dataclass(frozen=True, eq=False)
class Place:
    """A point of the fixed image that deserves a close look, and a sentence on why."""

    point: np.ndarray
    evidence: str


def least_sure_places(findings: Findings) -> list[Place]:
    """Where any method's uncertainty or inverse inconsistency is largest.

    If no method has either, they are where the Jacobian departs most from its median.
    """
    case, body = findings.case, findings.case.body
    errors: dict[str, np.ndarray] = {}
    for method in findings.methods:
        errors |= _expected_errors(case, method)
    if errors:
        largest_error = np.nan_to_num(list(errors.values())).max(axis=0)
        return [Place(body.points[peak], _evidence(errors, peak, " mm")) for peak in _peaks(largest_error, body)]

    jacobians = {}
    largest_departure = np.zeros(len(body.points))
    for method in findings.methods:
        determinants = jacobian_at(method.transform, body.points, body.grid.spacing.min())
        jacobians[f"{method.name}'s Jacobian"] = determinants
        logs = np.log(np.maximum(determinants, 1e-3))
        departures = np.abs(logs - np.median(logs))
        counts = (departures > _MIN_LOG_JACOBIAN) & case.in_both_scans(method.transform, case.body.points)
        largest_departure = np.maximum(largest_departure, np.where(counts, departures, 0))
    return [Place(body.points[peak], _evidence(jacobians, peak)) for peak in _peaks(largest_departure, body)]


def _expected_errors(case: EvaluationCase, method: Method) -> dict[str, np.ndarray]:
    """A method's estimates of its error at the body's points, in millimetres; NaN where the moving scan lacks one."""
    errors = {}
    if method.uncertainty:
        uncertainty = sitk.GetArrayFromImage(method.uncertainty(case.body.grid))[case.body.inside]
        in_both = case.in_both_scans(method.transform, case.body.points)
        errors[f"{method.name}'s uncertainty"] = np.where(in_both, uncertainty, np.nan)
    if method.inverse is not None:
        inconsistency = case.consistency_errors(method.transform, method.inverse, case.body.points)
        errors[f"{method.name}'s inverse consistency error"] = inconsistency
    return errors


def _peaks(values: np.ndarray, body: Body) -> list[int]:
    """The body's inner points with the highest positive values, apart from each other."""
    separation = _MIN_SEPARATION * np.ptp(body.points, axis=0).max()
    remaining = np.where(body.interior, values, 0)
    peaks: list[int] = []
    while len(peaks) < MAX_PLACES and remaining.max() > 0:
        peak = int(remaining.argmax())
        peaks.append(peak)
        remaining[np.linalg.norm(body.points - body.points[peak], axis=1) <= separation] = 0
    return peaks


def _evidence(measures: dict[str, np.ndarray], index: int, unit: str = "") -> str:
    clauses = [f"{name} is {row[index]:.2f}{unit}" for name, row in measures.items() if np.isfinite(row[index])]
    return f"Here {'; '.join(clauses)}."
