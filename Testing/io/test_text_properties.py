"""Seeded properties of the text readers and writers."""

import csv
import json
import random
import re
from io import StringIO

import numpy as np
import pytest

import gpmm
from gpmm import io
from gpmm.evaluation.elastix import read_elastix_transform
from gpmm.evaluation.elastix.parameters import as_text
from gpmm.evaluation.elastix.transforms import affine_parameters
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import Landmarks
from gpmm.io.specimens import as_specimens, read_specimens
from gpmm.io.specimens.outlines import read_outlines
from gpmm.io.tables import read_table, write_table
from gpmm.workflows.cohort.cases import find_cases

pytestmark = pytest.mark.filterwarnings("ignore::gpmm.errors.GPMMWarning", "error::RuntimeWarning")
GRID = Grid((9, 9, 9), np.zeros(3), 5 * np.eye(3)[:, ::-1])
PIECES = [*"=+-@#'\"(),;|\t\n 1x", "<script>", "=1+1", "Jörg 骨", "# columns = x", "NA", "Total", "mm", "sep=;"]
SLIPS = [*PIECES, *".[]{}\r\0\\", "nan", "inf", "1e999", "1e308", "9" * 30, "-1", "0", "null", "true", "[]", '""', "²"]


def label(rng):
    return "".join(rng.choices(PIECES, k=rng.randint(1, 5))).strip()


def formulas(path):
    """The cells that a spreadsheet would run, whichever separator it expects."""
    text = path.read_text("utf-8-sig")
    cells = [cell.strip() for mark in ",;\t" for row in csv.reader(StringIO(text), delimiter=mark) for cell in row]
    return [cell for cell in cells if cell.startswith(("=", "+", "-", "@")) and not cell[1:2].isdecimal()]


def test_written_text_is_no_formula_and_reads_back(tmp_path, count=150):
    rng, path = random.Random(0), tmp_path / "it's Jörg 骨.csv"
    for _ in range(count):
        rows = [[f"{label(rng)}a", label(rng), "1.5"] for _ in range(rng.randint(1, 3))]
        write_table(["id", "note", "age"], rows, path)
        assert not formulas(path)
        assert read_table(path).rows == rows


@pytest.mark.parametrize("suffix", [".csv", ".fcsv", ".mrk.json"])
def test_landmarks_read_back(tmp_path, suffix, count=100):
    rng, path = random.Random(1), tmp_path / f"a{suffix}"
    for _ in range(count):
        labels = tuple(label(rng) for _ in range(rng.randint(1, 4)))
        points = [[round(rng.gauss(0, 10 ** rng.randint(0, 4)), rng.randint(0, 6)) for _ in "xyz"] for _ in labels]
        points = np.array([point if rng.random() < 0.8 else [np.nan] * 3 for point in points])
        io.write_landmarks(Landmarks(points, labels), path)
        found = io.read_landmarks(path)
        assert np.array_equal(found.points, points, equal_nan=True)
        assert found.labels == tuple(own.replace("\n", " ") if suffix == ".fcsv" else own for own in labels)


def test_every_dialect_gives_the_same_points(tmp_path, count=300):
    rng, path = random.Random(2), tmp_path / "a.csv"
    for _ in range(count):
        separator, mark, case = rng.choice(",;\t| "), rng.choice(".,"), rng.choice([str.upper, str.title, str])
        points = np.round([[rng.gauss(0, 900) for _ in "xyz"] for _ in range(rng.randint(2, 5))], 2)
        rows = [[f"p {k}", *(f"{v:.2f}".replace(".", mark) for v in point)] for k, point in enumerate(points)]
        rows.insert(rng.randrange(len(rows)), rng.choice([[], [""] * 4]))
        order = rng.sample(range(4), 4)
        rows = [[row[k] for k in order] if row else [] for row in [[*map(case, ["label", *"xyz"])], *rows]]
        titles = rng.choice([[], [["Visit 2, CT; left"]], [["Date", "2.1.2024"], []], [["# a, b, c, d"]]])
        text, quoting = StringIO(), rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        ends = rng.choice(["\n", "\r\n", "\r"])
        csv.writer(text, delimiter=separator, quoting=quoting, lineterminator=ends).writerows(titles + rows)
        path.write_bytes(text.getvalue().encode(rng.choice(["utf-8", "utf-8-sig"])))
        assert np.array_equal(io.read_landmarks(path).points, points), text.getvalue()


def landmarks(path):
    found = io.read_landmarks(path)
    assert len(found.labels) == len(found.points) > 0
    return found.points


def specimens(path):
    found = read_specimens(path)
    assert found.points.shape[:2] == (len(found.names), len(found.labels)) and found.points.size
    assert all(len(values) == len(found) for values in found.covariates.values())
    return found.points


MARKUP = {"coordinateSystem": "RAS", "coordinateUnits": "mm", "controlPoints": [{"label": "a", "position": [1, 2, 3]}]}
SCALISMO = {"id": "a", "coordinates": [1, 2], "uncertainty": {"stddevs": [1, 2], "pcvectors": [[1, 0], [0, 1]]}}
PRIOR = """space = "RAS"
[[term]]
kernel = "multiscale-bspline"
coarsest = 32
levels = 2
sd = 3
regions = [{}, { box = [1, 2, 3], size = [4, 5, 6] }]
along = { direction = [1, 1, 0], factors = 2 }
symmetry = { point = [1, 0, 0], normal = [1, 0, 1] }
output = [[1, 0, 0], [0, 1, 0], [0, 0, 1]]
"""
SAMPLES = {
    "a.csv": (landmarks, "Points in cm\nlabel;x;y;z;sd\n;cm;cm;cm;mm\na;1,5;2;3;1\nb;4;5;6;2\nTotal;5,5;7;9;\n"),
    "b.csv": (landmarks, "1 1.5 2 3\n2 4 5 6\n3 7 8 9\n"),
    "a.fcsv": (landmarks, "# CoordinateSystem = 0\n# columns = id,x,y,z,label\n1,1.5,2,3,a\n2,4,5,6,b\n"),
    "a.mrk.json": (landmarks, json.dumps({"markups": [MARKUP]})),
    "a.json": (landmarks, json.dumps([SCALISMO])),
    "a.txt": (landmarks, "point\n2\n1 2 3\n4 5 6\n"),
    "b.txt": (landmarks, "Point\t0\t; InputIndex = [ 0 0 ]\t; OutputPoint = [ 1.0 -2.0 ]\n" * 2),
    "wide.csv": (specimens, "id,age,x1,y1,x2,y2\na,7,1.5,2,3,4\nb,9,5,6,NA,NA\n"),
    "long.csv": (specimens, "id,rep,lm,x,y\na,1,1,1.5,2\na,1,2,3,4\na,2,1,5,6\nb,1,2,7,8\n"),
    "a.tps": (specimens, "LM=2\n1 2\n3 4\nID=a\nSCALE=2\nLM=0\nPOINTS=2\n1 2\n3 4\n"),
    "b.tps": (lambda path: read_outlines(path)[1][0], "LM=0\nPOINTS=2\n1 2\n3 4\nIMAGE=a.jpg\n"),
    "outlines.csv": (lambda path: read_outlines(path)[1][0], "id,x,y\na,1,2\na,3,4\nb,5,6\n"),
    "ages.csv": (lambda path: as_specimens(np.ones((2, 1, 2)), covariates=path).points, "id,age\n1,4.5\n2,NA\n"),
    "cases.csv": (lambda path: [len(find_cases(path, None, None))], "path,name,landmarks,mirror\na.ply,a,a.csv,no\n"),
    "a.toml": (lambda path: [len(repr(gpmm.read_prior(path, GRID).kernel))], PRIOR),
    "T.txt": (lambda path: read_elastix_transform(path).GetParameters(), as_text(affine_parameters(np.eye(4), GRID))),
}


def mutated(text, rng):
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(text) + 1)
        stop = start + rng.choice([0, 0, 1, 1, 2, 5, 20, 1000])
        text = text[:start] + rng.choice(["", rng.choice(SLIPS), rng.choice(SLIPS), text[start:stop] * 2]) + text[stop:]
    return text


@pytest.mark.parametrize("name", SAMPLES)
def test_a_damaged_file_gives_whole_points_or_a_message_that_names_it(tmp_path, name, count=120):
    (read, sample), rng, path = SAMPLES[name], random.Random(3), tmp_path / name
    for text in [sample, *(mutated(sample, rng) for _ in range(count))]:
        path.write_bytes(text.encode())
        try:
            points = np.array(read(path), float)
        except gpmm.InputError as error:
            assert text != sample and re.search(f"{tmp_path.name}|cannot be matched|does not exist", str(error))
        else:
            assert (np.isfinite(points).all(-1) | np.isnan(points).all(-1)).all(), text
