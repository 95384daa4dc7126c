"""Stream compaction: refilling the vector lanes once most of their windows have been rejected.

The survivors' integral images are packed side by side, VECTOR_WIDTH windows per batch, and the next
stages (a segment) run on each batch. The remaining windows are then packed again. Packing a window
costs about as much as three trees in the scalar code, and makes each later tree eight times faster.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from facedetect.detection.scan.attentional_cascade import (
    CascadeTables,
    make_cascade_tables,
    run_scalar_stages,
    run_vector_stages,
)
from facedetect.detection.scan.score_maps import (
    MAP_OFFSET,
    PLANE_OFFSET,
    ScoreMaps,
    list_survivors,
    remove_rejected,
)
from facedetect.jit.decorators import inlined
from facedetect.jit.simd import VECTOR_WIDTH, allocate_aligned, store
from facedetect.model.types import Cascade

SEGMENT_GROWTH_FACTOR = 3  # the ratio between the node counts at which consecutive segments start


class Segments(NamedTuple):
    """The stages of a cascade that run on packed batches."""

    starts: np.ndarray  # each segment's first stage, followed by the stage count
    tables: CascadeTables  # the cascade, laid out for a batch


class Batch(NamedTuple):
    """A workspace for VECTOR_WIDTH windows."""

    plane_offsets: np.ndarray  # each window's offset in the tile's planes
    scores: np.ndarray
    passed_counts: np.ndarray


def make_batch(score_dtype: DTypeLike) -> Batch:
    """Allocate a batch whose scores have the type `score_dtype`."""
    return Batch(
        plane_offsets=allocate_aligned(VECTOR_WIDTH, np.uint32),
        scores=allocate_aligned(VECTOR_WIDTH, score_dtype),
        passed_counts=allocate_aligned(VECTOR_WIDTH, np.int16),
    )


def plan_segments(cascade: Cascade, packing_cost: float) -> Segments:
    """Start a segment after each neighbor suppression, and wherever packing saves time.

    Args:
        cascade: The cascade to divide.
        packing_cost: The time to pack a window, in scalar node evaluations. The first segment
            starts once that many nodes have run.
    """
    tables = make_cascade_tables(cascade, cascade.make_nodes().make_packed_fields())
    cumulative_node_counts = tables.roots[tables.stages["tree_stop"][:-1]].tolist()
    min_node_count = packing_cost
    starts = []
    for stage_index, node_count in enumerate(cumulative_node_counts):
        if node_count >= min_node_count or cascade.stage_margins[stage_index] < np.inf:
            starts.append(stage_index + 1)
            min_node_count = max(min_node_count, node_count * SEGMENT_GROWTH_FACTOR)
    return Segments(np.array([*starts, len(tables.stages)]), tables)


@inlined
def run_segments(
    goes_right: Callable,
    pack_windows: Callable,
    source: tuple,
    tables: CascadeTables,
    maps: ScoreMaps,
    stack: np.ndarray,
    segments: Segments,
    batch: Batch,
) -> int:
    """Run the stages that `scan_tile` left, fill `maps.survivors`, and return the survivor count.

    Args:
        goes_right: The feature type's node function.
        pack_windows: The feature type's packing function.
        source: The stack's planes, their geometry, a batch's planes, and the number of elements
            between two rows of windows in the stack's planes.
        tables: The cascade, laid out for the stack's planes.
        maps: The windows' state after `scan_tile`.
        stack: STACKED_TILE_DTYPE records.
        segments: The result of `plan_segments`.
        batch: A workspace.
    """
    planes, geometry, packed_planes, row_stride = source
    may_have_stopped_early = False  # whether `scan_tile` may have left stages to the scalar code
    for stage in tables.stages[: segments.starts[0]]:
        may_have_stopped_early |= stage["min_active"] > 1
    count = 0
    if may_have_stopped_early:
        count = list_survivors(maps, stack, row_stride, np.inf)

    start_stage = 0
    for stop_stage in segments.starts:
        # The first pass only completes the stages of `scan_tile`. In later passes, a last batch of
        # fewer than `min_active` windows is left to the scalar code.
        packing_stop = count - tables.stages[start_stage]["min_active"] + 1 if start_stage else 0
        for batch_start in range(0, packing_stop, VECTOR_WIDTH):
            batch_size = min(count - batch_start, VECTOR_WIDTH)
            for lane in range(VECTOR_WIDTH):
                index = batch_start + min(lane, batch_size - 1)
                batch.plane_offsets[lane] = maps.survivors[index, PLANE_OFFSET]
                batch.scores[lane] = maps.scores[maps.survivors[index, MAP_OFFSET]]
            pack_windows(planes, geometry, batch.plane_offsets, packed_planes)
            scores, passed_counts = run_vector_stages(
                goes_right,
                packed_planes,
                np.intp(0),
                batch_size,
                segments.tables,
                start_stage,
                stop_stage,
                batch.scores,
            )
            store(batch.scores, 0, scores)
            store(batch.passed_counts, 0, passed_counts)
            for lane in range(batch_size):
                map_offset = maps.survivors[batch_start + lane, MAP_OFFSET]
                maps.scores[map_offset] = batch.scores[lane]
                maps.passed_counts[map_offset] = batch.passed_counts[lane]
        count = remove_rejected(maps, count)
        count = run_scalar_stages(goes_right, planes, tables, stop_stage, maps, count)
        margin = np.float64(tables.stages[stop_stage - 1]["margin"]) if stop_stage else np.inf
        if not start_stage or (count and margin < np.inf):
            count = list_survivors(maps, stack, row_stride, margin)
        start_stage = stop_stage
    return count
