"""Evaluations of hard-coded detections, which need no detector."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from facedetect.datasets import Photo
from facedetect.evaluation.scoring import score_detections

# Disjoint (x, y, w, h) boxes in an image of 350x150 pixels.
BOX_A, BOX_B, BOX_C, BOX_D = ([100 * index, 0, 50, 50] for index in range(4))
BOX_E = [0, 100, 50, 50]


def make_annotation(*boxes, ignored=(), path="a.png"):
    """Return a Photo with `boxes`, of which those that are also in `ignored` are ignored."""
    is_ignored = np.array([box in ignored for box in boxes], bool)
    return Photo(Path(path), np.array(boxes, float).reshape(-1, 4), is_ignored)


def make_detections(*scored_boxes):
    """Return (n, 5) detection rows from (box, score) pairs."""
    return np.array([[*box, score] for box, score in scored_boxes], float).reshape(-1, 5)


def make_evaluation(path, boxes, scored_boxes=(), ignored=()):
    """Return the evaluation of one image at a threshold of 0.5, without fitting the boxes."""
    annotation = make_annotation(*boxes, ignored=ignored, path=path)
    evaluation = score_detections([annotation], [make_detections(*scored_boxes)], fit_boxes=False)
    return replace(evaluation, min_score=0.5)
