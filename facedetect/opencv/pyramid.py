"""The scales and positions at which OpenCV's `detectMultiScale` evaluates a window."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from facedetect.features.integral_image import PixelFeatureType
from facedetect.imaging.pyramid import MAX_TILE_ROWS, TILE_DTYPE

type Size = tuple[int, int]  # (width, height) in pixels

_COLUMNS_PER_STRIPE = 32  # OpenCV makes one stripe of rows for this many columns of its first level


class Pyramid(NamedTuple):
    scales: np.ndarray  # one per tile; float32, because OpenCV's rounding depends on that precision
    tiles: np.ndarray  # TILE_DTYPE


@lru_cache(32)
def plan_pyramid(
    image_size: Size, window_size: Size, scale_factor: float, min_size: Size, max_size: Size
) -> Pyramid:
    """Return the tiles that cover objects from `min_size` to `max_size`.

    A zero in `max_size` means no limit.
    """
    scales = _select_scales(image_size, window_size, scale_factor, min_size, max_size)
    level_sizes = np.rint(np.array(image_size, np.float32) / scales[:, None]).astype(np.int64)
    x_counts, y_counts = np.maximum(level_sizes - window_size + 1, 0).T  # positions at stride 1
    strides = PixelFeatureType.get_stride(scales)
    levels = np.zeros(len(scales), TILE_DTYPE)
    levels["scale"], levels["scale_y"] = (1 / (level_sizes / image_size)).T
    levels["stride"] = strides
    levels["columns"] = _divide_rounding_up(x_counts, strides)
    # OpenCV divides the rows into equal stripes, whose rounding can omit the last row.
    stripe_count = max(math.ceil(x_counts.max(initial=0) / _COLUMNS_PER_STRIPE), 1)
    stripe_rows = np.maximum(_divide_rounding_up(y_counts // strides, stripe_count), 1)
    levels["rows"] = np.minimum(_divide_rounding_up(y_counts, strides), stripe_count * stripe_rows)
    tiles, level_indices = split_into_tiles(levels)
    return Pyramid(scales[level_indices], tiles)


def split_into_tiles(levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the tiles of TILE_DTYPE `levels` in row-major order, and each tile's level index."""
    max_columns = PixelFeatureType.max_tile_columns
    tiles_per_row = _divide_rounding_up(levels["columns"], max_columns)
    tile_counts = tiles_per_row * _divide_rounding_up(levels["rows"], MAX_TILE_ROWS)
    level_indices = np.repeat(np.arange(len(levels)), tile_counts)
    first_tile_indices = tile_counts.cumsum() - tile_counts
    indices_in_level = np.arange(len(level_indices)) - first_tile_indices[level_indices]
    tile_rows, tile_columns = np.divmod(indices_in_level, tiles_per_row[level_indices])
    tiles = levels[level_indices]
    tiles["column"] = tile_columns * max_columns
    tiles["row"] = tile_rows * MAX_TILE_ROWS
    tiles["columns"] = np.minimum(tiles["columns"] - tiles["column"], max_columns)
    tiles["rows"] = np.minimum(tiles["rows"] - tiles["row"], MAX_TILE_ROWS)
    return tiles, level_indices


def convert_windows_to_boxes(
    pyramid: Pyramid, window_size: Size, windows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (n, 4) int64 x, y, w, h in image pixels and the (n,) scores, in OpenCV's order.

    `windows` is the result of `SlidingWindow.find_windows` on `pyramid.tiles`.
    """
    scales = pyramid.scales[windows["tile"]]
    corners = np.rint(windows["corner"].astype(np.float32) * scales[:, None])
    order = np.lexsort((*windows["corner"].T, scales))
    boxes = np.hstack([corners, _scale_size(window_size, scales)]).astype(np.int64)
    return boxes[order], windows["score"][order]


def _select_scales(
    image_size: Size, window_size: Size, scale_factor: float, min_size: Size, max_size: Size
) -> np.ndarray:
    """Return the powers of `scale_factor` at which the window is within the size limits.

    If there is none, return the one nearest to `min_size`, as OpenCV does.
    """
    level_count = int(math.log(max(image_size) / min(window_size) + 1, scale_factor)) + 2
    scales = np.cumprod([1.0, *[min(scale_factor, max(image_size))] * (level_count - 1)])
    scales = scales[(_scale_size(window_size, scales) <= image_size).all(axis=1)].astype(np.float32)
    object_sizes = _scale_size(window_size, scales)
    size_limit = max_size if all(max_size) else image_size
    is_in_range = ((object_sizes >= min_size) & (object_sizes <= size_limit)).all(axis=1)
    if is_in_range.any() or not len(scales):
        return scales[is_in_range]
    return scales[[((object_sizes - min_size) ** 2).sum(axis=1).argmin()]]


def _scale_size(size: Size, scales: np.ndarray) -> np.ndarray:
    """Return the rounded (n, 2) multiples of `size`, computed in the precision of `scales`."""
    return np.rint(scales[:, None] * np.array(size, scales.dtype))


def _divide_rounding_up(dividends: np.ndarray, divisor: np.ndarray | int) -> np.ndarray:
    return -(-dividends // divisor)
