import json

import numpy as np
import pytest
import SimpleITK as sitk
from shapes_and_kernels import ball, sphere

import gpmm
from gpmm.cli.main import main
from gpmm.geometry.grid import Grid
from gpmm.io import read_image, read_surface, write_image, write_surface
from gpmm.models.template import Template

GRID = Grid((24, 24, 24), np.full(3, -23.0), 2 * np.eye(3)[:, ::-1])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_surface(sphere(200), "ball.ply")
    write_image(GRID.image(ball(GRID, 0, 10).astype(np.uint8)), "ball.nrrd")
    (tmp_path / "rough.toml").write_text('kernel = "matern"\nlength = 30\nsd = 2\ntolerance = 0.1')
    (tmp_path / "shift.toml").write_text('kernel = "constant"\nsd = 3')
    return tmp_path


def run(line):
    return main(line.split())


def test_build_refine_and_describe(capsys):
    assert run("build rough.toml --reference ball.ply --output m.gpmm") == 0
    assert "Matern 30 mm" in capsys.readouterr().out
    assert run("build m.gpmm --tolerance 0.001 --output finer.gpmm") == 0
    capsys.readouterr()
    assert run("info finer.gpmm --json") == 0
    facts = json.loads(capsys.readouterr().out)
    assert facts["error"] <= 0.001 and facts["rank"] == facts["terms"][0]["rank"] > gpmm.read_model("m.gpmm").rank
    assert run("info Long-Bone --reference ball.ply --rank 30") == 0
    assert "200 vertices" in capsys.readouterr().out


@pytest.mark.parametrize("prior", ["symmetric --plane 0 0 0 -1 0 0", "bones-in-tissue --bones ball.nrrd", "lung"])
def test_presets_build_on_an_image(prior):
    assert run(f"build {prior} --reference ball.nrrd --output m.gpmm") == 0
    assert gpmm.read_model("m.gpmm").domain.matches(GRID)


def test_a_preset_or_a_model_becomes_a_prior_file_that_builds_the_same(capsys):
    assert run("build bones-in-tissue --bones ball.nrrd --reference ball.nrrd --output m.gpmm") == 0
    model, x = gpmm.read_model("m.gpmm"), GRID.points()[::701]
    for source in ("m.gpmm", "bones-in-tissue --bones ball.nrrd --reference ball.nrrd"):
        assert run(f"build {source} --output p.toml") == 0 and "[[term]]" in capsys.readouterr().out
        assert run("build p.toml --reference ball.nrrd --output again.gpmm") == 0
        assert np.allclose(gpmm.read_model("again.gpmm").kernel(x, x), model.kernel(x, x))


def test_an_edited_learned_model_keeps_its_domain_and_its_template(folder, capsys):
    image, domain = read_image("ball.nrrd"), GRID.crop(slice(2, 20))
    level = gpmm.kernels.VaryingBSpline.of(12, 2, sitk.Cast(image, sitk.sitkFloat32) + 1)
    gpmm.write_model(gpmm.build(level, domain).with_template(Template(image)), "learned.gpmm")
    assert run("build learned.gpmm --output learned.toml") == 0
    (folder / "learned.toml").write_text(capsys.readouterr().out.replace("sd = 2.0", "sd = 1"))
    assert run("build learned.toml --reference learned.gpmm --output edited.gpmm") == 0
    assert "varying B-spline 12 mm" in capsys.readouterr().out
    edited, x = gpmm.read_model("edited.gpmm"), domain.points()[::501]
    assert edited.domain.matches(domain) and edited.template.image.GetSize() == image.GetSize()
    assert np.allclose(4 * edited.kernel(x, x), level(x, x), atol=1e-4)


def test_samples_as_meshes_and_modes():
    run("build rough.toml --reference ball.ply --output m.gpmm")
    model = gpmm.read_model("m.gpmm")
    assert run("sample m.gpmm --output s.ply --count 2 --seed 5") == 0
    first, second = read_surface("s_1.ply"), read_surface("s_2.ply")
    assert np.allclose(first.points, model.points + model.sample(5), atol=1e-4)
    assert np.array_equal(second.triangles, model.surface.triangles) and not np.allclose(first.points, second.points)
    assert run("sample m.gpmm --output mode.ply --mode 1 --amount -2") == 0
    moved = read_surface("mode.ply").points - model.points
    assert (moved**2).sum() == pytest.approx(4 * model.modes(1).variances[0], rel=1e-3)


def test_a_sampled_image_moves_with_the_sampled_transform():
    for output in ("s.h5", "s.nii.gz"):
        assert run(f"sample shift.toml --reference ball.nrrd --seed 3 --output {output}") == 0
    shift, moved = (
        sitk.ReadTransform("s.h5").TransformPoint([0.0, 0, 0]),
        sitk.GetArrayFromImage(read_image("s.nii.gz")),
    )
    assert np.linalg.norm(shift) > 5 and np.allclose(GRID.points()[moved.ravel() > 0].mean(0), shift, atol=1)


def test_a_sample_that_folds_says_so(folder, capsys):
    (folder / "wild.toml").write_text('kernel = "bspline"\nspacing = 10\nsd = 9')
    assert run("sample wild.toml --reference ball.nrrd --output s.h5") == 0
    assert "s.h5 folds" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("build liver --reference ball.ply --output m.gpmm", "no preset and no file"),
        ("build general --output m.gpmm", "--reference"),
        ("build general --reference ball.ply --output m.npz", ".gpmm"),
        ("build symmetric --reference ball.ply --output m.gpmm", "--plane"),
        ("build symmetric --plane 1 0 0 --reference ball.ply --output m.gpmm", "6 numbers"),
        ("build general --reference ball.ply --tolerance 5 --output m.gpmm", "0.01"),
        ("build rough.toml --reference ball.nrrd --memory 0.00001 --output m.gpmm", "GB of memory"),
        ("info ball.ply", "cannot be read as a GPMM model"),
        ("sample general --reference ball.ply --output ball.ply", "would overwrite"),
        ("sample general --reference ball.ply --output s.nrrd", "needs the model's image"),
        ("sample general --reference ball.nrrd --output s.ply", "not a mesh"),
        ("sample shift.toml --reference ball.ply --output s.ply --mode 4", "only 3 modes"),
        ("sample general --reference ball.ply --output s.ply --count 0", "--count"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(folder, capsys, line, message):
    before = sorted(folder.iterdir())
    assert run(line) == 2
    assert message in capsys.readouterr().err and sorted(folder.iterdir()) == before
