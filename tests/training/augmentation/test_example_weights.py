"""How often each example is drawn."""

import numpy as np
import pytest

from facedetect.training.augmentation.example_weights import (
    NEUTRAL_GRAY_LEVEL,
    compute_sample_weights,
    draw_boxes,
)
from facedetect.training.data.dataset import TrainingImage

PIXELS = np.repeat([[30, NEUTRAL_GRAY_LEVEL, 220]], 60, axis=1).repeat(60, axis=0).astype(np.uint8)
IMAGE = TrainingImage(
    PIXELS, np.array([(x, 0.0, 60, 60) for x in (0, 60, 120)]), np.ones(3, bool), False
)


def test_dark_objects_have_more_weight():
    dark, neutral, light = compute_sample_weights(IMAGE, 24)
    assert dark > 1.5 and neutral == pytest.approx(1, abs=0.02) and light < 1


def test_boxes_are_drawn_in_proportion_to_their_weights():
    weights = [np.array([0, 1, 0]), np.array([2, 0, 1])]
    image_indices, boxes = draw_boxes([IMAGE, IMAGE], weights, 4, 0.5)
    assert image_indices.tolist() == [0, 1, 1, 1] and boxes[:, 0].tolist() == [60, 0, 0, 120]
