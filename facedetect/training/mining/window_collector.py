"""Collecting a forest's samples: the windows that reach it in augmented images."""

from collections.abc import Iterator
from itertools import batched
from typing import NamedTuple

import numpy as np

from facedetect.detection.forest import ForestScorer
from facedetect.detection.pipeline import Pipeline
from facedetect.features.patches import extract_patches
from facedetect.geometry import find_max_iou
from facedetect.imaging.pyramid import Octaves
from facedetect.jit.threads import map_on_threads
from facedetect.model.types import Forest, Model
from facedetect.training.config import AugmentationConfig, ForestPlan
from facedetect.training.data.dataset import TrainingImage
from facedetect.training.data.samples import Samples
from facedetect.training.mining.hard_negatives import PRIORITY_SCALE
from facedetect.training.mining.sampling import (
    IMAGES_PER_BATCH,
    SampleBuffer,
    augment_image,
    compute_instance_weights,
    find_priority_threshold,
)

POSITIVE_PRIORITY_SCALE = -0.15  # the log priority per unit of score
_POSITIVE, _NEGATIVE = 0, 1


class _Candidates(NamedTuple):
    """The windows of one class in one augmented image."""

    detections: np.ndarray
    weights: np.ndarray
    priorities: np.ndarray  # the probability of being kept is proportional to exp(priority)


class _SearchResult(NamedTuple):
    octaves: Octaves
    window_count: int  # scanned
    candidates: tuple[_Candidates, _Candidates]  # positives and negatives


class WindowCollector:
    """Runs the steps before a forest on augmented images, and extracts the windows they pass.

    Args:
        model: The steps before the forest.
        hit_rate: The fraction of object windows that those steps pass.
        forest: The forest so far, which scores the windows if it has trees.
        plan: The forest's plan.
        augmentation: The distribution of the augmented images.
        threads: The number of threads.
    """

    def __init__(
        self,
        model: Model,
        hit_rate: float,
        forest: Forest,
        plan: ForestPlan,
        augmentation: AugmentationConfig,
        threads: int,
    ) -> None:
        self._pipeline = Pipeline(model)
        self._hit_rate = hit_rate
        self._scorer = ForestScorer(forest) if len(forest.feature_indices) else None
        self._plan = plan
        self._augmentation = augmentation
        self._threads = threads
        self._layout = np.array(plan.untrained_step.layout, float)
        width, height = plan.untrained_step.window
        self._patch_shape = height + 2, width + 2

    def collect_samples(
        self, images: list[TrainingImage], count: int, pass_count: int, seed: list[int]
    ) -> tuple[Samples, Samples]:
        """Return about `count` positives and `count` negatives, preferring the harder ones.

        The positives' weights sum to the hit rate of the earlier steps, and the negatives' weights
        to their false-positive rate.
        """
        images = [image for image in images if image.has_true_boxes]
        visits = np.random.default_rng(seed).permutation(len(images) * pass_count)

        def search_visit(visit: int) -> Iterator[_SearchResult]:
            rng = np.random.default_rng([*seed, visit])
            return self._search_image(images[visit % len(images)], rng)

        def list_candidates(visit: int) -> list[tuple[_Candidates, _Candidates]]:
            return [result.candidates for result in search_visit(visit)]

        def sample_visit(visit: int) -> tuple[int, list[tuple[int, Samples]]]:
            rng = np.random.default_rng([*seed, visit, 1])
            window_count, labeled_samples = 0, []
            for result in search_visit(visit):
                window_count += result.window_count
                for label, candidates in enumerate(result.candidates):
                    samples = self._draw_samples(result.octaves, candidates, thresholds[label], rng)
                    labeled_samples.append((label, samples))
            return window_count, labeled_samples

        pilot_visits = visits[: self._plan.pilot_image_count]
        pilot_results = map_on_threads(list_candidates, pilot_visits, self._threads)
        pilot_candidates = [pair for pairs in pilot_results for pair in pairs]
        pilot_target = 0.95 * count * (len(pilot_visits) / len(visits))
        thresholds = []
        for label in _POSITIVE, _NEGATIVE:
            priorities = np.concatenate(
                [[], *(pair[label].priorities for pair in pilot_candidates)]
            )
            thresholds.append(find_priority_threshold(priorities, pilot_target))

        buffers = [self._allocate_buffer(count) for _ in thresholds]
        total_window_count = 0
        for batch in batched(visits, IMAGES_PER_BATCH, strict=False):
            for window_count, labeled_samples in map_on_threads(sample_visit, batch, self._threads):
                if not buffers[_NEGATIVE].is_full:
                    total_window_count += window_count
                for label, samples in labeled_samples:
                    buffers[label].append(samples)
        positives, negatives = (buffer.get_samples() for buffer in buffers)
        total_positive_weight = positives.weights.sum() / self._hit_rate
        return (
            positives._replace(weights=positives.weights / (total_positive_weight or 1)),
            negatives._replace(weights=negatives.weights / (total_window_count or 1)),
        )

    def _draw_samples(
        self, octaves: Octaves, candidates: _Candidates, threshold: float, rng: np.random.Generator
    ) -> Samples:
        """Keep candidates at random by priority, and weight them by their inverse probability."""
        probabilities = np.exp(np.minimum(candidates.priorities - threshold, 0))
        rows = np.flatnonzero(rng.random(len(probabilities)) < probabilities)
        patches = np.zeros((len(rows), *self._patch_shape), np.int16)
        for row, patch in zip(rows, patches, strict=True):
            extract_patches(octaves, candidates.detections[row], self._layout, patch)
        weights = candidates.weights[rows] / probabilities[rows]
        return Samples(patches, candidates.detections["score"][rows], weights)

    def _allocate_buffer(self, capacity: int) -> SampleBuffer[Samples]:
        patches = np.empty((capacity, *self._patch_shape), np.int16)
        return SampleBuffer(Samples(patches, np.empty(capacity, np.float32), np.empty(capacity)))

    def _search_image(
        self, image: TrainingImage, rng: np.random.Generator
    ) -> Iterator[_SearchResult]:
        """Yield the positives and negatives in each augmented image of one visit."""
        plan = self._plan
        for augmented, image_weight in augment_image(
            image, self._pipeline.model, self._augmentation, plan.image_sampling, rng
        ):
            detections, window_count = augmented.find_step_inputs(
                self._pipeline, plan.untrained_step
            )
            if self._scorer:
                detections = self._scorer(augmented.octaves, detections)
                scores = detections["score"]
            else:
                scores = detections["score"].copy()
                detections["score"] *= plan.untrained_step.prior_score_weight
            ious, box_indices = find_max_iou(detections["box"], augmented.boxes)
            is_positive = ious >= plan.positive_iou_threshold
            is_positive[is_positive] = augmented.weights[box_indices[is_positive]] > 0
            positive_scores, box_indices = scores[is_positive], box_indices[is_positive]
            weights = image_weight * augmented.weights[box_indices]
            weights *= compute_instance_weights(
                positive_scores * plan.instance_softmax_scale, box_indices
            )
            priorities = np.log(weights) + POSITIVE_PRIORITY_SCALE * positive_scores
            positives = _Candidates(detections[is_positive], weights, priorities)
            is_negative = (ious < plan.negative_iou_threshold) & image.is_fully_labeled
            priorities = PRIORITY_SCALE * scores[is_negative]
            negatives = _Candidates(detections[is_negative], np.ones(len(priorities)), priorities)
            yield _SearchResult(augmented.octaves, window_count, (positives, negatives))
