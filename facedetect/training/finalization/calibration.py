"""Converting scores to probabilities, and choosing the default threshold."""

import math
from dataclasses import replace

import numpy as np

from facedetect.detection.pipeline import Pipeline
from facedetect.evaluation.matching import FALSE_POSITIVE, match_boxes
from facedetect.geometry import logistic, logit
from facedetect.imaging.pyramid import make_octaves
from facedetect.jit.threads import map_on_threads
from facedetect.model.types import Model
from facedetect.training.config import CalibrationConfig
from facedetect.training.data.dataset import TrainingImage, count_examples

MAX_UNCROWDED_OBJECT_COUNT = 5  # per image
MIN_UNCROWDED_EXAMPLE_COUNT = 100  # in all uncrowded images, for the crowds to be excluded
MAX_THRESHOLD = 0.95
_PSEUDO_NEGATIVE_COUNT = 30
_MIN_TAIL_SIZE = 30  # scores that the exponential tail is fitted to, if there are that many
# The pipeline returns probabilities. With this slope they do not saturate, so `logit` recovers the
# raw scores.
_INVERTIBLE_SLOPE = 2**-10


def make_uncalibrated_pipeline(model: Model) -> Pipeline:
    """Return the model's pipeline, with probabilities that keep distinct raw scores distinct."""
    return Pipeline(replace(model, calibration=(_INVERTIBLE_SLOPE, 0.0)))


def calibrate_model(
    model: Model, images: list[TrainingImage], config: CalibrationConfig, threads: int
) -> Model:
    """Return the model with a calibration and a `min_score` fitted to held-out `images`."""
    pipeline = make_uncalibrated_pipeline(model)
    images = [image for image in images if image.is_fully_labeled]
    # In a crowd even a weak detection is likely to be correct, which would inflate the scores.
    uncrowded = [image for image in images if len(image.boxes) <= MAX_UNCROWDED_OBJECT_COUNT]
    if count_examples(uncrowded) >= MIN_UNCROWDED_EXAMPLE_COUNT:
        images = uncrowded

    def search_image(image: TrainingImage) -> tuple[np.ndarray, np.ndarray]:
        min_size = max(image.example_boxes[:, 3].min(initial=model.min_size), model.min_size / 2)
        octaves = make_octaves(image.pixels, image.chroma)
        detections = pipeline.search_image(octaves, min_size, math.inf)
        matches = match_boxes(
            detections["box"], detections["score"], image.boxes, ~image.is_example
        )
        # A box that is no example still marks a real object, so its detection is correct.
        return logit(detections["score"]) / _INVERTIBLE_SLOPE, matches != FALSE_POSITIVE

    results = list(map_on_threads(search_image, images, threads))
    scores, is_correct = map(np.concatenate, zip(*results, strict=True))
    # There may be no false positive here, but the windows just below the last threshold are false.
    rejected_score = 0 if model.is_opencv_compatible else model.cascades[-1].stage_thresholds[-1]
    slope, offset = _fit_platt_scaling(
        np.append(scores, [rejected_score] * _PSEUDO_NEGATIVE_COUNT),
        np.append(is_correct, [False] * _PSEUDO_NEGATIVE_COUNT),
    )

    # Images without objects cannot have unlabeled ones, so they are preferred.
    pairs = list(zip(images, results, strict=True))
    pairs = [(image, result) for image, result in pairs if not len(image.boxes)] or pairs
    false_scores = np.concatenate([scores[~is_correct] for _, (scores, is_correct) in pairs])
    megapixels = sum(image.pixels.size for image, _ in pairs) / 1e6
    allowed_count = config.false_positives_per_megapixel * megapixels
    threshold = _estimate_tail_threshold(false_scores, allowed_count)
    # With few images that is a long extrapolation, which must stay below most of the objects.
    if len(false_scores):
        separable_scores = scores[is_correct & (scores > false_scores.max())]
        if len(separable_scores):
            midpoint = (false_scores.max() + np.quantile(separable_scores, 0.1)) / 2
            threshold = min(threshold, midpoint)
    min_score = np.clip(logistic(slope * threshold + offset), config.min_threshold, MAX_THRESHOLD)
    return replace(model, calibration=(slope, offset), min_score=round(float(min_score), 2))


def _estimate_tail_threshold(scores: np.ndarray, count: float) -> float:
    """Return the threshold that `count` of the scores are expected to exceed; it may be below 1.

    The few highest scores are too noisy, so an exponential tail is fitted to several dozen.
    """
    tail = np.sort(scores)[-max(_MIN_TAIL_SIZE, math.ceil(3 * count)) :]
    if len(tail) < 5:
        return -np.inf
    return float(tail[0] + np.mean(tail[1:] - tail[0]) * math.log((len(tail) - 1) / count))


def _fit_platt_scaling(scores: np.ndarray, is_correct: np.ndarray) -> tuple[float, float]:
    """Return the slope and the offset from score to log-odds (Platt, 1999).

    Soft targets keep the fit finite when the classes do not overlap.
    """
    correct_count, false_count = is_correct.sum(), (~is_correct).sum()
    if not correct_count:
        return 1.0, 0.0
    targets = np.where(is_correct, (correct_count + 1) / (correct_count + 2), 1 / (false_count + 2))
    inputs = np.column_stack([scores, np.ones(len(scores))])
    coefficients = np.zeros(2)
    for _ in range(50):  # Newton's method
        probabilities = logistic(inputs @ coefficients)
        hessian = inputs.T * (probabilities * (1 - probabilities)) @ inputs + 1e-6 * np.eye(2)
        coefficients += np.linalg.solve(hessian, inputs.T @ (targets - probabilities))
    slope, offset = coefficients.tolist()
    return max(round(slope, 6), 1e-3), round(offset, 6)
