"""Validation matches detections to labels as `evaluate` does."""

import math

import numpy as np
import pytest

from facedetect.datasets import Photo
from facedetect.detection.pipeline import Pipeline
from facedetect.evaluation.scoring import score_detections
from facedetect.imaging.pyramid import make_octaves
from facedetect.model.serialization import load_model
from facedetect.training.data.dataset import TrainingImage, TrainingSet
from facedetect.training.finalization.validation import count_detections
from tests.training.synthetic import draw_card_image


@pytest.mark.parametrize(
    ("iou", "label_count", "expected"), [(0.55, 1, (1, 0)), (0.45, 1, (0, 1)), (0.9, 2, (1, 0))]
)
def test_counts_agree_with_evaluation(card_model_path, iou, label_count, expected):
    model = load_model(card_model_path)
    pixels = np.array(draw_card_image(np.random.default_rng(99), 40)[0])
    detections = Pipeline(model).search_image(make_octaves(pixels), model.min_size, math.inf)
    (detection,) = detections[detections["score"] >= model.min_score]
    boxes = np.tile(detection["box"] * (1, 1, iou, 1), (label_count, 1))
    images = [TrainingImage(pixels, boxes, np.ones(label_count, bool), True)]
    counts = count_detections(model, TrainingSet(images, 1.5, 40, True), images, 1e6, 1)
    assert counts.object_count == label_count
    assert (counts.detected_count, counts.false_positive_count) == expected

    annotation = Photo(card_model_path, boxes, np.zeros(label_count, bool))
    rows = np.append(detection["box"], detection["score"])[None]
    evaluation = score_detections([annotation], [rows], fit_boxes=False)
    assert (evaluation.recall * label_count, evaluation.false_positives) == expected
