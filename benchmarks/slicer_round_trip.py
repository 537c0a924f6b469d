"""What Slicer's worker adds to a registration of a 512 x 512 x 300 pair. It needs slicer-core.

Run as `python benchmarks/slicer_round_trip.py`.
"""

import time

import numpy as np
import SimpleITK as sitk
import slicer

import gpmm
from gpmm.geometry.grid import Grid
from gpmm.scene.jobs import Job
from gpmm.scene.nodes import write_node
from gpmm.scene.process import cool_down, warm_up
from gpmm.transforms import to_itk, warp_image
from gpmm.workflows.forearms import forearms


def enlarged(image: sitk.Image) -> sitk.Image:
    grid, shape = Grid.of(image), (300, 512, 512)
    return warp_image(image, to_itk(np.eye(4)), Grid(shape, grid.origin, grid.steps * grid.shape / shape))


def main() -> None:
    scene, arms = slicer.vtkMRMLScene(), forearms(2)
    images = [enlarged(arm.image) for arm in arms]
    nodes = [write_node(scene.AddNewNodeByClass("vtkMRMLScalarVolumeNode"), image) for image in images]
    transform = gpmm.register(*images).transform
    start = time.perf_counter()
    warp_image(images[1], transform, Grid.of(images[0]))
    warping = time.perf_counter() - start
    for name in ("console", "panel", "console", "panel"):
        if name == "panel":
            warm_up()
            time.sleep(1.5)
        start = time.perf_counter()
        result = gpmm.scene.register(*nodes)
        total = time.perf_counter() - start
        work = result.summary["seconds"] + warping
        print(f"{name}: {total:.2f} s in all, {work:.2f} s to register and warp, {total - work:.2f} s added")
    job = Job(gpmm.scene.register.task(*nodes))
    time.sleep(1.5)
    start = time.perf_counter()
    job.cancel()
    print(f"cancel: {time.perf_counter() - start:.2f} s")
    fixed, moving = (write_node(scene.AddNewNodeByClass("vtkMRMLMarkupsFiducialNode"), arm.landmarks) for arm in arms)
    live, start = gpmm.scene.LiveLandmarks(*nodes), time.perf_counter()
    for _ in range(20):
        live.update(fixed, moving)
    print(f"live landmarks: {(time.perf_counter() - start) * 50:.0f} ms an update")
    cool_down()


if __name__ == "__main__":
    main()
