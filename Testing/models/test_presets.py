import numpy as np
import pytest
import SimpleITK as sitk
from shapes_and_kernels import ball, box, inside, sphere

import gpmm
from gpmm.geometry.grid import Grid
from gpmm.geometry.segmentation import Segmentation
from gpmm.models.priors.anatomy import Anatomy
from gpmm.models.priors.default import default_prior
from gpmm.models.priors.folding import expected_folds
from gpmm.models.priors.presets import PRESETS, kernel_of, preset_terms
from gpmm.models.priors.terms import Term
from gpmm.transforms import jacobian_range

GRID = Grid((60, 60, 60), np.full(3, -59.0), 2 * np.eye(3)[:, ::-1])
AXIS = np.array([1, 2, 2]) / 3


def limb():
    along = GRID.points() @ AXIS
    bone = (np.abs(along) < 60) & (np.linalg.norm(GRID.points() - np.outer(along, AXIS), axis=1) < 7)
    values = np.where(bone, 1000, np.where(ball(GRID, 0, 55).ravel(), 40, -1000))
    return GRID.image(values.reshape(GRID.shape).astype(np.int16)), GRID.image(
        bone.reshape(GRID.shape).astype(np.uint8)
    )


@pytest.mark.parametrize("name", PRESETS)
@pytest.mark.parametrize("kind", ["2D image", "3D image", "mesh"])
def test_every_preset_builds_within_the_tolerance(name, kind):
    grid = box(2 if kind == "2D image" else 3)
    bones = grid.image(ball(grid, 0, 12).astype(np.uint8))
    reference, d = sphere() if kind == "mesh" else bones, grid.dimension
    options = {"symmetric": {"point": np.zeros(d), "normal": np.eye(d)[0]}, "bones-in-tissue": {"bones": bones}}
    model = gpmm.build(gpmm.preset(name, reference, **options.get(name, {})), reference)
    assert max(model.accuracy.error, model.accuracy.error_elsewhere) <= 0.01 and not model.can_grow
    assert 0.1 < model.accuracy.sd < 20


@pytest.mark.parametrize("name", ["general", "Long_Bone", "LUNG"])
def test_presets_scale_with_the_reference(name):
    small, large = (gpmm.build(name, sphere(100, radius)) for radius in (3, 300))
    assert np.allclose(large.variance(), 100**2 * small.variance(), rtol=0.02)


def test_long_bone_finds_the_bones_axis_in_an_image_a_segmentation_and_a_mesh():
    image, labels = limb()
    rod = sphere().moved(sphere().points @ (np.eye(3) + 5 * np.outer(AXIS, AXIS)))
    for reference in (image, Segmentation.of(labels), rod):
        variances, vectors = np.linalg.eigh(gpmm.preset("long-bone", reference).terms()[0].diagonal(np.zeros(3))[0])
        assert abs(vectors[:, 2] @ AXIS) > 0.99 and variances[2] / variances[0] == pytest.approx(10)


def test_an_image_preset_is_sized_by_the_anatomy_and_not_the_air_round_it():
    image = limb()[0]
    padded = sitk.ConstantPad(image, [60] * 3, [60] * 3, -1000)
    assert gpmm.preset("general", padded).scale == gpmm.preset("general", image).scale
    assert preset_terms("general", padded)[0].size == preset_terms("general", image)[0].size
    assert preset_terms("general", 0 * padded)[0].size > preset_terms("general", image)[0].size


def test_symmetric_correlates_mirror_images():
    kernel, x = (
        gpmm.preset("symmetric", GRID, point=[0, 0, 0], normal=[1, 0, 0]),
        inside(GRID, 1) * [0, 1, 1] + [50, 0, 0],
    )
    extra = (kernel(x, x * [-1, 1, 1]) - gpmm.preset("general", GRID)(x, x * [-1, 1, 1]))[0, 0]
    assert extra[0, 0] < -0.5 and extra[1, 1] == pytest.approx(-extra[0, 0], rel=0.3)


def test_an_unknown_or_incomplete_preset_is_named():
    with pytest.raises(gpmm.InputError, match="The presets are general, long-bone"):
        gpmm.build("liver", GRID)
    with pytest.raises(gpmm.InputError, match="needs point and normal"):
        gpmm.build("symmetric", GRID)
    with pytest.raises(gpmm.InputError, match="Give the bones"):
        gpmm.build("bones-in-tissue", GRID)


def test_bones_in_tissue_finds_the_bone_of_a_ct():
    image, labels = limb()
    rigid = [term for term in gpmm.preset("bones-in-tissue", image).terms() if term.label.startswith("rigid")]
    in_bone = GRID.points()[sitk.GetArrayFromImage(labels).ravel() > 0]
    assert len(rigid) == 1 and rigid[0].kernel.region(in_bone).min() > 0.99


def least_jacobians(model, count):
    """The smallest determinant of each sample's transform, on four points for each of its finest knots."""
    box, spacing = model.domain, model.kernel.scale / 4
    lattice = Grid(tuple(int(n) + 1 for n in box.extent / spacing), box.origin, box.direction * spacing)
    return np.array([jacobian_range(model.transform(model.draw(seed)), lattice).minimum for seed in range(count)])


def chest():
    grid = Grid((20, 26, 26), np.array([-62.5, -62.5, -47.5]), 5 * np.eye(3)[::-1])
    radius = np.linalg.norm(grid.points() * [1, 1, 0.7], axis=1).reshape(grid.shape)
    return grid.image(np.select([radius < 32, radius < 58], [-820, 50], -1000).astype(np.int16))


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *((name, "2D image") for name in PRESETS),
        ("general", "chest"),
        ("lung", "chest"),
        ("long-bone", "outline"),
    ],
)
def test_samples_of_a_preset_do_not_fold_and_are_not_needlessly_stiff(name, kind):
    reference = {
        "2D image": lambda: sitk.Image([200, 150], sitk.sitkUInt8),
        "chest": chest,
        "outline": lambda: sphere().points[:, :2] * [1, 8],
    }[kind]()
    touching = np.zeros((150, 200), np.uint8)
    touching[60:80, 20:100], touching[60:80, 100:180] = 1, 2
    options = {
        "symmetric": {"point": [100, 0], "normal": [1, 0]},
        "bones-in-tissue": {"bones": sitk.GetImageFromArray(touching)},
    }
    least = least_jacobians(gpmm.build(gpmm.preset(name, reference, **options.get(name, {})), reference), 20)
    assert np.count_nonzero(least <= 0) <= 1 and np.median(least) < 0.5


@pytest.mark.parametrize(("kind", "size"), [("bspline", 6), ("gaussian", 7.2)])
def test_the_expected_number_of_folds_is_a_close_bound_for_samples(kind, size):
    grid, sd = Grid((100, 100), np.zeros(2), np.eye(2)), 1.35
    folded = least_jacobians(gpmm.build(kernel_of([Term(kind, size, sd)]), grid), 60) <= 0
    expected = expected_folds(np.array([1.18 * sd / 6]), np.array([6.0]), 0, grid)
    assert expected / 3 < -np.log(1 - folded.mean()) < 1.2 * expected


def test_a_registration_starts_from_the_amplitudes_of_its_default():
    anatomy, x = Anatomy(chest(), Grid.of(chest())), inside(Grid.of(chest()), 30)
    assert np.allclose(gpmm.preset("general", anatomy)(x, x), default_prior(anatomy.box, None, anatomy.lungs)(x, x))
