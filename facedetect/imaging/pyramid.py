"""The image pyramid: repeatedly halved copies (octaves), and bilinear resampling from the nearest.

The image is reflected at its borders, so a face that a border truncates still resembles a face.
Replicating the last pixel would create streaks, which do not occur in photographs.
"""

from typing import NamedTuple

import numpy as np

from facedetect.jit.decorators import inlined, kernel
from facedetect.jit.simd import (
    VECTOR_WIDTH,
    allocate_aligned,
    cast,
    load,
    load_strided,
    store,
    take,
    where,
)

RESAMPLE_WIDTH = 8  # pixels resampled at once: eight 32-bit values fill an AVX2 register
RESAMPLE_OFFSETS = np.arange(RESAMPLE_WIDTH, dtype=np.float32)
MAX_STACK_ROWS = 288  # rows of windows in a stack of small tiles, including the gaps between them

# Fixed by the model format: see model/format_constants.py.
MAX_TILE_ROWS = 96  # rows of windows in a tile

# A pyramid level is the image resampled from the origin (x, y), with `scale` image pixels per level
# pixel horizontally and `scale_y` vertically. Windows are `stride` level pixels apart. A tile is a
# block of `columns` x `rows` windows that fits a core's cache. Each tile has its own origin, except
# where OpenCV's rounding must be reproduced: then it starts at the window (`column`, `row`).
TILE_DTYPE = np.dtype(
    [(name, "f8") for name in ("x", "y", "scale", "scale_y")]
    + [(name, "i8") for name in ("stride", "columns", "rows", "column", "row")]
)


class Octaves(NamedTuple):
    """An image at full, half and quarter size and so on, down to one pixel."""

    pixels: np.ndarray  # flat uint8: every octave of every plane
    table: np.ndarray  # (n, 5): width, height, and each plane's offset in `pixels` (-1 if absent)

    @property
    def size(self) -> tuple[int, int]:
        """The (width, height) of the full-size image."""
        return self.table.item(0, 0), self.table.item(0, 1)


class ColumnPlan(NamedTuple):
    """The horizontal interpolation coefficients of an output row, and buffers for `resample_row`.

    Output pixels are computed in groups of RESAMPLE_WIDTH.
    """

    extent: np.ndarray  # the first and last source column that the row reads
    first_pairs: np.ndarray  # int32: at each group's start, the first source pixel pair it reads
    left_indices: np.ndarray  # int32: each output's left source pixel, relative to that pair
    right_weights: np.ndarray  # int32: the weight of its right source pixel, in units of 1/32768
    row_buffer: np.ndarray  # int16: a row that is interpolated only vertically
    even_pairs: np.ndarray  # int32 view of `row_buffer`: pixels (0, 1), (2, 3), ...
    odd_pairs: np.ndarray  # int32 view of `row_buffer`: pixels (1, 2), (3, 4), ...


def make_column_plan(max_width: int) -> ColumnPlan:
    """Allocate a plan for output rows of up to `max_width` pixels; `plan_columns` fills it."""
    row_buffer = allocate_aligned(2 * max_width + 2 * VECTOR_WIDTH, np.int16)
    return ColumnPlan(
        extent=np.zeros(2, np.intp),
        first_pairs=allocate_aligned(max_width, np.int32),
        left_indices=allocate_aligned(max_width, np.int32),
        right_weights=allocate_aligned(max_width, np.int32),
        row_buffer=row_buffer,
        even_pairs=row_buffer.view(np.int32),
        odd_pairs=row_buffer[1:-1].view(np.int32),
    )


def make_octaves(gray: np.ndarray, chroma: np.ndarray | None = None) -> Octaves:
    """Halve an image repeatedly by averaging 2x2 blocks.

    Args:
        gray: (height, width) uint8.
        chroma: (2, ceil(height / 2), ceil(width / 2)) uint8, or None for a grayscale image. Its
            first octave is octave 1.
    """
    height, width = gray.shape
    planes = [gray] if chroma is None else [gray, *chroma]
    table = np.full((max(height, width).bit_length() + 1, 5), -1)
    # The padding covers odd sides, which are rounded up, and vector loads past the last row.
    sizes = [plane.size * 4 // 3 + 3 * (height + width) + 8 * VECTOR_WIDTH for plane in planes]
    pixels = np.empty(sum(sizes), np.uint8)
    start = 0
    for index, (plane, size) in enumerate(zip(planes, sizes, strict=True)):
        pixels[start : start + plane.size].reshape(plane.shape)[...] = plane
        _fill_octaves(pixels, table[min(index, 1) :], index, start, plane.shape[1], plane.shape[0])
        start += size
    return Octaves(pixels, table)


@kernel
def _fill_octaves(
    pixels: np.ndarray, table: np.ndarray, plane: int, start: int, width: int, height: int
) -> None:
    """Append the octaves of the plane at `pixels[start:]` to it, and record them in `table`.

    A row's last vector store may overrun into the next row, which is written later.
    """
    for octave in range(len(table)):
        table[octave, 0] = width
        table[octave, 1] = height
        table[octave, 2 + plane] = start
        end = start + width * height
        half_width = (width + 1) // 2
        for y in range(0, height, 2):
            top = start + y * width
            bottom = top + width * (y + 1 < height)  # an odd height repeats the last row
            out_offset = end + y // 2 * half_width
            for x in range(0, width // 2, VECTOR_WIDTH):
                total = cast(load_strided(pixels, top + 2 * x, 2), np.int16)
                total += cast(load_strided(pixels, top + 2 * x + 1, 2), np.int16)
                total += cast(load_strided(pixels, bottom + 2 * x, 2), np.int16)
                total += cast(load_strided(pixels, bottom + 2 * x + 1, 2), np.int16)
                store(pixels, out_offset + x, cast((total + 2) >> 2, np.uint8))
            if width % 2:
                column_sum = np.intp(pixels[top + width - 1]) + np.intp(pixels[bottom + width - 1])
                pixels[out_offset + half_width - 1] = (column_sum + 1) >> 1
        start, width, height = end, half_width, (height + 1) // 2


@inlined
def select_octave(
    octaves: Octaves, scale: float, plane: int | np.intp
) -> tuple[int, int, int, float]:
    """Return (offset, width, height, scale) of a plane's smallest octave no coarser than `scale`.

    If every octave is coarser, the largest is returned. Scales are image pixels per octave pixel.
    """
    octave, table = min(plane, 1), octaves.table
    while 2 << octave <= scale and octave + 1 < len(table):
        octave += 1
    return table[octave, 2 + plane], table[octave, 0], table[octave, 1], float(1 << octave)


@inlined
def _split_position(position: float, size: int) -> tuple[int, float]:
    """Return the pixel index before `position` and the next pixel's weight, reflecting borders."""
    reflected = max(size - 1 - abs(size - 1 - abs(position - 0.5)), 0.0)
    return int(reflected), reflected - int(reflected)


@inlined
def plan_columns(
    first_x: float, step: float, count: int, source_width: int, plan: ColumnPlan
) -> None:
    """Fill `plan` for `count` output pixels centered at `first_x`, `first_x + step` and so on.

    Positions are in pixels of the source octave, and `step` must be below 2.
    """
    first_column, last_column = source_width, 0
    for x in range(count + RESAMPLE_WIDTH):
        left, right_weight = _split_position(first_x + x * step, source_width)
        plan.left_indices[x], plan.right_weights[x] = left, int(right_weight * 32768)
        first_column = min(first_column, left)
        last_column = max(last_column, left + 1)
    plan.extent[0], plan.extent[1] = first_column, last_column
    for group in range(0, count, RESAMPLE_WIDTH):
        min_index = last_column
        for x in range(group, group + RESAMPLE_WIDTH):
            min_index = min(min_index, plan.left_indices[x])
        plan.first_pairs[group] = (min_index - first_column) >> 1
        indices = load(plan.left_indices, group, RESAMPLE_WIDTH)
        store(plan.left_indices, group, indices - (first_column + 2 * plan.first_pairs[group]))


@inlined
def resample_row(
    pixels: np.ndarray,
    octave: tuple,
    y: float,
    plan: ColumnPlan,
    count: int,
    out: np.ndarray,
    out_offset: int | np.intp,
) -> None:
    """Interpolate the `count` planned pixels at position `y` of an octave from `select_octave`.

    They are written to `out[out_offset:]` as int16 gray levels times 16.
    """
    start, width, height, _ = octave
    row, fraction = _split_position(y, height)
    first_column = plan.extent[0]
    bottom_weight = int(fraction * 128 + 0.5)
    top = start + row * width + first_column
    bottom = top + width * (row + 1 < height)
    for x in range(0, plan.extent[1] - first_column + 1, VECTOR_WIDTH):
        upper = cast(load(pixels, top + x, VECTOR_WIDTH), np.int16) * (128 - bottom_weight)
        lower = cast(load(pixels, bottom + x, VECTOR_WIDTH), np.int16) * bottom_weight
        store(plan.row_buffer, x, (upper + lower) >> 3)
    # A group reads only RESAMPLE_WIDTH consecutive pairs, so `take` is a permute, not a gather.
    for x in range(0, count, RESAMPLE_WIDTH):
        first_pair = plan.first_pairs[x]
        indices = load(plan.left_indices, x, RESAMPLE_WIDTH)
        even = load(plan.even_pairs, first_pair, RESAMPLE_WIDTH)
        odd = load(plan.odd_pairs, first_pair, RESAMPLE_WIDTH)
        pairs = where(indices & 1 == 0, take(even, indices >> 1), take(odd, indices >> 1))
        left = pairs & 0xFFFF
        increment = ((pairs >> 16) - left) * load(plan.right_weights, x, RESAMPLE_WIDTH)
        store(out, out_offset + x, cast(left + (increment >> 15), np.int16))
