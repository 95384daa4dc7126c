"""Model validation. The kernels check no bounds, so every loaded model must pass it first.

Each function raises ValueError with a message that names the invalid field and its value.
"""

import math
import reprlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from facedetect.errors import require
from facedetect.features import FEATURE_TYPES
from facedetect.features.byte_planes import BYTE_PLANE_COUNT
from facedetect.features.channel_features import ChannelFeatures
from facedetect.features.channels import CELL_SIZE, CHROMA_CHANNEL
from facedetect.features.feature_type import FeatureType
from facedetect.features.packing import BIN_COUNT
from facedetect.features.patches import BORDER_PLANE, CENTER_ANCHOR, Patch
from facedetect.geometry import LANDMARK_COUNT
from facedetect.model.types import (
    BOX_OUTPUT_COUNT,
    Cascade,
    FernScan,
    Forest,
    LaterStep,
    Model,
    Regression,
    Step,
)

MAX_STEPS = 32
MAX_PATCHES = 16
MAX_NODES = 500_000  # in a cascade; also the maximum number of features in a forest
MAX_STAGES = 10_000
MAX_VOTE = 1e9  # one of OpenCV's former stock cascades has a leaf of -2,183,168
_MAX_INT16 = 2**15 - 1
_MAX_SETTING = 1e300  # a JSON integer can exceed the range of a float
_MIN_BIN_WIDTH = 1e-9
_MIN_VOTE_SCALE = 1e-9


def validate_model(model: Model) -> None:
    """Raise ValueError unless `model` is safe to run."""
    _check_range("the number of steps", len(model.steps), 1, MAX_STEPS)
    with _prefix_errors("step 0"):
        _validate_scan(model.steps[0])
    require(
        not model.is_opencv_compatible or len(model.steps) == 1,
        f"a cascade of OpenCV's kinds must be the only step, got {len(model.steps)}",
    )
    for index, step in enumerate(model.later_steps, 1):
        with _prefix_errors(f"step {index}"):
            _validate_later_step(step)

    max_score_bias = 0 if model.is_opencv_compatible else 100
    _check_range("small_level_score_bias", model.small_level_score_bias, 0, max_score_bias)
    _check_range("scale_step", model.scale_step, 1.02, 2)
    _check_range("min_score", model.min_score, 0, 1)
    _check_numbers("calibration", model.calibration, 2)
    _check_value("calibration", model.calibration, model.calibration[0] > 0, "have a slope above 0")
    box_height = model.scan.box[3]
    _check_range("default_min_size", model.min_size, box_height, 4 * box_height)
    _check_value("training", model.training, isinstance(model.training, dict), "be a mapping")


def validate_cascade(cascade: Cascade) -> None:
    """Raise ValueError unless the window, trees and features of `cascade` are safe to run."""
    is_known_kind = isinstance(cascade.kind, str) and cascade.kind in FEATURE_TYPES
    _check_value("kind", cascade.kind, is_known_kind, f"be one of {', '.join(FEATURE_TYPES)}")
    _validate_window(cascade.window, cascade.feature_type)
    node_count = cascade.thresholds.size
    stage_count = cascade.stage_sizes.size
    _check_range("the number of nodes", node_count, 1, MAX_NODES)
    _check_range("the number of stages", stage_count, 1, MAX_STAGES)

    row_counts = (
        dict.fromkeys(Cascade.NODE_FIELDS, node_count)
        | dict.fromkeys(Cascade.TREE_FIELDS, cascade.tree_sizes.size)
        | dict.fromkeys(Cascade.STAGE_FIELDS, stage_count)
    )
    if not cascade.feature_type.has_subsets:
        row_counts["subsets"] = 0
    for name, empty in Cascade(cascade.kind, cascade.window, cascade.box).get_arrays().items():
        array = getattr(cascade, name)
        _check_layout(name, array, empty.dtype, (row_counts[name], *empty.shape[1:]))
        if name != "stage_margins":  # an infinite margin disables neighbor suppression
            _check_finite(name, array)
    _check_element_range("stage_margins", cascade.stage_margins, 0, math.inf)
    _check_element_range("votes", cascade.votes, -MAX_VOTE, MAX_VOTE)
    _validate_trees(cascade)
    _validate_features(cascade.make_nodes())


def _validate_scan(scan: Step) -> None:
    match scan:
        case Cascade():
            validate_cascade(scan)
            _check_value("patches", scan.patches, not scan.patches, "be empty in the scan")
            is_valid = scan.channels != CHROMA_CHANNEL
            _check_elements("channels", scan.channels, is_valid, "is chroma, which a scan lacks")
        case FernScan():
            _validate_fern_scan(scan)
        case _:
            raise ValueError(f"must be a cascade or a fern scan, got {type(scan).__name__}")
    _validate_box(scan)


def _validate_fern_scan(scan: FernScan) -> None:
    _validate_window(scan.window, ChannelFeatures)
    _check_range("vote_scale", scan.vote_scale, _MIN_VOTE_SCALE, MAX_VOTE)
    _check_range("score_offset", scan.score_offset, -MAX_VOTE, MAX_VOTE)
    fern_count = scan.votes.size // 2**FernScan.DEPTH
    _check_range("the number of ferns", fern_count, 1, FernScan.MAX_FERNS)
    for name, empty in FernScan(scan.window, scan.box).get_arrays().items():
        row_count = fern_count if name in FernScan.FERN_FIELDS else 1
        _check_layout(name, getattr(scan, name), empty.dtype, (row_count, *empty.shape[1:]))
    _check_finite("stage_thresholds", scan.stage_thresholds)
    _check_element_range("votes", scan.votes, -FernScan.MAX_VOTE, FernScan.MAX_VOTE)
    planes = scan.boxes[..., 0]
    _check_elements("boxes", scan.boxes, planes < BYTE_PLANE_COUNT, "is on no plane")
    is_inside = (scan.boxes[..., 1:] <= scan.get_max_box_positions(planes)).all(axis=-1)
    _check_elements("boxes", scan.boxes, is_inside, f"lies outside the window {scan.window}")


def _validate_later_step(step: LaterStep) -> None:
    _validate_window(step.window, ChannelFeatures)
    _validate_box(step)
    _check_range("the number of patches", len(step.layout), 1, MAX_PATCHES)
    for index, patch in enumerate(step.layout):
        with _prefix_errors(f"patch {index}"):
            _validate_patch(patch, step.window, is_first=index == 0)
    match step:
        case Forest():
            _validate_forest(step)
        case Regression():
            _validate_regression(step)
        case _:
            raise ValueError(f"must be a forest or a regression, got {type(step).__name__}")
    _check_number("merge_iou_threshold", step.merge_iou_threshold)
    _check_number("suppression_margin", step.suppression_margin)


def _validate_window(window: tuple[int, int], feature_type: type[FeatureType]) -> None:
    _check_numbers("window", window, 2)
    feature_type.check_window(window)


def _validate_box(step: Step) -> None:
    _check_numbers("box", step.box, 4)
    if step.patches:  # each patch has its own scale, so detection does not read the box
        return
    corner, size = np.array(step.box, float).reshape(2, 2) / step.window
    is_valid = (abs(corner) <= 1).all() and ((size >= 1 / 4) & (size <= 4)).all()
    requirement = (
        f"start within one window {step.window} of (0, 0) and have 1/4 to 4 times its size"
    )
    _check_value("box", step.box, is_valid, requirement)


def _validate_patch(patch: Patch, window: tuple[int, int], *, is_first: bool) -> None:
    rectangle = tuple(patch[:4])
    is_aligned = all(type(value) is int and value % CELL_SIZE == 0 for value in rectangle)
    _check_value("(x, y, w, h)", rectangle, is_aligned, f"be integer multiples of {CELL_SIZE}")
    min_side = 12 if is_first else 6
    _check_range("w", patch.w, min_side, window[0])
    _check_range("h", patch.h, min_side, window[1])
    # The first patch sets the window's contrast, which is measured from the top-left corner.
    _check_range("x", patch.x, 0, 0 if is_first else window[0] - patch.w)
    _check_range("y", patch.y, 0, 0 if is_first else window[1] - patch.h)
    _check_range("object_height", patch.object_height, 1, 1000)
    _check_index("plane", patch.plane, 0, BORDER_PLANE)
    _check_index("anchor", patch.anchor, CENTER_ANCHOR, LANDMARK_COUNT - 1)


def _validate_regression(regression: Regression) -> None:
    weights = regression.weights
    has_landmarks = weights.shape[:1] > (BOX_OUTPUT_COUNT,)
    output_count = BOX_OUTPUT_COUNT + (2 * LANDMARK_COUNT if has_landmarks else 0)
    _check_shape("weights", weights, np.dtype(np.float32), (output_count, regression.input_count))
    _check_element_range("weights", weights, -MAX_VOTE, MAX_VOTE)


def _validate_forest(forest: Forest) -> None:
    _check_range("prior_score_weight", forest.prior_score_weight, 0, 1)
    _check_number("early_accept_threshold", forest.early_accept_threshold)
    _check_range("early_accept_bonus", forest.early_accept_bonus, 0, MAX_VOTE)
    feature_count = forest.bin_origins.size
    stage_count = forest.stage_sizes.size
    _check_range("the number of features", feature_count, 1, MAX_NODES)
    _check_range("the number of stages", stage_count, 1, MAX_STAGES)
    _check_element_range("stage_sizes", forest.stage_sizes, 1, _MAX_INT16)
    tree_count = int(forest.stage_sizes.sum(dtype=np.int64))
    leaf_count = forest.votes.shape[-1] if forest.votes.ndim else 0
    leaf_counts = [2**depth for depth in range(1, Forest.MAX_DEPTH + 1)]
    _check_value("votes", leaf_count, leaf_count in leaf_counts, f"have a width in {leaf_counts}")

    tree_shapes = {
        "feature_indices": (tree_count, leaf_count - 1),
        "split_bins": (tree_count, leaf_count - 1),
        "votes": (tree_count, leaf_count),
    }
    for name, empty in Forest(forest.window, forest.box).get_arrays().items():
        array = getattr(forest, name)
        row_count = stage_count if name in Forest.STAGE_FIELDS else feature_count
        shape = tree_shapes.get(name, (row_count, *empty.shape[1:]))
        _check_layout(name, array, empty.dtype, shape)
        _check_finite(name, array)
    _check_element_range("feature_indices", forest.feature_indices, 0, feature_count - 1)
    _check_element_range("split_bins", forest.split_bins, 0, BIN_COUNT - 1)
    _check_element_range("bin_widths", forest.bin_widths, _MIN_BIN_WIDTH, math.inf)
    _validate_features(ChannelFeatures(forest.window, forest.features))


def _validate_trees(cascade: Cascade) -> None:
    tree_sizes = cascade.tree_sizes.astype(np.int64)
    tree_count = len(tree_sizes)
    node_count = len(cascade.thresholds)
    _check_element_range("stage_sizes", cascade.stage_sizes, 1, math.inf)
    _check_element_range("tree_sizes", tree_sizes, 1, _MAX_INT16)
    total = int(cascade.stage_sizes.sum(dtype=np.int64))
    _check_value("stage_sizes", total, total == tree_count, f"sum to the {tree_count} trees")
    total = int(tree_sizes.sum())
    _check_value("tree_sizes", total, total == node_count, f"sum to the {node_count} nodes")

    # Requiring each child to follow its parent within the tree also rules out cycles.
    roots = np.cumsum(tree_sizes) - tree_sizes
    index_in_tree = (np.arange(node_count) - np.repeat(roots, tree_sizes))[:, None]
    tree_size = np.repeat(tree_sizes, tree_sizes)[:, None]
    children = cascade.children
    _check_elements("children", children, children < tree_size, "leads out of its tree")
    is_valid = (children == 0) | (children > index_in_tree)
    _check_elements("children", children, is_valid, "may form a cycle: it must follow its parent")


def _validate_features(nodes: FeatureType) -> None:
    rectangles, _, channels = nodes.features
    _check_elements("rectangles", rectangles, rectangles >= 0, "is negative")
    _check_element_range("channels", channels, 0, len(nodes.channel_names) - 1)
    x, y, w, h = np.moveaxis(rectangles, 2, 0).astype(np.int32, order="C")
    is_inside = nodes.contains_rectangles(x, y, w, h)
    _check_elements("rectangles", rectangles, is_inside, f"lies outside the window {nodes.window}")


@contextmanager
def _prefix_errors(location: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{location}: {error}") from error


def _check_value(name: str, value: Any, is_valid: object, requirement: str) -> None:
    if not is_valid:
        raise ValueError(f"{name} must {requirement}, got {reprlib.repr(value)}")


def _is_finite_number(value: Any) -> bool:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return is_number and abs(value) < _MAX_SETTING


def _check_number(name: str, value: Any) -> None:
    _check_value(name, value, _is_finite_number(value), "be a finite number")


def _check_numbers(name: str, values: Any, count: int) -> None:
    has_count = isinstance(values, tuple | list) and len(values) == count
    is_valid = has_count and all(map(_is_finite_number, values))
    _check_value(name, values, is_valid, f"be {count} finite numbers")


def _check_range(name: str, value: Any, low: float, high: float) -> None:
    if not (_is_finite_number(value) and low <= value <= high):
        raise ValueError(f"{name} must be in [{low:g}, {high:g}], got {reprlib.repr(value)}")


def _check_index(name: str, value: Any, low: int, high: int) -> None:
    _check_value(name, value, type(value) is int and low <= value <= high, f"be in {low}..{high}")


def _check_shape(name: str, array: np.ndarray, dtype: np.dtype, shape: tuple[int, ...]) -> None:
    if array.dtype != dtype:
        raise ValueError(f"{name} must have dtype {dtype}, got {array.dtype}")
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, got {array.shape}")


def _check_layout(name: str, array: np.ndarray, dtype: np.dtype, shape: tuple[int, ...]) -> None:
    _check_shape(name, array, dtype, shape)
    require(array.flags.c_contiguous, f"{name} must be C-contiguous, got strides {array.strides}")


def _check_elements(name: str, array: np.ndarray, is_valid: np.ndarray, problem: str) -> None:
    """Name the first element of `array` for which `is_valid`, over its leading axes, is false."""
    if not is_valid.all():
        index = [int(i) for i in np.unravel_index(is_valid.argmin(), is_valid.shape)]
        raise ValueError(f"{name}{index} = {array[*index].tolist()} {problem}")


def _check_finite(name: str, array: np.ndarray) -> None:
    _check_elements(name, array, np.isfinite(array), "is not finite")


def _check_element_range(name: str, array: np.ndarray, low: float, high: float) -> None:
    is_valid = (array >= low) & (array <= high)
    _check_elements(name, array, is_valid, f"is not in [{low:g}, {high:g}]")
