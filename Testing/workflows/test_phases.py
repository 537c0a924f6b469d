"""Cycles with known motion: the joint fit, what is made from it, and the command."""

import csv

import numpy as np
import phantoms
import pydicom
import pytest
import SimpleITK as sitk
import treatments
from deformations import itk_points
from pydicom.uid import generate_uid
from scipy.interpolate import CubicSpline

import gpmm
from gpmm import GPMMWarning, InputError, RegistrationError, io
from gpmm.cli.main import main
from gpmm.geometry.grid import Grid
from gpmm.models.posterior.solver import Observations
from gpmm.registration.images.periodic import Cycle, JointObservations
from gpmm.workflows.phases.inputs import choose_reference, list_phases

GRID = phantoms.cube(120, 1, d=2)
COARSE = phantoms.cube(120, 4)
TIMES = np.arange(6) / 6


def motion(time, d=2):
    """From phase 0 to a time, a point x goes to `scale * x + shift`."""
    depth = np.sin(np.pi * time) ** 2
    return 1 + 0.06 * depth, np.array([2 * np.sin(2 * np.pi * time), 8 * depth, 0])[:d]


def forward(points, time):
    scale, shift = motion(time, points.shape[1])
    return scale * points + shift


def backward(points, time):
    scale, shift = motion(time, points.shape[1])
    return (points - shift) / scale


def phase(time, grid=GRID, values=phantoms.body):
    return phantoms.scan(grid, lambda points: backward(points, time), values)


def error(transform, time):
    points = phantoms.inner(d=transform.GetDimension())
    return np.linalg.norm(itk_points(transform, points) - forward(points, time), axis=1).mean()


@pytest.fixture(scope="module")
def breathing():
    return gpmm.register_phases([phase(time) for time in TIMES])


def test_the_mean_between_phases_is_the_periodic_cubic_spline():
    rng = np.random.default_rng(0)
    times, values, between = np.array([0.1, 0.35, 0.5, 0.8]), rng.normal(size=4), rng.uniform(-1, 2, 20)
    spline = CubicSpline([0, *times, 1], [0, *values, 0], bc_type="periodic")
    assert Cycle(times).weights(between) @ values == pytest.approx(spline(between), abs=2e-3)


def test_the_joint_term_is_the_dense_one():
    rng, grid = np.random.default_rng(1), phantoms.cube(20, 5, d=2)
    operator = gpmm.build(gpmm.kernels.BSpline(10, 1), grid).basis.at(grid)
    basis, modes = np.asarray(operator.matrix() @ np.eye(operator.matrix().shape[1])), Cycle(np.array([0.2, 0.7])).modes
    precisions, pulls = rng.uniform(1, 2, (2, grid.count)), rng.normal(size=(2, 2, grid.count))
    phases = [[Observations(operator, np.eye(2)[..., None] * p, pull)] for p, pull in zip(precisions, pulls)]
    joint, dense = JointObservations(modes, phases), np.kron(modes, basis)
    hessian = dense.T @ (np.tile(precisions, 2).reshape(-1, 1) * dense)
    information, diagonal = joint.information_and_diagonal()
    assert information.ravel() == pytest.approx(dense.T @ pulls.ravel(), abs=1e-5)
    assert diagonal.ravel() == pytest.approx(np.diag(hessian), abs=1e-5)
    change = rng.normal(size=information.shape)
    assert joint.hessian_product(change).ravel() == pytest.approx(hessian @ change.ravel(), abs=1e-4)


def test_the_motion_is_found_at_and_between_phases(breathing):
    for time in (*TIMES, 0.08, 0.41, 0.93, -0.3, 1.25):
        assert error(breathing.transform(100 * time), time) < 0.25
    assert error(breathing.transform(100), 0) < 1e-9


def test_a_left_out_phase_is_predicted_better_than_by_its_neighbours():
    kept = np.delete(TIMES, 3)
    result = gpmm.register_phases([phase(time) for time in kept], percentages=100 * kept)
    points = phantoms.inner(d=2)
    neighbours = (forward(points, TIMES[2]) + forward(points, TIMES[4])) / 2
    assert error(result.transform(50), 0.5) < 0.3 * np.linalg.norm(neighbours - forward(points, 0.5), axis=1).mean()


def test_any_phase_can_be_the_reference():
    result = gpmm.register_phases([phase(time) for time in TIMES[::2]], 33)
    points = forward(phantoms.inner(d=2), 1 / 3)
    assert np.linalg.norm(itk_points(result.transform(0), points) - backward(points, 1 / 3), axis=1).mean() < 0.3


def test_the_mid_position_scan_is_the_anatomy_at_its_mean_position(breathing):
    truth = phantoms.array(phantoms.scan(GRID, lambda points: (points - [0, 4]) / 1.03)).astype(float)
    mid = breathing.mid_position()
    assert mid.GetPixelID() == sitk.sitkInt16
    blurred = np.mean([phantoms.array(image) for image in breathing.images], axis=0)
    assert np.abs(phantoms.array(mid) - truth).mean() < 0.2 * np.abs(blurred - truth).mean()


def test_a_structures_path_and_volume(breathing):
    (path,) = breathing.paths(phantoms.ball(GRID, (5, -5), 8))
    assert path.centres == pytest.approx(np.vstack([forward(np.array([[5, -5]]), t) for t in TIMES]), abs=0.25)
    assert path.volumes / path.volumes[0] == pytest.approx([motion(time)[0] ** 2 for time in TIMES], abs=0.02)
    assert path.excursion == pytest.approx(7.7, abs=0.25)


def test_the_envelope_is_all_that_is_swept_even_beyond_a_cropped_segmentation(breathing):
    (layer,) = breathing.envelope(phantoms.ball(phantoms.cube(13, 0.5, d=2), (0, 0), 6)).layers
    swept = [phantoms.ball(GRID, (0, 0), 6, lambda x, time=time: backward(x, time)) for time in np.arange(50) / 50]
    covered, truth = phantoms.array(layer) > 0, np.any([phantoms.array(ball) for ball in swept], axis=0)
    assert 2 * (covered & truth).sum() / (covered.sum() + truth.sum()) > 0.96


def test_ventilation_is_the_growth_of_the_lungs_whichever_phase_is_the_reference():
    def chest(points):
        lung = (1 + np.tanh(phantoms.depth(points) - 14)) / 2
        return phantoms.body(points) * (1 - lung) + lung * (-750 + 100 * phantoms.texture(points))

    result = gpmm.register_phases([phase(time, values=chest) for time in (0, 0.25, 0.5, 0.75)], 50)
    ventilation = phantoms.array(result.ventilation()).ravel()
    depth = phantoms.depth(backward(GRID.points(), 0.5))
    assert np.median(ventilation[depth > 17]) == pytest.approx(1.06**2 - 1, abs=0.02)
    assert not ventilation[depth < 11].any()


def test_without_lungs_the_ventilation_needs_a_mask(breathing):
    with pytest.raises(InputError, match="No lungs"):
        breathing.ventilation()
    ventilation = phantoms.array(breathing.ventilation(phantoms.ball(GRID, (0, 0), 15)))
    assert ventilation[ventilation != 0].mean() == pytest.approx(1.06**2 - 1, abs=0.02)


def test_a_phase_of_something_else_is_named():
    noise = GRID.image(np.random.default_rng(0).normal(0, 400, GRID.shape).astype(np.int16))
    with pytest.raises(RegistrationError, match="phase at 50%"):
        gpmm.register_phases([phase(0), phase(0.25), noise, phase(0.75)])


def test_phases_out_of_order_are_doubted():
    with pytest.warns(GPMMWarning, match="order of one cycle"):
        gpmm.register_phases([phase(time) for time in (0, 1 / 2, 1 / 6, 2 / 3, 5 / 6, 1 / 3)])


@pytest.mark.parametrize(
    ("count", "options", "message"),
    [
        (1, {}, "not 1"),
        (2, {"percentages": [0, 100]}, "at one time"),
        (2, {"percentages": [0]}, "for each"),
        (2, {"reference": 1}, "one of 0, 50"),
        (2, {"directions": "both"}, "forward only"),
    ],
)
def test_bad_input_is_refused(count, options, message):
    with pytest.raises(InputError, match=message):
        gpmm.register_phases([phase(0)] * count, **options)


def test_structures_elsewhere_are_refused(breathing):
    with pytest.raises(InputError, match="outside the reference"):
        breathing.paths(phantoms.ball(phantoms.cube(20, 1, d=2, centre=500), (500, 500), 5))


def test_files_in_a_folder_are_counted_as_people_do(tmp_path):
    for name in ("p10.nrrd", "p2.nrrd", "p1.nrrd", "gtv.seg.nrrd", "notes.txt"):
        (tmp_path / name).write_text("x")
    assert [item.source.name for item in list_phases(tmp_path)] == ["p1.nrrd", "p2.nrrd", "p10.nrrd"]


def export(folder, images):
    """A series for each description, all in one folder."""
    folder.mkdir()
    for number, (description, image) in enumerate(images.items(), 1):
        series = {"SeriesInstanceUID": generate_uid(), "SeriesNumber": number, "SeriesDescription": description}
        for k, values in enumerate(phantoms.array(image)):
            attributes = treatments.plane(Grid.of(image).crop(slice(k, None))) | treatments.pixels(values) | series
            treatments.save(folder / f"{number}_{k}.dcm", "CT", "Plan", PatientPosition="HFS", **attributes)
    return folder


def test_dicom_phases_are_told_from_other_series(tmp_path):
    image = phantoms.scan(phantoms.cube(8, 4))
    names = ["T=50%,PR=45% -> 55%", "T=MIP,PR=0% -> 90%", "Free breathing", "Gated, 0.0% A", "Ave-IP 0-90%"]
    phases = list_phases(export(tmp_path / "a", dict.fromkeys(names, image)))
    assert [(item.series, item.percentage) for item in phases] == [("1", 50), ("4", 0)]
    folder = export(tmp_path / "b", dict.fromkeys(["0% In", "50% Ex", "50% In", "100% In"], image))
    with pytest.raises(InputError, match=r"(?s)series option.*3: 50% In"):
        list_phases(folder)
    phases = list_phases(folder, series=[1, 3, 4, 2])
    assert [(item.series, item.percentage) for item in phases] == [("1", 0), ("3", 25), ("4", 50), ("2", 75)]


def test_the_command_goes_from_dicom_to_dicom(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    folder = export(tmp_path / "4dct", {f"CT {100 * time:g}%": phase(time, COARSE) for time in (0.5, 0.75, 0, 0.25)})
    plain = treatments.structures("plain.dcm", "Plan", {"GTV": treatments.sphere((0, 0, 2), 12)})
    with pytest.raises(InputError, match="on which phase"):
        choose_reference(list_phases(folder), None, plain)
    io.write_segmentation(io.read_segmentation(plain, phase(0, COARSE)), "RS.dcm", reference=folder / "3_0.dcm")
    assert main(["phases", "4dct", "--structures", "RS.dcm", "--reference", "50%"]) == 2
    assert "drawn on the phase at 0%" in capsys.readouterr().err

    outputs = "--path path.csv --envelope ITV.dcm --mid-position mid --transform 40 T.h5 --transform mid M.h5"
    assert main(["phases", "4dct", "--structures", "RS.dcm", "--segment", "gtv", *outputs.split()]) == 0
    assert "GTV moves" in capsys.readouterr().out
    with (tmp_path / "path.csv").open() as stream:
        rows = np.array([row[1:5] for row in list(csv.reader(stream))[1:]], float)
    truth = np.vstack([forward(rows[:1, 1:], time / 100) for time in (0, 25, 50, 75)])
    assert rows[:, 1:] == pytest.approx(truth, abs=0.5)
    assert error(sitk.ReadTransform("T.h5"), 0.4) < 0.6
    assert sitk.ReadTransform("M.h5").TransformPoint((0, 0, 0)) == pytest.approx((0, 4, 0), abs=0.5)
    written = pydicom.dcmread("ITV.dcm")
    assert [roi.ROIName for roi in written.StructureSetROISequence] == ["GTV envelope"]
    gtv, itv = (
        np.concatenate([contour.ContourData for contour in dataset.ROIContourSequence[0].ContourSequence])[1::3]
        for dataset in (pydicom.dcmread("RS.dcm"), written)
    )
    assert (itv.min(), itv.max()) == pytest.approx((gtv.min(), 8 + 1.06 * gtv.max()), abs=2)  # Half a pixel
    assert Grid.of(io.read_image("mid")).matches(COARSE)
