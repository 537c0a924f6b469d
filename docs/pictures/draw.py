"""Draw the guide's pictures from generated scans: `python docs/pictures/draw.py [NAME ...]`."""

import sys
from io import BytesIO
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from matplotlib.colors import LogNorm, Normalize, to_rgb
from matplotlib.figure import Figure
from PIL import Image

FOLDER = Path(__file__).parent
sys.path[:0] = [str(FOLDER.parents[1]), str(FOLDER.parents[1] / "Testing")]

import bones
import phantoms
import trunk

import gpmm
from gpmm import kernels
from gpmm.geometry.segmentation import Segment, Segmentation
from gpmm.workflows.forearms import forearm

values = sitk.GetArrayFromImage


def panels(titles, rows, height, **options):
    figure = Figure(figsize=(9, height), layout="constrained")
    axes = figure.subplots(rows, len(titles) // rows, **options).ravel()
    for panel, title in zip(axes, titles):
        panel.set_title(title, fontsize=10)
        panel.set_axis_off()
    return figure, axes


def grey(scan, low=-400, high=1100):
    return np.interp(scan, (low, high), (0, 1))


def along_the_arm(arm):
    """A function that cuts an image on the arm's grid through both bones."""
    row = (values(arm.segmentation.labels()) > 0).sum(axis=(0, 2)).argmax()
    return lambda image: values(image)[:, row, 8:-8].T


def registration():
    fixed, moving = forearm(1.25, seed=0), forearm(1.25, seed=1)
    result = gpmm.register(fixed.image, moving.image)
    cut = along_the_arm(fixed)
    titles = ["Before: fixed is magenta, moving green", "After: what agrees is grey", "Jacobian", "Uncertainty"]
    figure, axes = panels(titles, rows=2, height=3.4)

    scan = grey(cut(fixed.image))
    unregistered = sitk.Resample(moving.image, fixed.image, sitk.Transform(), sitk.sitkLinear, -1000)
    for panel, image in zip(axes, [unregistered, result.warp()]):
        panel.imshow(np.dstack([scan, grey(cut(image)), scan]), interpolation="bilinear")

    air = cut(fixed.image) < -500
    jacobian = axes[2].imshow(np.ma.array(cut(result.jacobian()), mask=air), cmap="RdBu_r", norm=LogNorm(0.5, 2))
    bar = figure.colorbar(jacobian, label="volume ratio", shrink=0.8)
    bar.set_ticks([0.5, 1, 2], labels=["0.5", "1", "2"])
    bar.minorticks_off()
    uncertainty = axes[3].imshow(np.ma.array(cut(result.uncertainty()), mask=air), vmin=0)
    figure.colorbar(uncertainty, label="mm", shrink=0.8)
    return figure


def radiotherapy():
    grid = phantoms.cube([130, 110, 70], 1.5)
    target, organ = (0, -8, 0), (8, -30, 0)
    colours = {"Target": "tab:red", "Organ": "tab:cyan"}
    masks = (phantoms.ball(grid, target, 11), 2 * phantoms.ball(grid, organ, 8))
    segments = tuple(Segment(name, k + 1, to_rgb(colours[name])) for k, name in enumerate(colours))
    structures = Segmentation((masks[0] + masks[1],), segments)

    def beam(points):
        return 2 / (1 + np.exp((np.linalg.norm(points - target, axis=1) - 19) / 2.5))

    plan, dose = trunk.ct(grid), phantoms.scan(grid, values=beam, dtype=np.float32)
    day = trunk.ct(grid, lambda points: points + soft_tissue_shift(points), noise=25, seed=1)
    result = gpmm.register(day, plan)
    summed = gpmm.accumulate(plan, structures, [gpmm.Fraction(day, dose)])

    figure, axes = panels(
        [
            "Plan, with half of the dose dashed",
            "Structures carried to the day's scan",
            "The day's dose, with 90% bands",
        ],
        1,
        2.9,
    )
    middle = grid.shape[0] // 2
    for panel, scan, outlines in zip(axes, [plan, day], [structures, result.warp(structures)]):
        panel.imshow(grey(values(scan)[middle], -250, 400), cmap="gray", interpolation="bilinear")
        panel.contour(values(dose)[middle], [1.0], colors="yellow", linewidths=0.8, linestyles="dashed")
        for name, colour in colours.items():
            panel.contour(values(outlines.mask(name))[middle], [0.5], colors=colour)
    for histogram in summed.histograms:
        colour = colours[histogram.name]
        axes[2].plot(histogram.doses, histogram.percent, color=colour, label=histogram.name)
        axes[2].fill_between(histogram.doses, histogram.percent_low, histogram.percent_high, color=colour, alpha=0.3)
    axes[2].set_axis_on()
    axes[2].set(xlabel="Gy", ylabel="% of the volume")
    axes[2].legend(frameon=False, loc="lower left")
    return figure


def soft_tissue_shift(points):
    """Up to 6 mm between the trunk's bones, and none within them."""
    softness = np.clip(trunk.bone_distance(points) / 15, 0, 1)
    bump = np.exp(-np.sum((points - [0, -15, 0]) ** 2, axis=1) / 35**2)
    return np.outer(softness * bump, [5, -3, 0])


def segmenting():
    scan, *others = (forearm(1.5, seed) for seed in range(4))
    result = gpmm.segment(scan.image, [(arm.image, arm.segmentation) for arm in others])
    cut = along_the_arm(scan)
    confidences = ", ".join(f"{name} {value:.2f}" for name, value in result.confidence.items())
    figure, axes = panels([f"From three atlases. Confidence: {confidences}", "The truth"], rows=1, height=1.7)
    for panel, segmentation in zip(axes, [result.segmentation, scan.segmentation]):
        panel.imshow(grey(cut(scan.image)), cmap="gray", interpolation="bilinear")
        for name, colour in {"ulna": "tab:orange", "radius": "tab:cyan"}.items():
            panel.contour(cut(segmentation.mask(name)), [0.5], colors=colour, linewidths=1)
    return figure


def priors():
    broad, fine = kernels.Gaussian(sigma=60, sd=5), kernels.Gaussian(sigma=12, sd=2)
    examples = {
        "broad: sigma 60, sd 5": broad,
        "fine: sigma 12, sd 2": fine,
        "broad + fine.within(...)": broad + fine.within(kernels.Sphere((15, 10), 18)),
        "(broad + fine).symmetric(...)": (broad + fine).symmetric((0, 0), (1, 0), share=1),
    }
    grid = phantoms.cube(100, 1, d=2)
    figure, axes = panels(list(examples), rows=1, height=2.5, sharex=True, sharey=True)
    for panel, kernel in zip(axes, examples.values()):
        model = gpmm.build(kernel, grid)
        moved = model.instance(model.draw(1), grid.points()).reshape(*grid.shape, 2)
        for line in [*moved[2::5], *moved[:, 2::5].transpose(1, 0, 2)]:
            panel.plot(*line.T, color="tab:blue", linewidth=0.7)
        panel.set_aspect("equal")
    return figure


def shapes():
    count = 3000
    model = gpmm.learn([bones.bone(seed, count) for seed in range(20)])
    whole = bones.bone(30, count)
    target = bones.part(whole, whole.points[:, 2] < 20)
    result = gpmm.fit(model.surface, target, model=model)
    mode = model.modes(1).coefficients[0]

    titles = ["A partial target", "Completed", "Mode 1: -3 sd", "The mean", "Mode 1: +3 sd"]
    figure, axes = panels(titles, rows=1, height=3, sharey=True)
    draw_surface(axes[0], target)
    uncertainty = draw_surface(axes[1], result.surface, result.uncertainty())
    figure.colorbar(uncertainty, ax=axes[1], label="uncertainty, mm", shrink=0.7)
    for panel, amount in zip(axes[2:], [-3, 0, 3]):
        draw_surface(panel, model.surface.moved(model.instance(model.mean_coefficients + amount * mode)))
    return figure


def draw_surface(panel, surface, colours=None):
    """Seen from the front, with the far triangles drawn first; shaded, unless each vertex has a colour."""
    corners = surface.points[surface.triangles]
    order = np.argsort(-corners[:, :, 1].mean(axis=1))
    x, _, z = surface.points.T
    panel.set_aspect("equal")
    if colours is not None:
        return panel.tripcolor(x, z, surface.triangles[order], colours, norm=Normalize(0))
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    light = np.abs(normals @ [0.4, 0.8, -0.4]) / np.linalg.norm(normals, axis=1)
    return panel.tripcolor(x, z, surface.triangles[order], facecolors=light[order], cmap="copper", vmin=-0.4, vmax=1.1)


PICTURES = {draw.__name__: draw for draw in (registration, radiotherapy, segmenting, priors, shapes)}

if __name__ == "__main__":
    for name in sys.argv[1:] or PICTURES:
        full_colour = BytesIO()
        PICTURES[name]().savefig(full_colour, format="png", dpi=110)
        Image.open(full_colour).convert("RGB").quantize(255).save(FOLDER / f"{name}.png", optimize=True)
