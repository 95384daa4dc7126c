"""The input window of the steps after the scan: patches around a detection, side by side.

Each patch is rotated so that the face is upright, and mirrored so that every head faces right. It
samples gray or chroma around the face's center or a landmark. A border patch instead marks where
the image ends, so that trees can learn to ignore the reflected pixels beyond it.
"""

import math
from typing import NamedTuple

import numpy as np

from facedetect.geometry import MIRRORED_LANDMARK_ORDER
from facedetect.imaging.pyramid import RESAMPLE_OFFSETS, RESAMPLE_WIDTH, Octaves
from facedetect.imaging.warp import warp_block
from facedetect.jit.decorators import inlined, kernel
from facedetect.jit.simd import cast, load, maximum, minimum, store

CENTER_ANCHOR = -1  # `Patch.anchor` of a patch around the box's center
BORDER_PLANE = 3  # `Patch.plane` of a border patch
_BORDER_SLOPE = 64  # levels per patch pixel beyond the image's border


class Patch(NamedTuple):
    """A rectangle of a window, in pixels. It is extracted with a 1-pixel margin for gradients."""

    x: int
    y: int
    w: int
    h: int
    object_height: float  # the height of the detection's box, in patch pixels
    plane: int = 0  # 0 for gray, 1 or 2 for chroma, or BORDER_PLANE
    anchor: int = CENTER_ANCHOR  # or the index of the landmark at the patch's center


@inlined
def get_face_axes(detection: np.void) -> tuple[float, float, float, float]:
    """Return a patch's x axis (x, y) and y axis (x, y), as unit vectors in the image."""
    angle = math.radians(detection["angle"])
    side = -1.0 if detection["side"] < 0 else 1.0
    return side * math.cos(angle), -side * math.sin(angle), math.sin(angle), math.cos(angle)


@inlined
def get_anchor_point(detection: np.void, anchor: int | np.intp) -> tuple[float, float]:
    """Return the image position of landmark `anchor`, indexed as if the head faced right.

    For CENTER_ANCHOR, or a detection that has no landmarks yet, return the center of its box.
    """
    if anchor == CENTER_ANCHOR or detection["side"] == 0:
        box = detection["box"]
        return box[0] + box[2] / 2, box[1] + box[3] / 2
    index = MIRRORED_LANDMARK_ORDER[anchor] if detection["side"] < 0 else anchor
    point = detection["landmarks"][index]
    return point[0], point[1]


@kernel
def extract_patches(
    octaves: Octaves, detection: np.void, patches: np.ndarray, pixels: np.ndarray
) -> None:
    """Fill a window with the patches around one detection.

    Args:
        octaves: The image.
        detection: A DETECTION_DTYPE record.
        patches: (n, 7) floats, one Patch in each row.
        pixels: The (window height + 2, window width + 2) int16 output, in levels times 16.
    """
    axes = get_face_axes(detection)
    for patch in patches:
        x, y = get_anchor_point(detection, int(patch[6]))
        object_height, plane = patch[4], patch[5]
        scale = detection["box"][3] / object_height
        steps = axes[0] * scale, axes[1] * scale, axes[2] * scale, axes[3] * scale
        view = (x, y, *steps, scale, -math.inf, -math.inf, math.inf, math.inf, 1.0)
        block = int(patch[0]), int(patch[1]), int(patch[2]) + 2, int(patch[3]) + 2
        if plane == BORDER_PLANE:
            _fill_border_patch(octaves, view, pixels, block)
        else:
            warp_block(octaves, int(plane), view, pixels, block)


@inlined
def _fill_border_patch(octaves: Octaves, view: tuple, pixels: np.ndarray, block: tuple) -> None:
    """Fill a block with 0 inside the image, and a level that rises with the distance outside."""
    left, top, columns, rows = block
    half_width, half_height = octaves.table[0, 0] / 2, octaves.table[0, 1] / 2
    for row in range(rows):
        for first_column in range(0, columns, RESAMPLE_WIDTH):
            column = min(first_column, columns - RESAMPLE_WIDTH)
            relative_row = row + 0.5 - rows / 2
            lanes = load(RESAMPLE_OFFSETS, 0, RESAMPLE_WIDTH)
            relative_columns = lanes + (column + 0.5 - columns / 2)
            # These positions are relative to the center of the image.
            x = relative_columns * view[2] + (view[0] + relative_row * view[4] - half_width)
            y = relative_columns * view[3] + (view[1] + relative_row * view[5] - half_height)
            distance = maximum(maximum(x, 0 - x) - half_width, maximum(y, 0 - y) - half_height)
            levels = minimum(maximum(distance * (16 * _BORDER_SLOPE / view[6]), 0), 16 * 255)
            offset = (top + row) * pixels.shape[1] + left + column
            store(pixels, offset, cast(cast(levels, np.int32), np.int16))
