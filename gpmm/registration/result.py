"""What `register` returns."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar, overload

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

from gpmm import transforms
from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import LandmarkPairs, Landmarks
from gpmm.geometry.segmentation import Segmentation
from gpmm.geometry.surface import Surface
from gpmm.io import GridLike, ImageLike, LandmarksLike, PathLike, Warpable, as_grid, as_image, as_landmarks
from gpmm.kernels import Kernel
from gpmm.models.model import Model
from gpmm.models.reference import checked_points
from gpmm.parallel import single_threaded_blas
from gpmm.registration.diagnostics import Diagnosed, Diagnostic
from gpmm.registration.export import to_spline
from gpmm.registration.images.channels import ScanPair
from gpmm.registration.images.fitting import ImageSolution
from gpmm.registration.images.uncertainty import Uncertainty
from gpmm.registration.inputs import Side
from gpmm.registration.joints.bend import Bend, BentUncertainty
from gpmm.registration.prior import axes_of
from gpmm.registration.problem import Problem
from gpmm.registration.refit import Correction, whole_solution
from gpmm.registration.settings import Settings

Data = TypeVar("Data", bound=Segmentation | Surface | Landmarks | np.ndarray)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Registration(Diagnosed):
    """The mapping `T(x) = pose(x + u(x))` from fixed to moving points, in LPS millimetres. It has no folds.

    Where joints have bent it is `pose(B(x + u(x)))`, with a mapping `B` that is rigid on each bone. The `model` and its
    `parts` describe `u`.

    Attributes
    ----------
    transform : SimpleITK.Transform
        The whole mapping, for SimpleITK, Slicer and `gpmm warp`.
    pose : numpy.ndarray
        Its linear part, as a (d + 1, d + 1) matrix.
    fixed, moving : Side
        Each has the `image` as it was read, and its `grid`.
    fit : ImageSolution or None
        What the deformable fit ended with; `summary` has its figures. None for an alignment alone, and for a refit.
    landmarks : LandmarkPairs or None
        Those used in the fit.
    settings, requested : Settings
        The choices that were made, and those that were asked for.
    start : str
        Where the pose came from: "stored", "centred", "images", "landmarks", "given" or "previous".
    seconds, alignment_seconds : float
        The time of the whole registration and of finding its pose, without reading files.
    diagnostics : tuple of Diagnostic
        The findings about this result.
    bend : Bend or None
        `B`, if the bones were moved one by one. `summary` has their motions.

    Examples
    --------
    >>> result = gpmm.register("fixed.nrrd", "moving.nrrd")
    >>> result.summary()["subjects"]
    'same'
    >>> result.warp("M.seg.nrrd").segments[0].name
    'ulna'
    >>> points = gpmm.io.read_landmarks("F.mrk.json").points
    >>> np.allclose(result.to_fixed(result.to_moving(points)), points, atol=0.01)
    True
    >>> gpmm.io.write_transform(result.inverse(), "inverse.h5")

    How sure it is, and where a landmark would help:

    >>> gpmm.io.write_image(result.uncertainty(), "uncertainty.nrrd")
    >>> result.covariance("F.mrk.json").shape[1:]
    (3, 3)
    >>> result.suggest_landmarks(2).labels
    ('S1', 'S2')
    >>> plausible = [gpmm.transforms.map_points(other, points) for other in result.alternatives(3)]
    """

    transform: sitk.Transform
    pose: np.ndarray
    fixed: Side
    moving: Side
    landmarks: LandmarkPairs | None
    fit: ImageSolution | None
    settings: Settings
    requested: Settings
    start: str
    seconds: float
    alignment_seconds: float
    diagnostics: tuple[Diagnostic, ...] = ()
    bend: Bend | None = None

    def __repr__(self) -> str:
        return f"<Registration in {self.seconds:.2f} s, {self._outcome()}{self._verdict()}>"

    def _repr_html_(self) -> str:
        from gpmm.pictures import notebook

        figures = {
            "Outcome": self._outcome(),
            "Subjects": self.settings.subjects,
            "Similarity": self.settings.similarity,
            "Pose from": self.start,
            "Detail (mm)": self.settings.detail,
            "Landmarks": None if self.landmarks is None else len(self.landmarks.fixed),
            "Seconds": self.seconds,
        }
        picture = notebook.overlay_picture(self.fixed.image, self.moving.image, self.transform, caption="After")
        return notebook.summary("Registration", figures, picture, warnings=self.doubts)

    @overload
    def warp(self, data: None = None, inverse: bool = False) -> sitk.Image: ...
    @overload
    def warp(self, data: Data, inverse: bool = False) -> Data: ...
    @overload
    def warp(self, data: Warpable | PathLike, inverse: bool = False) -> Warpable: ...

    def warp(self, data: Warpable | PathLike | None = None, inverse: bool = False) -> Warpable:
        """Carry moving data to the fixed side, or the other way.

        Parameters
        ----------
        data
            An image, a `Segmentation`, a `Surface`, `Landmarks`, points (n, d), or a file of one. By default, that
            side's own image.
        inverse
            Carry fixed data to the moving side.

        Returns
        -------
        As `data`
            Images land on the other side's grid, each as its kind of values asks: labels are never blended.
        """
        source = self.fixed if inverse else self.moving
        if data is None and self.settings.similarity != "none":  # What was matched by its intensities is no label map.
            return self._resample(transforms.warp_image, source.image, inverse)
        return self._resample(transforms.warp, source.image if data is None else data, inverse)

    def warp_labels(self, labels: ImageLike, inverse: bool = False) -> sitk.Image:
        """As `warp`, always by nearest neighbour.

        Parameters
        ----------
        labels
            An image or its file.
        inverse
            Carry fixed labels to the moving side.

        Returns
        -------
        SimpleITK.Image
            On the other side's grid.
        """
        return self._resample(transforms.warp_labels, as_image(labels), inverse)

    def to_moving(self, points: LandmarksLike) -> np.ndarray:
        """Where fixed points lie in the moving image.

        Parameters
        ----------
        points
            (n, d) in LPS millimetres, `Landmarks`, or their file.

        Returns
        -------
        numpy.ndarray
            (n, d).
        """
        return transforms.map_points(self.transform, points)

    def to_fixed(self, points: LandmarksLike) -> np.ndarray:
        """Where moving points lie in the fixed image.

        Parameters
        ----------
        points
            (n, d) in LPS millimetres, `Landmarks`, or their file.

        Returns
        -------
        numpy.ndarray
            (n, d).
        """
        return transforms.map_points(self.transform, points, inverse=True)

    def inverse(self) -> sitk.Transform:
        """The transform from moving to fixed points.

        Returns
        -------
        SimpleITK.Transform
            True to `inverse_residual`.
        """
        return self._inverse.transform

    @property
    def inverse_residual(self) -> float:
        """The largest round-trip error of `inverse()`, in millimetres."""
        return self._inverse.residual

    def jacobian(self) -> sitk.Image:
        """The local change of volume.

        Returns
        -------
        SimpleITK.Image
            On the fixed grid: moving volume over fixed volume. Above 1, the anatomy is larger in the moving image.
        """
        return transforms.jacobian(self.transform, self.fixed.grid)

    @property
    def model(self) -> Model:
        """The posterior: the prior, with the amplitudes that were learned, given the images and the landmarks."""
        return self._uncertainty.model

    @property
    def coefficients(self) -> np.ndarray:
        """The model's most probable ones."""
        return self._solution.coefficients

    def parts(self, places: ArrayLike | Grid | sitk.Image | None = None) -> dict[str, np.ndarray]:
        """What each term of the prior explains.

        Parameters
        ----------
        places
            Fixed points (n, d), or a grid. By default, the model's `points`.

        Returns
        -------
        dict of str to numpy.ndarray
            The displacements (n, d) in millimetres, by the terms' names.
        """
        return self._solution.model.parts(self.coefficients, places)

    def uncertainty(self, grid: GridLike | None = None) -> sitk.Image:
        """The expected error, `sqrt(trace(covariance))`.

        Parameters
        ----------
        grid
            In the fixed image's space. By default, its own.

        Returns
        -------
        SimpleITK.Image
            In millimetres.
        """
        return self._uncertainty.sd(self.fixed.grid if grid is None else as_grid(grid))

    def covariance(self, points: LandmarksLike) -> np.ndarray:
        """The covariance of where fixed points land.

        Parameters
        ----------
        points
            (n, d) in LPS millimetres, `Landmarks`, or their file.

        Returns
        -------
        numpy.ndarray
            (n, d, d), in square millimetres along the moving image's world axes.
        """
        return self._uncertainty.covariance(self._fixed_points(points, "The points"))

    @single_threaded_blas()
    def alternatives(self, count: int = 1, seed: int = 0) -> list[sitk.Transform]:
        """Other transforms that the images and the prior find plausible.

        Parameters
        ----------
        count
            How many to draw from the posterior.
        seed
            The same one gives the same transforms.

        Returns
        -------
        list of SimpleITK.Transform
            Each like `transform`.
        """
        rng, solution = np.random.default_rng(seed), self._solution
        detail, alternatives = solution.centres.spacing.mean(), []
        for _ in range(count):
            spline = to_spline(solution.model, self.model.draw(rng), solution.domain, detail, self.fixed.grid)
            alternatives.append(self.bend.transform(spline) if self.bend else transforms.to_itk(self.pose, spline))
        return alternatives

    @single_threaded_blas()
    def suggest_landmarks(self, count: int = 5, candidates: LandmarksLike | None = None) -> Landmarks:
        """Fixed points at which a landmark would help most.

        Parameters
        ----------
        count
            How many.
        candidates
            Points (n, d) to choose from. By default, all places with contrast in every direction.

        Returns
        -------
        Landmarks
            The best first.
        """
        points = None if candidates is None else self._fixed_points(candidates, "The candidates")
        return Landmarks(self._uncertainty.suggest(count, points), tuple(f"S{k + 1}" for k in range(count)))

    def summary(self) -> dict[str, Any]:
        """The settings and the outcome, ready for JSON and free of paths.

        Returns
        -------
        dict
            The fields of `settings`, the pose, the times and the diagnostics. A deformable fit adds: `agreement`, the
            mean match of the patches with contrast, where 1 is perfect; `overlap`, the share of those for which the
            moving image has data; `detail_mm`, the finest scale; `converged`, whether the last step was short;
            `disagreement_mm`, the 95th percentile of the distance between the two directions before their last
            averaging; and `term_amplitudes`, the factor that the pair put on each term's standard deviation. A refit
            has `corrections` in their place. With free joints, `bone_motions` has for each bone its `name`, its fixed
            `centre_mm`, the `shift_mm` of that, its `rotation_degrees` and `rotation_vector_degrees` in LPS, and
            `bend_degrees`, its rotation against the first bone.
        """
        settings = self.settings.summary()
        del settings["detail"]
        return {
            "start": self.start,
            "landmarks": 0 if self.landmarks is None else len(self.landmarks.fixed),
            **settings,
            **self._fit_summary(),
            **({} if self.bend is None else {"bone_motions": self.bend.summary(self.transform)}),
            "seconds": self.seconds,
            "alignment_seconds": self.alignment_seconds,
            "pose": self.pose.tolist(),
            "failed": self.failed,
            **self._diagnostics_summary(),
        }

    def _fit_summary(self) -> dict[str, Any]:
        if self.fit is None:
            return {}
        return {
            "detail_mm": self.settings.detail,
            "prior": repr(self.fit.model.kernel),
            "term_amplitudes": dict(zip(self.fit.model.names, self.fit.amplitudes.round(3).tolist())),
            "parameters": self.fit.model.rank,
            "converged": self.fit.converged,
            "agreement": self.fit.agreement,
            "overlap": self.fit.overlap,
            "disagreement_mm": self.fit.typical_disagreement,
        }

    def _outcome(self) -> str:
        return "alignment only" if self.fit is None else f"agreement {self.fit.agreement:.2f}"

    @cached_property
    def _inverse(self) -> transforms.Inverse:
        return transforms.invert(self.transform, self.fixed.grid, self.moving.grid)

    @cached_property
    def _solution(self) -> ImageSolution:
        if self.fit is None:
            raise InputError("This result is an alignment alone and has no model. Register with the deformable fit.")
        return self.fit

    @cached_property
    def _uncertainty(self) -> Uncertainty:
        return Uncertainty(self._solution) if self.bend is None else BentUncertainty(self._solution, self.bend)

    def _fixed_points(self, points: LandmarksLike, name: str) -> np.ndarray:
        if isinstance(points, str | os.PathLike | Landmarks):
            points = as_landmarks(points, reference=self.fixed.image).points
        return checked_points(points, name, self.fixed.grid.dimension)

    def _resample(self, warp: Callable[..., Any], data: Warpable | PathLike, inverse: bool) -> Any:
        return warp(data, self.transform, (self.moving if inverse else self.fixed).grid, inverse=inverse)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Refit(Registration):
    """An earlier transform, corrected round landmarks. The model of the whole is fitted to it when first needed."""

    corrections: tuple[Correction, ...]
    prior: Model | Kernel | None
    earlier: ImageSolution | None
    """That of the registration that was corrected, if it is known."""

    def _fit_summary(self) -> dict[str, Any]:
        corrections = [
            {"landmarks": correction.landmark_count, "agreement": correction.solution.agreement}
            for correction in self.corrections
        ]
        return {"detail_mm": self.settings.detail, "corrections": corrections}

    def _outcome(self) -> str:
        return f"corrected at {sum(correction.landmark_count for correction in self.corrections)} of its landmarks"

    @cached_property
    @single_threaded_blas()
    def _solution(self) -> ImageSolution:
        scans = ScanPair(self.fixed, self.moving, self.settings, axes_of(self.prior, self.fixed.grid.dimension))
        problem = Problem(scans, self.prior, self.landmarks, self.settings, adapts=False)
        transform = self.transform
        if self.bend is not None:
            problem, transform = self.bend.straightened(problem), self.bend.without(transform)
        return whole_solution(problem, self.pose, transform, self.corrections, self.earlier)
