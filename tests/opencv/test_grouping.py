"""`groupRectangles`, compared with OpenCV 4 and with a reference implementation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from facedetect.errors import FacedetectError
from facedetect.opencv.grouping import group_boxes, groupRectangles
from tests.helpers.opencv_reference import import_opencv4_oracle


def group_boxes_reference(boxes, min_neighbors):
    """Return [x, y, w, h, count, highest index] for each group, by comparing every pair."""
    edges = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
    max_distances = 0.2 * np.minimum(boxes[:, None, 2:], boxes[:, 2:]).sum(axis=2) * 0.5
    is_connected = abs(edges[:, None] - edges).max(axis=2) <= max_distances
    for _ in range(8):  # the transitive closure, for up to 256 boxes
        is_connected = is_connected @ is_connected
    groups = []
    for index, row in enumerate(is_connected):
        members = np.flatnonzero(row)
        if members[0] == index and len(members) > min_neighbors:
            mean = np.rint(boxes[members].sum(0, np.float32) * np.float32(1 / len(members)))
            groups.append((mean, len(members), members.max()))

    def is_suppressed(box, count):
        return any(
            other is not box
            and (box[:2] >= other[:2] - np.rint(other[2:] / 5)).all()
            and (box[:2] + box[2:] <= other[:2] + other[2:] + np.rint(other[2:] / 5)).all()
            and (other_count > max(3, count) or count < 3)
            for other, other_count, _ in groups
        )

    return [[*box, count, index] for box, count, index in groups if not is_suppressed(box, count)]


@given(st.integers(0, 2**32), st.integers(1, 150), st.integers(1, 4))
def test_grouping_matches_the_reference(seed, box_count, min_neighbors):
    rng = np.random.default_rng(seed)
    cluster_boxes = rng.integers((0, 0, 10, 10), (120, 120, 70, 70), (12, 4))
    boxes = rng.choice(cluster_boxes, box_count) + rng.integers(0, 7, (box_count, 4))
    groups = group_boxes(boxes, np.arange(box_count, dtype=float), min_neighbors)
    assert np.column_stack(groups).tolist() == group_boxes_reference(boxes, min_neighbors)


def test_group_rectangles_matches_opencv():
    rng = np.random.default_rng(0)
    calls = [([], 1), (None, 1), ([[1, 2, 30, 30]], 0), ([(1, 2, 30, 30)] * 2, 1)]
    for eps in 0, 0.05, 0.2, 0.5, 1.5:
        boxes = rng.integers([-20, -20, 10, 10], [200, 200, 60, 60], (40, 4)).repeat(4, axis=0)
        for group_threshold in 1, 3:
            calls.append((boxes + rng.integers(3, size=boxes.shape), group_threshold, eps))
    with import_opencv4_oracle().start_oracle() as call_opencv:
        for arguments in calls:
            expected_arrays, _ = call_opencv(None, "groupRectangles", *arguments)
            for actual, expected in zip(groupRectangles(*arguments), expected_arrays, strict=True):
                np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize(
    "arguments, parameter_name",
    [
        (([1, 2, 3, 4], 1), "rectList"),
        (([[1, 2], [3]], 1), "rectList"),
        (([], 1.5), "groupThreshold"),
        (([], 1, -1), "eps"),
    ],
)
def test_group_rectangles_names_an_invalid_argument(arguments, parameter_name):
    with pytest.raises(FacedetectError, match=f"{parameter_name} must"):
        groupRectangles(*arguments)
