"""The pooled fern scan: every fern at every position, pooled, then local maxima.

A fern is FERN_DEPTH threshold stumps, whose outcomes index a table of votes. One byte shuffle
reads that table for a whole vector of positions, so no window is worth rejecting early, and the
scan has no branch and no gather.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from facedetect.detection.scan.tiles import compute_bias_fraction, plan_level_tiles
from facedetect.features.byte_planes import (
    BYTE_PLANE_COUNT,
    PlaneBuffers,
    fill_planes,
    make_plane_buffers,
)
from facedetect.features.channels import CELL_SIZE, get_window_cells
from facedetect.geometry import DETECTION_DTYPE, logistic
from facedetect.imaging.pyramid import MAX_TILE_ROWS, TILE_DTYPE, Octaves
from facedetect.jit.byte_lookup import TABLE_SIZE, look_up_bytes
from facedetect.jit.decorators import inlined, kernel
from facedetect.jit.records import concatenate_records, pack_records
from facedetect.jit.simd import (
    VECTOR_WIDTH,
    allocate_aligned,
    broadcast,
    cast,
    load,
    popcount,
    store,
    to_bitmask,
    where,
)
from facedetect.jit.threads import WorkspacePool
from facedetect.model.format_constants import FERN_TILE_COLUMNS
from facedetect.model.types import FernScan

FERN_DEPTH = FernScan.DEPTH  # kernels cannot read class attributes
POOL_SIZE = FernScan.POOL_SIZE
_GROUP_SIZE = 4  # ferns whose votes are summed in one byte
_BLOCK_SIZE = 128  # positions that share the loads of a stump's offsets and threshold
_MIN_SCORE = -(2**15)
_RESPONSE_MAP_TEMPERATURE = 2.0  # in log-odds; keeps the scores of the background visible


class _FernTables(NamedTuple):
    """A FernScan as the kernels read it."""

    ferns: np.ndarray  # records of `boxes`, `thresholds` and `votes`; a multiple of _GROUP_SIZE
    window_cells: tuple[int, int]
    box: tuple[float, ...]
    threshold: float
    vote_scale: float
    score_offset: float
    small_level_score_bias: float


class _Workspace(NamedTuple):
    buffers: PlaneBuffers
    planes: np.ndarray  # `buffers.planes` as int8
    offsets: np.ndarray  # (ferns, FERN_DEPTH, 2): each box's offset in the current tile's planes
    votes: np.ndarray  # int16: the sum of the ferns' votes at each position
    scores: np.ndarray  # int16: the pooled sums, after a border of one row and one position
    detections: np.ndarray


class FernScanner:
    """Finds the windows that pass a fern scan. It is thread-safe.

    Args:
        scan: The ferns to run. If it has none, every window passes.
        small_level_score_bias: How much lower the threshold is on the smallest pyramid levels.
            The reported scores do not include it.
    """

    def __init__(self, scan: FernScan, small_level_score_bias: float = 0.0) -> None:
        padding = -len(scan.votes) % _GROUP_SIZE  # the added ferns vote 0
        padded_fields = {}
        for name in FernScan.FERN_FIELDS:
            array = getattr(scan, name)
            padded_fields[name] = np.pad(array, [(0, padding)] + [(0, 0)] * (array.ndim - 1))
        self._tables = _FernTables(
            pack_records(padded_fields),
            get_window_cells(scan.window),
            tuple(map(float, scan.box)),
            float(scan.stage_thresholds.max(initial=-np.inf)),
            float(scan.vote_scale),
            float(scan.score_offset),
            float(small_level_score_bias),
        )
        self._workspaces = WorkspacePool(partial(_make_workspace, self._tables))

    def plan_tiles(self, region: tuple[float, ...], scales: list[float]) -> np.ndarray:
        """Return the tiles for `region` at each of `scales`. See `plan_level_tiles`."""
        levels = [(scale, CELL_SIZE) for scale in scales]
        return plan_level_tiles(region, levels, self._tables.box, FERN_TILE_COLUMNS)

    def find_detections(self, octaves: Octaves, tiles: np.ndarray) -> np.ndarray:
        """Return a DETECTION_DTYPE record for each local maximum that reaches the threshold."""

        def scan_tiles(workspace: _Workspace) -> np.ndarray:
            parts: list[np.ndarray] = []
            done_count = 0
            while done_count < len(tiles) or not parts:
                done_count, count = _scan_tiles(octaves, tiles, done_count, self._tables, workspace)
                parts.append(workspace.detections[:count].copy())
            return concatenate_records(parts)

        return self._workspaces.call(scan_tiles)

    def compute_scores(self, octaves: Octaves, tile: np.void) -> np.ndarray:
        """Return the score of every window of `tile`, with shape (rows, columns)."""

        def score_tile(workspace: _Workspace) -> np.ndarray:
            _scan_tiles(octaves, np.array([tile], TILE_DTYPE), 0, self._tables, workspace)
            pitch = tile["columns"] + self._tables.window_cells[0]
            totals = workspace.scores[pitch + 1 :][: tile["rows"] * pitch].reshape(-1, pitch)
            return totals[:, : tile["columns"]] * self._tables.vote_scale

        return self._workspaces.call(score_tile) + self._tables.score_offset

    def compute_response_map(self, octaves: Octaves, tile: np.void) -> np.ndarray:
        """Return `compute_scores` mapped to (0, 1). A window at the threshold gets 0.5."""
        margins = self.compute_scores(octaves, tile) - self._tables.threshold
        return logistic(margins / _RESPONSE_MAP_TEMPERATURE)

    def extract_windows(self, octaves: Octaves, boxes: np.ndarray) -> np.ndarray:
        """Return the (n, planes, rows, columns) int8 planes of the windows around (n, 4) boxes."""
        columns, rows = self._tables.window_cells
        windows = np.empty((len(boxes), BYTE_PLANE_COUNT, rows, columns), np.int8)
        boxes = np.ascontiguousarray(boxes, float)
        self._workspaces.call(_extract_windows, octaves, boxes, self._tables, windows)
        return windows


def _make_workspace(tables: _FernTables) -> _Workspace:
    columns, rows = tables.window_cells
    buffers = make_plane_buffers(FERN_TILE_COLUMNS + columns, MAX_TILE_ROWS + rows)
    return _Workspace(
        buffers,
        buffers.planes.view(np.int8),
        np.zeros((len(tables.ferns), FERN_DEPTH, 2), np.intp),
        allocate_aligned(buffers.plane_stride, np.int16),
        allocate_aligned(buffers.plane_stride, np.int16),
        np.zeros(2 * FERN_TILE_COLUMNS * MAX_TILE_ROWS, DETECTION_DTYPE),  # half holds any tile's
    )


@inlined
def _sum_votes(ferns: np.ndarray, pitch: int, position_count: int, workspace: _Workspace) -> None:
    """Fill `workspace.votes`. The loops over a group and a fern unroll, having constant lengths."""
    planes, offsets, plane_stride = (
        workspace.planes,
        workspace.offsets,
        workspace.buffers.plane_stride,
    )
    for fern in range(len(ferns)):
        for level in range(FERN_DEPTH):
            for side in range(2):
                box = ferns[fern]["boxes"][level, side]
                row_offset = np.intp(box[0]) * plane_stride + np.intp(box[2]) * pitch
                offsets[fern, level, side] = row_offset + np.intp(box[1])
    for start in range(0, position_count, _BLOCK_SIZE):
        total = broadcast(np.int16(0), _BLOCK_SIZE)
        for group in range(np.uintp(0), np.uintp(len(ferns)), np.uintp(_GROUP_SIZE)):
            group_total = broadcast(np.int8(0), _BLOCK_SIZE)
            for member in range(np.uintp(_GROUP_SIZE)):
                fern = group + member
                leaf = broadcast(np.int8(0), _BLOCK_SIZE)
                for level in range(FERN_DEPTH):
                    feature = load(planes, start + offsets[fern, level, 0], _BLOCK_SIZE)
                    feature -= load(planes, start + offsets[fern, level, 1], _BLOCK_SIZE)
                    is_above = feature > ferns[fern]["thresholds"][level]
                    leaf += leaf + where(is_above, np.int8(1), np.int8(0))
                group_total += look_up_bytes(load(ferns[fern]["votes"], 0, TABLE_SIZE), leaf)
            total += cast(group_total, np.int16)
        store(workspace.votes, start, total)


@inlined
def _pool_votes(pitch: int, column_count: int, row_count: int, workspace: _Workspace) -> None:
    """Fill `workspace.scores` with sums over POOL_SIZE x POOL_SIZE positions, and border them."""
    votes, scores = workspace.votes, workspace.scores
    for index in range(0, row_count * pitch, VECTOR_WIDTH):
        total = broadcast(np.int16(0), VECTOR_WIDTH)
        for row in range(POOL_SIZE):
            for column in range(POOL_SIZE):
                total += load(votes, index + row * pitch + column, VECTOR_WIDTH)
        store(scores, index + pitch + 1, total)
    for index in range(np.uintp(pitch + 1)):
        scores[index] = scores[index + np.uintp((row_count + 1) * pitch + 1)] = _MIN_SCORE
    for row in range(1, row_count + 1):  # positions past the tile's last column are no windows
        for index in range(np.uintp(row * pitch + column_count), np.uintp((row + 1) * pitch)):
            scores[index + np.uintp(1)] = _MIN_SCORE


@inlined
def _score_tile(octaves: Octaves, tile: np.void, tables: _FernTables, workspace: _Workspace) -> int:
    """Fill `workspace.scores` for a tile, and return the distance between its rows."""
    window_columns, window_rows = tables.window_cells
    pitch = fill_planes(
        octaves,
        (tile["x"], tile["y"]),
        tile["scale"],
        tile["columns"] + window_columns - 1,
        tile["rows"] + window_rows - 1,
        workspace.buffers,
    )
    _sum_votes(tables.ferns, pitch, (tile["rows"] + POOL_SIZE - 1) * pitch, workspace)
    _pool_votes(pitch, tile["columns"], tile["rows"], workspace)
    return pitch


@kernel
def _scan_tiles(
    octaves: Octaves, tiles: np.ndarray, start: int, tables: _FernTables, workspace: _Workspace
) -> tuple[int, int]:
    """Scan from `tiles[start]` until `workspace.detections` is half full.

    Returns the index of the next tile, and the number of detections.
    """
    scores, box, count = workspace.scores, tables.box, 0
    while start < len(tiles) and count <= len(workspace.detections) // 2:
        tile = tiles[start]
        start += 1
        pitch = _score_tile(octaves, tile, tables, workspace)
        threshold = tables.threshold - tables.small_level_score_bias * compute_bias_fraction(
            octaves, tile
        )
        min_total = (threshold - tables.score_offset) / tables.vote_scale
        min_total = math.ceil(min(max(min_total, _MIN_SCORE + 1), -_MIN_SCORE - 1))
        position_count = tile["rows"] * pitch
        for index in range(0, position_count, VECTOR_WIDTH):
            center = index + pitch + 1
            totals = load(scores, center, VECTOR_WIDTH)
            peaks = to_bitmask(totals >= min_total)
            if not peaks:
                continue
            if len(tables.ferns):
                for shift in (1, pitch - 1, pitch, pitch + 1):  # of equal neighbors, the first wins
                    earlier = load(scores, center - shift, VECTOR_WIDTH)
                    later = load(scores, center + shift, VECTOR_WIDTH)
                    peaks &= to_bitmask((totals > earlier) & (totals >= later))
            peaks &= (1 << min(position_count - index, VECTOR_WIDTH)) - 1
            while peaks:
                lane = popcount((peaks & -peaks) - 1)
                peaks &= peaks - 1
                row, column = divmod(index + lane, pitch)
                detection, scale = workspace.detections[count], tile["scale"]
                detection["box"][0] = tile["x"] + (column * CELL_SIZE + box[0]) * scale
                detection["box"][1] = tile["y"] + (row * CELL_SIZE + box[1]) * scale
                detection["box"][2], detection["box"][3] = box[2] * scale, box[3] * scale
                detection["score"] = scores[center + lane] * tables.vote_scale + tables.score_offset
                count += 1
    return start, count


@kernel
def _extract_windows(
    octaves: Octaves,
    boxes: np.ndarray,
    tables: _FernTables,
    windows: np.ndarray,
    workspace: _Workspace,
) -> None:
    (columns, rows), box, buffers = tables.window_cells, tables.box, workspace.buffers
    for index in range(len(boxes)):
        scale = boxes[index, 3] / box[3]
        x = boxes[index, 0] + boxes[index, 2] / 2 - (box[0] + box[2] / 2) * scale
        y = boxes[index, 1] - box[1] * scale
        pitch = fill_planes(octaves, (x, y), scale, columns, rows, buffers)
        for plane in range(BYTE_PLANE_COUNT):
            for row in range(rows):
                source = np.uintp(plane * buffers.plane_stride + row * pitch)
                target = windows[index, plane, row]
                for column in range(np.uintp(columns)):
                    target[column] = workspace.planes[source + column]
