"""Matching, curves and average precision, on hard-coded detections."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from facedetect.datasets import read_photos
from facedetect.evaluation.matching import (
    FALSE_POSITIVE,
    IGNORED,
    compute_label_ious,
    match_detections,
)
from facedetect.evaluation.scoring import score_detections
from tests.helpers.evaluations import BOX_A, BOX_B, BOX_C, BOX_D, make_annotation, make_detections
from tests.helpers.processes import run_python


def test_a_label_matches_its_best_detection_and_an_ignored_label_any_number():
    half_of_box_c = [200, 0, 25, 50]  # an IoU of exactly 0.5 is not a match
    detections = make_detections(
        (BOX_A, 0.5), ([5, 0, 50, 50], 0.9), (BOX_B, 0.8), (BOX_B, 0.7), (half_of_box_c, 0.6)
    )
    matches = match_detections(make_annotation(BOX_A, BOX_B, BOX_C, ignored=[BOX_B]), detections)
    assert matches.tolist() == [FALSE_POSITIVE, 0, IGNORED, IGNORED, FALSE_POSITIVE]


def test_curve_and_average_precision_have_the_expected_values():
    annotations = [make_annotation(BOX_A, BOX_B, BOX_C, BOX_D), make_annotation()]
    detections = [
        make_detections((BOX_A, 0.9), (BOX_B, 0.7), (BOX_C, 0.6)),
        make_detections((BOX_A, 0.8), (BOX_B, 0.6)),
    ]
    result = replace(score_detections(annotations, detections), min_score=0.7)
    assert result.curve.thresholds.tolist() == [0.9, 0.8, 0.7, 0.6]
    assert [result.recall_at(count) for count in range(3)] == [0.25, 0.5, 0.75]  # no tie is split
    assert result.average_precision == pytest.approx((1 + 2 / 3 + 3 / 5) / 4)
    assert (result.recall, result.false_positives, result.accuracy) == (0.5, 1, 0)


def test_no_detections():
    result = score_detections([make_annotation(BOX_A), make_annotation()], [make_detections()] * 2)
    assert (result.average_precision, result.recall_at(9), result.accuracy) == (0, 0, 0.5)


def test_the_box_convention_is_fitted_unless_disabled():
    annotations = [make_annotation(BOX_A, BOX_B)]
    detections = [make_detections(([10, 15, 30, 30], 1), ([110, 15, 30, 30], 1))]
    result = score_detections(annotations, detections)
    assert result.recall == 1
    assert result.convention == pytest.approx((5 / 3, 5 / 3, -1 / 6))
    assert score_detections(annotations, detections, fit_boxes=False).recall == 0


@given(
    st.tuples(st.floats(15, 45), st.floats(15, 45), st.floats(-3, 3)),
    st.tuples(*[st.integers(0, 50)] * 2, *[st.integers(10, 50)] * 2),
)
def test_iou_with_an_ellipse_equals_a_count_of_grid_points(ellipse, box):
    major_radius, minor_radius, angle = ellipse
    y, x = np.mgrid[0.125:100:0.25, 0.125:100:0.25]
    major_offsets = (x - 50) * np.cos(angle) + (y - 50) * np.sin(angle)
    minor_offsets = (y - 50) * np.cos(angle) - (x - 50) * np.sin(angle)
    in_ellipse = (major_offsets / major_radius) ** 2 + (minor_offsets / minor_radius) ** 2 <= 1
    in_box = (x > box[0]) & (x < box[0] + box[2]) & (y > box[1]) & (y < box[1] + box[3])
    expected_iou = (in_ellipse & in_box).sum() / (in_ellipse | in_box).sum()

    attributes = {"ellipse": np.array([[*ellipse, 50, 50]])}
    annotation = replace(make_annotation([0, 0, 100, 100]), attributes=attributes)
    [iou] = compute_label_ious(np.array(box, float), annotation)
    assert iou == pytest.approx(expected_iou, abs=0.005)


def test_scores_agree_with_the_reference_scorer_on_fddb(shared_data, tmp_path):
    fold_path = shared_data / "fddb/folds/FDDB-fold-01-ellipseList.txt"
    annotations = read_photos(fold_path)
    rng = np.random.default_rng(0)
    detections = []
    with open(tmp_path / "detections.jsonl", "w") as file:
        for annotation in annotations:  # two noisy boxes on each face, in another box convention
            boxes = np.repeat(annotation.boxes, 2, axis=0)
            boxes += boxes[:, [2, 3, 2, 3]] * rng.normal((0.1, 0.2, -0.2, -0.3), 0.07, boxes.shape)
            rows = np.column_stack([boxes, rng.random(len(boxes)).round(2)])
            detections.append(rows)
            faces = [dict(zip([*"xywh", "score"], row, strict=True)) for row in rows.tolist()]
            print(json.dumps({"file": str(annotation.path), "faces": faces}), file=file)
    scorer_path = shared_data.parent / "tools/score.py"
    reference = json.loads(run_python(scorer_path, file.name, fold_path, check=True).stdout)
    result = score_detections(annotations, detections)
    assert result.false_positives == pytest.approx(reference["false_positives"], abs=2)
    for count, recall in reference["recall_at"].items():
        assert result.recall_at(int(count)) == pytest.approx(recall, abs=0.01)
