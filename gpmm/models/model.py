"""A kernel made finite: `u(x) = mean(x) + B(x) a` with `a ~ N(0, I)`, and the map `T(x) = pose(x + u(x))`."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import LandmarkPairs
from gpmm.geometry.procrustes import apply_pose
from gpmm.geometry.surface import Surface
from gpmm.io import LandmarksLike
from gpmm.kernels import Kernel, Sum
from gpmm.models.bases.base import Places, SumBasis, SumOperator, as_points, shape_of
from gpmm.models.bases.nested import nested_operator
from gpmm.models.export import as_spline
from gpmm.models.learning.tuning import tune
from gpmm.models.low_rank import growth
from gpmm.models.memory import MEMORY
from gpmm.models.posterior import observations
from gpmm.models.posterior.conditioning import Conditioning, log_normal, positive_part
from gpmm.models.posterior.observations import PoseLike
from gpmm.models.posterior.projection import projection
from gpmm.models.reference import PlacesLike, Reference, checked_field
from gpmm.models.spectrum import Modes, principal_modes
from gpmm.models.template import Template
from gpmm.models.terms import Accuracy, ModelTerm, accuracy, error_curve
from gpmm.parallel import chunks, parallel_map
from gpmm.progress import Progress, silent
from gpmm.transforms import to_itk

Seed = int | np.random.Generator

_POINTS_AT_ONCE = 2**16
_PICTURE_POINTS = 4000


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A Gaussian Process Morphable Model, from `gpmm.build`, `gpmm.learn`, `gpmm.read_model` or a registration.

    Its coefficients `a` give a displacement `u` and a map `T` of the reference's points, in LPS millimetres::

        u(x) = prior_mean(x) + B(x) a,   a ~ N(0, I)
        T(x) = pose(x + u(x))

    A model never changes. `posterior` gives one with the same basis that takes landmarks into account, as every
    method but `project` then does.

    A registration's `result.model` is the prior, with the amplitudes that the pair set, given the images and the
    landmarks. Its `mean` is the fit, its `sample` and `modes` are other plausible fits, and its `covariance` is the
    uncertainty before the pose. Its `posterior` adds landmarks without looking at the images again. Its `prior`,
    `refine`, `grow` and log densities leave the images out, and so does `gpmm.register` when it is given such a model.
    The same holds for the `result.model` of `gpmm.fit`, which is given the target surface.

    Attributes
    ----------
    kernel
        The prior's covariance.
    reference
        The geometry that the model was built on. See `domain`, `surface` and `points`.
    terms
        Each term's kernel with its basis. See `names` and `accuracy`.
    method
        How the basis was found: "auto", "newton", "eigen" or "nystrom".
    tolerance
        The share of the variance that the basis may miss, or 0 if only a rank was given.
    pairs
        A posterior's landmarks as they were given, each with its covariance. None for a prior.
    pose
        The homogeneous matrix (d + 1, d + 1) that follows the displacement, or None.
    template
        The image that a learned model segments with, or None.

    Examples
    --------
    >>> model = gpmm.build(gpmm.kernels.Gaussian(60, sd=4), "reference.ply")
    >>> random_bone = model.surface.moved(model.instance(model.draw(seed=1)))
    >>> point = model.points[:1]
    >>> posterior = model.posterior(point, point + [3, 0, 0], sd=0.01)
    >>> posterior.mean(point).round(1) + 0
    array([[3., 0., 0.]])
    >>> bool(posterior.variance(point)[0] < model.variance(point)[0] / 50)
    True
    """

    kernel: Kernel
    reference: Reference
    terms: tuple[ModelTerm, ...]
    method: str
    tolerance: float
    pairs: LandmarkPairs | None = None
    pose: np.ndarray | None = None
    template: Template | None = None

    @property
    def domain(self) -> Grid:
        """The box over which the model is defined."""
        return self.reference.grid

    @property
    def surface(self) -> Surface | None:
        """The reference's mesh or point cloud, or None for a model that was built on an image."""
        return self.reference.surface

    @property
    def points(self) -> np.ndarray:
        """The default places (n, d): the reference's vertices, or a lattice of about 20,000 points over its image."""
        return self.reference.points

    @cached_property
    def basis(self) -> SumBasis:
        """The operator `B`, which can be evaluated anywhere."""
        return SumBasis(tuple(term.basis for term in self.terms))

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each term of the basis."""
        return tuple(term.name for term in self.terms)

    @property
    def rank(self) -> int:
        """The number of coefficients."""
        return self.basis.rank

    @cached_property
    def accuracy(self) -> Accuracy:
        """The share of the prior's variance that the basis misses, overall and for each term. It prints as a table."""
        return accuracy(self.terms)

    def error_curve(self) -> np.ndarray:
        """How the error falls with the number of coefficients.

        Returns
        -------
        numpy.ndarray
            Entry m of (rank + 1,) is the share of the variance that m coefficients miss: the first m of a single
            Newton basis, and otherwise the m that hold the most.

        Examples
        --------
        >>> model = gpmm.build(gpmm.kernels.Constant(sd=2), "reference.ply")
        >>> model.error_curve().round(2)
        array([1.  , 0.67, 0.33, 0.  ])
        """
        return error_curve(self.terms)

    def __repr__(self) -> str:
        landmarks = "" if self.pairs is None else f", given {len(self.pairs.fixed)} landmarks"
        return f"<Model of rank {self.rank:,}{landmarks}: {self.kernel!r}>"

    def _repr_html_(self) -> str:
        from gpmm.pictures import notebook
        from gpmm.pictures.tables import TextTable

        facts = {
            "Reference": self.reference.description,
            "Coefficients": f"{self.rank:,}",
            "Method": self.method,
            "Landmarks": None if self.pairs is None else len(self.pairs.fixed),
            "Template": None if self.template is None else self.template.description,
        }
        table = TextTable(["Term", "Coefficients"], [[term.name, f"{term.basis.rank:,}"] for term in self.terms])
        title, caption = "SD (mm)", "The root-mean-square distance of a point from its mean position"
        if self.surface is not None:
            shape = notebook.Drawn(self.points, self.surface.triangles, title, values=np.sqrt(self.variance()))
            picture = notebook.shape_picture(shape, caption=caption)
        else:
            lattice = self.reference.lattice(_PICTURE_POINTS)
            spread = lattice.image(np.sqrt(self.variance(lattice)).reshape(lattice.shape))
            image = None if self.template is None else self.template.image
            picture = notebook.scan_picture(image, heat=spread, heat_title=title, caption=caption)
        return notebook.summary("Model", facts, table, picture)

    # Fields

    def prior_mean(self, places: PlacesLike | None = None) -> np.ndarray | None:
        """The displacement when all coefficients are zero. Only examples bring one.

        Parameters
        ----------
        places
            As for `displacement`.

        Returns
        -------
        numpy.ndarray or None
            (n, d) in millimetres, or None if it is zero everywhere.

        Examples
        --------
        >>> model = gpmm.build(gpmm.kernels.Constant(sd=2), "reference.ply")
        >>> model.prior_mean() is None
        True
        """
        return self.kernel.mean(self.reference.checked_places(places))

    def displacement(self, coefficients: ArrayLike, places: PlacesLike | None = None) -> np.ndarray:
        """The displacement `u` for these coefficients. The pose is not part of it.

        Parameters
        ----------
        coefficients
            (rank,), in standard deviations.
        places
            Points (n, d) in LPS millimetres, the vertices of a surface, the voxels of a grid, an image or a
            segmentation in the order of its flattened array, or the file of one. By default, `points`.

        Returns
        -------
        numpy.ndarray
            (n, d) in millimetres.

        Examples
        --------
        >>> model = gpmm.build(gpmm.kernels.Constant(sd=2), "reference.ply")
        >>> model.displacement([1, 0, -2], places=[[0, 0, 0]])
        array([[ 2.,  0., -4.]])
        """
        coefficients, places = self._checked(coefficients), self.reference.checked_places(places)
        if isinstance(places, np.ndarray) and places is not self.reference.places and len(places) > _POINTS_AT_ONCE:
            pieces = chunks(len(places), _POINTS_AT_ONCE)
            return np.vstack([self.displacement(coefficients, places[rows]) for rows in pieces])
        operator = self._operator(places)

        def term_field(number: int) -> np.ndarray:
            return operator.terms[number].apply(coefficients[operator.slices[number]])

        field = reduce(np.add, parallel_map(term_field, range(len(operator.terms)))).T
        mean = self.prior_mean(places)
        return field if mean is None else field + mean

    def instance(self, coefficients: ArrayLike, places: PlacesLike | None = None) -> np.ndarray:
        """Where these coefficients and the pose take the places. `surface.moved(...)` makes a mesh of the result.

        Parameters
        ----------
        coefficients, places
            As for `displacement`.

        Returns
        -------
        numpy.ndarray
            The points `T(x)`, (n, d) in LPS millimetres.
        """
        places = self.reference.checked_places(places)
        moved = as_points(places) + self.displacement(coefficients, places)
        return moved if self.pose is None else apply_pose(self.pose, moved)

    def transform(self, coefficients: ArrayLike) -> sitk.Transform:
        """The map `T` for these coefficients, as a B-spline followed by the pose.

        Parameters
        ----------
        coefficients
            (rank,), in standard deviations.

        Returns
        -------
        SimpleITK.Transform
            It follows a smooth field to a twentieth of a voxel, or as near as 4 million knots at least half a voxel
            apart allow. Outside `domain` its displacement fades to zero.
        """
        voxel = self.domain.spacing.min()
        spline = as_spline(self.basis, self._checked(coefficients), self.prior_mean, self.domain, voxel, voxel / 20)
        return to_itk(np.eye(self.domain.dimension + 1) if self.pose is None else self.pose, spline)

    def mean(self, places: PlacesLike | None = None) -> np.ndarray:
        """The mean displacement, given the landmarks if there are any.

        Parameters
        ----------
        places
            As for `displacement`.

        Returns
        -------
        numpy.ndarray
            (n, d) in millimetres.
        """
        return self.displacement(self.mean_coefficients, places)

    def sample(self, seed: Seed = 0, places: PlacesLike | None = None) -> np.ndarray:
        """A random displacement field.

        Parameters
        ----------
        seed
            As for `draw`.
        places
            As for `displacement`.

        Returns
        -------
        numpy.ndarray
            (n, d) in millimetres.

        Examples
        --------
        >>> model = gpmm.build(gpmm.kernels.Constant(sd=2), "reference.ply")
        >>> model.sample(seed=1).shape
        (600, 3)
        """
        return self.displacement(self.draw(seed), places)

    def parts(self, coefficients: ArrayLike, places: PlacesLike | None = None) -> dict[str, np.ndarray]:
        """The displacement that each term of the kernel explains. With `prior_mean` they add up to `displacement`.

        Parameters
        ----------
        coefficients, places
            As for `displacement`.

        Returns
        -------
        dict
            By the term's name, (n, d) in millimetres.

        Examples
        --------
        >>> model = gpmm.build(gpmm.kernels.Gaussian(60) + gpmm.kernels.Constant(2).named("shift"), "reference.ply")
        >>> list(model.parts(model.draw()))
        ['Gaussian 60 mm', 'shift']
        """
        coefficients, places = self._checked(coefficients), self.reference.checked_places(places)
        parts = {}
        for term, rows in zip(self.terms, self.basis.slices):
            for share in term.shares:
                operator = share.operator if places is self.reference.places else share.basis.at(places)
                parts[share.name] = operator.apply(coefficients[rows]).T
        return parts

    def covariance(self, places: PlacesLike | None = None) -> np.ndarray:
        """The marginal covariance of the displacement at each place.

        Parameters
        ----------
        places
            As for `displacement`.

        Returns
        -------
        numpy.ndarray
            (n, d, d) in square millimetres, along the reference's world axes.

        Examples
        --------
        >>> model = gpmm.build(gpmm.kernels.Constant(sd=2), "reference.ply")
        >>> model.covariance([[0, 0, 0]])[0].diagonal()
        array([4., 4., 4.])
        """
        places = self.reference.checked_places(places)
        operator = self._operator(places)
        prior = operator.covariance().transpose(2, 0, 1)
        if self._conditioning is None:
            return prior
        return prior - self._conditioning.covariance_reduction(places, operator)

    def variance(self, places: PlacesLike | None = None) -> np.ndarray:
        """The expected squared distance of the displacement from its mean: the trace of `covariance`.

        Parameters
        ----------
        places
            As for `displacement`.

        Returns
        -------
        numpy.ndarray
            (n,) in square millimetres.
        """
        return np.maximum(np.einsum("pii->p", self.covariance(places)), 0)

    # Coefficients

    @property
    def mean_coefficients(self) -> np.ndarray:
        """The most probable coefficients (rank,): zeros for a prior."""
        return np.zeros(self.rank) if self._conditioning is None else self._conditioning.mean

    def draw(self, seed: Seed = 0) -> np.ndarray:
        """Random coefficients.

        Parameters
        ----------
        seed
            A number, which always gives the same coefficients, or a numpy generator, which gives new ones each time.

        Returns
        -------
        numpy.ndarray
            (rank,).
        """
        rng = np.random.default_rng(seed)
        prior = rng.standard_normal(self.rank)
        return prior if self._conditioning is None else self._conditioning.draw(prior, rng)

    def modes(self, count: int = 10, places: PlacesLike | None = None) -> Modes:
        """The principal components of the displacements at the places.

        Parameters
        ----------
        count
            How many to find. There are fewer if no variance is left. The search may take 8 GB, which holds 10 modes
            at 1.5 million points.
        places
            As for `displacement`.

        Returns
        -------
        Modes
            Their variances and coefficients, largest first. A model that is alike on every axis has each variance
            d times, for the same shape along each axis in turn.
        """
        if count < 1:
            raise InputError(f"Ask for at least one mode, not {count}.")
        places = self.reference.checked_places(places)
        n, d = shape_of(places)
        return principal_modes(self._operator(places), self._covariance_product, (d, n), self.rank, count)

    def project(self, displacements: ArrayLike, places: PlacesLike | None = None, sd: float = 0.01) -> np.ndarray:
        """The prior's most probable coefficients for a displacement field.

        They are exact for one Newton or example basis, and for up to 700 places. Otherwise conjugate gradients improve
        them until the fit stalls.

        Parameters
        ----------
        displacements
            (n, d) in millimetres, without any pose.
        places
            Where they are, as for `displacement`.
        sd
            How well each is known, in millimetres. A larger value gives a smoother field.

        Returns
        -------
        numpy.ndarray
            (rank,).

        Examples
        --------
        >>> model = gpmm.build(gpmm.kernels.Constant(sd=2), "reference.ply")
        >>> model.project(np.full(model.points.shape, 3.0)).round(3)
        array([1.5, 1.5, 1.5])
        """
        places = self.reference.checked_places(places)
        field, mean = checked_field(displacements, places), self.prior_mean(places)
        if mean is not None:
            field = field - mean
        sd = max(sd, observations.EXACT)
        return projection(self.basis, self._basis_covariance, places, self._operator(places), field.T, sd)

    def log_probability(self, coefficients: ArrayLike) -> float:
        """The log density of coefficients, given the landmarks if there are any.

        Parameters
        ----------
        coefficients
            (rank,), in standard deviations.

        Returns
        -------
        float
            The natural logarithm.

        Examples
        --------
        >>> model = gpmm.build(gpmm.kernels.Constant(sd=2), "reference.ply")
        >>> round(model.log_probability([0, 0, 0]) - model.log_probability([2, 0, 0]), 6)
        2.0
        """
        coefficients = self._checked(coefficients)
        prior = float(log_normal(coefficients @ coefficients, 0, self.rank))
        if self._conditioning is None:
            return prior
        return prior + self._conditioning.log_likelihood(coefficients) - self._conditioning.log_evidence

    # Landmarks

    def posterior(
        self,
        fixed: LandmarksLike | LandmarkPairs,
        moving: LandmarksLike | None = None,
        sd: ArrayLike | None = None,
        covariance: ArrayLike | None = None,
        pose: PoseLike = "auto",
    ) -> Model:
        """The model given that `T` takes the fixed points to the moving ones. Earlier landmarks stay.

        The variance that the basis misses at a landmark is added to its uncertainty. Means and samples take any number
        of pairs. Variances and likelihoods take up to 7,900 if the kernel and the uncertainties are alike on every
        axis, and otherwise 2,600 in 3D.

        Parameters
        ----------
        fixed, moving
            Points (n, d) in LPS millimetres, `Landmarks` or their files, paired by label or else by order. Or one
            `LandmarkPairs` as `fixed`.
        sd
            The uncertainty in millimetres: one number, or one for each pair. The default is what the landmarks state,
            or else a 250th of the domain's longest side.
        covariance
            In place of `sd`: one matrix (d, d) or one for each pair, in square millimetres along the reference's
            world axes.
        pose
            "auto" keeps the model's pose, or fits a rigid one if the pairs determine it. Otherwise as for `with_pose`.

        Returns
        -------
        Model
            With the same basis and the same meaning of the coefficients.
        """
        pairs = observations.observed(fixed, moving, sd, covariance, self.domain)
        if self.pairs is not None:
            pairs = observations.joined(self.pairs, pairs)
        if isinstance(pose, str) and pose == "auto" and self.pose is not None:
            pose = self.pose
        return replace(self, pairs=pairs).with_pose(pose)

    def with_pose(self, pose: PoseLike) -> Model:
        """The same prior and landmarks under another pose.

        Parameters
        ----------
        pose
            A homogeneous matrix (d + 1, d + 1), None, or "rigid", "similarity" or "affine" to fit one to the landmarks.

        Returns
        -------
        Model

        Examples
        --------
        >>> model = gpmm.build(gpmm.kernels.Constant(sd=2), "reference.ply")
        >>> model.with_pose(np.diag([2.0, 2, 2, 1])).instance([1, 0, 0], [[0, 0, 5]])
        array([[ 4.,  0., 10.]])
        """
        return replace(self, pose=observations.chosen_pose(pose, self.pairs, self.domain.dimension))

    def with_template(self, template: Template | None) -> Model:
        """The same model with another template, which its posteriors and its file keep.

        Parameters
        ----------
        template
            In the reference's space, or None to drop the template and its voxels.

        Returns
        -------
        Model
        """
        if template is not None and template.image.GetDimension() != self.domain.dimension:
            raise InputError(f"The model is {self.domain.dimension}D, and its template is not.")
        return replace(self, template=template)

    @property
    def prior(self) -> Model:
        """The model without landmarks or pose."""
        return replace(self, pairs=None, pose=None)

    @cached_property
    def landmarks(self) -> LandmarkPairs | None:
        """The pairs as a fit must use them: their covariances include the variance that the basis misses there."""
        if self.pairs is None:
            return None
        missing = self.kernel.diagonal(self.pairs.fixed) - self._basis_covariance.diagonal(self.pairs.fixed)
        return replace(self.pairs, covariances=positive_part(missing) + self.pairs.covariances)

    def log_marginal_likelihood(self) -> float:
        """The log density of a posterior's landmarks under its prior.

        Returns
        -------
        float
            It is higher for a kernel that suits the landmarks better.

        Examples
        --------
        >>> model = gpmm.build(gpmm.kernels.Constant(sd=2), "reference.ply")
        >>> near, far = (model.posterior([[0, 0, 0]], [[x, 0, 0]], sd=1) for x in (2, 9))
        >>> near.log_marginal_likelihood() > far.log_marginal_likelihood()
        True
        """
        if self._conditioning is None:
            raise InputError("A marginal likelihood needs landmarks. Call posterior first.")
        return self._conditioning.log_evidence

    def tuned_kernel(self, progress: Progress = silent) -> Kernel:
        """The kernel with the standard deviations and lengths that best explain a posterior's landmarks.

        Parameters
        ----------
        progress
            Called with the fraction done and a message.

        Returns
        -------
        Kernel
            To be built anew with `gpmm.build`.

        Examples
        --------
        >>> model = gpmm.build(gpmm.kernels.Constant(sd=2), "reference.ply")
        >>> round(model.posterior([[0, 0, 0]], [[9, 9, 9]], sd=0.1).tuned_kernel().sd)
        9
        """
        if self.pairs is None:
            raise InputError("Tuning needs landmarks. Call posterior first.")
        displacements = observations.displacements(self.pairs, self.pose)
        return tune(self.kernel, self.pairs.fixed, displacements, np.asarray(self.pairs.covariances), progress)

    # Growth

    def refine(
        self,
        tolerance: float | None = None,
        rank: int | None = None,
        memory: float = MEMORY,
        progress: Progress = silent,
    ) -> Model:
        """A more accurate model. A Newton basis keeps its functions and gains more, also after it was read from a file.

        Parameters
        ----------
        tolerance
            The share of the variance that the basis may still miss.
        rank
            The number of coefficients to reach, for a model that was factored as a whole.
        memory
            The gigabytes that one term may take.
        progress
            Called with the fraction done and a message.

        Returns
        -------
        Model
            With the same landmarks and pose. See `adopt` for earlier coefficients.

        Examples
        --------
        >>> model = gpmm.build(gpmm.kernels.Matern(100), "reference.ply", rank=9)
        >>> model.refine(rank=30).rank
        30
        """
        tolerance = growth.checked_target(tolerance, rank)
        if self.method == "auto" and self.tolerance:  # Structured terms are made anew, and must not get coarser.
            tolerance = min(tolerance, self.tolerance)
        terms = growth.refined(self.terms, self.method, tolerance, rank, memory, progress)
        return replace(self, terms=terms, tolerance=tolerance)

    @property
    def can_grow(self) -> bool:
        """Whether some term has a Newton basis, which `grow` needs."""
        return any(term.newton for term in self.terms)

    def grow(self, places: PlacesLike | None, residuals: ArrayLike, count: int) -> Model:
        """Add functions to a Newton basis where a fit misses most (the thesis's Algorithm 3).

        Parameters
        ----------
        places
            As for `displacement`.
        residuals
            What the fit misses there, (n, d) in millimetres.
        count
            The most coefficients to add.

        Returns
        -------
        Model
            See `adopt` for earlier coefficients.

        Examples
        --------
        >>> model = gpmm.build(gpmm.kernels.Matern(100), "reference.ply", rank=9)
        >>> wanted = np.sin(model.points / 20)
        >>> fit = model.project(wanted)
        >>> grown = model.grow(None, wanted - model.displacement(fit), count=6)
        >>> grown.rank, np.allclose(grown.displacement(grown.adopt(model, fit)), model.displacement(fit))
        (15, True)
        """
        points = as_points(self.reference.checked_places(places))
        return replace(self, terms=growth.grown(self.terms, points, checked_field(residuals, points), count))

    def adopt(self, earlier: Model, coefficients: ArrayLike) -> np.ndarray:
        """Take over the coefficients of a model whose Newton basis was grown or refined into this one.

        Parameters
        ----------
        earlier
            That model.
        coefficients
            (earlier.rank,).

        Returns
        -------
        numpy.ndarray
            (rank,), for the same displacement.
        """
        return growth.adopted(earlier.terms, self.terms, earlier._checked(coefficients))

    def _covariance_product(self, coefficients: np.ndarray) -> np.ndarray:
        """The covariance of the coefficients, times a vector."""
        return coefficients if self._conditioning is None else self._conditioning.covariance_product(coefficients)

    @cached_property
    def _basis_covariance(self) -> Kernel:
        """`B(x) B(y)'`: the kernel as far as the basis holds it."""
        return Sum(tuple(term.covariance for term in self.terms))

    @cached_property
    def _conditioning(self) -> Conditioning | None:
        pairs = self.landmarks
        if pairs is None:
            return None
        observed, mean = observations.displacements(pairs, self.pose), self.prior_mean(pairs.fixed)
        if mean is not None:
            observed = observed - mean
        return Conditioning(self.basis, self._basis_covariance, pairs.fixed, observed.T, np.asarray(pairs.covariances))

    def _operator(self, places: Places) -> SumOperator:
        """The basis at the places. Each term keeps its operator for the reference's own."""
        if places is not self.reference.places:
            return SumOperator([term.basis.at(places) for term in self.terms], self.basis.slices)
        return nested_operator(self.basis.terms, [term.operator for term in self.terms])

    def _checked(self, coefficients: ArrayLike) -> np.ndarray:
        array = np.asarray(coefficients, float)
        if array.shape != (self.rank,) or not np.isfinite(array).all():
            raise InputError(f"The model takes {self.rank:,} finite coefficients, not an array of shape {array.shape}.")
        return array


def fields_of(model: Model) -> dict[str, Any]:
    """The fields that every model has, by name, from which one of another class is made."""
    return {field.name: getattr(model, field.name) for field in fields(Model)}
