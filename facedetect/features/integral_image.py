"""Integral images (Viola and Jones, section 2.1): upright, tilted by 45 degrees, and of squares.

They wrap on overflow, and their first row and column hold arbitrary values. Both cancel out in a
rectangle's sum, so the buffers never need clearing.
"""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from facedetect.features.feature_type import FeatureType, NodeFields
from facedetect.imaging.pyramid import MAX_TILE_ROWS, Octaves, select_octave
from facedetect.imaging.resize_exact import Resizer, make_resizer, plan_columns, resize_row
from facedetect.jit.decorators import inlined
from facedetect.jit.simd import (
    TRANSPOSE_WIDTH,
    VECTOR_WIDTH,
    Vector,
    allocate_aligned,
    broadcast,
    cast,
    load,
    load_strided,
    load_transposed,
    prefix_sum,
    store,
)

MAX_NARROW_AREA = (2**16 - 1) // 255  # the most pixels whose sum always fits in 16 bits
CORNERS_PER_NODE = 16  # packing this many corners of a window costs what one Haar node saves


class IntegralPlanes(NamedTuple):
    """Flat arrays of consecutive integral images, each indexed by `get_offset`."""

    wide: np.ndarray  # int32: upright, then squares
    narrow: np.ndarray  # uint16, which loads twice as fast: upright, then tilted
    gains: np.ndarray  # float32 normalization factors at each window's origin: see `store_gains`
    strips: np.ndarray  # corner offsets of the pieces of rectangles that exceed MAX_NARROW_AREA


class PlaneLayout(NamedTuple):
    """The memory layout of an integral image.

    Each row is deinterleaved into `stride` rows. The same corner of adjacent windows is then in
    adjacent elements at any stride, so one vector load reads it for many windows.
    """

    stride: int  # pixels between adjacent windows
    pitch: int  # elements in a deinterleaved row
    plane_size: int  # elements in an integral image
    column_stride: int = 1  # elements between adjacent corners in a deinterleaved row


class RunningTotals(NamedTuple):
    """The current row of each integral image, before it is deinterleaved."""

    upright: np.ndarray
    squares: np.ndarray
    rising: np.ndarray  # the row prefix sums, accumulated along each rising diagonal
    falling: np.ndarray  # and along each falling diagonal
    tilted: np.ndarray


class Geometry(NamedTuple):
    """The constants of a cascade's scan at one stride."""

    layout: PlaneLayout
    window: tuple[int, int]
    integral_count: int  # narrow integral images: 2 if any feature is tilted, or else 1
    inner_corners: np.ndarray  # see `get_inner_corners`
    strips: np.ndarray  # `IntegralPlanes.strips` for a tile
    packed_strips: np.ndarray  # and for a packed batch


class Buffers(NamedTuple):
    """The workspace of `fill_integrals` and `_pack_windows`."""

    resizer: Resizer
    totals: RunningTotals
    planes: tuple[np.ndarray, np.ndarray, np.ndarray]  # a tile's `wide`, `narrow` and `gains`
    packed: tuple[np.ndarray, np.ndarray]  # a batch's `narrow` and `gains`


def get_packed_layout(window: tuple[int, int]) -> PlaneLayout:
    """Return the layout of a packed batch, in which each corner has VECTOR_WIDTH elements."""
    pitch = (window[0] + 1) * VECTOR_WIDTH
    return PlaneLayout(1, pitch, pitch * (window[1] + 1), VECTOR_WIDTH)


def get_offset(layout: PlaneLayout, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the offsets of the corners (x, y) from a window's origin."""
    row = y * layout.stride + x % layout.stride
    return row * layout.pitch + x // layout.stride * layout.column_stride


def get_corner_offsets(
    rectangles: np.ndarray, tilted: np.ndarray, layout: PlaneLayout
) -> np.ndarray:
    """Return the (..., 4) offsets of corners a, b, c, d, where a rectangle sums to a - b - c + d.

    Args:
        rectangles: (..., 4) x, y, w, h in pixels.
        tilted: (...) 1 for a rectangle on the tilted integral image, and 0 for an upright one.
        layout: The layout of the integral images.
    """
    x, y, w, h = np.moveaxis(rectangles.astype(np.int64), -1, 0)
    xs = np.stack([x, x + w, x - tilted * h, x + w - tilted * h], axis=-1)
    ys = np.stack([y, y + tilted * w, y + h, y + h + tilted * w], axis=-1)
    plane_offsets = np.int64(layout.plane_size) * tilted[..., None]
    return (get_offset(layout, xs, ys) + plane_offsets).astype(np.uint32)


def get_inner_corners(window: tuple[int, int], layout: PlaneLayout) -> np.ndarray:
    """Return the corner offsets of the variance region: the window less a 1-pixel margin."""
    return get_corner_offsets(np.array([1, 1, window[0] - 2, window[1] - 2]), np.array(0), layout)


@inlined
def _deinterleave_row(
    row: np.ndarray, width: int, plane: np.ndarray, offset: int, layout: PlaneLayout
) -> None:
    """Copy `row` to `plane[offset:]`. At stride 2, its odd columns go to the next row."""
    if layout.stride == 1:
        for x in range(0, width, VECTOR_WIDTH):
            store(plane, offset + x, cast(load(row, x, VECTOR_WIDTH), plane.dtype))
    else:
        for x in range(0, (width + 1) >> 1, VECTOR_WIDTH):
            even = cast(load_strided(row, 2 * x, 2), plane.dtype)
            store(plane, offset + x, even)
            odd = cast(load_strided(row, 2 * x + 1, 2), plane.dtype)
            store(plane, offset + layout.pitch + x, odd)


@inlined
def integrate_row(
    pixels: np.ndarray,
    width: int,
    y: int,
    totals: RunningTotals,
    planes: IntegralPlanes,
    layout: PlaneLayout,
    needs_tilted: bool,
    needs_squares: bool,
) -> None:
    """Fill row `y` of the integral images from `pixels` (int32), the image row above it.

    `pixels[x]` is the pixel to the left of corner x. A vector prefix sum replaces the serial
    running sum of the paper's recurrence.
    """
    row_sums = square_sums = broadcast(np.int32(0), VECTOR_WIDTH)
    falling_start = len(totals.falling) - width - VECTOR_WIDTH - y
    for x in range(0, width, VECTOR_WIDTH):
        values = load(pixels, x, VECTOR_WIDTH)
        row_sums = prefix_sum(values, row_sums)
        store(totals.upright, x, load(totals.upright, x, VECTOR_WIDTH) + row_sums)
        if needs_squares:
            square_sums = prefix_sum(values * values, square_sums)
            store(totals.squares, x, load(totals.squares, x, VECTOR_WIDTH) + square_sums)
        if needs_tilted:
            # A corner holds the sum of the triangle above it: the pixels left of its rising
            # diagonal, minus the pixels left of its falling diagonal.
            rising = load(totals.rising, x + y, VECTOR_WIDTH) + row_sums
            falling = load(totals.falling, falling_start + x, VECTOR_WIDTH) + row_sums - values
            store(totals.rising, x + y, rising)
            store(totals.falling, falling_start + x, falling)
            store(totals.tilted, x, rising - falling)
    offset = y * layout.stride * layout.pitch
    _deinterleave_row(totals.upright, width, planes.wide, offset, layout)
    _deinterleave_row(totals.upright, width, planes.narrow, offset, layout)
    if needs_tilted:
        _deinterleave_row(totals.tilted, width, planes.narrow, offset + layout.plane_size, layout)
    if needs_squares:
        _deinterleave_row(totals.squares, width, planes.wide, offset + layout.plane_size, layout)


@inlined
def sum_rectangle(
    plane: np.ndarray, origin: int, corners: np.ndarray, start: int, count: int
) -> Vector:
    """Sum the rectangle with `corners[start : start + 4]`, in `count` windows from `origin`."""
    total = load(plane, origin + np.intp(corners[start]), count)
    total -= load(plane, origin + np.intp(corners[start + 1]), count)
    total -= load(plane, origin + np.intp(corners[start + 2]), count)
    return total + load(plane, origin + np.intp(corners[start + 3]), count)


@inlined
def fill_integrals(
    octaves: Octaves,
    tile: np.void,
    geometry: Geometry,
    buffers: Buffers,
    store_gains: Callable | None,
) -> tuple:
    """Resize and integrate a tile row by row, and return what `FeatureType.fill_tile` does.

    `store_gains` is called for every VECTOR_WIDTH windows. If it is None, squares are not summed.
    """
    layout, resizer = geometry.layout, buffers.resizer
    width, height = geometry.window
    stride = layout.stride
    planes = IntegralPlanes(*buffers.planes, geometry.strips)
    octave = select_octave(octaves, tile["scale"], 0)
    # An integral image has one more column and row than its image.
    column_count = (tile["columns"] - 1) * stride + width + 1
    plan_columns(octave, tile, tile["column"] * stride - 1, column_count, resizer)
    needs_tilted = geometry.integral_count > 1
    needs_squares = store_gains is not None
    for y in range((tile["rows"] - 1) * stride + height + 1):
        level_y = tile["row"] * stride - 1 + y
        resize_row(octaves.pixels, octave, tile, level_y, column_count, resizer)
        integrate_row(
            resizer.pixels,
            column_count,
            y,
            buffers.totals,
            planes,
            layout,
            needs_tilted,
            needs_squares,
        )
        # Does this row complete a row of windows? The stride is 1 or 2, so `&` is the remainder.
        if store_gains is not None and y >= height and (y - height) & (stride - 1) == 0:
            first_origin = (y - height) * stride * layout.pitch
            for origin in range(first_origin, first_origin + tile["columns"], VECTOR_WIDTH):
                inner_area = float((width - 2) * (height - 2))
                store_gains(planes, layout, origin, geometry.inner_corners, inner_area)
    packed = IntegralPlanes(planes.wide, *buffers.packed, geometry.packed_strips)
    return planes, packed, stride * stride * layout.pitch


@inlined
def _pack_windows(
    planes: IntegralPlanes, geometry: Geometry, origins: np.ndarray, packed: IntegralPlanes
) -> None:
    """Transpose the windows at `origins` into `packed`, TRANSPOSE_WIDTH corners at a time.

    Stores past the end of a row overwrite the start of the next, which is written later.
    """
    layout = geometry.layout
    column_count = geometry.window[0] + 1
    row_count = geometry.window[1] + 1
    for lane in range(VECTOR_WIDTH):
        packed.gains[lane] = planes.gains[origins[lane]]
    for plane in range(geometry.integral_count):
        for y in range(row_count):
            for phase in range(layout.stride):
                source_offset = (
                    plane * layout.plane_size + (y * layout.stride + phase) * layout.pitch
                )
                row_start = (plane * row_count + y) * column_count
                x = phase
                while x < column_count:  # a range with a variable step would cost a division
                    corners = load_transposed(planes.narrow, source_offset, origins)
                    for k in range(TRANSPOSE_WIDTH):
                        store(packed.narrow, (row_start + x) * VECTOR_WIDTH, corners[k])
                        x += layout.stride
                    source_offset += TRANSPOSE_WIDTH


class PixelFeatureType(FeatureType):
    """A feature type on the integral images of gray pixels, bit-exact with OpenCV."""

    pack_windows = _pack_windows
    max_tile_columns = 10 * VECTOR_WIDTH

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        width, height = self.window
        self._integral_count = 2 if self.features.channels.any() else 1
        self._pitch = (self.max_tile_columns + width) // VECTOR_WIDTH * VECTOR_WIDTH + VECTOR_WIDTH
        # The maximum size of a tile in pixels, which is at stride 2.
        self._tile_width = 2 * self._pitch
        self._tile_height = 2 * MAX_TILE_ROWS + height + 1
        self.packing_cost = (width + 1) * (height + 1) * self._integral_count / CORNERS_PER_NODE

    @abstractmethod
    def make_node_fields(self, layout: PlaneLayout) -> tuple[NodeFields, np.ndarray]:
        """Return the node fields and the `IntegralPlanes.strips` that `goes_right` reads."""

    def make_layouts(self) -> list[tuple[NodeFields, Any]]:
        _, packed_strips = self.make_node_fields(get_packed_layout(self.window))
        layouts = []
        for stride in 1, 2:
            layout = PlaneLayout(stride, self._pitch, self._tile_width * self._tile_height)
            fields, strips = self.make_node_fields(layout)
            inner_corners = get_inner_corners(self.window, layout)
            geometry = Geometry(
                layout, self.window, self._integral_count, inner_corners, strips, packed_strips
            )
            layouts.append((fields, geometry))
        return layouts

    def make_packed_fields(self) -> NodeFields:
        return self.make_node_fields(get_packed_layout(self.window))[0]

    def make_buffers(self, max_image_width: int) -> Buffers:
        plane_size = self._tile_width * self._tile_height
        diagonal_count = self._tile_width + self._tile_height + 2 * VECTOR_WIDTH
        totals = (allocate_aligned(diagonal_count, np.int32) for _ in RunningTotals._fields)
        packed_size = self._integral_count * get_packed_layout(self.window).plane_size
        packed_size += 2 * TRANSPOSE_WIDTH * VECTOR_WIDTH  # for stores past the last row
        return Buffers(
            resizer=make_resizer(self._tile_width, max_image_width),
            totals=RunningTotals(*totals),
            planes=(
                allocate_aligned(2 * plane_size, np.int32),
                allocate_aligned(2 * plane_size, np.uint16),
                allocate_aligned(plane_size, np.float32),
            ),
            packed=(
                allocate_aligned(packed_size, np.uint16),
                allocate_aligned(VECTOR_WIDTH, np.float32),
            ),
        )
