"""A model's principal modes: the leading eigenvectors of the covariance of its displacements."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpmm.models.bases.base import BasisOperator
from gpmm.models.low_rank.cholesky import with_fixed_signs
from gpmm.models.memory import MEMORY, check_memory
from gpmm.models.posterior.conditioning import LinearMap
from gpmm.parallel import parallel_map, single_threaded_blas

_BLOCK = 18
"""The vectors in a narrow block of Lanczos's method. Narrow blocks need fewer products in all."""
_SPARE = 3
"""A wide block has one vector for each mode, and so many more."""
_MAX_WIDE_BLOCKS = 12
"""The search ends with as many vectors as so many wide blocks have."""
_TOLERANCE = 1e-3
"""For a mode's residual, as a share of its variance. The variance's own error is about the square of this."""


@dataclass(frozen=True, eq=False, repr=False)
class Modes:
    """The principal components of a model, largest first, from `Model.modes`.

    Mode i at t standard deviations has the coefficients `model.mean_coefficients + t * coefficients[i]`.

    Attributes
    ----------
    variances
        The variance of each mode, summed over the places, in square millimetres.
    coefficients
        One row (rank,) for each mode.

    Examples
    --------
    >>> model = gpmm.build(gpmm.kernels.Constant(sd=2), "reference.ply")
    >>> modes = model.modes(3)
    >>> (modes.variances / len(model.points)).round(6)
    array([4., 4., 4.])
    >>> shape = model.instance(model.mean_coefficients + 3 * modes.coefficients[0])
    """

    variances: np.ndarray
    coefficients: np.ndarray

    def __repr__(self) -> str:
        return f"<{len(self.variances)} modes of a model of rank {self.coefficients.shape[1]:,}>"

    def _repr_html_(self) -> str:
        from gpmm.pictures import notebook
        from gpmm.pictures.charts import Chart, Series

        numbers = np.arange(1, len(self.variances) + 1)
        chart = Chart([Series("Variance", numbers, self.variances)], "Mode", "Summed variance (mm²)")
        return notebook.summary("Principal modes", {"Modes": len(numbers)}, chart if len(numbers) else None)


@single_threaded_blas()
def principal_modes(
    operator: BasisOperator, covariance_product: LinearMap, shape: tuple[int, int], rank: int, count: int
) -> Modes:
    """The leading eigenvectors of `B C B'` for displacements of this shape (d, n). `covariance_product` applies C."""
    d, n = shape
    width = min(count + _SPARE, rank, d * n)
    vectors = min(_MAX_WIDE_BLOCKS * width, rank + width, d * n + width) + 4 * width
    check_memory(float(vectors) * d * n, 4 * MEMORY, f"{count:,} modes", "Ask for fewer, or at fewer places.")

    def to_coefficients(field: np.ndarray) -> np.ndarray:
        return covariance_product(operator.adjoint(field.reshape(shape)))

    def product(fields: np.ndarray) -> np.ndarray:
        return np.reshape(parallel_map(lambda field: operator.apply(to_coefficients(field)), fields), fields.shape)

    def scalar_product(functions: np.ndarray) -> np.ndarray:
        """Each axis of a field carries one function."""
        fields = np.pad(functions, [(0, -len(functions) % d), (0, 0)]).reshape(-1, d * n)
        return product(fields).reshape(-1, n)[: len(functions)]

    # This first product also builds what the operator keeps, which threads would each do again.
    if _is_isotropic(product, d, n):
        variances, functions = _leading_eigenvectors(scalar_product, n, max(rank // d, 1), -(-count // d))
        variances, fields = np.repeat(variances, d)[:count], _along_each_axis(functions, d)[:count]
    else:
        variances, fields = _leading_eigenvectors(product, d * n, rank, count)
    fields = with_fixed_signs(fields.T).T
    coefficients = parallel_map(to_coefficients, fields / np.sqrt(variances)[:, None])
    return Modes(variances, np.reshape(coefficients, (len(variances), rank)))


def _is_isotropic(product: LinearMap, d: int, n: int) -> bool:
    """Whether a covariance is `k * I`. Only then does a random field in a random direction keep that direction."""
    rng = np.random.default_rng(0)
    direction = rng.standard_normal(d)
    direction /= np.linalg.norm(direction)
    image = product(np.outer(direction, rng.standard_normal(n)).reshape(1, -1)).reshape(d, n)
    sideways = image - np.outer(direction, direction @ image)
    return bool(np.linalg.norm(sideways) <= 1e-12 * np.linalg.norm(image))


def _along_each_axis(functions: np.ndarray, d: int) -> np.ndarray:
    """Each of the scalar functions (k, n) as d fields, one along each axis: (k * d, d * n)."""
    count, n = functions.shape
    return np.einsum("ij,kp->kijp", np.eye(d), functions).reshape(count * d, d * n)


def _leading_eigenvectors(product: LinearMap, size: int, rank: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Up to `count` positive eigenvalues of a covariance, with their eigenvectors as rows. `product` takes rows.

    A block of w vectors finds at most w copies of one eigenvalue. So where a narrow block has found that many nearly
    equal ones, more may be missing, and a wide block starts again.
    """
    wide = min(count + _SPARE, rank, size)
    max_vectors = min(_MAX_WIDE_BLOCKS * wide, rank + wide, size + wide)
    if wide > _BLOCK:
        values, vectors = _block_lanczos(product, size, count, _BLOCK, max_vectors)
        if not (values[_BLOCK - 1 :] > (1 - 3 * _TOLERANCE) * values[: 1 - _BLOCK]).any():
            return values, vectors
    return _block_lanczos(product, size, count, wide, max_vectors)


def _block_lanczos(
    product: LinearMap, size: int, count: int, width: int, max_vectors: int
) -> tuple[np.ndarray, np.ndarray]:
    """Ritz pairs from a block Krylov space (Golub and Van Loan, Matrix Computations, 4th edition, section 10.3.6)."""
    space = np.empty((max_vectors, size))
    projected = np.zeros((max_vectors, max_vectors))
    images = product(np.random.default_rng(0).standard_normal((width, size)))
    negligible = 1e-12 * float(np.linalg.norm(images))
    block = _orthonormal_rows(images, negligible)
    used, next_check = 0, count
    values, vectors = np.zeros(0), np.zeros((0, 0))
    while len(block):
        newest = slice(used, used + len(block))
        space[newest] = block
        used = newest.stop
        images = product(block)
        projected[newest, :used] = images @ space[:used].T
        images -= projected[newest, :used] @ space[:used]
        images -= images @ space[:used].T @ space[:used]  # Once is not enough to stay orthogonal.
        block = _orthonormal_rows(images, negligible)[: max_vectors - used]
        if used >= next_check or not len(block):
            next_check = used + used // 12  # An eigenproblem after every narrow block would cost more than it saves.
            values, vectors = np.linalg.eigh(projected[:used, :used], "L")
            values, vectors = values[::-1][:count], vectors[:, ::-1][:, :count]
            # Only the newest block's images leave the space, so they alone make up the residuals.
            squared_residuals = np.einsum("ik,ik->k", vectors[newest], images @ images.T @ vectors[newest])
            if (squared_residuals <= (_TOLERANCE * values) ** 2).all():
                break
    positive = values > 1e-12 * values.max(initial=0)
    return values[positive], vectors[:, positive].T @ space[:used]


def _orthonormal_rows(rows: np.ndarray, negligible: float) -> np.ndarray:
    """A basis for the rows, without the directions in which they are negligible."""
    columns, lengths, _ = np.linalg.svd(rows.T, full_matrices=False)
    return columns.T[lengths > negligible]
