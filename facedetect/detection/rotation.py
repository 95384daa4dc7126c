"""Finding faces at any angle with a scan for upright faces.

The scan runs on the upright image and five rotated views of it. Each detection keeps its view's
angle, so the later steps extract it upright from the original image, and the regressions estimate
the remaining rotation.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from facedetect.geometry import compute_centers
from facedetect.imaging.pyramid import RESAMPLE_WIDTH, Octaves, make_octaves
from facedetect.imaging.warp import make_rotation_matrix, make_views, warp_views
from facedetect.model.format_constants import (
    ROTATED_VIEW_SCALE,
    ROTATED_VIEW_TRIM_FRACTION,
    ROTATION_STEP_DEGREES,
)


class RotatedView(NamedTuple):
    """A rotated copy of an image, or of a section of a panorama."""

    pixels: np.ndarray  # (height, width) uint8
    angle: int  # the roll, in degrees counterclockwise, of a face that is upright in the view
    scale: float  # image pixels per view pixel
    center: np.ndarray  # (x, y) of the view's center in the image


def scan_rotated_views(
    scan_view: Callable[[Octaves], np.ndarray], octaves: Octaves
) -> Iterator[np.ndarray]:
    """Yield the detections of `scan_view` for each rotated view, in image coordinates.

    Detections whose centers lie outside the image are dropped.
    """
    for view in make_rotated_views(octaves):
        detections = scan_view(make_octaves(view.pixels))
        offsets = compute_centers(detections["box"]) - np.divide(view.pixels.shape[::-1], 2)
        centers = view.center + offsets @ make_rotation_matrix(view.angle) * view.scale
        sizes = detections["box"][:, 2:] * view.scale
        detections["box"] = np.hstack([centers - sizes / 2, sizes])
        detections["angle"] = view.angle
        yield detections[((centers > 0) & (centers < octaves.size)).all(axis=1)]


def make_rotated_views(octaves: Octaves) -> Iterator[RotatedView]:
    """Yield views of the gray plane at every nonzero multiple of ROTATION_STEP_DEGREES."""
    size = np.array(octaves.size)
    upside_down = octaves.pixels[: size.prod()][::-1].reshape(size[::-1])
    yield RotatedView(upside_down, 180, 1, size / 2)

    # Rotating a whole panorama would need a canvas whose area is quadratic in its length. It is
    # rotated in sections that overlap by at least `short_side`.
    short_side = max(size.min(), 128)
    is_panorama = size.max() > 6 * short_side
    section_size = np.minimum(size, 4 * short_side) if is_panorama else size
    section_counts = np.ceil((size - section_size) / (3 * short_side)).astype(int) + 1
    trim = 2 * ROTATED_VIEW_TRIM_FRACTION * section_size.min()
    for section_index in np.ndindex(*section_counts):
        corner = (size - section_size) * section_index / np.maximum(section_counts - 1, 1)
        center = section_size / 2 + corner
        for angle in range(ROTATION_STEP_DEGREES, 180, ROTATION_STEP_DEGREES):
            rotation = make_rotation_matrix(angle)
            width, height = (abs(rotation) @ section_size - trim) / ROTATED_VIEW_SCALE
            shape = (1, max(round(height), 1), max(round(width), RESAMPLE_WIDTH))
            warped = np.empty(shape, np.int16)  # gray levels times 16
            axes = rotation * ROTATED_VIEW_SCALE
            warp_views(octaves, 0, make_views(center[None], axes, np.ones(1), mirror=False), warped)
            pixels = (warped[0] >> 4).astype(np.uint8)
            yield RotatedView(pixels, angle, ROTATED_VIEW_SCALE, center)
            yield RotatedView(pixels[::-1, ::-1], angle - 180, ROTATED_VIEW_SCALE, center)
