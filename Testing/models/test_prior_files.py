import re
from dataclasses import replace

import numpy as np
import pytest
from shapes_and_kernels import ball, box, inside, sphere, structured, unstructured

import gpmm
from gpmm import kernels as k
from gpmm.geometry.grid import Grid
from gpmm.geometry.segmentation import Segmentation
from gpmm.io import write_image, write_surface
from gpmm.models.build import placed
from gpmm.models.priors.terms import Term, split_levels

GRID, MESH = box(3, oblique=False), sphere(80)
X = inside(GRID, 12)
CLEAN = """tolerance = 0.05
[[term]]
kernel = "multi-scale-bspline"
coarsest = 32
levels = 2
sd = 3
regions = [{}, { sphere = [1, 2, 3], radius = 9, outside = true }]
[[term]]
kernel = "matern"
length = 20
sd = 1
along = { direction = [1, 1, 0], factors = 2 }
symmetry = { point = [1, 0, 0], normal = [1, 0, 1] }
"""
WANTED = k.MultiScaleBSpline(32, 2, 3, regions=[None, ~k.Sphere([1, 2, 3], 9)]) + k.Matern(20, 1).along(
    [1, 1, 0], 2
).symmetric([1, 0, 0], [1, 0, 1])


@pytest.fixture
def read(tmp_path):
    def read(text, reference=GRID):
        (tmp_path / "p.toml").write_bytes(text.encode())
        return gpmm.read_prior(tmp_path / "p.toml", reference)

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff# Jörg's prior\r\n\r\n" + CLEAN.replace("\n", "  \r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.upper().replace("TRUE", "true").replace("TERM]", "Terms]").replace("MATERN", "Matérn"),
        CLEAN.replace("multi-scale-bspline", "Multi_scale B-spline"),
        'space = "RAS"\n' + re.sub(r"\[(\d), (\d), (\d)\]", r"[-\1, -\2, \3]", CLEAN),
    ],
)
def test_a_prior_as_people_type_it(read, text):
    prior = read(text)
    assert np.allclose(prior.kernel(X, X), WANTED(X, X)) and prior.settings == {"tolerance": 0.05}


def test_regions_axes_and_examples_come_from_files_beside_the_prior(read, tmp_path):
    labels = GRID.image((ball(GRID, [9, 0, 0], 9) + 2 * ball(GRID, [-9, 0, 0], 8)).astype(np.uint8))
    weights = GRID.image(np.abs(GRID.points()[:, 0] / 20).reshape(GRID.shape))
    shapes = [MESH.moved(MESH.points * scale) for scale in ([1, 2, 1], [1.5, 1, 1], [1, 1, 0.5])]
    (tmp_path / "in").mkdir()
    write_image(labels, tmp_path / "in/labels.nrrd")
    write_image(weights, tmp_path / "in/weights.nrrd")
    for number, shape in enumerate(shapes):
        write_surface(shape, tmp_path / f"{number}.vtp")
    prior = read(
        r"""factor = 2
        [[term]]
        kernel = "gaussian"
        sigma = 9
        sd = 1
        name = "Joint"
        along = { file = "0.vtp", factors = [3] }
        region = { file = 'in\labels.nrrd', segment = 2, softness = 6 }
        [[term]]
        kernel = "examples"
        files = ["0.vtp", "1.vtp", "2.vtp"]
        times = { kernel = "wendland", radius = 30, sd = 1 }
        region = { weights = "in/weights.nrrd" }
        [[term]]
        preset = "bones-in-tissue"
        bones = "in/labels.nrrd"
        """,
        MESH,
    )
    joint = k.Gaussian(9).along(k.principal_axes(shapes[0])[0], 3).within(k.region(labels, 2, 6))
    learned = k.SampleCovariance.of_meshes(MESH, shapes).localised(30).within(weights)
    wanted = 2 * (joint + learned + gpmm.preset("bones-in-tissue", MESH, bones=labels))
    assert np.allclose(prior.kernel(X, X), wanted(X, X), atol=1e-3)
    assert prior.kernel.terms()[0].label == "Joint" and tmp_path / "in/weights.nrrd" in prior.files
    gpmm.write_prior(prior.terms, tmp_path / "again.toml", MESH)
    assert np.allclose(gpmm.read_prior(tmp_path / "again.toml", MESH).kernel(X, X), prior.kernel(X, X))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("length", "lenght"), "In term 2: Unknown key 'lenght'. Did you mean length"),
        (CLEAN.replace("radius = 9,", ""), "In term 1: It needs radius"),
        (CLEAN.replace("tolerance", "accuracy"), "top level: Unknown key 'accuracy'"),
        (CLEAN + "rank = 50", "Move it to the top"),
        (CLEAN + "SD = 2", "given twice"),
        (CLEAN.replace("sd = 1", "sd = 1,5"), "not valid TOML.*line 11"),
        (CLEAN.replace("sd = 1", 'sd = "1 mm"'), "sd must be a positive number, not '1 mm'"),
        (CLEAN.replace("[1, 2, 3]", "[1, 2]"), "takes 3 numbers"),
        (CLEAN.replace("true", '"no"'), "true or false"),
        (CLEAN.replace("factors = 2", 'factors = "much"'), "term 2, a value has the wrong kind"),
        (CLEAN.replace("matern", "cauchy"), "Unknown kernel 'cauchy'"),
        (CLEAN + 'region = "gone.nrrd"', r"gone\.nrrd does not exist"),
        ('preset = "symmetric"', "needs point and normal"),
        ('preset = "lung"\nshare = 0.5', "takes no share"),
        ("# nothing\n", "It needs kernel"),
        ("a = " + "[" * 5000, "nests deeper|not valid TOML"),
        ("[" + ".".join(["term"] * 20) + "]", "limit of 12"),
        ("a" + ".a" * 400_000 + " = 1", "limit of 12"),
        (CLEAN.replace('"matern"', "\u201cmatern\u201d"), "straight quotes"),
        (CLEAN.replace("sd = 1", "sd =\u00a01"), "no-break spaces"),
        (CLEAN.replace("sd = 1", "sd = 1 mm"), "Leave out the unit"),
        (CLEAN.replace("true", "True"), "lower case"),
        (CLEAN + r'region = "C:\scans\a.nrrd"', "single quotes"),
        ("#" * 1_000_001, "above the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_named_with_its_place(read, text, message):
    with pytest.raises(gpmm.InputError, match=rf"p\.toml.*({message})"):
        read(text)


@pytest.mark.parametrize("d", [2, 3])
def test_every_kernel_without_a_function_is_written_and_read_back(d, tmp_path):
    grid, file = box(d), tmp_path / "Jörg's 1.2.toml"
    x, turned = inside(grid, 9), k.Box(np.zeros(d), np.full(d, 9), axes=grid.direction.T)
    late_rules = (2 * k.Gaussian(20).named("inner")).within(~~turned).along(np.ones(d), 2).within(~turned)
    for name, kernel in (structured(d) | unstructured(d) | {"rules out of order": late_rules}).items():
        if name in ("by function", "bent", "custom", "custom matrix"):
            with pytest.raises(gpmm.InputError, match="Python function"):
                gpmm.write_prior(kernel, tmp_path / "function.toml")
            continue
        kernel = placed(kernel, grid)
        gpmm.write_prior(kernel, file)
        again = gpmm.read_prior(file, grid).kernel
        assert np.allclose(again(x, x), kernel(x, x)), name
        assert [term.label for term in again.terms()] == [term.label for term in kernel.terms()], name
        assert kernel.mean(x) is None or np.allclose(again.mean(x), kernel.mean(x)), name
    assert not list(tmp_path.glob("function*"))


def test_every_term_of_the_builder_is_written_and_read_back(tmp_path):
    grid = Grid((24, 32, 32), np.array([-62.0, -62, -46]), 4 * np.eye(3)[::-1])
    radius = np.hypot(*grid.points().T[:2]).reshape(grid.shape)
    chest = grid.image(np.select([radius < 30, radius < 52], [-820, 50], -1000).astype(np.int16))
    labels = grid.image((ball(grid, [40, 0, 0], 9) + 2 * ball(grid, [-40, 0, 0], 12)).astype(np.uint8))
    bones, x = Segmentation.of(labels), inside(grid, 40)
    terms = [
        *split_levels(gpmm.preset_terms("lung", chest)),
        Term("bspline", 30, 1, "lungs", outside=True, axis="long"),
        Term("wendland", 40, 2, labels, True, 12, ([1, 2, 3], [1, 0, 1]), 0.7, "long", 1.5),
        Term("matern", 40, 2, MESH, axis=np.array([1, 2, 2]), name="tumour"),
        Term("bones", 4, 2, bones, softness=10),
        Term("rigid", 2, 3, bones, axis="front-back"),
    ]
    gpmm.write_prior(terms, tmp_path / "all.toml", chest, tolerance=0.07, method="auto")
    prior = gpmm.read_prior(tmp_path / "all.toml", chest)
    assert np.allclose(prior.kernel(x, x), gpmm.kernel_of(terms, chest)(x, x), atol=1e-5)
    assert prior.settings == {"tolerance": 0.07, "method": "auto"} and len(prior.files) == len(set(prior.files)) + 1
    assert [(t.kind, t.size, t.sd, t.outside, t.in_lungs) for t in prior.terms] == [
        (t.kind, pytest.approx(t.size), pytest.approx(t.sd), t.outside, t.in_lungs) for t in terms
    ]
    assert {"rigid 1", "rigid 2", "sliding lungs"} <= {term.label for term in prior.kernel.terms()}


def test_terms_mean_what_their_kernels_do():
    labels = GRID.image((ball(GRID, [9, 0, 0], 9) + 2 * ball(GRID, [-9, 0, 0], 8)).astype(np.uint8))
    levels = Term("multiscalebspline", 32, 3, axis="head-foot", options={"levels": 3, "decay": 0.7})
    tissue = k.MultiScaleBSpline(32, 3, 3, 0.7).along([0, 0, 1], 2)
    expected = k.rigid_segments(tissue, labels, sd=2, degrees=4) + k.Affine(1, 0.2)
    for soft in ([levels], split_levels([levels])):
        kernel = gpmm.kernel_of([*soft, Term("bones", 4, 2, labels), Term("affine", 0.2, 1)])
        assert np.allclose(kernel(X, X), expected(X, X))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sd": -1}, "In term 2: Gaussian: sd must be a positive number"),
        ({"kind": "cauchy"}, "In term 2: Unknown kind"),
        ({"options": {"nu": 1.5}}, "takes no nu"),
        ({"region": "lungs"}, "Give an image or a mesh"),
        ({"kind": "bones"}, "need segments"),
        ({"region": MESH.moved(2 * MESH.points)}, "is a folder"),
    ],
)
def test_a_prior_that_cannot_be_written_leaves_the_old_files(change, message, tmp_path):
    file, term = tmp_path / "p.toml", Term("gaussian", 30, 2)
    gpmm.write_prior([term], file)
    (tmp_path / "p term 2.vtp").mkdir()
    before = file.read_bytes(), sorted(tmp_path.iterdir())
    with pytest.raises(gpmm.InputError, match=message):
        gpmm.write_prior([replace(term, region=MESH), replace(term, **change)], file)
    assert (file.read_bytes(), sorted(tmp_path.iterdir())) == before


def test_a_learned_kernel_is_edited_as_a_file(tmp_path):
    rng, file = np.random.default_rng(0), tmp_path / "learned.toml"
    roots = rng.normal(size=(2, *GRID.shape, 3, 3))
    coarse, fine = (k.VaryingBSpline(s, 2, GRID, root @ root.swapaxes(-1, -2)) for s, root in zip((20, 10), roots))
    modes = k.PrincipalComponents(GRID, rng.normal(size=(3, GRID.count, 3)), count=5)
    gpmm.write_prior(0.5 * modes + coarse + fine, file)
    kernel = gpmm.read_prior(file, GRID).kernel
    assert np.allclose(kernel(X, X), (0.5 * modes + coarse + fine)(X, X), atol=1e-3)
    assert np.allclose(kernel.mean(X), modes.mean(X)) and kernel.parts[0].kernel.count == 5

    without_fine = file.read_text("utf-8").rpartition("[[term]]")[0]
    file.write_text(without_fine.replace("sd = 2.0", "sd = 3"), "utf-8")
    write_image(GRID.image(np.full(GRID.shape, 2, np.uint8)), tmp_path / "learned term 2.nrrd")
    expected = 0.5 * modes + k.BSpline(20, 6, GRID.origin, GRID.direction)
    assert np.allclose(gpmm.read_prior(file, GRID).kernel(X, X), expected(X, X), atol=1e-3)


def test_displacement_fields_are_examples(read, tmp_path):
    fields = np.random.default_rng(0).normal(size=(2, GRID.count, 3))
    for name, field in zip(("a.nrrd", "b.nii.gz"), fields):
        write_image(GRID.image(field.reshape(*GRID.shape, 3)), tmp_path / name)
    kernel = read('kernel = "examples"\nfiles = ["a.nrrd", "b.nii.gz"]').kernel
    assert np.allclose(kernel(X, X), k.SampleCovariance(GRID, fields)(X, X), atol=1e-4)


def test_paths_stand_for_their_objects_and_are_written_as_links(tmp_path):
    labels = GRID.image(ball(GRID, [9, 0, 0], 12).astype(np.uint8))
    weights = GRID.image(np.abs(GRID.points()[:, 0] / 20).reshape(GRID.shape))
    rod, folder = MESH.moved(MESH.points * [1, 3, 2]), tmp_path / "priors"
    folder.mkdir()
    write_image(labels, folder / "labels.nrrd")
    write_image(weights, tmp_path / "weights.nrrd")
    write_surface(rod, folder / "rod.vtp")

    def terms(labels, weights, rod):
        soft = [Term("gaussian", 20, 1, weights, axis=rod), Term("bspline", 20, 1, labels, axis="long")]
        return [*soft, Term("bones", region=labels, options={"edge_strain": 0.1})]

    by_path = terms(str(folder / "labels.nrrd"), tmp_path / "weights.nrrd", str(folder / "rod.vtp"))
    expected = gpmm.kernel_of(terms(labels, weights, rod))(X, X)
    gpmm.write_prior(by_path, folder / "p.toml")
    assert np.allclose(gpmm.kernel_of(by_path)(X, X), expected, atol=1e-5)
    assert np.allclose(gpmm.read_prior(folder / "p.toml", folder / "labels.nrrd").kernel(X, X), expected, atol=1e-5)
    assert 'file = "rod.vtp"' in (folder / "p.toml").read_text("utf-8") and len(list(folder.iterdir())) == 3


def test_a_prior_shows_its_terms_as_text_in_a_notebook(read):
    prior = read(CLEAN + 'name = "<b>wall"')
    assert "&lt;b&gt;wall" in prior._repr_html_() and "<b>wall" not in prior._repr_html_()
    assert repr(prior).startswith("<Prior of B-spline 32 mm, regional B-spline 16 mm, ")
