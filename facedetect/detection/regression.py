"""Refining a detection's box and landmarks by linear regression on its window's cells.

Patches that follow the landmarks let each regression correct the previous one: this is supervised
descent (Xiong and De la Torre, 2013). Detections on background are aligned like faces, and the next
forest tells them apart, as in Chen, Ren, Wei, Cao and Sun (2014).

The inputs are each cell of each channel of each patch, divided by the patch's contrast; the current
landmark positions; and a constant. The outputs are the shift of the center (in box widths and
heights), the logarithms of the scale factors of width and height, and optionally each landmark's
shift (in box heights). All directions follow the patches' axes.

Inputs and weights are quantized to 16 bits, which halves the memory that a regression reads. The
inputs form groups that share a gain: each patch's gray cells, then its gradient cells, and finally
the pose (the landmarks and the constant). Each group is padded to a multiple of VECTOR_WIDTH.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from facedetect.features.channels import (
    CELL_SIZE,
    CHANNEL_COUNT,
    MAGNITUDE,
    MIN_CONTRAST,
    compute_contrast_divisors,
    get_contrast_region,
    store_cells,
)
from facedetect.features.patches import (
    CENTER_ANCHOR,
    extract_patches,
    get_anchor_point,
    get_face_axes,
)
from facedetect.geometry import LANDMARK_COUNT, MIRRORED_LANDMARK_ORDER, compute_head_pose
from facedetect.imaging.pyramid import Octaves
from facedetect.jit.decorators import inlined, kernel
from facedetect.jit.records import pack_records
from facedetect.jit.simd import (
    VECTOR_WIDTH,
    Vector,
    allocate_aligned,
    broadcast,
    cast,
    load,
    multiply_add_pairs,
    reduce_sum,
    store,
    where,
)
from facedetect.jit.threads import WorkspacePool
from facedetect.model.format_constants import (
    MAX_REGRESSION_OUTPUT,
    REGRESSION_CELL_GAIN,
    REGRESSION_LANDMARK_GAIN,
    REGRESSION_MAX_GRAY_CONTRAST,
    SECONDARY_PATCH_MIN_CONTRAST,
)
from facedetect.model.types import BOX_OUTPUT_COUNT, Regression

_HALF_WIDTH = VECTOR_WIDTH // 2  # cells per load, and partial sums per output
_LANE_INDICES = np.arange(_HALF_WIDTH, dtype=np.int16)
_POSE_UNIT = 2.0**-11  # the quantization step of the pose inputs


class _Workspace(NamedTuple):
    patches: np.ndarray  # one row per Patch
    pixels: np.ndarray  # (height + 2, width + 2), plus padding rows for loads past the end
    cells: np.ndarray  # (rows, channels, columns), plus one padding row
    groups: np.ndarray  # records: each group's `start` and `stop` in `inputs`, and its `gain`
    inputs: np.ndarray
    outputs: np.ndarray


class RegressionAligner:
    """Runs a regression. It is thread-safe."""

    def __init__(self, regression: Regression) -> None:
        cell_counts = [patch.w * patch.h // CELL_SIZE**2 for patch in regression.layout]
        patch_group_sizes = np.outer(cell_counts, (1, CHANNEL_COUNT - 1))
        sizes = self._group_sizes = np.append(patch_group_sizes, 2 * LANDMARK_COUNT + 1)
        padded_sizes = -(-sizes // VECTOR_WIDTH) * VECTOR_WIDTH
        stops = np.cumsum(padded_sizes)
        starts = stops - padded_sizes
        self._groups = {"start": starts, "stop": stops, "gain": np.zeros(len(sizes))}

        weights = regression.weights.reshape(-1, regression.input_count)
        unpadded_starts = sizes.cumsum() - sizes
        max_weights = np.maximum.reduceat(abs(weights).max(axis=0, initial=1e-9), unpadded_starts)
        self._weight_units = 2 ** np.ceil(np.log2(max_weights.astype(float) / 32_000))
        weight_count = len(weights) * stops[-1]
        buffer = allocate_aligned(weight_count, np.int16)
        self._weights = buffer[:weight_count].reshape(-1, stops[-1])
        columns = np.concatenate(list(map(np.arange, starts, starts + sizes, strict=True)))
        self._weights[:, columns] = np.rint(weights / self._weight_units.repeat(sizes))
        self._workspaces = WorkspacePool(partial(self._make_workspace, regression))

    def __call__(self, octaves: Octaves, detections: np.ndarray) -> np.ndarray:
        """Update the boxes and any landmarks of `detections` in place, and return `detections`."""
        self._workspaces.call(
            _align_detections, octaves, detections, self._weights, self._weight_units
        )
        return detections

    def compute_inputs(self, octaves: Octaves, detections: np.ndarray) -> np.ndarray:
        """Return the regression's inputs, as float32 of shape (detections, input_count)."""
        rows = np.empty((len(detections), self._group_sizes.sum()), np.float32)
        self._workspaces.call(_fill_input_rows, octaves, detections, self._group_sizes, rows)
        return rows

    def _make_workspace(self, regression: Regression) -> _Workspace:
        width, height = regression.window
        pitch = math.ceil(width / CELL_SIZE / VECTOR_WIDTH) * VECTOR_WIDTH
        padding_row_count = math.ceil(3 * VECTOR_WIDTH / width)
        return _Workspace(
            patches=np.array(regression.layout, float),
            pixels=np.zeros((height + 2 + padding_row_count, width + 2), np.int16),
            cells=np.zeros((height // CELL_SIZE + 1, CHANNEL_COUNT, pitch), np.int16),
            groups=pack_records(self._groups),
            inputs=allocate_aligned(self._weights.shape[1], np.int16),
            outputs=np.zeros(len(self._weights)),
        )


@inlined
def _compute_mean_magnitude(
    cells: np.ndarray, left: int, top: int, column_count: int, row_count: int
) -> float:
    """Return the mean of the gradient magnitude channel in a rectangle of cells."""
    sums = broadcast(np.float32(0), _HALF_WIDTH)
    for x in range(0, column_count, _HALF_WIDTH):
        column_sums = broadcast(np.int16(0), _HALF_WIDTH)
        for y in range(top, top + row_count):
            offset = (y * CHANNEL_COUNT + MAGNITUDE) * cells.shape[2] + left + x
            column_sums += load(cells, offset, _HALF_WIDTH)
        is_inside = load(_LANE_INDICES, 0, _HALF_WIDTH) < column_count - x
        sums += cast(where(is_inside, column_sums, 0), np.float32)
    return reduce_sum(sums) / (column_count * row_count)


@inlined
def _fill_inputs(octaves: Octaves, detection: np.void, workspace: _Workspace) -> None:
    """Fill `workspace.inputs` and the groups' gains. A group's padding has weights of zero."""
    patches, pixels, cells, groups, inputs, _ = workspace
    extract_patches(octaves, detection, patches, pixels)
    stride, pitch = pixels.shape[1], cells.shape[2]
    for row in range(len(cells) - 1):
        start = CELL_SIZE * row * stride
        row_offsets = start, start + stride, start + 2 * stride, start + 3 * stride
        cell_offset = row * CHANNEL_COUNT * pitch
        store_cells(pixels, row_offsets, stride // CELL_SIZE - 1, cells, cell_offset, pitch)

    for patch_index in range(len(patches)):
        patch = patches[patch_index]
        gray_group, gradient_group = groups[2 * patch_index], groups[2 * patch_index + 1]
        left, top = int(patch[0]) // CELL_SIZE, int(patch[1]) // CELL_SIZE
        column_count, row_count = int(patch[2]) // CELL_SIZE, int(patch[3]) // CELL_SIZE
        if patch_index == 0:  # as in a cascade's window
            region = get_contrast_region((column_count, row_count))
            min_contrast = float(MIN_CONTRAST)
        else:
            region = left, top, column_count, row_count
            min_contrast = SECONDARY_PATCH_MIN_CONTRAST
        mean_magnitude = max(_compute_mean_magnitude(cells, *region), min_contrast)
        gray_divisor, gradient_divisor = compute_contrast_divisors(mean_magnitude)
        gray_group["gain"] = REGRESSION_CELL_GAIN / min(gray_divisor, REGRESSION_MAX_GRAY_CONTRAST)
        gradient_group["gain"] = REGRESSION_CELL_GAIN / gradient_divisor

        offset = gray_group["start"]
        for channel in range(CHANNEL_COUNT):
            if channel == MAGNITUDE:  # the first gradient channel
                offset = gradient_group["start"]
            for y in range(top, top + row_count):
                source = (y * CHANNEL_COUNT + channel) * pitch + left
                # Most rows fit one load, so the first is outside the loop.
                store(inputs, offset, load(cells, source, _HALF_WIDTH))
                for x in range(_HALF_WIDTH, column_count, _HALF_WIDTH):
                    store(inputs, offset + x, load(cells, source + x, _HALF_WIDTH))
                offset += column_count
    _fill_pose_inputs(detection, groups[-1], inputs)


@inlined
def _fill_pose_inputs(detection: np.void, group: np.void, inputs: np.ndarray) -> None:
    """Fill the last input group: each landmark's offset from the box's center, and the constant."""
    group["gain"] = _POSE_UNIT
    start = group["start"]
    axes = get_face_axes(detection)
    center = get_anchor_point(detection, np.intp(CENTER_ANCHOR))
    scale = REGRESSION_LANDMARK_GAIN / _POSE_UNIT / detection["box"][3]
    for landmark in range(LANDMARK_COUNT):
        point = get_anchor_point(detection, landmark)
        dx, dy = (point[0] - center[0]) * scale, (point[1] - center[1]) * scale
        for axis in range(2):
            position = dx * axes[2 * axis] + dy * axes[2 * axis + 1]
            inputs[start + 2 * landmark + axis] = np.rint(min(max(position, -32767), 32767))
    inputs[start + 2 * LANDMARK_COUNT] = 1 / _POSE_UNIT


@kernel
def _fill_input_rows(
    octaves: Octaves,
    detections: np.ndarray,
    group_sizes: np.ndarray,
    rows: np.ndarray,
    workspace: _Workspace,
) -> None:
    """Write each detection's inputs to `rows`, multiplied by their gains and without padding."""
    for index in range(len(detections)):
        _fill_inputs(octaves, detections[index], workspace)
        row = rows[index]
        for group_index in range(len(group_sizes)):
            group = workspace.groups[group_index]
            inputs = workspace.inputs[group["start"] :]
            for offset in range(group_sizes[group_index]):
                row[offset] = inputs[offset] * np.float32(group["gain"])
            row = row[group_sizes[group_index] :]


@inlined
def _apply_outputs(detection: np.void, outputs: np.ndarray) -> None:
    """Update the box of `detection` and, if there are outputs for them, its landmarks and pose."""
    axes = get_face_axes(detection)
    box, landmarks = detection["box"], detection["landmarks"]
    if len(outputs) > BOX_OUTPUT_COUNT:
        is_mirrored = detection["side"] < 0
        for landmark in range(LANDMARK_COUNT):
            x, y = get_anchor_point(detection, landmark)
            right = outputs[BOX_OUTPUT_COUNT + 2 * landmark] * box[3]
            down = outputs[BOX_OUTPUT_COUNT + 2 * landmark + 1] * box[3]
            point = landmarks[MIRRORED_LANDMARK_ORDER[landmark] if is_mirrored else landmark]
            point[0] = x + right * axes[0] + down * axes[2]
            point[1] = y + right * axes[1] + down * axes[3]
        detection["angle"], yaw = compute_head_pose(landmarks)
        detection["side"] = -1 if yaw < 0 else 1
    right, down = outputs[0] * box[2], outputs[1] * box[3]
    for axis in range(2):
        size = box[2 + axis] * math.exp(outputs[2 + axis])
        box[axis] += (box[2 + axis] - size) / 2 + right * axes[axis] + down * axes[2 + axis]
        box[2 + axis] = size


@inlined
def _reduce_output(partial_sums: Vector) -> float:
    return min(max(reduce_sum(partial_sums), -MAX_REGRESSION_OUTPUT), MAX_REGRESSION_OUTPUT)


@kernel
def _align_detections(
    octaves: Octaves,
    detections: np.ndarray,
    weights: np.ndarray,
    weight_units: np.ndarray,
    workspace: _Workspace,
) -> None:
    """Apply a regression whose int16 `weights` are multiples of their group's `weight_units`."""
    groups, inputs, outputs = workspace.groups, workspace.inputs, workspace.outputs
    for index in range(len(detections)):
        _fill_inputs(octaves, detections[index], workspace)
        for output in range(0, len(weights), 2):  # two outputs share each load of the inputs
            even_weights, odd_weights = weights[output], weights[output + 1]
            even_total = broadcast(np.float32(0), _HALF_WIDTH)
            odd_total = broadcast(np.float32(0), _HALF_WIDTH)
            for group_index in range(len(groups)):
                group = groups[group_index]
                even_sum = broadcast(np.int32(0), _HALF_WIDTH)
                odd_sum = broadcast(np.int32(0), _HALF_WIDTH)
                for offset in range(group["start"], group["stop"], VECTOR_WIDTH):
                    values = load(inputs, offset, VECTOR_WIDTH)
                    even_sum += multiply_add_pairs(load(even_weights, offset, VECTOR_WIDTH), values)
                    odd_sum += multiply_add_pairs(load(odd_weights, offset, VECTOR_WIDTH), values)
                scale = group["gain"] * weight_units[group_index]
                even_total += cast(even_sum, np.float32) * scale
                odd_total += cast(odd_sum, np.float32) * scale
            outputs[output] = _reduce_output(even_total)
            outputs[output + 1] = _reduce_output(odd_total)
        _apply_outputs(detections[index], outputs)
