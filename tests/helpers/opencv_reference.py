"""Random Haar and LBP cascades, and a reference implementation of OpenCV's evaluation of them."""

import os

import numpy as np
import pytest

from facedetect.model.opencv_xml import wrap_opencv_cascade, write_xml
from facedetect.model.types import Cascade
from tests.helpers.paths import REPOSITORY_ROOT

# The (column, row) of the outer blocks of an LBP feature, from the most significant bit.
_LBP_NEIGHBORS = (0, 0), (1, 0), (2, 0), (2, 1), (2, 2), (1, 2), (0, 2), (0, 1)


def import_opencv4_oracle():
    """Return the module that runs OpenCV 4 in a subprocess. Skip the test without OpenCV 4."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(REPOSITORY_ROOT / "benchmarks")
        import opencv_oracle
    if not os.path.exists(opencv_oracle.OPENCV4_PYTHON):
        pytest.skip("FACEDETECT_OPENCV4_PYTHON names no interpreter with OpenCV 4")
    return opencv_oracle


def make_texture(rng, height, width):
    """Return a uint8 image of noisy blocks, with one pure white and one pure black region."""
    blocks = np.kron(rng.integers(0, 200, (height // 5 + 1, width // 7 + 1)), np.ones((5, 7)))
    image = (blocks[:height, :width] + rng.integers(0, 56, (height, width))).astype(np.uint8)
    image[: height // 3, : width // 4] = 255
    image[: height // 3, width // 4 : width // 3] = 0
    return image


def _make_random_rectangle(rng, kind, is_tilted, width, height):
    if is_tilted:
        w = rng.integers(1, min(width, height))
        h = rng.integers(1, min(width, height) - w + 1)
        return rng.integers(h, width - w + 1), rng.integers(height - w - h + 1), w, h
    block_count = 3 if kind == "lbp" else 1  # per side
    w = rng.integers(1, width // block_count + 1)
    h = rng.integers(1, height // block_count + 1)
    x = rng.integers(width - block_count * w + 1)
    y = rng.integers(height - block_count * h + 1)
    return x, y, w, h


def make_random_cascade(rng, kind, window, stage_count=5):
    """Return a cascade whose stages each pass about 70% of the windows.

    It mixes stumps and trees, upright and tilted features, and integer and fractional weights.
    """
    is_lbp = kind == "lbp"
    stage_sizes = rng.integers(1, 12, stage_count)
    tree_sizes = rng.integers(1, rng.choice([2, 5]), stage_sizes.sum())
    node_count = tree_sizes.sum()
    is_tilted = (rng.random(node_count) < rng.choice([0, 0.4])) & (not is_lbp)
    is_used = np.arange(3) < (1 if is_lbp else rng.integers(2, 4, (node_count, 1)))
    rectangles = np.array(
        [
            [_make_random_rectangle(rng, kind, tilted, *window) for _ in range(3)]
            for tilted in is_tilted
        ]
    )
    weights = rng.choice([1, 1, 2, 3, 0.75], (node_count, 3)) * (-1, 1, 1) * is_used
    areas = rectangles[..., 2] * rectangles[..., 3] * np.where(is_tilted[:, None], 2, 1)
    typical_responses = (weights * areas).sum(axis=1) * 2 / ((window[0] - 2) * (window[1] - 2))
    children = np.zeros((node_count, 2), np.uint16)
    for root, size in zip(np.cumsum(tree_sizes) - tree_sizes, tree_sizes, strict=True):
        for child in range(1, size):
            parent_slots = children[root : root + child]
            parent_slots.flat[rng.choice(np.flatnonzero(parent_slots == 0))] = child
    subsets = rng.integers(-(2**31), 2**31, (node_count if is_lbp else 0, 8))
    votes = np.where(children, 0, rng.normal(0, 1, (node_count, 1)) * (1, -1))
    return Cascade(
        kind,
        window,
        (0, 0, *window),
        rectangles=(rectangles * is_used[..., None]).astype(np.int16),
        weights=(abs(weights) > 0 if is_lbp else weights).astype(np.float32),
        channels=np.repeat(is_tilted[:, None], 3, axis=1).astype(np.uint8),
        thresholds=np.where(is_lbp, 0, typical_responses).astype(np.float32),
        subsets=subsets.astype(np.int32),
        children=children,
        votes=votes.astype(np.float32),
        tree_sizes=tree_sizes.astype(np.int32),
        stage_sizes=stage_sizes.astype(np.int32),
        stage_thresholds=(-0.5 * np.sqrt(stage_sizes)).astype(np.float32),
        stage_margins=np.full(stage_count, np.inf, np.float32),
    )


def make_random_xml(stage_count=2):
    """Return the XML of a fixed random Haar cascade with a 20x16 window."""
    cascade = make_random_cascade(np.random.default_rng(1), "haar", (20, 16), stage_count)
    return write_xml(wrap_opencv_cascade(cascade))


def make_rectangle_mask(rectangle, is_tilted, window):
    """Return the (height, width) mask of the window's pixels that are inside `rectangle`."""
    x, y, w, h = map(int, rectangle)
    dy, dx = np.indices(window[::-1]) - np.reshape([y, x], (2, 1, 1))
    if not is_tilted:
        return (dx >= 0) & (dx < w) & (dy >= 0) & (dy < h)
    along_width = dy + dx + 1
    along_height = dy - dx - 1
    return (along_width >= 0) & (along_width < 2 * w) & (along_height >= 0) & (along_height < 2 * h)


def _evaluate_node(cascade, node, windows, normalizers):
    """Return whether each window takes the node's right branch."""

    def sum_rectangle(rectangle):
        mask = make_rectangle_mask(rectangle, cascade.channels[node, 0], cascade.window)
        return windows[..., mask].sum(-1)

    if cascade.kind == "haar":
        terms = zip(cascade.rectangles[node], cascade.weights[node], strict=True)
        responses = sum(
            sum_rectangle(rectangle).astype(np.float32) * weight for rectangle, weight in terms
        )
        return responses * normalizers >= cascade.thresholds[node]
    x, y, w, h = cascade.rectangles[node, 0]
    center_sums = sum_rectangle((x + w, y + h, w, h))
    codes = 0
    for column, row in _LBP_NEIGHBORS:
        codes = 2 * codes + (sum_rectangle((x + column * w, y + row * h, w, h)) >= center_sums)
    return (cascade.subsets[node, codes // 32] >> codes % 32) % 2 == 0


def scan_reference(cascade, windows):
    """Return the number of stages that each window passes, and the last stage's sum.

    `windows` is (..., height, width). The number is -1 for a window whose variance is too low.
    """
    inner_pixels = windows[..., 1:-1, 1:-1].astype(np.int64)
    area = inner_pixels.shape[-1] * inner_pixels.shape[-2]
    with np.errstate(all="ignore"):
        scaled_variances = area * (inner_pixels**2).sum((-1, -2)) - inner_pixels.sum((-1, -2)) ** 2
        normalizers = (1 / np.sqrt(scaled_variances)).astype(np.float32)
        is_accepted = (area * normalizers.astype(float) < 0.1) | (cascade.kind == "lbp")
        goes_right = [
            _evaluate_node(cascade, node, windows, normalizers)
            for node in range(len(cascade.votes))
        ]

    def compute_votes(root, node):
        branches = zip(cascade.children[node], cascade.votes[node].tolist(), strict=True)
        left_votes, right_votes = (
            compute_votes(root, root + int(child)) if child else vote for child, vote in branches
        )
        return np.where(goes_right[node], right_votes, left_votes)

    stages_passed = np.where(is_accepted, 0, -1)
    roots = np.cumsum(cascade.tree_sizes) - cascade.tree_sizes
    roots_by_stage = np.split(roots, np.cumsum(cascade.stage_sizes)[:-1])
    for stage_roots, threshold in zip(roots_by_stage, cascade.stage_thresholds, strict=True):
        sums = sum(compute_votes(root, root) for root in stage_roots)
        is_accepted = is_accepted & (sums >= threshold - np.float32(1e-5))
        stages_passed = stages_passed + is_accepted
    return stages_passed, sums
