"""Grayscale conversion and bilinear resizing that are bit-exact with OpenCV.

The resizing is INTER_LINEAR_EXACT: weights in units of 1/256, and one rounding at the end.
"""

from typing import NamedTuple

import numpy as np

from facedetect.jit.decorators import inlined, kernel
from facedetect.jit.simd import VECTOR_WIDTH, allocate_aligned, cast, load, load_strided, store


class Resizer(NamedTuple):
    """The horizontal interpolation coefficients of an output row, and buffers for `resize_row`."""

    left_indices: np.ndarray  # each output pixel's left source pixel
    right_weights: np.ndarray  # the weight of its right source pixel, in units of 1/256
    row_buffer: np.ndarray  # a source row that is interpolated only vertically
    pairs: np.ndarray  # the two pixels of `row_buffer` around each output pixel
    pixels: np.ndarray  # the output row


def make_resizer(max_width: int, source_width: int) -> Resizer:
    """Allocate a resizer for output rows of up to `max_width` pixels; `plan_columns` fills it."""
    return Resizer(
        left_indices=allocate_aligned(max_width, np.uint32),
        right_weights=allocate_aligned(max_width, np.int32),
        row_buffer=allocate_aligned(source_width, np.uint16),
        pairs=allocate_aligned(2 * max_width, np.uint16),
        pixels=allocate_aligned(max_width, np.int32),
    )


def convert_to_flat_gray(image: np.ndarray) -> np.ndarray:
    """Convert an image to the flat, padded grayscale array that `resize_row` reads.

    Args:
        image: (height, width, channels) uint8, in gray, BGR or BGRA.
    """
    height, width, channel_count = image.shape
    gray = np.empty(height * width + 2 * VECTOR_WIDTH, np.uint8)
    if channel_count == 1:
        gray[: height * width].reshape(image.shape)[...] = image
    else:
        contiguous = np.require(image, requirements=["C", "W"])
        _convert_bgr_to_gray(contiguous.reshape(-1, channel_count), gray)
    return gray


@kernel
def _convert_bgr_to_gray(colors: np.ndarray, gray: np.ndarray) -> None:
    """Apply the BT.601 weights in units of 2**-15, as `cv2.cvtColor` does."""
    for index in range(len(colors)):
        total = 3735 * np.intp(colors[index, 0]) + 19235 * np.intp(colors[index, 1])
        gray[index] = (total + 9798 * np.intp(colors[index, 2]) + 2**14) >> 15


@inlined
def _locate_source_pixel(origin: float, step: float, index: int, size: int) -> tuple[int, int]:
    """Return the source pixel before output pixel `index`, and the next pixel's weight.

    Borders are replicated.
    """
    position = min(max(origin + step * (index + 0.5) - 0.5, 0.0), size - 1.0)
    return int(position), round((position - int(position)) * 256)


@inlined
def plan_columns(octave: tuple, tile: np.void, first_x: int, count: int, resizer: Resizer) -> None:
    """Fill `resizer` for `count` pixels from column `first_x` of a tile's pyramid level."""
    _, source_width, _, octave_scale = octave
    origin = tile["x"] / octave_scale
    step = tile["scale"] / octave_scale
    for x in range(count):
        left, right_weight = _locate_source_pixel(origin, step, first_x + x, source_width)
        resizer.left_indices[x], resizer.right_weights[x] = left, right_weight


@inlined
def resize_row(
    source: np.ndarray, octave: tuple, tile: np.void, y: int, count: int, resizer: Resizer
) -> None:
    """Write the `count` planned pixels of row `y` of a tile's pyramid level to `resizer.pixels`."""
    start, width, height, scale = octave
    row, bottom_weight = _locate_source_pixel(tile["y"] / scale, tile["scale_y"] / scale, y, height)
    top = start + row * width
    bottom = top + width * (row + 1 < height)
    first_column = np.intp(resizer.left_indices[0])
    end_column = np.intp(resizer.left_indices[count - 1]) + 2
    for x in range(first_column, end_column, VECTOR_WIDTH):
        upper = cast(load(source, top + x, VECTOR_WIDTH), np.uint16) * (256 - bottom_weight)
        lower = cast(load(source, bottom + x, VECTOR_WIDTH), np.uint16) * bottom_weight
        store(resizer.row_buffer, x, upper + lower)
    # Gathering the pairs in a loop of their own leaves the blending loop fully vectorized.
    for x in range(np.uintp(count)):
        store(resizer.pairs, 2 * np.intp(x), load(resizer.row_buffer, resizer.left_indices[x], 2))
    for x in range(0, count, VECTOR_WIDTH):
        left = cast(load_strided(resizer.pairs, 2 * x, 2), np.int32)
        right = cast(load_strided(resizer.pairs, 2 * x + 1, 2), np.int32)
        blended = (left << 8) + (right - left) * load(resizer.right_weights, x, VECTOR_WIDTH)
        store(resizer.pixels, x, (blended + 2**15) >> 16)
