import re
from pathlib import Path

import numpy as np
import pytest
from shapes_and_kernels import ball, box, inside, sphere

import gpmm
from gpmm import kernels as k
from gpmm.io import write_image, write_surface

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


def test_the_first_example_in_the_manual_builds(read):
    text = re.search(
        r"```toml\n(.*?)```", (Path(__file__).parents[2] / "docs/priors.md").read_text("utf-8"), re.DOTALL
    )[1]
    prior = read(text, sphere(200, 60))
    assert gpmm.build(prior.kernel, sphere(200, 60), **prior.settings).accuracy.error <= 0.01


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
