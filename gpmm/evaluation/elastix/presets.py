"""Settings for Elastix, and what is changed in any settings to make a comparison fair."""

from gpmm.evaluation.elastix.parameters import parameters
from gpmm.geometry.grid import Grid
from gpmm.io.transforms.elastix import Parameters

PRESETS = {
    "default": "SlicerElastix's default",
    "single-resolution": "single-resolution B-spline",
    "ct": "CT with bending energy",
}

_POINTS_METRIC = "CorrespondingPointsEuclideanDistanceMetric"
_LANDMARK_WEIGHT = 0.1
"""Per grid spacing of mean landmark distance, against an image metric that spans about 1."""
_BENDING = 0.1
"""The weight of the bending energy, per squared grid spacing, which makes it the same at every size."""

_COMMON = parameters(
    Registration="MultiResolutionRegistration",
    FixedImagePyramid="FixedRecursiveImagePyramid",
    MovingImagePyramid="MovingRecursiveImagePyramid",
    Interpolator="BSplineInterpolator",
    BSplineInterpolationOrder=1,
    ResampleInterpolator="FinalBSplineInterpolator",
    Resampler="DefaultResampler",
    Optimizer="AdaptiveStochasticGradientDescent",
    Metric="AdvancedMattesMutualInformation",
    NumberOfHistogramBins=32,
    NumberOfResolutions=4,
    ImageSampler="Random",
    NumberOfSpatialSamples=2048,
    NewSamplesEveryIteration=True,
    ErodeMask=False,
    HowToCombineTransforms="Compose",
)

REQUIRED = parameters(
    UseDirectionCosines=True,
    DefaultOutputPrecision=12,
    UseBinaryFormatForTransformationParameters=False,
    WriteFinalTransformParameters=True,
    WriteResultImage=False,
)
"""The transform must come back whole and in world space. Resampling is ours, for both methods."""


def grid_spacing(anatomy: Grid) -> float:
    """SlicerElastix's 16 mm, or a sixteenth of a smaller object's length; at least two voxels."""
    spacing = max(min(16, anatomy.extent.max() / 16), 2 * anatomy.spacing.min())
    return float(f"{spacing:.2g}")


def preset(name: str, spacing: float, aligned: bool, sparse_mask: bool) -> list[Parameters]:
    """A rigid stage, unless the images are aligned already, and a B-spline stage."""
    common = dict(_COMMON)
    if sparse_mask:
        common |= parameters(ImageSampler="RandomSparseMask")
    rigid = common | parameters(
        Transform="EulerTransform",
        AutomaticScalesEstimation=True,
        AutomaticTransformInitialization=True,
        MaximumNumberOfIterations=250,
    )
    bspline = common | parameters(
        Transform="BSplineTransform", FinalGridSpacingInPhysicalUnits=spacing, MaximumNumberOfIterations=500
    )
    if name == "single-resolution":
        bspline |= parameters(NumberOfResolutions=1, MaximumNumberOfIterations=2000)
    if name == "ct":
        correlation = parameters(Metric="AdvancedNormalizedCorrelation", RequiredRatioOfValidSamples=0.05)
        rigid |= correlation
        bspline |= correlation | parameters(
            Registration="MultiMetricMultiResolutionRegistration",
            Metric=["AdvancedNormalizedCorrelation", "TransformBendingEnergyPenalty"],
            Metric0Weight=1,
            Metric1Weight=f"{_BENDING * spacing**2:.3g}",
            FinalGridSpacingInPhysicalUnits=f"{spacing * 10 / 16:.3g}",
            AutomaticParameterEstimation=True,
            ASGDParameterEstimationMethod="DisplacementDistribution",
        )
    return [bspline] if aligned else [rigid, bspline]


def with_landmarks(stage: Parameters, spacing: float) -> Parameters:
    """The stage with Elastix's corresponding-points metric, which must come last."""
    metrics = stage.get("Metric", [])
    if _POINTS_METRIC in metrics:
        return stage
    weights = {f"Metric{k}Weight": stage.get(f"Metric{k}Weight", ["1"]) for k in range(len(metrics))}
    weights[f"Metric{len(metrics)}Weight"] = [f"{_LANDMARK_WEIGHT / spacing:.3g}"]
    multi_metric = parameters(Registration="MultiMetricMultiResolutionRegistration", Metric=[*metrics, _POINTS_METRIC])
    return stage | multi_metric | weights
