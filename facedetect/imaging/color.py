"""Conversion of RGB to the planes that detection reads: gray, and two half-size chroma planes.

The first chroma is |R − B| and the second 2G − R − B, so neither changes when OpenCV's BGR is
passed as RGB. Both are divided by R + G + B, which makes them invariant to illumination.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import as_strided

from facedetect.jit.decorators import inlined, kernel
from facedetect.jit.simd import (
    TRANSPOSE_WIDTH,
    VECTOR_WIDTH,
    Vector,
    cast,
    load,
    load_strided,
    load_transposed,
    maximum,
    minimum,
    reverse,
    store,
)

# Fixed by the model format: see model/format_constants.py.
NEUTRAL_CHROMA = (0, 128)  # the chroma of a gray pixel
CHROMA_GAIN = 400  # chroma levels for a difference equal to R + G + B; skin is about (65, 110)
CHROMA_DARK_OFFSET = 30  # added to R + G + B, so that noise in dark pixels has little chroma

_MAX_VECTORIZED_STRIDE = 8  # bytes between pixels; larger strides use scalar loads

# The kernel's row buffers. Rows 0 to 5 hold R, G and B of two image rows.
_GRAY_BUFFER = 6  # and 7: the gray of those two rows
_CHROMA_BUFFER = 8  # and 9: their two chroma rows
_BUFFER_COUNT = 10


def split_gray_and_chroma(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Convert an RGB image to gray and chroma planes.

    Args:
        image: (height, width, 3) uint8, with any strides. It is not copied.

    Returns:
        (height, width) gray and (2, ceil(height / 2), ceil(width / 2)) chroma, both uint8.
    """
    height, width, _ = image.shape
    row_stride, pixel_stride, _ = image.strides
    is_column_major = 0 < abs(row_stride) < abs(pixel_stride)
    if is_column_major and min(height, width) >= 2 * VECTOR_WIDTH:
        gray, chroma = split_gray_and_chroma(image.swapaxes(0, 1))
        return _transpose_planes(gray[None])[0], _transpose_planes(chroma)
    gray = np.empty((height, width), np.uint8)
    chroma = np.empty((2, (height + 1) // 2, (width + 1) // 2), np.uint8)
    padded_width = (width // (2 * VECTOR_WIDTH) + 1) * 2 * VECTOR_WIDTH
    buffers = np.empty((_BUFFER_COUNT, padded_width), np.uint8)
    is_vectorized = abs(pixel_stride) <= _MAX_VECTORIZED_STRIDE
    split_planes = _make_split_kernel(pixel_stride if is_vectorized else 0)
    memory, origin = _get_memory_span(image)
    split_planes(memory, origin, image.strides, buffers, buffers.view(np.uint16), gray, chroma)
    return gray, chroma


def _get_memory_span(image: np.ndarray) -> tuple[np.ndarray, int]:
    """Return a view of the bytes that `image` spans, and the offset of its first element."""
    origin, byte_count = 0, 1
    for axis, stride in enumerate(image.strides):
        extent = abs(stride) * (image.shape[axis] - 1)
        byte_count += extent
        if stride < 0:
            origin += extent
            image = image[(slice(None),) * axis + (slice(None, None, -1),)]
    if image.flags.c_contiguous:
        memory = image.reshape(-1)
    else:
        memory = as_strided(image, (byte_count,), (1,))
    memory.setflags(write=False)  # avoids compiling for both writable and read-only arrays
    return memory, origin


@inlined
def _quantize_chroma(difference: Vector, gain: Vector, neutral: int) -> Vector:
    """Return `difference * gain + neutral`, rounded and clipped to uint8."""
    level = cast(cast(difference, np.float32) * gain + (neutral + 0.5), np.int32)
    return cast(minimum(maximum(level, 0), 255), np.uint8)


@inlined
def _convert_pixel_pairs(pairs: np.ndarray, row: np.intp, x: int) -> tuple[Vector, Vector, Vector]:
    """Store the gray of VECTOR_WIDTH pixel pairs, and return each pair's sums of R, G and B."""
    red = load(pairs[3 * row], x, VECTOR_WIDTH)
    green = load(pairs[3 * row + 1], x, VECTOR_WIDTH)
    blue = load(pairs[3 * row + 2], x, VECTOR_WIDTH)
    left = red & 255, green & 255, blue & 255
    right = red >> 8, green >> 8, blue >> 8
    store(pairs[_GRAY_BUFFER + row], x, _compute_luma(left) >> 8 | _compute_luma(right) & 0xFF00)
    return left[0] + right[0], left[1] + right[1], left[2] + right[2]


@inlined
def _compute_luma(rgb: tuple) -> Vector:
    """Return BT.601 luma in 8.8 fixed point, plus one half so that truncation rounds."""
    return rgb[0] * 77 + rgb[1] * 150 + rgb[2] * 29 + 128


@inlined
def _copy_row(source: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` from `source` without writing past its end: the last two vectors overlap."""
    if len(out) < VECTOR_WIDTH:
        for x in range(len(out)):
            out[x] = source[x]
    else:
        for start in range(0, len(out), VECTOR_WIDTH):
            x = min(start, len(out) - VECTOR_WIDTH)
            store(out, x, load(source, x, VECTOR_WIDTH))


@cache
def _make_split_kernel(pixel_stride: int) -> Callable:
    """Return the kernel for pixels that are `pixel_stride` bytes apart; 0 accepts any stride.

    It vectorizes only with a constant stride, so each layout is compiled on first use.
    """
    load_stride = abs(pixel_stride) or 1
    is_reversed = pixel_stride < 0

    @inlined
    def deinterleave_row(
        memory: np.ndarray, row_offset: int, strides: tuple, width: int, buffers: np.ndarray
    ) -> None:
        """Copy a row's R, G and B to `buffers[:3]`, repeating the last pixel for odd widths."""
        last_offset = row_offset + strides[1] * (width - 1)
        scalar_columns = range(width)
        if pixel_stride and width > VECTOR_WIDTH:
            # A strided load reads past its last pixel, so the highest address uses a scalar load.
            scalar_columns = range(int(is_reversed))
            for start in range(0, width - 1, VECTOR_WIDTH):
                x = min(start, width - 1 - VECTOR_WIDTH)
                for channel in range(3):
                    offset = min(row_offset, last_offset) + channel * strides[2] + load_stride * x
                    values = load_strided(memory, offset, load_stride)
                    if is_reversed:
                        store(buffers[channel], width - VECTOR_WIDTH - x, reverse(values))
                    else:
                        store(buffers[channel], x, values)
        for channel in range(3):
            row = buffers[channel]
            channel_offset = channel * strides[2]
            for x in scalar_columns:
                row[np.uintp(x)] = memory[np.uintp(row_offset + channel_offset + strides[1] * x)]
            last_value = memory[np.uintp(last_offset + channel_offset)]
            row[np.uintp(width - 1)] = row[np.uintp(width)] = last_value

    @kernel
    def split_planes(
        memory: np.ndarray,
        origin: int,
        strides: tuple,
        buffers: np.ndarray,
        pairs: np.ndarray,
        gray: np.ndarray,
        chroma: np.ndarray,
    ) -> None:
        """Fill `gray` and `chroma`, two image rows at a time.

        `pairs` is a uint16 view of `buffers`, in which a mask and a shift separate adjacent pixels
        without a shuffle.
        """
        height, width = gray.shape
        for y in range(0, height, 2):
            for row in range(2):
                row_offset = origin + min(y + row, height - 1) * strides[0]
                deinterleave_row(memory, row_offset, strides, width, buffers[3 * row :])
            for x in range(0, chroma.shape[2], VECTOR_WIDTH):
                upper = _convert_pixel_pairs(pairs, np.intp(0), x)
                lower = _convert_pixel_pairs(pairs, np.intp(1), x)
                red = cast(upper[0] + lower[0], np.int16)
                green = cast(upper[1] + lower[1], np.int16)
                blue = cast(upper[2] + lower[2], np.int16)
                gain = CHROMA_GAIN / cast(red + green + blue + 4 * CHROMA_DARK_OFFSET, np.float32)
                red_blue = maximum(red - blue, blue - red)
                levels = _quantize_chroma(red_blue, gain, NEUTRAL_CHROMA[0])
                store(buffers[_CHROMA_BUFFER], x, levels)
                levels = _quantize_chroma(green + green - red - blue, gain, NEUTRAL_CHROMA[1])
                store(buffers[_CHROMA_BUFFER + 1], x, levels)
            for row in range(2):
                _copy_row(buffers[_GRAY_BUFFER + row], gray[min(y + row, height - 1)])
                _copy_row(buffers[_CHROMA_BUFFER + row], chroma[row, y // 2])

    return split_planes


def _transpose_planes(planes: np.ndarray) -> np.ndarray:
    """Copy (n, height, width) to (n, width, height). Both sides must be at least VECTOR_WIDTH."""
    plane_count, height, width = planes.shape
    out = np.empty((plane_count, width, height), np.uint8)
    _transpose_blocks(planes, np.arange(VECTOR_WIDTH) * width, out)
    return out


@kernel
def _transpose_blocks(planes: np.ndarray, row_offsets: np.ndarray, out: np.ndarray) -> None:
    """Transpose in registers, block by block; blocks at the edges overlap their neighbors."""
    plane_count, height, width = planes.shape
    for plane in range(plane_count):
        for top in range(0, height, VECTOR_WIDTH):
            y = min(top, height - VECTOR_WIDTH)
            for left in range(0, width, TRANSPOSE_WIDTH):
                x = min(left, width - TRANSPOSE_WIDTH)
                columns = load_transposed(planes[plane], y * width + x, row_offsets)
                for column in range(TRANSPOSE_WIDTH):
                    store(out[plane], (x + column) * height + y, columns[column])
