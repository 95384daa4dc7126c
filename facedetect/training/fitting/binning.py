"""Feature values and scores of training patches, computed by the detector's own kernels."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from facedetect.detection.forest import (
    ForestTables,
    make_feature_table,
    make_forest_tables,
    sum_stage_votes,
)
from facedetect.detection.scan.attentional_cascade import (
    CascadeTables,
    make_cascade_tables,
    run_vector_stages,
)
from facedetect.detection.scan.score_maps import REJECTED
from facedetect.features.channel_features import ChannelFeatures, compute_response, goes_right
from facedetect.features.feature_type import Features
from facedetect.features.packing import (
    BIN_COUNT,
    PackedWindows,
    integrate_windows,
    make_packed_windows,
    store_bins,
)
from facedetect.jit.decorators import kernel
from facedetect.jit.records import pack_records
from facedetect.jit.simd import VECTOR_WIDTH, load, store
from facedetect.jit.threads import map_on_threads
from facedetect.model.types import Cascade, Forest

# (n, height + 2, width + 2) int16 patches, and the indices of those to use.
type PatchSelection = tuple[np.ndarray, np.ndarray]

_PILOT_SIZE = 128  # patches of each class that determine the range of each feature's bins
_BIN_RANGE_STDS = 2.5  # that range, in standard deviations on either side of the mean
_CHUNK_SIZE = 128 * VECTOR_WIDTH  # patches per task


def add_stage_scores(
    patches: np.ndarray, scores: np.ndarray, stages: Cascade, threads: int
) -> np.ndarray:
    """Return the patches' `scores` after further `stages`; REJECTED for any that is rejected."""
    tables = make_cascade_tables(stages, stages.make_nodes().make_packed_fields())
    tables.stages["min_active"] = 1
    rows = np.flatnonzero(scores > REJECTED)
    active_scores = np.append(scores[rows], np.zeros(VECTOR_WIDTH, np.float32))
    _run_in_chunks(_score_patches, stages, patches, rows, threads, tables, active_scores)
    scores = scores.copy()
    scores[rows] = active_scores[: len(rows)]
    return scores


def add_forest_scores(
    bins: np.ndarray, scores: np.ndarray, forest: Forest, threads: int
) -> np.ndarray:
    """Return `scores` plus the forest's votes for (features, windows) `bins`, without rejection."""
    tables = make_forest_tables(forest)
    padded_scores = np.append(scores, np.zeros(VECTOR_WIDTH, np.float32))

    def score_chunk(start: int) -> None:
        _score_bins(bins, start, min(start + _CHUNK_SIZE, len(scores)), tables, padded_scores)

    list(map_on_threads(score_chunk, range(0, len(scores), _CHUNK_SIZE), threads))
    return padded_scores[: len(scores)]


def bin_responses(
    cascade: Cascade, selections: list[PatchSelection], features: Features, threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """Quantize the values of `features` on patches of the cascade's window.

    The number of rows in each selection must be a multiple of VECTOR_WIDTH.

    Returns:
        The (features, windows) uint8 bins, and the (features, BIN_COUNT) upper edge of each bin.
    """
    untrained_forest = Forest(cascade.window, cascade.box, patches=cascade.patches)
    forest = attach_features(untrained_forest, features, selections)
    bins = np.empty((len(features.weights), sum(len(rows) for _, rows in selections)), np.uint8)
    start = 0
    for patches, rows in selections:
        fill_bins(forest, patches, rows, bins, start, threads)
        start += len(rows)
    bin_numbers = np.arange(1, BIN_COUNT + 1, dtype=np.float32)
    return bins, forest.bin_origins[:, None] + forest.bin_widths[:, None] * bin_numbers


def attach_features(
    forest: Forest,
    features: Features,
    selections: list[PatchSelection],
    pilot_size: int = _PILOT_SIZE,
) -> Forest:
    """Return `forest` with `features`, and bins fitted to `pilot_size` rows of each selection."""
    nodes = pack_records(ChannelFeatures(forest.window, features).make_packed_fields())
    pilot_patches = np.concatenate(
        [
            patches[rows[np.arange(pilot_size) * len(rows) // pilot_size]]
            for patches, rows in selections
        ]
    )
    values = np.empty((len(nodes), len(pilot_patches)), np.float32)
    rows = np.arange(len(pilot_patches))
    _run_in_chunks(_store_responses, forest, pilot_patches, rows, 1, nodes, values)
    origins, widths = compute_bin_edges(values.clip(-30000, 30000))
    # The detector's thresholds are integers.
    origins, widths = np.floor(origins), np.maximum(np.rint(widths), 1)
    return replace(forest, **features._asdict(), bin_origins=origins, bin_widths=widths)


def fill_bins(
    forest: Forest,
    patches: np.ndarray,
    rows: np.ndarray,
    bins: np.ndarray,
    start: int,
    threads: int,
) -> None:
    """Write the bins of the forest's features on `patches[rows]` to `bins[:, start:]`.

    The number of columns written is rounded up to a multiple of VECTOR_WIDTH.
    """
    feature_table = make_feature_table(forest)
    _run_in_chunks(_store_patch_bins, forest, patches, rows, threads, feature_table, bins, start)


def compute_bin_edges(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's lowest bin edge and bin width, from (features, windows) values."""
    widths = np.maximum(values.std(axis=1) * (2 * _BIN_RANGE_STDS / BIN_COUNT), 1e-6)
    return values.mean(axis=1) - widths * (BIN_COUNT / 2), widths


def _run_in_chunks(
    run_kernel: Callable,
    step: Cascade | Forest,
    patches: np.ndarray,
    rows: np.ndarray,
    threads: int,
    *arguments: object,
) -> None:
    """Call `run_kernel(patches, rows[:stop], start, workspace, *arguments)` for each chunk."""

    def run_chunk(start: int) -> None:
        workspace = make_packed_windows(step.window, step.layout)
        run_kernel(patches, rows[: start + _CHUNK_SIZE], start, workspace, *arguments)

    list(map_on_threads(run_chunk, range(0, len(rows), _CHUNK_SIZE), threads))


@kernel
def _score_patches(
    patches: np.ndarray,
    rows: np.ndarray,
    start: int,
    packed: PackedWindows,
    tables: CascadeTables,
    scores: np.ndarray,
) -> None:
    zero = np.intp(0)  # a literal would compile another specialization of `run_lanes`
    stage_count = len(tables.stages)
    for offset in range(start, len(rows), VECTOR_WIDTH):
        integrate_windows(patches, rows[offset:], packed)
        count = min(len(rows) - offset, VECTOR_WIDTH)
        new_scores, _ = run_vector_stages(
            goes_right, packed.planes, zero, count, tables, zero, stage_count, scores[offset:]
        )
        store(scores, offset, new_scores)


@kernel
def _store_responses(
    patches: np.ndarray,
    rows: np.ndarray,
    start: int,
    packed: PackedWindows,
    nodes: np.ndarray,
    values: np.ndarray,
) -> None:
    for offset in range(start, len(rows), VECTOR_WIDTH):
        integrate_windows(patches, rows[offset:], packed)
        for index in range(len(nodes)):
            responses = compute_response(packed.planes, 0, nodes[index], VECTOR_WIDTH)
            store(values[index], offset, responses)


@kernel
def _store_patch_bins(
    patches: np.ndarray,
    rows: np.ndarray,
    start: int,
    packed: PackedWindows,
    features: np.ndarray,
    bins: np.ndarray,
    first_column: int,
) -> None:
    for offset in range(start, len(rows), VECTOR_WIDTH):
        integrate_windows(patches, rows[offset:], packed)
        for index in range(len(features)):
            store_bins(bins[index], first_column + offset, packed.planes, features[index])


@kernel
def _score_bins(
    bins: np.ndarray, start: int, stop: int, tables: ForestTables, scores: np.ndarray
) -> None:
    for offset in range(start, stop, VECTOR_WIDTH):
        for stage in tables.stages:
            votes = sum_stage_votes(bins, offset, tables, stage)
            store(scores, offset, load(scores, offset, VECTOR_WIDTH) + votes)
