"""Merging detections, against all-pairs references. A row is (x, y, w, h, score)."""

import tracemalloc

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from facedetect.detection.nms import merge_detections, merge_for_step
from facedetect.geometry import (
    CONTAINMENT_THRESHOLD,
    DUPLICATE_IOU_THRESHOLD,
    find_max_iou,
    make_detections,
)
from facedetect.model.format_constants import MERGE_TEMPERATURE
from facedetect.model.types import Regression


def merge_rows(rows):
    merged = merge_detections(make_detections(rows[:, :4], rows[:, 4]))
    return np.column_stack([merged["box"], merged["score"]])


def compute_intersection(a, b):
    return (np.minimum(a[:2] + a[2:4], b[:2] + b[2:4]) - np.maximum(a[:2], b[:2])).clip(0).prod()


def compute_iou(a, b):
    intersection = compute_intersection(a, b)
    return intersection / (a[2] * a[3] + b[2] * b[3] - intersection)


def is_contained(row, other):
    return compute_intersection(row, other) > CONTAINMENT_THRESHOLD * row[2] * row[3]


def is_suppressed(row, best, margin):
    center_distance = abs(row[:2] + row[2:4] / 2 - best[:2] - best[2:4] / 2)
    is_centered = (center_distance <= best[2:4] / 2).all()
    is_duplicate = is_contained(row, best) or compute_iou(row, best) > DUPLICATE_IOU_THRESHOLD
    return is_centered and is_duplicate and best[4] > row[4] + margin


def average_cluster(rows):
    weights = np.exp(rows[:, 4] / MERGE_TEMPERATURE)
    return [*np.average(rows[:, :4], 0, weights), MERGE_TEMPERATURE * np.log(weights.sum())]


def merge_all_pairs(rows):
    clusters = []
    for row in rows[np.argsort(-rows[:, 4])]:
        nearest = max(clusters, key=lambda cluster: compute_iou(cluster[0], row), default=None)
        if nearest and compute_iou(nearest[0], row) > DUPLICATE_IOU_THRESHOLD:
            nearest.append(row)
        elif not any(is_contained(row, best) or is_contained(best, row) for best, *_ in clusters):
            clusters.append([row])
    merged_rows = [average_cluster(np.array(cluster)) for cluster in clusters]
    return sorted(merged_rows, key=lambda row: -row[4])


def make_random_rows(seed, count):
    rng = np.random.default_rng(seed)
    sizes = rng.uniform(20, 90, (count, 1)) * (0.8, 1)
    return np.column_stack([rng.uniform(-20, 200, (count, 2)), sizes, rng.normal(size=count)])


@given(st.integers(0, 999), st.integers(1, 80))
def test_merging_matches_reference(seed, count):
    rows = make_random_rows(seed, count)
    np.testing.assert_allclose(merge_rows(rows), merge_all_pairs(rows))


@given(
    st.integers(0, 999),
    st.integers(1, 80),
    st.sampled_from([0.4, 0.5, 0.7]),
    st.sampled_from([0, 1]),
)
def test_higher_threshold_merges_only_near_duplicates(seed, count, iou_threshold, margin):
    rng = np.random.default_rng(seed)
    rows = make_random_rows(seed, count) * (0.3, 0.3, 1, 1, 1)
    detections = make_detections(rows[:, :4], rows[:, 4])
    angles = detections["angle"] = rng.choice([-175, -60, 0, 15, 30, 175], count)
    detections["side"] = rng.choice([-1, 1], count)
    detections["landmarks"] = rng.random((count, 5, 2))

    clusters = []  # lists of row indices, best first
    for index in np.argsort(-rows[:, 4]):
        row = rows[index]
        ious = []
        for best, *_ in clusters:
            angle_difference = abs((angles[index] - angles[best] + 180) % 360 - 180)
            ious.append(compute_iou(rows[best], row) if angle_difference <= 20 else 0)
        if max(ious, default=0) > iou_threshold:
            clusters[np.argmax(ious)].append(index)
        elif not (margin and any(is_suppressed(row, rows[best], margin) for best, *_ in clusters)):
            clusters.append([index])
    clusters.sort(key=lambda cluster: -average_cluster(rows[cluster])[4])

    merged = merge_detections(detections, iou_threshold, margin)
    expected = [average_cluster(rows[cluster]) for cluster in clusters]
    np.testing.assert_allclose(np.column_stack([merged["box"], merged["score"]]), expected)
    for field in "angle", "side", "landmarks":
        assert merged[field].tolist() == [detections[field][best].tolist() for best, *_ in clusters]


def test_suppression_margin_is_ignored_with_any_angle():
    detections = make_detections(np.array([[0, 0, 40, 50], [10, 10, 20, 25]]), np.array([9, 0]))
    step = Regression((12, 12), (0, 0, 12, 12), merge_iou_threshold=0.6, suppression_margin=5)
    assert len(merge_for_step(step, detections, any_angle=False)) == 1
    assert len(merge_for_step(step, detections, any_angle=True)) == 2


def test_empty_input():
    assert merge_rows(np.empty((0, 5))).shape == (0, 5)


def test_dense_crowd_keeps_every_face():
    corners = 30.0 * np.argwhere(np.ones((150, 150)))
    faces = np.column_stack([corners, np.tile([20, 24, 1], (len(corners), 1))])
    assert len(merge_rows(np.concatenate([faces, faces + (2, 1, 0, 0, -1)]))) == len(faces)


def test_degenerate_boxes_do_not_allocate_a_large_grid():
    boxes = np.array([[0, 0, 1e-6, 1e-6], [5, 0, 1e3, 1e-6]])
    merge_detections(make_detections(boxes[[0, 0]]))  # compile before measuring memory
    tracemalloc.start()
    merged = merge_detections(make_detections(boxes), 0.5)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(merged) == 2
    assert peak_bytes < 1e6


def test_find_max_iou_matches_reference():
    boxes = make_random_rows(0, 30)[:, :4]
    others = make_random_rows(1, 9)[:, :4]
    expected = np.array([[compute_iou(box, other) for other in others] for box in boxes])
    ious, indices = find_max_iou(boxes, others)
    np.testing.assert_allclose(ious, expected.max(axis=1))
    assert indices.tolist() == expected.argmax(axis=1).tolist()
