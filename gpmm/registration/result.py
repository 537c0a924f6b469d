"""What `register` returns."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

from gpmm import transforms
from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import LandmarkPairs, Landmarks
from gpmm.geometry.segmentation import Segmentation
from gpmm.models.model import Model
from gpmm.models.reference import checked_points
from gpmm.parallel import single_threaded_blas
from gpmm.registration.diagnostics import Diagnostic
from gpmm.registration.export import to_spline
from gpmm.registration.images.fitting import Fit
from gpmm.registration.images.uncertainty import Posterior
from gpmm.registration.inputs import Side
from gpmm.registration.settings import Settings


@dataclass(frozen=True, eq=False, repr=False)
class Registration:
    """The mapping `T(x) = pose(x + u(x))` from fixed to moving points, in LPS millimetres."""

    transform: sitk.Transform
    pose: np.ndarray
    fixed: Side
    moving: Side
    landmarks: LandmarkPairs | None
    """Those used in the fit."""
    fit: Fit | None
    """None if the alignment was the only step."""
    settings: Settings
    """The choices that were made."""
    requested: Settings
    """Those that were asked for."""
    start: str
    """Where the pose came from: "stored", "centred", "images", "landmarks" or "given"."""
    seconds: float
    alignment_seconds: float
    diagnostics: tuple[Diagnostic, ...] = ()

    @property
    def doubts(self) -> tuple[str, ...]:
        """The messages of the diagnostics."""
        return tuple(finding.message for finding in self.diagnostics)

    @property
    def failed(self) -> bool:
        """Whether this is a failed fit, kept for inspection by `keep_failed`."""
        return any(finding.failed for finding in self.diagnostics)

    def __repr__(self) -> str:
        how = "alignment only" if self.fit is None else f"agreement {self.fit.agreement:.2f}"
        verdict = ", failed" if self.failed else ", doubtful" if self.diagnostics else ""
        return f"<Registration in {self.seconds:.2f} s, {how}{verdict}>"

    def warp(self, data: Any = None, inverse: bool = False) -> Any:
        """Carry moving data to the fixed side or, with `inverse`, fixed data to the moving side.

        `data` is an image, a `Segmentation`, a `Surface`, `Landmarks` or points (n, d); by default, that side's own
        image. Images land on the other side's grid, each as its kind of values asks: labels are never blended.
        """
        if data is None:
            data = (self.fixed if inverse else self.moving).image
            if self.settings.similarity != "none":  # What was matched by its intensities is no label map.
                return self._resample(transforms.warp_image, data, inverse)
        if isinstance(data, sitk.Image | Segmentation):
            return self._resample(transforms.warp, data, inverse)
        return transforms.warp(data, self.transform, inverse=inverse)

    def warp_labels(self, labels: sitk.Image, inverse: bool = False) -> sitk.Image:
        """As `warp`, always by nearest neighbour."""
        return self._resample(transforms.warp_labels, labels, inverse)

    def to_moving(self, points: ArrayLike) -> np.ndarray:
        """Fixed points (n, d) in the moving image."""
        return transforms.map_points(self.transform, points)

    def to_fixed(self, points: ArrayLike) -> np.ndarray:
        """Moving points (n, d) in the fixed image."""
        return transforms.map_points(self.transform, points, inverse=True)

    def inverse(self) -> sitk.Transform:
        """The transform from moving to fixed points."""
        return self._inverse.transform

    @property
    def inverse_residual(self) -> float:
        """The largest round-trip error of `inverse()`, in millimetres."""
        return self._inverse.residual

    def jacobian(self) -> sitk.Image:
        """On the fixed grid: moving volume over fixed volume. Above 1, the anatomy is larger in the moving image."""
        return transforms.jacobian(self.transform, self.fixed.grid)

    @property
    def model(self) -> Model:
        """The posterior: the prior, with the amplitudes that were learned, given the images and the landmarks."""
        return self._posterior.model

    @property
    def coefficients(self) -> np.ndarray:
        return self._deformable().coefficients

    def parts(self, places: Any = None) -> dict[str, np.ndarray]:
        """The displacements (n, d) that each term of the prior explains, at fixed points or on a grid."""
        return self._deformable().model.parts(self.coefficients, places)

    def uncertainty(self, grid: Grid | sitk.Image | None = None) -> sitk.Image:
        """The expected error in millimetres, `sqrt(trace(covariance))`, on the fixed grid or on another."""
        return self._posterior.sd(self.fixed.grid if grid is None else Grid.of(grid))

    def covariance(self, points: ArrayLike) -> np.ndarray:
        """The covariance (n, d, d) of where fixed points (n, d) land, along the moving image's world axes."""
        return self._posterior.covariance(checked_points(points, "The points", len(self.pose) - 1))

    @single_threaded_blas()
    def alternatives(self, count: int = 1, seed: int = 0) -> list[sitk.Transform]:
        """Other transforms that the images and the prior find plausible."""
        rng, fit = np.random.default_rng(seed), self._deformable()
        draws = (self.model.draw(rng) for _ in range(count))
        splines = (
            to_spline(fit.model, draw, fit.domain, fit.centres.spacing.mean(), self.fixed.grid) for draw in draws
        )
        return [transforms.to_itk(self.pose, spline) for spline in splines]

    @single_threaded_blas()
    def suggest_landmarks(self, count: int = 5, candidates: ArrayLike | None = None) -> Landmarks:
        """Fixed points at which a landmark would help most, the best first: any, or some of the candidates (n, d)."""
        points = None if candidates is None else checked_points(candidates, "The candidates", len(self.pose) - 1)
        return Landmarks(self._posterior.suggest(count, points), tuple(f"S{k + 1}" for k in range(count)))

    def summary(self) -> dict[str, Any]:
        """The settings and the outcome, ready for JSON."""
        summary: dict[str, Any] = {
            "start": self.start,
            "landmarks": 0 if self.landmarks is None else len(self.landmarks.fixed),
        }
        summary |= self.settings.summary()
        detail = summary.pop("detail")
        if self.fit is not None:
            model = self.fit.model
            summary |= {
                "detail_mm": detail,
                "prior": repr(model.kernel),
                "term_amplitudes": dict(zip(model.names, self.fit.amplitudes.round(3).tolist())),
                "parameters": model.rank,
                "converged": self.fit.converged,
                "agreement": self.fit.agreement,
                "overlap": self.fit.overlap,
                "disagreement_mm": self.fit.typical_disagreement,
            }
        return summary | {
            "seconds": self.seconds,
            "alignment_seconds": self.alignment_seconds,
            "pose": self.pose.tolist(),
            "failed": self.failed,
            "doubts": list(self.doubts),
            "diagnostics": [finding.summary() for finding in self.diagnostics],
        }

    @cached_property
    def _inverse(self) -> transforms.Inverse:
        return transforms.invert(self.transform, self.fixed.grid, self.moving.grid)

    @cached_property
    def _posterior(self) -> Posterior:
        return Posterior(self._deformable())

    def _resample(self, warp: Any, data: Any, inverse: bool) -> Any:
        grid: Grid = (self.moving if inverse else self.fixed).grid
        return warp(data, self.transform, grid, inverse=inverse)

    def _deformable(self) -> Fit:
        if self.fit is None:
            raise InputError("This result is an alignment alone and has no model. Register with the deformable fit.")
        return self.fit
