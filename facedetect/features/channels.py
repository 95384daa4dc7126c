"""Gray and gradient channels on cells of 2x2 pixels, and their integral images.

Input pixels are gray levels times 16, so that resampling keeps the precision of dark images.
All values are 16-bit, and the integral images wrap on overflow: a rectangle's sum is still correct
if the sum itself fits in 16 bits.
"""

import numpy as np

from facedetect.jit.decorators import inlined
from facedetect.jit.simd import (
    VECTOR_WIDTH,
    Vector,
    broadcast,
    cast,
    load,
    load_strided,
    maximum,
    minimum,
    prefix_sum,
    sqrt,
    store,
    where,
)

# Fixed by the model format: see model/format_constants.py.
CELL_SIZE = 2  # pixels

# Labels for plots. The last four are the gradient's orientations.
CHANNEL_NAMES = (
    "gray",
    "magnitude",
    "horizontal",
    "vertical",
    "falling diagonal",
    "rising diagonal",
)
GRAY = 0
MAGNITUDE = 1
CHANNEL_COUNT = len(CHANNEL_NAMES)
# The channel of features on chroma patches. It reads plane GRAY without contrast normalization.
CHROMA_CHANNEL = CHANNEL_COUNT

# The channels' integral images are followed by two planes that hold each window's contrast.
GRAY_CONTRAST = CHANNEL_COUNT
GRADIENT_CONTRAST = CHANNEL_COUNT + 1
PLANE_COUNT = CHANNEL_COUNT + 2

# Fixed by the model format: see model/format_constants.py.
UNIT_CONTRAST = 32767  # the divisor for CHROMA_CHANNEL; stored one row below GRAY_CONTRAST
CONTRAST_INSET = 2  # the minimum number of cells between the contrast region and a window's edge
CONTRAST_CELLS = 20  # the maximum side of the contrast region, so that its sum fits in 16 bits
MIN_CONTRAST = 4  # below this, a window contains only quantization noise


def get_window_cells(window: tuple[int, int]) -> tuple[int, int]:
    """Return the (columns, rows) of cells in a window of (width, height) pixels."""
    return window[0] // CELL_SIZE, window[1] // CELL_SIZE


@inlined
def get_packed_strides(cells: tuple[int, int]) -> tuple[int, int, int]:
    """Return the (column, row, plane) strides of VECTOR_WIDTH packed windows of `cells`."""
    return (
        VECTOR_WIDTH,
        VECTOR_WIDTH * (cells[0] + 1),
        VECTOR_WIDTH * (cells[0] + 1) * (cells[1] + 1),
    )


@inlined
def _decompose_gradient(dx: Vector, dy: Vector) -> tuple[Vector, Vector, Vector, Vector]:
    """Return a gradient's horizontal, vertical, falling and rising diagonal components.

    Only those of the nearest axis and the nearest diagonal are nonzero. This needs no branch and no
    arctangent, so it stays in 16-bit vectors.
    """
    abs_dx = maximum(dx, 0 - dx)
    abs_dy = maximum(dy, 0 - dy)
    diagonal = minimum(abs_dx, abs_dy)
    rising = where((dx ^ dy) < 0, diagonal, 0)
    return abs_dx - diagonal, abs_dy - diagonal, diagonal - rising, rising


@inlined
def _compute_integer_sqrt(values: Vector) -> Vector:
    return cast(cast(sqrt(cast(values, np.float32)), np.int32), np.int16)


@inlined
def compute_cell_channels(above: tuple, top: tuple, bottom: tuple, below: tuple) -> tuple:
    """Return the six channels of a vector of cells, from the 4x4 pixels centered on each.

    Each argument is one row of four pixel vectors. Gray is at most 510. The gradient channels are
    square roots, so that one strong edge does not dominate a sum, and are at most 157.
    """
    top_left = _decompose_gradient(top[2] - top[0], bottom[1] - above[1])
    top_right = _decompose_gradient(top[3] - top[1], bottom[2] - above[2])
    bottom_left = _decompose_gradient(bottom[2] - bottom[0], below[1] - top[1])
    bottom_right = _decompose_gradient(bottom[3] - bottom[1], below[2] - top[2])
    horizontal = top_left[0] + top_right[0] + bottom_left[0] + bottom_right[0]
    vertical = top_left[1] + top_right[1] + bottom_left[1] + bottom_right[1]
    falling = top_left[2] + top_right[2] + bottom_left[2] + bottom_right[2]
    rising = top_left[3] + top_right[3] + bottom_left[3] + bottom_right[3]
    falling = falling + (falling >> 1)  # 1.5 approximates a diagonal's length, √2
    rising = rising + (rising >> 1)
    gray = (top[1] + top[2] + bottom[1] + bottom[2] + 16) >> 5
    magnitude = horizontal + vertical + falling + rising
    return (
        gray,
        _compute_integer_sqrt(magnitude),
        _compute_integer_sqrt(horizontal),
        _compute_integer_sqrt(vertical),
        _compute_integer_sqrt(falling),
        _compute_integer_sqrt(rising),
    )


@inlined
def get_contrast_region(cells: tuple) -> tuple[int, int, int, int]:
    """Return the (x, y, w, h), in cells, over which a window's contrast is measured."""
    x = max(CONTRAST_INSET, (cells[0] - CONTRAST_CELLS + 1) // 2)
    y = max(CONTRAST_INSET, (cells[1] - CONTRAST_CELLS + 1) // 2)
    return x, y, cells[0] - 2 * x, cells[1] - 2 * y


@inlined
def compute_contrast_divisors(mean_magnitude: Vector) -> tuple[Vector, Vector]:
    """Return the unclamped divisors of (gray, gradient) features, for a vector or a scalar.

    Gray features are divided by the square of the mean magnitude, since the magnitude channel holds
    square roots and the gray channel does not.
    """
    return mean_magnitude * mean_magnitude * 4, mean_magnitude * 256


@inlined
def store_contrast(
    planes: np.ndarray,
    origin: int | np.intp,
    cells: tuple,
    strides: tuple,
    gray_offset: int,
    gradient_offset: int,
) -> None:
    """Store the divisors that normalize the features of VECTOR_WIDTH windows for lighting.

    Contrast is the mean of the magnitude channel over `get_contrast_region`.

    Args:
        planes: The flat integral images and contrast planes.
        origin: The offset of the first window's top left corner.
        cells: A window's (columns, rows).
        strides: The (column, row, plane) strides of `planes`.
        gray_offset: Where to store the divisors of gray features.
        gradient_offset: Where to store the divisors of gradient features.
    """
    x, y, columns, rows = get_contrast_region(cells)
    top = origin + MAGNITUDE * strides[2] + x * strides[0] + y * strides[1]
    bottom = top + rows * strides[1]
    right = columns * strides[0]
    total = load(planes, top, VECTOR_WIDTH) - load(planes, top + right, VECTOR_WIDTH)
    total += load(planes, bottom + right, VECTOR_WIDTH) - load(planes, bottom, VECTOR_WIDTH)
    mean = cast(cast(total, np.uint16), np.float32) * np.float32(1 / (columns * rows))
    gray_divisor, gradient_divisor = compute_contrast_divisors(maximum(mean, MIN_CONTRAST))
    store(planes, gray_offset, cast(cast(minimum(gray_divisor, 32767), np.int32), np.int16))
    store(planes, gradient_offset, cast(cast(minimum(gradient_divisor, 32767), np.int32), np.int16))


@inlined
def _load_neighborhood_row(pixels: np.ndarray, offset: int) -> tuple:
    """Load one row of the 4x4 neighborhoods of VECTOR_WIDTH adjacent cells."""
    return (
        load_strided(pixels, offset, CELL_SIZE),
        load_strided(pixels, offset + 1, CELL_SIZE),
        load_strided(pixels, offset + 2, CELL_SIZE),
        load_strided(pixels, offset + 3, CELL_SIZE),
    )


@inlined
def store_cells(
    pixels: np.ndarray,
    row_offsets: tuple,
    column_count: int,
    planes: np.ndarray,
    out_offset: int,
    pitch: int,
) -> None:
    """Compute the channels of one row of cells.

    Args:
        pixels: Flat int16 gray levels times 16.
        row_offsets: The offsets in `pixels` of the four rows around the cells.
        column_count: The number of cells; stores round it up to a multiple of VECTOR_WIDTH.
        planes: The flat int16 output.
        out_offset: The offset in `planes` of the first cell's first channel.
        pitch: The stride between channels in `planes`.
    """
    for x in range(0, column_count, VECTOR_WIDTH):
        channels = compute_cell_channels(
            _load_neighborhood_row(pixels, row_offsets[0] + CELL_SIZE * x),
            _load_neighborhood_row(pixels, row_offsets[1] + CELL_SIZE * x),
            _load_neighborhood_row(pixels, row_offsets[2] + CELL_SIZE * x),
            _load_neighborhood_row(pixels, row_offsets[3] + CELL_SIZE * x),
        )
        for channel in range(CHANNEL_COUNT):
            store(planes, out_offset + channel * pitch + x, channels[channel])


@inlined
def integrate_row(
    pixels: np.ndarray,
    row_offsets: tuple,
    column_count: int,
    planes: np.ndarray,
    out_offset: int,
    pitch: int,
) -> None:
    """Append one row of cells to integral images that are laid out as [row, plane, column].

    The arguments are those of `store_cells`. A vector prefix sum replaces the serial running sum.
    """
    store_cells(pixels, row_offsets, column_count, planes, out_offset, pitch)
    for channel in range(CHANNEL_COUNT):
        row_sums = broadcast(np.int16(0), VECTOR_WIDTH)
        start = out_offset + channel * pitch
        for offset in range(start, start + column_count, VECTOR_WIDTH):
            cells = load(planes, offset, VECTOR_WIDTH)
            row_sums = prefix_sum(cells, row_sums)
            above = load(planes, offset - PLANE_COUNT * pitch, VECTOR_WIDTH)
            store(planes, offset, above + row_sums - cells)
