"""Tables of specimens, covariates and cases, and TPS files."""

import csv

import numpy as np
import pytest

from gpmm.errors import GPMMWarning, InputError
from gpmm.io.specimens import as_specimens, read_specimens
from gpmm.io.specimens.outlines import read_outlines
from gpmm.workflows.cohort.cases import find_cases
from gpmm.workflows.cohort.folder import Folder
from gpmm.workflows.cohort.table import begin, tabulated

SHAPES = [[[1.5, 2], [3, 4]], [[5, 6], [7, 8.5]]]


@pytest.mark.parametrize(
    "text",
    [
        "specimen,landmark,x,y,age\na,nose,1.5,2,7\na,ear,3,4,7\nb,Ear,7,8.5,9\nb,nose,5,6,9\n",
        '"","id","LM","X","Y","age"\n"1","a",10,3,4,7\n"2","b",10,7,8.5,9\n"3","a",9,1.5,2,7\n"4","b",9,5,6,9\n',
        "\ufeffSkulls\r\n\r\nID;Subject;X;Y;age\r\n1;a;1,5;2;7\r\n2;b;5;6;9\r\n;;;\r\n3;a;3;4;7\r\n4;b;7;8,5;9\r\n",
        "id,age,X.nose,Y.nose,X.ear,Y.ear\na,7,1.5,2,3,4\nb,9,5,6,7,8.5\n",
        "id,age,x_m,y_m,x_in,y_in\na,7,1.5,2,3,4\nb,9,5,6,7,8.5\n",
        "id,age,cm_x,cm_y,index_x,index_y\na,7,1.5,2,3,4\nb,9,5,6,7,8.5\n",
        "id,age,x1_ras,y1_ras,x2_ras,y2_ras\na,7,-1.5,-2,-3,-4\nb,9,-5,-6,-7,-8.5\n",
        "id,age,x1,y1,x2,y2\n,years,cm,cm,cm,cm\na,7,.15,.2,.3,.4\nb,9,.5,.6,.7,.85\n",
    ],
)
def test_long_and_wide_tables_give_the_same_specimens(saved, text):
    found = read_specimens(saved(text))
    assert found.names == ("a", "b") and np.allclose(found.points, SHAPES)
    assert found.covariates["age"].tolist() == [7, 9]


def test_a_typo_in_a_long_table_names_its_covariate_and_lines(saved):
    text = "specimen,x,y,sex,error,age\na,1,2,f,1,7\na,3,4,f,2,7\nb,5,6,m,3,9\nb,7,8,n,4,9\n"
    with pytest.warns(GPMMWarning, match="sex is left out.* lines 4 and 5") as caught:
        assert list(read_specimens(saved(text)).covariates) == ["specimen", "age"]
    assert len(caught) == 1


def test_a_long_table_has_replicates_and_missing_landmarks(saved):
    found = read_specimens(saved("specimen,rater,label,x,y\na,1,n,1,2\na,1,e,3,4\na,2,e,5,6\n"))
    assert found.names == ("a_1", "a_2") and found.covariates["specimen"].tolist() == ["a", "a"]
    assert np.array_equal(found.points[1], [[np.nan, np.nan], [5, 6]], equal_nan=True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("specimen,label,x,y\na,n,1,2\na,n,3,4\n", "line 3: a has landmark n twice"),
        ("specimen,x,y\na,1,2\na,3,4\nb,5,6\n", "b has 1 points and a has 2"),
        ("specimen,x,y\na,1,2\n,3,4\n,5,6\n", "line 3 names no specimen"),
        ("name,x,y\nnose,1,2\near,3,4\n", "no column that says whose"),
        ("id,x1,y1,x2,y2\na,,,,\n", "no coordinates"),
    ],
)
def test_what_is_unclear_is_named(saved, text, cause):
    with pytest.raises(InputError, match=rf"table\.csv.*{cause}"):
        read_specimens(saved(text, "table.csv"))


def test_several_wide_tables_are_stacked(saved, tmp_path):
    saved("id,age,x1,y1,x2,y2\n1,7,1.5,2,3,4\n", "female.csv")
    saved("id,age,x1,y1,x2,y2\n1,9,5,6,7,8.5\n", "male.csv")
    saved("id,weight\n1,2\n", "weights.csv")
    with pytest.warns(GPMMWarning, match="weights.csv"):
        found = read_specimens(tmp_path)
    assert found.names == ("female 1", "male 1") and found.points.tolist() == SHAPES
    assert {name: own.tolist() for name, own in found.covariates.items()} == {"age": [7, 9], "file": ["female", "male"]}


def test_a_specimen_named_after_its_file_finds_its_covariates(saved):
    shapes = saved("id,x1,y1,x2,y2\nZ_34.107.mrk,1,2,3,4\n", "shapes.csv")
    assert read_specimens(shapes, covariates=saved("id,age\nZ_34.107,5\nZ,6\n")).covariates["age"].tolist() == [5]


def test_outlines_in_a_long_table_differ_in_length(saved):
    names, outlines = read_outlines(saved("id;x;y\na;1,5;2\na;3;4\nb;5;6\nb;7;8\nb;9;0\n"))
    assert names == ["a", "b"] and [own.tolist() for own in outlines] == [SHAPES[0], [[5, 6], [7, 8], [9, 0]]]


def test_codes_for_missing_are_seen_before_scaling(saved):
    for path in (saved("LM=2\n-999 -999\n1 2\nSCALE=10\n", "a.tps"), saved("x1_cm,y1_cm,x2_cm,y2_cm\n999,999,1,2\n")):
        assert np.array_equal(read_specimens(path).points, [[[np.nan, np.nan], [10, 20]]], equal_nan=True)


@pytest.mark.parametrize(
    "text",
    [
        'id,weight\n007,"1,200.5"\nb,"2,500"\n',
        "Study;spring\nID;Weight\n;g\n7;1.200,5\nB;2.500\nMean;about 1850\n",
        "id;weight;height\n007.nii.gz;1200,5;1,7\nb.mrk.json;2500;1,8\n",
        "weight\tSubject\n1200.5\t007\n2500\tb\n",
    ],
)
def test_covariates_as_people_save_them(saved, text):
    shapes = saved("id,WEIGHT,x1,y1,x2,y2\n007,0,1,2,3,4\nb,0,5,6,7,8\n", "shapes.csv")
    found = as_specimens(shapes, covariates=saved(text)).covariates
    assert [values.tolist() for name, values in found.items() if name.lower() == "weight"] == [[1200.5, 2500]]


def test_thousands_in_a_covariate_are_not_read_as_decimals(saved):
    with pytest.raises(InputError, match=r"line 2.*'1\.200'"):
        as_specimens(SHAPES, covariates=saved("id\tweight\theight\n1\t1.200\t1,7\n2\t980\t1,8\n"))


def test_lists_of_cases_as_people_save_them(saved):
    cases = find_cases(saved("Path;Landmark file;Mirrored\nJo\u0308rg.ply;a.csv;WAHR\nb.ply;NA;no\n"), None, None)
    found = [(case.name, case.landmarks and case.landmarks.name, case.mirror) for case in cases]
    assert found == [("J\u00f6rg", "a.csv", True), ("b", None, False)]
    with pytest.warns(GPMMWarning, match="'My study' is taken for a title"):
        assert [case.name for case in find_cases(saved("My study\n\na.ply\nb.ply\n"), None, None)] == ["a", "b"]
    with pytest.raises(InputError, match="limit of 100,000"):
        find_cases(saved("a.ply\n" * 100_002), None, None)


@pytest.mark.parametrize(
    ("files", "pattern", "meshes", "expected"),
    [
        ("a.nii a.seg.nrrd a.png b/DICOM/IM1 a/IM1 masks/a.nii __MACOSX/IM1", None, False, "a.nii b"),
        ("a.nii a.seg.nrrd b.seg.nrrd c/IM1", None, True, "a.seg.nrrd b.seg.nrrd"),
        ("a.nii b/IM1 masks/a.nii", None, True, "a.nii b"),
        ("p10/ct.nii p2/ct.nii p2/ct.png", None, False, "p2/ct.nii p10/ct.nii"),
        ("a/ct.nii a/mr.nii b/CT.nii", "*/ct.nii", False, "a/ct.nii b/CT.nii"),
    ],
)
def test_cases_in_a_messy_folder(tmp_path, files, pattern, meshes, expected):
    for path in (tmp_path / name for name in files.split()):
        path.parent.mkdir(exist_ok=True, parents=True)
        path.write_bytes(b"" if path.suffix else bytes(128) + b"DICM")
    assert [case.path for case in find_cases(tmp_path, pattern, meshes)] == [tmp_path / n for n in expected.split()]


def test_notes_beside_a_scan_are_not_its_landmarks(saved, tmp_path):
    texts = {
        "a.txt": "moved in slice 3",
        "a.json": '{"KVP": 120}',
        "b.txt": "index\n1\n1 2 3",
        "a.nii": "",
        "b.nii": "",
    }
    for name, text in texts.items():
        saved(text, name)
    assert [case.landmarks for case in find_cases(tmp_path, None, False)] == [None, tmp_path / "b.txt"]


def test_a_status_set_in_the_table_outlasts_a_resumed_run(tmp_path):
    (tmp_path / "cases").mkdir()
    (tmp_path / "cohort.json").write_text('{"version": 1, "kind": "images", "files": {}}')
    folder, table = Folder(tmp_path), tmp_path / "cohort.csv"
    for name, status in zip("abc", ("ok", "doubtful", "failed")):
        folder.finish(name, {"status": status, "notes": [], "stamp": name})
        if status != "failed":
            folder.result(name).touch()
    tabulated(folder, "abc", 0)
    table.write_text("Name;Status\na;Failed\nb;OK\nc;ok\n")
    for _ in range(2):
        begin(folder)
        assert [row["status"] for row in tabulated(folder, "abc", 3).rows] == ["failed", "ok", "failed"]


def test_a_real_long_table(data):
    path = data / "morphometrics/penguin_ulna_long.csv"
    rows, found = list(csv.DictReader(path.read_text().splitlines())), read_specimens(path)
    assert len(found) == 60 and np.isfinite(found.points).sum() == 3 * len(rows)
    for row in rows:
        place = found.names.index(f"{row['specimen']}_{row['replicate']}"), found.labels.index(row["label"])
        assert found.points[place].tolist() == [float(row[axis]) for axis in "xyz"]


@pytest.mark.filterwarnings("ignore:The TPS landmarks")
@pytest.mark.parametrize(
    ("name", "shape", "first"),
    [
        ("momocs_lm", (2, 5, 2), [726 * 0.1234567, 1580 * 0.1234567]),
        ("sample_curve_data", (1, 1, 2), [150 * 0.025, 250 * 0.025]),
        ("landmarks_triangle", (50, 3, 2), [-0.5310460885835604, -0.28026467684166556]),
        ("data_landmark_trilobite_cephala", (300, 16, 2), [3.671741 * 0.0014, -0.849694 * 0.0014]),
    ],
)
def test_real_tps_files(data, name, shape, first):
    found = read_specimens(data / f"formats/tps/{name}.tps")
    assert found.points.shape == shape and np.allclose(found.points[0, 0], first)


def test_real_tps_outlines(data):
    names, outlines = read_outlines(data / "formats/tps/momocs_outlines.tps")
    assert len(names) == 2 and names[0].startswith("20070718") and outlines[0].shape == (200, 2)
