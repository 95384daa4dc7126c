"""The planes that a fern scan reads: one 7-bit value for each cell of 2x2 pixels.

There are eight channels, and box means of them. A Haar feature, the difference of two boxes, is
then one subtraction of two bytes, which cannot overflow. Gray is logarithmic, so that difference
is a ratio of brightness, and a window needs no contrast normalization.

A tile's planes are flat arrays with rows `pitch` bytes apart. Loops run over the flat index, across
row ends, so that a narrow tile still fills whole vectors.
"""

import math
from typing import NamedTuple

import numpy as np

from facedetect.features.channels import CELL_SIZE, CHANNEL_NAMES
from facedetect.imaging.color import NEUTRAL_CHROMA
from facedetect.imaging.pyramid import (
    ColumnPlan,
    Octaves,
    make_column_plan,
    plan_columns,
    resample_row,
    select_octave,
)
from facedetect.jit.decorators import inlined, kernel
from facedetect.jit.simd import (
    VECTOR_WIDTH,
    Vector,
    allocate_aligned,
    broadcast,
    cast,
    load,
    load_strided,
    maximum,
    minimum,
    store,
    where,
)

BYTE_CHANNEL_NAMES = (*CHANNEL_NAMES, "red-blue chroma", "green chroma")
_FIRST_CHROMA = len(CHANNEL_NAMES)
_CHANNEL_COUNT = len(BYTE_CHANNEL_NAMES)
_WIDE_BOX_CHANNELS = (0, 1, _FIRST_CHROMA, _FIRST_CHROMA + 1)
# Each plane's channel, and the side in cells of the box whose mean it holds at the box's top left.
PLANE_CHANNELS = np.array([*range(_CHANNEL_COUNT), *range(_CHANNEL_COUNT), *_WIDE_BOX_CHANNELS, 0])
PLANE_BOX_SIDES = np.array([1] * _CHANNEL_COUNT + [2] * _CHANNEL_COUNT + [4] * 4 + [0])
BYTE_PLANE_COUNT = len(PLANE_CHANNELS)
ZERO_PLANE = BYTE_PLANE_COUNT - 1  # a feature of one box subtracts this plane
# No color has this chroma. It fills the cells outside the image, so that ferns can see the border.
BORDER_CHROMA = (127, 0)
MAX_GRADIENT = 63  # of one pixel, so that the sum over a cell fits a byte
READ_SLACK = 256  # bytes that vector loads may read past the last row of a plane


class PlaneBuffers(NamedTuple):
    """Workspace for the planes of one tile."""

    planes: np.ndarray  # uint8: BYTE_PLANE_COUNT planes, `plane_stride` bytes apart
    phases: np.ndarray  # uint8 log-gray: even and odd columns of even rows, then of odd rows
    row: np.ndarray  # int16: one resampled row
    column_plan: ColumnPlan
    plane_stride: int


def make_plane_buffers(max_columns: int, max_rows: int) -> PlaneBuffers:
    """Allocate workspace for tiles of up to `max_columns` by `max_rows` cells."""
    plane_size = (max_columns + 1) * (max_rows + 3) + READ_SLACK
    # An odd number of cache lines, so that the same cell of each plane maps to another cache set.
    plane_stride = (math.ceil(plane_size / 64) | 1) * 64
    row_size = CELL_SIZE * (max_columns + 1 + VECTOR_WIDTH)
    return PlaneBuffers(
        allocate_aligned(BYTE_PLANE_COUNT * plane_stride, np.uint8),
        allocate_aligned(4 * plane_stride, np.uint8),
        allocate_aligned(row_size, np.int16),
        make_column_plan(row_size),
        plane_stride,
    )


@inlined
def compute_log_gray(levels: Vector) -> Vector:
    """Map int16 gray levels times 16 to about 78 ln(1 + level / 10) as uint8, in linear pieces."""
    total = minimum(levels, 48)
    total = total + total + minimum(levels, 256)
    total = total + total + minimum(levels, 704)
    total = total + total + minimum(levels, 1600)
    total = total + total + minimum(levels, 3200)
    return cast((total + levels + 32) >> 6, np.uint8)


@inlined
def compress_gradient(sums: Vector) -> Vector:
    """Map 0..252 to 0..127, about as a square root does, so that no strong edge dominates."""
    return minimum(sums, 12) * 2 + minimum(sums, 40) + (sums >> 2)


@inlined
def _average(first: Vector, second: Vector) -> Vector:
    """Widened to 16 bits, this is the pattern that LLVM turns into one averaging instruction."""
    return cast((cast(first, np.uint16) + cast(second, np.uint16) + 1) >> 1, np.uint8)


@inlined
def _split_gradient(left: Vector, right: Vector, up: Vector, down: Vector) -> tuple:
    """Split a pixel's gradient into horizontal, vertical, falling and rising components."""
    horizontal = minimum(maximum(left, right) - minimum(left, right), MAX_GRADIENT)
    vertical = minimum(maximum(up, down) - minimum(up, down), MAX_GRADIENT)
    diagonal = minimum(horizontal, vertical)
    rising = where((right > left) ^ (down > up), diagonal, 0)
    return horizontal - diagonal, vertical - diagonal, diagonal - rising, rising


@inlined
def _load_four_pixels(phases: np.ndarray, index: int, plane_stride: int) -> tuple:
    """Load the four pixels of a row that surround each cell's two."""
    return (
        load(phases, index, VECTOR_WIDTH),
        load(phases, index + plane_stride, VECTOR_WIDTH),
        load(phases, index + 1, VECTOR_WIDTH),
        load(phases, index + plane_stride + 1, VECTOR_WIDTH),
    )


@inlined
def _resample_log_gray(
    octaves: Octaves, origin: tuple, scale: float, pitch: int, row_count: int, buffers: PlaneBuffers
) -> None:
    """Fill `buffers.phases`, with one more pixel on each side of the cells for the gradients."""
    _, phases, row, column_plan, plane_stride = buffers
    octave = select_octave(octaves, scale, np.intp(0))
    step = scale / octave[3]
    top = origin[1] / octave[3] - step / 2
    plan_columns(origin[0] / octave[3] - step / 2, step, 2 * pitch, octave[1], column_plan)
    for y in range(2 * row_count + 2):
        resample_row(
            octaves.pixels, octave, top + y * step, column_plan, 2 * pitch, row, np.intp(0)
        )
        index = 2 * (y & 1) * plane_stride + (y >> 1) * pitch
        for x in range(0, pitch, VECTOR_WIDTH):
            even, odd = load_strided(row, 2 * x, 2), load_strided(row, 2 * x + 1, 2)
            store(phases, index + x, compute_log_gray(even))
            store(phases, index + plane_stride + x, compute_log_gray(odd))


@inlined
def _fill_gray_channels(pitch: int, row_count: int, buffers: PlaneBuffers) -> None:
    """Fill the planes of gray, gradient magnitude and the four orientations."""
    planes, phases, _, _, plane_stride = buffers
    for index in range(0, row_count * pitch, VECTOR_WIDTH):
        above = _load_four_pixels(phases, index, plane_stride)
        top = _load_four_pixels(phases, index + 2 * plane_stride, plane_stride)
        bottom = _load_four_pixels(phases, index + pitch, plane_stride)
        below = _load_four_pixels(phases, index + pitch + 2 * plane_stride, plane_stride)
        a = _split_gradient(top[0], top[2], above[1], bottom[1])
        b = _split_gradient(top[1], top[3], above[2], bottom[2])
        c = _split_gradient(bottom[0], bottom[2], top[1], below[1])
        d = _split_gradient(bottom[1], bottom[3], top[2], below[2])
        horizontal, vertical = a[0] + b[0] + c[0] + d[0], a[1] + b[1] + c[1] + d[1]
        falling, rising = a[2] + b[2] + c[2] + d[2], a[3] + b[3] + c[3] + d[3]
        gray = _average(_average(top[1], top[2]), _average(bottom[1], bottom[2]))
        store(planes, index, gray >> 1)
        gradients = horizontal + vertical + falling + rising, horizontal, vertical, falling, rising
        for channel in range(1, _FIRST_CHROMA):
            store(planes, index + channel * plane_stride, compress_gradient(gradients[channel - 1]))


@inlined
def _find_inside_range(start: float, cell_side: float, count: int, limit: int) -> tuple[int, int]:
    """Return the first and the end index of the cells whose centers are in [0, `limit`)."""
    first = min(max(math.ceil(-start / cell_side - 0.5), 0), count)
    return first, min(max(math.ceil((limit - start) / cell_side - 0.5), first), count)


@inlined
def _fill_chroma_channels(
    octaves: Octaves, origin: tuple, scale: float, pitch: int, row_count: int, buffers: PlaneBuffers
) -> None:
    """Fill both chroma planes in address order, so each store overwrites the last one's excess."""
    planes, _, row, column_plan, plane_stride = buffers
    cell_side = CELL_SIZE * scale
    left, right = _find_inside_range(origin[0], cell_side, pitch, octaves.table[0, 0])
    top, bottom = _find_inside_range(origin[1], cell_side, row_count, octaves.table[0, 1])
    for chroma in range(2):
        octave = select_octave(octaves, cell_side, chroma + 1)
        step, width = cell_side / octave[3], right - left
        first_x, first_y = origin[0] / octave[3] + step / 2, origin[1] / octave[3] + step / 2
        plan_columns(first_x + left * step, step, width, octave[1], column_plan)
        for x in range(0, width, VECTOR_WIDTH):  # a gray image has no chroma to resample
            store(row, x, broadcast(np.int16(16 * NEUTRAL_CHROMA[chroma]), VECTOR_WIDTH))
        border = broadcast(np.uint8(BORDER_CHROMA[chroma]), VECTOR_WIDTH)
        plane = (_FIRST_CHROMA + chroma) * plane_stride
        index = plane
        for y in range(top, bottom):
            start = plane + y * pitch + left
            for border_index in range(index, start, VECTOR_WIDTH):
                store(planes, border_index, border)
            if octave[0] >= 0:
                row_y = first_y + y * step
                resample_row(octaves.pixels, octave, row_y, column_plan, width, row, np.intp(0))
            for x in range(0, width, VECTOR_WIDTH):
                store(planes, start + x, cast(load(row, x, VECTOR_WIDTH) >> 5, np.uint8))
            index = start + width
        for border_index in range(index, plane + row_count * pitch, VECTOR_WIDTH):
            store(planes, border_index, border)


@inlined
def _fill_box_means(pitch: int, row_count: int, buffers: PlaneBuffers) -> None:
    """Fill each plane of box means from the plane of the same channel with half the box side."""
    planes, plane_stride = buffers.planes, buffers.plane_stride
    for plane in range(_CHANNEL_COUNT, ZERO_PLANE):
        spacing = PLANE_BOX_SIDES[plane] >> 1
        source = (PLANE_CHANNELS[plane] + (spacing - 1) * _CHANNEL_COUNT) * plane_stride
        for index in range(0, (row_count - spacing) * pitch, VECTOR_WIDTH):
            upper, lower = source + index, source + index + spacing * pitch
            upper_mean = _average(
                load(planes, upper, VECTOR_WIDTH), load(planes, upper + spacing, VECTOR_WIDTH)
            )
            lower_mean = _average(
                load(planes, lower, VECTOR_WIDTH), load(planes, lower + spacing, VECTOR_WIDTH)
            )
            store(planes, plane * plane_stride + index, _average(upper_mean, lower_mean))


@kernel
def fill_planes(
    octaves: Octaves,
    origin: tuple[float, float],
    scale: float,
    column_count: int,
    row_count: int,
    buffers: PlaneBuffers,
) -> int:
    """Resample a region of the image into `buffers.planes`.

    Args:
        octaves: The image.
        origin: The image coordinates (x, y) of the top left corner of the first cell.
        scale: Image pixels for each pixel of the pyramid level.
        column_count: The region's width in cells.
        row_count: The region's height in cells.
        buffers: The workspace. A box mean is undefined where its box leaves the region.

    Returns:
        The pitch: the distance in bytes from one row of a plane to the next.
    """
    pitch = column_count + 1
    _resample_log_gray(octaves, origin, scale, pitch, row_count, buffers)
    _fill_gray_channels(pitch, row_count, buffers)
    _fill_chroma_channels(octaves, origin, scale, pitch, row_count, buffers)
    _fill_box_means(pitch, row_count, buffers)
    return pitch
