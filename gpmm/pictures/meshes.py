"""Shaded triangles, by the painter's algorithm: those in front are drawn last."""

import numpy as np
from PIL import Image, ImageDraw

from gpmm.pictures.colours import to_bytes

_LIGHT = (0.35, 0.35, 0.87)
"""The direction in which light falls, as right, down and away: it comes from the viewer's upper left."""
_AMBIENT = 0.25


def draw_triangles(image: Image.Image, points: np.ndarray, triangles: np.ndarray, colours: np.ndarray) -> None:
    """Draw a mesh on an RGB image. Its points (n, 3) are columns, rows and depths in pixels, with colours (n, 3)."""
    # Once corners are rounded to pixels, the triangles that keep three different corners still cover the mesh.
    # So the time to draw is bounded by the pixels, however fine the mesh is.
    pixels = np.rint(points[:, :2]).astype(np.int64)
    first, second, third = (pixels @ [1, 2**32])[triangles.T]
    triangles = triangles[(first != second) & (second != third) & (third != first)]
    triangles = triangles[np.argsort(-points[triangles, 2].sum(axis=1))]

    corners = points[triangles]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    cosines = np.abs(normals @ _LIGHT) / np.maximum(np.linalg.norm(normals, axis=1), 1e-12)
    brightness = _AMBIENT + (1 - _AMBIENT) * cosines
    shades = to_bytes(brightness[:, None] * colours[triangles].mean(axis=1))
    inks = shades.astype(np.int64) @ [1, 2**8, 2**16]  # Pillow takes a colour fastest as one number.
    draw = ImageDraw.Draw(image)
    for polygon, ink in zip(pixels[triangles].reshape(-1, 6).tolist(), inks.tolist()):
        draw.polygon(polygon, ink)
