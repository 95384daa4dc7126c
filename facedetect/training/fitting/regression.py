"""Fitting the regressions that move a detection to its object's box and landmarks.

Each is a ridge regression on the windows that the earlier steps leave on objects. A window
contributes to the box outputs only if its object has a true box, and to the landmark outputs only
if its object has landmarks.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import batched
from typing import NamedTuple

import numpy as np

from facedetect.detection.pipeline import Pipeline
from facedetect.detection.regression import RegressionAligner
from facedetect.features.channels import CELL_SIZE, CHANNEL_COUNT
from facedetect.geometry import (
    LANDMARK_COUNT,
    MIRRORED_LANDMARK_ORDER,
    compute_centers,
    find_max_iou,
)
from facedetect.imaging.pyramid import Octaves
from facedetect.imaging.warp import make_rotation_matrix
from facedetect.jit.threads import map_on_threads
from facedetect.model.format_constants import MAX_REGRESSION_OUTPUT
from facedetect.model.history import TrainingHistory
from facedetect.model.types import Model, Regression
from facedetect.training.augmentation.example_weights import compute_sample_weights
from facedetect.training.augmentation.images import ImageAugmenter
from facedetect.training.config import RegressionPlan, TrainingConfig
from facedetect.training.data.dataset import TrainingImage, TrainingSet
from facedetect.training.fitting.update import TrainingUpdate

BOX_ONLY_WEIGHT = 0.2  # of an example without landmarks
_CROPS_PER_BATCH = 2048  # whose inputs are in memory at once
_CROPS_PER_TASK = 256
_MAX_WINDOWS_PER_CROP = 40  # a short scan passes hundreds, which would exhaust the memory
_BOX_COLUMNS = slice(0, 4)
_LANDMARK_COLUMNS = slice(4, 4 + 2 * LANDMARK_COUNT)


class _Crop(NamedTuple):
    """The windows on objects in one augmented crop, and the labels of each window's object."""

    octaves: Octaves
    detections: np.ndarray
    boxes: np.ndarray  # NaN if unknown
    landmarks: np.ndarray  # NaN if unknown


def fit_regressions(
    model: Model,
    history: TrainingHistory,
    plan: RegressionPlan,
    dataset: TrainingSet,
    config: TrainingConfig,
    threads: int,
) -> Iterator[TrainingUpdate]:
    """Yield the model once, with all regressions of the plan appended."""
    crops = _collect_crops(model, plan, dataset.get_split(held_out=False), config, threads)
    for untrained_step in plan.untrained_steps if crops else ():
        regression = _fit_regression(untrained_step, crops, plan, threads)
        align = RegressionAligner(regression)
        for crop in crops:
            align(crop.octaves, crop.detections)
        model = model.append_step(regression)
    yield TrainingUpdate(model, None, 1)


def compute_regression_targets(
    detections: np.ndarray, boxes: np.ndarray, landmarks: np.ndarray
) -> np.ndarray:
    """Return the (n, 14) outputs that move each detection exactly to a box and its landmarks.

    Args:
        detections: (n,) detection records.
        boxes: (n, 4) target boxes.
        landmarks: (n, 5, 2) target landmarks.
    """
    sides = detections["side"][:, None, None]
    axes = make_rotation_matrix(detections["angle"])
    axes[:, :1] *= np.where(sides < 0, -1, 1)
    centers = compute_centers(detections["box"])[:, None]
    sizes = detections["box"][:, 2:]
    box_shifts = (compute_centers(boxes)[:, None] - centers) @ axes.mT
    errors = landmarks - np.where(sides == 0, centers, detections["landmarks"])
    errors = np.where(sides < 0, errors[:, MIRRORED_LANDMARK_ORDER], errors)
    landmark_shifts = (errors @ axes.mT / sizes[:, 1:, None]).reshape(-1, 2 * LANDMARK_COUNT)
    return np.hstack([box_shifts[:, 0] / sizes, np.log(boxes[:, 2:] / sizes), landmark_shifts])


def _collect_crops(
    model: Model,
    plan: RegressionPlan,
    images: list[TrainingImage],
    config: TrainingConfig,
    threads: int,
) -> list[_Crop]:
    """Return about `plan.crop_count` crops, mostly of objects with landmarks."""
    pipeline = Pipeline(model)
    augmentation = plan.augmentation or config.augmentation

    def compute_weights(image: TrainingImage) -> np.ndarray:
        has_landmarks = image.landmarks is not None and np.isfinite(image.landmarks).all((1, 2))
        label_weights = np.where(has_landmarks, 1, BOX_ONLY_WEIGHT if image.has_true_boxes else 0)
        return compute_sample_weights(image, plan.reference_size or model.min_size) * label_weights

    weights = list(map(compute_weights, images))
    crops_per_weight = plan.crop_count / sum(image_weights.sum() for image_weights in weights)

    def crop_image(index: int) -> list[_Crop]:
        image = images[index]
        rng = np.random.default_rng([config.seed, 2, len(model.steps), index])
        augmenter = ImageAugmenter(image, model.min_size, augmentation, rng)
        crops = []
        for augmented in augmenter.make_object_crops(crops_per_weight * weights[index]):
            detections, _ = augmented.find_step_inputs(pipeline, plan.untrained_steps[0])
            ious, box_indices = find_max_iou(detections["box"], augmented.boxes)
            rows = np.flatnonzero(ious >= plan.positive_iou_threshold)
            rows = rows[augmented.weights[box_indices[rows]] > 0]
            if not len(rows):
                continue
            rows = rows[:: math.ceil(len(rows) / _MAX_WINDOWS_PER_CROP)]
            boxes = augmented.boxes[box_indices[rows]]
            if not image.has_true_boxes:
                boxes[:] = np.nan
            landmarks = augmented.landmarks[box_indices[rows]]
            crops.append(_Crop(augmented.octaves, detections[rows], boxes, landmarks))
        return crops

    indices = [index for index, image_weights in enumerate(weights) if image_weights.any()]
    return [crop for crops in map_on_threads(crop_image, indices, threads) for crop in crops]


def _fit_regression(
    untrained_step: Regression, crops: list[_Crop], plan: RegressionPlan, threads: int
) -> Regression:
    aligner = RegressionAligner(untrained_step)
    input_count = untrained_step.input_count
    output_groups = [_BOX_COLUMNS, _LANDMARK_COLUMNS] if plan.predicts_landmarks else [_BOX_COLUMNS]
    grams = np.zeros((len(output_groups), input_count, input_count))
    moments = np.zeros((input_count, output_groups[-1].stop))

    def compute_inputs(chunk: Sequence[_Crop]) -> np.ndarray:
        return np.concatenate(
            [aligner.compute_inputs(crop.octaves, crop.detections) for crop in chunk]
        )

    for batch in batched(crops, _CROPS_PER_BATCH, strict=False):
        chunks = list(batched(batch, _CROPS_PER_TASK, strict=False))
        inputs = np.concatenate(list(map_on_threads(compute_inputs, chunks, threads)))
        _subtract_brightness(inputs, untrained_step)
        targets = compute_regression_targets(
            np.concatenate([crop.detections for crop in batch]),
            np.concatenate([crop.boxes for crop in batch]),
            np.concatenate([crop.landmarks for crop in batch]),
        )
        targets = targets.clip(-MAX_REGRESSION_OUTPUT, MAX_REGRESSION_OUTPUT).astype(np.float32)
        for gram, columns in zip(grams, output_groups, strict=True):
            is_known = np.isfinite(targets[:, columns]).all(axis=1)
            known_targets = targets[is_known, columns]
            if not len(known_targets):
                continue
            # Weighting each window by the inverse of its error limits the influence of outliers.
            deviations = known_targets - known_targets.mean(axis=0)
            errors = np.sqrt(np.mean(deviations**2, axis=1, keepdims=True))
            root_weights = (errors + np.float32(0.01)) ** -0.5
            weighted_inputs = inputs[is_known] * root_weights
            gram += weighted_inputs.T @ weighted_inputs
            moments[:, columns] += weighted_inputs.T @ (known_targets * root_weights)
    weights = np.hstack(
        [
            _solve_ridge(gram, moments[:, columns], plan.ridge_penalty)
            for gram, columns in zip(grams, output_groups, strict=True)
        ]
    )
    # Rounding removes the last bits, which vary with the number of BLAS threads.
    weights = np.round(weights.T * 2**16).astype(np.float32, order="C") / 2**16
    return replace(untrained_step, weights=weights)


def _subtract_brightness(inputs: np.ndarray, regression: Regression) -> None:
    """Center each patch's gray cells, in place, so that their fitted weights sum to zero.

    Brightness carries no information about an object's position.
    """
    start = 0
    for patch in regression.layout:
        cell_count = patch.w * patch.h // CELL_SIZE**2
        gray_cells = inputs[:, start : start + cell_count]
        gray_cells -= gray_cells.mean(axis=1, keepdims=True)
        start += CHANNEL_COUNT * cell_count


def _solve_ridge(gram: np.ndarray, moments: np.ndarray, relative_penalty: float) -> np.ndarray:
    """Solve the normal equations. The last input is the intercept, which has no penalty."""
    if not gram[-1, -1]:
        return np.zeros(moments.shape)
    mean_scatter = np.mean(np.diag(gram) - gram[-1] ** 2 / gram[-1, -1])
    penalties = np.append(np.full(len(gram) - 1, relative_penalty * mean_scatter + 1e-6), 0)
    return np.linalg.solve(gram + np.diag(penalties), moments)
