"""Integral images and binned features of unrelated windows, in batches of VECTOR_WIDTH.

A window's pixels are gray levels times 16, with a 1-pixel margin for gradients. The integral
images are laid out as [plane, row, column, window], so that one vector load serves every window.
"""

from typing import NamedTuple

import numpy as np

from facedetect.features.channel_features import compute_response
from facedetect.features.channels import (
    CELL_SIZE,
    CHANNEL_COUNT,
    GRADIENT_CONTRAST,
    GRAY_CONTRAST,
    PLANE_COUNT,
    UNIT_CONTRAST,
    compute_cell_channels,
    get_packed_strides,
    get_window_cells,
    store_contrast,
)
from facedetect.features.patches import Patch
from facedetect.jit.decorators import inlined
from facedetect.jit.simd import (
    TRANSPOSE_WIDTH,
    VECTOR_WIDTH,
    Vector,
    allocate_aligned,
    cast,
    load,
    load_transposed,
    maximum,
    minimum,
    store,
)

# Fixed by the model format: see model/format_constants.py.
BIN_COUNT = 64


class PackedWindows(NamedTuple):
    """The workspace for one batch of windows."""

    planes: np.ndarray  # the integral images and contrast planes
    pixels: np.ndarray  # a ring buffer of the last four rows, laid out as [row, column, window]
    origins: np.ndarray  # each window's offset in the input
    cells: tuple[int, int]  # a window's (columns, rows)
    patches: np.ndarray  # (n, 5): each patch's x, y, w and h in cells, and its plane


def make_packed_windows(window: tuple[int, int], layout: tuple[Patch, ...]) -> PackedWindows:
    """Allocate a batch for windows of (width, height) pixels with the patches in `layout`."""
    cells = get_window_cells(window)
    _, row_stride, plane_stride = get_packed_strides(cells)
    planes = allocate_aligned(PLANE_COUNT * plane_stride, np.int16)
    planes[GRAY_CONTRAST * plane_stride + row_stride :][:VECTOR_WIDTH] = UNIT_CONTRAST
    pixels = allocate_aligned(4 * (window[0] + 2) * VECTOR_WIDTH, np.int16)
    patches = np.array(
        [(*(value // CELL_SIZE for value in patch[:4]), patch.plane) for patch in layout]
    )
    return PackedWindows(planes, pixels, np.zeros(VECTOR_WIDTH, np.intp), cells, patches)


@inlined
def _load_neighborhood_row(pixels: np.ndarray, offset: int) -> tuple:
    """Load one row of a cell's 4x4 neighborhood in every window."""
    return (
        load(pixels, offset, VECTOR_WIDTH),
        load(pixels, offset + VECTOR_WIDTH, VECTOR_WIDTH),
        load(pixels, offset + 2 * VECTOR_WIDTH, VECTOR_WIDTH),
        load(pixels, offset + 3 * VECTOR_WIDTH, VECTOR_WIDTH),
    )


@inlined
def _integrate_cell(planes: np.ndarray, offset: int, row_stride: int, cell: Vector) -> None:
    """Apply the integral image's recurrence at the corner `offset`, in every window."""
    left = load(planes, offset - VECTOR_WIDTH, VECTOR_WIDTH)
    above_left = load(planes, offset - row_stride - VECTOR_WIDTH, VECTOR_WIDTH)
    above = load(planes, offset - row_stride, VECTOR_WIDTH)
    store(planes, offset, left - above_left + above + cell)


@inlined
def integrate_windows(windows: np.ndarray, indices: np.ndarray, packed: PackedWindows) -> None:
    """Fill `packed.planes` from `windows[indices[:VECTOR_WIDTH]]`.

    Args:
        windows: (n, window height + 2, window width + 2) int16, from `extract_patches`.
        indices: At least one index. The last is repeated to fill the batch.
        packed: The output. Contrast is measured on its first patch.
    """
    planes, pixels, origins, cells, patches = packed
    strides = get_packed_strides(cells)
    _, row_stride, plane_stride = strides
    width = windows.shape[2]
    pixel_pitch = width * VECTOR_WIDTH
    for lane in range(VECTOR_WIDTH):
        origins[lane] = indices[min(lane, len(indices) - 1)] * windows.shape[1] * width
    for patch in range(len(patches)):
        left, top, column_count = patches[patch, 0], patches[patch, 1], patches[patch, 2]
        patch_width = CELL_SIZE * column_count + 2
        for y in range(CELL_SIZE * patches[patch, 3] + 2):
            for start in range(0, patch_width, TRANSPOSE_WIDTH):
                x = min(start, patch_width - TRANSPOSE_WIDTH)
                source_offset = (CELL_SIZE * top + y) * width + CELL_SIZE * left + x
                transposed = load_transposed(windows, source_offset, origins)
                for k in range(TRANSPOSE_WIDTH):
                    store(pixels, y % 4 * pixel_pitch + (x + k) * VECTOR_WIDTH, transposed[k])
            # From the fourth pixel row, every second one completes a row of cells.
            for x in range(column_count if y >= 3 and y % 2 else 0):
                x_offset = CELL_SIZE * x * VECTOR_WIDTH
                channels = compute_cell_channels(
                    _load_neighborhood_row(pixels, (y - 3) % 4 * pixel_pitch + x_offset),
                    _load_neighborhood_row(pixels, (y - 2) % 4 * pixel_pitch + x_offset),
                    _load_neighborhood_row(pixels, (y - 1) % 4 * pixel_pitch + x_offset),
                    _load_neighborhood_row(pixels, y % 4 * pixel_pitch + x_offset),
                )
                offset = (top + y // 2) * row_stride + (left + x + 1) * VECTOR_WIDTH
                _integrate_cell(planes, offset, row_stride, channels[0])
                if not patches[patch, 4]:  # only gray patches have gradient channels
                    for channel in range(1, CHANNEL_COUNT):
                        channel_offset = offset + channel * plane_stride
                        _integrate_cell(planes, channel_offset, row_stride, channels[channel])
    first_patch_cells = patches[0, 2], patches[0, 3]
    gray_offset = GRAY_CONTRAST * plane_stride
    gradient_offset = GRADIENT_CONTRAST * plane_stride
    store_contrast(planes, np.intp(0), first_patch_cells, strides, gray_offset, gradient_offset)


@inlined
def store_bins(bins: np.ndarray, offset: int, planes: np.ndarray, feature: np.void) -> None:
    """Store a feature's bin in each window of a batch, as uint8 at `bins[offset:]`.

    `feature` has the fields of a node, and two more: "bin_origin", the response at which bin 0
    starts, and "inverse_bin_width".
    """
    responses = compute_response(planes, np.intp(0), feature, VECTOR_WIDTH)
    positions = minimum(
        maximum((responses - feature["bin_origin"]) * feature["inverse_bin_width"], 0),
        BIN_COUNT - 1,
    )
    store(bins, offset, cast(cast(positions, np.int32), np.uint8))
