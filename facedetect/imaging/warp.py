"""Affine warps of an image pyramid, with bilinear interpolation.

A view describes one warp as 12 floats, in pixels of the full-size image:

    0, 1    the (x, y) that the center of the output maps to
    2, 3    the (x, y) step from one output column to the next
    4, 5    the (x, y) step from one output row to the next
    6       the scale that selects the octave to read
    7..10   the left, top, right and bottom bounds at which the image is taken to end
    11      nonzero to reflect the image at those bounds, zero to replicate their pixels;
            reflection would copy whole faces into a large view
"""

from typing import Any

import numpy as np

from facedetect.imaging.color import NEUTRAL_CHROMA
from facedetect.imaging.pyramid import RESAMPLE_OFFSETS, RESAMPLE_WIDTH, Octaves, select_octave
from facedetect.jit.decorators import inlined, kernel
from facedetect.jit.simd import (
    VECTOR_WIDTH,
    Vector,
    allocate_on_stack,
    broadcast,
    cast,
    load,
    maximum,
    minimum,
    store,
)

_SUBPIXEL_BITS = 7  # source positions are in fixed point, with this many fractional bits
_SUBPIXELS = 1 << _SUBPIXEL_BITS  # per pixel
_SUBPIXEL_MASK = _SUBPIXELS - 1
_STRIP_ROWS = 64  # a strip is RESAMPLE_WIDTH columns of the output, by up to this many rows
_STRIP_SIZE = _STRIP_ROWS * RESAMPLE_WIDTH


def make_rotation_matrix(angle: float | np.ndarray) -> np.ndarray:
    """Return (..., 2, 2) matrices whose rows are the x and y axes after a rotation.

    Args:
        angle: Degrees counterclockwise, as seen in an image; a scalar or a 1-D array.
    """
    cos, sin = np.cos(np.radians(angle)), np.sin(np.radians(angle))
    return np.array([[cos, sin], [-sin, cos]]).T


def make_views(
    centers: np.ndarray, steps: np.ndarray, scales: np.ndarray, *, mirror: bool
) -> np.ndarray:
    """Return (n, 12) views for `warp_views`, bounded only by the image.

    Args:
        centers: (n, 2) image positions of the output centers.
        steps: (n, 2, 2) image offsets from one output column, and from one row, to the next.
        scales: (n,) image pixels per output pixel.
        mirror: Whether to reflect the image at its borders instead of replicating them.
    """
    views = np.empty((len(scales), 12))
    views[:, :2] = centers
    views[:, 2:6] = steps.reshape(-1, 4)
    views[:, 6] = scales
    views[:, 7:9] = -np.inf
    views[:, 9:11] = np.inf
    views[:, 11] = mirror
    return views


@kernel
def warp_views(octaves: Octaves, plane: int, views: np.ndarray, patches: np.ndarray) -> None:
    """Fill each of the (n, height, width) int16 `patches` from its row of the (n, 12) `views`.

    See `warp_block` for the units and the minimum width.
    """
    for index in range(len(patches)):
        block = np.intp(0), np.intp(0), patches.shape[2], patches.shape[1]
        warp_block(octaves, plane, views[index], patches[index], block)


@inlined
def warp_block(octaves: Octaves, plane: int, view: Any, out: np.ndarray, block: tuple) -> None:
    """Fill a block of `out` with a warped plane, as levels times 16.

    Args:
        octaves: The source image.
        plane: 0 for gray, or 1 or 2 for chroma.
        view: The affine map, as described in the module docstring.
        out: A C-contiguous 2-D int16 array.
        block: (left, top, width, height) in `out`. The width must be at least RESAMPLE_WIDTH.
    """
    left, top, columns, rows = block
    start, width, height, scale = select_octave(octaves, view[6], plane)
    unit = _SUBPIXELS / scale  # subpixels of the octave per image pixel
    x_bounds = _clamp_bound(view[7] * unit, width), _clamp_bound(view[9] * unit, width)
    y_bounds = _clamp_bound(view[8] * unit, height), _clamp_bound(view[10] * unit, height)
    center_x = view[0] * unit - _SUBPIXELS / 2
    center_y = view[1] * unit - _SUBPIXELS / 2
    column_step = view[2] * unit, view[3] * unit
    row_step = view[4] * unit, view[5] * unit
    x_extent = abs(column_step[0]) * columns + abs(row_step[0]) * rows
    needs_border = _crosses_bounds(center_x, x_extent, x_bounds)
    y_extent = abs(column_step[1]) * columns + abs(row_step[1]) * rows
    needs_border |= _crosses_bounds(center_y, y_extent, y_bounds)
    # Three short loops over a strip (addresses, loads, blending) are twice as fast as one fused
    # loop, whose instructions form a long dependency chain.
    offsets = allocate_on_stack(np.int32, _STRIP_SIZE)
    weights = allocate_on_stack(np.int32, _STRIP_SIZE)
    levels = allocate_on_stack(np.int16, _STRIP_SIZE)
    for first_row in range(0, rows, _STRIP_ROWS):
        count = min((rows - first_row) * RESAMPLE_WIDTH, _STRIP_SIZE)
        relative_row = first_row + 0.5 - rows / 2
        for first_column in range(0, columns, RESAMPLE_WIDTH):
            column = min(first_column, columns - RESAMPLE_WIDTH)
            lanes = load(RESAMPLE_OFFSETS, 0, RESAMPLE_WIDTH)
            relative_columns = lanes + (column + 0.5 - columns / 2)
            # The source positions of the strip's first row, plus 0.5 so that truncation rounds.
            x0 = relative_columns * column_step[0] + (center_x + relative_row * row_step[0] + 0.5)
            y0 = relative_columns * column_step[1] + (center_y + relative_row * row_step[1] + 0.5)
            strip_row = broadcast(np.float32(0), RESAMPLE_WIDTH)
            for index in range(0, count, RESAMPLE_WIDTH):
                x = x0 + strip_row * row_step[0]
                y = y0 + strip_row * row_step[1]
                strip_row = strip_row + 1
                if needs_border:
                    x = _apply_border(x, x_bounds, view[11])
                    y = _apply_border(y, y_bounds, view[11])
                fixed_x, fixed_y = cast(x, np.int32), cast(y, np.int32)
                row_offsets = (fixed_y >> _SUBPIXEL_BITS) * width
                store(offsets, index, row_offsets + (fixed_x >> _SUBPIXEL_BITS))
                store(weights, index, fixed_x & _SUBPIXEL_MASK | (fixed_y & _SUBPIXEL_MASK) << 8)
            if start >= 0:
                _sample_strip(octaves.pixels, start, width, offsets[:count], weights, levels)
            else:  # a grayscale image has no chroma planes
                for index in range(0, count, VECTOR_WIDTH):
                    neutral = np.int16(16 * NEUTRAL_CHROMA[plane - 1])
                    store(levels, index, broadcast(neutral, VECTOR_WIDTH))
            for row in range(count // RESAMPLE_WIDTH):
                out_offset = (top + first_row + row) * out.shape[1] + left + column
                store(out, out_offset, load(levels, row * RESAMPLE_WIDTH, RESAMPLE_WIDTH))


@inlined
def _sample_strip(
    pixels: np.ndarray,
    start: int,
    width: int,
    offsets: np.ndarray,
    weights: np.ndarray,
    levels: np.ndarray,
) -> None:
    """Fill `levels` by interpolating the 2x2 pixels at each of `offsets` in an octave."""
    upper_pairs = allocate_on_stack(np.uint16, _STRIP_SIZE)
    lower_pairs = allocate_on_stack(np.uint16, _STRIP_SIZE)
    for index in range(np.uintp(len(offsets))):  # unsigned, to avoid the negative-index check
        offset = np.uintp(start + offsets[index])
        upper_pair = _load_pixel_pair(pixels, offset)
        lower_pair = _load_pixel_pair(pixels, offset + np.uintp(width))
        upper_pairs[index], lower_pairs[index] = upper_pair, lower_pair
    for index in range(0, len(offsets), VECTOR_WIDTH):
        upper = load(upper_pairs, index, VECTOR_WIDTH)
        lower = load(lower_pairs, index, VECTOR_WIDTH)
        packed_weights = cast(load(weights, index, VECTOR_WIDTH), np.uint16)
        store(levels, index, _interpolate_bilinear(upper, lower, packed_weights))


@inlined
def _clamp_bound(position: float, size: int) -> float:
    """Clamp a subpixel position to `size` pixels and to int32, plus 0.5 so truncation rounds."""
    return min(max(position - _SUBPIXELS / 2, 0.0), (size - 1.0) * _SUBPIXELS, 2.0**30) + 0.5


@inlined
def _crosses_bounds(center: float, extent: float, bounds: tuple[float, float]) -> bool:
    """Return whether an interval comes within a pixel of `bounds`, or contains NaN."""
    low, high = bounds
    return not low + _SUBPIXELS < center - extent / 2 <= center + extent / 2 < high - _SUBPIXELS


@inlined
def _apply_border(positions: Vector, bounds: tuple[float, float], mirror: float) -> Vector:
    """Reflect `positions` once at each bound if `mirror` is nonzero, then clamp them."""
    if mirror:
        positions = maximum(positions, 2 * bounds[0] - positions)
        positions = minimum(positions, 2 * bounds[1] - positions)
    return minimum(maximum(positions, bounds[0]), bounds[1])  # NaN becomes a bound


@inlined
def _load_pixel_pair(pixels: np.ndarray, offset: np.uintp) -> np.uint16:
    """Return two adjacent pixels, with the left one in the low byte."""
    return np.uint16(pixels[offset]) | np.uint16(pixels[offset + np.uintp(1)]) << np.uint16(8)


@inlined
def _interpolate_bilinear(upper_pairs: Vector, lower_pairs: Vector, weights: Vector) -> Vector:
    """Blend two rows of pixel pairs into levels times 16.

    The low byte of `weights` is the right pixels' weight and the high byte the lower pixels', in
    subpixels. Every product is a 16-bit multiplication or its high half.
    """
    right = weights & 255
    down = cast(cast(weights & 0xFF00, np.int16), np.int32)
    upper = cast((upper_pairs & 255) * (_SUBPIXELS - right) + (upper_pairs >> 8) * right, np.int16)
    lower = cast((lower_pairs & 255) * (_SUBPIXELS - right) + (lower_pairs >> 8) * right, np.int16)
    return ((upper >> 1) + cast(cast(lower - upper, np.int32) * down >> 16, np.int16) + 1) >> 2
