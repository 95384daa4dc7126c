"""The attentional cascade (Viola and Jones, section 4): reject each window as early as possible.

A feature type supplies the planes (integral images in which adjacent windows are adjacent elements)
and `goes_right`, which evaluates a node.

The first stages run on VECTOR_WIDTH windows at once, for as long as enough lanes are active. The
survivors are then listed, and the later stages run on one window at a time, or on batches that
`compaction` packs.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from facedetect.detection.scan.score_maps import (
    MAP_OFFSET,
    PLANE_OFFSET,
    REJECTED,
    ScoreMaps,
    clear_border,
    get_map_offset,
    remove_rejected,
)
from facedetect.jit.decorators import inlined
from facedetect.jit.records import pack_records
from facedetect.jit.simd import (
    VECTOR_WIDTH,
    Vector,
    broadcast,
    cast,
    load,
    popcount,
    store,
    to_bitmask,
    where,
)
from facedetect.model.types import Cascade

# Pass a constant index as np.intp, because numba compiles a separate version for each literal.
type Index = int | np.intp

_LANE_INDICES = np.arange(VECTOR_WIDTH, dtype=np.int16)
_MAX_QUANTIZED_SUM = 30_000  # below the int16 limit by a margin for rounding


class CascadeTables(NamedTuple):
    """A cascade in the record layout that the kernels read. See `make_cascade_tables`."""

    nodes: np.ndarray  # records: the feature type's fields, `children` and `votes`
    roots: np.ndarray  # each tree's first node, followed by the node count
    stages: np.ndarray  # records


def make_cascade_tables(cascade: Cascade, node_fields: dict[str, np.ndarray]) -> CascadeTables:
    """Return the tables for `cascade`. `node_fields` holds the arrays that `goes_right` reads."""
    roots = np.concatenate([[0], np.cumsum(cascade.tree_sizes)]).astype(np.uint32)
    tree_stops = np.cumsum(cascade.stage_sizes)
    tree_starts = tree_stops - cascade.stage_sizes
    # The fewest active lanes for which the vector code is faster. It evaluates every node of a
    # tree, whereas the scalar code follows one path.
    nodes_per_tree = (roots[tree_stops] - roots[tree_starts]) / cascade.stage_sizes
    min_active_lanes = 2 * nodes_per_tree / np.log2(nodes_per_tree + 1) - 1
    votes, vote_units = _quantize_votes(cascade, roots, tree_starts)
    stages = {
        "vote_unit": vote_units,
        "tree_start": tree_starts.astype(np.uint32),
        "tree_stop": tree_stops.astype(np.uint32),
        "threshold": cascade.stage_thresholds,
        "margin": cascade.stage_margins,
        "min_active": min_active_lanes.astype(np.int32),
        "resets_score": np.full(len(tree_stops), not cascade.feature_type.accumulates_scores),
    }
    nodes = {**node_fields, "children": cascade.children, "votes": votes}
    return CascadeTables(pack_records(nodes), roots, pack_records(stages))


def _quantize_votes(
    cascade: Cascade, roots: np.ndarray, tree_starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the votes as multiples of their stage's unit, and the units. Only leaves vote.

    A soft cascade's stage is summed in 16 bits, so that twice as many windows fit a register.
    OpenCV's feature types are summed in double precision, as in OpenCV.
    """
    votes = np.where(cascade.children == 0, cascade.votes.astype(np.float64), 0)
    if not cascade.feature_type.accumulates_scores:
        return votes, np.ones(len(tree_starts))
    max_tree_votes = np.maximum.reduceat(abs(votes).max(axis=1), roots[:-1])
    max_stage_sums = np.add.reduceat(max_tree_votes, tree_starts)
    units = 2 ** np.ceil(np.log2(np.maximum(max_stage_sums, 1) / _MAX_QUANTIZED_SUM))
    node_units = np.repeat(np.repeat(units, cascade.stage_sizes), cascade.tree_sizes)
    return np.rint(votes / node_units[:, None]).astype(np.int16), units.astype(np.float32)


@inlined
def _add_stage_votes(
    goes_right: Callable,
    planes: Any,
    offset: Index,
    tables: CascadeTables,
    stage: Any,
    scores: Vector,
) -> Vector:
    """Return the scores after `stage` of the VECTOR_WIDTH windows at `offset` in `planes`."""
    vote_sum = broadcast(tables.nodes[0]["votes"].dtype.type(0), VECTOR_WIDTH)
    for tree in range(stage["tree_start"], stage["tree_stop"]):
        root, end = tables.roots[tree], tables.roots[tree + np.uint32(1)]
        node = tables.nodes[root]
        is_right = goes_right(planes, offset, node, VECTOR_WIDTH)
        votes = where(is_right, node["votes"][1], node["votes"][0])
        if end - root > 1:
            current_nodes = where(is_right, node["children"][1], node["children"][0])
            for index in range(np.uint32(1), np.uint32(end - root)):
                node = tables.nodes[root + index]
                is_right = goes_right(planes, offset, node, VECTOR_WIDTH)
                is_current = current_nodes == index
                node_votes = where(is_right, node["votes"][1], node["votes"][0])
                votes = where(is_current, node_votes, votes)
                children = where(is_right, node["children"][1], node["children"][0])
                current_nodes = where(is_current, children, current_nodes)
        vote_sum += votes
    stage_scores = cast(vote_sum, tables.stages["vote_unit"].dtype.type) * stage["vote_unit"]
    return stage_scores if stage["resets_score"] else scores + stage_scores


@inlined
def run_vector_stages(
    goes_right: Callable,
    planes: Any,
    offset: Index,
    window_count: int,
    tables: CascadeTables,
    start_stage: Index,
    stop_stage: int,
    initial_scores: np.ndarray,
) -> tuple[Vector, Vector]:
    """Run stages on one vector of windows, for as long as a stage's `min_active` lanes are active.

    Args:
        goes_right: The feature type's node function.
        planes: The feature planes.
        offset: The first window's offset in `planes`.
        window_count: The number of lanes in use, at most VECTOR_WIDTH.
        tables: The cascade, laid out for `planes`.
        start_stage: The first stage to run.
        stop_stage: The stage to stop before.
        initial_scores: At least VECTOR_WIDTH scores from before `start_stage`.

    Returns:
        Each window's score or REJECTED, and the total number of stages that it has passed.
    """
    is_active = load(_LANE_INDICES, 0, VECTOR_WIDTH) < window_count
    scores = load(initial_scores, 0, VECTOR_WIDTH)
    passed_counts = broadcast(np.int16(start_stage), VECTOR_WIDTH)
    for stage_index in range(np.uintp(start_stage), np.uintp(stop_stage)):
        stage = tables.stages[stage_index]
        if popcount(to_bitmask(is_active)) < stage["min_active"]:
            break
        scores = _add_stage_votes(goes_right, planes, offset, tables, stage, scores)
        is_active &= scores >= stage["threshold"]
        passed_counts = where(is_active, passed_counts + 1, passed_counts)
    return where(is_active, scores, REJECTED), passed_counts


@inlined
def scan_tile(
    goes_right: Callable,
    planes: Any,
    row_stride: int,
    tables: CascadeTables,
    stop_stage: int,
    maps: ScoreMaps,
    tile: np.void,
) -> None:
    """Run the vector code on every window of a stacked `tile`, at most until `stop_stage`."""
    initial_scores = maps.scores  # its first VECTOR_WIDTH elements belong to no window
    for lane in range(VECTOR_WIDTH):
        initial_scores[lane] = tile["score_bias"]
    clear_border(maps, tile)
    for column in range(0, tile["columns"], VECTOR_WIDTH):
        window_count = min(tile["columns"] - column, VECTOR_WIDTH)
        # Moving down, all but one row of a window is still in the cache.
        for row in range(tile["top"], tile["top"] + tile["rows"]):
            scores, passed_counts = run_vector_stages(
                goes_right,
                planes,
                row * row_stride + column,
                window_count,
                tables,
                np.intp(0),
                stop_stage,
                initial_scores,
            )
            map_offset = get_map_offset(maps.pitch, row, column)
            store(maps.scores, map_offset, scores)
            store(maps.passed_counts, map_offset, passed_counts)


@inlined
def _run_scalar_stage(
    goes_right: Callable,
    planes: np.ndarray,
    tables: CascadeTables,
    stage_index: int,
    maps: ScoreMaps,
    survivor_count: int,
) -> None:
    """Run a stage on each survivor that has not already passed it in the vector code."""
    stage = tables.stages[stage_index]
    for index in range(survivor_count):
        map_offset = maps.survivors[index, MAP_OFFSET]
        plane_offset = np.intp(maps.survivors[index, PLANE_OFFSET])
        if maps.passed_counts[map_offset] > stage_index:
            continue
        vote_sum = 0
        for tree in range(stage["tree_start"], stage["tree_stop"]):
            root = tables.roots[tree]
            child = np.uint16(0)
            while True:
                node = tables.nodes[root + child]
                branch = to_bitmask(goes_right(planes, plane_offset, node, 1))
                child = node["children"][branch]
                if child == 0:
                    break
            vote_sum += node["votes"][branch]
        score = np.float32(0) if stage["resets_score"] else maps.scores[map_offset]
        score += tables.stages["vote_unit"].dtype.type(vote_sum) * stage["vote_unit"]
        has_passed = score >= stage["threshold"]
        maps.scores[map_offset] = score if has_passed else np.float32(REJECTED)
        maps.passed_counts[map_offset] = stage_index + int(has_passed)


@inlined
def run_scalar_stages(
    goes_right: Callable,
    planes: Any,
    tables: CascadeTables,
    stop_stage: int,
    maps: ScoreMaps,
    survivor_count: int,
) -> int:
    """Run each survivor's remaining stages before `stop_stage`, and return the survivor count."""
    start_stage = stop_stage
    for index in range(survivor_count):
        start_stage = min(start_stage, maps.passed_counts[maps.survivors[index, MAP_OFFSET]])
    for stage_index in range(start_stage, stop_stage):
        _run_scalar_stage(goes_right, planes, tables, stage_index, maps, survivor_count)
        survivor_count = remove_rejected(maps, survivor_count)
    return survivor_count
