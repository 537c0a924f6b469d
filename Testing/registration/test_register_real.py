"""`gpmm.register` on real scans, as they come and as they get spoilt."""

import numpy as np
import pytest
import SimpleITK as sitk
from deformations import rotation
from phantoms import array, changed, least_jacobian

import gpmm
from gpmm.geometry.grid import Grid


def points_in(*files):
    return [np.loadtxt(file, delimiter=",", skiprows=1) for file in files]


def error(result, points, partners):
    return np.linalg.norm(result.to_moving(points) - partners, axis=1).mean()


@pytest.fixture(scope="module")
def lung(data):
    """The images, their landmarks, and the error of the plain registration."""
    folder = data / "lung_4dct" / "dirlab04"
    images = [sitk.ReadImage(folder / f"{phase}.nii.gz") for phase in ("T00", "T50")]
    points = points_in(folder / "T00_lps.csv", folder / "T50_lps.csv")
    result = gpmm.register(*images)
    assert least_jacobian(result.transform, images[0]) > 0
    return *images, *points, error(result, *points)


def test_a_sagittal_scan_against_an_oblique_one_in_other_units(lung):
    fixed, moving, points, partners, plain = lung
    grid, turn = Grid.of(moving), rotation(3, 1)
    oblique = Grid(grid.shape, turn @ grid.origin + 500, turn @ grid.steps).image(array(moving + 1024))
    result = gpmm.register(sitk.DICOMOrient(fixed, "PIL"), oblique)
    assert plain < 1.6 and error(result, points, partners @ turn.T + 500) == pytest.approx(plain, abs=0.1)


def test_metal_with_streaks_in_one_scan_and_contrast_agent_in_the_other(lung):
    fixed, moving, points, partners, plain = lung
    grid = Grid.of(fixed)
    x, y, z = (grid.points() - points.mean(0) - [0, 70, 0]).T.reshape(3, *grid.shape)
    distance = np.sqrt(x**2 + y**2 + z**2)
    streaks = 1500 * np.sin(23 * np.arctan2(y, x)) * np.exp(-distance / 50) * (np.abs(z) < 12)
    metal = changed(fixed, lambda hu: np.where(distance < 12, 30_000, hu + streaks).astype(np.int16))
    enhanced = changed(moving, lambda hu: np.where((hu > 20) & (hu < 90), hu + 300, hu))
    assert error(gpmm.register(metal, enhanced), points, partners) < plain + 0.15


def test_a_short_field_of_view_against_a_long_one(lung):
    fixed, moving, points, partners, plain = lung
    middle = fixed.GetDepth() // 2
    short = fixed[:, :, middle - 12 : middle + 12]
    shared = Grid.of(short).contains(points, margin=-2)
    assert error(gpmm.register(short, moving), points[shared], partners[shared]) < plain + 0.2


def test_a_follow_up_with_its_masks_and_with_shifted_padding(data):
    folder = data / "lung_followup"
    points = points_in(folder / "baseline_lps.csv", folder / "followup_lps.csv")
    fixed, moving = (sitk.ReadImage(folder / f"{name}.mha") for name in ("baseline", "followup"))
    masks = {"fixed_mask": folder / "baseline_mask.mha", "moving_mask": folder / "followup_mask.mha"}
    assert error(gpmm.register(fixed, moving, **masks), *points) < 1.6
    assert error(gpmm.register(fixed + 1024, moving), *points) < 1.6


def test_a_pelvis_with_an_implant_and_flipped_axes(data):
    moving = sitk.ReadImage(data / "pelvis" / "ct.nii.gz")
    grid = Grid.of(moving)
    shifts = np.exp(-((grid.points() - grid.centre) ** 2).sum(1, keepdims=True) / 120**2) * [8, -6, 5]
    truth = sitk.DisplacementFieldTransform(grid.image(shifts.reshape(*grid.shape, 3)))
    result = gpmm.register(sitk.Resample(moving, truth, sitk.sitkLinear, -1000), moving)
    bone = np.flatnonzero(array(moving) > 200)[::50]
    assert error(result, grid.points()[bone], (grid.points() + shifts)[bone]) < 0.3 * grid.spacing.min()


def test_a_tilted_dicom_series_against_itself_resampled(data):
    with pytest.warns(gpmm.GPMMWarning, match="apart"):
        tilted = gpmm.io.read_image(data / "dicom_tilt")
    grid = Grid.of(tilted)
    upright = Grid.around(grid.corners(), 2)
    moving = sitk.Resample(tilted, upright.image(np.zeros(upright.shape, np.int16)), defaultPixelValue=-1000)
    bone = grid.to_world(np.argwhere(array(tilted) > 300)[::500])
    assert error(gpmm.register(tilted, moving), bone, bone) < 0.6


@pytest.mark.parametrize(
    "names", [("head_neck/pt_22_ct", "head_neck/pt_33_ct"), ("mouse_skulls/AKR_J_", "mouse_skulls/CAST_EIJ_")]
)
def test_different_individuals_give_no_folds(data, names):
    result = gpmm.register(*(data / f"{name}.nii.gz" for name in names))
    assert not result.doubts and least_jacobian(result.transform, result.fixed.image) > 0


def test_a_lung_against_a_head_fails(data, lung):
    with pytest.raises(gpmm.RegistrationError, match="do not match"):
        gpmm.register(lung[0], data / "head_neck" / "pt_1_ct.nii.gz")


def test_a_mouse_that_finds_one_clear_pose_in_a_lung_fails(data):
    with pytest.raises(gpmm.RegistrationError, match="do not match"):
        gpmm.register(data / "mouse_skulls/C57BL_10J_.nii.gz", data / "lung_4dct/dirlab02/T00.nii.gz")


def test_soft_tissue_does_not_lead_a_jaw_astray(data):
    """On all intensities alone, one side of this jaw is matched to the neck, for a Dice of 0.77."""
    result = gpmm.register(*(data / f"head_neck/pt_{n}_ct.nii.gz" for n in (22, 33)))
    fixed, moving = (sitk.ReadImage(data / f"head_neck/pt_{n}_labels.nii.gz") == 1 for n in (22, 33))
    overlap = sitk.LabelOverlapMeasuresImageFilter()
    overlap.Execute(fixed, sitk.Resample(moving, fixed, result.transform, sitk.sitkNearestNeighbor))
    assert overlap.GetDiceCoefficient() > 0.81


def test_a_lung_that_finds_one_clear_pose_on_a_head_is_still_doubted(data):
    with pytest.warns(gpmm.GPMMWarning, match="same anatomy"):
        result = gpmm.register(data / "lung_4dct/dirlab02/T00.nii.gz", data / "head_neck/pt_12_ct.nii.gz")
    assert result.doubts
