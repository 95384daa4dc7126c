"""Rescoring the few detections that pass the scan with a forest.

Each detection's window is extracted from the image again: aligned, at a higher resolution and in
color, which would be too slow for a scan. Windows are scored VECTOR_WIDTH at a time. The trees
share their features, so each feature is computed once and quantized to a byte, and a node is then
one vector comparison.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from facedetect.features.channel_features import ChannelFeatures
from facedetect.features.packing import (
    PackedWindows,
    integrate_windows,
    make_packed_windows,
    store_bins,
)
from facedetect.features.patches import extract_patches
from facedetect.imaging.pyramid import Octaves
from facedetect.jit.decorators import inlined, kernel
from facedetect.jit.records import pack_records
from facedetect.jit.simd import (
    VECTOR_WIDTH,
    Vector,
    allocate_aligned,
    allocate_on_stack,
    broadcast,
    cast,
    load,
    store,
    to_bitmask,
    where,
)
from facedetect.jit.threads import WorkspacePool
from facedetect.model.types import Forest

_LANE_INDICES = np.arange(VECTOR_WIDTH)
_NODE_BUFFER_SIZE = 2**Forest.MAX_DEPTH * VECTOR_WIDTH


class ForestTables(NamedTuple):
    """A forest in the record layout that the kernels read. See `make_forest_tables`."""

    # The record type encodes the tree depth, so the loops over a tree's nodes are unrolled and its
    # votes stay in registers.
    trees: np.ndarray
    stages: np.ndarray


class _Workspace(NamedTuple):
    patches: np.ndarray  # one row per Patch
    windows: np.ndarray  # (VECTOR_WIDTH, height + 2, width + 2) pixels
    packed: PackedWindows
    bins: np.ndarray  # (features, VECTOR_WIDTH)
    scores: np.ndarray  # (VECTOR_WIDTH,)


class ForestScorer:
    """Runs a forest. It is thread-safe."""

    def __init__(self, forest: Forest) -> None:
        self._kernel_arguments = (
            make_feature_table(forest),
            make_forest_tables(forest),
            float(forest.prior_score_weight),
            float(forest.early_accept_threshold or np.inf),
        )
        self._workspaces = WorkspacePool(partial(_make_workspace, forest))

    def __call__(self, octaves: Octaves, detections: np.ndarray) -> np.ndarray:
        """Return the detections that pass, with their new scores. Overwrites `detections`."""
        kept_count = self._workspaces.call(
            _rescore_detections, octaves, detections, *self._kernel_arguments
        )
        return detections[:kept_count]


def make_feature_table(forest: Forest) -> np.ndarray:
    """Return one record per feature, in the layout that `store_bins` reads."""
    fields = ChannelFeatures(forest.window, forest.features).make_packed_fields()
    return pack_records(
        fields | {"bin_origin": forest.bin_origins, "inverse_bin_width": 1 / forest.bin_widths}
    )


def make_forest_tables(forest: Forest) -> ForestTables:
    """Return the tree and stage records, with votes quantized to multiples of a `vote_unit`.

    Each stage's `vote_unit` makes a vote fit 8 bits and the sum of the stage's votes fit 16 bits.
    """
    tree_stops = np.cumsum(forest.stage_sizes)
    tree_starts = tree_stops - forest.stage_sizes
    votes = forest.votes.astype(np.float32)
    max_votes = np.maximum.reduceat(abs(votes).max(axis=1, initial=1e-6), tree_starts)
    vote_units = max_votes / np.minimum(127, 32_767 // forest.stage_sizes).astype(np.float32)
    tree_vote_units = np.repeat(vote_units, forest.stage_sizes)[:, None]
    trees = {
        "feature_indices": forest.feature_indices,
        "split_bins": forest.split_bins.view(np.int8),
        "votes": np.rint(votes / tree_vote_units).astype(np.int8),
    }
    max_features = np.maximum.reduceat(forest.feature_indices.max(axis=1, initial=0), tree_starts)
    skipped_fractions = 1 - tree_stops / len(votes)
    stages = {
        "tree_start": tree_starts,
        "tree_stop": tree_stops,
        # The number of leading features that this stage and the earlier ones read.
        "feature_count": np.maximum.accumulate(max_features).astype(int) + 1,
        "vote_unit": vote_units,
        "threshold": forest.stage_thresholds,
        "accept_bonus": (forest.early_accept_bonus * skipped_fractions).astype(np.float32),
    }
    return ForestTables(pack_records(trees), pack_records(stages))


def _make_workspace(forest: Forest) -> _Workspace:
    width, height = forest.window
    bins = allocate_aligned(len(forest.bin_origins) * VECTOR_WIDTH, np.uint8)
    return _Workspace(
        patches=np.array(forest.layout, float),
        windows=np.zeros((VECTOR_WIDTH, height + 2, width + 2), np.int16),
        packed=make_packed_windows(forest.window, forest.layout),
        bins=bins.reshape(-1, VECTOR_WIDTH),
        scores=np.zeros(VECTOR_WIDTH, np.float32),
    )


@inlined
def sum_stage_votes(bins: np.ndarray, column: int, tables: ForestTables, stage: np.void) -> Vector:
    """Return the sum of a stage's votes for VECTOR_WIDTH windows.

    Every node of a tree is evaluated, from the leaves up, and selects one of its children's votes.
    This has no branches, so it vectorizes.

    Args:
        bins: (features, windows) quantized feature values.
        column: The column of the first window in `bins`.
        tables: The forest.
        stage: A record of `tables.stages`.
    """
    node_count = len(tables.trees[0]["feature_indices"])
    upper_node_count = node_count // 2  # nodes whose children are not leaves
    node_votes = allocate_on_stack(np.int8, _NODE_BUFFER_SIZE)
    total = broadcast(np.int16(0), VECTOR_WIDTH)
    for tree in tables.trees[stage["tree_start"] : stage["tree_stop"]]:
        features, split_bins, votes = tree["feature_indices"], tree["split_bins"], tree["votes"]
        # Indices are unsigned to avoid numba's check for negative indices.
        for leaf_pair in range(np.uintp(node_count - upper_node_count)):
            node = leaf_pair + np.uintp(upper_node_count)
            left_leaf = leaf_pair + leaf_pair
            is_right = _is_above_split(bins, column, features[node], split_bins[node])
            vote = where(is_right, votes[left_leaf + np.uintp(1)], votes[left_leaf])
            store(node_votes, node * VECTOR_WIDTH, vote)
        for reverse_index in range(np.uintp(upper_node_count)):
            node = np.uintp(upper_node_count - 1) - reverse_index
            is_right = _is_above_split(bins, column, features[node], split_bins[node])
            left_offset = (2 * np.intp(node) + 1) * VECTOR_WIDTH
            right_vote = load(node_votes, left_offset + VECTOR_WIDTH, VECTOR_WIDTH)
            left_vote = load(node_votes, left_offset, VECTOR_WIDTH)
            store(node_votes, node * VECTOR_WIDTH, where(is_right, right_vote, left_vote))
        total += cast(load(node_votes, 0, VECTOR_WIDTH), np.int16)
    return cast(total, np.float32) * stage["vote_unit"]


@inlined
def _is_above_split(bins: np.ndarray, column: int, feature: int, split_bin: int) -> Vector:
    return cast(load(bins, feature * bins.shape[1] + column, VECTOR_WIDTH), np.int8) > split_bin


@kernel
def _rescore_detections(
    octaves: Octaves,
    detections: np.ndarray,
    features: np.ndarray,
    tables: ForestTables,
    prior_score_weight: float,
    early_accept_threshold: float,
    workspace: _Workspace,
) -> int:
    """Move the detections that pass to the start of `detections`, and return their count."""
    patches, windows, packed, bins, score_buffer = workspace
    kept_count = 0
    for start in range(0, len(detections), VECTOR_WIDTH):
        batch_size = min(len(detections) - start, VECTOR_WIDTH)
        for lane in range(batch_size):
            extract_patches(octaves, detections[start + lane], patches, windows[lane])
            score_buffer[lane] = detections[start + lane]["score"] * prior_score_weight
        integrate_windows(windows, _LANE_INDICES[:batch_size], packed)

        scores = load(score_buffer, 0, VECTOR_WIDTH)
        active_mask = (1 << batch_size) - 1
        is_accepted = scores > np.inf  # false in every lane
        binned_count = 0
        for stage in tables.stages:
            for feature in range(binned_count, stage["feature_count"]):
                store_bins(bins, feature * VECTOR_WIDTH, packed.planes, features[feature])
            binned_count = stage["feature_count"]
            totals = scores + sum_stage_votes(bins, 0, tables, stage)
            totals = where(totals >= early_accept_threshold, totals + stage["accept_bonus"], totals)
            scores = where(is_accepted, scores, totals)
            is_accepted = scores >= early_accept_threshold
            active_mask &= to_bitmask(is_accepted | (scores >= stage["threshold"]))
            if not active_mask & ~to_bitmask(is_accepted):
                break

        store(score_buffer, 0, scores)
        for lane in range(batch_size):
            if active_mask >> lane & 1:
                detections[kept_count] = detections[start + lane]
                detections[kept_count]["score"] = score_buffer[lane]
                kept_count += 1
    return kept_count
