"""Fitting a fern scan: alternate between mining negatives and boosting a larger set of ferns."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import numpy as np

from facedetect.features.byte_planes import BYTE_PLANE_COUNT
from facedetect.features.channels import get_window_cells
from facedetect.model.history import StageRecord, TrainingHistory
from facedetect.model.types import FernScan, Model
from facedetect.training.config import FernScanPlan, TrainingConfig
from facedetect.training.data.dataset import TrainingImage, TrainingSet
from facedetect.training.data.samples import MIN_SAMPLE_COUNT
from facedetect.training.fitting.fern_boosting import (
    FernBooster,
    compute_positive_weights,
    score_windows,
)
from facedetect.training.fitting.stages import compute_weighted_quantile
from facedetect.training.fitting.update import TrainingUpdate
from facedetect.training.mining.fern_samples import FernSampler, FernSamples

HELD_OUT_SAMPLE_FRACTION = 0.08  # of the number of training positives
RANDOM_NEGATIVE_WEIGHT = 0.5  # relative to a mined negative


def fit_fern_scan(
    model: Model,
    history: TrainingHistory,
    plan: FernScanPlan,
    dataset: TrainingSet,
    config: TrainingConfig,
    threads: int,
) -> Iterator[TrainingUpdate]:
    """Yield the model once, with its finished scan; not at all if there are too few samples."""
    if plan.is_complete(model.scan, history.stages):
        return
    images = dataset.get_split(held_out=False)
    held_out_images = dataset.get_split(held_out=True)
    backgrounds = _select_fully_labeled(images)
    held_out_backgrounds = _select_fully_labeled(held_out_images)

    def make_sampler(scan: FernScan) -> FernSampler:
        return FernSampler(model.replace_step(0, scan), plan, config.augmentation, threads)

    def allocate_windows(count: int) -> np.ndarray:
        column_count, row_count = get_window_cells(plan.window)
        return np.empty((count, BYTE_PLANE_COUNT, row_count, column_count), np.int8)

    scan = cast(FernScan, model.scan)
    sampler = make_sampler(scan)
    held_out_count = math.ceil(HELD_OUT_SAMPLE_FRACTION * plan.sample_count)
    windows = allocate_windows(plan.sample_count + sum(each.negative_count for each in plan.rounds))
    positives = sampler.sample_positives(images, windows[: plan.sample_count], [config.seed, 7])
    held_out_positives = sampler.sample_positives(
        held_out_images, allocate_windows(held_out_count), [config.seed, 8]
    )
    sample_count = len(positives.weights)
    negative_weights = np.empty(0)
    rng = np.random.default_rng([config.seed, 9])
    for index, mining_round in enumerate(plan.rounds):
        sampler = make_sampler(scan)
        image_count = math.ceil(mining_round.image_fraction * len(backgrounds))
        negatives = sampler.sample_negatives(
            [backgrounds[row] for row in rng.permutation(len(backgrounds))[:image_count]],
            windows[sample_count : sample_count + mining_round.negative_count],
            [config.seed, 10, index],
        )
        sample_count += len(negatives.weights)
        weights = np.full(len(negatives.weights), 1 if index else RANDOM_NEGATIVE_WEIGHT)
        negative_weights = np.append(negative_weights, weights)
        if min(len(negative_weights), len(positives.weights)) < MIN_SAMPLE_COUNT:
            return
        booster = FernBooster(
            scan, windows[:sample_count], positives, negative_weights, plan.subsample_size, threads
        )
        scan, rounds = booster.fit_ferns(mining_round.fern_count, rng)
        if not rounds:
            return
        threshold = make_sampler(scan).find_threshold(
            held_out_backgrounds, mining_round.false_positive_rate, [config.seed, 11]
        )
        scores = score_windows(scan, held_out_positives.windows)
        weights = compute_positive_weights(held_out_positives, scores)
        max_threshold = float(compute_weighted_quantile(scores, plan.max_miss_rate, weights))
        threshold = min(threshold, max_threshold)
        scan = replace(scan, stage_thresholds=np.array([threshold], np.float32))

    held_out_negatives = sampler.sample_negatives(
        held_out_backgrounds, allocate_windows(held_out_count), [config.seed, 12]
    )
    training_error, training_loss = _measure_errors(scan, positives, negatives)
    record = StageRecord(
        round_errors=tuple(round(fern.error, 5) for fern in rounds),
        round_alphas=tuple(round(fern.alpha, 5) for fern in rounds),
        training_error=training_error,
        held_out_error=_measure_errors(scan, held_out_positives, held_out_negatives)[0],
        error_bound=training_loss,
        hit_rate=float(weights[scores >= threshold].sum()),
        false_positive_rate=mining_round.false_positive_rate,
    )
    model = replace(model, small_level_score_bias=plan.small_level_score_bias)
    yield TrainingUpdate(model.replace_step(0, scan), record, 1)


def _select_fully_labeled(images: list[TrainingImage]) -> list[TrainingImage]:
    return [image for image in images if image.is_fully_labeled and image.has_true_boxes]


def _measure_errors(
    scan: FernScan, positives: FernSamples, negatives: FernSamples
) -> tuple[float, float]:
    """Return the class-balanced error at score 0, and its bound: the logistic loss in bits."""
    positive_scores = score_windows(scan, positives.windows)
    margins = np.append(positive_scores, -score_windows(scan, negatives.windows))
    negative_weights = negatives.weights / (negatives.weights.sum() or 1)
    weights = np.append(compute_positive_weights(positives, positive_scores), negative_weights) / 2
    loss = weights @ np.logaddexp(0, -margins) / math.log(2)
    return float(weights @ (margins <= 0)), float(loss)
