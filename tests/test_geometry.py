"""Boxes, head pose and scores, on cases with known results."""

import math

import numpy as np
import pytest

from facedetect.geometry import (
    NOSE_DEPTH,
    compute_axis_aligned_box,
    compute_head_pose,
    find_max_iou,
    is_duplicate,
    logistic,
    logit,
    make_detections,
    sort_by_score,
)


@pytest.mark.parametrize("roll", [0, 30, -120])
@pytest.mark.parametrize("yaw", [0, 25, -40])
def test_head_pose_is_recovered_from_projected_landmarks(roll, yaw):
    half_width = 20 * math.cos(math.radians(yaw))
    nose_x = 40 * NOSE_DEPTH * math.sin(math.radians(yaw))
    xs = np.array([-half_width, half_width, nose_x, -0.8 * half_width, 0.8 * half_width])
    points = (xs + 1j * np.array([0, 0, 22, 40, 40])) * np.exp(-1j * math.radians(roll))
    landmarks = np.column_stack([points.real, points.imag]) + 100
    assert compute_head_pose(landmarks) == pytest.approx((roll, yaw), abs=1e-9)


@pytest.mark.parametrize("angle, expected", [(0, (10, 20, 30, 40)), (90, (5, 25, 40, 30))])
def test_axis_aligned_box_keeps_the_center(angle, expected):
    assert compute_axis_aligned_box([10, 20, 30, 40], angle) == pytest.approx(expected)


def test_max_iou_is_zero_where_nothing_overlaps():
    boxes = np.array([[0, 0, 10, 10], [50, 50, 10, 10]])
    ious, indices = find_max_iou(boxes, np.array([[8, 0, 10, 10], [5, 0, 10, 10]]))
    assert ious == pytest.approx([1 / 3, 0])
    assert indices.tolist() == [1, 0]
    assert find_max_iou(boxes, np.empty((0, 4)))[0].tolist() == [0, 0]


def test_small_box_duplicates_the_box_that_contains_it():
    small, large = np.array([10, 10, 10, 10]), np.array([0, 0, 50, 50])
    assert is_duplicate(small, large)
    assert not is_duplicate(large, small)


def test_sort_by_score_is_descending_and_stable():
    detections = make_detections(np.arange(12).reshape(3, 4), np.array([1, 2, 1]))
    assert sort_by_score(detections)["box"][:, 0].tolist() == [4, 0, 8]


def test_logit_inverts_logistic_and_both_stay_finite():
    assert logit(logistic(np.array([-5, 0, 3]))) == pytest.approx([-5, 0, 3])
    assert logistic(np.array([-1e9, 1e9])).tolist() == [0, 1]
    assert np.isfinite(logit(np.array([0, 1]))).all()
