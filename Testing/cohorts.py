"""Generated cohorts whose truth is known, for the tests and benchmarks of gpmm.analyze."""

import numpy as np
import SimpleITK as sitk
from scipy.ndimage import gaussian_filter
from scipy.stats import special_ortho_group

from gpmm.geometry.specimens import Specimens

PHASES = np.array([(40, 40, 55), (220, 50, 55), (130, 230, 65), (90, 100, 150)])
"""The brightness of right ventricle, left ventricle and muscle as a bolus passes."""


def posed(shapes, rng, scaling=True):
    """Each shape in a random pose."""
    d = shapes.shape[2]
    turns = special_ortho_group.rvs(d, len(shapes), rng)
    return shapes @ turns * rng.uniform(0.5, 2, (len(shapes), 1, 1)) ** scaling + rng.normal(0, 9, (len(shapes), 1, d))


def contrast_passage(subjects=8, frames=3, seed=0, phases=PHASES):
    """Slices through beating hearts, `frames` in each phase: specimens with `subject` and `phase`, and their images."""
    rng = np.random.default_rng(seed)
    pixels = np.add.outer(1j * np.arange(72), np.arange(72))
    ring = np.exp(2j * np.pi * np.arange(8) / 8)
    shapes, images, rows = [], [], []
    for subject in range(subjects):
        build = rng.normal([9, 5, 9, 1], [0.8, 0.5, 1, 0.06])
        tissue = gaussian_filter(rng.normal(0, 150, pixels.shape), 4)
        for phase in np.repeat(np.arange(len(phases)), frames):
            cavity, wall, bulge, squash = build * rng.normal(1, 0.03, 4)
            centre, turn = 40 + 36j + rng.normal(0, 2, 2) @ [1, 1j], np.exp(1j * rng.normal(0, 0.08))
            z = (pixels - centre) / turn
            z = z.real + 1j * z.imag / squash
            right, left, muscle = phases[phase] * rng.normal(1, 0.06, 3)
            outer = cavity + wall
            parts = [abs(z) < cavity, abs(z) < outer, abs(z + outer) < bulge]
            values = gaussian_filter(np.select(parts, [left, muscle, right], 75 + tissue), 0.8)
            images.append(sitk.GetImageFromArray((values + rng.normal(0, 6, z.shape)).astype(np.float32)))
            marks = np.concatenate([cavity * ring, outer * ring, bulge * ring[2:7] - outer])
            marks = (marks.real + 1j * marks.imag * squash) * turn + centre
            shapes.append(np.column_stack([marks.real, marks.imag]))
            rows.append((subject, phase))
    subject, phase = np.transpose(rows)
    return Specimens.of(shapes, subject=subject, phase=phase), images


def bumps(count=12, seed=0):
    """Open outlines with one bump each at a different place, and the bumps' tips (count, 1, 2)."""
    rng, x = np.random.default_rng(seed), np.linspace(0, 100, 200)
    tips = np.column_stack([rng.uniform(25, 45, count), np.full(count, 20)])
    return [np.column_stack([x, height * np.exp(-(((x - at) / 7) ** 2))]) for at, height in tips], tips[:, None]
