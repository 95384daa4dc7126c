"""The scan's per-window scores, and the list of the windows that have not been rejected.

Small tiles are stacked vertically, in these maps as in the feature planes, so that their few
survivors can share a batch: see `compaction`.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from facedetect.jit.decorators import inlined, kernel
from facedetect.jit.simd import (
    VECTOR_WIDTH,
    allocate_aligned,
    load,
    maximum,
    popcount,
    store,
    to_bitmask,
    where,
)

REJECTED = -np.inf  # the score of a rejected window

# A tile in a stack: its first row in the stack, its size in windows, and its windows' first score.
STACKED_TILE_DTYPE = np.dtype(
    [("top", "i8"), ("rows", "i8"), ("columns", "i8"), ("score_bias", "f8")]
)

MAP_OFFSET, PLANE_OFFSET = range(2)  # the columns of `ScoreMaps.survivors`


class ScoreMaps(NamedTuple):
    """The state of the windows in a stack of tiles. Index the maps with `get_map_offset`."""

    scores: np.ndarray
    suppressed_scores: np.ndarray  # a buffer for the result of neighbor suppression
    passed_counts: np.ndarray  # the number of stages that each window has passed
    survivors: np.ndarray  # (n, 2): a window's offset in these maps and in the feature planes
    pitch: int  # elements per row of a map


def make_score_maps(
    row_count: int, column_count: int, score_dtype: DTypeLike = np.float32
) -> ScoreMaps:
    """Allocate maps for up to `row_count` x `column_count` windows."""
    pitch = (column_count // VECTOR_WIDTH + 2) * VECTOR_WIDTH
    size = (row_count + 3) * pitch
    return ScoreMaps(
        scores=allocate_aligned(size, score_dtype),
        suppressed_scores=allocate_aligned(size, score_dtype),
        passed_counts=allocate_aligned(size, np.int16),
        survivors=np.empty((row_count * column_count + 1, 2), np.uint32),
        pitch=pitch,
    )


@inlined
def get_map_offset(pitch: int, row: int, column: int) -> int:
    """Return a window's offset in the maps, whose border gives every window eight neighbors."""
    return (row + 1) * pitch + 2 * VECTOR_WIDTH + column


@inlined
def clear_border(maps: ScoreMaps, tile: np.void) -> None:
    """Surround a stacked `tile` with REJECTED scores, which suppress no window."""
    top, bottom = tile["top"], tile["top"] + tile["rows"]
    for column in range(-1, tile["columns"] + 1):
        maps.scores[get_map_offset(maps.pitch, top - 1, column)] = REJECTED
        maps.scores[get_map_offset(maps.pitch, bottom, column)] = REJECTED
    for row in range(top, bottom):
        maps.scores[get_map_offset(maps.pitch, row, -1)] = REJECTED
        maps.scores[get_map_offset(maps.pitch, row, tile["columns"])] = REJECTED


@inlined
def _suppress_neighbors(maps: ScoreMaps, tile: np.void, margin: float) -> None:
    """Fill `maps.suppressed_scores` for each vector of `tile` that has a surviving window."""
    for row in range(tile["top"], tile["top"] + tile["rows"]):
        row_offset = get_map_offset(maps.pitch, row, 0)
        for offset in range(row_offset, row_offset + tile["columns"], VECTOR_WIDTH):
            scores = max_scores = load(maps.scores, offset, VECTOR_WIDTH)
            if to_bitmask(scores > REJECTED):
                for center in offset - maps.pitch, offset, offset + maps.pitch:
                    for neighbor in center - 1, center, center + 1:
                        max_scores = maximum(max_scores, load(maps.scores, neighbor, VECTOR_WIDTH))
                is_suppressed = max_scores > scores + margin
                store(maps.suppressed_scores, offset, where(is_suppressed, REJECTED, scores))


@kernel
def list_survivors(maps: ScoreMaps, stack: np.ndarray, row_stride: int, margin: float) -> int:
    """Fill `maps.survivors` with the windows that are not rejected, and return their count.

    Args:
        maps: The windows' state.
        stack: STACKED_TILE_DTYPE records.
        row_stride: Elements between two rows of windows in the feature planes.
        margin: First reject each window if an adjacent window's score exceeds its own by more than
            this, since an object needs only its best windows. Infinity disables that.
    """
    has_suppression = margin < np.inf
    if has_suppression:
        for tile in stack:
            _suppress_neighbors(maps, tile, margin)
    scores = maps.scores
    count = 0
    for tile in stack:
        for row in range(tile["top"], tile["top"] + tile["rows"]):
            for column in range(0, tile["columns"], VECTOR_WIDTH):
                map_offset = get_map_offset(maps.pitch, row, column)
                plane_offset = row * row_stride + column
                mask = to_bitmask(load(scores, map_offset, VECTOR_WIDTH) > REJECTED)
                if mask and has_suppression:
                    suppressed_scores = load(maps.suppressed_scores, map_offset, VECTOR_WIDTH)
                    store(scores, map_offset, suppressed_scores)
                    mask = to_bitmask(suppressed_scores > REJECTED)
                while mask:
                    lane = popcount((mask & -mask) - 1)  # the index of the lowest set bit
                    maps.survivors[count, MAP_OFFSET] = map_offset + lane
                    maps.survivors[count, PLANE_OFFSET] = plane_offset + lane
                    count += 1
                    mask &= mask - 1
    return count


@inlined
def remove_rejected(maps: ScoreMaps, count: int) -> int:
    """Remove rejected windows from the first `count` survivors, and return the new count."""
    kept_count = 0
    for index in range(count):
        # Copying unconditionally avoids an unpredictable branch.
        map_offset = maps.survivors[index, MAP_OFFSET]
        plane_offset = maps.survivors[index, PLANE_OFFSET]
        maps.survivors[kept_count, MAP_OFFSET] = map_offset
        maps.survivors[kept_count, PLANE_OFFSET] = plane_offset
        kept_count += int(maps.scores[map_offset] > REJECTED)
    return kept_count
