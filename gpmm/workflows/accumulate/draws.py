"""Where else planning points may plausibly lie in a fraction's scan."""

from collections.abc import Iterator

import numpy as np

from gpmm.mapping.itk import compose
from gpmm.models.posterior.laplace import ITERATIONS, Sampler
from gpmm.models.posterior.solver import posterior_step
from gpmm.parallel import single_threaded_blas
from gpmm.registration.images.fitting import ImageSolution
from gpmm.registration.result import Registration
from gpmm.transforms import map_points, to_itk


def error_draws(result: Registration, points: np.ndarray, count: int, seed: int) -> Iterator[np.ndarray]:
    """Draws of the registration's error at fixed points (n, 3), each as (n, 3) in the moving scan's millimetres.

    The posterior knows the images and the prior. The fit also obeys assumptions, such as that whatever is as dense as
    bone is rigid, and these hold it a step `s` away from the posterior's mean. If they are false, the error is
    `N(s, C)`, whose second moment is `C + s s'`. So each draw from `N(0, C)` gets that step, which is short wherever
    the images agree with the assumptions.
    """
    model, rng = result.model, np.random.default_rng(seed)
    mode = model.mean_coefficients
    step = 0 if result.fit is None else _step_to_images(result.fit)
    outer = to_itk(result.pose) if result.bend is None else compose([*result.bend.splines, result.bend.pose])

    def mapped(coefficients: np.ndarray) -> np.ndarray:
        return map_points(outer, points + model.displacement(coefficients, points))

    fitted = mapped(mode)
    for _ in range(count):
        yield mapped(model.draw(rng) + step) - fitted


@single_threaded_blas()
def _step_to_images(fit: ImageSolution) -> np.ndarray:
    """The change of coefficients by one more Gauss-Newton step, on the patches and the prior alone."""
    matches, lattice, d = fit.matches, fit.centres, fit.centres.dimension

    def on_lattice(rows: np.ndarray) -> np.ndarray:
        return np.array([np.bincount(matches.places, row, lattice.count) for row in rows], np.float32)

    precision = on_lattice(matches.precision.reshape(d * d, -1)).reshape(d, d, -1)
    patches = Sampler(fit.model.basis, lattice, precision).observing(on_lattice(matches.information))
    return posterior_step([patches], fit.coefficients.astype(np.float32), ITERATIONS)
