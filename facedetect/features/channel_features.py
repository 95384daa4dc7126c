"""Haar features on the channels: the sum over one rectangle, or the sum or difference of two.

A feature is divided by its window's contrast before it is compared with a stump's threshold.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from facedetect.errors import require
from facedetect.features.channels import (
    CELL_SIZE,
    CHANNEL_COUNT,
    CHANNEL_NAMES,
    CHROMA_CHANNEL,
    GRADIENT_CONTRAST,
    GRAY,
    GRAY_CONTRAST,
    PLANE_COUNT,
    get_packed_strides,
    get_window_cells,
    integrate_row,
    store_contrast,
)
from facedetect.features.feature_type import Features, FeatureType, NodeFields
from facedetect.imaging.pyramid import (
    MAX_STACK_ROWS,
    ColumnPlan,
    Octaves,
    make_column_plan,
    plan_columns,
    resample_row,
    select_octave,
)
from facedetect.jit.decorators import inlined
from facedetect.jit.simd import (
    TRANSPOSE_WIDTH,
    VECTOR_WIDTH,
    Vector,
    allocate_aligned,
    cast,
    load,
    load_transposed,
    store,
)

# Fixed by the model format: see model/format_constants.py.
THRESHOLD_BITS = 16  # thresholds are in units of 2**-16 times the contrast

_MAX_PITCH_VECTORS = 13  # limits the width of a tile


class _Geometry(NamedTuple):
    """The layout of a tile's planes, which is [row, plane, column]."""

    cells: tuple[int, int]  # a window's (columns, rows)
    pitch: int  # elements in one row of one plane


class _Buffers(NamedTuple):
    """The workspace of `_fill_tile` and `_pack_windows`."""

    column_plan: ColumnPlan
    pixels: np.ndarray  # a ring buffer of the last four resampled rows
    planes: np.ndarray
    packed: np.ndarray


def make_node_fields(
    features: Features, thresholds: np.ndarray, strides: tuple[int, int, int], offset_dtype: Any
) -> NodeFields:
    """Return the node fields for `goes_right`, for planes with (column, row, plane) `strides`.

    The fields are the offsets of both rectangles' corners and of the window's contrast, relative to
    the window's origin and of type `offset_dtype`, and the threshold.
    """
    column_stride, row_stride, plane_stride = strides
    x, y, w, h = np.moveaxis(features.rectangles[:, :2].astype(np.int32), 2, 0)
    planes = features.channels[:, :2] % CHROMA_CHANNEL
    first = x * column_stride + y * row_stride + planes * np.int32(plane_stride)
    right = w * column_stride
    down = h * row_stride
    # Swapping a rectangle's left and right corners negates its sum, so the kernel needs no weights.
    is_negative = features.weights[:, :2] < 0
    first = np.where(is_negative, first + right, first)
    right = np.where(is_negative, -right, right)
    corners = np.stack([first, first + right, first + down, first + down + right], axis=2)
    contrast = np.where(planes[:, 0] == GRAY, GRAY_CONTRAST, GRADIENT_CONTRAST) * plane_stride
    contrast[features.channels[:, 0] == CHROMA_CHANNEL] += row_stride  # see UNIT_CONTRAST
    return {
        "corners": corners.reshape(-1, 8).astype(offset_dtype),
        "contrast": contrast.astype(offset_dtype),
        "threshold": thresholds.astype(np.int16),
    }


@inlined
def _sum_rectangles(planes: np.ndarray, origin: int | np.intp, node: Any, count: int) -> Vector:
    """Return a node's unnormalized feature in `count` windows: one contiguous load per corner."""
    corners = node["corners"]
    total = load(planes, origin + np.intp(corners[0]), count)
    total -= load(planes, origin + np.intp(corners[1]), count)
    total -= load(planes, origin + np.intp(corners[2]), count)
    total += load(planes, origin + np.intp(corners[3]), count)
    total += load(planes, origin + np.intp(corners[4]), count)
    total -= load(planes, origin + np.intp(corners[5]), count)
    total -= load(planes, origin + np.intp(corners[6]), count)
    return total + load(planes, origin + np.intp(corners[7]), count)


@inlined
def goes_right(planes: np.ndarray, origin: int, node: Any, count: int) -> Vector:
    """Return whether a node's feature exceeds its threshold, in `count` windows from `origin`."""
    # Scaling the threshold instead of the feature takes one 16-bit multiplication and no division.
    contrast = cast(load(planes, origin + np.intp(node["contrast"]), count), np.int32)
    scaled_threshold = cast((contrast * node["threshold"]) >> THRESHOLD_BITS, np.int16)
    return _sum_rectangles(planes, origin, node, count) > scaled_threshold


@inlined
def compute_response(planes: np.ndarray, origin: int | np.intp, node: Any, count: int) -> Vector:
    """Return a node's normalized feature in `count` windows, in the units of its threshold."""
    contrast = cast(load(planes, origin + np.intp(node["contrast"]), count), np.float32)
    total = cast(_sum_rectangles(planes, origin, node, count), np.float32)
    return total * (1 << THRESHOLD_BITS) / contrast


@inlined
def _get_pixel_pitch(pitch: int) -> int:
    """Return the row stride of `_Buffers.pixels` for planes of the given `pitch`."""
    return CELL_SIZE * pitch + VECTOR_WIDTH


@inlined
def _fill_tile(
    octaves: Octaves, tile: np.void, top: int, geometry: _Geometry, buffers: _Buffers
) -> tuple:
    """Resample a tile row by row, and compute its integral images and its windows' contrast.

    Row `top` is not cleared: whatever it holds cancels out in every rectangle's sum.
    """
    cells, pitch = geometry
    plan, pixels, planes, packed = buffers
    octave = select_octave(octaves, tile["scale"], 0)
    _, source_width, _, octave_scale = octave
    step = tile["scale"] / octave_scale
    row_stride = PLANE_COUNT * pitch
    column_count = tile["columns"] + cells[0]
    pixel_pitch = _get_pixel_pitch(pitch)
    # Gradients need one more pixel on each side.
    width = CELL_SIZE * column_count + 2
    first_y = tile["y"] / octave_scale - step / 2
    plan_columns(tile["x"] / octave_scale - step / 2, step, width, source_width, plan)
    for y in range(CELL_SIZE * (tile["rows"] - 1 + cells[1]) + 2):
        row_offset = y % 4 * pixel_pitch
        resample_row(octaves.pixels, octave, first_y + y * step, plan, width, pixels, row_offset)
        if y >= 3 and y % 2:  # the four pixel rows around a row of cells are complete
            row_offsets = (
                (y - 3) % 4 * pixel_pitch,
                (y - 2) % 4 * pixel_pitch,
                (y - 1) % 4 * pixel_pitch,
                row_offset,
            )
            out_offset = (top + y // 2) * row_stride
            integrate_row(pixels, row_offsets, column_count, planes, out_offset, pitch)
            if y // 2 >= cells[1]:  # a row of windows is complete
                first_origin = (top + y // 2 - cells[1]) * row_stride
                for origin in range(first_origin, first_origin + tile["columns"], VECTOR_WIDTH):
                    gray_offset = origin + GRAY_CONTRAST * pitch
                    gradient_offset = origin + GRADIENT_CONTRAST * pitch
                    strides = 1, row_stride, pitch
                    store_contrast(planes, origin, cells, strides, gray_offset, gradient_offset)
    return planes, packed, row_stride


@inlined
def _pack_windows(
    planes: np.ndarray, geometry: _Geometry, origins: np.ndarray, packed: np.ndarray
) -> None:
    """Transpose the windows at `origins` into `packed`, TRANSPOSE_WIDTH corners at a time.

    Stores past the end of a row overwrite the start of the next, which is written later.
    """
    (column_count, row_count), pitch = geometry
    strides = get_packed_strides((column_count, row_count))
    for plane in range(PLANE_COUNT):
        # A contrast plane has only one value for each window.
        for y in range(row_count + 1 if plane < CHANNEL_COUNT else 1):
            for x in range(0, column_count + 1 if plane < CHANNEL_COUNT else 1, TRANSPOSE_WIDTH):
                corners = load_transposed(planes, (y * PLANE_COUNT + plane) * pitch + x, origins)
                out_offset = plane * strides[2] + y * strides[1] + x * strides[0]
                for k in range(TRANSPOSE_WIDTH):
                    store(packed, out_offset + k * strides[0], corners[k])


class ChannelFeatures(FeatureType):
    """The feature type of facedetect's soft cascades. Rectangles are in cells."""

    channel_names = (*CHANNEL_NAMES, "chroma")
    window_side_range = range(12, 97, CELL_SIZE)
    rectangle_unit = CELL_SIZE
    accumulates_scores = True
    fill_tile = _fill_tile
    pack_windows = _pack_windows
    goes_right = goes_right
    packing_cost = math.inf  # windows are packed after each neighbor suppression instead

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        cells = get_window_cells(self.window)
        # Offsets within a window must fit in 16 bits.
        max_vectors = 2**16 // (PLANE_COUNT * (cells[1] + 1) * VECTOR_WIDTH)
        # Rounding down to an odd number of vectors spreads the rows over the cache sets.
        pitch = ((min(_MAX_PITCH_VECTORS, max_vectors) - 1) | 1) * VECTOR_WIDTH
        self._geometry = _Geometry(cells, pitch)
        self.max_tile_columns = (pitch - cells[0] - 1) // VECTOR_WIDTH * VECTOR_WIDTH
        self.stacking_gap = cells[1]

    def contains_rectangles(self, x: Any, y: Any, w: Any, h: Any) -> np.ndarray:
        max_threshold = abs(self.thresholds).max()
        require(
            max_threshold < 2**15,
            f"thresholds must be below {2**15} in magnitude, got {max_threshold:g}",
        )
        return (x + w <= self._geometry.cells[0]) & (y + h <= self._geometry.cells[1])

    @staticmethod
    def get_stride(scale: Any) -> Any:
        return CELL_SIZE

    def make_layouts(self) -> list[tuple[NodeFields, Any]]:
        strides = 1, PLANE_COUNT * self._geometry.pitch, self._geometry.pitch
        fields = make_node_fields(self.features, self.thresholds, strides, np.uint16)
        return [(fields, self._geometry)]

    def make_packed_fields(self) -> NodeFields:
        # 16-bit offsets often suffice, but a second dtype would need a second compilation.
        strides = get_packed_strides(self._geometry.cells)
        return make_node_fields(self.features, self.thresholds, strides, np.uint32)

    def make_buffers(self, max_image_width: int) -> _Buffers:
        cells, pitch = self._geometry
        pixel_pitch = _get_pixel_pitch(pitch)
        row_count = MAX_STACK_ROWS + cells[1] + 1
        return _Buffers(
            column_plan=make_column_plan(pixel_pitch),
            pixels=allocate_aligned(4 * pixel_pitch, np.int16),
            planes=allocate_aligned(row_count * PLANE_COUNT * pitch, np.int16),
            packed=allocate_aligned(PLANE_COUNT * get_packed_strides(cells)[2], np.int16),
        )
