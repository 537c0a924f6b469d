"""Labels and paths stay text in every output, and nothing that names a patient gets there."""

import csv
import json
import re
import shutil
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
import SimpleITK as sitk
from deformations import oblique_grid, texture

from gpmm import io
from gpmm.cli.main import main
from gpmm.evaluation.elastix import presets
from gpmm.evaluation.elastix.parameters import as_text, parameters
from gpmm.geometry.labels import anonymous
from gpmm.geometry.landmarks import Landmarks
from gpmm.io.specimens import read_specimens
from gpmm.io.tables import write_table

pytestmark = pytest.mark.filterwarnings("ignore::gpmm.errors.GPMMWarning")
LABELS = ("<script>a</script>", "=1+1", "+1", "@x", "-x", 'a "b", c', "two\nlines", '(Metric "x")', "a;=b", "Jörg 骨")
GRID = oblique_grid((50, 60))


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / ("Doe's Jörg 骨 $(x)" + ' "a"' * (sys.platform != "win32"))
    folder.mkdir()
    return folder


def check(path):
    """Assert that a file is harmless and anonymous, and give its text."""
    text = path.read_text("utf-8-sig")
    assert "Doe" not in re.sub(r"base64,[^\"]*", "", text)
    if path.suffix == ".html":
        tags, parser = [], HTMLParser()
        parser.handle_starttag = lambda tag, _: tags.append(tag)
        parser.feed(text)
        assert "script" not in tags and "body" in tags
    elif path.suffix == ".svg":
        assert not list(ElementTree.fromstring(text).iterfind(".//{*}script"))
    elif path.suffix == ".csv":
        cells = [cell for row in csv.reader(text.splitlines(True)) for cell in row]
        assert not [cell for cell in cells if re.match(r"[=+@]|-\D", cell)]
    else:
        json.loads(text)
    return text


@pytest.fixture
def registration(folder):
    """The arguments of a small registration whose every input is named after its patient."""
    image = texture(GRID)
    for key in ("0010|0010", "PatientName", "descrip"):
        image.SetMetaData(key, "Doe^Jane")
    sitk.WriteImage(image, scan := folder / "Doe.nrrd")
    points = GRID.to_world(np.random.default_rng(0).uniform(8, 42, (len(LABELS), 2)))
    io.write_landmarks(Landmarks(points, LABELS), marks := folder / "Doe.csv")
    (prior := folder / "Doe.toml").write_text('kernel = "gaussian"\nsigma = 40\nsd = 3\nname = "<script>"')
    return [*map(str, (scan, scan, "--fixed-landmarks", marks, "--moving-landmarks", marks, "--model", prior))]


@pytest.mark.parametrize("name", ["R.html", "R.json"])
def test_the_report_of_a_registration(registration, folder, name):
    outputs = {"--report": name, "--transform": "T.h5", "--warped": "W.nrrd", "--jacobian": "J.nii"}
    assert main(["register", *registration, *(f"{option}={folder / own}" for option, own in outputs.items())]) == 0
    assert "script" in check(folder / name)
    assert not any(b"Doe" in (folder / own).read_bytes() for own in ("W.nrrd", "J.nii", "T.h5"))


@pytest.mark.skipif(sys.platform == "win32" or not shutil.which("elastix"), reason="needs elastix and a shell")
def test_elastix_sees_no_label_path_or_tag(registration, folder, tmp_path):
    seen = tmp_path / "seen"
    (program := folder / "elastix").write_text(
        f'#!/bin/sh\n[ -e "{seen}" ] || {{ echo "$@"; cat *.txt *.mha; }} > "{seen}"\nexec elastix "$@"\n'
    )
    program.chmod(0o755)
    stage = presets.preset("default", 8, True, False)[0] | parameters(MaximumNumberOfIterations=2, Note="/Doe/a")
    (settings := folder / "Doe.txt").write_text("// Doe\n" + as_text(stage))
    words = ["--elastix", program, "--elastix-settings", settings, "--report", folder / "R.html"]
    assert main(["compare", *registration, *map(str, words), f"--table={folder / 'T.csv'}"]) == 0
    given = seen.read_bytes().replace(b"/Doe/a", b"")
    assert b"-fp fixed.txt" in given and not re.search(rb'Doe|script>|=1\+1|\(Metric "x"', given)
    assert check(folder / "R.html") and check(folder / "T.csv")


@pytest.mark.parametrize("words", [["pca"], ["cca"], ["two-block-pls", "--on", LABELS[0]], ["pls", "--on", "=group"]])
def test_the_outputs_of_an_analysis(folder, words):
    pytest.importorskip("sklearn")
    rng, count = np.random.default_rng(0), len(LABELS)
    points = rng.normal(0, 9, (count, 2)) + rng.normal(size=(count + 1, count, 2))
    rows = [
        [name, label, *point, k * k, LABELS[k % 2] + "/../\x1b"]
        for k, name in enumerate((*LABELS, "unlisted"))
        for label, point in zip(LABELS, points[k])
    ]
    write_table(["specimen", "landmark", "x", "y", LABELS[0], "=group"], rows, table := folder / "Doe.csv")
    write_table(["id", "age"], [[name, 1] for name in LABELS], ages := folder / "ages.csv")
    found = read_specimens(table)
    assert found.names[:-1] == found.labels == LABELS
    assert main(["analyze", words[0], str(table), *words[1:], "--covariates", str(ages), "-o", str(folder / "o")]) == 0
    assert {path.name for path in folder.iterdir()} == {"Doe.csv", "ages.csv", "o"}
    assert len([*map(check, (folder / "o").iterdir())]) > 3


def test_automatic_labels_lose_the_name_of_their_node_even_if_it_was_renamed():
    assert anonymous(("Doe Jane-1", "Doe Jane CT-2", "nose")) == ["point 1", "point 2", "nose"]
    assert anonymous(("left rib-1", "right rib-1")) == ["left rib-1", "right rib-1"]
