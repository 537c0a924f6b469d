"""What `fit` returns."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

from gpmm.errors import InputError
from gpmm.geometry.mesh import Mesh, lengths
from gpmm.geometry.procrustes import apply_pose
from gpmm.geometry.surface import Surface
from gpmm.models.model import Model
from gpmm.registration.diagnostics import Diagnosed, Diagnostic
from gpmm.registration.surfaces.fitting import SurfaceSolution
from gpmm.registration.surfaces.inputs import carried
from gpmm.registration.surfaces.pathology import NAME, is_pathology, separated
from gpmm.registration.surfaces.uncertainty import posterior, vertex_sd


@dataclass(frozen=True, eq=False, repr=False)
class SurfaceFit(Diagnosed):
    """The reference laid on the target by `T(x) = pose(x + u(x))`, in LPS millimetres.

    Attributes
    ----------
    reference : Surface
        As it was given.
    fit : SurfaceSolution
        What the last step saw; `summary` has its figures.
    seconds : float
        The time of the fit, without reading files.
    diagnostics : tuple of Diagnostic
        The findings about this result.

    Examples
    --------
    >>> result = gpmm.fit("femur.gpmm", "target.stl")
    >>> len(result.surface.points) == len(result.reference.points) == len(result.uncertainty())
    True
    >>> gpmm.io.write_surface(result.annotated(), "fitted.vtp")
    >>> result.to_target(result.reference.points[:2]).shape, result.summary()["doubts"]
    ((2, 3), [])
    """

    reference: Surface
    fit: SurfaceSolution
    seconds: float
    diagnostics: tuple[Diagnostic, ...] = ()

    def __repr__(self) -> str:
        return f"<SurfaceFit in {self.seconds:.2f} s, {self.distance:.3g} mm apart{self._verdict()}>"

    def _repr_html_(self) -> str:
        from gpmm.pictures import notebook

        figures = {
            "Mean distance (mm)": self.distance,
            "Reference matched": f"{self.fit.matches.reference_share:.0%}",
            "Target matched": f"{self.fit.matches.target_share:.0%}",
            "Mirrored": "yes" if self.mirrored else None,
            "Seconds": self.seconds,
        }
        cells = self.surface.triangles if len(self.surface.triangles) else None
        drawn = notebook.Drawn(self.surface.points, cells=cells, name="Distance (mm)", values=self.distances)
        return notebook.summary("Surface fit", figures, notebook.shape_picture(drawn), warnings=self.doubts)

    @cached_property
    def model(self) -> Model:
        """The posterior under the fitted pose. Its mean is this fit, and its samples are other plausible ones."""
        return posterior(self.fit)

    @property
    def coefficients(self) -> np.ndarray:
        """The model's most probable ones."""
        return self.fit.coefficients

    @property
    def pose(self) -> np.ndarray:
        """A (d + 1, d + 1) matrix."""
        return self.fit.pose

    @property
    def mirrored(self) -> bool:
        """Whether the pose includes a reflection."""
        return bool(np.linalg.det(self.pose) < 0)

    @cached_property
    def surface(self) -> Surface:
        """The reference's vertices, in their order, on the target. Mirrored faces are wound the other way."""
        return self._surface(apply_pose(self.pose, self.fit.mesh.points))

    @property
    def matched(self) -> np.ndarray:
        """Which vertices the target supports. The others were completed by the model."""
        return self.fit.matches.matched[self.fit.matcher.samples.owners]

    @cached_property
    def distances(self) -> np.ndarray:
        """From each vertex to the target, in millimetres."""
        return self.fit.matcher.target.closest(self.surface.points).distances

    @property
    def distance(self) -> float:
        """The mean distance to the target of the part that is matched, in millimetres."""
        return self.fit.matches.distance * self.fit.scale

    @property
    def flipped(self) -> int:
        """The number of triangles that the deformation turned over."""
        return self.fit.flipped

    def uncertainty(self) -> np.ndarray:
        """The expected error of each vertex: the root of its posterior covariance's trace.

        Returns
        -------
        numpy.ndarray
            (n,), in millimetres. It includes sliding along the surface, so it is not zero where the target is known.
        """
        return self._uncertainty

    def parts(self) -> dict[str, np.ndarray]:
        """What each term of the prior explains.

        Returns
        -------
        dict of str to numpy.ndarray
            The vertices' displacements (n, d) in millimetres along the target's axes, by the terms' names. A
            pathology's terms give two parts: "pathology", and the "sliding" that is left of them.
        """
        parts = {name: part @ self.pose[:-1, :-1].T for name, part in self.fit.model.parts(self.coefficients).items()}
        if regional := [parts.pop(name) for name in list(parts) if is_pathology(name)]:
            parts |= {NAME: self.pathology, "sliding": np.sum(regional, 0) - self.pathology}
        return parts

    @cached_property
    def pathology(self) -> np.ndarray:
        """The displacements (n, d) from the healthy surface to the fitted one."""
        if not self._has_pathology:
            raise InputError("This fit has no pathology part. Give a region or a kernel as the pathology.")
        return separated(self.fit) @ self.pose[:-1, :-1].T

    @property
    def healthy(self) -> Surface:
        """The fit without its pathology part."""
        return self._surface(self.surface.points - self.pathology)

    def to_target(self, points: ArrayLike) -> np.ndarray:
        """Where points on or near the reference lie on the target.

        Parameters
        ----------
        points
            (n, d), in LPS millimetres.

        Returns
        -------
        numpy.ndarray
            (n, d).
        """
        points = np.asarray(points, float)
        if not np.allclose(self.fit.model.points, self.reference.points, atol=1e-3):
            points = carried(points, Mesh.of(self.reference), self.fit.model.points)
        return self.fit.model.instance(self.coefficients, points)

    @cached_property
    def transform(self) -> sitk.Transform:
        """From the space round the model's surface to that round the target."""
        return self.fit.model.transform(self.coefficients)

    def annotated(self) -> Surface:
        """The fitted surface with what is known of each vertex.

        Returns
        -------
        Surface
            With the arrays Distance, Matched, Uncertainty and, if there is one, Pathology.
        """
        arrays = {"Distance": self.distances, "Matched": self.matched, "Uncertainty": self.uncertainty()}
        if self._has_pathology:
            arrays["Pathology"] = lengths(self.pathology)
        arrays = {name: array.astype(np.float32) for name, array in arrays.items()}
        return replace(self.surface, point_data={**self.surface.point_data, **arrays})

    def summary(self) -> dict[str, Any]:
        """The settings and the outcome, ready for JSON.

        Returns
        -------
        dict
            The pose, the matched shares, the mean distance, the flipped triangles and the diagnostics.
        """
        figures = {
            "seconds": self.seconds,
            "prior": repr(self.fit.model.kernel),
            "parameters": self.fit.model.rank,
            "landmarks": 0 if self.fit.model.pairs is None else len(self.fit.model.pairs.fixed),
            "mirror": self.mirrored,
            "distance_mm": self.distance,
            "reference_matched": self.fit.matches.reference_share,
            "target_matched": self.fit.matches.target_share,
            "flipped_triangles": self.flipped,
        }
        if self._has_pathology:
            figures["largest_pathology_mm"] = float(lengths(self.pathology).max())
        return figures | {"pose": self.pose.tolist()} | self._diagnostics_summary()

    @property
    def _has_pathology(self) -> bool:
        return any(map(is_pathology, self.fit.model.names))

    @cached_property
    def _uncertainty(self) -> np.ndarray:
        return vertex_sd(self.fit)

    def _surface(self, points: np.ndarray) -> Surface:
        surface = self.reference.moved(points)
        return rewound(surface) if self.mirrored else surface


def rewound(surface: Surface) -> Surface:
    """The mesh with its faces wound the other way. Strips become triangles."""
    cells, triangles = dict(surface.cells), np.ascontiguousarray(surface.triangles[:, ::-1])
    if "Strips" in cells:
        return replace(surface, triangles=triangles, cells={}, cell_data={})
    if "Polys" in cells:
        offsets, vertices = cells["Polys"]
        ends = np.repeat(offsets[:-1] + offsets[1:] - 1, np.diff(offsets))
        cells["Polys"] = offsets, vertices[ends - np.arange(len(vertices))]
    return replace(surface, triangles=triangles, cells=cells)
