"""Running a cascade at every position and scale of an image.

Each tile of a pyramid level is resampled, converted to integral images and scanned in one pass, so
a whole level is never in memory.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from facedetect.detection.scan.attentional_cascade import (
    CascadeTables,
    make_cascade_tables,
    scan_tile,
)
from facedetect.detection.scan.compaction import (
    Batch,
    Segments,
    make_batch,
    plan_segments,
    run_segments,
)
from facedetect.detection.scan.score_maps import (
    MAP_OFFSET,
    PLANE_OFFSET,
    STACKED_TILE_DTYPE,
    ScoreMaps,
    get_map_offset,
    make_score_maps,
)
from facedetect.detection.scan.tiles import compute_bias_fraction, map_tile_chunks, plan_level_tiles
from facedetect.features.feature_type import FeatureType
from facedetect.geometry import DETECTION_DTYPE
from facedetect.imaging.pyramid import MAX_STACK_ROWS, MAX_TILE_ROWS, TILE_DTYPE, Octaves
from facedetect.jit.decorators import inlined, kernel
from facedetect.jit.records import concatenate_records
from facedetect.jit.threads import WorkspacePool
from facedetect.model.types import Cascade

MAX_STACK_WINDOWS = 6000  # keeps a stack of tiles within the cache
MIN_WORKSPACE_WIDTH = 8192  # pixels; wider images get separate workspaces
OPENCV_THRESHOLD_EPSILON = np.float32(1e-5)  # OpenCV subtracts this from each stage's threshold


# A window that passed: its tile's index, its top-left corner in the level's pixels, and its score.
WINDOW_DTYPE = np.dtype([("tile", "i8"), ("corner", "i8", 2), ("score", "f8")])


class _Layout(NamedTuple):
    """The cascade, laid out for the planes of one window stride."""

    tables: CascadeTables
    segments: Segments
    geometry: Any
    stacking_gap: int  # see `FeatureType.stacking_gap`


class _Workspace(NamedTuple):
    buffers: Any  # from `FeatureType.make_buffers`
    maps: ScoreMaps
    stack: np.ndarray  # STACKED_TILE_DTYPE records
    batch: Batch
    skips_next_window: np.ndarray  # per row: whether OpenCV skips the next tile's first window
    windows: np.ndarray  # the output buffer, of WINDOW_DTYPE records


class SlidingWindow:
    """Finds the windows that pass a cascade of any feature type. It is thread-safe.

    Args:
        cascade: The cascade to run.
        small_level_score_bias: How much lower the thresholds are on the smallest pyramid levels.
            The reported scores do not include it.
    """

    def __init__(self, cascade: Cascade, small_level_score_bias: float = 0.0) -> None:
        feature_type = cascade.feature_type
        self._box = tuple(map(float, cascade.box))
        self._stage_count = len(cascade.stage_sizes)
        self._score_bias = float(small_level_score_bias)
        self._score_normalization = (0.0, 1.0)
        if not feature_type.accumulates_scores:
            self._score_normalization = _compute_score_normalization(cascade)
            cascade = _apply_opencv_rules(cascade)
        self._nodes = cascade.make_nodes()
        self._variance_stage_count = int(feature_type.rejects_low_variance)
        segments = plan_segments(cascade, self._nodes.packing_cost + self._variance_stage_count)
        self._score_dtype = segments.tables.stages["vote_unit"].dtype
        stacking_gap = self._nodes.stacking_gap
        self._layouts = tuple(
            _Layout(make_cascade_tables(cascade, node_fields), segments, geometry, stacking_gap)
            for node_fields, geometry in self._nodes.make_layouts()
        )
        self._scan_kernel = _make_scan_kernel(feature_type)
        self._get_pool_for_width = cache(
            lambda width: WorkspacePool(partial(self._make_workspace, width))
        )

    def plan_tiles(self, region: tuple[float, ...], scales: list[float]) -> np.ndarray:
        """Return the tiles for `region` at each of `scales`. See `plan_level_tiles`."""
        levels = [(scale, self._nodes.get_stride(scale)) for scale in scales]
        return plan_level_tiles(region, levels, self._box, self._nodes.max_tile_columns)

    def find_windows(
        self, octaves: Octaves, tiles: np.ndarray, threads: int | None = 1
    ) -> np.ndarray:
        """Return a WINDOW_DTYPE record for each window of `tiles` that passes the cascade."""

        def scan_chunk(chunk: range, workspace: _Workspace) -> np.ndarray:
            parts: list[np.ndarray] = []
            next_tile = chunk.start
            while next_tile < chunk.stop or not parts:  # an empty chunk gives one empty part
                next_tile, window_count = self._scan_kernel(
                    octaves,
                    tiles[: chunk.stop],
                    next_tile,
                    self._layouts,
                    self._score_bias,
                    workspace,
                )
                parts.append(workspace.windows[:window_count].copy())
            return concatenate_records(parts)

        scan_in_workspace = partial(self._get_workspace_pool(octaves).call, scan_chunk)
        return concatenate_records(map_tile_chunks(scan_in_workspace, tiles, threads))

    def find_detections(self, octaves: Octaves, tiles: np.ndarray) -> np.ndarray:
        """Return the result of `find_windows` as DETECTION_DTYPE records, in image pixels."""
        windows = self.find_windows(octaves, tiles)
        detections = np.zeros(len(windows), DETECTION_DTYPE)
        _convert_to_detections(tiles, windows, self._box, self._score_normalization, detections)
        return detections

    def count_stages_passed(self, octaves: Octaves, tile: np.void) -> np.ndarray:
        """Return how many stages each window of `tile` passes, with shape (rows, columns)."""

        def scan_single_tile(workspace: _Workspace) -> np.ndarray:
            tiles = np.array([tile], TILE_DTYPE)
            self._scan_kernel(octaves, tiles, 0, self._layouts, self._score_bias, workspace)
            rows, columns = np.indices((tile["rows"], tile["columns"]))
            return workspace.maps.passed_counts[get_map_offset(workspace.maps.pitch, rows, columns)]

        passed_counts = self._get_workspace_pool(octaves).call(scan_single_tile)
        return (passed_counts - self._variance_stage_count).clip(0)

    def compute_response_map(self, octaves: Octaves, tile: np.void) -> np.ndarray:
        """Return the fraction of the stages that each window of `tile` passes: (rows, columns)."""
        return self.count_stages_passed(octaves, tile) / self._stage_count

    def _get_workspace_pool(self, octaves: Octaves) -> WorkspacePool[_Workspace]:
        return self._get_pool_for_width(max(MIN_WORKSPACE_WIDTH, 1 << octaves.size[0].bit_length()))

    def _make_workspace(self, width: int) -> _Workspace:
        column_count = self._nodes.max_tile_columns
        return _Workspace(
            buffers=self._nodes.make_buffers(width),
            maps=make_score_maps(MAX_STACK_ROWS, column_count, self._score_dtype),
            stack=np.zeros(MAX_STACK_ROWS, STACKED_TILE_DTYPE),
            batch=make_batch(self._score_dtype),
            skips_next_window=np.zeros(MAX_TILE_ROWS, np.bool_),
            windows=np.empty(2 * MAX_TILE_ROWS * column_count, WINDOW_DTYPE),
        )


def _compute_score_normalization(cascade: Cascade) -> tuple[float, float]:
    """Return the (offset, divisor) that map an OpenCV cascade's last stage sum to a score.

    Such a cascade's output is nearly binary, so the evidence for an object is the number of windows
    that agree. A window's own score is its margin over the last threshold, scaled to be small.
    """
    last_stage = cascade.slice_stages(-1, len(cascade.stage_sizes))
    vote_spread = float(np.linalg.norm(np.diff(last_stage.votes.astype(float))))
    threshold = float(last_stage.stage_thresholds.sum())  # 0 if training has added no stage yet
    return threshold, vote_spread or 1.0


def _apply_opencv_rules(cascade: Cascade) -> Cascade:
    """Return `cascade` with OpenCV's threshold epsilon, and any variance test as a first stage."""
    cascade = replace(cascade, stage_thresholds=cascade.stage_thresholds - OPENCV_THRESHOLD_EPSILON)
    if not cascade.feature_type.rejects_low_variance:
        return cascade
    # The stage is one stump on an empty feature, which goes right unless the variance is too low.
    arrays: dict[str, Any] = {
        name: np.zeros((0 if name == "subsets" else 1, *array.shape[1:]), array.dtype)
        for name, array in cascade.get_arrays().items()
    }
    variance_stage = replace(cascade, **arrays)
    variance_stage.votes[0, 1] = 1
    variance_stage.tree_sizes[0] = 1
    variance_stage.stage_sizes[0] = 1
    variance_stage.stage_thresholds[0] = 1
    variance_stage.stage_margins[0] = np.inf
    return variance_stage.append_stages(cascade)


@inlined
def _remove_skipped_windows(
    tile: np.void, workspace: _Workspace, survivor_count: int, first_stage: int
) -> int:
    """Remove the survivors that OpenCV would not evaluate, and return the new survivor count.

    OpenCV skips the window after one that stage `first_stage` rejects. A window is therefore
    skipped if the run of such rejections directly before it has an odd length.
    """
    maps = workspace.maps
    index = 0
    kept_count = 0
    for row in range(tile["rows"]):
        row_start = get_map_offset(maps.pitch, row, 0)
        row_stop = row_start + tile["columns"]
        skips_first_window = workspace.skips_next_window[row] & (tile["column"] > 0)
        while True:  # over the row's survivors, and then the position just past its end
            offset = row_stop
            if index < survivor_count:
                offset = min(np.intp(maps.survivors[index, MAP_OFFSET]), row_stop)
            run_start = offset
            while run_start > row_start and maps.passed_counts[run_start - 1] == first_stage:
                run_start -= 1
            continues_previous_tile = skips_first_window & (run_start == row_start)
            is_skipped = (offset - run_start + int(continues_previous_tile)) & 1
            if offset == row_stop:
                break
            maps.survivors[kept_count, MAP_OFFSET] = offset
            maps.survivors[kept_count, PLANE_OFFSET] = maps.survivors[index, PLANE_OFFSET]
            kept_count += 1 - is_skipped
            index += 1
        workspace.skips_next_window[row] = is_skipped
    return kept_count


@inlined
def _plan_stack(
    octaves: Octaves, tiles: np.ndarray, stacking_gap: int, score_bias: float, stack: np.ndarray
) -> int:
    """Fill `stack` with as many leading `tiles` as fit, at least one, and return their count."""
    top = 0
    window_count = 0
    for index in range(len(tiles)):
        tile, stacked_tile = tiles[index], stack[index]
        window_count += tile["rows"] * tile["columns"]
        if index and (window_count > MAX_STACK_WINDOWS or top + tile["rows"] >= MAX_STACK_ROWS):
            return index
        stacked_tile["top"] = top
        stacked_tile["rows"] = tile["rows"]
        stacked_tile["columns"] = tile["columns"]
        stacked_tile["score_bias"] = score_bias * compute_bias_fraction(octaves, tile)
        top += tile["rows"] + stacking_gap
    return len(tiles)


@inlined
def _store_windows(
    tiles: np.ndarray,
    first_tile: int,
    stack: np.ndarray,
    maps: ScoreMaps,
    row_stride: int,
    windows: np.ndarray,
) -> None:
    """Fill `windows` from the survivors of the stack that starts with `tiles[first_tile]`."""
    stack_index = 0
    for index in range(len(windows)):
        row, column = divmod(np.intp(maps.survivors[index, PLANE_OFFSET]), row_stride)
        while row >= stack[stack_index]["top"] + stack[stack_index]["rows"]:
            stack_index += 1
        tile, stacked_tile = tiles[first_tile + stack_index], stack[stack_index]
        window = windows[index]
        window["corner"][0] = (tile["column"] + column) * tile["stride"]
        window["corner"][1] = (tile["row"] + row - stacked_tile["top"]) * tile["stride"]
        window["tile"] = first_tile + stack_index
        biased_score = maps.scores[maps.survivors[index, MAP_OFFSET]]
        window["score"] = biased_score - stacked_tile["score_bias"]


@cache
def _make_scan_kernel(feature_type: type[FeatureType]) -> Callable:
    """Return the kernel for `feature_type`. A closure compiles a second faster than a wrapper."""
    fill_tile = feature_type.fill_tile
    pack_windows = feature_type.pack_windows
    goes_right = feature_type.goes_right
    skips_windows = not feature_type.accumulates_scores
    first_trained_stage = int(feature_type.rejects_low_variance)

    @kernel
    def scan_tiles(
        octaves: Octaves,
        tiles: np.ndarray,
        next_tile: int,
        layouts: tuple,
        score_bias: float,
        workspace: _Workspace,
    ) -> tuple[int, int]:
        """Scan `tiles[next_tile:]` until another stack might overflow `workspace.windows`.

        Returns:
            The index of the first tile that was not scanned, and the number of windows stored.
        """
        maps = workspace.maps
        window_count = 0
        while next_tile < len(tiles) and window_count <= len(workspace.windows) // 2:
            layout_index = min(tiles[next_tile]["stride"], len(layouts)) - 1
            tables, segments, geometry, stacking_gap = layouts[layout_index]
            stack_size = _plan_stack(
                octaves, tiles[next_tile:], stacking_gap, score_bias, workspace.stack
            )
            stack = workspace.stack[:stack_size]
            for index in range(stack_size):
                tile = tiles[next_tile + index]
                planes, packed_planes, row_stride = fill_tile(
                    octaves, tile, stack[index]["top"], geometry, workspace.buffers
                )
                scan_tile(
                    goes_right, planes, row_stride, tables, segments.starts[0], maps, stack[index]
                )
            source = planes, geometry, packed_planes, row_stride
            survivor_count = run_segments(
                goes_right, pack_windows, source, tables, maps, stack, segments, workspace.batch
            )
            if skips_windows:  # these feature types have one tile per stack
                survivor_count = _remove_skipped_windows(
                    tile, workspace, survivor_count, first_trained_stage
                )
            windows = workspace.windows[window_count : window_count + survivor_count]
            _store_windows(tiles, next_tile, stack, maps, row_stride, windows)
            next_tile += stack_size
            window_count += survivor_count
        return next_tile, window_count

    return scan_tiles


@kernel
def _convert_to_detections(
    tiles: np.ndarray,
    windows: np.ndarray,
    object_box: tuple,
    score_normalization: tuple,
    detections: np.ndarray,
) -> None:
    score_offset, score_divisor = score_normalization
    for index in range(len(windows)):
        window = windows[index]
        tile = tiles[window["tile"]]
        box = detections[index]["box"]
        box[0] = tile["x"] + (window["corner"][0] + object_box[0]) * tile["scale"]
        box[1] = tile["y"] + (window["corner"][1] + object_box[1]) * tile["scale"]
        box[2] = object_box[2] * tile["scale"]
        box[3] = object_box[3] * tile["scale"]
        detections[index]["score"] = (window["score"] - score_offset) / score_divisor
