"""What versions 1 and 2 of the .gpmm file left to the code that wrote them. Never change these values."""

from gpmm.models.bases.layout import Discretisation

DISCRETISATION_BEFORE_VERSION_3 = Discretisation(
    max_sigmas=300,
    max_step=0.5,
    step_error=0.4,
    truncation_share=2 / 3,
    min_eigenvalue=1e-13,
    margin=2,
    warp_samples=17,
    warp_bulge=1.1,
)
"""Those files hold no layouts, which are therefore chosen again in this way."""

TOLERANCE_BEFORE_VERSION_3 = 0.01
"""For their layouts, if the file states a tolerance of 0."""

FIELDS_BEFORE_VERSION_3: dict[str, dict[str, object]] = {
    "SampleCovariance": {"centres": 400},
    "PrincipalComponents": {"centres": 400},
}
"""The fields that their kernels lack."""
