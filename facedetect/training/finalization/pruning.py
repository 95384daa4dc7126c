"""Making a fitted model reject windows earlier, within a limit on the loss of recall.

Each step was fitted to keep nearly all windows on objects, so that the next had enough samples. The
finished model needs only one window on each object, and none on the objects that it misses anyway.
So the early steps are tightened in small increments while the whole model's recall is measured.
The scan is tightened only on the larger pyramid levels, which take most of its time.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple, cast

import numpy as np

from facedetect.detection.pipeline import Pipeline
from facedetect.evaluation.matching import FALSE_POSITIVE, match_boxes
from facedetect.jit.threads import map_on_threads
from facedetect.model.types import Forest, Model, ScanStep
from facedetect.training.augmentation.example_weights import compute_sample_weights
from facedetect.training.augmentation.images import AugmentedImage, ImageAugmenter
from facedetect.training.config import TrainingConfig
from facedetect.training.data.dataset import TrainingImage
from facedetect.training.finalization.calibration import make_uncalibrated_pipeline

FALSE_POSITIVES_PER_MEGAPIXEL = 0.7  # at which recall is measured
THRESHOLD_STEP = 0.35  # of score, at a cascade's last stage
# Recall on few images is noisy, so there is at most one step for each multiple of this loss.
LOSS_PER_STEP = 0.005


class _TestImage(NamedTuple):
    image: AugmentedImage
    is_fully_labeled: bool


def prune_model(
    model: Model, images: list[TrainingImage], config: TrainingConfig, threads: int
) -> Model:
    """Tighten each cascade but the last, losing at most `config.max_pruning_loss` of the recall."""
    max_step_count = round(config.max_pruning_loss / LOSS_PER_STEP)
    if len(model.cascades) < 2 or not max_step_count:
        return model
    tests = list(_make_test_images(model, images, config))
    megapixels = sum(np.prod(test.image.octaves.size) for test in tests) / 1e6
    allowed_count = round(FALSE_POSITIVES_PER_MEGAPIXEL * megapixels)

    @lru_cache(2)
    def run_scan(scan: ScanStep, score_bias: float) -> list[np.ndarray]:
        pipeline = Pipeline(replace(model, steps=(scan,), small_level_score_bias=score_bias))
        return list(map_on_threads(lambda test: test.image.run_scan(pipeline)[0], tests, threads))

    def measure_recall(candidate: Model) -> float:
        """Return the total weight of the objects detected, which is proportional to recall."""
        pipeline = make_uncalibrated_pipeline(candidate)
        windows = run_scan(candidate.scan, candidate.small_level_score_bias)
        pairs = zip(tests, windows, strict=True)
        results = map_on_threads(lambda pair: _match_detections(pipeline, *pair), pairs, threads)
        scores, weights, false_scores = map(np.concatenate, zip(*results, strict=True))
        threshold = -np.inf
        if len(false_scores) > allowed_count:
            threshold = np.sort(false_scores)[-allowed_count - 1]
        return float(weights[scores > threshold].sum())

    # Earlier steps save more time per unit of recall lost, so they come first.
    step_indices = [model.steps.index(cascade) for cascade in model.cascades[:-1]]
    initial_recall = measure_recall(model)
    for number, step_index in enumerate(step_indices, 1):
        min_recall = initial_recall * (1 - config.max_pruning_loss * number / len(step_indices))
        for _ in range(max_step_count):
            candidate = _raise_thresholds(step_index, model)
            if measure_recall(candidate) < min_recall:
                break
            model = candidate
    return model


def _raise_thresholds(step_index: int, model: Model) -> Model:
    cascade = cast(ScanStep | Forest, model.steps[step_index])
    tree_fractions = np.cumsum(cascade.stage_sizes) / cascade.stage_sizes.sum()
    thresholds = cascade.stage_thresholds + THRESHOLD_STEP * tree_fractions**0.25
    cascade = replace(cascade, stage_thresholds=thresholds.astype(np.float32))
    if step_index == 0:  # the smallest levels keep their thresholds
        model = replace(model, small_level_score_bias=model.small_level_score_bias + THRESHOLD_STEP)
    return model.replace_step(step_index, cascade)


def _make_test_images(
    model: Model, images: list[TrainingImage], config: TrainingConfig
) -> Iterator[_TestImage]:
    """Yield augmented crops of the examples, and each fully labeled image that has an example."""
    for index, image in enumerate(images):
        if not (image.has_true_boxes and image.is_example.any()):
            continue
        rng = np.random.default_rng([config.seed, 6, index])
        augmenter = ImageAugmenter(image, model.min_size, config.augmentation, rng)
        crops_per_weight = 0.5 if image.is_fully_labeled else 2
        crop_counts = compute_sample_weights(image, model.min_size) * crops_per_weight
        for crop in augmenter.make_object_crops(crop_counts):
            yield _TestImage(crop, image.is_fully_labeled)
        if image.is_fully_labeled:
            yield _TestImage(augmenter.make_full_image(), True)


def _match_detections(
    pipeline: Pipeline, test: _TestImage, windows: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the scores and weights of the detected examples, and the false positives' scores."""
    image = test.image
    detections = pipeline.classify_windows(image.octaves, windows.copy())
    scores = detections["score"]
    matches = match_boxes(detections["box"], scores, image.boxes, image.weights == 0)
    is_match = matches >= 0
    is_false = (matches == FALSE_POSITIVE) & test.is_fully_labeled
    return scores[is_match], image.weights[matches[is_match]], scores[is_false]
