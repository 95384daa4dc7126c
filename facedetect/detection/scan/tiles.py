"""Dividing pyramid levels into tiles that fit a core's cache, for every type of scan.

Tiles are also the unit of work for threads. They do not depend on the number of threads, so neither
do the results.
"""

import math
from collections.abc import Callable, Iterable

import numpy as np

from facedetect.imaging.pyramid import MAX_TILE_ROWS, TILE_DTYPE, Octaves
from facedetect.jit.decorators import inlined
from facedetect.jit.simd import VECTOR_WIDTH
from facedetect.jit.threads import get_cpu_count, map_on_threads
from facedetect.model.format_constants import (
    LARGE_LEVEL_WINDOW_COUNT,
    MAX_OVERHANG,
    SMALL_LEVEL_WINDOW_COUNT,
)

MIN_WINDOWS_PER_CHUNK = 200_000  # fewer do not amortize starting a thread
_LOG_WINDOW_COUNT_RANGE = math.log(LARGE_LEVEL_WINDOW_COUNT / SMALL_LEVEL_WINDOW_COUNT)


def plan_level_tiles(
    region: tuple[float, ...],
    levels: Iterable[tuple[float, int]],
    object_box: tuple[float, ...],
    max_columns: int,
) -> np.ndarray:
    """Return TILE_DTYPE records that cover the objects in `region` on each of `levels`.

    Args:
        region: (x, y, w, h) in image pixels. Objects may extend past it by MAX_OVERHANG.
        levels: Each level's scale in image pixels per window pixel, and its window stride.
        object_box: The object's (x, y, w, h) in the window.
        max_columns: The most windows across a tile, a multiple of VECTOR_WIDTH.
    """

    def divide_axis(axis: int, scale: float, stride: int) -> list[tuple[float, int]]:
        """Return each tile's start in image pixels and its window count, along x (0) or y (1)."""
        box_start, box_size = object_box[axis], object_box[axis + 2]
        region_start, region_size = region[axis], region[axis + 2]
        position_range = region_size / scale - box_size * (1 - 2 * MAX_OVERHANG)
        window_count = max(int(position_range / stride), 0) + 1
        center = region_start + region_size / 2
        start = center - (box_start + box_size / 2 + (window_count - 1) * stride / 2) * scale

        max_tile_size = MAX_TILE_ROWS if axis else max_columns
        alignment = 1 if axis else VECTOR_WIDTH
        tile_count = math.ceil(window_count / max_tile_size)
        tile_size = math.ceil(window_count / tile_count / alignment) * alignment
        return [
            (start + index * stride * scale, min(tile_size, window_count - index))
            for index in range(0, window_count, tile_size)
        ]

    tiles = []
    for scale, stride in levels:
        x_spans = divide_axis(0, scale, stride)
        tiles += [
            (x, y, scale, scale, stride, column_count, row_count, 0, 0)
            for y, row_count in divide_axis(1, scale, stride)
            for x, column_count in x_spans
        ]
    return np.array(tiles, TILE_DTYPE)


def map_tile_chunks(
    scan_chunk: Callable[[range], np.ndarray], tiles: np.ndarray, threads: int | None
) -> list[np.ndarray]:
    """Return the results of `scan_chunk` on consecutive index ranges of `tiles`, in order.

    Threads are used only if there are enough windows. A chunk never splits a row of tiles that
    share a level's origin, because OpenCV's window skipping continues from one to the next.
    """
    window_count = int(tiles["columns"] @ tiles["rows"]) if threads != 1 else 0
    max_chunk_count = window_count // MIN_WINDOWS_PER_CHUNK
    if max_chunk_count < 2 or (thread_count := threads or get_cpu_count()) == 1:
        return [scan_chunk(range(len(tiles)))]
    row_starts = np.flatnonzero(tiles["column"] == 0)
    chunk_count = min(max_chunk_count, 32 * thread_count, len(row_starts))
    starts = [int(rows[0]) for rows in np.array_split(row_starts, chunk_count)]
    chunks = map(range, starts, [*starts[1:], len(tiles)], strict=True)
    return list(map_on_threads(scan_chunk, chunks, thread_count))


@inlined
def compute_bias_fraction(octaves: Octaves, tile: np.void) -> float:
    """Return the fraction of `small_level_score_bias`, in [0, 1], for a tile's level."""
    spacing = tile["stride"] * tile["scale"]  # image pixels between windows
    image_area = octaves.table[0, 0] * octaves.table[0, 1]
    log_ratio = math.log(LARGE_LEVEL_WINDOW_COUNT * spacing * spacing / image_area)
    return min(max(log_ratio / _LOG_WINDOW_COUNT_RANGE, 0.0), 1.0)
